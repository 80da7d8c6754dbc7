"""How `enzpy.bridge` describes an operation to the compiler. All of it is plain data, and part of the job."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from enzpy.activities import Val

PUSHFORWARD, PULLBACK = "pushforward", "pullback"
# How an operation reaches its log: Python has begun it; a last result is its ticket; or the ticket is an operand.
CALLERS_LOG, KEEP_LOG, FETCH_LOG = "caller's", "keep", "fetch"


@dataclasses.dataclass(frozen=True)
class Operand:
    """Stands where a framework's array was among the arguments."""

    position: Val


class Sweep(NamedTuple):
    """A derivative of an operation. It takes that operation's operands and then the seeds, in which it is linear."""

    direction: str
    operands: int
    inputs: tuple[int, ...]  # the operands that vary
    outputs: tuple[int, ...]  # the results that matter

    @property
    def seeded(self) -> tuple[int, ...]:
        return self.inputs if self.direction == PUSHFORWARD else self.outputs


class Place(NamedTuple):
    """Where an operand lies, in elements, among others of the same argument that it overlaps."""

    operand: int
    group: int
    offset: int
    strides: tuple[int, ...] | None  # None if it is contiguous
    repeats: bool  # whether its own elements overlap


class Form(NamedTuple):
    """The job takes the function's arguments, with an `Operand` for each array, and then the operands."""

    arguments: int
    keywords: tuple[str, ...]  # the names of the last arguments
    weak: tuple[bool, ...]  # for each operand of the function: whether it stands for a Python number
    captures: bool  # whether the function's closure holds operands
    narrow: bool  # whether results have at most 32 bits
    sweeps: tuple[tuple[str, int, tuple[int, ...], tuple[int, ...]], ...] = ()  # innermost first
    log: str | None = None
    higher_order: bool = False  # whether it is part of a higher derivative, however few its sweeps
    places: tuple[tuple[Any, ...], ...] = ()  # each has the fields of a `Place`
    state: str = ""  # names the copies of captured arrays whose changes, being lost, must not matter to a next call
