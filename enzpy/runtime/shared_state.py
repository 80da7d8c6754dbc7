"""Refuses an external that shares changing state with compiled code.

Compiled code reads Python's variables once, writes them back when it returns, and keeps array elements in registers. So
neither side would see what the other changed.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from enzpy.compiler.job import manifest
from enzpy.compiler.job.description import Interface
from enzpy.rules.custom import External
from enzpy.runtime.checksums import checksum
from enzpy.runtime.packing import shares_memory
from enzpy.runtime.reach import Reach, is_installed, names_in

Place = tuple[str, str, Any, Any]  # a label, an access, an owner and a key
_SMALL = 2**14  # bytes; a larger array is compared once for each call of the program, not of the external
_ACCESSES = ("attr", "get", "item", "cell", "class attr")
_NUMBERS = (int, float, str, np.generic)
_PLAIN = frozenset({int, float, bool, str, np.float64, np.float32, np.int64})
_WHOLE_DICT = ("items", "keys", "values")
_PASS_IT = "pass the value to the external as an argument"
_RETURN_IT = "have the external return the new value"


class SharedState:
    """What both one external and the program can get at."""

    def __init__(
        self,
        interface: Interface,
        found: Sequence[Any],
        external: External,
        args: Sequence[Any],
        assigned: Sequence[Place],
    ) -> None:
        """`assigned` is what the program has set by the time of the call."""
        self.external, self.originals = external, set(map(id, found))
        self.places: list[Place] = []
        self.small: list[tuple[str, Any]] = []  # arrays, lists and dicts
        self.large: list[tuple[str, Any]] = []
        self.stale: list[str] = []  # what the program changes
        if not (_is_stateless(external.__wrapped__) and _PLAIN.issuperset(map(type, args))):
            self._intersect(
                interface, found, assigned, partial(Reach, [external.__wrapped__, *args], is_installed, self.originals)
            )

    def _intersect(
        self, interface: Interface, found: Sequence[Any], assigned: Sequence[Place], search: Callable[..., Reach]
    ) -> None:
        reach, labels, unread = search(), interface.labels, _unread_steps(interface, found)
        for k, ((access, parent, key, kind), x, label) in enumerate(zip(interface.steps, found, labels, strict=True)):
            if k in unread:
                continue
            is_entry = access == "item" and type(found[parent]) is dict and reach.holds(found[parent])
            if (
                access in _ACCESSES
                and kind[0] not in ("module", "known")
                and (is_entry or reach.includes(found[parent], key))
            ):
                self.places.append((label, access, found[parent], key))
            if kind[0] in ("list", "dict", "numbers") and reach.holds(x):
                (self.large if 8 * len(x) > _SMALL else self.small).append((label, x))
        for parameter in (p for p in interface.parameters if p.ndim is not None and p.used):
            x, label = found[parameter.step], labels[parameter.step]
            if parameter.written and _touches(reach, x):
                self.stale += [label] * _touches(search(for_elements=True), x)
            elif isinstance(x, np.ndarray) and _touches(reach, x):
                (self.large if x.nbytes > _SMALL else self.small).append((label, x))
        for label, access, owner, key in assigned:
            whole = access in ("cell", "contents")
            if reach.holds(owner) if whole else reach.includes(owner, key):
                self.stale.append(label if whole else key)

    def identity(self) -> tuple[int, ...]:
        return (*(id(place[2]) for place in self.places), *(id(x) for _, x in (*self.small, *self.large)))

    def stale_error(self) -> ValueError:
        problem = f"{self.external!r} uses `{self.stale[0]}`, which compiled code changes, and may see an old value"
        return ValueError(f"{problem}; {_PASS_IT}")

    def _changed(self, label: str) -> ValueError:
        return ValueError(
            f"{self.external!r} changed `{label}`, which compiled code reads and would not see change; {_RETURN_IT}"
        )

    def observe(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """What `find_change` needs, from before a call of the external. It is empty if nothing can change."""
        if not (self.places or self.small) and _PLAIN.issuperset(map(type, args)):
            return ()
        values = [manifest.follow(*place[1:]) for place in self.places]
        return values, [_summary(x) for _, x in self.small], _copies_in(args, self.originals)

    def find_change(self, before: tuple[Any, ...]) -> ValueError | None:
        values, contents, copies = before
        for (label, access, owner, key), old in zip(self.places, values, strict=True):
            if not _is_same(_follow(access, owner, key), old):
                return self._changed(label)
        for (label, x), old in zip(self.small, contents, strict=True):
            if not _is_unchanged(x, old, _summary):
                return self._changed(label)
        for x, old in copies:
            if not _is_unchanged(x, old):
                what = "an array" if isinstance(x, np.ndarray) else f"a `{type(x).__name__}`"
                return ValueError(
                    f"{self.external!r} changed {what} that it was given; have it return a new one instead"
                )
        return None

    def observe_large(self) -> list[Any]:
        return [_summary(x) for _, x in self.large]

    def find_large_change(self, before: Sequence[Any]) -> ValueError | None:
        pairs = zip(self.large, before, strict=True)
        return next((self._changed(label) for (label, x), old in pairs if not _is_unchanged(x, old, _summary)), None)


def _unread_steps(interface: Interface, found: Sequence[Any]) -> set[int]:
    """A dict is compiled with all its entries, though some may be there only for an external, as a count of calls."""
    numbers = {p.step: p.used for p in interface.parameters if p.ndim is None}
    unread = {step for step, used in numbers.items() if not used}
    if not any(step.kind[0] == "dict" for step in interface.steps):
        return unread
    words = {x for x in found if type(x) is str}
    words = words.union(*(names_in(x.__code__)[1] for x in found if type(x) is FunctionType))
    aliased = {step.kind[1] for step in interface.steps if step.kind[0] == "same"}
    for k, (access, parent, key, _) in enumerate(interface.steps) if words.isdisjoint(_WHOLE_DICT) else ():
        is_entry = access == "item" and interface.steps[parent].kind[0] == "dict"
        if k not in numbers and k not in aliased and (parent in unread or (is_entry and key not in words)):
            unread.add(k)
    return unread


def _touches(reach: Reach, x: Any) -> bool:
    return reach.holds(x) or (isinstance(x, np.ndarray) and any(shares_memory(x, y) for y in reach.arrays))


def _is_stateless(function: Any) -> bool:
    return type(function) is np.ufunc or (
        type(function) is BuiltinFunctionType and type(function.__self__) is ModuleType
    )


def _follow(access: str, owner: Any, key: Any) -> Any:
    try:
        return manifest.follow(access, owner, key)
    except LookupError as error:
        return error


def _is_same(new: Any, old: Any) -> bool:
    return new is old or (type(new) is type(old) and isinstance(new, _NUMBERS) and bool(new == old))


def _contents(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return x.tobytes()
    parts = x if isinstance(x, list | tuple | dict) else vars(x)
    return [*parts, *parts.values()] if isinstance(parts, dict) else list(parts)


def _summary(x: Any) -> Any:
    """A dict's values are watched one by one."""
    if not isinstance(x, np.ndarray):
        return list(x)
    return checksum(x) if x.nbytes > _SMALL else x.tobytes()


def _is_unchanged(x: Any, old: Any, observe: Callable[[Any], Any] = _contents) -> bool:
    new = observe(x)
    return len(new) == len(old) and all(map(_is_same, new, old)) if isinstance(new, list) else bool(new == old)


def _copies_in(values: Sequence[Any], originals: Collection[int]) -> list[tuple[Any, Any]]:
    """The arrays and objects that were made for the external, each with its contents. A change to one would be lost."""
    found: list[tuple[Any, Any]] = []
    for x in values:
        if isinstance(x, _NUMBERS) or id(x) in originals or callable(x):
            continue
        if isinstance(x, np.ndarray):
            found.append((x, x.tobytes()))
        elif isinstance(x, list | tuple | dict) or hasattr(x, "__dict__"):
            contents = _contents(x)
            found += [(x, contents), *_copies_in(contents, originals)]
    return found
