"""Buffer rotation: makes the buffers that a counted loop carries a function of its counter.

For a loop that ends in `u, v = v, u`:

    for %t in range(%n) carry(%u = %a, %v = %b):        for %t in range(%n):
      ...                                          =>     %even = eq (and %t, 1), 0
      yield %v, %u                                        %u = select %even, %a, %b
                                                          %v = select %even, %b, %a
                                                          ...

Buffers that trade places are then known apart in both sweeps, and any iteration can be run from a saved state.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from enzpy.compiler.analysis.aliases import Aliases, bases_of
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ZERO, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.optimise.for_reverse.checkpoint_buffers import GROWS, hand_over, settle
from enzpy.compiler.optimise.memory.allocation import fill_with_zeros
from enzpy.errors import CompileError


def rotate_buffers(function: Function) -> Function:
    while loops := list(filter(_needs_rings, function.body.walk())):
        try:
            function = _Rings(function, loops[-1]).run(function)
        except _Unsteady:
            function = hand_over(function, loops[-1])
    if any(map(_cycles, function.body.walk())):
        function = _Rotations(function).run(function)
    # Where these cannot be rewritten, it is the checkpointed loop that is refused.
    with suppress(CompileError):
        while found := _supplier(function):
            supplier, pointer = found
            function = (settle if pointer in supplier.results else hand_over)(function, supplier, pointer)
    return function


def _supplier(function: Function) -> tuple[Stmt, Value] | None:
    """A branch or plain loop that hands a checkpointed one an array to save, and so hides its extent."""
    stmts = [stmt for stmt in function.body.walk() if stmt.op is ops.IF or stmt.op in ops.LOOPS]
    carriers = {x: stmt for stmt in stmts for x in stmt.results if x.type.is_pointer}
    carriers |= {x: stmt for stmt in stmts if stmt.op is ops.FOR for x in stmt.body.params if x.type.is_pointer}
    checkpointed = [stmt for stmt in stmts if stmt.loop.checkpoint]
    if not (carriers and checkpointed):
        return None
    aliases = Aliases(function)
    overwrites = Overwrites(function.body, aliases)
    for loop in checkpointed:
        changing = aliases.effects(loop).writes | overwrites.inputs_lost_after(loop)
        for base in (base for value in loop.free if aliases.roots(value) & changing for base in bases_of(value)):
            if base in carriers:
                return carriers[base], base
    return None


class _Unsteady(Exception):
    """Which array a step hands on, or its size, depends on the data."""


def _cycles(loop: Stmt) -> dict[int, list[int]]:
    """For each carried pointer that only trades places: where it started, in each iteration of its period."""
    if loop.op is not ops.FOR or not (loop.loop.checkpoint or not loop.body.ops.isdisjoint(ops.LOOPS)):
        return {}
    carried, cycles = loop.body.params[1:], {}
    source = {k: carried.index(x) for k, x in enumerate(loop.body.results) if x.type.is_pointer and x in carried}
    for k in source:
        path = [k]
        while path[-1] in source and source[path[-1]] not in path:
            path.append(source[path[-1]])
        if source.get(path[-1]) == k:
            cycles[k] = path
    return cycles


class _Carriers(Rewriter):
    """Rewrites a loop so that it no longer carries some values."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def at(self, loop: Stmt, position: int, counter: Value) -> Value:
        raise NotImplementedError

    def without(self, loop: Stmt, dropped: Sequence[int]) -> list[Value]:
        b, body, count = self.b, loop.body, self[loop.args[0]]
        kept = [k for k in range(len(loop.results)) if k not in dropped]
        scope = self.open_like(loop, [body.params[1 + k].like() for k in kept])
        with b.inside(scope):
            now = dict(zip(kept, scope.params[1:], strict=True)) | {
                k: self.at(loop, k, scope.params[0]) for k in dropped
            }
            yielded = self.inline(body, [scope.params[0], *(now[k] for k in range(len(now)))])
        b.span = loop.span
        results = {k: loop.results[k].like() for k in kept}
        args = [count, *(self[loop.args[1 + k]] for k in kept)]
        b.add_stmt(loop.op, args, list(results.values()), (scope.block([yielded[k] for k in kept]),), loop.attrs)
        return [results.get(k) or self.at(loop, k, b.max(count, 0)) for k in range(len(loop.results))]

    def in_turn(self, options: Sequence[Value], counter: Value) -> Value:
        b, period = self.b, len(options)
        phase = b.emit(ops.AND, counter, period - 1) if period & (period - 1) == 0 else b.emit(ops.MOD, counter, period)
        chosen = options[-1]
        for k in reversed(range(period - 1)):
            chosen = b.select(b.eq(phase, k), options[k], chosen)
        return chosen


class _Rotations(_Carriers):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return self.without(stmt, list(cycles)) if (cycles := _cycles(stmt)) else super().copy(stmt)

    def at(self, loop: Stmt, position: int, counter: Value) -> Value:
        return self.in_turn([self[loop.args[1 + k]] for k in _cycles(loop)[position]], counter)


def _needs_rings(loop: Stmt) -> bool:
    return bool(loop.loop.checkpoint) and sum(x.type.is_pointer for x in loop.results) > len(_cycles(loop))


class _Rings(_Carriers):
    """For a checkpointed loop: a new array that is handed on for a few steps goes in one of a ring of buffers."""

    def __init__(self, function: Function, loop: Stmt) -> None:
        super().__init__(function)
        self.loop, self.aliases = loop, Aliases(function)
        self.rings: dict[Stmt, tuple[list[Value], Value, Stmt]] = {}  # for an allocation: buffers, their size, its loop
        self.chains: dict[tuple[Stmt, int], tuple[list[int], Stmt | Value]] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt in self.rings:
            (buffers, capacity, loop), size = self.rings[stmt], self[stmt.args[0]]
            b.check(b.le(size, capacity), GROWS)
            buffer = self.in_turn(buffers, self[loop.body.params[0]])
            if stmt.allocation.zeroed:
                fill_with_zeros(b, buffer, size)
            return (buffer,)
        if stmt is not self.loop:
            return super().copy(stmt)
        dropped = [k for k, x in enumerate(stmt.results) if x.type.is_pointer and k not in _cycles(stmt)]
        self.chains |= {(stmt, k): self.chain(stmt, k) for k in dropped}
        for alloc in dict.fromkeys(self.chains[stmt, k][1] for k in dropped):
            if isinstance(alloc, Stmt):
                steps = max(len(path) for path, end in (self.chains[stmt, k] for k in dropped) if end is alloc)
                capacity = self.capacity(stmt, alloc)
                buffers = [
                    b.alloc(alloc.result.type.pointee, capacity, True, alloc.result.name) for _ in range(steps + 1)
                ]
                self.rings[alloc] = (buffers, capacity, stmt)
        return self.without(stmt, dropped)

    def chain(self, loop: Stmt, position: int) -> tuple[list[int], Stmt | Value]:
        """The positions through which an array reaches this one, and the allocation or outer array that it is."""
        carried, path = loop.body.params[1:], [position]
        while (given := loop.body.results[path[-1]]) in carried and carried.index(given) not in path:
            path.append(carried.index(given))
        if given in loop.body.free:
            return path, given
        alloc = self.aliases.makers.get(given)
        if alloc is None or alloc.op is not ops.ALLOC or alloc not in loop.body.stmts or given in self.aliases.stored:
            raise _Unsteady
        return path, alloc

    def capacity(self, loop: Stmt, alloc: Stmt) -> Value:
        """Its size in the first step."""
        b, inside = self.b, defined_inside(loop)
        first = dict(zip(loop.body.params, (ZERO, *self.values(loop.args[1:])), strict=True))
        size = b.again(alloc.args[0], lambda x: first.get(x) if x in inside else self[x])
        if size is None:
            raise _Unsteady
        return b.select(b.lt(0, self[loop.args[0]]), b.max(size, 0), 0)

    def at(self, loop: Stmt, position: int, counter: Value) -> Value:
        b, (path, end) = self.b, self.chains[loop, position]
        if isinstance(end, Stmt):
            buffers = self.rings[end][0]
            chosen = self.in_turn([buffers[(k - len(path)) % len(buffers)] for k in range(len(buffers))], counter)
        else:
            chosen = self[end]
        for step, k in reversed(list(enumerate(path))):
            chosen = b.select(b.eq(counter, const(INT, step)), self[loop.args[1 + k]], chosen)
        return chosen
