"""The two locks of the compiler. Both are re-entrant, and whoever needs both takes `compiler_lock` first."""

import os
import threading
from contextlib import AbstractContextManager

from llvmlite import binding

# Guards the caches of programs, and what compiling sets for the whole process, such as the recursion limit.
compiler_lock = threading.RLock()

# llvmlite holds this in every call, finalisers included. Other users of LLVM, such as Numba, wait for it too, so it is
# not held while tracing or in the passes.
llvm_lock: AbstractContextManager[None] = binding.ffi.lib._lock

# Holding them across fork keeps a child from inheriting the middle of another thread's work. The `before` that is
# registered last runs first.
os.register_at_fork(
    before=llvm_lock.__enter__,
    after_in_parent=lambda: llvm_lock.__exit__(None, None, None),
    after_in_child=lambda: llvm_lock.__exit__(None, None, None),
)
os.register_at_fork(
    before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
)
