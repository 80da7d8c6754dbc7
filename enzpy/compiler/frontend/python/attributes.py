"""Reading and writing attributes."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from types import FunctionType, MemberDescriptorType

import numpy as np

from enzpy.compiler.frontend.boundary.text import Raised
from enzpy.compiler.frontend.flow.control import branch, for_each_option, require
from enzpy.compiler.frontend.values import registry
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.importer import GLOBAL, STATIC
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Annotated,
    Cell,
    Compound,
    Container,
    Descriptor,
    Either,
    Function,
    Host,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Range,
    Record,
    Unusable,
    is_number,
)
from enzpy.compiler.frontend.values.pandas_series import PREFIX, Labelled
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.errors import CompileError
from enzpy.modes import Mode


@dataclass(frozen=True)
class Super(Compound):
    """What `super()` gives."""

    after: Namespace
    owner: Object


def class_of(t: Tracer, x: Object) -> Namespace | None:
    """The user's class that the value is an instance of, if any."""
    cls = x.cls if isinstance(x, Record) else t.importer.classes.get(type(x)) if isinstance(x, tuple | Enum) else None
    return cls if isinstance(cls, Namespace) else None


def class_attribute(t: Tracer, cls: Namespace, name: str) -> Object:
    is_member = issubclass(cls.object, Enum) and name in cls.object.__members__
    return t.importer.load(Host(cls.object, cls.step), "attr" if is_member else "class attr", name, GLOBAL)


def _inherited(t: Tracer, x: Super, name: str) -> Object:
    importer, owner = t.importer, x.owner
    cls = owner if isinstance(owner, Namespace) else class_of(t, owner)
    assert cls is not None
    order = importer.pass_through(Host(cls.object, cls.step), "attr", "__mro__")
    for k in range(order.object.index(x.after.object) + 1, len(order.object)):
        if order.object[k] is object:
            return Partial(Known(f"builtins.object.{name}"), (owner,)) if hasattr(object, name) else UNBOUND
        own = importer.pass_through(importer.pass_through(order, "item", k), "attr", "__dict__")
        if (found := importer.load(own, "get", name, GLOBAL, name)) is not UNBOUND:
            return _bind(t, found, None if owner is cls else owner, cls, name)
    return UNBOUND


def _is_method(found: Object) -> bool:
    transformed = isinstance(found, Partial) and getattr(found.function, "name", "").startswith("enzpy.apply_")
    return transformed or isinstance(found, Function)


def _bind(t: Tracer, found: Object, x: Object, cls: Namespace, name: str) -> Object:
    """What an attribute of a class is, seen from its instance `x`, or if that is None from the class."""
    if not isinstance(found, Descriptor):
        getter = find_method(t, found, "__get__")
        return (
            t.call(getter, x, cls) if getter else Partial(found, (x,)) if _is_method(found) and x is not None else found
        )
    if found.kind in ("staticmethod", "classmethod") or x is None:
        return Partial(found.function, (cls,)) if found.kind == "classmethod" else found.function
    value = t.call(found.function, x)
    if found.kind == "cached_property":
        store_attribute(t, x, name, value)
    return value


def find_method(t: Tracer, x: Object, name: str) -> Object:
    """A method that the user's class defines in Python, bound to `x`; else None."""
    if isinstance(x, Labelled):
        return Partial(Known(PREFIX + name), (x,)) if PREFIX + name in registry.FUNCTIONS else None
    cls = None if isinstance(x, Enum) else class_of(t, x)
    found = cls and class_attribute(t, cls, name)
    return Partial(found, (x,)) if _is_method(found) else None


def get_attribute(t: Tracer, x: Object, name: str) -> Object:
    x = require(t, x)
    if isinstance(x, Either):
        return for_each_option(t, x, lambda option: get_attribute(t, option, name))
    found = lookup(t, x, name)
    if found is UNBOUND:
        if is_number(x):
            raise CompileError(f"`{name}` is not supported on {describe(x)}", remedy="use a function of `math`")
        if owner := x.name if isinstance(x, Known) else _library_type(x):
            raise registry.unknown(f"{owner}.{name}")
        nearest = difflib.get_close_matches(name, _attribute_names(t, x), n=1)
        remedy = f"the nearest that it has is `{nearest[0]}`" if nearest else None
        if isinstance(x, Record | Namespace):
            give_up_probe(t)
        raise CompileError(f"{describe(x)} has no attribute `{name}`", remedy=remedy)
    return require(t, found, name)


def or_else(t: Tracer, found: Object, otherwise: Callable[[], Object]) -> Object:
    """An attribute, or the alternative where it is UNBOUND."""
    if isinstance(found, Maybe) and found.absent is UNBOUND:
        return branch(t, found.present, lambda: found.value, otherwise)
    return otherwise() if found is UNBOUND else found


class _Missing(Exception):
    """Stands for the `AttributeError` that is certain to reach the innermost `unless_missing`."""


def unless_missing(t: Tracer, read: Callable[[], Object]) -> Object:
    """The attribute that `read` gives, or UNBOUND where it raises `AttributeError`."""
    try:
        with t.setting(probe=(t.b.scope, len(t.activations))):
            return read()
    except _Missing:
        return UNBOUND


def give_up_probe(t: Tracer) -> None:
    if t.probe is not None and t.probe[0] is t.b.scope:
        raise _Missing


def is_caught(t: Tracer, exception: Object, may_return: bool) -> bool:
    """Whether the function that raises this is a getter which is to return UNBOUND instead."""
    cls = exception.cls if isinstance(exception, Raised) else exception
    if (
        t.probe is None
        or not isinstance(cls, Known | Namespace)
        or AttributeError not in getattr(cls.object, "__mro__", ())
    ):
        return False
    give_up_probe(t)
    if may_return and len(t.activations) == t.probe[1] + 1:
        return True
    raise CompileError(
        "this `AttributeError` is caught, but only the running code can tell whether it is raised",
        remedy="raise it in the property itself, outside any loop, or test a flag instead of the attribute",
    )


def _attribute_names(t: Tracer, x: Object) -> list[str]:
    if not isinstance(x, Record):
        return dir(x.object if isinstance(x, Namespace) else x if isinstance(x, tuple) else None)
    return [*x.attributes, *dir(x.cls.object if x.step is None else t.importer.objects[x.step])]


def lookup(t: Tracer, x: Object, name: str) -> Object:
    """The attribute, or UNBOUND."""
    if isinstance(x, Record) and x.is_structure and isinstance(x.cls.object.__getattribute__, FunctionType):
        raise CompileError(f"{describe(x)} has its own `__getattribute__`", remedy="use properties or `__getattr__`")
    if isinstance(x, Record) and (cell := x.cell(name)) and (value := cell.value) is not UNBOUND:
        t.hints.need_derived(value, t.b.span)
        return or_else(t, value, lambda: _other_attribute(t, x, name))  # it may be set on some paths only
    return _other_attribute(t, x, name)


def _other_attribute(t: Tracer, x: Object, name: str) -> Object:
    if isinstance(x, tuple) and name in (fields := getattr(x, "_fields", ())) and not _overrides_field(type(x), name):
        return x[fields.index(name)]
    if name in t.importer.left_behind.get(type(x), ()):
        raise CompileError(f"`{name}` is an attribute of a tuple but not one of its items", remedy="use a dataclass")
    if isinstance(x, Enum) and name == "value" and x in t.importer.members:
        return t.importer.load(Host(x, t.importer.members[x]), "attr", "_value_", STATIC)
    if isinstance(x, Enum) and name in ("name", "value"):
        return t.importer.own(getattr(x, name))
    if type(x) in (int, float, str) and name in ("name", "value") and (members := t.importer.mixed_in.get(x)):
        answers = {getattr(member, name) for member in members}
        return answers.pop() if len(answers) == 1 else UNBOUND
    if isinstance(x, Labelled):
        return t.call(find_method(t, x, "__getattr__"), name)
    if isinstance(x, Super):
        return _inherited(t, x, name)
    if (cls := class_of(t, x)) and not _is_tuple_method(t, cls, name):
        member = cls if name == "__class__" else class_attribute(t, cls, name)
        if isinstance(member, Descriptor) and member.kind == "property" and find_method(t, x, "__getattr__"):
            found = unless_missing(t, lambda: _bind(t, member, x, cls, name))
        else:
            found = _bind(t, member, x, cls, name)
        if isinstance(found, Unusable) and found.step and type(t.importer.objects[found.step]) is MemberDescriptorType:
            found = UNBOUND  # a slot that has not been set
        may_be_missing = found is UNBOUND or (isinstance(found, Maybe) and found.absent is UNBOUND)
        fallback = find_method(t, x, "__getattr__") if may_be_missing else None
        return or_else(t, found, lambda: t.call(fallback, name)) if fallback else found
    if isinstance(x, Namespace | Function) and name == "__name__":
        return x.name if isinstance(x, Function) else x.object.__name__
    if isinstance(x, Function) and x.step is not None:
        return t.importer.load(x.home, "attr", name, GLOBAL)
    if isinstance(x, Namespace):
        if not isinstance(x.object, type):
            return t.importer.module_attribute(Host(x.object, x.step), name)
        if issubclass(x.object, tuple) and name == "_make":
            return Partial(Known("tuple._make"), (x,))
        return _bind(t, class_attribute(t, x, name), None, x, name)
    if isinstance(x, Known):
        return _of_library(t, x, name)
    if isinstance(x, Range | slice) and name in ("start", "stop", "step"):
        return getattr(x, name)
    if isinstance(x, Annotated) and name in ("value", "shadows", "shadow"):
        return x.shadows[0] if name == "shadow" else getattr(x, name)
    qualified = f"{_library_type(x)}.{name}"
    if qualified in registry.ATTRIBUTES:
        return registry.ATTRIBUTES[qualified](t, x)
    if qualified in registry.FUNCTIONS:
        return Partial(Known(qualified), (x,))
    if isinstance(x, np.dtype | np.finfo | np.iinfo | Mode) and not callable(getattr(x, name, lookup)):
        return t.importer.own(getattr(x, name))
    return t.importer.own(x.type) if isinstance(x, np.dtype) and name == "type" else UNBOUND


def _overrides_field(cls: type, name: str) -> bool:
    """Whether a subclass of a named tuple defines something else under the name of a field."""
    return "_fields" not in vars(next(base for base in cls.__mro__ if {name, "_fields"} & vars(base).keys()))


def _is_tuple_method(t: Tracer, cls: Namespace, name: str) -> bool:
    if not issubclass(cls.object, tuple) or f"tuple.{name}" not in registry.FUNCTIONS:
        return False
    return name.startswith("_") or isinstance(class_attribute(t, cls, name), Unusable | Known)


def _of_library(t: Tracer, x: Known, name: str) -> Object:
    qualified = f"{x.name}.{name}"
    if x.name in ("cupy", "cupy.linalg") and (as_numpy := f"numpy{qualified[4:]}") in registry.FUNCTIONS:
        qualified = qualified if name == "ndarray" else as_numpy
    if qualified in registry.ATTRIBUTES:
        return registry.ATTRIBUTES[qualified](t, x)
    if qualified in registry.FUNCTIONS:
        return Known(qualified, getattr(x.object, name, None))
    return t.importer.own(getattr(x.object, name)) if hasattr(x.object, name) else UNBOUND


def _library_type(x: Object) -> str | None:
    if isinstance(x, View):
        return x.sequence.__name__ if x.sequence else "ndarray"
    if isinstance(x, Container):
        return x.cls.__name__
    if isinstance(x, tuple | str | Mode):
        return "tuple" if isinstance(x, tuple) else type(x).__name__
    return "ndarray" if is_number(x) else None


def set_attribute(t: Tracer, x: Object, name: str, value: Object) -> None:
    x = require(t, x)
    if isinstance(x, Either):
        for_each_option(t, x, lambda option: set_attribute(t, option, name, value))
    elif not isinstance(x, Record) or x.frozen:
        raise CompileError(f"cannot set an attribute of {describe(x)}", remedy="use a mutable dataclass or a `Ref`")
    elif (method := find_method(t, x, "__setattr__")) is not None:
        t.call(method, name, value)
    else:
        store_attribute(t, x, name, value)


def store_attribute(t: Tracer, x: Object, name: str, value: Object) -> None:
    """What `object.__setattr__` does."""
    cls = class_of(t, x)
    found = cls and class_attribute(t, cls, name)
    if not isinstance(x, Record) or (isinstance(found, Descriptor) and found.kind == "property" and not found.setter):
        raise CompileError(f"cannot set `{name}` of {describe(x)}")
    if setter := _setter(t, found):
        t.call(setter, x, value)
    else:
        t.mutate(x.cell(name) or new_attribute(t, x, name), value)


def _setter(t: Tracer, found: Object) -> Object:
    return found.setter if isinstance(found, Descriptor) else find_method(t, found, "__set__")


def watches_attribute(t: Tracer, x: Object, name: str) -> bool:
    """Whether setting it runs the user's code."""
    if isinstance(x := require(t, x), Either):
        return any(watches_attribute(t, option, name) for option in x.options)
    cls = class_of(t, x) if isinstance(x, Record) and not x.frozen else None
    return bool(cls and (find_method(t, x, "__setattr__") or _setter(t, class_attribute(t, cls, name))))


def new_attribute(t: Tracer, x: Record, name: str) -> Cell:
    if x.choice or any(cell.may_alias for cell in x.attributes.values()):
        raise CompileError(f"{describe(x)} has no attribute `{name}` yet", remedy="give it one in `__init__`")
    t.hints.single_objects.update(t.parted.get(x, ()))
    if x.born >= 0:
        x.attributes[name] = Cell(UNBOUND, x.born, name)
    else:
        x.attributes[name] = t.importer.slot(Host(None, x.step), "attr", name, UNBOUND, name)
    return x.attributes[name]
