"""Threads that store one value in one element count once, plain races are refused, and streams are kept in order."""

import contextlib

import numpy as np
import pytest
from kernel_reference import fetch
from processors import code_typed

import enzpy
from enzpy import Array, CompileError, Reverse, cuda, grad

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


@cuda.jit
def by_the_grid(x, index, y):
    k = cuda.grid(1) // cuda.blockDim.x
    y[k] = x[k] ** 2


@cuda.jit
def in_groups(x, index, y):
    k = cuda.grid(1) // 32
    y[k] = x[k] ** 2


@cuda.jit
def by_some_threads(x, index, y):
    if cuda.threadIdx.x % 2 == 0:
        y[cuda.blockIdx.x] = x[cuda.blockIdx.x] ** 2


@cuda.jit
def by_an_index_array(x, index, y):
    k = index[cuda.grid(1)]
    y[k] = x[k] ** 2


@cuda.jit
def by_every_block(x, index, y):
    if (k := cuda.threadIdx.x) < y.size:
        y[k] = x[k] ** 2


@cuda.jit
def with_a_halo(x, index, y):
    k = cuda.blockIdx.x
    if cuda.threadIdx.x == 0:
        y[k] = x[k] ** 2
    if cuda.threadIdx.x == 1 and k + 1 < y.size:
        y[k + 1] = x[k + 1] ** 2


@cuda.jit
def through_a_workspace(x, index, y):
    work, t = cuda.shared.array(4, np.float64), cuda.threadIdx.x
    work[t % 4] = x[t % 4] ** 2
    cuda.syncthreads()
    if t == 0:
        y[cuda.blockIdx.x] = work[cuda.blockIdx.x]


SAME_VALUE = [by_the_grid, in_groups, by_some_threads, by_an_index_array, by_every_block, with_a_halo]


@pytest.mark.parametrize("kernel", [*SAME_VALUE, through_a_workspace])
def test_a_value_that_several_threads_store_counts_once(put, kernel, request):
    def f(x, index):
        y = np.zeros_like(x)
        kernel[4, 32](x, index, y)
        return np.sum(y * x)

    x, index = np.arange(1.0, 5), put(np.arange(128) % 4)
    emulated = put is not np.array and hasattr(request.getfixturevalue("cupy"), "__ptxsim__")
    with request.getfixturevalue("emulator").configure(races=False) if emulated else contextlib.nullcontext():
        assert fetch(grad(f)(put(x), index)).tolist() == (3 * x**2).tolist()
        assert (
            fetch(enzpy.jvp(lambda x: grad(f)(x, index), (put(x),), (put(np.ones(4)),))[1]).tolist() == (6 * x).tolist()
        )
        assert fetch(grad(lambda x: np.sum(grad(f)(x, index)))(put(x))).tolist() == (6 * x).tolist()


TYPES = Array[float, 1], enzpy.Const[Array[int, 1]], Array[float, 1]


@pytest.mark.parametrize("kernel", [*SAME_VALUE, through_a_workspace])
def test_the_adjoint_is_taken_in_one_step(cupy, kernel):
    """Threads that take turns, as the emulator's do, would not show its lack."""
    assert ".exch." in enzpy.code_ptx(kernel[4, 32], TYPES, Reverse)


def test_blocks_on_the_cpus_threads_take_it_in_one_step():
    texts = [code_typed(kernel[4, 32], TYPES, Reverse) for kernel in (by_every_block, by_some_threads)]
    assert ["atomic" in text for text in texts] == [True, False]


@pytest.mark.parametrize(("step", "edge", "shared"), [(1, 0, False), (2, 0, True), (1, 1, True)])
def test_a_store_that_goes_round_the_edge_is_a_threads_own(step, edge, shared):
    @cuda.jit
    def shift(x, index, y, step, edge):
        if (i := cuda.grid(1)) < y.size:
            y[edge if i + step >= y.size else i + step] = x[0]

    assert ("atomic" in code_typed(shift[4, 32], (*TYPES, enzpy.Val(step), enzpy.Val(edge)), Reverse)) == shared


@cuda.jit
def smooth_in_place(x, y):
    i = cuda.grid(1)
    if 0 < i < y.size - 1:
        y[i] = 0.5 * (y[i - 1] + y[i + 1])  # races


@cuda.jit
def without_a_barrier(x, y):
    work, t = cuda.shared.array(8, np.float64), cuda.threadIdx.x
    work[t] = x[t]
    y[t] = work[7 - t]  # races


@cuda.jit
def tree_without_barriers(x, y):
    t, half = cuda.threadIdx.x, 4
    while half > 0:
        if t < half:
            y[t] += y[t + half]  # races
        half //= 2


@cuda.jit
def running_maximum(x, y):
    y[0] = max(y[0], x[cuda.grid(1)])  # races


@cuda.jit
def last_one_wins(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i // 2] = 2 * x[i]  # races


@pytest.mark.parametrize(
    "kernel", [smooth_in_place, without_a_barrier, tree_without_barriers, running_maximum, last_one_wins]
)
def test_a_plain_race_is_refused(put, kernel):
    with pytest.raises(CompileError, match=r"(?s)data race.*# races"):
        kernel[1, 8](put(np.ones(8)), y := put(np.arange(8.0)))
    assert fetch(y).tolist() == list(range(8))


def test_neighbours_of_the_other_colour_do_not_race(put):
    @cuda.jit
    def relax(y, colour):
        i = cuda.grid(1)
        if 0 < i < y.size - 1 and (i + colour) % 2 == 0:
            y[i] = y[i - 1] + y[i + 1]

    relax[1, 8](y := put(np.ones(5)), 1)
    assert fetch(y).tolist() == [1, 2, 1, 2, 1]


@cuda.jit
def double(x, y):
    y[cuda.grid(1)] = 2 * x[cuda.grid(1)]


@pytest.fixture
def waits(cupy, monkeypatch):
    """Each stream that is made to wait, and each launch, in order."""
    from enzpy.runtime.gpu import device
    from enzpy.runtime.gpu.session import Session

    seen, order, run = [], device._order, Session._run
    monkeypatch.setattr(device, "_order", lambda a, b: (seen.append((a.ptr, b.ptr)), order(a, b))[1])
    monkeypatch.setattr(Session, "_run", lambda *args: (seen.append("launch"), run(*args))[1])
    return seen


def test_a_launch_on_its_own_stream_keeps_its_place_in_the_current_one(cupy, waits):
    own = cupy.cuda.Stream(non_blocking=True)
    with cupy.cuda.Stream(non_blocking=True) as current:
        double[1, 8, own](cupy.ones(8), y := cupy.zeros(8))
        assert y.get().tolist() == [2] * 8
    launch = waits.index("launch")
    assert waits[launch - 1 : launch + 2] == [(current.ptr, own.ptr), "launch", (own.ptr, current.ptr)]


def test_the_stream_of_a_foreign_array_waits_for_the_call(cupy, waits):
    theirs, y = cupy.cuda.Stream(non_blocking=True), cupy.zeros(8)

    class Foreign:
        __cuda_array_interface__ = y.__cuda_array_interface__ | {"stream": theirs.ptr}

    double[1, 8](cupy.ones(8), Foreign())
    assert waits[-2:] == ["launch", (cupy.cuda.get_current_stream().ptr, theirs.ptr)]
