"""Small Python functions that are written for one compiled program, so that calling it interprets nothing."""

from __future__ import annotations

import keyword
from collections.abc import Callable
from typing import Any

from enzpy.runtime.big_stack import with_a_large_stack


class Snippet:
    """The body of a function. Objects reach it by name, so no text of a user's is ever run."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._namespace: dict[str, Any] = {}
        self._names: dict[int, str] = {}

    def name(self, x: Any) -> str:
        if id(x) not in self._names:
            self._names[id(x)] = name = f"k{len(self._names)}"
            self._namespace[name] = x
        return self._names[id(x)]

    def call(self, function: Callable[..., Any], *args: str) -> str:
        return f"{self.name(function)}({', '.join(args)})"

    def attribute(self, owner: str, name: str) -> str:
        plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return f"{owner}.{name}" if plain else f"getattr({owner}, {self.name(name)})"

    def define(self, parameters: str) -> Callable[..., Any]:
        text = f"def call({parameters}):\n" + "".join(f" {line}\n" for line in self.lines)
        exec(with_a_large_stack(lambda: compile(text, "<enzpy>", "exec")), self._namespace)
        function: Callable[..., Any] = self._namespace.pop("call")
        return function


def packed(items: Any) -> str:
    """A tuple of the expressions."""
    return f"({''.join(f'{item}, ' for item in items)})"
