"""Ops on whole matrices. Their operands are matrices, outputs first, each spelled as five values: see `Matrix`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from enzpy.compiler.ir import ops, routines
from enzpy.compiler.ir.attributes import MatrixFunction, Multiplication, Options, Product, Routine
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import sum_type
from enzpy.compiler.ir.nodes import ONE, Access, Op, Stmt, Value, zero
from enzpy.compiler.ir.types import F64, INT, Type

# (c, x, y): `c += x @ y`, in any order, where `c` overlaps neither.
MATMUL = Op("matmul", reads=True, writes=True, cost=1000, attributes=Multiplication)
# (*outputs, *inputs) -> status: fills new, dense matrices of float64 with a function of `routines.py`.
# The status is 0 unless there is no answer.
LINALG = Op("linalg", reads=True, writes=True, cost=1000, attributes=Routine)
MATRIX_OPS = frozenset((MATMUL, LINALG))

_WIDTH = 5
Element = Callable[[Value, Value], Value]


class Matrix(NamedTuple):
    """Strides are in elements and may be anything, zero included. A vector is one column."""

    pointer: Value
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value

    @staticmethod
    def new(b: Builder, element: Type, rows: Value, columns: Value, zeroed: bool = True) -> Matrix:
        return Matrix(b.alloc(element, b.mul(rows, columns), zeroed), rows, columns, columns, ONE)

    @staticmethod
    def generate(b: Builder, element: Type, rows: Value, columns: Value, value: Element) -> Matrix:
        made = Matrix.new(b, element, rows, columns, zeroed=False)
        made.fill(b, value)
        return made

    @staticmethod
    def identity(b: Builder, size: Value) -> Matrix:
        return Matrix.generate(b, F64, size, size, lambda i, j: b.cast(b.eq(i, j), F64))

    @staticmethod
    def select(b: Builder, condition: Value, one: Matrix, other: Matrix) -> Matrix:
        return Matrix(*(b.select(condition, x, y) for x, y in zip(one, other, strict=True)))

    @property
    def T(self) -> Matrix:
        return Matrix(self.pointer, self.columns, self.rows, self.column_stride, self.row_stride)

    @property
    def shape(self) -> tuple[Value, Value]:
        return self.rows, self.columns

    @property
    def element(self) -> Type:
        return self.pointer.type.pointee

    @property
    def runs_by_columns(self) -> bool:
        """Whether that is known when compiling."""
        return self.row_stride is ONE and self.column_stride is not ONE

    def at(self, row: Value, column: Value) -> Access:
        return Access(self.pointer, (row, column), (self.row_stride, self.column_stride))

    def through(self, pointer: Value) -> Matrix:
        return self._replace(pointer=pointer)

    def first_columns(self, count: Value) -> Matrix:
        return self._replace(columns=count)

    def later_columns(self, b: Builder, start: Value) -> Matrix:
        first = b.offset(self.pointer, b.mul(start, self.column_stride))
        return self._replace(pointer=first, columns=b.sub(self.columns, start))

    def diagonal(self, b: Builder) -> Matrix:
        return Matrix(self.pointer, b.min(*self.shape), ONE, b.add(self.row_stride, self.column_stride), ONE)

    def each(self, b: Builder, body: Callable[[Value, Value], object]) -> None:
        """Loop over its rows and columns, in the order of its memory as far as that is known."""
        if self.runs_by_columns or self.columns is ONE:
            b.nest(self.T.shape, lambda index: body(*index[::-1]))
        else:
            b.nest(self.shape, lambda index: body(*index))

    def fill(self, b: Builder, value: Element) -> None:
        self.each(b, lambda i, j: b.store(self.at(i, j), value(i, j)))

    def assign(self, b: Builder, source: Matrix) -> None:
        self.fill(b, lambda i, j: b.load(source.at(i, j)))

    def swap_rows(self, b: Builder, one: Value, other: Value) -> None:
        def swap(index: Sequence[Value]) -> None:
            places = self.at(one, index[0]), self.at(other, index[0])
            for place, value in zip(places, [b.load(place) for place in places[::-1]], strict=True):
                b.store(place, value)

        b.branch(b.ne(one, other), lambda: b.nest([self.columns], swap))

    def total(self, b: Builder, term: Element) -> Value:
        """The sum of a float over its rows and columns."""

        def add_row(i: Value, so_far: Sequence[Value]) -> Sequence[Value]:
            return b.loop(self.columns, so_far, lambda j, state: [b.add(state[0], term(i, j))])

        return b.loop(self.rows, [zero(self.element)], add_row)[0]

    def is_finite(self, b: Builder) -> Value:
        return b.eq(self.total(b, lambda i, j: b.mul(b.load(self.at(i, j)), 0.0)), 0.0)


def operands_of(stmt: Stmt) -> list[Matrix]:
    return matrices_in(stmt.args)


def matrices_in(values: Sequence[Value]) -> list[Matrix]:
    return [Matrix(*values[start : start + _WIDTH]) for start in range(0, len(values), _WIDTH)]


def spelled(matrices: Iterable[Matrix]) -> list[Value]:
    return [value for matrix in matrices for value in matrix]


def output_count(stmt: Stmt) -> int:
    return len(stmt.attrs.writes or ())


def matmul(b: Builder, c: Matrix, x: Matrix, y: Matrix, product: Product = Product()) -> None:  # noqa: B008
    attrs = Multiplication(product, reads=(0, _WIDTH, 2 * _WIDTH), writes=(0,))
    b.add_stmt(MATMUL, spelled((c, x, y)), attrs=attrs)


def multiply(b: Builder, x: Matrix, y: Matrix) -> Matrix:
    c = Matrix.new(b, x.element, x.rows, y.columns)
    matmul(b, c, x, y)
    return c


def compute(
    b: Builder,
    function: MatrixFunction,
    outputs: Sequence[Matrix],
    inputs: Sequence[Matrix],
    options: Options = Options(),  # noqa: B008
) -> Value:
    """Emit `linalg`, and return its status. The outputs must be new and zeroed, for their tangents are added up."""
    assert (len(outputs), len(inputs)) == (len(function.outputs), len(function.inputs)), function
    positions = tuple(range(0, _WIDTH * (len(outputs) + len(inputs)), _WIDTH))
    attrs = Routine(function, options, positions[len(outputs) :], positions[: len(outputs)])
    return b.add_stmt(LINALG, spelled((*outputs, *inputs)), (Value(INT, "status"),), attrs=attrs)[0]


@dataclass(frozen=True)
class System:
    """A square matrix that is ready for solving: a triangular one, or any other with its factor and swaps."""

    matrix: Matrix
    options: Options
    factors: tuple[Matrix, ...] = ()

    @staticmethod
    def triangular(matrix: Matrix, lower: bool, unit: bool = False) -> System:
        return System(matrix, Options(lower, unit))

    @staticmethod
    def factorise(b: Builder, matrix: Matrix) -> tuple[System, Value]:
        """The system, and a status that is 0 unless it is singular."""
        factors = Matrix.new(b, F64, *matrix.shape, zeroed=False).T, Matrix.new(b, INT, matrix.rows, ONE, zeroed=False)
        return System(matrix, Options(), factors), compute(b, routines.LU, factors, [matrix])

    @property
    def T(self) -> System:
        if self.factors:
            return replace(self, options=self.options._replace(transposed=not self.options.transposed))
        return System.triangular(self.matrix.T, not self.options.lower, self.options.unit)

    def solve(self, b: Builder, rhs: Matrix, absorbing: bool = False) -> Matrix:
        x, options = Matrix.new(b, F64, *rhs.shape), self.options._replace(absorbing=absorbing)
        compute(
            b, routines.SOLVE if self.factors else routines.SUBSTITUTE, [x], [rhs, self.matrix, *self.factors], options
        )
        return x

    def inverse(self, b: Builder) -> Matrix:
        return self.solve(b, Matrix.identity(b, self.matrix.rows))

    def determinant(self, b: Builder) -> Matrix:
        det = Matrix.new(b, F64, ONE, ONE)
        compute(b, routines.DET, [det], [self.matrix, *self.factors])
        return det


def product_element(b: Builder, x: Matrix, y: Matrix, product: Product, i: Value, j: Value) -> Value:
    """What `matmul` adds to one element, by a plain loop. If a factor absorbs, this is not to be differentiated."""

    def step(k: Value, state: Sequence[Value]) -> list[Value]:
        factors = b.load(x.at(i, k)), b.load(y.at(k, j))
        term = b.mul(*factors)
        for factor, absorbs in zip(factors, product.absorbing, strict=True):
            term = b.select(b.eq(factor, 0.0), 0.0, term) if absorbs else term
        return [b.emit(ops.SUB if product.negated else ops.ADD, state[0], b.cast(term, state[0].type))]

    return b.cast(b.loop(x.columns, [zero(sum_type(x.element, [x.columns]))], step)[0], x.element)


def matmul_as_loops(b: Builder, c: Matrix, x: Matrix, y: Matrix, product: Product) -> None:
    b.nest(c.shape, lambda index: b.accumulate(c.at(*index), product_element(b, x, y, product, *index)))
