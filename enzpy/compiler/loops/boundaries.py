"""Splits a loop into its ends and its middle, where indices neither wrap nor clamp and no boundary test fires.

`u[i - 1]`, `u[(i + 1) % n]`, `u[max(i - 1, 0)]` and `if i == 0` then cost nothing there, and it can be vectorised.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_LOOP
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import ZERO, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_NEAR = 8  # a test that changes within so many iterations of an end is about that end
_LARGEST = 400  # statements
_WRAPS = (ops.WRAP_INDEX, ops.MOD, ops.UNSIGNED_MOD)
_TESTS = (ops.LT, ops.LE, ops.EQ, ops.NE, ops.MIN, ops.MAX)


def split_off_boundaries(function: Function) -> Function:
    middles = {stmt: found for stmt in function.body.walk() if (found := _middle(stmt))}
    return _Splitter(middles).run(function) if middles else function


def _middle(loop: Stmt) -> list[Linear]:
    """What is to be at least 0 in the middle. Each rises or falls by one in every iteration."""
    if loop.op is not ops.FOR or not loop.loop.is_plain_or_parallel or loop.args[0].high <= 2 * _NEAR:
        return []
    if not loop.body.ops.isdisjoint((*ops.LOOPS, ops.RECURSIVE, ops.RECURSE)):
        return []
    stmts = list(loop.body.walk())
    inside = {*loop.body.params[1:], *(result for stmt in stmts for result in stmt.results)}
    found = {form.key: form for stmt in stmts[:_LARGEST] for form in _usually_true(stmt, loop, inside)}
    return list(found.values()) if len(stmts) <= _LARGEST else []


def _usually_true(stmt: Stmt, loop: Stmt, inside: set[Value]) -> Iterator[Linear]:
    if stmt.op not in (*_WRAPS, *_TESTS) or stmt.args[0].type is not INT:
        return
    counter, (first, second) = loop.body.params[0], map(linear, stmt.args)
    if not inside.isdisjoint((*first.terms, *second.terms)):
        return
    if stmt.op in _WRAPS:
        if abs(first.coefficient(counter)) == 1 and not second.coefficient(counter) and second.terms:
            yield from (first, second - first - 1)
        return
    gap = first - second
    if abs(gap.coefficient(counter)) == 1:
        rising = gap * gap.coefficient(counter)
        at_start, at_end = rising.without(counter).number, (rising.without(counter) + linear(loop.args[0])).number
        if at_start is not None and -_NEAR <= at_start <= 0:
            yield rising - 1
        elif at_end is not None and 0 < at_end <= _NEAR:
            yield -rising - 1


class _Splitter(Rewriter):
    def __init__(self, middles: dict[Stmt, list[Linear]]) -> None:
        super().__init__()
        self.middles = middles

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt not in self.middles:
            return super().copy(stmt)
        b, counter, count = self.b, stmt.body.params[0], self.b.max(self[stmt.args[0]], 0)
        start: Value = ZERO
        stop = count
        for form in self.middles[stmt]:
            rest = b.evaluate(self.translated(form.without(counter)))
            if form.coefficient(counter) > 0:
                start = b.max(start, b.emit(ops.NEG, rest))
            else:
                stop = b.min(stop, b.add(rest, 1))
        first = b.min(start, count)
        last = b.max(stop, first)

        def run(low: Value, high: Value, carried: Sequence[Value], in_middle: bool) -> Sequence[Value]:
            def iteration(step: Value, values: Sequence[Value]) -> Sequence[Value]:
                self.bind([counter], [position := b.add(low, step)])
                for form in self.middles[stmt] * in_middle:
                    b.facts.assume_nonnegative(self.translated(form), b.scope)
                return self.inline(stmt.body, [position, *values])

            return b.loop(b.sub(high, low), carried, iteration, attrs=stmt.attrs if in_middle else COLD_LOOP)

        def part(number: Value, carried: Sequence[Value]) -> Sequence[Value]:
            """One copy of the body serves both ends."""
            opening = b.eq(number, 0)
            carried = run(b.select(opening, 0, last), b.select(opening, first, count), carried, in_middle=False)
            return b.branch(opening, lambda: run(first, last, carried, in_middle=True), lambda: carried)

        return b.loop(const(INT, 2), self.values(stmt.args[1:]), part, attrs=COLD_LOOP)
