"""A race is refused only for the integers that make it one, and a scatter has the derivative of what stayed."""

import gc
import threading
import weakref

import numpy as np
import pytest
from kernel_reference import fetch

import enzpy
from enzpy import CompileError, cuda

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def in_groups(x, y, size):
    i = cuda.grid(1)
    y[i // size] = x[i] ** 2  # races


def butterfly(x, y, half):
    i = cuda.grid(1)
    k = 2 * i - (i & (half - 1))
    y[k], y[k + half] = y[k] + y[k + half], y[k] - y[k + half]  # races


def with_a_radius(x, y, radius):
    i = cuda.grid(1)
    for j in range(radius):
        y[i] *= y[i + j + 1]  # races


def by_the_first_threads(x, y, threads):
    if (i := cuda.grid(1)) < threads:
        y[0] = x[i]  # races


@pytest.mark.parametrize(
    ("kernel", "sound", "racing"), [(in_groups, 1, 2), (with_a_radius, 0, 1), (by_the_first_threads, 1, 2)]
)
def test_a_race_that_hangs_on_an_integer(put, kernel, sound, racing):
    launch, x = cuda.jit(kernel)[1, 8], put(np.arange(16.0))
    launch(x, put(np.ones(16)), sound)
    with pytest.raises(CompileError, match=r"(?s)data race.*# races"):
        launch(x, y := put(np.ones(16)), racing)
    assert (fetch(y) == 1).all()


def test_an_integer_that_must_be_a_power_of_two(put):
    cuda.jit(butterfly)[1, 4](put(np.ones(8)), y := put(np.arange(8.0)), 2)
    assert fetch(y).tolist() == [2, 4, -2, -2, 10, 12, -2, -2]


@cuda.jit
def without_the_block(x, y):
    y[cuda.threadIdx.x] = x[cuda.grid(1)]  # races


@cuda.jit
def shift_in_place(x, y):
    i = cuda.grid(1)
    before = y[max(i - 1, 0)]  # races
    cuda.syncthreads()
    y[i] = before + x[i]


@pytest.mark.parametrize("kernel", [without_the_block, shift_in_place])
def test_a_race_between_blocks(put, kernel):
    x, y = put(np.ones(256)), put(np.zeros(256))
    kernel[1, 128](x, y)
    assert fetch(y).tolist() == [1] * 128 + [0] * 128
    with pytest.raises(CompileError, match=r"(?s)data race: block.*# races"):
        kernel[2, 128](x, y)


@cuda.jit
def scatter(x, index, y):
    if (i := cuda.grid(1)) < x.size:
        y[index[i]] = x[i] ** 2


@cuda.jit
def in_strides(x, index, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[index[i]] = x[i] ** 2


@cuda.jit
def into_cells(x, index, y):
    if (i := cuda.grid(1)) < x.size:
        y[1:][int(x[i]) % 4] = x[i] ** 2


@pytest.mark.parametrize("launch", [scatter[4, 32], in_strides[2, 8], into_cells[4, 32]])
def test_the_derivative_is_that_of_the_value_that_stayed(put, launch):
    def f(x, index):
        y = np.zeros_like(x[:5])
        launch(x, index, y)
        return np.sum(y * y), y

    x, index = np.arange(1.25, 101), put(np.arange(100) * 7 % 5)
    (_, y), pullback = enzpy.vjp(lambda x: f(x, index), put(x))
    stayed = np.isin(x**2, fetch(y))
    assert stayed.sum() >= 4
    assert fetch(pullback((1.0, put(np.zeros(5))))[0]).tolist() == (4 * x**3 * stayed).tolist()
    (_, y), (_, dy) = enzpy.jvp(lambda x: f(x, index), (put(x),), (put(np.ones(100)),))
    assert fetch(dy).tolist() == (2 * np.sqrt(fetch(y))).tolist()


def test_the_arrays_of_a_launch_on_its_own_stream_outlive_it(cupy, monkeypatch):
    from enzpy.runtime.gpu import device

    own, finished = cupy.cuda.Stream(non_blocking=True), threading.Event()
    monkeypatch.setattr(cupy.cuda.Stream, "done", False, raising=False)
    monkeypatch.setattr(cupy.cuda.Event, "synchronize", lambda _: finished.wait(60))
    without_the_block[1, 8, own](x := cupy.ones(8), cupy.ones(8))
    alive = weakref.ref(x)
    del x
    gc.collect()
    assert alive() is not None
    finished.set()
    device._keeper().submit(gc.collect).result()
    assert alive() is None
