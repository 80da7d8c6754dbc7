"""Factorises square matrices, and solves linear systems with the factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from enzpy.compiler.backend.cpu.routines.fortran import Fortran, Letter, dense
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


def _permute(b: Fortran, x: Matrix, swaps: Matrix, backwards: bool) -> None:
    def swap(index: Sequence[Value]) -> None:
        k = b.sub(b.sub(x.rows, 1), index[0]) if backwards else index[0]
        x.swap_rows(b, k, b.load(swaps.at(k, ZERO)))

    b.nest([x.rows], swap)


def solve(b: Fortran, x: Matrix, rhs: Matrix, a: Matrix, factor: Matrix, swaps: Matrix, *options: Value) -> None:
    x, (_, _, transposed, absorbing, *_) = dense(x), options
    x.assign(b, rhs)
    b.branch(b.not_(transposed), lambda: _permute(b, x, swaps, backwards=False))
    factor = Matrix.select(b, transposed, factor.T, factor)
    _substitute_in_place(b, x, factor, TRUE, b.not_(transposed))
    _substitute_in_place(b, x, factor, FALSE, transposed)
    b.branch(transposed, lambda: _permute(b, x, swaps, backwards=True))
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


def _exponent(b: Fortran, size: Value) -> Value:
    """Of a power of two that is near the size, and that has a reciprocal."""
    return b.min(b.max(b.emit(ops.RINT, b.emit(ops.LOG2, size)), -1000.0), 1000.0)


def _power_of_two(b: Fortran, x: Value, exponent: Value) -> Value:
    third = b.min(b.max(b.emit(ops.RINT, b.mul(exponent, 1 / 3)), -1000.0), 1000.0)
    for part in (third, third, b.min(b.max(b.sub(exponent, b.mul(third, 2.0)), -1000.0), 1000.0)):
        x = b.mul(x, b.emit(ops.EXP2, part))
    return x


def _triangular_cofactors(b: Fortran, c: Matrix, upper: Matrix) -> None:
    """Back substitution that multiplies the other unknowns by a pivot instead of dividing by it, so it may be zero.

    Each row is kept near 1 by a power of two, as LAPACK's `latrs` does. It must be zero on entry.
    """
    n = c.rows

    def row(j: Value) -> None:
        def rescale(first: Value, factor: Value) -> Value:
            """Scale the elements from `first` to the diagonal, and return the size of the largest."""

            def element(step: Value, state: Sequence[Value]) -> list[Value]:
                place = c.at(j, b.add(first, step))
                b.store(place, scaled := b.mul(b.load(place), factor))
                return [b.max(state[0], b.emit(ops.ABS, scaled))]

            return b.loop(b.sub(b.add(j, 1), first), [const(F64, 0)], element)[0]

        def step(count: Value, state: Sequence[Value]) -> list[Value]:
            i = b.sub(b.sub(n, 1), count)
            later = b.add(i, 1)
            unknown = _remainder(
                b, c.at(j, i), b.sub(j, i), lambda k: (upper.at(i, b.add(later, k)), c.at(j, b.add(later, k)))
            )
            size = rescale(b.min(later, j), b.select(b.eq(i, j), 1.0, b.load(upper.at(i, i))))
            b.branch(b.lt(i, j), lambda: b.store(c.at(j, i), unknown))
            exponent = _exponent(b, b.max(size, b.emit(ops.ABS, unknown)))
            rescale(b.min(i, j), b.emit(ops.EXP2, b.emit(ops.NEG, exponent)))
            return [b.add(state[0], exponent)]

        b.store(c.at(j, j), const(F64, 1))
        (exponent,) = b.loop(n, [const(F64, 0)], step)
        b.nest([b.add(j, 1)], lambda k: b.store(c.at(j, *k), _power_of_two(b, b.load(c.at(j, *k)), exponent)))

    b.nest([n], lambda index: row(*index))


def cofactors(b: Fortran, c: Matrix, a: Matrix, factor: Matrix, swaps: Matrix, *_: Value) -> None:
    """`det * inverse.T` is accurate however near to singular the matrix is, as long as both stay in range."""
    c, determinant = dense(c), Matrix.new(b, F64, ONE, ONE)
    det(b, determinant, a, factor, swaps)
    value = b.load(determinant.at(ZERO, ZERO))

    def by_division() -> list[Value]:
        c.fill(b, lambda i, j: b.select(b.eq(i, j), value, 0.0))
        _substitute_in_place(b, c, factor.T, TRUE, FALSE)
        return [c.is_finite(b)]

    def without_division() -> None:
        c.fill(b, lambda i, j: const(F64, 0))
        _triangular_cofactors(b, c, factor)
        odd = b.loop(c.rows, [FALSE], lambda k, s: [b.ne(s[0], b.ne(b.load(swaps.at(k, ZERO)), k))])[0]
        c.fill(b, lambda i, j: b.mul(b.load(c.at(i, j)), b.select(odd, const(F64, -1), 1.0)))

    size = b.emit(ops.ABS, value)
    (done,) = b.branch(b.and_(b.lt(1e-290, size), b.lt(size, math.inf)), by_division, lambda: [FALSE])
    b.branch(done, tuple, without_division)
    _substitute_in_place(b, c, factor.T, FALSE, TRUE)
    _permute(b, c, swaps, backwards=True)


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
