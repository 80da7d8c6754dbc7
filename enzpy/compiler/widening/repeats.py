"""Reuse analysis: estimates how often a nest of loops comes back to one element, as code that runs ahead of it.

That is how often an access runs, divided by how many elements its subscripts tell apart. A subscript that is data may
always name the same one, unless a census shows otherwise:

    for %i in range(%n):
      for %j in range(%m):
        accumulate %d[%j], %v       # n * m runs over m elements: n repeats
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.maps import FEW_TERMS
from enzpy.compiler.ir.nodes import ONE, ZERO, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT
from enzpy.compiler.widening.census import Census

FEW_TERMS_IN_A_BLOCK = 1024  # of a kernel, where float64 is expensive: a whole tile
_UNKNOWN_COUNT = 2**20
_EDGE = 16

Term = tuple[Value, Value]  # a subscript and its stride


class Site(NamedTuple):
    inside: Collection[Value]  # what is not known ahead of it
    definitions: Mapping[Value, Stmt]
    census: Census | None


class _Spread(NamedTuple):
    """How many values an integer takes."""

    factors: tuple[Value, ...] = ()
    loops: frozenset[Stmt] = frozenset()  # the loops whose counters it depends on
    counted: bool = False  # it is data, so nothing follows for what is computed from it


class Repeats:
    """Within a `site`. The counter of any loop but the given ones is taken as fixed."""

    def __init__(self, outer: Rewriter, loops: Sequence[Stmt], site: Site) -> None:
        self.outer, self.b, self.site, self.inside = outer, outer.b, site, site.inside
        self.counts = {loop: self._count(loop) for loop in loops}
        self._params = {param: loop for loop in loops for param in loop.body.params}
        self._spreads: dict[Value, _Spread] = {}

    def runs(self) -> Value:
        """How many times the innermost body runs, as a float."""
        return self._product(list(self.counts.values()))

    def of(self, terms: Sequence[Term]) -> tuple[Value, int]:
        """The estimate, as a float, and a bound that is known now."""
        spread = self._together([self._scaled(self._spread(subscript), stride) for subscript, stride in terms])
        counts, factors = Counter(self.counts.values()), Counter(spread.factors)
        above, below = list((counts - factors).elements()), list((factors - counts).elements())
        bound = math.prod(max(count.high, 1) for count in above) // math.prod(max(x.low, 1) for x in below)
        return self.b.emit(ops.DIV, self._product(above), self._product(below)), bound

    def _count(self, loop: Stmt) -> Value:
        if loop.op is ops.FOR and loop.args[0] not in self.inside:
            return self.outer[loop.args[0]]
        return const(INT, min(loop.args[0].high, _UNKNOWN_COUNT) if loop.op in ops.LOOPS else _UNKNOWN_COUNT)

    def _product(self, factors: Sequence[Value]) -> Value:
        floats: list[Value] = [const(F64, 1), *(self.b.cast(self.b.max(factor, 1), F64) for factor in factors)]
        return reduce(self.b.mul, floats)

    def _number(self, spread: _Spread) -> Value:
        return spread.factors[0] if len(spread.factors) == 1 else self.b.cast(self._product(spread.factors), INT)

    def _together(self, spreads: Sequence[_Spread]) -> _Spread:
        """The joint spread of integers that each tell elements apart, as subscripts on different axes do."""
        loops = frozenset[Stmt]().union(*(spread.loops for spread in spreads))
        factors = tuple(factor for spread in spreads for factor in spread.factors)
        whole = _Spread(factors, loops, any(spread.counted for spread in spreads))
        if sum(len(spread.loops) for spread in spreads) == len(loops):
            return whole
        if whole.counted:  # one may follow from another
            apart = [x for x in spreads if all(x is y or x.loops.isdisjoint(y.loops) for y in spreads)]
            most = reduce(self.b.max, (self._number(x) for x in spreads if x not in apart))
            return whole._replace(factors=(most, *(factor for x in apart for factor in x.factors)))
        counts = tuple(count for loop, count in self.counts.items() if loop in loops)
        if Counter(counts) <= Counter(whole.factors):
            return _Spread(counts, loops)
        return _Spread((self.b.min(self._number(whole), self._number(_Spread(counts))),), loops)

    def _widest(self, one: _Spread, other: _Spread) -> _Spread:
        """The spread of a sum of integers whose ranges overlap, as those of a convolution do."""
        if (one.counted or other.counted) and one.loops & other.loops:
            return _Spread()
        lesser, greater = sorted((one, other), key=lambda spread: math.prod(x.high for x in spread.factors))
        if math.prod(x.high for x in lesser.factors) <= FEW_TERMS or one == other:
            return greater
        most = self.b.max(self._number(one), self._number(other))
        return _Spread((most,), one.loops | other.loops, one.counted or other.counted)

    def _scaled(self, spread: _Spread, factor: Value) -> _Spread:
        if not spread.factors or factor in self.inside or not _may_be_zero(factor):
            return spread
        still = self.b.eq(self.outer[factor], 0)
        return spread._replace(factors=(self.b.select(still, 1, self._number(spread)),))

    def _spread(self, value: Value) -> _Spread:
        if value not in self._spreads:
            self._spreads[value] = self._of_form(linear(value)) if value in self.inside else _Spread()
        return self._spreads[value]

    def _of_form(self, form: Linear) -> _Spread:
        total, span, rows = _Spread(), 1, list[_Spread]()
        for atom, coefficient in sorted(form.terms.items(), key=lambda term: abs(term[1])):
            spread = self._of_atom(atom) if atom in self.inside else _Spread()
            if spread.factors and atom.made_by(ops.MUL):  # by the length of a row
                rows.append(spread)
            elif spread.factors:
                total = self._together([total, spread]) if abs(coefficient) >= span else self._widest(total, spread)
                span += abs(coefficient) * (atom.high - atom.low)
        return self._together([total, *rows])

    def _of_atom(self, atom: Value) -> _Spread:
        b, stmt, census = self.b, self.site.definitions.get(atom), self.site.census
        if atom in self._params:
            return self._of_parameter(atom, self._params[atom])
        if census and atom in census.readings and self.counts.keys() >= set(loops := census.readings[atom].loops):
            return _Spread((census.distinct(atom),), frozenset(loops), counted=True)
        if stmt and stmt.op in (ops.SELECT, ops.IF):
            cases = [arm.results[stmt.results.index(atom)] for arm in stmt.blocks] or stmt.args[1:]
            return self._of_choice(stmt.args[0], *map(self._spread, cases))
        if stmt is None or not stmt.op.pure or any(arg.type is not INT for arg in stmt.args):
            return _Spread()
        moving = [arg for arg in stmt.args if self._spread(arg).factors]
        if stmt.op not in (ops.WRAP_INDEX, ops.MUL) and any(self._spread(arg).counted for arg in moving):
            return _Spread()
        if len(moving) != 1 or len(stmt.args) != 2:
            return reduce(self._widest, map(self._spread, moving), _Spread())
        spread, fixed = self._spread(moving[0]), stmt.args[stmt.args[0] is moving[0]]
        if stmt.op is ops.MUL:
            return self._scaled(spread, fixed)
        if stmt.op in (ops.WRAP_INDEX, ops.XOR, *ops.WRAPPING.values()):
            return spread
        if fixed in self.inside:
            return _Spread()
        number, operand = self._number(spread), self.outer[fixed]
        if stmt.op in (ops.MIN, ops.MAX):
            smaller, larger = (fixed, moving[0]) if stmt.op is ops.MIN else (moving[0], fixed)
            if held := self._at_most(smaller, larger):
                return self._piled(spread, held)
        if stmt.op in (ops.MIN, ops.AND):
            return spread._replace(factors=(b.min(number, b.add(b.min(operand, 2**62), 1)),))
        if stmt.op in (ops.MOD, ops.UNSIGNED_MOD):
            return spread._replace(factors=(b.min(number, operand),))
        if stmt.op in (ops.FLOOR_DIV, ops.UNSIGNED_DIV, ops.SHIFT_RIGHT) and fixed is stmt.args[1]:
            return spread._replace(factors=(b.emit(stmt.op, number, operand),))
        return _Spread()

    def _at_most(self, smaller: Value, larger: Value) -> Value | None:
        """For how many values of a moving integer the first may be no larger than the second."""
        low, high = self._ends(smaller), self._ends(larger)
        return low and high and self.b.add(self.b.sub(high[1], low[0]), 1)

    def _piled(self, spread: _Spread, pile: Value) -> _Spread:
        """The spread once `pile` values merge into one, as at a clamp. A few, as at a stencil's edge, do not count."""
        if pile.high <= _EDGE:
            return spread
        return spread._replace(factors=(self.b.emit(ops.FLOOR_DIV, self._number(spread), self.b.max(pile, 1)),))

    def _of_choice(self, condition: Value, then: _Spread, otherwise: _Spread) -> _Spread:
        if then.loops == otherwise.loops:
            return self._widest(then, otherwise)
        test, stiller_first = condition.made_by(ops.LT, ops.LE, ops.EQ, ops.NE), then.loops < otherwise.loops
        if test is None or test.args[0].type is not INT or not any(self._spread(x).loops for x in test.args):
            return _Spread()
        moving = otherwise if stiller_first else then
        if test.op in (ops.EQ, ops.NE):
            return moving if stiller_first == (test.op is ops.EQ) else _Spread()
        pile = self._at_most(*test.args[:: 1 if stiller_first else -1])
        return self._piled(moving, pile) if pile else _Spread()

    def _of_parameter(self, param: Value, loop: Stmt) -> _Spread:
        if loop.op not in ops.LOOPS:
            return _Spread()
        own, position = _Spread((self.counts[loop],), frozenset((loop,))), loop.body.params.index(param)
        if position == 0:
            return own
        step = linear(loop.body.results[position - 1]) - linear(param)
        advances = step.number != 0 and step.terms.keys() <= loop.body.free.keys()
        return self._together([self._spread(loop.args[position]), own]) if advances else _Spread()

    def reach(self, terms: Sequence[Term]) -> tuple[Value, Value] | None:
        """The lowest and highest offsets that the access may have, if those can be told."""
        b = self.b
        low: Value = ZERO
        high: Value = ZERO
        for subscript, stride in terms:
            if stride in self.inside or (ends := self._ends(subscript)) is None:
                return None
            step = self.outer[stride]
            first, last = (b.mul(end, step) for end in ends)
            low = b.add(low, b.select(b.le(0, step), first, last))
            high = b.add(high, b.select(b.le(0, step), last, first))
        return low, high

    def _ends(self, value: Value) -> tuple[Value, Value] | None:
        b, form, stmt = self.b, linear(value), value.source
        if value not in self.inside:
            return self.outer[value], self.outer[value]
        if value not in form.terms:
            parts = [(atom, const(INT, coefficient)) for atom, coefficient in form.terms.items()]
            return self.reach([*parts, (const(INT, form.constant), ONE)])
        if (loop := self._params.get(value)) and loop.op is ops.FOR and value is loop.body.params[0]:
            return (ends := self._ends(loop.args[0])) and (ZERO, b.sub(ends[1], 1))
        if stmt and stmt.op in (ops.WRAP_INDEX, ops.MOD, ops.UNSIGNED_MOD) and stmt.args[1] not in self.inside:
            return ZERO, b.max(b.sub(self.outer[stmt.args[1]], 1), 0)
        if stmt and stmt.op is ops.MUL:
            first, second = stmt.args
            return self.reach([(first, second) if first in self.inside else (second, first)])
        if stmt and stmt.op in (ops.MIN, ops.MAX):
            one, other = map(self._ends, stmt.args)
            return one and other and (b.emit(stmt.op, one[0], other[0]), b.emit(stmt.op, one[1], other[1]))
        return None


def _may_be_zero(factor: Value) -> bool:
    """Whether it may be the stride of a broadcast axis. One made from extents is 0 only for an empty array."""
    if factor.low > 0 or factor.high < 0:
        return False
    if stmt := factor.made_by(ops.MUL):
        return any(map(_may_be_zero, stmt.args))
    return factor.source is not None or factor.low < 0 or not factor.serial
