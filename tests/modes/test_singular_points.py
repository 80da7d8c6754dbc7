"""Ties, kinks and zero times infinity. The truth is a closed form, and every mode must give it."""

import math

import numpy as np
import pytest
from reference import assert_close

from enzpy import checkpointed, grad, hessian, hvp, jacobian, jit, jvp, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

inf = math.inf
TIMES = np.array([0.0, 1.0, 4.0])
LOG_DOSES = np.array([-inf, 0.0])
POINTS = np.array([[0.0, 0.0], [3.0, 4.0]])


def slopes(f, x):
    """The derivative of a function of one float, by each mode."""
    return np.array([grad(f)(x), jvp(f, (x,), (type(x)(1.0),))[1]])


def curvatures(f, x):
    def by_tangent(a):
        return jvp(f, (a,), (1.0,))[1]

    return np.concatenate([slopes(grad(f), x), slopes(by_tangent, x)])


def named(cases):
    return pytest.mark.parametrize(("f", "x", "want"), cases.values(), ids=cases.keys())


def cross_entropy(z):
    return np.maximum(z, 0) - z * 0.25 + np.log1p(np.exp(-np.abs(z)))


@named(
    {
        "maximum": (lambda a: np.maximum(a, 0.0), 0.0, 0.5),
        "minimum": (lambda a: np.minimum(3 * a, a), 0.0, 2.0),
        "max": (lambda a: max(a, 0), 0.0, 0.5),
        "min": (lambda a: min(1.0, a), 1.0, 0.5),
        "max_of_a_list": (lambda a: max([a, 3 * a]), 0.0, 2.0),
        "max_in_float32": (lambda a: max(a, 0.0), np.float32(0.0), 0.5),
        "fmax": (lambda a: np.fmax(a, 0.0), 0.0, 0.5),
        "cross_entropy": (cross_entropy, 0.0, 0.25),
        "python_cross_entropy": (lambda z: max(z, 0.0) + math.log1p(math.exp(-abs(z))), 0.0, 0.5),
    }
)
def test_a_tie_is_split_evenly(f, x, want):
    assert_close(slopes(f, x), np.full(2, want))


def sigmoid_by_branch(z):
    small = math.exp(-abs(z))
    if z >= 0:
        return 1 / (1 + small)
    return small / (1 + small)


@named(
    {
        "sigmoid_by_branch": (sigmoid_by_branch, 0.0, 0.25),
        "softplus_by_where": (lambda z: np.where(z > 0, z, 0) + np.log1p(np.exp(-abs(z))), 0.0, 0.5),
        "softplus_by_mask": (lambda z: z * (-z <= 0) + np.log1p(np.exp(-abs(z))), 0.0, 0.5),
        "maximum_and_where": (lambda z: np.where(z < 1, z, 1) + np.maximum(z - 1, 0), 1.0, 1.0),
        "signed_logarithm": (lambda z: 2 * np.sign(z) * np.log1p(abs(z)) * (3 + abs(z)), 0.0, 6.0),
        "by_copysign": (lambda z: math.copysign(math.log1p(abs(z)), z), 0.0, 1.0),
        "by_copysign_below": (lambda z: math.copysign(math.log1p(abs(z)), z), -0.0, 1.0),
        "friction_at_rest": (lambda mu: np.sign(0 * mu) * (mu + abs(0 * mu)), 2.0, 0.0),
        "root_behind_a_branch": (lambda z: np.where(z > 0, np.sqrt(abs(z)), 0.0), 0.0, 0.0),
    }
)
def test_a_kink_takes_the_side_that_the_program_takes(f, x, want):
    assert_close(slopes(f, x), np.full(2, want))


def test_curvature_through_a_running_maximum_of_equal_values():
    def log_sum_exp(x):
        largest, total = -inf, 0.0
        for value in x * TIMES:
            new = max(largest, value)
            total = total * math.exp(largest - new) + math.exp(value - new)
            largest = new
        return largest + math.log(total)

    assert_close(curvatures(log_sum_exp, 0.0), np.full(4, np.var(TIMES)))


@pytest.mark.parametrize("larger", [max, np.maximum])
def test_both_modes_give_a_running_maximum_to_the_same_element(larger):
    def f(x):
        best = -inf
        for value in x:
            best = larger(best, value)
        return best

    x = np.array([1.0, 2.0, 2.0])
    assert grad(f)(x).tolist() == [jvp(f, (x,), (unit,))[1] for unit in np.eye(3)] == [0.0, 1.0, 0.0]


def test_pythons_max_still_keeps_only_a_nan_that_comes_first():
    assert jvp(lambda a, b: max(a, b), (1.0, math.nan), (2.0, 3.0)) == (1.0, 2.0)
    assert math.isnan(jvp(lambda a, b: max(a, b), (math.nan, 1.0), (2.0, 3.0))[0])


def root_law_in_a_loop(d):
    total = 0.0
    for t in TIMES:
        total += math.sqrt(2 * d * t / 2)
    return total


def root_law_in_steps(d):
    total = 0.0
    for k in checkpointed(range(3), snapshots=2):
        total = 1.0 * total + math.sqrt(d * TIMES[k])
    return total


def matern(scale, eps=0.0):
    q = POINTS / scale
    d = np.sqrt(np.sum((q[:, None] - q[None, :]) ** 2, axis=-1) + eps)
    return np.sum((1 + d) * np.exp(-d))


def matern_by_norm(scale):
    d = np.linalg.norm((POINTS[:, None] - POINTS[None, :]) / scale, axis=-1)
    return np.sum((1 + d) * np.exp(-d))


def matern_by_products(scale):
    q = POINTS / scale
    squares = np.sum(q * q, axis=1)
    d = np.sqrt(np.maximum(squares[:, None] + squares - 2 * q @ q.T, 0.0))
    return np.sum((1 + d) * np.exp(-d))


def matern_in_loops(scale):
    total = 0.0
    for p in POINTS:
        for q in POINTS:
            squared = 0.0
            for k in range(len(p)):
                squared += (p[k] - q[k]) ** 2
            d = math.sqrt(squared / scale**2)
            total += (1 + d) * math.exp(-d)
    return total


def stored_powers(a):
    powers, exponent = np.empty(2), 2 * TIMES[1]
    for k in range(2):
        powers[k] = (a + TIMES[k]) ** exponent
    return np.sum(np.where(TIMES[:2] < 2, powers**2, 0.0))


MATERN = 0.4 / math.e


@named(
    {
        "root_law": (lambda d: np.sum(np.sqrt(d * TIMES)), 4.0, 0.75),
        "root_law_in_a_loop": (root_law_in_a_loop, 4.0, 0.75),
        "root_law_in_steps": (root_law_in_steps, 4.0, 0.75),
        "squared_root_law": (lambda d: np.sum((np.sqrt(d * TIMES) - 1) ** 2), 4.0, 3.5),
        "stretched": (lambda tau: np.sum((TIMES[:2] / tau) ** 0.3), 1.0, -0.3),
        "cube_root": (lambda d: np.sum(np.cbrt(d * TIMES[:2])), 1.0, 1 / 3),
        "zero_weight": (lambda a: np.sum(TIMES * np.sqrt(a + TIMES)), 0.0, 1.5),
        "three_halves": (lambda a: a * math.sqrt(a), 0.0, 0.0),
        "matern": (matern, 5.0, MATERN),
        "matern_by_norm": (matern_by_norm, 5.0, MATERN),
        "matern_by_products": (matern_by_products, 5.0, MATERN),
        "matern_in_loops": (matern_in_loops, 5.0, MATERN),
        "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), -800.0, 0.0),
        "sigmoid_in_float32": (lambda z: 1 / (1 + np.exp(-z)), np.float32(-100.0), 0.0),
        "sigmoid_by_power": (lambda z: (1 + np.exp(-z)) ** -2, -800.0, 0.0),
        "swish": (lambda z: z / (1 + np.exp(-z)), -800.0, 0.0),
        "fermi": (lambda kt: np.sum(1 / (np.exp(TIMES / kt) + 1)), 1e-3, 0.0),
        "logistic_growth": (lambda a: 1 / (1 + a * np.exp(900 * a)), 1.0, 0.0),
        "gompertz": (lambda z: np.exp(-np.exp(z)), 800.0, 0.0),
        "sech": (lambda z: 1 / np.cosh(z) ** 2, 800.0, 0.0),
        "planck": (lambda z: 1 / np.expm1(z), 800.0, 0.0),
        "zero_dose": (lambda k: np.sum(1 / (1 + (k / TIMES[:2]) ** 2)), 1.0, -0.5),
        "infinite_time": (lambda rate: np.sum(np.exp(-rate / TIMES[:2])), 1.0, -1 / math.e),
        "infinite_edge": (lambda s: math.erf((inf - s) / s), 2.0, 0.0),
        "zero_dose_by_power": (lambda n: np.sum(1 / (1 + (n / TIMES[:2]) ** n)), 1.0, -0.25),
        "log_of_zero_dose": (lambda n: np.sum(1 / (1 + 10 ** (n * (n - 1 - LOG_DOSES)))), 1.0, -math.log(10) / 4),
        "weibull": (lambda k: np.sum(np.exp(-((TIMES[:2] / k) ** k)) ** 2), 1.0, 2 / math.e**2),
        "heat_kernel": (lambda d: np.sum(np.exp(-1 / (d * TIMES[:2]))), 1.0, 1 / math.e),
        "last_bin": (lambda r: np.log(np.exp(-r) - np.exp(-r * inf * r)), 1.0, -1.0),
        "cauchy_tail": (lambda s: np.arctan((inf - s) / s), 2.0, 0.0),
        "mish": (lambda z: z * np.tanh(np.log1p(np.exp(z))), np.float32(100.0), 1.0),
        "zero_row": (lambda a: np.sum(np.sqrt(POINTS @ np.full(2, a))), 7.0, 0.5),
        "zero_column": (lambda a: np.sum(np.sqrt(a + TIMES[:2]) @ POINTS), 0.0, 3.5),
        "powered_exponential": (
            lambda s: np.sum(np.exp(-(np.linalg.norm(POINTS / s, axis=1) ** 0.3))),
            5.0,
            0.06 / math.e,
        ),
        "power_of_a_lag": (lambda s: np.sum(np.abs(TIMES[:2] / s) ** 0.3), 1.0, -0.3),
        "polynomial": (lambda a: max(np.sum(a**TIMES) ** 2, 0.0), 0.0, 2.0),
        "stored_squares": (stored_powers, 0.0, 4.0),
        "root_of_an_untaken_product": (lambda a: a + np.cbrt(np.where(a > 1, a * (a + 1), 0.0)), 0.0, 1.0),
        "steep": (lambda a: np.exp(np.sqrt(a)), 0.0, inf),
    }
)
def test_a_true_zero_survives_an_infinite_slope(f, x, want):
    assert_close(slopes(f, x), np.full(2, want))


def in_a_branch(a):
    root = math.sqrt(a)
    return math.cos(root) if a < 1 else 0.0


def squared_displacement(diffusion):
    x, spread = 0.0, math.sqrt(diffusion)
    for kick in TIMES:
        x = 0.5 * x + spread * kick
    return x * x


def through_an_array(a):
    roots = np.empty(3)
    for k in range(3):
        roots[k] = math.sqrt(a + TIMES[k])
    return np.sum(np.where(TIMES < 0.5, np.cos(roots), 0.0))


@named(
    {
        "cos_of_root": (lambda a: np.cos(np.sqrt(a)), 0.0, -0.5),
        "root_squared": (lambda a: np.sqrt(a) * np.sqrt(a), 0.0, 1.0),
        "root_of_cube": (lambda a: np.cbrt(a**3), 0.0, 1.0),
        "root_of_a_guarded_cube": (lambda a: np.cbrt(max(a, -1.0) ** 3), 0.0, 1.0),
        "in_a_branch": (in_a_branch, 0.0, -0.5),
        "in_a_sum": (lambda a: np.sum(np.cos(np.sqrt(a) * TIMES)), 0.0, -8.5),
        "selected": (lambda a: np.where(a < 1, np.cos(np.sqrt(a)), 0.0), 0.0, -0.5),
        "through_an_array": (through_an_array, 0.0, -0.5),
        "squared_displacement": (squared_displacement, 0.0, 20.25),
        "cancelling": (lambda a: np.exp(np.sqrt(a)) - np.sqrt(a), 0.0, 0.5),
        "cancelling_in_a_maximum": (lambda a: max((1 + np.sqrt(a)) * np.exp(-np.sqrt(a)), 0.0), 0.0, -0.5),
        "square_of_a_sum": (lambda a: np.sum(np.sqrt(a + 0 * TIMES)) ** 2, 0.0, 9.0),
        "reciprocals": (lambda a: 1 / (1 + 1 / a), 0.0, 1.0),
        "selected_reciprocals": (lambda a: max(1 / (1 + 1 / a), -1.0), 0.0, 1.0),
        "power_and_reciprocal": (lambda a: 1 / (1 + a ** -TIMES[1]), 0.0, 1.0),
        "power_of_a_reciprocal": (lambda a: 1 / (1 + (TIMES[1] / a) ** TIMES[1]), 0.0, 1.0),
        "sigmoid_of_log": (lambda a: 1 / (1 + np.exp(-TIMES[1] * np.log(a))), 0.0, 1.0),
        "exp_of_log": (lambda a: np.exp(np.log(a)), 0.0, 1.0),
        "log_of_a_sum": (lambda a: np.logaddexp(np.log(a), 0.0), 0.0, 1.0),
        "softplus": (lambda a: np.log(1 + np.exp(a)), 800.0, 1.0),
        "light_cone": (lambda a: np.sqrt(a * a - 1), 1.0, inf),
    }
)
def test_no_zero_is_made_up_at_a_stationary_point(f, x, want):
    got = slopes(f, x)
    assert_close(np.where(np.isnan(got), want, got), np.full(2, want))


@pytest.mark.parametrize("g", [lambda r: 1 / r, lambda r: np.sin(r) / r, lambda r: np.exp(-1 / r) ** 2])
def test_an_untaken_branch_has_no_curvature(g):
    assert_close(curvatures(lambda a: a * a + np.where(a > 0, g(np.sqrt(a)), 0.0), 0.0), np.full(4, 2.0))


def test_a_stationary_point_behind_an_untaken_branch_gives_no_nan():
    assert_close(slopes(lambda a: a + np.cos(np.where(a > 0, np.sqrt(a), 0.0)), 0.0), np.ones(2))


@pytest.mark.parametrize("f", [np.sqrt, np.log, np.cbrt, lambda x: x**0.3, lambda x: -1 / x, lambda x: np.exp(800 - x)])
def test_an_infinite_entry_of_a_jacobian_leaves_the_others_alone(f):
    x = np.array([0.0, 200.0])
    found, by_row = jacobian(f)(x), vjp(f, x)[1](np.array([0.0, 1.0]))[0]
    assert np.isinf(found[0, 0]) and found[0, 1] == found[1, 0] == by_row[0] == 0.0
    assert_close(np.array([found[1, 1], by_row[1]]), np.full(2, (f(200.0001) - f(199.9999)) / 2e-4), rtol=1e-6)


@pytest.mark.parametrize(
    ("f", "want"),
    [(lambda x: np.log(np.eye(2) @ x), [[inf, 0], [0, 1]]), (lambda x: x[1] * np.log(x), [[inf, -inf], [0, 1]])],
)
def test_an_infinite_result_leaves_the_rest_of_a_jacobian_alone(f, want):
    x, units = np.array([0.0, 1.0]), np.eye(2)
    assert [vjp(f, x)[1](unit)[0].tolist() for unit in units] == want
    assert np.transpose([jvp(f, (x,), (unit,))[1] for unit in units]).tolist() == want


def huber(r):
    size = np.abs(r)
    inner = np.minimum(size, 1.0)
    return 0.5 * inner**2 + (size - inner)


def huber_by_branch(r):
    size = abs(r)
    return 0.5 * size * size * 1.0 if size < 1 else size - 0.5


@named(
    {
        "cos_of_abs": (lambda a: math.cos(abs(a)), 0.0, -1.0),
        "cross_entropy": (cross_entropy, 0.0, 0.25),
        "squared_cross_entropy": (lambda z: cross_entropy(z) ** 2, 0.0, 0.125 + math.log(2) / 2),
        "log_cosh": (lambda a: abs(a) + math.log1p(math.exp(-2 * abs(-a))), 0.0, 1.0),
        "huber": (huber, 0.0, 1.0),
        "huber_by_branch": (huber_by_branch, 0.0, 1.0),
        "two_halves": (lambda a: max(a - 1, 0.0) ** 2 + np.minimum(a - 1, 0.0) ** 2, 1.0, 2.0),
        "clamped_square": (lambda a: np.maximum(np.sum((a * TIMES) ** 2), 0.0) + abs(a * a), 0.0, 36.0),
        "clipped_cosine": (lambda a: min(np.cos(a), 1.0), 0.0, -1.0),
        "squared_root": (lambda a: np.sqrt(np.sum((a * TIMES) ** 2)) ** 2, 0.0, 34.0),
        "squared_distance": (lambda a: math.dist((a, a, a), (0.0, 0.0, 0.0)) ** 2, 0.0, 6.0),
        "softplus": (lambda z: np.log(1 + np.exp(z)), 500.0, 0.0),
        "softplus_by_log1p": (lambda z: np.log1p(np.exp(z)), 500.0, 0.0),
        "lasso": (lambda a: a * a + 3 * np.sum(np.abs(a * TIMES)), 0.0, 2.0),
        "group_lasso": (lambda a: a * a + np.linalg.norm(a * TIMES), 0.0, 2.0),
        "squared_hypot": (lambda a: (np.hypot(a, 2 * a) / 2) ** 2, 0.0, 2.5),
        "sigmoid": (lambda z: 1 / (1 + np.exp(-z)), -800.0, 0.0),
        "root_law": (lambda d: np.sum(np.sqrt(d * TIMES)), 4.0, -3 / 32),
    }
)
def test_curvature_at_a_kink_or_a_true_zero(f, x, want):
    assert_close(curvatures(f, x), np.full(4, want))


@pytest.mark.parametrize("f", [matern, matern_by_norm, matern_in_loops])
def test_curvature_of_a_kernel_with_zeros_on_its_diagonal(f):
    want = (f(5.001) - 2 * f(5.0) + f(4.999)) / 1e-6
    assert_close(np.array([hessian(f)(5.0), hvp(f, 5.0, 1.0)]), np.full(2, want), rtol=1e-5)


@named(
    {
        "spring": (lambda a: (np.linalg.norm(a * TIMES) - TIMES[0]) ** 2, 0.0, 34.0),
        "cos_of_hypot": (lambda a: np.cos(np.hypot(a, a)), 0.0, -2.0),
        "selected_norm": (lambda a: max(np.cos(np.linalg.norm(a * TIMES)), 0.0), 0.0, -17.0),
        "cos_of_a_length": (lambda a: np.cos(np.sqrt(np.sum((a * TIMES) ** 2))), 0.0, -17.0),
        "abs_outside_a_loop": (lambda a: np.sum(np.cos(abs(a) * TIMES)), 0.0, -17.0),
        "cos_of_std": (lambda a: np.cos(np.std(a * np.array([-1.0, 1.0]))), 0.0, -1.0),
    }
)
def test_curvature_through_a_length_of_zero_is_right_or_nan(f, x, want):
    got = curvatures(f, x)
    assert_close(np.where(np.isnan(got), want, got), np.full(4, want))


def test_a_step_from_a_kink_has_no_slope_in_the_size_of_the_penalty():
    def after_a_step(penalty):
        return grad(lambda w: penalty * np.exp(abs(w)) + (w - 1) ** 2)(0.0 * TIMES[0])

    assert_close(slopes(after_a_step, 2.0), np.zeros(2))


@pytest.mark.parametrize(
    ("x", "rtol"), [(np.linspace(-40, 40, 161), 1e-11), (np.linspace(-12, 12, 97, dtype="f4"), 2e-5)]
)
def test_the_slope_of_tanh_has_its_leading_digits_everywhere(x, rtol):
    slope = grad(lambda x: np.sum(np.tanh(x)))(x)
    assert_close(slope * np.cosh(x.astype(float)) ** 2, np.ones(len(x)), rtol=rtol)


@pytest.mark.parametrize("r", [3e-4, 1e4, inf])
def test_a_literal_negative_power_in_float32(r):
    np.testing.assert_allclose(slopes(lambda r: r**-6, np.float32(r)), -6 * r**-7, rtol=1e-5)


def test_a_literal_negative_power_rounds_once():
    assert jit(lambda x: x**-2)(10.0) == jvp(lambda x: x**-2, (10.0,), (1.0,))[0] == 10.0**-2
