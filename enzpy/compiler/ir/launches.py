"""How a launch is spelled in the IR.

Note [A launch is a nest of loops]
A launch is a parallel `for` over blocks. The front end puts one parallel `for` over threads in it, which
`gpu/kernels/phases.py` cuts at its barriers before any other pass runs.

From then on the body of the block loop is ordinary serial code, with a loop over threads for each *phase*, and memory
that it allocates is the block's. So the optimiser, both modes of differentiation and the CPU's back end need to know
nothing of barriers. On the GPU each thread runs its own iteration of every phase and all the code between them, and
`backend/ptx/hazards.py` puts back the barriers that are needed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Launch, Loop, Phase, Shuffle
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Op, Stmt, Value, const
from enzpy.compiler.ir.types import INT

WARP = 32
MOST_BLOCKS = 2**31 - 1

BARRIER = Op("barrier", observable=True)
# (value, source lane, the operand that the lane was computed from).
SHUFFLE = Op("shuffle", observable=True, attributes=Shuffle)
COLLECTIVE = frozenset((BARRIER, SHUFFLE))

THREADS = Loop(parallel=True, grid=Phase())


def over_blocks(name: str, threads: int, cold: bool = False) -> Loop:
    return Loop(parallel=True, grid=Launch(name, threads), cold=cold)


def is_launch(stmt: Stmt) -> bool:
    return isinstance(stmt.loop.grid, Launch)


def is_phase(stmt: Stmt) -> bool:
    return isinstance(stmt.loop.grid, Phase)


def is_collective(stmt: Stmt) -> bool:
    return not COLLECTIVE.isdisjoint(stmt.ops)


def add_phase(
    b: Builder,
    threads: int,
    body: Callable[[Value, Sequence[Value]], Sequence[Value] | None],
    initial: Sequence[Value] = (),
    votes: bool = False,
) -> tuple[Value, ...]:
    return b.loop(const(INT, threads), initial, body, ops.FOR, Loop(parallel=True, grid=Phase(votes)))
