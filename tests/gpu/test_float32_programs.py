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


@cuda.jit
def in_rounds(w, x, y):
    own, tile, t = cuda.local.array(2, np.float32), cuda.shared.array(2, np.float32), cuda.threadIdx.x
    own[0], own[1], total = w[t, 0], w[t, 1], np.float32(0)
    for start in range(0, x.size, 2):
        tile[t] = x[start + t]
        cuda.syncthreads()
        total += own[start // 2 % 2] * tile[0] + w[t, 2] * tile[1]
        cuda.syncthreads()
    y[t] = total


def test_a_threads_own_sums_across_barriers(put):
    def f(w, x):
        y = np.empty(2, np.float32)
        in_rounds[1, 2](w, x, y)
        return np.sum(y)

    gradient = fetch(grad(f)(put(np.ones((2, 3), np.float32)), put(np.full(N // 4, 0.1, np.float32))))
    np.testing.assert_allclose(gradient, np.tile([1, 1, 2], (2, 1)) * N / 160, rtol=1e-6)
