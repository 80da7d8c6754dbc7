"""Estimates of how long loops take, in additions, with and without vectors. They are formulas in the trip counts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from enzpy.compiler.analysis.lanes import Lanes, row_of
from enzpy.compiler.analysis.staging import staged_loads
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import LINALG, MATMUL
from enzpy.compiler.ir.nodes import Block, Op, Stmt, Value, const
from enzpy.compiler.ir.types import F64

ASSUMED_TRIPS = 16  # of a loop or recursion whose count is not known
_ROUTINE = 3000  # a routine on matrices, or a recursion
_LOOP_OVERHEAD, _VECTOR_OVERHEAD = 6, 10  # the second has a masked end
_REDUCTION, _FINAL_REDUCTION = 6, 12  # across the lanes; what follows a loop must wait for the second
_GATHER, _SCATTER = 1.5, 3.0  # for each lane
_TRANSPOSE = 4  # for each register
_ONE_LANE_AT_A_TIME = (ops.FLOOR_DIV, ops.MOD, ops.UNSIGNED_DIV, ops.UNSIGNED_MOD, ops.MUL_FITS)


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_math: frozenset[Op]  # the costly functions of floats that have vector forms


@dataclass(frozen=True)
class Cost:
    fixed: float = 0
    repeated: tuple[tuple[Stmt, int, Cost], ...] = ()  # a loop, how many iterations it does at once, and their cost

    @staticmethod
    def of_loop(loop: Stmt, lanes: int, body: Cost, overhead: float = _LOOP_OVERHEAD) -> Cost:
        return Cost(overhead, ((loop, lanes, Cost(body.fixed + 1, body.repeated)),))

    @staticmethod
    def total(parts: Iterable[Cost]) -> Cost:
        parts = list(parts)
        return Cost(sum(part.fixed for part in parts), tuple(item for part in parts for item in part.repeated))

    def times(self, factor: float) -> Cost:
        return Cost(
            self.fixed * factor, tuple((loop, lanes, each.times(factor)) for loop, lanes, each in self.repeated)
        )

    def guess(self, trips: Callable[[Stmt], int] = lambda _: ASSUMED_TRIPS) -> float:
        return self.fixed + sum(-(-trips(loop) // lanes) * each.guess(trips) for loop, lanes, each in self.repeated)

    def emit(self, b: Builder, trips: Callable[[Stmt], Value]) -> Value:
        """The same, at run time."""
        total: Value = const(F64, self.fixed)
        for loop, lanes, each in self.repeated:
            count = b.cast(b.max(trips(loop), 0), F64)
            rounds = count if lanes == 1 else b.emit(ops.CEIL, b.mul(count, 1 / lanes))
            total = b.add(total, b.mul(rounds, each.emit(b, trips)))
        return total


def work(block: Block) -> Cost:
    """Without vectors, and as if both arms of each branch ran."""
    own = sum(stmt.op.cost + _ROUTINE * (stmt.op in (MATMUL, LINALG, ops.FUNCTION)) for stmt in block.stmts)
    nested = ((stmt, work(inner)) for stmt in block.stmts for inner in stmt.blocks)
    return Cost.total([Cost(own), *(x if stmt.op is ops.IF else Cost(0, ((stmt, 1, x),)) for stmt, x in nested)])


def usual_blocks(stmt: Stmt) -> Sequence[Block]:
    """Without an arm that is seldom taken, or that is the slow version of a loop."""
    if stmt.op is not ops.IF or stmt.branch.cold:
        return stmt.blocks[stmt.op is ops.IF :]
    slow = [arm for arm in stmt.blocks if any(s.op is ops.FOR and s.loop.cold for s in arm.stmts)]
    return [arm for arm in stmt.blocks if arm not in slow] or stmt.blocks


class LaneCosts:
    """Of a loop that runs `width` iterations at once, in registers of `register` lanes."""

    def __init__(self, lanes: Lanes, machine: Machine, register: int, width: int) -> None:
        self.lanes, self.machine, self.width, self.registers = lanes, machine, width, width // register
        self.staged = staged_loads(lanes)
        self.rows: set[object] = set()

    def whole(self) -> Cost:
        loop = self.lanes.loop
        return Cost.of_loop(
            loop, self.width, self.block(loop.body, False), _VECTOR_OVERHEAD + _FINAL_REDUCTION * len(loop.results)
        )

    def block(self, block: Block, inner: bool) -> Cost:
        return Cost.total(self.statement(stmt, inner) for stmt in block.stmts)

    def statement(self, stmt: Stmt, inner: bool) -> Cost:
        lanes, op = self.lanes, stmt.op
        if op in ops.LOOPS:
            return Cost.of_loop(stmt, 1, self.block(stmt.body, True).times(1.5 if lanes.diverges(stmt) else 1))
        if op is ops.IF:
            arms = usual_blocks(stmt)
            both = Cost.total([Cost(2), *(self.block(arm, inner) for arm in arms)])
            return both.times(1 if lanes.diverges(stmt) else 1 / len(arms))
        if op in (ops.PUSH, ops.POP):
            return Cost(_REDUCTION + _GATHER * self.width * (len(stmt.args) + len(stmt.results) - 1))
        if op.data_operands is not None:
            return Cost(self.access(stmt, inner))
        if not lanes.varies(stmt.args) or (op.pure and stmt.result in lanes.steps):
            return Cost(op.cost)
        by_lane = op in _ONE_LANE_AT_A_TIME or (op.cost >= 30 and op not in self.machine.vector_math)
        return Cost((op.cost + 2) * self.width if by_lane else op.cost * self.registers)

    def access(self, stmt: Stmt, inner: bool) -> float:
        lanes, access = self.lanes, stmt.access
        if not lanes.is_interleaved(access.pointer) and not lanes.varies(access.args):
            return 1 if stmt.op is ops.LOAD else _REDUCTION + self.registers
        if lanes.is_regular(access) or stmt in self.staged:
            only_once = stmt in self.staged and not self.staged[stmt][1]
            return self.registers * (1 + _TRANSPOSE * only_once)
        row = row_of(access)
        again = row is not None and (stmt.op, row[0]) in self.rows and stmt.op is not ops.STORE
        self.rows.add((stmt.op, row and row[0]))
        # In an inner loop each lane walks memory of its own, which the prefetcher follows badly.
        return self.width * (_GATHER if stmt.op is ops.LOAD else _SCATTER) * (0.4 if again else 1) * (2 if inner else 1)
