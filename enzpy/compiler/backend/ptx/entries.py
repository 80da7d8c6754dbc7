"""Defines the entry of each kernel, with all that every launch of it guarantees, and describes it to the runtime."""

from __future__ import annotations

import re
from collections.abc import Sequence

from enzpy.compiler.backend.lowering import Program
from enzpy.compiler.backend.ptx.memory import MemoryLowering
from enzpy.compiler.backend.ptx.storage import Home, Place, Storage
from enzpy.compiler.backend.ptx.threads import Numbering
from enzpy.compiler.backend.ptx.warps import when
from enzpy.compiler.backend.text import Module, llvm_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import MOST_BLOCKS
from enzpy.compiler.ir.nodes import Stmt, Value, literal
from enzpy.compiler.ir.types import BOOL, F32, F64, INT, INT_MAX, INT_MIN
from enzpy.compiler.job import kernel_abi as abi
from enzpy.compiler.job.launch_shape import SHARED_LIMITS

_SHARED = "@shared = external addrspace(3) global [0 x i8], align 16"
_GLOBAL = "ptr addrspace(1)"
_FRESH = 256  # the alignment of a new allocation


def for_misaligned_arrays(text: str) -> str:
    """The same kernels, without the promise that dense arrays are aligned beyond their elements."""
    promise = re.compile(rf" align {abi.ARRAY_ALIGNMENT}\b")
    return re.sub(r"define ptx_kernel .*", lambda header: promise.sub("", header[0]), text)


def operands(launch: Stmt) -> list[Value]:
    return [launch.args[0], *(value for value in launch.body.free if value is not launch.args[0])]


def define_kernel(program: Program, module: Module, launch: Stmt, number: Numbering, follows: bool) -> abi.Kernel:
    """`follows` says that an earlier launch may have failed, and left memory that this one must not trust."""
    variants: list[abi.Variant] = []
    for limit in reversed(SHARED_LIMITS):
        if not variants or variants[-1].shared_bytes > limit:
            storage = Storage(launch, program.aliases, limit)
            variants.append(_Entry(program, module, storage, number).define(follows))
    types = "".join({F64: "d", F32: "f", BOOL: "?"}.get(value.type, "q") for value in operands(launch))
    name, threads, declared = launch.launch.name, launch.launch.threads, launch.launch.shared_bytes
    return abi.Kernel(name, threads, declared, types, _updated(program, launch), _doubt(launch), variants)


def _doubt(launch: Stmt) -> int | None:
    branches = [stmt for stmt in launch.walk() if stmt.branch.doubt]
    vouched = {nested for branch in branches for nested in branch.walk()}
    whole = branches and all(stmt in vouched for stmt in launch.walk() if stmt.op is ops.CHECK)
    return operands(launch).index(branches[0].args[0]) if whole else None


def _updated(program: Program, launch: Stmt) -> list[int] | None:
    aliases = program.aliases
    reads, writes = aliases.effects(launch)
    changed = (reads & writes) - {result for stmt in launch.walk() for result in stmt.results}
    if not changed.isdisjoint(aliases.stored):
        return None
    return [k for k, value in enumerate(operands(launch)) if not changed.isdisjoint(aliases.roots(value))]


class _Entry(MemoryLowering):
    def define(self, follows: bool) -> abi.Variant:
        code, launch, places = self.code, self.launch, list(self.storage.places.values())
        given, workspaces = operands(launch), [place for place in places if place.home is Home.WORKSPACE]
        params = [self.operand(value, given) for value in given]
        self.homes = {}
        for place in workspaces:
            param, self.homes[place.stmt.result] = self.pointer("workspace", f"noalias align {_FRESH}")
            params.append(param)
        params += self.runtime_parameters()
        self.begin(follows)
        self.homes |= {place.stmt.result: self.set_aside(place) for place in places if place not in workspaces}
        passing = any(not place.lasting for place in places if place.home in (Home.WORKSPACE, Home.ARENA))
        strides = passing or ops.PUSH in launch.ops
        self.run_blocks(strides)
        code.do("ret void")
        symbol = self.module.symbol(launch.launch.name)
        code.define(f'ptx_kernel void {symbol}({", ".join(params)}) nounwind "nvvm.maxntid"="{self.threads}"')
        stacks = (self.storage.place_of(stmt.args[0]) for stmt in launch.walk() if stmt.op is ops.PUSH)
        lasts = any(p is None or p.lasting for p in (*stacks, *(p for p in places if p.home is Home.ARENA)))
        return abi.Variant(
            symbol.lstrip("@"),
            self.storage.shared_bytes * self.cooperates,
            [self.described(place, given) for place in workspaces],
            *(strides, self.uses_arena, lasts, self.may_fail),
        )

    def described(self, place: Place, given: Sequence[Value]) -> abi.Workspace:
        unit = place.unit * (self.threads if place.of_thread and not place.lasting else 1)
        factors = [place.size, *(loop.args[0] for loop in place.loops)]
        for factor in factors:
            unit *= 1 if factor.serial else max(literal(factor), 0)
        return abi.Workspace(unit, [given.index(factor) for factor in factors if factor.serial], place.lasting)

    # Parameters.

    def pointer(self, hint: str | None, attributes: str) -> tuple[str, str]:
        """A parameter's declaration, and the pointer as the rest of the code uses it."""
        name = self.code.name(hint)
        return f"{_GLOBAL} {attributes} {name}", self.code.let(f"addrspacecast {_GLOBAL} {name} to ptr", hint)

    def operand(self, value: Value, given: Sequence[Value]) -> str:
        if value.type.is_pointer:
            declaration, self.names[value] = self.pointer(value.name, self.guarantees(value, given))
            return declaration
        self.names[value] = name = self.code.name(value.name)
        bounded = value.type is INT and INT_MIN < value.low <= value.high < INT_MAX
        attribute = f" range(i64 {value.low}, {value.high + 1})" if bounded else ""
        return f"{llvm_type(value.type)}{attribute} {name}"

    def guarantees(self, pointer: Value, given: Sequence[Value]) -> str:
        aliases = self.program.aliases
        roots, (alignment, size) = aliases.roots(pointer), self.extent(pointer)
        readonly = roots.isdisjoint(aliases.effects(self.launch).writes) and roots.isdisjoint(aliases.stored)
        others = (other for other in given if other is not pointer and other.type.is_pointer)
        alone = roots.isdisjoint(aliases.stored) and not any(aliases.may_alias(pointer, other) for other in others)
        attributes = {
            "noalias": readonly or alone,
            "readonly": readonly,
            f"align {alignment}": True,
            f"dereferenceable({size})": size > 0,
        }
        return " ".join(name for name, holds in attributes.items() if holds)

    def extent(self, pointer: Value) -> tuple[int, int]:
        """The least alignment that it has in any call, and the fewest bytes that can be read from it."""
        aliases, unit = self.program.aliases, pointer.type.pointee.size
        if choice := pointer.made_by(ops.SELECT):
            first, second = map(self.extent, choice.args[1:])
            return min(first[0], second[0]), min(first[1], second[1])
        if array := aliases.function.arrays.get(pointer):
            return abi.ARRAY_ALIGNMENT if array.strides is None else min(unit, 8), unit
        if (maker := aliases.makers.get(pointer)) and maker.op is ops.ALLOC:
            return _FRESH, max(maker.args[0].low, 0) * unit
        return min(unit, 8), 0

    def runtime_parameters(self) -> list[str]:
        for name in ("status", "arena"):
            self.code.do(f"%{name} = addrspacecast {_GLOBAL} %{name}.global to ptr")
        status = f"{_GLOBAL} noalias align {_FRESH} dereferenceable({abi.STATUS_BYTES}) %status.global"
        return [status, "i32 %serial", f"{_GLOBAL} align {_FRESH} %arena.global", "i64 %capacity"]

    # The body.

    def register(self, name: str, low: int, high: int) -> str:
        self.module.declare("i32", f"llvm.nvvm.read.ptx.sreg.{name}", ())
        return self.code.let(f"call range(i32 {low}, {high}) i32 @llvm.nvvm.read.ptx.sreg.{name}()", name)

    def begin(self, follows: bool) -> None:
        code = self.code
        if _SHARED not in self.module.parts:
            self.module.parts.append(_SHARED)
        self.shared = code.let("addrspacecast ptr addrspace(3) @shared to ptr", "shared")
        self.thread = self.register("tid.x", 0, self.threads)
        self.real_block = code.let(f"zext nneg i32 {self.register('ctaid.x', 0, MOST_BLOCKS)} to i64", "block")
        if follows:
            with when(code, code.let("icmp sgt i32 %serial, 0")):
                failed = code.let("load i32, ptr %status")
                sound = f"or i1 {code.let(f'icmp eq i32 {failed}, 0')}, {code.let(f'icmp eq i32 {failed}, %serial')}"
                onward = code.unless(code.let(sound))
                code.do("ret void")
                code.begin(onward)

    def run_blocks(self, strides: bool) -> None:
        code, body = self.code, self.launch.body
        if not strides:
            self.names[body.params[0]] = self.real_block
            self.block(body)
            return
        position, head, done = code.slot("i64", "block"), code.new_label("blocks"), code.new_label("endblocks")
        launched = code.let(f"zext i32 {self.register('nctaid.x', 1, -(2**31))} to i64")
        code.do(f"store i64 {self.real_block}, ptr {position}")
        code.jump(head)
        code.begin(head)
        self.names[body.params[0]] = block = code.let(f"load i64, ptr {position}", "block")
        self.block(body)
        if self.cooperates:
            self.barrier()
        code.do(f"store i64 {(following := code.let(f'add nuw nsw i64 {block}, {launched}'))}, ptr {position}")
        code.fork(code.let(f"icmp slt i64 {following}, {self[self.launch.args[0]]}"), head, done)
        code.begin(done)
