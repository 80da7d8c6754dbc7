"""Loop-invariant code motion, of checks and loads, so that what is left can be vectorised and needs less tape.

    for i in range(n):             check n <= 0 or 0 < m;  check n <= 0 or n - 1 < m
      check i < m           =>     w0 = if 0 < n: load w[0]
      w0 = load w[0]               for i in range(n): ...

A check that holds at both ends of a loop, and cannot fail in between, is made once ahead of it. An exception then
comes before the iterations that precede the bad one, which is allowed: written arguments are unspecified after it.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.accesses import never_equal
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.ranges import Ends
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import LOOP_GUARD, NONE, Failure
from enzpy.compiler.ir.nodes import ONE, TRUE, ZERO, Block, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter


def hoist_checks(function: Function) -> Function:
    return _CheckHoister().run(function)


def hoist_loads(function: Function) -> Function:
    return _LoadHoister(function).run(function)


def _must_keep_order(body: Block) -> bool:
    """Whether the body does something that a failure in a later iteration must not come before."""
    return ops.CALL in body.ops or any(map(ops.keeps_order, body.walk()))


class _CheckHoister(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        results = super().copy(stmt)
        if stmt.op is ops.FOR and ops.CHECK in stmt.ops:
            stmts = self.b.scope.stmts
            loop = stmts.pop()
            if not _must_keep_order(loop.body):
                loop = loop.replace(blocks=(self.hoist(loop.args[0], loop.body),))
            stmts.append(loop)
        return results

    def hoist(self, count: Value, body: Block) -> Block:
        b, ends, kept = self.b, Ends(body), []
        skipped = b.le(count, 0)
        for stmt in body.stmts:
            if stmt.op is ops.CHECK and ends.convex(stmt.args[0]) and all(map(ends.computable, stmt.args)):
                b.span = stmt.span
                for end in (ZERO, b.sub(count, ONE)):
                    condition, *details = (ends.at(b, end, arg) for arg in stmt.args)
                    b.check(b.or_(skipped, condition), stmt.attr(Failure), *details)
            else:
                kept.append(stmt)
        return body.with_stmts(kept)


class _LoadHoister(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.hoisted: set[Stmt] = set()

    def statement(self, stmt: Stmt) -> None:
        if stmt in self.hoisted:
            return
        if stmt.op is ops.FOR and (loads := self.invariant_loads(stmt)):
            b = self.b
            runs = b.lt(0, self[stmt.args[0]])
            values = b.branch(
                runs,
                lambda: [b.load(self.access(load)) for load in loads],
                lambda: [zero(load.result.type) for load in loads],
                NONE if runs is TRUE else LOOP_GUARD,
            )
            self.bind((load.result for load in loads), values)
            self.hoisted.update(loads)
        super().statement(stmt)

    def invariant_loads(self, loop: Stmt) -> list[Stmt]:
        # What the host loads ahead of a launch, it must wait for.
        if not loop.loop.may_reshape or (loop.loop.parallel and self.aliases.function.on_device):
            return []
        inside, written, loads = set(loop.body.defined()), self.aliases.effects(loop).writes, []
        for stmt in loop.body.stmts:
            if any(op.observable for op in stmt.ops):
                break  # a later load may rely on this check
            if stmt.op is ops.LOAD and inside.isdisjoint(stmt.args):
                if written.isdisjoint(self.aliases.roots(stmt.args[0])) or self.spared(stmt, loop):
                    loads.append(stmt)
        return loads

    def spared(self, load: Stmt, loop: Stmt) -> bool:
        roots = self.aliases.roots(load.args[0])
        return all(
            stmt.op.data_operands is not None and never_equal(load.access, stmt.access)
            for stmt in loop.body.walk()
            if not stmt.blocks and not roots.isdisjoint(self.aliases.effects(stmt).writes)
        ) and not (loop.ops & {ops.REVERSE, ops.FORWARD})
