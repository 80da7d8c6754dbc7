"""Type promotion: holds in float64 a float32 array that a kernel made for itself.

A twin would have to be laid out as the array is, so the array itself changes type:

    %t = alloc *f32 %n           %t = alloc *f64 %n
    accumulate %t[%k], %v   =>   accumulate %t[%k], (cast f64 %v)
    %y = load %t[%k]             %y = cast f32 (load %t[%k])
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64, pointer


def widen_workspaces(function: Function, arrays: Set[Value]) -> Function:
    """Widen those of the arrays that are only ever indexed."""
    wanted = set(arrays)
    for stmt in function.body.walk() if wanted else ():
        indexes = stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.OFFSET)
        yielded = (result for block in stmt.blocks for result in block.results)
        wanted.difference_update(map(base_of, (*stmt.args[indexes:], *yielded)))
    return _Retyper(wanted).run(function) if wanted else function


class _Retyper(Rewriter):
    def __init__(self, arrays: Set[Value]) -> None:
        super().__init__()
        self.arrays = arrays

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt.op is ops.ALLOC and stmt.result in self.arrays:
            return super().copy(stmt.replace(results=(Value(pointer(F64)),)))
        if not stmt.args or base_of(stmt.args[0]) not in self.arrays:
            return super().copy(stmt)
        if stmt.op is ops.OFFSET:
            return [b.offset(*self.values(stmt.args))]
        if stmt.op is ops.LOAD:
            return [b.cast(b.load(self.access(stmt)), F32)]
        return b.add_stmt(stmt.op, [*self.access(stmt).args, b.cast(self[stmt.args[-1]], F64)], attrs=stmt.attrs)
