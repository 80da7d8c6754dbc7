"""Full unrolling of the ops on small matrices of known size, so that their elements can live in registers.

For a 2 by 2 determinant:

    det of %a, into %r   =>   %0 = mul (load %a[0]), (load %a[3])
                              %1 = mul (load %a[1]), (load %a[2])
                              store %r[0], (sub %0, %1)

What comes out is ordinary arithmetic on the matrix itself, never on a stored factor, so it can be differentiated.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.ir import ops, routines
from enzpy.compiler.ir.attributes import MatrixFunction, Multiplication, Options, Routine
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import sum_type
from enzpy.compiler.ir.matrices import MATMUL, MATRIX_OPS, Matrix, matmul_as_loops, matrices_in, output_count
from enzpy.compiler.ir.nodes import FALSE, ONE, ZERO, Access, Function, Stmt, Value, const, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT

_LARGEST, _LONGEST_VECTOR = 4, 32
Rows = list[list[Value]]


def unroll_matrices(function: Function) -> Function:
    return _Unroller().run(function) if MATRIX_OPS & function.body.ops else function


def _is_small(extent: Value) -> bool:
    return 0 < (literal(extent) or 0) <= _LARGEST


def _is_short_product_with_a_vector(c: Matrix, x: Matrix) -> bool:
    """As loops it can be vectorised across the iterations of a loop around it, and it costs no call."""
    return ONE in c.shape and all(0 < (literal(extent) or 0) <= _LONGEST_VECTOR for extent in (*c.shape, x.columns))


class _Unroller(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op in MATRIX_OPS and not stmt.attrs.absorbs:
            operands = matrices_in(self.values(stmt.args))
            if stmt.op is MATMUL:
                if sum(map(_is_small, (*operands[0].shape, operands[1].columns))) >= 2:
                    _matmul(self.b, operands[0], operands[1], operands[2], stmt.attr(Multiplication).product.negated)
                    return ()
                if _is_short_product_with_a_vector(operands[0], operands[1]):
                    matmul_as_loops(self.b, operands[0], operands[1], operands[2], stmt.attr(Multiplication).product)
                    return ()
            elif stmt.attr(Routine).function in _FUNCTIONS and _is_small(operands[output_count(stmt)].rows):
                failed = _FUNCTIONS[stmt.attr(Routine).function](self.b, stmt.attr(Routine).options, *operands)
                return (self.b.cast(failed, INT) if failed else ZERO,)
        return super().copy(stmt)


def _at(b: Builder, matrix: Matrix, i: Value | int, j: Value | int) -> Access:
    """By one subscript from the start of the allocation, since two may name one element twice if a stride is zero."""
    base = base_of(matrix.pointer)
    within = b.add(b.mul(i, matrix.row_stride), b.mul(j, matrix.column_stride))
    return Access(base, (b.add(b.emit(ops.DISTANCE, matrix.pointer, base), within),), (ONE,))


def _repeat(
    b: Builder, count: Value, state: Sequence[Value], body: Callable[[Value, Sequence[Value]], Sequence[Value] | None]
) -> Sequence[Value]:
    if not _is_small(count):
        return b.loop(count, state, body)
    for trip in range(literal(count)):
        state = body(const(INT, trip), state) or ()
    return state


def _read(b: Builder, matrix: Matrix, wanted: Callable[[int, int], bool] = lambda i, j: True) -> Rows:
    indices = range(literal(matrix.rows) or literal(matrix.columns))
    return [[b.load(_at(b, matrix, i, j)) if wanted(i, j) else const(F64, 0) for j in indices] for i in indices]


def _write(b: Builder, matrix: Matrix, rows: Rows) -> None:
    for i, row in enumerate(rows):
        for j, value in enumerate(row):
            b.store(_at(b, matrix, i, j), value)


def _matmul(b: Builder, c: Matrix, x: Matrix, y: Matrix, negated: bool) -> None:
    start = const(sum_type(c.element, [x.columns]), 0)

    def element(i: Value, j: Value) -> None:
        def add(k: Value, state: Sequence[Value]) -> list[Value]:
            term = b.mul(b.load(_at(b, x, i, k)), b.load(_at(b, y, k, j)))
            return [b.emit(ops.SUB if negated else ops.ADD, state[0], b.cast(term, start.type))]

        b.accumulate(_at(b, c, i, j), b.cast(_repeat(b, x.columns, [start], add)[0], c.element))

    _repeat(b, c.rows, (), lambda i, _: _repeat(b, c.columns, (), lambda j, _: element(i, j)))


def _less_products(b: Builder, start: Value, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
    return reduce(b.sub, map(b.mul, xs, ys), start)


def _swapped(b: Builder, items: Sequence[Value], k: int, other: Value) -> list[Value]:
    """The items, with the one at `k` and the one at `other`, which is no earlier, changing places."""
    result = list(items)
    for i in range(k + 1, len(items)):
        chosen = b.eq(other, i)
        result[k], result[i] = b.select(chosen, items[i], result[k]), b.select(chosen, items[k], items[i])
    return result


class _Elimination(NamedTuple):
    factor: Rows
    swaps: list[Value]
    singular: Value


def _eliminate(b: Builder, matrix: Matrix) -> _Elimination:
    columns, swaps = _read(b, matrix.T), []
    singular: Value = FALSE
    for k in range(len(columns)):
        best: Value = const(INT, k)
        largest = b.emit(ops.ABS, columns[k][k])
        for i in range(k + 1, len(columns)):
            size = b.emit(ops.ABS, columns[k][i])
            best, largest = b.select(b.lt(largest, size), i, best), b.select(b.lt(largest, size), size, largest)
        swaps.append(best)
        columns = [_swapped(b, column, k, best) for column in columns]
        is_zero = b.eq(columns[k][k], 0.0)
        singular, divisor = b.or_(singular, is_zero), b.add(columns[k][k], b.cast(is_zero, F64))
        for i in range(k + 1, len(columns)):
            columns[k][i] = b.emit(ops.DIV, columns[k][i], divisor)
            for column in columns[k + 1 :]:
                column[i] = b.sub(column[i], b.mul(columns[k][i], column[k]))
    return _Elimination([list(row) for row in zip(*columns, strict=True)], swaps, singular)


def _substituted(b: Builder, rows: Rows, rhs: Sequence[Value], lower: bool, unit: bool) -> list[Value]:
    if not lower:
        return _substituted(b, [row[::-1] for row in rows[::-1]], rhs[::-1], True, unit)[::-1]
    x: list[Value] = []
    for i, row in enumerate(rows):
        rest = _less_products(b, rhs[i], row, x)
        x.append(rest if unit else b.emit(ops.DIV, rest, row[i]))
    return x


def _each_column(b: Builder, x: Matrix, rhs: Matrix, solve: Callable[[list[Value]], list[Value]]) -> None:
    def column(j: Value, _: Sequence[Value]) -> None:
        for i, value in enumerate(solve([b.load(_at(b, rhs, i, j)) for i in range(literal(rhs.rows))])):
            b.store(_at(b, x, i, j), value)

    _repeat(b, x.columns, (), column)


def _lu(b: Builder, options: Options, factor: Matrix, swaps: Matrix, a: Matrix) -> Value:
    done = _eliminate(b, a)
    _write(b, factor, [[b.emit(ops.STOP, value) for value in row] for row in done.factor])
    _write(b, swaps, [[swap] for swap in done.swaps])
    return done.singular


def _solve(b: Builder, options: Options, x: Matrix, rhs: Matrix, a: Matrix, *_: Matrix) -> None:
    a = a._replace(rows=rhs.rows, columns=rhs.rows)
    factor, swaps, _singular = _eliminate(b, a.T if options.transposed else a)

    def solve(column: list[Value]) -> list[Value]:
        for k, swap in enumerate(swaps):
            column = _swapped(b, column, k, swap)
        return _substituted(b, factor, _substituted(b, factor, column, True, True), False, False)

    _each_column(b, x, rhs, solve)


def _substitute(b: Builder, options: Options, x: Matrix, rhs: Matrix, a: Matrix) -> None:
    rows = _read(b, a._replace(rows=rhs.rows))
    _each_column(b, x, rhs, lambda column: _substituted(b, rows, column, options.lower, options.unit))


def _expansion(b: Builder, rows: Rows) -> Value:
    """The determinant as a polynomial, which has all its derivatives even where it is zero."""
    if len(rows) == 1:
        return rows[0][0]
    minors = (_expansion(b, [row[:j] + row[j + 1 :] for row in rows[1:]]) for j in range(len(rows)))
    total, *terms = map(b.mul, rows[0], minors)
    for j, term in enumerate(terms):
        total = b.emit(ops.ADD if j % 2 else ops.SUB, total, term)
    return total


def _signed(b: Builder, value: Value, swaps: Sequence[Value]) -> Value:
    for k, swap in enumerate(swaps):
        value = b.mul(value, b.select(b.eq(swap, k), const(F64, 1), -1.0))
    return value


def _det(b: Builder, options: Options, det: Matrix, a: Matrix, *_: Matrix) -> None:
    _write(b, det, [[_expansion(b, _read(b, a))]])


def _slogdet(b: Builder, options: Options, sign: Matrix, log: Matrix, a: Matrix, *_: Matrix) -> None:
    factor, swaps, singular = _eliminate(b, a)
    pivots = [row[k] for k, row in enumerate(factor)]
    signs = reduce(b.mul, (b.emit(ops.COPYSIGN, 1.0, pivot) for pivot in pivots))
    _write(b, sign, [[b.select(singular, 0.0, _signed(b, signs, swaps))]])
    _write(b, log, [[reduce(b.add, (b.emit(ops.LOG, b.emit(ops.ABS, pivot)) for pivot in pivots))]])


def _cholesky(b: Builder, options: Options, lower: Matrix, a: Matrix) -> Value:
    rows = _read(b, a, lambda i, j: j <= i)
    failed: Value = FALSE
    for i, row in enumerate(rows):
        for j in range(i):
            row[j] = b.emit(ops.DIV, _less_products(b, row[j], row[:j], rows[j]), rows[j][j])
        square = _less_products(b, row[i], row[:i], row)
        row[i], failed = b.emit(ops.SQRT, square), b.or_(failed, b.le(square, 0.0))
    _write(b, lower, rows)
    return failed


# Each returns whether it failed, if it can.
_FUNCTIONS: dict[MatrixFunction, Callable[..., Value | None]] = {
    routines.LU: _lu,
    routines.SOLVE: _solve,
    routines.SUBSTITUTE: _substitute,
    routines.DET: _det,
    routines.SLOGDET: _slogdet,
    routines.CHOLESKY: _cholesky,
}
