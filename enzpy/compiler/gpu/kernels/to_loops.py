"""Kernel lowering, the first pass: turns the kernels that the front end traced into plain loops.

It unrolls the short loops that gain by it, drops the implicit checks of an unchecked launch, and then runs the other
passes of this folder, `claims.py` excepted. An atomic sum of floats whose old value is unused becomes an ordinary one:

    %old = atomic add %s[%k], %v   =>   accumulate %s[%k], %v
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.gpu.kernels.extremes import settle_extremes
from enzpy.compiler.gpu.kernels.phases import cut
from enzpy.compiler.gpu.kernels.races import races_refused
from enzpy.compiler.gpu.kernels.scatters import settle_scatters
from enzpy.compiler.gpu.kernels.workspaces import place_workspaces
from enzpy.compiler.gpu.literals import evaluate, trip_count
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic, Failure
from enzpy.compiler.ir.launches import is_collective, is_launch, is_phase
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.optimise.memory.memory_forwarding import forward_memory
from enzpy.compiler.optimise.scalar.dead_code import drop_dead_code

_MOST_TRIPS, _MOST_STATEMENTS = 32, 2500  # of a loop that is unrolled


def kernels_as_loops(function: Function) -> Function:
    if not any(map(is_launch, function.body.walk())):
        return function
    function = drop_dead_code(function)
    function = settle_extremes(_Preparation(function).run(function))
    function = drop_dead_code(_Phases(function).run(function))
    return settle_scatters(races_refused(drop_dead_code(forward_memory(function))) or function)


class _Preparation(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.uses = use_counts(function.body)
        self.checked = True
        self.local_arrays: set[Value] | None = None  # in the present launch

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_launch(stmt):
            allocations = (s for s in stmt.walk() if s.op is ops.ALLOC and not s.allocation.shared)
            self.checked, self.local_arrays = stmt.launch.checked, {s.result for s in allocations}
            super().copy(stmt)
            self.checked, self.local_arrays = True, None
            return ()
        if stmt.op is ops.CHECK and not self.checked and not stmt.attr(Failure).explicit:
            return ()
        is_sum = stmt.op is ops.ATOMIC and stmt.attr(Atomic).kind == "add" and stmt.result.type.is_float
        if is_sum and not self.uses[stmt.result]:
            self.b.accumulate(self.access(stmt), self[stmt.args[-1]])
            return stmt.results
        if self.local_arrays is not None and stmt.op in ops.LOOPS and stmt.is_plain and self.gains_by_unrolling(stmt):
            state = self.values(stmt.args)
            trips = trip_count(stmt.replace(args=tuple(state)), _MOST_TRIPS)
            if trips is not None and trips * _size(stmt.body) <= _MOST_STATEMENTS:
                for trip in range(trips):
                    state[1:] = self.inline(stmt.body, [const(INT, trip), *state[1:]])
                return state[1:]
        return super().copy(stmt)

    def gains_by_unrolling(self, loop: Stmt) -> bool:
        """Unrolled, a tree or a scan keeps its tape in registers, as does a local array, and a table folds away."""
        if is_collective(loop):
            return loop.body.ops.isdisjoint(ops.LOOPS)
        counter = loop.body.params[0]
        for stmt in loop.body.walk():
            indexed = stmt.op.data_operands is not None and stmt.args[0] in (self.local_arrays or ())
            if indexed and any(counter in linear(subscript).terms for subscript in stmt.access.subscripts):
                return True
            chooses = stmt.op in (ops.IF, ops.SELECT) and stmt.args[0] not in loop.free
            if chooses and evaluate(stmt.args[0], {counter: 0}) is not None:
                return True
        return False


def _size(block: Block) -> int:
    """In statements, leaving out the arithmetic on indices, which folds."""
    kept = (s for s in block.stmts if not s.op.pure or (s.result.type.is_float and s.op is not ops.SELECT))
    repeats = {stmt: min(stmt.args[0].high, _MOST_TRIPS) if stmt.op in ops.LOOPS else 1 for stmt in kept}
    return sum(1 + times * max(map(_size, stmt.blocks), default=0) for stmt, times in repeats.items())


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
