"""The parts of the standard library that work on classes and their instances."""

from __future__ import annotations

import copy
import dataclasses
import types

from enzpy.compiler.frontend.boundary.text import call_python
from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.flow.trees import is_branch, map_leaves
from enzpy.compiler.frontend.python.attributes import Super, class_of, find_method, store_attribute
from enzpy.compiler.frontend.python.iteration import collect, fixed_items
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import (
    Container,
    DictView,
    Function,
    Known,
    Namespace,
    Object,
    Record,
    is_dict,
    is_list,
    recompose,
)
from enzpy.compiler.frontend.values.orders import like_copy
from enzpy.compiler.frontend.values.registry import intrinsic, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.errors import CompileError


@intrinsic("builtins.super")
def make_super(t: Tracer, cls: Object, x: Object, /) -> Super:
    if not isinstance(cls, Namespace) or not (isinstance(x, Namespace) or class_of(t, x)):
        raise CompileError(f"`super` needs a class and its instance, not {describe(cls)} and {describe(x)}")
    return Super(cls, x)


intrinsic("builtins.object.__init__")(lambda t, x, /: None)
intrinsic("builtins.object.__setattr__", lenient=True)(lambda t, x, name, value, /: store_attribute(t, x, name, value))
intrinsic("typing.cast", lenient=True)(lambda t, typ, val: val)
intrinsic("functools.wraps", lenient=True)(lambda t, wrapped: primitive(lambda t, wrapper: wrapper))


@intrinsic("copy.copy")
def shallow_copy(t: Tracer, x: Object) -> Object:
    if (method := find_method(t, x, "__copy__")) is not None:
        return t.call(method)
    if isinstance(x, View):
        return x if x.sequence is tuple else collect(t, x) if x.sequence else t.call(Known("numpy.copy"), x)
    if is_list(x) or is_dict(x):
        return t.call(Known(f"{x.cls.__name__}.copy"), x)
    if isinstance(x, Record):
        _require_plain(t, x, copy.copy)
        return x.with_cells({name: t.cell(cell.value, name) for name, cell in x.state().items()}, t.clock)
    return x


@intrinsic("copy.deepcopy")
def deep_copy(t: Tracer, x: Object) -> Object:
    arrays: dict[int, tuple[View, View]] = {}

    def opens(part: Object) -> bool:
        if isinstance(part, Record):
            _require_plain(t, part, copy.deepcopy)
        return is_branch(part) and not isinstance(part, Function)

    def leaf(part: Object) -> Object:
        if isinstance(part, View) and id(part) not in arrays:
            arrays[id(part)] = part, like_copy(t, part.copy(t.b), part).as_sequence(part)
        return arrays[id(part)][1] if isinstance(part, View) else part

    return map_leaves(t, leaf, x, opens=opens, cells_of=lambda part: part.state())


def _require_plain(t: Tracer, x: Record, function: Object) -> None:
    if not x.is_structure or find_method(t, x, f"__{function.__name__}__") is not None:
        raise CompileError(f"`{function.__name__}` cannot copy {describe(x)}", remedy="make a new one with its class")


def _field_names(x: Object) -> list[str]:
    cls = x.cls if isinstance(x, Record) else x
    if not isinstance(cls, Namespace) or not dataclasses.is_dataclass(cls.object):
        raise CompileError(f"expected a dataclass, but this is {describe(x)}")
    return [field.name for field in dataclasses.fields(cls.object)]


@intrinsic("dataclasses.fields")
def fields(t: Tracer, class_or_instance: Object) -> Object:
    cls = Known("dataclasses.Field", dataclasses.Field)
    return tuple(Record(cls, {"name": t.cell(name)}, t.clock) for name in _field_names(class_or_instance))


def _taken_apart(t: Tracer, x: Object, as_dict: bool) -> Object:
    x = x if x is None else require(t, x, "")
    if isinstance(x, Record) and dataclasses.is_dataclass(x.cls.object):
        parts = {name: _taken_apart(t, x.cells()[name].value, as_dict) for name in _field_names(x)}
        return t.new_dict(parts) if as_dict else tuple(parts.values())
    if is_dict(x):
        entries = fixed_items(t, DictView("items", x), "taking a dataclass apart")
        return t.new_dict({key: _taken_apart(t, item, as_dict) for key, item in entries})
    if isinstance(x, tuple | Container):
        items = [_taken_apart(t, item, as_dict) for item in fixed_items(t, x, "taking a dataclass apart")]
        return t.new_list(items) if is_list(x) else recompose(type(x), items)
    return deep_copy(t, x)


@intrinsic("dataclasses.astuple")
def as_tuple(t: Tracer, obj: Object) -> Object:
    _field_names(obj)
    return _taken_apart(t, obj, as_dict=False)


@intrinsic("dataclasses.asdict")
def as_dict(t: Tracer, obj: Object) -> Object:
    _field_names(obj)
    return _taken_apart(t, obj, as_dict=True)


@intrinsic("tuple._asdict")
def tuple_as_dict(t: Tracer, x: Object, /) -> Object:
    if not hasattr(x, "_fields"):
        raise CompileError(f"{describe(x)} has no attribute `_asdict`")
    return t.new_dict(dict(zip(x._fields, x, strict=True)))


intrinsic("tuple._make")(lambda t, cls, iterable, /: t.call(cls, *fixed_items(t, iterable, "`_make`")))


@intrinsic("types.SimpleNamespace", lenient=True)
def make_namespace(t: Tracer, /, **attributes: Object) -> Record:
    cells = {name: t.cell(value, name) for name, value in attributes.items()}
    return Record(t.importer.own(types.SimpleNamespace), cells, t.clock)


@intrinsic("warnings.warn")
def warn(t: Tracer, message: Object, category: Object = None, stacklevel: Object = 1) -> None:
    """Compiled code has no frames for `stacklevel` to count."""
    call_python(t, "warn", (message, category))


@intrinsic("numpy.errstate")
def error_state(t: Tracer, /, **settings: Object) -> None:
    """Compiled code never warns about floats, so there is nothing to turn off."""
    if not all(how in ("ignore", "warn", None) for how in settings.values()):
        raise CompileError("compiled code cannot trap floating-point errors", remedy="test with `np.isfinite`")
