"""The first pass: turns the kernels that the front end traced into plain loops."""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.gpu.extremes import settle_extremes
from enzpy.compiler.gpu.launches import is_collective, is_launch, is_phase
from enzpy.compiler.gpu.literals import trip_count
from enzpy.compiler.gpu.phases import cut
from enzpy.compiler.gpu.workspaces import place_workspaces
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.passes.dead_code import drop_dead_code

_MOST_UNROLLED = 12  # enough for a tree over the largest block


def kernels_as_loops(function: Function) -> Function:
    if not any(map(is_launch, function.body.walk())):
        return function
    function = drop_dead_code(function)
    function = settle_extremes(_Preparation(function).run(function))
    return drop_dead_code(_Phases(function).run(function))


class _Preparation(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.uses = use_counts(function.body)
        self.checked = True

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_launch(stmt):
            self.checked = stmt.attrs["checked"]
            super().copy(stmt)
            self.checked = True
            return ()
        if stmt.op is ops.CHECK and not self.checked and not stmt.attrs["failure"].explicit:
            return ()
        is_sum = stmt.op is ops.ATOMIC and stmt.attrs["kind"] == "add" and stmt.result.type.is_float
        if is_sum and not self.uses[stmt.result]:
            self.b.accumulate(self.access(stmt), self[stmt.args[-1]])
            return stmt.results
        if stmt.op in ops.LOOPS and not stmt.attrs and is_collective(stmt) and stmt.body.ops.isdisjoint(ops.LOOPS):
            # Written out, the steps of a tree or a scan keep their tape in registers.
            state = self.values(stmt.args)
            if (trips := trip_count(stmt.replace(args=tuple(state)), _MOST_UNROLLED)) is not None:
                for trip in range(trips):
                    state[1:] = self.inline(stmt.body, [const(INT, trip), *state[1:]])
                return state[1:]
        return super().copy(stmt)


class _Phases(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_phase(stmt) and is_collective(stmt):
            cut(self, stmt, self.aliases)
            return ()
        results = super().copy(stmt)
        if is_launch(stmt):
            self.b.scope.stmts[-1] = self.b.scope.stmts[-1].map_blocks(place_workspaces)
        return results
