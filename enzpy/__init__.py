"""Enzyme-style automatic differentiation of ordinary Python, compiled for the CPU and the GPU.

The public interface is what this module exports, with `enzpy.cuda`, `enzpy.rules`, `enzpy.testing`, `enzpy.jax`,
`enzpy.torch` and `enzpy.dask`. Every other module is internal.
"""

from enzpy import rules
from enzpy.activities import (
    Active,
    BatchDuplicated,
    BatchDuplicatedNoNeed,
    Const,
    Duplicated,
    DuplicatedNoNeed,
    MixedDuplicated,
    Val,
)
from enzpy.differentiate import autodiff
from enzpy.errors import CompileError
from enzpy.inspection import code_llvm, code_native, code_ptx, code_typed, explain
from enzpy.markers import checkpointed, prange, stop_gradient
from enzpy.modes import (
    Forward,
    ForwardWithPrimal,
    Reverse,
    ReverseSplitNoPrimal,
    ReverseSplitWithPrimal,
    ReverseWithPrimal,
)
from enzpy.precompiled import Derivative, autodiff_thunk, precompile
from enzpy.pullbacks import vjp
from enzpy.runtime.threads import get_num_threads, set_num_threads
from enzpy.runtime.variants import cache_info, clear_cache
from enzpy.signatures import Array, typeof
from enzpy.structures import Ref, make_zero
from enzpy.transforms import grad, hessian, hvp, jacobian, jit, jvp, value_and_grad

__all__ = [
    "Active",
    "Array",
    "BatchDuplicated",
    "BatchDuplicatedNoNeed",
    "CompileError",
    "Const",
    "Derivative",
    "Duplicated",
    "DuplicatedNoNeed",
    "Forward",
    "ForwardWithPrimal",
    "MixedDuplicated",
    "Ref",
    "Reverse",
    "ReverseSplitNoPrimal",
    "ReverseSplitWithPrimal",
    "ReverseWithPrimal",
    "Val",
    "autodiff",
    "autodiff_thunk",
    "cache_info",
    "checkpointed",
    "clear_cache",
    "code_llvm",
    "code_native",
    "code_ptx",
    "code_typed",
    "explain",
    "get_num_threads",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "make_zero",
    "prange",
    "precompile",
    "rules",
    "set_num_threads",
    "stop_gradient",
    "typeof",
    "value_and_grad",
    "vjp",
]

# Pickles and messages then give the public name.
for _public in map(globals().__getitem__, __all__):
    if callable(_public):
        _public.__module__ = __name__
