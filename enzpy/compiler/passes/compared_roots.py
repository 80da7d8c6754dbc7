"""Refuses to differentiate a point that is found by comparisons: its arithmetic says nothing of how the point moves.

The point may still be used where that does not matter. A Newton step from it has the right derivative, and so has the
value of a function at its own minimum.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import edges_of, pointer_copies, reachable
from enzpy.compiler.analysis.influence import Influence, compared_by
from enzpy.compiler.analysis.recurrences import Recurrences
from enzpy.compiler.analysis.searches import Search, searches
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.errors import CompileError

_ALGEBRA = frozenset((ops.ADD, ops.SUB, ops.NEG, ops.MUL, ops.DIV, ops.ACCUMULATE, ops.ABS))
_SUMS = (ops.ADD, ops.SUB, ops.ACCUMULATE)
_REMEDY = (
    "put the search in a function of its own, and state the derivative of its equation in a `reverse_rule` or "
    "`forward_rule`; or end with a Newton step, `x = stop_gradient(x); x = x - g(x) / dg(x)` (two steps for second "
    "derivatives); or use `stop_gradient(x)` if it is meant to be constant"
)


def refuse_compared_roots(function: Function) -> None:
    regions = [stmt for stmt in function.body.walk() if stmt.op in ops.REGIONS and any(_loops(stmt.body))]
    if regions:
        aliases, stmts = Aliases(function), list(function.body.walk())
        stopped = reachable((s.result for s in stmts if s.op is ops.STOP_ARRAY), edges_of(pointer_copies(stmts)))
        for region in regions:
            _check(region, aliases, stopped)


def _loops(block: Block, order: int = 1) -> Iterator[tuple[Stmt, int]]:
    """The user's loops that compare floats, inner ones first, each with how often it is differentiated."""
    for stmt in block.stmts:
        if stmt.blocks and stmt.op is not ops.CUSTOM:
            for nested in stmt.blocks:
                yield from _loops(nested, order + (stmt.op in ops.REGIONS))
            repeats = stmt.op in (*ops.LOOPS, ops.RECURSIVE) and stmt.span and stmt.span.anchor
            if repeats and any(nested.op.pure and compared_by(nested) for nested in stmt.walk()):
                yield stmt, order


def _check(region: Stmt, aliases: Aliases, stopped: Collection[Value]) -> None:
    graph, body = Influence(region, aliases, stopped), region.body
    inputs = reachable(graph.nodes(body.params), aliases.contents)
    returned = graph.nodes(x for x in body.results[: region.attrs["outputs"]] if x not in stopped)
    outputs = reachable([*returned, *(x for x in inputs if x.type.is_pointer)], aliases.contents)
    varied = graph.data.onward(inputs)
    for loop, order in _loops(body):
        for search in list(searches(Recurrences(loop, Influence(loop, aliases, stopped), varied))):
            if _Uses(search, graph, varied).reach(outputs, order):
                raise CompileError(
                    "cannot differentiate a point that is found by this comparison, as in a bisection: "
                    "the loop's arithmetic does not show how the point moves",
                    search.comparisons[0].span,
                    _REMEDY,
                )
            varied |= graph.data.onward(search.position)  # for a search that this one steers


def _quotients(stmt: Stmt) -> Iterator[tuple[Value, ...]]:
    if stmt.op is ops.DIV:
        yield stmt.args
    for x, y in (stmt.args, stmt.args[::-1]) if stmt.op is ops.MUL else ():
        if (reciprocal := y.made_by(ops.DIV)) and not reciprocal.args[0].serial:
            yield x, reciprocal.args[1]


class _Uses:
    """What becomes of the point that a search finds."""

    def __init__(self, search: Search, graph: Influence, varied: Collection[Value]) -> None:
        self.search, self.graph, self.varied = search, graph, varied
        self.derived = graph.data.onward(search.position)
        self.points = graph.data.onward(search.position, self.is_linear)
        self.iterates = search.position | {x for x in self.points if not x.source and graph.data.cycle(x)}
        self.compared = [x for test in search.comparisons for x in compared_by(test) if x in self.derived]
        self.minimises = any(self.compares_values(test) for test in search.comparisons)

    def reach(self, outputs: set[Value], order: int) -> bool:
        """Whether an output lacks a derivative of this order. A Newton step takes `k` right ones to `2 * k + 1`."""
        data = self.graph.data
        merges = {x for stmt in self.graph.stmts if stmt.op is ops.IF for x in stmt.results}
        corrected = self.graph.copies.onward(self.corrections(), lambda x: x.source is not None or x in merges)
        settled = set[Value]().union(*map(data.cycle, corrected))
        corrected |= set(self.minima()) if order == 1 else set()
        starts, right = set(self.search.position - settled), 0
        while starts and right < order:
            spoilt = data.onward(starts, lambda x: x not in settled and x not in corrected)
            if not spoilt.isdisjoint(outputs):
                return True
            reached = {after for x in spoilt for after in data.after.get(x, ())} & corrected
            starts, right = self.graph.copies.onward(reached - settled - spoilt, corrected.__contains__), 2 * right + 1
        return False

    def is_linear(self, node: Value) -> bool:
        """Whether it is only a combination of the points that it is made from, such as the middle of the bracket."""
        makers, operands = self.graph.makers.get(node, ()), self.graph.data.before[node]
        if any(stmt.op in _SUMS for stmt in makers):
            return True
        scales = all(stmt.op in (ops.MUL, ops.DIV) and not stmt.args[1].serial for stmt in makers)
        return scales or (len(operands) == 1 and bool(node.made_by(ops.NEG)))

    def functions(self, values: Collection[Value]) -> set[ops.Op]:
        """The ops that lie between the point and these values."""
        between = self.graph.data.back(values, lambda x: x in self.derived and x not in self.iterates)
        makers = (stmt for x in between - self.iterates for stmt in self.graph.makers.get(x, ()))
        return {stmt.op for stmt in makers if stmt.op not in (ops.MUL, ops.DIV) or stmt.args[1].serial} - {ops.NEG}

    # Newton steps.

    def corrections(self) -> Iterator[Value]:
        """The results of `x - g(x) / h(x)`, and of its usual rearrangements."""
        graph, steered = self.graph, self.graph.all.onward(self.search.position)
        for stmt in graph.stmts:
            for numerator, denominator in _quotients(stmt):
                if denominator not in steered or numerator not in self.varied:
                    continue
                if self.is_residual(numerator):
                    yield from self.sums_with_a_point(stmt.result)
                    if self.is_crossed(numerator) and self.is_crossed(denominator):  # regula falsi
                        yield stmt.result
                elif numerator not in self.derived and self.functions(self.compared) <= _ALGEBRA:  # Heron's method
                    sums = graph.copies.onward(self.sums_with_a_point(stmt.result))
                    yield from (x for y in sums for x in graph.data.after.get(y, ()) if self.is_a_fraction(x))

    def is_residual(self, value: Value) -> bool:
        """Whether it may be the function that was compared, or for a minimum its slope."""
        if value not in self.derived:
            return False
        used, compared = self.functions([value]), self.functions(self.compared)
        can_vanish = not used.isdisjoint(_SUMS) or not used <= _ALGEBRA
        as_curved = used >= compared - _ALGEBRA and used.issubset(_SUMS) == compared.issubset(_SUMS)
        return self.minimises or (can_vanish and as_curved)

    def is_crossed(self, value: Value) -> bool:
        differences = (x.made_by(ops.SUB) for x in self.graph.copies.back([value]))
        return any(stmt and all(map(self.is_residual, stmt.args)) for stmt in differences)

    def is_a_fraction(self, value: Value) -> bool:
        stmt = value.made_by(ops.MUL, ops.DIV)
        return stmt is not None and not stmt.args[1].serial

    def sums_with_a_point(self, step: Value) -> Iterator[Value]:
        graph = self.graph
        scaled = graph.data.onward([step], lambda x: all(s.op in (ops.MUL, ops.NEG) for s in graph.makers.get(x, ())))
        for total in {after for x in scaled for after in graph.data.after.get(x, ())} - scaled:
            adds = any(stmt.op in _SUMS for stmt in graph.makers[total])
            if adds and any(x in self.points for x in graph.data.before[total]):
                yield total

    # Minima.

    def compares_values(self, test: Stmt) -> bool:
        """Whether it is `f(c) < f(d)`."""
        places = [self.places(x) for x in test.args if x in self.derived and x not in self.search.position]
        return len(places) == 2 and not places[0].isdisjoint(places[1])

    def places(self, value: Value) -> set[object]:
        """Where in the source it is computed."""
        spans = (stmt.span for x in self.graph.copies.back([value]) for stmt in self.graph.makers.get(x, ()))
        return {span.in_user_code()[0][:4] for span in spans if span}

    def minima(self) -> Iterator[Value]:
        """The values of the function that was minimised, to which a small move of the point makes no difference."""
        places = set[object]().union(*map(self.places, self.compared)) if self.minimises else set()
        for node in self.derived if places else ():
            spans = (stmt.span for stmt in self.graph.makers.get(node, ()))
            if any(span and span.in_user_code()[0][:4] in places for span in spans):
                yield node
