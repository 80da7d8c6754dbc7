"""Object files linked into this process, by ORC's JITLink."""

import _ctypes
import ctypes
import gc
import itertools
import mmap
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import binding

from enzpy.compiler import llvm
from enzpy.compiler.locks import compiler_lock, llvm_lock

_METH_FASTCALL = 0x80
_serial_numbers = itertools.count()  # ORC never lets a library's name be used again.
_LIBRARIES_PER_JIT = 64  # ORC keeps a library's symbol table until the whole JIT is disposed of
_SPARE_MAPPINGS = 64  # a library takes two or three, and LLVM aborts if it cannot have them
on_shortage: list[Callable[[], None]] = []  # each lets go of libraries that can be loaded again


class Library:
    """Native code, which stays mapped for as long as this object lives."""

    __slots__ = ("__weakref__", "_tracker")

    def __init__(self, tracker: Any, jit: Any) -> None:
        self._tracker = tracker
        weakref.finalize(self, _unload, tracker, jit).atexit = False

    def address(self, name: str) -> int:
        """Where an exported symbol is."""
        return int(self._tracker[name])

    def builtin(self, name: str) -> Callable[..., Any]:
        """The export `ptr @name(ptr %self, ptr %args, i64 %count)` as a builtin that keeps this library alive."""
        label = name.encode()
        definition = struct.pack("PPiP", _address_of(label), self.address(name), _METH_FASTCALL, 0)  # A PyMethodDef.
        # The builtin reads its definition even as it dies. The cycle collector never empties a tuple or bytes.
        # Nor does it look into an array, so the code outlasts any `__del__` in a dead cycle that may call it.
        owned = (definition, label, np.array([self], object))
        builtin: Callable[..., Any] = _builtin_maker()(definition, owned, None)
        return builtin


def _unload(tracker: Any, jit: Any) -> None:
    """The JIT must outlive the tracker."""
    tracker.close()


def link(obj: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Link against `imports` and the process. On failure LLVM names the missing symbols on standard error."""
    builder = binding.JITLibraryBuilder().add_object_img(obj).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    with compiler_lock, llvm_lock:
        _make_room()
        serial = next(_serial_numbers)
        jit = _jit(serial // _LIBRARIES_PER_JIT)
        return Library(builder.link(jit, f"enzpy.{serial}"), jit)


def _make_room() -> None:
    if _has_room():
        return
    for release in on_shortage:
        release()
    gc.collect()
    if not _has_room():
        raise MemoryError(
            "cannot load more compiled code: this process has run out of memory mappings. Drop the derivatives, "
            "tapes and pullbacks that are no longer needed, or raise the system's limit (`vm.max_map_count` on Linux)"
        )


def _has_room() -> bool:
    try:
        return bool([mmap.mmap(-1, 1) for _ in range(_SPARE_MAPPINGS)])  # shared, so that the system cannot merge them
    except OSError:
        return False


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    llvm.host()  # Initialises the native target.
    _expose_symbols()
    return binding.create_lljit_compiler(use_jit_link=True)


def _expose_symbols() -> None:
    """Make the libraries that generated code calls visible to the linker, where they were loaded privately."""
    process = ctypes.CDLL(None)
    if not hasattr(process, "Py_IsInitialized"):
        # An extension module that loaded in such a process depends on libpython, which is promoted along with it.
        ctypes.CDLL(_ctypes.__file__, ctypes.RTLD_GLOBAL)
    if not hasattr(process, "tanh"):
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)  # Only glibc keeps libm apart from libc.
    if not hasattr(process, "__powidf2"):
        with suppress(OSError):  # Few programs need it: LLVM calls it for `llvm.powi` and 128-bit division.
            ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)


@cache
def _builtin_maker() -> Callable[..., Any]:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))


def _address_of(data: bytes) -> int | None:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value
