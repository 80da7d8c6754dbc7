"""Lists what the registry holds. `python -m enzpy.library.catalogue docs/supported.md` writes that into the manual."""

from __future__ import annotations

import functools
import inspect
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from enzpy.compiler.frontend.values.registry import ATTRIBUTES, FUNCTIONS, Intrinsic, usage

MARKER = "<!-- The rest of this page is written by `python -m enzpy.library.catalogue docs/supported.md`. -->"
_SECTIONS = {
    "builtins": "Built-in functions",
    "list": "Methods of lists",
    "tuple": "Methods of tuples",
    "dict": "Methods of dicts",
    "str": "Methods of strings",
    "numpy": "`numpy`",
    "ndarray": "Attributes and methods of arrays",
}
_TYPES = ("list", "tuple", "dict", "str", "ndarray")
_SHARED = 4  # functions are listed together if at least this many have the same parameters


class Entry(NamedTuple):
    name: str
    parameters: str | None  # None for an attribute
    module: str


def _module_of(implementation: Any) -> str:
    handler = implementation.handler if isinstance(implementation, Intrinsic) else implementation
    return inspect.getmodule(handler.func if isinstance(handler, functools.partial) else handler).__name__  # type: ignore[union-attr]


def entries() -> list[Entry]:
    """What users can write. enzpy's own functions are described elsewhere."""
    found = [
        Entry(name, usage(f, bound=name.partition(".")[0] in _TYPES), _module_of(f)) for name, f in FUNCTIONS.items()
    ]
    found += [Entry(name, None, _module_of(getter)) for name, getter in ATTRIBUTES.items()]
    hidden = ("enzpy", "numba", "Mode")
    return sorted(
        (
            entry
            for entry in found
            if "__" not in entry.name and not entry.name.startswith(hidden) and not entry.name.endswith(".getitem")
        ),
        key=lambda entry: entry.name,
    )


def _section_of(name: str) -> str:
    package, *inner = name.split(".")
    return f"{package}.{inner[0]}" if package == "scipy" or inner[0] == "linalg" else package


def _table(section: str, members: list[Entry]) -> list[str]:
    by_parameters = defaultdict(list)
    for entry in members:
        by_parameters[entry.parameters].append(f"`{entry.name.removeprefix(f'{section}.')}`")
    rows = []
    for parameters, names in by_parameters.items():
        shown = "an attribute" if parameters is None else f"`({parameters})`"
        rows += [(", ".join(names), shown)] if len(names) >= _SHARED else [(name, shown) for name in names]
    return ["| name | parameters |", "| --- | --- |", *(f"| {names} | {shown} |" for names, shown in sorted(rows))]


def page(existing: str) -> str:
    """The page, with the part after the marker written anew."""
    sections = defaultdict(list)
    for entry in entries():
        sections[_section_of(entry.name)].append(entry)
    lines = [existing.partition(MARKER)[0] + MARKER]
    for section in [*(s for s in _SECTIONS if s in sections), *sorted(sections.keys() - _SECTIONS.keys())]:
        lines += ["", f"### {_SECTIONS.get(section, f'`{section}`')}", "", *_table(section, sections[section])]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    _path = Path(sys.argv[1])
    _path.write_text(page(_path.read_text(encoding="utf-8")), encoding="utf-8")
