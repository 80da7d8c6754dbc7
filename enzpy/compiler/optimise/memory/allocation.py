"""Allocation hoisting: reuses one buffer for all the iterations of a loop.

It applies to an array that does not outlive its iteration, and whose size is loop-invariant but not a literal:

    for %i in range(%n):        %t = alloc *f64 (select (lt 0, %n), %m, 0)
      %t = alloc *f64 %m   =>   for %i in range(%n):
      ...                         ...
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.nodes import ONE, Access, Block, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter


def hoist_allocations(function: Function) -> Function:
    return _AllocationHoister(function).run(function)


def fill_with_zeros(b: Builder, pointer: Value, elements: Value) -> None:
    b.nest([elements], lambda i: b.store(Access(pointer, i, (ONE,)), zero(pointer.type.pointee.loaded)))


class _AllocationHoister(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.counts: dict[Scope, Value] = {}  # of the enclosing serial loops
        self.reusable: set[Value] = set()

    def open_like(self, stmt: Stmt, params: Sequence[Value]) -> Scope:
        scope = super().open_like(stmt, params)
        if stmt.op in ops.LOOPS and stmt.is_plain:
            self.counts[scope] = self[stmt.args[0]]
        return scope

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        if self.b.scope in self.counts and any(stmt.op is ops.ALLOC for stmt in block.stmts):
            own = {stmt.result for stmt in block.stmts if stmt.op is ops.ALLOC}
            self.reusable |= own & self.aliases.private_to(block)
        return super().inline(block, args)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.ALLOC or stmt.result not in self.reusable or not self[stmt.args[0]].serial:
            return super().copy(stmt)
        b, size = self.b, self[stmt.args[0]]
        home, counts = b.scope, []
        while home.kind is Kind.LOOP and home in self.counts and b.home(size).depth < home.depth:
            assert home.parent is not None
            counts.append(self.counts[home])
            home = home.parent
        if not counts:
            return super().copy(stmt)
        with b.outside(home):
            wanted = b.max(size, 0)
            for count in counts:
                if b.home(count).depth <= home.depth:
                    wanted = b.select(b.lt(0, count), wanted, 0)
            buffer = b.alloc(stmt.result.type.pointee, wanted)
        if stmt.allocation.zeroed:
            fill_with_zeros(b, buffer, size)
        return (buffer,)
