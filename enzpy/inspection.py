"""The text of what is compiled, at each stage."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from enzpy import llvm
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
    """The LLVM IR, after LLVM has optimised it."""
    return llvm.optimise(_compilation(f, types, mode).llvm)


def code_native(f: Any, types: Sequence[Any], mode: Mode | None = None) -> str:
    """The assembly for this machine's CPU."""
    return llvm.emit_assembly(_compilation(f, types, mode).llvm)


def explain(f: Any, types: Sequence[Any], mode: Mode = Reverse) -> Explanation:
    """The source of `f` and its helpers, with what is active, taped and recomputed on each line."""
    from enzpy.compiler.explanation import Explanation

    job, arguments, _ = declare(f, types, mode).call()
    return Explanation(job, arguments, variants.fixes_globals(job))
