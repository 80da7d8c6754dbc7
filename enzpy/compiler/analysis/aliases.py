"""Which memory each pointer may point into, and which memory each statement may touch.

A root stands for a piece of memory: a function's parameter, or every allocation made by one statement.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from enzpy.compiler.analysis.flow import Flows, edges_of, pointer_copies, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import Functions, is_shared
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.regions import Region, flat

Roots = frozenset[Value]
NO_ROOTS: Roots = frozenset()
_MAKE_MEMORY = (ops.ALLOC, ops.SNAPSHOT, ops.NEW_STACK, ops.CALLBACK, ops.FORWARD)


class Effects(NamedTuple):
    reads: Roots
    writes: Roots


def base_of(pointer: Value) -> Value:
    while moved := pointer.made_by(ops.OFFSET):
        pointer = moved.args[0]
    return pointer


def bases_of(pointer: Value) -> list[Value]:
    """The same, for each pointer that it is chosen from."""
    choice = base_of(pointer).made_by(ops.SELECT)
    return [base for option in choice.args[1:] for base in bases_of(option)] if choice else [base_of(pointer)]


class Aliases:
    def __init__(self, function: Function) -> None:
        self.function, self.functions = function, Functions(function.body)
        self.makers: dict[Value, Stmt] = {}  # the statement behind each root that is not a parameter
        self.contents: dict[Value, set[Value]] = defaultdict(set)  # the roots whose pointers a root may hold
        self._roots: dict[Value, set[Value]] = defaultdict(set)
        self._rotations: dict[Value, tuple[Stmt, int]] = {}
        self._effects: dict[Stmt, Effects] = {}
        self._met: dict[tuple[Value, Value], bool] = {}
        self._summaries: dict[Stmt, Effects] = {}  # of each function, without those that it calls
        parameters = [param for param in function.body.params if param.type.is_pointer]
        for param in parameters:
            self._roots[param].add(parameters[0] if function.overlapping else param)
        self._solve(function.body)
        self._frozen = {value: frozenset(roots) for value, roots in self._roots.items()}
        self.all: Roots = NO_ROOTS.union(*self._frozen.values())
        self.stored: Roots = NO_ROOTS.union(*self.contents.values())

    def roots(self, pointer: Value) -> Roots:
        return self._frozen.get(pointer, NO_ROOTS)

    def roots_of(self, values: Iterable[Value]) -> Roots:
        return NO_ROOTS.union(*map(self.roots, values))

    def may_alias(self, first: Value, second: Value) -> bool:
        """For two pointers that are in scope together."""
        if self.roots(first).isdisjoint(self.roots(second)):
            return False
        older, newer = sorted(map(base_of, (first, second)), key=self._ranks.__getitem__)
        if older is not newer and newer in self.makers and self.makers[newer].op is ops.ALLOC:
            return False  # the older may point into what an earlier iteration allocated, but not into this
        if older is not newer and newer in self._returned_anew:
            return self._returned_anew.get(older) is self._returned_anew[newer] and self._met_before(older, newer)
        if older in self._handed_over and newer in self._handed_over and older is not newer:
            return self._met_before(older, newer)
        left, right = (base_of(pointer).made_by(ops.SELECT) for pointer in (first, second))
        if left and right and left.args[0] is right.args[0]:
            return any(map(self.may_alias, left.args[1:], right.args[1:]))
        one, other = self._rotations.get(base_of(first)), self._rotations.get(base_of(second))
        return not (one and other and one[0] is other[0] and one[1] != other[1])

    def _met_before(self, first: Value, second: Value) -> bool:
        """For two pointers that are handed over together: whether they may alias at any place that they come from."""
        if (first, second) not in self._met:
            self._met[first, second] = True
            (one, sources), (other, partners) = self._handed_over[first], self._handed_over[second]
            self._met[first, second] = one is not other or any(map(self.may_alias, sources, partners))
        return self._met[first, second]

    @cached_property
    def _handed_over(self) -> dict[Value, tuple[Stmt, Sequence[Value]]]:
        """The parameters and results of shared functions, and what those pop: each with its statement and sources."""
        shared = {function for function in self.functions.values() if is_shared(function)}
        rows: dict[object, list[Sequence[Value]]] = defaultdict(list)
        takers: list[tuple[Stmt, Sequence[Value], list[Sequence[Value]]]] = []
        for stmt in self.function.body.walk() if shared else ():
            if stmt in shared:
                takers.append((stmt, stmt.body.params, rows[stmt]))
            elif stmt.op is ops.CALL and (function := self.functions.get(stmt.args[0])) and function in shared:
                rows[function].append(stmt.args)
                takers.append((stmt, stmt.results, [function.body.results]))
            elif stmt.op is ops.PUSH:
                rows[stmt.attrs].append(stmt.args[1:])
            elif stmt.op is ops.POP:
                takers.append((stmt, stmt.results, rows[stmt.attrs]))
        return {x: (stmt, [row[k] for row in given]) for stmt, taken, given in takers for k, x in enumerate(taken)}

    @cached_property
    def _returned_anew(self) -> dict[Value, Stmt]:
        return {value: stmt for value, (stmt, _) in self._handed_over.items() if stmt.op is ops.CALL}

    def is_made_by(self, function: Stmt, pointer: Value) -> bool:
        """Whether it points into memory that the present call of a shared function has made."""
        base = base_of(pointer)
        is_new = base in self._returned_anew or (base in self.makers and self.makers[base].op is ops.ALLOC)
        return is_new and is_shared(function) and base not in function.free

    @cached_property
    def _ranks(self) -> dict[Value, int]:
        """Where in the program each value is defined."""
        ranks = dict.fromkeys(self.function.body.params, -1)
        for rank, stmt in enumerate(self.function.body.walk()):
            ranks.update((value, rank) for value in stmt.results)
            ranks.update((value, rank) for block in stmt.blocks for value in block.params)
        return ranks

    def effects(self, stmt: Stmt) -> Effects:
        """What the statement may read and write, its blocks and the functions that it calls included."""
        if not (stmt.blocks or stmt.op.reads or stmt.op.writes or stmt.op is ops.CALL):
            return _NO_EFFECTS
        if stmt not in self._effects:
            self._effects[stmt] = self._gather(stmt)
        return self._effects[stmt]

    def private_to(self, block: Block) -> Roots:
        """The memory that is made anew each time the block runs, and cannot be reached afterwards."""
        if block.ops.isdisjoint(_MAKE_MEMORY):
            return NO_ROOTS
        made = {result for stmt in block.walk() if stmt.op in _MAKE_MEMORY for result in stmt.results}
        escaping = set(self.roots_of(block.results))
        if not made.isdisjoint(self.stored):
            escaping.update(*(held for holder, held in self.contents.items() if holder not in made))
            escaping = reachable(escaping, self.contents)
        return frozenset(made - escaping) & self.all

    def derivations(self, block: Block) -> dict[Value, list[Value]]:
        """The pointers that the block may make from each one, also by way of a list. Finer than their roots."""
        loads = [stmt for stmt in block.walk() if stmt.op is ops.LOAD and stmt.result.type.is_pointer]
        pairs = [*pointer_copies(block.walk()), *((load.args[0], load.result) for load in loads)]
        for store in (stmt for stmt in block.walk() if stmt.op is ops.STORE and stmt.args[-1].type.is_pointer):
            holders = self.roots(store.args[0])
            pairs += [(store.args[-1], load.result) for load in loads if holders & self.roots(load.args[0])]
        return edges_of(pairs)

    def _gather(self, stmt: Stmt) -> Effects:
        if stmt.op is ops.SUSPEND:
            return Effects(self.all, self.all)
        parts = [self.effects(nested) for block in stmt.blocks for nested in block.stmts]
        if stmt.op is ops.CALL:
            parts = [self._summary(function) for function in self.functions.reached_from(stmt)]
        return _together([*parts, self._own(stmt)])

    def _summary(self, function: Stmt) -> Effects:
        """What a shared function does to its new memory is of no concern to what ran before the call."""
        if function not in self._summaries:
            touched = (
                [x for stmt in function.walk() for x in way(stmt)] for way in (ops.pointers_read, ops.pointers_written)
            )
            old = (self.roots_of(x for x in pointers if not self.is_made_by(function, x)) for pointers in touched)
            self._summaries[function] = Effects(*old)
        return self._summaries[function]

    def _own(self, stmt: Stmt) -> Effects:
        return Effects(self.roots_of(ops.pointers_read(stmt)), self.roots_of(ops.pointers_written(stmt)))

    def _solve(self, body: Block) -> None:
        flows, copies, loops = Flows(), [], []
        loads: list[tuple[Value, Value]] = []
        stores: list[tuple[Value, Value]] = []
        for stmt in body.walk():
            if stmt.op.pure:
                if stmt.results[0].type.is_pointer:
                    copies += [(arg, stmt.result) for arg in stmt.args if arg.type.is_pointer]
                continue
            copies += [(source, target) for source, target in flows.of(stmt) if target.type.is_pointer]
            if stmt.op in _MAKE_MEMORY:
                copies += self._make(stmt)
            elif stmt.op is ops.STOP_ARRAY:
                copies.append((stmt.args[0], stmt.result))
            elif stmt.op is ops.LOAD and stmt.result.type.is_pointer:
                loads.append((stmt.args[0], stmt.result))
            elif stmt.op in (ops.STORE, ops.PUSH):
                stores += [(arg, stmt.args[0]) for arg in stmt.args[1:] if arg.type.is_pointer]
            elif stmt.op is ops.CUSTOM:
                shadows = [p for p in stmt.blocks[1].params[len(stmt.results) :] if p.type.is_pointer]
                for shadow in shadows:
                    self._roots[shadow].add(shadows[0])
            elif stmt.op in ops.LOOPS:
                loops.append(stmt)
        self._propagate(copies, loads, stores)
        for loop in loops:
            self._find_rotation(loop)

    def _make(self, stmt: Stmt) -> list[tuple[Value, Value]]:
        own = stmt.results[len(stmt.body.results) if stmt.blocks else 0 :]
        made = [result for result in own if result.type.is_pointer]
        for result in made:
            # The tangents of a region's results may be one another, or the shadows that it was given.
            self._roots[result].add(made[0] if stmt.op is ops.FORWARD else result)
            self.makers[result] = stmt
        shadows = flat(Region.of(stmt).partners) if stmt.op is ops.FORWARD else ()
        return [(shadow, result) for shadow in shadows if shadow.type.is_pointer for result in made]

    def _propagate(
        self, copies: list[tuple[Value, Value]], loads: list[tuple[Value, Value]], stores: list[tuple[Value, Value]]
    ) -> None:
        roots, size = self._roots, -1
        while size != (size := sum(map(len, (*roots.values(), *self.contents.values())))):
            for source, target in copies:
                roots[target] |= roots[source]
            for stored, container in stores:
                for holder in roots[container]:
                    self.contents[holder] |= roots[stored]
            for container, loaded in loads:
                roots[loaded].update(*(self.contents.get(holder, ()) for holder in list(roots[container])))

    def _find_rotation(self, loop: Stmt) -> None:
        """Buffers that start apart and only trade places are apart in every iteration."""
        carried = loop.body.params[1:]
        positions = [k for k, value in enumerate(loop.body.results) if value.type.is_pointer and value in carried]
        if {loop.body.results[k] for k in positions} != {carried[k] for k in positions}:
            return
        starts = [self._roots[loop.args[1 + k]] for k in positions]
        if sum(map(len, starts)) == len(set().union(*starts)):
            for k in positions:
                self._rotations[carried[k]] = (loop, k)


def _together(parts: list[Effects]) -> Effects:
    return Effects(NO_ROOTS.union(*(part.reads for part in parts)), NO_ROOTS.union(*(part.writes for part in parts)))


_NO_EFFECTS = Effects(NO_ROOTS, NO_ROOTS)
