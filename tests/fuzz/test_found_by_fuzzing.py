"""The smallest case of each fault that the hunt for wrong gradients has found."""

import numpy as np
import pytest
import reference
from fuzz_checks import check
from fuzz_programs import Program

from enzpy import prange

CASES = {
    "strong_products_that_nothing_uses": Program(
        """
def recurse6(p8, v7, low, high, n, k, picks):
    if high <= low:
        return v7
    p8[low] = 0.5
    return 0.5

def f(x, w, a, b, picks):
    k = len(w)
    n = len(x)
    s = 0.0
    for i2 in range(x.shape[0]):
        t1 = np.zeros(3, REAL)
        for i3 in range(3):
            t1[i3] = b / math.sin(x[i2] + b)
        if i2 > 8:
            continue
        v4 = 0.0
        for i5 in range(3):
            v4 += t1[i5]
        s += v4
    v12 = recurse6(x, math.tanh(w[0]), 0, n, n, k, picks)
    return s
""",
        active=("b",),
        sizes=((2, 2, 2),),
        checks=("second_order",),
        strided=(),
        single=False,
        on_gpu=False,
        level=0,
        seed=220,
    ),
    "a_masked_load_moved_past_a_store": Program(
        """
def f(c, x, a):
    k = len(c)
    s = 0.0
    t = np.zeros(k, REAL)
    for i in range(len(x)):
        for j in range(k):
            t[j] = c[j, j]
        for j in range(k):
            s += t[k - 1 - j] * a
    return s
""",
        active=("c",),
        checks=("reverse",),
        level=3,
    ),
    "a_load_that_llvm_masks_moved_past_a_store": Program(
        """
def f(x):
    t, u, s = np.ones(len(x), REAL) * x[0], np.zeros(len(x), REAL), 0.0
    for i in range(len(x)):
        v = 1.5
        if x[i] > 0.113:
            v = t[i]
            t[i] = 0.0
        u[i] = v
    return np.sum(u) + np.sum(t * t)
""",
        active=("x",),
        sizes=((70, 1, 1),),
        checks=("primal", "reverse", "plain"),
        level=3,
    ),
    "a_copy_for_time_steps_seemed_to_alias_its_original": Program(
        """
def f(x, w, steps):
    k = len(w)
    t = w.copy()
    for _ in range(steps):
        for i in range(1, len(x)):
            for j in range(2, k - 2):
                t[::-1][k // 2] -= w[j]
        for j in range(1, k - 1):
            w[j] = t[j]
    return t[0]
""",
        active=("w",),
        sizes=((3, 7, 3),),
        checks=("reverse",),
    ),
    "a_second_derivative_of_a_checkpointed_loop": Program(
        """
def f(x, a, steps):
    for _ in checkpointed(range(1, steps), snapshots=1):
        for i in range(len(x)):
            x[i] *= a
    return x[0]
""",
        active=("x", "a"),
        checks=("second_order",),
    ),
    "a_checkpointed_loop_in_a_branch_of_the_plain_pipeline": Program(
        """
def f(x, a, steps):
    if a > 5.0:
        return a
    for i in checkpointed(range(1, steps), snapshots=3):
        x[i] = math.cos(a * x[i - 1])
    return x[0]
""",
        active=("x", "a"),
        checks=("plain",),
    ),
    "two_copies_of_a_recursion_were_taken_for_one": Program(
        """
def descend(v, low, high):
    if high <= low:
        return v
    descend(0.75, low + 1, high)
    return 0.5

def f(x, w):
    s = 0.0
    for i in prange(len(x)):
        v = descend(x[i], 0, i % 3)
        for j in range(len(w)):
            s += v + w[j]
    return s * s
""",
        active=("x",),
        checks=("reverse",),
    ),
    "a_tape_was_sized_by_a_count_that_a_later_check_refuses": Program(
        """
def f(x, w):
    s = 0.0
    for i in range(len(x)):
        t = w.copy()
        for _ in range(len(x)):
            for j in range(-i % len(w), len(w), 3):
                s += t[j]
    return s
""",
        active=("w",),
        sizes=((2, 0, 2), (2, 5, 2)),
        checks=("plain",),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_gone(name):
    assert check(CASES[name]).keys() == set(CASES[name].checks)


not_independent = reference.Programs()
X = reference.sample(9)


@not_independent(X)
def a_product(x):
    s = 1.0
    for i in prange(len(x)):
        s *= x[i]
    return s


@not_independent(X)
def the_last_value(x):
    s = 0.0
    for i in prange(len(x)):
        s = x[i] * x[i]
    return s


@not_independent(X)
def shared_scratch(x):
    t, s = np.zeros(len(x)), 0.0
    for i in prange(len(x)):
        t[0] = x[i] ** 2
        s += t[0] * x[i]
    return s + t[0]


@not_independent(X, 0.7)
def a_recurrence(x, a):
    for i in prange(1, len(x)):
        x[i] = a * x[i - 1]


@not_independent(X)
def products_in_bins(x):
    t = np.ones(len(x))
    for i in prange(len(x)):
        t[i % 2] *= x[i]
    return t[0] + 2 * t[1]


@not_independent.each
def test_a_prange_that_is_plainly_not_independent_runs_in_order(f, args):
    reference.check(f, *args, modes=("jit", "reverse"))
