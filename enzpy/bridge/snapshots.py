"""What a call read from Python, kept for its derivatives: a framework asks for those when it has long returned."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.description import Interface
from enzpy.runtime.packing import faithful_copy

_GROWABLE = ("list", "dict", "function")  # kinds that an object can leave while it stays the same object


class Snapshot:
    def __init__(self, interface: Interface, found: Sequence[Any], arguments: int) -> None:
        """It leaves out what the job takes after its first `arguments`."""
        self._interface = interface
        self._found = [
            None if step.access == "root" and step.key[0] > arguments else x
            for step, x in zip(interface.steps, found, strict=True)
        ]
        self._copies: dict[int, Any] = {}  # by the identity of the original
        self._written: set[int] = set()
        for parameter in interface.parameters:
            x = self._found[parameter.step]
            if parameter.ndim is not None and _can_change(x):
                self._copies[id(x)] = faithful_copy(x)
                self._written |= {id(x)} if parameter.written else set()

    def originals(self) -> tuple[Interface, Sequence[Any]]:
        """The first call's manifest, and the very objects that it led to."""
        return self._interface, self._found

    def as_it_was(self, argument: Any) -> Any:
        return self._copies.get(id(argument), argument)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Within this, the compiler and the cache find globals, cells, attributes and arrays as they were."""
        copies = {key: faithful_copy(x) if key in self._written else x for key, x in self._copies.items()}
        remembered = {}
        for (access, parent, key, kind), x, label in zip(
            self._interface.steps, self._found, self._interface.labels, strict=True
        ):
            if kind[0] in _GROWABLE and not classification.matches(kind, x):
                raise RuntimeError(
                    f"`{label}` was changed between a call of `{self._interface.name}` and its derivative"
                )
            if parent >= 0:
                remembered[access, id(self._found[parent]), key] = copies.get(id(x), x)
        token = manifest.REMEMBERED.set(remembered)
        try:
            yield
        finally:
            manifest.REMEMBERED.reset(token)


def _can_change(x: Any) -> bool:
    if not isinstance(x, np.ndarray):
        return x is not None and not isinstance(x, tuple)
    # A read-only view changes with its base, if anything but the view and this call refers to that.
    shares_base = isinstance(x.base, np.ndarray) and sys.getrefcount(x.base) > 2
    return x.flags.writeable or (shares_base and _can_change(x.base))
