"""`scipy.linalg`, which is known by its names and never imported.

`overwrite_a` and `overwrite_b` give leave to spoil an argument, which is never taken.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from enzpy.compiler.frontend.python.operators import truth
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, integer, static_value
from enzpy.compiler.frontend.values.objects import FLOAT64, INT64, Object, Unusable
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import routines
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.matrices import Matrix, System, compute
from enzpy.compiler.ir.nodes import ONE
from enzpy.compiler.ir.types import F64, INT
from enzpy.errors import CompileError
from enzpy.library.linalg import decompositions, norms, systems
from enzpy.library.linalg.products import moved_last
from enzpy.library.linalg.stacks import as_square, for_each_matrix, precision
from enzpy.library.numpy.conversion import as_array, as_flag, as_option, as_tuple, call, inexact
from enzpy.library.numpy.signals import vector
from enzpy.markers import stop_gradient

_NOT_FINITE = Failure("ValueError", "array must not contain infs or NaNs")


def _checked(t: Tracer, x: Object, check_finite: Object) -> View:
    view = as_array(t, x)
    if as_flag(t, check_finite, "check_finite"):
        t.b.check(as_bool(t, call(t, "all", call(t, "isfinite", view))), _NOT_FINITE)
    return view


def _square(t: Tracer, a: Object, check_finite: Object) -> View:
    return as_square(t, _checked(t, a, check_finite), "ValueError")


def _is_transposed(trans: Object) -> bool:
    return bool(as_option({0: "N", 1: "T", 2: "C"}.get(static_value(trans), trans), "trans", "N", "T", "C") != "N")


def _pair(t: Tracer, given: Object, kind: str) -> tuple[Object, ...]:
    if isinstance(given, View) or len(pair := as_tuple(t, given)) != 2:
        raise CompileError(f"`{kind}_solve` takes the pair that `{kind}_factor` returns, not {describe(given)}")
    return pair


def _triangular(t: Tracer, matrix: Matrix, lower: bool, unit: bool = False) -> System:
    b, diagonal = t.b, matrix.diagonal(t.b)
    if not unit:
        zeros = diagonal.total(b, lambda i, j: b.cast(b.eq(b.load(diagonal.at(i, j)), 0.0), F64))
        b.check(b.eq(zeros, 0.0), Failure("LinAlgError", "singular matrix: there is a zero on its diagonal"))
    return System.triangular(matrix, lower, unit)


@intrinsic("scipy.linalg.solve_triangular")
def solve_triangular(
    t: Tracer,
    a: Object,
    b: Object,
    trans: Object = 0,
    lower: Object = False,
    unit_diagonal: Object = False,
    overwrite_b: Object = False,
    check_finite: Object = True,
) -> Object:
    transposed, form = _is_transposed(trans), (as_flag(t, lower, "lower"), as_flag(t, unit_diagonal, "unit_diagonal"))

    def solver(matrix: Matrix, rhs: Matrix) -> Matrix:
        system = _triangular(t, matrix, *form)
        return (system.T if transposed else system).solve(t.b, rhs)

    return systems.solve_with(t, _square(t, a, check_finite), _checked(t, b, check_finite), solver)


@intrinsic("scipy.linalg.cholesky")
def cholesky(
    t: Tracer, a: Object, lower: Object = False, overwrite_a: Object = False, check_finite: Object = True
) -> Object:
    return systems.cholesky(t, _square(t, a, check_finite), upper=not as_flag(t, lower, "lower"))


@intrinsic("scipy.linalg.cho_factor")
def cho_factor(
    t: Tracer, a: Object, lower: Object = False, overwrite_a: Object = False, check_finite: Object = True
) -> Object:
    return cholesky(t, a, lower, overwrite_a, check_finite), lower


def _by_factor(t: Tracer, lower: Matrix, rhs: Matrix) -> Matrix:
    system = System.triangular(lower, lower=True)
    return system.T.solve(t.b, system.solve(t.b, rhs))


@intrinsic("scipy.linalg.cho_solve")
def cho_solve(
    t: Tracer, c_and_lower: Object, b: Object, overwrite_b: Object = False, check_finite: Object = True
) -> Object:
    factor, flag = _pair(t, c_and_lower, "cho")
    lower = truth(t, flag)

    def solver(matrix: Matrix, rhs: Matrix) -> Matrix:
        return _by_factor(t, Matrix.select(t.b, lower, matrix, matrix.T), rhs)

    return systems.solve_with(t, _square(t, factor, check_finite), _checked(t, b, check_finite), solver)


def _single(t: Tracer, name: str, a: Object, check_finite: Object) -> View:
    square = _square(t, a, check_finite)
    if square.ndim != 2:
        raise CompileError(f"`{name}` takes one matrix, not a stack", remedy="use a loop, or `np.linalg.solve`")
    return square


@intrinsic("scipy.linalg.lu_factor")
def lu_factor(t: Tracer, a: Object, overwrite_a: Object = False, check_finite: Object = True) -> Object:
    b, square = t.b, _single(t, "lu_factor", a, check_finite)
    swaps = Matrix.new(b, INT, square.shape[0], ONE)

    def factorise(matrix: Matrix) -> list[Matrix]:
        factor = Matrix.new(b, F64, *matrix.shape).T
        compute(b, routines.PLU, [factor, swaps], [matrix])
        return [factor]

    (factor,) = for_each_matrix(t, [square], [square.shape], factorise)
    return factor, as_array(t, View.dense(b, swaps.pointer, INT64, [swaps.rows]), np.dtype(np.int32))


def _row_order(swaps: Any, n: int) -> Any:
    order = np.arange(n)
    for k in range(n):
        order[k], order[swaps[k]] = order[swaps[k]], order[k]
    return order


@intrinsic("scipy.linalg.lu_solve")
def lu_solve(
    t: Tracer,
    lu_and_piv: Object,
    b: Object,
    trans: Object = 0,
    overwrite_b: Object = False,
    check_finite: Object = True,
) -> Object:
    factor, swaps = _pair(t, lu_and_piv, "lu")
    square, rhs = _single(t, "lu_solve", factor, False), _checked(t, b, check_finite)
    if rhs.ndim > 2:
        raise CompileError("`lu_solve` takes a vector or a matrix, not a stack", remedy="use a loop")
    order = t.call(t.importer.own(_row_order), as_array(t, swaps), integer(rhs.shape[0]) if rhs.ndim else 0)
    transposed = _is_transposed(trans)

    def solver(matrix: Matrix, right: Matrix) -> Matrix:
        lower, upper = System.triangular(matrix, lower=True, unit=True), System.triangular(matrix, lower=False)
        first, second = (upper.T, lower.T) if transposed else (lower, upper)
        return second.solve(t.b, first.solve(t.b, right))

    if transposed:
        return call(t, "take", systems.solve_with(t, square, rhs, solver), call(t, "argsort", order), axis=0)
    return systems.solve_with(t, square, call(t, "take", rhs, order, axis=0), solver)


@intrinsic("scipy.linalg.solve")
def solve(
    t: Tracer,
    a: Object,
    b: Object,
    lower: Object = False,
    overwrite_a: Object = False,
    overwrite_b: Object = False,
    check_finite: Object = True,
    assume_a: Object = None,
    transposed: Object = False,
) -> Object:
    spellings = ("general", "symmetric", "hermitian", "positive definite")
    kind = as_option(assume_a, "assume_a", None, *spellings, *(name[:3] for name in spellings))
    kind, below = (kind or "gen")[:3], as_flag(t, lower, "lower")
    square, rhs = _square(t, a, check_finite), _checked(t, b, check_finite)
    if kind == "pos":
        return cho_solve(t, cho_factor(t, square, below, check_finite=False), rhs, check_finite=False)
    if kind != "gen":
        return systems.solve(t, decompositions.mirrored(t, square, below), rhs)
    return systems.solve(t, moved_last(t, square, -1, -2) if as_flag(t, transposed, "transposed") else square, rhs)


@intrinsic("scipy.linalg.inv")
def inv(t: Tracer, a: Object, overwrite_a: Object = False, check_finite: Object = True) -> Object:
    return systems.inv(t, _square(t, a, check_finite))


@intrinsic("scipy.linalg.det")
def det(t: Tracer, a: Object, overwrite_a: Object = False, check_finite: Object = True) -> Object:
    return call(t, "float64", systems.det(t, _square(t, a, check_finite)))


@intrinsic("scipy.linalg.norm")
def norm(
    t: Tracer, a: Object, ord: Object = None, axis: Object = None, keepdims: Object = False, check_finite: Object = True
) -> Object:
    view = _checked(t, a, check_finite)
    is_length = view.ndim == 1 and axis is None and (ord is None or static_value(ord) == 2)
    if is_length and view.is_float and not as_flag(t, keepdims, "keepdims"):
        return t.call(t.importer.own(_length), view, float(np.finfo(view.dtype).tiny))
    return norms.norm(t, view, ord, axis, keepdims)


def _length(x: Any, tiny: float) -> Any:
    """SciPy calls BLAS for this, whose squares neither overflow nor underflow."""
    length = np.linalg.norm(x)
    if not tiny**0.25 < length < tiny**-0.25:
        size = np.max(np.abs(stop_gradient(x)), initial=0.0)
        if 0 < size < math.inf:
            size = np.maximum(size, tiny)
            return size * np.linalg.norm(x / size)
    return length


@intrinsic("scipy.linalg.eigvalsh")
def eigvalsh(
    t: Tracer, a: Object, *, lower: Object = True, overwrite_a: Object = False, check_finite: Object = True
) -> Object:
    return decompositions.eigvalsh(t, _square(t, a, check_finite), "L" if as_flag(t, lower, "lower") else "U")


@intrinsic("scipy.linalg.eigh")
def eigh(
    t: Tracer,
    a: Object,
    *,
    lower: Object = True,
    eigvals_only: Object = False,
    overwrite_a: Object = False,
    check_finite: Object = True,
) -> Object:
    if as_flag(t, eigvals_only, "eigvals_only"):
        return eigvalsh(t, a, lower=lower, check_finite=check_finite)
    triangle = "L" if as_flag(t, lower, "lower") else "U"
    return tuple(decompositions.eigenpairs(t, routines.EIGHR, _square(t, a, check_finite), triangle))


@intrinsic("scipy.linalg.pinv")
def pinv(t: Tracer, a: Object, *, rtol: Object = None, check_finite: Object = True) -> Object:
    return decompositions.pinv(t, _checked(t, a, check_finite), rtol=rtol)


@intrinsic("scipy.linalg.lstsq")
def lstsq(
    t: Tracer,
    a: Object,
    b: Object,
    cond: Object = None,
    overwrite_a: Object = False,
    overwrite_b: Object = False,
    check_finite: Object = True,
) -> Object:
    matrix, rhs = _checked(t, a, check_finite), _checked(t, b, check_finite)
    cutoff = float(np.finfo(precision(matrix, rhs)).eps) if cond is None else cond
    x, _, rank, values = decompositions.lstsq(t, matrix, rhs, cutoff)
    residues = Unusable("the shape of SciPy's residues depends on the rank", "use those of `np.linalg.lstsq`")
    return x, residues, call(t, "int64", rank), values


@intrinsic("scipy.linalg.svd")
def svd(
    t: Tracer,
    a: Object,
    full_matrices: Object = True,
    compute_uv: Object = True,
    overwrite_a: Object = False,
    check_finite: Object = True,
) -> Object:
    result = decompositions.svd(t, _checked(t, a, check_finite), full_matrices, compute_uv)
    return tuple(result) if isinstance(result, tuple) else result


@intrinsic("scipy.linalg.svdvals")
def svdvals(t: Tracer, a: Object, overwrite_a: Object = False, check_finite: Object = True) -> Object:
    return decompositions.svdvals(t, _checked(t, a, check_finite))


@intrinsic("scipy.linalg.qr")
def qr(
    t: Tracer, a: Object, overwrite_a: Object = False, *, mode: Object = "full", check_finite: Object = True
) -> Object:
    thin = as_option(mode, "mode", "full", "economic", "r") == "economic"
    factors = decompositions.qr(t, _checked(t, a, check_finite), "reduced" if thin else "complete")
    return tuple(factors)[mode == "r" :]


@intrinsic("scipy.linalg.block_diag")
def block_diag(t: Tracer, *arrs: Object) -> Object:
    blocks = tuple(call(t, "atleast_2d", x) for x in arrs)
    if not blocks or any(block.ndim != 2 for block in blocks):
        raise CompileError("`block_diag` takes one or more matrices, not stacks")
    return t.call(t.importer.own(_along_diagonal), blocks, np.result_type(*(block.dtype for block in blocks)))


def _along_diagonal(blocks: Any, dtype: Any) -> Any:
    whole = np.zeros((sum(x.shape[0] for x in blocks), sum(x.shape[1] for x in blocks)), dtype)
    row = column = 0
    for block in blocks:
        whole[row : row + block.shape[0], column : column + block.shape[1]] = block
        row, column = row + block.shape[0], column + block.shape[1]
    return whole


@overload("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Any:
    column, row = vector(c), vector(c if r is None else r)
    diagonals = np.concatenate((column[::-1], row[1:]))
    return diagonals[np.arange(len(column) - 1, -1, -1)[:, None] + np.arange(len(row))]


@overload("scipy.linalg.circulant")
def circulant(c: Any) -> Any:
    column = vector(c)
    return column[np.arange(len(column))[:, None] - np.arange(len(column))]


@intrinsic("scipy.linalg.expm")
def expm(t: Tracer, A: Object) -> Object:
    square = as_square(t, A)
    function = t.importer.own(_exponential if square.ndim == 2 else _exponentials)
    exponential = t.call(function, as_array(t, square, FLOAT64))
    return as_array(t, exponential, inexact(square.dtype))


def _exponentials(a: Any) -> Any:
    stack = a.reshape(math.prod(a.shape[:-2]), a.shape[-1], a.shape[-1])
    result = np.empty(stack.shape)
    for k in range(len(stack)):
        result[k] = _exponential(stack[k])
    return result.reshape(a.shape)


def _exponential(a: Any) -> Any:
    """By scaling and squaring. Below a size of 1/2, the Pade approximant of degree 7 is exact to rounding.

    After Al-Mohy and Higham, the size is how fast the powers grow. A badly scaled matrix has a far larger norm.
    """
    sizes = np.abs(stop_gradient(a))
    fourth = np.sum(sizes, 0) @ sizes @ sizes @ sizes
    growth = max(np.max(fourth, initial=0.0) ** 0.25, np.max(fourth @ sizes, initial=0.0) ** 0.2)
    size = min(np.linalg.norm(sizes, 1), growth)
    halvings = math.ceil(math.log2(size)) + 1 if 0.5 < size < math.inf else 0
    x = a * 0.5**halvings
    identity, x2 = np.eye(len(a)), x @ x
    x4 = x2 @ x2
    x6 = x4 @ x2
    odd = x @ (x6 + 1512.0 * x4 + 277200.0 * x2 + 8648640.0 * identity)
    even = 56.0 * x6 + 25200.0 * x4 + 1995840.0 * x2 + 17297280.0 * identity
    result = np.linalg.solve(even - odd, even + odd)
    for _ in range(halvings):
        result = result @ result
    return result
