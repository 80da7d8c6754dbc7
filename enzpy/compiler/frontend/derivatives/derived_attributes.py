"""The attributes that a dataclass works out from its fields, whose stored values know nothing of their derivatives."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import is_dataclass
from functools import partial

from enzpy.compiler.frontend.derivatives.declared_floats import is_integer
from enzpy.compiler.frontend.flow.trees import has_derivative, leaves
from enzpy.compiler.frontend.values.importer import GLOBAL
from enzpy.compiler.frontend.values.objects import Descriptor, Function, Host, Namespace, Object, Outdated, Record
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.source.dependencies import EVERYTHING, Definition, Dependencies, methods_naming, setters
from enzpy.structures import cached_names, declares_float, is_library


def given_fields(x: Object) -> Collection[str] | None:
    """The fields that the constructor of a dataclass, or of a class made by `attrs`, is given. Else None."""
    if not isinstance(x, Record) or not isinstance(x.cls, Namespace) or not x.is_structure:
        return None
    cls = x.cls.object
    fields = cls.__dataclass_fields__.values() if is_dataclass(cls) else getattr(cls, "__attrs_attrs__", None)
    return None if fields is None else [field.name for field in fields if field.init]


def derived_names(t: Tracer, x: Record, candidates: Collection[str]) -> list[str]:
    """Those of the attributes that hold floats which may follow from the floats in the given fields."""
    if (given := given_fields(x)) is None:
        return []
    if not (names := [name for name in candidates if name not in (*given, *cached_names(x.cls.object))]):
        return []
    assert isinstance(x.cls, Namespace)
    definitions = partial(_definitions, t, Host(x.cls.object, x.cls.step))
    dependencies = Dependencies(definitions)
    declared = {name for name in given if declares_float(x.cls.object, name)}
    varying = declared | {name for name in given if _holds_floats(t, x, name)}

    def follows(name: str) -> bool:
        if name not in x.cells() and x.others().get(name):
            return True
        behind = dependencies.behind(name, x.cls.object)
        if (name,) not in dependencies.assigned:  # it is left to some later step, such as a `prepare()`
            later = Dependencies(definitions, methods_naming(x.cls.object, name))
            behind |= later.behind(name) if (name,) in later.assigned else set()
        if (x.cls.object, name) in t.hints.prepared:
            behind.add(EVERYTHING)
        elif not behind & varying:
            sources = varying | {other for other in names if dependencies.behind(other) & varying}
            methods = setters(x.cls.object, definitions, name, sources)
            t.setters[x.cls.object, name] = [tree for method in methods for tree in method]
        # An int that was given for a float may have made more ints.
        return bool(varying and behind & {*varying, EVERYTHING}) and _holds_floats(t, x, name, bool(behind & declared))

    return list(filter(follows, names))


def retrace_if_prepared(t: Tracer) -> None:
    """What a method sets from the fields is scratch if the function calls that method. Else it may have run before."""
    if prepared := {key for key, trees in t.setters.items() if trees and t.called.isdisjoint(trees)}:
        t.hints.prepared |= prepared
        raise Retrace


def outdated(x: Record, name: str, because: str = "") -> Outdated:
    """What stands for such an attribute under a derivative, unless it can be computed again."""
    cls = x.cls.object.__name__
    return Outdated(
        f"`{name}` follows from the floats of a `{cls}` but is not a field that it is given, "
        f"so it would lose their derivatives{because}",
        "make it a property; or, if it is meant as a constant, compute it with `stop_gradient`",
        attribute=(x.cls.object, name),
    )


def _holds_floats(t: Tracer, x: Record, name: str, or_ints: bool = False) -> bool:
    found = leaves(t, cell.value) if (cell := x.cell(name)) else ()
    if or_ints and any(map(is_integer, found)):
        return True
    return any(has_derivative(leaf) or isinstance(leaf, Record | Outdated) for leaf in found)


def _definitions(t: Tracer, cls: Host, name: str) -> list[Definition]:
    """Each is read through the manifest, since an edit may change the answer."""
    importer, found = t.importer, []
    for k, base in enumerate(cls.object.__mro__):
        member = vars(base).get(name)
        is_generated = getattr(getattr(member, "__code__", None), "co_filename", "").startswith(("<string>", "<attrs"))
        if member is None or is_library(base.__module__) or (is_generated and name in ("__init__", "__setattr__")):
            continue
        order = importer.pass_through(cls, "attr", "__mro__")
        own = importer.pass_through(importer.pass_through(order, "item", k), "attr", "__dict__")
        found += _trees(importer.load(own, "get", name, GLOBAL, name))
    if not found and name == "__post_init__":
        importer.load(cls, "class attr", name, GLOBAL)  # in case it is given one
    return found


def _trees(member: Object) -> list[Definition]:
    """Those of a function, and of what it wraps if it is a decorator's."""
    if isinstance(member, Descriptor):
        return [*_trees(member.function), *_trees(member.setter)]
    if not isinstance(member, Function):
        return []
    inner = [cell.value for cell in member.cells().values() if isinstance(cell.value, Function)]
    return [each.tree()[0] for each in (member, *inner)]
