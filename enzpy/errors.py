"""Source locations, and the error that points at one."""

from __future__ import annotations

from typing import NamedTuple


class Span(NamedTuple):
    """A piece of source text, and the chain of calls that reached it."""

    filename: str
    line: int
    column: int
    end_column: int
    text: str
    function: str
    caller: Span | None = None
    # The input that holds the enclosing live function, and this line's distance from that function's first.
    # Cached code locates its errors by these, since its file may have moved. None inside enzpy's own library.
    anchor: tuple[int, int] | None = None

    def chain(self) -> list[Span]:
        spans, span = [self], self.caller
        while span is not None:
            spans.append(span)
            span = span.caller
        return spans

    def in_user_code(self) -> list[Span]:
        return [span for span in self.chain() if span.anchor is not None] or [self]


class CompileError(Exception):
    """The function uses something that enzpy cannot compile or differentiate."""

    def __init__(self, problem: str, at: Span | None = None, remedy: str | None = None) -> None:
        super().__init__(problem, at, remedy)
        self._problem, self._at, self._remedy = problem, at, remedy

    def _locate(self, at: Span | None) -> None:
        """Give a place to an error that was raised by code that knew none."""
        self._at = self._at or at
        self.args = (self._problem, self._at, self._remedy)

    def __str__(self) -> str:
        lines = [self._problem]
        if self._at is not None:
            span, *callers = self._at.in_user_code()
            lines = [f"{span.filename}:{span.line}:{span.column + 1}: {self._problem}"]
            if text := span.text.strip():
                indent = len(span.text) - len(span.text.lstrip())
                carets = "^" * max(1, min(span.end_column, indent + len(text)) - span.column)
                lines += [f"    {text}", "    " + " " * (span.column - indent) + carets]
            lines.append(f"  in `{span.function}`")
            lines += [f"  called from `{caller.function}` at {caller.filename}:{caller.line}" for caller in callers]
        if self._remedy:
            lines.append(f"  help: {self._remedy}")
        return "\n".join(lines)
