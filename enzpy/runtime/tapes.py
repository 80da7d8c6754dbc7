"""What split mode keeps between its two passes."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.description import Interface
from enzpy.runtime.arrays import assign, checked_shadow
from enzpy.runtime.checksums import checksum
from enzpy.runtime.packing import shares_memory
from enzpy.runtime.support.holding import Holding
from enzpy.structures import is_array

Resume = Callable[[Sequence[Any], Sequence[float]], Any]


class Tape:
    """The values that the reverse pass needs. It can be used once."""

    __slots__ = ("_checksums", "_held", "_interface", "_nbytes", "_owner")

    def __init__(
        self,
        interface: Interface,
        handle: int,
        found: Sequence[Any],
        values: Sequence[Any],
        resume: Resume,
        elsewhere: int = 0,
    ) -> None:
        holding = Holding(handle)
        self._interface, self._nbytes = interface, holding.nbytes + elsewhere
        self._owner: object = None  # the forward pass that made it
        self._checksums: Sequence[tuple[int, Hashable]] = ()  # by step
        # In a list, so that only one thread can take it. The code has the addresses of the arrays among `values`.
        self._held = [(holding, found, values, resume)]

    @property
    def nbytes(self) -> int:
        """The memory that the forward pass set aside."""
        return self._nbytes

    def __repr__(self) -> str:
        return f"<tape of {self._interface.name}: {f'{self._nbytes} bytes' if self._held else 'used'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tape cannot be copied or pickled")


def takes_seed(interface: Interface) -> bool:
    return any(isinstance(source, int) for source in interface.late_seeds)


def objects_of(tape: Tape) -> Sequence[Any]:
    """The object at each step of the call that made a tape, which is still unused."""
    return tape._held[0][1]


def watch_untaped(tape: Tape) -> None:
    """Have the second pass check the promise of `modified_between`. A list needs none: the code has a copy."""
    found = objects_of(tape)
    tape._checksums = [(k, checksum(found[k])) for k in tape._interface.untaped if is_array(found[k])]


def _require_unchanged(tape: Tape, found: Sequence[Any]) -> None:
    for step, before in tape._checksums:
        if checksum(found[step]) != before:
            raise ValueError(
                f"`{tape._interface.labels[step]}` was changed after the forward pass, but is not on the tape; "
                "make `modified_between` true for it"
            )


def run_reverse(tape: Tape, shadows: Sequence[Sequence[Any]] | None, seed: Sequence[float]) -> Any:
    """The second pass. The shadows need not be those that the first was given; None means those, untouched."""
    interface = tape._interface
    try:
        _, found, values, _ = tape._held[0]
        _require_unchanged(tape, found)
        found = found if shadows is None else _with_shadows(interface, found, shadows)
        moved = _moved_shadows(interface, found, values)  # also those that the first pass was given a copy of
        holding, _, _, resume = tape._held.pop()
    except IndexError:
        raise ValueError("this tape has been used; run the forward pass again for another") from None
    seeds = [seed[s] if isinstance(s, int) else 0.0 if s is None else found[s[0]] for s in interface.late_seeds]
    # The code works in the memory that the first pass saw, so other shadows take that over for the while.
    borrowed = [(buffer, buffer.copy(), np.array(given)) for buffer, given in moved]
    for buffer, _, incoming in borrowed:
        buffer[...] = incoming
    try:
        return resume(found, seeds)
    finally:
        for buffer, saved, outgoing in borrowed:
            outgoing[...], buffer[...] = buffer, saved
        for (_, given), (_, _, outgoing) in zip(moved, borrowed, strict=True):
            assign(given, outgoing)
        del holding


def _with_shadows(interface: Interface, before: Sequence[Any], shadows: Sequence[Sequence[Any]]) -> list[Any]:
    """The object at each step, with the shadows as they are now."""
    found, renewed = list(before), set()
    for k, (access, parent, key, kind) in enumerate(interface.steps):
        if access == "root" and key[1] >= 0:
            found[k] = shadows[key[0]][key[1]]
        elif parent in renewed:
            found[k] = manifest.follow(access, found[parent], key)
        else:
            continue
        renewed.add(k)
        if kind[0] == "same":
            fits = found[k] is found[kind[1]]
        else:
            is_number = kind[0] in ("float", "int", "scalar") and isinstance(found[k], numbers.Real)
            fits = is_number or classification.matches(kind, found[k])
        if not fits:
            raise TypeError(f"{interface.labels[k]} has not the structure that it had in the forward pass")
    return found


def _moved_shadows(interface: Interface, found: Sequence[Any], values: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each array that the code will write, with the shadow that has been given in its place."""
    moved, arrays = [], []
    for parameter, buffer in zip(interface.parameters, values, strict=True):
        if parameter.shadow_of is not None and parameter.written:
            given, label = found[parameter.step], interface.labels[parameter.step]
            if given is not buffer or not buffer.flags.writeable:
                moved.append((buffer, given))
                given = checked_shadow(given, buffer, label, written=True)
            arrays.append((label, given))
    primals = [
        (interface.labels[parameter.step], value)
        for parameter, value in zip(interface.parameters, values, strict=True)
        if moved and parameter.ndim is not None and parameter.shadow_of is None
    ]
    pairs = (*itertools.combinations(arrays, 2), *itertools.product(arrays, primals)) if moved else ()
    for (label, array), (other_label, other) in pairs:
        if shares_memory(array, other):
            raise ValueError(f"{label} and {other_label} share memory; a shadow needs memory of its own")
    return moved
