"""Whether several iterations of a loop can run side by side in the lanes of vectors, and what then differs by lane.

The loop may hold other loops, branches and its own scratch arrays. A value is *uniform* if it is the same in all
lanes, and *varying* otherwise. Scratch memory that holds varying values has its lanes interleaved.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.dependence import meet_only_in_sums, only_reads_ahead
from enzpy.compiler.analysis.flow import defined_inside, use_counts
from enzpy.compiler.analysis.sums import Sums
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ONE, Access, Block, Stmt, Value, literal
from enzpy.compiler.ir.types import INT

STACK_OPS = (ops.NEW_STACK, ops.PUSH, ops.POP)
_STRUCTURED = (*STACK_OPS, ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, *ops.LOOPS)


class Carry(Enum):
    """How a value that the loop carries is put together from its lanes."""

    SUM = auto()
    EXTREME = auto()  # a running minimum or maximum
    FOLLOWER = auto()  # set whenever the extreme is
    DELAY = auto()  # what the iteration before gave


@dataclass(frozen=True)
class Search:
    """The comparison by which a loop replaces its running extreme."""

    position: int
    condition: Value
    largest: bool
    strict: bool  # so the first of equals wins


class Lanes:
    """Make one with `of`."""

    def __init__(self, loop: Stmt, aliases: Aliases) -> None:
        self.loop, self.aliases, self.counter = loop, aliases, loop.body.params[0]
        self.inside = defined_inside(loop)
        self.private = aliases.private_to(loop.body)
        self.varying: set[Value] = set(loop.body.params)
        self.interleaved: set[Value] = set()  # roots
        self.steps: dict[Value, int] = {self.counter: 1}  # for an integer that grows evenly from lane to lane
        self.carries: list[Carry] = []
        self.search: Search | None = None

    @staticmethod
    def of(loop: Stmt, aliases: Aliases) -> Lanes | None:
        if loop.op is not ops.FOR or not all(op.pure or op in _STRUCTURED for op in loop.body.ops):
            return None
        lanes = Lanes(loop, aliases)
        if not (lanes._classify_carries() and _failures_may_trade_places(loop.body)):
            return None
        if not (meet_only_in_sums(loop, aliases, lanes.inside) or only_reads_ahead(loop, aliases, lanes.inside)):
            return None
        size = -1
        while size != (size := len(lanes.varying) + len(lanes.interleaved)):
            lanes._spread(loop.body, divergent=False)
        return lanes if all(map(lanes._is_supported, loop.body.walk())) else None

    def varies(self, values: Iterable[Value]) -> bool:
        return not self.varying.isdisjoint(values)

    def is_interleaved(self, pointer: Value) -> bool:
        return not self.interleaved.isdisjoint(self.aliases.roots(pointer))

    def diverges(self, stmt: Stmt) -> bool:
        """Whether the lanes may take different ways through a branch or loop."""
        return stmt.args[0] in self.varying or (stmt.op is ops.WHILE and stmt.body.params[1] in self.varying)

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

    # What varies.

    def _spread(self, block: Block, divergent: bool) -> None:
        varying, roots = self.varying, self.aliases.roots
        for stmt in block.stmts:
            op = stmt.op
            if op is ops.IF or op in ops.LOOPS:
                self._spread_through(stmt, divergent)
            elif op in (ops.STORE, ops.ACCUMULATE):
                if divergent or self.varies(stmt.args):
                    self.interleaved |= roots(stmt.args[0]) & self.private
            elif self.varies(stmt.args) or op is ops.POP or (op is ops.LOAD and self.is_interleaved(stmt.args[0])):
                varying.update(stmt.results)
                if op.pure and stmt.result.type is INT and (step := self._step(stmt)) is not None:
                    self.steps[stmt.result] = step
                elif op.pure:
                    self.steps.pop(stmt.result, None)

    def _spread_through(self, stmt: Stmt, divergent: bool) -> None:
        carried = stmt.body.params[1:] if stmt.op in ops.LOOPS else stmt.results
        self.varying.update(p for p, start in zip(carried, stmt.args[1:], strict=False) if start in self.varying)
        splits = self.diverges(stmt)
        for block in stmt.blocks:
            self._spread(block, divergent or splits)
            self.varying.update(p for p, x in zip(carried, block.results, strict=True) if splits or x in self.varying)
        self.varying.update(r for r, p in zip(stmt.results, carried, strict=True) if p in self.varying)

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
            if self.is_interleaved(pointer) and not self.aliases.roots(pointer) <= self.interleaved:
                return False
        if stmt.op.data_operands is None:
            return stmt.loop.schedule != "tasks"
        roots = self.aliases.roots(stmt.args[0])
        mixed = not roots.isdisjoint(self.private) and not roots <= self.private
        # Pointers are the same in all lanes, so only the block's own uniform memory can keep them.
        kept = roots <= self.private and not self.is_interleaved(stmt.args[0]) and not self.varies(stmt.args)
        return stmt.is_plain and not mixed and (kept or not stmt.args[0].type.pointee.is_pointer)

    # Carried values.

    def _classify_carries(self) -> bool:
        loop, body = self.loop, self.loop.body
        if not loop.results:
            return True
        if any(result.type.is_pointer for result in loop.results):
            return False
        sums, self._uses = Sums(Block((), (loop,), ())), use_counts(body)
        self.search = next(filter(None, map(self._search_at, range(len(loop.results)))), None)
        for k in range(len(loop.results)):
            if self.search and k == self.search.position:
                self.carries.append(Carry.EXTREME)
            elif self._follows(k):
                self.carries.append(Carry.FOLLOWER)
            elif sums.is_sum(loop, k) and loop.results[k].type.size > 1:
                self.carries.append(Carry.SUM)
            elif self._is_plain_extreme(k):
                self.carries.append(Carry.EXTREME)
            elif self._is_delay(k):
                self.carries.append(Carry.DELAY)
            else:
                return False
        chosen = self.carries.count(Carry.FOLLOWER)
        if self.search is None:
            return True
        by_select = body.results[self.search.position].made_by(ops.SELECT) is not None
        return self._uses[self.search.condition] == chosen + by_select

    def _search_at(self, k: int) -> Search | None:
        param, yielded = self.loop.body.params[1 + k], self.loop.body.results[k]
        update = yielded.made_by(ops.SELECT, ops.MIN, ops.MAX)
        if update is None or param not in update.args or self._uses[param] != 2 or self._uses[yielded] != 1:
            return None
        if update.op is not ops.SELECT and param.type.is_float:
            return None  # a NaN would end the search in its own lane only
        candidate = update.args[1] if update.op is ops.SELECT or update.args[0] is param else update.args[0]
        tests = (stmt for stmt in self.loop.body.stmts if stmt.op in (ops.LT, ops.LE))
        test = next((stmt for stmt in tests if set(stmt.args) == {param, candidate}), None)
        if test is None or candidate is param:
            return None
        largest = test.args[0] is param
        fits = update.args[0] is test.result if update.op is ops.SELECT else largest == (update.op is ops.MAX)
        return Search(k, test.result, largest, test.op is ops.LT) if fits else None

    def _follows(self, k: int) -> bool:
        param, yielded = self.loop.body.params[1 + k], self.loop.body.results[k]
        choice = yielded.made_by(ops.SELECT)
        if choice is None or self.search is None or self._uses[param] != 1 or self._uses[yielded] != 1:
            return False
        return choice.args[0] is self.search.condition and choice.args[2] is param

    def _is_plain_extreme(self, k: int) -> bool:
        param, yielded = self.loop.body.params[1 + k], self.loop.body.results[k]
        update = yielded.made_by(ops.MIN, ops.MAX)
        return update is not None and param in update.args and self._uses[param] == self._uses[yielded] == 1

    def _is_delay(self, k: int) -> bool:
        """Whether what it yields is ready before it is first used, and so cannot depend on it."""
        body = self.loop.body
        param, yielded = body.params[1 + k], body.results[k]
        for _ in body.results:  # it may pass through other delays
            yielded = body.results[body.params.index(yielded) - 1] if yielded in body.params[1:] else yielded
        if yielded in body.params[1:]:
            return False
        for stmt in body.stmts:
            if param in stmt.free:
                return yielded not in self.inside or yielded is self.counter
            if yielded in stmt.results:
                break
        return True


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
