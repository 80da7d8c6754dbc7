"""Argmax: takes the derivative of a compare-and-keep loop through the one iteration that won.

The loop only finds the winner, and that iteration is run again:

    best = for i carry(b = b0):        _, at = for i carry(b = b0, at = -1):     which carries no derivative
      yield max b, f(i)           =>     yield max b, f(i), select (b < f(i)), i, at
                                       best = f(at) if at >= 0 else b0
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.reductions import Reductions, Replacement
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_REPEATABLE = (ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, *ops.LOOPS)


class _Kept(NamedTuple):
    """A carried float that an iteration either replaces or leaves alone."""

    how: Replacement
    makers: Sequence[Stmt]  # what computes the candidate, given only the counter


def isolate_winners(function: Function) -> Function:
    return _Winners(function).run(function) if ops.REVERSE in function.body.ops else function


class _Unchecked(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return () if stmt.op is ops.CHECK else super().copy(stmt)


class _Winners(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.reductions = Aliases(function), Reductions(function.body)
        regions = (stmt for stmt in function.body.walk() if stmt.op is ops.REVERSE)
        self.loops = {stmt for region in regions for stmt in region.walk() if stmt.op in ops.LOOPS}
        self.stopped = {stmt.args[0] for stmt in function.body.walk() if stmt.op is ops.STOP}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        wanted = stmt in self.loops and stmt.loop.may_reshape
        kept = {k: found for k in range(len(stmt.results) * wanted) if (found := self.kept(stmt, k))}
        if not kept:
            return super().copy(stmt)
        b = self.b

        def body(params: Sequence[Value], winners: Sequence[Value]) -> list[Value]:
            yielded = self.inline(stmt.body, params)
            for (k, ((update, replaced_if, candidate), _)), winner in zip(kept.items(), winners, strict=True):
                if update.op in ops.EXTREMES:
                    # As in forward mode, a running extreme's tie goes to the first operand.
                    first, second = self.values(update.args)
                    condition = b.lt(first, second) if update.op in ops.MAXIMA else b.lt(second, first)
                    if update.args[0] is candidate and update.args[1] is stmt.body.params[1 + k]:
                        condition = b.not_(condition)
                else:
                    condition = self[update.args[0]] if replaced_if else b.not_(self[update.args[0]])
                yielded.append(b.select(condition, params[0], winner))
            return yielded

        own, winners = self.extend(stmt, [const(INT, -1)] * len(kept), body)
        results = list(own)
        for (k, found), winner in zip(kept.items(), winners, strict=True):
            again = self.again(stmt, found, winner, self[stmt.args[1 + k]])
            results[k] = b.emit(ops.WITH_SLOPE, b.emit(ops.STOP, own[k]), again)
        return results

    def again(self, loop: Stmt, kept: _Kept, winner: Value, initial: Value) -> Value:
        copier = _Unchecked(self.b)
        copier.env = {value: self[value] for value in loop.free}
        block = Block(loop.body.params[:1], kept.makers, [kept.how.candidate])
        (value,) = self.b.branch(self.b.le(0, winner), lambda: copier.inline(block, [winner]), lambda: [initial])
        self.b.span = loop.span
        return value

    def kept(self, loop: Stmt, k: int) -> _Kept | None:
        if not loop.results[k].type.is_float or loop.results[k] in self.stopped:
            return None
        how = self.reductions.replacement(loop, k)
        if how is None or not self.reductions.is_only_compared(loop, k):  # or it must carry a derivative after all
            return None
        before = loop.body.stmts[: loop.body.stmts.index(how.update)]
        arm = how.update.blocks[not how.replaced_if].stmts if how.update.blocks else ()
        makers = self.independent_part(loop, [*before, *arm], how.candidate)
        return None if makers is None else _Kept(how, makers)

    def independent_part(self, loop: Stmt, stmts: Sequence[Stmt], wanted: Value) -> list[Stmt] | None:
        """The statements that owe nothing to other iterations, if they are enough to give `wanted`."""
        aliases, part = self.aliases, []
        values = set(loop.body.params[1:])
        memory = set(aliases.effects(loop).writes - aliases.private_to(loop.body))
        for stmt in stmts:
            reads, writes = aliases.effects(stmt)
            repeatable = all(op.pure or op in _REPEATABLE for op in stmt.ops)
            if repeatable and values.isdisjoint(stmt.free) and memory.isdisjoint(reads | writes):
                part.append(stmt)
            else:
                values.update(stmt.results)
                memory |= writes
        return None if wanted in values else part
