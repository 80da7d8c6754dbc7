"""Orthogonal decompositions, and what is computed from singular values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from enzpy.compiler.frontend.values.arithmetic import binary
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import convert, integer, static_value
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, Object
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops, routines
from enzpy.compiler.ir.attributes import Failure, MatrixFunction, Options
from enzpy.compiler.ir.matrices import Matrix, compute
from enzpy.compiler.ir.nodes import ONE
from enzpy.compiler.ir.types import F64
from enzpy.errors import CompileError
from enzpy.library.linalg.stacks import (
    Shape,
    as_matrices,
    as_square,
    for_each_matrix,
    new_outputs,
    precision,
    require_success,
)
from enzpy.library.numpy.conversion import as_array, as_flag, as_option, call
from enzpy.markers import stop_gradient

_NO_SVD = "SVD did not converge"
_NEGLIGIBLE = 1e-13  # a singular value, relative to the largest
_NOT_GIVEN = ...

# NumPy does not export the classes of its results.
EighResult, SVDResult, QRResult = (cast(Any, type(f(np.eye(1)))) for f in (np.linalg.eigh, np.linalg.svd, np.linalg.qr))


def _decompose(
    t: Tracer, function: MatrixFunction, a: View, shapes: Sequence[Shape], options: Options, failure: str | None
) -> list[Object]:
    def one(matrix: Matrix) -> list[Matrix]:
        outputs = new_outputs(t.b, shapes)
        status = compute(t.b, function, outputs, [matrix], options._replace(single=a.dtype == FLOAT32))
        if failure:
            require_success(t.b, status, failure)
        return outputs

    return for_each_matrix(t, [a], shapes, one, unrolls=False)


def eigenpairs(t: Tracer, function: MatrixFunction, a: Object, triangle: Object) -> list[Object]:
    square, lower = as_square(t, a), as_option(triangle, "UPLO", "L", "U", "l", "u").upper() == "L"
    shapes = [square.shape[-1:], square.shape[-2:]][: len(function.outputs)]
    return _decompose(t, function, square, shapes, Options(lower), "Eigenvalues did not converge")


@intrinsic("numpy.linalg.eigh")
def eigh(t: Tracer, a: Object, UPLO: Object = "L") -> Object:
    return EighResult(*eigenpairs(t, routines.EIGH, a, UPLO))


@intrinsic("numpy.linalg.eigvalsh")
def eigvalsh(t: Tracer, a: Object, UPLO: Object = "L") -> Object:
    function = routines.EIGH if t.modes else routines.EIGVALSH  # only a derivative needs the vectors
    return eigenpairs(t, function, a, UPLO)[0]


def _as_hermitian(t: Tracer, a: Object, hermitian: Object) -> View:
    """If it is said to be symmetric, only its lower triangle counts."""
    if not as_flag(t, hermitian, "hermitian"):
        return as_matrices(t, a)
    return mirrored(t, as_square(t, a), lower=True)


def mirrored(t: Tracer, a: View, lower: bool) -> View:
    """The symmetric matrices that have one triangle of the given ones."""
    b = t.b
    row, column = (b.max, b.min) if lower else (b.min, b.max)
    return View.generate(b, a.dtype, a.shape, lambda i: a.load(b, (*i[:-2], row(*i[-2:]), column(*i[-2:]))).ir)


@intrinsic("numpy.linalg.svd")
def svd(
    t: Tracer, a: Object, full_matrices: Object = True, compute_uv: Object = True, hermitian: Object = False
) -> Object:
    view, vectors = _as_hermitian(t, a, hermitian), as_flag(t, compute_uv, "compute_uv")
    if vectors and as_flag(t, hermitian, "hermitian"):
        raise CompileError("`hermitian=True` is supported only for singular values", remedy="use `np.linalg.eigh`")
    (m, n), full = view.shape[-2:], as_flag(t, full_matrices, "full_matrices") and vectors
    rank = t.b.min(m, n)
    if not vectors and not t.modes:
        return _decompose(t, routines.SVDVALS, view, [(rank,)], Options(), _NO_SVD)[0]
    shapes = [(m, m if full else rank), (rank,), (n if full else rank, n)]
    result = SVDResult(*_decompose(t, routines.SVD, view, shapes, Options(full=full), _NO_SVD))
    return result if vectors else result.S


@intrinsic("numpy.linalg.svdvals")
def svdvals(t: Tracer, x: Object, /) -> Object:
    return svd(t, x, compute_uv=False)


@intrinsic("numpy.linalg.qr")
def qr(t: Tracer, a: Object, mode: Object = "reduced") -> Object:
    view, full = as_matrices(t, a), as_option(mode, "mode", "reduced", "complete", "r") == "complete"
    m, n = view.shape[-2:]
    width = m if full else t.b.min(m, n)
    result = QRResult(*_decompose(t, routines.QR, view, [(m, width), (width, n)], Options(full=full), None))
    return result.R if mode == "r" else result


def _rounding_error(t: Tracer, a: View, dtype: np.dtype[Any]) -> Object:
    return binary(t, "multiply", integer(t.b.max(*a.shape[-2:])), float(np.finfo(dtype).eps))


def _pseudo_inverse(t: Tracer, a: View, cutoff: Object) -> Object:
    b, least = t.b, t.b.emit(ops.STOP, convert(t, cutoff, FLOAT64))

    def one(matrix: Matrix) -> list[Matrix]:
        wide = b.lt(*matrix.shape)
        tall = Matrix.select(b, wide, matrix.T, matrix)
        (inverse,), relative = new_outputs(b, [tall.T.shape]), Matrix.generate(b, F64, ONE, ONE, lambda i, j: least)
        require_success(b, compute(b, routines.PINV, [inverse], [tall, relative]), _NO_SVD)
        return [Matrix.select(b, wide, inverse.T, inverse)]

    return for_each_matrix(t, [a], [a.shape[:-3:-1]], one, unrolls=False)[0]


def _cut_off(t: Tracer, a: View, cutoff: Object) -> Object:
    """The rule for a pseudo-inverse takes what is dropped to be zero. A cutoff of the user's may drop more."""
    inverse, known = _pseudo_inverse(t, a, cutoff), static_value(cutoff)
    if not t.modes or (known is not None and known <= _NEGLIGIBLE):
        return inverse
    return t.call(t.importer.own(_through_svd_if_truncated), a, inverse, cutoff, _NEGLIGIBLE)


def _through_svd_if_truncated(a: Any, inverse: Any, cutoff: float, negligible: float) -> Any:
    values = np.linalg.svdvals(stop_gradient(a))
    kept = values > cutoff * values[..., :1]
    if np.all(kept | (values <= negligible * values[..., :1])):
        return inverse
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    kept = kept[..., None, :]
    return np.where(kept, vt.mT / s[..., None, :], 0) @ np.where(kept, u, 0).mT


@intrinsic("numpy.linalg.pinv")
def pinv(t: Tracer, a: Object, rcond: Object = None, hermitian: Object = False, *, rtol: Object = _NOT_GIVEN) -> Object:
    view = _as_hermitian(t, a, hermitian)
    if rtol is _NOT_GIVEN:
        return _cut_off(t, view, 1e-15 if rcond is None else rcond)
    if rcond is not None:
        raise CompileError("`rtol` and `rcond` cannot both be given")
    return (
        _pseudo_inverse(t, view, _rounding_error(t, view, precision(view))) if rtol is None else _cut_off(t, view, rtol)
    )


@intrinsic("numpy.linalg.lstsq")
def lstsq(t: Tracer, a: Object, b: Object, rcond: Object = None) -> Object:
    matrix, rhs, ir = as_matrices(t, a), as_array(t, b), t.b
    if matrix.ndim != 2 or rhs.ndim not in (1, 2):
        raise CompileError(
            f"`lstsq` takes one matrix and a vector or matrix, not {describe(matrix)} and {describe(rhs)}"
        )
    failure = Failure("LinAlgError", "Incompatible dimensions: the matrix has {} rows, and the right-hand side {}")
    ir.check(ir.eq(matrix.shape[0], rhs.shape[0]), failure, matrix.shape[0], rhs.shape[0])
    dtype, matrix = precision(matrix, rhs), as_array(t, matrix, FLOAT64)
    cutoff = _rounding_error(t, matrix, FLOAT64) if rcond is None else rcond
    cutoff = t.call(t.importer.own(_as_lapack_reads), cutoff)
    inverse = (_pseudo_inverse if rcond is None else _cut_off)(t, matrix, cutoff)
    # Having no check, the singular values are not computed unless they are used.
    m, n, rank = *matrix.shape, ir.min(*matrix.shape)
    function, shapes = (routines.SVD, [(m, rank), (rank,), (rank, n)]) if t.modes else (routines.SVDVALS, [(rank,)])
    values = _decompose(t, function, matrix, shapes, Options(), None)[len(shapes) // 2]
    x, residuals, found = t.call(t.importer.own(_fit), matrix, as_array(t, rhs, FLOAT64), inverse, values, cutoff)
    return as_array(t, x, dtype), as_array(t, residuals, dtype), found, as_array(t, values, dtype)


def _as_lapack_reads(cutoff: float) -> float:
    return 1.0 * cutoff if 0 < cutoff < 1 else 2.0**-53


def _fit(a: Any, b: Any, inverse: Any, values: Any, cutoff: float) -> Any:
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # this recovers the accuracy that an explicit inverse loses
    rank = np.sum(values > cutoff * values[:1].sum())
    squares = np.atleast_1d(np.sum((b - a @ x) ** 2, axis=0))
    return x, squares[: len(squares) * (rank == a.shape[1] < a.shape[0])], np.int32(rank)


@intrinsic("numpy.polyfit")
def polyfit(t: Tracer, x: Object, y: Object, deg: Object, rcond: Object = None, *, w: Object = None) -> Object:
    points, values = as_array(t, x, FLOAT64), as_array(t, y, FLOAT64)
    if points.ndim != 1:
        raise CompileError(f"`polyfit` takes a vector of points, not {describe(points)}")
    return t.call(t.importer.own(_fit_polynomial), points, values, deg, rcond, w)


def _fit_polynomial(x: Any, y: Any, degree: int, cutoff: float | None, weights: Any) -> Any:
    if degree < 0:
        raise ValueError("expected deg >= 0")
    powers = np.vander(x, degree + 1)
    if weights is not None:
        powers, y = powers * np.asarray(weights)[:, None], (y.T * weights).T
    scale = np.linalg.norm(powers, axis=0)
    return (np.linalg.lstsq(powers / scale, y, len(x) * 2.0**-52 if cutoff is None else cutoff)[0].T / scale).T


@intrinsic("numpy.linalg.matrix_rank")
def matrix_rank(t: Tracer, A: Object, tol: Object = None, hermitian: Object = False, *, rtol: Object = None) -> Object:
    view = as_array(t, A)
    if tol is not None and rtol is not None:
        raise CompileError("`tol` and `rtol` cannot both be given")
    if view.ndim < 2:
        return call(t, "int64", call(t, "any", view))
    values = svd(t, view, compute_uv=False, hermitian=hermitian)
    if tol is None:
        relative = _rounding_error(t, view, values.dtype) if rtol is None else rtol
        tol = call(t, "multiply", call(t, "max", values, axis=-1, initial=0.0), relative)
    return call(t, "sum", call(t, "greater", values, call(t, "expand_dims", tol, -1)), axis=-1)
