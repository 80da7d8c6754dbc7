"""Runs a call that no shortcut has accepted, and leaves a shortcut for the next one like it."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from enzpy.activities import Annotation
from enzpy.runtime import variants
from enzpy.runtime.arrays import Fitted, OverlapError
from enzpy.runtime.calls import Call
from enzpy.runtime.program import Program
from enzpy.runtime.shortcuts import Shortcut, write_shortcut

_MOST_SHORTCUTS = 24  # each one that misses costs time
_MOST_SHARED_SITES = 2048  # each keeps a function's code alive


class Form(NamedTuple):
    """A call as a shortcut will see it."""

    key: Any
    given: Sequence[Any]  # the function and the arguments, with their annotations
    skipped: int = 0  # how many of the first arguments are not the function's


class Site:
    """The shortcuts that are tried, in order, for calls of one function in one way."""

    def __init__(self, any_layout: bool = False) -> None:
        self.shortcuts: tuple[Shortcut, ...] = ()
        self.programs: weakref.WeakKeyDictionary[Shortcut, Program] = weakref.WeakKeyDictionary()
        self._any_layout = any_layout
        self._written: dict[tuple[Any, ...], Shortcut] = {}
        _SITES.add(self)

    def clear(self) -> None:
        self.shortcuts, self._written = (), {}

    def run(self, call: Call, form: Form, ready: tuple[Program, list[Any]] | None = None, exact: bool = False) -> Any:
        """`ready` is a program that is known to be right, with its objects. If `exact`, no other may be used."""
        program, found = ready or variants.obtain(call.job, call.arguments)
        require_result(call, program)
        program, fitted = (program, program.fit(found)) if exact else fit(call, program, found)
        self.remember(program, fitted, form)
        return program.run(fitted)

    def remember(self, program: Program, fitted: Fitted, form: Form) -> None:
        """Leave a shortcut, unless the arrays needed more care than one gives."""
        if program.job.overlap == "any" or fitted.originals:
            return
        found = fitted.found
        spelling = [type(x) if isinstance(x, Annotation) else None for x in form.given]
        pinned = [id(getattr(x, "__code__", None)) if callable(x) else type(x) for x in found]
        identity: tuple[Any, ...] = (program, form.key, *form.given[1 : 1 + form.skipped], *spelling, *pinned)
        if identity not in self._written:
            shortcut = write_shortcut(program, found, *form, self._any_layout)
            self.programs[shortcut] = program
            self._written = dict(list(self._written.items())[1 - _MOST_SHORTCUTS :]) | {identity: shortcut}
            self.shortcuts = tuple(reversed(self._written.values()))


SHARED_SITES: dict[Hashable, Site] = {}  # A key may hold the id of a dead object, since a shortcut checks everything.


def site_for(key: Hashable) -> Site:
    if key not in SHARED_SITES and len(SHARED_SITES) >= _MOST_SHARED_SITES:
        SHARED_SITES.clear()
    return SHARED_SITES.get(key) or SHARED_SITES.setdefault(key, Site())


def require_result(call: Call, program: Program) -> None:
    if call.needs_result and program.interface.returns_nothing:
        raise TypeError(f"`{program.interface.name}` returns None, so its return activity is `Const`, not `Active`")


def fit(call: Call, program: Program, found: list[Any]) -> tuple[Program, Fitted]:
    """Where arrays overlap, this goes on to code that assumes less."""
    while True:
        try:
            return program, program.fit(found)
        except OverlapError as error:
            overlap, joined = program.job.overlap, program.job.joined
            if not set(error.to_join) <= set(joined):
                joined = tuple(sorted({*joined, *error.to_join}))
            elif error.identical and overlap == "none":
                overlap = "identical"
            elif error.among_primals and not program.interface.differentiates:
                overlap = "any"
            else:
                raise ValueError(*error.args) from None
        program, found = variants.obtain(replace(call.job, overlap=overlap, joined=joined), call.arguments)


_SITES: weakref.WeakSet[Site] = weakref.WeakSet()


def _forget() -> None:
    for site in list(_SITES):
        site.clear()


def _forget_evicted(programs: Set[Program]) -> None:
    """A function that is still alive has its site, and so its programs."""
    for key, site in SHARED_SITES.copy().items():
        if not programs.isdisjoint(map(site.programs.get, site.shortcuts)):
            SHARED_SITES.pop(key, None)


variants.on_clear.append(_forget)
variants.on_eviction.append(_forget_evicted)
