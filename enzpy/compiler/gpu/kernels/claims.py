"""Atomic read-and-clear: gives the adjoint of a store to one thread, where several may have stored the same value.

    %t = load %d_y[%k]          =>      %t = atomic exch %d_y[%k], 0.0
    store %d_y[%k], 0.0

It runs ahead of the passes that take a kernel to be free of races, and so might drop the store.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.gpu.ownership import Collisions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic
from enzpy.compiler.ir.launches import is_launch, is_phase
from enzpy.compiler.ir.nodes import Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter


def claim_adjoints(function: Function) -> Function:
    launches = [stmt for stmt in function.body.walk() if is_launch(stmt)]
    if not launches:
        return function
    aliases = Aliases(function)
    claims = {load: store for launch in launches for load, store in _contested(launch, aliases)}
    return _Claimer(claims).run(function) if claims else function


def _contested(launch: Stmt, aliases: Aliases) -> Iterator[tuple[Stmt, Stmt]]:
    pairs = [pair for phase in launch.walk() if is_phase(phase) for pair in _takings(phase, aliases)]
    sharing = Collisions(launch, aliases)

    def collide(first: Stmt, second: Stmt) -> bool:
        in_turn = first is second and not aliases.function.on_device  # as the threads of a block run on the CPU
        return sharing.collide(first, second) and not (in_turn and sharing.one_block(first, second))

    return ((load, store) for load, store in pairs if any(collide(store, other) for _, other in pairs))


def _takings(phase: Stmt, aliases: Aliases) -> Iterator[tuple[Stmt, Stmt]]:
    """Each load from memory that threads share, with the store that then zeroes its element."""
    own = aliases.private_to(phase.body).union(x for x, stmt in aliases.makers.items() if stmt.allocation.per_thread)
    for block in (block for stmt in phase.walk() for block in stmt.blocks):
        accesses = [stmt for stmt in block.stmts if not stmt.op.pure]
        for k, load in enumerate(accesses):
            if load.op is ops.LOAD and load.result.type.is_float and not aliases.roots(load.args[0]) <= own:
                store = next((stmt for stmt in accesses[k + 1 :] if load.args[0] in stmt.free), load)
                if store.op is ops.STORE and store.args == (*load.args, zero(load.result.type)):
                    yield load, store


class _Claimer(Rewriter):
    def __init__(self, claims: dict[Stmt, Stmt]) -> None:
        super().__init__()
        self.claims, self.stores = claims, set(claims.values())

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.claims:
            stmt = stmt.replace(op=ops.ATOMIC, args=self.claims[stmt].args, attrs=Atomic("exch"))
        return () if stmt in self.stores else super().copy(stmt)
