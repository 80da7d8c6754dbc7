"""Functions of single elements that are not ufuncs."""

from __future__ import annotations

import numpy as np

from enzpy.compiler.frontend.python.iteration import generated
from enzpy.compiler.frontend.values.arithmetic import choose
from enzpy.compiler.frontend.values.numbers import as_bool, as_index, cases_of, integer, promote, type_of
from enzpy.compiler.frontend.values.objects import INT64, Known, Object, Partial, Scalar, ZeroDimensional, is_number
from enzpy.compiler.frontend.values.orders import like_ufunc
from enzpy.compiler.frontend.values.pandas_series import unlabelled
from enzpy.compiler.frontend.values.registry import intrinsic, overload, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ZERO, Value
from enzpy.compiler.ir.types import INT_MAX
from enzpy.errors import CompileError
from enzpy.library.numpy.broadcasting import broadcast, broadcast_shape, deliver, stretched
from enzpy.library.numpy.conversion import as_array, as_dtype, as_operand, as_tuple, call
from enzpy.library.numpy.shapes import densified, flat


@intrinsic("numpy.where")
def where(t: Tracer, condition: Object, x: Object = None, y: Object = None, /) -> Object:
    if x is None and y is None:
        return call(t, "nonzero", condition)
    operands = [as_operand(t, operand) for operand in (condition, x, y)]
    dtype = promote(*map(type_of, operands[1:]))[0]
    result = broadcast(t, lambda t, c, x, y: choose(t, as_bool(t, c), x, y), operands, dtype)
    if isinstance(result, View) or t.in_library or t.in_kernel:
        return result
    if t.hints.zero_dimensional:
        return as_array(t, result)
    return ZeroDimensional(result.ir, result.dtype, makers=frozenset([t.b.span]))


def _within_range(t: Tracer, extreme: str, limit: Object, a: Object) -> Object:
    """A Python int that no element of a narrow type can pass is no limit, and is no error either."""
    if not isinstance(a, View | Scalar) or a.dtype.kind not in "iu" or not is_number(limit):
        return limit
    if type_of(limit) != (INT64, True):
        return limit
    bounds, value = np.iinfo(a.dtype), as_index(t, limit)
    return integer(t.b.max(value, bounds.min) if extreme == "maximum" else t.b.min(value, min(bounds.max, INT_MAX)))


@intrinsic("numpy.clip", "ndarray.clip")
def clip(
    t: Tracer,
    a: Object,
    a_min: Object = None,
    a_max: Object = None,
    out: Object = None,
    *,
    min: Object = None,
    max: Object = None,
) -> Object:
    result = a
    for name, limits in (("maximum", (a_min, min)), ("minimum", (a_max, max))):
        given = [limit for limit in limits if limit is not None]
        if len(given) > 1:
            raise CompileError("a limit of `clip` is given twice")
        result = call(t, name, result, _within_range(t, name, given[0], a)) if given else result
    return deliver(t, call(t, "positive", a) if result is a else result, out)


@overload("numpy.round", "numpy.around", "ndarray.round")
def round(a: Object, decimals: int = 0) -> Object:
    x = np.asarray(a)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return (np.rint(x / scale) * scale).astype(x.dtype)
    return np.rint(x * scale) / scale if x.dtype.kind == "f" else np.positive(x)


@overload("numpy.divmod")
def divmod(x1: Object, x2: Object, /) -> Object:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@overload("numpy.modf")
def modf(x: Object, /) -> Object:
    y = _as_float(x)
    return np.where(np.isinf(y), np.copysign(0.0, y), np.fmod(y, 1.0)), np.trunc(y)


@primitive
def _as_float(t: Tracer, x: Object) -> Object:
    """In the type that a ufunc of floats would work in."""
    operand = as_operand(t, x)
    return call(t, "astype", operand, np.result_type(type_of(operand)[0], np.float16), copy=False)


@overload("numpy.sinc")
def sinc(x: Object) -> Object:
    y = np.multiply(np.pi, x)
    small = y * y  # the series keeps every derivative right at and near zero
    series = 1 - small / 6 * (1 - small / 20 * (1 - small / 42 * (1 - small / 72 * (1 - small / 110))))
    return np.where(small < 0.01, series, np.sin(y) / y)


@overload("numpy.isposinf")
def isposinf(x: Object) -> Object:
    return np.equal(x, np.inf)


@overload("numpy.isneginf")
def isneginf(x: Object) -> Object:
    return np.equal(x, -np.inf)


@overload("numpy.nan_to_num")
def nan_to_num(x: Object, *, nan: float = 0.0, posinf: Object = None, neginf: Object = None) -> Object:
    a = np.asarray(x)
    if a.dtype.kind != "f":
        return np.positive(a)
    high = np.finfo(a.dtype).max if posinf is None else posinf
    low = np.finfo(a.dtype).min if neginf is None else neginf
    return np.where(np.isnan(a), nan, np.where(a == np.inf, high, np.where(a == -np.inf, low, a))).astype(a.dtype)


@overload("numpy.isclose")
def isclose(a: Object, b: Object, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Object:
    y = np.multiply(b, 1.0)
    near = (np.abs(np.subtract(a, y)) <= atol + rtol * np.abs(y)) & np.isfinite(y)
    return near | np.equal(a, y) | (np.isnan(a) & np.isnan(y) & equal_nan)


@overload("numpy.allclose")
def allclose(a: Object, b: Object, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@overload("numpy.array_equal")
def array_equal(a1: Object, a2: Object) -> bool:
    return np.shape(a1) == np.shape(a2) and bool(np.all(np.equal(a1, a2)))


@overload("numpy.select")
def select(condlist: Object, choicelist: Object, default: Object = 0) -> Object:
    if len(condlist) != len(choicelist):
        raise ValueError("list of cases must be same length as list of conditions")
    result = default
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        result = np.where(condition, choice, result)
    return result


@overload("numpy.piecewise")
def piecewise(x: Object, condlist: Object, funclist: Object) -> Object:
    a = np.asarray(x)
    result, unmatched = np.zeros_like(a), np.ones(a.shape, dtype=bool)
    conditions = [np.asarray(condition) for condition in condlist]
    for condition in conditions:
        unmatched &= ~condition
    if len(funclist) == len(conditions) + 1:
        conditions.append(unmatched)
    for condition, piece in zip(conditions, funclist, strict=True):
        result[condition] = piece(a[condition]) if callable(piece) else piece
    return result


@intrinsic("numpy.vectorize")
def vectorize(t: Tracer, pyfunc: Object, otypes: Object = None) -> Partial:
    """Given an empty `otypes`, as for Numba's functions, the type is that of all the results together."""
    dtypes = () if otypes is None else as_tuple(t, otypes)
    if len(dtypes) > 1:
        raise CompileError("a vectorized function can have only one result")
    return Partial(primitive(_each_element), (pyfunc, as_dtype(t, dtypes[0]) if dtypes else None, otypes is None))


def _each_element(t: Tracer, function: Object, dtype: Object, by_first: bool, /, *args: Object) -> Object:
    """In order, since the function may have effects. As in NumPy, it is given Python's numbers."""
    b, operands = t.b, [as_array(t, unlabelled(x)) for x in args]
    shape = broadcast_shape(b, [x.shape for x in operands])
    lines = [flat(b, stretched(b, x, shape)) for x in operands]

    def result_at(k: Value) -> Object:
        return t.call(function, *(t.call(Known("ndarray.item"), line.load(b, [k])) for line in lines))

    if by_first:
        b.check(
            b.ne(b.product(shape), 0),
            Failure("ValueError", "cannot call `vectorize` on size 0 inputs unless `otypes` is set"),
        )
    first = result_at(ZERO) if by_first else None  # NumPy makes this call too, for the type of the result
    results = as_array(t, generated(t, b.product(shape), result_at), dtype)
    if results.ndim != 1:
        raise CompileError("a vectorized function must return a number", remedy="use `np.apply_along_axis`")
    for case in cases_of(first) if is_number(first) else ():
        if case.form.dtype != results.dtype:
            message = f"NumPy would convert all results of this vectorized function to the first's {case.form.dtype}"
            b.check(b.not_(case.when), Failure("ValueError", f"{message}; give it `otypes=[np.{results.dtype}]`"))
    return like_ufunc(t, densified(b, results, shape), operands)


@overload("numpy.ldexp")
def ldexp(x1: Object, x2: Object, /) -> Object:
    x, half = _as_float(x1), np.right_shift(x2, 1)
    return (x * np.exp2(half * 1.0) * np.exp2((x2 - half) * 1.0)).astype(x.dtype)


@overload("numpy.apply_along_axis")
def apply_along_axis(func1d: Object, axis: int, arr: Object, *args: Object) -> Object:
    lines = np.moveaxis(arr, axis, -1)
    results = np.stack([np.array(func1d(lines[index], *args)) for index in np.ndindex(lines.shape[:-1])])
    whole = results.reshape((*lines.shape[:-1], *results.shape[1:]))
    own = results.ndim - 1
    return np.moveaxis(whole, tuple(range(-own, 0)), tuple(range(axis % lines.ndim, axis % lines.ndim + own)))
