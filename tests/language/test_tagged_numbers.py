"""A number whose type depends on the path taken has, on each path, the type and the value that Python gives it."""

import itertools
import math

import numpy as np
import pytest

from enzpy import Array, code_typed, grad, jit, jvp, stop_gradient, value_and_grad
from enzpy.rules import reverse_rule

pytestmark = [pytest.mark.usefixtures("unoptimised_llvm"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

NOW = 1.7e9 + 5


def assert_same(got, want):
    """Equal values, though perhaps of another type."""
    as_python = [x.item() if isinstance(x, np.generic) else x for x in (*got, *want)]
    for k, (ours, theirs) in enumerate(zip(as_python[: len(got)], as_python[len(got) :], strict=True)):
        close = isinstance(theirs, float) and (ours == pytest.approx(theirs, rel=2e-7, abs=0, nan_ok=True))
        assert close or ours == theirs, k


def uses(m, k, a):
    ints = (m * 2 + k, m - k, -m, abs(m), m // 7, m % 7, int(m), round(m), m * m)
    floats = (m / 3, m - 1.7e9, m - a, (m - a) * np.float32(2), float(m) - a, math.fmod(m, 16.0), np.abs(m) - a)
    tests = (m > a, m == a, m < k, bool(m), isinstance(m, int), isinstance(m, np.floating), type(m) is float, f"{m}")
    return (m, *ints, *floats, *tests)


PYTHON = (0, 100, True, 0.0, 0.1, NOW)
NUMPY = (np.uint8(200), np.int16(-300), np.int64(9), np.float32(1.5e9), np.float64(2.5), 3, 2.5)


@pytest.mark.parametrize(("first", "second"), [*zip(PYTHON * 3, NUMPY * 3, strict=False)], ids=repr)
def test_each_path_has_pythons_results(first, second):
    def given(pick, first, second, k, a):
        return uses(first if pick else second, k, a)

    literal = eval(f"lambda pick, _, second, k, a: uses({first} if pick else second, k, a)")
    for f, pick in itertools.product((given, literal), (True, False)):
        args = (pick, first, second, 100, NOW - 2)
        assert_same(jit(f)(*args), f(*args))


def by_loop(start, items):
    best = start
    for item in items:
        if item > best:
            best = item
    return best


def by_recursion(start, items):
    return start if len(items) == 0 else max(by_recursion(start, items[1:]), items[0])


def by_growing_list(start, items):
    kept = [start]
    for item in items:
        kept.append(item)
    return max(kept)


def by_index(start, items):
    return [start, items[0]][int(items[0] > start)]


def in_tuple(start, items):
    state = (start, 0)
    for item in items:
        state = (max(state[0], item), state[1] + 1)
    return state[0]


@pytest.mark.parametrize("merge", [by_loop, by_recursion, by_growing_list, by_index, in_tuple])
def test_every_way_to_merge(merge):
    def f(now, stamps, counts):
        return merge(now, stamps) - 1.7e9, merge(200, counts) * 200, merge(300, counts.astype(np.uint8)) + 1

    for stamp, count in ((1.0, 3), (1.8e9, 201)):
        args = NOW, np.full(2, stamp, np.float32), np.full(2, count, np.int16)
        assert_same(jit(f)(*args), f(*args))


def test_a_python_number_keeps_its_precision_until_it_meets_a_float32():
    def clock(dt, x, steps):
        time = 0.0
        for k in range(steps):
            time += dt
            if k == len(x) - 1:
                time = x[k]
        return time, time * x[0]

    for size in (10, 200_000):
        args = 0.1, np.ones(size, np.float32), 100_000 if size > 10 else 12
        assert_same(jit(clock)(*args), clock(*args))


def test_a_tiny_floor_does_not_underflow():
    def f(p):
        floor = max(1e-300, p[0])
        return math.log(floor), np.log(floor), 1 / floor, np.array([floor, 1.0])[0], np.full(2, floor)[0]

    p = np.zeros(1, np.float32)
    assert_same(jit(f)(p), f(p))


def test_an_array_of_such_numbers_loses_none():
    def f(now, stamps, counts):
        latest = [max(now, stamp) for stamp in stamps]
        arrays = np.array(latest), np.stack(latest), np.full(1, fill_value=latest[0]), np.array([[x] for x in latest])
        return *(x.flat[0] - 1.7e9 for x in arrays), np.array([max(count, 200) for count in counts])[0] * 200

    args = NOW, np.ones(2, np.float32), np.ones(2, np.int16)
    assert jit(f)(*args) == f(*args)


def test_derivatives_follow_the_path():
    def f(now, stamps):
        return (max(now, stamps[0]) - 1.7e9) ** 2

    stamps = np.ones(1, np.float32)
    assert value_and_grad(f)(NOW, stamps) == (25.0, 10.0)
    assert jvp(f, (NOW, stamps), (1.0, stamps)) == (25.0, 10.0)
    assert grad(grad(f))(NOW, stamps) == 2.0
    stamps[0] = 1.7e9 + 128
    assert grad(f, (0, 1))(NOW, stamps) == (0.0, 256.0)


def test_rules_and_inner_derivatives_see_pythons_value():
    def square(a):
        return (a - 1.7e9) ** 2

    reverse_rule(square)(lambda args, y, dy: (2 * (args[0] - 1.7e9) * dy,))

    def f(now, stamps):
        latest = max(now, stamps[0])
        return square(latest) + (stop_gradient(latest) - 1.7e9) + grad(lambda a: (a - 1.7e9) ** 2)(latest)

    assert value_and_grad(f)(NOW, np.ones(1, np.float32)) == (40.0, 12.0)


def test_an_int_beside_a_float_stays_exact():
    def f(n, a):
        m = n if a > 0 else a
        return m, m - n, m % 2, n == float(n), n > float(n), float(n) <= n, 2**53 + 1 == a * 2**53

    for n in (2**53 + 1, -(2**53) - 1, 2**63 - 1, 5):
        assert jit(f)(n, 1.0) == f(n, 1.0)


def test_a_python_int_beside_numpys_does_not_wrap():
    with pytest.raises(OverflowError):
        jit(lambda k, n: max(k, n) * n)(np.int64(1), 2**40)
    with pytest.raises(OverflowError):
        jit(lambda k: max(k, 300) + k)(np.uint8(1))


def test_a_power_with_a_negated_exponent_is_an_int_unless_that_is_negative():
    def f(k, pixel):
        return isinstance(2**-k, int), 2**-k * pixel + pixel, f"{2**-k}"

    for k in (0, 1):
        assert jit(f)(k, np.uint8(200)) == f(k, np.uint8(200))


def test_bools_add_as_their_own_types_do():
    def f(x):
        first, second = x[0] > 0 and x[1] > 0, True if x[0] > 1 else x[1] > 0
        return first + second, second + second, second is True

    for x in (np.array([2.0, 1.0]), np.array([0.5, 1.0])):
        assert jit(f)(x) == f(x)


def hinge(x, scale):
    total, best = 0.0, math.inf
    for i in range(len(x)):
        if x[i] < 5:
            total += scale * max(x[i], 0.0) ** 2
        best = min(best, x[i])
    return total / len(x) + best


def test_everyday_float32_code_carries_nothing_more():
    text = code_typed(hinge, (Array[np.float32, 1], float))
    assert "-> f32:" in text
    assert all(line.partition("carry(")[2].count(" = ") <= 2 for line in text.splitlines())


def test_a_total_that_starts_as_an_int_stays_a_plain_sum():
    def f(x, a):
        return sum(max(v, 1e-3) for v in x) + a - 1.7e9

    text = code_typed(f, (Array[np.float32, 1], float))
    assert "= True" not in text and "= False" not in text
    for x in (np.zeros(0, np.float32), np.zeros(3, np.float32), np.ones(3, np.float32)):
        assert_same([jit(f)(x, NOW)], [f(x, NOW)])


def test_a_flag_that_a_loop_only_clears_is_counted():
    def f(m, a):
        total, fine = 0.0, True
        for i in range(m.shape[0]):
            for j in range(m.shape[1]):
                if m[i, j] > 0:
                    total += m[i, j]
                fine &= bool(m[i, j] < 9)
        return total + a - 1.7e9, fine

    assert "= True" not in code_typed(f, (Array[np.float32, 2], float))
    for value in (-1.0, 1.0, 10.0):
        m = np.full((3, 40), -1.0, np.float32)
        m[1, 17] = value
        assert jit(f)(m, NOW) == f(m, NOW)
