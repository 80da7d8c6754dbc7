"""Gives a loop that may broadcast at run time a second version for when it does not, which can be vectorised.

Such a loop reads at `min(counter, size - 1)`. One test ahead of it shows whether any of these clamps ever acts.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import TRUE, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_COLD = {"cold": True}


def unclamp(function: Function) -> Function:
    return _Unclamper().run(function) if any(map(_clamps, function.body.walk())) else function


def _clamps(loop: Stmt) -> dict[Stmt, tuple[Value, Linear, Value]]:
    """For each clamp of an innermost loop: what is clamped, that in terms of the counter, and the limit."""
    if loop.op is not ops.FOR or ops.MIN not in loop.body.ops or not loop.body.ops.isdisjoint(ops.LOOPS):
        return {}
    counter, inside = loop.body.params[0], set(loop.body.defined())
    unclamped: dict[Value, Linear] = {}
    found = {}
    for stmt in loop.body.stmts:
        if stmt.op is ops.MIN and stmt.result.type is INT:
            for position, limit in (stmt.args, stmt.args[::-1]):
                form = unclamped.get(position) or linear(position)
                if limit not in inside and inside.intersection(form.terms) == {counter}:
                    unclamped[stmt.result], found[stmt] = form, (position, form, limit)
    return found


class _Unclamper(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.idle: dict[Stmt, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.idle:
            return (self[self.idle[stmt]],)
        if not (clamps := _clamps(stmt)):
            return super().copy(stmt)
        b, counter, plain_copy = self.b, stmt.body.params[0], super().copy
        never_act: Value = TRUE
        for _, form, limit in clamps.values():
            highest = b.mul(b.sub(self[stmt.args[0]], 1), max(form.coefficient(counter), 0))
            for atom, coefficient in form.without(counter).terms.items():
                highest = b.add(highest, b.mul(self[atom], coefficient))
            never_act = b.and_(never_act, b.le(b.add(highest, form.constant), self[limit]))
        if not never_act.serial:
            return plain_copy(stmt)

        def without_clamps() -> Sequence[Value]:
            self.idle = {clamp: position for clamp, (position, _, _) in clamps.items()}
            results = plain_copy(stmt)
            self.idle = {}
            return results

        return b.branch(never_act, without_clamps, lambda: plain_copy(stmt.replace(attrs={**stmt.attrs, **_COLD})))
