"""The `math` module. Its functions give NaN or infinity where Python's would raise, as NumPy's do."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from enzpy.compiler.frontend.values.arithmetic import binary, to_python_int
from enzpy.compiler.frontend.values.numbers import boolean, convert, number, promote, type_of
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, Object
from enzpy.compiler.frontend.values.registry import intrinsic, overload, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Op, Value
from enzpy.markers import stop_gradient

ONE_OPERAND = (
    *(ops.SQRT, ops.CBRT, ops.EXP, ops.EXP2, ops.EXPM1, ops.LOG2, ops.LOG10, ops.LOG1P, ops.SIN, ops.COS, ops.TAN),
    *(ops.ASIN, ops.ACOS, ops.ATAN, ops.SINH, ops.COSH, ops.TANH, ops.ASINH, ops.ACOSH, ops.ATANH),
)
CLASSIFIERS: dict[str, Callable[[Builder, Value], Value]] = {
    "isnan": lambda b, x: b.ne(x, x),
    "isinf": lambda b, x: b.eq(b.emit(ops.ABS, x), math.inf),
    "isfinite": lambda b, x: b.lt(b.emit(ops.ABS, x), math.inf),
}


def apply(op: Op, t: Tracer, *args: Object) -> Object:
    """In double precision, but in a kernel float32 stays float32, as it does in Numba's."""
    single = t.in_kernel and promote(*map(type_of, args))[0] == FLOAT32
    dtype = FLOAT32 if single else FLOAT64
    return number(t.b.emit(op, *(convert(t, arg, dtype) for arg in args)), dtype, weak=not single)


def _register(name: str, op: Op, operands: int) -> None:
    one, two = lambda t, x, /: apply(op, t, x), lambda t, x, y, /: apply(op, t, x, y)
    intrinsic(f"math.{name}")(one if operands == 1 else two)


for _op in (*ONE_OPERAND, ops.ERF, ops.ERFC, ops.LGAMMA):
    _register(_op.name, _op, 1)
for _op in (ops.POW, ops.ATAN2, ops.FMOD, ops.COPYSIGN):
    _register(_op.name, _op, 2)
_register("fabs", ops.ABS, 1)
_register("gamma", ops.TGAMMA, 1)


def _to_integer(rounding: Op, t: Tracer, x: Object, /) -> Object:
    return to_python_int(t, x, rounding)


def _classify(test: Callable[[Builder, Value], Value], t: Tracer, x: Object, /) -> Object:
    return boolean(test(t.b, convert(t, x, FLOAT64)))


for _op in (ops.FLOOR, ops.CEIL, ops.TRUNC):
    intrinsic(f"math.{_op.name}")(partial(_to_integer, _op))
for _name, _test in CLASSIFIERS.items():
    intrinsic(f"math.{_name}")(partial(_classify, _test))


@intrinsic("math.log")
def log(t: Tracer, x: Object, base: Object = None, /) -> Object:
    natural = apply(ops.LOG, t, x)
    return natural if base is None else binary(t, "divide", natural, apply(ops.LOG, t, base))


_hypot = primitive(lambda t, x, y: apply(ops.HYPOT, t, x, y))
_root = primitive(lambda t, x: apply(ops.NORM, t, x))
_with_slope = primitive(lambda t, x, y: apply(ops.WITH_SLOPE, t, x, y))
_as_float = primitive(lambda t, x: apply(ops.MUL, t, x, 1.0))


def _length(coordinates: Object) -> Object:
    """One root, since a chain of them has a kink wherever the first coordinates are 0."""
    size, total = 1.0, sum(x * x for x in coordinates)
    if not (1e-30 < total < 1e30 or all(x == 0 for x in coordinates)):
        size = 1e-300  # the squares may have overflowed or underflowed
        for x in coordinates:
            size = max(size, abs(stop_gradient(x)))
        total = _with_slope(size, total * math.nan) if size == math.inf else sum((x / size) ** 2 for x in coordinates)
    return size * _root(total)  # outside the branch, so that its square is seen to be smooth


@overload("math.hypot")
def hypot(*coordinates: Object) -> Object:
    return _hypot(*coordinates) if len(coordinates) == 2 else _length([_as_float(x) for x in coordinates])


@overload("math.radians")
def radians(x: float, /) -> float:
    return float(x) * (math.pi / 180.0)


@overload("math.degrees")
def degrees(x: float, /) -> float:
    return float(x) * (180.0 / math.pi)


@overload("math.dist")
def dist(p: Object, q: Object, /) -> Object:
    return _length([float(a) - float(b) for a, b in zip(p, q, strict=True)])


def _two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def _add_exactly(parts: list[float], count: int, term: float) -> int:
    """Shewchuk's expansion: the first `count` parts ascend and share no bits. Returns their new count."""
    kept = 0
    for k in range(count):
        term, error = _two_sum(term, parts[k])
        if error != 0:
            parts[kept] = error
            kept += 1
    if kept == len(parts):
        parts.append(term)
    parts[kept] = term
    return kept + 1


def _rounded(parts: list[float], count: int) -> float:
    total = error = 0.0
    while count > 0 and error == 0:
        count -= 1
        total, error = _two_sum(total, parts[count])
    # What looks like a tie between two floats is broken by the parts that remain.
    if count > 0 and (error < 0) == (parts[count - 1] < 0) and (total + 2 * error) - total == 2 * error:
        total += 2 * error
    return total


@overload("math.fsum")
def fsum(iterable: Object, /) -> float:
    """Exact. Two floats hold most sums, and what they cannot hold goes into a list."""
    plain = total = lost = 0.0
    parts, count = [0.0], 0
    for item in iterable:
        plain += float(item)
        total, error = _two_sum(total, stop_gradient(float(item)))
        lost, error = _two_sum(lost, error)
        if abs(error) > 0:
            count = _add_exactly(parts, count, error)
    if math.isfinite(total):
        total = _rounded(parts, _add_exactly(parts, _add_exactly(parts, count, lost), total)) if count else total + lost
    return float(_with_slope(total, plain))


@overload("math.sumprod")
def sumprod(p: Object, q: Object, /) -> Object:
    return sum(a * b for a, b in zip(p, q, strict=True))


@overload("math.modf")
def modf(x: float, /) -> tuple[float, float]:
    fraction = math.copysign(0.0, x) if math.isinf(x) else math.fmod(x, 1.0)
    return fraction, math.copysign(float(x) - fraction, x)


@overload("math.ldexp")
def ldexp(x: float, i: int, /) -> float:
    i = max(-3000, min(int(i), 3000))  # so that each third of it gives a float
    return float(x) * math.exp2(i - 2 * (i // 3)) * math.exp2(i // 3) * math.exp2(i // 3)


@overload("math.isclose")
def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = float(a), float(b)
    gap = abs(a - b)
    return a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@overload("math.factorial")
def factorial(n: int, /) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    product = 1
    for factor in range(2, int(n) + 1):
        product *= factor
    return product


@overload("math.comb")
def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError("comb() needs integers that are not negative")
    ways = int(k <= n)
    for taken in range(min(int(k), int(n) - int(k))):
        common = math.gcd(ways, taken + 1)
        ways = ways // common * ((int(n) - taken) // ((taken + 1) // common))
    return ways


@overload("math.gcd")
def gcd(*integers: int) -> int:
    common = 0
    for integer in integers:
        other = abs(int(integer))
        while other:
            common, other = other, common % other
    return common


@overload("math.isqrt")
def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(n))
    return root - 1 if root > 0 and root > int(n) // root else root
