"""Makes an ordinary loop of a `prange` whose iterations plainly depend on one another.

Its adjoint would otherwise run them in the wrong order. A product, say, still means what it means in Python.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.dependence import distance
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.sharing import Sharing
from enzpy.compiler.analysis.sums import Sums
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


def serialise_dependent_loops(function: Function) -> Function:
    promised = [stmt for stmt in function.body.walk() if stmt.attrs.get("parallel") and "axis" not in stmt.attrs]
    if not promised:
        return function
    aliases, sums, stmts = Aliases(function), Sums(function.body), list(function.body.walk())
    reversed_ = {nested for stmt in stmts if stmt.op is ops.REVERSE for nested in stmt.walk()}
    stopped = {stmt.args[0] for stmt in stmts if stmt.op is ops.STOP}

    def is_dependent(loop: Stmt) -> bool:
        floats = (k for k, x in enumerate(loop.results) if (x.type.element or x.type).is_float and x not in stopped)
        if (loop in reversed_ and not all(sums.is_sum(loop, k) for k in floats)) or _reaches_back(loop):
            return True
        # One thread of a GPU is too slow to fall back on in mere doubt.
        sharing = Sharing(loop, aliases)
        return sharing.contended() is None and (not function.on_device or sharing.counts_by_stores())

    dependent = set(filter(is_dependent, promised))
    return _Serialiser(dependent).run(function) if dependent else function


def _reaches_back(loop: Stmt) -> bool:
    """Whether an iteration stores to an element that another, a known number away, also uses."""
    inside, accesses = defined_inside(loop), [stmt for stmt in loop.walk() if stmt.op.data_operands is not None]
    return any(
        abs(distance(store.access, other.access, loop, inside) or 0) > 0
        for store in accesses
        if store.op in (ops.STORE, ops.ACCUMULATE)
        for other in accesses
        if store.op is ops.STORE or other.op is ops.LOAD
    )


class _Serialiser(Rewriter):
    def __init__(self, loops: set[Stmt]) -> None:
        super().__init__()
        self.loops = loops

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.loops:
            stmt = stmt.replace(attrs={name: value for name, value in stmt.attrs.items() if name != "parallel"})
        return super().copy(stmt)
