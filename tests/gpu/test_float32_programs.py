"""A parameter that many threads read has an accurate float32 gradient. The CPU's cases are in `optimisations/`."""

import numpy as np
import pytest
from kernel_reference import fetch

from enzpy import cuda, grad

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
N = 2**15  # a float32 total of so many tenths is off by 3e-4


@cuda.jit
def scaled(w, x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = w[0] * x[i]


def launched(blocks):
    def f(w, x):
        y = np.empty_like(x)
        scaled[blocks, 16](w, x, y)
        return np.sum(y)

    return f


@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: np.sum(w[0] * x),
        lambda w, x: np.sum(w * x),
        lambda w, x: np.sum(w[x.astype(np.int64)] * x),
        lambda w, x: np.sum(x[:, None] @ w),
        launched(1),
        launched(N // 16),
    ],
)
def test_a_parameter_that_every_thread_reads(put, f):
    x = np.full(N, 0.1, np.float32)
    gradient = fetch(grad(f)(put(np.ones(1, np.float32)), put(x)))
    assert gradient[0] == pytest.approx(np.sum(x, dtype=float), rel=5e-6)
