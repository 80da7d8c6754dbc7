"""Reductions and running totals along axes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from enzpy.compiler.frontend.values.numbers import as_bool, convert, integer, wrap
from enzpy.compiler.frontend.values.objects import BOOL8, FLOAT64, INT64, UINT64, DType, Object, Scalar, storage
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Allocation, Failure
from enzpy.compiler.ir.maps import FEW_TERMS, Index, fold, for_each_index, sum_type, unravel, walk
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Op, Value, const
from enzpy.compiler.ir.types import F64, INT, INT_MAX, INT_MIN, pointer
from enzpy.library.numpy.broadcasting import deliver
from enzpy.library.numpy.conversion import as_array, as_axes, as_axis, as_dtype, as_flag, call, inexact
from enzpy.library.numpy.shapes import expand_dims, flat
from enzpy.library.numpy.ufuncs import UFUNCS, Ufunc

Line = Callable[[Index], Scalar]  # the elements that go into one result


@dataclass(frozen=True)
class Reduction:
    t: Tracer
    view: View
    axes: tuple[int, ...]  # in order
    keepdims: bool

    @staticmethod
    def of(t: Tracer, a: Object, axis: Object, keepdims: Object) -> Reduction:
        view = as_array(t, a)
        return Reduction(t, view, tuple(sorted(as_axes(t, axis, view.ndim))), as_flag(t, keepdims, "keepdims"))

    @property
    def extents(self) -> list[Value]:
        return [self.view.shape[k] for k in self.axes]

    @property
    def kept(self) -> list[int]:
        return [k for k in range(self.view.ndim) if k not in self.axes]

    def each(self, dtype: DType, reduce: Callable[[Line], Value]) -> Object:
        b, moved = self.t.b, self.view.transposed([*self.kept, *self.axes])

        def element(outer: Index) -> Value:
            return reduce(lambda inner: moved.load(b, (*outer, *inner)))

        if not self.kept and not (self.keepdims and self.axes):
            return Scalar(element(()), dtype)
        return self.finish(View.generate(b, dtype, moved.shape[: len(self.kept)], element))

    def finish(self, result: View) -> View:
        axes = iter(result.axes)
        shown = [Axis(ONE) if k in self.axes else next(axes) for k in range(self.view.ndim)]
        return result.with_axes(shown) if self.keepdims else result

    def require_elements(self, name: str) -> None:
        b, failure = self.t.b, Failure("ValueError", f"cannot take the {name} of an empty array or axis")
        for size in self.extents:
            b.check(b.lt(0, size), failure)


def _sum_type(t: Tracer, view: View, dtype: Object) -> DType:
    return as_dtype(t, dtype, {"b": INT64, "i": INT64, "u": UINT64}.get(view.dtype.kind, view.dtype))


def _add_rows(reduction: Reduction, dtype: DType) -> View:
    """A sum over outer axes, in the order of memory."""
    t, b, view, kept = reduction.t, reduction.t.b, reduction.view, reduction.kept
    shape, working = [view.shape[k] for k in kept], sum_type(storage(dtype), reduction.extents)
    if working is not storage(dtype) and (size := View.check_shape(b, shape)).high > FEW_TERMS:
        # So many are widened later, and only if there turn out to be many rows.
        working, attrs = storage(dtype), Allocation(zeroed=True, totals=True)
        (memory,) = b.add_stmt(ops.ALLOC, [size], [Value(pointer(working))], attrs=attrs)
        total = View.dense(b, memory, dtype, shape)
    else:
        total = View.empty(b, FLOAT64 if working is F64 else dtype, shape, zeroed=True)

    def add(index: Index) -> None:
        b.accumulate(total.access(b, [index[k] for k in kept]), b.cast(convert(t, view.load(b, index), dtype), working))

    for_each_index(b, view.shape, add)
    return reduction.finish(as_array(t, total, dtype))


def _combine(op: Op, reduction: Reduction, dtype: DType) -> Object:
    """A sum or a product."""
    t, b, view = reduction.t, reduction.t.b, reduction.view
    keeps_rows = reduction.axes and view.ndim - 1 in reduction.kept and view.shape[-1] is not ONE
    if dtype.kind == "f" and op is ops.ADD and keeps_rows:
        return _add_rows(reduction, dtype)
    # A running total in float32 would lose the digits that NumPy's pairwise one keeps.
    working = FLOAT64 if dtype.kind == "f" and op is ops.ADD else dtype
    start = convert(t, int(op is ops.MUL), working)
    combiner = (
        op if dtype.kind == "f" else {ops.ADD: ops.OR, ops.MUL: ops.AND}[op] if dtype == BOOL8 else ops.WRAPPING[op]
    )

    def reduce(line: Line) -> Value:
        total = fold(b, reduction.extents, start, combiner, lambda i: b.cast(convert(t, line(i), dtype), start.type))
        return wrap(b, total, dtype) if total.type is INT else b.cast(total, storage(dtype))

    return reduction.each(dtype, reduce)


def _only(t: Tracer, a: Object, where: Object, neutral: Object) -> View:
    """The array, with something harmless in place of the elements that are to be left out."""
    view = as_array(t, a)
    if where is True:
        return view
    mask = call(t, "broadcast_to", where, tuple(map(integer, view.shape)))
    return as_array(t, call(t, "where", mask, view, Scalar(convert(t, neutral, view.dtype), view.dtype)))


def _total(
    op: Op,
    t: Tracer,
    a: Object,
    axis: Object = None,
    dtype: Object = None,
    out: Object = None,
    keepdims: Object = False,
    initial: Object = None,
    where: Object = True,
) -> Object:
    reduction = Reduction.of(t, _only(t, a, where, int(op is ops.MUL)), axis, keepdims)
    target = _sum_type(t, reduction.view, dtype)
    result = _combine(op, reduction, target)
    if initial is not None:
        result = call(t, "add" if op is ops.ADD else "multiply", result, initial, dtype=target)
    return deliver(t, result, out)


intrinsic("numpy.sum", "ndarray.sum")(partial(_total, ops.ADD))
intrinsic("numpy.prod", "ndarray.prod")(partial(_total, ops.MUL))


@intrinsic("numpy.mean", "ndarray.mean")
def mean(
    t: Tracer,
    a: Object,
    axis: Object = None,
    dtype: Object = None,
    out: Object = None,
    keepdims: Object = False,
    *,
    where: Object = True,
) -> Object:
    reduction = Reduction.of(t, _only(t, a, where, 0), axis, keepdims)
    target, count = as_dtype(t, dtype, inexact(reduction.view.dtype)), integer(t.b.product(reduction.extents))
    if where is not True:
        mask = call(t, "broadcast_to", where, tuple(map(integer, reduction.view.shape)))
        count = call(t, "sum", mask, axis, target, keepdims=keepdims)
    quotient = call(t, "divide", _combine(ops.ADD, reduction, target), count)
    return deliver(t, call(t, "astype", quotient, target, copy=False), out)


def _test(
    op: Op,
    t: Tracer,
    a: Object,
    axis: Object = None,
    out: Object = None,
    keepdims: Object = False,
    *,
    where: Object = True,
) -> Object:
    reduction = Reduction.of(t, _only(t, a, where, op is ops.AND), axis, keepdims)
    start = TRUE if op is ops.AND else FALSE

    def reduce(line: Line) -> Value:
        return fold(t.b, reduction.extents, start, op, lambda index: as_bool(t, line(index)))

    return deliver(t, reduction.each(BOOL8, reduce), out)


intrinsic("numpy.any", "ndarray.any")(partial(_test, ops.OR))
intrinsic("numpy.all", "ndarray.all")(partial(_test, ops.AND))


@intrinsic("numpy.count_nonzero")
def count_nonzero(t: Tracer, a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return _total(ops.ADD, t, as_array(t, a, BOOL8), axis, keepdims=keepdims)


# Extremes.


def _ordered(t: Tracer, x: Scalar) -> Value:
    """An IR value that `min` and `max` put in the number's order, and that has no derivative."""
    b = t.b
    if x.dtype.kind == "f":
        return b.emit(ops.STOP, x.ir) if t.modes else x.ir
    return b.emit(ops.XOR, x.ir, INT_MIN) if x.dtype == UINT64 else b.cast(x.ir, INT)


def _best(op: Op, reduction: Reduction, line: Line) -> Value:
    t, dtype = reduction.t, reduction.view.dtype
    if dtype.kind == "f":
        start = convert(t, np.inf if op is ops.MIN else -np.inf, dtype)
    else:
        start = const(INT, INT_MAX if op is ops.MIN else INT_MIN)
    return fold(t.b, reduction.extents, start, op, lambda index: _ordered(t, line(index)))


def _first_place(reduction: Reduction, line: Line, best: Value) -> Value:
    """Where in C order the best element lies. Finding it in a second pass lets both be vectorised."""
    t, b, extents = reduction.t, reduction.t.b, reduction.extents
    last = b.sub(b.product(extents), 1)

    def candidate(index: Index) -> Value:
        x = _ordered(t, line(index))
        return b.select(b.or_(b.eq(x, best), b.ne(x, x)), b.dot(index, b.dense_strides(extents)), last)

    return fold(b, extents, last, ops.MIN, candidate)


def _extreme(
    op: Op,
    t: Tracer,
    a: Object,
    axis: Object = None,
    out: Object = None,
    keepdims: Object = False,
    initial: Object = None,
    where: Object = True,
) -> Object:
    if where is not True and initial is None:
        t.fail(Failure("ValueError", f"`{op.name}` has no identity, so `where` needs `initial`"))
    b, reduction = t.b, Reduction.of(t, _only(t, a, where, initial), axis, keepdims)
    dtype = reduction.view.dtype
    if initial is None:
        reduction.require_elements(f"{op.name}imum")

    def reduce(line: Line) -> Value:
        best = _best(op, reduction, line)
        if dtype.kind == "f" and t.modes:
            # The derivative is that of the winner alone, so the reverse sweep needs neither a loop nor a tape.
            place = _first_place(reduction, line, best)
            found = b.le(0, place)

            def winner() -> list[Value]:
                return [line(unravel(b, place, reduction.extents)).ir]

            best = b.select(found, (winner() if initial is None else b.branch(found, winner, lambda: [best]))[0], best)
        if initial is not None:
            given = Scalar(convert(t, initial, dtype), dtype)
            best = b.emit(op, best, given.ir if dtype.kind == "f" else _ordered(t, given))
        return b.emit(ops.XOR, best, INT_MIN) if dtype == UINT64 else b.cast(best, storage(dtype).loaded)

    return deliver(t, reduction.each(dtype, reduce), out)


def _place_of_extreme(
    op: Op, t: Tracer, a: Object, axis: Object = None, out: Object = None, *, keepdims: Object = False
) -> Object:
    view = as_array(t, a)
    reduction = Reduction.of(t, view, None if axis is None else as_axis(t, axis, view.ndim), keepdims)
    reduction.require_elements(f"arg{op.name}")
    places = reduction.each(INT64, lambda line: t.b.max(_first_place(reduction, line, _best(op, reduction, line)), 0))
    return deliver(t, places, out)


for _op in (ops.MIN, ops.MAX):
    intrinsic(f"numpy.{_op.name}", f"numpy.a{_op.name}", f"ndarray.{_op.name}")(partial(_extreme, _op))
    intrinsic(f"numpy.arg{_op.name}", f"ndarray.arg{_op.name}")(partial(_place_of_extreme, _op))


# Running totals, and the other methods of ufuncs.


def _scan(ufunc: Ufunc, t: Tracer, view: View, k: int, dtype: DType) -> View:
    b, result = t.b, View.empty(t.b, dtype, view.shape)
    kernel, _ = ufunc.typed([result, result])
    order = [*(j for j in range(view.ndim) if j != k), k]
    source, target = view.transposed(order), result.transposed(order)

    def run(outer: Index) -> None:
        def keep(i: Value, total: Value) -> Value:
            b.store(target.access(b, (*outer, i)), total)
            return total

        def step(index: Index, total: Value) -> Value:
            i = b.add(index[0], 1)
            term = Scalar(convert(t, source.load(b, (*outer, i)), dtype), dtype)
            return keep(i, convert(t, kernel(t, Scalar(total, dtype), term), dtype))

        walk(b, [b.sub(view.shape[k], 1)], keep(ZERO, convert(t, source.load(b, (*outer, ZERO)), dtype)), step)

    b.branch(b.lt(0, view.shape[k]), lambda: for_each_index(b, source.shape[:-1], run))
    return result


def _running(name: str, t: Tracer, a: Object, axis: Object = None, dtype: Object = None, out: Object = None) -> Object:
    view = as_array(t, a)
    view, k = (flat(t.b, view), 0) if axis is None else (view, as_axis(t, axis, view.ndim))
    return deliver(t, _scan(UFUNCS[name], t, view, k, _sum_type(t, view, dtype)), out)


intrinsic("numpy.cumsum", "ndarray.cumsum")(partial(_running, "add"))
intrinsic("numpy.cumprod", "ndarray.cumprod")(partial(_running, "multiply"))


def _accumulate(name: str, t: Tracer, array: Object, /, axis: Object = 0) -> View:
    view = as_array(t, array)
    dtype = _sum_type(t, view, None) if name in ("add", "multiply") else UFUNCS[name].typed([view, view])[1]
    return _scan(UFUNCS[name], t, view, as_axis(t, axis, view.ndim), dtype)


def _reduce(name: str, t: Tracer, array: Object, /, axis: Object = 0, *, keepdims: Object = False) -> Object:
    return call(t, name, array, axis, keepdims=keepdims)


@intrinsic("numpy.logaddexp.reduce")
def _log_sum(t: Tracer, array: Object, /, axis: Object = 0, *, keepdims: Object = False) -> Object:
    reduction = Reduction.of(t, array, axis, keepdims)
    kernel, dtype = UFUNCS["logaddexp"].typed([reduction.view] * 2)

    def reduce(line: Line) -> Value:
        start = convert(t, -np.inf, dtype)
        return walk(t.b, reduction.extents, start, lambda i, total: kernel(t, Scalar(total, dtype), line(i)).ir)

    return reduction.each(dtype, reduce)


def _outer(name: str, t: Tracer, A: Object, B: Object, /) -> Object:
    first, second = as_array(t, A), as_array(t, B)
    return call(t, name, expand_dims(t, first, tuple(range(-second.ndim, 0))), second)


_REDUCERS = {
    "add": "sum",
    "multiply": "prod",
    "minimum": "min",
    "maximum": "max",
    "logical_or": "any",
    "logical_and": "all",
}
for _name, _reducer in _REDUCERS.items():
    intrinsic(f"numpy.{_name}.reduce")(partial(_reduce, _reducer))
for _name in (*_REDUCERS, "logaddexp"):
    intrinsic(f"numpy.{_name}.accumulate")(partial(_accumulate, _name))
for _name in ("add", "subtract", "multiply", "divide", "power", "minimum", "maximum", "equal", "less", "greater"):
    intrinsic(f"numpy.{_name}.outer")(partial(_outer, _name))
