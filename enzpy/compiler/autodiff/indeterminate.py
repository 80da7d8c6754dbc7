"""Indeterminate forms: keeps a guard from making up a zero at a pole. See Note [Zero times infinity].

A guarded pole takes every zero for a true one. So an op that may be stationary there also sends NaN straight to the
pole, unless a branch or a constant factor between the two has cut the path.

    %r = sqrt %x                 %r = sqrt %x
    %y = cos %r           =>     %0 = cos %r
                                 %1 = eq %x, 0.0
                                 %y = indeterminate %0, %r, %1
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce

from enzpy.compiler.analysis.formulas import CHOICES, PRODUCTS
from enzpy.compiler.analysis.singularities import Cone, Cusp, singular_operand
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import FALSE, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter


def mark_indeterminate(function: Function, contexts: Sequence[Context]) -> Function:
    marker = _Marker()
    for context in contexts:
        found, body = context.singularities, context.body
        marker.everywhere.update(body.params, body.free, *(stmt.results for stmt in body.stmts if found.cones))
        for cone in found.cones:
            for stmt in (*cone.stationary, *cone.beyond, *cone.leaving):
                marker.cones[stmt].append(cone)
        for cusp in found.cusps:
            marker.cusps[cusp.root].append(cusp)
    return marker.run(function) if marker.cones or marker.cusps else function


class _Marker(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.cones: dict[Stmt, list[Cone]] = defaultdict(list)
        self.cusps: dict[Stmt, list[Cusp]] = defaultdict(list)
        self.everywhere: set[Value] = set()  # the values that no loop or branch hides

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b, results = self.b, super().copy(stmt)
        for cone in self.cones.get(stmt, ()):
            self.bind(stmt.results, results)  # it may be the apex
            makers = {inner.result: inner for inner in cone.inner}
            at_pole = self.at_root if cone.finite else self.at_infinity
            met = at_pole(cone.pole, cone.apex)
            reached = met if cone.beyond or stmt is cone.pole else self.reaches(stmt, makers, {cone.apex: met})
            if cone.leaving:  # its adjoint will be zero
                weight = b.select(reached, const(stmt.result.type, math.nan), 1.0)
                results = (b.emit(ops.SCALE_SLOPE, *results, weight),)
                continue
            # A power of zero is flat in its exponent.
            of_base = cone.pole.op is ops.POW and cone.apex is cone.pole.result
            target = cone.pole.args[0] if of_base else cone.apex
            results = (b.emit(ops.INDETERMINATE, *results, self[target], reached),)
        for cusp in self.cusps.get(stmt, ()):
            makers = {inner.result: inner for inner in cusp.inner}
            reached = self.reaches(stmt, makers, {cusp.turning.result: self.at_root(stmt, stmt.result)})
            for point in self.values(x for x in dict.fromkeys(cusp.turning.args) if x.serial):
                results = (b.emit(ops.INDETERMINATE, *results, point, b.and_(reached, b.eq(point, 0.0))),)
        return results

    def at_infinity(self, pole: Stmt, apex: Value) -> Value:
        b, infinite = self.b, self.b.eq(self.b.emit(ops.ABS, self[apex]), math.inf)
        if apex is not pole.result:
            return infinite
        reach = 0.0 if pole.op in (ops.DIV, ops.POW) else 1.0
        return b.and_(infinite, b.le(b.emit(ops.ABS, self[singular_operand(pole)]), reach))

    def at_root(self, pole: Stmt, apex: Value) -> Value:
        b, op = self.b, pole.op
        if apex is not pole.result:  # only its value was kept
            met = b.eq(b.emit(ops.ABS, self[apex]), math.pi / 2 if op is ops.ASIN else 0.0)
        elif op in (ops.ASIN, ops.ACOS, ops.ACOSH):
            met = b.eq(b.emit(ops.ABS, self[pole.args[0]]), 1.0)
        else:
            met = b.eq(self[pole.args[0]], 0.0)
        if op is ops.POW and (apex is pole.result or pole.args[1] in self.everywhere):
            exponent = self[pole.args[1]]
            return b.and_(met, b.and_(b.lt(0.0, exponent), b.lt(exponent, 1.0)))
        return met

    def reaches(self, stmt: Stmt, makers: dict[Value, Stmt], known: dict[Value, Value]) -> Value:
        """Whether the pole is met, and its infinite slope gets to an operand of the statement."""
        b = self.b
        paths: list[Value] = [FALSE]
        for position, x in enumerate(stmt.args):
            if x in makers and x not in known:
                known[x] = self.reaches(makers[x], makers, known)
            if x not in known:
                continue
            path = known[x]
            if stmt.op is ops.SELECT:
                path = b.and_(path, self[stmt.args[0]] if position == 1 else b.not_(self[stmt.args[0]]))
            elif stmt.op in CHOICES:
                path = b.and_(path, b.eq(self[x], self[stmt.result]))
            elif stmt.op is ops.STRONG_MUL and stmt.result not in makers:  # an inner derivative found its zero true
                path = b.and_(path, b.ne(self[stmt.args[0]], 0.0))
            elif stmt.op in PRODUCTS and stmt.result in makers:
                path = b.and_(path, b.ne(self[stmt.args[1 - position]], 0.0))
            paths.append(path)
        return reduce(b.or_, paths)
