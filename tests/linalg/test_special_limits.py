"""Special functions that have saturated: no made-up zero where they undo a pole, and no digits lost beside a 1."""

import math

import numpy as np
import pytest

from enzpy import grad, jit, jvp

special, stats = pytest.importorskip("scipy.special"), pytest.importorskip("scipy.stats")
pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

WEIGHTS, TIMES = np.array([1.0, 2, 3]), np.array([0.0, 1, 2])


def both_modes(f, x):
    x = np.array(x, float)
    return grad(f)(x), np.array([jvp(f, (x,), (unit,))[1] for unit in np.eye(len(x))])


def rows_of_logs(p):
    return special.logsumexp(special.logsumexp(np.log(p.reshape(2, 2)), axis=1))


def mixture(p):
    scores = np.log(p) + np.log(WEIGHTS)
    return np.max(scores) + np.log(np.sum(np.exp(scores - np.max(scores))))


def normalised_in_place(p):
    scores = np.log(p)
    scores -= scores.max()
    return scores[1] - np.log(np.sum(np.exp(scores)))


def odds(p):
    return np.sum(np.where(p >= 0, 1 / (1 + np.exp(-np.log(p / (1 - p)))), 0.0))


@pytest.mark.parametrize(
    ("f", "at", "slopes"),
    [
        (lambda p: np.sum(special.ndtr(special.ndtri(p))), [0, 0.3, 1], 1),
        (lambda p: np.sum(np.exp(stats.norm.logsf(stats.norm.ppf(p)))), [0, 0.3, 1], -1),
        (lambda p: np.sum(special.expit(special.logit(p))), [0, 0.3, 1], 1),
        (odds, [0, 0.3, 1], 1),
        (lambda p: special.logsumexp(np.log(p), b=WEIGHTS), [0, 0.5, 0.5], WEIGHTS / 2.5),
        (lambda p: special.softmax(np.log(p))[0], [0, 0.5, 0.5], [1, 0, 0]),
        (lambda p: special.log_softmax(np.log(p))[1], [0, 0.5, 0.5], [-1, 1, -1]),
        (mixture, [0, 0.5, 0.5], WEIGHTS / 2.5),
        (normalised_in_place, [0, 0.5, 0.5], [-1, 1, -1]),
        (rows_of_logs, [0, 0, 0.5, 0.5], 1),
        (lambda p: np.logaddexp(np.logaddexp(np.log(p[0]), np.log(p[1])), np.log(p[2])), [0, 0, 0.5], 2),
    ],
)
def test_a_slope_at_a_pole_is_right_or_nan(f, at, slopes):
    at_an_end = np.isin(at, (0, 1))
    for got in both_modes(f, at):
        assert (np.isclose(got, slopes) | (np.isnan(got) & at_an_end)).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sum(stats.norm.sf(np.log(TIMES / x[0]) / x[1])),
        lambda x: special.logsumexp(np.log(TIMES * x[0]) + x[1] * TIMES, b=WEIGHTS),
        lambda x: mixture(TIMES * x[0] / (1 + TIMES * x[1])),
        lambda x: special.softmax((x[0] * TIMES + np.log(TIMES)) / x[1])[1],
    ],
)
def test_a_constant_zero_under_the_logarithm_adds_nothing(f):
    x = np.array([1.5, 0.7])
    with np.errstate(divide="ignore"):
        wanted = [(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(both_modes(f, x), [wanted] * 2, rtol=1e-6)


def test_a_logsumexp_near_zero():
    x = np.array([[-40, 0, -np.inf], [0, 0, 1], [-np.inf] * 3, [np.inf, 0, 0]])
    got = jit(lambda x: special.logsumexp(x, axis=1))(x)
    np.testing.assert_allclose(got, [math.exp(-40), math.log(2 + math.e), -np.inf, np.inf], rtol=1e-14)
