"""What compiled kernels and the runtime that launches them agree on.

A kernel's parameters are those of `Variant.workspaces`, after the launch's operands, and then four more: the status
record, the launch's serial number, and an arena with its size.
The number is negative if no earlier launch can have failed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

# The status record of a call, by byte: the serial number of the launch that failed (i32), what it asks the runtime to
# raise (i32) with the details of that, and how much of the arena has been claimed.
FAILED_LAUNCH, FAILURE, DETAILS, CLAIMED, STATUS_BYTES = 0, 4, 8, 104, 112
MOST_DETAILS = (CLAIMED - DETAILS) // 8
ARENA_FULL = -1  # in place of a request's number

# Kernels take a contiguous array to start at a multiple of this. A call with one that does not gets other code.
# They also take every array to have a first element, so an empty one is given the address of other memory.
ARRAY_ALIGNMENT = 16


class Workspace(NamedTuple):
    """Global memory of `unit` bytes times the `factors`, which are positions among the launch's operands."""

    unit: int
    factors: list[int]
    lasting: bool  # if not, there is that much for each block that is really launched


class Variant(NamedTuple):
    """A kernel, compiled for devices that allow a block `shared_bytes`."""

    symbol: str
    shared_bytes: int
    workspaces: list[Workspace]
    strides_over_blocks: bool  # fewer blocks may be launched than were asked for
    uses_arena: bool
    arena_lasts: bool
    may_fail: bool


class Kernel(NamedTuple):
    """One launch in a program. Its first operand is the number of blocks."""

    name: str
    threads: int
    declared_shared_bytes: int
    types: str  # a letter of `struct` for each operand
    updated: list[int] | None  # the operands that point to what a second run would change again; None if unknown
    doubt: int | None  # the operand without which no check can fail
    variants: list[Variant]  # the one that wants most shared memory comes first

    @staticmethod
    def from_json(data: list[Any]) -> Kernel:
        variants = [Variant(*variant) for variant in data[-1]]
        variants = [v._replace(workspaces=[Workspace(*workspace) for workspace in v.workspaces]) for v in variants]
        return Kernel(*data)._replace(variants=variants)
