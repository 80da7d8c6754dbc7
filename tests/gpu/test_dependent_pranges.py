"""On the GPU, too, a `prange` whose iterations meet means what `range` means."""

import math

import numpy as np
import pytest
from kernel_reference import fetch

from enzpy import grad, prange


def scattered(x, where):
    out = x * 0
    for i in prange(len(x)):
        out[where[i]] = math.sin(x[i])
    return np.sum(out * x)


def csr(x, starts):
    out = x * 0 + 1
    for i in prange(len(starts) - 1):
        for j in range(starts[i], starts[i + 1]):
            out[j] = out[j] * x[i] + j
    return np.sum(out * x)


def hopping(x, hop):
    out = x * 0 + 1
    for i in prange(len(x) // 3):
        for j in range(3):
            out[i * hop + j] *= x[i]
    return np.sum(out * x)


CASES = [
    *((scattered, where) for where in (np.arange(40)[::-1].copy(), np.arange(40) % 7)),
    *((csr, np.array(starts)) for starts in ([0, 9, 9, 22, 40], [0, 20, 9, 22, 40])),
    *((hopping, hop) for hop in (3, 1)),
]


@pytest.mark.parametrize(("f", "other"), CASES)
def test_the_gradient_is_that_of_range(put, f, other):
    x = np.linspace(0.5, 1.5, 40)
    slopes = np.array([f(x + 1e-6 * e, other) - f(x - 1e-6 * e, other) for e in np.eye(40)]) / 2e-6
    got = grad(f)(put(x), put(other) if isinstance(other, np.ndarray) else other)
    np.testing.assert_allclose(fetch(got), slopes, rtol=1e-5, atol=1e-5)
