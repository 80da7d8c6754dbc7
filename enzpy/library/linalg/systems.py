"""Square systems: solutions, inverses, determinants, powers and Cholesky's factor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index, static_value
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, shape_template
from enzpy.compiler.ir import routines
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import Matrix, System, compute
from enzpy.errors import CompileError
from enzpy.library.linalg.contraction import best_known, resized
from enzpy.library.linalg.products import matmul
from enzpy.library.linalg.stacks import as_column, as_square, for_each_matrix, new_outputs, require_success
from enzpy.library.numpy.conversion import as_array, as_flag

SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))


def regular(b: Builder, matrix: Matrix) -> System:
    system, status = System.factorise(b, matrix)
    require_success(b, status, "Singular matrix")
    return system


def solve_with(t: Tracer, a: View, b: Object, solver: Callable[[Matrix, Matrix], Matrix]) -> Object:
    """Solve square systems for a vector, or for matrices."""
    rhs = as_array(t, b)
    if not rhs.ndim:
        raise CompileError(f"the right-hand side must be a vector or a matrix, but is {describe(rhs)}")
    columns = as_column(rhs) if rhs.ndim == 1 else rhs
    message = f"cannot solve a system of shape {shape_template(a.ndim)} for one of shape {shape_template(rhs.ndim)}"
    t.b.check(t.b.eq(a.shape[-1], columns.shape[-2]), Failure("ValueError", message), *a.shape, *rhs.shape)
    n = best_known(a.shape[-1], columns.shape[-2])
    arrays = resized(a, {a.ndim - 2: n, a.ndim - 1: n}), resized(columns, {columns.ndim - 2: n})
    shape = (n,) if rhs.ndim == 1 else (n, rhs.shape[-1])
    return for_each_matrix(t, arrays, [shape], lambda matrix, right: [solver(matrix, right)])[0]


@intrinsic("numpy.linalg.solve")
def solve(t: Tracer, a: Object, b: Object) -> Object:
    return solve_with(t, as_square(t, a), b, lambda matrix, rhs: regular(t.b, matrix).solve(t.b, rhs))


@intrinsic("numpy.linalg.inv")
def inv(t: Tracer, a: Object) -> Object:
    square = as_square(t, a)
    return for_each_matrix(t, [square], [square.shape[-2:]], lambda matrix: [regular(t.b, matrix).inverse(t.b)])[0]


@intrinsic("numpy.linalg.det")
def det(t: Tracer, a: Object) -> Object:
    return for_each_matrix(t, [as_square(t, a)], [()], lambda m: [System.factorise(t.b, m)[0].determinant(t.b)])[0]


@intrinsic("numpy.linalg.slogdet")
def slogdet(t: Tracer, a: Object) -> Object:
    def one(matrix: Matrix) -> list[Matrix]:
        outputs = new_outputs(t.b, [(), ()])
        compute(t.b, routines.SLOGDET, outputs, [matrix, *System.factorise(t.b, matrix)[0].factors])
        return outputs

    return SlogdetResult(*for_each_matrix(t, [as_square(t, a)], [(), ()], one))


def lower_factor(b: Builder, matrix: Matrix) -> Matrix:
    (lower,) = new_outputs(b, [matrix.shape])
    require_success(b, compute(b, routines.CHOLESKY, [lower], [matrix]), "Matrix is not positive definite")
    return lower


@intrinsic("numpy.linalg.cholesky")
def cholesky(t: Tracer, a: Object, /, *, upper: Object = False) -> Object:
    square, flipped = as_square(t, a), as_flag(t, upper, "upper")

    def one(matrix: Matrix) -> list[Matrix]:
        return [lower_factor(t.b, matrix.T).T if flipped else lower_factor(t.b, matrix)]

    return for_each_matrix(t, [square], [square.shape[-2:]], one)[0]


@intrinsic("numpy.linalg.matrix_power")
def matrix_power(t: Tracer, a: Object, n: Object) -> Object:
    square = as_square(t, a)
    as_index(t, n, "the exponent")
    if (exponent := static_value(n)) is None:
        if not square.is_float:
            failure = Failure("ValueError", "convert a matrix of integers to floats before taking a negative power")
            t.b.check(t.b.le(0, as_index(t, n)), failure)
        return t.call(t.importer.own(_power if square.is_float else _natural_power), square, n)
    if exponent == 0:
        return t.call(t.importer.own(_identity_like), square)
    base = product = square if exponent > 0 else inv(t, square)
    for bit in format(abs(exponent), "b")[1:]:
        product = matmul(t, product, product)
        product = matmul(t, product, base) if bit == "1" else product
    return product


def _identity_like(a: Any) -> Any:
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape).copy()


def _natural_power(a: Any, n: int) -> Any:
    product, square = _identity_like(a), a.copy()
    while n > 0:
        if n % 2:
            product = product @ square
        n //= 2
        if n > 0:
            square = square @ square
    return product


def _power(a: Any, n: int) -> Any:
    return _natural_power(np.linalg.inv(a) if n < 0 else a.copy(), abs(n))
