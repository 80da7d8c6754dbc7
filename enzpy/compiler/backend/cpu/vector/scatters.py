"""Additions by the lanes of a vector to addresses that they may share, which must be made one lane at a time.

They are queued, and made in a tight loop later. Made at once, each would hold up the loads of the next iterations
until its address, which may hang on a long computation, was known.
"""

from __future__ import annotations

from collections.abc import Mapping

from enzpy.compiler.backend.cpu.vector.vectors import Vectors, runs_in
from enzpy.compiler.backend.text import llvm_type
from enzpy.compiler.ir.types import INT, Type

_CAPACITY = 128  # rows, a multiple of any number of lanes


class Scatter:
    """One place in the code that adds to a row for each lane."""

    def __init__(self, v: Vectors, element: Type, places: list[int], tag: str, may_wait: bool) -> None:
        code, self.capacity = v.code, _CAPACITY if may_wait else v.width
        self.v, self.element, self.places, self.tag = v, element, places, tag
        self.used, self.addresses = (
            code.slot("i64", "queued", initial="0"),
            code.slot(f"[{self.capacity} x ptr]", "queue", 64),
        )
        self.runs = [
            (first, length, code.slot(f"[{self.capacity * length} x {llvm_type(element)}]", "queue", 64))
            for first, length in runs_in(places)
        ]

    def add(self, base: str, offsets: str, terms: Mapping[int, str]) -> None:
        v, code = self.v, self.v.code
        # In sorted indices all lanes often name one row, and each would have to wait for the last one's store.
        first_offset = v.lane(INT, offsets, 0)
        apart, together, done = map(code.new_label, ("apart", "together", "added"))
        code.fork(v.all_equal(offsets, first_offset), together, apart)
        code.begin(together)
        self.add_totals(code.let(f"getelementptr {llvm_type(self.element)}, ptr {base}, i64 {first_offset}"), terms)
        code.jump(done)
        code.begin(apart)
        used = self.enqueue(v.row_addresses(base, offsets, self.element, self.places), terms)
        full = code.new_label("full")
        code.fork(code.let(f"icmp eq i64 {used}, {self.capacity}"), full, done)
        code.begin(full)
        self.drain()
        code.jump(done)
        code.begin(done)

    def add_totals(self, row: str, terms: Mapping[int, str]) -> None:
        v, code, element = self.v, self.v.code, llvm_type(self.element)
        for first, length, _ in self.runs:
            part = "poison"
            for k in range(length):
                total = v.total(self.element, v.or_nothing(self.element, terms[first + k]))
                part = code.let(f"insertelement {llvm_type(self.element, length)} {part}, {element} {total}, i64 {k}")
            self.add_run(row, first, length, part)

    def enqueue(self, addresses: str, terms: Mapping[int, str]) -> str:
        v, code = self.v, self.v.code
        used = code.let(f"load i64, ptr {self.used}")
        code.do(f"store <{v.width} x ptr> {addresses}, ptr {self.entry(self.addresses, 'ptr', used)}, align 8")
        for first, length, queue in self.runs:
            columns = v.concatenated(self.element, [terms[first + k] for k in range(length)], v.width)
            whole = llvm_type(self.element, length * v.width)
            rows = v.shuffle(whole, columns, "poison", (k * v.width + i for i in range(v.width) for k in range(length)))
            code.do(f"store {whole} {rows}, ptr {self.entry(queue, llvm_type(self.element, length), used)}, align 8")
        used = code.let(f"add i64 {used}, {v.width}")
        code.do(f"store i64 {used}, ptr {self.used}")
        return used

    def drain(self) -> None:
        code = self.v.code
        used, head, done = code.let(f"load i64, ptr {self.used}"), code.new_label("drain"), code.new_label("drained")
        code.fork(code.let(f"icmp ne i64 {used}, 0"), head, done)
        before, position, following = code.label, code.name(), code.name()
        code.begin(head)
        code.do(f"{position} = phi i64 [ 0, %{before} ], [ {following}, %{head} ]")
        row = code.let(f"load ptr, ptr {self.entry(self.addresses, 'ptr', position)}")
        for first, length, queue in self.runs:
            type_ = llvm_type(self.element, length)
            self.add_run(row, first, length, code.let(f"load {type_}, ptr {self.entry(queue, type_, position)}"))
        code.do(f"{following} = add nuw nsw i64 {position}, 1")
        code.fork(code.let(f"icmp ult i64 {following}, {used}"), head, done, finished_loop=True)
        code.begin(done)
        code.do(f"store i64 0, ptr {self.used}")

    def entry(self, queue: str, type_: str, position: str) -> str:
        return self.v.code.let(f"getelementptr {type_}, ptr {queue}, i64 {position}")

    def add_run(self, row: str, first: int, length: int, part: str) -> None:
        code, type_ = self.v.code, llvm_type(self.element, length)
        where = f"ptr {code.at(row, first * self.element.size)}, align {self.element.size}{self.tag}"
        old = code.let(f"load {type_}, {where}")
        code.do(f"store {type_} {code.let(f'fadd {type_} {old}, {part}')}, {where}")
