"""A program's errors as formats for `snprintf`, so that a handler can word them without Python."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

MOST_SLOTS = 12  # that a frame keeps of a failure
_WORD, _DOUBLE, _FLOAT, _BOOL = range(4)
_SHOWN_AS = {"q": ("%lld", _WORD), "d": ("%.15g", _DOUBLE), "f": ("%.7g", _FLOAT), "?": ("%s", _BOOL)}


class Piece(NamedTuple):
    """`%Piece` in `handler.ll`."""

    format: str
    kind: int = _WORD
    slot: int = 0


def literal(text: str) -> Piece:
    return Piece(text.replace("%", "%%").replace("\0", " "))


def message_of(request: dict[str, Any], found: Sequence[Any]) -> list[Piece]:
    """What to report when a request of the program ends the call."""
    purpose, *details = request["what"]
    slots = re.findall(r"[qdf?]", request["args"])
    numbers = [["number", k] for k in range(len(slots))]
    if purpose == "fail":
        name, recipe = details[0], details[1] and ["text", details[1], numbers]
    elif purpose == "raise":
        name, recipe = details[1], details[0][1][0] if len(details[0][1]) == 1 else details[0]
    elif purpose == "array":
        name, recipe = "ValueError", ["text", "a result has the shape {}, unlike that declared", [["tuple", numbers]]]
    else:
        return [Piece("%s")]  # Python has worded it
    name = found[name].__name__ if isinstance(name, int) else name.rpartition(".")[2]
    pieces = [literal(name), *([literal(": "), *_pieces(recipe, slots)] if recipe else [])]
    for step, offset in request["where"]:
        code = found[step].__code__
        pieces.append(literal(f"\n  in `{code.co_name}` at {code.co_filename}:{code.co_firstlineno + offset}"))
    return pieces


def _pieces(recipe: Sequence[Any], slots: Sequence[str], spec: str = "") -> Iterator[Piece]:
    match recipe:
        case ["constant", value]:
            yield literal(str(value))
        case ["number", int(slot), *_] if slot < MOST_SLOTS:
            usual, kind = _SHOWN_AS[slots[slot]]
            is_like_c = kind in (_DOUBLE, _FLOAT) and re.fullmatch(r"\d{0,2}(\.\d{1,2})?[efg]", spec)
            yield Piece(f"%{spec}" if is_like_c else usual, kind, slot)
        case ["tuple", items]:
            for k, item in enumerate(items):
                yield from (literal(", " if k else "("), *_pieces(item, slots))
            yield literal({0: "()", 1: ",)"}.get(len(items), ")"))
        case ["text", template, details]:
            remaining = iter(details)
            for text, field, wanted, _ in string.Formatter().parse(template):
                yield literal(text)
                if field is not None:
                    yield from _pieces(
                        details[int(field)] if field.isdigit() else next(remaining, ()), slots, wanted or ""
                    )
        case _:
            yield literal("...")
