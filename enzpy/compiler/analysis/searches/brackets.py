"""Recognises a bracket: two or more bounds, which a loop replaces by nothing but means of themselves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from enzpy.compiler.analysis.searches.recurrences import Recurrences, State
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Stmt, Value, literal

_SAMPLES = (1.7e9, 2.9e9)  # beside these, a margin that is added to a mean vanishes
_ANY_WEIGHT = 0.5


class Bracket:
    def __init__(self, state: State, recurrences: Recurrences) -> None:
        self.state, self.recurrences, self.graph = state, recurrences, recurrences.graph
        self.bounds = state & recurrences.variables
        self.computed = [x for x in state if x in self.graph.makers]
        accesses = (stmt for stmt in self.graph.stmts if stmt.op in (ops.LOAD, ops.STORE))
        self.accesses = [(x, stmt) for stmt in accesses for x in self.graph.nodes(stmt.args[:1]) if x in self.bounds]

    def narrows(self, compared: Sequence[Value]) -> bool:
        """Whether it is one, and these values are computed at the points inside it."""
        if not self._is_closed() or self._count_bounds() < 2 or self._mixes_neighbours() or self._moves_on():
            return False
        if self._takes_the_mean_of_an_array():
            return True
        graph, bounds, ratios = self.graph, self.bounds, self._ratios()
        points = (ratios[x] for x in self.computed if not bounds.isdisjoint(graph.copies.onward([x])))
        if not all(one > 0 and math.isclose(one, other, rel_tol=1e-4) for one, other in points):
            return False
        tried = graph.data.back(set(compared) - bounds, lambda x: x not in bounds or x.type.is_pointer)
        means = (x for x in self.computed if math.isclose(ratios[x][0], 1, rel_tol=1e-4))
        return any(x in tried or len(bounds & graph.copies.onward([x])) > 1 for x in means)

    def _is_closed(self) -> bool:
        """Whether its arithmetic combines its own members, and takes in nothing that is differentiated."""
        makers = self.recurrences.makers(self.computed)
        operands = {x for node in self.computed for x in self.graph.data.before[node]} - self.state
        return (
            all(stmt.op.pure or stmt.op is ops.ACCUMULATE for stmt in makers)
            and any(len(self.state.intersection(self.graph.nodes(stmt.args))) > 1 for stmt in makers)
            and not any(x in self.recurrences.varied for x in operands)
        )

    def _count_bounds(self) -> int:
        """One array holds several if it is only ever stored to at literal indices, or where a comparison says."""
        graph = self.graph
        carried = [x for x in self.recurrences.carried if not self.state.isdisjoint(graph.nodes([x]))]
        chosen = graph.all.onward((test.result for test in graph.comparisons), lambda x: x.source is not None)
        stores = [(root, stmt.access.subscripts) for root, stmt in self.accesses if stmt.op is ops.STORE]
        places = {tuple(map(literal, index)) for _, index in stores}
        if any(not chosen.isdisjoint(index) for _, index in stores):
            return max(len(carried), 2)
        by_literals = len(places) if all(set(place) != {None} for place in places) else 0
        others = {root for root, _ in stores}.difference(graph.nodes(carried))
        return max(len(carried) + len(others), by_literals)

    def _mixes_neighbours(self) -> bool:
        """Whether it reads one array at several moving indices, as a stencil or an elimination does."""
        indices: dict[object, set[Value]] = defaultdict(set)
        for root, stmt in self.accesses:
            for axis, subscript in enumerate(stmt.access.subscripts if stmt.op is ops.LOAD else ()):
                index = wrap.args[0] if (wrap := subscript.made_by(ops.WRAP_INDEX)) else subscript
                if linear(index).terms:
                    indices[root, axis, linear(index).newest].add(index)
        return any(len(found) > 1 for found in indices.values())

    def _moves_on(self) -> bool:
        """Whether it is the present step of an integration."""
        kept = [x for x in self.bounds if self.graph.copies.cycle(x)]
        return bool(self.recurrences.fed_by(self.state)) and (len(kept) < 2 or self.recurrences.marches(self.state))

    def _takes_the_mean_of_an_array(self) -> bool:
        """As in `bounds.mean()`, whose sum is a loop and so cannot be evaluated."""
        data, between = self.graph.data, self.state - self.bounds
        makers: list[Stmt] = self.recurrences.makers(self.computed)
        return (
            len(self.bounds) == 1
            and all(stmt.op in (ops.ADD, ops.ACCUMULATE, ops.MUL, ops.DIV) for stmt in makers)
            and any(stmt.op in (ops.MUL, ops.DIV) for stmt in makers)
            and any(x in data.onward(between.intersection(data.after[x]), between.__contains__) for x in self.computed)
        )

    def _ratios(self) -> dict[Value, list[float]]:
        """What each value is, over the point on which the bracket has closed. For a mean that is 1."""
        ratios: dict[Value, list[float]] = defaultdict(list)
        for point in _SAMPLES:
            known = dict.fromkeys(self.bounds, point)
            for node in self.computed:
                ratios[node].append(self._evaluate(node, known) / point)
        return ratios

    def _evaluate(self, node: Value, known: dict[Value, float]) -> float:
        if not node.serial:
            return float(literal(node))
        if node not in known:
            known[node], stmt = math.nan, node.source
            copied = self.graph.copies.before.get(node, ())
            if stmt and stmt.op.fold and not copied and all(x.type.is_float for x in stmt.args):
                with np.errstate(all="ignore"):
                    known[node] = float(stmt.op.fold(*(np.float64(self._evaluate(x, known)) for x in stmt.args)))
            elif node in self.state:
                values = (self._evaluate(x, known) for x in copied if x in self.state)
                known[node] = next((value for value in values if not math.isnan(value)), math.nan)
            else:
                known[node] = _ANY_WEIGHT
        return known[node]
