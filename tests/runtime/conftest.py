import ctypes
import os
import subprocess
import sys
from contextlib import contextmanager
from ctypes import c_int32, c_int64, c_void_p
from pathlib import Path
from textwrap import dedent

import pytest

from enzpy.compiler import llvm
from enzpy.runtime import support

PROTOTYPES = {
    "begin": (None, c_void_p),
    "end": (None, c_void_p),
    "alloc": (c_void_p, c_void_p, c_int64, c_int32),
    "mark": (c_void_p, c_void_p, c_int32),
    "release": (None, c_void_p, c_int32, c_void_p, c_void_p, c_int64),
    "stack": (c_void_p, c_void_p, c_int32),
    "grow": (c_int32, c_void_p, c_void_p, c_int64),
    "detach": (c_void_p, c_void_p),
    "interrupted": (c_int32, c_void_p),
    "parallel": (c_int32, c_void_p, c_void_p, c_void_p, c_int64),
}


class Runtime:
    """The support library as generated code sees it, called without the GIL."""

    def __init__(self):
        for name, prototype in PROTOTYPES.items():
            setattr(self, name, ctypes.CFUNCTYPE(*prototype)(support.symbols()[f"enzpy_{name}"]))

    @contextmanager
    def frame(self):
        memory = ctypes.create_string_buffer(b"\xff" * 272)
        frame = (ctypes.addressof(memory) + 15) & -16
        self.begin(frame)
        try:
            yield frame
        finally:
            self.end(frame)

    def push(self, frame, stack, data):
        fields = (c_int64 * 3).from_address(stack)
        if fields[0] + len(data) > fields[1] and self.grow(frame, stack, len(data)):
            raise MemoryError
        assert fields[0] + len(data) <= fields[1]
        ctypes.memmove(fields[0], data, len(data))
        fields[0] += len(data)

    def contents(self, stack):
        top, _, base = (c_int64 * 3).from_address(stack)
        return ctypes.string_at(base, top - base)


@pytest.fixture
def runtime():
    return Runtime()


@pytest.fixture
def fresh_python(tmp_path):
    """Runs a script in a new interpreter with a cache of its own, and returns what it printed."""

    def run(script, **variables):
        root = str(Path(llvm.__file__).parents[2])
        environment = os.environ | {"ENZPY_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": root} | variables
        result = subprocess.run(
            [sys.executable, "-c", dedent(script)], env=environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
