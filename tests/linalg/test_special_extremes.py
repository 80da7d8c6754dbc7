"""Special functions in their tails, at infinity, and where a plain formula would overflow."""

import math

import numpy as np
import pytest

from enzpy import grad, hessian, hvp, jit, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
special, linalg = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.linalg")
norm = pytest.importorskip("scipy.stats").norm


@pytest.mark.parametrize(
    "f",
    [
        lambda p: -special.entr(p),
        lambda p: special.xlogy(p, p),
        lambda p: special.rel_entr(p, 1.0),
        lambda p: special.kl_div(p, 1.0) + p,
    ],
)
def test_entropies_of_tiny_and_huge_numbers(f):
    for p in (1e-200, 1e200, 0.9, np.float32(1e-30), np.float32(1e30)):
        assert grad(f)(p) == pytest.approx(math.log(p) + 1, rel=1e-5)
        assert grad(grad(f))(p) * float(p) == pytest.approx(1, rel=1e-5)
        assert hvp(f, p, p) == pytest.approx(1, rel=1e-5)
    assert grad(f)(1e-310) == pytest.approx(math.log(1e-310) + 1)


def test_the_beta_function_of_a_huge_number():
    assert grad(special.betaln)(1e200, 2.0) * 1e200 == pytest.approx(-2)


@pytest.mark.parametrize(
    "f",
    [
        lambda p, x: norm.cdf(x, p[0], p[1]) + norm.sf(x, p[0], p[1]) ** 2,
        lambda p, x: norm.pdf(x, p[0], p[1]) + np.exp(norm.logpdf(x, p[0], p[1])),
        lambda p, x: np.exp(norm.logcdf(x, p[0], p[1])) - np.exp(norm.logsf(x, p[0], p[1])),
        lambda p, x: special.ndtr((x - p[0]) / p[1]) + np.exp(special.log_ndtr((x - p[0]) / p[1])),
        lambda p, x: norm.cdf(norm.ppf(1.0 * (x > 0), p[0], p[1])),
    ],
)
def test_the_normal_distribution_is_flat_at_infinity(f):
    def derivatives(p, x):
        twice_in_reverse = grad(lambda p: np.sum(grad(f)(p, x)))(p)
        return grad(f)(p, x), jvp(lambda p: f(p, x), (p,), (p,))[1], hessian(f)(p, x), twice_in_reverse

    for x in (math.inf, -math.inf):
        for derivative in jit(derivatives)(np.array([0.3, 1.2]), x):
            np.testing.assert_array_equal(derivative, 0)


def test_logsumexp_of_rows_that_sum_to_zero():
    def f(x, b):
        return special.logsumexp(special.logsumexp(x, b=b, axis=1))

    x = np.array([[1.0, 2.0], [-np.inf, -np.inf], [0.0, 0.0]])
    b = np.array([[0.0, 0.0], [1.0, 1.0], [1.0, 3.0]])
    want = np.array([[0.0, 0.0], [0.0, 0.0], [0.25, 0.75]])
    np.testing.assert_allclose(grad(f)(x, b), want)
    assert jvp(lambda x: f(x, b), (x,), (np.eye(3, 2, -1),))[1] == pytest.approx(0.75)
    np.testing.assert_allclose(hvp(lambda x: f(x, b), x, np.eye(3, 2, -1)), (want != 0) * [-0.1875, 0.1875])
    by_weights, truth = grad(f, 1)(x, b), np.exp(x) / 4
    np.testing.assert_allclose(np.where(np.isnan(by_weights), truth, by_weights), truth)


def test_a_weight_of_zero_has_a_slope():
    gradient = grad(lambda b, x: special.logsumexp(x, b=b))
    assert list(gradient(np.array([0.0, 1.0]), np.array([1.0, 0.0]))) == pytest.approx([math.e, 1])
    assert list(gradient(np.array([0.0, 1.0]), np.array([1e3, 0.0]))) == [math.inf, 1]


@pytest.mark.parametrize(("dtype", "scale"), [(np.float64, 1e200), (np.float32, 1e25)])
def test_lengths_neither_overflow_nor_underflow(dtype, scale):
    for f in (linalg.norm, lambda x: math.hypot(x[0], x[1], x[2])):
        for size in (scale, 1 / scale, 1.0):
            x = (size * np.array([2.0, -3.0, 6.0])).astype(dtype)
            assert jit(f)(x) / size == pytest.approx(7)
            np.testing.assert_allclose(grad(f)(x) * 7, [2, -3, 6], rtol=1e-5)
            np.testing.assert_allclose(hvp(f, x, np.array([3, 2, 0], dtype)) * 7 * size, [3, 2, 0], atol=1e-5)
        assert not grad(f)(np.zeros(3, dtype)).any()


def test_fsum_is_exact():
    random, fsum = np.random.default_rng(0), jit(lambda x: math.fsum(x))
    cases = [[], [1e100, 1e50, 1.0, -1e100, -1e50], [1.0, 2.0**-53, 2.0**-200], [1.0, 2.0**-53, -(2.0**-200)]]
    for span in (3, 60, 1000):
        for _ in range(100):
            terms = random.choice([-1.0, 1.0, random.normal()], 12) * 2.0 ** random.integers(-span, span, 12)
            cases.append(random.permutation(np.concatenate([terms, -terms[:8]])))
    for x in map(np.array, [*cases, [1.0, math.inf, 1.0]]):
        assert fsum(x) == math.fsum(x)
    x = np.array(cases[1])
    np.testing.assert_array_equal(grad(lambda x: math.fsum(v * v for v in x))(x), 2 * x)
    assert jit(lambda a: math.fsum([a, 1, a * a, -a, -a * a]))(1e50) == 1.0


def test_parts_and_exponents_at_the_ends_of_the_range():
    assert jit(math.modf)(-math.inf) == math.modf(-math.inf)
    for x, i in [(0.0, 5000), (5e-324, 2070), (1e308, -2090), (1.5, -1074), (3.0, 4), (1.0, -(10**9))]:
        assert jit(math.ldexp)(x, i) == math.ldexp(x, i)


def test_a_quantile_is_infinitely_steep_at_both_ends():
    assert [grad(special.ndtri)(p) for p in (0.0, 1.0)] == [math.inf] * 2
    assert [special.ndtri(p) for p in (0.0, 1.0)] == [jit(special.ndtri)(p) for p in (0.0, 1.0)]
