"""The places where a function's text may be. Any of them can be stale or belong to another function."""

import itertools
import linecache
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any


def candidate_texts(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    """Yield each text that may hold the definition of `code`, once."""
    seen = {""}
    for text in itertools.chain(_cached_texts(code, namespace), _command_line_texts(code)):
        if text not in seen:
            seen.add(text)
            yield text


def _cached_texts(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[str]:
    yield _file_text(code.co_filename, namespace)
    linecache.checkcache(code.co_filename)  # The module may have been edited and reloaded.
    yield _file_text(code.co_filename, namespace)
    if typed_at_prompt := getattr(linecache, "_getlines_from_code", None):  # Since Python 3.13.3.
        yield "".join(typed_at_prompt(code))


def _file_text(filename: str, namespace: dict[str, Any]) -> str:
    try:
        return "".join(linecache.getlines(filename, namespace))
    except (ImportError, OSError, ValueError):  # Raised by the module's loader.
        return ""


def _command_line_texts(code: types.CodeType) -> Iterator[str]:
    if code.co_filename != "<string>":
        return
    for argument, following in itertools.pairwise([*sys.orig_argv, ""]):
        if argument.startswith("-") and not argument.startswith("--") and "c" in argument:
            command = argument.partition("c")[2] or following
            yield command
            yield textwrap.dedent(command)  # As Python 3.14 runs it.
