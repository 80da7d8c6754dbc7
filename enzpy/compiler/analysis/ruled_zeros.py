"""Where a rule that is given zeros and answers NaN has the derivative zero. See Note [Zero times infinity].

The slope of a rule may be infinite anywhere. So its zeros are true unless a stationary point may have made them.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.activity import Activity, governs, primal_statements
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.formulas import PRODUCTS, Formulas, is_seed
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Differentiation
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Stmt, Value

_STATIONARY = (ops.SIN, ops.COS, ops.COSH, ops.POW, ops.ABS, ops.NORM, ops.HYPOT)
_LONGEST_FORMULA = 64  # ops


class Doubt(NamedTuple):
    """A call whose zeros are those of an untaken branch at some times, and of a stationary point at others."""

    call: Stmt
    ends: Sequence[Value]  # its results in reverse mode, and its operands in forward mode; for arrays, their elements
    formula: Sequence[Stmt]  # the pure ops that lead from those or to them, in order
    stationary: Sequence[Stmt]


def doubts_of(region: Stmt, formulas: Formulas) -> Iterator[Doubt]:
    active, reverse = formulas.active, region.op is ops.REVERSE
    level = region.attr(Differentiation).settings.level
    calls = [stmt for stmt in formulas.all if governs(stmt, level) and not is_seed(stmt)]
    inside = {nested for call in calls for nested in call.body.walk()}
    makers = {x: stmt for x, stmt in formulas.makers.items() if stmt not in inside}
    ranks = {stmt: rank for rank, stmt in enumerate(formulas.stmts)}
    loads = [stmt for stmt in formulas.all if stmt.op is ops.LOAD and stmt not in inside]
    edges = active.successors if reverse else active.predecessors
    for call in calls:
        given = [x for x in (call.results if reverse else call.args) if x in active and active.guarded(x)]
        ends = [x for x in given if x.type.is_float] + [
            load.result for load in loads if reverse and load.args[0] in given
        ]
        found, pending = set(ends), list(ends)
        while pending and len(found) < _LONGEST_FORMULA:
            x = pending.pop(0)
            pending += (new := [y for y in edges.get(x, ()) if y not in found and (y if reverse else x) in makers])
            found.update(new)
        formula = sorted((makers[x] for x in found if x in makers), key=ranks.__getitem__)
        varying = found if reverse else active
        bends = (stmt for stmt in formula if stmt.op in (*_STATIONARY, *PRODUCTS))
        if stationary := [stmt for stmt in bends if _may_be_stationary(stmt, [x in varying for x in stmt.args])]:
            yield Doubt(call, ends, formula, stationary)


def results_with_true_zeros(region: Stmt, active: Activity) -> frozenset[Value]:
    """The results of those rules in a region."""
    if ops.CUSTOM not in region.body.ops:
        return frozenset()
    stmts, reverse = list(primal_statements(region.body)), region.op is ops.REVERSE
    calls = [stmt for stmt in stmts if governs(stmt, region.attr(Differentiation).settings.level) and not is_seed(stmt)]
    inside = {nested for call in calls for nested in call.body.walk()}
    bends = [stmt for stmt in stmts if stmt.op in (*_STATIONARY, *PRODUCTS, MATMUL) and stmt not in inside] + calls

    def nodes(values: Collection[Value]) -> list[Value]:
        return [active.node(value) for value in values if value in active]

    if reverse:

        def is_suspect(call: Stmt) -> bool:
            after = reachable(nodes(call.results), active.successors)
            return any(_may_be_stationary(stmt, [x in after for x in nodes(stmt.args)]) for stmt in bends)

    else:
        turning = (stmt for stmt in bends if _may_be_stationary(stmt, [True for _ in nodes(stmt.args)]))
        made = (x for stmt in turning for x in nodes((*stmt.results, *ops.pointers_written(stmt))))
        turned = reachable(made, active.successors)

        def is_suspect(call: Stmt) -> bool:
            return not turned.isdisjoint(nodes(call.args))

    probing = (stmt.result for stmt in stmts if stmt.op is ops.INDETERMINATE)  # they send NaN only for what is not zero
    return frozenset((*probing, *(result for call in calls if not is_suspect(call) for result in call.results)))


def _may_be_stationary(stmt: Stmt, varying: Collection[bool]) -> bool:
    """`varying` has an entry for each active operand. One of a matrix product's is where it goes."""
    return sum(varying) > (2 if stmt.op is MATMUL else 1 if stmt.op in PRODUCTS else 0)
