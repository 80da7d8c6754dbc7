"""What is a view and what a copy, assignments that overlap, choices that hide NaN, and errors."""

import numpy as np
import pytest
from reference import Programs, assert_close, check, sample

from enzpy import CompileError, Val, grad, jit, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y = sample(6), sample(6, seed=1)
A, Q = sample(3, 4), sample(3, 3)
INDEX = np.array([4, 0, 4, -1])
programs = Programs()


def writes_through(view_of):
    def write(a):
        view = view_of(a)
        view *= 2.0
        return np.sum(view * view)

    return write


VIEWS_OR_COPIES = {
    "reshape": lambda a: a.reshape(2, -1),
    "reshape_transposed": lambda a: a.T.reshape(-1),
    "split_an_axis": lambda a: a.T.reshape(2, 2, -1),
    "reshape_alternate_columns": lambda a: a[:, ::2].reshape(-1),
    "ravel_alternate_columns": lambda a: a[:, ::2].ravel(),
    "ravel_transposed": lambda a: a.T.ravel(),
    "flatten": lambda a: a.flatten(),
    "contiguous": lambda a: np.ascontiguousarray(a.T),
    "same_dtype": lambda a: a.astype(float, copy=False),
    "split": lambda a: np.split(a, 2, axis=1)[1],
    "index_array": lambda a: a[[0, -1]],
}


@pytest.mark.parametrize("name", VIEWS_OR_COPIES)
def test_a_result_is_a_view_where_numpys_is(name):
    for a in (A, np.asfortranarray(A), sample(6, 4)[::2], sample(1, 4)):
        check(writes_through(VIEWS_OR_COPIES[name]), a, modes=("jit",))


@programs(A, sample(4))
def a_reshape_that_may_be_a_view(a, v):
    flat = a[:, ::2].reshape(-1)
    flat[1:5] *= v
    a.T.reshape(-1)[0] = 5.0
    return flat @ flat


@programs(X, Y)
def an_operand_changes_before_the_result_is_used(x, y):
    product = x * y
    x[0] = 3.0
    shifted = y[1:] + 1.0
    y *= 2.0
    return np.sum(product) * np.sum(shifted)


@programs(X)
def overlapping_assignments(x):
    x[1:] = x[:-1] * 2.0
    x[:-1] += np.sin(x[1:])
    x[:] = x * x[0]
    x -= x[::-1] * x[2:3]
    np.multiply(x[:3], x[2:5], out=x[1:4])


@programs(Q)
def rows_and_columns_that_cross(q):
    q[0] = q[:, 1] * 2.0
    q[1] = q[2] + q[1]
    q[:, 2] = q[0] + q[:, 2]
    q -= q[0]
    q[...] = q.T * q


@programs(X, 3)
def an_operand_changes_in_a_later_iteration(x, steps):
    doubled, total = x * 2.0, 0.0
    for k in range(steps):
        total += doubled[k]
        x[k + 1] = total
    return total


@programs(X, Y, 3)
def the_state_of_the_last_iteration(x, y, steps):
    for _ in range(steps):
        rate = np.sin(x) * y
        x, y = y + rate, x[::-1] - rate
    return x * y


@programs(X, INDEX)
def an_index_array_that_is_overwritten(x, index):
    order = index % 4
    order[order] = np.arange(4)[::-1] * 1
    x[order] = x[:4]
    x[x > 1.0] = x[x > 1.0][::-1]


@programs(sample(1), X, sample(3, 1), sample(1, 1))
def axes_that_turn_out_to_have_length_one(one, x, column, cell):
    x += np.exp(one) * x + one
    return np.sum(np.tanh(column * x + cell) * (one + cell), axis=0)


@programs(A, np.array([[0, 1], [2, -1], [0, 1]]))
def a_tuple_made_at_run_time_is_one_index_for_each_axis(a, points):
    a[tuple(points[1])] *= 2.0
    np.add.at(a, tuple(points.T), a[0, 0])
    return a[tuple(points.T)]


@programs(X - 1.0)
def what_a_mask_leaves_out_may_be_nan(x):
    roots = np.sqrt(x)
    logs, inside = np.log(x), x > 0
    logs[~inside] = 0.0
    powers = x**1.5
    powers[~inside] = x[~inside]
    return roots[inside].sum() + logs.sum() + powers.sum() + np.nansum(np.sqrt(x))


@programs.each
def test_programs(f, args):
    check(f, *args)


def test_a_nest_runs_flat_only_over_whole_arrays_of_one_shape():
    def f(a, b, k):
        a[:, :k] *= np.exp(b[:, :k])
        return np.sum((a * b + a) ** 2)

    for a, b in [(A, A + 1), (A, A[:1]), (A, A[:, :1].copy()), (A[:0], A[:1]), (A[:, :0], A[:, :1].copy())]:
        for k in (2, 4):
            check(f, a.copy(), b.copy(), k, modes=("jit", "reverse"))
    check(f, sample(2, 3, 2), sample(2, 3, 4)[:, :, ::2], 3, modes=("jit",))


def test_the_losers_of_max_may_have_infinite_derivatives():
    x = np.array([0.0, 4.0])
    assert_close(grad(lambda x: np.sqrt(x).max())(x), np.array([0.0, 0.25]))
    assert_close(jvp(lambda x: np.sqrt(x).max(), (x,), (np.ones(2),))[1], 0.25)


def test_nan_wins_in_extremes_and_sorts_last():
    def f(x):
        return x.max(), x.argmin(), np.sort(x), np.searchsorted(np.sort(x), np.nan)

    x = np.array([1.0, np.nan, -2.0, np.nan])
    assert_close(jit(f)(x), f(x))


def test_a_long_sum_of_float32_keeps_its_digits():
    x = np.full(3_000_000, 0.1, np.float32)
    assert_close(jit(lambda x: x.sum())(x), x.sum(dtype=float), rtol=1e-6)


def test_squeeze_is_compiled_again_when_other_axes_have_length_one():
    def predictions(inputs, weights, bias):
        return np.tanh(inputs @ weights + bias).squeeze()

    for rows, columns in ((3, 1), (1, 2), (3, 2), (1, 1), (4, 1)):
        check(
            predictions,
            sample(rows, 2),
            sample(2, columns),
            sample(columns),
            modes=("jit", "reverse")[: 1 + (rows > 3)],
        )


@np.vectorize
def ramp(x, knee):
    return x * x if x < knee else knee * x


def test_a_function_that_was_vectorized_outside():
    check(lambda x, y: ramp(x, y[:, None]), X, Y)


def read_only_diagonal(x):
    np.diag(np.outer(x, x))[0] = 1.0


def into_too_few(x):
    x[:2] += x


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: x + x[1:], ValueError, r"shapes \(6,\) \(5,\)"),
        (lambda x: x.reshape(4, -1), ValueError, "size 6"),
        (lambda x: np.stack([x, x[1:]]), ValueError, "must match"),
        (lambda x: x[INDEX + 2], IndexError, "index 6 is out of bounds"),
        (lambda x: x[x[1:] > 0], IndexError, "the mask has 5"),
        (lambda x: x[5:].squeeze(), ValueError, r"squeeze\(axis=0\)"),
        (lambda x: x[tuple(INDEX)], IndexError, "must index all 1 axes"),
        (lambda x: np.block([[x] for _ in x]), CompileError, "known when compiling"),
        (lambda x: x * np.random.rand(), CompileError, "pass them in"),  # noqa: NPY002
        (read_only_diagonal, ValueError, "read-only"),
        (into_too_few, ValueError, r"from shape \(6,\) into shape \(2,\)"),
        (lambda x: np.cumsumm(x), CompileError, "cumsumm"),
        (lambda x: np.nancumprod(x), CompileError, "`numpy.nancumprod` is not supported(?s:.*)nearest"),
        (lambda x: np.fft.fft(x), CompileError, "`numpy.fft.fft` is not supported"),
        (
            lambda x: x.sum(keepdim=True),
            CompileError,
            "keyword `keepdim`(?s:.*)nearest that is supported is `keepdims`",
        ),
        (lambda x: np.median(x, overwrite_input=True), CompileError, "keyword `overwrite_input` of `numpy.median`"),
        (lambda x: np.pad(x, 1, mode="mean"), CompileError, "`mode='mean'` is not supported"),
        (lambda x: x.sum(axis=1), CompileError, "axis 1 is out of bounds"),
        (lambda x: np.add(x, x, out=INDEX), CompileError, "cannot put float64 values"),
        (lambda x: x[x], CompileError, "an index must hold integers"),
    ],
)
def test_errors(f, error, message):
    with pytest.raises(error, match=message):
        jit(f)(X.copy())


def test_an_axis_must_be_known_when_compiling():
    with pytest.raises(CompileError, match="Val"):
        jit(lambda a, axis: a.sum(axis))(A, 1)
    assert_close(jit(lambda a, axis: a.sum(axis))(A, Val(1)), A.sum(1))
