"""Min-cut recomputation: chooses whether to tape or to recompute each value that the reverse sweep needs.

The choice is a minimum cut. Taping costs bytes and recomputing costs operations, each times how often it happens.
A load may be repeated only if no later write can have changed what it read:

    %v = load %x[%i]        # taped, since the store overwrites it
    %w = add %v, 1.0        # recomputed from %v
    store %x[%i], (mul %v, %w)
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, cached_property

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.analysis.costs import ASSUMED_TRIPS
from enzpy.compiler.analysis.lanes import Lanes
from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.mincut import INFINITE, Network
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import CONTRACT, Phase
from enzpy.compiler.ir.nodes import Block, Stmt, Value, literal

_COSTLY = 30


class Structure:
    """Where in the region each value and block lies."""

    def __init__(self, body: Block) -> None:
        self.top = body
        self.home: dict[Value, Block] = {}
        self.definition: dict[Value, Stmt] = {}
        self.owner: dict[Block, Stmt] = {}
        self.parent: dict[Stmt, Block] = {}
        self.frequency: dict[Block, int] = {body: 1}
        self.counters: set[Value] = set()
        self.trips: dict[Stmt, Value] = {}  # stands for how many times a `while` ran
        self._scan(body)

    def _scan(self, block: Block) -> None:
        self.home.update(dict.fromkeys(block.defined(), block))
        for stmt in block.stmts:
            self.definition.update(dict.fromkeys(stmt.results, stmt))
            if stmt.op in ops.LOOPS:
                self.counters.add(stmt.body.params[0])
            if stmt.op is ops.WHILE:
                self.trips[stmt] = Value(stmt.args[0].type, "trips", low=0)
                self.home[self.trips[stmt]] = block
            for nested in stmt.blocks:
                self.owner[nested], self.parent[stmt] = stmt, block
                self.frequency[nested] = self.frequency[block] * _repeats(stmt)
                self._scan(nested)

    def enclosing(self, block: Block) -> list[Stmt]:
        """The statements around a block, innermost first."""
        stmts = []
        while block is not self.top:
            stmts.append(self.owner[block])
            block = self.parent[stmts[-1]]
        return stmts


def _repeats(stmt: Stmt) -> int:
    if isinstance(stmt.loop.grid, Phase):
        return max(2, literal(stmt.args[0]))
    if stmt.op in ops.LOOPS:
        return max(2, min(literal(stmt.args[0]) or ASSUMED_TRIPS, ASSUMED_TRIPS))
    return ASSUMED_TRIPS if stmt.op is ops.FUNCTION else 1


class Planner:
    def __init__(self, context: Context, structure: Structure) -> None:
        self.context, self.structure = context, structure
        aliases, self.prices = context.aliases, context.aliases.function.target.tape
        merged = [value for value in structure.home if value.type.is_pointer and base_of(value) not in aliases.makers]
        # The shadow of any other allocation need not exist before the reverse sweep reaches its block.
        self.shared_allocations = aliases.roots_of(merged) | aliases.stored
        self.runs_in_lanes = cache(lambda loop: Lanes.of(loop, aliases) is not None)
        self.decisive = _feeding_conditions(context.body)

    @cached_property
    def kept_by_the_program(self) -> dict[Value, Stmt]:
        """For costly values, the store that leaves each in an array which nothing overwrites."""
        context, home, kept = self.context, self.structure.home, {}
        for block in self.structure.frequency if context.optimise and self.prices.rereads else ():
            for store in (stmt for stmt in block.stmts if stmt.op is ops.STORE):
                pointer, value = store.args[0], store.args[-1]
                costly = value.source is not None and value.source.op.cost >= _COSTLY and home.get(value) is block
                lasting = home.get(pointer, self.structure.top) is self.structure.top
                if (
                    costly
                    and lasting
                    and pointer.type.pointee is value.type
                    and all(x.serial < value.serial for x in store.access.args)
                ):
                    if not context.overwrites.changes_after(store, pointer):
                        kept[value] = store
        return kept

    def is_late_shadow(self, key: Key) -> bool:
        base = base_of(key[0])
        made_here = base in self.structure.definition and base in self.context.aliases.makers
        holds_shadows = base.type.is_pointer and base.type.pointee.is_pointer  # the forward sweep puts them there
        return key[1] != PRIMAL and made_here and not holds_shadows and base not in self.shared_allocations

    def is_at_hand(self, key: Key) -> bool:
        """Whether the reverse sweep can simply use it."""
        structure, value = self.structure, key[0]
        if value not in structure.home or value in structure.counters:
            return True
        return structure.home[value] is structure.top and not self.is_late_shadow(key)

    def ingredients(self, key: Key) -> list[Key] | None:
        """What it can be computed again from, or None if it cannot."""
        value, lane = key
        stmt = self.structure.definition.get(value)
        if stmt is None:
            return None
        if lane == PRIMAL and value in self.kept_by_the_program:
            return [(arg, PRIMAL) for arg in self.kept_by_the_program[value].access.args if arg.serial]
        if lane != PRIMAL:
            listed = stmt.op is ops.LOAD and self.context.optimise and self.is_repeatable(stmt)
            made = stmt.op.pure or listed or self.is_late_shadow(key)
            return [(arg, lane if arg.type.is_pointer else PRIMAL) for arg in stmt.free] if made else None
        repeats = stmt.op is ops.BUDGET or (self.context.optimise and self.is_repeatable(stmt))
        return [(arg, PRIMAL) for arg in stmt.free] if repeats else None

    def is_repeatable(self, stmt: Stmt) -> bool:
        if stmt.op is ops.LOAD:
            return not self.context.overwrites.changes_after(stmt, stmt.args[0])
        if stmt.op is ops.IF:
            return all(self.is_repeatable(nested) for block in stmt.blocks for nested in block.stmts)
        # A sum that may fuse with a product can round differently the second time, and flip a condition.
        return stmt.op.pure and not (stmt.attrs is CONTRACT and stmt.result in self.decisive)

    def redo_cost(self, value: Value) -> float:
        structure = self.structure
        if value in self.kept_by_the_program:
            return ops.LOAD.cost
        cost = sum(stmt.op.cost for stmt in structure.definition[value].walk())
        if self.prices.per_thread and value.source is not None and not value.type.is_float:
            return 0
        loop = next((stmt for stmt in structure.enclosing(structure.home[value]) if stmt.op in ops.LOOPS), None)
        in_lanes = loop is not None and not self.context.settings.cached and self.runs_in_lanes(loop)
        return cost / self.prices.gain_from_lanes if in_lanes else cost

    def tape_cost(self, key: Key) -> float:
        if self.is_late_shadow(key) or key[0].made_by(ops.BUDGET):
            return INFINITE
        value, structure = key[0], self.structure
        size, maker = value.type.size, structure.definition.get(base_of(value))
        if key[1] == PRIMAL and maker is not None and maker.op is ops.ALLOC:  # its memory must then be kept
            size += 256 + value.type.pointee.size * (literal(maker.args[0]) or ASSUMED_TRIPS)
        size += 16 * value.type.is_pointer  # what is known of its aliases is lost
        if structure.frequency[structure.home[value]] == 1:
            return 1  # a register
        prices, settings = self.prices, self.context.settings
        if prices.per_thread and settings.piece:
            around = structure.enclosing(structure.home[value])
            if all(stmt.op is ops.IF or stmt.loop.grid for stmt in around):
                return 1  # a register of each thread
        return prices.value + (prices.cached_byte if settings.cached else prices.byte) * size

    def choose(self, needed: Iterable[Key]) -> list[Key]:
        """The values to tape. Whatever else is needed is at hand, or is computed again from those."""
        network, structure = Network(), self.structure
        roots = [key for key in needed if not self.is_at_hand(key)]
        pending, recipes = list(roots), {}
        while pending:
            key = pending.pop()
            if key in recipes:
                continue
            recipes[key] = recipe = self.ingredients(key)
            frequency = structure.frequency[structure.home[key[0]]]
            cost = INFINITE if recipe is None else self.redo_cost(key[0])
            network.connect(network.SOURCE, ("redo", key), cost * frequency)
            network.connect(("redo", key), key, self.tape_cost(key) * frequency)
            for ingredient in recipe or ():
                if not self.is_at_hand(ingredient):
                    network.connect(ingredient, ("redo", key), INFINITE)
                    pending.append(ingredient)
        for key in roots:
            network.connect(key, network.SINK, INFINITE)
        not_redone = network.source_side()

        taped, seen, pending = [], set(), roots
        while pending:
            key = pending.pop()
            if key in recipes and key not in seen:
                seen.add(key)
                if ("redo", key) in not_redone:
                    taped.append(key)
                else:
                    pending += recipes[key] or ()
        return sorted(taped, key=lambda key: (key[0].serial, key[1]))


def _feeding_conditions(body: Block) -> set[Value]:
    """The floats from which, by pure ops alone, a condition or an integer is computed."""
    found: set[Value] = set()
    for stmt in reversed(list(body.walk())):
        if stmt.op.pure and (stmt.result in found or not stmt.result.type.is_float):
            found.update(arg for arg in stmt.args if arg.type.is_float)
    return found
