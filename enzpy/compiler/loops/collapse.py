"""Loop collapsing: a nest, none of whose counts depends on another of its loops, runs as one loop, in the same order.

There are two forms:

    for i in range(n):              for k in range(n * m):
      for j in range(m):      =>      load x[k // m, k % m]      `Collapsed`, for any such nest
        load x[i, j]                  load x[0, k]               `Rows`, where the rows of each array adjoin
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.ranges import Clamps
from enzpy.compiler.ir import maps, ops
from enzpy.compiler.ir.attributes import COLD_LOOP, NONE
from enzpy.compiler.ir.nodes import ONE, TRUE, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import MAX_EXTENT
from enzpy.compiler.loops.version import Specialised


class Collapsed(Specialised):
    """Emits single iterations of a nest, whose loops are given outermost first."""

    def __init__(self, outer: Rewriter, nest: Sequence[Stmt]) -> None:
        super().__init__(outer)
        self.nest = nest
        self.sizes = [self.b.max(self[loop.args[0]], 0) for loop in nest]
        self.total = self.b.product(self.sizes)
        self._counters: dict[Stmt, Value] = {}

    def iteration(self, flat: Value, state: Sequence[Value]) -> list[Value]:
        """Emit one iteration of each loop, and return what the outermost then carries."""
        return self.at(maps.unravel(self.b, flat, self.sizes), state)

    def at(self, index: Sequence[Value], state: Sequence[Value]) -> list[Value]:
        self._counters = dict(zip(self.nest, index, strict=True))
        return self.inline(self.nest[0].body, [self._counters[self.nest[0]], *state])

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self._counters:
            return self.inline(stmt.body, [self._counters[stmt], *self.values(stmt.args[1:])])
        return super().copy(stmt)


class Rows:
    """A perfect nest whose counters serve only as the last subscripts of arrays. Make one with `of`.

    Whether their rows adjoin is often known only at run time. The nest therefore stays, and only its counts change: the
    outer loops run once, and the innermost runs on past the end of its row.
    """

    def __init__(self, loops: Sequence[Stmt]) -> None:
        self.loops, self.clamps = loops, Clamps(loops, under_branches=True)
        self.strides: dict[tuple[Value, ...], None] = {}  # of each array, along the loops

    @staticmethod
    def of(outermost: Stmt) -> Rows | None:
        loops = [outermost]
        while outermost.op is ops.FOR and (inner := _only_inner_loop(loops[-1])):
            loops.append(inner)
        if len(loops) < 2 or not loops[-1].body.ops.isdisjoint(ops.LOOPS):
            return None
        inside = defined_inside(outermost)
        if not all(loop.loop.may_reshape and loop.args[0] not in inside for loop in loops):
            return None
        rows = Rows(loops)
        return rows if rows._only_indexes(inside) and rows.strides else None

    def adjoin(self, outer: Rewriter) -> Value:
        """The test, built ahead of the nest."""
        b, counts = outer.b, outer.values(loop.args[0] for loop in self.loops)
        tests = [b.lt(0, count) for count in counts if count.low < 0]
        for strides in map(outer.values, self.strides):
            steps = zip(strides, strides[1:], counts[1:], strict=False)
            tests += [b.eq(row, b.mul(element, count)) for row, element, count in steps]
        return reduce(b.and_, [TRUE, *tests, self.clamps.never_act(b, outer.__getitem__)])

    def collapse(self, outer: Rewriter, adjoin: Value) -> Sequence[Value]:
        b, counts = outer.b, outer.values(loop.args[0] for loop in self.loops)
        lengths = [*[ONE] * len(counts[1:]), b.product(counts)]
        bounds = {loop: b.select(adjoin, x, n) for loop, x, n in zip(self.loops, lengths, counts, strict=True)}
        bounds |= {clamp: b.select(adjoin, MAX_EXTENT, outer[limit]) for clamp, limit in self.clamps.limits.items()}
        return _Rebounded(outer, self.clamps, bounds).copy(self.loops[0])

    def _only_indexes(self, inside: set[Value]) -> bool:
        """And all together, and in order."""
        depth, follows = len(self.loops), {loop.body.params[0]: k for k, loop in enumerate(self.loops)}
        for stmt in self.loops[0].walk():
            used = [arg for arg in stmt.args if arg in follows]
            if not used:
                continue
            if stmt in self.clamps.positions:
                follows[stmt.result] = follows[used[0]]
            elif stmt.op.data_operands is None or len(used) != depth:
                return False
            else:
                _, subscripts, strides = stmt.access
                if [follows.get(i) for i in subscripts[-depth:]] != list(range(depth)) or inside.intersection(strides):
                    return False
                self.strides[strides[-depth:]] = None
        yielded = (result for stmt in self.loops[0].walk() for block in stmt.blocks for result in block.results)
        return follows.keys().isdisjoint(yielded)


class _Rebounded(Specialised):
    """Gives loops other counts, and clamps other limits."""

    def __init__(self, outer: Rewriter, clamps: Clamps, bounds: dict[Stmt, Value]) -> None:
        super().__init__(outer)
        self.clamps, self.bounds = clamps, bounds

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if (bound := self.bounds.get(stmt)) is None:
            return super().copy(stmt)
        if stmt.op is ops.MIN:
            return (self.b.min(self[self.clamps.positions[stmt]], bound),)
        mostly_once = bound.serial and ops.FOR in stmt.body.ops  # so it is no loop to vectorise
        return super().copy(stmt.replace(args=(bound, *stmt.args[1:]), attrs=COLD_LOOP if mostly_once else NONE))


def _only_inner_loop(loop: Stmt) -> Stmt | None:
    """The loop that is all that it does, and that its carried values pass straight through."""
    impure = [stmt for stmt in loop.body.stmts if not stmt.op.pure]
    if len(impure) != 1 or impure[0].op is not ops.FOR:
        return None
    (inner,), carried = impure, loop.body.params[1:]
    elsewhere = {*inner.body.free, *(arg for stmt in loop.body.stmts if stmt.op.pure for arg in stmt.args)}
    straight = inner.args[1:] == carried and loop.body.results == inner.results and elsewhere.isdisjoint(carried)
    return inner if straight else None
