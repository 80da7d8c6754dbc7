"""Partial inlining: tests for a recursion's base case before each call, and computes it in place.

Most calls of a tree are leaves. Where `%f` starts by returning 1.0 if its argument is zero:

    %y = call %f, %n   =>   %y = if (eq %n, 0):
                              yield 1.0
                            else:
                              yield (call %f, %n)
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callee
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL

_LARGEST, _MOST_CALLS = 32, 4  # statements in the base case, and places to copy it to


def inline_base_cases(function: Function) -> Function:
    return _Inliner().run(function) if ops.FUNCTION in function.body.ops else function


class _Inliner(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.cases: dict[Value, tuple[Block, Stmt, bool]] = {}  # the body, its test, and which way is the base case

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is ops.FUNCTION and not stmt.attr(Callee).has_inlined_base and (case := _base_case(stmt.body)):
            self.cases[stmt.body.params[0]] = (stmt.body, *case)
            return super().copy(stmt.with_attrs(has_inlined_base=True))
        if stmt.op is not ops.CALL or stmt.args[0] not in self.cases:
            return super().copy(stmt)
        (body, test, truth), b, call = self.cases[stmt.args[0]], self.b, super().copy
        inner, position = Rewriter(b), body.stmts.index(test)
        inner.env = {value: self[value] for value in body.free}
        (condition,) = inner.inline(Block(body.params, body.stmts[:position], test.args), self.values(stmt.args))
        rest = Block((), [test.replace(args=(const(BOOL, truth),)), *body.stmts[position + 1 :]], body.results)

        def recurse() -> Sequence[Value]:
            b.span = stmt.span
            return call(stmt)

        return b.branch(condition if truth else b.not_(condition), lambda: inner.inline(rest), recurse)


def _base_case(body: Block) -> tuple[Stmt, bool] | None:
    impure = [stmt for stmt in body.stmts if not stmt.op.pure and stmt.op is not ops.CHECK]
    if len(impure) != 1 or impure[0].op is not ops.IF or sum(s.op is ops.CALL for s in body.walk()) > _MOST_CALLS:
        return None
    for truth, arm in zip((True, False), impure[0].blocks, strict=True):
        if not any(stmt.blocks and stmt.op is not ops.IF for stmt in arm.walk()) and ops.CALL not in arm.ops:
            return (impure[0], truth) if len(body.stmts) + sum(1 for _ in arm.walk()) <= _LARGEST else None
    return None
