"""Whether LLVM's loop passes could still improve a function. They take a third of its time to compile one.

They find nothing where each innermost loop is vectorised or seldom run, and has no invariant part left in it.
"""

from __future__ import annotations

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, Block, Function, Stmt, zero

_LONGEST_FINISHED = 150  # statements in a loop


def needs_loop_passes(function: Function) -> bool:
    present = function.body.ops
    # LLVM keeps the top of a stack in a register, and makes one call for a sine and a cosine.
    if ops.FUNCTION in present or ops.PUSH in present or {ops.SIN, ops.COS} <= present:
        return True
    return not _is_finished(function.body, in_lanes=False)


def fills_with_zeros(loop: Stmt) -> bool:
    """Whether it is a `memset`."""
    if loop.op is not ops.FOR or loop.results or [stmt.op for stmt in loop.body.stmts] != [ops.STORE]:
        return False
    store, counter = loop.body.stmts[0], loop.body.params[0]
    dense = store.access.subscripts[-1:] == (counter,) and store.access.strides[-1] is ONE
    return dense and store.args.count(counter) == 1 and store.args[-1] is zero(store.args[-1].type)


def _is_finished(block: Block, in_lanes: bool) -> bool:
    has_vector_loop = any(stmt.loop.lanes for stmt in block.stmts)
    for stmt in block.stmts:
        vectorised = in_lanes or bool(stmt.loop.lanes)
        seldom = stmt.loop.cold and not has_vector_loop  # or it is a peeled end of that one, and runs as often
        if stmt.op not in ops.LOOPS or not stmt.body.ops.isdisjoint(ops.LOOPS):
            if not all(_is_finished(nested, vectorised) for nested in stmt.blocks):
                return False
        elif not (seldom or fills_with_zeros(stmt)) and (not vectorised or _can_be_improved(stmt)):
            return False
    return True


def _can_be_improved(loop: Stmt) -> bool:
    """By unrolling it, unswitching it, keeping an element in a register, or sharing what its gathers repeat."""
    inside, stmts = defined_inside(loop), list(loop.body.walk())
    operands = (
        stmt.args if stmt.op is ops.IF else stmt.access.args
        for stmt in stmts
        if stmt.op is ops.IF or stmt.op.data_operands is not None
    )
    return not loop.args[0].serial or len(stmts) > _LONGEST_FINISHED or any(map(inside.isdisjoint, operands))
