"""Thread coarsening: gives each thread a strip of rows, where all rows add to the same elements.

A sum down columns then needs one atomic for each strip, in place of one for each row:

    thread (%i, %j):                         =>   thread (%strip, %j):
      accumulate %s[%j], (load %x[%i, %j])          %total = alloc zeroed *f64 1
                                                    for %i in the 32 rows of %strip:
                                                      accumulate %total[], (load %x[%i, %j])
                                                    accumulate %s[%j], (load %total[])
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside, reachable
from enzpy.compiler.ir import maps, ops
from enzpy.compiler.ir.nodes import ONE, Access, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.loops.collapse import Collapsed

_ROWS = 32


def column_sums(nest: Sequence[Stmt], aliases: Aliases) -> list[Stmt]:
    """The additions whose elements depend on nothing but the counters of the inner loops."""
    if len(nest) < 2 or nest[0].args[0].high < _ROWS:
        return []
    inside, counters = defined_inside(nest[0]), {loop.body.params[0] for loop in nest[1:]}
    pure = {value: value.source.args for value in inside if value.source}
    others = aliases.roots_of(arg for stmt in nest[0].walk() if stmt.op is not ops.ACCUMULATE for arg in stmt.args)
    return [
        stmt
        for stmt in nest[-1].walk()
        if stmt.op is ops.ACCUMULATE and others.isdisjoint(aliases.roots(stmt.args[0]))
        if (reachable(stmt.access.args, pure) & inside) - pure.keys() <= counters
    ]


class Strips(Collapsed):
    def __init__(self, outer: Rewriter, nest: Sequence[Stmt], additions: Sequence[Stmt]) -> None:
        super().__init__(outer, nest)
        b, self.additions, self.inside = self.b, additions, defined_inside(nest[0])
        self.strips = b.emit(ops.FLOOR_DIV, b.add(self.sizes[0], _ROWS - 1), _ROWS)
        self.total = b.product([self.strips, *self.sizes[1:]])
        self.totals: dict[Stmt, Value] = {}

    def iteration(self, flat: Value, state: Sequence[Value]) -> list[Value]:
        b = self.b
        strip, *rest = maps.unravel(b, flat, [self.strips, *self.sizes[1:]])
        self.totals = {stmt: b.alloc(stmt.args[-1].type, ONE, zeroed=True) for stmt in self.additions}
        first = b.mul(strip, _ROWS)
        rows = b.min(b.sub(self.sizes[0], first), _ROWS)
        results = b.loop(rows, state, lambda row, now: self.at([b.add(first, row), *rest], now))
        for stmt, total in self.totals.items():
            self.add(stmt, b.load(Access(total)), rest)
        return list(results)

    def add(self, addition: Stmt, term: Value, index: Sequence[Value]) -> None:
        b, again = self.b, dict(zip((loop.body.params[0] for loop in self.nest[1:]), index, strict=True))

        def compute(value: Value) -> Value:
            if value.source is not None and value.source in self.idle:
                return compute(self.idle[value.source])
            if value in self.inside and value.source is not None:
                return b.emit(value.source.op, *map(compute, value.source.args), type_=value.type)
            return again.get(value) or self[value]

        args = [*map(compute, addition.access.args), term]
        b.branch(b.ne(term, 0.0), lambda: b.add_stmt(ops.ACCUMULATE, args))  # if none added, there may be no element

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt not in self.totals:
            return super().copy(stmt)
        self.b.accumulate(Access(self.totals[stmt]), self[stmt.args[-1]])
        return ()
