"""What each kind of Python object becomes in a compilation. `classification.describe` names the kinds."""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from enzpy import activities
from enzpy.compiler.frontend.values.importer import ARGUMENT, CAPTURED, GLOBAL, SHADOW, STATIC
from enzpy.compiler.frontend.values.inputs import ShadowArray
from enzpy.compiler.frontend.values.objects import (
    BOOL8,
    FLOAT64,
    INT64,
    UNBOUND,
    Annotated,
    Cell,
    Container,
    Descriptor,
    Entries,
    Foreign,
    Function,
    Host,
    Known,
    Namespace,
    Object,
    Partial,
    Range,
    Record,
    Scalar,
    Unusable,
    storage,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.registry import Intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.fold import typed_literal
from enzpy.compiler.job import manifest
from enzpy.compiler.job.classification import Kind
from enzpy.compiler.job.manifest import Step
from enzpy.compiler.source import SourceUnavailable, recover
from enzpy.errors import CompileError
from enzpy.structures import (
    field_names,
    hidden_names,
    is_in_standard_library,
    other_attributes,
    reads_entries,
    tuple_class,
)

_PYTHON_NUMBERS = {"float": FLOAT64, "int": INT64, "bool": BOOL8}


def odd_tuple(cls: type) -> Unusable | None:
    """The compiler uses a user's tuples as they are, so they must read as tuples do."""
    own = [name for name in ("__getitem__", "__iter__", "__len__") if getattr(cls, name) is not getattr(tuple, name)]
    return Unusable(f"`{cls.__name__}` is a tuple with its own `{own[0]}`", "make it a dataclass") if own else None


def convert(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    if host.step is None and isinstance(host.object, Intrinsic):
        return host.object
    return _CONVERTERS.get(kind[0], _unusable)(t, host, kind, role)


def _python_number(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return t.inputs.scalar(host, _PYTHON_NUMBERS[kind[0]], weak=True)


def _scalar(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return t.inputs.scalar(host, np.dtype(kind[1]), weak=False)


def _constant(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    x = host.object
    if isinstance(x, np.generic) and x.dtype.kind in "biuf":
        return Scalar(typed_literal(storage(x.dtype).loaded, x.item()), x.dtype)
    if isinstance(x, Enum) and isinstance(x, int | float | str):
        t.importer.mixed_in.setdefault(x.value, []).append(x)
        return x.value
    if isinstance(x, Enum) and host.step is not None:
        t.importer.members[x] = host.step
        t.importer.load(host, "attr", "__class__", role)
    return float(x) if isinstance(x, float) else x


def _known(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Known(kind[1], host.object)


def _module(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Namespace(*host)


def _class(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return t.importer.classes.setdefault(host.object, Namespace(*host))


def _missing(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return UNBOUND


def _shadow_array(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return ShadowArray(host)


def _unusable(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    label = t.importer.label(host)
    if kind[0] == "refused":
        remedy = kind[2] if kind[2:] else "pass a plain array of float64, float32, integers or bools"
        return Unusable(f"`{label}` is {kind[1]}, which enzpy cannot take", remedy, TypeError)
    if callable(host.object):
        name = getattr(host.object, "__name__", label)
        remedy = f"wrap it as `enzpy.rules.external({name}, returns=...)`, then give that a derivative rule"
        return Unusable(f"cannot compile `{name}`: it has no Python source", remedy, step=host.step)
    remedy = "use numbers, arrays, tuples, lists, dicts with string keys, dataclasses and functions"
    if hasattr(type(host.object), "to_numpy"):
        remedy = "pass its `to_numpy()`"
    problem = f"`{label}` is a `{type(host.object).__name__}`, which cannot be compiled"
    return Unusable(problem, remedy, TypeError if role == ARGUMENT else CompileError, host.step)


def _array(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    if host.step is None:
        return _unusable(t, host, kind, role)
    return t.inputs.array(host, np.dtype(kind[1]), kind[2], kind[3] == "C")


def _numbers(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    if host.step is None:
        return _unusable(t, host, kind, role)
    return ShadowArray(host) if role == SHADOW else t.inputs.sequence(host, np.dtype(kind[2]), kind[3])


def _series(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Labelled(replace(t.inputs.array(host, np.dtype(kind[1]), 1, True), readonly=True), kind[2])


def _items(t: Tracer, host: Host, keys: Any, role: str) -> tuple[Object, ...]:
    return tuple(t.importer.load(host, "item", key, role) for key in keys)


def _tuple(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    items = _items(t, host, range(kind[1]), role)
    if type(host.object) is tuple:
        return items
    if problem := odd_tuple(type(host.object)):
        return problem
    cls = tuple_class(type(host.object))
    t.importer.left_behind.setdefault(cls, set()).update(name for name in dir(host.object) if not hasattr(cls, name))
    t.importer.load(host, "attr" if cls is type(host.object) else "tuple class", "__class__", role)
    return tuple.__new__(cls, items)


def _list(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return _container(t, host, list, _items(t, host, range(kind[1]), role))


def _dict(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return _container(t, host, dict, Entries(kind[1:], _items(t, host, kind[1:], role)))


def _container(t: Tracer, host: Host, cls: type, contents: Object) -> Container:
    container = Container(cls, t.importer.slot(host, "contents", None, contents), -1)
    container.step = host.step
    return container


def _range(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Range(*(t.importer.load(host, "attr", name, role) for name in ("start", "stop", "step")))


def _slice(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return slice(*(t.importer.load(host, "attr", name, role) for name in ("start", "stop", "step")))


def _method(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    owner = t.importer.load(host, "attr", "__self__", role, "self")
    return Partial(t.importer.load(host, "attr", "__func__", role, host.object.__name__), (owner,))


def _partial(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    function, args, keywords = (t.importer.load(host, "attr", name, role) for name in ("func", "args", "keywords"))
    entries = keywords.cell.value
    return Partial(function, args, tuple(zip(entries.keys, entries.values, strict=True)), Namespace(*host))


def _property(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Descriptor(kind[0], *(t.importer.load(host, "attr", name, role) for name in ("fget", "fset")))


def _cached_property(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Descriptor(kind[0], t.importer.load(host, "attr", "func", role))


def _staticmethod(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Descriptor(kind[0], t.importer.load(host, "attr", "__func__", role))


def _wrapper(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return Partial(t.importer.load(host, "attr", "py_func", role, t.importer.label(host)), (), origin=Namespace(*host))


def _dispatcher(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    (_, is_kernel, in_python, *declared, changed), plain = kind, _wrapper(t, host, kind, role)
    if in_python:
        return plain
    if changed:
        problem = f"Numba compiled `{t.importer.label(host)}` with an earlier value of `{changed}`, and still uses that"
        return Unusable(problem, f"call its `recompile()`, or pass `{changed}` as an argument")
    typed = Partial(Known("enzpy.apply_dispatcher"), (plain.function, *declared), origin=plain.origin)
    return Partial(Known("enzpy.apply_kernel"), (typed, 1)) if is_kernel else typed


def _numba_type(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    return t.importer.own(np.dtype(kind[1]).type)


def _numba_ufunc(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    dispatcher = t.importer.pass_through(host, "attr", "_dispatcher")
    function = t.importer.load(dispatcher, "attr", "py_func", role, t.importer.label(host))
    return Partial(Known("enzpy.apply_ufunc"), (function, *kind[1:]), origin=Namespace(*host))


def _configured(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    """What `kernel[blocks, threads]` is, for a kernel of Numba's."""
    kernel, stream = (
        t.importer.load(host, "attr", name, how, name) for name, how in (("dispatcher", role), ("stream", STATIC))
    )
    grid = t.importer.load(host, "attr", "griddim", ARGUMENT, "blocks")
    return Partial(Known("enzpy.apply_launch"), (kernel.args[0], (*kind[1:], 1), grid, stream))


def _vectorized(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    function = t.importer.load(host, "attr", "pyfunc", role, t.importer.label(host))
    return t.call(Known("numpy.vectorize"), function, kind[1] and tuple(kind[1]))


def _transformed(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    function = t.importer.load(host, "attr", "_function", role, t.importer.label(host))
    grid = (t.importer.load(host, "attr", "_grid", ARGUMENT, "blocks"), None) if kind[1] == "launch" else ()
    return Partial(
        Known(f"enzpy.apply_{kind[1]}"), (function, kind[2], *grid), origin=None if grid else Namespace(*host)
    )


def _external(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    t.importer.load(host, "attr", "signature", STATIC)
    return Foreign(host.object, host.step)


def _cell(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    name = t.importer.label(host)
    return t.importer.slot(host, "cell", None, t.importer.load(host, "cell", None, role, name), name)


def _object(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    x = host.object
    if isinstance(x, activities.Annotation):
        value = t.importer.load(
            host, "attr", "value", STATIC if isinstance(x, activities.Val) else role, t.importer.label(host)
        )
        return Annotated(type(x).__name__, value, t.importer.load(host, "attr", "shadows", role))

    def fetch(name: str) -> Cell | None:
        member = manifest.follow("class attr", type(x), name)
        if name in hidden_names(type(x)):
            return None
        if name not in getattr(x, "__dict__", ()) and not isinstance(member, types.MemberDescriptorType):
            if hasattr(x, "__dict__"):  # were it given such an attribute later, that would hide the class's
                t.importer.load(t.importer.pass_through(host, "attr", "__dict__"), "get", name, role)
            return None
        if reads_entries(member) and getattr(x, name) is not vars(x)[name]:
            problem = f"`{t.importer.label(host)}.{name}` is worked out from an entry of the same name in `__dict__`"
            return Cell(Unusable(problem, f"store the entry as `_{name}`"), -1, name)
        if name not in (kind[2] or ()) and any({name, "__getattr__"} & vars(c).keys() for c in type(x).__mro__):
            require_same_attributes()  # were it gone later, the class would answer in its place
        return t.importer.slot(host, "attr", name, t.importer.load(host, "attr", name, role), name)

    @cache
    def require_same_attributes() -> None:
        if hasattr(x, "__dict__") and host.step is not None:
            t.importer.record(vars(x), Step("attr", host.step, "__dict__", ("dict", *vars(x))), t.importer.label(host))

    @cache
    def names() -> tuple[str, ...]:
        if kind[2] is None:
            require_same_attributes()
        return field_names(x) or ()

    @cache
    def others() -> dict[str, bool]:
        require_same_attributes()
        if found := other_attributes(x):
            t.importer.load(host, "sharing", None, STATIC, f"what shares floats with {t.importer.label(host)}")
        return found

    record = Record(
        t.importer.load(host, "attr", "__class__", role), {}, -1, None if field_names(x) is None else names, fetch
    )
    record.step = host.step
    if kind[2] is not None:
        record.others = others
    return record


def _function(t: Tracer, host: Host, kind: Kind, role: str) -> Object:
    x, code = host.object, host.object.__code__
    inner = role if role in (SHADOW, STATIC) else CAPTURED

    @cache
    def tree() -> Any:
        if is_in_standard_library(module := x.__globals__.get("__name__")):
            name = f"{module}.{code.co_qualname}"
            raise CompileError(f"`{name}` is not supported", remedy="call it through `enzpy.rules.external`")
        try:
            source = recover(code, x.__globals__)
        except SourceUnavailable as error:
            raise CompileError(f"cannot compile `{x.__name__}`: {error}") from None
        return source.tree, source

    @cache
    def captured() -> dict[str, Cell]:
        cells = t.importer.pass_through(host, "attr", "__closure__") if code.co_freevars else host
        return {name: t.importer.load(cells, "item", k, inner, name) for k, name in enumerate(code.co_freevars)}

    def default(name: str) -> Cell | None:
        positional = code.co_varnames[: code.co_argcount]
        if name in positional:
            index = positional.index(name) - len(positional)
            values = t.importer.load(host, "attr", "__defaults__", GLOBAL, f"the defaults of {x.__name__}") or ()
            return Cell(values[index], -1) if -index <= len(values) else None
        values = t.importer.load(host, "attr", "__kwdefaults__", GLOBAL, f"the defaults of {x.__name__}")
        entries = values.cell.value if values else Entries((), ())
        return Cell(entries.values[entries.keys.index(name)], -1) if name in entries.keys else None

    function = Function(tree, x.__name__, host, captured, default, -1)
    function.step = host.step
    return function


_CONVERTERS: dict[str, Callable[[Tracer, Host, Kind, str], Object]] = {
    **dict.fromkeys(_PYTHON_NUMBERS, _python_number),
    "scalar": _scalar,
    "constant": _constant,
    "known": _known,
    "module": _module,
    "class": _class,
    "missing": _missing,
    "any": _shadow_array,
    "array": _array,
    "numbers": _numbers,
    "series": _series,
    "tuple": _tuple,
    "list": _list,
    "dict": _dict,
    "range": _range,
    "slice": _slice,
    "method": _method,
    "partial": _partial,
    "property": _property,
    "cached_property": _cached_property,
    "staticmethod": _staticmethod,
    "classmethod": _staticmethod,
    "wrapper": _wrapper,
    "dispatcher": _dispatcher,
    "numba_type": _numba_type,
    "numba_ufunc": _numba_ufunc,
    "configured": _configured,
    "vectorized": _vectorized,
    "transformed": _transformed,
    "external": _external,
    "cell": _cell,
    "object": _object,
    "function": _function,
}
