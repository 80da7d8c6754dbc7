"""Differences, integrals, convolution, interpolation and windows."""

from __future__ import annotations

from functools import partial

import numpy as np

from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import convert, static_int
from enzpy.compiler.frontend.values.objects import BOOL8, Object, is_number
from enzpy.compiler.frontend.values.registry import intrinsic, overload, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.maps import FEW_TERMS, Index, fold, for_each_index, sum_type
from enzpy.compiler.ir.nodes import FALSE, ONE, ZERO, Value
from enzpy.compiler.ir.types import Type
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_array, as_axis, as_option, call
from enzpy.library.numpy.shapes import at_least, flip
from enzpy.library.numpy.ufuncs import UFUNCS


def as_vector(t: Tracer, x: Object) -> View:
    view = at_least(1, t, require(t, x))
    if view.ndim != 1:
        raise CompileError(f"expected a vector, but this is {describe(view)}")
    return view


vector = primitive(as_vector)


@intrinsic("numpy.diff")
def diff(t: Tracer, a: Object, n: Object = 1, axis: Object = -1, prepend: Object = None, append: Object = None) -> View:
    b, view, order = t.b, as_array(t, a), static_int(t, n, "the order of a difference")
    k = as_axis(t, axis, view.ndim)
    if order < 0:
        t.fail(Failure("ValueError", "order must be non-negative"))
    if order and (prepend is not None or append is not None):
        edge = call(t, "shape", view.narrowed(b, k, ZERO, ONE))
        pieces = [x for x in (prepend, view, append) if x is not None]
        view = call(t, "concatenate", tuple(call(t, "full", edge, x) if is_number(x) else x for x in pieces), k)
    for _ in range(order):
        count = b.max(b.sub(view.shape[k], 1), 0)
        later, earlier = view.narrowed(b, k, ONE, count), view.narrowed(b, k, ZERO, count)
        view = call(t, "not_equal" if view.dtype == BOOL8 else "subtract", later, earlier)
    return view


@overload("numpy.ediff1d")
def ediff1d(ary: Object) -> Object:
    return np.diff(np.ravel(ary))


@overload("numpy.cumulative_sum")
def cumulative_sum(x: Object, /, *, axis: Object = None, include_initial: bool = False) -> Object:
    totals, along = (np.cumsum(vector(x)), 0) if axis is None else (np.cumsum(x, axis), axis)
    return np.insert(totals, 0, 0, along) if include_initial else totals


@overload("numpy.unwrap")
def unwrap(p: Object, *, axis: int = -1, period: float = 2 * np.pi) -> Object:
    result = np.multiply(np.moveaxis(p, axis, -1), 1.0)
    turns = np.diff(result) / period
    result[..., 1:] -= period * np.cumsum(np.sign(turns) * np.ceil(np.abs(turns) - 0.5), axis=-1)
    return np.moveaxis(result, -1, axis)


@overload("numpy.gradient")
def gradient(f: Object, *varargs: Object, axis: Object = None, edge_order: int = 1) -> Object:
    y = np.multiply(f, 1.0)
    axes: Object = tuple(range(y.ndim)) if axis is None else (axis,) if np.isscalar(axis) else tuple(axis)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    slopes = [_slopes(np.moveaxis(y, k, -1), h, k, edge_order) for k, h in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(y: Object, spacing: Object, axis: int, edge_order: int) -> Object:
    if not 1 <= edge_order <= 2 or y.shape[-1] <= edge_order:
        raise ValueError("`edge_order` must be 1 or 2, and each axis must have more elements than that")
    if np.ndim(spacing) > 0 and len(spacing) != y.shape[-1]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    h = np.diff(vector(spacing) * 1.0) if np.ndim(spacing) > 0 else np.full(y.shape[-1] - 1, spacing * 1.0)
    slope, result = np.diff(y) / h, np.empty(y.shape, y.dtype)
    if np.ndim(spacing) > 0:
        result[..., 1:-1] = (h[1:] * slope[..., :-1] + h[:-1] * slope[..., 1:]) / (h[:-1] + h[1:])
    else:
        result[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
    result[..., 0], result[..., -1] = slope[..., 0], slope[..., -1]
    if edge_order == 2:  # a parabola's slope at one end of a chord mirrors that at the other
        result[..., 0] += slope[..., 0] - result[..., 1]
        result[..., -1] += slope[..., -1] - result[..., -2]
    return np.moveaxis(result, -1, axis)


@overload("numpy.trapezoid", "scipy.integrate.trapezoid")
def trapezoid(y: Object, x: Object = None, dx: float = 1.0, axis: int = -1) -> Object:
    return np.sum(_areas(y, x, dx, axis), axis=-1)


@overload("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Object, x: Object = None, dx: float = 1.0, axis: int = -1, initial: Object = None
) -> Object:
    if np.shape(y)[axis] == 0 or (x is not None and np.shape(x)[axis if np.ndim(x) > 1 else 0] != np.shape(y)[axis]):
        raise ValueError("there must be at least one point, and as many in `x` as in `y`")
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`")
    totals = np.cumsum(_areas(y, x, dx, axis), axis=-1)
    return np.moveaxis(totals if initial is None else np.insert(totals, 0, 0, -1), -1, axis)


def _areas(y: Object, x: Object, dx: float, axis: int) -> Object:
    heights = np.moveaxis(y, axis, -1)
    if x is None and np.ndim(dx) > 0:
        return np.moveaxis(dx * np.moveaxis(heights[..., 1:] + heights[..., :-1], -1, axis), axis, -1) / 2.0
    widths = dx if x is None else np.diff(x) if np.ndim(x) == 1 else np.diff(np.moveaxis(x, axis, -1))
    return widths * (heights[..., 1:] + heights[..., :-1]) / 2.0


def _convolution(t: Tracer, first: View, second: View, mode: Object, late: Value = FALSE) -> View:
    """`late`: whether the part that mode "same" keeps starts half an element later."""
    b, (n,), (m,) = t.b, first.shape, second.shape
    b.check(b.and_(b.lt(0, n), b.lt(0, m)), Failure("ValueError", "cannot convolve an empty array"))
    kernel, dtype = UFUNCS["multiply"].typed([first, second])
    shorter, longer = b.min(n, m), b.max(n, m)
    if as_option(mode, "mode", "full", "same", "valid") == "same":
        start, count = b.emit(ops.FLOOR_DIV, b.select(late, shorter, b.sub(shorter, 1)), 2), longer
    elif mode == "valid":
        start, count = b.sub(shorter, 1), b.add(b.sub(longer, shorter), 1)
    else:
        start, count = ZERO, b.sub(b.add(n, m), 1)
    add = ops.ADD if dtype.kind == "f" else ops.OR if dtype == BOOL8 else ops.WRAPPING_ADD

    nothing = convert(t, 0, dtype)
    own, wide = nothing.type, sum_type(nothing.type, [shorter])

    def total(index: Index, working: Type) -> Value:
        k = b.add(index[0], start)
        lowest = b.max(b.add(b.sub(k, m), 1), 0)

        def term(inner: Index) -> Value:
            j = b.add(inner[0], lowest)
            return b.cast(kernel(t, first.load(b, [j]), second.load(b, [b.sub(k, j)])).ir, working)

        return b.cast(fold(b, [b.sub(b.min(b.add(k, 1), n), lowest)], b.cast(nothing, working), add, term), own)

    if wide is own:
        return View.generate(b, dtype, [count], partial(total, working=own))
    result = View.empty(b, dtype, [count])

    def fill(working: Type) -> None:
        for_each_index(b, [count], lambda index: b.store(result.access(b, index), total(index, working)))

    b.branch(b.lt(FEW_TERMS, shorter), partial(fill, wide), partial(fill, own))  # short filters keep their speed
    return result


@intrinsic("numpy.convolve")
def convolve(t: Tracer, a: Object, v: Object, mode: Object = "full") -> View:
    return _convolution(t, as_vector(t, a), as_vector(t, v), mode)


@intrinsic("numpy.correlate")
def correlate(t: Tracer, a: Object, v: Object, mode: Object = "valid") -> View:
    first, second = as_vector(t, a), flip(t, as_vector(t, v))
    return _convolution(t, first, second, mode, t.b.lt(first.shape[0], second.shape[0]))


@overload("numpy.interp")
def interp(
    x: Object, xp: Object, fp: Object, left: Object = None, right: Object = None, period: Object = None
) -> Object:
    at, knots, heights = (
        np.asarray(x, np.float64),
        vector(np.asarray(xp, np.float64)),
        vector(np.asarray(fp, np.float64)),
    )
    if len(knots) != len(heights):
        raise ValueError("fp and xp are not of the same length")
    if len(knots) == 0:
        raise ValueError("array of sample points is empty")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        at, knots = at % abs(period), knots % abs(period)
        order = np.argsort(knots)
        knots, heights = np.pad(knots[order], 1, "wrap"), np.pad(heights[order], 1, "wrap")
        knots[0] -= abs(period)
        knots[-1] += abs(period)
    last = len(knots) - 1
    high = np.minimum(np.maximum(np.searchsorted(knots, at, "right"), 1), last)
    low = np.maximum(high - 1, 0)
    start, height = knots[low], heights[low]
    slope = (heights[high] - height) / (knots[high] - start)
    inside = slope * (at - start) + height
    # Beside an infinity or a NaN, NumPy tries the knot itself, a level line, and the way back from the next knot.
    is_given = (at == start) | ((height == heights[high]) & ~np.isnan(at))
    inside = np.where(np.isnan(inside), np.where(is_given, height, slope * (at - knots[high]) + heights[high]), inside)
    inside = np.where(at == knots[last], heights[last], inside)
    inside = np.where(at > knots[last], heights[last] if right is None else right, inside)
    return np.where(at < knots[0], heights[0] if left is None else left, inside)


@overload("numpy.hanning")
def hanning(M: int) -> Object:
    return 0.5 + 0.5 * np.cos(_window_phase(M))


@overload("numpy.blackman")
def blackman(M: int) -> Object:
    return 0.42 + 0.5 * np.cos(_window_phase(M)) + 0.08 * np.cos(2 * _window_phase(M))


@overload("numpy.hamming")
def hamming(M: int) -> Object:
    return 0.54 + 0.46 * np.cos(_window_phase(M))


def _window_phase(count: int) -> Object:
    return np.pi * np.arange(1 - count, count, 2) / max(count - 1, 1)
