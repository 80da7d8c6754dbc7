"""Applies a function of matrices to arrays of them. As in NumPy, the work is done in float64."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, DType, Object, storage
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.matrices import Matrix
from enzpy.compiler.ir.nodes import ONE, Value
from enzpy.compiler.ir.types import F64
from enzpy.errors import CompileError
from enzpy.library.linalg.contraction import best_known, resized, specialise, with_sizes
from enzpy.library.numpy.broadcasting import broadcast_shape
from enzpy.library.numpy.conversion import as_array, scalar_if_0d

Shape = Sequence[Value]  # of one result: a matrix, a vector or a number


def as_matrices(t: Tracer, a: Object) -> View:
    view = as_array(t, a)
    if view.ndim < 2:
        raise CompileError(f"expected a matrix or a stack of them, but this is {describe(view)}")
    return view


def as_square(t: Tracer, a: Object, exception: str = "LinAlgError") -> View:
    view = as_matrices(t, a)
    rows, columns = view.shape[-2:]
    t.b.check(t.b.eq(rows, columns), Failure(exception, "the matrix must be square, but is {} by {}"), rows, columns)
    return resized(view, dict.fromkeys((view.ndim - 2, view.ndim - 1), best_known(rows, columns)))


def as_column(vector: View) -> View:
    return replace(vector, axes=(*vector.axes, Axis(ONE)))


def require_success(b: Builder, status: Value, message: str) -> None:
    b.check(b.eq(status, 0), Failure("LinAlgError", message))


def precision(*arrays: View) -> DType:
    return FLOAT32 if all(x.dtype == FLOAT32 for x in arrays) else FLOAT64


def new_outputs(b: Builder, shapes: Sequence[Shape]) -> list[Matrix]:
    return [Matrix.new(b, F64, rows, columns) for rows, columns, *_ in ((*shape, ONE, ONE) for shape in shapes)]


def for_each_matrix(
    t: Tracer,
    arrays: Sequence[View],
    shapes: Sequence[Shape],
    function: Callable[..., Sequence[Matrix]],
    unrolls: bool = True,
) -> list[Object]:
    """`function` takes a matrix from each array, and returns new ones that have the `shapes`.

    `unrolls` says whether it gains by knowing that the first, which is then square, is small.
    """
    b, dtype = t.b, precision(*arrays)
    stack = broadcast_shape(b, [x.shape[:-2] for x in arrays])
    views = [as_array(t, x, FLOAT64).plain(b) for x in arrays]
    if not stack:
        found = zip(function(*(_matrix_at(b, x, ()) for x in views)), shapes, strict=True)
        return [scalar_if_0d(t, as_array(t, _as_view(b, matrix, shape), dtype)) for matrix, shape in found]
    results = [View.empty(b, dtype, (*stack, *shape)) for shape in shapes]

    def for_all(sizes: Mapping[Value, Value]) -> None:
        def one(index: Index) -> None:
            found = function(*(with_sizes(_matrix_at(b, x, index), sizes) for x in views))
            for result, shape, matrix in zip(results, shapes, found, strict=True):
                _put(b, result, index, _as_view(b, matrix, [sizes.get(size, size) for size in shape]))

        for_each_index(b, stack, one)

    specialise(b, views[0].shape[-1:] if unrolls else (), for_all)
    return list(results)


def _matrix_at(b: Builder, view: View, index: Index) -> Matrix:
    steps = [b.select(b.eq(size, 1), 0, stride) for size, stride in zip(view.shape, view.strides[:-2], strict=False)]
    start = b.dot(index[len(index) - len(steps) :], steps)
    return Matrix(b.offset(view.pointer, start), *view.shape[-2:], *view.strides[-2:])


def _as_view(b: Builder, matrix: Matrix, shape: Shape) -> View:
    if matrix.column_stride is ONE and matrix.row_stride is matrix.columns:
        return View.dense(b, matrix.pointer, FLOAT64, shape)
    return View.strided(matrix.pointer, FLOAT64, shape, (matrix.row_stride, matrix.column_stride)[: len(shape)]).copy(b)


def _put(b: Builder, whole: View, position: Index, part: View) -> None:
    def store(index: Index) -> None:
        b.store(whole.access(b, (*position, *index)), b.cast(part.load(b, index).ir, storage(whole.dtype)))

    for_each_index(b, part.shape, store)
