"""Branches, loops and their exits mean what they mean in Python."""

import math

import numpy as np
import pytest
from reference import Programs, check, sample

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y, M = sample(6, low=-1.0), sample(6, seed=1), sample(3, 4)
programs = Programs()


@programs(X, 0.4)
def return_from_two_loops_deep(x, limit):
    s = 0.0
    for i in range(len(x)):
        for j in range(i):
            s += x[i] * x[j]
            if abs(s) > limit:
                return s * x[j] * limit
    return -s


@programs(X)
def loop_else_and_continue(x):
    s = 1
    for i in range(len(x)):
        for j in range(i):
            if x[j] > x[i]:
                break
        else:
            s *= x[i]
            continue
        s += x[j] ** 2
    return s


@programs(2.3)
def newton_until_converged(a):
    x = a
    while True:
        step = (x * x - a) / (2 * x)
        x -= step
        if abs(step) < 1e-14:
            return x


@programs(1.7, 5)
def while_else_with_a_walrus(a, n):
    k = 0
    while (term := a**k / (k + 1)) < 50 and k < n:
        k += 1
    else:
        term *= a
    return term


@programs(X)
def best_so_far_starts_as_none(x):
    best = previous = None
    for v in x:
        if previous is not None and (best is None or v - previous > best):
            best = v - previous
        previous = v
    return best


@programs(X, 4)
def assigned_only_inside_the_loop(x, n):
    for i in range(n):
        last = x[i] * x[i + 1]
        row = x[i:]
    return last * row[0] * i


@programs(X)
def read_from_the_previous_iteration_only(x):
    s = 0.0
    for i in range(len(x)):
        if i > 0:
            s += before * x[i]  # noqa: F821
        before = math.sin(x[i])
    return s


@programs(X, -2)
def steps_of_either_sign(x, step):
    s = 0.0
    for i in range(len(x) - 1, -1, step):
        s = s * x[i] + 1
    for i in reversed(range(1, len(x), -step)):
        s = s * x[i] + i
    for i in range(3, 3):
        s = 0.0
    return s * i


@programs(X, Y)
def enumerate_zip_reversed(x, y):
    s = 0.0
    for k, (a, b) in enumerate(zip(x[1:], reversed(y)), start=1):
        s = s / k + a * b
    return s


@programs(X)
def the_loop_variable_and_bound_are_reassigned(x):
    s, n = 0.0, len(x)
    for i in range(n):
        i = n - 1 - i // 2
        n -= i % 2
        s += x[i] * s + x[i]
    return s


@programs(X)
def the_loop_sees_writes_to_its_array(x):
    s = 0.0
    for i, v in enumerate(x):
        if i + 1 < len(x):
            x[i + 1] *= v
        s += v
    return s


@programs(X, 0.3)
def short_circuits_guard_an_index(x, a):
    i = 0
    while i < len(x) and not x[i] > 5 * a + 9:
        i += 1
    return (i >= len(x) or x[i]) * a + (a and x[0]) + (0 < a < x[1] < 9 or a)


@programs(X, Y, 5)
def three_buffers_rotate(u, v, n):
    w = np.zeros(len(u))
    for _ in range(n):
        for i in range(len(u)):
            w[i] = 0.5 * u[i] * v[i - 1] + math.sin(v[i])
        u, v, w = v, w, u
    return u[2] * v[3]


@programs(X)
def a_view_shrinks(x):
    s = 0.0
    while len(x) > 1:
        s = s * x[0] + x[-1]
        x = x[1:-1]
    return s


@programs(X)
def an_array_is_remade_at_another_size(x):
    while len(x) > 1:
        y = np.empty(len(x) - 1)
        for i in range(len(y)):
            y[i] = x[i] * x[i + 1] + 0.5
        x = y
    return x[0]


@programs(X)
def insertion_sort(x):
    for i in range(1, len(x)):
        j = i
        while j and x[j - 1] > x[j]:
            x[j - 1], x[j] = x[j], x[j - 1]
            j -= 1
    return x[0] * x[-1]


@programs(M)
def rows_unpack(m):
    s = 0
    for a, b, *_ in ((m[0, 0], m[1, 1], 3), (m[2, 2], 2)):
        s += a * b
    for a, b, c, d in m:
        s += a * b - c / d
    return s


@programs(X, 3)
def a_scalar_start_becomes_an_array(x, n):
    total = 0
    for k in range(n):
        total = total + x * x[k]
    return total


@programs(X, 3)
def a_scalar_start_is_added_to_in_place(x, n):
    total = 0.0
    for k in range(n):
        total += x * x[k]
    return total[0] * total[1]


@programs(M)
def the_sum_of_rows(m):
    return sum(row * row for row in m)


@programs(X, 3)
def moments_start_as_zero(x, n):
    mean = square = 0.0
    for _ in range(n):
        mean, square = 0.9 * mean + 0.1 * x, np.sin(square) + x**2
        x = x - 0.1 * mean / np.sqrt(square)
    return x[0]


@programs(X, 3)
def only_some_iterations_make_an_array(x, n):
    total = 0
    for i in range(n):
        if x[i] < 0:
            total = 0.5 * total + x * x[i]
    return (total / n).sum()


@programs(X, 3)
def the_first_iteration_changes_a_type(x, n):
    y, z = [1.0, 0.0], np.array([1, 0])
    while n := n - 1:
        y = y + 0.1 * np.array([y[1] * x[0], -y[0]])
        z = z * x[n] + y
    return y[0] * z[1]


def steps(u, dt):
    while True:
        u[0] += dt * u[1] * u[0]
        yield u


@programs(X, 0.1, 4)
def an_endless_generator_changes_what_it_gave(u, dt, n):
    return sum(k * state[0] for k, state in zip(range(n), steps(u, dt)))


@programs(X)
def a_generator_expression_sees_what_the_loop_writes(x):
    for i, v in enumerate(x[k] for k in range(4)):
        x[i + 1] *= v
    return x[4]


@programs(X)
def a_recursive_generator(x):
    def walk(tree):
        if not isinstance(tree, tuple):
            yield tree
            return
        for branch in tree:
            yield from walk(branch)

    return math.prod(walk((x[0], (x[1], (x[2],)))))


@programs(X, 3)
def none_becomes_an_array(x, n):
    total = None
    for k in range(n):
        total = x * x[k] if total is None else total * x
    return total


@programs(X)
def a_string_is_the_state(x):
    state, s = "rising", 0.0
    for v in x:
        if state == "rising":
            s += v * v
            if v < 0:
                state = "falling"
        elif state in ("falling", "flat"):
            s *= v
            state = "flat" if v < 0 else "rising"
    return s


@programs(X)
def a_function_is_the_state(x):
    step, s = math.sin, 0.3
    for v in x:
        s = step(s + v)
        step = math.cos if v > 0 else lambda a: a * a
    return s


@programs(X, 1)
def match_on_values(x, k):
    s = 0.0
    for i in range(len(x)):
        match (i + k) % 5:
            case 0:
                s += x[i]
            case 1 | 2 if x[i] > 0:
                s *= x[i]
            case 3:
                continue
            case other:
                s -= other * x[i] ** 2
    return s


@programs(0.7, 1.2)
def match_on_structure(a, b):
    def measure(shape):
        match shape:
            case ("circle", r):
                return r * r
            case ["box", w, *others]:
                return w * sum(others)
            case {"side": side}:
                return side**3
            case float(length):
                return length
            case None:
                return 0.0
        raise ValueError(shape)

    return measure(("circle", a)) + measure(["box", a, b, b]) + measure({"side": b}) + measure(a) + measure(None)


@programs(X)
def errstate_is_harmless(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        y = 1.0 / x[0]
        if y > 1e9:
            return 0.0
    return y * x[1]


@programs(X, 2)
def membership(x, k):
    return x[0] * (k in {1, 2}) + x[1] * (k not in [2, 3]) + x[2] * (k in range(5))


@programs(X)
def a_flag_ends_two_loops(x):
    done, s, i = False, 0.0, 0
    while not done:
        for j in range(len(x)):
            s += abs(x[j]) * x[i] ** 2
            if s > 3:
                done = True
                break
        i = (i + 1) % len(x)
    return s


@programs(X)
def a_variable_changes_type_between_uses(x):
    t = x[0]
    t = (t, x[1])
    t = np.array(t)
    if x[2] > 0:
        t = t[0] * t[1]
    else:
        t = t[0] - t[1]
    del x
    return t


@programs(0.6, 30)
def a_tuple_is_carried(a, n):
    state = (1, 0)
    for _ in range(n):
        state = (state[0] - 0.1 * a * state[1], state[1] + 0.1 * state[0])
    return state


@programs(X)
def generator_expressions(x):
    pairs = sum(a * b for i, a in enumerate(x) for b in x[:i] if a > b)
    return pairs * max(abs(v) for v in x) * any(v > 0 for v in x) + min(x, key=abs) * all(v > 0 for v in x)


def neighbours(x):
    yield x[0], 1.0
    for i in range(1, len(x)):
        if x[i] > 5:
            return
        yield x[i - 1], x[i]


@programs(X)
def a_generator_function(x):
    s = sum(a * b for a, b in neighbours(x))
    for a, b in neighbours(x):
        if a * b < -5:
            break
        s = s * a + b
    return s


@programs(X)
def a_loop_over_a_generator_expression(x):
    s = 0.0
    for v in (math.sin(u) for u in x if u > 0):
        s = s * v + v
    return s


@programs.each
def test_programs(f, args):
    check(f, *args)
