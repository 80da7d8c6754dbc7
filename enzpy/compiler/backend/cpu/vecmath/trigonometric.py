"""sin and cos together: either may need either polynomial, and a derivative needs both."""

import math

from . import polynomials
from .constants import HALF_PI
from .formats import DOUBLE, FLOAT
from .values import Partial, Real, fma

# Below these, three parts of π/2 survive the worst cancellation, and r stays within 1% of π/4.
_LARGEST_ARGUMENT = {DOUBLE: 2.0**40, FLOAT: 2.0**17}


def sincos(x: Real) -> Partial:
    format_ = x.body.type.format
    magnitude = abs(x)
    rounded = fma(magnitude, 2 / math.pi, format_.rounder)
    quarter_turns = rounded - format_.rounder
    r = magnitude
    for part in format_.split(HALF_PI, 3):
        r = fma(quarter_turns, -part, r)

    square = r * r
    sin_r = fma(r * square, polynomials.SIN(square), r).as_bits()
    cos_r = fma(square, polynomials.COS(square), 1).as_bits()

    # Masks rather than selects, which scalar x86 code turns into branches that it then mispredicts.
    quadrant = rounded.as_bits()
    swap = (sin_r ^ cos_r) & (x.body.bits(0) - (quadrant & 1))
    sin_sign = ((quadrant << (format_.bits - 2)) ^ x.as_bits()) & format_.sign_mask
    cos_sign = ((quadrant + 1) << (format_.bits - 2)) & format_.sign_mask
    results = (sin_r ^ sin_sign ^ swap).as_real(), (cos_r ^ cos_sign ^ swap).as_real()
    return Partial(results, valid=magnitude < _LARGEST_ARGUMENT[format_])
