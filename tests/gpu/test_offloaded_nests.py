"""Ordinary loops that become grids because of what is proved of their accesses and carried values."""

import math

import numpy as np
import pytest
from kernel_reference import check, noise

import enzpy.cuda


def by_hand(x, out):
    m = len(out) // len(x)
    for i in range(len(x)):
        for j in range(m):
            out[i * m + j] = math.sin(out[i * m + j] * x[i])
    return np.sum(out**2)


def least_positive(x, out):
    least = 5.0
    for i in range(len(x)):
        if x[i] > 0.0:
            least = np.minimum(np.minimum(least, math.exp(x[i])), 2.0 + out[i])
    return least


@pytest.mark.parametrize("f", [by_hand, least_positive])
def test_the_derivative_is_right(put, f):
    check(put, f, *noise(40, 120), modes=("forward", "reverse"))


@pytest.mark.parametrize("f", [by_hand, least_positive])
def test_it_runs_on_a_grid(cupy, f):
    x, out = noise(300, 900)
    assert enzpy.jit(f)(cupy.array(x), cupy.array(out)) == pytest.approx(f(x, out), rel=1e-12)
    text = enzpy.code_typed(f, (cupy.array(x), cupy.array(out)))
    assert "in range(256)" in text and "in range(%x_shape0)" not in text
