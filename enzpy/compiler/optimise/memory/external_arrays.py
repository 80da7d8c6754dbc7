"""Copy insertion: copies each array that an external returns, as Python keeps it only until that call is next made.

Earlier passes take it for new memory, which they may tape or read after a recursive call.

    %z, %n = callback external     =>     %0, %n = callback external
                                          %z = alloc %n
                                          for %i in range(%n): ...
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.checks.snapshots import copy_memory
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback
from enzpy.compiler.ir.nodes import ZERO, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


def copy_external_arrays(function: Function) -> Function:
    found = ops.CALLBACK in function.body.ops and any(map(_arrays, function.body.walk()))
    return _Copier().run(function) if found else function


def _arrays(stmt: Stmt) -> Sequence[tuple[int, int]]:
    return stmt.attr(Callback).arrays if stmt.op is ops.CALLBACK else ()


class _Copier(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        results = list(super().copy(stmt))
        for position, ndim in _arrays(stmt):
            first, *shape = results[position : position + 1 + ndim]
            results[position] = copy_memory(self.b, first, ZERO, self.b.product(shape))
        return results
