"""Loop versioning: one test ahead of a nest chooses a copy of it in which no clamp acts.

    for i in range(n):              if n - 1 <= last:
      load x[min(i, last)]    =>      for i in range(n): load x[i]
                                    else:
                                      for cold i in range(n): load x[min(i, last)]

A loop that may broadcast at run time reads in that way. Versioning is always legal.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from enzpy.compiler.analysis.ranges import Clamps
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


class Specialised(Rewriter):
    """Builds on where `outer` is. The statements in `idle` are known to give the values beside them."""

    def __init__(self, outer: Rewriter, idle: Mapping[Stmt, Value] | None = None) -> None:
        super().__init__(outer.b)
        self.env, self.idle = outer.env, idle or {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return (self[self.idle[stmt]],) if stmt in self.idle else super().copy(stmt)


def version(outer: Rewriter, loop: Stmt, clamps: Clamps) -> Sequence[Value]:
    never_act = clamps.never_act(outer.b, outer.__getitem__)
    fast, general = Specialised(outer, clamps.positions), Specialised(outer)
    slow = loop.with_attrs(cold=True) if never_act.serial else loop
    return outer.b.branch(never_act, lambda: fast.copy(loop), lambda: general.copy(slow))
