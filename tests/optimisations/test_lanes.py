"""Loops that run in the lanes of vectors."""

import math
import re

import numpy as np
import pytest
from against_plain import SIZES, agree, ir_of, normal
from processors import AVX2, AVX512, code_for

from enzpy import Array, Const, Reverse, code_typed, grad, jit


def indices(n, limit, columns=2):
    return np.random.default_rng(n).integers(-limit, limit, (n, columns))


def scores(w, x):
    t, loss = np.empty(len(w)), 0.0
    for i in range(len(x)):
        for c in range(len(w)):
            s = 0.0
            for j in range(x.shape[1]):
                s += w[c, j] * x[i, j]
            t[c] = s
        for c in range(len(w)):
            loss += math.tanh(t[c] - t[0]) * t[c]
    return loss


def ragged(x, lengths, a):
    total = 0.0
    for i in range(len(x)):
        p = x[i]
        for _ in range(lengths[i, 0]):
            p = math.sin(p) * a + x[i]
        total += p * p
    return total


def converging(x, a):
    total = 0.0
    for i in range(len(x)):
        y, rounds = x[i], 0
        while abs(y) > 1e-3 and rounds < 40:
            y = a * math.sin(y) if y > 0.5 else math.tanh(y) * a + 0.01 * y * x[i]
            rounds += 1
        total += y * rounds
    return total


def springs(x, edges, cutoff):
    energy = 0.0
    for e in range(len(edges)):
        i, j = edges[e, 0], edges[e, 1]
        r2 = (x[i, 0] - x[j, 0]) ** 2 + (x[i, 1] - x[j, 1]) ** 2 + (x[i, 2] - x[j, 2]) ** 2
        if 0.0 < r2 < cutoff:
            energy += math.log(r2) * math.sqrt(r2) / (1.0 + r2) ** 3
    return energy


def backwards(x, out):
    n = len(x)
    for i in range(n):
        if x[i] > 0.0:
            out[n - 1 - i] = math.exp(x[i]) * out[n - 1 - i]


def stencil(u, out):
    for i in range(2, len(u) - 1):
        out[i] = u[i - 2] * u[i + 1] + math.sin(u[i])


def periodic(u, out):
    n = len(u)
    for i in range(n):
        out[i] = u[i - 1] * u[(i + 1) % n] + u[max(i - 2, 0)] * (2.0 if i == n - 1 else u[i])


def extremes(x):
    top, where, low = -math.inf, -1, 0.25
    for i in range(len(x)):
        if x[i] > top:
            top, where = x[i], i
    for i in range(len(x)):
        low = min(low, x[i] * x[i] + x[i])
    return low * where + (top if where >= 0 else 0.0)


PROGRAMS = {
    scores: lambda n: (normal(3, 11), normal(n, 11)),
    ragged: lambda n: (normal(n), indices(n, 6), 0.7),
    converging: lambda n: (normal(n), 0.7),
    springs: lambda n: (normal(9, 3), np.sort(indices(n, 9), axis=0) // [4, 1], 6.0),
    backwards: lambda n: (normal(n), normal(n + 1)),
    stencil: lambda n: (normal(n), normal(n + 1)),
    periodic: lambda n: (normal(n), normal(n + 1)),
    extremes: lambda n: (normal(n).round(1),),
}


@pytest.mark.parametrize("f", PROGRAMS)
def test_vectors_change_nothing(f):
    for n in (*SIZES, 300):
        agree(f, *PROGRAMS[f](n))


@pytest.mark.parametrize("cpu", [AVX2, AVX512])
@pytest.mark.parametrize("f", [scores, backwards, stencil, periodic, extremes])
def test_it_runs_in_lanes(f, cpu):
    assert "lanes=" in ir_of(f, *PROGRAMS[f](8), cpu=cpu)


def test_iterations_that_diverge_need_eight_lanes_to_gain():
    args = PROGRAMS[converging](8)
    assert ["lanes=" in ir_of(converging, *args, cpu=cpu) for cpu in (AVX2, AVX512)] == [False, True]


def test_float32():
    for n in (5, 40, 70):
        agree(scores, *(x.astype(np.float32) for x in PROGRAMS[scores](n)), rtol=2e-3)


@pytest.mark.parametrize("cpu", [AVX2, AVX512])
def test_an_outer_loop_is_chosen_over_short_inner_ones(cpu):
    with code_for(cpu):
        text = code_typed(scores, (Array[float, 2], Const[Array[float, 2]]), Reverse)
    assert re.search(r"for lanes=\d+ %i\b", text)


def test_a_stencils_adjoint_adds_once_to_each_element():
    loop = ir_of(stencil, *PROGRAMS[stencil](8)).split("for lanes")[-1].split("yield")[0]
    assert loop.count("accumulate") == 1


def test_a_search_needs_no_tape():
    assert "alloc" not in ir_of(extremes, normal(8))


def test_the_first_of_equals_wins_a_strict_search_and_the_last_a_loose_one():
    def search(x):
        first = last = -1
        top = peak = -math.inf
        for i in range(len(x)):
            if x[i] > top:
                top, first = x[i], i
        for i in range(len(x)):
            if x[i] >= peak:
                peak, last = x[i], i
        return first, last

    x = np.zeros(50)
    x[[11, 18, 44]], x[[0, 30]] = 3.0, np.nan
    assert jit(search)(x) == (11, 44)


def test_a_bad_index_in_one_lane_is_named():
    edges = np.zeros((40, 2), np.int64)
    edges[27, 1] = 9
    with pytest.raises(IndexError, match="index 9 "):
        grad(springs)(normal(9, 3), edges, 1.0)


def test_a_branch_not_taken_stays_out_of_a_long_chain_of_products():
    def f(x):
        total = 0.0
        for i in range(len(x)):
            r = np.sqrt(x[i])
            for _ in range(4):
                r = r * (r + x[i]) * np.log(x[i])
            total += r if x[i] > 0.0 else x[i]
        return total

    x = np.tile([1.1, -2.0, 0.0], 9)
    assert np.array_equal(grad(f)(x)[x <= 0], np.ones(18))
    agree(f, x)


def test_a_nan_ends_a_search_that_keeps_a_running_maximum():
    def peak(x):
        best, where = -np.inf, -1
        for i in range(len(x)):
            if x[i] > best:
                where = i
            best = np.maximum(best, x[i])
        return where

    x = np.arange(100.0)
    x[5] = np.nan
    assert jit(peak)(x) == peak(x) == 4
