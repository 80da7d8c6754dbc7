"""Inlining: puts the body of a function in the place of its calls.

%f = function(%self, %x):
  return mul %x, %x          =>     %y = mul %a, %a
%y = call %f, %a
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import Functions, is_shared
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.errors import Span


def inline(function: Function, chosen: Callable[[Stmt], bool], calls: Collection[Stmt] = ()) -> Function:
    """All the calls of the chosen functions, and some `calls` of others. None may be recursive."""
    functions = Functions(function.body)
    gone = set(filter(chosen, functions.values()))
    return _Inliner(functions, gone, calls).run(function) if gone or calls else function


def inline_shared(function: Function) -> Function:
    return inline(function, is_shared)


def relocation(callee: Stmt, call: Span | None) -> Callable[[Span | None], Span | None]:
    """The spans in a function lead back to its first call. This makes them lead to another."""

    @cache
    def relocated(span: Span | None) -> Span | None:
        return call if span == callee.span else span and span._replace(caller=relocated(span.caller))

    return relocated


class _Inliner(Rewriter):
    def __init__(self, functions: Functions, gone: set[Stmt], calls: Collection[Stmt]) -> None:
        super().__init__()
        self.functions, self.gone, self.calls = functions, gone, calls

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is ops.FUNCTION and self.functions[stmt.result] in self.gone:
            return stmt.results
        callee = self.functions[stmt.args[0]] if stmt.op is ops.CALL else None
        if callee is None or not (callee in self.gone or stmt in self.calls):
            return super().copy(stmt)
        relocated = relocation(callee, stmt.span)

        def moved(block: Block) -> Block:
            return block.with_stmts([s.replace(span=relocated(s.span)).map_blocks(moved) for s in block.stmts])

        return self.inline(moved(callee.body), self.values(stmt.args))
