"""Runs a nest of loops over whole, contiguous arrays as one long loop, so that short rows still fill the vectors.

Whether the arrays are contiguous and of one shape is often known only at run time. The nest therefore stays, and only
its counts change: the outer loops run once, and the innermost runs on past the end of its row. The order is the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_LOOP, NONE
from enzpy.compiler.ir.nodes import FALSE, TRUE, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT, MAX_EXTENT


def flatten_nests(function: Function) -> Function:
    nests = {stmt: nest for stmt in function.body.walk() if stmt.op is ops.FOR and (nest := _Nest.of(stmt))}
    return _Flattener(nests).run(function) if nests else function


@dataclass
class _Nest:
    loops: list[Stmt]
    strides: dict[tuple[Value, ...], None] = field(default_factory=dict)  # of each array, along the loops
    clamps: dict[Stmt, tuple[int, Value, Value]] = field(default_factory=dict)  # which loop, what, and the limit

    @staticmethod
    def of(outermost: Stmt) -> _Nest | None:
        loops = [outermost]
        while inner := _only_inner_loop(loops[-1]):
            loops.append(inner)
        if len(loops) < 2 or not all(loop.is_plain for loop in loops) or not loops[-1].body.ops.isdisjoint(ops.LOOPS):
            return None
        nest, inside = _Nest(loops), defined_inside(outermost)
        counted = all(loop.args[0] not in inside for loop in loops)
        return nest if counted and nest._only_indexes(inside) and nest.strides else None

    def _only_indexes(self, inside: set[Value]) -> bool:
        """Whether the counters serve only as the last subscripts of arrays, all together and in order."""
        depth, follows = len(self.loops), {loop.body.params[0]: k for k, loop in enumerate(self.loops)}
        for stmt in self.loops[0].walk():
            used = [arg for arg in stmt.args if arg in follows]
            if not used:
                continue
            if stmt.op is ops.MIN and stmt.result.type is INT and not inside.issuperset(stmt.args):
                follows[stmt.result] = follows[used[0]]
                self.clamps[stmt] = follows[used[0]], used[0], next(arg for arg in stmt.args if arg not in inside)
            elif stmt.op.data_operands is None or len(used) != depth:
                return False
            else:
                _, subscripts, strides = stmt.access
                if [follows.get(i) for i in subscripts[-depth:]] != list(range(depth)) or inside.intersection(strides):
                    return False
                self.strides[strides[-depth:]] = None
        yielded = (result for stmt in self.loops[0].walk() for block in stmt.blocks for result in block.results)
        return follows.keys().isdisjoint(yielded)


def _only_inner_loop(loop: Stmt) -> Stmt | None:
    """The loop that is all that it does, and that its carried values pass straight through."""
    impure = [stmt for stmt in loop.body.stmts if not stmt.op.pure]
    if len(impure) != 1 or impure[0].op is not ops.FOR:
        return None
    (inner,), carried = impure, loop.body.params[1:]
    elsewhere = {*inner.body.free, *(arg for stmt in loop.body.stmts if stmt.op.pure for arg in stmt.args)}
    straight = inner.args[1:] == carried and loop.body.results == inner.results and elsewhere.isdisjoint(carried)
    return inner if straight else None


class _Flattener(Rewriter):
    def __init__(self, nests: dict[Stmt, _Nest]) -> None:
        super().__init__()
        self.nests = nests
        self.counts: dict[Stmt, Value] = {}
        self.clamps: dict[Stmt, tuple[Value, Value]] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.clamps:
            position, limit = self.clamps[stmt]
            return (self.b.min(self[position], limit),)
        if stmt in self.nests and stmt not in self.counts:
            self.plan(self.nests[stmt])
        if stmt not in self.counts:
            return super().copy(stmt)
        mostly_once = self.counts[stmt].serial and ops.FOR in stmt.body.ops  # so it is no loop to vectorise
        return super().copy(
            stmt.replace(args=(self.counts[stmt], *stmt.args[1:]), attrs=COLD_LOOP if mostly_once else NONE)
        )

    def plan(self, nest: _Nest) -> None:
        b, counts = self.b, self.values(loop.args[0] for loop in nest.loops)
        tests = [b.lt(0, count) for count in counts if count.low < 0]
        for strides in map(self.values, nest.strides):
            steps = zip(strides, strides[1:], counts[1:], strict=False)
            tests += [b.eq(outer, b.mul(inner, count)) for outer, inner, count in steps]
        tests += [b.le(b.sub(counts[k], 1), self[limit]) for k, _, limit in nest.clamps.values()]
        flat: Value = reduce(b.and_, tests) if tests else TRUE
        if flat is FALSE or (flat is not TRUE and not counts[-1].serial):  # a known length is worth more than a chance
            return
        self.counts.update((loop, b.select(flat, 1, n)) for loop, n in zip(nest.loops, counts, strict=True))
        self.counts[nest.loops[-1]] = b.select(flat, b.product(counts), counts[-1])
        for clamp, (_, position, limit) in nest.clamps.items():
            self.clamps[clamp] = position, b.select(flat, MAX_EXTENT, self[limit])
