"""`c += x @ y`: by plain loops if it is tiny, by `tiles.py` if it is of middling size, and otherwise by BLAS."""

from __future__ import annotations

from typing import NamedTuple

from enzpy.compiler.backend.cpu.routines.fortran import Fortran, Letter
from enzpy.compiler.backend.cpu.routines.tiles import TILED, most_in_tiles
from enzpy.compiler.ir.attributes import Product
from enzpy.compiler.ir.matrices import Matrix, product_element
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, Value, const
from enzpy.compiler.ir.types import F64

_MOST_IN_LOOPS = 32  # products of two numbers


class Flags(NamedTuple):
    negated: Value
    x_absorbs: Value
    y_absorbs: Value
    overwrites: Value  # the target is dense, and whatever it holds is to be taken for zeros


def matmul(b: Fortran, c: Matrix, x: Matrix, y: Matrix, *given: Value) -> None:
    flags, work = Flags(*given), b.mul(b.cast(b.mul(*c.shape), F64), b.cast(x.columns, F64))
    is_vector = b.eq(b.min(*c.shape), 1)
    in_tiles = b.and_(b.not_(is_vector), b.le(work, most_in_tiles())) if most_in_tiles() else FALSE
    addressable = b.fits(b.max(b.max(*c.shape), x.columns))

    def at_once() -> list[Value]:
        # BLAS knows nothing of zeros that absorb, so its answer is looked at before it is added.
        doubtful = b.and_(b.or_(flags.x_absorbs, flags.y_absorbs), b.not_(in_tiles))
        direct = b.and_(b.suits(c), b.not_(doubtful))
        target = Matrix(*b.branch(direct, lambda: c, lambda: Matrix.new(b, c.element, *c.shape)))
        _add_product(b, target, x, y, flags, in_tiles)
        (sound,) = b.branch(doubtful, lambda: [target.is_finite(b)], lambda: [TRUE])

        def add() -> None:
            c.each(b, lambda i, j: _add(b, c, i, j, b.load(target.at(i, j)), flags))

        b.branch(b.and_(b.not_(direct), sound), add)
        return [sound]

    (done,) = b.branch(b.and_(b.lt(_MOST_IN_LOOPS, work), addressable), at_once, lambda: [FALSE])
    b.branch(b.not_(done), lambda: _by_loops(b, c, x, y, flags))


def _add(b: Fortran, c: Matrix, i: Value, j: Value, term: Value, flags: Flags) -> None:
    b.store(c.at(i, j), b.add(b.select(flags.overwrites, 0.0, b.load(c.at(i, j))), term))


def _sign(b: Fortran, c: Matrix, flags: Flags) -> Value:
    return b.select(flags.negated, const(c.element, -1), 1.0)


def _by_loops(b: Fortran, c: Matrix, x: Matrix, y: Matrix, flags: Flags) -> None:
    def careful(i: Value, j: Value) -> tuple[Value, ...]:
        def term(k: Value) -> Value:
            left, right = b.load(x.at(i, k)), b.load(y.at(k, j))
            absorbed = b.or_(b.and_(flags.x_absorbs, b.eq(left, 0.0)), b.and_(flags.y_absorbs, b.eq(right, 0.0)))
            return b.select(absorbed, 0.0, b.mul(left, right))

        return b.loop(x.columns, [const(c.element, 0)], lambda k, state: [b.add(state[0], term(k))])

    def element(i: Value, j: Value) -> None:
        plain = product_element(b, x, y, Product(), i, j)
        (total,) = b.branch(b.ne(plain, plain), lambda: careful(i, j), lambda: [plain])
        _add(b, c, i, j, b.mul(_sign(b, c, flags), total), flags)

    c.each(b, element)


def _add_product(b: Fortran, c: Matrix, x: Matrix, y: Matrix, flags: Flags, in_tiles: Value) -> None:
    # Transpose the whole product if need be, so that the target is a single row, or else lies by rows.
    flipped = b.and_(b.lt(1, c.rows), b.or_(b.eq(c.columns, 1), b.not_(b.lies_by_columns(c.T))))
    c, x, y = (Matrix.select(b, flipped, *pair) for pair in ((c.T, c), (y.T, x), (x.T, y)))
    absorbs = b.select(flipped, flags.y_absorbs, flags.x_absorbs), b.select(flipped, flags.x_absorbs, flags.y_absorbs)

    def tiled() -> None:
        layout = (c.pointer, x.pointer, y.pointer, c.row_stride, x.row_stride, x.column_stride)
        sizes = (y.row_stride, y.column_stride, *c.shape, x.columns)
        b.add_stmt(TILED, (*layout, *sizes, flags.negated, *absorbs, flags.overwrites))

    b.branch(in_tiles, tiled, lambda: _by_blas(b, c.T, b.suitable(y.T), b.suitable(x.T), flags))


def _by_blas(b: Fortran, c: Matrix, x: Matrix, y: Matrix, flags: Flags) -> None:
    (left, x_transposed), (right, y_transposed) = b.as_stored(x), b.as_stored(y)
    letter, first = Letter(b, x_transposed, "T", "N"), (_sign(b, c, flags), left.pointer, left.column_stride)

    def gemv() -> None:
        b.branch(flags.overwrites, lambda: c.first_columns(ONE).fill(b, lambda i, j: const(c.element, 0)))
        source, target = ((column.pointer, b.max(column.row_stride, 1)) for column in (y, c))
        b.call("gemv", letter, *left.shape, *first, *source, 1.0, *target, element=c.element)

    def gemm() -> None:
        head = (letter, Letter(b, y_transposed, "T", "N"), *c.shape, x.columns)
        target = (b.cast(b.not_(flags.overwrites), c.element), c.pointer, c.column_stride)
        b.call("gemm", *head, *first, right.pointer, right.column_stride, *target, element=c.element)

    b.branch(b.eq(c.columns, 1), gemv, gemm)
