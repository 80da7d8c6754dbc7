"""Loops that only elimination shows to be independent, and loops that are collapsed, versioned or split."""

import math
import re

import numpy as np
import pytest
from against_plain import SIZES, agree, ir_of, normal

from enzpy import prange


def in_threes(x, out):
    for i in range(len(x)):
        for j in range(min(out.size // 200, 3)):
            out[3 * i + j] = math.exp(x[i] * j)
    return np.sum(out**2)


def first_half(x, out):
    n = len(x)
    for i in range(n):
        out[i] = math.sin(out[i + n]) * x[i]
    return np.sum(out**2)


def one_iteration_stores(x, out):
    for i in range(len(x)):
        if i == 5:
            out[0] = math.exp(math.sin(x[i]))
        out[i + 1] = math.exp(x[i])
    return np.sum(out**2)


def by_hand(x, out):
    m = len(out) // 100
    for i in range(len(x)):
        for j in range(m):
            out[i * m + j] = math.sin(out[i * m + j] * x[i])
    return np.sum(out**2)


def overrunning(x, out):
    m = len(out) // 100
    for i in range(len(x)):
        for j in range(m + 1):
            out[i * m + j] = math.sin(out[i * m + j] * x[i])
    return np.sum(out**2)


def overlapping(x, out):
    n = len(x)
    for i in range(n):
        out[i + n - 1] = math.sin(out[2 * i]) * x[i]
    return np.sum(out**2)


@pytest.mark.parametrize("f", [in_threes, first_half, one_iteration_stores, by_hand, overrunning, overlapping])
def test_the_derivative_is_that_of_the_plain_pipeline(f):
    for n in SIZES:
        agree(f, normal(n), normal(600))


def test_a_loop_that_reads_beyond_what_it_writes_runs_in_lanes():
    def first_loop(f):
        return ir_of(f, normal(8), normal(600)).partition("for ")[2]

    assert first_loop(first_half).startswith("lanes=")
    assert not first_loop(overlapping).startswith("lanes=")


def diffusing(u, rate, steps):
    flux = np.zeros_like(u)
    for _ in range(steps):
        for i in prange(len(u) - 1):
            flux[i] = rate[0] * u[i] * (u[i + 1] - u[i])
        for i in prange(1, len(u) - 1):
            u[i] += flux[i] - flux[i - 1]
    return np.sum(u * u)


def test_time_steps_of_parallel_loops_are_run_again_in_segments():
    assert re.search(r"floor_div %\w+, 8\n", ir_of(diffusing, normal(9), normal(1), 20))
    for n, steps in ((3, 1), (40, 70), (30_000, 35)):
        agree(diffusing, 1 + 0.1 * normal(n), np.array([0.1]), steps)
