"""Run-time dependence tests whose cost does not grow with the loop: on strides, extents and addresses.

Rows of `m` elements that start `hop` apart are disjoint under one inequality:

    for i in prange(n):                  needs  m <= hop
      for j in range(m):
        store out[i * hop + j]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from enzpy.compiler.analysis.accesses import Accesses, Pair, Touch
from enzpy.compiler.analysis.ranges import Interval, Ranges, UnboundedError
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FALSE, Access, Value
from enzpy.compiler.ir.polynomials import Polynomial, expanded


class _Index(NamedTuple):
    form: Polynomial
    counts: Mapping[Value, Value]


def flat_offset(accesses: Accesses, access: Access) -> Polynomial:
    """From its base, in elements."""
    terms = (expanded(x) * expanded(stride) for x, stride in zip(access.subscripts, access.strides, strict=True))
    return sum((*terms, *map(expanded, accesses.base(access.pointer)[1])), Polynomial())


class Separation:
    def __init__(self, accesses: Accesses, b: Builder, get: Callable[[Value], Value]) -> None:
        self.accesses, self.counter, self.b, self.get = accesses, accesses.counter, b, get
        self.ranges = Ranges(b, lambda value: value not in accesses.varying, get)

    def test(self, pair: Pair) -> Value:
        """A condition under which the touches meet in no two iterations."""
        first, second = pair
        if first.access is None or second.access is None:
            return FALSE
        if self.accesses.comparable(first.access, second.access):
            return self.ranges.any(self._by_subscripts(first, first.access, second, second.access))
        one, other = (self.accesses.base(touch.pointer)[0] for touch in pair)
        if one.type is not other.type or not self.accesses.varying.isdisjoint((one, other)):
            return FALSE
        gap = expanded(self.b.emit(ops.DISTANCE, self.get(other), self.get(one)))
        x, y = flat_offset(self.accesses, first.access), flat_offset(self.accesses, second.access) + gap
        return self.ranges.any(self._apart(self._index(x, first), self._index(y, second)))

    def _index(self, form: Polynomial, touch: Touch) -> _Index:
        return _Index(form, {self.counter: self.accesses.loop.args[0], **touch.counts})

    def _by_subscripts(self, first: Touch, one: Access, second: Touch, other: Access) -> Iterator[Value]:
        ranges = self.ranges
        for x, y in zip(one.subscripts, other.subscripts, strict=True):
            yield from self._apart(self._index(expanded(x), first), self._index(expanded(y), second))
            with suppress(UnboundedError):
                yield self._round_a_ring(x, first, y, second)
        plain = [access._replace(subscripts=tuple(map(_unwrapped, access.subscripts))) for access in (one, other)]
        if plain != [one, other]:
            with suppress(UnboundedError):
                never_wraps = [
                    self._is_nonnegative(self._index(expanded(x), touch))
                    for touch, access, bare in zip((first, second), (one, other), plain, strict=True)
                    for wrapped, x in zip(access.subscripts, bare.subscripts, strict=True)
                    if x is not wrapped
                ]
                if self.accesses.never_meet(first, plain[0], second, plain[1]):
                    yield ranges.all(never_wraps)
                else:
                    yield ranges.all([*never_wraps, ranges.any(self._by_subscripts(first, plain[0], second, plain[1]))])

    def _is_nonnegative(self, x: _Index) -> Value:
        bounds = self.ranges.of(*x)
        return self.b.and_(bounds.valid, self.ranges.nonnegative(bounds.low))

    def _round_a_ring(self, x: Value, first: Touch, y: Value, second: Touch) -> Value:
        """Numbers that differ by less than `n` are equal modulo `n` only if they are equal."""
        one, other = (value.made_by(ops.WRAP_INDEX, ops.MOD, ops.UNSIGNED_MOD) for value in (x, y))
        if not (one and other) or one.args[1] is not other.args[1] or one.args[1] in self.accesses.varying:
            return FALSE
        indices = self._index(expanded(one.args[0]), first), self._index(expanded(other.args[0]), second)
        return self._modulo(*indices, expanded(one.args[1]))

    def _apart(self, x: _Index, y: _Index) -> Iterator[Value]:
        """Conditions, each of which is enough."""
        with suppress(UnboundedError):
            yield self._by_steps(x, y)
        with suppress(UnboundedError):
            yield self._wholly(x, y)
        # In `j * n + i`, only the remainders can tell the iterations apart.
        varying = self.accesses.varying
        for atom in (atom for atom in x.form.atoms if atom in x.counts and atom is not self.counter):
            period = x.form.split(atom)[0]
            if period.number in (1, -1) or not varying.isdisjoint(period.atoms):
                continue
            left = [index._replace(form=index.form.remainder(period)) for index in (x, y)]
            if atom not in left[0].form.atoms and self.counter in left[0].form.atoms:
                with suppress(UnboundedError):
                    yield self._modulo(left[0], left[1], period)

    def _modulo(self, x: _Index, y: _Index, period: Polynomial) -> Value:
        close = self._less_than(_gap(self.b, self.ranges.of(*x), self.ranges.of(*y)), period)
        by_steps = self._by_steps(x, y)
        return self.b.and_(close, self.ranges.any([by_steps, self._wholly(x, y)]))

    def _by_steps(self, x: _Index, y: _Index) -> Value:
        """Both move on, in each iteration, by more than they can differ in it."""
        step, rest = self._step(x.form)
        other_step, other_rest = self._step(y.form)
        if not step.terms or (step - other_step).terms:
            return FALSE
        gap = _gap(self.b, self.ranges.of(rest, x.counts), self.ranges.of(other_rest, y.counts))
        return self.ranges.any(self._less_than(gap, length) for length in (step, -step))

    def _step(self, form: Polynomial) -> tuple[Polynomial, Polynomial]:
        step = form.split(self.counter)[0].where(self.accesses.varying.isdisjoint)
        return step, form - step * Polynomial.of(self.counter)

    def _less_than(self, gap: Interval, length: Polynomial) -> Value:
        sides = (self.ranges.nonnegative(length - side - 1) for side in (gap.high, -gap.low))
        return self.ranges.all([gap.valid, *sides])

    def _wholly(self, x: _Index, y: _Index) -> Value:
        """All of one lies before all of the other. Neighbours do so only in loops too short to be worth a test."""
        if (x.form - y.form).number is not None:
            return FALSE
        gap = _gap(self.b, self.ranges.of(*x), self.ranges.of(*y))
        return self.b.and_(gap.valid, self.ranges.any(map(self.ranges.nonnegative, (gap.low - 1, -gap.high - 1))))


def _gap(b: Builder, x: Interval, y: Interval) -> Interval:
    return Interval(x.low - y.high, x.high - y.low, b.and_(x.valid, y.valid))


def _unwrapped(subscript: Value) -> Value:
    wrap = subscript.made_by(ops.WRAP_INDEX)
    return wrap.args[0] if wrap and subscript.serial else subscript
