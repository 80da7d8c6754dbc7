"""The text of what is compiled, at each stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from enzpy.compiler import llvm
from enzpy.declarations import declare
from enzpy.modes import Mode, Reverse
from enzpy.runtime import variants

if TYPE_CHECKING:
    from enzpy.compiler.driver import Compilation
    from enzpy.compiler.explanation import Explanation


def _compilation(f: Any, types: Sequence[Any], mode: Mode | None, **target: Any) -> Compilation:
    from enzpy.compiler.driver import Compilation

    job, arguments, _ = declare(f, types, mode, **target).call()
    return Compilation(job, arguments, variants.fixes_globals(job))


def code_typed(f: Any, types: Sequence[Any], mode: Mode | None = None) -> str:
    """enzpy's own typed IR, as it goes to the back end. With no mode it is that of `f` alone."""
    from enzpy.compiler.ir.printer import show

    return show(_compilation(f, types, mode).ir)


def code_llvm(f: Any, types: Sequence[Any], mode: Mode | None = None) -> str:
    """The LLVM IR, after LLVM has optimised it. For arrays on the GPU it is that of the kernels."""
    compilation = _compilation(f, types, mode)
    return compilation.for_gpu.device if compilation.ir.on_device else llvm.optimise(compilation.llvm)


def code_ptx(f: Any, types: Sequence[Any], mode: Mode | None = None) -> str:
    """The PTX of the kernels, taking all the arrays to be on the GPU. It needs no GPU."""
    compilation = _compilation(f, types, mode, target="cuda")
    if not compilation.ir.on_device:
        raise TypeError(f"`{compilation.interface.name}` has no arrays, so it runs on the CPU and has no PTX")
    return compilation.for_gpu.ptx


def code_native(f: Any, types: Sequence[Any], mode: Mode | None = None) -> str:
    """The assembly for this machine's CPU."""
    return llvm.emit_assembly(_compilation(f, types, mode).llvm)


def explain(f: Any, types: Sequence[Any], mode: Mode | None = Reverse, *, target: str = "cpu") -> Explanation:
    """The source of `f` and its helpers, with what is active, taped, recomputed and vectorised on each line.

    `target="cuda"` takes all the arrays to be on the GPU, and shows the sums that need atomics. It needs no GPU.
    """
    from enzpy.compiler.explanation import Explanation

    job, arguments, _ = declare(f, types, mode, target=target).call()
    return Explanation(job, arguments, variants.fixes_globals(job))
