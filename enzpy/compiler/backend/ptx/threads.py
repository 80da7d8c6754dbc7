"""Lowers a kernel's control: every thread runs its own iteration of each phase, and all the code between phases.

A thread whose check fails records that, and skips its phases until the next barrier, where its whole block ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from enzpy.compiler.analysis.reductions import Reductions, identity
from enzpy.compiler.backend.lowering import Lowering, Program
from enzpy.compiler.backend.ptx import warps
from enzpy.compiler.backend.ptx.hazards import Hazards
from enzpy.compiler.backend.ptx.storage import Home, Storage
from enzpy.compiler.backend.ptx.warps import when
from enzpy.compiler.backend.scalars import lower_pure
from enzpy.compiler.backend.text import Code, Module, llvm_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import NONE, Phase
from enzpy.compiler.ir.launches import WARP, is_phase
from enzpy.compiler.ir.nodes import Op, Stmt, Value
from enzpy.compiler.job import kernel_abi as abi

_NARROW_DIVISIONS = {ops.UNSIGNED_DIV: "udiv", ops.UNSIGNED_MOD: "urem"}
Numbering = Callable[[Stmt], int]  # gives a check the number of the request that raises its exception


class ThreadLowering(Lowering):
    thread: str  # the index, as an i32
    shared: str  # the start of shared memory

    def __init__(self, program: Program, module: Module, storage: Storage, number: Numbering) -> None:
        super().__init__(program, module)
        self.launch, self.threads, self.storage, self.number = storage.launch, storage.threads, storage, number
        self.hazards, self.reductions = Hazards(self.launch, storage), Reductions(self.launch.body)
        self.uses_arena = ops.PUSH in self.launch.ops or any(p.home is Home.ARENA for p in storage.places.values())
        self.may_fail = self.uses_arena or ops.CHECK in self.launch.ops
        self.index: Value | None = None  # the counter of the present phase
        self._exit: str | None = None  # where a thread that has failed goes on
        self._failed = self.code.slot("i1", "failed")
        self.code.do(f"store i1 false, ptr {self._failed}")

    @property
    def cooperates(self) -> bool:
        """Whether threads ever wait for each other."""
        places = self.storage.places.values()
        together = any(not place.of_thread and place.home is not Home.PRIVATE for place in places)
        stacks = any(stmt.op is ops.POP and stmt not in self.hazards.sharing.phase_of for stmt in self.launch.walk())
        sums = any(is_phase(stmt) and stmt.results for stmt in self.launch.walk())
        return bool(self.hazards.barriers) or together or stacks or sums

    def math(self, code: Code, name: str, type_: str, args: Sequence[str]) -> str:
        return code.call(type_, f"__nv_{name}" + "f" * (type_ == "float"), *((type_, arg) for arg in args))

    def statements(self, stmts: Sequence[Stmt]) -> None:
        code = self.code
        for stmt in stmts:
            if stmt in self.hazards.barriers:
                self.barrier()
            if stmt.op in _NARROW_DIVISIONS and all(0 <= arg.low <= arg.high < 2**32 for arg in stmt.args):
                x, y = (code.let(f"trunc i64 {self[arg]} to i32") for arg in stmt.args)
                y = code.call("i32", "llvm.umax.i32", ("i32", y), ("i32", "1")) if stmt.args[1].low == 0 else y
                result = code.let(f"{_NARROW_DIVISIONS[stmt.op]} i32 {x}, {y}")
                self.names[stmt.result] = code.let(f"zext i32 {result} to i64", stmt.result.name)
            else:
                super().statements([stmt])

    # Failures.

    def require(self, condition: str, number: int, details: Sequence[Value] = ()) -> None:
        code = self.code
        onward = code.unless(condition)
        claim = code.let("cmpxchg ptr %status, i32 0, i32 %serial monotonic monotonic")
        with when(code, code.let(f"extractvalue {{ i32, i1 }} {claim}, 1")):
            code.do(f"store i32 {number}, ptr {code.at('%status', abi.FAILURE)}")
            for k, detail in enumerate(details[: abi.MOST_DETAILS]):
                self.write(code.at("%status", abi.DETAILS + 8 * k), detail.type, self[detail])
        if self._exit:
            code.do(f"store i1 true, ptr {self._failed}")
            code.jump(self._exit)
        else:
            code.do("ret void")
        code.begin(onward)

    def lower_check(self, stmt: Stmt) -> None:
        self.require(self[stmt.args[0]], self.number(stmt), stmt.args[1:])

    @contextmanager
    def apart(self, condition: str = "true") -> Iterator[None]:
        """Code that the threads do not run in step, for those that have not failed and meet the condition."""
        code, start, done = self.code, self.code.new_label("phase"), self.code.new_label("endphase")
        if self.may_fail and self.cooperates:
            self._exit = done
            condition = code.let(f"select i1 {code.let(f'load i1, ptr {self._failed}')}, i1 false, i1 {condition}")
        code.fork(condition, start, done)
        code.begin(start)
        yield
        code.jump(done)
        code.begin(done)
        self._exit = None

    def is_first(self) -> str:
        return self.code.let(f"icmp eq i32 {self.thread}, 0")

    def lane(self) -> str:
        return self.code.let(f"and i32 {self.thread}, {WARP - 1}")

    def barrier(self) -> None:
        code = self.code
        if not self.may_fail:
            code.call("void", "llvm.nvvm.barrier0")
            return
        failed = code.let(f"zext i1 {code.let(f'load i1, ptr {self._failed}')} to i32")
        onward = code.unless(code.let(f"icmp eq i32 {code.call('i32', 'llvm.nvvm.barrier0.or', ('i32', failed))}, 0"))
        code.do("ret void")
        code.begin(onward)
        code.do(f"store i1 false, ptr {self._failed}")

    # Phases.

    def lower_for(self, stmt: Stmt) -> None:
        if not is_phase(stmt):
            super().lower_for(stmt)
            return
        code, (index, *carried) = self.code, stmt.body.params
        combiners = self.reductions.combiners(stmt)
        slots = [code.slot(llvm_type(param.type), "part") for param in carried]
        self.names[index] = code.let(f"zext nneg i32 {self.thread} to i64", "thread")
        for param, op, slot in zip(carried, combiners, slots, strict=True):
            self.names[param] = self[identity(op, param.type)]
            code.do(f"store {' '.join(self.typed(param))}, ptr {slot}")
        self.index = index
        if stmt in self.storage.exchanges:
            self.block(stmt.body)  # a shuffle needs every lane, and can do no harm
        else:
            with self.apart():
                for param, part, slot in zip(carried, self.block(stmt.body), slots, strict=True):
                    code.do(f"store {llvm_type(param.type)} {part}, ptr {slot}")
        self.index = None
        for result, initial, op, slot in zip(stmt.results, stmt.args[1:], combiners, slots, strict=True):
            part, combine = code.let(f"load {llvm_type(result.type)}, ptr {slot}"), partial(self.combine, op, result)
            total = self.count(part) if stmt.loop.grid == Phase(votes=True) else self.reduce(result, part, combine)
            self.names[result] = combine(self[initial], total)

    def combine(self, op: Op, like: Value, x: str, y: str) -> str:
        return lower_pure(self.code, Stmt(op, (like, like), (like,), (), NONE, None), (x, y), "", self.math)

    def count(self, vote: str) -> str:
        code = self.code
        if self.may_fail:
            self.barrier()
        total = code.call("i32", "llvm.nvvm.barrier0.popc", ("i32", code.let(f"trunc i64 {vote} to i32")))
        return code.let(f"zext i32 {total} to i64")

    def reduce(self, like: Value, part: str, combine: warps.Combine) -> str:
        """The combination of every thread's part, in every thread."""
        code, type_ = self.code, like.type
        part = warps.reduce_warp(code, llvm_type(type_), part, combine, self.thread, self.threads)
        with when(code, code.let(f"icmp eq i32 {self.lane()}, 0")):
            warp = code.let(f"udiv i32 {self.thread}, {WARP}")
            self.write(code.let(f"getelementptr i64, ptr {self.shared}, i32 {warp}"), type_, part)
        self.barrier()
        with self.announcing() as outbox:
            for warp_start in range(WARP, self.threads, WARP):
                part = combine(part, self.read(code.at(self.shared, 8 * warp_start // WARP), type_))
            self.write(outbox, type_, part)
        return self.read(outbox, type_)

    @contextmanager
    def announcing(self) -> Iterator[str]:
        """The first thread writes to the address given, for all to read. A barrier must come between two uses."""
        outbox = self.code.at(self.shared, 8 * WARP)
        with self.apart(self.is_first()):
            yield outbox
        self.barrier()
