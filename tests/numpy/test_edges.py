"""NumPy's functions at the ends of narrow integer types, and around infinities."""

import math

import numpy as np
import pytest
import scipy.special
from reference import assert_close, jacobian_of

from enzpy import CompileError, grad, hessian, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

inf = math.inf
BYTES, WORDS = np.array([0, 3, 200], np.uint8), np.array([50_000, 59_000, 7], np.int32)


def put(i):
    y = np.zeros(300)
    np.put(y, i, 1.0)
    return y


VALUES = {
    "clip": (lambda x: (np.clip(x, -5, 256), x.clip(1, 100)), BYTES),
    "put": (put, BYTES),
    "unravel_index": (lambda i: np.unravel_index(i, (16, 16)), BYTES),
    "ravel_multi_index": (lambda i: np.ravel_multi_index((i, i), (60_000, 60_000)), WORDS),
    "average": (lambda x: np.average(x, weights=x), WORDS),
    "gradient": (lambda x: np.gradient(np.arange(3.0), x[::-1]), BYTES),
    "dist": (lambda x: math.dist(x[:2], x[1:]), BYTES),
    "isclose": (lambda x: math.isclose(x[1], x[2], abs_tol=100), BYTES),
    "median_of_infinities": (np.median, np.array([-inf, -inf, -inf, 1.0])),
    "gradient_across_infinity": (np.gradient, np.array([1.0, 2.0, inf, 5.0, 6.0])),
    "interp_of_infinities": (lambda y: np.interp([0.0, 0.5, 1.0, 1.5], [0, 1, 2], y), np.array([-inf, 1.0, inf])),
    "betaln": (lambda x: scipy.special.betaln(x, 2.0), np.array([inf])),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    f, x = VALUES[name]
    got, want = np.array(jit(f)(x)), np.array(f(x))
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=1e-12)


def test_an_int_beyond_the_dtype_raises_only_where_it_is_reached():
    def f(x, scaled):
        return np.sum(x * 256) if scaled else np.sum(x)

    assert jit(f)(BYTES, np.False_) == 203
    with pytest.raises(OverflowError, match="256"):
        jit(f)(BYTES, np.True_)


def test_a_raise_in_the_middle_of_a_sweep_is_not_lost():
    def refuse(x):
        raise ValueError("no")

    with pytest.raises((CompileError, ValueError), match="no"):
        jit(lambda x: np.fromiter(map(refuse, x), float) + np.vectorize(refuse)(x))(np.ones(2))
    with pytest.raises((CompileError, ValueError), match="no"):
        jit(lambda x: np.vectorize(refuse)(x))(np.ones(2))


def distances(x):
    points = x.reshape(3, 2)
    return np.sqrt(np.sum((points[:, None] - points) ** 2, -1))


def filled_diagonal(x):
    d = distances(x)
    np.fill_diagonal(d, inf)
    return np.sum(1 / d)


def left_to_right(x):
    moves = np.log(np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1.0]]))
    state = np.log(np.array([1.0, 0, 0]))
    for row in x.reshape(2, 3):
        state = scipy.special.logsumexp(state[:, None] + moves, axis=0) + row
    return scipy.special.logsumexp(state)


LEFT_OUT = {
    "indices": lambda x: np.sum(np.sqrt(x)[np.where(x > 0)]),
    "compress": lambda x: np.sum(np.compress(x > 0, np.sqrt(x))),
    "choose": lambda x: np.sum(np.choose((x > 0) * 1, [x, np.sqrt(x)])),
    "triangle": lambda x: np.sum(1 / distances(x)[np.triu_indices(3, 1)]),
    "filled_diagonal": filled_diagonal,
    "impossible_states": left_to_right,
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_is_left_out_spoils_no_gradient(name):
    f, x = LEFT_OUT[name], np.array([1.0, -1.0, 2.0, 0.5, -0.3, 3.0])
    with np.errstate(all="ignore"):
        want = jacobian_of(lambda x: np.array([f(x)]), x)
    assert_close(grad(f)(x), np.ravel(want), 1e-6)


def test_a_squared_kink_has_its_curvature():
    for f in (lambda x: np.linalg.norm(x) ** 2, lambda x: np.sum(np.abs(x) ** 2)):
        assert np.array_equal(hessian(f)(np.zeros(2)), 2 * np.eye(2))
