"""Tells a test of convergence, such as `abs(f(x)) < tol`, from a test that a step is good enough, such as Armijo's."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from enzpy.compiler.analysis.searches.influence import Influence
from enzpy.compiler.analysis.searches.probes import Probe, Samples, roots
from enzpy.compiler.analysis.searches.recurrences import State
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal

_LOOSE = 0.05  # no relative tolerance is as wide
_VAST = 1e6  # a test against as much guards against divergence
_PLAIN = (ops.ADD, ops.SUB, ops.NEG, ops.ABS, ops.MUL, ops.DIV)
Terms = dict[Value | None, float]  # a sum of floats, with its constant under None


class _Test(NamedTuple):
    quantity: Terms  # what moves with the position
    threshold: Terms  # for a test of a magnitude, the width of the window that it passes
    two_sided: bool
    comparison: Stmt


class Tolerances:
    """For the comparisons of one loop. `moving` holds what depends on its `position`."""

    def __init__(self, graph: Influence, position: State, moving: set[Value], varied: Collection[Value]) -> None:
        self.graph, self.position, self.moving, self.varied = graph, position, moving, varied

    def accept_a_stretch(self, exits: Sequence[Stmt], comparisons: Sequence[Stmt]) -> bool:
        """Whether the loop may stop anywhere in a whole stretch of positions."""
        tests = {stmt: self._read(stmt) for stmt in comparisons if stmt.op in (ops.LT, ops.LE)}
        tests = {stmt: test for stmt, test in tests.items() if not self._measures_the_bracket(test.quantity)}
        return any(
            self._accepts(tests[stmt], [test for other, test in tests.items() if other is not stmt])
            for stmt in exits
            if stmt in tests
        )

    def _accepts(self, test: _Test, others: Sequence[_Test]) -> bool:
        rivals = [other for other in others if self._are_alike(test.quantity, other.quantity)]
        if test.two_sided or any(self._vanishes_with(test, other) for other in others):
            steered = rivals and all(other.two_sided for other in others)
            banded = steered and any(self._is_a_band(test.threshold, other.threshold) for other in rivals)
            return bool(banded) or (self._is_loose(test.threshold, unknown=0) and not _is_absolute(test))
        if rivals:
            return any(self._is_a_band(test.threshold, other.threshold) for other in rivals if not other.two_sided)
        # One test cannot both choose a side and end the search.
        partners = (other for other in others if not other.two_sided or self._is_loose(other.threshold, unknown=1))
        return any(partners) and self._is_loose(test.threshold, unknown=1)

    def _are_alike(self, one: Terms, other: Terms) -> bool:
        probe = Probe(self.graph, self.position, np.array([0.4, 0.9, 1.6]))
        return one == other or np.allclose(_total(probe, one), _total(probe, other), rtol=1e-9, atol=0)

    def _vanishes_with(self, test: _Test, other: _Test) -> bool:
        """Whether it is some magnitude of the gap that the other tests."""
        x, y = other.comparison.args
        for root in islice(roots(self.graph, self.position, lambda probe: probe[x] - probe[y]), 1):
            probe = Probe(self.graph, self.position, root.at * np.array([1, 0.9, 1.1]), root.world)
            there, below, above = _total(probe, test.quantity)
            return bool(below * above > 0 and abs(there) < 1e-6 * abs(below))
        return False

    def _is_a_band(self, one: Terms, other: Terms) -> bool:
        """Whether the thresholds are far apart, as `tol / 10` and `tol` are, or are two separate parameters."""
        if len(one) == len(other) == 1:
            ((x, c),), ((y, d),) = one.items(), other.items()
            if c * d > 0 and (abs(c / d - 1) >= _LOOSE if x is y else x and y and not (x.source or y.source)):
                return True
        width = _added(one, other, -1)
        return width.keys() != {None} and self._is_loose(width, unknown=0)

    def _read(self, comparison: Stmt) -> _Test:
        quantity, threshold = self._split(_added(_terms(comparison.args[0]), _terms(comparison.args[1]), -1))
        sources = self.graph.copies.back(filter(None, quantity))
        if len(quantity) == 1 and (gap := next(iter(quantity))) and (stmt := gap.source) and _is_a_magnitude(stmt):
            return _Test(self._split(_terms(stmt.args[0]))[0], threshold, True, comparison)
        return _Test(
            quantity, threshold, len(quantity) == 1 and any(x.made_by(ops.ABS, ops.NORM) for x in sources), comparison
        )

    def _split(self, terms: Terms) -> tuple[Terms, Terms]:
        first = min((x for x in terms if x and x in self.moving), key=lambda x: x.serial, default=None)
        terms = _added({}, terms, -1 if first and terms[first] < 0 else 1)
        quantity: Terms = {x: c for x, c in terms.items() if x in self.moving}
        return quantity, _added(terms, quantity, -1)

    def _measures_the_bracket(self, quantity: Terms) -> bool:
        graph, position = self.graph, self.position
        parts = graph.data.back(filter(None, quantity.keys() - position), (self.moving - position).__contains__)
        operands = {x for part in parts for x in graph.data.before[part]}
        if any(x in self.varied and x not in self.moving for x in operands):
            return False
        makers = [stmt for x in parts for stmt in graph.makers.get(x, ())]
        return all(stmt.op in _PLAIN and not (stmt.op is ops.MUL and self.moving >= set(stmt.args)) for stmt in makers)

    def _is_loose(self, threshold: Terms, unknown: float) -> bool:
        """`unknown` is the size of a factor that is given at run time: it may be a tolerance, or Wolfe's constant."""
        sizes = (abs(c) * self._size(x, unknown if x in self.varied else 0) for x, c in threshold.items())
        return any(_LOOSE <= size < _VAST for size in sizes)

    def _size(self, value: Value | None, unknown: float) -> float:
        """Roughly. What is differentiated counts as 1."""
        if value is None or not value.serial:
            return 1 if value is None else float(abs(literal(value)))
        if stmt := value.made_by(ops.MUL, ops.ABS, ops.NEG, ops.CAST):
            return self._size(stmt.args[0], unknown) * (self._size(stmt.args[1], unknown) if stmt.args[1:] else 1)
        if value not in self.varied:
            return unknown
        copied = self.graph.copies.back([value]).difference(
            self.graph.copies.before, [value], self.graph.data.cycle(value)
        )
        if parts := stmt.args if (stmt := value.made_by(ops.ADD, *ops.MAXIMA)) else copied:
            return max(self._size(part, unknown) for part in parts)
        return unknown if value.type.is_pointer else 1


def _total(probe: Probe, terms: Terms) -> Samples:
    with np.errstate(all="ignore"):
        return sum((c * probe[x] for x, c in terms.items() if x), 0 * probe.at)


def _is_absolute(test: _Test) -> bool:
    """Whether its threshold is a number in the problem's own units, as that of `abs(error / tolerance - 1)` is not."""
    inner = (x.source.args[0] for x in test.comparison.args if x.source and _is_a_magnitude(x.source))
    return test.threshold.keys() == {None} and all(abs(_terms(x).get(None, 0)) != 1 for x in inner)


def _is_a_magnitude(stmt: Stmt) -> bool:
    squares = stmt.op is ops.MUL and stmt.args[0] is stmt.args[1]
    return stmt.op is ops.ABS or (squares and stmt.args[0].made_by(ops.SUB) is not None)


def _terms(value: Value, depth: int = 8) -> Terms:
    if not value.serial:
        return _added({}, {None: literal(value)}, 1)
    if depth and (stmt := value.made_by(ops.ADD, ops.SUB)):
        x, y = (_terms(arg, depth - 1) for arg in stmt.args)
        return _added(x, y, 1 if stmt.op is ops.ADD else -1)
    if depth and (stmt := value.made_by(ops.NEG)):
        return _added({}, _terms(stmt.args[0], depth - 1), -1)
    if depth and (stmt := value.made_by(ops.MUL)) and (factor := literal(stmt.args[1])) is not None:
        return _added({}, _terms(stmt.args[0], depth - 1), factor)
    return {value: 1.0}


def _added(first: Terms, second: Terms, times: float) -> Terms:
    total = {x: first.get(x, 0.0) + times * second.get(x, 0.0) for x in (*first, *second)}
    return {x: c for x, c in total.items() if c}
