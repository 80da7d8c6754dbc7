"""Lowers the ops on whole matrices to calls of their routines."""

from __future__ import annotations

from enzpy.compiler.backend.lowering import Lowering
from enzpy.compiler.ir.attributes import Multiplication, Routine
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Stmt

PREFIX = "enzpy_matrix_"
NO_MEMORY = -1  # what a routine returns in place of its status


def call_routine(lowering: Lowering, stmt: Stmt) -> str:
    """A routine takes the frame, the statement's operands and its flags. Returns whether it had enough memory."""
    flags: tuple[bool, ...]
    if stmt.op is MATMUL:
        product = stmt.attr(Multiplication).product
        name, flags = f"matmul_{stmt.args[0].type.pointee.name}", (product.negated, *product.absorbing)
        flags += (stmt.attr(Multiplication).overwrites,)
    else:
        name, flags = stmt.attr(Routine).function.name, stmt.attr(Routine).options
    args = ("ptr", "%frame"), *map(lowering.typed, stmt.args), *(("i1", str(flag).lower()) for flag in flags)
    status = lowering.code.call("i64", PREFIX + name, *args, attributes="nounwind")
    lowering.names.update(dict.fromkeys(stmt.results, status))
    return lowering.code.let(f"icmp ne i64 {status}, {NO_MEMORY}")
