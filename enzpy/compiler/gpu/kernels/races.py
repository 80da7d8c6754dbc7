"""Refuses a kernel in which two threads of a block are certain to race.

The integers of the first block's threads are worked out one thread at a time, for large arrays. Whatever depends on
data is left out, so a race that is found is real. A float stands for the set of input elements that it comes from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.launches import is_launch, is_phase
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, literal
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError

_MOST_THREADS, _MOST_TRIPS, _MOST_STEPS = 64, 3, 30_000
_LARGE, _APART = 1_000_003, 70_001  # stand-ins for the integers that are given, no two of which are near
_BARRIER = "put `cuda.syncthreads()` between the read and the write, or write to another array"
_ONE_WRITER = "let one thread store it, or combine the values with `cuda.atomic.add`"

Address = tuple[object, int]


class _Touch(NamedTuple):
    thread: int
    stmt: Stmt
    sources: frozenset[Address] | None = None  # of what is stored


def refuse_races(function: Function) -> None:
    """`+=` must have been recognised, since threads may share an element in that."""
    aliases = Aliases(function)
    for launch in filter(is_launch, function.body.walk()):
        _Trial(function, launch, aliases).block(launch.body, [0])


class _Trial:
    def __init__(self, function: Function, launch: Stmt, aliases: Aliases) -> None:
        self.aliases, self.written, self.steps = aliases, aliases.effects(launch).writes, 0
        given = (x for x in function.body.params if x.type is INT and x.high > 2**30)
        self.known: dict[Value, Any] = {x: _LARGE + k * _APART for k, x in enumerate(given)}
        self.touches: dict[Address, list[_Touch]] = defaultdict(list)
        self.thread: int | None = None

    def get(self, value: Value) -> Any:
        """None if it is not known."""
        if not value.serial:
            return frozenset() if value.type.is_float else literal(value)
        if value not in self.known:  # it is from outside the launch
            outside: Any = (value, 0) if value.type.is_pointer else frozenset() if value.type.is_float else None
            self.known[value] = self.compute(value.source) if value.source and not value.type.is_float else outside
        return self.known[value]

    def compute(self, stmt: Stmt) -> Any:
        op, args = stmt.op, [self.get(arg) for arg in stmt.args]
        if op is ops.SELECT:
            return None if args[0] is None else args[1 if args[0] else 2]
        if None in args:
            return None
        if stmt.result.type.is_float:
            return frozenset().union(*(arg for arg in args if isinstance(arg, frozenset)))
        if op is ops.OFFSET:
            return args[0][0], args[0][1] + args[1]
        if not all(isinstance(arg, int) for arg in args):
            return None
        return args[0] if op is ops.CAST and stmt.result.type is INT else op.fold and int(op.fold(*args))

    def block(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        self.known.update(zip(block.params, args, strict=True))
        for stmt in block.stmts:
            self.steps += 1
            results = self.statement(stmt) if self.steps < _MOST_STEPS else None
            self.known.update(zip(stmt.results, results or [None] * len(stmt.results), strict=True))
        return [self.get(result) for result in block.results]

    def statement(self, stmt: Stmt) -> Sequence[Any] | None:
        if stmt.op.pure:
            return [self.compute(stmt)]
        if stmt.op is ops.ALLOC:
            return [(object(), 0)]
        if stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE):
            return self.touch(stmt)
        if stmt.op is ops.IF and (taken := self.get(stmt.args[0])) is not None:
            return self.block(stmt.blocks[not taken])
        if is_phase(stmt):
            self.phase(stmt)
        elif stmt.op in ops.LOOPS:
            count, *state = map(self.get, stmt.args)
            for trip in range(_MOST_TRIPS):
                goes_on = count if count is None else trip < count and (stmt.op is ops.FOR or state[0])
                if not goes_on:
                    return None if goes_on is None else state
                state = self.block(stmt.body, [trip, *state])
        elif stmt.op is ops.CHECK and self.get(stmt.args[0]) == 0 and stmt.attr(Failure).explicit:
            self.steps = _MOST_STEPS  # the kernel is not meant for such sizes
        return None

    def touch(self, stmt: Stmt) -> list[Any] | None:
        pointer, *numbers = map(self.get, stmt.access.args)
        if pointer is None or None in numbers or not stmt.is_plain:
            return None
        rank = len(numbers) // 2
        address = pointer[0], pointer[1] + sum(i * step for i, step in zip(numbers[:rank], numbers[rank:], strict=True))
        if stmt.op is ops.LOAD and self.written.isdisjoint(self.aliases.roots(stmt.args[0])):
            return [frozenset((address,))] if stmt.result.type.is_float else None
        if self.thread is not None:
            stored = self.get(stmt.args[-1]) if stmt.op is ops.STORE and stmt.args[-1].type.is_float else None
            self.touches[address].append(_Touch(self.thread, stmt, stored))
        return None

    def phase(self, stmt: Stmt) -> None:
        for self.thread in range(min(stmt.args[0].high, _MOST_THREADS)):
            self.block(stmt.body, [self.thread, *[None] * len(stmt.results)])
        for touches in self.touches.values():
            _refuse_conflict(touches)
        self.thread, self.touches = None, defaultdict(list)


def _refuse_conflict(touches: Sequence[_Touch]) -> None:
    """Threads may store the same value in one element, and each may then read it."""
    writes, storers = [touch for touch in touches if touch.stmt.op.writes], set[int]()
    for touch in touches:
        if touch.stmt.op is ops.STORE:
            storers.add(touch.thread)
        elif touch.stmt.op is ops.LOAD and touch.thread not in storers:
            for write in (write for write in writes if write.thread != touch.thread):
                message = f"thread {touch.thread} reads an element that thread {write.thread} writes at the same time"
                raise CompileError(f"this kernel has a data race: {message}", touch.stmt.span, _BARRIER)
    last = [touch for touch in {write.thread: write for write in writes}.values() if touch.sources is not None]
    for other in (other for other in last if other.sources != last[0].sources):
        message = f"threads {last[0].thread} and {other.thread} store different values in one element"
        raise CompileError(f"this kernel has a data race: {message}", other.stmt.span, _ONE_WRITER)
