"""Generated code assumes nothing of the CPU beyond what it is told, and touches only memory that is its own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from processors import AVX2, skip_unless_it_runs
from reference import run_script

FUZZ = str(Path(__file__).parent.parent / "fuzz")
PROGRAM = """
import math
import numpy as np
import enzpy
from enzpy import Array, Duplicated, Reverse, prange

def descend(x, k):
    return x[0] if k == 0 else math.tanh(descend(x, k - 1)) * x[k]

def f(points, centres, picks):
    s = descend(points[0], 2) + np.linalg.norm(np.linalg.solve(centres @ centres.T + np.eye(len(centres)), centres))
    for i in prange(len(points)):
        best = 1e30
        for k in range(len(centres)):
            best = min(best, np.sum((points[picks[i]] - centres[k]) ** 2))
        s += math.exp(-best) * math.sin(best) + math.log(1.0 + best) ** 1.5 + math.floor(best) + math.erf(best)
    return s

random = np.random.default_rng(0)
arguments = random.random((37, 3)), random.random((5, 3)), random.integers(37, size=37)
types = Duplicated[Array[float, 2]], Duplicated[Array[float, 2]], Array[int, 1]
"""


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize(
    ("cpu", "absent"), [("x86-64", r"\t(v|round)\w+\t"), ("sandybridge", r"vfn?m(add|sub)|gather")]
)
def test_it_runs_without_avx2_or_fma(tmp_path, cpu, absent):
    skip_unless_it_runs(cpu)
    script = """
from enzpy.testing import check_gradients
check_gradients(lambda centres: f(arguments[0], centres, arguments[2]), arguments[1])
print(enzpy.code_native(f, types, Reverse))
"""
    assembly = run_script(tmp_path, PROGRAM + script, ENZPY_CPU=cpu)
    assert "mulpd" in assembly
    assert not re.search(absent, assembly)


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin"])
def test_it_assembles_for_aarch64(tmp_path, triple):
    script = f"""
from llvmlite import binding
from enzpy.compiler import llvm

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.get_process_triple = lambda: {triple!r}
optimised = enzpy.code_llvm(f, types, Reverse)
assert llvm.emit_object(optimised, level=None)
print(llvm.emit_assembly(optimised, level=None))
"""
    assembly = run_script(tmp_path, PROGRAM + script, ENZPY_CPU="generic")
    assert re.search(r"fmla(\.2d)?\s+v\d+", assembly)
    assert "xmm" not in assembly


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("valgrind"), reason="needs valgrind")
def test_valgrind_finds_no_invalid_access_but_a_planted_one(tmp_path):
    skip_unless_it_runs(AVX2)
    command = [sys.executable, str(Path(FUZZ) / "memcheck.py"), "0", "6", "--plant"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert re.search(r"^6 programs, 0 invalid accesses; the planted one was seen$", done.stdout, re.M), done
