"""The native library that generated code stands on: frames, memory, interrupts and the thread pool.

It is the `.ll` files of this package, joined into one module. `layout.ll` is the place to start reading.
"""

from enzpy.runtime.support.holding import Holding
from enzpy.runtime.support.library import symbols

__all__ = ["Holding", "symbols"]
