"""The adjoints of stencils, which gather in place of adding atomically."""

import numpy as np
import pytest
from kernel_reference import ALL_MODES, check, noise

from enzpy import Const, Duplicated, Reverse, autodiff, cuda, grad, prange


@cuda.jit
def line(u, out):
    i = cuda.grid(1)
    if 1 < i < u.size - 1:
        out[i] = u[i - 2] * u[i + 1] - 3 * u[i]


@cuda.jit
def edges(u, out):
    i = cuda.grid(1)
    if i < u.size:
        total = u[i] ** 2
        if i > 0:
            total += 2 * u[i - 1]
        if i < u.size - 1:
            total -= u[i + 1] * u[i]
        out[i] = total


@cuda.jit
def plate(u, out):
    x, y = cuda.grid(2)
    if 0 < y < u.shape[0] - 1 and 0 < x < u.shape[1] - 1:
        out[y, x] = u[y, x] * (u[y - 1, x] + 0.5 * u[y + 1, x + 1] - u[y, x - 1])


def swapping(u, out):
    for _ in range(3):
        plate[(2, 3), (4, 4)](u, out)
        u, out = out, u


def loop(u, out):
    for i in prange(1, u.size - 1):
        out[i] = u[i - 1] * u[i + 1] + u[i]


def slices(u, out):
    out[1:-1, 1:-1] = np.sin(u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def differences(u, out):
    out[1:] = (u[1:] - u[:-1]) ** 2


@cuda.jit
def repeated(u, out):
    i = cuda.grid(1)
    if 0 < i < u.size - 1:
        for _ in range(i % 3):
            out[i] = np.sin(out[i] + u[i - 1] - u[i + 1])


STENCILS = [
    *((line[3, 16], 41), (edges[3, 16], 41), (swapping, (9, 7))),
    *((loop, 41), (slices, (9, 7)), (differences, 41), (repeated[3, 16], 41)),
]


@pytest.mark.parametrize(("f", "shape"), STENCILS)
def test_a_stencil_is_right(cupy, f, shape):
    check(cupy.array, f, *noise(shape, shape))


@pytest.mark.parametrize(("f", "shape"), STENCILS)
def test_a_stencil_takes_no_atomics(cupy, emulator, f, shape):
    args = [Duplicated(cupy.array(x), cupy.ones(shape)) for x in noise(shape, shape)]
    with emulator.record() as recording:
        autodiff(Reverse, f, Const, *args)
    assert recording.total.instructions > 0 and recording.total.atomics == 0


def test_every_mode(cupy):
    check(cupy.array, swapping, *noise((9, 7), (9, 7)), modes=ALL_MODES)


@pytest.mark.parametrize("size", [0, 1, 2, 1030])
def test_sizes_at_the_limits(cupy, size):
    x, dx = noise(size)[0], cupy.zeros(size)
    autodiff(Reverse, differences, Const, Duplicated(cupy.array(x), dx), Duplicated(cupy.zeros(size), cupy.ones(size)))
    steps = 2 * np.diff(x)
    assert np.allclose(dx.get(), (np.append(0, steps) - np.append(steps, 0))[:size])


def test_a_launch_over_little_of_an_array(cupy):
    u, du = noise(400)[0], cupy.zeros(400)
    autodiff(Reverse, line[1, 4], Duplicated(cupy.array(u), du), Duplicated(cupy.zeros(400), cupy.ones(400)))
    assert np.allclose(du.get(), [u[3], u[4], -3, u[0] - 3, u[1], *[0] * 395])


def test_threads_that_share_a_stencil_still_add_up(cupy):
    @cuda.jit
    def rows(u, out):
        x, y = cuda.grid(2)
        if 0 < x < u.size - 1:
            out[y, x] = (y + 1) * (u[x - 1] - u[x + 1]) ** 2

    check(cupy.array, rows[(2, 2), (4, 2)], *noise(8, (4, 8)))


def test_a_stencil_among_other_reads(cupy):
    @cuda.jit
    def mixed(u, out):
        i = cuda.grid(1)
        if i < u.size - 1:
            out[i] = u[i] * u[i + 1] + u[0] * u[i // 2] + u[i - 1]

    check(cupy.array, mixed[3, 8], *noise(21, 21))


def test_views_at_a_distance_that_is_an_argument(cupy):
    def lagged(u, gap, scale):
        return np.sum((scale * u[gap:] - u[: u.size - gap]) ** 2)

    for gap in (0, 7, 50):
        check(cupy.array, lagged, noise(50)[0], gap, 1.5)


def test_an_infinite_weight_stays_with_the_elements_that_it_weighs(cupy):
    @cuda.jit
    def weighed(u, out, weight):
        i = cuda.grid(1)
        if i < 2:
            out[i] = weight * u[i] + u[i + 1]

    du = cupy.zeros(5)
    autodiff(
        Reverse, weighed[1, 8], Duplicated(cupy.ones(5), du), Duplicated(cupy.zeros(2), cupy.ones(2)), Const(np.inf)
    )
    assert du.get().tolist() == [np.inf, np.inf, 1, 0, 0]


def product(x, y):
    return np.sum(np.sin(x * y))


@pytest.mark.parametrize("shape", [(100,), (5, 20)])
def test_arrays_that_might_broadcast_but_do_not_take_no_atomics(cupy, emulator, shape):
    args = [Duplicated(cupy.array(x), cupy.zeros(shape)) for x in noise(shape, shape)]
    with emulator.record() as recording:
        autodiff(Reverse, product, *args)
    assert recording.total.instructions > 0 and recording.total.atomics == 0


@pytest.mark.parametrize("shapes", [((40, 3), (40, 3)), ((1, 3), (40, 3)), ((40, 3), (40, 1)), ((3,), (40, 3))])
def test_the_same_code_serves_arrays_that_do_broadcast(cupy, shapes):
    check(cupy.array, product, *noise(*shapes))


def test_a_gradient_that_the_call_makes_takes_no_atomics(cupy, emulator):
    (x,) = noise(50)
    with emulator.record() as recording:
        gradient = grad(lambda u: np.sum((u[1:] - u[:-1]) ** 2))(cupy.array(x))
    assert np.allclose(gradient.get(), -2 * np.diff(np.diff(x), prepend=0, append=0))
    assert recording.total.instructions > 0 and recording.total.atomics == 0
