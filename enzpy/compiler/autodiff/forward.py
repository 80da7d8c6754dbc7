"""Forward mode: each active value has its tangents beside it.

A load or store of an active array is repeated on its shadow:

    %v = load %x[%i]   =>   %v = load %x[%i];  %d_v = load %d_x[%i]
    %y = sin %v             %y = sin %v;  %d_y = mul %d_v, (cos %v)
"""

from __future__ import annotations

from functools import reduce

from enzpy.compiler.autodiff.companions import Companions
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.autodiff.matrices import differentiate
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import Stmt, Value, const, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL


def forward(context: Context, outer: Rewriter) -> list[Value]:
    tangents = _Tangents(context, outer)
    results = tangents.enter()
    outputs = context.body.results[: context.region.outputs]
    return [*results, *(tangents.get((output, lane)) for output in outputs for lane in context.lanes)]


class _Tangents(Companions):
    def has_companion(self, value: Value) -> bool:
        return value in self.context.active

    def copies_elements_of(self, pointer: Value) -> bool:
        return True

    def accompany(self, stmt: Stmt) -> None:
        b, context = self.b, self.context
        if stmt.op.pure and stmt.result.type.is_float:
            if stmt.result in context.active:
                self.apply_chain_rule(stmt)
        elif stmt.op is ops.ACCUMULATE:
            if stmt.args[0] in context.active and stmt.args[-1] in context.active:
                for lane in context.lanes:
                    access = self.access(stmt).through(self.get((stmt.args[0], lane)))
                    b.add_stmt(stmt.op, (*access.args, self.get((stmt.args[-1], lane))), attrs=stmt.attrs)
        elif stmt.op in MATRIX_OPS:
            differentiate(b, context, stmt, self.get)
        elif stmt.op in (ops.CALLBACK, ops.ATOMIC):
            context.refuse_opaque(stmt)
        else:
            super().accompany(stmt)

    def apply_chain_rule(self, stmt: Stmt) -> None:
        b, context, result = self.b, self.context, stmt.result
        with b.contracting():
            factors = list(context.chain_rule(b, stmt, self.__getitem__))
            for lane in context.lanes:
                if stmt.op is ops.SELECT:
                    total = b.select(self[stmt.args[0]], *(self.get((case, lane)) for case in stmt.args[1:]))
                else:
                    total = reduce(b.add, (b.cast(scaled(self.get((x, lane))), result.type) for x, scaled in factors))
                self.put([(result, lane)], [total])

    def through_rule(self, stmt: Stmt) -> None:
        context = self.context
        results = self.primal_only().inline(stmt.body, self.values(stmt.args))
        self.bind(stmt.results, results)
        outputs = stmt.results[: stmt.attr(Rule).outputs]
        if not any(output in context.active for output in outputs):
            return
        wanted = [const(BOOL, arg in context.active) for arg in stmt.args]
        wanted.append(const(BOOL, context.has_true_zeros(stmt)))
        for lane in context.lanes:
            tangents = [self.get((arg, lane)) if arg in context.active else zero(arg.type) for arg in stmt.args]
            derived = self.primal_only().inline(stmt.blocks[1], [*results, *wanted, *tangents])
            self.put([(output, lane) for output in outputs], derived)
