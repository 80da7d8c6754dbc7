"""What keeps LLVM's work small."""

import math

import numpy as np
import pytest

from enzpy import Duplicated, Reverse, jit
from enzpy.compiler import llvm
from enzpy.compiler.driver import Compilation
from enzpy.runtime.calls import parse


def module_of(f, *args):
    job, arguments, _ = parse(None, (f, *args))
    return Compilation(job, arguments).llvm


def elementwise(x):
    return np.sum(np.exp(x) * x)


def recurrence(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x[-1]


def sums_in_memory(x):
    totals = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(len(x)):
            totals[i] += x[j] * i
    return totals[-1]


def sine_and_cosine(x):
    return math.sin(x[0]) * math.cos(x[0])


@pytest.mark.parametrize("f", [elementwise, recurrence, sums_in_memory, sine_and_cosine])
def test_only_what_they_cannot_improve_is_spared_them(f):
    x = np.linspace(0, 1, 19)
    assert module_of(f, x).endswith(llvm.ALREADY_OPTIMISED) is (f is elementwise)
    assert jit(f)(x.copy()) == pytest.approx(f(x.copy()))


def clear_part_of_a_row(a, row, n):
    for j in range(n):
        a[row, j] = 0
    for j in range(n):
        a[j, row] = 0
    for j in range(n):
        a[0, j] = -0.0


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16, bool])
@pytest.mark.parametrize("n", [-2, 0, 3])
def test_a_loop_that_stores_zeros_clears_only_its_elements(dtype, n):
    ours, theirs = np.ones((2, 5, 5), dtype)
    jit(clear_part_of_a_row)(ours, 2, n)
    clear_part_of_a_row(theirs, 2, n)
    assert ours.tobytes() == theirs.tobytes()


def stacked_products(a, b):
    return np.sum((a @ b) ** 2)


def test_a_stack_of_small_products_is_not_gathered_into_lanes():
    a = np.ones((5, 3, 3))
    job, arguments, _ = parse(Reverse, (stacked_products, Duplicated(a, a * 0), Duplicated(a + 1, a * 0)))
    assert "masked.gather" not in Compilation(job, arguments).llvm
