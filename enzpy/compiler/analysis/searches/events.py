"""Recognises an integrator that shortens any step which would take its state across some level, as at a collision."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from enzpy.compiler.analysis.searches.influence import compared_by
from enzpy.compiler.analysis.searches.probes import Probe
from enzpy.compiler.analysis.searches.recurrences import Recurrences, State
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal


class Event(NamedTuple):
    step: Value
    test: Stmt
    advanced: State  # all that the step is taken into


def events(recurrences: Recurrences) -> Iterator[Event]:
    graph = recurrences.graph
    retried = [x for stmt in recurrences.loop.body.stmts if stmt.op is ops.WHILE for x in stmt.results]
    for step in (x for x in (*recurrences.carried, *retried) if x.type.is_float):
        same = graph.copies.back([step]) | graph.copies.onward([step])
        if not (tests := list(_tests_that_shorten(step, same, recurrences))):
            continue
        reached = graph.data.onward([step])
        advanced = frozenset(x for state in recurrences.states if not state.isdisjoint(reached) for x in state)
        turns_back = recurrences.turns_back(graph.copies.back([step]))
        retreating = tests if turns_back or step in retried else recurrences.choosers(advanced - same)
        for test in tests:
            operands = compared_by(test)
            products = (x.made_by(ops.MUL) for x in operands if 0 in map(literal, operands))
            sides = [operands, *([factor] for stmt in products if stmt for factor in stmt.args)]  # `new * old < 0`
            if test in retreating and any(_is_a_level(set(side), advanced, recurrences) for side in sides):
                yield Event(step, test, advanced)


def _tests_that_shorten(step: Value, same: set[Value], recurrences: Recurrences) -> Iterator[Stmt]:
    """`same` holds the copies of the step."""
    copies = recurrences.graph.copies
    same = same | {x for x in recurrences.graph.makers if (stmt := x.made_by(ops.NEG)) and stmt.args[0] in same}
    for stmt in recurrences.makers(copies.back([step])):
        if stmt.op not in (ops.MUL, ops.DIV) or same.isdisjoint(stmt.args) or stmt.args[1] in recurrences.varied:
            continue
        if (factor := literal(stmt.args[1])) is None or (abs(factor) < 1) == (stmt.op is ops.MUL):
            tests = recurrences.choosers(copies.onward([stmt.result], lambda x: x not in recurrences.carried))
            yield from (x for x in tests if x.op in (ops.LT, ops.LE) and any(y in recurrences.varied for y in x.args))


def _is_a_level(operands: set[Value], advanced: State, recurrences: Recurrences) -> bool:
    """Whether they are functions of the next state alone. An estimate of error, or a test of descent, reads more."""
    graph = recurrences.graph
    kept = graph.copies.back(recurrences.variables & advanced)
    upcoming = {x for x in kept & advanced if x in graph.makers and not x.type.is_pointer}
    probe = Probe(graph, (), np.ones(1))  # the next state may be written out again in the test
    upcoming |= {x for x in operands if x.source and any(probe[x] == probe[y] for y in upcoming)}
    inside = graph.data.back(operands - upcoming, lambda x: x not in upcoming)
    read = operands | {x for node in inside for x in graph.data.before.get(node, ())}
    moving = graph.data.onward(advanced)
    present = (x for x in inside & recurrences.variables & moving if not _is_scratch(x, recurrences))
    carried = (graph.nodes([x]) for x in recurrences.carried if x.type.is_pointer)
    earlier = {x for roots in carried if not advanced.isdisjoint(roots) for x in roots if x not in graph.data.before}
    return not read.isdisjoint(upcoming) and not any(present) and earlier.isdisjoint(inside)


def _is_scratch(variable: Value, recurrences: Recurrences) -> bool:
    """Whether it is an array that a round makes, or writes whatever the comparisons say."""
    is_chosen = any(test not in recurrences.exits for test in recurrences.choosers([variable]))
    return variable.type.is_pointer and (not is_chosen or any(variable in x.results for x in recurrences.graph.stmts))
