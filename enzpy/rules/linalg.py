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
    triangle = call.change(2).scaled(where=lambda i, j: inside(j, i) if call.options.lower else inside(i, j))
    _solution(call, System(call.primal(2), call.options), triangle)


def _solution(call: Call, system: System, da: Change) -> None:
    residual = call.change(1) - (da and da.times(call.primal(0), call.options.absorbing))
    call.output(0, residual.solved_by(system))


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
    pivots = factor.diagonal(b)
    singular = b.lt(0.0, pivots.total(b, lambda i, j: b.cast(b.eq(b.load(pivots.at(i, j)), 0.0), F64)))
    det = b.add(det, b.select(singular, b.emit(ops.SQRT, b.sub(det, b.emit(ops.STOP, det))), 0.0))
    call.output(0, call.change(1).dot(lambda i, j: b.mul(det, b.load(inverse.at(i, j)))))


def _lower_half(b: Builder, change: Change) -> Change:
    """The lower triangle, with half the diagonal: added to its transpose, it gives a symmetric matrix whole."""
    return change.scaled(lambda i, j: b.select(b.eq(i, j), const(F64, 0.5), 1.0), lambda i, j: b.le(j, i))


def _symmetrised(change: Change) -> Change:
    change = change.shared()
    return change + change.T


def _cholesky(b: Builder, call: Call) -> None:
    lower = call.primal(0)
    system = System.triangular(lower, lower=True)
    whitened = _symmetrised(_lower_half(b, call.change(1))).solved_by(system).T.solved_by(system)
    call.output(0, (lower @ _lower_half(b, whitened)).scaled(where=lambda i, j: b.le(j, i)))


def _entries(b: Builder, vector: Matrix) -> Callable[[Value], Value]:
    return lambda k: b.load(vector.at(k, ZERO))


def _eigh(b: Builder, call: Call) -> None:
    value, vectors, da = _entries(b, call.primal(0)), call.primal(1), call.change(2)
    rotated = (vectors.T @ _symmetrised(_lower_half(b, da if call.options.lower else da.T)) @ vectors).shared()
    call.output(0, rotated.diagonal())
    call.output(1, vectors @ rotated.scaled(lambda i, j: b.emit(ops.DIV, 1.0, b.sub(value(j), value(i))), b.ne))


def _complement(b: Builder, basis: Matrix, rank: Value, drift: Change) -> Change:
    """How the columns that only complete a basis turn, if `drift` is how the others leave their span.

    Two or more such columns may also turn among themselves, by a rule of LAPACK's own, so their change is NaN.
    """
    rest = basis.later_columns(b, rank)
    known = b.select(b.eq(rest.columns, 1), const(F64, -1.0), math.nan)
    return (basis.first_columns(rank) @ (drift.T @ rest)).scaled(lambda i, j: known)


def _svd(b: Builder, call: Call) -> None:
    u, values, vt = call.primals(0, 1, 2)
    rank, s = values.rows, _entries(b, values)

    def over_gap(numerator: Element) -> Element:
        return lambda i, j: b.emit(ops.DIV, numerator(i, j), b.mul(b.sub(s(j), s(i)), b.add(s(j), s(i))))

    def turn(position: int, basis: Matrix, moved: Change, core: Change, side: Callable[[Matrix], Matrix]) -> None:
        thin, has_room = basis.first_columns(rank), b.lt(rank, basis.rows)
        within = core.scaled(over_gap(lambda i, j: s(j)), b.ne) + core.T.scaled(over_gap(lambda i, j: s(i)), b.ne)
        drift = (moved - thin @ core).scaled(lambda i, j: b.emit(ops.DIV, 1.0, s(j)), lambda i, j: has_room).shared()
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
    below = core.scaled(where=lambda i, j: b.lt(j, i)).shared()
    turn = (below - below.T).shared()
    call.output(0, moved + thin @ (turn - core), lambda whole: whole.first_columns(rank))
    call.output(1, (thin.T @ da - turn @ top).scaled(where=b.le), lambda whole: whole._replace(rows=rank))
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
    for rule in (_matmul, _solve, _substitute, _det, _slogdet, _cholesky, _eigh, _svd, _qr, _pinv)
}
