"""Treats a nest of loops as one loop over a flat index."""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import maps
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter

FEW = 32  # iterations, which are not worth a launch of their own


class Flattened(Rewriter):
    """`nest` has the loops, outermost first. No count may depend on another loop of it."""

    def __init__(self, outer: Rewriter, nest: Sequence[Stmt]) -> None:
        super().__init__(outer.b)
        self.env, self.nest = outer.env, nest
        self.sizes = [self.b.max(self[loop.args[0]], 0) for loop in nest]
        self.total = self.b.product(self.sizes)
        self.idle: dict[Stmt, Value] = {}  # clamps that are known not to act, with what each then gives
        self._counters: dict[Stmt, Value] = {}

    def iteration(self, flat: Value, state: Sequence[Value]) -> list[Value]:
        """Emit one iteration of each loop, and return what the outermost then carries."""
        return self.at(maps.unravel(self.b, flat, self.sizes), state)

    def at(self, index: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        self._counters = dict(zip(self.nest, index, strict=True))
        return self.inline(self.nest[0].body, [self._counters[self.nest[0]], *state])

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.idle:
            return (self[self.idle[stmt]],)
        if stmt in self._counters:
            return self.inline(stmt.body, [self._counters[stmt], *self.values(stmt.args[1:])])
        return super().copy(stmt)
