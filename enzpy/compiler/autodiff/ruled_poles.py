"""Strong zeros for custom rules: tells an untaken branch's zero from a stationary point's.

The call gets a probe, to which each op that may be stationary sends NaN unless a choice or a zero factor lies between
them. Zeros in give zeros out only while the probe's derivative is zero. In forward mode the probe is an operand.
`analysis/ruled_zeros.py` finds the calls that need one:

    %r = custom %x                 %r, %probe = custom %x
    %y = cos %r           =>       %0 = cos %r
    %z = select %c, %y, 0.0        %y = indeterminate %0, %probe, true
                                   %z = select %c, %y, 0.0
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from enzpy.compiler.analysis.formulas import PRODUCTS
from enzpy.compiler.analysis.ruled_zeros import Doubt, doubts_of
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, F64


def probe_rules(function: Function, contexts: Sequence[Context]) -> Function:
    prober = _Prober()
    for context in (context for context in contexts if ops.CUSTOM in context.body.ops):
        for doubt in doubts_of(context.stmt, context.formulas):
            (prober.reversed if context.reverse else prober.pushed)[doubt.call] = doubt
            for stmt in doubt.stationary if context.reverse else ():
                prober.senders[stmt].append(doubt)
    return prober.run(function) if prober.reversed or prober.pushed else function


class _Prober(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.reversed: dict[Stmt, Doubt] = {}
        self.pushed: dict[Stmt, Doubt] = {}
        self.senders: dict[Stmt, list[Doubt]] = defaultdict(list)
        self.probes: dict[Stmt, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.reversed:
            return self.with_output(stmt)
        if stmt in self.pushed:
            return self.with_operand(self.pushed[stmt])
        b, results = self.b, super().copy(stmt)
        for doubt in self.senders.get(stmt, ()):
            paths = self.open_paths(stmt.args, doubt)
            reached = reduce(b.or_, (paths.get(x, FALSE) for x in doubt.ends))
            results = (b.emit(ops.INDETERMINATE, *results, self.probes[doubt.call], reached),)
        return results

    def with_output(self, call: Stmt) -> Sequence[Value]:
        count, results, params = call.attr(Rule).outputs, len(call.results), call.blocks[1].params
        flag = results + len(call.args) + count
        body = self.block(call.body, [param.like() for param in call.body.params])
        body = Block(body.params, body.stmts, [*body.results[:count], zero(F64), *body.results[count:]])
        own = [param.like() for param in params]
        rule = self.probed(call, own, flag, [*own[:count], Value(F64), *own[count:flag], Value(BOOL), *own[flag:]])
        holes = [result.like() for result in call.results]
        self.probes[call] = probe = Value(F64)
        attrs = replace(call.attr(Rule), outputs=count + 1)
        self.b.span = call.span
        self.b.add_stmt(call.op, self.values(call.args), [*holes[:count], probe, *holes[count:]], (body, rule), attrs)
        return holes

    def with_operand(self, doubt: Doubt) -> Sequence[Value]:
        b, call = self.b, doubt.call
        probe: Value = zero(F64)
        paths = self.open_paths(doubt.ends, doubt)
        for stmt in doubt.stationary:
            reached = paths[stmt.result]
            for factor in self.values(stmt.args) if stmt.op in PRODUCTS else ():
                reached = b.and_(reached, b.eq(factor, 0.0))
            for point in self.values(x for x in dict.fromkeys(stmt.args) if x.serial):
                probe = b.emit(ops.INDETERMINATE, probe, point, reached)
        flag, own = len(call.results) + len(call.args), [param.like() for param in call.blocks[1].params]
        body = self.block(call.body, [*(param.like() for param in call.body.params), Value(F64)])
        rule = self.probed(call, own, flag, [*own[:flag], Value(BOOL), *own[flag:]])
        b.span, holes = call.span, [result.like() for result in call.results]
        return b.add_stmt(call.op, [*self.values(call.args), probe], holes, (body, rule), call.attrs)

    def block(self, block: Block, params: Sequence[Value]) -> Block:
        with self.b.inside(self.b.open(Kind.SEALED, params)) as scope:
            return scope.block(self.inline(block, params[: len(block.params)]))

    def probed(self, call: Stmt, own: Sequence[Value], flag: int, params: Sequence[Value]) -> Block:
        """The rule, with the probe's derivative as a last parameter. `flag` is where it is told that zeros are true."""
        b, derivative = self.b, Value(F64)
        with b.inside(b.open(Kind.SEALED, [*params, derivative])) as scope:
            true_zeros = b.and_(own[flag], b.eq(derivative, 0.0))
            return scope.block(self.inline(call.blocks[1], [*own[:flag], true_zeros, *own[flag + 1 :]]))

    def open_paths(self, ends: Iterable[Value], doubt: Doubt) -> dict[Value, Value]:
        """For each value of the formula, whether its derivative gets to one of the ends."""
        b, paths = self.b, dict[Value, Value]((x, TRUE) for x in ends)
        for stmt in (stmt for stmt in reversed(doubt.formula) if stmt.result in paths):
            for position, x in enumerate(stmt.args):
                path = paths[stmt.result]
                if stmt.op is ops.SELECT:
                    path = b.and_(path, self[stmt.args[0]] if position == 1 else b.not_(self[stmt.args[0]]))
                elif stmt.op in ops.EXTREMES:
                    path = b.and_(path, b.eq(self[x], self[stmt.result]))
                elif stmt.op in PRODUCTS and stmt not in doubt.stationary:
                    path = b.and_(path, b.ne(self[stmt.args[1 - position]], 0.0))
                paths[x] = b.or_(paths.get(x, FALSE), path)
        return paths
