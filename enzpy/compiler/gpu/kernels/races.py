"""Race detection: refuses a kernel in which two threads are certain to race.

For example:

    launch:
      store %y[0], (load %x[%i])      # every thread stores another value in one element

The integers of some threads are worked out one thread at a time, with large stand-ins for the sizes and the integer
arguments. Whatever depends on data is left out. A float stands for the set of input elements that it comes from.

The execution is concolic: an integer remembers how it follows from the stand-ins. A race that hangs on them is refused
by a check ahead of the launch, if the real integers take the same two threads down the same paths to one element.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.launches import is_launch, is_phase
from enzpy.compiler.ir.nodes import Block, Function, Op, Stmt, Value, const, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, INT
from enzpy.errors import CompileError

_FIRST_THREADS, _EDGE_THREADS, _MOST_TRIPS, _MOST_STEPS = 64, 2, 3, 30_000
_LARGE, _APART = 1_000_003, 70_001  # stand-ins for the integers that are given, no two of which are near
_DEEPEST = 100  # of a formula that is remembered
_BARRIER = "put `cuda.syncthreads()` between the read and the write, or write to another array"
_NO_BARRIER = "write to another array, or use two launches, since no barrier holds between blocks"
_ONE_WRITER = "let one thread store it, or combine the values with `cuda.atomic.add`"

Address = tuple[object, int]


class _Symbolic(int):
    """An integer or a bool that a stand-in has entered."""

    origin: Value | Op
    operands: Sequence[int] = ()
    depth = 0


def _symbolic(number: int, origin: Value | Op, operands: Sequence[int] = ()) -> _Symbolic:
    made = _Symbolic(number)
    made.origin, made.operands = origin, operands
    made.depth = 1 + max((x.depth for x in operands if isinstance(x, _Symbolic)), default=0)
    return made


def _apply(op: Op, *operands: int) -> int:
    number = operands[0] if op is ops.CAST else op.fold and op.fold(*operands)
    number = bool(number) if op.predicate else number if type(number) is bool else int(number or 0)
    return _symbolic(number, op, operands) if any(isinstance(x, _Symbolic) for x in operands) else number


class _Touch(NamedTuple):
    block: int
    thread: int
    stmt: Stmt
    offset: int
    choices: int  # how many its thread had made
    sources: frozenset[Address] | None = None  # of what is stored


class _Race(NamedTuple):
    problem: str
    at: Stmt
    remedy: str
    conditions: Sequence[_Symbolic]  # each must be as true or as false as it was


def races_refused(function: Function) -> Function | None:
    """None if it needs no check. `+=` must have been recognised, since threads may share an element in that."""
    aliases, races = Aliases(function), {}
    for launch in filter(is_launch, function.body.walk()):
        if race := _Trial(function, launch, aliases).race:
            if not race.conditions:
                raise CompileError(race.problem, race.at.span, race.remedy)
            races[launch] = race
    return _Guards(races).run(function) if races else None


class _Trial:
    def __init__(self, function: Function, launch: Stmt, aliases: Aliases) -> None:
        self.aliases, self.written, self.steps = aliases, aliases.effects(launch).writes, 0
        given = (x for x in function.body.params if x.type is INT and x.high > 2**30)
        self.known: dict[Value, Any] = {x: _symbolic(_LARGE + k * _APART, x) for k, x in enumerate(given)}
        self.paths: dict[tuple[int, int | None], list[_Symbolic]] = defaultdict(list)  # by block and thread
        self.in_phase: dict[Address, list[_Touch]] = defaultdict(list)
        self.in_launch: dict[Address, list[_Touch]] = defaultdict(list)
        self.thread: int | None = None
        self.race: _Race | None = None
        for self.block_index in range(2):
            self.earlier: set[Value] = set()  # what the block's phases so far may have written
            blocks = self.get(launch.args[0])
            if self.block_index == 0 if blocks is None else self.holds(_apply(ops.LT, self.block_index, blocks)):
                self.block(launch.body, [self.block_index])
        self.examine(self.in_launch, between_blocks=True)

    def get(self, value: Value) -> Any:
        """None if it is not known."""
        if not value.serial:
            return frozenset() if value.type.is_float else literal(value)
        if value not in self.known:  # it is from outside the launch
            outside: Any = (value, 0) if value.type.is_pointer else frozenset() if value.type.is_float else None
            thread, self.thread = self.thread, None
            self.known[value] = self.compute(value.source) if value.source and not value.type.is_float else outside
            self.thread = thread
        return self.known[value]

    def holds(self, condition: int) -> bool:
        if isinstance(condition, _Symbolic):
            self.paths[self.block_index, self.thread].append(condition)
        return bool(condition)

    def compute(self, stmt: Stmt) -> Any:
        op, args = stmt.op, [self.get(arg) for arg in stmt.args]
        if op is ops.SELECT:
            return None if args[0] is None else args[1 if self.holds(args[0]) else 2]
        if None in args:
            return None
        if stmt.result.type.is_float:
            return frozenset().union(*(arg for arg in args if isinstance(arg, frozenset)))
        if op is ops.OFFSET:
            return args[0][0], _apply(ops.ADD, args[0][1], args[1])
        if not all(isinstance(arg, int) and getattr(arg, "depth", 0) < _DEEPEST for arg in args):
            return None
        return _apply(op, *args) if op.fold or (op is ops.CAST and stmt.result.type is INT) else None

    def block(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        self.known.update(zip(block.params, args, strict=True))
        for stmt in block.stmts:
            self.steps += 1
            results = self.statement(stmt) if self.steps < _MOST_STEPS else None
            self.known.update(zip(stmt.results, results or [None] * len(stmt.results), strict=True))
        return [self.get(result) for result in block.results]

    def statement(self, stmt: Stmt) -> Sequence[Any] | None:
        if stmt.op.pure:
            return [self.compute(stmt)]
        if stmt.op is ops.ALLOC:
            return [(object(), 0)]
        if stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE):
            return self.touch(stmt)
        if stmt.op is ops.IF and (taken := self.get(stmt.args[0])) is not None:
            return self.block(stmt.blocks[not self.holds(taken)])
        if is_phase(stmt):
            self.phase(stmt)
        elif stmt.op in ops.LOOPS:
            count, *state = map(self.get, stmt.args)
            for trip in range(_MOST_TRIPS):
                if count is None or (stmt.op is ops.WHILE and state[0] is None):
                    break
                if not (self.holds(_apply(ops.LT, trip, count)) and (stmt.op is ops.FOR or self.holds(state[0]))):
                    return state
                state = self.block(stmt.body, [trip, *state])
        if self.thread is None:
            self.earlier |= self.aliases.effects(stmt).writes
        return None

    def touch(self, stmt: Stmt) -> list[Any] | None:
        pointer, *numbers = map(self.get, stmt.access.args)
        if pointer is None or None in numbers or not stmt.is_plain:
            return None
        (memory, offset), rank, roots = pointer, len(numbers) // 2, self.aliases.roots(stmt.args[0])
        for subscript, stride in zip(numbers[:rank], numbers[rank:], strict=True):
            offset = _apply(ops.ADD, offset, _apply(ops.MUL, subscript, stride))
        address = memory, int(offset)
        if stmt.op is ops.LOAD and self.written.isdisjoint(roots):
            return [frozenset((address,))] if stmt.result.type.is_float else None
        if self.thread is not None:
            stored = self.get(stmt.args[-1]) if stmt.op is ops.STORE and stmt.args[-1].type.is_float else None
            who = self.block_index, self.thread
            touch = _Touch(*who, stmt, offset, len(self.paths[who]), stored)
            self.in_phase[address].append(touch)
            if stmt.op.writes or self.earlier.isdisjoint(roots):  # or it may read what its own block stored
                self.in_launch[address].append(touch)
        return None

    def phase(self, stmt: Stmt) -> None:
        """The start of the first block, and the threads on either side of its end."""
        threads = range(stmt.args[0].high)
        first = sorted({*threads[:_FIRST_THREADS], *threads[-_EDGE_THREADS:]})
        for thread in threads[:_EDGE_THREADS] if self.block_index else first:
            self.thread = thread
            self.block(stmt.body, [self.thread, *[None] * len(stmt.results)])
        self.examine(self.in_phase, between_blocks=False)
        self.thread, self.in_phase = None, defaultdict(list)

    def examine(self, touches: dict[Address, list[_Touch]], between_blocks: bool) -> None:
        conflicts = (found for same in touches.values() if len(same) > 1 for found in _conflicts(same, between_blocks))
        if self.race or (found := next(conflicts, None)) is None:
            return
        one, other, problem, remedy = found
        conditions = [x for block in range(1 + max(one.block, other.block)) for x in self.paths[block, None]]
        conditions += (x for touch in (one, other) for x in self.paths[touch.block, touch.thread][: touch.choices])
        conditions += [meet] if isinstance(meet := _apply(ops.EQ, one.offset, other.offset), _Symbolic) else []
        self.race = _Race(f"this kernel has a data race: {problem}", one.stmt, remedy, conditions)
        self.steps = _MOST_STEPS


def _conflicts(touches: Sequence[_Touch], between_blocks: bool) -> Iterator[tuple[_Touch, _Touch, str, str]]:
    """Threads may store the same value in one element, and each may then read it."""

    def who(touch: _Touch) -> int:
        return touch.block if between_blocks else touch.thread

    noun, remedy = ("block", _NO_BARRIER) if between_blocks else ("thread", _BARRIER)
    writes, storers = [touch for touch in touches if touch.stmt.op.writes], set[int]()
    for touch in touches:
        if touch.stmt.op is ops.STORE:
            storers.add(who(touch))
        elif touch.stmt.op is ops.LOAD and who(touch) not in storers:
            for write in (write for write in writes if who(write) != who(touch)):
                problem = f"{noun} {who(touch)} reads an element that {noun} {who(write)} writes at the same time"
                yield touch, write, problem, remedy
    last = [touch for touch in {who(write): write for write in writes}.values() if touch.sources is not None]
    for other in (other for other in last if other.sources != last[0].sources):
        problem = f"{noun}s {who(last[0])} and {who(other)} store different values in one element"
        yield other, last[0], problem, _ONE_WRITER


class _Guards(Rewriter):
    def __init__(self, races: dict[Stmt, _Race]) -> None:
        super().__init__()
        self.races = races

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if race := self.races.get(stmt):
            b, made = self.b, dict[int, Value]()
            b.span = span = race.at.span
            tests = ((x, _emitted(b, x, made)) for x in race.conditions)
            happens = reduce(b.and_, (test if was else b.not_(test) for was, test in tests))
            text = f"{race.problem}\n    {span.in_user_code()[0].text.strip() if span else ''}\n  help: {race.remedy}"
            b.check(b.not_(happens), Failure("CompileError", text.replace("{", "{{").replace("}", "}}")))
            b.span = stmt.span
        return super().copy(stmt)


def _emitted(b: Builder, number: int, made: dict[int, Value]) -> Value:
    """What the integer is at run time."""
    if not isinstance(number, _Symbolic):
        return const(BOOL if type(number) is bool else INT, number)
    if isinstance(number.origin, Value):
        return number.origin
    if id(number) not in made:
        operands = [_emitted(b, x, made) for x in number.operands]
        made[id(number)] = b.cast(operands[0], INT) if number.origin is ops.CAST else b.emit(number.origin, *operands)
    return made[id(number)]
