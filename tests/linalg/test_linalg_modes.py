"""The ops on whole matrices inside every kind of control flow, in every mode."""

import numpy as np
import pytest
import scipy.linalg
from linalg_checks import assert_same, positive, rand
from reference import ALL_MODES, check

from enzpy import checkpointed, grad, prange, stop_gradient

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def overwriting(a, v):
    lower = np.linalg.cholesky(a)
    values, vectors = np.linalg.eigh(a)
    x = np.linalg.solve(a, v)
    a[:] = lower @ vectors * np.linalg.det(a / 6)
    lower[:] = vectors[:] = 0.0
    return np.sum(x * values) + np.linalg.slogdet(a)[1]


def step(a, v):
    return np.sin(np.linalg.solve(a + np.outer(v, v), a.T @ v))


def until_small(a, v):
    while np.linalg.norm(v) > 0.2:
        v = 0.5 * step(a, v)
    return np.sum(v)


def recursive(a, v, depth):
    if depth == 0:
        return v @ v
    v[:] = step(a, v)
    return recursive(a, v, depth - 1) * np.linalg.det(a / 6)


def with_checkpoints(a, v, steps):
    for k in checkpointed(range(steps), snapshots=2):
        v[:] = step(a, v) if k % 3 else a @ v / 6
    return np.sum(v)


def many_steps(a, v, steps):
    for _ in range(steps):
        v = v + 0.01 * np.sin(a @ v)
    return np.sum(v)


def in_parallel(a, v, count):
    total = 0.0
    for k in prange(count):
        total += np.sum(scipy.linalg.solve_triangular(a, a @ np.sin(v * k / count)))
    return total


@pytest.mark.slow(keep=3)
@pytest.mark.parametrize(
    ("f", "rest"),
    [
        (overwriting, ()),
        (until_small, ()),
        (recursive, (3,)),
        (with_checkpoints, (7,)),
        (many_steps, (40,)),
        (in_parallel, (100,)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_every_mode(f, rest):
    check(f, positive(5), rand(5), *rest, modes=ALL_MODES)


def test_several_lanes():
    check(overwriting, positive(5), rand(5), width=2)


def test_a_third_derivative():
    a = positive(5)
    inverse = np.linalg.inv(a + 0.3 * np.eye(5))
    got = grad(grad(grad(lambda s: np.linalg.slogdet(a + s * np.eye(5))[1])))(0.3)
    assert_same(got, 2 * np.trace(inverse @ inverse @ inverse))


def test_an_operand_without_a_derivative():
    a, v = positive(5), rand(5)
    da, dv = grad(lambda a, v: np.sum(np.linalg.solve(stop_gradient(a), v)), (0, 1))(a, v)
    assert_same((da, dv), (np.zeros((5, 5)), np.linalg.solve(a.T, np.ones(5))))
