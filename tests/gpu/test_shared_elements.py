"""Elements that several threads or iterations name, in ways that the rules allow."""

import contextlib

import numpy as np
import pytest
from kernel_reference import fetch

from enzpy import cuda, grad, jit, prange

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


@cuda.jit
def square_per_block(x, y):
    y[cuda.blockIdx.x] = x[cuda.blockIdx.x] ** 2


@cuda.jit
def square_through_a_workspace(x, y):
    work = cuda.shared.array(1, np.float64)
    work[0] = x[cuda.blockIdx.x] ** 2
    cuda.syncthreads()
    if cuda.threadIdx.x == 3:
        y[cuda.blockIdx.x] = work[0]


@pytest.mark.parametrize("kernel", [square_per_block, square_through_a_workspace])
def test_a_value_that_all_threads_store_in_a_temporary_counts_once(put, kernel, request):
    def f(x):
        y = np.empty(2)
        kernel[2, 8](x, y)
        return np.sum(y)

    emulated = put is not np.array and hasattr(request.getfixturevalue("cupy"), "__ptxsim__")
    with request.getfixturevalue("emulator").configure(races=False) if emulated else contextlib.nullcontext():
        assert fetch(grad(f)(put([1.0, 2.0]))).tolist() == [2.0, 4.0]


def test_a_workspace_with_fewer_rows_than_threads(put):
    @cuda.jit
    def kernel(x, y):
        work, t = cuda.shared.array((2, 4), np.float64), cuda.threadIdx.x
        if t < 2:
            for k in range(4):
                work[t, k] = x[t, k]
        cuda.syncthreads()
        if t < 2:
            y[t] = work[t, 0] * work[t, 1] + work[t, 2] * work[t, 3]

    kernel[1, 32](put(np.arange(1.0, 9).reshape(2, 4)), y := put(np.zeros(2)))
    assert fetch(y).tolist() == [14.0, 86.0]


@pytest.mark.parametrize(("bins", "terms"), [(np.int64, np.int64), (np.float32, np.float64)])
def test_a_histogram_whose_additions_are_not_atomic(put, bins, terms):
    def count(counts, index, x):
        for i in prange(index.size):
            counts[index[i]] += x[i]
        return counts

    assert (
        fetch(jit(count)(put(np.zeros(3, bins)), put(np.arange(60) % 3), put(np.ones(60, terms)))).tolist() == [20] * 3
    )


def test_a_recurrence_by_addition_runs_in_order(put):
    def last_sum(x):
        y = x.copy()
        for i in prange(1, y.size):
            y[i] += y[i - 1]
        return y[-1]

    assert fetch(grad(last_sum)(put(np.ones(5)))).tolist() == [1.0] * 5


def test_checks_see_the_whole_of_a_running_sum(put):
    def balance(x, table, y):
        total = 100.0
        for i in range(x.size):
            total += x[i]
            assert total > 0
            y[i] = table[int(total) - 90]
        return total

    assert jit(balance)(put(-np.ones(5)), put(np.ones(20)), put(np.zeros(5))) == 95.0
