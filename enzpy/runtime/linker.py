"""Object files linked into this process, by ORC's JITLink."""

import _ctypes
import ctypes
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from llvmlite import binding

from enzpy import llvm

_METH_FASTCALL = 0x80
_serial_numbers = itertools.count()  # ORC never lets a library's name be used again.


class Library:
    """Native code, which stays mapped for as long as this object lives."""

    __slots__ = ("__weakref__", "_tracker")

    def __init__(self, tracker: Any) -> None:
        self._tracker = tracker

    def address(self, name: str) -> int:
        """Where an exported symbol is."""
        return int(self._tracker[name])

    def builtin(self, name: str) -> Callable[..., Any]:
        """The export `ptr @name(ptr %self, ptr %args, i64 %count)` as a builtin that keeps this library alive."""
        label = name.encode()
        definition = struct.pack("PPiP", _address_of(label), self.address(name), _METH_FASTCALL, 0)  # A PyMethodDef.
        # The builtin reads its definition even as it dies. The cycle collector never empties a tuple or bytes.
        builtin: Callable[..., Any] = _builtin_maker()(definition, (definition, label, self), None)
        return builtin


def link(obj: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Library:
    """Link against `imports` and the process. On failure LLVM names the missing symbols on standard error."""
    builder = binding.JITLibraryBuilder().add_object_img(obj).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    with llvm.lock:
        return Library(builder.link(_jit(), f"enzpy.{next(_serial_numbers)}"))


@cache
def _jit() -> Any:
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
