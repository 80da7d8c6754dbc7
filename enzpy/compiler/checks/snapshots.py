"""Copy elision: decides which of the copies that the front end has asked for are needed.

A `snapshot` becomes a copy only if it or its original is written afterwards. Otherwise it is the original:

    %y = snapshot %x, 0, %n   =>   %0 = load %x[%i]
    %0 = load %y[%i]
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, Access, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


def resolve_snapshots(function: Function) -> Function:
    """Copy an array only if the copy or the original is changed afterwards."""
    return _Snapshots(function).run(function) if ops.SNAPSHOT in function.body.ops else function


def copy_memory(b: Builder, pointer: Value, lowest: Value, elements: Value) -> Value:
    copy = b.alloc(pointer.type.pointee, elements, name=pointer.name)
    b.nest(
        [elements], lambda i: b.store(Access(copy, i, (ONE,)), b.load(Access(pointer, (b.add(i[0], lowest),), (ONE,))))
    )
    return b.offset(copy, b.emit(ops.NEG, lowest))


class _Snapshots(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.overwrites = Overwrites(function.body, self.aliases, lasting=True)
        self.written = frozenset().union(*(self.aliases.effects(stmt).writes for stmt in function.body.stmts))
        # An inner derivative replays these loops in their own arrays, before the rules of an outer one have run.
        regions = (stmt for stmt in function.body.walk() if stmt.op in ops.REGIONS and ops.CUSTOM in stmt.ops)
        inner = (stmt for region in regions for stmt in region.body.walk() if stmt.op is ops.REVERSE)
        loops = (stmt for region in inner for stmt in region.walk() if stmt.op is ops.FOR and stmt.loop.checkpoint)
        self.replayed = frozenset().union(*(self.aliases.effects(loop).writes for loop in loops))

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.SNAPSHOT:
            return super().copy(stmt)
        original, _, _, *destination = stmt.args
        if destination:
            needed = self.aliases.may_alias(original, *destination)
        else:
            needed = stmt.result in self.written or self.overwrites.changes_after(stmt, original)
            needed = needed or not self.replayed.isdisjoint(self.aliases.roots(original))
        return (copy_memory(self.b, *self.values(stmt.args[:3])) if needed else self[original],)
