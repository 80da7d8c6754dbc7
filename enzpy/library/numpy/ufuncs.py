"""NumPy's universal functions. Each is a kernel on numbers, in the types that NumPy itself picks for the operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from enzpy.compiler.frontend.values import arithmetic
from enzpy.compiler.frontend.values.arithmetic import binary, choose
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import NumberType, as_bool, convert, floating, promote, type_of
from enzpy.compiler.frontend.values.objects import BOOL8, FLOAT16, FLOAT32, FLOAT64, DType, Object, Scalar
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Op, Value
from enzpy.errors import CompileError
from enzpy.library.math import CLASSIFIERS, ONE_OPERAND
from enzpy.library.numpy.broadcasting import Kernel, as_target, assign, assign_where, broadcast
from enzpy.library.numpy.conversion import as_dtype, as_operand, shape_of

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_PYTHON_TYPES = {"i": int, "f": float}


@dataclass(frozen=True)
class Ufunc:
    name: str
    kernel: Kernel
    resolve: Callable[[tuple[NumberType, ...]], Sequence[DType]]  # the types of the operands, then of the result

    def typed(self, operands: Sequence[Object]) -> tuple[Kernel, DType]:
        """The kernel for operands of these types, and the type of its result."""
        try:
            *inputs, output = self.resolve(tuple(map(type_of, operands)))
        except TypeError:
            raise CompileError(f"`{self.name}` cannot take {' and '.join(map(describe, operands))}") from None
        if self.name.removeprefix("numpy.") in _COMPARISONS and inputs[0].kind != "f":
            return self.kernel, output  # integers are compared exactly, whatever their types

        def kernel(t: Tracer, *numbers: Object) -> Object:
            pairs = zip(numbers, inputs, strict=True)
            result = self.kernel(t, *(Scalar(convert(t, x, dtype), dtype) for x, dtype in pairs))
            return Scalar(_to_half(t.b, result.ir) if output == FLOAT16 else convert(t, result, output), output)

        return kernel, output

    def apply(self, t: Tracer, args: Sequence[Object], out: Object, where: Object, dtype: Object) -> Object:
        operands = [as_operand(t, x) for x in args]
        if dtype is not None and not as_dtype(t, dtype) == BOOL8 == self.typed(operands)[1]:  # a test is not cast first
            operands = [broadcast(t, lambda t, x: x, [x], as_dtype(t, dtype)) for x in operands]
        kernel, result_type = self.typed(operands)
        if out is None:
            if where is not True:
                raise CompileError("`where` needs `out`, for the elements that it leaves", remedy="use `np.where`")
            if result_type == FLOAT16:
                return replace(broadcast(t, kernel, operands, FLOAT32), dtype=FLOAT16)
            return broadcast(t, kernel, operands, result_type)
        target = as_target(out, result_type)
        if any(len(shape_of(x)) > target.ndim for x in operands):
            raise CompileError(f"the result has more dimensions than its output, which is {describe(target)}")
        if where is True:
            assign(t, target, kernel, operands)
        else:
            assign_where(t, as_operand(t, where), target, kernel, operands)
        return target

    def register(self, operands: int, *names: str) -> None:
        def unary(t: Tracer, x: Object, /, out: Object = None, *, where: Object = True, dtype: Object = None) -> Object:
            return self.apply(t, (x,), out, where, dtype)

        def binary(
            t: Tracer, x1: Object, x2: Object, /, out: Object = None, *, where: Object = True, dtype: Object = None
        ) -> Object:
            return self.apply(t, (x1, x2), out, where, dtype)

        intrinsic(self.name, *names)(unary if operands == 1 else binary)


UFUNCS: dict[str, Ufunc] = {}


@cache
def _numpy_types(function: np.ufunc, types: tuple[NumberType, ...]) -> Sequence[DType]:
    if all(weak for _, weak in types):
        types = tuple((dtype, False) for dtype, _ in types)
    given = tuple(_PYTHON_TYPES.get(dtype.kind, dtype) if weak else dtype for dtype, weak in types)
    resolved = function.resolve_dtypes((*given, None))
    if all(dtype.kind != "f" for dtype, _ in types):  # float32 holds these operands just as well
        resolved = (*(FLOAT32 if dtype == FLOAT16 else dtype for dtype in resolved[:-1]), resolved[-1])
    return [np.dtype(dtype.name) for dtype in resolved]


def _to_half(b: Builder, x: Value) -> Value:
    """The nearest float16."""
    size = b.emit(ops.ABS, x)
    exponent = b.max(b.emit(ops.FLOOR, b.emit(ops.LOG2, size)), -14.0)
    unit = b.emit(ops.EXP2, b.sub(exponent, 10.0))
    return b.select(b.lt(size, 65520.0), b.mul(b.emit(ops.RINT, b.emit(ops.DIV, x, unit)), unit), b.mul(x, math.inf))


def ufunc(name: str, *aliases: str) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        function = getattr(np, name)
        UFUNCS[name] = Ufunc(f"numpy.{name}", kernel, partial(_numpy_types, function))
        UFUNCS[name].register(function.nin, *(f"numpy.{alias}" for alias in aliases))
        return kernel

    return register


def elementwise(name: str, operands: int, kernel: Kernel) -> None:
    """Register another library's universal function of floats."""
    Ufunc(name, kernel, lambda types: [floating(promote(*types))[0]] * (operands + 1)).register(operands)


def _on_ir(*names: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Register a function of the builder and IR values, whose result has the type of its first operand."""

    def register(function: Callable[..., Value]) -> Callable[..., Value]:
        ufunc(*names)(lambda t, *args: Scalar(function(t.b, *(x.ir for x in args)), args[0].dtype))
        return function

    return register


def _emit(op: Op, b: Builder, *args: Value) -> Value:
    return b.emit(op, *args)


def _rounding(op: Op, b: Builder, x: Value) -> Value:
    return b.emit(op, x) if x.type.is_float else x


def _classifier(test: Callable[[Builder, Value], Value], t: Tracer, x: Scalar) -> Scalar:
    return Scalar(test(t.b, x.ir if x.ir.type.is_float else convert(t, 0.0, FLOAT64)), BOOL8)


def _logical(op: Op, t: Tracer, *args: Scalar) -> Scalar:
    return Scalar(t.b.emit(op, *(as_bool(t, arg) for arg in args)), BOOL8)


def _extreme(op: Op, t: Tracer, x: Scalar, y: Scalar) -> Object:
    if x.dtype.kind in "fi":
        return Scalar(t.b.emit(op, x.ir, y.ir), x.dtype)
    return choose(t, as_bool(t, binary(t, "less" if op is ops.MIN else "greater", y, x)), y, x)


def _extreme_ignoring_nan(op: Op, t: Tracer, x: Scalar, y: Scalar) -> Object:
    b = t.b
    return choose(t, b.ne(x.ir, x.ir), y, choose(t, b.ne(y.ir, y.ir), x, _extreme(op, t, x, y)))


def _operator(name: str, t: Tracer, x: Object, y: Object) -> Object:
    if name in ("floor_divide", "remainder"):  # as in NumPy, an integer divided by zero is zero
        return getattr(arithmetic, name)(t, x, y, checked=False)
    return binary(t, name, x, y)


_ALIASES = {
    "divide": ["true_divide"],
    "remainder": ["mod"],
    "power": ["pow"],
    "absolute": ["abs"],
    "invert": ["bitwise_not"],
}
for _name in arithmetic.BINARY:
    ufunc(_name, *_ALIASES.get(_name, ()))(partial(_operator, _name))
for _name, _kernel in arithmetic.UNARY.items():
    ufunc(_name, *_ALIASES.get(_name, ()))(_kernel)
for _op in (*ONE_OPERAND, ops.LOG, ops.ATAN2, ops.HYPOT, ops.COPYSIGN):
    _on_ir(*([f"arc{_op.name[1:]}"] if _op.name[0] == "a" else []), _op.name)(partial(_emit, _op))
for _op in (ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT):
    _on_ir(_op.name, *["fix"] * (_op is ops.TRUNC))(partial(_rounding, _op))
for _name, _test in CLASSIFIERS.items():
    ufunc(_name)(partial(_classifier, _test))
for _op in (ops.AND, ops.OR, ops.XOR, ops.NOT):
    ufunc(f"logical_{_op.name}")(partial(_logical, _op))
for _op in (ops.MIN, ops.MAX):
    ufunc(f"{_op.name}imum")(partial(_extreme, _op))
    ufunc(f"f{_op.name}")(partial(_extreme_ignoring_nan, _op))
_on_ir("fabs")(partial(_emit, ops.ABS))
_on_ir("float_power")(partial(_emit, ops.POW))
_on_ir("deg2rad", "radians")(lambda b, x: b.mul(x, math.pi / 180))
_on_ir("rad2deg", "degrees")(lambda b, x: b.mul(x, 180 / math.pi))
_on_ir("conjugate", "conj")(lambda b, x: x)
ufunc("square")(lambda t, x: binary(t, "multiply", x, x))
ufunc("reciprocal")(lambda t, x: binary(t, "divide", 1.0, x))
ufunc("signbit")(lambda t, x: Scalar(t.b.lt(t.b.emit(ops.COPYSIGN, 1.0, x.ir), 0.0), BOOL8))


@ufunc("fmod")
def fmod(t: Tracer, x: Scalar, y: Scalar) -> Object:
    if x.dtype.kind == "f":
        return Scalar(t.b.emit(ops.FMOD, x.ir, y.ir), x.dtype)
    b, rest = t.b, _operator("remainder", t, x, y)
    opposed = b.emit(ops.XOR, *(as_bool(t, binary(t, "less", z, 0)) for z in (x, y)))
    return choose(t, b.and_(opposed, as_bool(t, rest)), binary(t, "subtract", rest, y), rest)


@ufunc("sign")
def sign(t: Tracer, x: Scalar) -> Scalar:
    b = t.b
    otherwise = b.select(b.ne(x.ir, x.ir), b.emit(ops.STOP, x.ir), 0) if x.ir.type.is_float else convert(t, 0, x.dtype)
    negative = b.select(as_bool(t, binary(t, "less", x, 0)), -1, otherwise)
    return Scalar(b.select(as_bool(t, binary(t, "greater", x, 0)), 1, negative), x.dtype)


@ufunc("heaviside")
def heaviside(t: Tracer, x: Scalar, at_zero: Scalar) -> Object:
    return choose(t, t.b.eq(x.ir, 0.0), at_zero, Scalar(t.b.max(sign(t, x).ir, 0.0), x.dtype))


@_on_ir("logaddexp")
def _logaddexp(b: Builder, x: Value, y: Value) -> Value:
    swap = b.lt(x, y)
    high, low = b.select(swap, y, x), b.select(swap, x, y)
    infinite = b.and_(b.eq(b.emit(ops.ABS, high), math.inf), b.eq(low, low))
    gap = b.select(infinite, -math.inf, b.sub(low, high))
    high = b.select(b.eq(high, -math.inf), b.mul(b.add(x, y), 0.5), high)  # then the two share the derivative
    return b.add(high, b.emit(ops.LOG1P, b.emit(ops.EXP, gap)))


@_on_ir("logaddexp2")
def _logaddexp2(b: Builder, x: Value, y: Value) -> Value:
    return b.mul(_logaddexp(b, b.mul(x, math.log(2)), b.mul(y, math.log(2))), 1 / math.log(2))
