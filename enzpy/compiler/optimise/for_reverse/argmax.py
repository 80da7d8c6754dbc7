"""Takes the derivative of a compare-and-keep loop through the one iteration that won.

The loop is left with no derivative to carry, and only notes the winner. That iteration is then done again after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_REPEATABLE = (ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, *ops.LOOPS)


class _Kept(NamedTuple):
    """A carried float that an iteration either replaces or leaves alone."""

    update: Stmt
    replaced_if: bool  # the truth of the update's condition
    candidate: Value
    makers: Sequence[Stmt]  # what computes the candidate, given only the counter


def isolate_winners(function: Function) -> Function:
    return _Winners(function).run(function) if ops.REVERSE in function.body.ops else function


class _Unchecked(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return () if stmt.op is ops.CHECK else super().copy(stmt)


class _Winners(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        regions = (stmt for stmt in function.body.walk() if stmt.op is ops.REVERSE)
        self.loops = {stmt for region in regions for stmt in region.walk() if stmt.op in ops.LOOPS}
        self.stopped = {stmt.args[0] for stmt in function.body.walk() if stmt.op is ops.STOP}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        wanted = stmt in self.loops and stmt.loop.is_plain_or_parallel
        kept = {k: found for k in range(len(stmt.results) * wanted) if (found := self.kept(stmt, k))}
        if not kept:
            return super().copy(stmt)
        b = self.b

        def body(params: Sequence[Value], winners: Sequence[Value]) -> list[Value]:
            yielded = self.inline(stmt.body, params)
            for (k, (update, replaced_if, candidate, _)), winner in zip(kept.items(), winners, strict=True):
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
        block = Block(loop.body.params[:1], kept.makers, [kept.candidate])
        (value,) = self.b.branch(self.b.le(0, winner), lambda: copier.inline(block, [winner]), lambda: [initial])
        self.b.span = loop.span
        return value

    def kept(self, loop: Stmt, k: int) -> _Kept | None:
        body = loop.body
        param, yielded = body.params[1 + k], body.results[k]
        update = next((stmt for stmt in body.stmts if yielded in stmt.results), None)
        if update is None or not param.type.is_float or loop.results[k] in self.stopped:
            return None
        if update.op is ops.IF:
            cases = [arm.results[update.results.index(yielded)] for arm in update.blocks]
        elif update.op in (ops.SELECT, *ops.EXTREMES):
            cases = list(update.args[-2:])
        else:
            return None
        if cases.count(param) != 1 or not _only_compared(body, (param, yielded), update):
            return None
        replaced_if = cases[1] is param
        steps = [
            *body.stmts[: body.stmts.index(update)],
            *(update.blocks[not replaced_if].stmts if update.blocks else ()),
        ]
        makers = self.independent_part(loop, steps, cases[not replaced_if])
        return None if makers is None else _Kept(update, replaced_if, cases[not replaced_if], makers)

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


def _only_compared(body: Block, values: Sequence[Value], update: Stmt) -> bool:
    """Otherwise the loop would have to carry a derivative after all."""
    users = (stmt for stmt in body.stmts if stmt is not update and any(value in stmt.free for value in values))
    return all(stmt.op.predicate for stmt in users) and sum(result in values for result in body.results) == 1
