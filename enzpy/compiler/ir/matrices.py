"""Ops on whole matrices. Their operands are matrices, each spelled as five values: see `Matrix`.

The attributes `reads`, `writes` and `sources` list the positions of pointers. Derivatives flow only from `sources`.
What `solve` and `derive` write, and the factors that they read, must never be written again: the reverse sweep reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, Access, Stmt, Value, zero
from enzpy.compiler.ir.ops import Op
from enzpy.compiler.ir.types import Type

# (c, x, y): `c += x @ y`, where `c` overlaps neither. Attribute `product`: see `Product`.
MATMUL = Op("matmul", reads=True, writes=True, cost=1000)
# (x, rhs, matrix, factor, pivots): fills the new, dense `x` with the solution. Attribute `form`: see `Form`.
SOLVE = Op("solve", reads=True, writes=True, cost=1000)
# (*outputs, matrix, *helpers): does nothing, but says that the outputs, which were computed with no derivative, are
# the function of the matrix that attribute `function` names.
DERIVE = Op("derive", reads=True, writes=True, cost=0)
# Calls the Fortran routine that attribute `name` gives. Numbers go by reference, and a result is its `info`.
# Attribute `letters` counts the characters among them.
FORTRAN = Op("fortran", reads=True, writes=True, cost=1000)
DIFFERENTIABLE = frozenset((MATMUL, SOLVE, DERIVE))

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
        b.nest(made.shape, lambda index: b.store(made.at(*index), value(*index)))
        return made

    @property
    def T(self) -> Matrix:
        return Matrix(self.pointer, self.columns, self.rows, self.column_stride, self.row_stride)

    @property
    def shape(self) -> tuple[Value, Value]:
        return self.rows, self.columns

    @property
    def element(self) -> Type:
        return self.pointer.type.pointee

    def at(self, row: Value, column: Value) -> Access:
        return Access(self.pointer, (row, column), (self.row_stride, self.column_stride))

    def through(self, pointer: Value) -> Matrix:
        return self._replace(pointer=pointer)

    def copy(self, b: Builder) -> Matrix:
        """A dense copy that runs the same way in memory, as far as is known."""
        if self.row_stride is ONE and self.column_stride is not ONE:
            return self.T.copy(b).T
        return Matrix.generate(b, self.element, *self.shape, lambda i, j: b.load(self.at(i, j)))


class Product(NamedTuple):
    negated: bool = False  # it is subtracted
    absorbing: tuple[bool, bool] = (False, False)  # whether a zero in each factor wins over infinity and NaN


class Form(NamedTuple):
    """What kind of system is solved. Only the named triangle of a triangular one is read."""

    kind: str  # "lower", "upper", or "lu" for a general matrix with LAPACK's factors and pivots
    unit: bool = False  # a triangle's diagonal is taken to be ones
    transposed: bool = False  # for "lu": the factors are given transposed


@dataclass(frozen=True)
class System:
    """A square matrix that is ready for solving. A triangular one stands in for its own factor and pivots."""

    form: Form
    matrix: Matrix
    factor: Matrix
    pivots: Matrix

    @staticmethod
    def triangular(matrix: Matrix, lower: bool, unit: bool = False) -> System:
        return System(Form("lower" if lower else "upper", unit), matrix, matrix, matrix)

    @property
    def T(self) -> System:
        if self.form.kind != "lu":
            return System.triangular(self.matrix.T, self.form.kind == "upper", self.form.unit)
        form = self.form._replace(transposed=not self.form.transposed)
        return replace(self, form=form, matrix=self.matrix.T, factor=self.factor.T)


def matrices_in(values: Sequence[Value]) -> list[Matrix]:
    return [Matrix(*values[start : start + _WIDTH]) for start in range(0, len(values), _WIDTH)]


def spelled(matrices: Iterable[Matrix]) -> list[Value]:
    return [value for matrix in matrices for value in matrix]


def _add(b: Builder, op: Op, operands: Sequence[Matrix], outputs: int, sources: int, **attrs: Any) -> None:
    positions = tuple(range(0, _WIDTH * len(operands), _WIDTH))
    attrs |= {"reads": positions, "writes": positions[:outputs], "sources": positions[outputs : outputs + sources]}
    b.add_stmt(op, spelled(operands), attrs=attrs)


def matmul(b: Builder, c: Matrix, x: Matrix, y: Matrix, product: Product = Product()) -> None:  # noqa: B008
    _add(b, MATMUL, (c, x, y), 1, 2, product=product, absorbs=any(product.absorbing))


def solve(b: Builder, system: System, rhs: Matrix) -> Matrix:
    x = Matrix.new(b, rhs.element, *rhs.shape)
    _add(b, SOLVE, (x, rhs, system.matrix, system.factor, system.pivots), 1, 2, form=system.form)
    return x


def derive(b: Builder, function: str, outputs: Sequence[Matrix], matrix: Matrix, *helpers: Matrix) -> None:
    _add(b, DERIVE, (*outputs, matrix, *helpers), len(outputs), 1, function=function)


def product_element(b: Builder, x: Matrix, y: Matrix, product: Product, i: Value, j: Value) -> Value:
    """What `matmul` adds to one element, by a plain loop."""

    def step(k: Value, state: Sequence[Value]) -> list[Value]:
        factors = b.load(x.at(i, k)), b.load(y.at(k, j))
        term = b.mul(*factors)
        for factor, absorbs in zip(factors, product.absorbing, strict=True):
            term = b.select(b.eq(factor, 0.0), 0.0, term) if absorbs else term
        return [b.emit(ops.SUB if product.negated else ops.ADD, state[0], term)]

    return b.loop(x.columns, [zero(x.element)], step)[0]


def matmul_as_loops(b: Builder, c: Matrix, x: Matrix, y: Matrix, product: Product) -> None:
    b.nest(c.shape, lambda index: b.accumulate(c.at(*index), product_element(b, x, y, product, *index)))


def operands_of(stmt: Stmt) -> list[Matrix]:
    return matrices_in(stmt.args)
