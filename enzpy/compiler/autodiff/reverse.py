"""Reverse mode: plan the tape, emit the primal that fills it, and then the adjoint that reads it.

For a loop that multiplies:

    %y = for %i in range(%n) carry(%p = 1.0):   =>   %y = for %i in range(%n) carry(%p = 1.0):
      yield (mul %p, (load %x[%i]))                    store %tape[%i], %p
                                                       yield (mul %p, (load %x[%i]))
                                                     for %k in range(%n) carry(%d_p = %d_y):
                                                       %i = sub (sub %n, 1), %k
                                                       accumulate %d_x[%i], (mul %d_p, (load %tape[%i]))
                                                       yield (mul %d_p, (load %x[%i]))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from enzpy.compiler.autodiff.adjoint import Adjoints
from enzpy.compiler.autodiff.checkpointing import Snapshots
from enzpy.compiler.autodiff.companions import Companions
from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.matrices import SavedOperands
from enzpy.compiler.autodiff.per_iteration import PerIteration
from enzpy.compiler.autodiff.planner import Planner, Structure
from enzpy.compiler.autodiff.tape import Tape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Attributes, Failure, StackSlot
from enzpy.compiler.ir.builder import Builder, Scope
from enzpy.compiler.ir.nodes import ONE, Block, Stmt, Value
from enzpy.compiler.ir.regions import flat
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import STACK

_TAPE_TOO_LARGE = Failure("MemoryError", "the tape would not fit in memory; wrap the outer loop in `checkpointed`")


class Plan:
    """Every decision about one region."""

    def __init__(self, context: Context) -> None:
        self.context, self.per_iteration, self.structure = context, PerIteration(context), Structure(context.body)
        for loop, restart in self.per_iteration.checkpointed.items():
            self.structure.home.update(dict.fromkeys(restart.values, self.structure.parent[loop]))
        self.planner = Planner(context, self.structure)
        self.saved = SavedOperands(context, self.structure)
        needs = _Needs(self.structure, self.saved)
        rehearsal = Adjoints(context, self.per_iteration, Builder(), needs)
        for output in context.body.results[: context.region.outputs]:
            rehearsal.add(output, [Value(output.type) for _ in context.lanes])
        rehearsal.sweep(context.body)
        self.needed = list(needs.keys)
        self.taped = self.planner.choose(self.needed)
        self.tape = Tape(self.structure, self.taped)


def reverse(plan: Plan, outer: Rewriter) -> list[Value]:
    b, context, body = outer.b, plan.context, plan.context.body
    primal = _Augmented(plan, outer)
    primal.enter()
    outputs = body.results[: context.region.outputs]
    seeds = outer.values(flat(context.region.seeds))
    if context.settings.split:
        seeds = [Value(output.type, "seed") for output in outputs for _ in context.lanes]
        b.add_stmt(ops.SUSPEND, primal.values(body.results[len(outputs) :]), seeds)

    memory = _Recall(plan, primal)
    adjoints = Adjoints(context, plan.per_iteration, b, memory)
    memory.begin(body, None)
    adjoints.add_each(outputs, seeds)
    adjoints.sweep(body)
    for stmt in body.stmts:
        if stmt in plan.per_iteration.dependents:
            b.span = stmt.span
            primal.bind(stmt.results, primal.copy(stmt))
    return [*primal.values(body.results), *adjoints.read(param for param in body.params if param.type.is_float)]


class _Needs:
    """Stands in for the tape during a dry run of the reverse sweep, and records the values that it needs."""

    def __init__(self, structure: Structure, saved: SavedOperands) -> None:
        self.structure, self.saved = structure, saved
        self.keys: dict[Key, None] = {}

    def get(self, key: Key) -> Value:
        self.keys[key] = None
        return Value(key[0].type)  # a new one each time, so that nothing folds away that may not fold later

    def begin(self, block: Block, counter: Value | None) -> None:
        pass

    def trips(self, loop: Stmt) -> Value:
        return self.get((self.structure.trips.get(loop, loop.args[0]), PRIMAL))

    def uses_stack(self, stmt: Stmt) -> bool:
        return True

    def ran_late(self, stmt: Stmt, results: Sequence[Value]) -> None:
        pass


class _Augmented(Companions):
    """The forward sweep."""

    def __init__(self, plan: Plan, outer: Rewriter) -> None:
        super().__init__(plan.context, outer)
        self.plan, self.tape = plan, plan.tape
        self.slots: dict[Block, object] = defaultdict(object)

    def twin_attrs(self, stmt: Stmt) -> Attributes:
        return replace(stmt.allocation, zeroed=True) if stmt.op is ops.ALLOC else stmt.attrs

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        b, tape = self.b, self.tape
        if stack := tape.stack_made_in.get(block):
            self.bind([stack], b.add_stmt(ops.NEW_STACK, (), (Value(STACK),)))
        results = super().inline(block, args)
        for key in tape.stored.get(block, ()):
            b.store(tape.columns[key].element(b, self.get), self.get(key))
        if keys := tape.pushed.get(block):
            b.add_stmt(ops.PUSH, [self[tape.stack_of[block]], *map(self.get, keys)], attrs=StackSlot(self.slots[block]))
        return results

    def statement(self, stmt: Stmt) -> None:
        if stmt in self.plan.per_iteration.delayed or stmt in self.plan.per_iteration.dependents:
            return
        for column in self.tape.columns_before.get(stmt, ()):
            size = self.elements([self[loop.args[0]] for loop in column.loops])
            self.bind([column.memory], [self.b.alloc(column.memory.type.pointee, size)])
        if restart := self.plan.per_iteration.checkpointed.get(stmt):
            snapshots = Snapshots(restart, self.b, self.__getitem__)
            step = partial(self.primal_only().inline, restart.replays.first)
            self.bind(stmt.results, snapshots.forward(step, lambda old, new: self.bind([old], [new])))
        elif stmt.op is ops.IF:
            self.through_if(stmt, [self.tape.exported.get(block, ()) for block in stmt.blocks])
        elif stmt.op is ops.WHILE:
            self.through_loop(stmt, self.plan.structure.trips[stmt])
        else:
            super().statement(stmt)
            self.env.update(self.plan.saved.save(self.b, stmt, self.get, self.plan.needed))

    def elements(self, counts: Sequence[Value]) -> Value:
        b, total = self.b, ONE
        for count in counts:
            count = b.max(count, 0)
            b.check(b.emit(ops.MUL_FITS, total, count), _TAPE_TOO_LARGE)
            total = b.mul(total, count)  # type: ignore[assignment]
        return total


class _Recall(Rewriter):
    """Gives the adjoint the primal's values: from the tape, or by computing them again."""

    def __init__(self, plan: Plan, primal: _Augmented) -> None:
        super().__init__(primal.b)
        self.plan, self.primal, self.structure, self.tape = plan, primal, plan.structure, plan.tape
        self.saved = plan.saved
        self.scopes: dict[Block, Scope] = {}
        self.known: dict[Key, Value] = {}
        self.exported = {key for keys in self.tape.exported.values() for key in keys}

    def begin(self, block: Block, counter: Value | None) -> None:
        self.scopes[block] = self.b.scope
        if counter is not None:
            self.known[block.params[0], PRIMAL] = counter
        if keys := self.tape.pushed.get(block):
            stack = self.get((self.tape.stack_of[block], PRIMAL))
            popped = [value.like() for value, _ in keys]
            self.b.add_stmt(ops.POP, (stack,), popped, attrs=StackSlot(self.primal.slots[block]))
            self.known.update(zip(keys, popped, strict=True))

    def trips(self, loop: Stmt) -> Value:
        return self.get((self.structure.trips.get(loop, loop.args[0]), PRIMAL))

    def uses_stack(self, stmt: Stmt) -> bool:
        return self.tape.uses_stack(stmt)

    def ran_late(self, stmt: Stmt, results: Sequence[Value]) -> None:
        self.primal.bind(stmt.results, results)

    def get(self, key: Key) -> Value:
        if key in self.known:
            return self.known[key]
        if key in self.exported or self.plan.planner.is_at_hand(key):
            return self.primal.get(key)
        b, span = self.b, self.b.span
        with b.outside(self.scopes[self.structure.home[key[0]]]), b.contracting(False):
            if column := self.tape.columns.get(key):
                self.known[key] = b.load(column.element(b, self.get))
            else:
                self.recompute(*key)
        b.span = span
        recalled = self.known[key]
        if recalled.serial and recalled.name is None and key[1] == PRIMAL:
            recalled.name = key[0].name
        return recalled

    def recompute(self, value: Value, lane: int) -> None:
        stmt = self.structure.definition[value]
        if lane == PRIMAL and (store := self.plan.planner.kept_by_the_program.get(value)):
            stmt = store.replace(op=ops.LOAD, args=store.access.args, results=(value,))
        ingredients = {x: self.get((x, lane if x.type.is_pointer else PRIMAL)) for x in stmt.free}
        self.b.span = stmt.span
        if lane == PRIMAL:
            self.env.update(ingredients)
            self.known.update(zip(((result, PRIMAL) for result in stmt.results), self.copy(stmt), strict=True))
        else:
            self.known[value, lane] = self.primal.twin(stmt, [ingredients.get(arg, arg) for arg in stmt.args])
