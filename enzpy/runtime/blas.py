"""Finds the BLAS and LAPACK that NumPy uses, and links generated code to the routines that call them."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NamedTuple

from enzpy.compiler.locks import compiler_lock
from enzpy.runtime import linker, store, support

_ROUTINES = re.compile(rb"enzpy_matrix_([a-z0-9_]+)\0")
_FORTRAN = re.compile(rb"enzpy_fortran_([a-z]+)\0")
# How NumPy's wheels, Apple's Accelerate and the usual system libraries spell a name, by the bits in their integers.
_SPELLINGS = {
    64: ("scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64", "{}_64", "{}64_", "{}_"),
    32: ("scipy_{}_", "{}$NEWLAPACK", "{}_"),
}
_NEEDED = ("sgemm", "dgemv", "dtrsm", "dgetrf", "dsyevd", "dgesdd")


class Provider(NamedTuple):
    address: Callable[[str], int]
    integer_bits: int


def symbols(obj: bytes) -> dict[str, int]:
    """The addresses of the routines that an object file calls."""
    names = {name.decode() for name in _ROUTINES.findall(obj)}
    with compiler_lock:  # `cache` alone would let racing threads load one each, and unload it while it is in use
        return {f"enzpy_matrix_{name}": _routine(name, provider()).address(f"enzpy_matrix_{name}") for name in names}


@cache
def provider() -> Provider:
    found = from_numpy() or from_scipy()
    if found is None:
        raise RuntimeError("this build of NumPy has no BLAS and LAPACK that enzpy can call; install SciPy")
    return found


def from_numpy() -> Provider | None:
    """Whatever NumPy's linear algebra is linked to, so that there is only one pool of threads."""
    extension = import_module("numpy.linalg._umath_linalg")
    library, bits = ctypes.CDLL(extension.__file__), 64 if getattr(extension, "_ilp64", False) else 32
    spelling = next((s for s in _SPELLINGS[bits] if all(hasattr(library, s.format(name)) for name in _NEEDED)), None)
    if spelling is None:
        return None
    return Provider(lambda name: ctypes.cast(library[spelling.format(name)], ctypes.c_void_p).value or 0, bits)


def from_scipy() -> Provider | None:
    try:
        modules = [import_module(f"scipy.linalg.cython_{part}") for part in ("blas", "lapack")]
    except ImportError:
        return None
    capsules = {name: capsule for module in modules for name, capsule in module.__pyx_capi__.items()}
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    bits = 32 if b" int *" in name_of(capsules["dgemm"]) else 64
    return Provider(lambda name: unwrap(capsules[name], name_of(capsules[name])), bits)


@cache
def _routine(name: str, source: Provider) -> linker.Library:
    obj = store.object_file(f"routine {name} {source.integer_bits}", lambda: _routine_text(name, source.integer_bits))
    fortran = {f"enzpy_fortran_{x.decode()}": source.address(x.decode()) for x in _FORTRAN.findall(obj)}
    return linker.link(obj, [f"enzpy_matrix_{name}"], {**support.symbols(), **fortran})


def _routine_text(name: str, integer_bits: int) -> str:
    from enzpy.compiler.backend.cpu.routines.building import routine_module

    return routine_module(name, integer_bits)
