"""Where the derivative that a search has lost does not matter: past a Newton step, or in a minimum's own value."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial

import numpy as np

from enzpy.compiler.analysis.searches.influence import Influence, compared_by, place_of
from enzpy.compiler.analysis.searches.probes import Probe, Samples, roots
from enzpy.compiler.analysis.searches.recognition import Search
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Op, Stmt, Value, literal

_SUMS = (ops.ADD, ops.SUB, ops.ACCUMULATE)
_ALGEBRA = frozenset((*_SUMS, ops.MUL, ops.DIV, ops.ABS))
_AROUND = np.array([1, 1 - 1e-5, 1 + 1e-5, 0.97, 1.03])  # a root, its close neighbours and its distant ones


class Corrections:
    """`graph` is that of the whole region."""

    def __init__(self, search: Search, graph: Influence, varied: Collection[Value]) -> None:
        self.search, self.graph, self.varied = search, graph, varied
        self.derived = graph.data.onward(search.position)
        self.points = graph.data.onward(search.position, self._is_linear)
        self.iterates = search.position | {x for x in self.points if not x.source and graph.data.cycle(x)}
        self.compared = [x for test in search.comparisons for x in compared_by(test) if x in self.derived]
        self.minimises = any(map(self._compares_values, search.comparisons))

    def steps(self) -> set[Value]:
        """The results of Newton steps and their kin: the point again, now with its derivative."""
        if self.search.is_event:
            return set(self._extrapolations())
        found = {x for x in self._by_shape() if self._is_the_point(x) is not False}
        first = (
            x for x in self._flat if not self._flat.issuperset(self.derived.intersection(self.graph.data.before[x]))
        )
        return found.union(filter(self._is_the_point, first))

    def stationary(self) -> set[Value]:
        """What a small move of the point leaves alone, and so has the right first derivative."""
        if self.search.is_event:
            return set()
        places = set[object]().union(*map(self._places, self.compared)) if self.minimises else set()
        minima = (x for x in self.derived if not places.isdisjoint(map(place_of, self.graph.makers.get(x, ()))))
        return self._flat.union(minima)

    # By numbers.

    @cached_property
    def _at_a_root(self) -> Probe | None:
        graph, position = self.graph, self.search.position
        residuals = (partial(self._residual, test) for test in self.search.comparisons)
        root = next((root for residual in residuals for root in roots(graph, position, residual)), None)
        return root and Probe(graph, position, root.at * _AROUND, root.world)

    def _residual(self, test: Stmt, probe: Probe) -> Samples:
        operands = compared_by(test)
        if self.minimises:
            before, after = (Probe(self.graph, probe.position, probe.at * k, probe.world) for k in (1 - 1e-4, 1 + 1e-4))
            return after[self.compared[0]] - before[self.compared[0]]
        if len(operands) == 2 and all(literal(x) != 0 for x in operands):
            return probe[operands[0]] - probe[operands[1]]
        value = max(operands, key=lambda x: x.serial)
        signs = (product := value.made_by(ops.MUL)) and self.derived.intersection(product.args)
        return probe[max(signs, key=lambda x: x.serial) if signs else value]

    @cached_property
    def _flat(self) -> set[Value]:
        if (probe := self._at_a_root) is None:
            return set()

        def is_flat(y: Samples) -> bool:
            bend = abs(y[3] - y[0]) + abs(y[4] - y[0])
            return bool(abs(y[2] - y[1]) <= 1e-6 * bend and (bend > 1e-12 * abs(y[0]) or np.allclose(y, probe.at[0])))

        with np.errstate(all="ignore"):
            return {x for x in self.derived if x.source and is_flat(probe[x])}

    def _is_the_point(self, node: Value) -> bool | None:
        probe = self._at_a_root
        if probe is None or not np.isfinite(probe[node][0]):
            return None
        return bool(np.isclose(probe[node][0], probe.at[0], rtol=1e-4))

    # By shape, for what has no stand-in.

    def _by_shape(self) -> Iterator[Value]:
        """The results of `x - g(x) / h(x)`, and of the formula of regula falsi."""
        steered = self.graph.all.onward(self.search.position)
        for stmt in self.graph.stmts:
            for numerator, denominator in _quotients(stmt):
                if denominator in steered and numerator in self.varied and self._is_residual(numerator):
                    yield from self._sums_with_a_point(stmt.result)
                    if self._is_crossed(numerator) and self._is_crossed(denominator):
                        yield stmt.result

    def _extrapolations(self) -> Iterator[Value]:
        """The results of `x - y / v * u` after an event's test of `y`: the rest of the way, in a straight line."""
        graph, (test,) = self.graph, self.search.comparisons
        tested = graph.data.back(self.compared, lambda x: x not in self.search.position)
        levels = {x for node in tested for x in (node, *graph.data.before.get(node, ())) if x in self.derived}
        gaps = graph.copies.onward(graph.copies.back(levels, lambda x: x.type.is_pointer))
        for stmt in graph.stmts[graph.stmts.index(test) :]:
            for numerator, denominator in _quotients(stmt):
                of_the_gap = not gaps.isdisjoint((numerator, *graph.data.before.get(numerator, ())))
                is_secant = (fall := denominator.made_by(ops.SUB)) and gaps.issuperset(fall.args)
                if denominator in self.derived and of_the_gap and (is_secant or self._is_linear(numerator)):
                    yield from self._sums_with_a_point(stmt.result)

    def _is_linear(self, node: Value) -> bool:
        makers = self.graph.makers.get(node, ())
        return any(stmt.op in _SUMS for stmt in makers) or all(map(_scales, makers))

    def _functions(self, values: Collection[Value]) -> set[Op]:
        """The ops that lie between the point and these values."""
        between = self.graph.data.back(values, lambda x: x in self.derived and x not in self.iterates)
        return {stmt.op for x in between - self.iterates for stmt in self.graph.makers.get(x, ()) if not _scales(stmt)}

    def _is_residual(self, value: Value) -> bool:
        """Whether it may be the function that was compared, or for a minimum its slope."""
        used, compared = self._functions([value]), self._functions(self.compared)
        can_vanish = not used.isdisjoint(_SUMS) or not used <= _ALGEBRA
        as_curved = used >= compared - _ALGEBRA and used.issubset(_SUMS) == compared.issubset(_SUMS)
        return value in self.derived and (self.minimises or (can_vanish and as_curved))

    def _is_crossed(self, value: Value) -> bool:
        differences = (x.made_by(ops.SUB) for x in self.graph.copies.back([value]))
        return any(stmt and all(map(self._is_residual, stmt.args)) for stmt in differences)

    def _sums_with_a_point(self, step: Value) -> Iterator[Value]:
        graph = self.graph
        scaled = graph.data.onward([step], lambda x: all(s.op in (ops.MUL, ops.NEG) for s in graph.makers.get(x, ())))
        for total in {after for x in scaled for after in graph.data.after.get(x, ())} - scaled:
            if any(s.op in _SUMS for s in graph.makers[total]) and not self.points.isdisjoint(graph.data.before[total]):
                yield total

    def _compares_values(self, test: Stmt) -> bool:
        """Whether it is `f(c) < f(d)`."""
        sides = [x for x in test.args if x in self.derived and x not in self.search.position]
        if len(sides) != 2:
            return False
        probe = Probe(self.graph, self.search.position, _AROUND)
        return np.allclose(*(probe[x] for x in sides)) or not self._places(sides[0]).isdisjoint(self._places(sides[1]))

    def _places(self, value: Value) -> set[object]:
        return {place_of(stmt) for x in self.graph.copies.back([value]) for stmt in self.graph.makers.get(x, ())}


def _scales(stmt: Stmt) -> bool:
    return stmt.op is ops.NEG or (stmt.op in (ops.MUL, ops.DIV) and not stmt.args[1].serial)


def _quotients(stmt: Stmt) -> Iterator[tuple[Value, ...]]:
    if stmt.op is ops.DIV:
        yield stmt.args
    for x, y in (stmt.args, stmt.args[::-1]) if stmt.op is ops.MUL else ():
        if (reciprocal := y.made_by(ops.DIV)) and not reciprocal.args[0].serial:
            yield x, reciprocal.args[1]
