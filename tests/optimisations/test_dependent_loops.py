"""A `prange` means what `range` means. It is parallel only where its iterations are shown to keep apart."""

import math

import numpy as np
import pytest
from against_plain import annotated, normal
from reference import assert_close, clone

import enzpy
from enzpy import Reverse, explain, grad, jit, jvp, prange
from enzpy.testing import check_gradients

N = 6
PERMUTATION, REPEATS = np.array([3, 0, 5, 1, 4, 2]), np.array([3, 0, 3, 1, -3, 2])


@pytest.fixture(autouse=True)
def three_threads():
    before = enzpy.get_num_threads()
    enzpy.set_num_threads(3)
    yield
    enzpy.set_num_threads(before)


def score(out):
    return np.sum(np.sin(out.ravel() * np.arange(1, out.size + 1)))


def rows(x):
    out = np.zeros((N, 3))
    for i in prange(N):
        out[i] = x[i]
        out[i, 1:] *= x[:2]
    return score(out)


def flat(x):
    n = len(x)
    out = np.zeros(n * n)
    for i in prange(n):
        for j in range(n):
            out[i * n + j] = x[i] * x[j]
    return score(out)


def flat_by_columns(x):
    n = len(x)
    out = np.zeros(n * (n + 1))
    for i in prange(n):
        for j in range(n):
            out[j * (n + 1) + i] = x[i] * x[j]
    return score(out)


def flat_in_the_middle(x):
    n, m = len(x), len(x) // 2
    out = np.zeros(n * n * m)
    for j in prange(n):
        for i in range(n):
            for k in range(m):
                out[(i * n + j) * m + k] = x[i] * x[j] + x[k]
    return score(out)


def symmetric(x):
    out = np.zeros((len(x), len(x)))
    for i in prange(len(x)):
        for j in range(i + 1, len(x)):
            out[i, j] = out[j, i] = x[i] * x[j]
    return score(out)


def red_black(x):
    u = x.copy()
    for colour in range(2):
        for i in prange(1 + colour, len(u) - 1, 2):
            u[i] = u[i - 1] * u[i + 1]
    return score(u)


def halves(x):
    out = np.zeros(2 * len(x))
    for i in prange(len(x)):
        out[i] = x[i] ** 2
        out[len(x) + i] = out[i] * x[i]
    return score(out)


def elimination(x):
    a = np.outer(x, x) + 3 * np.eye(len(x))
    for k in range(len(x)):
        for i in prange(k + 1, len(x)):
            a[i] -= a[i, k] / a[k, k] * a[k]
    return score(a)


def rotated(x):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[(i + 2) % len(x)] = x[i] ** 2
    return score(out)


def one_behind(x):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[i - 1] = x[i] ** 2
    return score(out)


def put(out, i, value):
    out[i] = value


def nested_with_a_helper(x):
    out = np.zeros((len(x), len(x)))
    for i in prange(len(x)):
        for j in prange(len(x)):
            put(out[i], j, x[i] * x[j])
    return score(out)


def reshaped_rows(x):
    out = np.zeros((len(x), 4))
    for i in prange(len(x)):
        out[i].reshape(2, 2)[1, :] = x[i] ** 2
    return score(out)


def with_a_derivative_inside(x):
    out = np.zeros((len(x), len(x)))
    for i in prange(len(x)):
        out[i] = grad(lambda v: np.sum(np.sin(v * v[0])))(x * x[i])
    return score(out)


def swapped(x):
    u, v = x.copy(), x.copy()
    for _ in range(len(x)):
        for i in prange(1, len(x) - 1):
            v[i] = math.sin(u[i - 1] * u[i + 1])
        u, v = v, u
    return score(u)


def collapsed(x):
    n = len(x)
    out = np.zeros((n, n, n))
    for k in prange(out.size):
        rest, last = divmod(k, n)
        first = rest // n
        out[first, rest % n, last] = x[first] * x[last]
    return score(out)


def marked(x):
    seen = x.copy()
    for i in prange(len(x)):
        seen[int(x[i] > 0)] = 1.0
    return score(seen)


PROVED = [
    *(rows, flat, flat_by_columns, flat_in_the_middle, symmetric, red_black, halves, elimination, rotated, one_behind),
    *(nested_with_a_helper, reshaped_rows, with_a_derivative_inside, swapped, collapsed, marked),
]


def hopping(x, hop):
    out = np.ones(40)
    for i in prange(len(x)):
        for j in range(3):
            out[i * hop + j] *= x[i] + j
    return score(out)


def from_anywhere(x, start):
    out = np.ones(len(x))
    for i in prange(start, len(x)):
        out[i] = out[i] * x[i] + i
    return score(out)


def shifted(x, shift):
    out = np.concatenate((x, x))
    for i in prange(len(x)):
        out[i + shift] = out[i] * x[i]
    return score(out)


def scattered(x, where):
    out = np.ones(len(x))
    for i in prange(len(x)):
        out[where[i]] = math.sin(x[i] * out[where[i]])
    return score(out)


def scattered_pairs(x, where):
    out = np.ones((len(x), 2))
    for i in prange(len(x)):
        out[where[i], where[i] % 2] = math.sin(x[i])
    return score(out)


def tree(x, parent):
    scale = x.copy()
    for i in prange(1, len(x)):
        scale[i] = math.sin(scale[parent[i]]) * math.cos(x[i])
    return score(scale)


def csr(x, starts):
    out = np.ones(9)
    for i in prange(len(starts) - 1):
        for j in range(starts[i], starts[i + 1]):
            out[j] = out[j] * x[i] + j
    return score(out)


def chunks(x, size):
    out = np.ones(15)
    for i in prange(len(x)):
        part = out[i * size : i * size + 3]
        part[:] = part * x[i] + i
    return score(out)


def either(x, same):
    u = x.copy()
    v = u if same else x * 2
    for i in prange(1, len(x)):
        v[i] = u[i - 1] * x[i]
    return score(v)


# With an argument for which the iterations keep apart, and some for which they meet.
TESTED = {
    hopping: (3, -3, 2, 0, -1),
    from_anywhere: (1, -3),
    shifted: (N, 1, -2),
    scattered: (PERMUTATION, REPEATS),
    scattered_pairs: (PERMUTATION, REPEATS),
    tree: (np.zeros(N, int), np.array([0, 0, 1, 2, 5, 3])),
    csr: (np.array([0, 2, 2, 5, 9]), np.array([0, 4, 2, 6, 9]), np.array([-4, 0, 7])),
    chunks: (3, 2, -2),
    either: (False, True),
}


def previous_row(x):
    out = np.outer(x, x)
    for i in prange(len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    return score(out)


def stale_scratch(x):
    t, total = np.ones(2), 0.0
    for i in prange(len(x)):
        t[i % 2] = x[i]
        total += t[0] * t[1]
    return total


def reads_a_running_sum(x):
    t, out = np.zeros(1), np.zeros(len(x))
    for i in prange(len(x)):
        t[0] += x[i]
        out[i] = t[0] ** 2
    return score(out)


def through_a_view(x):
    u = x.copy()
    backwards = u[::-1]
    for i in prange(len(x)):
        u[i] = backwards[i] * x[i]
    return score(u)


def one_array_twice_in_a_list(x):
    u = x.copy()
    arrays = [u for _ in range(len(x))]
    for i in prange(len(x)):
        arrays[i][0] = math.sin(arrays[i][0] * x[i])
    return score(u)


def compacted(x):
    out, k = np.zeros(len(x)), 0
    for i in prange(len(x)):
        out[k] = out[k - 1] + x[i] ** 2
        k += x[i] > 0
    return score(out)


def descend(out, x, k):
    out[k] *= x[k]
    if k > 0:
        descend(out, x, k - 1)


def recursive(x):
    out = x.copy()
    for i in prange(len(x)):
        descend(out, x, i)
    return score(out)


def running_maximum(x):
    most, total = -9.0, 0.0
    for i in prange(len(x)):
        most = max(most, x[i])
        total += most**2
    return total + 0 * enzpy.stop_gradient(most)


IN_ORDER = [
    *(previous_row, stale_scratch, reads_a_running_sum, through_a_view),
    *(one_array_twice_in_a_list, compacted, recursive, running_maximum),
]


def assert_means_range(f, *rest):
    x, direction = normal(N), normal(N + 1)[1:]
    slopes = np.array([f(x + 1e-6 * e, *rest) - f(x - 1e-6 * e, *rest) for e in np.eye(N)]) / 2e-6
    np.testing.assert_allclose(grad(f)(x, *rest), slopes, rtol=1e-5, atol=1e-6)
    y, dy = jvp(lambda v: f(v, *rest), (x,), (direction,))
    np.testing.assert_allclose([y, dy], [f(x, *rest), slopes @ direction], rtol=1e-5, atol=1e-6)


def explained(f, *rest):
    return str(explain(f, tuple(annotated((normal(N), *rest))), Reverse))


@pytest.mark.parametrize("f", PROVED)
def test_iterations_that_are_proved_apart_need_no_test(f):
    assert "in order" not in explained(f)
    if f is not elimination:  # threads add to copies of an array, which they could not then read
        assert "for tasks" in enzpy.code_typed(f, (enzpy.Array[float, 1],))
    assert_means_range(f)


@pytest.mark.parametrize("f", TESTED)
def test_a_test_at_run_time_chooses(f):
    assert "is tested first" in explained(f, TESTED[f][0])
    for argument in TESTED[f]:
        assert_means_range(f, argument)


@pytest.mark.parametrize("f", IN_ORDER)
def test_iterations_that_meet_run_in_order(f):
    assert "runs in order" in explained(f)
    assert_means_range(f)


def test_explain_names_the_lines_that_meet():
    line = previous_row.__code__.co_firstlineno + 3
    assert f"may read an element (line {line}) that another writes (line {line})" in explained(previous_row)


@pytest.mark.parametrize("where", [PERMUTATION, REPEATS])
def test_second_derivatives(where):
    check_gradients(scattered, normal(N), enzpy.Const(where), order=2)


@pytest.mark.parametrize("where", [np.array([0, 1, 2, 3, 4, 10**12]), PERMUTATION[:4]])
def test_a_bad_index_is_an_index_error(where):
    with pytest.raises(IndexError):
        grad(scattered)(normal(N), where)


@pytest.mark.parametrize("shift", [0, 1, 40_000])
def test_arguments_that_overlap(shift):
    def f(source, target):
        for i in prange(len(source)):
            target[i] = math.cos(source[i])

    got, want = normal(80_000), normal(80_000)
    jit(f)(got[:40_000], got[shift : shift + 40_000])
    f(want[:40_000], want[shift : shift + 40_000])
    assert_close(got, want)


def test_the_last_store_wins_on_threads():
    def f(x, where, out):
        for i in prange(len(x)):
            out[where[i]] = math.sin(x[i])
        return out

    args = normal(50_000), np.arange(50_000) % 7, np.zeros(7)
    assert_close(jit(f)(*clone(list(args))), f(*args))


def test_a_prange_may_be_left_early():
    def f(x):
        total = 0.0
        for i in prange(len(x)):
            if i > 3:
                break
            total += x[i] ** 2
        return total

    assert_means_range(f)
