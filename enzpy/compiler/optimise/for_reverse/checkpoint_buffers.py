"""Double buffering: gives a checkpointed loop arrays of known extent, where branches, loops or slices chose them.

In place of a pointer, the loop carries its origin, offset and size. Memory from before the loop stays where it is, and
any other is copied at the end of a step into one of two buffers, so that every state can be saved and restored:

    for %t in range(%n) carry(%u = %a):        for %t in range(%n) carry(%origin = 0, %shift = 0, %size = 0):
      %v = step(%u)                       =>     %u = offset (select (eq %origin, 0), %a, buffer(%t % 2)), %shift
      yield %v                                   %v = step(%u)
                                                 copy %v to buffer((%t + 1) % 2)
                                                 yield the origin, offset and size of %v
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.analysis.extents import Extents
from enzpy.compiler.analysis.flow import Flows, defined_inside, edges_of, pointer_copies, reachable
from enzpy.compiler.analysis.lists import refuse_lists_of_arrays
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Function, Stmt, Value, const, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError

GROWS = Failure(
    "ValueError",
    "an array or list in the state of a checkpointed loop must not grow; allocate its full size first, and fill it",
)
_NEW = const(INT, -1)


class _Place(NamedTuple):
    origin: Value  # which pointer from before the loop it comes from, or _NEW
    shift: Value  # from that pointer, or from the start of the new memory
    size: Value  # of the new memory


def hand_over(function: Function, loop: Stmt, only: Value | None = None) -> Function:
    """Rewrite the loop for all the pointers that it carries, or `only` for one and those that it may alias."""
    return _Handover(function, loop, only).run(function)


def settle(function: Function, stmt: Stmt, only: Value) -> Function:
    """Copy the new memory that a branch or a loop gives, so that its extent is known from there on."""
    return _Settler(function, stmt, only).run(function)


class _Follower(Rewriter):
    """Works out, beside some pointers that a statement passes on, where each of them lies."""

    def __init__(
        self, function: Function, target: Stmt, passed: Sequence[Value], given: Sequence[Value], only: Value | None
    ) -> None:
        """Those of `passed` that are `given` as views of one array share its copy."""
        super().__init__()
        self.function, self.target, self.passed, self.aliases = function, target, passed, Aliases(function)
        self.inside = {*defined_inside(target), *target.results}
        self.makers = {result: stmt for stmt in target.walk() for result in stmt.results}
        copies = pointer_copies(target.walk())
        earlier = edges_of((to, source) for source, to in copies)
        within = [pair for source, to in copies if source in self.inside for pair in ((source, to), (to, source))]
        wanted = reachable([only], edges_of(within)) if only else set(passed)
        self.positions = [k for k, value in enumerate(passed) if value.type.is_pointer and value in wanted]
        self.sources = {k: reachable([passed[k]], earlier) for k in self.positions}
        self.followed = set[Value]().union(*self.sources.values())
        self.outer = sorted((x for x in self.followed - self.inside if x.serial), key=lambda x: x.serial)
        self.places = {pointer: _Place(const(INT, k), ZERO, ZERO) for k, pointer in enumerate(self.outer)}
        self.groups: dict[Value, list[int]] = defaultdict(list)
        for k in self.positions:
            self.groups[base_of(given[k])].append(k)
        self.refuse_if_copies_would_show()

    def allocations(self, position: int) -> list[Stmt]:
        made = (self.makers[x] for x in sorted(self.sources[position] & self.makers.keys(), key=lambda x: x.serial))
        return [stmt for stmt in made if stmt.op is ops.ALLOC]

    def refuse_if_copies_would_show(self) -> None:
        """Copying changes the result if one array might be changed under one name and then read under another."""
        body = self.function.body
        later = self.aliases.derivations(body)
        written = {pointer for stmt in body.walk() for pointer in ops.pointers_written(stmt)}
        refuse_lists_of_arrays(self.target, self.aliases)
        for one, other in combinations(self.groups.values(), 2):
            if set(self.allocations(one[0])) & set(self.allocations(other[0])):
                for k in (*one, *other):
                    if written & reachable([self.passed[k]], later):
                        raise self.refusal(self.target.results[k], "is changed in place, and may have a second name")

    def refusal(self, pointer: Value, reason: str) -> CompileError:
        subject = f"`{pointer.name}`" if pointer.name else "an array"
        return CompileError(
            f"this checkpointed loop cannot save its state, as {subject} {reason}",
            self.target.span,
            "allocate the array before the loop and update it in place, as in `u[:] = ...`",
        )

    def place(self, pointer: Value) -> _Place:
        if pointer.serial and pointer not in self.places:
            raise self.refusal(pointer, "comes from a list or a call whose memory cannot be followed")
        return self.places.get(pointer) or _Place(_NEW, ZERO, ZERO)

    def flat(self, pointers: Sequence[Value], positions: Iterable[int]) -> list[Value]:
        return [part for k in positions for part in self.place(pointers[k])]

    def locate(self, pointers: Sequence[Value], positions: Sequence[int], parts: Sequence[Value]) -> None:
        for n, k in enumerate(positions):
            self.places[pointers[k]] = _Place(*parts[3 * n : 3 * n + 3])

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        carried = stmt.body.params[1:] if stmt.op in ops.LOOPS else stmt.results
        positions = [k for k, x in enumerate(carried) if x in self.followed and x in self.inside]
        if not positions:
            return super().copy(stmt)
        if stmt.op is ops.IF:
            then, otherwise = stmt.blocks
            results = self.branch(
                stmt,
                lambda: [*self.inline(then), *self.flat(then.results, positions)],
                lambda: [*self.inline(otherwise), *self.flat(otherwise.results, positions)],
            )
            self.locate(stmt.results, positions, results[len(carried) :])
            return results[: len(carried)]
        if stmt.op in ops.LOOPS:

            def step(params: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
                self.locate(carried, positions, parts)
                return [*self.inline(stmt.body, params), *self.flat(stmt.body.results, positions)]

            own, parts = self.extend(stmt, self.flat(stmt.args[1:], positions), step)
            self.locate(stmt.results, positions, parts)
            return own
        copied = super().copy(stmt)
        self.follow(stmt)
        return copied

    def follow(self, stmt: Stmt) -> None:
        b = self.b
        if stmt.op is ops.ALLOC:
            self.places[stmt.result] = _Place(_NEW, ZERO, self[stmt.args[0]])
        elif stmt.op is ops.OFFSET:
            before = self.place(stmt.args[0])
            self.places[stmt.result] = before._replace(shift=b.add(before.shift, self[stmt.args[1]]))
        elif stmt.op is ops.SELECT:
            pairs = zip(*map(self.place, stmt.args[1:]), strict=True)
            self.places[stmt.result] = _Place(*(b.select(self[stmt.args[0]], *pair) for pair in pairs))
        elif stmt.op is ops.CUSTOM:
            known = dict(zip(stmt.body.params, self.values(stmt.args), strict=True))
            for result, given in zip(stmt.results, stmt.body.results, strict=True):
                alloc = self.makers.get(given)
                if alloc and alloc.op is ops.ALLOC and (size := self.computed(alloc.args[0], known, stmt)):
                    self.places[result] = _Place(_NEW, ZERO, size)

    def computed(self, value: Value, known: dict[Value, Value], within: Stmt) -> Value | None:
        """A value of the statement's blocks, if it follows from those that are known and those from outside."""
        return self.b.again(value, lambda x: self[x] if not x.serial or x in within.free else known.get(x))

    def rebuilt(self, position: int, buffer: Value | None) -> Value:
        """The pointer, from its place. New memory is in `buffer` by now."""
        b, place = self.b, self.places[self.passed[position]]
        options = [x for x in self.outer if x in self.sources[position]]
        chosen = buffer or (self[options.pop()] if options else zero(self.passed[position].type))
        for x in options:
            chosen = b.select(b.eq(place.origin, self.places[x].origin), self[x], chosen)
        return b.offset(chosen, place.shift)

    def move(self, pointer: Value, place: _Place, buffer: Value) -> Value:
        b = self.b
        source = b.offset(pointer, b.emit(ops.NEG, place.shift))
        b.nest([place.size], lambda i: b.store(Access(buffer, i, (ONE,)), b.load(Access(source, i, (ONE,)))))
        return buffer


class _Settler(_Follower):
    def __init__(self, function: Function, stmt: Stmt, only: Value) -> None:
        super().__init__(function, stmt, stmt.results, stmt.results, only)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        results = list(super().copy(stmt))
        for k in self.positions if stmt is self.target else ():
            place = self.places[self.passed[k]]
            buffer = self.b.alloc(results[k].type.pointee, place.size, name=results[k].name)
            results[k] = self.rebuilt(k, self.move(results[k], place, buffer))
        return results


class _Handover(_Follower):
    def __init__(self, function: Function, loop: Stmt, only: Value | None) -> None:
        super().__init__(function, loop, loop.body.params[1:], loop.body.results, only)
        self.loop = loop

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return self.whole_loop() if stmt is self.loop else super().copy(stmt)

    def capacity(self, positions: Sequence[int]) -> Value:
        """The largest that the array is at the start, or might be made in the first step."""
        b, loop = self.b, self.loop
        known, sizes = dict[Value, Value](), list[Value]([ZERO])
        for stmt in loop.walk():
            if stmt.op in ops.LOOPS:
                known[stmt.body.params[0]] = ZERO
        pending = [pair for stmt in loop.walk() for pair in Flows().of(stmt) if pair[1].type is INT]
        # An extent is taken as it is on entry to a loop, and from the first arm of a branch where it is known.
        while fresh := [(x, to) for x, to in pending if to not in known and self.computed(x, known, loop)]:
            for source, target in fresh:
                known.setdefault(target, self.computed(source, known, loop) or ZERO)
        for k in positions:
            sizes += filter(None, (self.computed(alloc.args[0], known, loop) for alloc in self.allocations(k)))
            for whole in Extents(self.function).of([loop.args[1 + k]]) or ():
                sizes.append(b.product(self.values(whole.extent.shape)) if self.allocations(k) else ZERO)
        return b.select(b.lt(0, self[loop.args[0]]), reduce(b.max, sizes), 0)

    def whole_loop(self) -> list[Value]:
        b, loop, body = self.b, self.loop, self.loop.body
        kept = [k for k in range(len(loop.results)) if k not in self.positions]
        rooms = {base: self.capacity(group) for base, group in self.groups.items() if self.allocations(group[0])}
        buffers = {
            base: [b.alloc(base.type.pointee, room, True, base.name) for _ in range(2)] for base, room in rooms.items()
        }

        def buffer(base: Value, step: Value) -> Value:
            return b.select(b.eq(b.emit(ops.AND, step, 1), 0), *buffers[base])

        def values_before(step: Value, state: Sequence[Value]) -> list[Value]:
            values = dict(zip(kept, state, strict=False))
            self.locate(body.params[1:], self.positions, state[len(kept) :])
            for k in self.positions:
                base = base_of(body.results[k])
                values[k] = self.rebuilt(k, buffer(base, step) if base in buffers else None)
            return [values[k] for k in range(len(values))]

        def iteration(step: Value, state: Sequence[Value]) -> list[Value]:
            yielded = self.inline(body, [step, *values_before(step, state)])
            b.span = loop.span
            for base in buffers:
                b.check(b.le(self.place(base).size, rooms[base]), GROWS)
                self.move(self[base], self.place(base), buffer(base, b.add(step, 1)))
            return [*(yielded[k] for k in kept), *self.flat(body.results, self.positions)]

        count, initial = self[loop.args[0]], [*(self[loop.args[1 + k]] for k in kept)]
        initial += self.flat(loop.args[1:], self.positions)
        like = [*(body.params[1 + k].like() for k in kept), *(Value(INT) for _ in initial[len(kept) :])]
        scope = self.open_like(loop, like)
        with b.inside(scope):
            block = scope.block(iteration(scope.params[0], scope.params[1:]))
        finals = b.add_stmt(loop.op, [count, *initial], [x.like() for x in like], (block,), loop.attrs)
        return values_before(b.max(count, 0), finals)
