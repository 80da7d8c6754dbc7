"""Array privatisation: scratch memory moves into the loop that uses it, if each iteration fills it before reading it.

    t = alloc m                      for i in range(n):
    for i in range(n):         =>      t = alloc m
      fill t; read t                   fill t; read t

The iterations then share nothing through it, so they can be differentiated, vectorised or run one by one.
"""

from __future__ import annotations

from collections import defaultdict

from enzpy.compiler.analysis.coverage import filled_first
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import NONE
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value


def privatise(function: Function) -> Function:
    return function.with_body(_sink(function.body))


def _sink(block: Block) -> Block:
    allocs = {stmt.result: stmt for stmt in block.stmts if stmt.op is ops.ALLOC and stmt.result not in block.results}
    users: dict[Value, list[Stmt]] = defaultdict(list)
    for stmt in block.stmts if allocs else ():
        for pointer in allocs.keys() & stmt.free.keys():
            users[pointer].append(stmt)
    moving: dict[Stmt, list[Stmt]] = defaultdict(list)
    for pointer, alloc in allocs.items():
        match users[pointer]:
            case [loop] if loop.op in ops.LOOPS and pointer not in loop.args and filled_first(alloc, loop.body):
                moving[loop].append(alloc)
    moved = {alloc for group in moving.values() for alloc in group}
    stmts = []
    for stmt in block.stmts:
        if stmt in moving:
            fresh = [alloc.replace(attrs=NONE) for alloc in moving[stmt]]
            stmt = stmt.replace(blocks=(stmt.body.with_stmts([*fresh, *stmt.body.stmts]),))
        if stmt not in moved:
            stmts.append(stmt.map_blocks(_sink))
    return block.with_stmts(stmts)
