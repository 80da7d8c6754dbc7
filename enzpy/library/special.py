"""`scipy.special` and `scipy.stats.norm`, which are known by their names and never imported.

Each function is arithmetic on ops that have derivatives. Where its formula changes, each side is smooth up to the
seam, so derivatives of every order are right there too.
"""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from enzpy.compiler.frontend.derivatives import copies
from enzpy.compiler.frontend.values.numbers import NumberType, convert, promote, type_of
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, DType, Known, Object, Scalar
from enzpy.compiler.frontend.values.registry import intrinsic, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Op, Value
from enzpy.compiler.ir.types import F32
from enzpy.library.numpy.broadcasting import broadcast
from enzpy.library.numpy.conversion import as_array, as_flag, as_floats, as_operand, call
from enzpy.library.numpy.ufuncs import Ufunc
from enzpy.markers import stop_gradient
from enzpy.rules.partials import Term, copysign, digamma, exp, log, sqrt, square, unless_zero, where

Formula = Callable[..., Term]
_ROOT_2, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)


def _types(types: tuple[NumberType, ...]) -> Sequence[DType]:
    dtype, weak = promote(*types)
    return [FLOAT32 if dtype == FLOAT32 and not weak else FLOAT64] * (len(types) + 1)


def _term(t: Tracer, value: Value) -> Term:
    return Term(t.b, lambda: value)


def special(*names: str, in_double: bool = True) -> Callable[[Formula], Formula]:
    """`in_double` is for a formula that would lose digits in float32."""

    def register(formula: Formula) -> Formula:
        def kernel(t: Tracer, *numbers: Scalar) -> Scalar:
            dtype = FLOAT64 if in_double else numbers[0].dtype
            return Scalar(formula(*(_term(t, convert(t, x, dtype)) for x in numbers)).fetch(), dtype)

        first, *others = (f"scipy.special.{name}" for name in names)
        Ufunc(first, kernel, _types).register(len(inspect.signature(formula).parameters), *others)
        return formula

    return register


def _of(op: Op, x: Term) -> Term:
    return x.apply(op, x)


erf, erfc, gammaln, gamma, log1p, expm1, stopped, magnitude = (
    partial(_of, op) for op in (ops.ERF, ops.ERFC, ops.LGAMMA, ops.TGAMMA, ops.LOG1P, ops.EXPM1, ops.STOP, ops.ABS)
)
special("gammaln", in_double=False)(gammaln)
special("gamma", in_double=False)(gamma)
for _op in (ops.ERF, ops.ERFC, ops.LOG1P, ops.EXPM1, ops.EXP2, ops.CBRT):
    special(_op.name, in_double=False)(partial(_of, _op))


def _equals(x: Term, y: Term | float) -> Term:
    return x.apply(ops.EQ, x, y)


def _is_nan(x: Term) -> Term:
    return x.apply(ops.NE, x, x)


def _is_infinite(x: Term) -> Term:
    return _equals(magnitude(stopped(x)), math.inf)


def _limit(value: Term, x: Term) -> Term:
    return x.apply(ops.LIMIT, stopped(value), x)


def _flat(settled: Term, value: Term, x: Term) -> Term:
    """Where it has `settled` at a limit, every derivative is zero, however steep an infinite constant has made `x`."""
    return where(settled, _limit(value, x), value)


def _polynomial(x: Term, *coefficients: float) -> Term:
    """The coefficients begin with the constant."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


# The logistic function and its kin.


def _decay(x: Term) -> Term:
    """`exp(-abs(x))`, without the kink that `abs` would leave at 0."""
    return exp(where(x < 0, x, -x))


@special("expit", in_double=False)
def expit(x: Term) -> Term:
    return where(x < 0, _decay(x), 1.0) / (1 + _decay(x))


@special("log_expit", in_double=False)
def log_expit(x: Term) -> Term:
    return where(x < 0, x, 0.0) - log1p(_decay(x))


@intrinsic("scipy.special.softplus")
def softplus(t: Tracer, x: Object) -> Object:
    return call(t, "logaddexp", 0, x)


@special("logit", in_double=False)
def logit(p: Term) -> Term:
    return where(p < 0.25, log(p / (1 - p)), log1p((2 * p - 1) / (1 - p)))


@special("exprel")
def exprel(x: Term) -> Term:
    series = _polynomial(x, *(1 / math.factorial(k) for k in range(1, 15)))
    return where(magnitude(x) < 0.25, series, where(_equals(x, math.inf), exp(x), expm1(x) / x))


# Entropies.


def _log_of_factor(y: Term) -> Term:
    """`log(y)`, differentiated as `log(y / size)`: the `1 / y**2` that a factor would cancel may not be a float."""
    limits = np.finfo(np.float32 if y.fetch().type is F32 else np.float64)
    size = y.apply(ops.MIN, y.apply(ops.MAX, stopped(y), float(limits.tiny)), 1 / float(limits.tiny))
    return y.apply(ops.WITH_SLOPE, log(stopped(y)), log(y * (1 / size)))


@special("xlogy", in_double=False)
def xlogy(x: Term, y: Term) -> Term:
    return where(_is_nan(y), y, unless_zero(x, _log_of_factor(y)))


@special("xlog1py", in_double=False)
def xlog1py(x: Term, y: Term) -> Term:
    return where(_is_nan(y), y, unless_zero(x, y.apply(ops.WITH_SLOPE, log1p(stopped(y)), _log_of_factor(1 + y))))


@special("entr", in_double=False)
def entr(x: Term) -> Term:
    return where(x < 0, -math.inf, -unless_zero(x, _log_of_factor(x)))


@special("rel_entr")
def rel_entr(x: Term, y: Term) -> Term:
    value = stopped(where(magnitude(x - y) < 0.5 * y, log1p((x - y) / y), log(x) - log(y)))
    logarithm = x.apply(ops.WITH_SLOPE, value, _log_of_factor(x) - _log_of_factor(y))
    return where(_is_nan(x + y), x + y, where(x.apply(ops.OR, x < 0, y < 0), math.inf, unless_zero(x, logarithm)))


@special("kl_div")
def kl_div(x: Term, y: Term) -> Term:
    return rel_entr(x, y) + (y - x)


@special("huber", in_double=False)
def huber(delta: Term, r: Term) -> Term:
    is_near = r.apply(ops.LE, magnitude(r), delta)
    return where(delta < 0, math.inf, where(is_near, 0.5 * r * r, delta * (magnitude(r) - 0.5 * delta)))


# The gamma function's kin.


@special("psi", "digamma")
def psi(x: Term) -> Term:
    is_pole = x.apply(ops.AND, x < 0, _equals(x, _of(ops.FLOOR, x)))
    return where(is_pole, math.nan, where(_equals(x, 0.0), -1 / x, digamma(x)))


@special("loggamma", in_double=False)
def loggamma(x: Term) -> Term:
    return where(x < 0, math.nan, gammaln(x))


@intrinsic("scipy.special.multigammaln")
def multigammaln(t: Tracer, a: Object, d: Object) -> Object:
    return t.call(t.importer.own(_multigammaln), as_array(t, a, FLOAT64), d, Known("scipy.special.gammaln"))


def _multigammaln(a: Any, d: int, gammaln: Any) -> Any:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("`multigammaln` needs a > (d - 1) / 2")
    return 0.25 * d * (d - 1) * math.log(math.pi) + np.sum(gammaln(a[..., None] - 0.5 * np.arange(d)), axis=-1)


def _stirling_remainder(x: Term) -> Term:
    return _polynomial(1 / square(x), 1 / 12, -1 / 360, 1 / 1260) / x


@special("betaln")
def betaln(a: Term, b: Term) -> Term:
    """If one is large, the two large logarithms are subtracted on paper, by Stirling's series."""
    small, large = where(a < b, a, b), where(a < b, b, a)
    total = small + large
    fall = small - (large - 0.5) * log1p(small / large) - small * log(total)
    fall += _stirling_remainder(large) - _stirling_remainder(total)
    is_large = a.apply(ops.AND, large > 100, total > 100)
    fall = where(1e20 * (magnitude(small) + 1) < large, -small * log(total), fall)  # the rest would underflow
    fall = where(large > sys.float_info.max, -math.inf, fall)
    return gammaln(small) + where(is_large, fall, gammaln(large) - gammaln(total))


def _gamma_sign(x: Term) -> Term:
    is_odd = _equals(x.apply(ops.FMOD, _of(ops.FLOOR, x), 2.0), -1.0)
    return where(is_odd, -1.0, copysign(1.0, stopped(magnitude(x))))


@special("beta")
def beta(a: Term, b: Term) -> Term:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * exp(betaln(a, b))


# The normal distribution.


def _in_the_tails(x: Term) -> Term:
    """Whether the density has underflowed."""
    return magnitude(stopped(x)) > 40


@special("ndtr")
def ndtr(x: Term) -> Term:
    return _flat(_in_the_tails(x), 0.5 * erfc(x * (-1 / _ROOT_2)), x)


@special("log_ndtr")
def log_ndtr(x: Term) -> Term:
    limit = _limit(where(x < 0, x, 0.0), x)
    return where(_is_infinite(x), limit, _finite_log_ndtr(where(_is_infinite(x), 1.0, x)))


def _finite_log_ndtr(x: Term) -> Term:
    tail = ndtr(where(x < 0, x, -x))
    odd_factorials = (math.prod(range(-1, -2 * k, -2)) for k in range(11))
    far = -0.5 * x * x - log(x * (-_ROOT_2 * _ROOT_PI)) + log(_polynomial(1 / square(x), *odd_factorials))
    return where(x < -20, far, where(x < 0, log(tail), log1p(-tail)))


def _inverse_erf(y: Term, tail: Term) -> Term:
    """The `x >= 0` with `erf(x) = y` and `erfc(x) = tail`, of which the smaller is exact.

    Halley's method from a constant start converges in its derivatives too.
    """
    w = stopped(sqrt(-2 * (log(tail) - math.log(2))))
    start = w - _polynomial(w, 2.515517, 0.802853, 0.010328) / _polynomial(w, 1, 1.432788, 0.189269, 0.001308)
    x = where(y < 0.05, stopped(y) * (_ROOT_PI / 2), start * (1 / _ROOT_2))
    for _ in range(3):
        growth = exp(0.5 * x * x)  # twice, so that it cannot overflow
        step = where(y < 0.5, erf(x) - y, tail - erfc(x)) * growth * growth * (_ROOT_PI / 2)
        x = x - step / (1 + x * step)
    return where(_equals(tail, 0.0), -log(tail), x)


@special("erfinv")
def erfinv(y: Term) -> Term:
    size = where(y < 0, -y, y)
    x = _inverse_erf(size, 1 - size)
    return where(y < 0, -x, x)


@special("erfcinv")
def erfcinv(y: Term) -> Term:
    tail = where(y > 1, 2 - y, y)
    x = _inverse_erf(1 - tail, tail)
    return where(y > 1, -x, x)


@special("ndtri")
def ndtri(p: Term) -> Term:
    return -_ROOT_2 * erfcinv(2 * p)


def _of_normal(name: str, formula: Callable[[Term, Term, Term], Term]) -> None:
    def kernel(t: Tracer, *numbers: Object) -> Scalar:
        x, loc, scale = (_term(t, convert(t, number, FLOAT64)) for number in numbers)
        return Scalar(where(scale > 0, formula(x, loc, scale), math.nan).fetch(), FLOAT64)

    def of_values(t: Tracer, x: Object, loc: Object = 0, scale: Object = 1) -> Object:
        return broadcast(t, kernel, (x, loc, scale), FLOAT64)

    def of_probabilities(t: Tracer, q: Object, loc: Object = 0, scale: Object = 1) -> Object:
        return of_values(t, q, loc, scale)

    intrinsic(f"scipy.stats.norm.{name}")(of_probabilities if name == "ppf" else of_values)


def _density(x: Term, loc: Term, scale: Term) -> Term:
    z = (x - loc) / scale
    return _flat(_in_the_tails(z), exp(-0.5 * square(z)) / (scale * (_ROOT_2 * _ROOT_PI)), z)


def _log_density(x: Term, loc: Term, scale: Term) -> Term:
    return _flat(_is_infinite(x), -0.5 * square((x - loc) / scale) - log(scale * (_ROOT_2 * _ROOT_PI)), x)


_of_normal("pdf", _density)
_of_normal("logpdf", _log_density)
_of_normal("cdf", lambda x, loc, scale: ndtr((x - loc) / scale))
_of_normal("logcdf", lambda x, loc, scale: log_ndtr((x - loc) / scale))
_of_normal("sf", lambda x, loc, scale: ndtr((loc - x) / scale))
_of_normal("logsf", lambda x, loc, scale: log_ndtr((loc - x) / scale))
_of_normal("ppf", lambda q, loc, scale: loc + where(_is_infinite(ndtri(q)), stopped(scale), scale) * ndtri(q))


# Reductions. The shift by the largest element cancels, so it needs no derivative.


@primitive
def _shift(t: Tracer, x: Object, axis: Object) -> Object:
    with t.setting(modes=()):  # so that it does not look for where the largest is
        largest = call(t, "max", copies.stopped(t, x), axis=axis, keepdims=True, initial=-math.inf)
    return call(t, "where", call(t, "isfinite", largest), largest, 0.0)


def _softmax(x: Any, axis: Any) -> Any:
    weights = np.exp(x - _shift(x, axis))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: Any) -> Any:
    shifted = x - _shift(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))


@primitive
def _weighted(t: Tracer, weights: Object, powers: Object) -> Object:
    dtype = promote((powers.dtype, False), (weights.dtype, False) if isinstance(weights, View) else type_of(weights))[0]

    def kernel(t: Tracer, *numbers: Object) -> Scalar:
        return Scalar(t.b.emit(ops.STRONG_MUL, *(convert(t, x, dtype) for x in numbers)), dtype)

    return broadcast(t, kernel, (weights, powers), dtype)


@primitive
def _vanished(t: Tracer, exponents: Object) -> Object:
    """The exponential of those that are -inf."""

    def kernel(t: Tracer, exponent: Object) -> Scalar:
        return Scalar(t.b.emit(ops.LIMIT, 0.0, convert(t, exponent, exponents.dtype)), exponents.dtype)

    return broadcast(t, kernel, (exponents,), exponents.dtype)


def _shift_and_sum(a: Any, axis: Any, b: Any, keepdims: Any) -> Any:
    if b is None:
        shift = _shift(a, axis)
        terms = np.exp(a - shift)
    else:
        counted = np.where(b == 0, -np.inf, a)
        shift = _shift(counted, axis)
        # A term that is zero whatever its exponent does not meet the infinite slope of a total of zero.
        idle = np.all(counted == -np.inf, axis=axis, keepdims=True) | ~np.isfinite(np.exp(stop_gradient(a) - shift))
        powers = np.exp(np.where(idle & (b == 0), stop_gradient(a), a) - shift)
        terms = np.where(a == -np.inf, np.where(b == 0, 0.0, _vanished(a)), _weighted(b, powers))
    return np.sum(shift, axis=axis, keepdims=keepdims), np.sum(terms, axis=axis, keepdims=keepdims)


def _log_of_total(shift: Any, total: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Where every term is impossible the result is -inf, and no infinite slope may turn its zero adjoint into NaN."""
    impossible = total == 0
    result = np.where(impossible, -np.inf, shift) + np.log(total + impossible)
    return _with_slope(_small_ones_again(stop_gradient(result), stop_gradient(a), axis, keepdims), result)


def _small_ones_again(result: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    """Near 0 it shows what the total lost beside its largest term, which is 1."""
    if not np.any(np.abs(result) < 1e-3):
        return result
    shift = _shift(a, axis)
    others = np.sum(np.exp(a - shift) - (a == shift), axis=axis, keepdims=keepdims)
    ties = np.sum((a == shift).astype(a.dtype), axis=axis, keepdims=keepdims) - 1
    return np.sum(shift, axis=axis, keepdims=keepdims) + np.log1p(others + ties)


@primitive
def _with_slope(t: Tracer, values: Object, slopes: Object) -> Object:
    def kernel(t: Tracer, *numbers: Object) -> Scalar:
        return Scalar(t.b.emit(ops.WITH_SLOPE, *(convert(t, x, values.dtype) for x in numbers)), values.dtype)

    return broadcast(t, kernel, (values, slopes), values.dtype)


@intrinsic("scipy.special.softmax")
def softmax(t: Tracer, x: Object, axis: Object = None) -> Object:
    return t.call(t.importer.own(_softmax), as_floats(t, x), axis)


@intrinsic("scipy.special.log_softmax")
def log_softmax(t: Tracer, x: Object, axis: Object = None) -> Object:
    return t.call(t.importer.own(_log_softmax), as_floats(t, x), axis)


@intrinsic("scipy.special.logsumexp")
def logsumexp(
    t: Tracer, a: Object, axis: Object = None, b: Object = None, keepdims: Object = False, return_sign: Object = False
) -> Object:
    exponents, weights = call(t, "atleast_1d", as_floats(t, a)), None if b is None else as_operand(t, b)
    shift, total = t.call(t.importer.own(_shift_and_sum), exponents, axis, weights, keepdims)
    signed = as_flag(t, return_sign, "return_sign")
    if b is None:
        result = t.call(t.importer.own(_log_of_total), shift, total, exponents, axis, keepdims)
    else:
        result = call(t, "add", shift, call(t, "log", call(t, "absolute", total) if signed else total))
    return (result, call(t, "sign", total)) if signed else result
