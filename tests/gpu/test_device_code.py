"""The code that is made for the GPU: what it promises LLVM, what it costs, and running an edited copy."""

import importlib.util
import math
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from kernel_reference import noise
from test_cooperation import attraction, normalise, product, relax
from test_thread_code import iterate, peaks
from test_whole_programs import network, stepping

import enzpy
from enzpy import Active, Array, CompileError, Const, Duplicated, Reverse, autodiff, cuda

VECTOR, MATRIX, INDICES = Array[float, 1], Array[float, 2], Array[int, 1]


@pytest.fixture(scope="module")
def ptxas():
    wheels = importlib.util.find_spec("nvidia")
    found = [
        path
        for root in (wheels.submodule_search_locations if wheels else ())
        for path in Path(root).glob("*/bin/ptxas")
    ]
    return shutil.which("ptxas") or next(iter(found), None) or pytest.skip("needs ptxas")


@pytest.fixture(autouse=True)
def libdevice():
    from enzpy.compiler.backend.ptx import nvptx

    try:
        nvptx.libdevice()
    except ImportError as error:
        pytest.skip(str(error))


@pytest.mark.slow(keep=3)
@pytest.mark.parametrize(
    ("f", "types"),
    [
        (attraction[3, 8], (Array[np.float32, 2], float, Array[np.float32, 2])),
        (normalise[2, 64], (MATRIX,)),
        (relax[3, 12], (MATRIX, Array[int, 2], float)),
        (iterate[2, 8], (VECTOR, INDICES, float)),
        (peaks[2, 4], (VECTOR, INDICES, MATRIX)),
        (network, (MATRIX, VECTOR, MATRIX, MATRIX)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_ptx_assembles(ptxas, tmp_path, f, types):
    (tmp_path / "kernels.ptx").write_text(enzpy.code_ptx(f, types, Reverse))
    for arch in ("sm_75", "sm_80", "sm_90"):
        done = subprocess.run([ptxas, f"-arch={arch}", "kernels.ptx"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@cuda.jit
def scaled(x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] = 1234.5 * math.sin(x[i])


def parameters(cupy, f):
    llvm = enzpy.code_llvm(f, (cupy.zeros(4), cupy.zeros(4)))
    return [
        dict((name, words) for words, name in re.findall(r"addrspace\(1\) ([^,]*) %(\w+)", line))
        for line in re.findall(r"define ptx_kernel .*", llvm)
    ]


def test_parameters_say_only_what_holds_for_their_launch(cupy):
    def both_ways(x, y):
        scaled[1, 8](x, y)
        scaled[1, 8](y[1:], y[:-1][::-1])

    apart, overlapping = parameters(cupy, both_ways)
    assert all(word in apart["x"] for word in ("noalias", "readonly", "align 16"))
    assert "noalias" in apart["y"] and "readonly" not in apart["y"] and "dereferenceable" in apart["status"]
    assert "readonly" not in overlapping["y"]


def test_a_workspace_is_zeroed_only_if_it_may_be_read_first():
    @cuda.jit
    def fill(x, whole):
        work = cuda.shared.array(16, np.float64)
        for k in range(cuda.threadIdx.x, 16 if whole else 15, cuda.blockDim.x):
            work[k] = x[k]
        cuda.syncthreads()
        x[cuda.threadIdx.x] = work[15 - cuda.threadIdx.x]

    assert ["zeroed" in enzpy.code_typed(fill[1, 4], (VECTOR, enzpy.Val(whole))) for whole in (True, False)] == [
        False,
        True,
    ]


@pytest.fixture
def cost(emulator, cupy):
    def measure(f, *args):
        def annotate(x):
            if isinstance(x, np.ndarray) and x.dtype.kind == "f":
                return Duplicated(cupy.array(x), cupy.ones_like(x))
            return Active(x) if isinstance(x, float) else Const(cupy.array(x) if isinstance(x, np.ndarray) else x)

        annotated = list(map(annotate, args))
        with emulator.record() as recorded:
            autodiff(Reverse, f, *annotated)
        return recorded.total

    return measure


@cuda.jit
def strided(x, y):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        y[i] = x[i] * x[i]


@cuda.jit
def flattened(x, y, rows, columns):
    i, j = cuda.grid(2)
    if i < rows and j < columns:
        y[i * columns + j] = x[i * columns + j] ** 2


@cuda.jit
def streamed(f, out):
    i, j = cuda.grid(2)
    if i < f.shape[1] and j < f.shape[2]:
        for q in range(9):
            out[q, i, j] = f[q, (i - q % 3 + 1) % f.shape[1], (j - q // 3 + 1) % f.shape[2]] ** 2


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (strided[2, 32], noise(200, 200)),
        (flattened[(2, 2), (4, 8)], (*noise(77, 77), 7, 11)),
        (streamed[(2, 2), (4, 8)], noise((9, 7, 11), (9, 7, 11))),
        (normalise[2, 64], noise((2, 192))),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_no_global_atomics_where_each_element_has_one_thread(cost, f, args):
    counted = cost(f, *args)
    assert counted.atomics == counted.shared_atomics


def test_tiles_are_filled_again_and_not_taped(cost):
    assert cost(attraction[8, 8], *noise((64, 2)), 0.3, np.zeros((64, 2))).global_store_bytes <= 4 * 64 * 2 * 8
    assert cost(product[(4, 4), (6, 6)], *noise(*[(24, 24)] * 3)).global_store_bytes <= 3 * 24 * 24 * 8


def test_the_adjoint_of_a_tile_has_no_shared_atomics(cost):
    assert cost(attraction[8, 8], *noise((64, 2)), 0.3, np.zeros((64, 2))).shared_atomics == 0
    assert cost(product[(4, 4), (6, 6)], *noise(*[(24, 24)] * 3)).shared_atomics == 0


@pytest.mark.parametrize(
    "f", [lambda x: np.sum(np.cumsum(x) ** 2), lambda x: np.sum(x[x > 0] ** 2)], ids=["cumsum", "mask"]
)
def test_a_running_sum_is_not_left_to_one_thread(emulator, cupy, f):
    with emulator.record() as recorded:
        enzpy.grad(f)(cupy.array(*noise(10_000)))
    assert max(launch.instructions for launch in recorded.launches if launch.threads == 1) < 5_000


def test_sums_along_an_axis_take_few_atomics(cost):
    assert cost(lambda x: np.sum(np.sin(x.sum(axis=0))), *noise((640, 4))).atomics <= 100
    assert cost(lambda x, w: np.sum(np.sin(x * w[:, None])), *noise((4, 640), 4)).max_atomics_per_address <= 20


def test_a_time_loop_does_not_wait_for_the_device_at_each_step(cost):
    assert cost(stepping, *noise(40), 0.1, 3).transfers == cost(stepping, *noise(40), 0.1, 9).transfers


def test_a_long_loop_gives_its_temporaries_back(cupy, monkeypatch):
    from enzpy.runtime.gpu.session import Session

    held, run = [], Session._run
    monkeypatch.setattr(Session, "_run", lambda self, *args: (held.append(len(self.blocks)), run(self, *args))[1])
    enzpy.jit(stepping)(cupy.ones(8), 0.1, 30)
    assert len(held) > 30 and max(held) <= 3


@pytest.fixture
def marked(cupy):
    args = Duplicated(cupy.zeros(8), cupy.zeros(8)), Duplicated(cupy.zeros(8), cupy.ones(8))
    return enzpy.precompile(scaled[1, 8], args), args


@pytest.mark.parametrize(("suffix", "view"), [("ptx", enzpy.code_ptx), ("ll", enzpy.code_llvm)])
def test_edited_kernels_run(marked, tmp_path, suffix, view):
    derivative, args = marked
    old, new = (struct.pack(">d", value).hex().upper() for value in (1234.5, 2.5))
    text = view(scaled[1, 8], args, Reverse).replace(old, new).replace("1.234500e+03", "2.5")
    (path := tmp_path / f"edited.{suffix}").write_text(text)
    derivative.with_source(path)(*args)
    assert (args[0].shadow.get() == 2.5).all()


@pytest.mark.parametrize(
    ("suffix", "edit"),
    [
        ("ptx", lambda text: text.replace("ret;", "ret %nothing")),
        ("ptx", lambda text: text.replace(".param .u32", ".param .u64")),
        ("ptx", lambda text: ""),
        ("ll", lambda text: text.replace("ret void", "retire")),
        ("ll", lambda text: text.replace("ret void", "call double @llvm.exp.f64(double 1.0)\nret void")),
    ],
)
def test_broken_text_names_its_file(marked, tmp_path, suffix, edit):
    derivative, args = marked
    (path := tmp_path / f"broken.{suffix}").write_text(
        edit((enzpy.code_ptx if suffix == "ptx" else enzpy.code_llvm)(scaled[1, 8], args, Reverse))
    )
    with pytest.raises(CompileError, match=rf"broken\.{suffix}"):
        derivative.with_source(path)(*args)
    assert not args[0].shadow.get().any()
