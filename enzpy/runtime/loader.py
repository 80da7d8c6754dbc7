"""Load generated code, with the support library at its disposal."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from enzpy.runtime import blas, support
from enzpy.runtime.linker import Library, link

__all__ = ["Library", "load"]


def load(obj: bytes, exports: Sequence[str], imports: Mapping[str, int] = MappingProxyType({})) -> Library:
    """Link an object file against `imports`, the support library, libc, libm and Python's C API.

    A damaged object or a missing symbol raises `RuntimeError`.
    """
    return link(obj, exports, {**support.symbols(), **blas.symbols(obj), **imports})
