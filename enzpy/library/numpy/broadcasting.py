"""Broadcasting, and assignment to arrays that may overlap what is assigned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from weakref import WeakKeyDictionary

import numpy as np

from enzpy.compiler.frontend.python.indexing import require_writable
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, convert, integer, stored, type_of
from enzpy.compiler.frontend.values.objects import DType, Object, Scalar, storage
from enzpy.compiler.frontend.values.orders import like_ufunc
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View, require_same_shape, shape_template
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder, Kind
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.nodes import ONE, TRUE, ZERO, Value
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_array, as_operand, as_option, as_shape, shape_of, shaped

Kernel = Callable[..., Object]  # takes the tracer and numbers

# The extents that each broadcast extent was made from. Knowing them, `x * w + x` needs one check and has one shape.
_ORIGINS: WeakKeyDictionary[Builder, dict[Value, frozenset[Value]]] = WeakKeyDictionary()


def _common_size(b: Builder, x: Value, y: Value) -> tuple[Value, Value]:
    """The extent that two broadcast to, and whether they do."""
    origins = _ORIGINS.setdefault(b, {})
    xs, ys = (origins.get(size, frozenset((size,))) for size in (x, y))
    if y is ONE or ys <= xs or b.eq(x, y) is TRUE:
        return (x if x.serial <= y.serial or y is ONE or ys <= xs else y), TRUE
    if x is ONE or xs <= ys:
        return y, TRUE
    fits = b.or_(b.eq(x, y), b.or_(b.eq(x, 1), b.eq(y, 1)))
    for size in sorted((x, y), key=lambda size: size.serial):
        if b.ne(size, 1) is TRUE:
            return size, fits
    sizes = sorted(xs | ys, key=lambda size: size.serial)
    common = b.select(b.eq(reduce(b.min, sizes), 0), 0, reduce(b.max, sizes))
    if common.serial and common not in sizes:
        origins[common] = xs | ys
    return common, fits


def broadcast_shape(b: Builder, shapes: Sequence[Sequence[Value]], failure: Failure | None = None) -> list[Value]:
    rank = max(map(len, shapes), default=0)
    result: list[Value] = [ONE] * rank
    fits: Value = TRUE
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis], fit = _common_size(b, result[axis], size)
            fits = b.and_(fits, fit)
    failure = failure or Failure("ValueError", "operands could not be broadcast together with shapes")
    templates = " ".join(shape_template(len(shape)) for shape in shapes)
    b.check(
        fits,
        Failure(failure.exception, f"{failure.message} {templates}"),
        *(size for shape in shapes for size in shape),
    )
    return result


def require_fit(b: Builder, shape: Sequence[Value], target: Sequence[Value]) -> None:
    """Check that an array of `shape` can be assigned to one of shape `target`."""
    fits: Value = TRUE
    for size, wanted in zip(shape[::-1], (*target[::-1], *[ONE] * len(shape)), strict=False):
        fits = b.and_(fits, b.or_(b.eq(size, wanted), b.eq(size, 1)))
    given, wanted_text = shape_template(len(shape)), shape_template(len(target))
    message = f"could not broadcast input array from shape {given} into shape {wanted_text}"
    b.check(fits, Failure("ValueError", message), *shape, *target)


def read(b: Builder, x: Object, index: Index) -> Object:
    """The element of a number or array that belongs at `index` of a shape that it is known to broadcast to."""
    if not isinstance(x, View):
        return x
    padded = (*[ZERO] * x.ndim, *index)[len(index) :]
    return x.load(b, [b.min(i, b.sub(size, 1)) for i, size in zip(padded, x.shape, strict=True)])


def stretched(b: Builder, view: View, shape: Sequence[Value]) -> View:
    """The view broadcast to a shape that it is known to fit."""
    axes = [Axis(size) for size in shape[: len(shape) - view.ndim]]
    for axis, size in zip(view.axes, shape[len(axes) :], strict=True):
        moves = b.cast(b.or_(b.eq(axis.size, size), b.ne(axis.size, 1)), INT)
        axes.append(Axis(size, tuple((k, b.mul(step, moves)) for k, step in axis.steps if moves.high)))
    return view if tuple(axes) == view.axes else replace(view, axes=tuple(axes), contiguous=False, repeats=True)


def broadcast(t: Tracer, kernel: Kernel, operands: Sequence[Object], dtype: DType | None = None) -> Object:
    """Apply a function of numbers to each element. Without a `dtype`, a trial run finds the result's."""
    b, operands = t.b, [as_operand(t, x) for x in operands]
    if not any(isinstance(x, View) for x in operands):
        result = kernel(t, *operands)
        dtype = type_of(result)[0] if dtype is None else dtype
        return Scalar(convert(t, result, dtype), dtype)
    shape = broadcast_shape(b, [x.shape for x in operands if isinstance(x, View)])
    if dtype is None:
        with b.inside(b.open(Kind.SEALED)):
            samples = [Scalar(Value(storage(x.dtype).loaded), x.dtype) if isinstance(x, View) else x for x in operands]
            dtype = type_of(kernel(t, *samples))[0]
    target = dtype
    result = View.generate(b, dtype, shape, lambda i: convert(t, kernel(t, *(read(b, x, i) for x in operands)), target))
    return like_ufunc(t, result, operands)


def are_apart(b: Builder, first: View, second: View) -> bool:
    """Whether one was allocated after the other came to be. Fusion can prove more, but this much saves it work."""
    older, newer = sorted((first.pointer, second.pointer), key=lambda pointer: pointer.serial)
    made = (stmt for stmt in reversed(b.home(newer).stmts) if newer in stmt.results)
    return older is not newer and any(stmt.op is ops.ALLOC for stmt in made)


def detached(b: Builder, x: Object, target: View) -> Object:
    """The operand as it is now, whatever is then written to `target`. Fusion drops a copy that is not needed."""
    return x.copy(b) if isinstance(x, View) and not are_apart(b, x, target) else x


def assign(t: Tracer, target: View, kernel: Kernel, operands: Sequence[Object]) -> None:
    """`target[...] = kernel(*operands)`, as if all were read before any is written."""
    b = t.b
    require_writable(t, target)
    for x in operands:
        require_fit(b, shape_of(x), target.shape)

    def element(index: Index) -> Value:
        return stored(t, kernel(t, *(read(b, x, index) for x in operands)), target.dtype)

    if any(isinstance(x, View) and x != target and not are_apart(b, x, target) for x in operands):
        ahead = View.generate(b, target.dtype, target.shape, element)
        for_each_index(b, target.shape, lambda index: b.store(target.access(b, index), ahead.load(b, index).ir))
    else:
        for_each_index(b, target.shape, lambda index: b.store(target.access(b, index), element(index)))


def as_target(out: Object, dtype: DType, casting: Object = "same_kind") -> View:
    """An array that is to receive values of `dtype`."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if not isinstance(out, View):
        raise CompileError(f"the output must be an array, but this is {describe(out)}")
    if not np.can_cast(dtype, out.dtype, as_option(casting, "casting", "no", "equiv", "safe", "same_kind", "unsafe")):
        raise CompileError(
            f"cannot put {dtype} values in an array of {out.dtype}",
            remedy=f"make the array one of {dtype}, or convert the values with `astype`",
        )
    return out


def deliver(t: Tracer, result: Object, out: Object) -> Object:
    """A function's result, put in `out` if that is given."""
    if out is None:
        return result
    target = as_target(out, type_of(result)[0])
    if target.ndim != len(shape_of(result)):
        raise CompileError(f"`out` is {describe(target)}, but the result is {describe(result)}")
    require_same_shape(t.b, target, shaped(shape_of(result)), "`out` has shape {}, but the result has shape {}")
    copy_to(t, target, result)
    return target


@intrinsic("numpy.copyto")
def copy_to(t: Tracer, dst: Object, src: Object, casting: Object = "same_kind", where: Object = True) -> None:
    source = as_operand(t, src)
    dtype, weak = type_of(source)
    if weak and isinstance(dst, View) and np.can_cast(dtype, dst.dtype, "same_kind"):
        dtype = dst.dtype
    target = as_target(dst, dtype, casting)
    if where is True:
        assign(t, target, lambda t, x: x, [source])
    else:
        assign_where(t, as_operand(t, where), target, lambda t, x: x, [source])


def assign_where(t: Tracer, mask: Object, target: View, kernel: Kernel, operands: Sequence[Object]) -> None:
    """`assign`, where the mask is true. The other elements keep their derivatives, even in an inactive function."""
    inert = t.inert

    def choose(t: Tracer, picked: Object, old: Object, *operands: Object) -> Scalar:
        with t.setting(inert=inert):
            new = stored(t, kernel(t, *operands), target.dtype)
        return Scalar(t.b.select(as_bool(t, picked), new, convert(t, old, target.dtype)), target.dtype)

    with t.setting(inert=False):
        assign(t, target, choose, [mask, target, *operands])


@intrinsic("numpy.broadcast_to")
def broadcast_to(t: Tracer, array: Object, shape: Object) -> View:
    view, sizes = as_array(t, array), as_shape(t, shape)
    if view.ndim > len(sizes):
        raise CompileError(f"cannot broadcast {describe(view)} to {len(sizes)} dimensions")
    View.check_shape(t.b, sizes)
    require_fit(t.b, view.shape, sizes)
    return replace(stretched(t.b, view, sizes), readonly=True)


@intrinsic("numpy.broadcast_arrays")
def broadcast_arrays(t: Tracer, *args: Object) -> tuple[View, ...]:
    views = [as_array(t, x) for x in args]
    shape = broadcast_shape(t.b, [view.shape for view in views])
    return tuple(replace(stretched(t.b, view, shape), readonly=True) for view in views)


@intrinsic("numpy.broadcast_shapes")
def broadcast_shapes(t: Tracer, *args: Object) -> tuple[Object, ...]:
    return tuple(map(integer, broadcast_shape(t.b, [as_shape(t, shape) for shape in args])))
