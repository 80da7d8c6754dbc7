"""The source with its findings, as text and as HTML."""

from __future__ import annotations

import html
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from enzpy.compiler.driver import Compilation
from enzpy.compiler.explanation import findings, loops
from enzpy.compiler.explanation.findings import KINDS, Finding
from enzpy.compiler.job.description import Arguments, Job
from enzpy.compiler.source import recover

_COLOURS = {"active": "#2b7bba", "taped": "#d1603d", "recomputed": "#3a9a5b", "loop": "#8a6bbe", "atomic": "#c2428a"}


class Line(NamedTuple):
    number: int
    text: str
    active: bool
    notes: list[tuple[str, str]]  # the kind of each, and its words


class Listing(NamedTuple):
    title: str
    lines: list[Line]


class Explanation:
    """What `explain` returns. Print it, or let a notebook show it."""

    def __init__(self, job: Job, arguments: Arguments, fix_globals: bool) -> None:
        found: list[Finding] = []
        compilation = Compilation(job, arguments, fix_globals, lambda *seen: found.extend(findings.of_region(*seen)))
        found += loops.of_code(compilation)
        self._listings = _listings(found, compilation.objects)
        self._heading = f"{compilation.interface.name}, {job.mode or 'with no mode'}: {_summary(found)}"

    def __repr__(self) -> str:
        text = [self._heading, "* marks a line that is active: derivatives pass through it."]
        for title, lines in self._listings:
            width = len(str(lines[-1].number))
            text += ["", title]
            for number, source, active, notes in lines:
                text.append(f"{number:>{width}} {'*' if active else ' '} {source}".rstrip())
                indent = " " * (width + 3 + len(source) - len(source.lstrip()))
                text += [f"{indent}  ^ {kind}: {words}" for kind, words in notes]
        return "\n".join(text)

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{html.escape(self._heading)}</b></p>"]
        for title, lines in self._listings:
            caption = f'<caption style="caption-side: top; text-align: left">{html.escape(title)}</caption>'
            parts.append(f"<table>{caption}{''.join(map(_row, lines))}</table>")
        return "\n".join(parts)


def _row(line: Line) -> str:
    notes = [("active", "")] * line.active + line.notes
    cells = (
        f'<span style="opacity: 0.6">{line.number}</span>',
        f'<code style="white-space: pre; background: none">{html.escape(line.text)}</code>',
        "<br>".join(f'<b style="color: {_COLOURS[kind]}">{kind}</b> {html.escape(words)}' for kind, words in notes),
    )
    style = "text-align: left; vertical-align: top; padding: 0 0.6em"
    return "<tr>" + "".join(f'<td style="{style}">{cell}</td>' for cell in cells) + "</tr>"


def _summary(found: Iterable[Finding]) -> str:
    taped = {(finding.span.filename, finding.span.line) for finding in found if finding.kind == "taped"}
    if not taped:
        return "no line needs a tape"
    return "1 line needs a tape" if len(taped) == 1 else f"{len(taped)} lines need a tape"


def _listings(found: Sequence[Finding], objects: Sequence[Any]) -> list[Listing]:
    """One for the function itself, and one for each helper of which something is to be said."""
    functions = dict.fromkeys([next((x for x in objects if isinstance(x, types.FunctionType)), None)])
    by_line: dict[tuple[types.CodeType, int], list[Finding]] = {}
    for finding in found:
        for place in reversed(finding.span.in_user_code()):
            assert place.anchor is not None
            functions[function := objects[place.anchor[0]]] = None
            if place is finding.span or finding.kind == "active":  # a call is as active as what it calls
                by_line.setdefault((function.__code__, place.line), []).append(finding)
    listings = []
    for code, function in {f.__code__: f for f in functions if f is not None}.items():
        source = recover(code, function.__globals__)
        numbers = range(source.tree.lineno, (source.tree.end_lineno or source.tree.lineno) + 1)
        lines = [_line(n, source.lines.get(n, ""), by_line.get((code, n), ())) for n in numbers]
        listings.append(Listing(f"{code.co_qualname}, in {source.filename}", lines))
    return listings


def _line(number: int, text: str, found: Sequence[Finding]) -> Line:
    notes = []
    for kind in KINDS[1:]:
        details = list(dict.fromkeys(f.detail for f in sorted(found, key=lambda f: f.span.column) if f.kind == kind))
        notes += [(kind, ", ".join(details))] if details and kind == "recomputed" else [(kind, x) for x in details]
    return Line(number, text.rstrip(), any(finding.kind == "active" for finding in found), notes)
