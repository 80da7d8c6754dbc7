"""How many threads run a parallel loop."""

import operator

from enzpy.runtime.support.library import native
from enzpy.runtime.support.machine import MAX_THREADS


def get_num_threads() -> int:
    """How many threads share a `prange` loop: at first $ENZPY_NUM_THREADS, else the CPUs this process may use."""
    return int(native().threads())


def set_num_threads(n: int) -> None:
    """Share later `prange` loops among `n` threads, the calling one included. This starts no thread."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(n).__name__}")
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {n}")
    native().set_threads(operator.index(n))
