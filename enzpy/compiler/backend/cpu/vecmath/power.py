"""pow as exp(y log |x|), where the logarithm needs more digits than the result has."""

import math
from fractions import Fraction

from . import polynomials
from .constants import LN2
from .exponential import count_ln2, power_of_two, scaled_exp
from .formats import DOUBLE, FLOAT
from .logarithm import decompose, short_ln2
from .polynomials import estrin
from .values import Mask, Partial, Real, fma

_LARGEST_LOG = 707.0  # Up to here, 2^k and the result are normal doubles.


def power(x: Real, y: Real) -> Partial:
    """Valid for finite, non-zero x and a real result well inside a double's range. Special cases are left to libm."""
    format_ = x.body.type.format
    rounded_y = y + format_.rounder
    whole_y = (rounded_y - format_.rounder).equals(y) & (abs(y) < 2.0 ** (format_.fraction_bits - 1))
    sign = (rounded_y.as_bits() << (format_.bits - 1)) & x.as_bits()  # Set when y is odd and x is negative.

    magnitude = abs(x)
    result, in_range = (_double_power if format_ is DOUBLE else _float_power)(magnitude, y)
    ordinary = (magnitude > DOUBLE.smallest_normal) & (magnitude < math.inf)  # For floats the bound rounds to 0.
    return Partial(((result.as_bits() | sign).as_real(),), valid=ordinary & in_range & ((x > 0) | whole_y))


def _float_power(x: Real, y: Real) -> tuple[Real, Mask]:
    """Double arithmetic supplies the extra digits, and the short polynomials are then enough."""
    k, m = decompose(x.convert(DOUBLE))
    s = (m - 1) / (m + 1)
    square = s * s
    series = fma(square, estrin(square, polynomials.POW_LOG.single), 2 / 3)
    log_result = y.convert(DOUBLE) * fma(s * square, series, fma(k, math.log(2), s + s))

    k, exponent = count_ln2(log_result, offset=DOUBLE.bias)
    r, scale = fma(k, -math.log(2), log_result), power_of_two(exponent)
    result = fma(r * r * scale, estrin(r, polynomials.EXP.single), fma(r, scale, scale))
    return result.convert(FLOAT), abs(log_result) < _LARGEST_LOG


def _double_power(x: Real, y: Real) -> tuple[Real, Mask]:
    log_high, log_low = _extended_log(x)
    high = y * log_high
    low = fma(y, log_low, fma(y, log_high, -high))

    ln2, ln2_low = DOUBLE.split(LN2, 2)
    k, exponent = count_ln2(high + low, offset=DOUBLE.bias)
    r = fma(k, -ln2, high) + fma(k, -ln2_low, low)
    return scaled_exp(r, power_of_two(exponent)), abs(high) < _LARGEST_LOG


def _extended_log(x: Real) -> tuple[Real, Real]:
    """k ln 2 + 2s + 2s³/3 + s⁵ P(s²), keeping the rounding errors of all terms but the last: y magnifies them."""
    ln2, ln2_low = short_ln2(DOUBLE)
    two_thirds, two_thirds_low = DOUBLE.split(Fraction(2, 3), 2)
    k, m = decompose(x)

    f, reciprocal = m - 1, 1 / (m + 1)
    s = f * reciprocal
    s_error = fma(-s, f, fma(s, -2, f)) * reciprocal
    square = s * s
    cube = square * s
    cube_error = fma(fma(s, s, -square), s, fma(square, s, -cube))

    whole = k * ln2
    linear = fma(s, 2, whole)
    high = fma(cube, two_thirds, linear)
    sum_errors = fma(s, 2, whole - linear) + fma(cube, two_thirds, linear - high)
    slope = fma(fma(square, square, square), 2, 2)  # Of 2 atanh at s.
    errors = fma(s_error, slope, fma(cube_error, two_thirds, k * ln2_low)) + sum_errors
    return high, fma(cube, fma(square, polynomials.POW_LOG(square), two_thirds_low), errors)
