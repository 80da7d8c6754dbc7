"""The inspector of an inspector-executor pair: it works out a loop's indices ahead of it, to see that none is shared.

Stretches, such as the rows of a CSR matrix, need only come in order. Otherwise each iteration claims its elements:

    for i in prange(n):                  for i in range(n):
      store out[load p[i]], ...            store owner[load p[i]], i
                                         for i in range(n):
                                           clashes += load owner[load p[i]] != i
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from typing import NamedTuple

from enzpy.compiler.analysis.accesses import Accesses, Touch
from enzpy.compiler.analysis.costs import ASSUMED_TRIPS, work
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.flow import definitions
from enzpy.compiler.analysis.ranges import Ranges, UnboundedError
from enzpy.compiler.checks.separation import flat_offset
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import NONE, PARALLEL, Atomic
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Access, Stmt, Value, const, zero
from enzpy.compiler.ir.polynomials import Polynomial, expanded
from enzpy.compiler.ir.types import INT

_COST_OF_A_VISIT = 32  # in additions: on the CPU, a loop that does less for each index is quicker in order
_NOBODY = const(INT, -1)

Get = Callable[[Value], Value]


class _Mark(NamedTuple):
    """A touch, with one number that tells its element from others."""

    touch: Touch
    place: Polynomial
    counters: tuple[Value, ...]  # of the inner loops that it depends on, outermost first


class Inspector:
    def __init__(self, accesses: Accesses, extents: Extents, b: Builder, get: Get) -> None:
        self.accesses, self.extents, self.b, self.get = accesses, extents, b, get
        self.counter, self.count = accesses.counter, get(accesses.loop.args[0])
        self.definitions, self.on_device = definitions(accesses.loop.body), accesses.aliases.function.on_device
        self.counters = {self.counter, *(counter for touch in accesses.touches for counter in touch.counts)}
        self.needs = cache(self._needs)

    def plan(self, touches: Sequence[Touch]) -> Callable[[], Value] | None:
        """What emits a test that no two iterations share an element of these touches, if one is possible and pays."""
        indices, size = self._indices(touches)
        marks = [self._mark(touch, index) for touch, index in zip(touches, indices, strict=False)]
        if not marks or None in marks or not any(map(self._is_irregular, usable := list(filter(None, marks)))):
            return None
        budget = float("inf") if self.on_device else work(self.accesses.loop.body).guess() / _COST_OF_A_VISIT
        tests: list[Callable[[], Value]] = []
        if budget >= 1 and any(mark.counters for mark in usable):
            tests.append(partial(self._in_order, usable))
        visits = {frozenset(mark.place.terms.items()): ASSUMED_TRIPS ** len(mark.counters) for mark in usable}
        if size and budget >= sum(visits.values()):
            tests.append(partial(self._claimed_once, usable, size))
        return partial(self._first_to_pass, tests) if tests else None

    def _first_to_pass(self, tests: Sequence[Callable[[], Value]]) -> Value:
        passed = tests[0]()
        for test in tests[1:]:
            (passed,) = self.b.branch(passed, lambda: [TRUE], lambda test=test: [test()])  # type: ignore[misc]
        return passed

    # What to look at.

    def _indices(self, touches: Sequence[Touch]) -> tuple[list[Polynomial], Callable[[], tuple[Value, Value]] | None]:
        """A number for each touch's element, and what gives the least such number and how many there are."""
        accesses, given = self.accesses, [touch.access for touch in touches if touch.access]
        base = accesses.base(touches[0].pointer)[0]
        if len(given) < len(touches) or base in accesses.varying:
            return [], None
        whole = self._whole(base)
        if all(accesses.comparable(given[0], access) for access in given):
            axes = zip(*(access.subscripts for access in given), strict=True)
            moving = [axis for axis in axes if all(self.counter in (self.needs(x) or ()) for x in axis)]
            if len(moving) == 1:
                indices, wrap = [expanded(x) for x in moving[0]], moving[0][0].made_by(ops.WRAP_INDEX)
                if wrap and wrap.args[1] not in accesses.varying:
                    return indices, lambda: (ZERO, self.get(wrap.args[1]))
                return indices, whole and (lambda: (ZERO, self._reach(whole)[1]))
        if any(accesses.base(access.pointer)[0] is not base for access in given):
            return [], None
        return [flat_offset(accesses, access) for access in given], whole and partial(self._reach, whole)

    def _whole(self, base: Value) -> Whole | None:
        wholes = self.extents.of([base]) or []
        return wholes[0] if len(wholes) == 1 and wholes[0].base is base else None

    def _reach(self, whole: Whole) -> tuple[Value, Value]:
        lowest, elements = self.b.reach(*self.b.layout(whole.extent, self.get))
        return self.b.add(lowest, whole.start(self.b, self.get)), elements

    def _mark(self, touch: Touch, index: Polynomial) -> _Mark | None:
        needed = self._all_needs(index.atoms)
        for counter, count in reversed(list(touch.counts.items())):
            if needed is not None and counter in needed:
                needed = None if (more := self.needs(count)) is None else needed | more
        if needed is None or self.counter not in needed or not needed <= {self.counter, *touch.counts}:
            return None
        return _Mark(touch, index, tuple(counter for counter in touch.counts if counter in needed))

    def _is_irregular(self, mark: _Mark) -> bool:
        """Whether there is more to learn than strides and extents can tell."""
        forms = [mark.place, *(expanded(mark.touch.counts[counter]) for counter in mark.counters)]
        varying = self.accesses.varying
        return any(
            monomial.count(self.counter) > 1 or any(x in varying and not self._is_affine(x) for x in monomial)
            for form in forms
            for monomial in form.terms
        )

    def _is_affine(self, atom: Value) -> bool:
        wrap = atom.made_by(ops.WRAP_INDEX)
        if wrap is None:
            return atom in self.counters
        moving = [[x for x in term if x in self.accesses.varying] for term in expanded(wrap.args[0]).terms]
        return all(len(factors) <= 1 and self.counters.issuperset(factors) for factors in moving)

    # The slice of the loop that computes indices. It runs ahead of the loop's checks and branches, so it cannot fail.

    def _needs(self, value: Value) -> frozenset[Value] | None:
        """The counters on which it depends. None if it also depends on what the loop carries or writes."""
        if value not in self.accesses.varying:
            return frozenset()
        if value in self.counters:
            return frozenset([value])
        operands = self._operands(value)
        return None if operands is None else self._all_needs(operands)

    def _all_needs(self, values: Iterable[Value]) -> frozenset[Value] | None:
        parts = [self.needs(value) for value in values]
        return None if None in parts else frozenset[Value]().union(*filter(None, parts))

    def _operands(self, value: Value) -> Sequence[Value] | None:
        stmt, aliases = self.definitions.get(value), self.accesses.aliases
        if stmt is None or value.type.is_pointer:
            return None
        if stmt.op is ops.IF:
            return [stmt.args[0], *(arm.results[stmt.results.index(value)] for arm in stmt.blocks)]
        if stmt.op is not ops.LOAD:
            return stmt.args if stmt.op.pure else None
        base, offsets = self.accesses.base(stmt.args[0])
        unchanged = aliases.effects(self.accesses.loop).writes.isdisjoint(aliases.roots(base))
        return (
            [*offsets, *stmt.args[1:]]
            if unchanged and base not in self.accesses.varying and self._whole(base)
            else None
        )

    def _at(self, counters: dict[Value, Value]) -> Get:
        """Computes the loop's values for these values of its counters."""
        b, known = self.b, dict(counters)

        def get(value: Value) -> Value:
            if value not in self.accesses.varying:
                return self.get(value)
            if value not in known:
                stmt, args = self.definitions[value], [get(x) for x in self._operands(value) or ()]
                if stmt.op is ops.LOAD:
                    known[value] = self._load(stmt, get)
                elif stmt.op is ops.IF:
                    known[value] = b.select(*args)
                else:
                    op = ops.WRAPPING.get(stmt.op, stmt.op) if value.type is INT else stmt.op
                    known[value] = b.emit(op, *args, type_=value.type)
            return known[value]

        return get

    def _load(self, load: Stmt, get: Get) -> Value:
        """Zero, if it would be out of bounds."""
        b, base = self.b, self.accesses.base(load.args[0])[0]
        offset, whole = Ranges(b, bool, get).value(flat_offset(self.accesses, load.access)), self._whole(base)
        assert whole is not None
        lowest, elements = self._reach(whole)
        inside = b.emit(ops.UNSIGNED_LT, b.emit(ops.WRAPPING_SUB, offset, lowest), elements)
        element = Access(self.get(base), (offset,), (ONE,))
        return b.branch(inside, lambda: [b.load(element)], lambda: [zero(load.result.type)])[0]

    # The tests.

    def _count_faults(self, count: Value, faults: Callable[[Value], Value], parallel: bool = True) -> Value:
        b, attrs = self.b, PARALLEL if self.on_device and parallel else NONE
        return b.loop(count, [ZERO], lambda k, total: [b.emit(ops.WRAPPING_ADD, total[0], faults(k))], attrs=attrs)[0]

    def _in_order(self, marks: Sequence[_Mark]) -> Value:
        """Whether all that each iteration touches lies before all that the next one does."""
        b = self.b

        def fault(i: Value) -> Value:
            _, high, valid = self._stretch(marks, i)
            low, _, next_valid = self._stretch(marks, b.add(i, 1))
            return b.cast(b.not_(reduce(b.and_, (valid, next_valid, b.lt(high, low)))), INT)

        with suppress(UnboundedError):
            return b.eq(self._count_faults(b.max(b.emit(ops.WRAPPING_SUB, self.count, 1), 0), fault), 0)
        return FALSE

    def _stretch(self, marks: Sequence[_Mark], i: Value) -> tuple[Value, Value, Value]:
        b, own = self.b, frozenset([self.counter])
        ranges = Ranges(
            b, lambda x: (needed := self.needs(x)) is not None and needed <= own, self._at({self.counter: i})
        )
        lows, highs, valid = [], [], []
        for touch, index, _ in marks:
            wraps = [wrap for x in index.atoms if not ranges.fixed(x) and (wrap := x.made_by(ops.WRAP_INDEX))]
            for wrap in wraps:
                bare, (factor, rest) = expanded(wrap.args[0]), index.split(wrap.result)
                bounds, index = ranges.of(bare, touch.counts), rest + factor * bare
                valid += [bounds.valid, ranges.nonnegative(bounds.low)]
            bounds = ranges.of(index, touch.counts)
            lows.append(ranges.value(bounds.low))
            highs.append(ranges.value(bounds.high))
            valid.append(bounds.valid)
        low = reduce(b.min, lows)
        return low, reduce(b.max, highs, b.emit(ops.WRAPPING_SUB, low, 1)), ranges.all(valid)

    def _claimed_once(self, marks: Sequence[_Mark], size: Callable[[], tuple[Value, Value]]) -> Value:
        """Whether every element is still its writer's once all have claimed theirs, and no other iteration reads it."""
        b, (lowest, elements) = self.b, size()
        owners = b.alloc(INT, elements, name="owner")

        def visit(marks: Collection[_Mark], action: Callable[[Access, Value], Value]) -> Value:
            def iteration(i: Value) -> Value:
                faults = (
                    self._visit(mark, {self.counter: i}, mark.counters, (lowest, elements), place) for mark in marks
                )
                return reduce(partial(b.emit, ops.WRAPPING_ADD), faults)

            def place(index: Value, i: Value) -> Value:
                return action(Access(owners, (index,), (ONE,)), i)

            return self._count_faults(self.count, iteration) if marks else ZERO

        def claim(slot: Access, i: Value) -> Value:
            if self.on_device:
                b.add_stmt(ops.ATOMIC, (*slot.args, i), [Value(INT)], attrs=Atomic("exch"))
            else:
                b.store(slot, i)
            return ZERO

        def is_foreign(slot: Access, i: Value) -> Value:
            owner = b.load(slot)
            return b.cast(b.and_(b.ne(owner, i), b.ne(owner, _NOBODY)), INT)

        visit([mark for mark in marks if mark.touch.effect == "read"], lambda slot, _: claim(slot, _NOBODY))
        visit([mark for mark in marks if mark.touch.effect != "read"], claim)
        return b.eq(visit(marks, is_foreign), 0)

    def _visit(
        self,
        mark: _Mark,
        counters: dict[Value, Value],
        inner: Sequence[Value],
        span: tuple[Value, Value],
        action: Callable[[Value, Value], Value],
    ) -> Value:
        """Act on each element that the touch may name in one iteration. An index out of range counts as a fault."""
        b, get, (lowest, elements) = self.b, self._at(counters), span
        if inner:
            count = get(mark.touch.counts[inner[0]])

            def each(k: Value) -> Value:
                return self._visit(mark, {**counters, inner[0]: k}, inner[1:], span, action)

            return b.branch(b.le(count, elements), lambda: [self._count_faults(count, each, False)], lambda: [ONE])[0]
        ranges = Ranges(b, bool, get)
        index = b.emit(ops.WRAPPING_SUB, ranges.value(mark.place), lowest)
        made = ranges.all(self._conditions(mark.touch, counters, get))
        inside = b.and_(made, b.emit(ops.UNSIGNED_LT, index, elements))
        return b.branch(inside, lambda: [action(index, counters[self.counter])], lambda: [b.cast(made, INT)])[0]

    def _conditions(self, touch: Touch, counters: Collection[Value], get: Get) -> Iterator[Value]:
        for condition, truth in touch.conditions:
            if (needed := self.needs(condition)) is not None and needed.issubset(counters):
                yield get(condition) if truth else self.b.not_(get(condition))
