"""Finds the values of a kernel that all the threads of a block agree on."""

from __future__ import annotations

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import is_collective
from enzpy.compiler.ir.nodes import Block, Stmt, Value


def control_of(stmt: Stmt) -> tuple[Value, ...]:
    """What decides whether, or how often, its blocks run."""
    return (*stmt.args[:1], *stmt.body.params[1 : 1 + (stmt.op is ops.WHILE)])


def varying_values(threads: Stmt, aliases: Aliases) -> set[Value]:
    """The values that may differ between the iterations of a loop over threads, or are left to each to compute."""
    varying, size = {threads.body.params[0]}, 0
    common_loads = _steering_loads(threads, aliases)

    def visit(block: Block, masked: bool) -> None:
        for stmt in block.stmts:
            if (stmt.op.pure or (stmt in common_loads and not masked)) and varying.isdisjoint(stmt.args):
                continue
            if not (stmt.blocks and is_collective(stmt)):
                varying.update(stmt.results)
                continue
            ragged = not varying.isdisjoint(control_of(stmt))
            for nested in stmt.blocks:
                visit(nested, masked or ragged)
            if stmt.op is ops.IF:
                groups = zip(stmt.results, *(arm.results for arm in stmt.blocks), strict=True)
                varying.update(group[0] for group in groups if ragged or not varying.isdisjoint(group))
            elif stmt.op in ops.LOOPS:
                for group in zip(stmt.results, stmt.body.params[1:], stmt.args[1:], stmt.body.results, strict=True):
                    varying.update(group[:2] if ragged or not varying.isdisjoint(group) else ())

    while size != (size := len(varying)):
        visit(threads.body, False)
    return varying


def _steering_loads(threads: Stmt, aliases: Aliases) -> set[Stmt]:
    """The loads of constant integers that decide how the threads come to their barriers."""
    stmts, written = list(threads.walk()), aliases.effects(threads).writes
    sources = {stmt.result: stmt.args for stmt in stmts if stmt.op.pure or stmt.op is ops.LOAD}
    steering = reachable((stmt.args[0] for stmt in stmts if stmt.blocks and stmt.args and is_collective(stmt)), sources)
    return {
        stmt
        for stmt in stmts
        if stmt.op is ops.LOAD and stmt.result in steering and not stmt.result.type.is_float
        if written.isdisjoint(aliases.roots(stmt.args[0]))
    }
