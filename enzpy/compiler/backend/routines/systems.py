"""Factorises square matrices, and solves linear systems with the factors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.backend.routines.fortran import Fortran, Letter, dense
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import Matrix
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Access, Value, const
from enzpy.compiler.ir.types import F64, INT

_LARGEST_IN_LOOPS = 6  # rows; with more, LAPACK is quicker
_MOST_UNKNOWNS_IN_LOOPS = 24


def _after(b: Fortran, k: Value, end: Value, body: Callable[[Value], object]) -> None:
    b.nest([b.sub(b.sub(end, k), 1)], lambda index: body(b.add(b.add(k, 1), index[0])))


def _remainder(b: Fortran, start: Access, count: Value, pair: Callable[[Value], Sequence[Access]]) -> Value:
    """An element less a sum of products."""
    return b.loop(count, [b.load(start)], lambda k, state: [b.sub(state[0], b.mul(*map(b.load, pair(k))))])[0]


def lu(b: Fortran, factor: Matrix, swaps: Matrix, a: Matrix, *_: Value) -> Value:
    n, factor = a.rows, dense(factor.T).T
    factor.assign(b, a)

    def eliminate(k: Value, state: Sequence[Value]) -> list[Value]:
        def compare(step: Value, best: Sequence[Value]) -> list[Value]:
            size = b.emit(ops.ABS, b.load(factor.at(b.add(k, step), k)))
            return [b.select(b.lt(best[1], size), *pair) for pair in ((b.add(k, step), best[0]), (size, best[1]))]

        def reduce_row(i: Value) -> None:
            ratio = b.emit(ops.DIV, b.load(factor.at(i, k)), pivot)
            b.store(factor.at(i, k), ratio)
            _after(b, k, n, lambda j: b.accumulate(factor.at(i, j), b.mul(b.mul(ratio, -1.0), b.load(factor.at(k, j)))))

        row, _size = b.loop(b.sub(n, k), [k, const(F64, 0)], compare)
        b.store(swaps.at(k, ZERO), row)
        factor.swap_rows(b, k, row)
        pivot = b.load(factor.at(k, k))
        b.branch(b.ne(pivot, 0.0), lambda: _after(b, k, n, reduce_row))
        return [b.select(b.eq(pivot, 0.0), 1, state[0])]

    def by_lapack() -> list[Value]:
        pivots = b.alloc(b.integer, n)
        status = b.lapack("getrf", n, n, factor.pointer, n, pivots)
        swaps.fill(b, lambda k, _: b.sub(b.load(Access(pivots, (k,), (ONE,))), 1))
        return [status]

    return b.branch(b.le(n, _LARGEST_IN_LOOPS), lambda: b.loop(n, [ZERO], eliminate), by_lapack)[0]


def _substitute_in_place(b: Fortran, x: Matrix, a: Matrix, lower: Value, unit: Value) -> None:
    n = x.rows

    def by_loops() -> None:
        def position(step: Value) -> Value:
            return b.select(lower, step, b.sub(b.sub(n, 1), step))

        def solve_element(step: Value, j: Value) -> None:
            i = position(step)
            rest = _remainder(b, x.at(i, j), step, lambda k: (a.at(i, position(k)), x.at(position(k), j)))
            b.store(x.at(i, j), b.select(unit, rest, b.emit(ops.DIV, rest, b.load(a.at(i, i)))))

        x.each(b, solve_element)

    def by_blas() -> None:
        stored, transposed = b.as_stored(b.suitable(a))
        uplo, diag = Letter(b, b.eq(lower, transposed), "U", "L"), Letter(b, unit, "U", "N")
        matrix, r = (stored.pointer, stored.column_stride), x.columns
        b.branch(
            b.eq(r, 1),
            lambda: b.call("trsv", uplo, Letter(b, transposed, "T", "N"), diag, n, *matrix, x.pointer, 1),
            # To Fortran, `x` is its own transpose, which is solved for from the right.
            lambda: b.call("trsm", "R", uplo, Letter(b, transposed, "N", "T"), diag, r, n, 1.0, *matrix, x.pointer, r),
        )

    b.branch(b.le(b.mul(*x.shape), _MOST_UNKNOWNS_IN_LOOPS), by_loops, by_blas)


def _absorb(b: Fortran, x: Matrix, rhs: Matrix, absorbing: Value) -> None:
    def clear_if_zero(index: Sequence[Value]) -> None:
        given, found = (m.later_columns(b, index[0]).first_columns(ONE) for m in (rhs, x))
        size = given.total(b, lambda i, j: b.emit(ops.ABS, b.load(given.at(i, j))))
        b.branch(b.eq(size, 0.0), lambda: found.fill(b, lambda i, j: const(F64, 0)))

    b.branch(absorbing, lambda: b.branch(x.is_finite(b), tuple, lambda: b.nest([x.columns], clear_if_zero)))


def substitute(
    b: Fortran, x: Matrix, rhs: Matrix, a: Matrix, lower: Value, unit: Value, _: Value, absorbing: Value, *__: Value
) -> None:
    x = dense(x)
    x.assign(b, rhs)
    _substitute_in_place(b, x, a, lower, unit)
    _absorb(b, x, rhs, absorbing)


def solve(b: Fortran, x: Matrix, rhs: Matrix, a: Matrix, factor: Matrix, swaps: Matrix, *options: Value) -> None:
    x, n, (_, _, transposed, absorbing, _) = dense(x), x.rows, options

    def permute(order: Callable[[Value], Value]) -> None:
        b.nest([n], lambda index: x.swap_rows(b, order(index[0]), b.load(swaps.at(order(index[0]), ZERO))))

    x.assign(b, rhs)
    b.branch(b.not_(transposed), lambda: permute(lambda k: k))
    factor = Matrix.select(b, transposed, factor.T, factor)
    _substitute_in_place(b, x, factor, TRUE, b.not_(transposed))
    _substitute_in_place(b, x, factor, FALSE, transposed)
    b.branch(transposed, lambda: permute(lambda k: b.sub(b.sub(n, 1), k)))
    _absorb(b, x, rhs, absorbing)


def _sign_and_log(b: Fortran, factor: Matrix, swaps: Matrix) -> Sequence[Value]:
    def step(k: Value, state: Sequence[Value]) -> list[Value]:
        pivot, stays = b.load(factor.at(k, k)), b.eq(b.load(swaps.at(k, ZERO)), k)
        sign = b.select(b.eq(pivot, 0.0), 0.0, b.emit(ops.COPYSIGN, 1.0, b.select(stays, pivot, b.mul(pivot, -1.0))))
        return [b.mul(state[0], sign), b.add(state[1], b.emit(ops.LOG, b.emit(ops.ABS, pivot)))]

    sign, log = b.loop(factor.rows, [const(F64, 1), const(F64, 0)], step)
    return b.select(b.eq(sign, 0.0), 0.0, sign), log


def slogdet(b: Fortran, sign: Matrix, log: Matrix, a: Matrix, factor: Matrix, swaps: Matrix, *_: Value) -> None:
    for output, value in zip((sign, log), _sign_and_log(b, factor, swaps), strict=True):
        b.store(Access(output.pointer), value)


def det(b: Fortran, output: Matrix, a: Matrix, factor: Matrix, swaps: Matrix, *_: Value) -> None:
    """The product of the pivots, taken through logarithms if it would leave the range of floats on the way."""

    def step(k: Value, state: Sequence[Value]) -> list[Value]:
        pivot, stays = b.load(factor.at(k, k)), b.eq(b.load(swaps.at(k, ZERO)), k)
        product = b.mul(state[0], b.select(stays, pivot, b.mul(pivot, -1.0)))
        size = b.emit(ops.ABS, product)
        return [product, b.and_(state[1], b.and_(b.lt(1e-300, size), b.lt(size, 1e300)))]

    def through_logarithms() -> list[Value]:
        sign, log = _sign_and_log(b, factor, swaps)
        return [b.mul(sign, b.emit(ops.EXP, log))]

    product, in_range = b.loop(factor.rows, [const(F64, 1), TRUE], step)
    b.store(Access(output.pointer), b.branch(in_range, lambda: [product], through_logarithms)[0])


def cholesky(b: Fortran, lower: Matrix, a: Matrix, *_: Value) -> Value:
    n, lower = a.rows, dense(lower)
    lower.fill(b, lambda i, j: b.select(b.le(j, i), b.load(a.at(i, j)), 0.0))

    def row(i: Value, state: Sequence[Value]) -> list[Value]:
        def rest(j: Value) -> Value:
            return _remainder(b, lower.at(i, j), j, lambda k: (lower.at(i, k), lower.at(j, k)))

        b.nest([i], lambda j: b.store(lower.at(i, *j), b.emit(ops.DIV, rest(*j), b.load(lower.at(*j, *j)))))
        square = rest(i)
        b.store(lower.at(i, i), b.emit(ops.SQRT, square))
        return [b.select(b.le(square, 0.0), const(INT, 1), state[0])]

    by_lapack = lambda: [b.lapack("potrf", "U", n, lower.pointer, n)]  # noqa: E731
    return b.branch(b.le(n, _LARGEST_IN_LOOPS), lambda: b.loop(n, [ZERO], row), by_lapack)[0]
