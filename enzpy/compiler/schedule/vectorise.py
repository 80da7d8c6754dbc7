"""Outer-loop vectorisation: chooses the loops whose iterations are to run in lanes, by an estimate of the cost.

    for i in range(n):             if cost in lanes < cost without:
      for j in range(m):     =>      for lanes=8 i in range(n): ...
        ...                        else: the same nest

Of a nest, it may be an outer loop that is chosen: that suits short or awkward inner loops, which LLVM cannot help.
The nest is then also kept as it was, and the estimate is made again at run time, when the counts are known.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.costs import Cost, LaneCosts, Machine, usual_blocks
from enzpy.compiler.analysis.lanes import Lanes, row_of
from enzpy.compiler.analysis.staging import Row, is_dense, staged_loads
from enzpy.compiler.ir import attributes, ops
from enzpy.compiler.ir.attributes import NONE, Loop
from enzpy.compiler.ir.nodes import ONE, TRUE, Access, Block, Function, Stmt, Value, const, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64, INT

_MANY_TRIPS, _UNKNOWN_TRIPS = 64, 10
_INNER_TRIPS = (5, 24)  # an outer loop is worth a second version if it wins with either
_OUTER_ADVANTAGE = 0.7  # and it must win by this much, as it costs more code
_MARGIN = 0.85  # at run time, for what the estimate does not know of caches
_MOST_SCRATCH = 2**23  # bytes, for all lanes together
_MANY_MOVES, _WORK_FOR_A_MOVE = 16, 3  # gathers and scatters in a loop, and the arithmetic that pays for each
_PADDING = 16  # a transposing copy writes whole squares
_SUMMING = (ops.CAST, ops.ADD, ops.SUB, ops.SELECT, ops.IF, *ops.LOOPS)


class _Choice(NamedTuple):
    lanes: Lanes
    width: int
    cost: Cost
    otherwise: Cost


def vectorise(function: Function, machine: Machine) -> Function:
    if ops.FOR not in function.body.ops:
        return function
    chooser = _Chooser(Aliases(function), machine)
    chooser.best(function.body, nested=False)
    return _Marker(chooser).run(function) if chooser.chosen else function


class _Chooser:
    def __init__(self, aliases: Aliases, machine: Machine) -> None:
        self.aliases, self.machine = aliases, machine
        self.chosen: dict[Stmt, _Choice] = {}

    def best(self, block: Block, nested: bool) -> Cost:
        """The cost of the block, with the best choices made within it."""
        parts = [Cost(sum(stmt.op.cost for stmt in block.stmts))]
        for stmt in block.stmts:
            if stmt.op in ops.LOOPS:
                parts.append(self.loop(stmt, nested))
            else:
                costs, usual = {inner: self.best(inner, nested) for inner in stmt.blocks}, usual_blocks(stmt)
                parts += (costs[inner].times(1 / len(usual)) for inner in usual)
        return Cost.total(parts)

    def loop(self, loop: Stmt, nested: bool) -> Cost:
        plain = Cost.of_loop(loop, 1, self.best(loop.body, nested or loop.loop.schedule != "tasks"))
        if (
            loop.loop.cold
            or loop.loop.schedule == "tasks"
            or loop.args[0].high < 4
            or not (lanes := Lanes.of(loop, self.aliases))
            or _mostly_moves_elements(lanes)
        ):
            return plain
        register = self.register_lanes(loop)
        width = min(register * _registers(lanes, nested), 32)
        while width > register and width > loop.args[0].high:
            width //= 2
        cost = LaneCosts(lanes, self.machine, register, width).whole()

        def wins(inner_trips: int) -> bool:
            def trips(stmt: Stmt) -> int:
                known = literal(stmt.args[0]) if stmt.op is ops.FOR else None
                return known or min(_MANY_TRIPS if stmt is loop else inner_trips, stmt.args[0].high)

            advantage = 0.9 if loop.body.ops.isdisjoint(ops.LOOPS) else _OUTER_ADVANTAGE
            return cost.guess(trips) < advantage * plain.guess(trips)

        if not any(map(wins, _INNER_TRIPS)):
            return plain
        self.chosen[loop] = _Choice(lanes, width, cost, plain)
        return cost

    def register_lanes(self, loop: Stmt) -> int:
        """A float64 sum of float32 terms takes two registers, so that the terms still fill theirs."""
        stmts = list(loop.body.walk())
        narrow = any(result.type is F32 for stmt in stmts for result in stmt.results)
        wide = any(result.type is F64 for stmt in stmts if stmt.op not in _SUMMING for result in stmt.results)
        return self.machine.vector_bytes // (4 if narrow and not wide else 8)


def _mostly_moves_elements(lanes: Lanes) -> bool:
    """As a stack of small matrix products does. In lanes it would be no faster, and ten times the code."""
    stmts = list(_usual_statements(lanes.loop.body))
    moves = {
        (stmt.op, row[0]) if stmt.op is not ops.STORE and (row := row_of(stmt.access)) else stmt
        for stmt in stmts
        if stmt.op.data_operands is not None and not lanes.is_regular(stmt.access)
    }
    if len(moves) < _MANY_MOVES or staged_loads(lanes):
        return False
    arithmetic = (stmt.op for stmt in stmts if stmt.op.pure and stmt.result.type.is_float)
    work = sum((ops.MUL if op is ops.STRONG_MUL else op).cost for op in arithmetic)
    return work < _WORK_FOR_A_MOVE * len(moves)


def _usual_statements(block: Block) -> Iterator[Stmt]:
    for stmt in block.stmts:
        yield stmt
        for nested in usual_blocks(stmt):
            yield from _usual_statements(nested)


def _registers(lanes: Lanes, nested: bool) -> int:
    """Several hide the latency of a short inner loop or of a gather, and share the overhead."""
    stmts = list(lanes.loop.body.walk())
    inner = [stmt for stmt in stmts if stmt.op in ops.LOOPS]
    if not inner:
        return 1 if all(lanes.is_regular(stmt.access) for stmt in stmts if stmt.op.data_operands is not None) else 2
    innermost = (loop for loop in inner if loop.body.ops.isdisjoint(ops.LOOPS))
    longest = max(sum(stmt.op.cost for stmt in loop.body.walk()) for loop in innermost)
    if any(map(lanes.diverges, inner)) or longest > 60 or len(stmts) > 400:
        return 1
    return 2 if nested else 4  # a loop within another is seldom over many points


class _Marker(Rewriter):
    def __init__(self, chooser: _Chooser) -> None:
        super().__init__()
        self.chooser, self.in_lanes = chooser, False
        self.staged: dict[Stmt, tuple[Row, tuple[Value, ...]]] = {}
        self.stages: dict[Row, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.staged:
            row = self.staged[stmt][0]
            counter = stmt.access.subscripts[row[1].index(None)]
            return (self.b.load(Access(self.stages[row], (self[counter],), (ONE,))),)
        if self.in_lanes or stmt not in self.chooser.chosen:
            return super().copy(stmt)
        choice = self.chooser.chosen[stmt]
        lanes, width = choice.lanes, choice.width
        if stmt.body.ops.isdisjoint(ops.LOOPS):
            return self.marked(lanes, width)
        plain = super().copy
        return self.b.branch(self.is_worthwhile(choice), lambda: self.marked(lanes, width), lambda: plain(stmt))

    def is_worthwhile(self, choice: _Choice) -> Value:
        b, lanes, width, loop = self.b, choice.lanes, choice.width, choice.lanes.loop

        def trips(inner: Stmt) -> Value:
            known = inner.op is ops.FOR and inner.args[0] not in lanes.inside
            return self[inner.args[0]] if known else const(INT, _UNKNOWN_TRIPS)

        sizes = [stmt.args[0] for stmt in loop.walk() if stmt.op is ops.ALLOC and stmt.result in lanes.varying_memory]
        sizes += [row[3] for row, _ in staged_loads(lanes).values()]
        worthwhile = b.lt(choice.cost.emit(b, trips), choice.otherwise.times(_MARGIN).emit(b, trips))
        for size in dict.fromkeys(size for size in sizes if size not in lanes.inside):
            worthwhile = b.and_(worthwhile, b.le(self[size], _MOST_SCRATCH // (INT.size * width * len(sizes))))
        return worthwhile

    def marked(self, lanes: Lanes, width: int) -> Sequence[Value]:
        loop, self.in_lanes, self.staged = lanes.loop, True, staged_loads(lanes)

        def body(params: Sequence[Value], _: Sequence[Value]) -> list[Value]:
            self.bind(loop.body.params, params)
            self.stages = {row: self.stage(row, counts, lanes) for row, counts in dict(self.staged.values()).items()}
            return self.inline(loop.body, params)

        results, _ = self.extend(loop.with_attrs(schedule=attributes.Lanes(width)), (), body)
        self.in_lanes, self.staged = False, {}
        return results

    def stage(self, row: Row, counts: Sequence[Value], lanes: Lanes) -> Value:
        b, (pointer, subscripts, strides, length) = self.b, row

        def early(value: Value) -> Value:
            return b.again(value, lambda x: None if x in lanes.inside and x.source else self[x]) or value

        reached: Value = TRUE
        for count in counts:
            reached = b.and_(reached, b.lt(0, self[count]))
        size = b.select(reached, b.max(self[length], 0), 0)
        scratch = b.alloc(pointer.type.pointee, b.add(size, _PADDING), name="row")

        def copy(*index: Value) -> None:
            where = tuple(index[0] if i is None else early(i) for i in subscripts)
            b.store(
                Access(scratch, tuple(index), (ONE,)), b.load(Access(early(pointer), where, tuple(map(early, strides))))
            )

        b.loop(size, (), lambda counter, _: copy(counter), attrs=Loop(schedule="transpose") if is_dense(row) else NONE)
        return scratch
