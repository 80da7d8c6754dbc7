"""Choose where a function's syntax tree comes from, and remember the answer."""

import inspect
import types
import weakref
from typing import Any

from .matching import find_in_text
from .model import Source, SourceUnavailable
from .texts import candidate_texts

# By identity, because code objects from different files can be equal.
_recovered: dict[int, Source] = {}


def recover(code: types.CodeType, namespace: dict[str, Any]) -> Source:
    """Return the source of the function whose code is `code` and whose globals are `namespace`."""
    source = _recovered.get(id(code))
    if source is None:
        source = _recovered[id(code)] = _recover(code, namespace)
        weakref.finalize(code, _recovered.pop, id(code), None)
    return source


def _recover(code: types.CodeType, namespace: dict[str, Any]) -> Source:
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise SourceUnavailable(f"`{code.co_name}` is an `async` function; write it with a plain `def`")
    for text in candidate_texts(code, namespace):
        if source := find_in_text(text, code, namespace):
            return source
    from . import decompiler  # Most programs never need it.

    try:
        return decompiler.decompile(code)
    except decompiler.Unsupported as reason:
        raise SourceUnavailable(
            f"no text in {code.co_filename} matches `{code.co_name}`, and its bytecode {reason}; "
            "put the function in a file and import it, or reload its module if the file has changed"
        ) from reason
