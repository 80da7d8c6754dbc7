import subprocess
import sys

import numpy as np
import pytest
from linalg_checks import assert_same, check, check_values, rand
from scipy import integrate, special, stats
from scipy.stats import norm

from enzpy import CompileError, grad, hessian, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

EDGES = [0.0, 1.0, -1.0, 0.5, 2.0, np.inf, -np.inf, np.nan]
WIDE = np.concatenate([np.geomspace(1e-12, 700, 200), -np.geomspace(1e-12, 700, 200), EDGES])
UNIT = np.concatenate([np.geomspace(1e-300, 1, 100), 1 - np.geomspace(1e-15, 1, 100), np.linspace(-1, 2, 301), EDGES])
OF_REALS = "expit log_expit softplus exprel erf erfc ndtr log_ndtr digamma entr expm1".split()
OF_FRACTIONS = "logit ndtri erfinv erfcinv log1p".split()
OF_PAIRS = "xlogy xlog1py rel_entr kl_div huber".split()


def each(functions, *args):
    return [f(*args) for f in functions]


def named(names):
    return tuple(getattr(special, name) for name in names)


@pytest.mark.parametrize(
    ("names", "args"),
    [
        (OF_REALS, [WIDE]),
        (OF_FRACTIONS, [UNIT]),
        (["gammaln"], [WIDE[WIDE != -np.inf]]),
        (["gamma", "loggamma"], [np.linspace(-9.9, 30.3, 57)]),
        (OF_PAIRS, [np.array(EDGES[:5] + [np.nan, 1e-3])[:, None], np.array(EDGES[:5] + [np.nan, 30.0])]),
        (
            ["betaln", "beta"],
            [np.array([-1.3, 1e-3, 0.7, 4.0, 90.0])[:, None], np.array([-0.4, 0.2, 3.0, 150.0, 1e12])],
        ),
    ],
    ids=["reals", "fractions", "gammaln", "gamma", "pairs", "beta"],
)
def test_values_over_the_whole_range(names, args):
    for name, got in zip(names, jit(each)(named(names), *args), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(got, getattr(special, name)(*args), rtol=1e-11, atol=1e-300, err_msg=name)


@pytest.mark.parametrize(
    ("names", "args"),
    [
        ([name for name in OF_REALS if name not in ("entr", "digamma")], [[-25.0, -1.2, 0.0, 0.1, 3.0]]),
        (["gammaln", "digamma", "gamma"], [[-2.5, 0.3, 0.5, 4.0]]),
        ([*OF_FRACTIONS, "entr"], [[0.01, 0.25, 0.5, 0.9]]),
        ([*OF_PAIRS, "betaln", "beta"], [[0.3, 2.0, 1.5, 200.0], [1.5, 0.4, 1.6, 2.0]]),
    ],
    ids=["reals", "gamma", "fractions", "pairs"],
)
def test_first_and_second_derivatives(names, args):
    functions = named(names)

    def total(*numbers):
        return sum(each(functions, *numbers))

    for point in zip(*args):
        check(total, *point, order=2)


def test_the_multivariate_gamma_function():
    check(special.multigammaln, np.array([1.6, 4.0]), 4)
    with pytest.raises(ValueError, match="needs a >"):
        jit(special.multigammaln)(np.array([1.0]), 4)


def test_the_normal_distribution():
    def f(x, loc, scale):
        densities = norm.pdf(x, loc, scale), stats.norm.logpdf(x, scale=scale)
        tails = norm.cdf(x, loc), norm.logcdf(x), norm.sf(x, loc, scale), norm.logsf(x, loc=loc)
        return densities, tails, norm.ppf(0.4 + 0.3 * x, loc, scale)

    check(f, rand(4), 0.2, 1.5)
    check_values(f, rand(4), 0.2, -1.0)
    with pytest.raises(CompileError, match=r"scipy\.stats\.norm"):
        jit(lambda x: norm(0, 1).pdf(x))(0.5)


def test_types_are_scipys():
    # With older releases of NumPy and SciPy, a Python float widens a float32 here.
    two = 2.0 if special.xlogy(2.0, np.float32(1)).dtype == np.float32 else np.float32(2)

    def f(single, counts, number):
        return (
            special.expit(single),
            special.ndtr(single),
            special.xlogy(two, single),
            special.gammaln(counts),
            special.erf(number),
        )

    check_values(f, rand(3).astype(np.float32) + 2, np.arange(1, 4), 0.3)


def test_a_weight_of_zero_hides_an_infinite_logarithm():
    assert grad(special.xlogy, 1)(0.0, 0.0) == 0.0
    assert_same(grad(special.xlogy, 0)(0.0, 2.0), np.log(2.0))


def test_the_logistic_function_far_out():
    assert_same(grad(lambda x: special.expit(x).sum())(np.array([-800.0, 0.0, 800.0])), np.array([0.0, 0.25, 0.0]))


def reductions(a, w):
    return (
        special.logsumexp(a),
        special.logsumexp(a, axis=0, keepdims=True),
        special.logsumexp(a, 1, b=w, return_sign=True),
        special.softmax(a, axis=1),
        special.log_softmax(a, axis=-1),
    )


def test_reductions():
    check(reductions, rand(3, 4), rand(4))
    check_values(reductions, 1000 * rand(3, 4), np.array([1.0, 0.0, -2.0, 3.0]))
    check_values(lambda a: (special.logsumexp(a, 1, b=a[0, 0]), special.softmax(a)), rand(3, 4).astype(np.float32))


def test_logsumexp_at_its_edges():
    a = np.array([[-np.inf, -np.inf], [np.inf, 0.0], [-np.inf, 1.0]])
    check_values(lambda a: (special.logsumexp(a, 1), special.logsumexp(a[0, :0]), special.logsumexp([1.0, 2.0])), a)
    assert_same(grad(special.logsumexp)(a[2]), np.array([0.0, 1.0]))
    assert_same(hessian(special.logsumexp)(np.zeros(2)), np.array([[0.25, -0.25], [-0.25, 0.25]]))


def test_scipy_is_not_imported():
    code = "import sys, enzpy, numpy as np; enzpy.grad(np.linalg.det)(np.eye(9)); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_integrals():
    def f(y, x):
        running = integrate.cumulative_trapezoid
        return integrate.trapezoid(y, x), running(y, x, initial=0), running(y, dx=0.5, axis=0), running(y, y * y)

    check(f, rand(3, 4), rand(4))
