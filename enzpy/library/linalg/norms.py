"""Norms of vectors and matrices. Each has derivative 0 where it is 0."""

from __future__ import annotations

import math

from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import convert, static_value
from enzpy.compiler.frontend.values.objects import Object, Scalar
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.errors import CompileError
from enzpy.library.linalg.decompositions import svdvals
from enzpy.library.linalg.products import moved_last
from enzpy.library.linalg.stacks import as_matrices
from enzpy.library.numpy.broadcasting import broadcast
from enzpy.library.numpy.conversion import as_axes, as_flag, as_floats, call

Axes = tuple[int, ...]


def _order(order: Object) -> float | str | None:
    known = order if isinstance(order, str | None) else static_value(order)
    if known is None and order is not None:
        raise CompileError(
            "`ord` must be known when compiling", remedy="write it as a literal, or pass it as `Val(...)`"
        )
    return known


def _root(t: Tracer, total: Object, order: float) -> Object:
    """A total of 0 is moved off the root's kink, and its root multiplied by 0. That needs no branch."""

    def kernel(t: Tracer, x: Scalar) -> Scalar:
        b = t.b
        if order == 2:
            return Scalar(b.emit(ops.NORM, x.ir), x.dtype)
        at_kink = b.cast(b.eq(x.ir, 0.0), x.ir.type) if order > 0 else convert(t, 0, x.dtype)
        return Scalar(b.mul(b.emit(ops.POW, b.add(x.ir, at_kink), 1 / order), b.sub(1.0, at_kink)), x.dtype)

    return broadcast(t, kernel, [total])


def _of_vectors(t: Tracer, x: View, order: float | str | None, axes: Axes) -> Object:
    if isinstance(order, str):
        raise CompileError(f"`ord={order!r}` is for matrices, not vectors")
    if order is None or order == 2:
        return _root(t, call(t, "sum", call(t, "square", x), axis=axes), 2)
    if order == 0:
        return call(t, "sum", call(t, "not_equal", x, 0), axis=axes, dtype=x.dtype)
    sizes = call(t, "absolute", x)
    if math.isinf(order):
        return _extreme(t, sizes, order, axes)
    if order == 1:
        return call(t, "sum", sizes, axis=axes)
    return _root(t, call(t, "sum", call(t, "power", sizes, order), axis=axes), order)


def _extreme(t: Tracer, x: Object, order: float, axis: int | Axes) -> Object:
    return call(t, "max", x, axis=axis, initial=0.0) if order > 0 else call(t, "min", x, axis=axis)


def _of_matrices(t: Tracer, x: View, order: float | str | None, axes: Axes) -> Object:
    if order in (None, "fro", "f"):
        return _of_vectors(t, x, 2, axes)
    x = moved_last(t, x, *axes)
    if order == "nuc":
        return call(t, "sum", _singular_values(t, x), axis=-1)
    if isinstance(order, str | None) or abs(order) not in (1, 2, math.inf):
        raise CompileError(f"`ord={order!r}` is not a norm of matrices", remedy="use 'fro', 'nuc', 1, 2 or `np.inf`")
    if abs(order) == 2:
        return _extreme(t, _singular_values(t, x), order, -1)
    return _extreme(t, call(t, "sum", call(t, "absolute", x), axis=-2 if abs(order) == 1 else -1), order, -1)


def _singular_values(t: Tracer, x: View) -> Object:
    return call(t, "absolute", svdvals(t, x))  # for its derivative of 0 at 0


def _shaped(t: Tracer, result: Object, axes: Axes, keepdims: Object) -> Object:
    return call(t, "expand_dims", result, axes) if as_flag(t, keepdims, "keepdims") else result


@intrinsic("numpy.linalg.norm")
def norm(t: Tracer, x: Object, ord: Object = None, axis: Object = None, keepdims: Object = False) -> Object:
    view, order = as_floats(t, x), _order(ord)
    axes = as_axes(t, axis, view.ndim)
    if len(axes) not in (1, 2) and not (axis is None and order is None):
        raise CompileError(f"a norm is taken over one axis or two, not {len(axes)} of {describe(view)}")
    return _shaped(t, (_of_matrices if len(axes) == 2 else _of_vectors)(t, view, order, axes), axes, keepdims)


@intrinsic("numpy.linalg.vector_norm")
def vector_norm(t: Tracer, x: Object, /, *, axis: Object = None, keepdims: Object = False, ord: Object = 2) -> Object:
    view = as_floats(t, x)
    axes = as_axes(t, axis, view.ndim)
    return _shaped(t, _of_vectors(t, view, _order(ord), axes), axes, keepdims)


@intrinsic("numpy.linalg.matrix_norm")
def matrix_norm(t: Tracer, x: Object, /, *, keepdims: Object = False, ord: Object = "fro") -> Object:
    return norm(t, x, ord, (-2, -1), keepdims)


@intrinsic("numpy.linalg.cond")
def cond(t: Tracer, x: Object, p: Object = None) -> Object:
    order = _order(p)
    if order not in (None, 2, -2):
        raise CompileError(
            f"`cond` is not supported with `p={order!r}`", remedy="multiply the norms of the matrix and its inverse"
        )
    values = svdvals(t, as_matrices(t, x))
    largest, least = call(t, "max", values, axis=-1), call(t, "min", values, axis=-1)
    ratio = call(t, "divide", least, largest) if order == -2 else call(t, "divide", largest, least)
    return broadcast(t, lambda t, r: Scalar(t.b.select(t.b.ne(r.ir, r.ir), math.inf, r.ir), r.dtype), [ratio])
