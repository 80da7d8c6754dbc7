"""What the form of a float says of its sign, and of how it comes to be zero."""

from __future__ import annotations

import operator
from collections import defaultdict
from functools import cache, cached_property

from enzpy.compiler.analysis.flow import Flows, edges_of
from enzpy.compiler.analysis.formulas import Formulas, is_square
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal

_COMPARISONS = {ops.LT: operator.lt, ops.LE: operator.le, ops.EQ: operator.eq, ops.NE: operator.ne}


class Radicands:
    def __init__(self, formulas: Formulas) -> None:
        self._formulas, self._active = formulas, formulas.active
        self.is_positive = cache(self._positive)

    def _positive(self, x: Value, strictly: bool, depth: int = 8) -> bool:
        """By its form. Unless `strictly`, it may be zero."""
        stmt, holds = x.source, self.is_positive
        if stmt is None or not depth:
            return not x.serial and (literal(x) > 0 if strictly else literal(x) >= 0)
        if is_square(stmt) or stmt.op in (ops.EXP, ops.ABS, ops.NORM, ops.HYPOT):
            return not strictly or (is_square(stmt) and holds(stmt.args[0], True, depth - 1))
        each = [holds(arg, strictly, depth - 1) for arg in stmt.args if arg.type.is_float]
        if stmt.op is ops.ADD:
            softened = (literal(stmt.args[1]) or 0) > 0 and stmt.args[0] in self._active  # as a variance is
            if softened and self.is_sum_of_squares(stmt.args[0], exactly=False):
                return True
            return any(each) and all(holds(arg, False, depth - 1) for arg in stmt.args)
        return any(each) if stmt.op in ops.MAXIMA else stmt.op in (ops.MUL, ops.SQRT) and all(each)

    def is_tested(self, stmt: Stmt, x: Value) -> bool:
        """Whether the statement is in a branch that is taken only if `x` is not zero."""
        root = x.made_by(ops.SQRT, ops.NORM)
        return any(stmt in arm for y in (x, *(root.args if root else ())) for arm in self._tested.get(y, ()))

    @cached_property
    def _tested(self) -> dict[Value, list[set[Stmt]]]:
        arms = defaultdict(list)
        for stmt in (stmt for stmt in self._formulas.all if stmt.op is ops.IF):
            test = stmt.args[0].made_by(*_COMPARISONS)
            varying = [x for x in test.args if x.serial] if test else []
            if test and len(varying) == 1 and varying[0] in self._active:
                holds_at_zero = _COMPARISONS[test.op](*(literal(x) or 0 for x in test.args))
                arms[varying[0]].append(set(stmt.blocks[holds_at_zero].walk()))
        return arms

    def is_flat(self, radicand: Value, nested: bool) -> bool:
        """Whether it is a multiple of a sum of squares, or of a value that is clamped at zero."""
        while (stmt := self._formulas.makers.get(radicand)) and stmt.op in (ops.MUL, ops.DIV, ops.CAST):
            varying = [x for x in stmt.args[: 1 if stmt.op is ops.DIV else None] if x in self._active]
            if len(varying) != 1:
                break
            radicand = varying[0]
        if stmt and stmt.op in ops.MAXIMA and any(literal(x) == 0 for x in stmt.args):
            return True
        # An outer derivative needs to know that the slope is infinite, as it is in the squares themselves.
        return not nested and self.is_sum_of_squares(radicand, exactly=True)

    def is_sum_of_squares(self, radicand: Value, exactly: bool) -> bool:
        """Unless `exactly`, there may be other terms and weights, which are taken to be positive."""
        formulas = self._formulas
        for node in formulas.upstream([radicand], lambda s: () if is_square(s) else s.args):
            if (stmt := formulas.makers.get(node)) is None:
                sources = formulas.sources(node)
                if not sources or node in self._formulas.inputs or (exactly and not self._only_adds_squares(node)):
                    return False
            elif not is_square(stmt):
                constants = [x for x in stmt.args if x not in self._active]
                scaled = stmt.op in (ops.MUL, ops.DIV) and constants == [stmt.args[1]]
                scaled |= stmt.op is ops.MUL and constants == [stmt.args[0]]
                unsigned = exactly or not all(x.serial for x in constants)
                if not (scaled or stmt.op in (ops.ADD, ops.CAST)):
                    return False
                if unsigned and not all(self.is_positive(x, False) for x in constants):
                    return False
        return True

    def _only_adds_squares(self, node: Value) -> bool:
        """Whether no constant of unknown sign gets into it, as the start of a sum or as an element."""
        if node.type.is_pointer:
            given, stored = self._active.predecessors[node], self._formulas.stored[node]
            allocated = node in self._allocated and all(x is node or x in stored for x in given)
            return allocated and all(x in self._active or self.is_positive(x, False) for x in stored)
        return all(x in self._active or self.is_positive(x, False) for x in self._copied.get(node, ()))

    @cached_property
    def _allocated(self) -> set[Value]:
        made = {self._active.node(stmt.result) for stmt in self._formulas.all if stmt.op is ops.ALLOC}
        return made - set(map(self._active.node, self._formulas.body.free))

    @cached_property
    def _copied(self) -> dict[Value, list[Value]]:
        flows = Flows()
        return edges_of((target, source) for stmt in self._formulas.all for source, target in flows.of(stmt))
