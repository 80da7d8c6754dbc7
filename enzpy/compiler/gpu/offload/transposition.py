"""Loop interchange of threads and iterations: rids the adjoint of a tile of its atomics.

When threads read a tile in a loop, as in `tile[k]`, they all add to `d_tile[k]` at once in the adjoint. So those sums
move to a phase of their own, in which threads and iterations trade places: one thread takes iteration `k`, and adds up
what each of the threads that share the element would have added:

    for parallel %t in range(256):                  for parallel %k in range(256):
      for %k in range(256):                    =>     %total = sum of term(%t, %k) over %t
        accumulate %d_tile[%k], term(%t, %k)          accumulate %d_tile[%k], %total
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside, definitions, reachable
from enzpy.compiler.gpu.literals import evaluate
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import add_phase, is_phase
from enzpy.compiler.ir.nodes import ONE, TRUE, Access, Block, Function, Stmt, Value, const, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.optimise.memory.scalarise import scalarise
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code

_FEWEST_SHARERS = 4


def transpose_tile_sums(function: Function) -> Function:
    if not any(stmt.allocation.shared for stmt in function.body.walk()):
        return function
    return drop_dead_code(scalarise(_Transposer(function).run(function)))


class _Axis(NamedTuple):
    """A digit of the thread's index."""

    stride: int
    extent: int


class _Sums(NamedTuple):
    loop: Stmt
    axis: _Axis  # that their elements do not depend on
    additions: list[Stmt]
    inputs: list[Value]  # what they need of the values that a thread computes ahead of the loop


def _beneath_branches(block: Block, conditions: tuple[Value, ...] = ()) -> Iterator[tuple[Stmt, tuple[Value, ...]]]:
    for stmt in block.stmts:
        yield stmt, conditions
        for arm in stmt.blocks if stmt.op is ops.IF else ():
            yield from _beneath_branches(arm, (*conditions, stmt.args[0]))


class _Search:
    def __init__(self, phase: Stmt, aliases: Aliases) -> None:
        self.phase, self.aliases, self.inside = phase, aliases, defined_inside(phase)
        self.definitions, self.written = definitions(phase.body), aliases.effects(phase).writes
        self.needs = {x: list(stmt.free) for x, stmt in self.definitions.items()}
        others = (stmt for stmt in phase.walk() if stmt.op is not ops.ACCUMULATE)
        self.otherwise_used = aliases.roots_of(arg for stmt in others for arg in stmt.args)

    def find(self) -> Iterator[_Sums]:
        for loop, _ in _beneath_branches(self.phase.body):
            if loop.op is not ops.FOR or loop.args[0] in self.inside:
                continue
            groups: dict[_Axis, dict[Stmt, set[Value]]] = defaultdict(dict)
            for stmt, conditions in _beneath_branches(loop.body):
                if self.adds_to_tile(stmt) and (axis := self.idle_axis(stmt, loop)):
                    inputs = self.inputs([stmt.args[-1], *conditions], loop)
                    if inputs is not None and 2 * loop.args[0].high >= axis.extent:
                        groups[axis][stmt] = inputs
            for axis, group in groups.items():
                yield _Sums(loop, axis, list(group), sorted(set().union(*group.values()), key=lambda x: x.serial))

    def adds_to_tile(self, stmt: Stmt) -> bool:
        maker = self.aliases.makers.get(stmt.args[0]) if stmt.op is ops.ACCUMULATE else None
        return maker is not None and maker.allocation.shared and maker.result not in self.otherwise_used

    def origins(self, value: Value) -> set[Value]:
        """The values of the phase that pure ops alone compute it from."""
        pure = {x: x.source.args for x in self.inside if x.source}
        return {x for x in reachable([value], pure) if x in self.inside and x.source is None}

    def idle_axis(self, addition: Stmt, loop: Stmt) -> _Axis | None:
        index, counter, threads = self.phase.body.params[0], loop.body.params[0], literal(self.phase.args[0])
        parts, pending = [], list(addition.access.args)
        while pending:
            origins = self.origins(value := pending.pop())
            if origins == {index} and evaluate(value, {index: 0}) is not None:
                parts.append(value)
            elif not origins <= {counter}:
                if value.source is None:
                    return None
                pending += value.source.args
        keys = [[evaluate(part, {index: thread}) for part in parts] for thread in range(threads)]
        for extent in range(threads, _FEWEST_SHARERS - 1, -1):
            for stride in (stride for stride in range(1, threads // extent + 1) if threads % (stride * extent) == 0):
                if all(key == keys[t - t // stride % extent * stride] for t, key in enumerate(keys)):
                    return _Axis(stride, extent)
        return None

    def inputs(self, values: Sequence[Value], loop: Stmt) -> set[Value] | None:
        """What the values need from ahead of the loop, or None if one iteration cannot compute them again alone."""
        own = defined_inside(loop)
        needed = reachable(values, {x: needs for x, needs in self.needs.items() if x in own})
        for value in needed & own - {loop.body.params[0]}:
            stmt = self.definitions.get(value)
            if stmt is None or not all(op.pure or op in (ops.LOAD, ops.IF, ops.FOR, ops.CHECK) for op in stmt.ops):
                return None
            if self.written & self.aliases.effects(stmt).reads:
                return None
        inputs = (needed & self.inside) - own
        return None if any(value.type.is_pointer for value in inputs) else inputs


class _Transposer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.moved: set[Stmt] = set()
        self.index = Value(INT)  # of the phase that is being copied
        self.stashes: dict[Stmt, dict[Value, Value]] = {}  # for a loop: an array of each input, and of TRUE if reached

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt in self.moved:
            return ()
        for value, array in self.stashes.get(stmt, {}).items():
            b.store(Access(array, (self[self.index],), (ONE,)), self[value])
        if not is_phase(stmt):
            return super().copy(stmt)
        search, self.index = _Search(stmt, self.aliases), stmt.body.params[0]
        found = list(search.find())
        for sums in found:
            self.moved.update(sums.additions)
            stash = self.stashes.setdefault(sums.loop, {})
            wanted = [x for x in sums.inputs if not search.origins(x) <= {self.index}]
            for value in (*wanted, *[TRUE] * (sums.loop not in stmt.body.stmts)):
                stash[value] = stash.get(value) or b.alloc(value.type, stmt.args[0], value is TRUE, value.name)
        results = super().copy(stmt)
        for sums in found:
            add_phase(b, literal(stmt.args[0]), lambda thread, _, sums=sums: self.gather(stmt, sums, thread))  # type: ignore[misc]
        return results

    def gather(self, phase: Stmt, sums: _Sums, thread: Value) -> None:
        b, (stride, extent), count = self.b, sums.axis, self[sums.loop.args[0]]
        digit = b.emit(ops.MOD, b.emit(ops.FLOOR_DIV, thread, stride), extent)
        first = b.sub(thread, b.mul(digit, stride))

        def iteration(counter: Value) -> None:
            own = _Iteration(self, phase, sums, thread, counter)
            totals = {own.element(s): b.alloc(s.args[-1].type, ONE, zeroed=True) for s in sums.additions}
            targets = {stmt: totals[own.element(stmt)] for stmt in sums.additions}

            def visit(sharer: tuple[Value, ...]) -> None:
                _Iteration(self, phase, sums, b.add(first, b.mul(sharer[0], stride)), counter).add_to(targets)

            b.nest([const(INT, extent)], visit)
            for element, total in totals.items():
                term = b.load(Access(total))
                # Where no thread added, the element need not exist.
                b.branch(b.ne(term, 0.0), lambda element=element, term=term: b.accumulate(element, term))  # type: ignore[misc]

        def turn(index: tuple[Value, ...]) -> None:
            counter = b.add(b.mul(index[0], extent), digit)
            b.branch(b.lt(counter, count), lambda: iteration(counter))

        if count.high <= extent:
            turn((const(INT, 0),))
        else:
            b.nest([b.emit(ops.FLOOR_DIV, b.add(count, extent - 1), extent)], turn)


class _Iteration(Rewriter):
    """One thread's iteration again, with no effect but the chosen additions."""

    def __init__(self, outer: _Transposer, phase: Stmt, sums: _Sums, thread: Value, counter: Value) -> None:
        super().__init__(outer.b)
        self.sums, self.thread, self.stash = sums, thread, outer.stashes[sums.loop]
        self.env = {x: outer[x] for x in phase.free} | {phase.body.params[0]: thread, sums.loop.body.params[0]: counter}
        self.targets: dict[Stmt, Value] = {}

    def fetch(self, value: Value) -> Value:
        if value.serial and value not in self.env:
            assert value.source is not None
            for arg in value.source.args:
                self.fetch(arg)
            self.statement(value.source)
        return self[value]

    def element(self, addition: Stmt) -> Access:
        for value in addition.access.args:
            self.fetch(value)
        return self.access(addition)

    def stashed(self, value: Value) -> Value:
        return self.b.load(Access(self.stash[value], (self.thread,), (ONE,)))

    def add_to(self, targets: dict[Stmt, Value]) -> None:
        self.targets = targets

        def run() -> None:
            for value in self.sums.inputs:
                self.env[value] = self.stashed(value) if value in self.stash else self.fetch(value)
            self.inline(_sliced(self.sums.loop.body, set(targets), set()))

        self.b.branch(self.stashed(TRUE) if TRUE in self.stash else TRUE, run)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt not in self.targets:
            return super().copy(stmt)
        self.b.accumulate(Access(self.targets[stmt]), self[stmt.args[-1]])
        return ()


def _sliced(block: Block, additions: set[Stmt], needed: set[Value]) -> Block:
    """Only the additions, and what their terms come from. `needed` gains the values that those use."""
    kept = []
    for stmt in reversed(block.stmts):
        if stmt in additions:
            needed.add(stmt.args[-1])
        elif not needed.isdisjoint(stmt.results):
            needed.update(stmt.free)
        elif not additions.isdisjoint(stmt.walk()):
            needed.add(stmt.args[0])
            stmt = stmt.replace(results=(), blocks=tuple(_sliced(arm, additions, needed) for arm in stmt.blocks))
        else:
            continue
        kept.append(stmt)
    return Block((), kept[::-1], ())
