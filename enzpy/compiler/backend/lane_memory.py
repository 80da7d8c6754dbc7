"""Lowers loads and stores in a loop whose iterations run in lanes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from enzpy.compiler.analysis.lanes import row_of
from enzpy.compiler.backend.text import llvm_type, memory_type, suffix
from enzpy.compiler.backend.vectors import Vectors
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, Access, Block, Stmt, Value
from enzpy.compiler.ir.types import BOOL, INT, NARROW_RANGES, U8, Type

_LONGEST_ROW = 16


@dataclass
class _Scatter:
    """Additions to one row for each lane. Lanes may name the same row, so they are made one lane at a time."""

    access: Access  # of the row's first element
    tag: str
    terms: dict[int, str] = field(default_factory=dict)  # by the place in the row


class LaneMemory:
    def __init__(self, v: Vectors) -> None:
        self.v, self.code, self.lanes, self.scalar = v, v.code, v.lanes, v.scalar
        aliases = self.lanes.aliases
        touched = (stmt.args[0] for stmt in self.lanes.loop.walk() if stmt.op in (ops.LOAD, ops.STORE))
        self.not_only_added_to = aliases.roots_of(touched)
        self.scatters: dict[object, _Scatter] = {}  # those that wait for the end of the block
        self.rows: dict[Stmt, Sequence[Stmt]] = {}  # for the first load of a row: all that are made with it

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        outer, self.scatters = self.scatters, {}
        self.find_rows(block)
        yield
        for scatter in self.scatters.values():
            self.add_rows(scatter)
        self.scatters = outer

    def lower(self, stmt: Stmt) -> None:
        v, lanes = self.v, self.lanes
        interleaved = lanes.is_interleaved(stmt.result if stmt.op is ops.ALLOC else stmt.args[0])
        if stmt.op in (ops.ALLOC, ops.OFFSET):
            self.make_pointer(stmt, v.width if interleaved else 1)
        elif not interleaved and not lanes.varies(stmt.args[: len(stmt.access.args)]):
            self.at_one_address(stmt)
        elif stmt.op is ops.LOAD:
            if stmt not in self.rows:
                v.vectors[stmt.result] = self.load(stmt.access)
            elif self.rows[stmt]:
                self.load_row(self.rows[stmt])
        elif stmt.op is ops.STORE:
            self.store(stmt.access, v.vector(stmt.args[-1]))
        else:
            self.accumulate(stmt)

    def make_pointer(self, stmt: Stmt, spread: int) -> None:
        if stmt.op is ops.ALLOC:
            self.scalar.lower_alloc(stmt, spread)
        else:
            elements = Value(INT)
            self.v.names[elements] = self.code.let(f"mul i64 {self.scalar[stmt.args[1]]}, {spread}")
            self.scalar.statements([stmt.replace(args=(stmt.args[0], elements))])

    def at_one_address(self, stmt: Stmt) -> None:
        v, value = self.v, stmt.args[-1]
        if stmt.op is ops.LOAD or not self.lanes.private.isdisjoint(self.lanes.aliases.roots(stmt.args[0])):
            self.scalar.statements([stmt])
            return
        assert stmt.op is ops.ACCUMULATE, "iterations that store to one element are not independent"
        total = Value(value.type)
        v.names[total] = v.total(value.type, v.where(v.mask, value.type, v.vector(value), _nothing(value.type)))
        self.scalar.statements([stmt.replace(args=(*stmt.args[:-1], total))])

    def accumulate(self, stmt: Stmt) -> None:
        v, access, type_, term = self.v, stmt.access, stmt.args[-1].type, self.v.vector(stmt.args[-1])
        roots = self.lanes.aliases.roots(access.pointer)
        if self.lanes.is_interleaved(access.pointer) or self.lanes.stride(access) in (1, -1):
            self.store(access, self.code.let(f"fadd contract {v.type(type_)} {self.load(access)}, {term}"))
            return
        row, place = row_of(access) or (access, 0)
        key, start = (row, place // _LONGEST_ROW), _row_start(access) if row_of(access) else access
        scatter = self.scatters.setdefault(key, _Scatter(start, self.tag(access.pointer)))
        earlier = scatter.terms.get(place)
        scatter.terms[place] = self.code.let(f"fadd contract {v.type(type_)} {earlier}, {term}") if earlier else term
        if not roots.isdisjoint(self.not_only_added_to):
            self.add_rows(self.scatters.pop(key))

    # Addresses.

    def tag(self, pointer: Value) -> str:
        return self.scalar.tag(self.scalar.program.alias_class(pointer))

    def first_address(self, access: Access) -> str:
        """Of a regular access: the lowest of its lanes' addresses."""
        code, width, element = self.code, self.v.width, memory_type(access.pointer.type.pointee)
        if self.lanes.is_interleaved(access.pointer):
            return self.scalar.address(access, f"[{width} x {element}]")
        address = self.scalar.address(access)
        backwards = self.lanes.stride(access) == -1
        return code.let(f"getelementptr {element}, ptr {address}, i64 {1 - width}") if backwards else address

    def offsets(self, access: Access) -> tuple[str, str]:
        """An address that serves all lanes, and a vector of how many elements each lies from it."""
        v, code, type_ = self.v, self.code, self.v.type(INT)
        pairs = list(zip(access.subscripts, access.strides, strict=True))
        uniform = [pair for pair in pairs if not self.lanes.varies(pair)]
        shared = Access(access.pointer, tuple(i for i, _ in uniform), tuple(stride for _, stride in uniform))
        total = "zeroinitializer"
        for subscript, stride in (pair for pair in pairs if pair not in uniform):
            term = v.vector(subscript)
            term = term if stride is ONE else code.let(f"mul {type_} {term}, {v.vector(stride)}")
            total = code.let(f"add {type_} {total}, {term}")
        if not self.lanes.is_interleaved(access.pointer):
            return self.scalar.address(shared), total
        spread = code.let(f"mul {type_} {total}, splat (i64 {v.width})")
        return self.first_address(shared), code.let(f"add {type_} {spread}, {v.ramp(1)}")

    def addresses(self, access: Access) -> str:
        base, offsets = self.offsets(access)
        element = memory_type(access.pointer.type.pointee)
        return self.code.let(f"getelementptr {element}, ptr {base}, {self.v.type(INT)} {offsets}")

    def row_addresses(self, base: str, offsets: str, element: Type, places: Collection[int]) -> list[str]:
        """Where each lane's row begins. One that is off is given a row of scratch memory."""
        v, code, pointers = self.v, self.code, f"<{self.v.width} x ptr>"
        addresses = code.let(f"getelementptr {memory_type(element)}, ptr {base}, {v.type(INT)} {offsets}")
        if v.mask is not None:
            length = max(places) + 1 - min(places)
            scratch = code.at(code.slot(memory_type(element, length * v.width), "idle"), -min(places) * element.size)
            idle = code.let(f"getelementptr {memory_type(element)}, ptr {scratch}, {v.type(INT)} {v.ramp(length)}")
            addresses = code.let(f"select {v.type(BOOL)} {v.mask}, {pointers} {addresses}, {pointers} {idle}")
        # Through memory, since a load is cheaper than moving a lane out of a vector register.
        spilled = code.slot(pointers, "addresses", 64)
        code.do(f"store volatile {pointers} {addresses}, ptr {spilled}, align 64")
        return [code.let(f"load volatile ptr, ptr {code.at(spilled, 8 * lane)}") for lane in range(v.width)]

    # Whole vectors.

    def in_order(self, access: Access, type_: str, vector: str) -> str:
        backwards = not self.lanes.is_interleaved(access.pointer) and self.lanes.stride(access) == -1
        return self.v.shuffle(type_, vector, "poison", reversed(range(self.v.width))) if backwards else vector

    def mask_for(self, access: Access, storing: bool) -> tuple[str, str] | None:
        """The lanes' own memory is there even for those that are off."""
        v, mask = self.v, self.v.mask
        if not self.lanes.is_regular(access):
            return v.type(BOOL), mask or "splat (i1 true)"
        if mask is None or (self.lanes.is_interleaved(access.pointer) and not (storing and v.divergent)):
            return None
        return v.type(BOOL), self.in_order(access, v.type(BOOL), mask)

    def load(self, access: Access) -> str:
        v, code, element = self.v, self.code, access.pointer.type.pointee
        type_, tag, mask = memory_type(element, v.width), self.tag(access.pointer), self.mask_for(access, False)
        if mask is None:
            raw = code.let(f"load {type_}, ptr {self.first_address(access)}, align {element.size}{tag}")
        else:
            name, where = self.masked("load", "gather", access)
            raw = code.call(type_, name, where, mask, (type_, "zeroinitializer"), metadata=tag)
            raw = code.let(f"freeze {type_} {raw}")  # see Note [Masked loads] in `lowering.py`
        return self.widened(element, self.in_order(access, type_, raw))

    def store(self, access: Access, vector: str) -> None:
        v, code, element = self.v, self.code, access.pointer.type.pointee
        type_, tag, mask = memory_type(element, v.width), self.tag(access.pointer), self.mask_for(access, True)
        if element is BOOL or element in NARROW_RANGES:
            vector = code.let(f"{'zext' if element is BOOL else 'trunc'} {v.type(element.loaded)} {vector} to {type_}")
        vector = self.in_order(access, type_, vector)
        if mask is None:
            code.do(f"store {type_} {vector}, ptr {self.first_address(access)}, align {element.size}{tag}")
        else:
            name, where = self.masked("store", "scatter", access)
            code.call("void", name, (type_, vector), where, mask, metadata=tag)

    def masked(self, regular: str, irregular: str, access: Access) -> tuple[str, tuple[str, str]]:
        """The name of the intrinsic, and its operand that says where."""
        width, element = self.v.width, access.pointer.type.pointee
        overload, aligned = suffix(U8 if element is BOOL else element, width), f"align {element.size}"
        if self.lanes.is_regular(access):
            return f"llvm.masked.{regular}.{overload}.p0", ("ptr", f"{aligned} {self.first_address(access)}")
        return f"llvm.masked.{irregular}.{overload}.v{width}p0", (
            f"<{width} x ptr>",
            f"{aligned} {self.addresses(access)}",
        )

    def widened(self, element: Type, raw: str) -> str:
        stored = memory_type(element, self.v.width)
        if element is BOOL:
            return self.code.let(f"icmp ne {stored} {raw}, zeroinitializer")
        if element in NARROW_RANGES:
            return self.code.let(
                f"{'sext' if NARROW_RANGES[element][0] else 'zext'} {stored} {raw} to {self.v.type(INT)}"
            )
        return raw

    # Rows. Neighbouring elements, such as x, y and z, move together and are transposed in registers.

    def find_rows(self, block: Block) -> None:
        lanes, written = self.lanes, self.lanes.aliases.effects(self.lanes.loop).writes
        groups: dict[object, list[Stmt]] = defaultdict(list)
        epoch = 0  # a later load may not go ahead of a check on its place in the row
        for stmt in block.stmts:
            epoch += ops.CHECK in stmt.ops and (bool(stmt.blocks) or stmt.args[0] not in lanes.varying)
            if stmt.op is ops.LOAD and (row := row_of(stmt.access)) and not lanes.is_regular(stmt.access):
                if written.isdisjoint(lanes.aliases.roots(stmt.args[0])):
                    groups[row[0], epoch].append(stmt)
        for group in groups.values():
            places = [_place(load) for load in group]
            if len(group) > 1 and max(places) - min(places) < min(_LONGEST_ROW, 2 * len(group)):
                self.rows.update(dict.fromkeys(group, ()) | {group[0]: group})

    def load_row(self, loads: Sequence[Stmt]) -> None:
        v, code, access = self.v, self.code, loads[0].access
        element, places = access.pointer.type.pointee, [_place(load) for load in loads]
        starts = self.row_addresses(*self.offsets(_row_start(access)), element, places)
        for first, length in _pieces(range(min(places), max(places) + 1)):
            if wanted := [(load, k - first) for load, k in zip(loads, places, strict=True) if 0 <= k - first < length]:
                type_, tag = memory_type(element, length), self.tag(access.pointer)
                at = (code.at(start, first * element.size) for start in starts)
                parts = [code.let(f"load {type_}, ptr {address}, align {element.size}{tag}") for address in at]
                joined, whole = self.concatenated(element, parts, length), memory_type(element, length * v.width)
                for load, k in wanted:
                    column = v.shuffle(whole, joined, "poison", range(k, length * v.width, length))
                    v.vectors[load.result] = self.widened(element, column)

    def add_rows(self, scatter: _Scatter) -> None:
        v, code, element = self.v, self.code, scatter.access.pointer.type.pointee
        terms = {k: v.where(v.mask, element, term, _nothing(element)) for k, term in scatter.terms.items()}
        base, offsets = self.offsets(scatter.access)
        # In sorted indices all lanes often name one row, and each would have to wait for the last one's store.
        first_offset = v.lane(INT, offsets, 0)
        differs = v.any(v.both(v.mask, code.let(f"icmp ne {v.type(INT)} {offsets}, {v.broadcast(INT, first_offset)}")))
        apart, together, done = map(code.new_label, ("apart", "together", "added"))
        code.fork(differs, apart, together)
        code.begin(together)
        row = code.let(f"getelementptr {llvm_type(element)}, ptr {base}, i64 {first_offset}")
        totals = {
            k: code.let(
                f"insertelement {llvm_type(element, 1)} poison, {llvm_type(element)} {v.total(element, term)}, i64 0"
            )
            for k, term in terms.items()
        }
        for first, length in _pieces(sorted(terms)):
            part = self.concatenated(element, [totals[first + k] for k in range(length)], 1)
            self.add_at(code.at(row, first * element.size), element, length, part, scatter.tag)
        code.jump(done)
        code.begin(apart)
        self.add_each_row(self.row_addresses(base, offsets, element, terms), element, scatter.terms, scatter.tag)
        code.jump(done)
        code.begin(done)

    def add_at(self, address: str, element: Type, length: int, part: str, tag: str) -> None:
        code, type_ = self.code, llvm_type(element, length)
        old = code.let(f"load {type_}, ptr {address}, align {element.size}{tag}")
        code.do(f"store {type_} {code.let(f'fadd {type_} {old}, {part}')}, ptr {address}, align {element.size}{tag}")

    def add_each_row(self, starts: Sequence[str], element: Type, terms: dict[int, str], tag: str) -> None:
        v, code, pieces = self.v, self.code, []
        for first, length in _pieces(sorted(terms)):
            columns = self.concatenated(element, [terms[first + k] for k in range(length)], v.width)
            whole = llvm_type(element, length * v.width)
            picks = (k * v.width + lane for lane in range(v.width) for k in range(length))
            spilled = code.slot(whole, "rows", 64)
            code.do(f"store volatile {whole} {v.shuffle(whole, columns, 'poison', picks)}, ptr {spilled}, align 64")
            pieces.append((first, length, spilled))
        for lane, start in enumerate(starts):
            for first, length, spilled in pieces:
                at = code.at(spilled, lane * length * element.size)
                part = code.let(f"load volatile {llvm_type(element, length)}, ptr {at}")
                self.add_at(code.at(start, first * element.size), element, length, part, tag)

    def concatenated(self, element: Type, vectors: Sequence[str], length: int) -> str:
        """There must be a power of two of them."""
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self.v.shuffle(memory_type(element, length), a, b, range(2 * length)) for a, b in pairs]
            length *= 2
        return vectors[0]


def _row_start(access: Access) -> Access:
    return Access(access.pointer, access.subscripts[:-1], access.strides[:-1])


def _place(stmt: Stmt) -> int:
    row = row_of(stmt.access)
    assert row is not None
    return row[1]


def _pieces(places: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Runs of 4, 2 or 1 neighbours that cover the places, as their first places and their lengths."""
    remaining = list(places)
    while remaining:
        length = next(n for n in (4, 2, 1) if remaining[:n] == list(range(remaining[0], remaining[0] + n)))
        yield remaining[0], length
        del remaining[:length]


def _nothing(element: Type) -> str:
    """What can be added to any float without changing it."""
    return f"splat ({llvm_type(element)} -0.0)"
