"""The floats that a loop or a recursion keeps from one round to the next, grouped by the cycles that they lie on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product

from enzpy.compiler.analysis.searches.influence import Influence, holds_floats
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import FALSE, TRUE, Stmt, Value, literal
from enzpy.compiler.ir.types import BOOL

_MOST_TESTS = 6
State = frozenset[Value]  # a strongly connected component of the flow of data, with arithmetic in it


class Recurrences:
    """`varied` holds the nodes that depend on what is differentiated."""

    def __init__(self, loop: Stmt, graph: Influence, varied: Collection[Value]) -> None:
        self.loop, self.graph, self.varied = loop, graph, varied
        self.carried = loop.body.params[1:]
        lasting = graph.aliases.effects(loop).writes - graph.aliases.private_to(loop.body)
        self.variables = {x for x in (*graph.nodes(self.carried), *lasting) if holds_floats(x)}
        self.states: list[State] = []
        seen: set[Value] = set()
        for variable in sorted(self.variables, key=lambda x: x.serial):
            if variable not in seen:
                seen |= (cycle := graph.data.cycle(variable))
                if not cycle.isdisjoint(graph.makers):
                    self.states.append(frozenset(cycle))

    def makers(self, nodes: Iterable[Value]) -> list[Stmt]:
        return [stmt for x in nodes for stmt in self.graph.makers.get(x, ())]

    def fed_by(self, nodes: Collection[Value]) -> list[State]:
        """The other states that are computed from these nodes."""
        reached = self.graph.data.onward(nodes)
        return [state for state in self.states if state.isdisjoint(nodes) and not state.isdisjoint(reached)]

    def increments(self, state: State) -> list[Value] | None:
        """What is added to it, if nothing else is done to it."""
        makers = self.makers(state)
        terms = [x for stmt in makers for x in stmt.args[-1 if stmt.op is ops.ACCUMULATE else 0 :] if x not in state]
        adds = all(stmt.op in (ops.ADD, ops.SUB, ops.ACCUMULATE) for stmt in makers)
        return terms if adds and len(terms) == len(makers) else None

    def choosers(self, nodes: Iterable[Value]) -> list[Stmt]:
        """The comparisons that say directly what these nodes are."""
        causes = self.graph.all.back(nodes, lambda x: not holds_floats(x))
        return [test for test in self.graph.comparisons if test.result in causes]

    def turns_back(self, length: Collection[Value]) -> bool:
        """Whether what makes these nodes may change their sign."""
        scalings = [stmt for stmt in self.makers(length) if stmt.op in (ops.MUL, ops.DIV, ops.NEG, ops.COPYSIGN)]
        factors = self.graph.copies.back(x for stmt in scalings for x in stmt.args)
        flips = any(x.made_by(ops.NEG) or (literal(x) or 0) < 0 for x in factors)
        return flips or any(stmt.op in (ops.NEG, ops.COPYSIGN) for stmt in scalings)

    @cached_property
    def exits(self) -> list[Stmt]:
        """The comparisons that say whether it goes on, by `break` or by a flag. In a recursion any may."""
        graph = self.graph
        if self.loop.op is ops.FUNCTION:
            return graph.comparisons
        deciding = graph.all.back(x for state in self.states for x in state)
        flags = [x for x in graph.nodes(self.carried) if (x.type.element or x.type) is BOOL and x in deciding]
        going = self.loop.body.results[: self.loop.op is ops.WHILE]
        return self.choosers([*going, *flags])

    def may_stand_still(self, state: State, tests: Sequence[Stmt]) -> bool:
        """Whether some outcome of the tests leaves the state as it is, which ends the search as `break` would."""
        body, choices = self.loop.body, {x: s for s in self.graph.stmts if s.op is ops.IF for x in s.results}
        kept = [pair for pair in zip(self.carried, body.results, strict=False) if pair[0] in state]

        def resolve(x: Value, outcome: Mapping[Value, Value]) -> Value:
            stmt = choices.get(x) or x.made_by(ops.SELECT, ops.NOT, ops.AND, ops.OR)
            if stmt is None or (first := resolve(stmt.args[0], outcome)) not in (TRUE, FALSE):
                return outcome.get(x, x)
            if stmt.op is ops.NOT:
                return FALSE if first is TRUE else TRUE
            if stmt.op in (ops.AND, ops.OR):
                return resolve(stmt.args[1], outcome) if (first is TRUE) == (stmt.op is ops.AND) else first
            arms = [arm.results[stmt.results.index(x)] for arm in stmt.blocks] or stmt.args[1:]
            return resolve(arms[first is FALSE], outcome)

        results = [test.result for test in tests[:_MOST_TESTS]]
        outcomes = (dict(zip(results, each, strict=True)) for each in product((TRUE, FALSE), repeat=len(results)))
        return bool(kept) and any(all(resolve(new, outcome) is old for old, new in kept) for outcome in outcomes)

    def marches(self, state: State) -> bool:
        """Whether the loop ends when the state gets to some fixed place, as in `while t < end`."""
        return self.loop.op in ops.LOOPS and any(
            test.op in (ops.LT, ops.LE)
            and not state.isdisjoint(test.args)
            and not all(x in self.graph.data.before for x in test.args)
            for test in self.exits
        )
