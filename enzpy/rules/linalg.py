"""The derivative of every op on whole matrices, stated once: as the change of its outputs for a change of its inputs.

The rules use only ops that have rules themselves, so derivatives nest. None factorises a matrix again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enzpy.compiler.ir import ops, routines
from enzpy.compiler.ir.attributes import MatrixFunction, Multiplication, Options, Routine
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import MATMUL, Element, Matrix, System, compute, multiply, output_count
from enzpy.compiler.ir.nodes import ONE, ZERO, Stmt, Value, const
from enzpy.compiler.ir.types import F64
from enzpy.rules.linalg_maps import Change, LinearMap, Scale
from enzpy.rules.linalg_spectra import Spectrum, largest, rounding, size_at

_NOISY_PIVOT = 2.0**-40  # relative to the largest element: a second derivative of `det` would keep under four digits


@dataclass(frozen=True)
class Call:
    """One statement, as its rule sees it. Operands go by position, outputs first, and are fetched only if used."""

    stmt: Stmt
    map: LinearMap
    primal: Callable[[int], Matrix]
    derivative: Callable[[int], Matrix | None]
    true_zeros: tuple[bool, ...]  # for each factor of a product: whether its zeros stop an infinite derivative

    @property
    def options(self) -> Options:
        options: Options = self.stmt.attr(Routine).options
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
    rule = _matmul if call.stmt.op is MATMUL else _RULES[call.stmt.attr(Routine).function]
    rule(call.map.b, call)


def _matmul(b: Builder, call: Call) -> None:
    negated, absorbing = call.stmt.attr(Multiplication).product
    x_absorbs, y_absorbs = (own or known for own, known in zip(absorbing, call.true_zeros, strict=True))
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
    matrix, *factors = call.primals(1, 2, 3)
    cofactors = Matrix.new(b, F64, *matrix.shape)
    compute(b, routines.COFACTORS, [cofactors], [matrix, *factors])
    call.output(0, call.change(1).dot(lambda i, j: b.load(cofactors.at(i, j))))


def _cofactors(b: Builder, call: Call) -> None:
    """As the change of `det * inverse.T`. For a singular matrix that cancels to noise, and is made NaN instead."""
    cofactors, matrix, factor, swaps = call.primals(0, 1, 2, 3)
    pivots, least = factor.diagonal(b), b.mul(largest(b, factor.T), _NOISY_PIVOT)
    noisy = pivots.total(b, lambda k, _: b.cast(b.le(size_at(b, pivots, k), least), F64))
    weight = b.select(b.eq(noisy, 0.0), const(F64, 1), math.nan)
    relative = call.change(1).T.solved_by(System(matrix, Options(), (factor, swaps)).T)
    relative = relative.scaled(lambda x, i, j: call.map.weigh(x, weight)).shared()
    ones = Matrix.generate(b, F64, matrix.rows, ONE, lambda i, j: const(F64, 1))
    trace = (ones @ (ones.T @ relative.diagonal()) @ ones.T).masked(b.eq)
    call.output(0, (trace - relative) @ cofactors)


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


def _eigh(b: Builder, call: Call) -> None:
    (values, vectors), lower = call.primals(0, 1), call.options.lower
    spectrum = Spectrum(b, values, vectors, vectors, call.options.single)
    da = _symmetrised(_lower_half(b, call.change(2) if lower else call.change(2).T))
    rotated = da.times(vectors, guarded=True).T.times(vectors, guarded=True).shared()
    call.output(0, rotated.diagonal())
    spectrum.watch_zeros(call.map, call.derivative(0), call.derivative(2))
    if call.derivative(1):
        a = call.primal(2) if lower else call.primal(2).T
        errors = spectrum.errors(lambda i, j: b.load(a.at(b.max(i, j), b.min(i, j))))
        call.output(1, vectors @ spectrum.over_gaps(rotated, errors, call.derivative(0)))


def _complement(b: Builder, basis: Matrix, rank: Value, drift: Change) -> Change:
    """How the columns that only complete a basis turn, if `drift` is how the others leave their span.

    Two or more such columns may also turn among themselves, by a rule of LAPACK's own, so their change is NaN.
    """
    rest = basis.later_columns(b, rank)
    known = b.select(b.eq(rest.columns, 1), const(F64, -1.0), math.nan)
    return (basis.first_columns(rank) @ (drift.T @ rest)).scaled(lambda x, i, j: b.emit(ops.STRONG_MUL, x, known))


def _outside(b: Builder, change: Change, basis: Matrix) -> Change:
    """A term of what leaves the span of orthonormal columns. If they span everything, nothing does."""
    return change.scaled(lambda x, i, j: b.select(b.lt(basis.columns, basis.rows), x, 0.0))


def _svd(b: Builder, call: Call) -> None:
    (u, values, vt), da = call.primals(0, 1, 2), call.change(3)
    rank = values.rows
    left, right = u.first_columns(rank), vt.T.first_columns(rank)
    spectrum = Spectrum(b, values, left, right, call.options.single)
    moved = da.times(right, guarded=True).shared()
    core = moved.T.times(left, guarded=True).T.shared()
    call.output(1, core.diagonal())
    spectrum.watch_zeros(call.map, call.derivative(1), call.derivative(3))
    if not (call.derivative(0) or call.derivative(2)):
        return
    a = call.primal(3)
    errors = spectrum.errors(lambda i, j: b.load(a.at(i, j)))

    def over_sums(x: Value, i: Value, j: Value) -> Value:
        weight = b.emit(ops.DIV, 1.0, b.add(spectrum.value(i), spectrum.value(j)))
        return b.select(b.eq(i, j), 0.0, b.emit(ops.STRONG_MUL, x, weight))

    def turn(position: int, basis: Matrix, within: Change, rest: Change, side: Callable[[Matrix], Matrix]) -> None:
        thin = basis.first_columns(rank)
        drift = _outside(b, spectrum.over_values(_outside(b, rest, thin), errors), thin).shared()
        call.output(position, thin @ within + drift, lambda whole: side(whole).first_columns(rank))
        if call.options.full:
            call.output(position, _complement(b, basis, rank, drift), lambda whole: side(whole).later_columns(b, rank))

    half = core.scaled(lambda x, i, j: b.mul(x, 0.5)).shared()
    together = spectrum.over_gaps(half + half.T, errors, call.derivative(1)).shared()
    opposite = (half - half.T).scaled(over_sums).shared()
    turn(0, u, together + opposite, moved - left @ core, lambda whole: whole)
    turn(2, vt.T, together - opposite, da.T @ left - right @ core.T, lambda whole: whole.T)


def _dependent_columns(b: Builder, r: Matrix, height: Value, single: bool) -> Scale:
    """NaN from the first column that is a sum of the earlier ones, since rounding alone chose its direction.

    The last column of a square factor has no choice. A zero wins over the NaN, so the earlier columns can be used.
    """

    def first(k: Value, state: Sequence[Value]) -> list[Value]:
        noise = b.mul(largest(b, r.later_columns(b, k).first_columns(ONE)), rounding(single))
        return [b.select(b.le(size_at(b, r, k, k), noise), b.min(k, state[0]), state[0])]

    (start,) = b.loop(r.columns, [height], first)

    def scale(x: Value, i: Value, j: Value) -> Value:
        is_sound = b.or_(b.lt(j, start), b.eq(b.add(j, 1), height))
        return b.emit(ops.STRONG_MUL, x, b.select(is_sound, const(F64, 1), math.nan))

    return scale


def _qr(b: Builder, call: Call) -> None:
    (q, r), da = call.primals(0, 1), call.change(2)
    rank = b.min(q.rows, r.columns)
    thin, top = q.first_columns(rank), r._replace(rows=rank)
    moved = da.first_columns(rank).T.solved_by(System.triangular(top.first_columns(rank).T, lower=True)).T
    moved = moved.scaled(_dependent_columns(b, top.first_columns(rank), q.rows, call.options.single)).shared()
    core = (thin.T @ moved).shared()
    below = core.masked(lambda i, j: b.lt(j, i)).shared()
    turn = (below - below.T).shared()
    change = thin @ (turn - _outside(b, core, thin)) + _outside(b, moved, thin)
    call.output(0, change, lambda whole: whole.first_columns(rank))
    call.output(1, (thin.T @ da - turn @ top).masked(b.le), lambda whole: whole._replace(rows=rank))
    if call.options.full:
        call.output(0, _complement(b, q, rank, moved), lambda whole: whole.later_columns(b, rank))


def _pinv(b: Builder, call: Call) -> None:
    """At constant rank, after Golub and Pereyra. No product is as large as the long side squared."""
    (inverse, a), da = call.primals(0, 1), call.change(1)
    near = (inverse @ da).shared()
    outside = (multiply(b, inverse, inverse.T) @ da.T).shared()
    call.output(0, outside + (near.T - near - multiply(b, inverse, a) @ near.T - outside @ a) @ inverse)


_RULES: dict[MatrixFunction, Callable[[Builder, Call], None]] = {
    routines.PLU: _plu,
    routines.SOLVE: _solve,
    routines.SUBSTITUTE: _substitute,
    routines.DET: _det,
    routines.COFACTORS: _cofactors,
    routines.SLOGDET: _slogdet,
    routines.CHOLESKY: _cholesky,
    routines.EIGH: _eigh,
    routines.EIGHR: _eigh,
    routines.SVD: _svd,
    routines.QR: _qr,
    routines.PINV: _pinv,
}
