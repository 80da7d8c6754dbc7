"""Chooses the loops whose iterations are to run in lanes, by an estimate of the cost, and gives them `lanes`.

Of a nest, it may be an outer loop that is chosen: that suits short or awkward inner loops, which LLVM cannot help.
The nest is then also kept as it was, for runs with few iterations or with much scratch memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.lanes import Lanes, row_of
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, TRUE, Access, Block, Function, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32, F64, INT

_ASSUMED_TRIPS = 16
_LOOP_OVERHEAD, _REDUCTION = 6, 6  # in additions, as are all costs
_GATHER, _SCATTER = 1.5, 3.0  # for each lane
_OUTER_ADVANTAGE = 0.7  # an outer loop must beat its inner ones by this much, as it costs more code
_MOST_SCRATCH = 2**23  # bytes, for all lanes together
_ONE_LANE_AT_A_TIME = (ops.FLOOR_DIV, ops.MOD, ops.UNSIGNED_DIV, ops.UNSIGNED_MOD, ops.MUL_FITS)
_Row = tuple[Value, tuple[Value | None, ...], tuple[Value, ...], Value]  # an access less its counter; the loop's count


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    vector_math: frozenset[ops.Op]  # the costly functions of floats that have vector forms


def vectorise(function: Function, machine: Machine) -> Function:
    if ops.FOR not in function.body.ops:
        return function
    chooser = _Chooser(Aliases(function), machine)
    chooser.best(function.body)
    return _Marker(chooser).run(function) if chooser.chosen else function


class _Chooser:
    def __init__(self, aliases: Aliases, machine: Machine) -> None:
        self.aliases, self.machine = aliases, machine
        self.chosen: dict[Stmt, tuple[Lanes, int]] = {}  # with its number of lanes

    def best(self, block: Block) -> float:
        """The cost of the block, with the best choices made within it."""
        return sum(self.loop(stmt) if stmt.op in ops.LOOPS else self.plain(stmt) for stmt in block.stmts)

    def plain(self, stmt: Stmt) -> float:
        return stmt.op.cost + sum(map(self.best, stmt.blocks)) / max(len(stmt.blocks), 1)

    def loop(self, loop: Stmt) -> float:
        trips = _trips(loop)
        plain = _LOOP_OVERHEAD + trips * (1 + self.best(loop.body))
        if {"cold", "tasks"} & loop.attrs.keys() or trips < 4 or (lanes := Lanes.of(loop, self.aliases)) is None:
            return plain
        register, is_outer = self.register_lanes(loop), not loop.body.ops.isdisjoint(ops.LOOPS)
        # Several registers hide the latency of a short inner loop, and share its overhead.
        width = min(register * self.registers(lanes), 32)
        while width > register and width > loop.args[0].high:
            width //= 2
        each = _Costs(lanes, self.machine, register, width).block(loop.body)
        blocks = trips / width if is_outer and loop.args[0].high >= 4 * width else -(-trips // width)
        cost = _LOOP_OVERHEAD + _REDUCTION * len(loop.results) + blocks * (2 + each)
        if cost >= plain * (_OUTER_ADVANTAGE if is_outer else 0.9):
            return plain
        self.chosen[loop] = (lanes, width)
        return cost

    def register_lanes(self, loop: Stmt) -> int:
        types = {result.type for stmt in loop.body.walk() for result in stmt.results}
        return self.machine.vector_bytes // (4 if F32 in types and F64 not in types else 8)

    def registers(self, lanes: Lanes) -> int:
        inner = [stmt for stmt in lanes.loop.body.walk() if stmt.op in ops.LOOPS]
        innermost = [loop for loop in inner if loop.body.ops.isdisjoint(ops.LOOPS)]
        if not inner:  # a second register hides the wait for a gather
            accesses = (stmt.access for stmt in lanes.loop.walk() if stmt.op.data_operands is not None)
            return 1 if all(map(lanes.is_regular, accesses)) else 2
        if any(map(lanes.diverges, inner)):
            return 1
        longest = max(sum(stmt.op.cost for stmt in loop.body.walk()) for loop in innermost)
        return 4 if longest <= 60 and sum(1 for _ in lanes.loop.walk()) <= 400 else 1


def _trips(loop: Stmt) -> int:
    return min(literal(loop.args[0]) or _ASSUMED_TRIPS, 4 * _ASSUMED_TRIPS) if loop.op is ops.FOR else _ASSUMED_TRIPS


class _Costs:
    """Of one block of iterations."""

    def __init__(self, lanes: Lanes, machine: Machine, register: int, width: int) -> None:
        self.lanes, self.machine, self.width, self.registers = lanes, machine, width, width // register
        self.staged = _staged_loads(lanes)
        self.rows: set[object] = set()

    def block(self, block: Block) -> float:
        return sum(map(self.statement, block.stmts))

    def statement(self, stmt: Stmt) -> float:
        lanes, op = self.lanes, stmt.op
        if op in ops.LOOPS:
            return _LOOP_OVERHEAD + _trips(stmt) * (1 + self.block(stmt.body)) * (1.5 if lanes.diverges(stmt) else 1)
        if op is ops.IF and stmt.attrs.get("cold"):
            return 2 + self.block(stmt.blocks[1])
        if op is ops.IF:
            return 2 + sum(map(self.block, stmt.blocks)) / (1 if lanes.diverges(stmt) else 2)
        if op.data_operands is not None:
            return self.access(stmt)
        if not lanes.varies(stmt.args) or (op.pure and stmt.result in lanes.steps):
            return op.cost
        by_lane = op in _ONE_LANE_AT_A_TIME or (op.cost >= 30 and op not in self.machine.vector_math)
        return (op.cost + 2) * self.width if by_lane else op.cost * self.registers

    def access(self, stmt: Stmt) -> float:
        lanes, access = self.lanes, stmt.access
        if not lanes.is_interleaved(access.pointer) and not lanes.varies(access.args):
            return 1 if stmt.op is ops.LOAD else _REDUCTION + self.registers
        if lanes.is_regular(access) or stmt in self.staged:
            return self.registers
        row = row_of(access)
        again = row is not None and (stmt.op, row[0]) in self.rows and stmt.op is not ops.STORE
        self.rows.add((stmt.op, row and row[0]))
        return self.width * (_GATHER if stmt.op is ops.LOAD else _SCATTER) * (0.4 if again else 1)


def _staged_loads(lanes: Lanes) -> dict[Stmt, tuple[_Row, tuple[Value, ...]]]:
    """Gathers that an inner loop repeats, and that are better made once into scratch memory.

    Each is given with its row, and with the counts that must be positive for the program to read all of that row.
    """
    loop, found = lanes.loop, {}
    written, top = lanes.aliases.effects(loop).writes, set(loop.body.defined())
    certain: dict[_Row, tuple[Value, ...]] = {}

    def is_early(value: Value) -> bool:
        """Whether it can be computed first of all."""
        return (
            value not in lanes.inside
            or value is lanes.counter
            or (value in top and value.source is not None and all(map(is_early, value.source.args)))
        )

    def scan(block: Block, around: tuple[Stmt, ...], guarded: bool) -> bool:
        for stmt in block.stmts:
            if stmt.op is ops.LOAD and around and (row := row_for(stmt, around[-1])):
                counts = tuple(inner.args[0] for inner in around[:-1])
                if not guarded and counts and all(count not in lanes.inside for count in counts):
                    certain.setdefault(row, counts)
                if row in certain and set(certain[row]) <= set(counts):
                    found[stmt] = (row, certain[row])
            for nested in stmt.blocks:
                scan(nested, (*around, stmt) if stmt.op is ops.FOR else around, guarded or stmt.op is not ops.FOR)
            guarded |= ops.CHECK in stmt.ops
        return guarded

    def row_for(load: Stmt, inner: Stmt) -> _Row | None:
        (pointer, subscripts, strides), counter = load.access, inner.body.params[0]
        if lanes.is_regular(load.access) or written & lanes.aliases.roots(pointer) or inner.args[0] in lanes.inside:
            return None
        others = (pointer, *strides, *(i for i in subscripts if i is not counter))
        if counter not in subscripts or not all(map(is_early, others)):
            return None
        return pointer, tuple(None if i is counter else i for i in subscripts), strides, inner.args[0]

    scan(loop.body, (), False)
    return found


class _Marker(Rewriter):
    def __init__(self, chooser: _Chooser) -> None:
        super().__init__()
        self.chooser, self.in_lanes = chooser, False
        self.staged: dict[Stmt, tuple[_Row, tuple[Value, ...]]] = {}
        self.stages: dict[_Row, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.staged:
            row = self.staged[stmt][0]
            counter = stmt.access.subscripts[row[1].index(None)]
            return (self.b.load(Access(self.stages[row], (self[counter],), (ONE,))),)
        if self.in_lanes or stmt not in self.chooser.chosen:
            return super().copy(stmt)
        lanes, width = self.chooser.chosen[stmt]
        if stmt.body.ops.isdisjoint(ops.LOOPS):
            return self.marked(lanes, width)
        plain = super().copy
        return self.b.branch(self.is_worthwhile(lanes, width), lambda: self.marked(lanes, width), lambda: plain(stmt))

    def is_worthwhile(self, lanes: Lanes, width: int) -> Value:
        b, loop = self.b, lanes.loop
        sizes = [stmt.args[0] for stmt in loop.walk() if stmt.op is ops.ALLOC and stmt.result in lanes.interleaved]
        sizes += [row[3] for row, _ in _staged_loads(lanes).values()]
        worthwhile = b.le(max(width // 2, 4), self[loop.args[0]])
        for size in dict.fromkeys(size for size in sizes if size not in lanes.inside):
            worthwhile = b.and_(worthwhile, b.le(self[size], _MOST_SCRATCH // (INT.size * width * len(sizes))))
        return worthwhile

    def marked(self, lanes: Lanes, width: int) -> Sequence[Value]:
        loop, self.in_lanes, self.staged = lanes.loop, True, _staged_loads(lanes)

        def body(params: Sequence[Value], _: Sequence[Value]) -> list[Value]:
            self.bind(loop.body.params, params)
            self.stages = {row: self.stage(row, counts, lanes) for row, counts in dict(self.staged.values()).items()}
            return self.inline(loop.body, params)

        results, _ = self.extend(loop.replace(attrs={**loop.attrs, "lanes": width}), (), body)
        self.in_lanes, self.staged = False, {}
        return results

    def stage(self, row: _Row, counts: Sequence[Value], lanes: Lanes) -> Value:
        b, (pointer, subscripts, strides, length) = self.b, row

        def early(value: Value) -> Value:
            if value not in lanes.inside or value.source is None:
                return self[value]
            return b.emit(value.source.op, *map(early, value.source.args), type_=value.type)

        reached: Value = TRUE
        for count in counts:
            reached = b.and_(reached, b.lt(0, self[count]))
        size = b.select(reached, b.max(self[length], 0), 0)
        scratch = b.alloc(pointer.type.pointee, size, name="row")

        def copy(index: Sequence[Value]) -> None:
            where = tuple(index[0] if i is None else early(i) for i in subscripts)
            b.store(
                Access(scratch, tuple(index), (ONE,)), b.load(Access(early(pointer), where, tuple(map(early, strides))))
            )

        b.nest([size], copy)
        return scratch
