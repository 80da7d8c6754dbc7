"""`c += x @ y`."""

from __future__ import annotations

from enzpy.compiler.backend.routines.fortran import Fortran, Letter
from enzpy.compiler.ir.matrices import Matrix, Product, product_element
from enzpy.compiler.ir.nodes import FALSE, Value, const
from enzpy.compiler.ir.types import F64

_MOST_IN_LOOPS = 64  # products of two numbers; with more, BLAS is quicker


def matmul(b: Fortran, c: Matrix, x: Matrix, y: Matrix, negated: Value, x_absorbs: Value, y_absorbs: Value) -> None:
    sign = b.select(negated, const(c.element, -1), 1.0)
    work = b.mul(b.cast(b.mul(*c.shape), F64), b.cast(x.columns, F64))
    addressable = b.fits(b.max(b.max(*c.shape), x.columns))

    def by_loops(careful: bool) -> None:
        def term(i: Value, j: Value, k: Value) -> Value:
            left, right = b.load(x.at(i, k)), b.load(y.at(k, j))
            absorbed = b.or_(b.and_(x_absorbs, b.eq(left, 0.0)), b.and_(y_absorbs, b.eq(right, 0.0)))
            return b.select(absorbed, 0.0, b.mul(left, right))

        def element(i: Value, j: Value) -> None:
            if careful:
                (total,) = b.loop(x.columns, [const(c.element, 0)], lambda k, s: [b.add(s[0], term(i, j, k))])
            else:
                total = product_element(b, x, y, Product(), i, j)
            b.accumulate(c.at(i, j), b.mul(sign, total))

        c.each(b, element)

    def by_blas() -> list[Value]:
        left, right = b.suitable(x), b.suitable(y)
        at_risk: Value = FALSE
        for absorbs, other in ((x_absorbs, right), (y_absorbs, left)):
            stored = b.as_stored(other)[0].T
            (risk,) = b.branch(absorbs, lambda m=stored: [b.not_(m.is_finite(b))], lambda: [FALSE])  # type: ignore[misc]
            at_risk = b.or_(at_risk, risk)
        b.branch(b.not_(at_risk), lambda: _add_product(b, c, left, right, sign))
        return [at_risk]

    def small() -> list[Value]:
        absorbs = b.or_(x_absorbs, y_absorbs)
        b.branch(b.not_(absorbs), lambda: by_loops(careful=False))
        return [absorbs]

    (undone,) = b.branch(b.and_(b.lt(_MOST_IN_LOOPS, work), addressable), by_blas, small)
    b.branch(undone, lambda: by_loops(careful=True))


def _add_product(b: Fortran, c: Matrix, x: Matrix, y: Matrix, sign: Value) -> None:
    target = b.suitable(c, wanted=False)
    # Make the target a single column if it is a vector, and else lie by columns.
    flipped = b.and_(b.lt(1, c.columns), b.or_(b.eq(c.rows, 1), b.not_(b.lies_by_columns(target))))
    z, left, right = (Matrix.select(b, flipped, *pair) for pair in ((target.T, target), (y.T, x), (x.T, y)))
    (a, a_transposed), (other, other_transposed) = b.as_stored(left), b.as_stored(right)
    a_letter, pitch = Letter(b, a_transposed, "T", "N"), b.max(z.column_stride, z.rows)

    def vector(column: Matrix) -> tuple[Value, Value]:
        return column.pointer, b.max(column.row_stride, 1)

    def gemv() -> None:
        matrix = (a_letter, *a.shape, sign, a.pointer, a.column_stride)
        b.call("gemv", *matrix, *vector(right), 1.0, *vector(z), element=c.element)

    def ger() -> None:
        b.call("ger", *z.shape, sign, *vector(left), *vector(right.T), z.pointer, pitch, element=c.element)

    def gemm() -> None:
        head = (a_letter, Letter(b, other_transposed, "T", "N"), *z.shape, x.columns, sign)
        factors = (a.pointer, a.column_stride, other.pointer, other.column_stride)
        b.call("gemm", *head, *factors, 1.0, z.pointer, pitch, element=c.element)

    b.branch(b.eq(z.columns, 1), gemv, lambda: b.branch(b.eq(x.columns, 1), ger, gemm))
    b.branch(b.not_(b.suits(c)), lambda: c.each(b, lambda i, j: b.accumulate(c.at(i, j), b.load(target.at(i, j)))))
