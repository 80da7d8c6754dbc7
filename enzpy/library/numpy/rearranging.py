"""Functions each of whose elements is a copy of one of their operand's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index
from enzpy.compiler.frontend.values.objects import INT64, Object, is_number
from enzpy.compiler.frontend.values.orders import like_copy
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import Index, fold
from enzpy.compiler.ir.nodes import ONE, ZERO, Value
from enzpy.compiler.ir.types import MAX_EXTENT
from enzpy.errors import CompileError
from enzpy.library.numpy.broadcasting import read, require_fit
from enzpy.library.numpy.conversion import as_array, as_axis, as_operand, as_option, as_shape, as_tuple, call, fill_part
from enzpy.library.numpy.shapes import flat, reshaped

_NEGATIVE = Failure("ValueError", "negative dimensions are not allowed")


@intrinsic("numpy.roll")
def roll(t: Tracer, a: Object, shift: Object, axis: Object = None) -> View:
    b, view = t.b, as_array(t, a)
    if axis is None:
        return reshaped(b, roll(t, flat(b, view), shift, 0), view.shape)
    shifts, axes = as_tuple(t, shift), as_tuple(t, axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise CompileError(f"{len(shifts)} shifts were given for {len(axes)} axes")
    totals: list[Value] = [ZERO] * view.ndim
    for j in range(max(len(shifts), len(axes))):
        k = as_axis(t, axes[j % len(axes)], view.ndim)
        amount = b.emit(ops.MOD, as_index(t, shifts[j % len(shifts)], "a shift"), view.shape[k])
        totals[k] = amount if totals[k] is ZERO else b.emit(ops.MOD, b.add(totals[k], amount), view.shape[k])

    def element(index: Index) -> Value:
        moves = zip(index, totals, view.shape, strict=True)
        return view.load(b, [b.emit(ops.WRAP_INDEX, b.sub(i, by), size) for i, by, size in moves]).ir

    return like_copy(t, View.generate(b, view.dtype, view.shape, element), view)


def _merged_copy(b: Builder, view: View, groups: Sequence[Sequence[Axis]]) -> View:
    """A copy along the given axes of the view's memory, in which each group of them becomes one axis."""
    copy = view.with_axes([axis for group in groups for axis in group]).copy(b)
    return reshaped(b, copy, [b.product([axis.size for axis in group]) for group in groups])


@intrinsic("numpy.tile")
def tile(t: Tracer, A: Object, reps: Object) -> View:
    view, counts = as_array(t, A), as_shape(t, reps)
    axes = [*[Axis(ONE)] * (len(counts) - view.ndim), *view.axes]
    counts = [*[ONE] * (view.ndim - len(counts)), *counts]
    tiled = _merged_copy(t.b, view, [(Axis(count), axis) for count, axis in zip(counts, axes, strict=True)])
    return like_copy(t, tiled, view.with_axes(axes)) if all(count is ONE for count in counts) else tiled


@intrinsic("numpy.repeat", "ndarray.repeat")
def repeat(t: Tracer, a: Object, repeats: Object, axis: Object = None) -> Object:
    b, view, counts = t.b, as_array(t, a), as_operand(t, repeats)
    view, k = (flat(b, view), 0) if axis is None else (view, as_axis(t, axis, view.ndim))
    if is_number(counts):
        copies = Axis(as_index(t, counts, "the number of repeats"))
        return _merged_copy(b, view, [(own, copies) if j == k else (own,) for j, own in enumerate(view.axes)])
    if counts.ndim != 1:
        raise CompileError(f"the numbers of repeats must be a vector, but this is {describe(counts)}")
    size = view.shape[k]
    require_fit(b, counts.shape, [size])

    def count_at(index: Index) -> Value:
        count = as_index(t, read(b, counts, index), "the number of repeats")
        b.check(b.and_(b.le(0, count), b.le(count, MAX_EXTENT)), _NEGATIVE)
        return count

    def spread(i: Value, state: Sequence[Value]) -> list[Value]:
        count = b.min(count_at((i,)), b.sub(sources.shape[0], state[0]))
        b.nest([count], lambda j: b.store(sources.access(b, [b.add(state[0], j[0])]), i))
        return [b.add(state[0], count)]

    sources = View.empty(b, INT64, [fold(b, [size], ZERO, ops.WRAPPING_ADD, count_at)])
    b.loop(size, [ZERO], spread)
    return call(t, "take", view, sources, k)


def _pairs(t: Tracer, given: Object, ndim: int) -> list[tuple[Object, Object]]:
    """What is to go before and after each axis."""
    groups = [as_tuple(t, item) for item in as_tuple(t, given)]
    if len(groups) == 2 and all(is_number(item) for item in as_tuple(t, given)):
        groups = [groups[0] + groups[1]]
    if len(groups) not in (1, ndim) or any(len(group) not in (1, 2) for group in groups):
        raise CompileError(f"expected a number, a pair, or a pair for each of {ndim} axes")
    return [(group[0], group[-1]) for group in groups] * (ndim if len(groups) == 1 else 1)


def _source(b: Builder, mode: str, i: Value, size: Value) -> Value:
    """The index that stands in for one that may be out of range."""
    if mode == "edge":
        return b.min(b.max(i, 0), b.sub(size, 1))
    if mode == "wrap":
        return b.emit(ops.MOD, i, size)
    period = b.mul(size if mode == "symmetric" else b.sub(size, 1), 2)
    phase = b.emit(ops.MOD, i, period)
    return b.select(b.lt(phase, size), phase, b.sub(b.sub(period, phase), int(mode == "symmetric")))


@intrinsic("numpy.pad")
def pad(
    t: Tracer, array: Object, pad_width: Object, mode: Object = "constant", *, constant_values: Object = None
) -> View:
    b, view = t.b, as_array(t, array)
    as_option(mode, "mode", "constant", "edge", "wrap", "reflect", "symmetric")
    widths = [as_shape(t, pair) for pair in _pairs(t, pad_width, view.ndim)]
    for pair in widths:
        View.check_shape(b, pair[:1])
        View.check_shape(b, pair[1:])
    shape = [b.add(b.add(before, size), after) for size, (before, after) in zip(view.shape, widths, strict=True)]
    if mode != "constant":
        if constant_values is not None:
            raise CompileError(f"`constant_values` does not go with `mode={mode!r}`")
        for size, padded in zip(view.shape, shape, strict=True):
            b.check(b.or_(b.ne(size, 0), b.eq(padded, 0)), Failure("ValueError", "cannot extend an empty axis"))

        def element(index: Index) -> Value:
            places = zip(index, widths, view.shape, strict=True)
            return view.load(b, [_source(b, mode, b.sub(i, before), size) for i, (before, _), size in places]).ir

        return View.generate(b, view.dtype, shape, element)
    inner = result = View.empty(b, view.dtype, shape)
    values = _pairs(t, 0 if constant_values is None else constant_values, view.ndim)
    for k in reversed(range(view.ndim)):  # the corners belong to the last axis
        (before, after), size = widths[k], view.shape[k]
        for start, width, value in zip((ZERO, b.add(before, size)), (before, after), values[k], strict=True):
            fill_part(t, inner.narrowed(b, k, start, width), (), value)
        inner = inner.narrowed(b, k, before, size)
    fill_part(t, inner, (), view)
    return result


@overload("numpy.resize")
def resize(a: Object, new_shape: Object) -> Object:
    places, source = np.arange(int(np.prod(new_shape))), np.ravel(a)
    return np.reshape(source[places % len(source)] if len(source) else np.zeros_like(places, source.dtype), new_shape)
