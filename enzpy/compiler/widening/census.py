"""Inspector for a scatter: a histogram of its index array, taken ahead of the loop, shows how often values repeat.

For `accumulate %d[load %p[%i]], ...` it emits this, with counts that saturate at 255:

    %seen = alloc zeroed *u8 %buckets
    %most.1 = for %i in range(%n) carry(%most = 0):
      %k = mod (load %p[%i]), %buckets
      %times = min (add (load %seen[%k]), 1), 255
      store %seen[%k], %times
      yield (max %most, %times)
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT, U8

_FULL = 255


class Reading(NamedTuple):
    stmt: Stmt  # a load, or a branch around some
    loops: list[Stmt]  # the loops whose counters it depends on
    around: list[Stmt]


class Census:
    def __init__(self, outer: Rewriter, site: Stmt, aliases: Aliases) -> None:
        self.outer, self.b, self.aliases, self.inside = outer, outer.b, aliases, defined_inside(site)
        self.readings: dict[Value, Reading] = {}
        self._written, self._taken = aliases.effects(site).writes, dict[Value, Value]()
        self._operands = {x: x.source.args for x in self.inside if x.source}
        self._scan(site, [])

    def _inputs(self, values: Iterable[Value]) -> set[Value]:
        return {x for x in reachable(values, self._operands) if x in self.inside and not x.source}

    def _scan(self, loop: Stmt, around: Sequence[Stmt]) -> None:
        """Finds the integers that are sure to be read, and whose addresses no check guards."""
        if loop.op is not ops.FOR or loop.args[0] in self.inside:
            return
        loops = [*around, loop]
        for stmt in (stmt for stmt in loop.body.stmts if not stmt.op.pure):
            fixed = stmt.op is ops.IF and stmt.args[0] not in self.inside  # as the guard of a hoisted load is
            if stmt.op is ops.LOAD or (fixed and all(op.pure or op in (ops.LOAD, ops.IF) for op in stmt.ops)):
                inputs = self._inputs(stmt.free)
                moving = [outer for outer in loops if outer.body.params[0] in inputs]
                if 0 < len(moving) == len(inputs) and self._written.isdisjoint(self.aliases.effects(stmt).reads):
                    self.readings |= {x: Reading(stmt, moving, loops) for x in stmt.results if x.type is INT}
            self._scan(stmt, loops)
            checked = self._inputs(stmt.args[:1]) if stmt.op is ops.CHECK else None
            if ops.CHECK in stmt.ops and not (checked and checked <= self.readings.keys()):
                return

    def distinct(self, index: Value) -> Value:
        """A lower bound on its distinct values: the number of reads over the count of the commonest value."""
        if index not in self._taken:
            b, reading = self.b, self.readings[index]
            total = b.product([b.max(self.outer[loop.args[0]], 0) for loop in reading.loops])
            runs = reduce(b.and_, (b.lt(0, self.outer[loop.args[0]]) for loop in reading.around))
            (most,) = b.branch(runs, partial(self._commonest, index, b.emit(ops.OR, total, 1)), lambda: [ZERO])
            self._taken[index] = b.select(b.eq(most, _FULL), 1, b.emit(ops.FLOOR_DIV, total, most))
        return self._taken[index]

    def _commonest(self, index: Value, buckets: Value) -> Sequence[Value]:
        """Values that share a bucket count as one, which errs on the safe side."""
        b, (stmt, loops, _) = self.b, self.readings[index]
        seen = b.alloc(U8, buckets, zeroed=True, name="seen")

        def tally(counters: dict[Value, Value], most: Value) -> Sequence[Value]:
            if len(counters) < len(loops):
                loop = loops[len(counters)]
                counter = loop.body.params[0]
                return b.loop(self.outer[loop.args[0]], [most], lambda k, now: tally(counters | {counter: k}, now[0]))
            copier = Rewriter(b)
            for x in stmt.free:
                copier.env[x] = b.again(x, lambda y: counters.get(y) if y in self.inside else self.outer[y]) or x
            value = copier.copy(stmt)[stmt.results.index(index)]
            fits = b.emit(ops.UNSIGNED_LT, value, buckets)
            bucket = b.branch(fits, lambda: [value], lambda: [b.emit(ops.UNSIGNED_MOD, value, buckets)])
            times = b.min(b.add(b.load(place := Access(seen, bucket, (ONE,))), 1), _FULL)
            b.store(place, times)
            return [b.max(most, times)]

        return tally({}, ZERO)
