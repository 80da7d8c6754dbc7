"""What externals returned, for the runs that repeat a first one. `compiler/ir/logs.py` shows their use."""

from __future__ import annotations

import array
import itertools
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_ENTRY = 100  # roughly, the bytes that Python needs to hold an object


class Answer(NamedTuple):
    numbers: bytes
    arrays: Sequence[Any]  # among the numbers are their addresses


class Log:
    """The answers in each step, back to back, each after a tag that says which external gave it."""

    __slots__ = ("arrays", "data", "starts")

    def __init__(self) -> None:
        self.data, self.starts = bytearray(), array.array("q")
        self.arrays: dict[int, Sequence[Any]] = {}  # by position in the data

    @staticmethod
    def of_nothing() -> Log:
        """That of a run which called no external."""
        log = Log()
        log.starts.append(0)
        return log

    @property
    def nbytes(self) -> int:
        return 4 * _ENTRY + len(self.data) + sum(_ENTRY + x.nbytes for held in self.arrays.values() for x in held)


class Cursor:
    """One call's place in a log."""

    __slots__ = ("end", "log", "position", "replaying")

    def __init__(self, log: Log) -> None:
        self.log, self.replaying, self.position, self.end = log, False, 0, 0

    def begin(self, step: int) -> None:
        """The steps are first run in order."""
        starts, size = self.log.starts, len(self.log.data)
        self.replaying = step < len(starts)
        if self.replaying:
            self.position, self.end = starts[step], starts[step + 1] if step + 1 < len(starts) else size
        else:
            starts.append(size)

    def write(self, tag: bytes, answer: Answer) -> None:
        if answer.arrays:
            self.log.arrays[len(self.log.data)] = answer.arrays
        self.log.data += tag + answer.numbers

    def read(self, tag: bytes, size: int) -> Answer | None:
        """None if the first run did not call that external here."""
        start, data = self.position, self.log.data
        self.position += len(tag) + size
        if self.position > self.end or not data.startswith(tag, start):
            return None
        return Answer(bytes(data[start + len(tag) : self.position]), self.log.arrays.get(start, ()))


_CALLERS: ContextVar[Cursor | None] = ContextVar("log", default=None)


@contextmanager
def running_with(log: Log | None) -> Iterator[None]:
    """Around a run of a program whose function Python may run again. The first run writes the log."""
    cursor = None if log is None else Cursor(log)
    if cursor:
        cursor.begin(0)
    token = _CALLERS.set(cursor)
    try:
        yield
    finally:
        _CALLERS.reset(token)


def cursors_of(handles: Sequence[int], cursors: dict[Any, Any]) -> tuple[Cursor | None, list[Cursor]]:
    """The innermost of the logs that is being read, and those inside it, which are being written."""
    writing: list[Cursor] = []
    for handle in reversed(handles):
        if cursor := cursors[Log, handle] if handle else _CALLERS.get():
            if cursor.replaying:
                return cursor, writing
            writing.append(cursor)
    return None, writing


class Archive:
    """Logs by ticket, for a framework that passes on only numbers and does not say when it is done with them.

    So the oldest are dropped, sooner if they have been read.
    """

    def __init__(self, unread_bytes: int, read_bytes: int) -> None:
        self._limits, self._sizes = (unread_bytes, read_bytes), [0, 0]
        self._shelves: tuple[OrderedDict[int, Log], ...] = (OrderedDict(), OrderedDict())
        self._tickets, self._lock = itertools.count(), threading.Lock()

    def keep(self, log: Log) -> int:
        """A ticket fits in 32 bits. That of an empty log is 0."""
        if not log.data:
            return 0
        with self._lock:
            self._put(0, ticket := next(self._tickets) % (2**31 - 1) + 1, log)
        return ticket

    def fetch(self, ticket: int) -> Log | None:
        if not ticket:
            return Log.of_nothing()
        with self._lock:
            for k, shelf in enumerate(self._shelves):
                if (log := shelf.pop(ticket, None)) is not None:
                    self._sizes[k] -= log.nbytes
                    self._put(1, ticket, log)
                    return log
        return None

    def _put(self, k: int, ticket: int, log: Log) -> None:
        shelf = self._shelves[k]
        shelf[ticket] = log
        self._sizes[k] += log.nbytes
        while self._sizes[k] > self._limits[k] and len(shelf) > 1:
            self._sizes[k] -= shelf.popitem(last=False)[1].nbytes


ARCHIVE = Archive(unread_bytes=2**30, read_bytes=2**26)
