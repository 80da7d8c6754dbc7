"""Binomial checkpointing: the saved or recomputed states from which a loop is reversed, one step at a time.

A state is what the loop carries and the arrays that it changes. Steps are replayed in those arrays themselves, and
what they held at the end is put back afterwards. Snapshots are placed by Griewank's binomial rule, which needs the
fewest replays for a given number of them:

    for %t in range(%n):   =>   for %t in range(%n): step(%t), saving some snapshots
      step(%t)                  for %t from %n - 1 down to 0:
                                  restore the last snapshot at or before %t
                                  run the steps from there to %t, saving more
                                  reverse: step(%t)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.analysis.aliases import bases_of
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.lists import refuse_lists_of_arrays
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.autodiff.replays import Replays
from enzpy.compiler.ir import logs, ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FOREVER, ONE, TRUE, ZERO, Access, Stmt, Value
from enzpy.compiler.ir.types import INT, pointer
from enzpy.errors import CompileError

_TOO_LARGE = Failure("MemoryError", "the snapshots of a checkpointed loop would not fit in memory")
Getter = Callable[[Value], Value]


class Checkpointed:
    """What one loop must save. Its values stand for what the forward sweep leaves to the reverse sweep."""

    def __init__(self, loop: Stmt, context: Context, extents: Extents) -> None:
        self.loop, self.context = loop, context
        self.every_step = loop.loop.checkpoint == "all"  # there is room for all of them
        aliases, roots = context.aliases, context.aliases.roots
        refuse_lists_of_arrays(loop, aliases)
        written = aliases.effects(loop).writes - aliases.private_to(loop.body)
        targets = {base for stmt in context.body.walk() for p in ops.pointers_written(stmt) for base in bases_of(p)}
        # What an earlier run of this loop left has the same roots as what this run makes, but is other memory.
        wholes = extents.of(
            base
            for value in loop.free
            if roots(value) & written
            for base in bases_of(value)
            if extents.of([base]) or any(roots(p) & written and aliases.may_alias(base, p) for p in targets)
        )
        if wholes is None or any(x.type.is_pointer for x in loop.results) or context.overwrites.inputs_lost_after(loop):
            raise CompileError(
                "this checkpointed loop uses a changing array whose identity is not known until the code runs",
                loop.span,
                "give the loop a `.copy()` of that array",
            )
        reads = [(stmt, p) for stmt in loop.walk() if stmt.op is not ops.ACCUMULATE for p in ops.pointers_read(stmt)]
        updated = aliases.roots_of(p for s in loop.walk() if s.op is not ops.STORE for p in ops.pointers_written(s))
        stale = aliases.roots_of(p for s, p in reads if roots(p) & updated or context.overwrites.changes_after(s, p))
        unseen = frozenset() if context.settings.split else aliases.private_to(context.body)
        self.state = [whole for whole in wholes if roots(whole.base) & stale & written]
        self.put_back = [whole for whole in wholes if roots(whole.base) & (written - unseen)]
        self.arrays = [Value(whole.base.type, "snapshots") for whole in self.state]
        self.carried = [Value(pointer(result.type), "snapshots") for result in loop.results]
        self.steps, self.last, self.room = Value(pointer(INT), "steps"), Value(INT, "slot"), Value(INT, "slots")
        self.values = [*self.arrays, *self.carried, self.steps, self.last, self.room]
        self.replays = Replays(loop)
        self.values += [self.replays.log] if self.replays.log else []


class Snapshots:
    """Emits the saving and the restoring of states, and the steps between them."""

    def __init__(self, restart: Checkpointed, b: Builder, get: Getter) -> None:
        self.restart, self.loop, self.b, self.get = restart, restart.loop, b, get

    def forward(
        self, step: Callable[[Sequence[Value]], Sequence[Value]], bind: Callable[[Value, Value], None]
    ) -> Sequence[Value]:
        """The loop itself, leaving the first snapshots. `step` emits its body on the given parameters."""
        b, restart, loop, count = self.b, self.restart, self.loop, self.get(self.loop.args[0])
        budget = loop.args[0].made_by(ops.BUDGET)
        room = b.max(count if restart.every_step or not budget else b.min(self.get(budget.args[1]), count), 1)
        bind(restart.room, room)
        if restart.replays.log:
            bind(restart.replays.log, logs.ask_for_number(b, "open_log"))
        for value, size in zip(
            restart.values, [*map(self.size, restart.state), *[ONE] * (len(loop.results) + 1)], strict=False
        ):
            b.check(b.emit(ops.MUL_FITS, room, size), _TOO_LARGE)
            bind(value, b.alloc(value.type.pointee, b.mul(room, size)))
        initial = [self.get(value) for value in loop.args[1:]]
        if restart.every_step:

            def saving(counter: Value, carried: Sequence[Value]) -> Sequence[Value]:
                self.save(counter, counter, carried)
                return step([counter, *carried])

            bind(restart.last, ZERO)
            return b.loop(count, initial, saving)
        self.save(ZERO, ZERO, initial)
        # What follows the loop is like one more step, which is reversed first.
        last, results = self.advance(ZERO, ZERO, count, b.add(count, 1), initial, step)
        bind(restart.last, last)
        return results

    def advance(
        self,
        slot: Value,
        start: Value,
        stop: Value,
        end: Value,
        carried: Sequence[Value],
        step: Callable[[Sequence[Value]], Sequence[Value]],
    ) -> tuple[Value, Sequence[Value]]:
        """Run from `start`, which `slot` holds, to `stop`, with snapshots for reversing the steps before `end`."""
        b, room = self.b, self.get(self.restart.room)

        def stretch(_: Value, state: Sequence[Value]) -> list[Value]:
            _, here, slot, *carried = state
            length = _first_stretch(b, b.sub(end, here), b.sub(room, slot))
            carried = list(b.loop(length, carried, lambda k, values: step([b.add(here, k), *values])))
            there = b.add(here, length)
            keeps = b.lt(there, b.sub(end, 1))
            slot = b.add(slot, b.cast(keeps, INT))
            b.branch(keeps, lambda: self.save(slot, there, carried))
            return [b.lt(there, stop), there, slot, *carried]

        _, _, slot, *carried = b.loop(FOREVER, [b.lt(start, stop), start, slot, *carried], stretch, ops.WHILE)
        return slot, carried

    def size(self, whole: Whole) -> Value:
        return self.b.max(self.b.product([self.get(extent) for extent in whole.extent.shape]), 0)

    def transfer(self, whole: Whole, store: Value, slot: Value, saving: bool) -> None:
        b, base = self.b, self.get(whole.base)
        first = b.offset(base, whole.start(b, self.get))
        shape, strides = b.layout(whole.extent, self.get)

        def element(index: tuple[Value, ...]) -> None:
            own, kept = (
                Access(first, index, strides),
                Access(store, (slot, *index), (self.size(whole), *b.dense_strides(shape))),
            )
            b.store(kept if saving else own, b.load(own if saving else kept))

        b.nest(shape, element)

    def at(self, array: Value, slot: Value) -> Access:
        return Access(self.get(array), (slot,), (ONE,))

    def save(self, slot: Value, step: Value, carried: Sequence[Value]) -> None:
        restart = self.restart
        for whole, array in zip(restart.state, restart.arrays, strict=True):
            self.transfer(whole, self.get(array), slot, saving=True)
        for array, value in zip((*restart.carried, restart.steps), (*carried, step), strict=True):
            self.b.store(self.at(array, slot), value)

    def restore(self, slot: Value) -> list[Value]:
        restart = self.restart
        for whole, array in zip(restart.state, restart.arrays, strict=True):
            self.transfer(whole, self.get(array), slot, saving=False)
        return [self.b.load(self.at(array, slot)) for array in restart.carried]


def _first_stretch(b: Builder, steps: Value, slots: Value) -> Value:
    """How far to go before the next snapshot, to reverse `steps` from one that is the first of `slots`.

    With r replays of each step, s snapshots serve for C(s + r, s) steps.
    """

    def another_replay(done: Value, state: Sequence[Value]) -> list[Value]:
        _, reach, before, _ = state
        further = b.emit(ops.FLOOR_DIV, b.mul(reach, b.add(b.add(slots, done), 1)), b.add(done, 1))
        return [b.lt(further, steps), further, reach, before]

    _, reach, before, earlier = b.loop(FOREVER, [TRUE, ONE, ZERO, ZERO], another_replay, ops.WHILE)
    return b.max(b.max(earlier, b.sub(steps, b.sub(reach, before))), 1)
