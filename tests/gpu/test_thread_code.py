"""Kernels whose threads work alone: their tapes, their atomics, and derivatives of and within them."""

import math

import numpy as np
import pytest
from kernel_reference import ALL_MODES, check, fetch, noise

import enzpy
from enzpy import Active, Const, Duplicated, Reverse, autodiff, cuda

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

WEIGHTS = np.array([0.5, -1.0, 2.0])


@cuda.jit
def iterate(x, counts, rate):
    i = cuda.grid(1)
    if i < x.size:
        done = 0
        while done < counts[i]:
            x[i] += rate * math.sin(x[i])
            done += 1


def test_loops_whose_length_is_data(put):
    check(put, iterate[2, 8], noise(13)[0], np.arange(13) ** 2, 0.01, modes=ALL_MODES)


def test_a_tape_far_longer_than_the_first_guess(put):
    x, counts, slope = np.linspace(0.5, 2, 8), np.full(8, 20_000), np.ones(8)
    on_device, shadow = put(x), put(slope)
    autodiff(Reverse, iterate[1, 8], Duplicated(on_device, shadow), put(counts), 1e-5)
    for _ in range(20_000):
        x, slope = x + 1e-5 * np.sin(x), slope * (1 + 1e-5 * np.cos(x))
    np.testing.assert_allclose(fetch(on_device), x)
    np.testing.assert_allclose(fetch(shadow), slope)


@cuda.jit
def ragged_products(starts, values, y):
    for row in range(cuda.grid(1), y.size, cuda.gridsize(1)):
        product = 1.0
        for k in range(starts[row], starts[row + 1]):
            product = math.cos(product * values[k])
        y[row] = product


def test_tapes_whose_size_only_a_thread_knows(put):
    starts = np.cumsum(np.arange(12) * 5 % 7)
    check(put, ragged_products[2, 3], starts, *noise(starts[-1], 11), modes=("reverse", "split"))


@cuda.jit
def recurrence(x, y):
    i = cuda.grid(1)
    scratch = np.empty(x.shape[1])
    for j in range(x.shape[1]):
        scratch[j] = x[i, j] * (scratch[j - 1] + 1.0 if j else 1.0)
    y[i] = np.sum(scratch * scratch[::-1]) * WEIGHTS[i % 3]


def test_array_code_and_a_captured_table_in_a_thread(put):
    check(put, recurrence[3, 4], *noise((12, 9), 12), modes=("forward", "reverse", "split"))


@cuda.jit
def volume(u, out):
    i, j, k = cuda.grid(3)
    if i < u.shape[0] and j < u.shape[1] and k < u.shape[2]:
        out[i, j, k] = (
            u[i, j, k] * u[i - 1, j, (k + 1) % u.shape[2]] * (cuda.blockIdx.z + cuda.gridDim.y + cuda.threadIdx.y)
        )


def test_three_axes(put):
    check(put, volume[(2, 2, 2), (3, 2, 2)], *noise((5, 4, 3), (5, 4, 3)))


@cuda.jit
def rows_share_a_column(x, y):
    y[cuda.grid(2)] = math.sin(x[cuda.grid(1)]) * x[(cuda.grid(1) + 4) % 5]


def test_the_first_axis_of_a_wider_launch_names_no_one_thread(put):
    check(put, rows_share_a_column[(2, 2), (4, 3)], *noise(8, (8, 6)))


@cuda.jit
def peaks(x, group, extremes):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.max(extremes, (0, group[i]), math.sin(x[i]))
        cuda.atomic.min(extremes[1], group[i], x[i] ** 3)


def test_atomic_extremes_in_a_loop(put):
    check(
        put,
        peaks[2, 4],
        np.sort(noise(120)[0]),
        np.arange(120) % 3,
        np.array([[0, 2.0, 0], [0, 0, -5.0]]),
        modes=ALL_MODES,
    )


def test_a_tie_between_atomics_has_one_winner(put):
    dx, seeds = put(np.zeros(40)), put(np.array([[1.0], [0.0]]))
    extremes = Duplicated(put(np.zeros((2, 1))), seeds)
    autodiff(Reverse, peaks[2, 8], Duplicated(put(np.ones(40)), dx), put(np.zeros(40, int)), extremes)
    assert fetch(dx).sum() == pytest.approx(math.cos(1.0)) and not fetch(seeds).any()


@cuda.jit
def compact(x, count, y):
    i = cuda.grid(1)
    if x[i] > 0:
        y[cuda.atomic.add(count, 0, 1)] = x[i] * x[i]


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_an_index_that_an_atomic_hands_out(put, dtype):
    (x,) = noise(24)
    count, y, dx = put(np.zeros(1, dtype)), put(np.zeros(24)), put(np.zeros(24))
    autodiff(Reverse, compact[3, 8], Duplicated(put(x), dx), count, Duplicated(y, put(np.ones(24))))
    assert fetch(count)[0] == np.sum(x > 0)
    np.testing.assert_allclose(np.sort(fetch(y)), np.sort(np.maximum(x, 0) ** 2))
    np.testing.assert_allclose(fetch(dx), 2 * np.maximum(x, 0))


@cuda.jit
def running_total(x, total, y):
    y[cuda.grid(1)] = cuda.atomic.add(total, 0, x[cuda.grid(1)])


@pytest.mark.parametrize("mode", [enzpy.Forward, Reverse])
def test_a_value_that_depends_on_the_order_of_threads_has_no_derivative(mode):
    with pytest.raises(enzpy.CompileError, match="order of threads"):
        autodiff(mode, running_total[1, 4], *(Duplicated(np.ones(4), np.ones(4)) for _ in range(3)))


def energy(r, steps):
    for _ in range(steps):
        r = math.sin(r)
    return r


@cuda.jit
def slopes(r, steps, out):
    i = cuda.grid(1)
    out[i] = autodiff(Reverse, energy, Active, Active(r[i]), Const(steps))[0][0] ** 2


def test_the_derivative_of_a_kernel_that_takes_derivatives(put):
    check(put, slopes[2, 4], noise(8)[0], 5, np.zeros(8), modes=("forward", "reverse"))


@cuda.jit
def smooth(x, y):
    work = cuda.shared.array(8, np.float64)
    t = cuda.threadIdx.x
    work[t] = x[cuda.grid(1)] ** 2
    cuda.syncthreads()
    y[cuda.grid(1)] = work[t] * work[7 - t]


def smoothed_total(x):
    y = np.empty_like(x)
    smooth[x.size // 8, 8](x, y)
    return np.sum(y)


def test_second_derivatives_through_a_barrier(put):
    x, v = noise(16, 16)
    other, along = (a.reshape(2, 8)[:, ::-1].ravel() for a in (x, v))
    np.testing.assert_allclose(
        fetch(enzpy.hvp(smoothed_total, put(x), put(v))), 4 * other**2 * v + 8 * x * other * along
    )


def test_a_float_argument_whose_every_use_is_overwritten(put):
    @cuda.jit
    def overwritten(c, y):
        i = cuda.grid(1)
        for _ in range(i % 3):
            y[i] += math.sin(c * c)
        y[i] = 1.0

    shadowed = Duplicated(put(np.zeros(12)), put(np.ones(12)))
    assert autodiff(Reverse, overwritten[3, 4], Active(0.7), shadowed) == ((0.0, None),)
