"""Copies a stretch of each lane's row into interleaved scratch memory, a square at a time."""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.backend.cpu.vector.vectors import Vectors
from enzpy.compiler.backend.text import memory_type, suffix
from enzpy.compiler.ir.types import INT, Type


def copy_rows(
    v: Vectors, element: Type, side: int, source: tuple[str, str], length: str, scratch: str, tag: str
) -> None:
    """`source` is an address and each lane's offset from it. The first lane must be on. `tag` is the scratch's."""
    code, stored, square = v.code, memory_type(element), memory_type(element, side)
    base, offsets = source
    offsets = v.where(v.mask, INT, offsets, v.broadcast(INT, v.lane(INT, offsets, 0)))
    rows = [code.let(f"getelementptr {stored}, ptr {base}, i64 {v.lane(INT, offsets, k)}") for k in range(v.width)]
    head, done = code.new_label("transpose"), code.new_label("transposed")
    code.fork(code.let(f"icmp slt i64 0, {length}"), head, done)
    before, column, following = code.label, code.name("column"), code.name()
    code.begin(head)
    code.do(f"{column} = phi i64 [ 0, %{before} ], [ {following}, %{head} ]")
    mask = code.call(f"<{side} x i1>", f"llvm.get.active.lane.mask.v{side}i1.i64", ("i64", column), ("i64", length))
    for start in range(0, v.width, side):
        parts = []
        for row in rows[start : start + side]:
            address = ("ptr", f"align {element.size} " + code.let(f"getelementptr {stored}, ptr {row}, i64 {column}"))
            name = f"llvm.masked.load.{suffix(element, side)}.p0"
            parts.append(code.call(square, name, address, (f"<{side} x i1>", mask), (square, "zeroinitializer")))
        for k, part in enumerate(_transposed(v, square, parts)):
            place = code.let(
                f"getelementptr [{v.width} x {stored}], ptr {scratch}, i64 {column}, i64 {k * v.width + start}"
            )
            code.do(f"store {square} {part}, ptr {place}, align {element.size}{tag}")
    code.do(f"{following} = add nuw nsw i64 {column}, {side}")
    code.fork(code.let(f"icmp slt i64 {following}, {length}"), head, done, finished_loop=True)
    code.begin(done)


def _transposed(v: Vectors, type_: str, rows: Sequence[str]) -> list[str]:
    """By swapping the off-diagonal blocks of each size in turn."""
    side, result, block = len(rows), list(rows), 1
    while block < side:
        for upper in (k for k in range(side) if not k & block):
            pair = result[upper], result[upper + block]
            result[upper] = v.shuffle(type_, *pair, (side + k - block if k & block else k for k in range(side)))
            result[upper + block] = v.shuffle(type_, *pair, (side + k if k & block else k + block for k in range(side)))
        block *= 2
    return result
