"""Indexing by arrays of integers and by masks, and the functions that are made of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from enzpy.compiler.frontend.python.indexing import get_item, is_basic, keys_of, require_writable, set_item, subview
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, as_index, integer, kind_of, stored, type_of
from enzpy.compiler.frontend.values.objects import INT64, Object, Scalar, is_number
from enzpy.compiler.frontend.values.orders import Ranks, in_c_order, laid_out, ranks_of_ufunc
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.runtime_lists import contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import Index, fold, for_each_index, walk
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Value
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.library.numpy.broadcasting import (
    as_target,
    assign,
    assign_where,
    broadcast_shape,
    deliver,
    detached,
    read,
    require_fit,
)
from enzpy.library.numpy.conversion import as_array, as_axis, as_operand, as_option, call, scalar_if_0d, shape_of
from enzpy.library.numpy.shapes import at_least, flat
from enzpy.library.numpy.ufuncs import UFUNCS, Ufunc

_MISMATCH = Failure("IndexError", "shape mismatch: indexing arrays could not be broadcast together with shapes")


@intrinsic("numpy.nonzero", "ndarray.nonzero")
def nonzero(t: Tracer, a: Object) -> tuple[View, ...]:
    b, view = t.b, at_least(1, t, a)
    count = fold(b, view.shape, ZERO, ops.WRAPPING_ADD, lambda index: b.cast(as_bool(t, view.load(b, index)), INT))
    count = b.min(b.max(count, 0), b.product(view.shape))
    found = [View.empty(b, INT64, [count]) for _ in view.shape]

    def visit(index: Index, taken: Value) -> Value:
        def note() -> None:
            for column, i in zip(found, index, strict=True):
                b.store(column.access(b, [taken]), i)

        holds = as_bool(t, view.load(b, index))
        b.branch(b.and_(holds, b.lt(taken, count)), note)
        return b.add(taken, b.cast(holds, INT))

    walk(b, view.shape, ZERO, visit)
    return tuple(found)


@dataclass(frozen=True)
class Selection:
    """The elements that an advanced index names."""

    source: View  # with the basic part of the index applied
    indices: dict[int, Object]  # for some axes of the source: a number or an array, all of whose values are in range
    shape: tuple[Value, ...]
    start: int  # where in `shape` the axes of the index arrays lie
    rank: int  # how many they are
    by_mask: bool

    def access(self, t: Tracer, index: Index) -> tuple[Access, Value | None]:
        """Also, for a mask, a condition that always holds, but that no pass can know to."""
        b, stop = t.b, self.start + self.rank
        others, position, witness = iter((*index[: self.start], *index[stop:])), [], None
        for axis, size in enumerate(self.source.shape):
            if axis in self.indices:
                chosen = as_index(t, read(b, self.indices[axis], index[self.start : stop]))
                witness = b.le(0, chosen) if self.by_mask else None
                position.append(chosen if self.by_mask else b.emit(ops.WRAP_INDEX, chosen, size))
            else:
                position.append(next(others))
        return self.source.access(b, position), witness

    def ranks(self, b: Builder) -> Ranks:
        """NumPy puts the axes of the index arrays outermost in memory, and keeps the order of the others."""
        rest = self.source.with_axes([axis for k, axis in enumerate(self.source.axes) if k not in self.indices])
        own = ranks_of_ufunc(b, self.rank, [x for x in self.indices.values() if isinstance(x, View)])
        alone = b.eq(b.product(rest.shape), 1)
        own = list(map(partial(b.select, alone), own, in_c_order(self.rank)))
        others = [b.add(rank, self.rank) for rank in ranks_of_ufunc(b, rest.ndim, [rest])]
        return [*others[: self.start], *own, *others[self.start :]]


def _as_key(t: Tracer, key: Object) -> Object:
    if is_basic(key):
        return key
    index = as_array(t, key, INT64 if contents_of(key) == () else None)
    if index.is_float or not index.ndim:
        remedy = "convert it with `astype(int)`" if index.ndim else "convert it with `int(...)`"
        raise CompileError(f"an index must hold integers or be a mask, but this is {describe(key)}", remedy=remedy)
    return index


def _is_mask(key: Object) -> bool:
    return isinstance(key, View) and key.dtype.kind == "b"


def _require_mask_fits(b: Builder, mask: View, sizes: Sequence[Value], first_axis: int) -> None:
    for axis, (size, given) in enumerate(zip(sizes, mask.shape, strict=False), first_axis):
        message = f"a mask does not match the array along axis {axis}: the array has size {{}}, but the mask has {{}}"
        b.check(b.eq(size, given), Failure("IndexError", message), size, given)


def _require_in_range(t: Tracer, index: Object, size: Value, axis: int) -> None:
    b, failure = t.b, Failure("IndexError", f"index {{}} is out of bounds for axis {axis} with size {{}}")

    def check(place: Index) -> None:
        i = as_index(t, read(b, index, place))
        b.check(b.emit(ops.IN_BOUNDS, i, size), failure, i, size)

    for_each_index(b, shape_of(index), check)


def select(t: Tracer, view: View, given: Sequence[Object], writing: bool = False) -> Selection:
    b, keys = t.b, [_as_key(t, key) for key in given]
    used = sum(key.ndim if _is_mask(key) else key is not None and key is not ... for key in keys)
    if used > view.ndim:
        raise CompileError(f"too many indices: the array is {view.ndim}-dimensional, but {used} were given")
    if sum(key is ... for key in keys) > 1:
        raise CompileError("an index can have only one `...`")
    basic: list[Object] = []
    indices: dict[int, Object] = {}
    axis = 0
    for key in keys:
        if _is_mask(key):
            _require_mask_fits(b, key, view.shape[axis:], axis)
            indices.update(enumerate(nonzero(t, key), len(basic)))
            added = [slice(None)] * key.ndim
        elif isinstance(key, View) or is_number(key):
            indices[len(basic)] = detached(b, key, view) if writing else key
            _require_in_range(t, indices[len(basic)], view.shape[axis], axis)
            added = [slice(None)]
        else:
            added = [slice(None)] * (view.ndim - used) if key is ... else [key]
        basic += added
        axis += len(added) * (key is not None)
    source = subview(t, view, basic)
    common = broadcast_shape(b, list(map(shape_of, indices.values())), _MISMATCH)
    advanced = [k for k, key in enumerate(keys) if isinstance(key, View) or is_number(key)]
    start = min(indices) if advanced[-1] - advanced[0] == len(advanced) - 1 else 0
    others = [size for k, size in enumerate(source.shape) if k not in indices]
    by_mask = all(_is_mask(keys[k]) for k in advanced)
    return Selection(source, indices, (*others[:start], *common, *others[start:]), start, len(common), by_mask)


def _gather(t: Tracer, selection: Selection) -> View:
    b, view = t.b, selection.source

    def element(index: Index) -> Value:
        access, witness = selection.access(t, index)
        # A mask is a choice like `where`: what it leaves out has no derivative, even where that is NaN.
        return b.select(witness, b.load(access), 0.0) if witness and view.is_float else b.load(access)

    return View.generate(b, view.dtype, selection.shape, element)


@intrinsic("ndarray.__getitem__")
def advanced_index(t: Tracer, view: View, keys: Sequence[Object]) -> View:
    selection = select(t, view, keys)
    return laid_out(t, _gather(t, selection), selection.ranks(t.b))


@intrinsic("ndarray.__setitem__")
def scatter(t: Tracer, view: View, keys: Sequence[Object], value: Object) -> None:
    b, source = t.b, as_operand(t, value)
    if len(keys) == 1 and _is_mask(mask := keys[0]) and is_number(source) and mask.ndim <= view.ndim:
        _require_mask_fits(b, mask, view.shape, 0)
        spread = mask.with_axes([*mask.axes, *[Axis(ONE)] * (view.ndim - mask.ndim)])
        assign_where(t, spread, view, lambda t, x: x, [source])
        return
    selection, source = select(t, view, keys, writing=True), detached(b, source, view)
    require_fit(b, shape_of(source), selection.shape)

    def store(index: Index) -> None:
        (access, witness), new = selection.access(t, index), stored(t, read(b, source, index), view.dtype)
        b.store(access, b.select(witness, new, b.load(access)) if witness and view.is_float else new)

    if selection.by_mask and len(selection.indices) == next(key.ndim for key in keys if _is_mask(key)):
        for_each_index(b, selection.shape, store)
    else:
        b.nest(selection.shape, store)  # in order, since the last of repeated indices wins


def _at(ufunc: Ufunc, t: Tracer, a: Object, indices: Object, b: Object, /) -> None:
    builder, operand = t.b, as_operand(t, b)
    kernel, dtype = ufunc.typed([a, operand])
    target = as_target(a, dtype, "unsafe")
    require_writable(t, target)
    keys = keys_of(t, target, indices)
    if all(map(is_basic, keys)):
        part = subview(t, target, keys)
        assign(t, part, kernel, [part, operand])
        return
    selection, operand = select(t, target, keys, writing=True), detached(builder, operand, target)
    require_fit(builder, shape_of(operand), selection.shape)

    def add(index: Index) -> None:
        term = stored(t, read(builder, operand, index), dtype)
        term = term if ufunc is UFUNCS["add"] else builder.emit(ops.NEG, term)
        builder.accumulate(selection.access(t, index)[0], term)

    def update(index: Index) -> None:
        access = selection.access(t, index)[0]
        new = kernel(t, Scalar(builder.load(access), target.dtype), read(builder, operand, index))
        builder.store(access, stored(t, new, target.dtype))

    if ufunc in (UFUNCS["add"], UFUNCS["subtract"]) and target.is_float and dtype == target.dtype and not t.inert:
        for_each_index(builder, selection.shape, add)
    else:
        builder.nest(selection.shape, update)


for _name in ("add", "subtract", "multiply", "divide", "minimum", "maximum", "logical_and", "logical_or"):
    intrinsic(f"numpy.{_name}.at")(partial(_at, UFUNCS[_name]))


def _along(t: Tracer, a: Object, axis: Object) -> tuple[View, int]:
    view = as_array(t, a)
    return (flat(t.b, view), 0) if axis is None else (view, as_axis(t, axis, view.ndim))


@intrinsic("numpy.take", "ndarray.take")
def take(
    t: Tracer, a: Object, indices: Object, axis: Object = None, out: Object = None, mode: Object = "raise"
) -> Object:
    view, k = _along(t, a, axis)
    chosen = as_operand(t, _as_key(t, scalar_if_0d(t, indices)))
    chosen = call(t, "astype", chosen, INT64) if kind_of(chosen) == "b" else chosen
    if as_option(mode, "mode", "raise", "wrap", "clip") == "wrap":
        chosen = call(t, "remainder", chosen, Scalar(view.shape[k], INT64))
    elif mode == "clip":
        chosen = call(t, "clip", chosen, 0, Scalar(t.b.sub(view.shape[k], 1), INT64))
    return deliver(t, scalar_if_0d(t, _gather(t, select(t, view, (*[slice(None)] * k, chosen)))), out)


def _keys_along(t: Tracer, view: View, indices: Object, k: int) -> tuple[Object, ...]:
    index = as_array(t, indices)
    if index.ndim != view.ndim or index.dtype.kind not in "iu":
        raise CompileError(f"the indices must be a {view.ndim}-dimensional array of integers, not {describe(index)}")
    lines = [call(t, "arange", integer(size)) for size in view.shape]
    axes = range(view.ndim)
    return tuple(
        index if j == k else lines[j].with_axes([lines[j].axes[0] if i == j else Axis(ONE) for i in axes]) for j in axes
    )


@intrinsic("numpy.take_along_axis")
def take_along_axis(t: Tracer, arr: Object, indices: Object, axis: Object = -1) -> Object:
    view, k = _along(t, arr, axis)
    return get_item(t, view, _keys_along(t, view, indices, k))


@intrinsic("numpy.put_along_axis")
def put_along_axis(t: Tracer, arr: Object, indices: Object, values: Object, axis: Object) -> None:
    view = as_target(arr, type_of(arr)[0])
    set_item(t, view, _keys_along(t, view, indices, as_axis(t, axis, view.ndim)), values)


@intrinsic("numpy.fill_diagonal")
def fill_diagonal(t: Tracer, a: Object, val: Object) -> None:
    b, view = t.b, as_target(a, type_of(a)[0])
    if view.ndim != 2:
        raise CompileError(f"`fill_diagonal` takes a matrix, but this is {describe(view)}")
    require_writable(t, view)
    target, values = call(t, "diagonal", view), flat(b, as_array(t, val)).copy(b)

    def store(index: Index) -> None:  # too few values are used again
        value = values.load(b, [b.emit(ops.MOD, index[0], values.shape[0])])
        b.store(target.access(b, index), stored(t, value, view.dtype))

    for_each_index(b, [b.select(b.eq(values.shape[0], 0), 0, target.shape[0])], store)


def _widened(indices: Object) -> Object:
    """Arithmetic on indices must not wrap in their own narrow type."""
    return np.add(indices, 0, dtype=np.int64)


@overload("numpy.put", "ndarray.put")
def put(a: Object, ind: Object, v: Object) -> None:
    places, values = _widened(np.ravel(ind)), np.ravel(v)
    if np.any((places < -a.size) | (places >= a.size)):
        raise IndexError(f"an index is out of bounds for an array of size {a.size}")
    if len(values):
        a[np.unravel_index(places % a.size, a.shape)] = np.take(values, np.arange(len(places)), mode="wrap")


@overload("numpy.putmask")
def putmask(a: Object, mask: Object, values: Object) -> None:
    np.copyto(a, np.resize(values, a.shape), "unsafe", where=np.reshape(mask, a.shape))


@overload("numpy.choose")
def choose(a: Object, choices: Object) -> Object:
    operands: Object = [choice if np.isscalar(choice) else np.asarray(choice) for choice in choices]
    options = np.stack(np.broadcast_arrays(a, *choices)[1:]).astype(np.result_type(*operands), copy=False)
    if np.any(np.less(a, 0) | np.greater_equal(a, len(options))):
        raise ValueError("invalid entry in choice array")
    return np.take_along_axis(options, np.broadcast_to(a, options.shape[1:])[None], 0)[0]


@overload("numpy.add.reduceat")
def reduceat(array: Object, indices: Object, /, axis: int = 0) -> Object:
    rows, starts = np.moveaxis(array, axis, 0), np.asarray(indices)
    if np.any((starts < 0) | (starts >= len(rows))):
        raise IndexError(f"an index is out of bounds for an axis of size {len(rows)}")
    stops = np.maximum(np.append(starts, len(rows))[1:], starts + 1)
    totals = np.empty((len(starts), *rows.shape[1:]), rows[:0].sum().dtype)
    for k in range(len(starts)):
        totals[k] = rows[starts[k] : stops[k]].sum(axis=0)
    return np.moveaxis(totals, 0, axis)


@overload("numpy.compress")
def compress(condition: Object, a: Object, axis: Object = None) -> Object:
    return np.take(a, np.flatnonzero(condition), axis)


@overload("numpy.extract")
def extract(condition: Object, arr: Object) -> Object:
    return np.compress(condition, arr)


@overload("numpy.flatnonzero")
def flatnonzero(a: Object) -> Object:
    return np.nonzero(np.ravel(a))[0]


@overload("numpy.argwhere")
def argwhere(a: Object) -> Object:
    return np.stack(np.nonzero(a), axis=1)


@intrinsic("numpy.ix_")
def ix_(t: Tracer, *args: Object) -> Object:
    keys = [as_array(t, _as_key(t, key)) for key in args]
    return call(t, "meshgrid", *(nonzero(t, k)[0] if _is_mask(k) else k for k in keys), sparse=True, indexing="ij")


@overload("numpy.unravel_index")
def unravel_index(indices: Object, shape: Object) -> Object:
    parts: list[Object] = []
    left = _widened(indices)
    for size in reversed(shape):
        parts.insert(0, left % size)
        left = left // size
    if np.any(left != 0):
        raise ValueError("an index is out of bounds for an array of this shape")
    return tuple(parts)


@overload("numpy.ravel_multi_index")
def ravel_multi_index(multi_index: Object, dims: Object) -> Object:
    total = 0
    for index, size in zip(multi_index, dims, strict=True):
        if np.any(np.less(index, 0) | np.greater_equal(index, size)):
            raise ValueError("invalid entry in coordinates array")
        total = total * int(size) + _widened(index)
    return total
