"""How routines call BLAS and LAPACK, and how matrices must lie in memory for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from enzpy.compiler.ir.attributes import Attributes
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import Matrix
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Op, Value, const
from enzpy.compiler.ir.types import F32, F64, INT, Type


# Calls the routine that attribute `name` gives, with numbers by reference. Attribute `letters` counts the characters.
# Every integer is passed in 64 bits, whose first 32 serve a narrower library just as well.
@dataclass(frozen=True)
class FortranCall(Attributes):
    name: str
    letters: int  # how many of its arguments are characters, whose lengths are passed last


FORTRAN = Op("fortran", reads=True, writes=True, cost=1000, attributes=FortranCall)


class Letter:
    """A character argument, which may be chosen at run time."""

    def __init__(self, b: Builder, condition: Value, if_so: str, if_not: str) -> None:
        self.code = b.select(condition, const(INT, ord(if_so)), ord(if_not))


Argument = Value | Letter | str | int | float


class Fortran(Builder):
    """Builds a routine for a library whose integers have a given type."""

    def __init__(self, integer: Type) -> None:
        super().__init__()
        self.integer = integer

    def call(self, name: str, *args: Argument, element: Type = F64) -> None:
        def value(arg: Argument) -> Value:
            if isinstance(arg, Letter | Value):
                return arg.code if isinstance(arg, Letter) else arg
            return (
                const(element, arg) if isinstance(arg, float) else const(INT, ord(arg) if isinstance(arg, str) else arg)
            )

        letters = sum(isinstance(arg, Letter | str) for arg in args)
        self.add_stmt(
            FORTRAN, [value(arg) for arg in args], attrs=FortranCall(("s" if element is F32 else "d") + name, letters)
        )

    def lapack(self, name: str, *args: Argument) -> Value:
        """Call a routine whose last argument is `info`. Returns 0 if that is 0, and else 1."""
        info = self.alloc(INT, ONE, zeroed=True)
        self.call(name, *args, info)
        return self.cast(self.ne(self.load(Access(info)), 0), INT)

    def with_workspace(self, call: Callable[[Value, Value], Value]) -> Value:
        """Call LAPACK to ask how much workspace it wants, and again with that much."""
        answer = self.alloc(F64, ONE, zeroed=True)
        call(answer, const(INT, -1))
        size = self.max(self.cast(self.load(Access(answer)), INT), 1)
        return call(self.alloc(F64, size), size)

    def unless_empty(self, extent: Value, body: Callable[[], Value]) -> Value:
        return self.branch(self.lt(0, extent), lambda: [body()], lambda: [ZERO])[0]

    def new_by_columns(self, rows: Value, columns: Value, zeroed: bool = False) -> Matrix:
        return Matrix.new(self, F64, columns, rows, zeroed).T

    def copy_by_columns(self, matrix: Matrix) -> Matrix:
        copy = self.new_by_columns(*matrix.shape)
        copy.assign(self, matrix)
        return copy

    def lies_by_columns(self, m: Matrix) -> Value:
        adjacent = self.or_(self.eq(m.row_stride, 1), self.eq(m.rows, 1))
        apart = self.or_(self.le(m.rows, m.column_stride), self.eq(m.columns, 1))
        return self.and_(self.and_(adjacent, apart), self.fits(m.column_stride))

    def fits(self, count: Value) -> Value:
        return self.lt(count, 2 ** (8 * self.integer.size - 1) - 1)

    def suits(self, m: Matrix) -> Value:
        return self.or_(self.lies_by_columns(m), self.lies_by_columns(m.T))

    def suitable(self, m: Matrix) -> Matrix:
        """The matrix itself if BLAS can take it, else a copy."""

        def copy() -> Matrix:
            return Matrix.generate(self, m.element, *m.shape, lambda i, j: self.load(m.at(i, j)))

        return Matrix(*self.branch(self.suits(m), lambda: m, copy))

    def as_stored(self, m: Matrix) -> tuple[Matrix, Value]:
        """A suitable matrix or its transpose, whichever lies by columns, and whether it is the transpose."""
        transposed = self.not_(self.lies_by_columns(m))
        stored = Matrix.select(self, transposed, m.T, m)
        return stored._replace(row_stride=ONE, column_stride=self.max(stored.column_stride, stored.rows)), transposed


def dense(matrix: Matrix) -> Matrix:
    """An output, with what is known of its strides."""
    return matrix._replace(row_stride=matrix.columns, column_stride=ONE)
