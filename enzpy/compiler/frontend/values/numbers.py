"""Python's and NumPy's numbers: their types, and conversions between them."""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from enzpy.compiler.frontend.values.cases import Case, Form, Home, Tagged, form_of_constant, holder
from enzpy.compiler.frontend.values.cases import NumberType as NumberType
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import (
    BOOL8,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    DType,
    Object,
    Scalar,
    storage,
)
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.fold import typed_literal
from enzpy.compiler.ir.nodes import FALSE, TRUE, Const, Value, literal, zero
from enzpy.compiler.ir.types import BOOL, INT, INT_MAX, INT_MIN, NARROW_RANGES
from enzpy.errors import CompileError

OVERFLOW = Failure("OverflowError", "an integer does not fit in 64 bits")
_PYTHON_TYPES = {bool: BOOL8, int: INT64, float: FLOAT64}


def type_of(x: Object) -> NumberType:
    if isinstance(x, Scalar):
        return x.dtype, x.weak
    if isinstance(x, View):
        return x.dtype, False
    if type(x) not in _PYTHON_TYPES:
        raise CompileError(f"expected a number, but this is {describe(x)}")
    return _PYTHON_TYPES[type(x)], True


def kind_of(x: Object) -> str:
    return type_of(x)[0].kind


@cache
def promote(*types: NumberType) -> NumberType:
    """NumPy's rule: a Python number takes the type of a NumPy one, unless it is of a higher kind."""
    if all(weak for _, weak in types):
        return np.result_type(*(dtype for dtype, _ in types)), True
    return np.result_type(*(dtype.type(0).item() if weak else dtype for dtype, weak in types)), False


def floating(type_: NumberType) -> NumberType:
    """The type in which a function of floats works on this type."""
    dtype, weak = type_
    return (dtype if dtype.kind == "f" else FLOAT32 if dtype.itemsize == 2 else FLOAT64), weak


def number(ir: Value, dtype: DType, weak: bool = False) -> Object:
    """A value for the IR. A Python number that is known is that number itself."""
    return ir.value if weak and isinstance(ir, Const) else Scalar(ir, dtype, weak)


def integer(ir: Value) -> Object:
    return number(ir, INT64, weak=True)


def boolean(ir: Value) -> Object:
    return number(ir, BOOL8, weak=True)


def static_value(x: Object) -> Object:
    """The Python number that `x` is known to be, else None."""
    if isinstance(x, Scalar) and not isinstance(x, Tagged):
        known = literal(x.ir)
        return known % 2**64 if known is not None and x.dtype == UINT64 else known
    return x if type(x) in _PYTHON_TYPES else None


def wrap(b: Builder, ir: Value, dtype: DType) -> Value:
    """An integer reduced to the range of a narrower type."""
    low, high = NARROW_RANGES.get(storage(dtype), (INT_MIN, INT_MAX))
    if low <= ir.low and ir.high <= high:
        return ir
    return b.add(b.emit(ops.AND, b.emit(ops.WRAPPING_SUB, ir, low), high - low), low)


def convert(t: Tracer, x: Object, dtype: DType) -> Value:
    """The IR of a number as another type, as `astype` would give it."""
    b, target = t.b, storage(dtype).loaded
    if isinstance(x, View) and x.ndim == 0:
        x = x.load(b, ())
    source, weak = type_of(x)
    t.seen_float32 |= dtype == FLOAT32
    if isinstance(x, Tagged):
        return _convert_cases(t, x, dtype)
    if not isinstance(x, Scalar):
        # Tracing goes on after these checks, since this may be in the middle of a loop over an array.
        if target is INT and not (x == x and abs(x) < 2**64 and _fits(int(x), dtype, t.in_kernel)):
            b.check(FALSE, Failure("OverflowError", f"Python's {x} is out of bounds for {dtype}"))
            x = 0
        if target.is_float and abs(x) >= 2**1024 and isinstance(x, int):
            b.check(FALSE, Failure("OverflowError", "int too large to convert to float"))
            x = 0
        return typed_literal(target, x)
    if source == UINT64 and target.is_float:
        halved = b.emit(ops.OR, b.emit(ops.UNSIGNED_SHIFT_RIGHT, x.ir, 1), b.emit(ops.AND, x.ir, 1))
        return b.select(b.lt(x.ir, 0), b.mul(b.cast(halved, target), 2.0), b.cast(x.ir, target))
    if dtype == UINT64 and source.kind == "f":
        high = b.emit(ops.XOR, b.cast(b.sub(x.ir, 2.0**63), INT), INT_MIN)
        return b.select(b.lt(x.ir, 2.0**63), b.cast(x.ir, INT), high)
    ir = b.cast(x.ir, target)
    if target is INT and weak and source == INT64 and not t.in_kernel:
        limits = np.iinfo(dtype)
        fits = b.and_(b.le(int(limits.min), ir), b.le(ir, min(int(limits.max), INT_MAX)))
        b.check(fits, Failure("OverflowError", f"Python integer {{}} out of bounds for {dtype}"), ir)
    return wrap(b, ir, dtype) if target is INT else ir


def _convert_cases(t: Tracer, x: Tagged, dtype: DType) -> Value:
    b, ir = t.b, narrowed(t, holder(x), dtype)
    for case in x.cases:
        if case.form.is_held or (dtype == x.dtype and dtype.kind == "f" and case.form.home is Home.OWN):
            continue
        value = value_of(t, x, case)
        if dtype.kind in "iu":  # it may not fit
            (own,) = b.branch(case.when, partial(lambda x: [convert(t, x, dtype)], value), lambda: [zero(INT)])
        else:
            own = convert(t, value, dtype)
        ir = b.select(case.when, own, ir)
    return ir


def narrowed(t: Tracer, x: Object, dtype: DType) -> Value:
    """As `convert`, but an int that does not fit wraps."""
    if isinstance(x, Tagged):
        ir = narrowed(t, holder(x), dtype)
        for case in x.cases if dtype != x.dtype else ():
            ir = ir if case.form.is_held else t.b.select(case.when, narrowed(t, value_of(t, x, case), dtype), ir)
        return ir
    if isinstance(x, int) and dtype.kind in "iu":
        x = Scalar(typed_literal(INT, (x - INT_MIN) % 2**64 + INT_MIN), INT64)
    return convert(t, Scalar(x.ir, x.dtype) if isinstance(x, Scalar) else x, dtype)


def cases_of(x: Object) -> tuple[Case, ...]:
    """The types that a number may have. A plain one has one."""
    if isinstance(x, Tagged):
        return x.cases
    type_, known = type_of(x), static_value(x)
    return (Case(Form(*type_, Home.HELD) if known is None else form_of_constant(type_, known, type_[0]), TRUE),)


def constant_of(form: Form) -> Object:
    value: Object = form.constant
    if form.weak:
        return value
    bits = value - 2**64 if form.dtype == UINT64 and value > INT_MAX else value
    return Scalar(typed_literal(storage(form.dtype).loaded, bits), form.dtype)


def value_of(t: Tracer, x: Object, case: Case) -> Object:
    """The plain number that `x` is in one of its cases."""
    form = case.form
    if not isinstance(x, Tagged):
        return x
    # A constant that tied in `max` has a share of the other's derivative, which is in the holder.
    if form.constant is not None and not (t.modes and form.is_held and form.dtype.kind == "f"):
        return constant_of(form)
    return Scalar(case.ir or narrowed(t, holder(x), form.dtype), *form.type)


def own_value(t: Tracer, x: Object, form: Form, when: Value) -> Value:
    """The IR of a case that is not held."""
    if isinstance(x, int) and form.type == (INT64, True) and not _fits(x, INT64, t.in_kernel):
        t.b.check(t.b.not_(when), OVERFLOW)
    return narrowed(t, x, form.dtype)


def told_apart(t: Tracer, type_: NumberType) -> NumberType:
    """Python's floats differ from NumPy's only beside a float32, and in a kernel its ints wrap as NumPy's do."""
    matters = t.seen_float32 or t.hints.asks_types
    alike = (type_[0] == FLOAT64 and not matters) or (type_[0] == INT64 and t.in_kernel)
    return (type_[0], False) if alike else type_


def _fits(value: int, dtype: DType, wraps: bool) -> bool:
    return wraps or np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def as_ir(t: Tracer, x: Object) -> Value:
    return x.ir if isinstance(x, Scalar) else convert(t, x, type_of(x)[0])


def as_bool(t: Tracer, x: Object) -> Value:
    if isinstance(x, Tagged):
        return convert(t, x, BOOL8)
    return t.b.cast(x.ir, BOOL) if isinstance(x, Scalar) else typed_literal(BOOL, x)


def as_index(t: Tracer, x: Object, purpose: str = "an index") -> Value:
    if isinstance(x, View) and x.ndim == 0:
        x = x.load(t.b, ())
    if not isinstance(x, Scalar | int) or kind_of(x) == "f":
        raise CompileError(
            f"{purpose} must be an integer, but this is {describe(x)}",
            remedy="convert it with `int(...)`, and divide integers with `//`"
            if isinstance(x, Scalar | float)
            else None,
        )
    if isinstance(x, Scalar) and x.dtype == UINT64:
        return t.b.select(t.b.lt(x.ir, 0), INT_MAX, x.ir)
    return convert(t, x, INT64)


def static_int(t: Tracer, x: Object, purpose: str) -> int:
    """An integer that must be known while compiling."""
    known = literal(as_index(t, x, purpose))
    if known is None:
        raise CompileError(
            f"{purpose} must be known when compiling",
            remedy="write it as a literal or a global, or pass it as `Val(...)`",
        )
    return int(known)


def stored(t: Tracer, x: Object, dtype: DType) -> Value:
    """A number made ready for an array's element."""
    ir = convert(t, x, dtype)
    return t.b.emit(ops.STOP, ir) if t.inert and ir.type.is_float else ir
