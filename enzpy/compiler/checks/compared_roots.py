"""Root-search detection: refuses to differentiate a point that is found by comparisons, as in a bisection.

Such a loop's arithmetic says nothing of how the point moves. If it may or may not converge on one, `gauges.py` adds a
run-time check. One that is sure to converge is a compile error:

    for %i in range(60) carry(%lo = 0.0, %hi = 2.0):
      %mid = mul (add %lo, %hi), 0.5
      %below = lt (mul %mid, %mid), %a        # the only use of %a, so the root's derivative would be zero
      yield (select %below, %mid, %lo), (select %below, %hi, %mid)

The point may still be used where that does not matter. A Newton step from it has the right derivative, and so has the
value of a function at its own minimum.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import edges_of, pointer_copies, reachable
from enzpy.compiler.analysis.searches.corrections import Corrections
from enzpy.compiler.analysis.searches.influence import Influence, compared_by
from enzpy.compiler.analysis.searches.recognition import Gauge, Search, searches
from enzpy.compiler.analysis.searches.recurrences import Recurrences
from enzpy.compiler.checks.gauges import with_gauges
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Differentiation, Failure
from enzpy.compiler.ir.inlining import inline_shared
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.errors import CompileError

_PROBLEM = (
    "cannot differentiate a point that is found by this comparison, as in a bisection: "
    "the loop's arithmetic does not show how the point moves"
)
_LAST_STEP = (
    "go the rest of the way to the event by a step that is computed: for a height `y` and its rate `v`, "
    "`dt = -y / v`, and then `t += dt` and `state += dt * rate`"
)
_REMEDY = (
    "put the search in a function of its own, and state the derivative of its equation in a `reverse_rule` or "
    "`forward_rule`; or end with a Newton step, `x = stop_gradient(x); x = x - g(x) / dg(x)` (two steps for second "
    "derivatives); or use `stop_gradient(x)` if it is meant to be constant"
)
_CLOSED_IN, _EVENT = (Failure("ValueError", f"{_PROBLEM}; {remedy}") for remedy in (_REMEDY, _LAST_STEP))


def refuse_compared_roots(function: Function) -> Function:
    if not _regions(function):
        return function
    original, function = function, inline_shared(function)  # or calls in a row would pass for the rounds of a search
    regions, aliases, stmts = _regions(function), Aliases(function), list(function.body.walk())
    stopped = reachable((s.result for s in stmts if s.op is ops.STOP_ARRAY), edges_of(pointer_copies(stmts)))
    gauges = [gauge for region in regions for gauge in _check(region, aliases, stopped)]
    failures = {gauge: _EVENT if gauge.step else _CLOSED_IN for gauge in gauges}
    return with_gauges(function, failures) if failures else original


def _regions(function: Function) -> list[Stmt]:
    return [stmt for stmt in function.body.walk() if stmt.op in ops.REGIONS and any(_loops(stmt.body))]


def _loops(block: Block, order: int = 1) -> Iterator[tuple[Stmt, int]]:
    """The user's loops that compare floats, inner ones first, each with how often it is differentiated."""
    for stmt in block.stmts:
        if stmt.blocks and stmt.op is not ops.CUSTOM:
            for nested in stmt.blocks:
                yield from _loops(nested, order + (stmt.op in ops.REGIONS))
            repeats = stmt.op in (*ops.LOOPS, ops.FUNCTION) and stmt.span and stmt.span.anchor
            if repeats and any(nested.op.pure and compared_by(nested) for nested in stmt.walk()):
                yield stmt, order


def _check(region: Stmt, aliases: Aliases, stopped: Collection[Value]) -> Iterator[Gauge]:
    """Refuses the searches that are sure to converge on a point, and yields run-time checks for those that may."""
    graph, body = Influence(region, aliases, stopped), region.body
    inputs = reachable(graph.nodes(body.params), aliases.contents)
    returned = graph.nodes(x for x in body.results[: region.attr(Differentiation).outputs] if x not in stopped)
    outputs = reachable([*returned, *(x for x in inputs if x.type.is_pointer)], aliases.contents)
    varied = graph.data.onward(inputs)
    for loop, order in _loops(body):
        for search in list(searches(Recurrences(loop, Influence(loop, aliases, stopped), varied))):
            moved = graph.data.onward(search.position)
            if not moved.isdisjoint(outputs) and _spoils(search, Corrections(search, graph, varied), outputs, order):
                if not search.gauges:
                    raise CompileError(_PROBLEM, search.comparisons[0].span, _LAST_STEP if search.is_event else _REMEDY)
                yield from search.gauges
            varied |= set() if search.gauges else moved  # for a search that this one steers


def _spoils(search: Search, corrections: Corrections, outputs: set[Value], order: int) -> bool:
    """Whether an output's derivative of this order is wrong. A Newton step makes `k` right orders `2 * k + 1`."""
    graph, data = corrections.graph, corrections.graph.data
    merges = {x for stmt in graph.stmts if stmt.op is ops.IF for x in stmt.results}
    if search.is_event:  # its last step may be returned from inside the loop
        merges |= graph.copies.before.keys() - search.position
    corrected = graph.copies.onward(corrections.steps(), lambda x: x.source is not None or x in merges)
    settled = set[Value]().union(*map(data.cycle, corrected))  # by steps that are repeated
    corrected |= corrections.stationary() if order == 1 else set()
    starts, right = set(search.position - settled), 0
    while starts and right < order:
        spoilt = data.onward(starts, lambda x: x not in settled and x not in corrected)
        if not spoilt.isdisjoint(outputs):
            return True
        reached = {after for x in spoilt for after in data.after.get(x, ())} & corrected
        starts, right = graph.copies.onward(reached - settled - spoilt, corrected.__contains__), 2 * right + 1
    return False
