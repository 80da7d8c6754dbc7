"""Everything that compiled code took from Python, as a list of steps from the arguments to each object.

A step says how an object is reached and what *kind* of thing it was. Code may be reused, in this process or
another, exactly when following the steps again finds the same kinds. Floats and arrays are kinds without values, so
they become arguments of the code and a new value does not recompile.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, NamedTuple

from enzpy.compiler.job.classification import Kind, matches
from enzpy.compiler.job.identities import MISSING, resolve
from enzpy.rules.custom import RULES
from enzpy.structures import is_filled, other_attributes, tuple_class


class Step(NamedTuple):
    access: str  # "root", or one that `follow` knows
    parent: int
    key: Any  # for a root: (position, member of the batch), where member -1 is the primal
    kind: Kind


# While this is set, steps lead where they did at an earlier time. Its keys are `(access, id(parent), key)`.
REMEMBERED: ContextVar[Mapping[tuple[str, int, Any], Any] | None] = ContextVar("remembered", default=None)


def follow(access: str, parent: Any, key: Any) -> Any:
    """One step from an object. What is not there is MISSING."""
    if (remembered := REMEMBERED.get()) and (access, id(parent), key) in remembered:
        return remembered[access, id(parent), key]
    if access == "attr":
        return getattr(parent, key, MISSING)
    if access == "get":
        return parent.get(key, MISSING)
    if access == "cell":
        return parent.cell_contents if is_filled(parent) else MISSING
    if access == "class attr":
        return next((vars(cls)[key] for cls in parent.__mro__ if key in vars(cls)), MISSING)
    if access == "unit axes":
        return "".join("1" if size == 1 else "n" for size in getattr(parent, "shape", ()))
    if access == "descending":
        return is_descending(parent)
    if access == "sharing":
        return " ".join(name for name, shares in other_attributes(parent).items() if shares)
    if access == "extent":
        return parent.shape[key] if key < len(getattr(parent, "shape", ())) else None
    if access == "tuple class":
        return tuple_class(type(parent))
    if access == "known":
        return resolve(key)
    return RULES.get(id(parent), MISSING) if access == "rules" else parent[key]


Test = Callable[[Kind, Any], bool]


def matching(
    steps: Sequence[Step], values: Sequence[Any], shadows: Sequence[Sequence[Any]], test: Test | None = None
) -> list[Any]:
    """The object at each step, as far as they are of their kinds."""
    found: list[Any] = []
    test = test or matches
    for access, parent, key, kind in steps:
        if access == "root":
            x = values[key[0]] if key[1] < 0 else shadows[key[0]][key[1]]
        else:
            x = follow(access, found[parent] if parent >= 0 else None, key)
        if kind[0] == "apart":
            if any(x is found[k] for k in kind[1:]):
                break
        elif not (x is found[kind[1]] if kind[0] == "same" else test(kind, x)):
            break
        found.append(x)
    return found


def replay(
    steps: Sequence[Step], values: Sequence[Any], shadows: Sequence[Sequence[Any]], test: Test | None = None
) -> list[Any] | None:
    """The object at each step, or None if one is not of its kind."""
    found = matching(steps, values, shadows, test)
    if len(found) < len(steps):
        return None
    mutable = [id(x) for x, step in zip(found, steps, strict=True) if step.kind[0] in MUTABLE_KINDS]
    return found if len(set(mutable)) == len(mutable) else None


# Two of these that were distinct must be distinct again.
MUTABLE_KINDS = ("list", "dict", "object", "cell", "function", "class")


def is_descending(x: Any) -> bool:
    """Whether it is an array in C order, but for gaps and directions."""
    if not isinstance(getattr(x, "strides", None), tuple):
        return False
    axes = [(abs(stride), extent) for stride, extent in zip(x.strides, x.shape, strict=True) if extent != 1]
    return all(outer > inner * (extent - 1) > 0 for (outer, _), (inner, extent) in pairwise(axes))
