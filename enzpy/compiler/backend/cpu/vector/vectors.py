"""The vectors of one loop whose iterations run in lanes, and the instructions that work across them.

Note [Idle lanes]
A lane that is off still computes. What it reads must not be stale memory: an old pointer or integer is a denormal
float, and one of those in any lane makes a product a hundred times slower on Intel's cores.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from enzpy.compiler.analysis.lanes import Lanes
from enzpy.compiler.backend.cpu.vector.scalar import ScalarLowering
from enzpy.compiler.backend.text import literal_text, llvm_type, memory_type, suffix
from enzpy.compiler.ir.nodes import Const, Value
from enzpy.compiler.ir.types import BOOL, INT, Type


class Vectors:
    def __init__(self, scalar: ScalarLowering, lanes: Lanes, width: int) -> None:
        self.scalar, self.code, self.lanes, self.width = scalar, scalar.code, lanes, width
        self.names = scalar.names  # uniform values, and the first lane of each integer that has a step
        self.vectors: dict[Value, str] = {}
        self.mask: str | None = None  # the lanes that are on; None for all
        self.divergent = False  # whether a lane that is off may be on again later in this iteration

    def type(self, element: Type) -> str:
        return llvm_type(element, self.width)

    def vector(self, value: Value) -> str:
        if value in self.vectors:
            return self.vectors[value]
        if step := self.lanes.steps.get(value):
            return self.code.let(f"add {self.type(INT)} {self.splat(value)}, {self.ramp(step)}")
        return self.splat(value)

    def splat(self, value: Value) -> str:
        if isinstance(value, Const):
            return f"splat ({llvm_type(value.type)} {literal_text(value)})"
        return self.broadcast(value.type, self.names[value])

    def broadcast(self, element: Type, scalar: str) -> str:
        type_ = self.type(element)
        first = self.code.let(f"insertelement {type_} poison, {llvm_type(element)} {scalar}, i64 0")
        return self.code.let(f"shufflevector {type_} {first}, {type_} poison, <{self.width} x i32> zeroinitializer")

    def ramp(self, step: int) -> str:
        return f"<{', '.join(f'i64 {(lane * step + 2**63) % 2**64 - 2**63}' for lane in range(self.width))}>"

    def shuffle(self, type_: str, first: str, second: str, picks: Iterable[int | None]) -> str:
        """A pick of None is any value."""
        indices = [f"i32 {'poison' if pick is None else pick}" for pick in picks]
        return self.code.let(
            f"shufflevector {type_} {first}, {type_} {second}, <{len(indices)} x i32> <{', '.join(indices)}>"
        )

    def lane(self, element: Type, vector: str, lane: int | str) -> str:
        return self.code.let(f"extractelement {self.type(element)} {vector}, i64 {lane}")

    def reduce(self, how: str, element: Type, vector: str) -> str:
        name = f"llvm.vector.reduce.{how}.{suffix(element, self.width)}"
        return self.code.call(llvm_type(element), name, (self.type(element), vector))

    def total(self, element: Type, vector: str) -> str:
        if not element.is_float:
            return self.reduce("add", element, vector)
        # Halves are added first, so that products can fuse into the sums of whole registers.
        count = self.width
        while count > 1:
            type_, count = llvm_type(element, count), count // 2
            halves = (self.shuffle(type_, vector, "poison", range(start, start + count)) for start in (0, count))
            vector = self.code.let(f"fadd contract {llvm_type(element, count)} {', '.join(halves)}")
        return self.code.let(f"extractelement {llvm_type(element, 1)} {vector}, i64 0")

    def join(self, types: Sequence[str], arrivals: Sequence[tuple[Sequence[str], str]]) -> list[str]:
        return [
            self.code.let(f"phi {type_} {', '.join(f'[ {values[k]}, %{label} ]' for values, label in arrivals)}")
            for k, type_ in enumerate(types)
        ]

    def concatenated(self, element: Type, vectors: Sequence[str], length: int) -> str:
        """There must be a power of two of them."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.shuffle(memory_type(element, length), a, b, range(2 * length)) for a, b in pairs]
            length *= 2
        return vectors[0]

    def row_addresses(self, base: str, offsets: str, element: Type, places: Collection[int]) -> str:
        """Where each lane's row begins. One that is off is given a row of scratch memory: see Note [Idle lanes]."""
        code, pointers, stored = self.code, f"<{self.width} x ptr>", memory_type(element)
        addresses = code.let(f"getelementptr {stored}, ptr {base}, {self.type(INT)} {offsets}")
        if self.mask is None:
            return addresses
        length = max(places) + 1 - min(places)
        rows = code.slot(f"[{length * self.width} x {stored}]", "idle", initial="zeroinitializer")
        scratch = code.at(rows, -min(places) * element.size)
        idle = code.let(f"getelementptr {stored}, ptr {scratch}, {self.type(INT)} {self.ramp(length)}")
        return code.let(f"select {self.type(BOOL)} {self.mask}, {pointers} {addresses}, {pointers} {idle}")

    # Masks.

    def or_nothing(self, element: Type, terms: str) -> str:
        """In the lanes that are off: what can be added to any float without changing it."""
        return self.where(self.mask, element, terms, f"splat ({llvm_type(element)} -0.0)")

    def where(self, mask: str | None, element: Type, on: str, off: str) -> str:
        type_ = self.type(element)
        return on if mask is None else self.code.let(f"select {self.type(BOOL)} {mask}, {type_} {on}, {type_} {off}")

    def both(self, mask: str | None, condition: str) -> str:
        return self.where(mask, BOOL, condition, "zeroinitializer")

    def negated(self, mask: str) -> str:
        return self.code.let(f"xor {self.type(BOOL)} {mask}, splat (i1 true)")

    def any(self, mask: str) -> str:
        return self.reduce("or", BOOL, mask)

    def all_equal(self, integers: str, scalar: str) -> str:
        """In the lanes that are on."""
        differs = self.code.let(f"icmp ne {self.type(INT)} {integers}, {self.broadcast(INT, scalar)}")
        return self.code.let(f"xor i1 {self.any(self.both(self.mask, differs))}, true")

    def first_lane(self, mask: str) -> str:
        bits = f"i{self.width}"
        packed = self.code.let(f"bitcast {self.type(BOOL)} {mask} to {bits}")
        return self.code.let(
            f"zext {bits} {self.code.call(bits, f'llvm.cttz.{bits}', (bits, packed), ('i1', 'true'))} to i64"
        )

    @contextmanager
    def diverged(self, mask: str | None) -> Iterator[None]:
        """Under a narrower mask, if one is given."""
        outer = self.mask, self.divergent
        if mask is not None:
            self.mask, self.divergent = mask, True
        yield
        self.mask, self.divergent = outer


def runs_in(places: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Runs of 4, 2 or 1 neighbours that cover the sorted places, as their first places and their lengths."""
    remaining = list(places)
    while remaining:
        length = next(n for n in (4, 2, 1) if remaining[:n] == list(range(remaining[0], remaining[0] + n)))
        yield remaining[0], length
        del remaining[:length]
