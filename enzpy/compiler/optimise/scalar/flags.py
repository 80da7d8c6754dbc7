"""Reduction recognition for flags: one that a loop can only clear becomes a count, which lanes and threads can share.

It counts the iterations that would clear the flag:

    %all = for %i in range(%n) carry(%ok = %start):        %bad = for %i in range(%n) carry(%count = 0):
      %0 = and %ok, %fine                                    %0 = cast i64 (not %fine)
      yield %0                                               yield (add %count, %0)
                                                           %all = and %start, (eq %bad, 0)
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from enzpy.compiler.analysis.flow import definitions, use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, INT


def count_flags(function: Function) -> Function:
    loops = (stmt for stmt in function.body.walk() if stmt.op is ops.FOR)
    return _Flags(function).run(function) if any(x.type is BOOL for loop in loops for x in loop.results) else function


class _Flags(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.uses, self.definitions = use_counts(function.body), definitions(function.body)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        flags = [k for k in range(len(stmt.results)) if stmt.op is ops.FOR and self.is_flag(stmt, k)]
        if not flags:
            return super().copy(stmt)
        b = self.b

        def body(params: Sequence[Value], counts: Sequence[Value]) -> list[Value]:
            yielded = self.inline(stmt.body, [TRUE if k - 1 in flags else x for k, x in enumerate(params)])
            for k, count in zip(flags, counts, strict=True):
                cleared, yielded[k] = b.not_(yielded[k]), params[1 + k]
                # In a min or max search, select the flag along with the best value, as its index is.
                searches = (test := cleared.made_by(ops.LT, ops.LE)) and not set(test.args).isdisjoint(params[1:])
                yielded.append(b.select(cleared, 1, count) if searches else b.add(count, b.cast(cleared, INT)))
            return yielded

        own, counts = self.extend(stmt, [ZERO] * len(flags), body)
        finals = {k: b.and_(self[stmt.args[1 + k]], b.eq(count, 0)) for k, count in zip(flags, counts, strict=True)}
        return [finals.get(k, result) for k, result in enumerate(own)]

    def is_flag(self, loop: Stmt, k: int) -> bool:
        """Whether it stays false once it is, and decides nothing but its own next value."""
        param, yielded = loop.body.params[1 + k], loop.body.results[k]
        if param.type is not BOOL:
            return False
        previous: dict[Value, list[Value] | None] = {param: [], FALSE: []}

        def follows(value: Value) -> bool:
            if value not in previous:
                previous[value] = sources(value) if value.serial > param.serial else None
            return previous[value] is not None

        def sources(value: Value) -> list[Value] | None:
            if (stmt := self.definitions.get(value)) is None:
                return None
            position = stmt.results.index(value)
            if stmt.op is ops.AND:
                return list(filter(follows, stmt.args)) or None
            if stmt.op is ops.FOR and self.is_flag(stmt, position):
                cases = [stmt.args[1 + position]]
            elif stmt.op in (ops.IF, ops.SELECT, ops.OR):
                cases = [block.results[position] for block in stmt.blocks] or list(stmt.args[-2:])
            else:
                return None
            return cases if all(map(follows, cases)) else None

        if not follows(yielded):
            return False
        links, pending, members = Counter([yielded]), [yielded], {param}
        while pending:
            if (value := pending.pop()) not in members:
                members.add(value)
                links.update(previous[value] or ())
                pending += previous[value] or ()
        return all(self.uses[value] == links[value] for value in members if value is not FALSE)
