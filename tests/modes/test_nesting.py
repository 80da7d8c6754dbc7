"""Derivatives of derivatives, in every pairing."""

import itertools
import math

import numpy as np
import pytest
from reference import ALL_MODES, Programs, assert_close, check, differences, sample

from enzpy import (
    Active,
    BatchDuplicated,
    Const,
    Duplicated,
    Forward,
    ForwardWithPrimal,
    Ref,
    Reverse,
    ReverseWithPrimal,
    autodiff,
    grad,
    hessian,
    hvp,
    jacobian,
    jit,
    jvp,
    make_zero,
    stop_gradient,
    value_and_grad,
    vjp,
)

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, V = sample(4), sample(4, low=-1.0, seed=1)


def forward_slope(f):
    return lambda a: autodiff(Forward, f, Duplicated(a, 1.0))[0]


def reverse_slope(f):
    return lambda a: autodiff(Reverse, f, Active(a))[0][0]


def sixth_power(a):
    """With a `while`, an array that is overwritten, and a branch."""
    work, k = np.ones(2), 0
    while k < 6:
        work[k % 2] = work[(k + 1) % 2] * a if a > 0 else 0.0
        k += 1
    return work[1]


def recursive_power(a, n=6):
    return 1.0 if n == 0 else a * recursive_power(a, n - 1)


@pytest.mark.parametrize("f", [sixth_power, recursive_power])
@pytest.mark.parametrize(
    "slopes",
    list(itertools.product([forward_slope, reverse_slope], repeat=3)),
    ids=lambda s: "".join(f.__name__[0] for f in s),
)
def test_third_derivatives(f, slopes):
    first, second, third = slopes
    assert_close(third(second(first(f)))(1.3), 120 * 1.3**3)


@pytest.mark.parametrize("outer", [forward_slope, reverse_slope])
@pytest.mark.parametrize("inner", [forward_slope, reverse_slope])
def test_perturbations_are_not_confused(outer, inner):
    def through_memory(a):
        shared = np.full(1, a)

        def g(b):
            shared[0] *= b
            return shared[0] * b

        return inner(g)(a) * shared[0]

    def through_a_variable(a):
        state = a

        def g(b):
            nonlocal state
            state = state * b
            return state * b

        return inner(g)(a) * state

    assert_close([outer(f)(1.5) for f in (through_memory, through_a_variable)], [8 * 1.5**3] * 2)
    assert_close(outer(lambda a: inner(lambda b: stop_gradient(a * b) * b * a)(a))(1.5), 1.5**2)


def test_a_sixth_derivative():
    f = math.sin
    for _ in range(6):
        f = grad(f)
    assert_close(f(0.7), -math.sin(0.7))


def energy(x):
    total = 0.0
    for i in range(len(x)):
        x[i] = math.sin(x[i] * x[i - 1])
        total += x[i] ** 2 * total + x[i]
    return total


def mapping(x):
    y = np.empty(3)
    for i in range(3):
        y[i] = x[i] * math.exp(x[i + 1])
    return y


# Plain Python runs the inner derivative as a compiled function of its own, so differences of these check the outer one.
programs = Programs()
programs.add("grad", lambda x: grad(energy)(x), X)
programs.add("value_and_grad", lambda x: value_and_grad(energy)(x), X)
programs.add("jvp", lambda x, v: jvp(mapping, (x,), (v,)), X, V)
programs.add("vjp", lambda x, v: vjp(mapping, x)[1](v[:3])[0], X, V)
programs.add("hvp", lambda x, v: hvp(energy, x, v), X, V)
programs.add("jacobian", lambda x: jacobian(mapping)(x), X)
programs.add("hessian", lambda x: hessian(energy)(x), X[:2])
programs.add("jit", lambda x: jit(energy)(x) * x[0], X)
programs.add("grad_of_a_dict", lambda x, a: grad(lambda p: energy(p["x"]) * p["a"] ** 2)({"x": x, "a": a}), X, 0.7)
programs.add("grad_of_a_view", lambda x: grad(energy)(x[::-2]), X)
programs.add("grad_in_a_branch", lambda a: grad(math.sin)(a) if a > 0 else a, 0.7)


@programs(X, 0.1, 3)
def gradient_descent(x, rate, steps):
    for _ in range(steps):
        x -= rate * grad(energy)(x)
    return energy(x)


@programs(2.0)
def newton(a):
    def residual(r):
        return r**3 - a

    r = a
    while abs(residual(r)) > 1e-14:
        value, slope = value_and_grad(residual)(r)
        r -= value / slope
    return r


@programs(X, V)
def reverse_mode_changes_the_arguments(x, dx):
    derivatives, y = autodiff(ReverseWithPrimal, lambda x, a: a * energy(x), Active, Duplicated(x, dx), Active(x[0]))
    return derivatives[1] * y


@programs(X, V)
def forward_mode_changes_the_arguments(x, dx):
    dy, y = autodiff(ForwardWithPrimal, energy, Duplicated(x, dx))
    return dy * y


@programs(X, V)
def an_inner_batch(x, v):
    first, second = v.copy(), v * v
    ((a, b),) = autodiff(Forward, energy, BatchDuplicated(x.copy(), (first, second)))
    autodiff(Reverse, energy, BatchDuplicated(x, (first, second)))
    return a * b + first[0] * second[1]


@programs(0.7, X)
def an_inner_structure(a, x):
    def f(box, parts):
        box.value *= parts[0][1] * parts[1]
        return box.value**2

    point = Ref(a), [x, a]
    shadow = make_zero(point)
    autodiff(Reverse, f, Duplicated(point[0], shadow[0]), Duplicated(point[1], shadow[1]))
    return shadow[0].value * shadow[1][1] + shadow[1][0][1] * point[0].value


@programs(X)
def a_row_and_a_strided_shadow(x):
    both = np.zeros((len(x), 2))
    autodiff(Reverse, energy, Duplicated(x, both[:, 1]))
    return both[0, 1] * both[2, 1]


@programs(X)
def an_inner_constant_is_scratch(x):
    def f(a, scratch):
        scratch[0] *= a * a
        return scratch[0] * scratch[1]

    return autodiff(Reverse, f, Active(x[2]), Const(x))[0][0]


@programs(X)
def an_inner_closure_is_duplicated(x):
    def f(a):
        return a * x[0] * x[1] ** 2

    df = make_zero(f)
    return autodiff(Reverse, Duplicated(f, df), Active(x[2]))[0][0] + df(1.0)


@programs(0.7, 3)
def a_derivative_in_a_recursion(a, n):
    return a if n == 0 else grad(lambda b: math.sin(a * b))(a_derivative_in_a_recursion(a, n - 1))


@programs.each
def test_programs(f, args):
    check(f, *args, modes=ALL_MODES)


def test_a_batch_over_a_batch():
    check(an_inner_batch, X, V, modes=["forward", "reverse"], width=3)


def test_an_exception_passes_through_two_derivatives():
    with pytest.raises(IndexError):
        hvp(lambda x: x[7] * x[0], X, V)
    with pytest.raises(ValueError, match="always"):
        grad(grad(lambda a: raises(a)))(1.0)


def raises(a):
    raise ValueError("always")


def test_an_untaken_branch_contributes_nothing_at_any_order():
    def f(a):
        root = math.sqrt(a)
        return root if a > 0 else a**3

    for outer, inner in itertools.product([forward_slope, reverse_slope], repeat=2):
        assert_close(outer(inner(f))(-2.0), -12.0)


def test_an_inner_shadow_that_overlaps_its_primal_is_refused():
    def f(x):
        autodiff(Reverse, energy, Duplicated(x[:3], x[1:]))
        return x[0]

    with pytest.raises(ValueError, match="shadow"):
        jit(f)(X.copy())


def test_inner_arguments_that_overlap_are_right_or_refused():
    def shift(a, b):
        for i in range(len(a)):
            a[i] *= b[i]
        return a[1] * b[2]

    def f(x):
        dx = np.zeros(4)
        autodiff(Reverse, shift, Duplicated(x[1:], dx[1:]), Duplicated(x[:3], dx[:3]))
        return dx

    try:
        got = jit(f)(X.copy())
    except ValueError:
        return
    assert_close(got, differences(lambda x: shift(x[1:], x[:3]), X))
