"""log and log1p. Each writes a number as 2^k m with m within a factor √2 of 1, and has no branch."""

import math
from fractions import Fraction

from . import polynomials
from .constants import LN2
from .formats import Format
from .values import Mask, Real, fma


def short_ln2(format_: Format) -> tuple[float, float]:
    """ln 2 as two positive parts, the first short enough that its product with any exponent is exact."""
    unit = 2 ** (format_.fraction_bits - format_.bias.bit_length())
    high = Fraction(math.floor(LN2 * unit), unit)
    return float(high), float(LN2 - high)


def decompose(x: Real) -> tuple[Real, Real]:
    """k and m for a positive normal number. Both are finite whatever x is."""
    format_ = x.body.type.format
    lowest = format_.encode(math.sqrt(0.5))
    shifted = x.as_bits() + (format_.encode(1.0) - lowest)
    m = ((shifted & ((1 << format_.fraction_bits) - 1)) + lowest).as_real()
    # AVX2 cannot convert 64-bit integers, so the exponent is planted in the low bits of a float instead.
    planted = (shifted >> format_.fraction_bits) | format_.encode(format_.rounder)
    return planted.as_real() - (format_.rounder + format_.bias), m


def log(x: Real) -> Real:
    format_ = x.body.type.format
    denormal = x < format_.smallest_normal
    k, m = decompose(denormal.select(x * 2.0**format_.fraction_bits, x))
    k = _special_or(x, denormal.select(k - format_.fraction_bits, k))
    return _recombine(k, m, k * short_ln2(format_)[1])


def log1p(x: Real) -> Real:
    rounded = x + 1
    k, m = decompose(rounded)
    k = _special_or(rounded, k)
    correction = _is_ordinary(rounded).select((x - (rounded - 1)) / rounded, 0.0)
    return _recombine(k, m, fma(k, short_ln2(x.body.type.format)[1], correction)).with_sign_of(x)


def _is_ordinary(x: Real) -> Mask:
    return (x > 0) & (x < math.inf)


def _special_or(x: Real, k: Real) -> Real:
    """An infinite or NaN logarithm takes the place of k, and so reaches the result off the critical path."""
    return _is_ordinary(x).select(k, x.equals(0).select(-math.inf, (x < 0).select(math.nan, x)))


def _recombine(k: Real, m: Real, low: Real) -> Real:
    """log(m) = 2 atanh(s), whose leading term 2s is written f - s f because f is exact and s is not."""
    f = m - 1
    s = f / (m + 1)
    square = s * s
    tail = fma(s * square, polynomials.LOG(square), fma(-s, f, low))
    return fma(k, short_ln2(k.body.type.format)[0], f) + tail
