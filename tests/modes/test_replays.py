"""However often a derivative runs a function, Python is called as in one plain call."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from enzpy import (
    BatchDuplicated,
    Reverse,
    autodiff,
    checkpointed,
    grad,
    hessian,
    hvp,
    jacobian,
    jit,
    value_and_grad,
    vjp,
)
from enzpy.rules import external, forward_rule, reverse_rule, split_rule
from enzpy.runtime.logs import Answer, Archive, Cursor, Log

Z = np.random.default_rng(0).standard_normal(1000)
X = np.linspace(0.5, 1.5, 9)


def noise():
    """An external that gives the numbers of `Z` in turn, and those that it has given."""
    drawn = []

    def draw():
        drawn.append(Z[len(drawn)])
        return drawn[-1]

    return external(draw, returns=float), drawn


def walk(draw):
    def price(volatility, steps):
        p = 1.0
        for _ in checkpointed(range(steps), snapshots=2):
            p *= 1 + volatility * draw()
        return p

    return price


def slopes(z):
    """The value of a walk at 0.1, and two derivatives."""
    value, ratios = np.prod(1 + 0.1 * z), z / (1 + 0.1 * z)
    return value, value * ratios.sum(), value * (ratios.sum() ** 2 - np.sum(ratios**2))


@pytest.mark.parametrize(
    ("derivative", "order"),
    [
        (grad, 1),
        (jacobian, 1),
        (lambda f: lambda a, n: vjp(f, a, n)[1](1.0)[0], 1),
        (hessian, 2),
        (lambda f: grad(grad(f)), 2),
        (lambda f: lambda a, n: hvp(lambda a: f(a, n), a, 1.0), 2),
    ],
)
def test_a_checkpointed_loop(derivative, order):
    draw, drawn = noise()
    assert_allclose(derivative(walk(draw))(0.1, 11), slopes(Z[:11])[order])
    assert len(drawn) == 11


def test_nested_checkpoints_in_a_plain_loop_with_a_varying_number_of_draws():
    draw, drawn = noise()

    def f(a, n):
        p = 1.0
        for _ in range(n - 2):
            for i in checkpointed(range(n), snapshots=2):
                for j in checkpointed(range(i + 1), snapshots=1):
                    if j != 1:
                        p *= 1 + a * draw()
        return p

    assert_allclose(value_and_grad(f)(0.1, 5), slopes(Z[:33])[:2])
    assert len(drawn) == 33


def test_a_buffer_that_is_returned_each_time_at_a_width_of_two():
    buffer, calls = np.zeros(9), []

    def fill():
        buffer[:] = Z[9 * len(calls) :][:9]
        calls.append(1)
        return buffer

    draw = external(fill, returns=np.zeros(9))

    def f(x):
        u = x.copy()
        for _ in checkpointed(range(6), snapshots=2):
            u *= draw()
        return u.sum()

    shadows = np.zeros(9), np.zeros(9)
    autodiff(Reverse, f, BatchDuplicated(X, shadows))
    assert_allclose(shadows, [Z[:54].reshape(6, 9).prod(0)] * 2)
    assert len(calls) == 6


@pytest.mark.parametrize("rows", [9, 6], ids=["columns", "rows"])
def test_a_jacobian_in_blocks(rows, capsys):
    draw, drawn = noise()

    def f(x, a):
        print("here")
        return x[:rows] * draw() * a, a * draw()

    (by_x, by_a), (_, last) = jacobian(f, (0, 1))(X, 2.0)
    assert_allclose(by_x, 2 * Z[0] * np.eye(9)[:rows])
    assert_allclose([*by_a, last], [*(Z[0] * X[:rows]), Z[1]])
    assert (len(drawn), capsys.readouterr().out) == (2, "here\n")


def test_jacobians_in_a_checkpointed_loop():
    draw, drawn = noise()

    def f(a, n):
        p = 1.0
        for _ in checkpointed(range(n), snapshots=2):
            p *= np.trace(jacobian(lambda v: v * (1 + a * draw()))(X)) / 9
        return p

    assert_allclose(value_and_grad(f)(0.1, 7), slopes(Z[:7])[:2])
    assert len(drawn) == 7


def test_later_pullbacks(capsys):
    draw, drawn = noise()

    def f(x):
        print("here")
        return x * draw()

    def twice(x):
        first, second = vjp(f, x)[1], vjp(f, x)[1]
        return first(x)[0], second(x)[0], first(2 * x)[0]

    assert_allclose(twice(X), [Z[0] * X, Z[1] * X, 2 * Z[0] * X])
    assert_allclose(jit(twice)(X), [Z[2] * X, Z[3] * X, 2 * Z[2] * X])
    assert (len(drawn), capsys.readouterr().out) == (4, "here\n" * 4)


def test_a_draw_in_a_recursion():
    draw, drawn = noise()

    def power(x, n):
        return x if n == 0 else power(x, n - 1) * draw()

    assert_allclose(jacobian(power)(X, 4), Z[:4].prod() * np.eye(9))
    assert len(drawn) == 4


def test_an_external_in_a_rule_is_called_for_each_seed(capsys):
    scale = external(lambda a, b: a * b, returns=float)
    forward_rule(scale)(lambda args, y, d: scale(d[0], args[1]) + scale(args[0], d[1]))

    @reverse_rule(scale)
    def _(args, y, dy):
        print("back")
        return scale(dy, args[1]), scale(args[0], dy)

    def cube(a):
        p = 1.0
        for _ in checkpointed(range(3), snapshots=1):
            p = scale(p, a)
        return p

    assert_allclose(grad(cube)(2.0), 12.0)
    assert capsys.readouterr().out == "back\n" * 3
    assert_allclose(jacobian(lambda x: x * scale(x[0], 2.0))(X), 2 * X[0] * np.eye(9) + 2 * np.outer(X, np.eye(9)[0]))
    assert_allclose(hessian(lambda x: scale(x[0], x[8]))(X)[::8, ::8], [[0, 1], [1, 0]])


def test_a_split_rule_that_calls_more_externals_than_its_function():
    exp, (draw, drawn) = external(math.exp, returns=float), noise()

    def f(a):
        return exp(a) * draw()

    def augmented(a):
        half, z = exp(a / 2), draw()
        return exp(a) * z, half * half * z

    split_rule(f, augmented, lambda args, shadows, saved, dy: (saved * dy,))
    want = Z[0] * math.exp(X[0]) * (np.eye(9) + np.outer(X, np.eye(9)[0]))
    assert_allclose(jacobian(lambda x: x * f(x[0]))(X), want)
    assert len(drawn) == 1


def test_an_archive_drops_the_logs_that_have_been_read_first():
    def log():
        cursor = Cursor(Log())
        cursor.begin(0)
        cursor.write(b"tag", Answer(bytes(10_000), ()))
        return cursor.log

    archive = Archive(unread_bytes=50_000, read_bytes=15_000)
    tickets = [archive.keep(log()) for _ in range(3)]
    assert [archive.fetch(tickets[k]) is not None for k in (1, 1, 2, 1, 0)] == [True, True, True, False, True]


def test_each_array_from_an_external_outlives_the_next():
    rows = Z[:36].reshape(4, 9)
    row = external(lambda k: rows[k].copy(), returns=np.zeros(9))

    def looped(a, n):
        u = np.zeros(9)
        for k in range(n):
            u += a * row(k)
        return u @ u

    def recursive(a, n):
        if n == 0:
            return a
        z = row(n - 1)
        return np.sum(recursive(a, n - 1) * z)

    assert_allclose(grad(looped)(0.5, 4), np.sum(rows.sum(0) ** 2))
    assert_allclose([jit(recursive)(1.0, 4), grad(recursive)(1.0, 4)], rows.sum(1).prod())


def test_a_draw_in_a_rule_is_refused_where_it_would_differ_from_row_to_row():
    draw, _ = noise()

    def scaled(x):
        return x.copy()

    reverse_rule(scaled)(lambda args, y, dy: (dy * draw(),))
    assert_allclose(grad(lambda x: scaled(x).sum())(X), Z[0])
    with pytest.raises(ValueError, match="answers differently each time"):
        jacobian(scaled)(X)


def test_a_rule_of_an_outer_derivative_reads_an_array_that_an_inner_one_replays():
    def squares(u):
        return u @ u

    def f(a, n):
        u = X.copy()
        for _ in checkpointed(range(n), snapshots=2):
            u *= a
        return squares(u) ** 2

    reverse_rule(squares)(lambda args, y, dy: (2 * dy * args[0],))
    assert_allclose(grad(grad(f))(1.1, 3), 12 * 11 * 1.1**10 * (X @ X) ** 2)
