"""Foresees that derivatives will take a program over the limit of `ir/size.py`, so that it is refused sooner."""

from __future__ import annotations

from enzpy.compiler.ir import ops, size
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Function, Stmt

# What a statement and its derivative come to, if not 2. Fusion may remove loops and memory altogether.
_WITH_DERIVATIVE = {ops.FOR: 0, ops.ALLOC: 0, ops.LOAD: 0, ops.STORE: 0, ops.CHECK: 5, MATMUL: 50}
_FORESIGHT = 3  # how many further derivatives the growth is extrapolated over
_SLACK = 1.05


def refuse_large_derivatives(function: Function) -> None:
    """For a function as it was traced."""
    if any(stmt.op in ops.REGIONS for stmt in function.body.stmts):
        weights = [(stmt.span, _WITH_DERIVATIVE.get(stmt.op, 2)) for stmt in function.body.walk()]
        if sum(weight for _, weight in weights) > size.MOST_OPERATIONS * _SLACK:
            raise size.TooLarge(weights)


class Growth:
    """Each derivative multiplies a program's size by about as much as the one before."""

    def __init__(self) -> None:
        self._sizes: list[int] = []

    def refuse_runaway(self, function: Function) -> None:
        """Before each derivative is taken."""
        if (orders := max(map(_orders, function.body.stmts), default=0)) < 2:
            return
        self._sizes.append(sum(1 for _ in function.body.walk()))
        if len(self._sizes) > _FORESIGHT:
            first, second, last = self._sizes[-3:]
            if last * min(second / first, last / second) ** min(orders, _FORESIGHT) > size.MOST_OPERATIONS * _SLACK:
                raise size.TooLarge((stmt.span, 1) for stmt in function.body.walk())


def _orders(stmt: Stmt) -> int:
    """How deeply derivatives are nested in it."""
    inner = (nested for block in stmt.blocks if not ops.REGIONS.isdisjoint(block.ops) for nested in block.stmts)
    return (stmt.op in ops.REGIONS) + max(map(_orders, inner), default=0)
