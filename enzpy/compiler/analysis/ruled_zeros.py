"""Where a rule that is given zeros and answers NaN has the derivative zero. See Note [Zero times infinity].

The slope of a rule may be infinite anywhere. So its zeros are true unless a stationary point may have made them.
"""

from __future__ import annotations

from collections.abc import Collection

from enzpy.compiler.analysis.activity import Activity, governs, primal_statements
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.formulas import PRODUCTS, is_seed
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Differentiation
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Stmt, Value

_STATIONARY = (ops.SIN, ops.COS, ops.COSH, ops.POW, ops.ABS, ops.NORM, ops.HYPOT)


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

    return frozenset(result for call in calls if not is_suspect(call) for result in call.results)


def _may_be_stationary(stmt: Stmt, varying: Collection[bool]) -> bool:
    """`varying` has an entry for each active operand. One of a matrix product's is where it goes."""
    return sum(varying) > (2 if stmt.op is MATMUL else 1 if stmt.op in PRODUCTS else 0)
