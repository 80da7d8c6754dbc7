"""Divergence analysis: what may differ between the iterations of a loop, be they lanes, tasks or a kernel's threads.

    for i:
      a = load x[i]            varies, by its operand
      r = if (lt a, 0): ...    varies, by the branch that sets it
      store t[0], a            so `t`, which each iteration allocates, holds varying values ...
      b = load t[0]            ... and this varies too
      c = load w[0]            is uniform

Memory from outside the loop is taken to look the same to all iterations. `accesses.py` says whether it does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Stmt, Value

# For a statement, and whether some iterations may skip it: whether its results vary, or None for the usual rule.
Override = Callable[[Stmt, bool], bool | None]


class Varying:
    def __init__(self, loop: Stmt, aliases: Aliases, override: Override | None = None) -> None:
        self.aliases, self._override = aliases, override
        self.private = aliases.private_to(loop.body)
        self.varying: set[Value] = set(loop.body.params)
        self.varying_memory: set[Value] = set()  # private roots
        size = -1
        while size != (size := len(self.varying) + len(self.varying_memory)):
            self._spread(loop.body, divergent=False)

    def varies(self, values: Iterable[Value]) -> bool:
        return not self.varying.isdisjoint(values)

    def diverges(self, stmt: Stmt) -> bool:
        """Whether the iterations may take different ways through a branch or loop."""
        return stmt.args[0] in self.varying or (stmt.op is ops.WHILE and stmt.body.params[1] in self.varying)

    def _spread(self, block: Block, divergent: bool) -> None:
        for stmt in block.stmts:
            if self._override and (verdict := self._override(stmt, divergent)) is not None:
                self.varying.update(stmt.results if verdict else ())
            elif stmt.op.pure:
                if not self.varying.isdisjoint(stmt.args):
                    self.varying.add(stmt.result)
            elif stmt.op is ops.IF or stmt.op in ops.LOOPS:
                self._spread_through(stmt, divergent)
            else:
                self._spread_by_effects(stmt, divergent)

    def _spread_through(self, stmt: Stmt, divergent: bool) -> None:
        carried = stmt.body.params[1:] if stmt.op in ops.LOOPS else stmt.results
        self.varying.update(p for p, start in zip(carried, stmt.args[1:], strict=False) if start in self.varying)
        splits = self.diverges(stmt)
        for block in stmt.blocks:
            self._spread(block, divergent or splits)
            self.varying.update(p for p, x in zip(carried, block.results, strict=True) if splits or x in self.varying)
        self.varying.update(r for r, p in zip(stmt.results, carried, strict=True) if p in self.varying)

    def _spread_by_effects(self, stmt: Stmt, divergent: bool) -> None:
        """A recursion, or any other statement with blocks, is taken as a whole."""
        reads, writes = self.aliases.effects(stmt)
        varies = stmt.op in (ops.POP, ops.ATOMIC) or self.varies(stmt.free) or not self.varying_memory.isdisjoint(reads)
        if varies:
            self.varying.update(stmt.results, *(block.params for block in stmt.blocks))
        if (varies or divergent) and stmt.op not in (ops.PUSH, ops.POP):
            self.varying_memory |= writes & self.private
        for block in stmt.blocks:
            self._spread(block, divergent or varies)
