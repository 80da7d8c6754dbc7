"""Canonicalisation: folds constants, shares common subexpressions and hoists loop-invariant pure code.

It also puts loops and branches in their simplest form, by unrolling short loops, if-conversion of cheap branches, and
induction variable substitution:

    for %i in range(%n) carry(%k = 0):        %0 = mul %a, %b
      store %y[%k], (mul %a, %b)         =>   for %i in range(%n):
      yield (add %k, 2)                         store %y[(mul %i, 2)], %0
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Const, Function, Stmt, Value, const, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_UNROLLED_TRIPS = 4
_UNROLLED_STATEMENTS = 160
_SPECULATED_COST = 4
_SMALL_STEP = 2**8  # a counter that moves by no more than this cannot overflow in the life of a machine
_REACHABLE = 2**62


def simplify(function: Function) -> Function:
    return Simplifier().run(function)


class Simplifier(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op in ops.LOOPS:
            return self.loop(stmt)
        if stmt.op is ops.IF and not isinstance(self[stmt.args[0]], Const) and all(map(_is_cheap, stmt.blocks)):
            arms = zip(*(self.inline(arm) for arm in stmt.blocks), strict=True)
            self.b.span = stmt.span
            return [self.b.select(self[stmt.args[0]], x, y) for x, y in arms]
        return super().copy(stmt)

    def loop(self, stmt: Stmt) -> Sequence[Value]:
        b, body = self.b, stmt.body
        count, *initial = self.values(stmt.args)
        if b.le(count, 0) is TRUE or (stmt.op is ops.WHILE and initial[0] is FALSE):
            return initial
        fixed = self.invariants(stmt, initial)
        op = ops.FOR if stmt.op is ops.WHILE and 0 in fixed and initial[0] is TRUE else stmt.op
        if op is ops.FOR and stmt.is_plain and _worth_unrolling(literal(count), body):
            for trip in range(literal(count)):
                initial = self.inline(body, [const(INT, trip), *initial])
            return initial
        if op is ops.WHILE:
            fixed.discard(0)

        steps = self.steps(stmt)
        regular = {k: b.evaluate(step) for k, step in steps.items() if op is ops.FOR and self.is_outside(step, stmt)}
        kept = [k for k in range(len(initial)) if k not in fixed and k not in regular]
        params = {k: self.bounded(body.params[1 + k], initial[k], steps.get(k)) for k in kept}
        scope = self.open_like(stmt, list(params.values()))
        with b.inside(scope):
            counter = scope.params[0]
            self.assume_monotonic(stmt, steps, params, initial)
            now = {k: b.add(initial[k], b.mul(counter, step)) for k, step in regular.items()} | params
            yielded = self.inline(body, [counter, *(now.get(k, start) for k, start in enumerate(initial))])
        b.span = stmt.span
        results = {k: param.like() for k, param in params.items()}
        block = scope.block([yielded[k] for k in kept])
        b.add_stmt(op, [count, *(initial[k] for k in kept)], list(results.values()), (block,), stmt.attrs)
        results |= {k: b.add(initial[k], b.mul(b.max(count, 0), step)) for k, step in regular.items()}
        return [results.get(k, start) for k, start in enumerate(initial)]

    def invariants(self, loop: Stmt, initial: Sequence[Value]) -> set[int]:
        """The carried values that never change. Two that start equal may even trade places."""
        positions = {param: k for k, param in enumerate(loop.body.params[1:])}
        fixed = set(positions.values())

        def stays(k: int) -> bool:
            yielded = loop.body.results[k]
            if yielded in positions:
                return positions[yielded] in fixed and initial[positions[yielded]] is initial[k]
            return (not yielded.serial or yielded in loop.body.free) and self[yielded] is initial[k]

        while changing := {k for k in fixed if not stays(k)}:
            fixed -= changing
        return fixed

    def steps(self, loop: Stmt) -> dict[int, Linear]:
        """What each iteration adds to a carried integer, where that is known from the counter and outer values."""
        body, steps = loop.body, {}
        inside = set(body.defined()) - {body.params[0]}
        for k, (param, yielded) in enumerate(zip(body.params[1:], body.results, strict=True)):
            if param.type is INT and inside.isdisjoint((step := linear(yielded) - linear(param)).terms):
                counter = body.params[0]
                steps[k] = self.translated(step.without(counter)).plus(linear(counter), step.coefficient(counter))
        return steps

    def is_outside(self, step: Linear, loop: Stmt) -> bool:
        return not step.coefficient(loop.body.params[0])

    def bounded(self, param: Value, initial: Value, step: Linear | None) -> Value:
        new = param.like()
        if step is not None and max(-step.low, step.high) <= _SMALL_STEP and max(-initial.low, initial.high) < 2**60:
            new.low = initial.low if step.low >= 0 else -_REACHABLE
            new.high = initial.high if step.high <= 0 else _REACHABLE
        return new

    def assume_monotonic(
        self, loop: Stmt, steps: dict[int, Linear], params: dict[int, Value], initial: Sequence[Value]
    ) -> None:
        old_counter, scope = loop.body.params[0], self.b.scope
        for k in steps.keys() & params.keys():
            step = steps[k].without(old_counter).plus(linear(scope.params[0]), steps[k].coefficient(old_counter))
            for sign in (1, -1):
                if self.b.facts.nonnegative(step * sign):
                    self.b.facts.assume_nonnegative((linear(params[k]) - linear(initial[k])) * sign, scope)


def _is_cheap(arm: Block) -> bool:
    return all(stmt.op.pure for stmt in arm.stmts) and sum(stmt.op.cost for stmt in arm.stmts) <= _SPECULATED_COST


def _worth_unrolling(trips: int | None, body: Block) -> bool:
    if trips is None or trips > _UNROLLED_TRIPS or ops.FUNCTION in body.ops:
        return False
    loops = [stmt for stmt in body.walk() if stmt.op in ops.LOOPS]
    small = all((literal(loop.args[0]) or _UNROLLED_TRIPS + 1) <= _UNROLLED_TRIPS for loop in loops)
    return trips == 1 or (small and trips * sum(1 for _ in body.walk()) <= _UNROLLED_STATEMENTS)
