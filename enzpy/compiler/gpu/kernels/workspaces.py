"""Array privatisation for shared memory: finds whether a block fills a shared array before reading it.

If so, the array need not be zeroed. If each iteration of a loop fills it anew, it moves into that loop, and the reverse
sweep can fill it again in place of taping what was read from it. A block is small, so its threads are simply run.
For a tiled loop:

    %tile = alloc *f64 256           for %k in range(%n):
    for %k in range(%n):        =>     %tile = alloc *f64 256
      fill %tile;  read %tile          fill %tile;  read %tile
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from enzpy.compiler.gpu.literals import evaluate
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Loop
from enzpy.compiler.ir.launches import is_phase
from enzpy.compiler.ir.nodes import TRUE, Block, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter

_MOST_TRIPS = 4096


def place_workspaces(body: Block) -> Block:
    """`body` is that of a loop over blocks."""
    for alloc in [stmt for stmt in body.stmts if stmt.op is ops.ALLOC and stmt.allocation.shared]:
        rest = body.with_stmts([stmt for stmt in body.stmts if stmt is not alloc])
        if _filled_first(alloc, rest):
            body = _sunk(alloc, rest)
        else:
            body = rest.with_stmts([alloc.with_attrs(zeroed=True), *rest.stmts])
    return body


def _sunk(alloc: Stmt, block: Block) -> Block:
    users = [stmt for stmt in block.stmts if alloc.result in stmt.free]
    if len(users) == 1 and not is_phase(user := users[0]) and user.blocks:
        arms = [arm for arm in user.blocks if alloc.result in arm.free]
        if len(arms) == 1:
            moved = user.map_blocks(lambda arm: _sunk(alloc, arm) if arm is arms[0] else arm)
            moved = moved.replace(attrs=Loop(replay=True)) if user.op in ops.LOOPS else moved
            return block.with_stmts([moved if stmt is user else stmt for stmt in block.stmts])
    return block.with_stmts([alloc, *block.stmts])


def _filled_first(alloc: Stmt, block: Block) -> bool:
    reader = _Reader(alloc)
    reader.inline(block, block.params)
    return reader.sound


class _Guarded(NamedTuple):
    """Elements that are each stored by the thread whose index is their subscript along `axis`, if the guard holds."""

    elements: set[int]
    axis: int
    guard: Value
    phase: Block


class _Reader(Rewriter):
    """Copies the code only to learn what the builder can prove at each read."""

    def __init__(self, alloc: Stmt) -> None:
        super().__init__()
        self.pointer, self.size, self.sound = alloc.result, literal(alloc.args[0]), True
        self.filled: set[int] = set()
        self.guarded: list[_Guarded] = []

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        before = self.filled, self.guarded
        self.sound &= self.pointer not in block.results
        results = super().inline(block, args)
        self.filled, self.guarded = before
        return results

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if self.pointer in stmt.args:
            self.sound &= stmt.op.data_operands is not None and self.pointer not in stmt.args[1:]
            self.sound = self.sound and (stmt.op is ops.STORE or self.is_filled(stmt))
        results = super().copy(stmt)
        if is_phase(stmt) and self.pointer in stmt.free and len(self.filled) < self.size:
            self.filled = self.filled | self.stored(stmt, stmt.body.stmts)
            self.guarded = self.guarded + [x for branch in stmt.body.stmts if (x := self.guarded_stores(stmt, branch))]
        return results

    def stored(self, phase: Stmt, stmts: Sequence[Stmt]) -> set[int]:
        threads = range(literal(phase.args[0]))
        return set().union(*(_stored(self.pointer, stmts, {phase.body.params[0]: thread}) for thread in threads))

    def guarded_stores(self, phase: Stmt, branch: Stmt) -> _Guarded | None:
        if branch.op is not ops.IF or self.pointer not in branch.body.free:
            return None
        index, stores = (
            phase.body.params[0],
            [s for s in branch.body.walk() if s.op is ops.STORE and self.pointer in s.args],
        )
        axes = {stmt.access.subscripts.index(index) if index in stmt.access.subscripts else -1 for stmt in stores}
        if len(axes) != 1 or -1 in axes:
            return None
        return _Guarded(self.stored(phase, branch.body.stmts), axes.pop(), branch.args[0], phase.body)

    def is_filled(self, read: Stmt) -> bool:
        if len(self.filled) == self.size:
            return True
        missing = _within_reach(read, self.access(read).subscripts, self.size) - self.filled
        for elements, axis, guard, phase in self.guarded:
            if axis < len(read.access.subscripts) and self.for_thread(guard, phase, self[read.args[1 + axis]]) is TRUE:
                missing -= elements
        return not missing

    def for_thread(self, value: Value, phase: Block, index: Value) -> Value | None:
        """The value as the thread with that index computed it in an earlier phase."""
        inside = set(phase.defined())
        return self.b.again(value, lambda x: index if x is phase.params[0] else None if x in inside else self[x])


def _within_reach(access: Stmt, subscripts: Sequence[Value], size: int) -> set[int]:
    """The elements that it may touch."""
    steps = [literal(stride) for stride in access.access.strides]
    if not all(steps):
        return set(range(size))
    extents = [outer // step for outer, step in zip([size, *steps], steps, strict=False)]
    ranges = [range(max(i.low, 0), min(i.high + 1, n)) for i, n in zip(subscripts, extents, strict=True)]
    return {sum(i * step for i, step in zip(index, steps, strict=True)) for index in itertools.product(*ranges)}


def _stored(pointer: Value, stmts: Sequence[Stmt], known: dict[Value, Any]) -> set[int]:
    """The elements that one thread certainly stores to."""
    stored: set[int] = set()
    for stmt in (stmt for stmt in stmts if pointer in stmt.free):
        if stmt.op is ops.STORE:
            _, subscripts, strides = stmt.access
            terms = [(evaluate(i, known), evaluate(step, known)) for i, step in zip(subscripts, strides, strict=True)]
            if not any(None in term for term in terms):
                stored.add(sum(i * step for i, step in terms))
        elif stmt.op is ops.IF:
            truth = evaluate(stmt.args[0], known)
            arms = stmt.blocks if truth is None else [stmt.blocks[not truth]]
            stored |= set.intersection(*(_stored(pointer, arm.stmts, known) for arm in arms))
        elif stmt.op in ops.LOOPS:
            count, *state = (evaluate(arg, known) for arg in stmt.args)
            for trip in range(min(count or 0, _MOST_TRIPS)):
                if stmt.op is ops.WHILE and not state[0]:
                    break
                inner = {**known, **dict(zip(stmt.body.params, (trip, *state), strict=True))}
                stored |= _stored(pointer, stmt.body.stmts, inner)
                state = [evaluate(result, inner) for result in stmt.body.results]
    return stored
