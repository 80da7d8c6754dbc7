"""NumPy's products of two arrays, and the trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np

from enzpy.compiler.frontend.values.arithmetic import binary
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import convert, static_int
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, shape_template
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.nodes import TRUE, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.library.linalg.contraction import Labelled, Labels, best_known, contract, resized
from enzpy.library.numpy.broadcasting import broadcast_shape, deliver, read
from enzpy.library.numpy.conversion import as_array, as_axes, as_axis, as_tuple, call, scalar_if_0d


def _product(t: Tracer, name: str, x: Labelled, y: Labelled, output: Labels) -> View:
    """Axes that are summed over must be equal in length. Those with integer labels are broadcast."""
    b, extents = t.b, dict[Hashable, Value]()
    for z in (x, y):
        extents.update(zip(z.labels, z.view.shape, strict=True))
    aligned: Value = TRUE
    for label in (label for label in x.labels if label in y.labels and label not in output):
        sizes = [z.view.shape[z.labels.index(label)] for z in (x, y)]
        aligned, extents[label] = b.and_(aligned, b.eq(*sizes)), best_known(*sizes)
    shapes = " and ".join(shape_template(z.view.ndim) for z in (x, y))
    b.check(aligned, Failure("ValueError", f"{name}: shapes {shapes} are not aligned"), *x.view.shape, *y.view.shape)
    stacks = [[size for size, k in zip(z.view.shape, z.labels, strict=True) if isinstance(k, int)] for z in (x, y)]
    common = broadcast_shape(b, stacks)
    extents.update(zip(_stack_labels(len(common)), common, strict=True))
    operands = [
        z._replace(view=resized(z.view, {k: extents[label] for k, label in enumerate(z.labels) if label not in output}))
        for z in (x, y)
    ]
    return contract(t, operands, output, extents)


def _stack_labels(count: int) -> Labels:
    return tuple(range(-count, 0))


def _stacked(t: Tracer, name: str, x: View, y: View, signature: Sequence[str], out: Object) -> Object:
    """A generalised ufunc. `signature` has the letters of the last axes of each operand, and of the result."""
    operands = []
    for view, core in zip((x, y), signature, strict=False):
        if view.ndim < len(core):
            raise CompileError(f"`{name}` needs at least {len(core)} dimensions, but was given {describe(view)}")
        operands.append(Labelled(view, (*_stack_labels(view.ndim - len(core)), *core)))
    depth = max(view.ndim - len(core) for view, core in zip((x, y), signature, strict=False))
    result = _product(t, name, operands[0], operands[1], (*_stack_labels(depth), *signature[2]))
    return deliver(t, scalar_if_0d(t, result), out)


@intrinsic("numpy.matmul", "numpy.linalg.matmul")
def matmul(t: Tracer, x1: Object, x2: Object, /, out: Object = None) -> Object:
    x, y = as_array(t, x1), as_array(t, x2)
    row, column = "i" * (x.ndim > 1), "j" * (y.ndim > 1)
    return _stacked(t, "matmul", x, y, (f"{row}k", f"k{column}", row + column), out)


@intrinsic("numpy.matvec")
def matvec(t: Tracer, x1: Object, x2: Object, /, out: Object = None) -> Object:
    return _stacked(t, "matvec", as_array(t, x1), as_array(t, x2), ("ik", "k", "i"), out)


@intrinsic("numpy.vecmat")
def vecmat(t: Tracer, x1: Object, x2: Object, /, out: Object = None) -> Object:
    return _stacked(t, "vecmat", as_array(t, x1), as_array(t, x2), ("k", "kj", "j"), out)


def moved_last(t: Tracer, view: View, *axes: Object) -> View:
    last = as_axes(t, axes, view.ndim)
    order = (*(k for k in range(view.ndim) if k not in last), *last)
    return Labelled(view, tuple(range(view.ndim))).arranged(order)


@intrinsic("numpy.vecdot", "numpy.linalg.vecdot")
def vecdot(t: Tracer, x1: Object, x2: Object, /, out: Object = None, *, axis: Object = -1) -> Object:
    x, y = (moved_last(t, as_array(t, z), axis) for z in (x1, x2))
    return _stacked(t, "vecdot", x, y, ("k", "k", ""), out)


def _over_axes(t: Tracer, name: str, x: View, y: View, x_axes: Sequence[int], y_axes: Sequence[int]) -> View:
    def labels(side: str, view: View, summed: Sequence[int]) -> Labels:
        return tuple(f"k{summed.index(k)}" if k in summed else f"{side}{k}" for k in range(view.ndim))

    left, right = Labelled(x, labels("x", x, x_axes)), Labelled(y, labels("y", y, y_axes))
    output = tuple(label for label in (*left.labels, *right.labels) if not str(label).startswith("k"))
    return _product(t, name, left, right, output)


@intrinsic("numpy.dot", "ndarray.dot")
def dot(t: Tracer, a: Object, b: Object, out: Object = None) -> Object:
    x, y = as_array(t, a), as_array(t, b)
    axes = ([x.ndim - 1], [max(y.ndim - 2, 0)]) if x.ndim and y.ndim else ([], [])
    return deliver(t, scalar_if_0d(t, _over_axes(t, "dot", x, y, *axes)), out)


@intrinsic("numpy.inner")
def inner(t: Tracer, a: Object, b: Object, /) -> Object:
    x, y = as_array(t, a), as_array(t, b)
    axes = ([x.ndim - 1], [y.ndim - 1]) if x.ndim and y.ndim else ([], [])
    return scalar_if_0d(t, _over_axes(t, "inner", x, y, *axes))


def _flat(t: Tracer, a: Object) -> View:
    view = as_array(t, a)
    return view if view.ndim == 1 else as_array(t, call(t, "ravel", view))


@intrinsic("numpy.vdot")
def vdot(t: Tracer, a: Object, b: Object, /) -> Object:
    return dot(t, _flat(t, a), _flat(t, b))


@intrinsic("numpy.outer", "numpy.linalg.outer")
def outer(t: Tracer, a: Object, b: Object, out: Object = None) -> Object:
    return deliver(t, _over_axes(t, "outer", _flat(t, a), _flat(t, b), [], []), out)


@intrinsic("numpy.tensordot", "numpy.linalg.tensordot")
def tensordot(t: Tracer, a: Object, b: Object, axes: Object = 2) -> View:
    x, y, given = as_array(t, a), as_array(t, b), as_tuple(t, axes)
    if len(given) == 1:
        count = static_int(t, given[0], "the number of axes")
        given = (tuple(range(-count, 0)), tuple(range(count)))
    x_axes, y_axes = as_axes(t, given[0], x.ndim), as_axes(t, given[1], y.ndim)
    if len(given) != 2 or len(x_axes) != len(y_axes):
        raise CompileError("`axes` must be a number, or a pair that names as many axes of one array as of the other")
    return _over_axes(t, "tensordot", x, y, x_axes, y_axes)


@intrinsic("numpy.kron")
def kron(t: Tracer, a: Object, b: Object) -> Object:
    x, y = as_array(t, a), as_array(t, b)
    rank = max(x.ndim, y.ndim)
    left, right = (Labelled(z, tuple((k, side) for k in range(-z.ndim, 0))) for side, z in enumerate((x, y)))
    order = tuple(label for k in range(-rank, 0) for label in ((k, 0), (k, 1)) if label in left.labels + right.labels)
    whole = _product(t, "kron", left, right, order)
    sizes = dict(zip(order, whole.shape, strict=True))
    shape = [t.b.product([sizes[k, side] for side in (0, 1) if (k, side) in sizes]) for k in range(-rank, 0)]
    return scalar_if_0d(t, View.dense(t.b, whole.pointer, whole.dtype, shape))


@intrinsic("numpy.linalg.multi_dot")
def multi_dot(t: Tracer, arrays: Object, *, out: Object = None) -> Object:
    factors = [as_array(t, x) for x in as_tuple(t, arrays)]
    if len(factors) < 2:
        raise CompileError("`multi_dot` needs at least two arrays")
    if factors[-1].ndim == 1:
        return deliver(t, reduce(lambda product, x: dot(t, x, product), factors[::-1]), out)
    return deliver(t, reduce(lambda product, x: dot(t, product, x), factors), out)


@intrinsic("numpy.cross")
def cross(
    t: Tracer, a: Object, b: Object, axisa: Object = -1, axisb: Object = -1, axisc: Object = -1, axis: Object = None
) -> View:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis, axis, axis)
    ir, x, y = t.b, moved_last(t, as_array(t, a), axisa), moved_last(t, as_array(t, b), axisb)
    failure = Failure("ValueError", "the cross product needs vectors of 3 elements, but these have {} and {}")
    ir.check(ir.and_(ir.eq(x.shape[-1], 3), ir.eq(y.shape[-1], 3)), failure, x.shape[-1], y.shape[-1])
    dtype, shape = np.result_type(x.dtype, y.dtype), broadcast_shape(ir, [x.shape[:-1], y.shape[:-1]])
    place, three = as_axis(t, axisc, len(shape) + 1), const(INT, 3)
    result = View.empty(ir, dtype, [*shape[:place], three, *shape[place:]])

    def vector(index: Index) -> None:
        u, v = ([read(ir, resized(z, {z.ndim - 1: three}), (*index, const(INT, k))) for k in range(3)] for z in (x, y))
        for k in range(3):
            first, second = (binary(t, "multiply", u[k - i], v[k - j]) for i, j in ((2, 1), (1, 2)))
            access = result.access(ir, (*index[:place], const(INT, k), *index[place:]))
            ir.store(access, convert(t, binary(t, "subtract", first, second), dtype))

    for_each_index(ir, shape, vector)
    return result


@intrinsic("numpy.trace", "ndarray.trace")
def trace(
    t: Tracer,
    a: Object,
    offset: Object = 0,
    axis1: Object = 0,
    axis2: Object = 1,
    dtype: Object = None,
    out: Object = None,
) -> Object:
    return call(t, "sum", call(t, "diagonal", a, offset, axis1, axis2), axis=-1, dtype=dtype, out=out)


intrinsic("numpy.linalg.cross")(lambda t, x1, x2, /, *, axis=-1: cross(t, x1, x2, axis=axis))
intrinsic("numpy.linalg.trace")(lambda t, x, /, *, offset=0, dtype=None: trace(t, x, offset, -2, -1, dtype))
intrinsic("numpy.linalg.diagonal")(lambda t, x, /, *, offset=0: call(t, "diagonal", x, offset, -2, -1))
intrinsic("numpy.linalg.matrix_transpose")(lambda t, x, /: moved_last(t, as_array(t, x), -1, -2))
