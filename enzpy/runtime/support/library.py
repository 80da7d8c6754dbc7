"""Build the support library, or fetch it from the store, and load it once for the life of the process."""

import os
import sys
import threading
from collections.abc import Mapping
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int32, c_int64, c_void_p
from functools import cache
from pathlib import Path

from enzpy.compiler.locks import compiler_lock
from enzpy.runtime import linker, store
from enzpy.runtime.support import machine

_PARTS = (
    *("layout", "system", "arena", "frame", "lists", "stacks", "holding", "interrupts", "pool", "parallel", "python"),
    "checksum",
)
_FOR_GENERATED_CODE = (
    *("enzpy_begin", "enzpy_end", "enzpy_alloc", "enzpy_mark", "enzpy_release", "enzpy_stack", "enzpy_grow"),
    *("enzpy_detach", "enzpy_held_bytes", "enzpy_dispose", "enzpy_interrupted", "enzpy_threads", "enzpy_parallel"),
    *("enzpy_call_python", "enzpy_arrays_fit"),
)
_FOR_PYTHON = (
    *("enzpy_start", "enzpy_reset", "enzpy_set_threads", "enzpy_set_memory_limit", "enzpy_reserved_bytes"),
    "enzpy_checksum",
)


class Native:
    """The loaded library, with the functions that Python calls."""

    def __init__(self) -> None:
        threads = machine.default_threads()
        self.library = linker.link(
            store.object_file("support", source, only_inline=True), _FOR_GENERATED_CODE + _FOR_PYTHON, {}
        )
        address = self.library.address
        self.symbols = {name: address(name) for name in _FOR_GENERATED_CODE}
        self.held_bytes = PYFUNCTYPE(c_int64, c_void_p)(address("enzpy_held_bytes"))
        self.dispose = PYFUNCTYPE(None, c_void_p)(address("enzpy_dispose"))
        self.threads = PYFUNCTYPE(c_int64)(address("enzpy_threads"))
        self.set_threads = CFUNCTYPE(None, c_int64)(address("enzpy_set_threads"))
        self.set_memory_limit = PYFUNCTYPE(None, c_int64)(address("enzpy_set_memory_limit"))
        self.reserved_bytes = PYFUNCTYPE(c_int64)(address("enzpy_reserved_bytes"))
        self.checksum = CFUNCTYPE(c_int64, c_void_p, c_int64)(address("enzpy_checksum"))
        reset = PYFUNCTYPE(None, c_void_p)(address("enzpy_reset"))

        if error := PYFUNCTYPE(c_int32)(address("enzpy_start"))():
            raise OSError(error, f"cannot create enzpy's thread-local storage: {os.strerror(error)}")
        reset(threading.main_thread().ident)
        self.set_threads(threads)
        self.set_memory_limit(machine.memory_limit())
        os.register_at_fork(after_in_child=lambda: reset(threading.get_ident()))


@cache
def native() -> Native:
    """The one loaded library. Threads run its code as they exit, so it is never unloaded."""
    with compiler_lock:  # `cache` alone would let racing threads load one each.
        return _load()


def symbols() -> Mapping[str, int]:
    """The addresses of the functions that generated code may call."""
    return native().symbols


def source(platform: str = sys.platform) -> str:
    """The library's LLVM text."""
    parts = (*_PARTS, "darwin" if platform == "darwin" else "linux")
    return "\n".join(Path(__file__).with_name(f"{part}.ll").read_text(encoding="utf-8") for part in parts)


@cache
def _load() -> Native:
    return Native()
