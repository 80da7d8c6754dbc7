"""NumPy's functions at the ends of narrow integer types, around infinities and kinks, and on shared memory."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from reference import assert_close, check, jacobian_of, sample

from enzpy import CompileError, grad, hessian, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

inf = math.inf
BYTES, WORDS = np.array([0, 3, 200], np.uint8), np.array([50_000, 59_000, 7], np.int32)
BEYOND_BYTES = (-5, 256) if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else (0, 255)
SQUARE = np.arange(1.0, 10).reshape(3, 3)


def put(i):
    y = np.zeros(300)
    np.put(y, i, 1.0)
    return y


def slice_of_flat(a):
    old = a.flat[::4]
    a.flat[::4] += 1
    return old, np.diag(a)


def copy_of_a_scalar(a):
    first = second = a.sum().copy()
    second += 1
    return first, second


def lines_in_place(a):
    buffer = np.zeros(2)

    def centre(line):
        buffer[:] = line
        line -= line.mean()
        return buffer

    return np.apply_along_axis(centre, 1, a), a


def windows_taken_again(x):
    for step in range(len(x)):
        windows = sliding_window_view(x, 2) if step % 2 else np.zeros((4, 2))
        x[0] += windows.sum()
    return x


VALUES = {
    "clip": (lambda x: (np.clip(x, *BEYOND_BYTES), x.clip(1, 100)), BYTES),
    "put": (put, BYTES),
    "unravel_index": (lambda i: np.unravel_index(i, (16, 16)), BYTES),
    "ravel_multi_index": (lambda i: np.ravel_multi_index((i, i), (60_000, 60_000)), WORDS),
    "average": (lambda x: np.average(x, weights=x), WORDS),
    "gradient": (lambda x: np.gradient(np.arange(3.0), x[::-1]), BYTES),
    "dist": (lambda x: math.dist(x[:2], x[1:]), BYTES),
    "isclose": (lambda x: math.isclose(x[1], x[2], abs_tol=100), BYTES),
    "median_of_infinities": (np.median, np.array([-inf, -inf, -inf, 1.0])),
    "gradient_across_infinity": (np.gradient, np.array([1.0, 2.0, inf, 5.0, 6.0])),
    "interp_of_infinities": (lambda y: np.interp([0.0, 0.5, 1.0, 1.5], [0, 1, 2], y), np.array([-inf, 1.0, inf])),
    "interp_beside_nan": (lambda y: np.interp(np.arange(4.0), np.arange(4.0), y), np.array([1, 2, np.nan, 4])),
    "einsum_of_three": (lambda x: np.einsum("i,i,i->", x, x, np.ones(3)), BYTES),
    "trapezoid_with_widths": (lambda y: np.trapezoid(y[:, :2], dx=np.array([1.0, 10.0]), axis=0), SQUARE),
    "geomspace_ends": (lambda x: np.histogram(x, np.geomspace(x.min(), x.max(), 4))[0], np.array([3.0, 50, 1000])),
    "searchsorted_in_float32": (lambda x: np.searchsorted(x, 0.1, "right"), np.array([0, 0.1, 0.2], np.float32)),
    "corrcoef_is_clipped": (lambda x: np.abs(np.corrcoef(x)).max() <= 1, sample(20, 5)),
    "a_test_with_a_dtype": (lambda x: np.greater(x, 3, dtype=bool), SQUARE),
    "a_scalar_against_a_tuple": (lambda x: x[0, 0] == (1.0, 2.0), SQUARE),
    "expm_badly_scaled": (lambda x: scipy.linalg.expm(x), np.array([[1.0, 1e9], [0, -1]])),
    "hypot_of_extremes": (lambda x: [math.hypot(v, v, v) for v in x], np.array([1e200, 1e-200, 0, inf])),
    "a_slice_of_flat": (slice_of_flat, SQUARE),
    "a_copy_of_a_scalar": (copy_of_a_scalar, SQUARE),
    "lines_in_place": (lines_in_place, np.arange(8.0).reshape(2, 2, 2)),
    "windows_taken_again": (windows_taken_again, np.arange(5.0)),
    "betaln": (lambda x: scipy.special.betaln(x, 2.0), np.array([inf])),
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    f, x = VALUES[name]
    got, want = np.array(jit(f)(x.copy())), np.array(f(x.copy()))
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got, want, rtol=1e-12)


def test_an_int_beyond_the_dtype_raises_only_where_it_is_reached():
    def f(x, scaled):
        return np.sum(x * 256) if scaled else np.sum(x)

    assert jit(f)(BYTES, np.False_) == 203
    with pytest.raises(OverflowError, match="256"):
        jit(f)(BYTES, np.True_)


def test_a_raise_in_the_middle_of_a_sweep_is_not_lost():
    def refuse(x):
        raise ValueError("no")

    with pytest.raises((CompileError, ValueError), match="no"):
        jit(lambda x: np.fromiter(map(refuse, x), float) + np.vectorize(refuse)(x))(np.ones(2))
    with pytest.raises((CompileError, ValueError), match="no"):
        jit(lambda x: np.vectorize(refuse)(x))(np.ones(2))


def distances(x):
    points = x.reshape(3, 2)
    return np.sqrt(np.sum((points[:, None] - points) ** 2, -1))


def filled_diagonal(x):
    d = distances(x)
    np.fill_diagonal(d, inf)
    return np.sum(1 / d)


def left_to_right(x):
    moves = np.log(np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1.0]]))
    state = np.log(np.array([1.0, 0, 0]))
    for row in x.reshape(2, 3):
        state = scipy.special.logsumexp(state[:, None] + moves, axis=0) + row
    return scipy.special.logsumexp(state)


LEFT_OUT = {
    "indices": lambda x: np.sum(np.sqrt(x)[np.where(x > 0)]),
    "compress": lambda x: np.sum(np.compress(x > 0, np.sqrt(x))),
    "choose": lambda x: np.sum(np.choose((x > 0) * 1, [x, np.sqrt(x)])),
    "triangle": lambda x: np.sum(1 / distances(x)[np.triu_indices(3, 1)]),
    "filled_diagonal": filled_diagonal,
    "impossible_states": left_to_right,
}


@pytest.mark.parametrize("name", LEFT_OUT)
def test_what_is_left_out_spoils_no_gradient(name):
    f, x = LEFT_OUT[name], np.array([1.0, -1.0, 2.0, 0.5, -0.3, 3.0])
    with np.errstate(all="ignore"):
        want = jacobian_of(lambda x: np.array([f(x)]), x)
    assert_close(grad(f)(x), np.ravel(want), 1e-6)


def test_a_squared_kink_has_its_curvature():
    for f in (lambda x: np.linalg.norm(x) ** 2, lambda x: np.sum(np.abs(x) ** 2)):
        assert np.array_equal(hessian(f)(np.zeros(2)), 2 * np.eye(2))
    assert_close(hessian(lambda x: np.exp(-((np.linalg.norm(x) / 2) ** 2)))(np.zeros(2)), -np.eye(2) / 2)
    assert_close(hessian(lambda x: np.std(x) ** 2)(np.ones(2)), np.eye(2) - 0.5)
    assert_close(hessian(lambda x: math.dist(x, (0.0, 1.0)))(np.zeros(2)), np.diag([1.0, 0.0]))


def test_a_quantile_has_a_slope_at_its_knots():
    assert [grad(lambda q: np.quantile(np.arange(5.0), q))(q) for q in (0.0, 0.5, 1.0)] == [4, 4, 4]


def test_a_truncated_pseudo_inverse():
    def f(a):
        return np.linalg.pinv(a, 0.3), np.linalg.lstsq(a, np.ones(3), rcond=0.3)[0]

    check(f, np.array([[2.0, 0.3, 0], [0.1, 1, 0.2], [0, 0.1, 0.4]]))


def test_noise_is_not_given_as_the_curvature_of_a_determinant():
    factor = sample(5, 4)
    assert not np.isfinite(hessian(np.linalg.det)(factor @ factor.T)).any()


def joined_broadcast(x):
    rows = np.broadcast_to(x, (2, 8)) if x[0] > 0 else np.zeros((2, 8))
    x += 100
    return rows.sum()


def listed_windows(x):
    windows = [sliding_window_view(x, k) for k in range(1, len(x))]
    x[0] = 100
    return sum(w.sum() for w in windows)


def reshaped_broadcast(x):
    cube = np.broadcast_to(x, (2, 8)).reshape(2, 2, 4)
    x += 1
    return cube.sum()


def joined_twice(x):
    rows = np.broadcast_to(x, (2, 8)) if x[0] > 0 else np.zeros((2, 8))
    cube = np.broadcast_to(rows, (3, 2, 8)) if x[1] > 0 else np.zeros((3, 2, 8))
    x[0] = 100
    return cube.sum()


def changed_by_a_recursive_call(x, depth=2):
    if depth == 0:
        return 0.0
    line = x.reshape(2, 4).T.flat
    total = changed_by_a_recursive_call(x, depth - 1) + line[0]
    x[0] *= 2
    return total


def made_contiguous(x):
    cube = np.broadcast_to(x, (len(x), 8)).reshape(-1, 2, 4)
    np.ascontiguousarray(cube)[0] = 100
    return cube.sum()


def test_copies_that_stand_for_views_may_be_kept():
    def f(x):
        rows = [np.broadcast_to(x, (k, 8)).reshape(-1, 2, 4) for k in range(1, len(x))]
        return sum(row.sum() for row in rows) + sum(
            w.sum() for w in [sliding_window_view(x, k) for k in range(1, len(x))]
        )

    assert jit(f)(np.ones(8)) == f(np.ones(8))


def test_a_slice_of_a_new_axis_is_a_view():
    def f(x, k):
        row = x[None, :][:k] if k else np.zeros((1, 2))
        row[0, 0] = 10.0
        return np.sum(x * x)

    assert grad(f)(np.array([1.0, 2.0]), 1).tolist() == [0.0, 4.0]


@pytest.mark.parametrize(
    "f",
    [joined_broadcast, listed_windows, reshaped_broadcast, joined_twice, changed_by_a_recursive_call, made_contiguous],
)
def test_a_copy_that_stands_for_a_view_may_not_go_stale(f):
    with pytest.raises((CompileError, ValueError), match="cannot follow"):
        jit(f)(np.ones(8))


def test_a_long_list_keeps_its_length():
    def grow(items):
        items += [1.0]

    def shrink(items):
        items[1:4] = [0.0]

    for f in (grow, shrink):
        with pytest.raises((CompileError, ValueError), match="cannot change its length"):
            jit(f)([1.0] * 70)
