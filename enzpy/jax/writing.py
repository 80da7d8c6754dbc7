"""Writes the part of an XLA handler that is a program's own: where its parameters come from, and its messages."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from enzpy.jax.messages import Piece, literal

_NO_MEMORY = [literal("MemoryError: out of memory")]


class Source(NamedTuple):
    """Where the handler finds one or more slots of the native entry."""

    kind: str  # an operand's "data", a "copy" of it or its "shape"; an "attribute"; or the last operand's "words"
    position: int  # of the operand, the attribute or the first word
    slots: int = 1
    itemsize: int = 8


class Result(NamedTuple):
    request: int
    ndim: int
    zeroed_itemsize: int  # 0 unless the code expects zeros


def write_handler(
    sources: Sequence[Source],
    operands: int,
    results: Sequence[Result],
    messages: Sequence[Sequence[Piece]],
    for_python: Sequence[int],
    minor_version: int,
) -> str:
    """`for_python` has the requests that only Python can answer, which go to the import `ask_python`."""
    return "\n".join(
        [
            _shared(),
            f"@minor_version = private constant i32 {minor_version}",
            *_run(sources, operands, len(messages)),
            *_answer(results, for_python),
            *_tables([*messages, _NO_MEMORY]),
        ]
    )


@cache
def _shared() -> str:
    return Path(__file__).with_name("handler.ll").read_text(encoding="utf-8")


def _run(sources: Sequence[Source], operands: int, no_memory: int) -> list[str]:
    lines = ["define internal i32 @run(ptr %frame, ptr %call) nounwind {"]
    lines.append(f"%slots = alloca [{sum(source.slots for source in sources) + 1} x i64]")
    offset = 0
    for k, (kind, index, slots, itemsize) in enumerate(sources):
        lines.append(f"%slot.{k} = getelementptr i64, ptr %slots, i64 {offset}")
        offset += slots
        if kind != "attribute":
            lines.append(
                f"%buffer.{k} = call ptr @operand(ptr %call, i64 {operands - 1 if kind == 'words' else index})"
            )
        if kind == "copy":
            lines += [
                f"%data.{k} = call ptr @private_copy(ptr %frame, ptr %buffer.{k}, i64 {itemsize})",
                f"%refused.{k} = icmp eq ptr %data.{k}, null",
                f"br i1 %refused.{k}, label %no_memory, label %copied.{k}",
                f"copied.{k}:",
            ]
        elif kind in ("data", "words"):
            lines.append(f"%data.{k} = call ptr @data_of(ptr %buffer.{k})")
        if kind in ("data", "copy"):
            lines.append(f"store ptr %data.{k}, ptr %slot.{k}")
            continue
        origin = {
            "shape": f"call ptr @shape_of(ptr %buffer.{k})",
            "attribute": f"call ptr @attribute(ptr %call, i64 {index})",
            "words": f"getelementptr i64, ptr %data.{k}, i64 {index}",
        }[kind]
        lines.append(f"%from.{k} = {origin}")
        lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr %slot.{k}, ptr %from.{k}, i64 {slots * itemsize}, i1 false)"
        )
    return [
        *lines,
        "%entry = load ptr, ptr @entry",
        "%status = call i32 %entry(ptr %frame, ptr %slots)",
        "ret i32 %status",
        "no_memory:",
        f"%failed = call i32 @fail(ptr %frame, i64 {no_memory}, ptr %slots, i64 0)",
        "ret i32 %failed",
        "}",
    ]


def _answer(results: Sequence[Result], for_python: Sequence[int]) -> list[str]:
    """It stands in for `enzpy_call_python`."""
    cases = [f"i64 {result.request}, label %result.{k}" for k, result in enumerate(results)]
    cases += [f"i64 {request}, label %python" for request in for_python]
    lines = [
        "define i32 @answer(ptr %frame, i64 %request, ptr %slots, i64 %size) nounwind {",
        f"switch i64 %request, label %failed [{'  '.join(cases)}]",
    ]
    for k, (_, ndim, zeroed) in enumerate(results):
        lines += [
            f"result.{k}:",
            f"%fits.{k} = call i1 @lend_result(ptr %frame, i64 {k}, ptr %slots, i64 {ndim}, i64 {zeroed})",
            f"br i1 %fits.{k}, label %answered, label %failed",
        ]
    if for_python:
        lines += [
            "python:",
            "%raised = call i32 @ask_python(i64 %request, ptr %slots, i64 %size)",
            "%returned = icmp eq i32 %raised, 0",
            "br i1 %returned, label %answered, label %worded",
            "worded:",
            "%worded.status = call i32 @fail(ptr %frame, i64 %request, ptr %slots, i64 8)",
            "ret i32 %worded.status",
        ]
    return [
        *lines,
        "answered:",
        "ret i32 0",
        "failed:",
        "%status = call i32 @fail(ptr %frame, i64 %request, ptr %slots, i64 %size)",
        "ret i32 %status",
        "}",
        "declare i32 @ask_python(i64, ptr, i64)",
    ]


def _tables(messages: Sequence[Sequence[Piece]]) -> list[str]:
    formats: dict[str, str] = {}
    lines = []
    for k, pieces in enumerate(messages):
        rows = [
            f"%Piece {{ ptr {formats.setdefault(text, f'@format.{len(formats)}')}, i32 {kind}, i32 {slot} }}"
            for text, kind, slot in pieces
        ]
        rows.append("%Piece zeroinitializer")
        lines.append(f"@message.{k} = private constant [{len(rows)} x %Piece] [{', '.join(rows)}]")
    for text, name in formats.items():
        data = text.encode(errors="backslashreplace") + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        lines.append(f'{name} = private constant [{len(data)} x i8] c"{escaped}"')
    index = ", ".join(f"ptr @message.{k}" for k in range(len(messages)))
    return [*lines, f"@messages = private constant [{len(messages)} x ptr] [{index}]"]
