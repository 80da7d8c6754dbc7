"""Subscripts, of arrays and of Python's containers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from enzpy.compiler.frontend.flow.control import for_each_option, require, switch
from enzpy.compiler.frontend.flow.tables import look_up
from enzpy.compiler.frontend.python.attributes import find_method
from enzpy.compiler.frontend.python.iteration import as_series, fitting, fixed_items, generated, items_of, range_length
from enzpy.compiler.frontend.values.arithmetic import binary
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.empty_lists import require_last_extent
from enzpy.compiler.frontend.values.narrow_arrays import require_fit
from enzpy.compiler.frontend.values.numbers import as_index, integer, kind_of, static_int, static_value, stored
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Cell,
    Either,
    Entries,
    Known,
    Object,
    Partial,
    Range,
    Scalar,
    Unusable,
    is_dict,
    is_list,
    is_number,
)
from enzpy.compiler.frontend.values.runtime_lists import (
    WRITTEN_THROUGH,
    Series,
    cannot_write_through,
    contents_of,
    note_hazard,
)
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import for_each_index
from enzpy.compiler.ir.nodes import ONE, ZERO, Value, const, literal
from enzpy.compiler.ir.types import INT, MAX_EXTENT
from enzpy.errors import CompileError

_READ_ONLY = Failure("ValueError", "assignment destination is read-only")

_RESIZED = Failure("ValueError", "a long list from Python cannot change its length; work on a copy made with `list`")


def checked_index(b: Builder, index: Value, size: Value, where: str) -> Value:
    """An index wrapped as Python does it. One that is out of range raises."""
    failure = Failure("IndexError", f"index {{}} is out of bounds for {where} with size {{}}")
    b.check(b.emit(ops.IN_BOUNDS, index, size), failure, index, size)
    return b.emit(ops.WRAP_INDEX, index, size)


def slice_range(t: Tracer, key: slice, size: Value) -> tuple[Value, Value, Value]:
    """The first index, the number of elements and the step."""
    b = t.b
    step = ONE if key.step is None else as_index(t, require(t, key.step), "a slice's step")
    b.check(b.ne(step, 0), Failure("ValueError", "slice step cannot be zero"))
    if step is ONE and (trimmed := _trimmed(t, key, size)):
        return *trimmed, step
    backwards, last = b.lt(step, 0), b.sub(size, 1)
    lowest, highest = b.select(backwards, -1, 0), b.select(backwards, last, size)

    def bound(given: Object, default: Value) -> Value:
        if given is None:
            return default
        index = b.emit(ops.WRAP_INDEX, as_index(t, require(t, given), "a slice's bound"), size)
        return b.min(b.max(index, lowest), highest)

    start = bound(key.start, b.select(backwards, last, ZERO))
    stop = bound(key.stop, b.select(backwards, const(INT, -1), size))
    return start, b.min(b.max(range_length(t, start, stop, step), 0), MAX_EXTENT), step


def _trimmed(t: Tracer, key: slice, size: Value) -> tuple[Value, Value] | None:
    """For a slice that drops a fixed number of elements from each end: its start and length.

    `x[1:]` and `x[:-1]` get the very same length, and their subscripts differ by a constant.
    """
    if not all(bound is None or type(bound) is int for bound in (key.start, key.stop)):
        return None
    front, back = key.start or 0, -(key.stop or 0)
    if key.stop == 0 or not (0 <= front <= MAX_EXTENT and 0 <= back <= MAX_EXTENT):
        return None
    if front + back and (clamp := size.made_by(ops.MAX)) and clamp.args[1] is ZERO and clamp.args[0].low >= -(2**62):
        size = clamp.args[0]
    return const(INT, front), t.b.max(t.b.sub(size, front + back), 0)


def is_basic(key: Object) -> bool:
    if is_number(key):
        return kind_of(key) != "b"
    return key is None or key is ... or isinstance(key, slice)


def spelled_out(view: View, keys: Sequence[Object]) -> list[Object]:
    """Basic keys, with `...` and the missing axes replaced by full slices."""
    used = sum(key is not None and key is not ... for key in keys)
    if used > view.ndim:
        raise CompileError(f"too many indices: the array is {view.ndim}-dimensional, but {used} were given")
    dots = [k for k, key in enumerate(keys) if key is ...] or [len(keys)]
    if len(dots) > 1:
        raise CompileError("an index can have only one `...`")
    return [*keys[: dots[0]], *[slice(None)] * (view.ndim - used), *keys[dots[0] + 1 :]]


def subview(t: Tracer, view: View, keys: Sequence[Object]) -> View:
    b, axes, starts, remaining = t.b, [], [], iter(enumerate(view.axes))
    contiguous, sliced = view.contiguous, False
    for key in spelled_out(view, keys):
        if key is None:
            axes.append(Axis(ONE))
            continue
        number, axis = next(remaining)
        if isinstance(key, slice):
            start, count, step = slice_range(t, key, axis.size)
            axes.append(Axis(count, tuple((k, b.mul(old, step)) for k, old in axis.steps)))
            contiguous &= step is ONE and (not sliced or count is axis.size)
            sliced = True
        else:
            start = checked_index(b, as_index(t, key), axis.size, f"axis {number}")
            contiguous &= not sliced
        starts.append(start)
    return replace(view, axes=tuple(axes), origin=view.moved(b, view.axes, starts), contiguous=contiguous)


def keys_of(t: Tracer, view: View, key: Object) -> list[Object]:
    """The parts of an index. A tuple of unknown length, as in `a[tuple(points.T)]`, must have one for each axis."""
    if isinstance(key, Series):
        message = f"a tuple made at run time must index all {view.ndim} axes, but this one has {{}} items"
        t.b.check(t.b.eq(key.length, view.ndim), Failure("IndexError", message), key.length)
        key = tuple(key.item_at(t, const(INT, axis)) for axis in range(view.ndim))
    keys = [item if item is None else require(t, item) for item in (key if isinstance(key, tuple) else (key,))]
    return [item.load(t.b, ()) if isinstance(item, View) and item.ndim == 0 else item for item in keys]


def _names_an_element(view: View, keys: Sequence[Object]) -> bool:
    return len(keys) == view.ndim and all(map(is_number, keys))


def get_item(t: Tracer, x: Object, key: Object) -> Object:
    x = require(t, x)
    if (method := find_method(t, x, "__getitem__")) is not None:
        return t.call(method, key)
    if isinstance(x, View):
        keys = keys_of(t, x, key)
        if not all(map(is_basic, keys)):
            return t.call(Known("ndarray.__getitem__"), x, tuple(keys))
        part = subview(t, x, keys)
        if _names_an_element(x, keys):
            return part.load(t.b, ())
        return part.copy(t.b).as_sequence(x) if x.sequence is list or x.is_flat else part
    if isinstance(x, Partial) and x.function == Known("enzpy.apply_kernel"):
        return t.call(Known("enzpy.apply_kernel.getitem"), x, key)
    if isinstance(x, Known):
        return t.call(Known(f"{x.name}.getitem"), x, key)
    key = require(t, key)
    if isinstance(series := require(t, contents_of(x)), Series):
        return _of_series(t, series, key, is_list(x))
    if _fixed_kind(x) is None:
        raise CompileError(f"{describe(x)} cannot be indexed")
    if is_dict(x) and isinstance(key, Scalar) and static_value(key) is None:
        return _by_number(t, require(t, x.cell.value), key)
    if is_dict(x):
        entries = require(t, x.cell.value)
        return for_each_option(t, key, lambda known: require(t, entries.values[_position(t, entries, known)], ""))
    if isinstance(x, Range):
        return _of_range(t, x, key)
    if type(x) is tuple and type(key) is int and key == -1 and not t.in_library:
        require_last_extent(t, x)
    items = x.cell.value if is_list(x) else x
    if isinstance(key, slice) and isinstance(items, tuple) and not _is_known(key):
        return _of_series(t, as_series(t, items), key, is_list(x))
    if isinstance(key, slice) and isinstance(items, tuple | str):
        return t.new_list(items[static_slice(t, key)]) if is_list(x) else items[static_slice(t, key)]
    return require(t, _at(t, items, key), "")


def _by_number(t: Tracer, entries: Entries, key: Scalar) -> Object:
    """The value of a dict at a key that is known only at run time."""
    b, wanted = t.b, as_index(t, key, "a dict's key")
    position: Value = const(INT, -1)
    values = [value for known, value in zip(entries.keys, entries.values, strict=True) if isinstance(known, int)]
    for k, known in enumerate(known for known in entries.keys if isinstance(known, int)):
        position = b.select(b.eq(wanted, known), k, position)
    b.check(b.le(0, position), Failure("KeyError", "{}"), wanted)
    return require(t, _at(t, values, integer(position)), "")


def _of_range(t: Tracer, x: Range, key: Object) -> Object:
    b, items = t.b, items_of(t, x)
    if not isinstance(key, slice):
        return items.get(checked_index(b, as_index(t, key), b.max(items.count, 0), "a range"))
    start, count, step = slice_range(t, key, b.max(items.count, 0))
    first, stride = items.get(start), binary(t, "multiply", x.step, integer(step))
    return Range(first, binary(t, "add", first, binary(t, "multiply", stride, integer(count))), stride, x.attrs)


def _of_series(t: Tracer, series: Series, key: Object, in_list: bool) -> Object:
    b = t.b
    if not isinstance(key, slice):
        return series.item_at(t, checked_index(b, as_index(t, key), series.length, "a list"))
    start, count, step = slice_range(t, key, series.length)
    part = generated(t, count, lambda k: series.item_at(t, b.add(start, b.mul(k, step))))
    return part if in_list else part.cell.value


def _fixed_kind(x: Object) -> type | None:
    if isinstance(x, tuple | str | Range):
        return type(x)
    return x.cls if is_dict(x) or (is_list(x) and isinstance(x.cell.value, tuple)) else None


def _is_known(key: slice) -> bool:
    return all(x is None or static_value(x) is not None for x in (key.start, key.stop, key.step))


def static_slice(t: Tracer, key: slice) -> slice:
    bounds = (key.start, key.stop, key.step)
    return slice(*(None if x is None else static_int(t, x, "the slice of a list or tuple") for x in bounds))


def _at(t: Tracer, items: Sequence[Object], key: Object, use: Callable[[int], Object] | None = None) -> Object:
    """The item, or what `use` makes of its position."""
    reads, use = use is None, use or items.__getitem__
    index = as_index(t, static_value(key) if isinstance(key, bool) else key)
    known = literal(index)
    if not items or (known is not None and not -len(items) <= known < len(items)):
        t.fail(Failure("IndexError", f"index {{}} is out of range for a sequence of {len(items)}"), index)
    if known is not None:
        return use(known % len(items))
    position = checked_index(t.b, index, const(INT, len(items)), "a sequence")
    if reads and (found := look_up(t, position, items)) is not UNBOUND:
        return found
    chosen = switch(t, position, [lambda k=k: use(k) for k in range(len(items))])
    if isinstance(chosen, Unusable):
        raise CompileError(
            "the items of this list or tuple differ in type, so its index must be known when compiling",
            remedy="loop over the items themselves, or pass the index as `Val(...)`",
        )
    return chosen


def dict_key(t: Tracer, key: Object) -> Object:
    if isinstance(key, tuple):
        return tuple(dict_key(t, part) for part in key)
    if is_number(key):
        return static_int(t, key, "a dict's key")
    if not isinstance(key, str):
        raise CompileError(f"a dict's key must be a string or an integer, but this is {describe(key)}")
    return key


def _position(t: Tracer, entries: Entries, key: Object) -> int:
    key = dict_key(t, key)
    if key not in entries.keys:
        t.fail(Failure("KeyError", str(key).replace("{", "{{").replace("}", "}}")))
    return entries.keys.index(key)


def require_writable(t: Tracer, view: View) -> None:
    if view.readonly:
        t.fail(_READ_ONLY)


def set_item(t: Tracer, x: Object, key: Object, value: Object) -> None:
    x = require(t, x)
    if (method := find_method(t, x, "__setitem__")) is not None:
        t.call(method, key, value)
    elif isinstance(x, View):
        _set_elements(t, x, keys_of(t, x, key), require(t, value))
    elif isinstance(key, Either):
        for_each_option(t, key, lambda known: set_item(t, x, known, value))
    elif is_dict(x):
        old = require(t, x.cell.value)
        entries = dict(zip(old.keys, old.values, strict=True)) | {dict_key(t, key): value}
        t.mutate(x.cell, Entries(tuple(entries), tuple(entries.values())))
    elif _fixed_kind(x) is list and isinstance(key, slice):
        items = list(x.cell.value)
        items[static_slice(t, key)] = fixed_items(t, value, "assigning to a slice of a list")
        t.mutate(x.cell, tuple(items))
    elif _fixed_kind(x) is list:
        old = x.cell.value
        _at(t, old, require(t, key), lambda k: t.mutate(x.cell, (*old[:k], value, *old[k + 1 :])))
    elif is_list(x) and not isinstance(key, slice):
        _set_in_series(t, x.cell, require(t, key), value)
    else:
        raise CompileError(f"cannot assign to {'a slice' if is_list(x) else 'an item'} of {describe(x)}")


def _set_in_series(t: Tracer, cell: Cell, key: Object, value: Object) -> None:
    old = require(t, cell.value)
    series = fitting(t, old, value)
    series.set(t, checked_index(t.b, as_index(t, key), series.length, "a list"), value)
    if not any(other.sealed for other in cell.may_alias or [cell]):
        t.mutate(cell, series)
    elif series == old or (series.columns == old.columns and not t.seen_float32):
        note_hazard(t, WRITTEN_THROUGH)
    else:
        cannot_write_through(t)


def _set_elements(t: Tracer, view: View, keys: Sequence[Object], value: Object) -> None:
    require_writable(t, view)
    require_fit(t, view, value)
    if not all(map(is_basic, keys)):
        t.call(Known("ndarray.__setitem__"), view, tuple(keys), value)
        return
    part = subview(t, view, keys)
    if view.sequence and part.ndim:
        t.b.check(t.b.eq(items_of(t, value).count, part.shape[0]), _RESIZED)
    if not is_number(value):
        t.call(Known("numpy.copyto"), part, value, casting="unsafe")
        return
    if view.dtype.kind in "iu" and kind_of(value) == "f":
        if view.sequence:
            raise CompileError("cannot put a float in a long list of integers", remedy="make its items floats")
        value = t.call(Known("builtins.int"), value)
    element = stored(t, value, view.dtype)
    for_each_index(t.b, part.shape, lambda index: t.b.store(part.access(t.b, index), element))
