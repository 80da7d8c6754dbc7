"""Compiled code that has been loaded, and the general way to call it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from enzpy.compiler.job.description import ENTRIES, NATIVE_ENTRY, Interface, Job
from enzpy.runtime import loader
from enzpy.runtime.arrays import Fitted, OverlapError
from enzpy.runtime.recipes import RecipeWriter
from enzpy.runtime.requests import Made, Request, serve
from enzpy.runtime.snippets import Snippet
from enzpy.runtime.tapes import Tape


class Program:
    def __init__(self, job: Job, interface: Interface, binary: bytes) -> None:
        self.job, self.interface, self.nbytes = job, interface, len(binary)
        self.pauses = len(interface.outcomes) == 2
        arrays = {parameter.dtype for parameter in interface.parameters if parameter.ndim is not None}
        imports = {"enzpy_ndarray": id(np.ndarray), **{f"enzpy_dtype_{name}": id(np.dtype(name)) for name in arrays}}
        names = ENTRIES[: len(interface.outcomes)]
        library = loader.load(binary, names, imports)
        self.entries = [library.builtin(name) for name in names]
        self.binary, self._imports = binary if job.native_entry else b"", imports  # kept for `link_native`

    def link_native(self, replacements: Mapping[str, int]) -> loader.Library:
        """Another copy of the code, for its native entry, with some of the support library's functions replaced."""
        return loader.load(self.binary, [NATIVE_ENTRY], {**self._imports, **replacements})

    @cached_property
    def requests(self) -> list[Request]:
        return [Request(self.interface, **request) for request in self.interface.requests]

    @cached_property
    def calls_python(self) -> bool:
        """Whether the function itself does: by an external, a `print` or a warning."""
        return any(request["what"][0] in ("external", "print", "warn") for request in self.interface.requests)

    @cached_property
    def finishers(self) -> list[Callable[..., Any]]:
        """For each entry, what turns its numbers into the result."""
        finishers = []
        for outcome in self.interface.outcomes:
            snippet = Snippet()
            snippet.lines.append(f"return {RecipeWriter(snippet, 'found[{}]', 'arrays[{}]').finish(outcome)}")
            finishers.append(snippet.define("r, found, arrays, made"))
        return finishers

    def fit(self, found: Sequence[Any]) -> Fitted:
        return Fitted(self.interface, found, self.job.overlap == "any")

    def run(self, fitted: Fitted) -> Any:
        found, made = fitted.found, Made()
        try:
            numbers = self.entries[0](self.handler(found, made), *fitted.values, True)
        finally:
            fitted.write_back()
        assert numbers is not NotImplemented, "the arrays were made to fit"
        result = self.finishers[0](numbers, found, fitted.by_step(), made)
        return self.paused(result, numbers, found, fitted.values, made) if self.pauses else result

    def run_if_fit(self, found: Sequence[Any]) -> Any:
        """The result, or NotImplemented if the arrays overlap and so need other code."""
        try:
            fitted = self.fit(found)
        except OverlapError:
            return NotImplemented
        return self.run(fitted)

    def handler(self, found: Sequence[Any], made: Made) -> Callable[[int, bytes], Any]:
        return partial(serve, self.requests, found, made)

    def paused(
        self, result: Any, numbers: tuple[Any, ...], found: Sequence[Any], values: Sequence[Any], made: Made
    ) -> tuple[Any, ...]:
        """What the first pass of split mode returns."""
        record, handle = numbers[-2:]

        def resume(found: Sequence[Any], seeds: Sequence[float]) -> Any:
            numbers = self.entries[1](self.handler(found, made), record, *seeds)
            return self.finishers[1](numbers, found, found, made)

        return (Tape(self.interface, handle, found, values, resume), *result)
