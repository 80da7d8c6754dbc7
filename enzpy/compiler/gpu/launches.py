"""How a launch is spelled in the IR.

Note [A launch is a nest of loops]
A launch is a parallel `for` over blocks. The front end puts one parallel `for` over threads in it, which `phases.py`
cuts at its barriers before any other pass runs. From then on the body of the block loop is ordinary serial code, with
a loop over threads for each *phase*, and memory that it allocates is the block's. So the optimiser, both modes of
differentiation and the CPU's back end need to know nothing of barriers. On the GPU each thread runs its own iteration
of every phase and all the code between them, and `hazards.py` puts back the barriers that are needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Stmt, Value, const
from enzpy.compiler.ir.ops import Op
from enzpy.compiler.ir.types import INT

WARP = 32
MOST_BLOCKS = 2**31 - 1

BARRIER = Op("barrier", observable=True)
# (value, source lane, the operand that the lane was computed from); attribute `pattern`: see `Storage`.
SHUFFLE = Op("shuffle", observable=True)
COLLECTIVE = frozenset((BARRIER, SHUFFLE))

THREADS: Mapping[str, Any] = {"parallel": True, "axis": "threads"}


def over_blocks(name: str, threads: int, **more: Any) -> dict[str, Any]:
    return {"parallel": True, "axis": "blocks", "name": name, "threads": threads, **more}


def is_launch(stmt: Stmt) -> bool:
    return stmt.attrs.get("axis") == "blocks"


def is_phase(stmt: Stmt) -> bool:
    return stmt.attrs.get("axis") == "threads"


def is_collective(stmt: Stmt) -> bool:
    return not COLLECTIVE.isdisjoint(stmt.ops)


def add_phase(
    b: Builder,
    threads: int,
    body: Callable[[Value, Sequence[Value]], Sequence[Value] | None],
    initial: Sequence[Value] = (),
    **attrs: Any,
) -> tuple[Value, ...]:
    return b.loop(const(INT, threads), initial, body, ops.FOR, {**THREADS, **attrs})
