"""Decides where each allocation lives on the CPU, and when it is given back.

A small one that stays within its block goes on the machine's stack. The others go on one of a frame's two lists,
which loops trim after every iteration: list 0 keeps only what the loop carries, and list 1, which holds what other
memory may point to, is trimmed only where none of that can be reached any more.
"""

from __future__ import annotations

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, literal

_LARGEST_ON_STACK, _STACK_BUDGET = 2048, 16384  # bytes


class Lifetimes:
    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.aliases = aliases
        self.lists: dict[Value, int] = {}  # for each allocation that is not on the machine's stack
        self._budget = _STACK_BUDGET
        self._scan(function.body, outlives_call=ops.SUSPEND in function.body.ops)

    def _scan(self, block: Block, outlives_call: bool = False, lanes: int = 1) -> None:
        made = [stmt for stmt in block.stmts if stmt.op in (ops.ALLOC, ops.NEW_STACK)]
        private = self.aliases.private_to(block) if made and not outlives_call else ()
        for stmt in made:
            elements = literal(stmt.args[0]) if stmt.args and stmt.result in private else None
            size = -1 if elements is None else elements * stmt.result.type.pointee.size * lanes
            if 0 <= size <= min(_LARGEST_ON_STACK, self._budget):
                self._budget -= size
            else:
                self.lists[stmt.result] = int(stmt.result in self.aliases.stored)
        for stmt in block.stmts:
            for nested in stmt.blocks:
                self._scan(nested, lanes=stmt.loop.lanes or lanes)

    def trimmed_after(self, owner: Stmt) -> list[int]:
        """The lists to trim each time the body of a loop or function ends."""
        if owner.body.ops.isdisjoint((ops.ALLOC, ops.NEW_STACK)):
            return []
        made = {result for stmt in owner.body.walk() for result in stmt.results if result in self.lists}
        pointed_to = {root for root in made if self.lists[root]}
        # A callee may allocate what its caller's caller keeps.
        contained = ops.CALL not in owner.ops and pointed_to and pointed_to <= self.aliases.private_to(owner.body)
        return [0] * bool(made - pointed_to) + [1] * bool(contained)
