"""Intrinsic lowering: expands the ops that exist only for their derivatives, once no derivative is left to take.

Some become their first operand, and the others ordinary arithmetic:

    %2 = stop_gradient %1
    %4 = with_slope %2, %3       =>
    %5 = python_max %0, %4            %3 = lt %0, %1
                                      %5 = select %3, %1, %0
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_BRANCH
from enzpy.compiler.ir.nodes import Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64

_IDENTITIES = (ops.STOP, ops.WITH_SLOPE, ops.INDETERMINATE, ops.LIMIT, ops.SCALE_SLOPE)
_LOWERED = frozenset((*_IDENTITIES, ops.PYTHON_MIN, ops.PYTHON_MAX, ops.TANH_SLOPE))
# From this slope down, 1 - tanh(x)**2 has lost over four digits of a float64, or over one and a half of a float32.
_TAIL = {F64: 1e-4, F32: 3e-2}


def drop_slopes(function: Function) -> Function:
    return _Lowering().run(function) if _LOWERED & function.body.ops else function


class _Lowering(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op in _IDENTITIES:
            return self.values(stmt.args[:1])
        if stmt.op in (ops.PYTHON_MIN, ops.PYTHON_MAX):
            b, (x, y) = self.b, self.values(stmt.args)
            return (b.select(b.lt(y, x) if stmt.op is ops.PYTHON_MIN else b.lt(x, y), y, x),)
        if stmt.op is ops.TANH_SLOPE:
            return self.tanh_slope(*self.values(stmt.args))
        return super().copy(stmt)

    def tanh_slope(self, x: Value, tanh: Value) -> Sequence[Value]:
        b = self.b
        with b.contracting():
            quick = b.sub(1.0, b.mul(tanh, tanh))
        in_tail = b.lt(quick, _TAIL[x.type])

        def from_decay() -> list[Value]:
            decay = b.emit(ops.EXP, b.mul(b.emit(ops.ABS, x), -2.0))
            factor = b.add(b.emit(ops.ABS, tanh), 1.0)  # 2 / (1 + decay)
            return [b.mul(decay, b.mul(factor, factor))]

        return b.branch(in_tail, from_decay, lambda: [quick], COLD_BRANCH)
