"""Arrays that a loop has put in a list, and that a long loop then reads, have accurate float32 derivatives."""

import numpy as np
import pytest

from enzpy import grad, prange

N = 200_000
X = np.full(N, np.float32(0.1))


def each_in_every_step(parts, x):
    total = 0.0
    for i in range(len(x)):
        for part in parts:
            total += np.sum(part * x[i])
    return total


def one_in_a_step(parts, x):
    total = 0.0
    for i in prange(len(x)):
        total += parts[-1 - i % len(parts)][0] * x[i]
    return total


def as_layers(parts, x):
    total = 0.0
    for i in range(len(x)):
        h = np.full(len(parts[0]), x[i])
        for j in range(len(parts)):
            total += np.sum(parts[j].reshape(1, -1) @ h)
    return total


def summed_first(parts, x):
    total = 0.0
    for i in range(len(x)):
        total += abs(sum(part[0] for part in parts) + 1) * x[i] - x[i]
    return total


def alike(w):
    return [w[j] * 2 for j in range(len(w))]


def ragged(w):
    return [w[j, j:] * 2 for j in range(len(w))]


def with_views(w):
    parts = [w[0, ::-1]]
    for j in range(1, len(w)):
        parts.append((w[j] * 2)[::-1][j:])
    return parts


@pytest.mark.parametrize(
    ("make", "use"),
    [
        *((make, each_in_every_step) for make in (alike, ragged, with_views)),
        *((make, one_in_a_step) for make in (alike, ragged)),
        (alike, as_layers),
        (alike, summed_first),
    ],
)
def test_the_gradient_through_a_list(make, use):
    def f(w, x):
        return use(make(w), x)

    units = np.eye(20).reshape(20, 4, 5)  # it is linear, and repeats after four steps
    wanted = np.reshape([f(unit, np.float64(X[:4])) for unit in units], (4, 5)) * (N // 4)
    np.testing.assert_allclose(grad(f)(np.ones((4, 5), np.float32), X), wanted, rtol=2e-6)
