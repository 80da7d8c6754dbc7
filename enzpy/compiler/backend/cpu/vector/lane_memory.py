"""Lowers loads and stores in a loop whose iterations run in lanes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from enzpy.compiler.analysis.lanes import row_of
from enzpy.compiler.backend.cpu.vector.gathers import Gather
from enzpy.compiler.backend.cpu.vector.scatters import Scatter
from enzpy.compiler.backend.cpu.vector.transposes import copy_rows
from enzpy.compiler.backend.cpu.vector.vectors import Vectors
from enzpy.compiler.backend.text import memory_type, suffix
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, Access, Block, Stmt, Value
from enzpy.compiler.ir.types import BOOL, INT, NARROW_RANGES, U8, Type

_LONGEST_ROW = 16


@dataclass
class _Additions:
    """To one row for each lane."""

    site: Stmt  # the first of them
    start: Access  # of the row
    terms: dict[int, str] = field(default_factory=dict)  # by the place in the row


class LaneMemory:
    def __init__(self, v: Vectors) -> None:
        self.v, self.code, self.lanes, self.scalar = v, v.code, v.lanes, v.scalar
        aliases = self.lanes.aliases
        touched = (stmt.args[0] for stmt in self.lanes.loop.walk() if stmt.op in (ops.LOAD, ops.STORE))
        self.not_only_added_to = aliases.roots_of(touched)
        self.additions: dict[object, _Additions] = {}  # those that wait for the end of the block
        self.scatters: dict[Stmt, Scatter] = {}
        self.rows: dict[Stmt, Sequence[Stmt]] = {}  # for the first load of a row: all that are made with it

    @contextmanager
    def within(self, block: Block) -> Iterator[None]:
        outer, self.additions = self.additions, {}
        self.find_rows(block)
        yield
        for row in self.additions.values():
            self.add_rows(row)
        self.additions = outer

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
        v.names[total] = v.total(value.type, v.or_nothing(value.type, v.vector(value)))
        self.scalar.statements([stmt.replace(args=(*stmt.args[:-1], total))])

    def accumulate(self, stmt: Stmt) -> None:
        v, access, type_, term = self.v, stmt.access, stmt.args[-1].type, self.v.vector(stmt.args[-1])
        if self.lanes.is_interleaved(access.pointer) or self.lanes.stride(access) in (1, -1):
            self.store(access, self.code.let(f"fadd contract {v.type(type_)} {self.load(access)}, {term}"))
            return
        row, place = row_of(access) or (access, 0)
        key, start = (row, place // _LONGEST_ROW), _row_start(access) if row_of(access) else access
        terms = self.additions.setdefault(key, _Additions(stmt, start)).terms
        terms[place] = (
            self.code.let(f"fadd contract {v.type(type_)} {terms[place]}, {term}") if place in terms else term
        )
        if not self.is_only_added_to(access.pointer):
            self.add_rows(self.additions.pop(key))

    def is_only_added_to(self, pointer: Value) -> bool:
        return self.not_only_added_to.isdisjoint(self.lanes.aliases.roots(pointer))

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
            if v.divergent and element.is_float:  # see Note [Idle lanes] in `vectors.py`
                raw = v.where(v.mask, element, raw, "zeroinitializer")
        else:
            name, where = self.masked("load", "gather", access)
            raw = code.call(type_, name, where, mask, (type_, "zeroinitializer"), metadata=tag)
            raw = code.let(f"freeze {type_} {raw}")  # see Note [Masked loads] in `backend/lowering.py`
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
        v, start = self.v, _row_start(loads[0].access)
        element, row_step = start.pointer.type.pointee, None
        moving = [pair for pair in zip(start.subscripts, start.strides, strict=True) if self.lanes.varies(pair)]
        if len(moving) == 1 and moving[0][0] in self.lanes.steps and moving[0][1] not in self.lanes.varying:
            row_step = self.code.let(f"mul i64 {self.scalar[moving[0][1]]}, {self.lanes.steps[moving[0][0]]}")
        gather = Gather(v, element, [_place(load) for load in loads], self.tag(start.pointer))
        for load, column in zip(loads, gather.load(*self.offsets(start), row_step), strict=True):
            v.vectors[load.result] = self.widened(element, column)

    def transpose(self, loop: Stmt) -> bool:
        """A loop that copies a dense row into padded scratch memory. Returns whether it is still of that form."""
        v, counter = self.v, loop.body.params[0]
        if [stmt.op for stmt in loop.body.stmts] != [ops.LOAD, ops.STORE] or v.divergent or self.lanes.diverges(loop):
            return False
        source, target = (stmt.access for stmt in loop.body.stmts)
        if source.subscripts[-1:] != (counter,) or not self.lanes.is_interleaved(target.pointer):
            return False
        element = source.pointer.type.pointee
        side = min(v.width, self.scalar.program.aliases.function.target.vector_bits // (8 * element.size))
        where, scratch = self.offsets(_row_start(source)), self.scalar[target.pointer]
        copy_rows(v, element, side, where, self.scalar[loop.args[0]], scratch, self.tag(target.pointer))
        return True

    def add_rows(self, row: _Additions) -> None:
        if row.site not in self.scatters:
            pointer = row.start.pointer
            self.scatters[row.site] = Scatter(
                self.v, pointer.type.pointee, sorted(row.terms), self.tag(pointer), self.is_only_added_to(pointer)
            )
        self.scatters[row.site].add(*self.offsets(row.start), row.terms)

    def finish(self) -> None:
        for scatter in self.scatters.values():
            scatter.drain()


def _row_start(access: Access) -> Access:
    return Access(access.pointer, access.subscripts[:-1], access.strides[:-1])


def _place(stmt: Stmt) -> int:
    row = row_of(stmt.access)
    assert row is not None
    return row[1]
