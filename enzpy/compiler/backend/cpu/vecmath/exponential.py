"""exp, expm1 and tanh. Each writes its argument as k ln 2 + r with |r| <= ln 2 / 2, and has no branch."""

import math

from . import polynomials
from .constants import LN2
from .values import Bits, Real, fma


def count_ln2(x: Real, *, offset: int) -> tuple[Real, Bits]:
    """The integer k nearest x / ln 2, and an integer whose low bits hold k + offset."""
    rounder = x.body.type.format.rounder + offset
    rounded = fma(x, 1 / math.log(2), rounder)
    return rounded - rounder, rounded.as_bits()


def power_of_two(biased_exponent: Bits) -> Real:
    return (biased_exponent << biased_exponent.body.type.format.fraction_bits).as_real()


def scaled_exp(r: Real, scale: Real) -> Real:
    """scale * exp(r), for a reduced argument and a power of two."""
    return fma(fma(r * r, polynomials.EXP(r), r), scale, scale)


def exp(x: Real) -> Real:
    format_ = x.body.type.format
    ln2, ln2_low = format_.split(LN2, 2)
    saturated = 1.5 * format_.bias * math.log(2)  # Well into overflow on one side and underflow on the other.
    x = x.at_most(saturated).at_least(-saturated)
    k, exponents = count_ln2(x, offset=2 * format_.bias)
    r = fma(k, -ln2_low, fma(k, -ln2, x))
    # 2^k is applied in two halves, so that the last product overflows or goes denormal by itself.
    half = exponents >> 1
    return scaled_exp(r, power_of_two(half)) * power_of_two(exponents - half)


def expm1(x: Real) -> Real:
    format_ = x.body.type.format
    ln2, ln2_low = format_.split(LN2, 2)
    clamped = x.at_most((format_.bias + 1.25) * math.log(2)).at_least(-40.0)
    k, exponent = count_ln2(clamped, offset=format_.bias - 1)
    r_high, r_low = fma(k, -ln2, clamped), k * -ln2_low
    r = r_high + r_low
    tail = fma(r * r, polynomials.EXP(r), r_low)
    # Half the result is computed, because 2^k can overflow when the result does not.
    scale = power_of_two(exponent)
    half = fma(scale, tail, fma(scale, r_high, scale - 0.5))
    return (abs(x) < 2.0**-60).select(x, half + half)  # Halving would lose a denormal's last bit, and the sign of -0.


def tanh(x: Real) -> Real:
    """By the addition formula, from tanh(k ln 2 / 2) = (2^k - 1) / (2^k + 1) and t = tanh(r / 2)."""
    format_ = x.body.type.format
    ln2, ln2_low = format_.split(LN2, 2)
    magnitude = abs(x).at_most(20.0)
    k, exponent = count_ln2(magnitude + magnitude, offset=format_.bias)
    half_r = fma(k, -ln2 / 2, magnitude)
    square = half_r * half_r
    t = half_r + fma(half_r * square, polynomials.TANH(square), k * (-ln2_low / 2))
    scale = power_of_two(exponent)
    # Only the distance from an exact first guess is divided out, which shrinks the quotient's three rounding errors.
    guess = (k * 0.25).at_most(1.0)
    scaled, fixed = fma(-guess, scale, scale), guess + 1
    distance = fma(scaled + fixed, t, scaled - fixed) / fma(scale - 1, t, scale + 1)
    return (guess + distance).with_sign_of(x)
