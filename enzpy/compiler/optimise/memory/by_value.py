"""Scalar replacement across control flow: passes a small array through a branch or a loop as its elements.

The array must never be written again. For one of two elements:

    for %i in range(%n) carry(%y = %start):        for %i in range(%n) carry(%0 = load %start[0], %1 = load %start[1]):
      ...                                     =>     %y = alloc *f64 2
      yield %next                                    store %y[0], %0;  store %y[1], %1
                                                     ...
                                                     yield (load %next[0]), (load %next[1])

After `y = y + h * slope(y)` on three elements, no step then allocates, and `scalarise` can keep them in registers.
Where it matters which array it is, as when it is returned, its address goes along.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases, base_of, bases_of
from enzpy.compiler.analysis.extents import Extents
from enzpy.compiler.analysis.flow import Flows, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.labels import instance_label, open_loops
from enzpy.compiler.ir.nodes import ONE, Access, Function, Stmt, Value, const, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_MOST_ELEMENTS = 16


def pass_by_value(function: Function) -> Function:
    merges = [stmt for stmt in function.body.walk() if stmt.op in (ops.IF, *ops.LOOPS)]
    if not any(result.type.is_pointer for stmt in merges for result in stmt.results):
        return function
    found = _Candidates(function, merges)
    return _Spreader(found.sizes, found.located).run(function) if found.sizes else function


class _Candidates:
    def __init__(self, function: Function, merges: Sequence[Stmt]) -> None:
        self.aliases, self.extents = Aliases(function), Extents(function)
        self.sizes: dict[Value, int] = {}  # for each pointer at which paths meet
        links: dict[Value, list[Value]] = defaultdict(list)
        flows = Flows()
        merged: set[Value] = set()
        for source, target in (pair for stmt in merges for pair in flows.of(stmt) if pair[1].type.is_pointer):
            merged.add(target)
            if source.serial:
                links[source].append(target)
                links[target].append(source)
        self.changing = self.written_after_merging(function)
        measured = (arg for stmt in function.body.walk() if stmt.op is ops.DISTANCE for arg in stmt.args)
        observed = self.aliases.roots_of(measured)
        self.changing |= observed & self.aliases.stored  # a list has no room for the address
        self.located = {pointer for pointer in merged if not observed.isdisjoint(self.aliases.roots(pointer))}
        unseen = dict.fromkeys(links)
        while unseen:
            group = reachable([next(iter(unseen))], links)
            for value in group:
                del unseen[value]
            sizes = set(map(self.size_if_settled, group - merged))
            if len(sizes) == 1 and (size := sizes.pop()):
                self.sizes.update(dict.fromkeys(group & merged, size))

    def size_if_settled(self, pointer: Value) -> int | None:
        wholes = self.extents.of([pointer]) or []
        if (
            len(wholes) != 1
            or wholes[0].base is not pointer
            or wholes[0].offsets
            or wholes[0].extent.strides is not None
        ):
            return None
        size = math.prod(literal(extent) or 0 for extent in wholes[0].extent.shape)
        return size if 0 < size <= _MOST_ELEMENTS and self.changing.isdisjoint(self.aliases.roots(pointer)) else None

    def written_after_merging(self, function: Function) -> set[Value]:
        """All written memory, except arrays written only directly, in their own block, before they are passed on."""
        changing: set[Value] = set()
        open_writes: set[Stmt] = set()
        for block in (function.body, *(block for stmt in function.body.walk() for block in stmt.blocks)):
            fresh: set[Value] = set()
            for stmt in block.stmts:
                if stmt.op is ops.ALLOC:
                    fresh.add(stmt.result)
                elif fresh and not stmt.op.pure and not fresh.isdisjoint(stmt.free):
                    nested = list(stmt.walk())
                    passed = (value for s in nested for inner in s.blocks for value in (*s.args, *inner.results))
                    fresh -= self.aliases.roots_of(passed)
                    open_writes.update(s for s in nested if fresh.issuperset(map(base_of, ops.pointers_written(s))))
        for stmt in function.body.walk():
            if stmt not in open_writes and stmt.op is not ops.CLOBBER:
                changing |= self.aliases.roots_of(ops.pointers_written(stmt))
        return changing


class _Spreader(Rewriter):
    def __init__(self, sizes: dict[Value, int], located: set[Value]) -> None:
        super().__init__()
        self.sizes, self.located = sizes, located.intersection(sizes)
        self.addresses: dict[Value, Value] = {}  # of the array that each new allocation stands for, in elements
        self.sites: dict[Value, int] = {}

    def address(self, pointer: Value) -> Value:
        b = self.b
        if moved := pointer.made_by(ops.OFFSET):
            return b.emit(ops.WRAPPING_ADD, self.address(moved.args[0]), moved.args[1])
        if choice := pointer.made_by(ops.SELECT):
            return b.select(choice.args[0], *map(self.address, choice.args[1:]))
        if pointer in self.addresses:
            return self.addresses[pointer]
        loops = [loop for loop in open_loops(b) if loop.depth <= b.home(pointer).depth]
        if not loops:
            return b.emit(ops.DISTANCE, pointer, zero(pointer.type))
        # The allocation will be removed, so give it a made-up address that no real memory has.
        label = instance_label(b, self.sites.setdefault(pointer, len(self.sites) + 1), loops)
        return b.emit(ops.OR, b.emit(ops.SHIFT_LEFT, b.emit(ops.UNSIGNED_SHIFT_RIGHT, label, 8), 5), -(2**62))

    def is_spread(self, pointer: Value) -> bool:
        return any(base in self.addresses for base in bases_of(pointer))

    def spread(self, values: Sequence[Value], places: Sequence[Value]) -> list[Value]:
        flat: list[Value] = []
        for value, place in zip(values, places, strict=True):
            if place not in self.sizes:
                flat.append(value)
            elif value.serial:
                flat += (self.b.load(_element(value, k)) for k in range(self.sizes[place]))
            else:  # it will not be read
                flat += [zero(place.type.pointee.loaded)] * self.sizes[place]
            flat += [self.address(value)] if place in self.located else []
        return flat

    def gathered(self, flat: Sequence[Value], places: Sequence[Value]) -> list[Value]:
        values, parts = [], iter(flat)
        for place in places:
            size = self.sizes.get(place, 0)
            values.append(self.b.alloc(place.type.pointee, const(INT, size), name=place.name) if size else next(parts))
            for k in range(size):
                self.b.store(_element(values[-1], k), next(parts))
            if place in self.located:
                self.addresses[values[-1]] = next(parts)
        return values

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b, places = self.b, stmt.results
        if stmt.op is ops.DISTANCE and any(map(self.is_spread, pointers := self.values(stmt.args))):
            return (b.emit(ops.WRAPPING_SUB, *map(self.address, pointers)),)
        if not stmt.blocks or self.sizes.keys().isdisjoint(places):
            return super().copy(stmt)
        if stmt.op is ops.IF:
            then, otherwise = (lambda arm=arm: self.spread(self.inline(arm), places) for arm in stmt.blocks)
            return self.gathered(self.branch(stmt, then, otherwise), places)

        def body(counter: Value, flat: Sequence[Value]) -> list[Value]:
            return self.spread(self.inline(stmt.body, [counter, *self.gathered(flat, places)]), places)

        initial = self.spread(self.values(stmt.args[1:]), places)
        return self.gathered(b.loop(self[stmt.args[0]], initial, body, stmt.op, stmt.attrs), places)


def _element(pointer: Value, k: int) -> Access:
    return Access(pointer, (const(INT, k),), (ONE,))
