"""`prange` on the thread pool. The loops are long enough to be shared."""

import math

import numpy as np
import pytest
from against_plain import agree, ir_of, normal
from processors import code_typed

import enzpy
from enzpy import grad, jit, prange

N = 20_011


@pytest.fixture(autouse=True)
def three_threads():
    before = enzpy.get_num_threads()
    enzpy.set_num_threads(3)
    yield
    enzpy.set_num_threads(before)


def bins(limit):
    return np.random.default_rng(0).integers(0, limit, N)


def likelihood(w, x, gain):
    t, total = np.empty(len(w)), 0.0
    for i in prange(len(x)):
        for j in range(len(w)):
            t[j] = math.sin(w[j] * x[i])
        total += gain * t[0] * t[-1]
    return total


def scatter(x, where, table, out):
    for i in prange(len(x)):
        out[where[i], 1, 0] += math.exp(x[i] * table[where[i - 1], 0, 1])
    return np.sum(out * out)


def neighbours(u, out):
    for i in prange(1, len(u) - 1):
        out[i] = math.sin(u[i - 1]) * math.cos(u[i + 1])
    return np.sum(out * out)


PROGRAMS = {
    likelihood: (normal(3), normal(N), 0.7),
    scatter: (0.1 * normal(N), bins(5), normal(5, 2, 2), normal(5, 2, 6)[:, :, ::-2]),
    neighbours: (normal(N), normal(N + 1)),
}


@pytest.mark.parametrize("f", PROGRAMS)
def test_threads_change_nothing(f):
    assert "for tasks" in ir_of(f, *PROGRAMS[f])
    agree(f, *PROGRAMS[f])


def test_results_repeat_to_the_bit():
    gradient = grad(likelihood)
    assert len({gradient(*PROGRAMS[likelihood]).tobytes() for _ in range(20)}) == 1


def test_a_histogram_of_integers_loses_no_count():
    def histogram(x, where):
        counts = np.zeros(3, np.int64)
        for i in prange(len(x)):
            counts[where[i]] += 1 + (math.sin(x[i]) > 2.0)
        return counts

    assert np.array_equal(jit(histogram)(normal(N), bins(3)), np.bincount(bins(3)))


def test_a_loop_whose_iterations_are_plainly_not_independent_runs_in_order():
    def f(x, last):
        for i in prange(len(x)):
            last[0] = math.sin(x[i]) + math.exp(x[i])
            x[i] = last[0] * last[0]

    x, want = normal(N), normal(N)
    jit(f)(x, np.zeros(1))
    f(want, np.zeros(1))
    np.testing.assert_allclose(x, want)


def overlapping_rows(counts, frames):
    hop = frames.shape[1] // 4
    for i in prange(len(frames)):
        for j in range(frames.shape[1]):
            counts[i * hop + j] += frames[i, j]


def from_both_ends(counts, frames):
    for i in prange(len(frames)):
        counts[i] += frames[i, 0]
        counts[len(frames) - 1 - i] += frames[i, 1]


def separate_rows(counts, frames):
    width = frames.shape[1]
    for i in prange(len(frames)):
        for j in range(1, width - 1):
            counts[i * width + j] += frames[i, j]


def from_an_offset(counts, frames):
    for i in prange(len(frames)):
        counts[i + frames.shape[1] - 3] += frames[i, 1]


@pytest.mark.parametrize(
    ("f", "shared"), [(overlapping_rows, False), (from_both_ends, False), (separate_rows, True), (from_an_offset, True)]
)
def test_integers_are_added_on_threads_only_where_iterations_keep_apart(f, shared):
    assert ("tasks" in code_typed(f, (enzpy.Array[int, 1], enzpy.Array[int, 2]))) == shared
