"""Recognises the carried values whose terms can be combined in any order."""

from __future__ import annotations

import math
from collections import defaultdict

from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.analysis.sums import Sums
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Const, Stmt, Value, const
from enzpy.compiler.ir.ops import Op
from enzpy.compiler.ir.types import BOOL, INT_MAX, INT_MIN, Type

_ORDERLESS = (ops.WRAPPING_ADD, ops.MIN, ops.MAX, ops.AND, ops.OR)


class Reductions:
    def __init__(self, body: Block) -> None:
        self.sums, self.uses = Sums(body), use_counts(body)
        self.users: dict[Value, list[Stmt]] = defaultdict(list)
        for stmt in body.walk():
            for arg in stmt.args:
                self.users[arg].append(stmt)

    def combiners(self, loop: Stmt) -> list[Op]:
        """For a loop that is known to be parallel."""
        found = [op for k in range(len(loop.results)) if (op := self.combiner(loop, k))]
        assert len(found) == len(loop.results), "a parallel loop carries something other than a reduction"
        return found

    def combiner(self, loop: Stmt, position: int) -> Op | None:
        value, yielded = loop.body.params[1 + position], loop.body.results[position]
        if value.type.is_pointer:
            return None
        if value is yielded:  # a sum whose terms have all folded away, unless the body reads it
            return ops.ADD if value.type is not BOOL and not self.users[value] and self.uses[value] == 1 else None
        if value.type is not BOOL and self.sums.is_sum(loop, position):
            return ops.ADD
        found: set[Op | None] = set()
        while value is not yielded and self.uses[value] == len(self.users[value]) == 1:
            (user,) = self.users[value]
            if user.op is ops.FOR and value in user.args[1:]:
                inner = user.args.index(value) - 1
                found.add(self.combiner(user, inner))
                value = user.results[inner]
            elif user.op in _ORDERLESS:
                found.add(user.op)
                value = user.result
            else:
                return None
        return found.pop() if value is yielded and self.uses[value] == len(found) == 1 else None


def identity(op: Op, type_: Type) -> Const:
    if op in (ops.MIN, ops.MAX):
        least, most = (
            (-math.inf, math.inf) if type_.is_float else (False, True) if type_ is BOOL else (INT_MIN, INT_MAX)
        )
        return const(type_, most if op is ops.MIN else least)
    return const(type_, -1 if op is ops.AND else 0)
