"""The derivative of every op on whole matrices, stated once: as the change of its outputs for a change of its inputs.

The rules use only ops that have rules themselves, so derivatives nest. None factorises a matrix again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import MATMUL, Element, Matrix, Options, System, multiply, output_count
from enzpy.compiler.ir.nodes import ZERO, Stmt, Value, const
from enzpy.compiler.ir.types import F64
from enzpy.rules.linalg_maps import Change, LinearMap

_ROUNDING = 2.0**-47  # values closer than this, relative to their sum, may differ by rounding alone
_NOISY_PIVOT = 2.0**-42  # relative to the matrix: a second derivative of `det` would keep under four digits
_NUDGE = 2.0**-100  # far below rounding, yet several can be multiplied


@dataclass(frozen=True)
class Call:
    """One statement, as its rule sees it. Operands go by position, outputs first, and are fetched only if used."""

    stmt: Stmt
    map: LinearMap
    primal: Callable[[int], Matrix]
    derivative: Callable[[int], Matrix | None]

    @property
    def options(self) -> Options:
        options: Options = self.stmt.attrs["options"]
        return options

    def primals(self, *positions: int) -> list[Matrix]:
        return [self.primal(position) for position in positions]

    def change(self, position: int) -> Change:
        assert position >= output_count(self.stmt)
        matrix = self.derivative(position)
        return self.map.zero() if matrix is None else self.map.input(matrix)

    def output(self, position: int, change: Change, part: Callable[[Matrix], Matrix] = lambda whole: whole) -> None:
        if change and (matrix := self.derivative(position)) is not None:
            change.add_to(part(matrix))


def state_rule(call: Call) -> None:
    """Put the steps of the statement's derivative in the call's map."""
    _RULES["matmul" if call.stmt.op is MATMUL else call.stmt.attrs["function"]](call.map.b, call)


def _matmul(b: Builder, call: Call) -> None:
    negated, (x_absorbs, y_absorbs) = call.stmt.attrs["product"]
    dx, dy = call.change(1), call.change(2)
    dc = (dx and dx.times(call.primal(2), y_absorbs)) + (dy and dy.T.times(call.primal(1).T, x_absorbs).T)
    call.output(0, -dc if negated else dc)


def _solve(b: Builder, call: Call) -> None:
    system = System(call.primal(2), call.options, tuple(call.primals(3, 4)))
    _solution(call, system, call.change(2).T if call.options.transposed else call.change(2))


def _substitute(b: Builder, call: Call) -> None:
    inside = b.lt if call.options.unit else b.le
    triangle = call.change(2).masked(lambda i, j: inside(j, i) if call.options.lower else inside(i, j))
    _solution(call, System(call.primal(2), call.options), triangle)


def _solution(call: Call, system: System, da: Change) -> None:
    residual = call.change(1) - (da and da.times(call.primal(0), call.options.absorbing))
    call.output(0, residual.solved_by(system))


def _plu(b: Builder, call: Call) -> None:
    factor, swaps = call.primals(0, 1)
    permutation = Matrix.identity(b, factor.rows)
    b.nest([factor.rows], lambda k: permutation.swap_rows(b, k[0], b.load(swaps.at(k[0], ZERO))))
    lower, upper = System.triangular(factor, lower=True, unit=True), System.triangular(factor, lower=False)
    core = (permutation @ call.change(2)).solved_by(lower).T.solved_by(upper.T).T.shared()
    below = core.masked(lambda i, j: b.lt(j, i)).shared()

    def part(keeps: Element) -> Matrix:
        return Matrix.generate(b, F64, *factor.shape, lambda i, j: b.select(keeps(i, j), b.load(factor.at(i, j)), 0.0))

    call.output(0, below + part(lambda i, j: b.lt(j, i)) @ below + core.masked(b.le) @ part(b.le))


def _slogdet(b: Builder, call: Call) -> None:
    inverse = System(call.primal(2), Options(), tuple(call.primals(3, 4))).T.inverse(b)
    call.output(1, call.change(2).dot(lambda i, j: b.load(inverse.at(i, j))))


def _det(b: Builder, call: Call) -> None:
    """The cofactors are `det * inverse`, which stays accurate however near to singular the matrix is.

    So a pivot of zero is nudged. The cofactors' own derivatives then cancel to noise, and are made NaN instead.
    """
    matrix, factor, swaps = call.primals(1, 2, 3)
    size = factor.T.total(b, lambda i, j: b.emit(ops.ABS, b.load(factor.at(j, i))))
    nudge = b.mul(b.select(b.eq(size, 0.0), _NUDGE, size), _NUDGE)

    def nudged(i: Value, j: Value) -> Value:
        element = b.load(factor.at(j, i))
        return b.select(b.and_(b.eq(i, j), b.eq(element, 0.0)), nudge, element)

    system = System(matrix, Options(), (Matrix.generate(b, F64, *factor.shape, nudged).T, swaps))
    inverse, det = system.T.inverse(b), b.load(system.determinant(b).at(ZERO, ZERO))
    pivots, least = factor.diagonal(b), b.mul(size, _NOISY_PIVOT)
    singular = b.lt(
        0.0, pivots.total(b, lambda i, j: b.cast(b.le(b.emit(ops.ABS, b.load(pivots.at(i, j))), least), F64))
    )
    det = b.add(det, b.select(singular, b.emit(ops.SQRT, b.sub(det, b.emit(ops.STOP, det))), 0.0))
    call.output(0, call.change(1).dot(lambda i, j: b.mul(det, b.load(inverse.at(i, j)))))


def _lower_half(b: Builder, change: Change) -> Change:
    """The lower triangle, with half the diagonal: added to its transpose, it gives a symmetric matrix whole."""
    return change.scaled(lambda x, i, j: b.select(b.lt(j, i), x, b.select(b.eq(i, j), b.mul(x, 0.5), 0.0)))


def _symmetrised(change: Change) -> Change:
    change = change.shared()
    return change + change.T


def _cholesky(b: Builder, call: Call) -> None:
    lower = call.primal(0)
    system = System.triangular(lower, lower=True)
    whitened = _symmetrised(_lower_half(b, call.change(1))).solved_by(system).T.solved_by(system)
    call.output(0, (lower @ _lower_half(b, whitened)).masked(lambda i, j: b.le(j, i)))


def _entries(b: Builder, vector: Matrix) -> Callable[[Value], Value]:
    return lambda k: b.load(vector.at(k, ZERO))


def _over_gaps(change: Change, value: Callable[[Value], Value]) -> Change:
    """Each element off the diagonal, divided by the value of its column less that of its row.

    Vectors whose values are equal have no derivative, and rounding must not lend them one: it is NaN. A zero wins over
    that, so that the other vectors can be used, unless the values are exactly equal and the zero may be an accident.
    """
    b = change.map.b

    def scale(x: Value, i: Value, j: Value) -> Value:
        gap = b.sub(value(j), value(i))
        apart = b.lt(b.mul(b.emit(ops.ABS, b.add(value(j), value(i))), _ROUNDING), b.emit(ops.ABS, gap))
        weight = b.select(apart, b.emit(ops.DIV, 1.0, gap), math.nan)
        divided = b.select(b.eq(gap, 0.0), change.map.weigh(x, weight), b.emit(ops.STRONG_MUL, x, weight))
        return b.select(b.eq(i, j), 0.0, divided)

    return change.scaled(scale)


def _eigh(b: Builder, call: Call) -> None:
    value, vectors, da = _entries(b, call.primal(0)), call.primal(1), call.change(2)
    rotated = (vectors.T @ _symmetrised(_lower_half(b, da if call.options.lower else da.T)) @ vectors).shared()
    call.output(0, rotated.diagonal())
    call.output(1, vectors @ _over_gaps(rotated, value))


def _complement(b: Builder, basis: Matrix, rank: Value, drift: Change) -> Change:
    """How the columns that only complete a basis turn, if `drift` is how the others leave their span.

    Two or more such columns may also turn among themselves, by a rule of LAPACK's own, so their change is NaN.
    """
    rest = basis.later_columns(b, rank)
    known = b.select(b.eq(rest.columns, 1), const(F64, -1.0), math.nan)
    return (basis.first_columns(rank) @ (drift.T @ rest)).scaled(lambda x, i, j: b.emit(ops.STRONG_MUL, x, known))


def _svd(b: Builder, call: Call) -> None:
    u, values, vt = call.primals(0, 1, 2)
    rank, s = values.rows, _entries(b, values)

    def share(x: Value, k: Value, other: Value) -> Value:
        total = b.add(s(k), s(other))
        return b.mul(x, b.emit(ops.DIV, s(k), b.select(b.eq(total, 0.0), 1.0, total)))

    def turn(position: int, basis: Matrix, moved: Change, core: Change, side: Callable[[Matrix], Matrix]) -> None:
        thin, has_room = basis.first_columns(rank), b.lt(rank, basis.rows)
        within = _over_gaps(_symmetrised(core.scaled(lambda x, i, j: share(x, j, i))), s)
        drift = (moved - thin @ core).scaled(
            lambda x, i, j: b.select(has_room, b.emit(ops.STRONG_MUL, x, b.emit(ops.DIV, 1.0, s(j))), 0.0)
        )
        drift = drift.shared()
        call.output(position, thin @ within + drift, lambda whole: side(whole).first_columns(rank))
        if call.options.full:
            call.output(position, _complement(b, basis, rank, drift), lambda whole: side(whole).later_columns(b, rank))

    da = call.change(3)
    moved = (da @ vt.T.first_columns(rank)).shared()
    core = (u.first_columns(rank).T @ moved).shared()
    call.output(1, core.diagonal())
    turn(0, u, moved, core, lambda whole: whole)
    turn(2, vt.T, da.T @ u.first_columns(rank), core.T, lambda whole: whole.T)


def _qr(b: Builder, call: Call) -> None:
    (q, r), da = call.primals(0, 1), call.change(2)
    rank = b.min(q.rows, r.columns)
    thin, top = q.first_columns(rank), r._replace(rows=rank)
    moved = da.first_columns(rank).T.solved_by(System.triangular(top.first_columns(rank).T, lower=True)).T.shared()
    core = (thin.T @ moved).shared()
    below = core.masked(lambda i, j: b.lt(j, i)).shared()
    turn = (below - below.T).shared()
    call.output(0, moved + thin @ (turn - core), lambda whole: whole.first_columns(rank))
    call.output(1, (thin.T @ da - turn @ top).masked(b.le), lambda whole: whole._replace(rows=rank))
    if call.options.full:
        call.output(0, _complement(b, q, rank, moved), lambda whole: whole.later_columns(b, rank))


def _pinv(b: Builder, call: Call) -> None:
    """At constant rank, after Golub and Pereyra. No product is as large as the long side squared."""
    (inverse, a), da = call.primals(0, 1), call.change(1)
    near = (inverse @ da).shared()
    outside = (multiply(b, inverse, inverse.T) @ da.T).shared()
    call.output(0, outside + (near.T - near - multiply(b, inverse, a) @ near.T - outside @ a) @ inverse)


_RULES: dict[str, Callable[[Builder, Call], None]] = {
    rule.__name__.lstrip("_"): rule
    for rule in (_matmul, _solve, _substitute, _plu, _det, _slogdet, _cholesky, _eigh, _svd, _qr, _pinv)
} | {"eighr": _eigh}
