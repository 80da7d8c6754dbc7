"""Finds whether a block fills a shared array before reading it.

If so, the array need not be zeroed. If each iteration of a loop fills it anew, it moves into that loop, and the reverse
sweep can fill it again in place of taping what was read from it. A block is small, so its threads are simply run.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from enzpy.compiler.gpu.launches import is_phase
from enzpy.compiler.gpu.literals import evaluate
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Stmt, Value, literal

_MOST_TRIPS = 4096


def place_workspaces(body: Block) -> Block:
    """`body` is that of a loop over blocks."""
    for alloc in [stmt for stmt in body.stmts if stmt.op is ops.ALLOC and stmt.attrs.get("shared")]:
        rest = body.with_stmts([stmt for stmt in body.stmts if stmt is not alloc])
        if _filled_first(alloc, rest):
            body = _sunk(alloc, rest)
        else:
            body = rest.with_stmts([alloc.replace(attrs={**alloc.attrs, "zeroed": True}), *rest.stmts])
    return body


def _sunk(alloc: Stmt, block: Block) -> Block:
    users = [stmt for stmt in block.stmts if alloc.result in stmt.free]
    if len(users) == 1 and not is_phase(user := users[0]) and user.blocks:
        arms = [arm for arm in user.blocks if alloc.result in arm.free]
        if len(arms) == 1 and _filled_first(alloc, arms[0]):
            moved = user.map_blocks(lambda arm: _sunk(alloc, arm) if arm is arms[0] else arm)
            moved = moved.replace(attrs={"replay": True}) if user.op in ops.LOOPS else moved
            return block.with_stmts([moved if stmt is user else stmt for stmt in block.stmts])
    return block.with_stmts([alloc, *block.stmts])


def _filled_first(alloc: Stmt, block: Block, filled: frozenset[int] = frozenset()) -> bool:
    pointer, size = alloc.result, literal(alloc.args[0])
    if size is None or pointer in block.results:
        return False
    for stmt in (stmt for stmt in block.stmts if pointer in stmt.free):
        if pointer in stmt.args:
            return False
        if not is_phase(stmt):
            if not all(_filled_first(alloc, nested, filled) for nested in stmt.blocks):
                return False
            continue
        for use in (nested for nested in stmt.walk() if pointer in nested.args or nested.blocks):
            if any(pointer in nested.results for nested in use.blocks) or pointer in use.args[1:]:
                return False
            if pointer in use.args and use.op is not ops.STORE and len(filled) < size:
                if use.op.data_operands is None or not _within_reach(use, size) <= filled:
                    return False
        if len(filled) < size:
            threads = range(literal(stmt.args[0]))
            filled = filled.union(*(_stored(pointer, stmt.body.stmts, {stmt.body.params[0]: t}) for t in threads))
    return True


def _within_reach(access: Stmt, size: int) -> set[int]:
    """The elements that it may touch."""
    _, subscripts, strides = access.access
    if any(stride.serial for stride in strides):
        return set(range(size))
    steps = [literal(stride) for stride in strides]
    extents = [outer // max(step, 1) for outer, step in zip([size, *steps], steps, strict=False)]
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
