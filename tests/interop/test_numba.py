"""Functions that Numba has decorated are taken as they are."""

import math

import numpy as np
import pytest
from interop_models import V, X, close, energy, gradient

import enzpy
from enzpy import Duplicated, Reverse, autodiff

numba = pytest.importorskip("numba")

from numba import cuda, njit, prange  # noqa: E402


@njit(fastmath=True, inline="always")
def square(x):
    return x * x


@njit(parallel=True)
def ring(x):
    scaled = np.empty(x.size, dtype=numba.float64)
    for i in prange(x.size):
        scaled[i] = square(x[i]) * numba.float64(i)
    total = 0.0
    for i in numba.prange(x.size):
        total += math.sin(scaled[i] * x[(i + 1) % x.size]) * x[0]
    return total


@njit
def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@numba.extending.register_jitable
def cube(x):
    return x**3


@numba.vectorize
def softplus(x):
    return math.log1p(math.exp(x)) if x < 30 else x


def test_njit_functions_their_helpers_and_prange():
    close(enzpy.grad(ring)(X), gradient(lambda x: np.sum(np.sin(x**2 * np.arange(5) * np.roll(x, -1)) * x[0]), X))
    close(enzpy.grad(lambda x: power(x, 5) + cube(x))(2.0), 5 * 2**4 + 3 * 2**2)
    assert not ring.signatures and not power.signatures  # Numba has not been asked to compile them


def test_a_function_that_numba_has_compiled_already():
    compiled = njit("float64(float64[:])")(energy)
    close(enzpy.value_and_grad(compiled)(X)[0], compiled(X))
    close(
        enzpy.precompile(compiled, (enzpy.Array[float, 1],), enzpy.Forward)(Duplicated(X, V))[0],
        gradient(energy, X) @ V,
    )


def test_vectorize():
    close(enzpy.grad(lambda x: np.sum(softplus(x) * V) + softplus(x[0]))(X), (V + np.eye(5)[0]) / (1 + np.exp(-X)))


def test_a_rule_for_an_njit_function():
    rounded = njit(lambda x: np.floor(x))
    enzpy.rules.reverse_rule(rounded)(lambda args, y, dy: (dy,))
    assert enzpy.grad(lambda x: 3 * rounded(x))(0.5) == 3


def test_a_cuda_kernel_with_its_device_function():
    @cuda.jit(device=True)
    def bend(x):
        return math.sin(x) * x

    @cuda.jit
    def neighbours(x, y):
        tile, i = cuda.shared.array(8, numba.float64), cuda.threadIdx.x
        tile[i] = bend(x[cuda.grid(1)])
        cuda.syncthreads()
        y[cuda.grid(1)] = tile[i] * tile[(i + 1) % 8]

    def plain(x):
        tiles = (np.sin(x) * x).reshape(2, 8)
        return np.sum(tiles * np.roll(tiles, -1, axis=1))

    x, dx = np.linspace(0, 2, 16), np.zeros(16)
    autodiff(Reverse, neighbours[2, 8], Duplicated(x, dx), Duplicated(np.zeros(16), np.ones(16)))
    close(dx, gradient(plain, x))


def test_a_signature_converts_numbers_as_numba_does():
    whole = njit("float64(int64, float64)")(lambda i, scale: i * scale)
    cell = njit("int64(float64[:])")(lambda x: x[0] * 7)

    def f(x):
        return whole(x[0] * 5, scale=x[1]) + cell(x) * x[1]

    x = np.array([0.5, 3.0])
    value, slope = enzpy.value_and_grad(f)(x)
    assert value == f(x) == 15.0
    close(slope, [0.0, 5.0])
    assert enzpy.grad(whole, 1)(2.5, 3.0) == 2.0
