"""Loads of several neighbours, such as x, y and z, from a row for each lane. They are transposed in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.backend.cpu.vector.vectors import Vectors, runs_in
from enzpy.compiler.backend.text import memory_type
from enzpy.compiler.ir.types import INT, Type


class Gather:
    def __init__(self, v: Vectors, element: Type, places: Sequence[int], tag: str) -> None:
        self.v, self.code, self.element, self.places, self.tag = v, v.code, element, places, tag
        self.span = range(min(places), max(places) + 1)

    def load(self, base: str, offsets: str, row_step: str | None) -> list[str]:
        """A vector for each place. `row_step` is how far apart the lanes' rows are, if that is the same for all."""
        v, code = self.v, self.code
        first = v.lane(INT, offsets, 0)
        row = code.let(f"getelementptr {memory_type(self.element)}, ptr {base}, i64 {first}")
        if row_step is None:  # sorted indices often name one row for all lanes
            return self.either(
                v.all_equal(offsets, first), lambda: self.one_row(row), lambda: self.each_row(base, offsets)
            )
        if v.mask is not None:
            return self.each_row(base, offsets)
        adjoining = code.let(f"icmp eq i64 {row_step}, {len(self.span)}")
        return self.either(adjoining, lambda: self.adjoining_rows(row), lambda: self.each_row(base, offsets))

    def either(self, condition: str, *ways: Callable[[], list[str]]) -> list[str]:
        code, arrivals = self.code, []
        *labels, done = map(code.new_label, ("regular", "scattered", "gathered"))
        code.fork(condition, labels[0], labels[1])
        for label, way in zip(labels, ways, strict=True):
            code.begin(label)
            arrivals.append((way(), code.label))
            code.jump(done)
        code.begin(done)
        return self.v.join([memory_type(self.element, self.v.width)] * len(self.places), arrivals)

    def read(self, row: str, place: int, length: int) -> str:
        address, type_ = self.code.at(row, place * self.element.size), memory_type(self.element, length)
        return self.code.let(f"load {type_}, ptr {address}, align {self.element.size}{self.tag}")

    def column(self, rows: str, length: int, k: int) -> str:
        total = length * self.v.width
        return self.v.shuffle(memory_type(self.element, total), rows, "poison", range(k, total, length))

    def one_row(self, row: str) -> list[str]:
        single = memory_type(self.element, 1)
        return [self.v.shuffle(single, self.read(row, place, 1), "poison", [0] * self.v.width) for place in self.places]

    def adjoining_rows(self, row: str) -> list[str]:
        rows = self.read(row, self.span.start, len(self.span) * self.v.width)
        return [self.column(rows, len(self.span), place - self.span.start) for place in self.places]

    def each_row(self, base: str, offsets: str) -> list[str]:
        v, code, pointers = self.v, self.code, f"<{self.v.width} x ptr>"
        # Through memory, since a load is cheaper than moving a lane out of a vector register.
        spilled = code.slot(pointers, "addresses", 64)
        addresses = v.row_addresses(base, offsets, self.element, self.span)
        code.do(f"store volatile {pointers} {addresses}, ptr {spilled}, align 64")
        starts = [code.let(f"load volatile ptr, ptr {code.at(spilled, 8 * lane)}") for lane in range(v.width)]
        columns: dict[int, str] = {}
        for first, length in runs_in(self.span):
            rows = v.concatenated(self.element, [self.read(start, first, length) for start in starts], length)
            columns |= {first + k: self.column(rows, length, k) for k in range(length)}
        return [columns[place] for place in self.places]
