"""Finds the carried values that a loop only adds to."""

from __future__ import annotations

from collections import Counter

from enzpy.compiler.analysis.flow import definitions, use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Stmt, Value


class Sums:
    def __init__(self, block: Block) -> None:
        self._uses, self._definitions = use_counts(block), definitions(block)

    def additions(self, loop: Stmt, position: int) -> list[Stmt] | None:
        """The statements that add to a carried value, or None if its partial sums are used in any other way."""
        param, yielded = loop.body.params[1 + position], loop.body.results[position]
        chain = _Chain(self._definitions)
        if not chain.leads_back(yielded, param):
            return None
        links, members = Counter([yielded]), {}
        pending = [yielded]
        while pending:
            value = pending.pop()
            if value not in members:
                members[value] = self._definitions.get(value)
                previous = chain.previous.get(value, [])
                links.update(previous)
                pending += previous
        if any(self._uses[value] != links[value] for value in members):
            return None
        return [stmt for stmt in members.values() if stmt is not None and stmt.op in (ops.ADD, ops.SUB)]

    def is_sum(self, loop: Stmt, position: int) -> bool:
        return self.additions(loop, position) is not None


class _Chain:
    """Follows a running sum backwards, and notes the values that each of its states is made from."""

    def __init__(self, definitions: dict[Value, Stmt]) -> None:
        self._definitions = definitions
        self._known: dict[tuple[Value, Value], bool] = {}
        self.previous: dict[Value, list[Value]] = {}

    def leads_back(self, value: Value, start: Value) -> bool:
        if value is start:
            return True
        if (value, start) not in self._known:
            previous = self._step(value, start) if value.serial > start.serial else None
            self._known[value, start] = previous is not None
            if previous is not None:
                self.previous[value] = previous
        return self._known[value, start]

    def _step(self, value: Value, start: Value) -> list[Value] | None:
        stmt = self._definitions.get(value)
        if stmt is None:
            return None
        if stmt.op in (ops.ADD, ops.SUB):
            candidates = stmt.args if stmt.op is ops.ADD else stmt.args[:1]
            return next(([arg] for arg in candidates if self.leads_back(arg, start)), None)
        position = stmt.results.index(value)
        if stmt.op in ops.LOOPS:
            initial, yielded = stmt.args[1 + position], stmt.body.results[position]
            inner = self.leads_back(yielded, stmt.body.params[1 + position])
            return [initial, yielded] if inner and self.leads_back(initial, start) else None
        if stmt.op not in (ops.IF, ops.SELECT):
            return None
        cases = [block.results[position] for block in stmt.blocks] or list(stmt.args[1:])
        return cases if all(self.leads_back(case, start) for case in cases) else None
