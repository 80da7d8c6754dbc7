"""What a launch accepts and refuses, and what is left after it has failed."""

import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from kernel_reference import fetch, noise
from reference import run_script

import enzpy
from enzpy import Active, Array, CompileError, Const, Duplicated, Reverse, autodiff, cuda

VECTOR = Duplicated[Array[float, 1]]
(X,) = noise(20)


@cuda.jit
def square(x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[i] * x[i]


def assert_still_works(put):
    y, dx = put(np.zeros(20)), put(np.zeros(20))
    autodiff(Reverse, square[3, 8], Duplicated(put(X), dx), Duplicated(y, put(np.ones(20))))
    np.testing.assert_allclose(fetch(y), X * X)
    np.testing.assert_allclose(fetch(dx), 2 * X)


@pytest.mark.parametrize(
    "configuration",
    [
        (1, 0),
        (1, 1025),
        (1, (33, 32)),
        (1, (1, 1, 65)),
        (-1, 8),
        ((1, 65536), 8),
        (2**31, 8),
        ((1, 1, 1, 1), 8),
        (1, 8, 0, -8),
    ],
    ids=repr,
)
def test_an_impossible_shape(configuration):
    with pytest.raises(ValueError, match=r"block|launch"):
        square[configuration]


@pytest.mark.parametrize("configuration", [4, (4,), (2.0, 8), (1, 8, "stream"), (1, 8, 0, 0, 0)], ids=repr)
def test_a_configuration_of_the_wrong_types(configuration):
    with pytest.raises(TypeError):
        square[configuration]


def test_a_kernel_needs_a_configuration():
    with pytest.raises(TypeError, match=r"square\[blocks, threads\]"):
        square(X, X.copy())
    with pytest.raises(RuntimeError, match="inside a kernel"):
        cuda.grid(1)


def test_an_impossible_grid_from_compiled_code(put):
    y = put(np.zeros(20))
    with pytest.raises(ValueError, match=r"\(-3, 1, 1\)"):
        enzpy.jit(lambda x, y, blocks: square[blocks, 8](x, y))(put(X), y, -3)
    assert not fetch(y).any()


def test_too_much_shared_memory(put):
    with pytest.raises(ValueError, match="1048576 bytes of shared memory"):
        square[1, 8, 0, 2**20](put(X), put(X))
    assert_still_works(put)


def test_a_tape_that_the_device_cannot_hold(cupy):
    @cuda.jit
    def endless(x, steps):
        for _ in range(steps):
            x[0] = math.sin(x[0])

    with pytest.raises(MemoryError):
        autodiff(Reverse, endless[1, 1], Duplicated(cupy.ones(1), cupy.ones(1)), 2**50)
    assert_still_works(cupy.array)


@cuda.jit
def reverse_through(x, index, y):
    work = cuda.shared.array(32, np.float64)
    t = cuda.threadIdx.x
    work[t] = cuda.shfl_xor_sync(-1, x[index[t]], 1)
    cuda.syncthreads()
    y[t] = work[t] * work[31 - t]


def twice(x, index, y):
    reverse_through[1, 32](x, index, y)
    reverse_through[1, 32](y, index, x)


@pytest.mark.parametrize("f", [reverse_through[1, 32], twice], ids=["one launch", "two"])
def test_a_bad_index_ahead_of_a_barrier(put, f):
    index = np.arange(32)
    index[5] = 10**12
    x, y = (Duplicated(put(np.ones(32)), put(np.ones(32))) for _ in range(2))
    with pytest.raises(IndexError, match="index 1000000000000 is out of bounds for axis 0 with size 32") as caught:
        autodiff(Reverse, f, x, put(index), y)
    assert "x[index[t]]" in str(caught.traceback[-1].statement)
    assert_still_works(put)


def test_an_assertion_in_a_kernel(put):
    @cuda.jit(boundscheck=False)
    def positive(x):
        assert x[cuda.grid(1)] > 0, "not positive"

    with pytest.raises(AssertionError, match="not positive"):
        positive[2, 8](put(X))


SCALES = np.array([2.0, 3.0])


def gather(x, index, y):
    y[cuda.grid(1)] = x[index[cuda.grid(1)]] * cuda.const.array_like(SCALES)[1]


def test_a_launch_waits_only_for_checks_that_may_fail(emulator, cupy):
    def transfers(launch, *args):
        launch(*args)
        with emulator.record() as recorded:
            launch(*args)
        return recorded.total.transfers

    x, index, y = cupy.array(X), cupy.arange(20), cupy.zeros(20)
    assert transfers(square[3, 8], x, y) == 0
    assert transfers(cuda.jit(gather)[5, 4], x, index, y) == 1
    assert transfers(cuda.jit(gather, boundscheck=False)[5, 4], x, index, y) == 0
    np.testing.assert_allclose(y.get(), 3 * X)


def test_a_captured_table_counts_as_it_is_at_the_call(put, monkeypatch):
    monkeypatch.setitem(globals(), "SCALES", SCALES.copy())
    for SCALES[1] in (3.0, 5.0):
        cuda.jit(gather)[5, 4](put(X), put(np.arange(20)), y := put(0 * X))
        np.testing.assert_allclose(fetch(y), SCALES[1] * X)


@cuda.jit
def shifted(x, y, offset):
    i = cuda.grid(1)
    if i < y.size:
        y[i] = x[i + offset]


@pytest.mark.parametrize("offset", [5, -21, 2**63 - 1, -(2**63)])
def test_the_host_vouches_only_for_indices_that_fit(put, offset):
    for fitting in (4, -20):
        shifted[2, 8](put(X), y := put(np.zeros(16)), fitting)
        np.testing.assert_array_equal(fetch(y), X[np.arange(16) + fitting])
    with pytest.raises(IndexError):
        shifted[2, 8](put(X), y, offset)


def test_what_numba_scripts_write(put):
    cuda.jit(cache=True, fastmath=True)(square.py_func).forall(20)(put(X), y := put(0 * X))
    cuda.synchronize()
    np.testing.assert_allclose(fetch(y), X * X)
    with pytest.raises(TypeError, match="no option `link`"):
        cuda.jit(link=["other.cu"])
    with pytest.raises(AttributeError, match=r"cupy\.asarray"):
        cuda.to_device(X)


def test_an_error_about_an_array_can_show_its_arguments(cupy):
    with pytest.raises(ValueError, match="shape") as caught:
        autodiff(Reverse, square[3, 8], Duplicated(cupy.ones(20), cupy.ones(19)), cupy.ones(20))
    assert "<array on the GPU" in str(caught.getrepr(funcargs=True))


def test_a_mix_of_devices_changes_nothing(cupy):
    y = cupy.zeros(20)
    with pytest.raises(TypeError, match="`y` is on the GPU, but `x` is not"):
        square[3, 8](X, y)
    with pytest.raises(TypeError, match="shadow of x"):
        autodiff(Reverse, square[3, 8], Duplicated(cupy.array(X), 0 * X), Duplicated(y, cupy.ones(20)))
    assert not y.get().any()


def test_arrays_of_other_libraries_and_layouts(cupy):
    x, wide, y = cupy.array(X[::-1])[::-1], cupy.zeros((20, 3)), cupy.zeros(20)
    foreign = SimpleNamespace(__cuda_array_interface__=y.__cuda_array_interface__)
    for _ in range(2):
        autodiff(Reverse, square[3, 8], Duplicated(x, wide[:, 1]), Duplicated(foreign, cupy.ones(20)))
    np.testing.assert_allclose(y.get(), X * X)
    np.testing.assert_allclose(wide.get(), np.outer(4 * X, [0, 1, 0]))
    foreign.__cuda_array_interface__["data"] = (y.data.ptr, True)
    with pytest.raises(ValueError, match="read-only"):
        square[3, 8](x, foreign)


def test_a_shadow_that_overlaps_its_primal(cupy):
    assert_still_works(cupy.array)
    memory = cupy.ones(30)
    with pytest.raises(ValueError, match="share memory"):
        autodiff(Reverse, square[3, 8], Duplicated(memory[:20], memory[10:]), Duplicated(cupy.ones(20), cupy.ones(20)))


def test_a_reverse_pass_that_is_given_other_shadows(cupy):
    x, y = (Duplicated(cupy.array(X), cupy.zeros(20)) for _ in range(2))
    forward, reverse = enzpy.autodiff_thunk(enzpy.ReverseSplitNoPrimal, square[3, 8], Const, x, y)
    tape, _, _ = forward(x, y)
    assert tape.nbytes >= X.nbytes
    reverse(Duplicated(x.value, dx := cupy.ones(20)), Duplicated(y.value, cupy.ones(20)), tape)
    np.testing.assert_allclose(dx.get(), 1 + 2 * X)
    assert not x.shadow.get().any()


def test_a_launch_runs_on_its_stream(cupy, monkeypatch):
    from enzpy.runtime.gpu.session import Session

    stream, seen, run = cupy.cuda.Stream(), [], Session._run
    monkeypatch.setattr(Session, "_run", lambda *args: (seen.append(cupy.cuda.get_current_stream()), run(*args))[1])
    x, y = cupy.array(X), cupy.zeros(20)
    square[3, 8, stream](x, y)
    autodiff(Reverse, square[3, 8, stream], Duplicated(x, cupy.zeros(20)), Duplicated(y, cupy.zeros(20)))
    with stream:
        square[3, 8](x, y)
    square[3, 8](x, y)
    assert [used == stream for used in seen] == [True, True, True, False]
    chosen = cupy.cuda.Stream().use()
    square[3, 8, stream](x, y)
    after = cupy.cuda.get_current_stream()
    cupy.cuda.Stream.null.use()
    assert after == chosen


def test_new_grids_and_lengths_compile_nothing(put):
    assert_still_works(put)
    before = enzpy.cache_info().compiles
    x, y = (Duplicated(put(np.ones(70)), put(np.ones(70))) for _ in range(2))
    autodiff(Reverse, square[9, 8], x, y)
    assert enzpy.cache_info().compiles == before and (fetch(x.shadow) == 3).all()


def test_what_was_precompiled_for_an_architecture_serves_autodiff(cupy):
    derivative = enzpy.precompile(square[1, 24], (VECTOR, VECTOR), target="cuda", arch="sm_80")
    before = enzpy.cache_info().compiles
    x, y = Duplicated(cupy.array(X), cupy.zeros(20)), Duplicated(cupy.zeros(20), cupy.ones(20))
    autodiff(Reverse, square[1, 24], x, y)
    y.shadow.fill(1.0)
    pickle.loads(pickle.dumps(derivative))(x, y)
    assert enzpy.cache_info().compiles == before
    np.testing.assert_allclose(x.shadow.get(), 4 * X)


def test_compiling_for_the_gpu_imports_no_cupy(tmp_path):
    source = """
        import sys, enzpy
        from enzpy import Array, cuda

        @cuda.jit
        def double(x):
            x[cuda.grid(1)] *= 2.0

        enzpy.precompile(double[1, 8], (Array[float, 1],), target="cuda", arch="sm_90")
        print("cupy" in sys.modules, enzpy.cache_info().compiles, "enzpy.compiler.driver" in sys.modules)
    """
    assert [run_script(tmp_path, source).split() for _ in range(2)] == [["False", "1", "True"], ["False", "0", "False"]]


def depth(n):
    return 1.0 if n < 1 else 2.0 * depth(n - 1)


@cuda.jit
def recursive(x):
    x[0] = depth(x.size)


@cuda.jit
def returning(x):
    return x[0]


@cuda.jit
def launching(x):
    square[1, 8](x, x)


@cuda.jit
def sized_late(x):
    x[0] = cuda.shared.array(x.size, np.float64)[0]


def shuffled(v):
    return cuda.shfl_xor_sync(-1, v, 1)


@cuda.jit
def waits_in_a_derivative(x):
    x[0] = autodiff(Reverse, shuffled, Active(x[1]))[0][0]


@pytest.mark.parametrize(
    ("f", "problem"),
    [
        (recursive[1, 1], "cannot be recursive"),
        (returning[1, 1], "must return None"),
        (launching[1, 1], "cannot launch another"),
        (sized_late[1, 1], "shape of a shared array must be known"),
        (waits_in_a_derivative[1, 32], "cannot wait for each other"),
        (lambda x: x[cuda.grid(1)], "only inside a kernel"),
        (lambda x: square[1, x.size](x, x), "shape of a block must be known"),
        (lambda x: print(x), "Python cannot"),
        (lambda x: np.linalg.eigvalsh(np.outer(x, x)), "only on the CPU"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_cannot_be_compiled(f, problem):
    with pytest.raises(CompileError, match=problem):
        enzpy.code_ptx(f, (Array[float, 1],))


@pytest.mark.filterwarnings("ignore:Grid size")
def test_kernels_that_numba_decorated():
    numba = pytest.importorskip("numba")
    numba_cuda = pytest.importorskip("numba.cuda")

    @numba_cuda.jit(device=True)
    def cube(v):
        return v**3

    @numba_cuda.jit
    def mirrored(x, y):
        work = numba_cuda.shared.array(20, numba.float64)
        work[numba_cuda.threadIdx.x] = cube(x[numba_cuda.grid(1)])
        numba_cuda.syncthreads()
        numba_cuda.atomic.add(y, numba_cuda.laneid, work[19 - numba_cuda.threadIdx.x])

    for f in (mirrored[1, 20], lambda x, y: mirrored[1, 20](x, y)):
        autodiff(Reverse, f, Duplicated(X, dx := np.zeros(20)), Duplicated(y := np.zeros(20), np.ones(20)))
        np.testing.assert_allclose([y[::-1], dx], [X**3, 3 * X**2])
