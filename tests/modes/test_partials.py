"""Every built-in scalar rule, in both modes: against finite differences, and at its singular points."""

import functools
import math

import numpy as np
import pytest
from processors import code_typed
from reference import assert_close, jacobian_of

from enzpy import Active, Duplicated, Forward, Reverse, autodiff, jit, jvp
from enzpy.rules.partials import PARTIALS

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

inf, nan = math.inf, math.nan
ANYWHERE, POSITIVE, WITHIN_ONE = (
    [(-1.3, 0.6), (0.4, -1.7), (2.1, 0.9)],
    [(0.3, 1.4), (2.5, -0.7)],
    [(-0.6, 0), (0.3, 0)],
)


def guarded_product(x, y):
    """A tangent that has passed a choice is multiplied with strong zero."""
    return jvp(lambda a: max(a, -9.0) * y, (1.0,), (x,))[1]


# For each op: a function that uses it, ordinary points, and singular points with the partials there.
RULES = {
    "add": (lambda x, y: x + y, ANYWHERE, {(inf, -inf): (1, 1)}),
    "sub": (lambda x, y: x - y, ANYWHERE, {(nan, 0.0): (1, -1)}),
    "neg": (lambda x, y: -x, ANYWHERE, {(0.0, 0.0): (-1, 0)}),
    "cast": (lambda x, y: x + 1e-6 * float(np.float32(y)), ANYWHERE, {(0.0, 1e300): (1, 1e-6)}),
    "mul": (lambda x, y: x * y, ANYWHERE, {(0.0, 0.0): (0, 0), (2.0, inf): (inf, 2)}),
    "strong_mul": (guarded_product, ANYWHERE, {(0.0, 3.0): (3, 0)}),
    "div": (
        lambda x, y: x / y,
        ANYWHERE,
        {(1.0, 0.0): (inf, -inf), (0.0, 2.0): (0.5, 0), (1e200, 1e200): (1e-200, -1e-200)},
    ),
    "fmod": (math.fmod, ANYWHERE, {(6.0, 3.0): (1, -2), (0.3, inf): (1, 0)}),
    "select": (
        lambda x, y: float(np.where(x > 0, np.sqrt(x), y)),
        ANYWHERE,
        {(-1.0, 2.0): (0, 1), (0.0, 2.0): (0, 1)},
    ),
    "min": (np.minimum, ANYWHERE, {(1.0, 1.0): (0.5, 0.5), (inf, 1.0): (0, 1)}),
    "max": (np.maximum, ANYWHERE, {(1.0, 1.0): (0.5, 0.5), (-inf, 1.0): (0, 1)}),
    "abs": (lambda x, y: abs(x), ANYWHERE, {(0.0, 0.0): (0, 0), (-0.0, 1.0): (0, 0), (-inf, 0.0): (-1, 0)}),
    "copysign": (math.copysign, ANYWHERE, {(0.0, 1.0): (0, 0), (2.0, -0.0): (-1, 0)}),
    "sqrt": (lambda x, y: math.sqrt(x), POSITIVE, {(0.0, 0.0): (inf, 0), (inf, 0.0): (0, 0), (-1.0, 0.0): (nan, 0)}),
    "norm": (lambda x, y: np.linalg.norm(np.array([x, y])), ANYWHERE, {(0.0, 0.0): (0, 0)}),
    "cbrt": (lambda x, y: math.cbrt(x), ANYWHERE, {(0.0, 0.0): (inf, 0)}),
    "hypot": (math.hypot, ANYWHERE, {(0.0, 0.0): (0, 0), (3e200, 4e200): (0.6, 0.8), (3e-200, 4e-200): (0.6, 0.8)}),
    "pow": (
        math.pow,
        POSITIVE,
        {(0.0, 2.0): (0, 0), (0.0, 1.0): (1, 0), (0.0, 0.5): (inf, 0), (0.0, 0.0): (0, -inf), (-2.0, 3.0): (12, nan)},
    ),
    "exp": (lambda x, y: math.exp(x), ANYWHERE, {(-inf, 0.0): (0, 0), (800.0, 0.0): (inf, 0)}),
    "exp2": (lambda x, y: math.exp2(x), ANYWHERE, {(-inf, 0.0): (0, 0)}),
    "expm1": (lambda x, y: math.expm1(x), ANYWHERE, {(-50.0, 0.0): (math.exp(-50), 0)}),
    "log": (lambda x, y: math.log(x), POSITIVE, {(0.0, 0.0): (inf, 0), (inf, 0.0): (0, 0)}),
    "log2": (lambda x, y: math.log2(x), POSITIVE, {(0.0, 0.0): (inf, 0)}),
    "log10": (lambda x, y: math.log10(x), POSITIVE, {(0.0, 0.0): (inf, 0)}),
    "log1p": (lambda x, y: math.log1p(x), POSITIVE, {(-1.0, 0.0): (inf, 0), (1e-300, 0.0): (1, 0)}),
    "sin": (lambda x, y: math.sin(x), ANYWHERE, {(1e22, 0.0): (math.cos(1e22), 0), (inf, 0.0): (nan, 0)}),
    "cos": (lambda x, y: math.cos(x), ANYWHERE, {(1e-200, 0.0): (-1e-200, 0)}),
    "tan": (lambda x, y: math.tan(x), ANYWHERE, {(math.pi / 2, 0.0): (math.cos(math.pi / 2) ** -2, 0)}),
    "asin": (lambda x, y: math.asin(x), WITHIN_ONE, {(1.0, 0.0): (inf, 0), (1 - 2**-50, 0.0): (2**24.5, 0)}),
    "acos": (lambda x, y: math.acos(x), WITHIN_ONE, {(-1.0, 0.0): (-inf, 0)}),
    "atan": (lambda x, y: math.atan(x), ANYWHERE, {(inf, 0.0): (0, 0)}),
    "atan2": (
        math.atan2,
        ANYWHERE,
        {(0.0, -2.0): (-0.5, 0), (3e200, 4e200): (1.6e-201, -1.2e-201), (0.0, 0.0): (nan, nan)},
    ),
    "sinh": (lambda x, y: math.sinh(x), ANYWHERE, {(-800.0, 0.0): (inf, 0)}),
    "cosh": (lambda x, y: math.cosh(x), ANYWHERE, {(1e-200, 0.0): (1e-200, 0)}),
    "tanh": (lambda x, y: math.tanh(x), ANYWHERE, {(800.0, 0.0): (0, 0), (-inf, 0.0): (0, 0)}),
    "asinh": (lambda x, y: math.asinh(x), ANYWHERE, {(1e200, 0.0): (1e-200, 0)}),
    "acosh": (lambda x, y: math.acosh(x), [(1.3, 0), (4.0, 0)], {(1.0, 0.0): (inf, 0), (1e200, 0.0): (1e-200, 0)}),
    "atanh": (lambda x, y: math.atanh(x), WITHIN_ONE, {(1.0, 0.0): (inf, 0)}),
    "erf": (lambda x, y: math.erf(x), ANYWHERE, {(inf, 0.0): (0, 0)}),
    "erfc": (lambda x, y: math.erfc(x), ANYWHERE, {(20.0, 0.0): (-2 / math.sqrt(math.pi) * math.exp(-400), 0)}),
    "lgamma": (lambda x, y: math.lgamma(x), ANYWHERE, {(1.0, 0.0): (-np.euler_gamma, 0), (1e-30, 0.0): (-1e30, 0)}),
    "tgamma": (lambda x, y: math.gamma(x), ANYWHERE, {(2.0, 0.0): (1 - np.euler_gamma, 0)}),
}


def _both_modes(f, x, y):
    """Each partial alone, so that the other's singularity cannot touch it, in forward and then in reverse mode."""
    forward = [autodiff(Forward, f, *args)[0] for args in ((Duplicated(x, 1.0), y), (x, Duplicated(y, 1.0)))]
    return np.array([forward, autodiff(Reverse, f, Active(x), Active(y))[0]])


def _with_second_derivatives(f, x, y):
    return jvp(lambda x, y: _both_modes(f, x, y), (x, y), (0.6, -0.8))


def test_every_rule_has_a_case():
    only_under_a_derivative = {"with_slope", "indeterminate", "python_min", "python_max", "tanh_slope"}
    only_under_a_derivative |= {"limit", "scale_slope"}
    assert {op.name for op in PARTIALS} == {*RULES, *only_under_a_derivative}  # those: test_singular_points.py


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", RULES)
def test_rule(name):
    f, ordinary, singular = RULES[name]
    assert f" {name} " in code_typed(f, (float, float))
    partials = jit(functools.partial(_with_second_derivatives, f))
    for point in np.array(ordinary, float):
        first, second = partials(*point.tolist())
        assert_close(first, np.tile(jacobian_of(lambda v: np.ravel(f(*v)), point), (2, 1)))
        assert_close(second.ravel(), jacobian_of(lambda v: partials(*v.tolist())[0].ravel(), point) @ [0.6, -0.8])
    for point, want in singular.items():
        np.testing.assert_allclose(partials(*point)[0], [want, want], rtol=1e-7, err_msg=f"at {point}")
