"""Code sinking: moves into a branch the code after it that has no effect unless the branch is taken.

The adjoint of a branch that was not taken gives zeros, which the code after it multiplies and adds to shadows:

    %g = if %c:                          =>   if %c:
      yield %seed                               accumulate %d_x[%i], (mul %seed, 2.0)
    else:
      yield 0.0
    accumulate %d_x[%i], (mul %g, 2.0)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter

_FARTHEST = 200  # statements to look at after each branch


class _Move(NamedTuple):
    idle: int  # the arm that gives zeros
    ahead: Sequence[Stmt]  # pure statements that go before the branch, since what goes into it may need them
    into: Sequence[Stmt]


def sink_into_branches(function: Function) -> Function:
    if ops.IF not in function.body.ops or ops.ACCUMULATE not in function.body.ops:
        return function
    aliases, moves = Aliases(function), {}
    for block in (block for stmt in function.body.walk() for block in stmt.blocks if ops.IF in block.ops):
        taken: set[Stmt] = set()
        for k, stmt in enumerate(block.stmts):
            later = (
                [other for other in block.stmts[k + 1 : k + _FARTHEST] if other not in taken]
                if stmt.op is ops.IF
                else ()
            )
            if later and (move := _move_for(stmt, later, aliases)):
                moves[stmt] = move
                taken.update(move.ahead, move.into)
    return _Sinker(moves).run(function) if moves else function


def _move_for(branch: Stmt, later: Sequence[Stmt], aliases: Aliases) -> _Move | None:
    def zeros_of(arm: Block) -> set[Value]:
        return {r for r, x in zip(branch.results, arm.results, strict=True) if r.type.is_float and literal(x) == 0}

    idle = max((0, 1), key=lambda k: len(zeros_of(branch.blocks[k])))
    zeros, ahead, into = zeros_of(branch.blocks[idle]), [], []
    unavailable, touched = set(branch.results) - zeros, set[Value]()
    for stmt in later if zeros else ():
        ready = unavailable.isdisjoint(stmt.free)
        if ready and _gives_nothing(stmt, zeros) and touched.isdisjoint(aliases.effects(stmt).writes):
            into.append(stmt)
            zeros.update(stmt.results)
        elif ready and stmt.op.pure and zeros.isdisjoint(stmt.args):
            ahead.append(stmt)
        elif any(op.observable for op in aliases.functions.ops_of(stmt)):
            break
        else:
            unavailable.update(stmt.results)
            touched.update(*aliases.effects(stmt) if stmt.op is not ops.ACCUMULATE else ())
    return _Move(idle, ahead, into) if any(stmt.op is ops.ACCUMULATE for stmt in into) else None


def _gives_nothing(stmt: Stmt, zeros: set[Value]) -> bool:
    if stmt.op in (ops.ADD, ops.SUB, ops.NEG):
        return zeros.issuperset(stmt.args)
    if stmt.op is ops.MUL:
        return stmt.args[0] in zeros and abs(literal(stmt.args[1]) or float("nan")) < float("inf")
    return (stmt.op is ops.STRONG_MUL and stmt.args[0] in zeros) or (
        stmt.op is ops.ACCUMULATE and stmt.args[-1] in zeros
    )


class _Sinker(Rewriter):
    def __init__(self, moves: dict[Stmt, _Move]) -> None:
        super().__init__()
        self.moves = moves
        self.moved = {stmt for move in moves.values() for stmt in (*move.ahead, *move.into)}

    def statement(self, stmt: Stmt) -> None:
        if stmt in self.moves:
            self.absorb(stmt, self.moves[stmt])
        elif stmt not in self.moved:
            super().statement(stmt)

    def absorb(self, branch: Stmt, move: _Move) -> None:
        for stmt in move.ahead:
            super().statement(stmt)
        made, emit = [result for stmt in move.into for result in stmt.results], super().statement

        def arm(k: int) -> list[Value]:
            own = self.inline(branch.blocks[k])
            if k == move.idle:
                return [*own, *(zero(value.type) for value in made)]
            self.bind(branch.results, own)
            for stmt in move.into:
                self.b.span = stmt.span
                emit(stmt)
            return [*own, *self.values(made)]

        self.bind([*branch.results, *made], self.branch(branch, lambda: arm(0), lambda: arm(1)))
