"""Eigenvectors and singular vectors turn by 1 / gap. Where rounding would decide the result, it is made NaN.

A gap is *close* if it is tiny beside the largest value, and *unresolved* if it is also within the errors of its two
values. Those of a graded matrix are tiny too, so its small values can be close and still have derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import Element, Matrix, multiply
from enzpy.compiler.ir.nodes import FALSE, ONE, ZERO, Access, Op, Value, zero
from enzpy.compiler.ir.types import F64
from enzpy.rules.linalg_maps import Change, LinearMap, Step

_HUGE = 1e300


def rounding(single: bool) -> float:
    """The relative error that a matrix may have gathered before it is factorised."""
    return 2.0**-21 if single else 2.0**-46


def size_at(b: Builder, matrix: Matrix, i: Value, j: Value = ZERO) -> Value:
    return b.emit(ops.ABS, b.emit(ops.STOP, b.load(matrix.at(i, j))))


def _distance(b: Builder, one: Access, other: Access) -> Value:
    return b.emit(ops.ABS, b.sub(b.load(one), b.load(other)))


def largest(b: Builder, matrix: Matrix) -> Value:
    def row(i: Value, so_far: Value) -> Value:
        return b.loop(matrix.columns, [so_far], lambda j, state: [b.max(state[0], size_at(b, matrix, i, j))])[0]

    return b.loop(matrix.rows, [zero(F64)], lambda i, state: [row(i, state[0])])[0]


class Spectrum:
    """The sorted `values` of `matrix @ right = left * values`. If `single`, all of them are rounded to float32."""

    def __init__(self, b: Builder, values: Matrix, left: Matrix, right: Matrix, single: bool) -> None:
        self.b, self.values, self.left, self.right, self.single = b, values, left, right, single
        self._scale = largest(b, values)
        self._closeness = 2.0**-17 if single else 2.0**-40  # a difference this small has about three digits left

    def value(self, k: Value) -> Value:
        return self.b.load(self.values.at(k, ZERO))

    def gap(self, i: Value, j: Value) -> Value:
        return self.b.sub(self.value(j), self.value(i))

    def _is_close(self, gap: Value) -> Value:
        return self.b.le(self.b.emit(ops.ABS, gap), self.b.mul(self._scale, self._closeness))

    def _near_a_neighbour(self, k: Value, test: Callable[[Value], Value]) -> Value:
        b = self.b
        before, after = b.max(b.sub(k, 1), 0), b.min(b.add(k, 1), b.sub(self.values.rows, 1))
        return b.or_(*(b.and_(b.ne(other, k), test(self.gap(k, other))) for other in (before, after)))

    def errors(self, element: Element) -> Matrix:
        """A bound for each value, from the rounding of each `element` of the matrix and from LAPACK's residual.

        It takes two products, so it is left at zero unless some value is close to another or to zero.
        """
        b, values, errors = self.b, self.values, Matrix.new(self.b, F64, self.values.rows, ONE)

        def stopped(matrix: Matrix, op: Op = ops.STOP) -> Matrix:
            return Matrix.generate(b, F64, *matrix.shape, lambda i, j: b.emit(op, b.load(matrix.at(i, j))))

        def measure() -> None:
            a = Matrix.generate(b, F64, self.left.rows, self.right.rows, lambda i, j: b.emit(ops.STOP, element(i, j)))
            right = stopped(self.right)
            product, bound = multiply(b, a, right), multiply(b, stopped(a, ops.ABS), stopped(right, ops.ABS))

            def add(i: Value, k: Value) -> None:
                residual = b.sub(b.load(product.at(i, k)), b.mul(b.load(self.left.at(i, k)), self.value(k)))
                error = b.mul(b.emit(ops.ABS, residual), 64.0)
                error = b.add(error, b.mul(b.load(bound.at(i, k)), rounding(self.single)))
                b.accumulate(errors.at(k, ZERO), b.emit(ops.STOP, b.mul(size_at(b, self.left, i, k), error)))

            product.each(b, add)

        def is_doubtful(k: Value, _: Value) -> Value:
            return b.cast(b.or_(self._is_close(self.value(k)), self._near_a_neighbour(k, self._is_close)), F64)

        b.branch(b.lt(0.0, values.total(b, is_doubtful)), measure)
        return errors

    def _is_resolved(self, errors: Matrix, i: Value, j: Value) -> Value:
        b = self.b
        least = b.mul(b.max(size_at(b, self.values, i), size_at(b, self.values, j)), self._closeness)
        least = b.add(least, b.add(size_at(b, errors, i), size_at(b, errors, j)))
        return b.lt(least, b.emit(ops.ABS, self.gap(i, j)))

    def over_gaps(self, change: Change, errors: Matrix, of_values: Matrix | None) -> Change:
        """Each element off the diagonal, divided by the value of its column less that of its row.

        A zero wins over the NaN of an unresolved gap, so that the other vectors can be used, unless it may be an
        accident: the values are exactly equal, or their adjoints in `of_values` show that they are told apart.
        """
        b = self.b

        def scale(x: Value, i: Value, j: Value) -> Value:
            gap = self.gap(i, j)
            weight = b.select(self._is_resolved(errors, i, j), b.emit(ops.DIV, 1.0, gap), math.nan)
            divided = b.select(b.eq(gap, 0.0), change.map.weigh(x, weight), b.emit(ops.STRONG_MUL, x, weight))
            return b.select(b.eq(i, j), 0.0, divided)

        def too_fast(tangent: Matrix) -> Element:
            """A function of the matrix would cancel such a turn to noise, and forward mode cannot see it coming."""
            limit = b.emit(ops.DIV, largest(b, tangent), b.mul(self._scale, self._closeness))
            return lambda i, j: b.lt(b.mul(limit, b.emit(ops.ABS, self.gap(i, j))), size_at(b, tangent, i, j))

        def cancels(adjoint: Matrix) -> Element:
            """Only the difference of two mirrored elements counts."""
            most = largest(b, of_values) if of_values else zero(F64)
            is_used = FALSE if change.map.strong_zero else b.ne(b.add(most, largest(b, adjoint)), 0.0)

            def test(i: Value, j: Value) -> Value:
                gap, rest = self.gap(i, j), _distance(b, adjoint.at(i, j), adjoint.at(j, i))
                lost = b.and_(self._is_close(gap), b.lt(rest, b.mul(size_at(b, adjoint, i, j), self._closeness)))
                if of_values:
                    apart = _distance(b, of_values.at(i, ZERO), of_values.at(j, ZERO))
                    told_apart = b.lt(b.mul(most, self._closeness**0.5), apart)
                    lost = b.or_(lost, b.and_(told_apart, b.not_(self._is_resolved(errors, i, j))))
                return b.or_(lost, b.and_(is_used, b.eq(gap, 0.0)))

            return test

        return change.spoiled(forwards=too_fast).scaled(scale).spoiled(transposed=cancels)

    def over_values(self, change: Change, errors: Matrix) -> Change:
        """Each column divided by its value, which is its gap from the zeros that belong to the rest of the space."""
        b = self.b

        def scale(x: Value, i: Value, j: Value) -> Value:
            value = self.value(j)
            weight = b.select(b.lt(size_at(b, errors, j), value), b.emit(ops.DIV, 1.0, value), math.nan)
            return b.select(b.eq(value, 0.0), change.map.weigh(x, weight), b.emit(ops.STRONG_MUL, x, weight))

        return change.scaled(scale)

    def watch_zeros(self, linear: LinearMap, seeds: Matrix | None, adjoint: Matrix | None) -> None:
        """In a second derivative, a zero among the values' `seeds` hides the NaN with which a vector turns.

        That is right for a value that is not used. The zero may be an accident if it varies, or if the value is tied,
        and then the matrix's `adjoint` gets a zero whose own derivative is not finite.
        """
        if seeds is None or adjoint is None:
            return
        b, is_oblong = self.b, self.b.ne(self.left.rows, self.right.rows)

        def steep(k: Value, test: Callable[[Value], Value], x: Value) -> Value:
            is_near = b.or_(self._near_a_neighbour(k, test), b.and_(is_oblong, test(self.value(k))))
            hidden = b.and_(b.eq(b.load(seeds.at(k, ZERO)), 0.0), is_near)
            return b.emit(ops.STRONG_MUL, b.cast(hidden, F64), b.mul(b.mul(x, _HUGE), _HUGE))

        def slope(k: Value, _: Value) -> Value:
            varying = steep(k, self._is_close, b.load(seeds.at(k, ZERO)))
            if linear.guarded:
                return varying
            triple = b.add(self.value(k), b.add(b.load(self.left.at(ZERO, k)), b.load(self.right.at(ZERO, k))))
            return b.add(varying, steep(k, lambda gap: b.eq(gap, 0.0), triple))

        def transposed() -> None:
            alarm = b.emit(ops.WITH_SLOPE, zero(F64), seeds.total(b, slope))
            adjoint.each(b, lambda i, j: b.accumulate(adjoint.at(i, j), alarm))

        linear.steps.append(Step(lambda: None, transposed))
