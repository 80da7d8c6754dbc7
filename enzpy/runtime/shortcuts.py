"""Writes the function that checks and runs one form of call in straight-line code.

A shortcut takes `(key, f, args)`, where `key` stands for everything else about the call. It returns the result, or
MISS without having changed anything. It is a faster `manifest.replay` and `Program.run`, and never accepts more.
"""

from __future__ import annotations

import itertools
import types
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from enzpy.activities import Annotation, BatchDuplicated, Duplicated
from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.identities import MISSING
from enzpy.compiler.job.manifest import Step
from enzpy.rules.custom import RULES
from enzpy.runtime.program import Program
from enzpy.runtime.recipes import RecipeWriter
from enzpy.runtime.requests import serve
from enzpy.runtime.snippets import Snippet, packed

MISS: Any = NotImplemented
Shortcut = Callable[[Any, Any, tuple[Any, ...]], Any]
# An object's class alone decides these kinds.
_FOLLOWED = ("class attr", "rules", "unit axes", "extent", "descending", "sharing", "tuple class")
_BY_CLASS = ("float", "int", "bool", "scalar", "object", "method", "cell", "range", "slice", "partial", "external")
_IMMUTABLE = ("constant", "known", "module", "class")


def write_shortcut(
    program: Program, found: Sequence[Any], key: Any, given: Sequence[Any], skipped: int, any_layout: bool
) -> Shortcut:
    """`given` is `f` and `args`, of which the first `skipped` are not arguments of the job but must be the same."""
    writer = _Writer(program, found, any_layout)
    writer.check_form(key, given, skipped)
    for k, step in enumerate(program.interface.steps):
        writer.check_step(k, step)
    writer.check_distinct()
    snippet = writer.snippet
    body, snippet.lines = snippet.lines, []
    snippet.lines += ["try:", *(f" {line}" for line in body)]
    snippet.lines.append(f"except (AttributeError, LookupError, ValueError): return {snippet.name(MISS)}")
    writer.run()
    return snippet.define("key, f, args")


class _Writer:
    def __init__(self, program: Program, found: Sequence[Any], any_layout: bool) -> None:
        self.program, self.found, self.any_layout = program, found, any_layout
        self.snippet = Snippet()
        self.roots: dict[tuple[int, int], str] = {}

    def require(self, condition: str) -> None:
        self.snippet.lines.append(f"if not ({condition}): return {self.snippet.name(MISS)}")

    def check_form(self, key: Any, given: Sequence[Any], skipped: int) -> None:
        name, count = self.snippet.name, len(given) - 1
        self.require(f"(key is {name(key)} or key == {name(key)}) and len(args) == {count}")
        names = ["f", *(f"a{k}" for k in range(count))]
        self.snippet.lines.append(f"{packed(names[1:])} = args")
        for k in range(1, 1 + skipped):
            self.require(f"{names[k]} is {name(given[k])}")
        for position, k in enumerate((0, *range(1 + skipped, len(given)))):
            x, source = given[k], names[k]
            if not isinstance(x, Annotation):
                self.roots[position, -1] = source  # its kind's test refuses an annotation
                continue
            self.require(f"type({source}) is {name(type(x))}")
            self.roots[position, -1] = f"{source}.value"
            if isinstance(x, Duplicated):
                self.roots[position, 0] = f"{source}.shadow"
            elif isinstance(x, BatchDuplicated):
                self.require(f"len({source}.shadows) == {len(x.shadows)}")
                self.roots.update({(position, lane): f"{source}.shadows[{lane}]" for lane in range(len(x.shadows))})

    def check_step(self, k: int, step: Step) -> None:
        if step.kind[0] == "missing" and step.access in ("get", "rules"):
            parent = f"x{step.parent}"
            absent = f"id({parent}) not in {self.snippet.name(RULES)}"
            self.require(absent if step.access == "rules" else f"{self.snippet.name(step.key)} not in {parent}")
            return
        self.snippet.lines.append(f"x{k} = {self.source(k, step)}")
        if test := self.test(f"x{k}", step.kind, self.found[k]):
            self.require(test)

    def source(self, k: int, step: Step) -> str:
        snippet, (access, parent, key, kind) = self.snippet, step
        if access == "root":
            return self.roots[key]
        if access == "known":
            return snippet.name(self.found[k])
        if kind[0] == "missing" or access in _FOLLOWED:
            return snippet.call(manifest.follow, snippet.name(access), f"x{parent}", snippet.name(key))
        if access in ("attr", "cell"):
            return snippet.attribute(f"x{parent}", key if access == "attr" else "cell_contents")
        return f"x{parent}[{snippet.name(key)}]"

    def test(self, x: str, kind: classification.Kind, live: Any) -> str | None:
        name = self.snippet.name
        same_class, in_full = (
            f"type({x}) is {name(type(live))}",
            self.snippet.call(classification.matches, name(kind), x),
        )
        if kind[0] in ("any", "same"):
            return f"{x} is x{kind[1]}" if kind[0] == "same" else None
        if kind[0] == "apart":
            return " and ".join(f"{x} is not x{k}" for k in kind[1:])
        if live is None or live is MISSING:
            return f"{x} is {name(live)}"
        if kind[0] in _BY_CLASS:
            return same_class
        if kind[0] in _IMMUTABLE:
            return f"{x} is {name(live)} or {in_full}"
        if kind[0] == "function":
            return f"{same_class} and {x}.__code__ is {name(live.__code__)}"
        if kind[0] in ("tuple", "list"):
            entries = f" and (not {x}.__dict__ or {in_full})" * hasattr(live, "__dict__")
            return f"{same_class} and len({x}) == {kind[1]}{entries}"
        if kind[0] == "dict":
            classes = tuple(map(type, kind[1:]))  # 1.0 and True are equal to 1
            exact = f" and tuple(map(type, {x})) == {name(classes)}" * (int in classes)
            return f"{same_class} and tuple({x}) == {name(kind[1:])}{exact}"
        if kind[0] == "transformed":
            return f"{same_class} and ({x}._transform, {x}._options) == {name(kind[1:])}"
        if kind[0] == "array" and not self.program.interface.device and isinstance(live, np.ndarray):
            # The native entry tests the rest. A contiguous array deserves the faster code that is made for it.
            return None if kind[3] == "C" or self.any_layout else f"{same_class} and not {x}.flags.c_contiguous"
        if kind[0] == "array" and kind[3] == "C" and type(live).__module__ == "cupy":
            return (
                f"{same_class} and {x}.dtype == {name(live.dtype)} and {x}.ndim == {kind[2]} and {x}.flags.c_contiguous"
            )
        return in_full

    def check_distinct(self) -> None:
        groups = defaultdict(list)
        for k, step in enumerate(self.program.interface.steps):
            if step.kind[0] in manifest.MUTABLE_KINDS:
                groups[type(self.found[k])].append(f"x{k}")
        for names in groups.values():
            if len(names) > 3:
                self.require(f"len({{{', '.join(f'id({x})' for x in names)}}}) == {len(names)}")
            elif len(names) > 1:
                self.require(" and ".join(f"{x} is not {y}" for x, y in itertools.combinations(names, 2)))

    def objects(self) -> str:
        skipped = (step.kind[0] == "missing" for step in self.program.interface.steps)
        return packed(self.snippet.name(MISSING) if skip else f"x{k}" for k, skip in enumerate(skipped))

    def run(self) -> None:
        snippet, program, interface = self.snippet, self.program, self.program.interface
        if interface.device:
            snippet.lines.append(f"return {snippet.call(program.run_if_fit, self.objects())}")
            return
        values = [f"x{parameter.step}" for parameter in interface.parameters]
        plain = (request.purpose == "fail" and isinstance(request.details[0], str) for request in program.requests)
        if all(plain) and not program.pauses:
            # Failures need only the code of the functions, which the tests above have pinned.
            functions = {k: _CodeHolder(x.__code__) for k, x in enumerate(self.found) if type(x) is types.FunctionType}
            handler = snippet.name(program.handler(functions, {}))  # type: ignore[arg-type]
        else:
            snippet.lines.append(f"found = {self.objects()}; made = {{}}")
            handler = snippet.call(partial, snippet.name(serve), snippet.name(program.requests), "found", "made")
        snippet.lines.append(f"r = {snippet.call(program.entries[0], handler, *values)}")
        snippet.lines.append(f"if r is {snippet.name(MISS)}: return r")
        result = RecipeWriter(snippet, "x{}").finish(interface.outcomes[0])
        if program.pauses:
            result = snippet.call(program.paused, result, "r", "found", packed(values), "made")
        snippet.lines.append(f"return {result}")


class _CodeHolder:
    """Stands for a function without keeping alive what it captured."""

    def __init__(self, code: types.CodeType) -> None:
        self.__code__ = code
