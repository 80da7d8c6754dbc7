"""Elementary functions as LLVM IR text: accurate, vectorisable, and bit for bit the same in scalar and vector code."""

from .library import MathLibrary

__all__ = ["MathLibrary"]
