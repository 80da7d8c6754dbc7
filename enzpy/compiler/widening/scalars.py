"""Accumulator widening: a long float32 sum that a loop or a recursion carries is kept in float64, and rounded once.

    %s.1 = for %i in range(%n) carry(%s = 0.0f):        %w.1 = for %i in range(%n) carry(%w = 0.0):
      yield add %s, %term                         =>      yield add %w, (cast %term)
                                                        %s.1 = cast %w.1

Only sums that may round differently (`contract`) are changed, as a derivative's may. A short inner loop still adds in
float32, starting from zero. `arrays.py` does the same for sums in memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from enzpy.compiler.analysis.flow import Flows, defined_inside, edges_of, reachable
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import CONTRACT
from enzpy.compiler.ir.calls import Functions
from enzpy.compiler.ir.launches import is_launch, is_phase
from enzpy.compiler.ir.maps import FEW_TERMS
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code
from enzpy.compiler.widening.repeats import FEW_TERMS_IN_A_BLOCK

_CALLS = (ops.FUNCTION, ops.CALL)


def widen_sums(function: Function) -> Function:
    stmts = list(function.body.walk())
    carriers = [stmt for stmt in stmts if (stmt.op in ops.LOOPS or stmt.op in _CALLS) and _carried(stmt)]
    if not carriers:
        return function
    widener = _Widener(function)
    for members in _sums(stmts, carriers):
        widener.plan(members, [stmt for stmt in carriers if not members.isdisjoint(_carried(stmt))])
    return drop_dead_code(widener.run(function)) if widener.wanted else function


def _carried(stmt: Stmt) -> list[Value]:
    params = (param for block in stmt.blocks for param in block.params)
    return [x for x in (*params, *(stmt.results if stmt.op is ops.CALL else ())) if x.type is F32]


def _sums(stmts: Sequence[Stmt], carriers: Sequence[Stmt]) -> Iterator[set[Value]]:
    """The cycles of the data flow on which values are only passed on and added to."""
    flows = Flows()
    pairs = [pair for s in stmts for pair in (((x, s.result) for x in s.args) if s.op.pure else flows.of(s))]
    forward, backward, seen = edges_of(pairs), edges_of((end, start) for start, end in pairs), set[Value]()
    for start in (x for stmt in carriers for x in _carried(stmt)):
        if start not in seen and start in (after := reachable(forward.get(start, ()), forward)):
            members = reachable([start], {x: [y for y in backward[x] if y in after] for x in after})
            seen |= members
            steps = [x.source for x in members if x.source and x.source.op is not ops.SELECT]
            adds = all(s.op is ops.ADD or (s.op is ops.SUB and s.args[1] not in members) for s in steps)
            if adds and any(step.attrs is CONTRACT for step in steps):
                yield members


class _Widener(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.reductions, self.on_device = Reductions(function.body), function.on_device
        launches = (stmt for stmt in function.body.walk() if self.on_device and is_launch(stmt))
        self.in_kernels = {stmt for launch in launches for stmt in launch.body.walk()}
        self.wanted: set[Value] = set()  # the old values that are to be float64
        self.restarted: set[Value] = set()  # the parameters of short loops, which start from zero
        self.wide: dict[Value, Value] = {}
        self.functions = Functions(function.body)

    def plan(self, members: set[Value], carriers: Sequence[Stmt]) -> None:
        """`carriers` are in program order, so an outer loop comes first."""
        own = set(carriers)

        def terms(stmt: Stmt) -> float:
            inner = max((terms(nested) for block in stmt.blocks for nested in block.stmts), default=1)
            if stmt not in own or (self.on_device and is_phase(stmt)):  # threads add up in a tree
                return inner
            return inner * stmt.args[0].high if stmt.op in ops.LOOPS else math.inf

        for stmt in carriers:
            params = [x for x in _carried(stmt) if x in members]
            if params and terms(stmt) <= (FEW_TERMS_IN_A_BLOCK if stmt in self.in_kernels else FEW_TERMS):
                if members <= (inside := defined_inside(stmt)):
                    return
                if len(params) == 1 and self.reductions.is_sum(stmt, stmt.body.params.index(params[0]) - 1):
                    self.restarted.add(params[0])
                    members = members - inside
        self.wanted |= members

    def widened(self, value: Value) -> Value:
        return self.wide.get(value) or self.b.cast(self[value], F64)

    def passed(self, values: Sequence[Value], wide: Sequence[bool]) -> list[Value]:
        return [self.widened(x) if flag else self[x] for x, flag in zip(values, wide, strict=True)]

    def narrowed(self, old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
        """What stands for the old values in any use but the sum itself."""
        self.wide.update((x, y) for x, y in zip(old, new, strict=True) if y.type is not x.type)
        return [y if y.type is x.type else self.b.cast(y, x.type) for x, y in zip(old, new, strict=True)]

    def flags(self, values: Sequence[Value]) -> list[bool]:
        return [x in self.wanted for x in values]

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op in _CALLS:
            return self.call(stmt)
        if stmt.op in ops.LOOPS:
            return self.loop(stmt)
        if self.wanted.isdisjoint(stmt.results):
            return super().copy(stmt)
        if stmt.op is ops.IF:
            wide, (then, otherwise) = self.flags(stmt.results), stmt.blocks
            results = self.branch(stmt, lambda: self.through(then, (), wide), lambda: self.through(otherwise, (), wide))
            return self.narrowed(stmt.results, results)
        operands = self.passed(stmt.args, [x.type is F32 for x in stmt.args])
        with self.b.contracting():
            return self.narrowed(stmt.results, [self.b.emit(stmt.op, *operands)])

    def through(self, block: Block, args: Sequence[Value], wide: Sequence[bool]) -> list[Value]:
        self.inline(block, self.narrowed(block.params, args))
        return self.passed(block.results, wide)

    def nested(self, stmt: Stmt, takes: Sequence[bool], gives: Sequence[bool]) -> Block:
        scope = self.open_like(stmt, _like(stmt.body.params[stmt.op in ops.LOOPS :], takes))
        with self.b.inside(scope):
            block = scope.block(self.through(stmt.body, scope.params, gives))
        self.b.span = stmt.span
        return block

    def loop(self, stmt: Stmt) -> list[Value]:
        b, carried = self.b, stmt.body.params[1:]
        wide, fresh = self.flags(carried), [k for k, x in enumerate(carried) if x in self.restarted]
        initial = [zero(F32) if k in fresh else x for k, x in enumerate(self.passed(stmt.args[1:], wide))]
        args, body = [self[stmt.args[0]], *initial], self.nested(stmt, wide, wide)
        results = list(b.add_stmt(stmt.op, args, _like(stmt.results, wide), [body], stmt.attrs))
        with b.contracting():
            for k in fresh:
                results[k] = b.add(self.widened(stmt.args[1 + k]), b.cast(results[k], F64))
        return self.narrowed(stmt.results, results)

    def call(self, stmt: Stmt) -> list[Value]:
        body = (stmt if stmt.blocks else self.functions[stmt.args[0]]).body
        takes, gives = self.flags(body.params), self.flags(body.results)
        if stmt.blocks:
            return list(
                self.b.add_stmt(stmt.op, (), [stmt.result.like()], [self.nested(stmt, takes, gives)], stmt.attrs)
            )
        results = self.b.add_stmt(stmt.op, self.passed(stmt.args, takes), _like(stmt.results, gives))
        return self.narrowed(stmt.results, results)


def _like(values: Sequence[Value], wide: Sequence[bool]) -> list[Value]:
    return [Value(F64, x.name) if flag else x.like() for x, flag in zip(values, wide, strict=True)]
