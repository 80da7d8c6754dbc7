"""Tells scratch space from an array that may carry something from one call to the next."""

from __future__ import annotations

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Stmt, Value


def may_carry_state(body: Block, array: Value, aliases: Aliases) -> bool:
    """Of an array that is written: whether it is read, and the first thing done to it is not to fill it."""

    def touches(stmt: Stmt) -> bool:
        return any(array in roots for roots in aliases.effects(stmt))

    if not any(array in aliases.effects(stmt).reads for stmt in body.stmts):
        return False
    stmt, in_loop = next(filter(touches, body.stmts)), False
    while inner := next((nested for block in stmt.blocks for nested in block.stmts if touches(nested)), None):
        stmt, in_loop = inner, in_loop or stmt.op is ops.FOR
    return not (in_loop and stmt.op is ops.STORE and any(index.serial for index in stmt.access.subscripts))
