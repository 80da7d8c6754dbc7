"""What loops carry: reductions under branches and through inner loops, and what only looks like one."""

import numpy as np
import pytest
from against_plain import SIZES, normal
from processors import AVX2, code_for

from enzpy import code_typed, jit


def twice(x):
    top = -np.inf
    for i in range(len(x)):
        top = np.maximum(np.maximum(top, x[i, 0] * x[i, 0]), x[i, 1] * 3.0)
    return top


def sometimes(x):
    least = 5.0
    for i in range(len(x)):
        if x[i, 0] > 0.0:
            least = np.minimum(least, np.exp(x[i, 1]))
    return least


def nested(x):
    top = -1.0
    for i in range(len(x)):
        for j in range(x.shape[1]):
            top = np.maximum(top, np.sin(x[i, j]))
    return top


def clamped(x):
    level = 0.0
    for i in range(len(x)):
        level = np.minimum(np.maximum(level, np.exp(x[i, 0]) - 2.0), np.exp(x[i, 1]))
    return level


def floored(x):
    total = 0.0
    for i in range(len(x)):
        total = np.maximum(total + np.sin(x[i, 0]), x[i, 1])
    return total


def watched(x):
    top, total = 0.0, 0.0
    for i in range(len(x)):
        top = np.maximum(top, np.exp(x[i, 0]))
        total += top
    return total


@pytest.mark.parametrize("f", [twice, sometimes, nested, clamped, floored, watched])
def test_the_result_is_pythons(f):
    compiled = jit(f)
    for n in SIZES:
        x = normal(n, 2)
        assert compiled(x) == pytest.approx(f(x), rel=1e-12)
    x[40, 1] = np.nan
    assert compiled(x) == pytest.approx(f(x), rel=1e-12, nan_ok=True)


def test_only_a_true_reduction_runs_in_lanes():
    with code_for(AVX2):
        found = {f: "lanes=" in code_typed(f, (normal(8, 2),)) for f in (sometimes, clamped, floored, watched)}
    assert found == {sometimes: True, clamped: False, floored: False, watched: False}
