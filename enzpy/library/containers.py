"""The methods of lists, tuples and dicts."""

from __future__ import annotations

from dataclasses import fields, replace

from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.python.attributes import get_attribute
from enzpy.compiler.frontend.python.indexing import dict_key, get_item, set_item
from enzpy.compiler.frontend.python.iteration import append, as_series, collect, for_each, unpack
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index, static_value
from enzpy.compiler.frontend.values.objects import Container, DictView, Entries, Object, Record, is_dict
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Value
from enzpy.errors import CompileError


def _items(t: Tracer, x: Object) -> tuple[Object, ...] | Series:
    if not isinstance(x, Container):
        raise CompileError(f"this method is not supported on {describe(x)}", remedy="copy it with `list(...)` first")
    return require(t, x.cell.value)  # type: ignore[no-any-return]


@intrinsic("list.append", lenient=True)
def list_append(t: Tracer, target: Object, item: Object, /) -> None:
    _items(t, target)
    append(t, target, item)


@intrinsic("list.extend")
def list_extend(t: Tracer, target: Object, iterable: Object, /) -> None:
    for_each(t, collect(t, iterable) if iterable is target else iterable, lambda item: list_append(t, target, item))


@intrinsic("list.insert", lenient=True)
def list_insert(t: Tracer, target: Object, index: Object, item: Object, /) -> None:
    _items(t, target)
    before, after = get_item(t, target, slice(index)), get_item(t, target, slice(index, None))
    append(t, before, item)
    list_extend(t, before, after)
    t.mutate(target.cell, before.cell.value)


@intrinsic("list.pop")
def list_pop(t: Tracer, target: Object, index: Object = -1, /) -> Object:
    b, items, item = t.b, _items(t, target), get_item(t, target, index)
    if isinstance(items, tuple) and (known := static_value(index)) is not None:
        position = known % len(items)
        t.mutate(target.cell, (*items[:position], *items[position + 1 :]))
        return item
    items = as_series(t, items)
    place, last = b.emit(ops.WRAP_INDEX, as_index(t, index), items.length), b.max(b.sub(items.length, 1), 0)

    def close_gap(k: Value, _: object) -> None:
        items.put(t, b.add(place, k), items.item_at(t, b.add(b.add(place, k), 1)))

    b.loop(b.sub(last, place), (), close_gap)
    t.mutate(target.cell, replace(items, length=last))
    return item


@intrinsic("list.reverse")
def list_reverse(t: Tracer, target: Object, /) -> None:
    _items(t, target)
    t.mutate(target.cell, get_item(t, target, slice(None, None, -1)).cell.value)


@intrinsic("list.clear")
def list_clear(t: Tracer, target: Object, /) -> None:
    _items(t, target)
    t.mutate(target.cell, ())


intrinsic("list.copy")(lambda t, source, /: collect(t, source))


@overload("list.index", "tuple.index")
def index(items: Object, value: Object, /) -> int:
    for position, item in enumerate(items):
        if item == value:
            return position
    raise ValueError("the value is not in the sequence")


@overload("list.remove")
def remove(items: Object, value: Object, /) -> None:
    items.pop(items.index(value))


@overload("list.count", "tuple.count")
def count(items: Object, value: Object, /) -> int:
    return sum(1 for item in items if item == value)


def _entries(t: Tracer, x: Object) -> dict[Object, Object]:
    contents = require(t, x.cell.value)
    return dict(zip(contents.keys, contents.values, strict=True))


intrinsic("dict.keys")(lambda t, x, /: DictView("keys", x))
intrinsic("dict.values")(lambda t, x, /: DictView("values", x))
intrinsic("dict.items")(lambda t, x, /: DictView("items", x))
intrinsic("dict.copy")(lambda t, x, /: t.new_dict(_entries(t, x)))
intrinsic("dict.get", lenient=True)(lambda t, x, key, default=None, /: _entries(t, x).get(dict_key(t, key), default))


@intrinsic("dict.setdefault", lenient=True)
def dict_setdefault(t: Tracer, target: Object, key: Object, default: Object = None, /) -> Object:
    if dict_key(t, key) not in _entries(t, target):
        set_item(t, target, key, default)
    return get_item(t, target, key)


@intrinsic("dict.pop", lenient=True)
def dict_pop(t: Tracer, target: Object, key: Object, /, *default: Object) -> Object:
    entries = _entries(t, target)
    item = entries.get(dict_key(t, key), default[0]) if default else get_item(t, target, key)
    entries.pop(dict_key(t, key), None)
    t.mutate(target.cell, Entries(tuple(entries), tuple(entries.values())))
    return item


@intrinsic("dict.update", lenient=True)
def dict_update(t: Tracer, target: Object, source: Object = (), /, **more: Object) -> None:
    pairs = tuple(_entries(t, source).items()) if is_dict(source) else source
    for given in (pairs, tuple(more.items())):
        for_each(t, given, lambda pair: set_item(t, target, *unpack(t, pair, 2)))


@intrinsic("builtins.dict", lenient=True)
def make_dict(t: Tracer, source: Object = (), /, **more: Object) -> Object:
    result = t.new_dict({})
    dict_update(t, result, source, **more)
    return result


@intrinsic("tuple._replace", lenient=True)
def tuple_replace(t: Tracer, x: Object, /, **changes: Object) -> Object:
    if not set(changes) <= set(getattr(x, "_fields", ())):
        raise CompileError(f"{describe(x)} lacks one of the fields {', '.join(changes)}")
    return tuple.__new__(type(x), [changes.get(name, item) for name, item in zip(x._fields, x, strict=True)])


@intrinsic("dataclasses.replace", lenient=True)
def dataclass_replace(t: Tracer, x: Object, /, **changes: Object) -> Object:
    if not isinstance(x, Record) or not hasattr(x.cls.object, "__dataclass_fields__"):
        raise CompileError(f"`replace` needs a dataclass, but this is {describe(x)}")
    kept = [field.name for field in fields(x.cls.object) if field.init and field.name not in changes]
    return t.call(x.cls, **{name: get_attribute(t, x, name) for name in kept}, **changes)
