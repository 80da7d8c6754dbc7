"""Functions and calls.

    %power = function(%self, %x, %n):
      %y = if %n > 0: mul %x, (call %self, %x, %n - 1), else: 1.0
      return %y
    %cube = call %power, %a, 3

A `function` statement runs nothing. Its result names the function in the code that follows, and its first parameter
does within its own body, so recursion is just a call. Only a `call` takes such a value, as its first operand.

A function may use the values around it if it is called from outside just once, before any other impure statement.
A `shared` one is called from many places, so it takes all memory and all that has a derivative as
arguments, and any array that it returns is new.
"""

from __future__ import annotations

from collections.abc import Iterator

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callee
from enzpy.compiler.ir.nodes import Block, Op, Stmt, Value
from enzpy.compiler.ir.types import CODE


def is_recursive(function: Stmt) -> bool:
    return any(function.body.params[0] in stmt.free for stmt in function.body.stmts)


def is_shared(stmt: Stmt) -> bool:
    return isinstance(stmt.attrs, Callee) and stmt.attrs.shared


def called_outside(stmt: Stmt) -> list[Value]:
    """The functions that it calls and does not define itself."""
    return [value for value in stmt.free if value.type is CODE] if ops.CALL in stmt.ops else []


class Functions(dict[Value, Stmt]):
    """Those that a block defines, under both of their names."""

    def __init__(self, block: Block) -> None:
        for stmt in block.walk() if ops.FUNCTION in block.ops else ():
            if stmt.op is ops.FUNCTION:
                self[stmt.result] = self[stmt.body.params[0]] = stmt

    def reached_from(self, stmt: Stmt) -> Iterator[Stmt]:
        """The functions outside the statement that may run while it does."""
        seen, pending = set(), called_outside(stmt)
        while pending:
            if (function := self.get(pending.pop())) and function not in seen:
                seen.add(function)
                pending += called_outside(function)
                yield function

    def ops_of(self, stmt: Stmt) -> frozenset[Op]:
        """Its own ops, and those of all that it calls."""
        return stmt.ops.union(*(function.ops for function in self.reached_from(stmt)))
