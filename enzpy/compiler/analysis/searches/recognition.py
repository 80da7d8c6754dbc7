"""Finds the loops that close in on a point by comparisons alone, as bisection and golden-section search do.

Such a loop has a *position*, whose arithmetic takes in nothing of the function that is compared: a bracket, or a point
that takes shrinking steps. A comparison of some function of the position steers it. A line search is told apart by
stopping at a point that is merely acceptable, and step control by marching on.

Some loops close in on one input and not on another, as Rprop and an integrator that halves its step do. Such a search
has a *gauge*, which tells at run time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.searches.brackets import Bracket
from enzpy.compiler.analysis.searches.events import events
from enzpy.compiler.analysis.searches.influence import compared_by
from enzpy.compiler.analysis.searches.recurrences import Recurrences, State
from enzpy.compiler.analysis.searches.steps import Steps
from enzpy.compiler.analysis.searches.tolerances import Tolerances
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal

_SIGNED = (ops.LT, ops.LE, ops.COPYSIGN)  # the comparisons that have a gap
_MOST_LEVELS = 24  # of a tree of cells


class Gauge(NamedTuple):
    """It has closed in if the test has gone both ways, and the step has then vanished. With no step, the test's gap."""

    loop: Stmt
    test: Stmt
    step: Value | None = None


class Search(NamedTuple):
    position: State
    comparisons: list[Stmt]  # those that steer it
    gauges: Sequence[Gauge] = ()  # none if it is sure to close in
    is_event: bool = False  # whether the position is the whole state of an integrator


def searches(recurrences: Recurrences) -> Iterator[Search]:
    steps, states = Steps(recurrences), recurrences.states if _follows_one_point(recurrences) else ()
    found = [search for state in states if (search := _search(recurrences, state, steps))]
    for step, test, advanced in events(recurrences) if recurrences.loop.op in ops.LOOPS else ():
        parts = [search for search in found if search.position <= advanced]
        points = (advanced & recurrences.variables) - {step}
        if not any(points <= search.position for search in parts):
            found = [search for search in found if search not in parts]
            is_sure = not all(search.gauges for search in parts)
            yield Search(advanced, [test], () if is_sure else [Gauge(recurrences.loop, test, step)], is_event=True)
    yield from found


def _search(recurrences: Recurrences, state: State, steps: Steps) -> Search | None:
    stepped = steps.moved_with(state)
    graph, position = recurrences.graph, stepped or state
    # A sum of the state over time, as a place is of a speed, is no function of the state.
    integrals = {x for other in recurrences.fed_by(position) if recurrences.increments(other) for x in other}
    moving, steers = graph.data.onward(position, lambda x: x not in integrals), graph.all.back(state)
    tests = [test for test in graph.comparisons if not moving.isdisjoint(compared_by(test))]
    steering = [test for test in tests if test.result in steers and _seeks(test, state, moving, recurrences)]
    inner = [test for test in steering if test not in recurrences.exits]
    # A lone test that ends the loop does nothing else to it.
    if not (inner or (steering and (len(steering if stepped else tests) > 1 or recurrences.loop.op is ops.FUNCTION))):
        return None
    if stepped:
        is_sure = steps.must_vanish(state)
    else:
        is_sure = Bracket(state, recurrences).narrows([x for test in steering for x in compared_by(test)])
    measurable = (x for x in inner if not is_sure and x.op in _SIGNED and recurrences.loop.op in ops.LOOPS)
    gaps = {frozenset(compared_by(x)): x for x in measurable if stepped or _may_close_in(x, state, recurrences)}
    gauges = [Gauge(recurrences.loop, test) for test in gaps.values()]
    if not (is_sure or gauges):
        return None
    stalls = not stepped and recurrences.may_stand_still(state, inner)
    exits = [*recurrences.exits, *(inner if stalls else ())]
    if Tolerances(graph, position, moving, recurrences.varied).accept_a_stretch(exits, tests):
        return None
    return Search(state, inner or steering, gauges)


def _may_close_in(test: Stmt, state: State, recurrences: Recurrences) -> bool:
    """Whether the state moves by varying amounts, and learns of what is differentiated only through the test."""
    graph, varied = recurrences.graph, recurrences.varied
    starts = recurrences.variables.difference(graph.data.before)
    taken_in = {x for node in state for x in graph.data.before[node]} - state - starts
    if recurrences.fed_by(state) or any(x in varied for x in taken_in):
        return False
    if terms := recurrences.increments(state):
        return Steps(recurrences).vary(terms)
    moving = graph.data.onward(state)
    return any(x in varied and x not in moving for x in graph.data.back(compared_by(test), lambda x: x not in state))


def _seeks(test: Stmt, state: State, moving: set[Value], recurrences: Recurrences) -> bool:
    """`middle < x` only finds the cell that `x` is in, unless it goes on until that is tiny, or is counted."""
    graph, operands = recurrences.graph, compared_by(test)
    if not any(x in recurrences.varied for x in operands):
        return False
    if any(x in graph.makers and x in moving for x in graph.copies.back(operands) - state):
        return True
    rounds = literal(recurrences.loop.args[0]) if recurrences.loop.op is ops.FOR else None
    if (rounds or 0) > _MOST_LEVELS or any(x is not test and moving.intersection(x.args) for x in recurrences.exits):
        return True
    between = graph.all.onward(test.results, lambda x: x not in moving) & graph.all.back(state)
    return any(
        x.made_by(ops.ADD, ops.WRAPPING_ADD) and x in graph.all.onward(graph.all.after[x], between.__contains__)
        for x in between
    )


def _follows_one_point(recurrences: Recurrences) -> bool:
    """A recursion that combines the results of its calls, as adaptive quadrature does, does not."""
    if recurrences.loop.op is not ops.FUNCTION:
        return True
    graph, itself = recurrences.graph, recurrences.loop.body.params[0]
    calls = [stmt for stmt in graph.stmts if stmt.op is ops.CALL and stmt.args[0] is itself]
    return len(calls) < 2 or all(c.results and graph.data.onward(c.results).isdisjoint(graph.makers) for c in calls)
