"""Argmin and argmax for atomics: gives atomic minima and maxima their derivatives, in any order of threads.

The atomic itself moves no derivative. A thread that improves on the old value notes so on a stack. Once all threads
are done, the one whose value remains stores it again, and that store has the ordinary derivative:

    launch:                   =>   launch:
      atomic max %m[%k], %v          %old = atomic max %m[%k], (stop_gradient %v)
                                     if %v beats %old: push %stack, %k, %v
                                   launch, for each %k, %v that a thread pushed:
                                     if %m[%k] == %v: store %m[%k], %v
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside, use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic, Rewrite, StackSlot
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.launches import BARRIER, add_phase, is_launch, is_phase, over_blocks
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT, STACK


def settle_extremes(function: Function) -> Function:
    return _Settler(function).run(function) if any(map(_is_extreme, function.body.walk())) else function


def _is_extreme(stmt: Stmt) -> bool:
    return stmt.op is ops.ATOMIC and stmt.result.type.is_float and stmt.attr(Atomic).kind in ("min", "max")


class _Log(NamedTuple):
    """The improvements that one thread has made by one statement."""

    site: Stmt
    noted: list[Value]  # those of its operands that the kernel computes
    stack: Value
    length: Access


class _Settler(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.uses = Aliases(function), use_counts(function.body)
        self.differentiated = {s for region in function.body.walk() if region.op in ops.REGIONS for s in region.walk()}
        self.inside: set[Value] = set()
        self.shared: list[Stmt] = []  # the sites in the present launch that are settled at its barriers
        self.lasting: dict[Stmt, tuple[Value, Value]] = {}  # the others, with the stacks and lengths of all threads
        self.logs: dict[Stmt, _Log] = {}
        self.launch: Stmt | None = None

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_launch(stmt) and stmt in self.differentiated:
            self.through_launch(stmt)
            return ()
        if stmt in self.logs:
            return self.improve(self.logs[stmt])
        results = super().copy(stmt)
        if stmt.op is BARRIER and self.shared:
            for site in self.shared:
                self.settle(self.logs[site])
            super().copy(stmt)
        return results

    def through_launch(self, launch: Stmt) -> None:
        b, count, threads = self.b, self[launch.args[0]], launch.launch.threads
        self.launch, self.inside = launch, defined_inside(launch)
        sites = [stmt for stmt in launch.walk() if _is_extreme(stmt) and self.can_wait(stmt, launch)]
        self.shared = [site for site in sites if self.is_own(site)]
        everyone = b.mul(count, threads)
        self.lasting = {s: (b.alloc(STACK, everyone), b.alloc(INT, everyone)) for s in sites if s not in self.shared}
        super().copy(launch)

        def thread(block: Value, index: Value) -> None:
            for site, arrays in self.lasting.items():
                stacks, lengths = (_own(array, block, index, threads) for array in arrays)
                self.settle(self.logs[site]._replace(stack=b.load(stacks), length=lengths))

        if self.lasting:
            attrs = over_blocks(f"{launch.launch.name}_winners", threads)
            b.loop(count, (), lambda block, _: add_phase(b, threads, lambda i, _: thread(block, i)), ops.FOR, attrs)
        self.launch, self.shared = None, []

    def is_own(self, site: Stmt) -> bool:
        return self.aliases.roots(site.args[0]) <= self.inside

    def can_wait(self, site: Stmt, launch: Stmt) -> bool:
        """Whether nothing sees what the atomic leaves before it is settled. If not, differentiation refuses it."""
        roots, order = self.aliases.roots(site.args[0]), list(launch.walk())
        if self.is_own(site):
            order = _before_next_barrier(site, launch)
        nested = any(site in stmt.walk() for stmt in launch.walk() if stmt.op in (*ops.REGIONS, ops.CUSTOM))
        seen = any(stmt.op in (ops.LOAD, ops.STORE) and roots & self.aliases.roots(stmt.args[0]) for stmt in order)
        return not (self.uses[site.result] or nested or seen)

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        b, launch = self.b, self.launch
        if launch is None or not any(is_phase(stmt) and stmt.body is block for stmt in launch.body.stmts):
            return super().inline(block, args)
        for site in (*self.shared, *self.lasting):
            noted = [arg for arg in dict.fromkeys(site.args) if arg in self.inside]
            (stack,) = b.add_stmt(ops.NEW_STACK, (), (Value(STACK),))
            self.logs[site] = _Log(site, noted, stack, Access(b.alloc(INT, ONE, zeroed=True)))
        results = super().inline(block, args)
        for site, arrays in self.lasting.items():
            where = self[launch.body.params[0]], args[0], launch.launch.threads
            b.store(_own(arrays[0], *where), self.logs[site].stack)
            b.store(_own(arrays[1], *where), b.load(self.logs[site].length))
        return results

    def improve(self, log: _Log) -> list[Value]:
        b, site = self.b, log.site
        value = self[site.args[-1]]
        old = _without_derivative(b, site, self.access(site), value)

        def note() -> None:
            b.add_stmt(ops.PUSH, [log.stack, *self.values(log.noted), value], attrs=StackSlot(site))
            b.store(log.length, b.add(b.load(log.length), 1))

        no_better = b.le(old, value) if site.attr(Atomic).kind == "min" else b.le(value, old)
        b.branch(no_better, tuple, note)
        return [old]

    def settle(self, log: _Log) -> None:
        b, site = self.b, log.site

        def entry(_: object) -> None:
            popped = [Value(x.type) for x in (*log.noted, site.result)]
            b.add_stmt(ops.POP, [log.stack], popped, attrs=StackSlot(site))
            earlier = Rewriter(b)
            earlier.env = self.env | dict(zip(log.noted, popped, strict=False))
            access, value = earlier.access(site), popped[-1]
            stands = b.eq(_without_derivative(b, site, access, value), value)
            b.branch(stands, lambda: b.add_stmt(ops.STORE, (*access.args, value), attrs=Rewrite()))

        b.span = site.span
        b.nest([b.load(log.length)], entry)
        b.store(log.length, ZERO)


def _before_next_barrier(site: Stmt, launch: Stmt) -> list[Stmt]:
    def until_barrier(stmts: Iterable[Stmt]) -> list[Stmt]:
        return list(itertools.takewhile(lambda stmt: stmt.op is not BARRIER, stmts))

    order = list(launch.walk())
    found = until_barrier(order[order.index(site) :])
    for loop in (stmt for stmt in order if stmt.op in ops.LOOPS and not stmt.loop.grid):
        body = list(loop.walk())
        if site in body and body[-1] in found:
            found += until_barrier(body)
    return found


def _own(array: Value, block: Value, thread: Value, threads: int) -> Access:
    return Access(array, (block, thread), (const(INT, threads), ONE))


def _without_derivative(b: Builder, site: Stmt, access: Access, value: Value) -> Value:
    args, attrs = (*access.args, b.emit(ops.STOP, value)), site.with_attrs(inactive=True).attrs
    return b.add_stmt(ops.ATOMIC, args, [site.result.like()], attrs=attrs)[0]
