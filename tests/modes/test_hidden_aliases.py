"""Arrays that reach a derivative under a second name, by way of a list, a branch or a loop."""

import numpy as np
import pytest
from reference import check, sample

from enzpy import CompileError, Duplicated, Reverse, autodiff, checkpointed, grad, jacobian, jit, stop_gradient
from enzpy.rules import split_rule

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def test_a_nest_hands_on_the_array_that_it_reads():
    def f(x, steps):
        u, v, total = x.copy(), np.zeros(len(x)), 0.0
        for _ in range(steps):
            kept = x
            for i in range(len(u)):
                a = 0.0
                for j in range(len(u)):
                    a += 0.1 * u[j] * u[j] * x[i]
                v[i] = a
                if a > 0.1:
                    kept = u
            for i in range(len(u)):
                u[i] = np.sin(v[i])
            total += kept[0]
        return total

    check(f, sample(20), 1, modes=("reverse",))


def test_jacobian_follows_two_names_of_an_array_that_is_written():
    def f(x, shared):
        a, c = np.zeros(2), np.ones(2)
        b = a if shared else c

        def g(z):
            a[:] = 2.0
            return z * b

        return jacobian(g)(x)[0, 0]

    assert jit(f)(np.ones(2), False) == 1.0
    assert jit(f)(np.ones(2), True) == 2.0


def written_directly_and_read_from_a_list(x, n):
    buffer = np.zeros(n)
    held = [buffer for _ in range(n)]

    def g(z):
        buffer[0] = z * z
        return held[n - 1][0]

    return grad(g)(x[0])


def an_argument_changed_through_a_list(x, n):
    u, du = x * 1.0, np.zeros(len(x))
    held = [u for _ in range(n)]

    def g(z):
        held[0][0] = 3.0
        return np.sum(z * z)

    autodiff(Reverse, g, Duplicated(u, du))
    return du[0]


def a_stopped_view_changed_through_a_list(x, n):
    y = x * 2.0
    held = [stop_gradient(y) for _ in range(n)]
    held[n - 1][0] = 5.0
    return np.sum(y * y)


@pytest.mark.parametrize(
    ("f", "problem"),
    [
        (written_directly_and_read_from_a_list, "identity is not known"),
        (an_argument_changed_through_a_list, "with a shadow and without one"),
        (a_stopped_view_changed_through_a_list, "view that has no derivative"),
    ],
)
def test_a_list_does_not_hide_an_alias(f, problem):
    with pytest.raises(CompileError, match=problem):
        grad(f)(sample(3), 2)


def test_what_a_rule_saved_outlasts_the_buffers_of_a_checkpointed_loop():
    def square(x):
        return np.sum(x * x)

    split_rule(square, lambda x: (np.sum(x * x), x), lambda args, shadows, saved, dy: (2 * saved * dy,))

    def f(x, a, outer, inner):
        u, total = x * 1.0, 0.0
        for _ in range(outer):
            total += square(u)
            for _ in checkpointed(range(inner), snapshots=2):
                u = np.linalg.solve(a, u)
        return total

    x = sample(20)
    np.testing.assert_allclose(grad(f)(x, 2 * np.eye(20), 5, 1), 2 * x * sum(0.25**k for k in range(5)))
