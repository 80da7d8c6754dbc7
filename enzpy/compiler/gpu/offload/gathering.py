"""Scatter-to-gather conversion: rids the adjoint of a stencil of its atomics.

Where threads add to their neighbours' elements, each leaves its term in a scratch array instead, in a place that is its
own. A second launch goes over the elements, and reads what the neighbours of each left. The scratch array is laid out
as the target's memory is, so that a neighbour is a fixed distance away whatever the number of axes:

    launch:                            %terms = alloc zeroed *f64 ...
      accumulate %d[%i], %g       =>   launch:
      accumulate %d[%i + 1], %g          store %terms[%i], %g
                                       launch:
                                         accumulate %d[%j], (add (load %terms[%j]), (load %terms[%j - 1]))
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.gpu.ownership import Collisions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback
from enzpy.compiler.ir.launches import MOST_BLOCKS, add_phase, is_launch, is_phase, over_blocks
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_THREADS, _TURNS = 256, 4  # in a block that gathers, and the elements that each takes
_MOST_SCRATCH = 6  # arrays for one target
_MOST_ELEMENTS = 8  # of the target, for each thread


def gather_from_neighbours(function: Function) -> Function:
    return _Gatherer(function).run(function) if ops.ACCUMULATE in function.body.ops else function


class _Addition(NamedTuple):
    """It adds `term` times the `factors`, which are the same for all threads."""

    stmt: Stmt
    term: Value
    factors: list[Value]


_Fan = list[_Addition]  # additions of one term, which run together and are at fixed distances from the first


class _Search:
    def __init__(self, launch: Stmt, aliases: Aliases) -> None:
        self.launch, self.aliases, self.inside = launch, aliases, defined_inside(launch)

    def find(self) -> Iterator[tuple[Value, list[_Fan]]]:
        """Each target, with the additions to it that are to be gathered."""
        by_target: dict[Value, dict[Hashable, _Fan]] = defaultdict(lambda: defaultdict(list))
        for block in (block for stmt in self.launch.walk() for block in stmt.blocks):
            for stmt in block.stmts:
                if stmt.op is ops.ACCUMULATE and self.inside.isdisjoint((stmt.args[0], *stmt.access.strides)):
                    addition, (pointer, subscripts, strides) = self.factorised(stmt), stmt.access
                    moving = (frozenset(linear(subscript).terms.items()) for subscript in subscripts)
                    by_target[base_of(pointer)][block, addition.term, strides, *moving].append(addition)
        sharing = None
        for target, fans in by_target.items():
            if len({addition.stmt.access for fan in fans.values() for addition in fan}) > 1:
                sharing = sharing or Collisions(self.launch, self.aliases)
                if 0 < len(chosen := self.choose(target, list(fans.values()), sharing)) <= _MOST_SCRATCH:
                    yield target, chosen

    def factorised(self, stmt: Stmt) -> _Addition:
        term, factors = stmt.args[-1], list[Value]()
        while term in self.inside and (source := term.made_by(ops.NEG, ops.MUL, ops.STRONG_MUL)):
            first, second = (*source.args, const(term.type, -1))[:2]
            if source.op is ops.MUL and second in self.inside:
                first, second = second, first
            if second in self.inside:
                break
            term, factors = first, [second, *factors]
        return _Addition(stmt, term, factors)

    def choose(self, target: Value, fans: Sequence[_Fan], sharing: Collisions) -> list[_Fan]:
        def apart(first: Stmt, second: Stmt) -> bool:
            together = first in sharing.phase_of and second in sharing.phase_of
            owned = together and sharing.one_block(first, second) and sharing.one_thread(first, second)
            return owned or sharing.never_meet(first, second)

        touches = [
            stmt
            for stmt in self.launch.walk()
            if any(self.aliases.may_alias(target, x) for x in (*ops.pointers_read(stmt), *ops.pointers_written(stmt)))
        ]
        if any(stmt.op is not ops.ACCUMULATE for stmt in touches):  # it could see that the additions are delayed
            return []
        if all(apart(first, second) for first in touches for second in touches):
            return []
        chosen = [fan for fan in fans if apart(fan[0].stmt, fan[0].stmt)]
        staying = set(touches).difference(addition.stmt for fan in chosen for addition in fan)
        if not all(apart(first, second) for first in staying for second in staying):  # a true scatter remains
            return []
        for fan in [fan for fan in chosen if len(fan) == 1]:
            if all(apart(fan[0].stmt, other) for other in staying):
                staying.add(fan[0].stmt)
                chosen.remove(fan)
        return chosen


class _Scratch(NamedTuple):
    fan: _Fan
    origin: Value  # the element that stands for the first of the target
    distances: list[Value]


class _Gatherer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.arrays = Aliases(function), function.arrays
        self.diverted: dict[Stmt, tuple[Value, Value] | None] = {}  # the pointer and term to use, or None to drop it
        self.repeated: set[Stmt] = set()  # what one thread of the present launch may run more than once

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.diverted:
            if diversion := self.diverted[stmt]:
                write = self.b.accumulate if stmt in self.repeated else self.b.store
                write(self.access(stmt).through(diversion[0]), self[diversion[1]])
            return ()
        found = _Search(stmt, self.aliases).find() if is_launch(stmt) and not stmt.loop.cold else ()
        targets = [(target, size, fans) for target, fans in found if (size := self.size(target))]
        if not targets:
            return super().copy(stmt)
        loops = (loop for loop in stmt.body.walk() if loop.op in ops.LOOPS and not is_phase(loop))
        b, copy, self.repeated = self.b, super().copy, {nested for loop in loops for nested in loop.walk()}
        threads = b.mul(b.min(b.max(self[stmt.args[0]], 0), MOST_BLOCKS), stmt.launch.threads)
        most = b.min(b.mul(threads, _MOST_ELEMENTS), MOST_BLOCKS * _THREADS)

        def with_gathers() -> None:
            scratch = [[self.divert(fan, size) for fan in fans] for _, size, fans in targets]
            copy(stmt)
            self.diverted = {}
            for (target, size, _), arrays in zip(targets, scratch, strict=True):
                self.gather(f"{stmt.launch.name}_gather", self[target], size, arrays)

        # A launch that touches little of a large array keeps its atomics.
        dense = reduce(b.and_, (b.le(size, most) for _, size, _ in targets))
        return b.branch(dense, with_gathers, lambda: copy(stmt.with_attrs(cold=True)))

    def size(self, pointer: Value) -> Value | None:
        """How many elements there are in the piece of memory that starts at the pointer, if that is known."""
        b, extent, maker = self.b, self.arrays.get(pointer), self.aliases.makers.get(pointer)
        if extent is not None and extent.strides is None:
            return b.product(self.values(extent.shape))
        if maker is not None and maker.op is ops.ALLOC:
            return b.max(self[maker.args[0]], 0)
        if maker is not None and maker.op is ops.CALLBACK and maker.attr(Callback).request[0] == "array":
            return b.product(self.values(maker.args))
        if choice := pointer.made_by(ops.SELECT):
            first, second = map(self.size, choice.args[1:])
            return first and second and b.select(self[choice.args[0]], first, second)
        return None

    def offset(self, pointer: Value) -> Value:
        moved = pointer.made_by(ops.OFFSET)
        return self.b.add(self.offset(moved.args[0]), self[moved.args[1]]) if moved else ZERO

    def distance(self, start: Access, end: Access, size: Value) -> Value:
        """Two elements that are `size` or more apart are never both added to, so no more is needed than that."""
        b = self.b
        steps = [const(INT, (linear(y) - linear(x)).constant) for x, y in zip(start[1], end[1], strict=True)]
        along = b.dot(steps, self.values(start.strides))
        distance = b.add(along, b.sub(self.offset(end.pointer), self.offset(start.pointer)))
        return distance if -_THREADS <= distance.low <= distance.high <= _THREADS else self.clamped(distance, size)

    def clamped(self, distance: Value, size: Value) -> Value:
        return self.b.max(self.b.min(distance, size), self.b.sub(0, size))

    def divert(self, fan: _Fan, size: Value) -> _Scratch:
        """Margins of zeros spare the gathering threads any test of where their neighbours are."""
        b, first = self.b, fan[0].stmt.access
        distances = [self.distance(first, addition.stmt.access, size) for addition in fan]
        before, after = reduce(b.max, distances), b.sub(0, reduce(b.min, distances))
        memory = b.alloc(first.pointer.type.pointee, b.add(size, b.add(before, after)), zeroed=True, name="terms")
        origin = b.offset(memory, before)
        self.diverted |= dict.fromkeys(addition.stmt for addition in fan)
        self.diverted[fan[0].stmt] = b.offset(origin, self.offset(first.pointer)), fan[0].term
        return _Scratch(fan, origin, distances)

    def gather(self, name: str, target: Value, size: Value, arrays: Sequence[_Scratch]) -> None:
        b, radices = self.b, (const(INT, _THREADS * _TURNS), const(INT, _THREADS), ONE)

        def element(index: Value, digits: tuple[Value, ...]) -> None:
            parts = []
            for fan, origin, distances in arrays:
                for addition, distance in zip(fan, distances, strict=True):
                    part = b.load(Access(origin, (b.sub(index, distance),), (ONE,)))
                    for factor in addition.factors:  # where no term was left, an infinite one must not make a NaN
                        part = b.emit(ops.STRONG_MUL, part, self[factor])
                    parts.append(part)
            total = reduce(b.add, parts)
            b.branch(b.ne(total, 0.0), lambda: b.accumulate(Access(target, digits, radices), total))

        def thread(block: Value, index: Value) -> None:
            for turn in range(_TURNS):
                flat = b.dot(digits := (block, const(INT, turn), index), radices)
                b.branch(b.lt(flat, size), partial(element, flat, digits))

        def run_block(block: Value, _: object) -> None:
            add_phase(b, _THREADS, lambda index, _: thread(block, index))

        blocks = b.min(b.emit(ops.FLOOR_DIV, b.add(size, _THREADS * _TURNS - 1), _THREADS * _TURNS), MOST_BLOCKS)
        b.loop(blocks, (), run_block, ops.FOR, over_blocks(name, _THREADS))
