"""Lowers a kernel's allocations, accesses and stacks, as `storage.py` and `hazards.py` have decided."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from enzpy.compiler.backend.ptx import warps
from enzpy.compiler.backend.ptx.storage import STACK_BYTES, Home, Place
from enzpy.compiler.backend.ptx.threads import ThreadLowering
from enzpy.compiler.backend.ptx.warps import when
from enzpy.compiler.backend.text import memory_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rewrite
from enzpy.compiler.ir.launches import WARP
from enzpy.compiler.ir.nodes import Access, Stmt, Value, literal
from enzpy.compiler.job import kernel_abi as abi

_TOP, _END, _BASE, _HEADER = 0, 8, 16, 24  # in a stack
_LOCAL_STACK_BYTES = 256


class MemoryLowering(ThreadLowering):
    real_block: str  # the index of the block that is running, which may stand for several
    homes: dict[Value, str]  # what was set aside for each allocation on entry

    def set_aside(self, place: Place) -> str:
        code, stmt = self.code, place.stmt
        if place.home is Home.SHARED:
            return code.at(self.shared, place.offset)
        if place.home is Home.ARENA:  # what it claimed the last time, and how much
            code.do(f"store {{ ptr, i64 }} zeroinitializer, ptr {(cached := code.slot('{ ptr, i64 }', 'claimed'))}")
            return cached
        if stmt.op is ops.NEW_STACK:
            stack = code.slot(f"[{_HEADER} x i8]", "stack")
            self.start_stack(stack, code.slot(f"[{_LOCAL_STACK_BYTES} x i8]", "room"), _LOCAL_STACK_BYTES)
            return stack
        divided = place.thread_stride or place.home is Home.LANES or stmt.allocation.per_thread
        row = place.thread_stride or 1  # a thread needs a whole one, even if there are fewer rows than threads
        elements = -(-literal(place.size) // (row * self.threads)) * row if divided else literal(place.size)
        return code.slot(f"[{elements} x {memory_type(stmt.result.type.pointee)}]", stmt.result.name)

    # Allocations.

    def lower_alloc(self, stmt: Stmt) -> None:
        place = self.storage.places[stmt.result]
        if place.home is Home.WORKSPACE:
            self.names[stmt.result] = self.part_of_workspace(place)
        elif place.home is not Home.ARENA:
            self.names[stmt.result] = self.homes[stmt.result]
        elif place.of_thread:
            self.names[stmt.result] = self.part_of_arena(place)
        else:
            self.barrier()
            with self.announcing() as outbox:
                self.code.do(f"store ptr {self.part_of_arena(place)}, ptr {outbox}")
            self.names[stmt.result] = self.code.let(f"load ptr, ptr {outbox}")
            self.barrier()

    def at_least_zero(self, value: Value) -> str:
        return self.code.call("i64", "llvm.smax.i64", self.typed(value), ("i64", "0"))

    def part_of_workspace(self, place: Place) -> str:
        code, index = self.code, "0" if place.lasting else self.real_block
        thread = code.let(f"zext i32 {self.thread} to i64")
        for loop in place.loops:
            index = code.let(
                f"add i64 {code.let(f'mul i64 {index}, {self[loop.args[0]]}')}, {self[loop.body.params[0]]}"
            )
        if place.of_thread and not place.lasting:
            index = code.let(f"mul i64 {index}, {self.threads}")
            index = index if place.interleaved else code.let(f"add i64 {index}, {thread}")
        first = code.let(f"mul i64 {index}, {self.at_least_zero(place.size)}")
        first = code.let(f"add i64 {first}, {thread}") if place.interleaved else first
        return code.at(self.homes[place.stmt.result], code.let(f"mul i64 {first}, {place.unit}"))

    def part_of_arena(self, place: Place) -> str:
        code, cached = self.code, self.homes[place.stmt.result]
        units = code.call("i64", "llvm.umin.i64", ("i64", self.at_least_zero(place.size)), ("i64", str(2**36)))
        size = code.let(f"mul i64 {units}, {place.unit}")
        if place.lasting:
            return self.claim(size)
        had = code.let(f"load i64, ptr {code.at(cached, 8)}")
        with when(code, code.let(f"icmp ugt i64 {size}, {had}")):
            more = code.let(f"add i64 {size}, {had}")
            code.do(f"store ptr {self.claim(more)}, ptr {cached}")
            code.do(f"store i64 {more}, ptr {code.at(cached, 8)}")
        return code.let(f"load ptr, ptr {cached}")

    def claim(self, size: str) -> str:
        code = self.code
        size = code.let(f"and i64 {code.let(f'add i64 {size}, 7')}, -8")
        start = code.let(f"atomicrmw add ptr {code.at('%status', abi.CLAIMED)}, i64 {size} monotonic")
        self.require(code.let(f"icmp ule i64 {code.let(f'add i64 {start}, {size}')}, %capacity"), abi.ARENA_FULL)
        return code.at("%arena", start)

    # Accesses.

    def address(self, access: Access, element: str | None = None) -> str:
        code, place = self.code, self.storage.place_of(access.pointer)
        if place is not None and place.home is Home.LANES:
            return self.homes[place.stmt.result]
        if place is None or not (place.thread_stride or place.interleaved):
            return super().address(access, element)
        offset, own = "0", access.subscripts.index(self.index) if place.thread_stride else -1
        for axis, (subscript, stride) in enumerate(zip(access.subscripts, access.strides, strict=True)):
            if place.interleaved:
                step = code.let(f"mul i64 {self[stride]}, {self.threads}")
            else:
                step = (
                    code.let(f"sdiv i64 {self[stride]}, {self.threads}")
                    if axis < own
                    else "0"
                    if axis == own
                    else self[stride]
                )
            offset = code.let(f"add i64 {offset}, {code.let(f'mul i64 {self[subscript]}, {step}')}")
        element = memory_type(access.pointer.type.pointee)
        return code.let(f"getelementptr {element}, ptr {self[access.pointer]}, i64 {offset}")

    def own_stretch(self, stmt: Stmt) -> bool:
        """Lower an `offset` that picks a thread's part of an array, if it is one and that part is private."""
        place = self.storage.places.get(stmt.args[0]) if stmt.op is ops.OFFSET else None
        if place is None or place.home is not Home.PRIVATE or not place.stmt.allocation.per_thread:
            return False
        self.names[stmt.result] = self[stmt.args[0]]
        return True

    def statements(self, stmts: Sequence[Stmt]) -> None:
        for stmt in stmts:
            if not self.own_stretch(stmt):
                super().statements([stmt])

    def once(self, pointer: Value) -> AbstractContextManager[None]:
        """Around a write, which between phases is left to the first thread."""
        return nullcontext() if self.index or self.storage.is_unshared(pointer) else self.apart(self.is_first())

    def source_lane(self, stmt: Stmt) -> str:
        return self.code.let(f"and i32 {self.code.let(f'trunc i64 {self[stmt.args[1]]} to i32')}, {WARP - 1}")

    def lower_load(self, stmt: Stmt) -> None:
        super().lower_load(stmt)
        if stmt in self.storage.exchanges:
            self.names[stmt.result] = warps.shuffle(self.code, "idx", *self.typed(stmt.result), self.source_lane(stmt))

    def lower_store(self, stmt: Stmt) -> None:
        # A store that changes nothing is there only for its derivative.
        if not isinstance(stmt.attrs, Rewrite):
            with self.once(stmt.args[0]):
                super().lower_store(stmt)

    def lower_atomic(self, stmt: Stmt) -> None:
        with self.once(stmt.args[0]):
            super().lower_atomic(stmt)

    def lower_accumulate(self, stmt: Stmt) -> None:
        if stmt in self.storage.exchanges:
            self.send_back(stmt)
            return
        with self.once(stmt.args[0]):
            if stmt not in self.hazards.contended:
                super().lower_accumulate(stmt)
            elif self.index and self.threads >= WARP and self.hazards.sharing.is_likely_uniform(stmt):
                warps.add_as_warp(self.code, self.address(stmt.access), *self.typed(stmt.args[-1]), self.lane())
            else:
                warps.add_atomically(self.code, self.address(stmt.access), *self.typed(stmt.args[-1]))

    def send_back(self, stmt: Stmt) -> None:
        """The adjoint of a shuffle: each lane adds what the lanes that read it have."""
        code, (type_, value), target = self.code, self.typed(stmt.args[-1]), self.source_lane(stmt)
        place = self.storage.place_of(stmt.args[0])
        assert place is not None
        if place.stmt.allocation.pattern == "one":
            total = warps.reduce_whole_warp(code, type_, value, lambda a, b: code.let(f"fadd {type_} {a}, {b}"))
            received = code.let(
                f"select i1 {code.let(f'icmp eq i32 {target}, {self.lane()}')}, {type_} {total}, {type_} 0.0"
            )
        else:
            if place.stmt.allocation.pattern == "rotate":
                target = code.let(f"sub i32 {code.let(f'shl i32 {self.thread}, 1')}, {target}")
            received = warps.shuffle(code, "idx", type_, value, code.let(f"and i32 {target}, {WARP - 1}"))
        address, element, tag = self.place(stmt)
        self.write(address, element, code.let(f"fadd {type_} {self.read(address, element, tag)}, {received}"), tag)

    # Stacks. One that is full moves to a part of the arena that is more than twice as large.

    def start_stack(self, stack: str, room: str, size: int | str) -> None:
        for field, address in ((_TOP, room), (_END, self.code.at(room, size)), (_BASE, room)):
            self.code.do(f"store ptr {address}, ptr {self.code.at(stack, field)}")

    def field(self, stack: str, offset: int) -> str:
        return self.code.let(f"load ptr, ptr {self.code.at(stack, offset)}")

    def lower_stack(self, stmt: Stmt) -> None:
        self.lower_alloc(stmt)
        stack = self[stmt.result]
        if self.storage.places[stmt.result].home is Home.PRIVATE:
            self.code.do(f"store ptr {self.field(stack, _BASE)}, ptr {stack}")
        else:
            with self.once(stmt.result):
                self.start_stack(stack, self.code.at(stack, _HEADER), STACK_BYTES - _HEADER)

    def lower_push(self, stmt: Stmt) -> None:
        code, stack, size = self.code, self[stmt.args[0]], 8 * len(stmt.args[1:])
        replicated = not self.index and self.storage.is_unshared(stmt.args[0])
        with self.apart() if replicated else self.once(stmt.args[0]):
            full = code.let(f"icmp ugt ptr {code.at(self.field(stack, _TOP), size)}, {self.field(stack, _END)}")
            with when(code, full):
                self.grow(stack, size)
            top = self.field(stack, _TOP)
            for k, value in enumerate(stmt.args[1:]):
                self.write(code.at(top, 8 * k), value.type, self[value])
            code.do(f"store ptr {code.at(top, size)}, ptr {stack}")
        if replicated:
            self.barrier()  # a thread whose push failed must not pop

    def grow(self, stack: str, wanted: int) -> None:
        code, base = self.code, self.field(stack, _BASE)
        top, start = (code.let(f"ptrtoint ptr {pointer} to i64") for pointer in (self.field(stack, _TOP), base))
        used = code.let(f"sub i64 {top}, {start}")
        size = code.let(f"add i64 {code.let(f'shl i64 {used}, 1')}, {wanted}")
        room = self.claim(size)
        code.call("void", "llvm.memcpy.p0.p0.i64", ("ptr", room), ("ptr", base), ("i64", used), ("i1", "false"))
        self.start_stack(stack, room, size)
        code.do(f"store ptr {code.at(room, used)}, ptr {stack}")

    def lower_pop(self, stmt: Stmt) -> None:
        code, stack = self.code, self[stmt.args[0]]
        together = not (self.index or self.storage.is_unshared(stmt.args[0]))
        if together:
            self.barrier()
        top = code.at(self.field(stack, _TOP), -8 * len(stmt.results))
        for k, value in enumerate(stmt.results):
            self.names[value] = self.read(code.at(top, 8 * k), value.type, hint=value.name)
        if together:
            self.barrier()
        with self.once(stmt.args[0]):
            code.do(f"store ptr {top}, ptr {stack}")
