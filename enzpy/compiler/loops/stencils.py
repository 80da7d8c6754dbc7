"""Predictive commoning of stores: a scatter to neighbours, such as the adjoint of a stencil, adds once to each element.

The term for the next element is carried to the next iteration:

    for i in range(n):                 due = for i in range(n) carry(due = -0.0):
      accumulate d[i], a         =>      accumulate d[i], (add a, due)
      accumulate d[i + 1], b             yield b
                                       accumulate d[n], due
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from enzpy.compiler.analysis.accesses import offset_along
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Access, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter

_WIDEST = 8
_Neighbours = dict[int, list[Stmt]]  # accumulations, by how far along the last axis they are


def gather_stencils(function: Function) -> Function:
    if not any(map(_has_scatters, function.body.walk())):
        return function
    return _Gatherer(Aliases(function)).run(function)


def _has_scatters(loop: Stmt) -> bool:
    if loop.op is not ops.FOR or not loop.loop.may_reshape or loop.loop.cold:
        return False
    return loop.body.ops.isdisjoint(ops.LOOPS) and sum(stmt.op is ops.ACCUMULATE for stmt in loop.body.stmts) > 1


class _Gatherer(Rewriter):
    def __init__(self, aliases: Aliases) -> None:
        super().__init__()
        self.aliases = aliases
        self.deferred: set[Stmt] = set()

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.deferred:
            return ()
        groups = self.groups(stmt) if _has_scatters(stmt) else []
        if not groups:
            return super().copy(stmt)
        b, count = self.b, self[stmt.args[0]]
        self.deferred = {add for group in groups for adds in group.values() for add in adds}
        ahead = [(group, place) for group in groups for place in range(max(group), min(group), -1)]

        def body(params: Sequence[Value], due: Sequence[Value]) -> list[Value]:
            yielded, carried = self.inline(stmt.body, params), iter(due)
            with b.contracting():
                for group in groups:
                    terms: list[Value] = []
                    for place in range(max(group), min(group) - 1, -1):
                        total = reduce(b.add, [*(self[add.args[-1]] for add in group.get(place, ())), *terms])
                        if place > min(group):
                            yielded.append(total)
                            terms = [next(carried)]
                    b.accumulate(self.element(group, min(group), stmt, params[0]), total)
            return yielded

        results, left = self.extend(stmt, [const(_first(group).args[-1].type, -0.0) for group, _ in ahead], body)

        def finish() -> None:
            for (group, place), total in zip(ahead, left, strict=True):
                b.accumulate(self.element(group, place, stmt, b.sub(count, 1)), total)

        b.branch(b.lt(0, count), finish)
        return results

    def element(self, group: _Neighbours, place: int, loop: Stmt, counter: Value) -> Access:
        b, access = self.b, _first(group).access
        last = b.add(counter, place)
        for atom, coefficient in linear(access.subscripts[-1]).without(loop.body.params[0]).terms.items():
            last = b.add(last, b.mul(self[atom], coefficient))
        subscripts = (*self.values(access.subscripts[:-1]), last)
        return Access(self[access.pointer], subscripts, tuple(self.values(access.strides)))

    def groups(self, loop: Stmt) -> list[_Neighbours]:
        inside = set(loop.body.defined())
        others = (stmt for stmt in loop.body.walk() if stmt.op is not ops.ACCUMULATE)
        touched = {pointer for stmt in others for pointer in (*ops.pointers_read(stmt), *ops.pointers_written(stmt))}
        found: dict[object, _Neighbours] = defaultdict(lambda: defaultdict(list))
        for stmt in loop.body.stmts if ops.CALL not in loop.ops else ():
            if stmt.op is ops.ACCUMULATE and (offset := offset_along(stmt.access, loop, inside)):
                pointer, subscripts, strides = stmt.access
                if not any(self.aliases.may_alias(pointer, other) for other in touched):
                    line = pointer, subscripts[:-1], strides, (offset - offset.constant).key
                    found[line][offset.constant].append(stmt)
        return [dict(group) for group in found.values() if 0 < max(group) - min(group) <= _WIDEST]


def _first(group: _Neighbours) -> Stmt:
    return group[min(group)][0]
