"""Recurrence classification: what a loop does with each value that it carries.

s.1 = add s, x              a reduction: nothing else sees `s`, so the terms may be combined in any order
c = lt best, x              a search ...
best.1 = select c, x, best
at.1 = select c, i, at      ... and a follower of it
yield s.1, best.1, at.1, x  the last is a delay: what the iteration before gave
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple

from enzpy.compiler.analysis.flow import definitions, use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Const, Op, Stmt, Value, const
from enzpy.compiler.ir.types import BOOL, INT_MAX, INT_MIN, Type

_COMBINERS = {op: op for op in (ops.ADD, ops.WRAPPING_ADD, ops.MIN, ops.MAX, ops.AND, ops.OR)} | {ops.SUB: ops.ADD}


class Reduction(NamedTuple):
    op: Op
    steps: list[Stmt]  # those that take in a term, under any branches and in any inner loops


class Replacement(NamedTuple):
    """How an iteration either replaces a carried value or leaves it alone."""

    update: Stmt  # a branch, a select, a minimum or a maximum
    replaced_if: bool  # the truth of its condition
    candidate: Value


class Search(NamedTuple):
    """The comparison by which a loop replaces its running extreme. It decides nothing else but the followers."""

    position: int
    followers: frozenset[int]  # the carried values that are set whenever the extreme is
    condition: Value
    largest: bool
    strict: bool  # so the first of equals wins


class Reductions:
    """For the loops in a block. A carried value is named by its loop and its position."""

    def __init__(self, block: Block) -> None:
        self._block = block

    @cached_property
    def uses(self) -> Counter[Value]:
        return use_counts(self._block)

    @cached_property
    def users(self) -> dict[Value, list[Stmt]]:
        users = defaultdict(list)
        for stmt in self._block.walk():
            for arg in stmt.args:
                users[arg].append(stmt)
        return users

    @cached_property
    def _definitions(self) -> dict[Value, Stmt]:
        return definitions(self._block)

    def reduction(self, loop: Stmt, position: int) -> Reduction | None:
        """None if its partial results are used in any other way. With no terms at all, it is a sum."""
        param, yielded = loop.body.params[1 + position], loop.body.results[position]
        chain = _Chain(self._definitions)
        if _steers(loop, position) or not chain.leads_back(yielded, param):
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
        steps = [stmt for stmt in members.values() if stmt is not None and stmt.op in _COMBINERS]
        combiners = {_COMBINERS[step.op] for step in steps} or {ops.ADD}
        if len(combiners) > 1 or any(self.uses[value] != links[value] for value in members):
            return None
        return Reduction(combiners.pop(), steps)

    def is_sum(self, loop: Stmt, position: int) -> bool:
        found = self.reduction(loop, position)
        return found is not None and found.op is ops.ADD

    def combiner(self, loop: Stmt, position: int) -> Op | None:
        """The op that puts together what parts of the loop give, when each starts from that op's `identity`."""
        type_ = loop.results[position].type
        found = None if type_.is_pointer else self.reduction(loop, position)
        return None if found is None or (type_ is BOOL and found.op is ops.ADD) else found.op

    def combiners(self, loop: Stmt) -> list[Op]:
        """For a loop that is known to be parallel."""
        found = [op for k in range(len(loop.results)) if (op := self.combiner(loop, k))]
        assert len(found) == len(loop.results), "a parallel loop carries something other than a reduction"
        return found

    def replacement(self, loop: Stmt, position: int) -> Replacement | None:
        param, yielded = loop.body.params[1 + position], loop.body.results[position]
        update = self._definitions.get(yielded)
        if update is None or update.op not in (ops.IF, ops.SELECT, *ops.EXTREMES):
            return None
        cases = _cases(update, yielded)
        if cases.count(param) != 1:
            return None
        return Replacement(update, cases[1] is param, cases[cases[0] is param])

    def is_only_compared(self, loop: Stmt, position: int) -> bool:
        """Whether nothing but predicates and its own update sees it."""
        body = loop.body
        values = body.params[1 + position], body.results[position]
        users = (stmt for stmt in body.stmts if values[1] not in stmt.results and any(x in stmt.free for x in values))
        return all(stmt.op.predicate for stmt in users) and sum(result in values for result in body.results) == 1

    def search(self, loop: Stmt) -> Search | None:
        return next(filter(None, (self._search_at(loop, k) for k in range(len(loop.results)))), None)

    def _search_at(self, loop: Stmt, position: int) -> Search | None:
        param, found = loop.body.params[1 + position], self._unseen_replacement(loop, position, tests=1)
        if found is None:
            return None
        update, sides = found.update, {param, found.candidate}
        test = next((stmt for stmt in loop.body.stmts if stmt.op in (ops.LT, ops.LE) and set(stmt.args) == sides), None)
        if test is None:
            return None
        largest, selects = test.args[0] is param, _selects(found, test.result)
        # With a minimum or maximum of floats, a NaN would end the search only in its own part of the loop.
        if not (selects or (update.op is (ops.MAX if largest else ops.MIN) and not param.type.is_float)):
            return None
        others = (k for k in range(len(loop.results)) if _selects(self._unseen_replacement(loop, k, 0), test.result))
        search = Search(position, frozenset(others), test.result, largest, test.op is ops.LT)
        return search if self.uses[test.result] == len(search.followers) + selects else None

    def _unseen_replacement(self, loop: Stmt, position: int, tests: int) -> Replacement | None:
        """If the old value has only so many uses besides the update, and the new one is only yielded."""
        param, yielded = loop.body.params[1 + position], loop.body.results[position]
        return self.replacement(loop, position) if (self.uses[param], self.uses[yielded]) == (1 + tests, 1) else None

    def is_delay(self, loop: Stmt, position: int) -> bool:
        """Whether what it yields is ready before it is first used, and so cannot depend on it."""
        body = loop.body
        param, yielded = body.params[1 + position], body.results[position]
        for _ in body.results:  # it may pass through other delays
            yielded = body.results[body.params.index(yielded) - 1] if yielded in body.params[1:] else yielded
        if yielded in body.params[1:]:
            return False
        first_use = next((k for k, stmt in enumerate(body.stmts) if param in stmt.free), len(body.stmts))
        return not any(yielded in stmt.results for stmt in body.stmts[first_use:])


def identity(op: Op, type_: Type) -> Const:
    if op in (ops.MIN, ops.MAX):
        least, most = (
            (-math.inf, math.inf) if type_.is_float else (False, True) if type_ is BOOL else (INT_MIN, INT_MAX)
        )
        return const(type_, most if op is ops.MIN else least)
    return const(type_, -1 if op is ops.AND else 0)


def _steers(loop: Stmt, position: int) -> bool:
    return loop.op is ops.WHILE and position == 0


def _cases(choice: Stmt, result: Value) -> list[Value]:
    return [arm.results[choice.results.index(result)] for arm in choice.blocks] or list(choice.args[-2:])


def _selects(found: Replacement | None, condition: Value) -> bool:
    """Whether it takes its candidate just where the condition holds."""
    if found is None or found.update.op is not ops.SELECT:
        return False
    return found.update.args[0] is condition and found.replaced_if


class _Chain:
    """Follows a running result backwards, and notes the values that each of its states is made from."""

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
        if stmt.op in _COMBINERS:
            candidates = stmt.args if stmt.op.commutative else stmt.args[:1]
            return next(([arg] for arg in candidates if self.leads_back(arg, start)), None)
        if stmt.op in ops.LOOPS:
            position = stmt.results.index(value)
            initial, yielded = stmt.args[1 + position], stmt.body.results[position]
            inner = not _steers(stmt, position) and self.leads_back(yielded, stmt.body.params[1 + position])
            return [initial, yielded] if inner and self.leads_back(initial, start) else None
        if stmt.op not in (ops.IF, ops.SELECT):
            return None
        cases = _cases(stmt, value)
        return cases if all(self.leads_back(case, start) for case in cases) else None
