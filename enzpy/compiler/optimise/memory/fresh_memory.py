"""Zero-fill elimination and dead store elimination for temporary arrays.

Stores that nothing reads afterwards are dropped. An array need not be zeroed if its first loop adds once to each
element:

    %t = alloc zeroed *f64 %n        %t = alloc *f64 %n
    for %i in range(%n):        =>   for %i in range(%n):
      accumulate %t[%i], %v            store %t[%i], %v
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from enzpy.compiler.analysis.accesses import distance
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.coverage import fills
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value


def trim_fresh_memory(function: Function) -> Function:
    if ops.ALLOC not in function.body.ops:
        return function
    changes: dict[Stmt, Stmt | None] = dict.fromkeys(_unread_stores(function))
    blocks = [function.body, *(block for stmt in function.body.walk() for block in stmt.blocks)]
    yielded = {result for block in blocks for result in block.results}
    for block in blocks:
        allocs = {stmt.result: stmt for stmt in block.stmts if stmt.op is ops.ALLOC and stmt.result not in yielded}
        users: dict[Value, list[Stmt]] = defaultdict(list)
        for stmt in block.stmts if allocs else ():
            for pointer in allocs.keys() & stmt.free.keys():
                users[pointer].append(stmt)
        for pointer, stmts in users.items():
            uses = [[nested for nested in stmt.walk() if pointer in nested.args] for stmt in stmts]
            if all(_only_touches(use, pointer) for group in uses for use in group):
                changes = _first_pass(allocs[pointer], stmts[0], uses[0]) | changes
    return function.with_body(_changed(function.body, changes)) if changes else function


def _only_touches(stmt: Stmt, pointer: Value) -> bool:
    """Whether the statement creates no alias of the memory."""
    if stmt.op.data_operands is not None:
        return pointer not in stmt.args[1:]
    return (
        not stmt.blocks
        and not stmt.results
        and (stmt.op.reads or stmt.op.writes)
        and stmt.op not in (ops.PUSH, ops.EXPORT, ops.SUSPEND)
    )


def _changed(block: Block, changes: Mapping[Stmt, Stmt | None]) -> Block:
    kept = (changes.get(stmt, stmt) for stmt in block.stmts)
    return block.with_stmts([stmt.map_blocks(lambda inner: _changed(inner, changes)) for stmt in kept if stmt])


def _loops_around(outer: Stmt, uses: Sequence[Stmt]) -> list[Stmt] | None:
    """The nest that holds the uses, if they are of one element in one block, which no other iteration touches."""
    if any(use.op.data_operands is None or not use.is_plain or use.access != uses[0].access for use in uses):
        return None
    loops, stmt = [], outer
    while stmt is not uses[0]:
        inner = next((s for s in stmt.body.stmts if uses[0].args[0] in s.free), None) if stmt.op is ops.FOR else None
        if inner is None or distance(uses[0].access, uses[0].access, stmt, defined_inside(stmt)) != 0:
            return None
        loops.append(stmt)
        stmt = inner
    return loops if len(uses) == 1 or (loops and set(uses) <= set(loops[-1].body.stmts)) else None


def _first_pass(alloc: Stmt, user: Stmt, uses: Sequence[Stmt]) -> dict[Stmt, Stmt | None]:
    first = uses[0]
    if not alloc.allocation.zeroed or not first.op.writes or _loops_around(user, uses) is None:
        return {}
    changes: dict[Stmt, Stmt | None] = {first: first.replace(op=ops.STORE)}
    (stored,) = _changed(Block((), (user,), ()), changes).stmts
    if first.op is ops.ATOMIC or not fills(stored, alloc, first.access.strides):
        return {}
    return changes | {alloc: alloc.with_attrs(zeroed=False)}


def _unread_stores(function: Function) -> list[Stmt]:
    aliases = Aliases(function)
    # A table has an access for each entry, too many to compare in pairs.
    own = frozenset(x for x, maker in aliases.makers.items() if maker.op is ops.ALLOC and not maker.allocation.table)
    own -= aliases.roots_of(function.body.results)
    stores = [stmt for stmt in function.body.walk() if stmt.op is ops.STORE and aliases.roots(stmt.args[0]) <= own]
    reads = Overwrites(function.body, aliases, of_reads=True)
    return [store for store in stores if not reads.changes_after(store, store.args[0])]
