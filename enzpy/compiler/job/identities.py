"""Names that mean the same in every process: a library function's public name, and a digest of the user's code."""

from __future__ import annotations

import functools
import hashlib
import sys
import types
import weakref
from typing import Any

import numpy as np

MISSING: Any = type("Missing", (), {"__repr__": lambda self: "missing"})()

# Their functions are known by name and never read, and their modules are assumed not to change.
_TRUSTED = (
    "builtins",
    "math",
    "numpy",
    "scipy",
    "enzpy",
    "numba",
    "operator",
    "functools",
    "itertools",
    "dataclasses",
    "copy",
    "bisect",
    "heapq",
    "types",
    "typing",
    "warnings",
)


def known_name(x: Any) -> str | None:
    """The public name of a function, class or module of a library that enzpy knows."""
    if name := _cupy_name(x):
        return name
    if isinstance(x, types.ModuleType):
        return x.__name__ if _is_trusted(x.__name__) else None
    if type(x).__name__ == "norm_gen" and getattr(sys.modules.get("scipy.stats"), "norm", None) is x:
        return "scipy.stats.norm"  # an instance, so it has no name of its own
    name = getattr(x, "__name__", None) if callable(x) else None
    if not isinstance(name, str):
        return None
    homes = ("numpy", "scipy.special") if isinstance(x, np.ufunc) else (getattr(x, "__module__", None) or "",)
    for home in homes:
        if _is_trusted(home) and getattr(sys.modules.get(home), name, None) is x:
            return f"{_public_module(home)}.{name}"
    return None


def _cupy_name(x: Any) -> str | None:
    """In compiled code CuPy's functions mean what NumPy's do."""
    cupy = sys.modules.get("cupy")
    name = getattr(x, "__name__", None) if cupy and (callable(x) or isinstance(x, types.ModuleType)) else None
    if not isinstance(name, str):
        return None
    if isinstance(x, types.ModuleType):
        return name if name in ("cupy", "cupy.linalg") else None
    name = name.removeprefix("cupy_")  # as its ufuncs are called
    if vars(cupy).get(name) is x and name in ("ndarray", "get_array_module"):
        return f"cupy.{name}"
    homes = (home for home in ("", ".linalg") if getattr(sys.modules.get(f"cupy{home}"), "__dict__", {}).get(name) is x)
    return None if isinstance(x, type) else next((f"numpy{home}.{name}" for home in homes), None)


def _is_trusted(module: str) -> bool:
    return module.lstrip("_").partition(".")[0] in _TRUSTED and not module.startswith("enzpy.testing")


def _public_module(module: str) -> str:
    package, *inner = module.lstrip("_").split(".")
    if package in ("enzpy", "numba"):
        return f"{package}.cuda" if "cuda" in inner else package
    return ".".join([package, *(part for part in inner if not part.startswith("_"))])


def resolve(name: str) -> Any:
    """The object with a public name, if its module has been imported."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), attribute, MISSING)


_digests: dict[int, tuple[weakref.ref[types.CodeType], str]] = {}  # by identity, since hashing code is slow


def digest(code: types.CodeType) -> str:
    """A digest of what the code does, whatever file and line it is on."""
    if id(code) not in _digests:
        constants = [_constant_text(constant) for constant in code.co_consts]
        names = (code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        shape = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags)
        text = repr((code.co_code, code.co_linetable, code.co_exceptiontable, constants, names, shape))
        watch = weakref.ref(code, functools.partial(_digests.pop, id(code)))
        _digests[id(code)] = (watch, hashlib.blake2b(text.encode(), digest_size=16).hexdigest())
    return _digests[id(code)][1]


def _constant_text(constant: object) -> str:
    if isinstance(constant, types.CodeType):
        return digest(constant)
    return repr(sorted(map(repr, constant))) if isinstance(constant, frozenset) else repr(constant)
