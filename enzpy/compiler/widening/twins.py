"""Planning for accumulator widening: finds the arrays that float32 terms are added to in loops.

It also finds over which statement each could have a *twin*, a float64 array that takes its additions. `arrays.py` does
the rewriting, and shows an example.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache

from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.flow import defined_inside, definitions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import FALSE, Block, Function, Stmt, Value
from enzpy.compiler.ir.types import F32, pointer

_ADDING = (ops.ACCUMULATE, MATMUL)
REPEATING = (*ops.LOOPS, ops.FUNCTION)


def adds_float32(stmt: Stmt) -> bool:
    return stmt.op in _ADDING and stmt.args[0].type is pointer(F32)


@dataclass(eq=False)
class Twin:
    """For one array, or for several that a pointer chooses among."""

    bases: frozenset[Value]
    wholes: list[Whole] | None  # None if their extents are not known
    others: list[Stmt]  # the loads and stores
    searched: bool = False  # which array an addition goes to is told by its address
    listing: Stmt | None = None  # what loads the base from a list, each of whose slots then has a row of the twin
    adds: list[Stmt] = field(default_factory=list)
    needed: Value = FALSE
    origins: dict[Value, Value] = field(default_factory=dict)  # what stands for each base
    stretches: dict[Value, tuple[Value, Value]] = field(default_factory=dict)  # of each: lowest offset and elements


class Planner:
    """Finds the *site* of each twin: the outermost statement in which every use of its array can be rewritten."""

    def __init__(self, function: Function, roots: Set[Value]) -> None:
        self.aliases, self.extents = Aliases(replace(function, overlapping=False)), Extents(function)
        self.may_overlap = frozenset(roots).intersection(function.body.params) if function.overlapping else ()
        self.inside, self.touches, self.twin_at = cache(defined_inside), cache(self._touches), cache(self._twin_at)
        self.function, self.definitions = function, definitions(function.body)
        self.sites: dict[Stmt, dict[object, Twin]] = defaultdict(dict)
        for add, around in _additions(function.body, ()):
            if self.aliases.roots(add.args[0]) <= roots:
                self.place(add, [stmt for stmt in around if stmt.op in REPEATING] + [add] * (add.op is MATMUL))

    def place(self, add: Stmt, candidates: Sequence[Stmt]) -> None:
        for site in candidates:
            if twin := self.twin_at(site, base_of(add.args[0])):
                self.sites[site].setdefault((twin.bases, twin.searched), twin).adds.append(add)
                return

    def _touches(self, site: Stmt) -> dict[Value, list[tuple[Stmt, Value | None]]]:
        """By root, with the pointer for those that a twin can follow."""
        found: dict[Value, list[tuple[Stmt, Value | None]]] = defaultdict(list)
        for stmt in site.walk():
            if not stmt.blocks and not (stmt.op is ops.CALL and stmt.args[0] not in site.free):
                plain = stmt.op in (ops.LOAD, ops.STORE, *_ADDING)
                factors = self.aliases.roots_of(stmt.args[1:] if stmt.op is MATMUL else ())
                for root in frozenset().union(*self.aliases.effects(stmt)):
                    found[root].append((stmt, stmt.args[0] if plain and root not in factors else None))
        return found

    def _twin_at(self, site: Stmt, base: Value) -> Twin | None:
        roots, size = self.aliases.roots(base), 0
        while size != (size := len(roots)):
            touches = [touch for root in roots for touch in self.touches(site).get(root, ())]
            pointers = [p for _, p in touches if p is not None]
            roots |= self.aliases.roots_of(pointers)
        if len(pointers) < len(touches):
            return None
        rivals = self.may_overlap if not roots.isdisjoint(self.may_overlap) else ()
        if any(p is None or s.op not in _ADDING for root in rivals for s, p in self.touches(site).get(root, ())):
            return None
        others = list(dict.fromkeys(stmt for stmt, _ in touches if stmt.op not in _ADDING))
        wholes = self.extents.of(pointers)
        if wholes is None:
            if base not in self.inside(site):
                apart = not any(self.aliases.may_alias(stmt.args[0], base) for stmt in others)
                return Twin(frozenset((base,)), None, []) if apart else None
            if others:
                return None
            if roots <= _in_scope(self.function.body, site) and (wholes := self.extents.of(roots)):
                return Twin(roots, wholes, [], searched=True)
            return self._twin_of_list(site, base)
        bases = frozenset(whole.base for whole in wholes)
        return Twin(bases, wholes, others) if bases.isdisjoint(self.inside(site)) else None

    def _twin_of_list(self, site: Stmt, base: Value) -> Twin | None:
        load = self.definitions.get(base)
        if load is None or load.op is not ops.LOAD or base_of(load.args[0]) in self.inside(site):
            return None
        unchanged = self.aliases.effects(site).writes.isdisjoint(self.aliases.roots(load.args[0]))
        return Twin(frozenset((base,)), None, [], listing=load) if unchanged else None


def _in_scope(block: Block, site: Stmt) -> set[Value]:
    found = set(block.params)
    for stmt in itertools.takewhile(lambda stmt: stmt is not site, block.stmts):
        for nested in stmt.blocks:
            if site in nested.walk():
                return found | _in_scope(nested, site)
        found.update(stmt.results)
    return found


def _additions(block: Block, around: tuple[Stmt, ...]) -> Iterator[tuple[Stmt, tuple[Stmt, ...]]]:
    for stmt in block.stmts:
        if adds_float32(stmt):
            yield stmt, around
        for nested in stmt.blocks if not stmt.ops.isdisjoint(_ADDING) else ():
            yield from _additions(nested, (*around, stmt))
