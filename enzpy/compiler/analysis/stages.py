"""Finds the successive loops of a time step that can run as the stages of one loop.

Stage `k` does its iteration `i` at time `i + lag`, with the least lag that keeps every element's accesses in order.
Single accesses near either end of an array, such as boundary conditions, may stand between the loops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from itertools import combinations
from typing import NamedTuple

from enzpy.compiler.analysis.accesses import commute, never_equal, offset_along
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import ONE, Access, Stmt, Value

_ELEMENTWISE = (ops.LOAD, ops.STORE, ops.ACCUMULATE)
_MOST_DELAYS = 24  # each takes a vector register
_WIDEST_END = 16


class Part(IntEnum):
    """When a statement between the loops can run."""

    AHEAD = 0
    FIRST = 1  # with the first few iterations
    LAST = 2


class Touch(NamedTuple):
    stmt: Stmt
    offset: int  # of its element from the time


class Line:
    """The elements along the last axis of an array, and what the stages do to them, in order."""

    def __init__(self, start: Access) -> None:
        self.start = start
        self.touches: list[Touch] = []
        self.first: list[int] = []  # the places that are touched between the loops
        self.last: list[int] = []  # likewise, from the count

    def at(self, place: Value) -> Access:
        return self.start._replace(subscripts=(*self.start.subscripts, place))

    @property
    def window(self) -> range:
        """The offsets from an element's first change to its last use. Empty if it never changes."""
        written = [offset for stmt, offset in self.touches if stmt.op.writes]
        return range(min(offset for _, offset in self.touches), max(written) + 1) if written else range(0)

    @property
    def is_overwritten(self) -> bool:
        """Whether an element far from the ends is stored before anything reads it."""
        return bool(self.touches) and max(self.touches, key=lambda touch: touch.offset).stmt.op is ops.STORE


class Run:
    """Statements are offered one by one, for as long as they are taken."""

    def __init__(self, count: Value, aliases: Aliases) -> None:
        self.count, self.aliases = count, aliases
        self.stmts: list[Stmt] = []
        self.parts: dict[Stmt, Part] = {}
        self.lags: dict[Stmt, int] = {}
        self.lines: dict[Access, Line] = {}
        self.irregular: list[Stmt] = []  # the accesses that are on no line
        self._ready: dict[Value, Part] = {}
        self._uses: dict[Value, dict[tuple[object, ...], tuple[Stmt, Access | None]]] = defaultdict(dict)

    def take(self, stmt: Stmt) -> bool:
        ready = max((self._ready.get(value, Part.AHEAD) for value in stmt.free), default=Part.AHEAD)
        if stmt.op is ops.FOR:
            part = Part.LAST if ready < Part.LAST and self._take_stage(stmt) else None
        elif stmt.op.pure and not (ready and stmt.result.type.is_pointer):
            part = ready
        elif stmt.op in (ops.ALLOC, ops.CHECK):
            part = None if ready or ops.keeps_order(stmt) else Part.AHEAD
        else:
            part = self._take_single(stmt, ready)
        if part is not None:
            self.stmts.append(stmt)
            self.parts[stmt] = part
            self._ready.update(dict.fromkeys(stmt.results, part))
        return part is not None

    def surplus(self, count: Value) -> int | None:
        gap = (linear(count) - linear(self.count)).number
        return gap if gap is not None and abs(gap) <= _WIDEST_END else None

    @property
    def ends(self) -> tuple[int, int]:
        """The time at which every stage is under way, and how long before the count the first of them stops."""
        first, last = [0, *self.lags.values()], [0]
        for stage, lag in self.lags.items():
            last.append(-lag - (self.surplus(stage.args[0]) or 0))
        for line in self.lines.values():
            offsets = [offset for _, offset in line.touches] or [0]
            first += [max(self.lags.values()) + max(offsets) - min(offsets)] * bool(line.window)
            first += [place + 1 - min(offsets) for place in line.first]
            last += [max(offsets) - place for place in line.last]
        return max(first), max(last)

    def _take_stage(self, loop: Stmt) -> bool:
        if not is_sweep(loop) or self.surplus(loop.args[0]) is None:
            return False
        inside, accesses = defined_inside(loop), [stmt for stmt in loop.body.stmts if not stmt.op.pure]
        offsets = {stmt: offset_along(stmt.access, loop, inside) for stmt in accesses if self._start(stmt)}
        places = {stmt: offset.constant for stmt, offset in offsets.items() if offset and not offset.terms}
        regular = {stmt: place for stmt, place in places.items() if abs(place) <= _WIDEST_END}
        uses = [(stmt, _start_of(stmt) if stmt in regular else None) for stmt in accesses]
        if not self._agree(uses) or _is_recurrence(regular):
            return False
        lag = max(self._least_lags(regular), default=0)
        lines = {start: Line(start) for _, start in uses if start}
        for start, line in lines.items():
            line.touches += self.lines[start].touches if start in self.lines else ()
        for stmt, place in regular.items():
            lines[_start_of(stmt)].touches.append(Touch(stmt, place - lag))
        if sum(len(line.window[1:]) for line in (self.lines | lines).values()) > _MOST_DELAYS:
            return False
        for start, line in lines.items():
            self._line(start).touches = line.touches
        self.lags[loop] = lag
        self._note(uses)
        return True

    def _least_lags(self, places: dict[Stmt, int]) -> Iterator[int]:
        for stmt, place in places.items():
            earlier = self.lines[start].touches if (start := _start_of(stmt)) in self.lines else ()
            yield from (place - offset for other, offset in earlier if stmt.op.writes or other.op.writes)

    def _take_single(self, stmt: Stmt, ready: Part) -> Part | None:
        if stmt.op in _ELEMENTWISE and stmt.is_plain and (start := self._start(stmt)):
            place = stmt.access.subscripts[-1]
            from_start, from_end = linear(place).number, self.surplus(place)
            if from_start is not None and from_start <= _WIDEST_END and ready < Part.LAST:
                return self._take_end(stmt, start, Part.FIRST, from_start)
            if from_end is not None:
                return self._take_end(stmt, start, Part.LAST, from_end)
        if not all(op.pure or op in (ops.LOAD, ops.IF) for op in stmt.ops) or any(
            x.type.is_pointer for x in stmt.results
        ):
            return None
        uses: list[tuple[Stmt, Access | None]] = [(load, None) for load in stmt.walk() if load.op is ops.LOAD]
        if not self._agree(uses):
            return None
        self._note(uses)
        return max(ready, Part.FIRST)

    def _take_end(self, stmt: Stmt, start: Access, part: Part, place: int) -> Part | None:
        if not self._agree([(stmt, start)]):
            return None
        self._note([(stmt, start)])
        line = self._line(start)
        (line.first if part is Part.FIRST else line.last).append(place)
        return part

    def _start(self, stmt: Stmt) -> Access | None:
        """What names its line, if it is of dense floats and is known ahead of the run."""
        pointer, subscripts, strides = stmt.access
        if not subscripts or strides[-1] is not ONE or not pointer.type.pointee.is_float:
            return None
        return None if any(self._ready.get(value) for value in _start_of(stmt).args) else _start_of(stmt)

    def _line(self, start: Access) -> Line:
        return self.lines.setdefault(start, Line(start))

    def _note(self, uses: list[tuple[Stmt, Access | None]]) -> None:
        for stmt, start in uses:
            self.irregular += [stmt] * (start is None)
            for root in self.aliases.roots(stmt.args[0]):
                self._uses[root][stmt.op, stmt.args[0], start] = stmt, start

    def _agree(self, uses: list[tuple[Stmt, Access | None]]) -> bool:
        """Whether all that may touch an element which is written is on one line, or else only adds to it."""
        for stmt, start in uses:
            earlier = (use for root in self.aliases.roots(stmt.args[0]) for use in self._uses[root].values())
            for other, other_start in (*earlier, *uses):
                if not (stmt.op.writes or other.op.writes) or not self.aliases.may_alias(stmt.args[0], other.args[0]):
                    continue
                if start and other_start:
                    if start != other_start and not never_equal(start, other_start):
                        return False
                elif start or other_start or not stmt.op is other.op is ops.ACCUMULATE:
                    return False
        return True


def is_sweep(stmt: Stmt) -> bool:
    """A plain loop whose time goes on moving elements."""
    return (
        stmt.op is ops.FOR
        and stmt.is_plain
        and not any(value.type.is_pointer for inner in stmt.walk() for value in inner.results)
        and all(
            inner.op.cost < ops.EXP.cost if inner.op.pure else inner.op in _ELEMENTWISE and inner.is_plain
            for inner in stmt.body.stmts
        )
    )


def _is_recurrence(places: dict[Stmt, int]) -> bool:
    """Whether a loop's iterations meet on a line, other than in sums."""
    staggered = ((a, b) for a, b in combinations(places, 2) if places[a] != places[b])
    return any(not commute(a, b) and _start_of(a) == _start_of(b) for a, b in staggered)


def _start_of(stmt: Stmt) -> Access:
    return stmt.access._replace(subscripts=stmt.access.subscripts[:-1])
