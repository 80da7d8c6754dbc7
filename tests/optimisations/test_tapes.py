"""What is taped, what is computed again, and loops that are reversed from saved states."""

import functools
import math

import numpy as np
import pytest
from against_plain import SIZES, agree, ir_of, normal
from reference import ALL_MODES, assert_close, check

from enzpy import (
    Active,
    CompileError,
    Const,
    Duplicated,
    ReverseSplitWithPrimal,
    cache_info,
    checkpointed,
    grad,
    hvp,
    jit,
    precompile,
    vjp,
)
from enzpy.compiler.driver import Compilation
from enzpy.compiler.ir.printer import show
from enzpy.rules import external, inactive
from enzpy.runtime.calls import parse
from enzpy.runtime.logs import Cursor


def tape_bytes(f, *args):
    given = [Duplicated(x, np.zeros_like(x)) if isinstance(x, np.ndarray) else Const(x) for x in args]
    forward, _ = precompile(f, tuple(given), ReverseSplitWithPrimal.replace(modified_between=False))
    return forward(*given)[0].nbytes


def wave(speed, u0, steps):
    before, now, after = u0.copy(), u0.copy(), np.zeros_like(u0)
    for _ in range(steps):
        for i in range(1, len(u0) - 1):
            after[i] = 2.0 * now[i] - before[i] + 0.1 * speed[i] ** 2 * (now[i - 1] - 2.0 * now[i] + now[i + 1])
        before, now, after = now, after, before
    return np.sum(now * now)


def in_place(u, v, a, steps):
    cost = 0.0
    for t in range(steps):
        for i in range(len(u)):
            v[i] = u[i] - 0.01 * a * u[i] * u[i - 1]
        cost = 0.9 * cost + v[t % len(v)] ** 2
        u, v = v, u
    return cost


def all_pairs(x, steps):
    pull = np.empty(len(x))
    for _ in range(steps):
        for i in range(len(x)):
            s = 0.0
            for j in range(len(x)):
                s += math.sin(x[j] - x[i])
            pull[i] = s
        for i in range(len(x)):
            x[i] += 0.01 * pull[i]
    return x[0]


def triangular(a, b):
    x = np.empty(len(b))
    for i in range(len(b)):
        s = b[i]
        for j in range(i):
            s -= 0.1 * a[i, j] * x[j] ** 2
        x[i] = math.tanh(s)
    return np.sum(x)


def leaves(x, low, high):
    if high - low <= 1:
        return x[low] if low < high else 1.0
    return math.sin(leaves(x, low, (low + high) // 2)) * leaves(x, (low + high) // 2, high) + 1.0


@pytest.mark.parametrize(
    ("f", "inputs"),
    [
        (wave, lambda n: (normal(12), normal(13)[1:], n)),
        (in_place, lambda n: (normal(10), normal(11)[1:], 0.7, n)),
        (all_pairs, lambda n: (normal(n + 1), 3)),
        (triangular, lambda n: (normal(n, n), normal(n))),
        (leaves, lambda n: (normal(n), 0, n)),
    ],
)
def test_planning_changes_nothing(f, inputs):
    for n in SIZES:
        agree(f, *inputs(n))


def test_cheap_steps_keep_less_than_a_state_each():
    assert tape_bytes(wave, normal(500), normal(500), 400) < 0.5 * 400 * 500 * 8


@pytest.mark.parametrize(("f", "args"), [(all_pairs, (normal(300), 1)), (triangular, (normal(300, 300), normal(300)))])
def test_what_is_read_many_times_is_not_taped_each_time(f, args):
    assert tape_bytes(f, *args) < 300 * 8 * 10


def test_a_base_case_is_done_without_a_call():
    assert ir_of(leaves, normal(4), 0, 4).count("load %x") == 3


def test_a_result_that_the_reverse_pass_reads_is_safe_from_the_caller():
    def f(x):
        y = np.empty(len(x))
        for i in range(len(x)):
            y[i] = math.exp(x[i])
        return y

    x, dx = normal(5), np.zeros(5)
    forward, reverse = precompile(f, (Duplicated(x, dx),), ReverseSplitWithPrimal, return_activity=Duplicated)
    tape, y, shadow = forward(Duplicated(x, dx))
    y[:], shadow[:] = np.nan, 1.0
    reverse(Duplicated(x, dx), tape)
    assert_close(dx, np.exp(x))


def swapped(u, v, a, steps, snapshots):
    cost = 0.0
    for t in checkpointed(range(steps), snapshots=snapshots):
        for i in range(len(u)):
            v[i] = u[i] + 0.1 * math.sin(a * u[i - 1] + t)
        cost = 0.9 * cost + v[0] ** 2
        u, v = v, u
    return cost + u[1]


def rebound(u, k, a, steps, snapshots):
    earlier = u
    for _ in checkpointed(range(steps), snapshots=snapshots):
        earlier, u = u, u + 0.1 * a * np.sin(earlier * k)
    k[0] = 0.0
    return np.sum(u * earlier)


def recorded(u, seen, a, steps, snapshots):
    for rounds in range(2):
        for t in checkpointed(range(1, steps), snapshots=snapshots):
            u[:] = np.cos(u * a + rounds)
            seen[t % len(seen)] += u[0]
    return seen[0] * seen[1]


@pytest.mark.parametrize("f", [swapped, rebound, recorded])
def test_checkpointed_means_what_range_means(f):
    for steps, snapshots in [(0, 2), (1, 1), (2, 1), (9, 1), (10, 3), (37, 4), (5, 50)]:
        agree(f, normal(4), normal(5)[1:], 0.7, steps, snapshots)
    check(f, normal(3), normal(4)[1:], 0.7, 6, 2, modes=ALL_MODES)


def test_a_checkpointed_loop_has_second_derivatives():
    def loss(u):
        return swapped(u, np.zeros(3), 0.7, 7, 2)

    u, v, h = normal(3), normal(4)[1:], 1e-6
    assert_close(hvp(loss, u, v), (grad(loss)(u + h * v) - grad(loss)(u - h * v)) / (2 * h), rtol=1e-6)


def test_a_hundred_thousand_steps_keep_only_their_snapshots():
    u = normal(100)
    assert tape_bytes(swapped, u, u.copy(), 0.7, 100_000, 12) < 13 * 2 * u.nbytes + 2048


@functools.cache
def fewest_steps(steps, snapshots):
    """To reverse so many from a saved first state, leaving aside the run of each that is taped."""
    if steps == 1 or snapshots == 1:
        return steps * (steps - 1) // 2
    return min(k + fewest_steps(k, snapshots) + fewest_steps(steps - k, snapshots - 1) for k in range(1, steps))


@pytest.mark.parametrize(("steps", "snapshots"), [(10, 3), (30, 2), (57, 5), (8, 1)])
def test_steps_are_replayed_no_more_than_they_must_be(steps, snapshots, monkeypatch):
    """An external is called in a step's first run. Each replay reads its answer from the log."""
    runs, read = [], Cursor.read
    count = inactive(external(lambda: runs.append(1) or 1.0, returns=float))
    monkeypatch.setattr(Cursor, "read", lambda *args: runs.append(1) or read(*args))

    def f(x, steps, snapshots):
        for _ in checkpointed(range(steps), snapshots=snapshots):
            x = math.sin(x) * count()
        return x

    grad(f)(0.5, steps, snapshots)
    assert len(runs) == fewest_steps(steps + 1, snapshots) + steps  # what follows the loop is like one more step


def test_replayed_steps_print_nothing(capsys):
    def f(x):
        for t in checkpointed(range(5), snapshots=2):
            print(t)
            x = x * x
        return x

    assert_close(vjp(f, 1.01)[1](1.0), (32 * 1.01**31,))
    assert capsys.readouterr().out.split() == list("01234")


def test_what_cannot_be_checkpointed_is_refused():
    def grows(u):
        for _ in checkpointed(range(5), snapshots=2):
            u = np.concatenate((u, u * u))
        return u[-1]

    with pytest.raises((CompileError, ValueError), match="checkpointed"):
        grad(grows)(normal(2))
    with pytest.raises(ValueError, match="at least 1"):
        precompile(swapped, (Duplicated(normal(2), normal(2)),) * 2 + (Active(1.0), 3, 0))(
            Duplicated(normal(2), normal(2)), Duplicated(normal(2), normal(2)), 1.0, 3, 0
        )


def pendulum(y, p, steps):
    def slope(y):
        return np.array([y[1], -p[0] * np.sin(y[0])]) if y[0] > 0 else -p * y[::-1]

    cost = 0.0
    for _ in range(steps):
        y = y + 0.1 * slope(y + 0.05 * slope(y))
        cost += y @ y
    return cost


def test_small_arrays_in_a_loop_live_in_registers():
    args = normal(2), normal(3)[1:], 20
    agree(pendulum, *args)
    job, arguments, _ = parse(None, (pendulum, *args))
    assert "alloc" not in show(Compilation(job, arguments).ir)


def test_an_array_that_changes_after_it_was_passed_on_keeps_its_identity():
    def f(x, flip):
        a, b = np.zeros(2), np.ones(2)
        for k in range(flip):
            chosen = a if x[k] > 0 else b * x[k]
            a[0] += x[k] ** 2
            x[k] *= chosen[0]
            b = chosen
        return b[0] * a[0]

    agree(f, normal(9), 9)


def test_shapes_that_keep_changing_get_general_code():
    def f(points):
        total = 0.0
        for p in points:
            total += np.sum((p - points[0]) ** 2)
        return total

    before = cache_info().compiles
    for width in range(1, 9):
        assert_close(jit(f)(normal(5, width)), f(normal(5, width)))
    assert cache_info().compiles - before == 3
