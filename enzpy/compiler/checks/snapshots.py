"""Decides which of the copies that the front end has asked for are needed."""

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

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.SNAPSHOT:
            return super().copy(stmt)
        original, _, _, *destination = stmt.args
        if destination:
            needed = self.aliases.may_alias(original, *destination)
        else:
            needed = stmt.result in self.written or self.overwrites.changes_after(stmt, original)
        return (copy_memory(self.b, *self.values(stmt.args[:3])) if needed else self[original],)
