"""NVIDIA's compilers, which need no GPU: NVRTC for the hand-written adjoints, and ptxas for registers and spills."""

import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

try:
    from cuda.bindings import nvrtc
    from cuda.pathfinder import find_nvidia_binary_utility
except ImportError as error:
    raise SystemExit(f"{error}: run `pip install -r {Path(__file__).with_name('requirements.txt')}`") from None


def _checked(returned):
    status, *results = returned
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed with {status!r}")
    return results[0] if results else None


def _output(program, what):
    contents = b" " * _checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program))
    _checked(getattr(nvrtc, f"nvrtcGet{what}")(program, contents))
    return contents


@cache
def compile_cuda(path, arch):
    """The PTX and the machine code of a CUDA C++ file. Its arithmetic is IEEE, as enzpy's is."""
    program = _checked(nvrtc.nvrtcCreateProgram(path.read_bytes(), path.name.encode(), 0, [], []))
    try:
        options = [f"--gpu-architecture={arch}".encode(), b"--std=c++17"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(_output(program, "ProgramLog").decode())
        return _output(program, "PTX").rstrip(b"\0").decode(), _output(program, "CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def resources(ptx, arch):
    """The most registers, bytes of spill stores and bytes of stack that a thread of any kernel in the text takes."""
    if (ptxas := find_nvidia_binary_utility("ptxas")) is None:
        raise SystemExit("ptxas was not found: install the packages in requirements.txt, or set CUDA_HOME")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "code.ptx").write_text(ptx)
        command = [ptxas, "--verbose", f"--gpu-name={arch}", "code.ptx", "--output-file=code.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"ptxas refused the code:\n{done.stderr}")
    units = "registers", "bytes spill stores", "bytes stack frame"
    return [max(map(int, re.findall(rf"(\d+) {unit}", done.stdout + done.stderr))) for unit in units]
