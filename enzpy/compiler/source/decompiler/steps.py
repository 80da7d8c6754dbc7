"""A function as a graph of instructions, in which an unconditional jump is just an edge."""

import heapq
import sys
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Unsupported(Exception):
    """The bytecode is outside what can be decompiled. The message completes "its bytecode ..."."""

    def __init__(self, reason: str = "has a form that cannot be rebuilt") -> None:
        super().__init__(reason)


class Variable(NamedTuple):
    name: str
    scope: Literal["local", "free", "global"]


class Constant:
    """A constant that differs from equal values of another type or sign, such as 0, 0.0 and -0.0."""

    def __init__(self, value: object) -> None:
        self.value = value
        self._spelling = frozenset(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._spelling == other._spelling

    def __hash__(self) -> int:
        return hash(self._spelling)


@dataclass(eq=False)
class Step:
    """One instruction.

    `BRANCH` goes on to `[if true, if false]`; its `arg` is the outcome on which the tested value stays on the
    stack, or `None`. `FOR_ITER` goes on to `[body, exhausted]`.
    """

    op: str
    arg: Any = None
    successors: list["Step"] = field(default_factory=list, repr=False)
    offset: int = 0
    place: Hashable = None  # Shared by the copies that CPython made of one instruction.
    depth: int = sys.maxsize  # Of the stack as its instruction begins, where that is known.

    @property
    def next(self) -> "Step":
        return self.successors[0]

    def matches(self, op: str, arg: object) -> bool:
        return self.op == op and self.arg == arg

    def become(self, op: str, arg: object, successors: list["Step"]) -> None:
        self.op, self.arg, self.successors = op, arg, list(successors)

    def become_copy_of(self, other: "Step") -> None:
        self.become(other.op, other.arg, other.successors)
        self.offset, self.place, self.depth = other.offset, other.place, other.depth

    @property
    def loads_none_to_return(self) -> bool:
        return self.matches("LOAD_CONST", Constant(None)) and self.next.op == "RETURN_VALUE"


def reachable(entry: Step) -> list[Step]:
    """List the steps in reverse postorder: only the edge that closes a loop points backwards."""
    finished, seen, trail = [], {entry}, [(entry, iter(entry.successors))]
    while trail:
        step, untried = trail[-1]
        successor = next((each for each in untried if each not in seen), None)
        if successor is None:
            finished.append(step)
            trail.pop()
        else:
            seen.add(successor)
            trail.append((successor, iter(successor.successors)))
    return finished[::-1]


def source_order(entry: Step) -> dict[Step, int]:
    """Number the steps as the bytecode lays them out, but each after all that lead to it from outside its loop."""
    rank = {step: index for index, step in enumerate(reachable(entry))}
    forward = {step: [each for each in step.successors if rank[each] > rank[step]] for step in rank}
    awaited = Counter(each for successors in forward.values() for each in successors)
    order: dict[Step, int] = {}
    ready = [(entry.offset, 0, entry)]
    while ready:
        step = heapq.heappop(ready)[-1]
        order[step] = len(order)
        for each in forward[step]:
            awaited[each] -= 1
            if not awaited[each]:
                heapq.heappush(ready, (each.offset, rank[each], each))
    return order
