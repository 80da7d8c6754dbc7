"""How values pass unchanged through control flow and stacks, and reachability over such edges."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import StackSlot
from enzpy.compiler.ir.nodes import Block, Stmt, Value
from enzpy.compiler.ir.types import INT

T = TypeVar("T", bound=Hashable)


class Slot(Value):
    """Stands for whatever one position of a push holds."""

    __slots__ = ()


class Flows:
    """The copies that statements make, as (from, to) pairs. Statements must be given in program order."""

    def __init__(self) -> None:
        self._functions: dict[Value, Block] = {}
        self._slots: dict[tuple[object, int], Slot] = {}

    def slots(self, stmt: Stmt) -> list[Slot]:
        values = stmt.args[1:] if stmt.op is ops.PUSH else stmt.results
        keys = [(stmt.attr(StackSlot).slot, position) for position in range(len(values))]
        return [self._slots.setdefault(key, Slot(value.type)) for key, value in zip(keys, values, strict=True)]

    def of(self, stmt: Stmt) -> Iterator[tuple[Value, Value]]:
        op = stmt.op
        if op is ops.PUSH:
            yield from zip(stmt.args[1:], self.slots(stmt), strict=True)
        elif op is ops.POP:
            yield from zip(self.slots(stmt), stmt.results, strict=True)
        elif op is ops.IF:
            for block in stmt.blocks:
                yield from zip(block.results, stmt.results, strict=True)
        elif op in ops.LOOPS:
            carried = stmt.body.params[1:]
            yield from zip(stmt.args[1:], carried, strict=True)
            yield from zip(stmt.body.results, carried, strict=True)
            yield from zip(carried, stmt.results, strict=True)
        elif op is ops.FUNCTION:
            self._functions[stmt.result] = self._functions[stmt.body.params[0]] = stmt.body
        elif op is ops.CALL:
            if body := self._functions.get(stmt.args[0]):
                yield from zip(stmt.args[1:], body.params[1:], strict=True)
                yield from zip(body.results, stmt.results, strict=True)
        elif op in ops.REGIONS:
            yield from zip(stmt.args, stmt.body.params, strict=False)
            yield from zip(stmt.body.results, stmt.results, strict=False)
        elif op is ops.CUSTOM:
            yield from zip(stmt.args, stmt.body.params, strict=True)
            yield from zip(stmt.body.results, stmt.results, strict=True)
            yield from zip(stmt.body.results, stmt.blocks[1].params, strict=False)


def pointer_copies(stmts: Iterable[Stmt]) -> list[tuple[Value, Value]]:
    """The pairs of pointers of which the second may be made from the first."""
    flows, pairs = Flows(), list[tuple[Value, Value]]()
    for stmt in stmts:
        derives = stmt.op.pure or stmt.op is ops.STOP_ARRAY
        pairs += [(arg, stmt.result) for arg in stmt.args] if derives else flows.of(stmt)
    return [(source, target) for source, target in pairs if source.type.is_pointer and target.type.is_pointer]


def edges_of(pairs: Iterable[tuple[Value, Value]]) -> dict[Value, list[Value]]:
    edges = defaultdict(list)
    for start, end in pairs:
        edges[start].append(end)
    return edges


def reachable(starts: Iterable[T], edges: Mapping[T, Iterable[T]]) -> set[T]:
    found = set(starts)
    pending = list(found)
    while pending:
        for successor in edges.get(pending.pop(), ()):
            if successor not in found:
                found.add(successor)
                pending.append(successor)
    return found


def use_counts(block: Block) -> Counter[Value]:
    counts = Counter(block.results)
    for stmt in block.walk():
        counts.update(stmt.args)
        for nested in stmt.blocks:
            counts.update(nested.results)
    return counts


def definitions(block: Block) -> dict[Value, Stmt]:
    return {result: stmt for stmt in block.walk() for result in stmt.results}


def defined_inside(stmt: Stmt) -> set[Value]:
    return {value for nested in stmt.walk() for block in nested.blocks for value in block.defined()}


def sizes_of_allocations(block: Block) -> set[Value]:
    """The values from which the size of an allocation may be computed. Any integer kept in memory counts."""
    flows, sources, sizes = Flows(), defaultdict(list), list[Value]()
    for stmt in block.walk():
        for source, target in ((arg, stmt.result) for arg in stmt.args) if stmt.op.pure else flows.of(stmt):
            if target.type is INT:
                sources[target].append(source)
        sizes += stmt.args if stmt.op is ops.ALLOC else stmt.args[-1:] if stmt.op is ops.STORE else ()
    return reachable(sizes, sources)
