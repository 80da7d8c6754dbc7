"""Gives a loop that may broadcast at run time a second version for when it does not, which can be vectorised.

Such a loop reads at `min(counter, size - 1)`. One test ahead of it shows whether any of these clamps ever acts.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import TRUE, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT


def unclamp(function: Function) -> Function:
    return _Unclamper().run(function) if any(map(_innermost_clamps, function.body.walk())) else function


class Clamps:
    """Those in a nest of loops that hold its counters to a fixed limit. No count depends on another loop of it."""

    def __init__(self, nest: Sequence[Stmt]) -> None:
        self.counts = {loop.body.params[0]: loop.args[0] for loop in nest}
        self.positions: dict[Stmt, Value] = {}  # what each gives when it does not act
        self._bounds: dict[
            Value, tuple[Linear, Value]
        ] = {}  # for each result: that in terms of counters, and the limit
        inside = defined_inside(nest[0])
        for stmt in (stmt for loop in nest for stmt in loop.body.stmts if stmt.op is ops.MIN):
            for position, limit in (stmt.args, stmt.args[::-1]) if stmt.result.type is INT else ():
                form = self._bounds[position][0] if position in self._bounds else linear(position)
                moving = inside.intersection(form.terms)
                if limit not in inside and moving and moving <= self.counts.keys():
                    self.positions[stmt], self._bounds[stmt.result] = position, (form, limit)

    def never_act(self, outer: Rewriter) -> Value:
        """The test, built ahead of the nest."""
        b = outer.b
        verdict: Value = TRUE
        for form, limit in self._bounds.values():
            highest: Value = const(INT, form.constant)
            for atom, coefficient in form.terms.items():
                if atom not in self.counts:
                    highest = b.add(highest, b.mul(outer[atom], coefficient))
                elif coefficient > 0:
                    highest = b.add(highest, b.mul(b.sub(outer[self.counts[atom]], 1), coefficient))
            verdict = b.and_(verdict, b.le(highest, outer[limit]))
        return verdict


def _innermost_clamps(loop: Stmt) -> Clamps | None:
    if loop.op is not ops.FOR or ops.MIN not in loop.body.ops or not loop.body.ops.isdisjoint(ops.LOOPS):
        return None
    return clamps if (clamps := Clamps([loop])).positions else None


class _Unclamper(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.idle: dict[Stmt, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.idle:
            return (self[self.idle[stmt]],)
        clamps, plain_copy = _innermost_clamps(stmt), super().copy
        if clamps is None or not (never_act := clamps.never_act(self)).serial:
            return plain_copy(stmt)

        def without_clamps() -> Sequence[Value]:
            self.idle = clamps.positions
            results = plain_copy(stmt)
            self.idle = {}
            return results

        return self.b.branch(never_act, without_clamps, lambda: plain_copy(stmt.with_attrs(cold=True)))
