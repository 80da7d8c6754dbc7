"""NumPy's universal functions. Each is a function of numbers, which `broadcast` applies to arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from enzpy.compiler.frontend import arithmetic
from enzpy.compiler.frontend.arithmetic import binary, choose, float_function
from enzpy.compiler.frontend.indexing import require_writable
from enzpy.compiler.frontend.numbers import as_bool, convert, floating, kind_of, number, promote, stored, type_of
from enzpy.compiler.frontend.registry import intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import BOOL8, Object, Scalar, is_number, storage
from enzpy.compiler.frontend.views import Axis, View, shape_template
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder, Kind
from enzpy.compiler.ir.nodes import ONE, Failure, Value
from enzpy.compiler.ir.ops import Op
from enzpy.errors import CompileError
from enzpy.library.creation import as_array
from enzpy.library.math import CLASSIFIERS, ONE_OPERAND

Kernel = Callable[..., Object]  # takes the tracer and numbers


def broadcast_shape(b: Builder, shapes: Sequence[Sequence[Value]]) -> list[Value]:
    rank = max(map(len, shapes))
    message = "operands could not be broadcast together with shapes " + " ".join(shape_template(len(s)) for s in shapes)
    result: list[Value] = [ONE] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            fits = b.or_(b.eq(size, result[axis]), b.or_(b.eq(size, 1), b.eq(result[axis], 1)))
            b.check(fits, Failure("ValueError", message), *(size for shape in shapes for size in shape))
            result[axis] = (
                size
                if result[axis] is ONE
                else b.select(b.eq(size, 1), result[axis], size)
                if size is not ONE
                else result[axis]
            )
    return result


def stretched(b: Builder, view: View, shape: Sequence[Value]) -> View:
    """The view broadcast to a shape that it is known to fit."""
    axes = [Axis(size) for size in shape[: len(shape) - view.ndim]]
    for axis, size in zip(view.axes, shape[len(axes) :], strict=True):
        moves = b.or_(b.eq(axis.size, size), b.ne(axis.size, 1))
        axes.append(Axis(size, tuple((k, b.select(moves, step, 0)) for k, step in axis.steps)))
    return replace(view, axes=tuple(axes), contiguous=False)


def broadcast(t: Tracer, kernel: Kernel, operands: Sequence[Object]) -> Object:
    b = t.b
    operands = [x if is_number(x) else as_array(t, x) for x in operands]
    operands = [x.load(b, ()) if isinstance(x, View) and not x.ndim else x for x in operands]
    views = [x for x in operands if isinstance(x, View)]
    if not views:
        result = kernel(t, *operands)
        dtype = type_of(result)[0]
        return Scalar(convert(t, result, dtype), dtype)
    shape = broadcast_shape(b, [view.shape for view in views])
    with b.inside(b.open(Kind.SEALED)):  # a trial, for the result's type
        dtype = type_of(
            kernel(
                t, *(Scalar(Value(storage(x.dtype).loaded), x.dtype) if isinstance(x, View) else x for x in operands)
            )
        )[0]
    operands = [stretched(b, x, shape) if isinstance(x, View) else x for x in operands]

    def element(index: Sequence[Value]) -> Value:
        return convert(t, kernel(t, *(x.load(b, index) if isinstance(x, View) else x for x in operands)), dtype)

    return View.generate(b, dtype, shape, element)


@intrinsic("numpy.copyto")
def copy_to(t: Tracer, dst: Object, src: Object, casting: Object = "same_kind") -> None:
    b, source = t.b, as_array(t, src, dst.dtype if is_number(src) and casting == "unsafe" else None)
    require_writable(t, dst)
    if not np.can_cast(source.dtype, dst.dtype, casting):
        raise CompileError(
            f"cannot put {source.dtype} values in an array of {dst.dtype}", remedy="convert them with `astype`"
        )
    message = f"could not broadcast input array from shape {shape_template(source.ndim)} into shape {shape_template(dst.ndim)}"
    for size, wanted in zip(source.shape[::-1], (*dst.shape[::-1], *[ONE] * source.ndim), strict=False):
        b.check(b.or_(b.eq(size, wanted), b.eq(size, 1)), Failure("ValueError", message), *source.shape, *dst.shape)
    source = replace(source, axes=source.axes[max(source.ndim - dst.ndim, 0) :]).snapshot(b, against=dst)
    source = stretched(b, source, dst.shape)
    b.nest(dst.shape, lambda index: b.store(dst.access(b, index), stored(t, source.load(b, index), dst.dtype)))


def ufunc(operands: int, *names: str) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        def apply(t: Tracer, *args: Object, out: Object = None) -> Object:
            if not operands <= len(args) <= operands + (out is None):
                raise CompileError(f"`numpy.{names[0]}` takes {operands} operands, but was given {len(args)}")
            out = args[operands] if len(args) > operands else out
            result = broadcast(t, kernel, args[:operands])
            if out is None:
                return result
            copy_to(t, out, result)
            return out

        intrinsic(*(f"numpy.{name}" for name in names))(apply)
        return kernel

    return register


def _strong(t: Tracer, x: Object) -> Scalar:
    return Scalar(convert(t, x, type_of(x)[0]), type_of(x)[0])


def _operator(name: str, t: Tracer, x: Object, y: Object) -> Object:
    x = _strong(t, x) if type_of(x)[1] and type_of(y)[1] else x
    if name in ("floor_divide", "remainder"):  # as in NumPy, an integer divided by zero is zero
        return getattr(arithmetic, name)(t, x, y, checked=False)
    return binary(t, name, x, y)


def _of_floats(op: Op, t: Tracer, *args: Object) -> Object:
    return float_function(t, op, *args)


def _rounding(op: Op, t: Tracer, x: Object) -> Object:
    return float_function(t, op, x) if kind_of(x) == "f" or op is ops.RINT else x


def _classifier(test: Callable[[Builder, Value], Value], t: Tracer, x: Object) -> Object:
    return Scalar(test(t.b, convert(t, x, floating(type_of(x))[0])), BOOL8)


def _logical(op: Op, t: Tracer, *args: Object) -> Object:
    return Scalar(t.b.emit(op, *(as_bool(t, arg) for arg in args)), BOOL8)


def _extreme(op: Op, t: Tracer, x: Object, y: Object) -> Object:
    dtype, weak = promote(type_of(x), type_of(y))
    if dtype.kind == "f" or dtype.kind == "i":
        return number(t.b.emit(op, convert(t, x, dtype), convert(t, y, dtype)), dtype, weak)
    return choose(t, as_bool(t, binary(t, "less" if op is ops.MIN else "greater", y, x)), y, x)


for _name in arithmetic.BINARY:
    ufunc(2, _name)(partial(_operator, _name))
for _name, _kernel in arithmetic.UNARY.items():
    ufunc(1, _name)(lambda t, x, kernel=_kernel: kernel(t, _strong(t, x)))
for _op in (*ONE_OPERAND, ops.LOG):
    ufunc(1, "arc" + _op.name[1:] if _op.name[0] == "a" else _op.name)(partial(_of_floats, _op))
for _name, _op in (("arctan2", ops.ATAN2), ("hypot", ops.HYPOT), ("copysign", ops.COPYSIGN), ("fmod", ops.FMOD)):
    ufunc(2, _name)(partial(_of_floats, _op))
for _op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT):
    ufunc(1, _op.name)(partial(_rounding, _op))
for _name, _test in CLASSIFIERS.items():
    ufunc(1, _name)(partial(_classifier, _test))
for _op in (ops.AND, ops.OR, ops.XOR, ops.NOT):
    ufunc(1 if _op is ops.NOT else 2, f"logical_{_op.name}")(partial(_logical, _op))
ufunc(1, "fabs")(partial(_of_floats, ops.ABS))
minimum, maximum = ufunc(2, "minimum")(partial(_extreme, ops.MIN)), ufunc(2, "maximum")(partial(_extreme, ops.MAX))
ufunc(1, "square")(lambda t, x: _operator("multiply", t, x, x))
ufunc(1, "reciprocal")(lambda t, x: Scalar(convert(t, binary(t, "divide", 1.0, x), type_of(x)[0]), type_of(x)[0]))
ufunc(1, "deg2rad", "radians")(lambda t, x: binary(t, "multiply", x, math.pi / 180))
ufunc(1, "rad2deg", "degrees")(lambda t, x: binary(t, "multiply", x, 180 / math.pi))


@ufunc(1, "sign")
def sign(t: Tracer, x: Object) -> Object:
    b, x = t.b, _strong(t, x)
    otherwise = b.select(b.ne(x.ir, x.ir), b.emit(ops.STOP, x.ir), 0) if x.ir.type.is_float else convert(t, 0, x.dtype)
    negative = b.select(as_bool(t, binary(t, "less", x, 0)), -1, otherwise)
    return Scalar(b.select(as_bool(t, binary(t, "greater", x, 0)), 1, negative), x.dtype)


@ufunc(2, "logaddexp")
def logaddexp(t: Tracer, x: Object, y: Object) -> Object:
    b, (dtype, _) = t.b, floating(promote(type_of(x), type_of(y)))
    a, c = convert(t, x, dtype), convert(t, y, dtype)
    swap = b.lt(a, c)
    high, low = b.select(swap, c, a), b.select(swap, a, c)
    gap = b.select(b.eq(b.emit(ops.ABS, high), math.inf), -math.inf, b.sub(low, high))
    return Scalar(b.add(high, b.emit(ops.LOG1P, b.emit(ops.EXP, gap))), dtype)


@intrinsic("numpy.where")
def where(t: Tracer, condition: Object, x: Object, y: Object, /) -> Object:
    return broadcast(
        t,
        lambda t, c, x, y: choose(t, as_bool(t, c), _strong(t, x) if type_of(y)[1] and type_of(x)[1] else x, y),
        (condition, x, y),
    )


@intrinsic("numpy.clip", "ndarray.clip")
def clip(t: Tracer, a: Object, a_min: Object = None, a_max: Object = None) -> Object:
    for limit, kernel in ((a_min, maximum), (a_max, minimum)):
        a = a if limit is None else broadcast(t, kernel, (a, limit))
    return a
