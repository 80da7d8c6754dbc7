"""Ordinary functions, given arrays on the GPU."""

import math
from pathlib import Path

import numpy as np
import pytest
from kernel_reference import ALL_MODES, check, fetch, noise
from reference import run_script

import enzpy.testing
from enzpy import checkpointed, cuda, prange


@cuda.jit
def advect(u, out, dt):
    i = cuda.grid(1)
    if i < u.size:
        out[i] = u[i] - dt * u[i] * (u[(i + 1) % u.size] - u[i - 1])


def stepping(u, dt, steps):
    for _ in range(steps):
        out = np.empty_like(u)
        advect[(u.size + 15) // 16, 16](u, out, dt)
        u = out
    return np.sum(u * u)


def stepping_with_checkpoints(u, spare, dt, steps):
    for _ in checkpointed(range(steps), snapshots=3):
        advect[(u.size + 15) // 16, 16](u, spare, dt)
        u, spare = spare, u
    return np.sum(u * u)


def stepping_until_small(u, spare, dt):
    while np.max(np.abs(u)) > 0.5:
        advect[3, 16](u, spare, dt)
        u[:] = 0.8 * spare
    return u[0] * u[-1]


def test_a_time_loop_of_launches(put):
    check(put, stepping, noise(40)[0], 0.2, 5, modes=ALL_MODES)


def test_a_checkpointed_time_loop(put):
    check(put, stepping_with_checkpoints, *noise(40, 40), 0.2, 11, modes=("reverse", "split"))


def test_a_time_loop_that_the_data_ends(put):
    check(put, stepping_until_small, *noise(40, 40), 0.2, modes=("forward", "reverse", "split"))


def network(w, bias, v, x):
    hidden = np.maximum(x @ w + bias, 0.0)
    scores = hidden @ v
    top = np.max(scores, axis=1, keepdims=True)
    return np.mean(np.log(np.sum(np.exp(scores - top), axis=1)) + top[:, 0]) + np.max(w) * np.min(v[::-1, ::2])


def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += rate * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1] ** 2)


def pairs(points, scale):
    total = 0.0
    for i in prange(points.shape[0]):
        gap = np.empty(3)
        for j in range(i):
            gap[:] = points[i] - points[j]
            total += math.exp(-scale * np.dot(gap, gap))
    return math.log(total)


def serial(x, y):
    state = 1.0
    for i in range(x.size):
        state = math.tanh(state * x[i] + 0.5)
        y[i] += state
    y[0] = x[-1] * state
    return np.cumsum(y)[3] * x[2]


def picking(x, index):
    bins = np.zeros(4)
    np.add.at(bins, index, x * x)
    positive = x[x > 0]
    return np.sum(bins[index] * x) + np.prod(positive + 0.5) + np.sum(x > 0) * np.any(x > 0.5) + x[np.argmax(x)]


def some_rows(x):
    total = 0.0
    for i in range(x.shape[0]):
        x[i] *= 0.5 + x[i - 1]
        row = np.sum(x[i] ** 2)
        if i % 2:
            total += row
    return total


def running(x, y):
    chosen = np.sum(np.cumsum(x[x > 0.2]) ** 2) + np.sum(np.cumsum(y[y < 0]) ** 2)
    return np.sum(np.sin(np.cumsum(x)[::7])) + chosen / 1e4


def batched(a, b, bias):
    return np.sum(np.sin(a @ b + bias).sum(axis=(0, 1)) ** 2)


def unselected(x, w):
    return np.sum(np.where(x[:, :1] > 0, np.sqrt(x) @ w, 0.0))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("f", "args"),
    [
        (network, noise((5, 7), 7, (7, 6), (9, 5))),
        (heat, (*noise((6, 7)), 0.1, 3)),
        (pairs, (*noise((9, 3)), 0.7)),
        (some_rows, noise((4, 5))),
        (running, noise((40, 3), 150)),
        (batched, noise((35, 2, 5), (35, 5, 6), 6)),
        (serial, noise(6, 6)),
        (picking, (*noise(20), np.arange(20) % 4)),
        (unselected, (np.outer([1.0, -1.0, 2.0], np.arange(1.0, 6.0)), *noise((5, 6)))),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_array_code_and_loops(cupy, f, args):
    check(cupy.array, f, *args, modes=("forward", "reverse", "split"))


def growing_tape(w, x, a):
    for i in range(len(x)):
        total, k = 0.0, 0
        for j in range(len(w)):
            total += a * w[j]
        while k < len(w) and x[i] < 9:
            w[k] -= 0.1 * math.sin(total)
            a += 0.1 * w[k]
            k += 1
    return a


def test_a_stack_keeps_the_arena_that_it_grew_into_in_a_loop_of_the_host(cupy):
    check(cupy.array, growing_tape, *noise(12, 3), 0.3)


def test_a_batch_of_large_products(cupy):
    a, b = noise((2, 256, 256), (2, 256, 256))
    gradient = enzpy.grad(lambda a, b: np.sum((a @ b) ** 2))(cupy.array(a), cupy.array(b))
    np.testing.assert_allclose(gradient.get(), 2 * (a @ b) @ b.transpose(0, 2, 1), atol=1e-9)


def test_results_stay_on_the_device(cupy):
    (x,) = noise((3, 4))
    doubled, row, total = enzpy.jit(lambda x: (2 * x, x[1, ::-1], np.sum(x)))(on_device := cupy.array(x))
    assert isinstance(doubled, cupy.ndarray) and total == pytest.approx(x.sum())
    row[0] = 7.0
    assert fetch(on_device)[1, 3] == 7.0
    np.testing.assert_allclose(fetch(doubled), 2 * x)


def test_the_convenience_layer(cupy):
    x, v = noise(5, 5)
    y, pullback = enzpy.vjp(lambda x: np.sin(x) * x, cupy.array(x))
    slope = np.cos(x) * x + np.sin(x)
    np.testing.assert_allclose(fetch(y), np.sin(x) * x)
    np.testing.assert_allclose(fetch(pullback(cupy.array(v))[0]), slope * v)
    np.testing.assert_allclose(
        fetch(enzpy.jvp(lambda x: np.sin(x) * x, (cupy.array(x),), (cupy.array(v),))[1]), slope * v
    )
    np.testing.assert_allclose(fetch(enzpy.jacobian(lambda x: np.sin(x) * x)(cupy.array(x))), np.diag(slope))
    np.testing.assert_allclose(fetch(enzpy.hessian(lambda x: np.sum(x**3))(cupy.array(x))), np.diag(6 * x))


def test_cupy_functions_mean_what_those_of_numpy_do(cupy):
    zeros_like = cupy.zeros_like

    def f(u):
        out = zeros_like(u, dtype=cupy.float64)
        advect[1, 8](u, out, 0.0)
        cuda.synchronize()
        return cupy.sum(cupy.get_array_module(u).sin(out) * cupy.pi)

    np.testing.assert_allclose(enzpy.grad(f)(cupy.arange(5.0)).get(), np.pi * np.cos(np.arange(5.0)))


def test_code_that_asks_where_its_arrays_are(cupy):
    def where(x):
        xp = cupy.get_array_module(x)
        on_device = isinstance(x, cupy.ndarray), hasattr(2 * x, "__cuda_array_interface__"), xp is cupy
        return on_device, isinstance(x, np.ndarray), xp is np

    for x in (np.ones(3), cupy.ones(3)):
        assert enzpy.jit(where)(x) == where(x)


def test_an_array_that_an_external_returns(put):
    ramp = enzpy.rules.external(lambda n: (n, np.arange(float(n))), returns=(int, enzpy.Array[float, 1]))
    gradient = enzpy.grad(lambda x: np.sum(x * ramp(x.size)[1]))(put(np.ones(4)))
    np.testing.assert_array_equal(fetch(gradient), np.arange(4.0))


def test_empty_arrays(put):
    assert enzpy.value_and_grad(stepping)(put(np.zeros(0)), 0.2, 3)[0] == 0.0


def test_check_gradients_takes_a_launch(put):
    enzpy.testing.check_gradients(advect[1, 8], put(noise(6)[0]), put(np.zeros(6)), 0.3)


@pytest.mark.slow
def test_the_example_recovers_its_plate(tmp_path):
    output = run_script(tmp_path, (Path(__file__).parents[2] / "examples/recover_with_a_kernel.py").read_text())
    errors = [float(line.split()[-1]) for line in output.splitlines()[1:]]
    assert errors[-1] < 0.02 < errors[0]
