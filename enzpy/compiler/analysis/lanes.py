"""Legality of vectorisation: whether several iterations of a loop can run side by side, in the lanes of vectors.

The loop may hold other loops, branches and its own scratch arrays. Scratch memory that holds varying values has its
lanes interleaved.
"""

from __future__ import annotations

from enum import Enum, auto

from enzpy.compiler.analysis.accesses import Accesses
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.reductions import Reductions, Search
from enzpy.compiler.analysis.varying import Varying
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ONE, Access, Block, Stmt, Value, literal
from enzpy.compiler.ir.types import INT

STACK_OPS = (ops.NEW_STACK, ops.PUSH, ops.POP)
_STRUCTURED = (*STACK_OPS, ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, *ops.LOOPS)


class Carry(Enum):
    """How a value that the loop carries is put together from its lanes."""

    SUM = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    WINNER = auto()  # the extreme of a search, or a follower of it
    DELAY = auto()  # what the iteration before gave


_REDUCTIONS = {ops.ADD: Carry.SUM, ops.MIN: Carry.MINIMUM, ops.MAX: Carry.MAXIMUM}


class Lanes(Varying):
    """Make one with `of`."""

    def __init__(self, loop: Stmt, aliases: Aliases, carries: list[Carry], search: Search | None) -> None:
        super().__init__(loop, aliases)
        self.loop, self.counter, self.inside = loop, loop.body.params[0], defined_inside(loop)
        self.carries, self.search = carries, search
        self.steps: dict[Value, int] = {self.counter: 1}  # for an integer that grows evenly from lane to lane
        for stmt in loop.body.walk():
            if stmt.op.pure and stmt.result.type is INT and stmt.result in self.varying:
                if (step := self._step(stmt)) is not None:
                    self.steps[stmt.result] = step

    @staticmethod
    def of(loop: Stmt, aliases: Aliases) -> Lanes | None:
        if loop.op is not ops.FOR or not all(op.pure or op in _STRUCTURED for op in loop.body.ops):
            return None
        reductions = Reductions(Block((), (loop,), ()))
        search = reductions.search(loop)
        carries = [carry for k in range(len(loop.results)) if (carry := _carry(loop, k, reductions, search))]
        if len(carries) < len(loop.results) or not _failures_may_trade_places(loop.body):
            return None
        accesses = Accesses(loop, aliases)
        if not (accesses.meet_only_in_sums() or accesses.only_reads_ahead()):
            return None
        lanes = Lanes(loop, aliases, carries, search)
        return lanes if all(map(lanes._is_supported, loop.body.walk())) else None

    def is_interleaved(self, pointer: Value) -> bool:
        return not self.varying_memory.isdisjoint(self.aliases.roots(pointer))

    def stride(self, access: Access) -> int | None:
        """How many elements lie between the addresses of neighbouring lanes, if that is a known number."""
        total = 0
        for subscript, stride in zip(access.subscripts, access.strides, strict=True):
            if stride in self.varying:
                return None
            if subscript in self.varying:
                if subscript not in self.steps or stride.serial:
                    return None
                total += self.steps[subscript] * literal(stride)
        return total

    def is_regular(self, access: Access) -> bool:
        """Whether one scalar or vector instruction serves all lanes."""
        if self.is_interleaved(access.pointer):
            return not self.varies(access.args)
        return self.stride(access) in (0, 1, -1)

    def _step(self, stmt: Stmt) -> int | None:
        if any(arg in self.varying and arg not in self.steps for arg in stmt.args):
            return None
        first, *_, second = (self.steps.get(arg, 0) for arg in (stmt.args[0], *stmt.args))
        if stmt.op is ops.MUL and not stmt.args[1].serial:
            return int(first * literal(stmt.args[1]))
        return {ops.ADD: first + second, ops.SUB: first - second, ops.NEG: -first}.get(stmt.op)

    def _is_supported(self, stmt: Stmt) -> bool:
        pointers = [x for x in (*stmt.results, *(p for b in stmt.blocks for p in b.params)) if x.type.is_pointer]
        if self.varies(pointers) or stmt.op is ops.DISTANCE:
            return False
        if stmt.op in (ops.PUSH, ops.POP):
            return stmt.args[0] in self.private and not any(x.type.is_pointer for x in stmt.args[1:])
        if stmt.op in (ops.ALLOC, ops.NEW_STACK):
            return stmt.result in self.private
        for pointer in (x for x in (*stmt.args, *pointers) if x.type.is_pointer):
            if self.is_interleaved(pointer) and not self.aliases.roots(pointer) <= self.varying_memory:
                return False
        if stmt.op.data_operands is None:
            return stmt.loop.schedule != "tasks"
        roots = self.aliases.roots(stmt.args[0])
        if stmt.op is ops.STORE and not roots <= self.private and not self.varies(stmt.access.args):
            return False  # at most one iteration comes to it, but no instruction stores from an unknown lane
        mixed = not roots.isdisjoint(self.private) and not roots <= self.private
        # Pointers are the same in all lanes, so only the block's own uniform memory can keep them.
        kept = roots <= self.private and not self.is_interleaved(stmt.args[0]) and not self.varies(stmt.args)
        return stmt.is_plain and not mixed and (kept or not stmt.args[0].type.pointee.is_pointer)


def _carry(loop: Stmt, position: int, reductions: Reductions, search: Search | None) -> Carry | None:
    type_ = loop.results[position].type
    if type_.is_pointer:
        return None
    if search and position in (search.position, *search.followers):
        return Carry.WINNER
    if type_.size > 1 and (op := reductions.combiner(loop, position)) and op in _REDUCTIONS:
        return _REDUCTIONS[op]
    return Carry.DELAY if reductions.is_delay(loop, position) else None


def _failures_may_trade_places(body: Block) -> bool:
    """An `assert` or `raise` must not be overtaken by another failure in a later iteration."""
    checks = [stmt for stmt in body.walk() if stmt.op is ops.CHECK] if ops.CHECK in body.ops else []
    if not any(check.attr(Failure).explicit for check in checks):
        return True
    return (
        len(checks) == 1 and (len(checks[0].args) == 1 or body.ops.isdisjoint(ops.LOOPS)) and ops.WHILE not in body.ops
    )


def row_of(access: Access) -> tuple[tuple[object, ...], int] | None:
    """For an element at a fixed place in a dense row: what names the row, and that place."""
    if not access.subscripts or access.strides[-1] is not ONE or access.subscripts[-1].serial:
        return None
    return (access.pointer, access.subscripts[:-1], access.strides), literal(access.subscripts[-1])
