"""Minimax polynomials, lowest degree first.

Each minimises the relative error of the whole expression in its comment. The first three coefficients were rounded to
the format one at a time, refitting the rest after each. The errors, for double and float, assume exact sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from .formats import DOUBLE
from .values import Real, fma


@dataclass(frozen=True)
class Polynomial:
    double: tuple[float, ...]
    single: tuple[float, ...]

    def __call__(self, x: Real) -> Real:
        return estrin(x, self.double if x.body.type.format is DOUBLE else self.single)


def estrin(x: Real, coefficients: Sequence[float]) -> Real:
    """Evaluate pairwise, so that latency grows only with the logarithm of the degree."""
    terms = [x.body.real(coefficient) for coefficient in coefficients]
    while True:
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [fma(x, odd, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)] + unpaired
        if len(terms) == 1:
            return terms[0]
        x = x * x


# exp(r) = 1 + r + r² P(r) for |r| <= ln 2 / 2, fitted to the relative error of expm1. Errors 2^-55.6, 2^-26.1.
EXP = Polynomial(
    double=(
        0.5000000000000006,
        0.1666666666666664,
        0.04166666666657571,
        0.00833333333336465,
        0.0013888888931631867,
        0.00019841269762002246,
        2.4801505285921772e-05,
        2.7557375730796964e-06,
        2.7626025565808985e-07,
        2.506236250445565e-08,
    ),
    single=(0.49999997, 0.16666546, 0.041667435, 0.008366273, 0.0013870653),
)

# tanh(r) = r + r³ P(r²) for |r| <= ln 2 / 4. Errors 2^-57.7, 2^-32.5.
TANH = Polynomial(
    double=(
        -0.33333333333332477,
        0.1333333333277928,
        -0.053968252774341,
        0.02186937014403916,
        -0.008857289661173448,
        0.0034446015595935337,
    ),
    single=(-0.33333322, 0.1333114, -0.05271453),
)

# 2 atanh(s) = 2s + s³ P(s²) for |s| <= 3 - 2√2. Errors 2^-59.5, 2^-30.2.
LOG = Polynomial(
    double=(
        0.6666666666666734,
        0.3999999999941653,
        0.2857142874206963,
        0.2222219859946675,
        0.18183563199549865,
        0.15314074640631706,
        0.14795747006539448,
    ),
    single=(0.66666776, 0.3997758, 0.29870918),
)

# 2 atanh(s) = 2s + 2s³/3 + s⁵ P(s²) for |s| <= 3 - 2√2. Errors 2^-73.5, 2^-36.8.
POW_LOG = Polynomial(
    double=(
        0.3999999999999998,
        0.2857142857144384,
        0.22222222217789628,
        0.18181818844023,
        0.15384558425390382,
        0.13336264659210606,
        0.11675776738543897,
        0.11981791936972973,
    ),
    single=(0.40000153, 0.28547093, 0.23419517),
)

# sin(r) = r + r³ P(r²) for |r| <= 1.01 π/4. Errors 2^-57.7, 2^-27.8.
SIN = Polynomial(
    double=(
        -0.16666666666666627,
        0.008333333333321067,
        -0.00019841269828696284,
        2.7557313297817896e-06,
        -2.505069534663689e-08,
        1.5893105366696596e-10,
    ),
    single=(-0.16666654, 0.008332106, -0.00019507846),
)

# cos(r) = 1 + r² P(r²) for |r| <= 1.01 π/4. Errors 2^-63.5, 2^-32.7.
COS = Polynomial(
    double=(
        -0.5,
        0.04166666666666658,
        -0.001388888888887097,
        2.480158728752817e-05,
        -2.755731379164742e-07,
        2.0875647503515688e-09,
        -1.135574479638757e-11,
    ),
    single=(-0.5, 0.041666646, -0.0013887298, 2.4430112e-05),
)
