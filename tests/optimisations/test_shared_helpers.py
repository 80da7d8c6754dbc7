"""A helper that is called many times is compiled once, and means what its copies would."""

import math
import traceback
from typing import NamedTuple

import numpy as np
import pytest

import enzpy
from enzpy import Array, CompileError, Reverse, code_typed, grad, jvp, value_and_grad, vjp
from enzpy.compiler.frontend.flow import helpers

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
X = np.array([0.3, -0.7, 1.1, 0.4, 0.9, -0.2])
TABLE = np.linspace(1.0, 2.0, 6)


@pytest.fixture
def eagerly(monkeypatch):
    """So that small programs will do."""
    for name, value in (("FEWEST_CALLS", 2), ("LEAST_WEIGHT", 0), ("LEAST_SAVED", 0)):
        monkeypatch.setattr(helpers, name, value)


def ir_of(f):
    return code_typed(f, (Array[float, 1],), Reverse)


def differences(f, x):
    return np.array([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(len(x))])


def check(f, shared=True):
    value, gradient = value_and_grad(f)(X.copy())
    assert value == pytest.approx(f(X.copy()), rel=1e-12)
    assert gradient == pytest.approx(differences(f, X), rel=1e-5, abs=1e-7)
    assert ("call %" in ir_of(f)) is shared


def smoothed(u, rate):
    out = u.copy()
    for i in range(1, len(u) - 1):
        out[i] += rate * math.tanh(u[i - 1] - 2 * u[i] + u[i + 1])
    return out / np.linalg.norm(out)


def chain_of(count):
    names, lines = dict(globals()), "".join(f"    u = smoothed(u, {0.01 * k})\n" for k in range(count))
    exec(f"def f(u):\n{lines}    return u @ TABLE", names)
    return names["f"]


def test_the_code_does_not_grow_with_the_calls():
    assert ir_of(chain_of(40)).count("tanh") == ir_of(chain_of(12)).count("tanh") < ir_of(chain_of(5)).count("tanh")
    assert "call %" not in ir_of(chain_of(5))
    check(chain_of(12))


def test_a_vast_tree_of_calls_is_refused():
    names = {"f0": smoothed}
    for k in range(1, 31):
        exec(f"def f{k}(u, rate):\n    return f{k - 1}(f{k - 1}(u, rate), rate)", names)
    with pytest.raises(CompileError, match="too large to compile"):
        jvp(names["f30"], (X, 0.1), (X, 0.0))


def mix(target, source, k):
    for i in range(len(target)):
        target[i] = math.sin(target[i] * source[i - k])


def writes_its_arguments(x):
    a, b = x.copy(), 2 * x
    mix(a, b, 1)
    mix(b, a, 2)
    mix(a, a, 1)
    mix(a[1:], a[:-1], 0)
    mix(b, TABLE, 3)
    mix(b[::2], a[:3], 1)
    mix(a, b, 0)
    return a @ b


class Moments(NamedTuple):
    running: np.ndarray
    total: float


def moments(u, scale):
    running, total = np.empty(len(u)), 0.0
    for i in range(len(u)):
        total += math.cos(scale * u[i])
        running[i] = total * TABLE[i]
    return Moments(running, total), u, running[1:]


def returns_tuples(x):
    (a, s), same, _ = moments(x, 0.5)
    first, _, tail = moments(a, s)
    tail[0] *= x[0]
    same[1] = s
    second, _, _ = moments(first.running, first.total)
    third, _, _ = moments(x, second.total)
    return np.sum(third.running * first.running) + moments(TABLE, 2.0)[0].total


def twice(u, rate):
    return smoothed(smoothed(u, rate), 2 * rate)


def from_several_depths(x):
    u = twice(twice(x, 0.1), 0.2)
    if u[0] > 0:
        u = smoothed(twice(u, x[0]), 0.3)
    if u[1] > 5:
        u = twice(u, 0.4)
    for _ in range(len(x)):
        u = smoothed(u, 0.1)
    return twice(u, u[2]) @ x


def with_a_changing_capture(x):
    weights = np.cos(x)

    def weighted(u):
        total = 0.0
        for i in range(len(u)):
            total += weights[i] * u[i] ** 2
        return total

    first = weighted(x) * weighted(TABLE)
    weights[2] = first
    second = weighted(x) + weighted(2 * x)
    weights = np.sin(x)
    return second * weighted(x) * weighted(x * x)


def power(x, n):
    return 1.0 if n == 0 else math.sin(x * power(x, n - 1))


def powers(u):
    total = 0.0
    for i in range(len(u)):
        total += power(u[i], i)
    return total


def around_a_recursion(x):
    return powers(x) * powers(x * x) + powers(TABLE)


@pytest.mark.parametrize(
    "f", [writes_its_arguments, returns_tuples, from_several_depths, with_a_changing_capture, around_a_recursion]
)
def test_shared_calls(f, eagerly):
    check(f)


def test_the_other_modes(eagerly):
    expected = differences(returns_tuples, X)
    assert jvp(returns_tuples, (X.copy(),), (TABLE,))[1] == pytest.approx(expected @ TABLE, rel=1e-5)
    assert vjp(returns_tuples, X.copy())[1](2.0)[0] == pytest.approx(2 * expected, rel=1e-5, abs=1e-7)


def counted(u, log):
    log.append(np.sum(u * u))


def changes_a_list(x):
    log = []
    counted(x, log)
    counted(2 * x, log)
    counted(x + 1, log)
    return log[0] * log[1] - log[2]


def perhaps_new(u, steps):
    for _ in range(len(u) - steps):
        u = np.sin(u) * np.sum(u)
    return u


def returns_an_argument_or_not(x):
    a = perhaps_new(x, 6)
    a[0] *= a[1]
    return np.sum(perhaps_new(TABLE, 6) * perhaps_new(a, 5)) + x[0]


def total_of(u, k):
    return np.sum(np.sin(u)), k + 1


def needs_a_computed_integer(x):
    (a, i), (b, j), (c, _) = total_of(x, 0), total_of(2 * x, 1), total_of(3 * x, 2)
    return ("unused", a * c, 2)[i] + (None, None, b)[j]


@pytest.mark.parametrize("f", [changes_a_list, returns_an_argument_or_not])
def test_what_stays_inlined(f, eagerly):
    check(f, shared=False)


def test_a_computed_integer_is_still_known(eagerly):
    assert grad(needs_a_computed_integer)(X) == pytest.approx(differences(needs_a_computed_integer, X), rel=1e-5)


def roots(u, v):
    first = second = 0.0
    for i in range(len(u)):
        first += math.sqrt(u[i])
        second += math.sqrt(v[i])
    return first, second


def test_an_idle_pole_stays_out_of_each_call(eagerly):
    def f(x):
        zeros = np.zeros(len(x))
        both, one, unused = roots(x, 2 * x), roots(x, zeros), roots(x, x - x)
        return both[0] + both[1] + one[0] + one[1] + unused[0] + roots(x, 2 * x)[0]

    expected = (4 + math.sqrt(2)) / (2 * np.sqrt(TABLE))
    assert "call %" in ir_of(f)
    assert grad(f)(TABLE) == pytest.approx(expected)
    assert jvp(f, (TABLE,), (np.ones(6),))[1] == pytest.approx(expected.sum())


def squared_distance(p, q):
    total = 0.0
    for i in range(len(p)):
        total += (p[i] - q[i]) ** 2
    return total


def test_the_root_of_a_shared_sum_of_squares_is_flat_at_zero(eagerly):
    def f(x):
        return sum(math.sqrt(squared_distance(x, point)) for point in (TABLE, 2 * TABLE, 3 * TABLE))

    assert "call %" in ir_of(f)
    assert grad(f)(TABLE.copy()) == pytest.approx(-2 * TABLE / np.linalg.norm(TABLE))


def picked(u, k):
    if u[0] > 10:
        raise ValueError(f"{u[0]} is too large")
    return np.sum(np.sin(u)) * u[k]


def picked_twice(u, j, k):
    first = picked(u, j)
    return first + picked(u, k)


def with_a_bad_call(x, j, k, scale):
    total = picked_twice(x, j - j, j - j)
    total += picked_twice(x, j - j, j)
    total += picked(scale * x, j - j)
    return total + picked_twice(x, k, k - k)


@pytest.mark.parametrize(
    ("args", "error", "lines"),
    [
        ((9, 0, 1.0), IndexError, ["picked_twice(x, j - j, j)", "picked(u, k)", "u[k]"]),
        ((0, 9, 1.0), IndexError, ["picked_twice(x, k, k - k)", "picked(u, j)", "u[k]"]),
        ((0, 0, 99.0), ValueError, ["picked(scale * x, j - j)", "is too large"]),
    ],
)
def test_an_error_shows_its_own_chain_of_calls(args, error, lines, eagerly):
    assert "call %picked" in code_typed(with_a_bad_call, (Array[float, 1], int, int, float))
    with pytest.raises(error) as caught:
        grad(with_a_bad_call)(X, *args)
    frames = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][1:]
    assert len(frames) == len(lines)
    assert all(text in line for text, line in zip(lines, frames, strict=True))


def test_a_refusal_names_the_call_that_is_at_fault(eagerly):
    def bump(u):
        for i in range(len(u)):
            u[i] += 1.0

    def f(x):
        bump(x)
        bump(x)
        bump(enzpy.stop_gradient(x))
        return x[0]

    with pytest.raises(CompileError, match=rf"called from `f` at .*:{f.__code__.co_firstlineno + 3}\n"):
        grad(f)(X.copy())


def test_results_are_arrays_of_their_own(eagerly):
    def f(x):
        return smoothed(x, 0.1), smoothed(x, 0.2), smoothed(x, 0.1)

    results = jvp(f, (X,), (TABLE,))[0]
    assert np.allclose(results, f(X))
    assert not np.shares_memory(results[0], results[2])


def test_a_loop_over_recursive_calls_is_reversed_in_order():
    def tree(x, depth):
        total = 0.0
        for k in range(depth):
            total += tree(x + k, depth - 1)
        return math.sin(total + x * x)

    assert grad(tree)(0.3, 4) == pytest.approx((tree(0.3 + 1e-6, 4) - tree(0.3 - 1e-6, 4)) / 2e-6, rel=1e-6)
