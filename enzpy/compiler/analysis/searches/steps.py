"""Recognises a point to which a loop adds nothing but a step that shrinks geometrically."""

from __future__ import annotations

from functools import cached_property

from enzpy.compiler.analysis.searches.influence import holds_floats, place_of
from enzpy.compiler.analysis.searches.recurrences import Recurrences, State
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Value, literal
from enzpy.compiler.ir.types import INT

_SCALINGS = (ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.COPYSIGN)
_DIVISIONS = (ops.FLOOR_DIV, ops.MOD, ops.UNSIGNED_DIV, ops.UNSIGNED_MOD)
_SHRINKS = 0.7  # a step that is scaled by more is a slow decay, not a search


class Steps:
    def __init__(self, recurrences: Recurrences) -> None:
        self.recurrences, self.graph, self.loop = recurrences, recurrences.graph, recurrences.loop

    def moved_with(self, state: State) -> State | None:
        """The state and whatever else its steps advance, if it is such a point."""
        recurrences, data = self.recurrences, self.graph.data
        terms = recurrences.increments(state)
        if terms is None or recurrences.marches(state):
            return None
        sources = data.back(terms)
        lengths = [other for other in recurrences.states if not sources.isdisjoint(other)]
        points = {x for other in recurrences.states if other not in lengths for x in other}
        exit_operands = {x for test in recurrences.exits for x in test.args}
        tested = data.back(exit_operands - points, lambda x: x not in points)
        until_small = any(not tested.isdisjoint(length) for length in lengths)
        scaled = {x for length in lengths for x in length}
        starts = {*scaled, *filter(self._is_geometric, sources)}
        steps = data.onward(starts)
        if not steps.issuperset(terms) or any(x in recurrences.varied and x in data.before for x in sources - steps):
            return None
        # If comparisons only slow it down, it overshoots for good.
        if not (recurrences.choosers(state | (sources - scaled)) or recurrences.turns_back(scaled)):
            return None
        # A step that advances more than the point is an integrator's, unless all that ends the loop is its smallness.
        followers = recurrences.fed_by(state | starts)
        settles = until_small and data.onward(state, lambda x: x.source is not None).isdisjoint(exit_operands)
        several = len(state & recurrences.variables) > 1 and not any(x.type.is_pointer for x in state)
        for length in lengths:
            factors = self._factors(length, _SHRINKS if several or until_small else 1)
            vanishes = factors and settles and not followers and min(factors) < 1
            if not (vanishes or (factors and min(factors) <= _SHRINKS and max(factors) <= 1)):
                return None
        return state.union(*followers) if settles or not followers else None

    def must_vanish(self, state: State) -> bool:
        """Whether the steps of such a point shrink round by round, not at each impact or by epochs."""
        recurrences, graph = self.recurrences, self.graph
        sources = graph.data.back(recurrences.increments(state) or ())
        lengths = {x for other in recurrences.states if not sources.isdisjoint(other) for x in other}
        sizes = graph.data.onward(lengths, lambda x: x not in state)
        if self.loop.op is ops.FUNCTION or any(sizes.intersection(test.args) for test in recurrences.exits):
            return True
        if recurrences.choosers(lengths):
            return False
        schedule = graph.all.back(sources, lambda x: not holds_floats(x))
        by_division = any(x.made_by(*_DIVISIONS) for x in schedule & self._counted)
        moves = [(loop, x) for loop in graph.stmts if loop.op is ops.FOR for x in loop.walk() if state & {*x.results}]
        in_epochs = any(place_of(loop) != place_of(x) for loop, x in moves)  # an array expression is a loop too
        return not (by_division or in_epochs)

    def vary(self, terms: list[Value]) -> bool:
        """Whether their sizes may change from round to round, as those from a table do."""
        sources = self.graph.data.back(terms)
        indices = self.graph.all.back(sources, lambda x: x.type is INT)
        counts = self.loop.body.params[0] in indices or not indices.isdisjoint(self.recurrences.carried)
        return counts or any(not sources.isdisjoint(state) for state in self.recurrences.states)

    def _factors(self, length: State, unknown: float) -> list[float]:
        """What it may be scaled by. Nothing, if more than that is done to it."""
        copies, factors = self.graph.copies, list[float]()
        for stmt in self.recurrences.makers(length):
            if stmt.op not in _SCALINGS or (stmt.op is ops.DIV and stmt.args[1] in length):
                return []
            if stmt.op in (ops.MUL, ops.DIV):
                others = [x for x in stmt.args if x not in length]
                if not others or others[0] in self.recurrences.varied:
                    return []
                for option in copies.back(others).difference(copies.before):
                    if (factor := literal(option)) is None:
                        factors.append(unknown)
                    elif factor:
                        factors.append(abs(factor) ** (1 if stmt.op is ops.MUL else -1))
        return factors

    def _is_geometric(self, node: Value) -> bool:
        """Whether it is `0.5 ** k` or `w / 2 ** k`, for the loop's counter."""
        if stmt := node.made_by(ops.POW):
            base = literal(stmt.args[0])
            return base is not None and not _SHRINKS < base < 1 / _SHRINKS and stmt.args[1] in self._counted
        if (stmt := node.made_by(ops.DIV)) and (divisor := stmt.args[1].made_by(ops.CAST)):
            atoms = self._counted.intersection(linear(divisor.args[0]).terms)
            return any(x is not self.loop.body.params[0] and not x.made_by(ops.MUL) for x in atoms)
        return bool(node.made_by(ops.EXP2)) and node in self._counted

    @cached_property
    def _counted(self) -> set[Value]:
        """What follows from the loop's counter, with no array read."""
        edges, counter = self.graph.all, self.loop.body.params[: self.loop.op in ops.LOOPS]
        return edges.onward(counter) - edges.onward(x for x in edges.after if x.type.is_pointer)
