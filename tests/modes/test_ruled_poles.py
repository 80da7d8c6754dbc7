"""A rule with an infinite slope, beside both a choice and a stationary point."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from enzpy import grad, hessian, jvp, stop_gradient
from enzpy.rules import forward_rule, reverse_rule


def root(a):
    return np.sqrt(stop_gradient(a))


forward_rule(root)(lambda args, y, tangents: tangents[0] / (2 * y))
reverse_rule(root)(lambda args, y, dy: (dy / (2 * y),))


def slope(f):
    return lambda a, c: jvp(lambda a: f(a, c), (a,), (1.0,))[1]


def chosen(a, c):
    return np.where(c > 0, np.cos(root(a)), 0.0)


def branched(a, c):
    r = root(a)
    if c > 0:
        return r * r
    return 0.0


def looped(a, c):
    r, total = root(a), 0.0
    for k in range(c):
        total += math.cos((k + 1) * r)
    return total


def elementwise(a, c):
    return np.sum(np.where(np.full(1, c) > 0, np.cos(root(np.full(1, a))), 0.0))


@pytest.mark.parametrize("f", [chosen, branched, looped, elementwise])
def test_in_reverse_mode_only_an_untaken_branch_gives_zero(f):
    assert_array_equal([grad(f)(0.0, 1), grad(f)(0.0, 0), grad(f)(-1.0, 0)], [math.nan, 0.0, 0.0])
    assert_allclose(grad(f)(4.0, 1), 1.0 if f is branched else -math.sin(2) / 4)


def test_a_stationary_point_after_the_choice():
    def f(a, c):
        return np.cos(np.where(c > 0, root(a), 0.0))

    assert_array_equal([grad(f)(0.0, 1), grad(f)(0.0, 0)], [math.nan, 0.0])
    assert_allclose([hessian(f)(4.0, 1), hessian(f)(0.0, 0)], [math.sin(2) / 32 - math.cos(2) / 16, 0.0])


def test_in_forward_mode():
    def f(a, c):
        return root(root(np.where(c > 0, a * a * a * a, 0.0)))

    assert_array_equal([slope(f)(0.0, 1), slope(f)(2.0, 1)], [math.nan, 1.0])

    def g(a, c):
        return root(np.where(c > 0, 1 - math.cos(a), 0.0))

    assert_array_equal([slope(g)(0.0, 1), slope(g)(0.0, 0), slope(g)(1.0, 0)], [math.nan, 0.0, 0.0])
