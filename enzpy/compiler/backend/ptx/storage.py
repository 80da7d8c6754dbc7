"""Decides where each of a kernel's allocations lives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import WARP, is_phase
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Block, Stmt, Value, const, literal
from enzpy.compiler.ir.types import INT

SCRATCH_BYTES = 8 * (WARP + 2)  # at the start of shared memory, for sums over a block
STACK_BYTES = 24 + 64  # a stack's three pointers, and its first room
_MOST_PRIVATE_BYTES = 4096
_MOST_DIVIDED_BYTES = 512  # for each thread


class Home(Enum):
    PRIVATE = auto()  # registers or local memory. Of a block's array, each thread has its own part or a whole copy.
    LANES = auto()  # one register in each thread, which the others reach by shuffles
    SHARED = auto()
    WORKSPACE = auto()  # global memory that the host sets aside, since it knows the size
    ARENA = auto()  # global memory that is claimed while the kernel runs


@dataclass
class Place:
    home: Home
    stmt: Stmt
    of_thread: bool
    lasting: bool  # whether it outlives the iteration that made it
    size: Value  # in units
    unit: int  # bytes
    offset: int = 0  # in shared memory
    loops: tuple[Stmt, ...] = ()  # for a lasting workspace: those whose iterations each have a part
    thread_stride: int = 0  # for a private array that is divided among the threads
    interleaved: bool = False  # a workspace in which the elements of a block's threads alternate

    @property
    def nbytes(self) -> int:
        return -(-int(literal(self.size)) * self.unit // 16) * 16


class Storage:
    """An allocation's attribute `pattern` says how threads choose the lane that they read: all the same `one`, by one
    `rotate` or `swap` of the warp, or in `any` way. With `per_thread`, each uses only its own stretch of it.
    """

    def __init__(self, launch: Stmt, aliases: Aliases, shared_limit: int) -> None:
        self.launch, self.aliases = launch, aliases
        self.threads: int = launch.launch.threads
        self.places: dict[Value, Place] = {}
        self.exchanges: set[Stmt] = set()  # the phases that shuffle, and the accesses by which they do
        self.shared_bytes = SCRATCH_BYTES
        self._limit, self._inside = shared_limit, defined_inside(launch)
        self._private_to = cache(aliases.private_to)
        self._uses: dict[Value, list[tuple[Stmt, Stmt | None]]] = defaultdict(list)
        phase_of = {nested: stmt for stmt in launch.walk() if is_phase(stmt) for nested in stmt.walk()}
        for stmt in launch.walk():
            for root in () if stmt.blocks else aliases.roots_of(stmt.args):
                self._uses[root].append((stmt, phase_of.get(stmt)))
        self._scan(launch.body, (launch,), SCRATCH_BYTES)

    def place_of(self, pointer: Value) -> Place | None:
        roots = self.aliases.roots(pointer)
        return self.places.get(next(iter(roots))) if len(roots) == 1 else None

    def is_unshared(self, pointer: Value) -> bool:
        """Whether no other thread of this launch can reach what the pointer does."""
        places = map(self.places.get, self.aliases.roots(pointer))
        return all(place and (place.of_thread or place.home in (Home.PRIVATE, Home.LANES)) for place in places)

    def _scan(self, block: Block, loops: tuple[Stmt, ...], offset: int) -> int:
        """Returns where the shared memory that is in use at its end stops."""
        for stmt in block.stmts:
            if stmt.op in (ops.ALLOC, ops.NEW_STACK):
                self.places[stmt.result] = place = self._place(stmt, loops, offset)
                offset += place.nbytes if place.home is Home.SHARED else 0
                self.shared_bytes = max(self.shared_bytes, offset)
            for nested in stmt.blocks:
                if stmt.op in ops.LOOPS:
                    self._scan(nested, (*loops, stmt), offset)
                else:
                    offset = self._scan(nested, loops, offset)
        return offset

    def _place(self, stmt: Stmt, loops: Sequence[Stmt], offset: int) -> Place:
        of_thread, lasting = any(map(is_phase, loops)), stmt.result not in self._private_to(loops[-1].body)
        size, unit = (stmt.args[0], stmt.result.type.pointee.size) if stmt.args else (const(INT, 1), STACK_BYTES)
        if size in self._inside and size.high * unit <= _MOST_PRIVATE_BYTES:
            size = const(INT, max(size.high, 0))
        place = Place(Home.ARENA, stmt, of_thread, lasting, size, unit, offset)
        if not lasting and not size.serial and size.low >= 0:
            if self._stays_in_thread(place):
                place.home = Home.PRIVATE
            elif not of_thread and self._is_exchanged(place):
                place.home = Home.LANES
            elif not of_thread and offset + place.nbytes <= self._limit:
                place.home = Home.SHARED
        counted = all(loop.op is ops.FOR and loop.args[0] not in self._inside for loop in loops)
        if place.home is Home.ARENA and size not in self._inside and (counted or not lasting):
            place.home, place.loops = Home.WORKSPACE, tuple(loops) if lasting else ()
            place.interleaved = of_thread and not lasting and self._is_only_indexed(stmt.result)
        return place

    def _is_only_indexed(self, root: Value) -> bool:
        uses = (stmt for stmt, _ in self._uses[root])
        return all(use.op.data_operands is not None and self.aliases.roots_of(use.args) == {root} for use in uses)

    def _stays_in_thread(self, place: Place) -> bool:
        root, uses = place.stmt.result, self._uses[place.stmt.result]
        if place.of_thread:
            return place.nbytes <= _MOST_PRIVATE_BYTES
        if place.stmt.allocation.per_thread:
            return place.nbytes <= _MOST_PRIVATE_BYTES * self.threads
        written_by_threads = any(phase and stmt.op.writes for stmt, phase in uses)
        if not written_by_threads and all(self.aliases.roots_of(stmt.args[:1]) <= {root} for stmt, _ in uses):
            return place.nbytes <= _MOST_DIVIDED_BYTES
        if place.nbytes > _MOST_DIVIDED_BYTES * self.threads or not self._is_only_indexed(root):
            return False
        strides = {self._own_stride(stmt, phase) for stmt, phase in uses}
        place.thread_stride = strides.pop() if len(strides) == 1 else 0
        return place.thread_stride > 0

    def _own_stride(self, access: Stmt, phase: Stmt | None) -> int:
        """The stride of the axis that the thread's index goes along, or 0."""
        _, subscripts, strides = access.access
        if phase is None or subscripts.count(phase.body.params[0]) != 1:
            return 0
        axis = subscripts.index(phase.body.params[0])
        step = literal(strides[axis]) or 0
        outer = (c for form in map(linear, strides[:axis]) for c in (form.constant, *form.terms.values()))
        inner = zip(subscripts[axis + 1 :], strides[axis + 1 :], strict=True)
        nested = step > 0 and all(c % (step * self.threads) == 0 for c in outer)
        return step if nested and sum(i.high * stride.high for i, stride in inner) < step else 0

    def _is_exchanged(self, place: Place) -> bool:
        pattern, uses = place.stmt.allocation.pattern, self._uses[place.stmt.result]
        if not pattern or self.threads % WARP or not self._is_only_indexed(place.stmt.result):
            return False
        foreign = {phase: stmt for stmt, phase in uses if not self._own_stride(stmt, phase)}
        for phase, stmt in foreign.items():
            if phase is None or stmt not in phase.body.stmts or sum(other is phase for _, other in uses) > 1:
                return False
            if any(nested.blocks or nested.op in (ops.CHECK, ops.ALLOC) for nested in phase.body.stmts):
                return False
            if stmt.op is not ops.LOAD and (stmt.op is not ops.ACCUMULATE or pattern == "any"):
                return False
        self.exchanges.update(filter(None, foreign), foreign.values())
        return True
