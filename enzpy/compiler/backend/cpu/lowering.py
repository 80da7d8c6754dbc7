"""Lowers the ops that depend on the CPU's runtime: memory, failures, calls into Python, functions and split mode.

Generated functions take a frame (see `runtime/support/layout.ll`) and return a status: 0, FAILED or RAISED.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from enzpy.compiler.analysis.lanes import Lanes
from enzpy.compiler.backend.cpu.lifetimes import Lifetimes
from enzpy.compiler.backend.cpu.loop_passes import fills_with_zeros
from enzpy.compiler.backend.cpu.outlining import pieces
from enzpy.compiler.backend.cpu.routines.calls import call_routine
from enzpy.compiler.backend.cpu.vecmath import MathLibrary
from enzpy.compiler.backend.cpu.vector.lanes import LaneLoop
from enzpy.compiler.backend.cpu.vector.scalar import ScalarLowering
from enzpy.compiler.backend.lowering import Program
from enzpy.compiler.backend.text import Code, Module, llvm_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Failure
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.types import BOOL, CODE, F32, F64, INT, MAX_EXTENT, Type
from enzpy.errors import Span

FAILED, RAISED = 1, 2  # the frame holds a failure; a Python exception is set
# Where generated code keeps things in a frame.
HANDLER, FAILURE, DETAILS, MOST_DETAILS, _CALLS = 8, 16, 24, 12, 120
_NO_MEMORY = Failure(
    "MemoryError", "out of memory; if a long loop's tape is the cause, wrap the loop in `enzpy.checkpointed`"
)
_TOO_DEEP = Failure("RecursionError", "maximum recursion depth exceeded in compiled code")
_PURE = "nounwind willreturn speculatable memory(none)"
_TOUCHES_FRAME = "nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)"
_POLL_MASKS = {1: 0xFFFF, 2: 0xFF}  # how seldom a loop of each height looks for Ctrl-C; higher ones always look
_FRAME = ("ptr", "%frame")


def formats(values: Sequence[Value]) -> str:
    """How Python's `struct` reads the values from slots of eight bytes."""
    return "".join({F64: "d", F32: "f4x", BOOL: "?7x"}.get(value.type, "q") for value in values)


@dataclass
class _Defined:
    symbol: str
    outer: list[Value]  # what it takes after its arguments
    span: Span | None
    requests: range | None = None  # those of a shared function, which also takes what to add to their numbers


def _anchors(span: Span | None) -> list[tuple[int, int]]:
    return [place.anchor for place in span.chain() if place.anchor] if span else []


class CpuProgram(Program):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        host = function.target
        self.lifetimes = Lifetimes(function, self.aliases)
        self.math = MathLibrary(has_fma=host.has_fma, vector_bits=host.vector_bits)
        self.attributes = (
            f'nounwind "prefer-vector-width"="{host.vector_bits}" "min-legal-vector-width"="{host.vector_bits}"'
        )
        self.requests: list[Any] = []
        self.functions: dict[Value, _Defined] = {}

    def request(self, what: Sequence[Any], args: Sequence[Value], results: Sequence[Value], span: Span | None) -> int:
        """Number something that the runtime may be asked to do."""
        anchors = _anchors(span)
        self.requests.append({"what": what, "args": formats(args), "results": formats(results), "where": anchors})
        return len(self.requests) - 1

    def repeat_requests(self, numbers: range, first: Span | None, call: Span | None) -> int:
        """For one call of a shared function, so that an error names it and not the `first`. Returns the shift."""
        old, new, shift = _anchors(first), _anchors(call), len(self.requests) - numbers.start
        for request in self.requests[numbers.start : numbers.stop]:
            own = request["where"][: len(request["where"]) - len(old)]
            self.requests.append(request | {"where": own + new} if own + old == request["where"] else request)
        return shift


class CpuLowering(ScalarLowering):
    program: CpuProgram

    def __init__(self, program: CpuProgram, module: Module) -> None:
        super().__init__(program, module)
        self.returns = "i32"  # or a structure that begins with the status
        self.shift: list[Value] = []  # within a shared function: what its caller adds to the number of each request

    def nested(self, shift: list[Value]) -> CpuLowering:
        """For another function of the module."""
        lowering = CpuLowering(self.program, self.module)
        lowering.shift = shift
        return lowering

    def needed_for(self, free: Iterable[Value]) -> list[Value]:
        """What to give a function of the module whose code uses these values."""
        used = (self.program.functions[value].outer if value.type is CODE else [value] for value in free)
        return list(dict.fromkeys(value for values in (*used, self.shift) for value in values))

    def shifted(self, number: int) -> str:
        return self.code.let(f"add i64 {self[self.shift[0]]}, {number}") if self.shift else str(number)

    def math(self, code: Code, name: str, type_: str, args: Sequence[str]) -> str:
        if self.program.math.provides(name):
            return code.let(self.program.math.call(name, type_, args))
        if type_.startswith("<"):  # libm takes one lane at a time
            lanes, _, element = type_.strip("<>").split()
            result = "poison"
            for lane in range(int(lanes)):
                value = self.math(
                    code, name, element, [code.let(f"extractelement {type_} {x}, i64 {lane}") for x in args]
                )
                result = code.let(f"insertelement {type_} {result}, {element} {value}, i64 {lane}")
            return result
        return code.call(type_, name + "f" * (type_ == "float"), *((type_, arg) for arg in args), attributes=_PURE)

    # Slots of eight bytes, in which values pass to and from Python, the tape's stack and the second pass.

    def put(self, base: str, values: Sequence[Value], tag: str = "") -> None:
        for k, value in enumerate(values):
            self.write(self.code.at(base, 8 * k), value.type, self[value], tag)

    def take(self, base: str, values: Sequence[Value], tag: str = "") -> None:
        for k, value in enumerate(values):
            self.names[value] = self.read(self.code.at(base, 8 * k), value.type, tag, value.name)

    # Failures.

    def leave(self, status: int | str) -> None:
        if self.returns != "i32":
            status = self.code.let(f"insertvalue {self.returns} poison, i32 {status}, 0")
        self.code.do(f"ret {self.returns} {status}")

    def require(self, condition: str, failure: Failure, details: Sequence[Value], span: Span | None) -> None:
        onward = self.code.unless(condition)
        self.fail(failure, details, span)
        self.code.begin(onward)

    def fail(self, failure: Failure, details: Sequence[Value], span: Span | None) -> None:
        code, details = self.code, details[:MOST_DETAILS]
        number = self.program.request(("fail", failure.exception, failure.message), details, (), span)
        code.do(f"store i64 {self.shifted(number)}, ptr {code.at('%frame', FAILURE)}")
        self.put(code.at("%frame", DETAILS), details)
        self.leave(FAILED)

    def leave_unless_zero(self, result: str, status: int | str) -> None:
        onward = self.code.unless(self.code.let(f"icmp eq i32 {result}, 0"))
        self.leave(status)
        self.code.begin(onward)

    def lower_check(self, stmt: Stmt) -> None:
        self.require(self[stmt.args[0]], stmt.attr(Failure), stmt.args[1:], stmt.span)

    def lower_callback(self, stmt: Stmt) -> None:
        code = self.code
        slots = code.slot(f"[{max(len(stmt.args), len(stmt.results), 1)} x i64]", "exchange")
        self.put(slots, stmt.args)
        number = self.program.request(stmt.attr(Callback).request, stmt.args, stmt.results, stmt.span)
        question = ("i64", self.shifted(number)), ("ptr", slots), ("i64", str(8 * len(stmt.args)))
        self.leave_unless_zero(code.call("i32", "enzpy_call_python", _FRAME, *question), RAISED)
        self.take(slots, stmt.results)

    def lower_matmul(self, stmt: Stmt) -> None:
        self.require(call_routine(self, stmt), _NO_MEMORY, (), stmt.span)

    lower_linalg = lower_matmul

    # Memory.

    def allocate(self, size: str, list_: int, span: Span | None) -> str:
        self.module.declare("noalias align 64 ptr", "enzpy_alloc", ("ptr", "i64", "i32"), "nounwind")
        memory = self.code.let(f"call ptr @enzpy_alloc(ptr %frame, i64 {size}, i32 {list_})")
        self.require(self.code.let(f"icmp ne ptr {memory}, null"), _NO_MEMORY, (), span)
        return memory

    def lower_alloc(self, stmt: Stmt, lanes: int = 1) -> None:
        code, element, elements = self.code, stmt.result.type.pointee, self[stmt.args[0]]
        list_ = self.program.lifetimes.lists.get(stmt.result)
        bounded = code.call("i64", "llvm.umin.i64", ("i64", elements), ("i64", str(2**59 // lanes)))
        size = code.let(f"mul i64 {bounded}, {element.size * lanes}")
        if list_ is None:
            memory = code.slot(f"[{int(elements) * element.size * lanes} x i8]", stmt.result.name, 64)
        else:
            memory = self.allocate(size, list_, stmt.span)
        if stmt.allocation.zeroed:
            code.call("void", "llvm.memset.p0.i64", ("ptr", memory), ("i8", "0"), ("i64", size), ("i1", "false"))
        self.names[stmt.result] = memory

    def marks(self, owner: Stmt) -> dict[int, str]:
        lists = self.program.lifetimes.trimmed_after(owner)
        return {list_: self.code.call("ptr", "enzpy_mark", _FRAME, ("i32", str(list_))) for list_ in lists}

    def release(self, marks: dict[int, str], block: Block) -> None:
        for list_, mark in marks.items():
            kept = [result for result in block.results if result.type.is_pointer]
            slots = self.code.slot(f"[{len(kept)} x ptr]", "kept")
            self.put(slots, kept)
            arguments = ("i32", str(list_)), ("ptr", mark), ("ptr", slots), ("i64", str(len(kept)))
            self.code.call("void", "enzpy_release", _FRAME, *arguments)

    def lower_for(self, stmt: Stmt) -> None:
        if stmt.loop.schedule == "tasks":
            self.run_tasks(stmt)
        elif fills_with_zeros(stmt):
            self.clear(stmt)
        elif stmt.loop.lanes and (lanes := Lanes.of(stmt, self.program.aliases)):
            # A second copy of a long body would take long to compile, and its masks matter little.
            LaneLoop(self, lanes).lower(masks_are_free=len(lanes.inside) > 200)
        else:
            super().lower_for(stmt)

    def clear(self, loop: Stmt) -> None:
        code = self.code
        self.names[loop.body.params[0]] = "0"
        address, element, tag = self.place(loop.body.stmts[0])
        count = code.call("i64", "llvm.smax.i64", self.typed(loop.args[0]), ("i64", "0"))
        size = "i64", code.let(f"mul i64 {count}, {element.size}")
        code.call("void", "llvm.memset.p0.i64", ("ptr", address), ("i8", "0"), size, ("i1", "false"), metadata=tag)

    def before_loop(self, loop: Stmt) -> object:
        return self.marks(loop)

    def after_iteration(self, loop: Stmt, state: Any) -> None:
        self.release(state, loop.body)
        height = _height(loop)
        if loop.args[0].high > _POLL_MASKS.get(height, 0) and (height > 1 or not _ends_with_memory(loop)):
            self.poll(self[loop.body.params[0]], _POLL_MASKS.get(height, 0))

    def poll(self, counter: str, mask: int) -> None:
        code = self.code
        onward = code.unless(code.let(f"icmp ne i64 {code.let(f'and i64 {counter}, {mask}')}, {mask}"), "poll")
        self.leave_unless_zero(code.call("i32", "enzpy_interrupted", _FRAME, attributes=_TOUCHES_FRAME), RAISED)
        code.jump(onward)
        code.begin(onward)

    def lower_stack(self, stmt: Stmt) -> None:
        stack = self.code.call("ptr", "enzpy_stack", _FRAME, ("i32", str(self.program.lifetimes.lists[stmt.result])))
        self.require(self.code.let(f"icmp ne ptr {stack}, null"), _NO_MEMORY, (), stmt.span)
        self.names[stmt.result] = stack

    def lower_push(self, stmt: Stmt) -> None:
        code, stack, size, header = self.code, self[stmt.args[0]], 8 * len(stmt.args[1:]), self.tag("stack top")
        top = code.let(f"load ptr, ptr {stack}{header}", "top")
        end = code.let(f"load ptr, ptr {code.at(stack, 8)}{self.tag('stack end')}", "end")
        fits, before = code.let(f"icmp ule ptr {code.at(top, size)}, {end}"), code.label
        onward = code.unless(fits, "grow")
        self.grow(stack, size, stmt.span)
        moved, after = code.let(f"load ptr, ptr {stack}{header}"), code.label
        code.jump(onward)
        code.begin(onward)
        top = code.let(f"phi ptr [ {top}, %{before} ], [ {moved}, %{after} ]", "top")
        self.put(top, stmt.args[1:], self.tag("stack contents"))
        code.do(f"store ptr {code.at(top, size)}, ptr {stack}{header}")

    def grow(self, stack: str, size: int, span: Span | None) -> None:
        grown = self.code.call("i32", "enzpy_grow", _FRAME, ("ptr", stack), ("i64", str(size)))
        self.require(self.code.let(f"icmp eq i32 {grown}, 0"), _NO_MEMORY, (), span)

    def lower_pop(self, stmt: Stmt) -> None:
        code, stack, header = self.code, self[stmt.args[0]], self.tag("stack top")
        top = code.at(code.let(f"load ptr, ptr {stack}{header}"), -8 * len(stmt.results))
        code.do(f"store ptr {top}, ptr {stack}{header}")
        self.take(top, stmt.results, self.tag("stack contents"))

    # Threads.

    def lower_threads(self, stmt: Stmt) -> None:
        self.names[stmt.result] = self.code.call("i64", "enzpy_threads")

    def run_tasks(self, loop: Stmt) -> None:
        code, outer, symbol = self.code, self.needed_for(loop.body.free), self.module.symbol("task")
        self.nested(self.shift).define_task(symbol, loop, outer)
        given = code.slot(f"[{len(outer)} x i64]", "given")
        self.put(given, outer)
        status = code.call("i32", "enzpy_parallel", _FRAME, ("ptr", symbol), ("ptr", given), self.typed(loop.args[0]))
        self.leave_unless_zero(status, status)

    def define_task(self, symbol: str, loop: Stmt, outer: Sequence[Value]) -> None:
        (number,) = self.parameters(loop.body.params)
        self.take("%given", outer)
        marks = self.marks(loop)
        self.block(loop.body)
        self.release(marks, loop.body)
        self.leave(0)
        self.code.define(f"internal i32 {symbol}(ptr noalias %frame, ptr %given, {number}) {self.program.attributes}")

    # Outlining.

    def block(self, block: Block) -> list[str]:
        self.in_pieces(block.stmts, block.results)
        return [self[result] for result in block.results]

    def in_pieces(self, stmts: Sequence[Stmt], results: Sequence[Value]) -> None:
        for part in pieces(stmts, results):
            if isinstance(part, Stmt):
                self.statements([part])
            else:
                self.call_piece(part)

    def call_piece(self, piece: Block) -> None:
        # Memory on the machine's stack must outlive the call.
        on_stack = [s for s in piece.stmts if s.op is ops.ALLOC and s.result not in self.program.lifetimes.lists]
        self.statements(on_stack)
        piece = piece.with_stmts([stmt for stmt in piece.stmts if stmt not in on_stack])
        callee, symbol, outer = self.nested(self.shift), self.module.symbol("piece"), self.needed_for(piece.free)
        params = callee.begin_function(outer, piece.results)
        callee.statements(piece.stmts)
        callee.end_function(f"{symbol}({params}) noinline", piece.results)
        self.call_function(symbol, outer, piece.results)

    # Functions that return their status and their results together.

    def begin_function(self, params: Sequence[Value], results: Sequence[Value]) -> str:
        self.returns = _with_status([result.type for result in results])
        return ", ".join(["ptr noalias %frame", *self.parameters(params)])

    def end_function(self, header: str, results: Sequence[Value]) -> None:
        code, packed = self.code, "zeroinitializer"
        for k, result in enumerate(results, 1):
            packed = code.let(f"insertvalue {self.returns} {packed}, {' '.join(self.typed(result))}, {k}")
        code.do(f"ret {self.returns} {packed}")
        code.define(f"internal fastcc {self.returns} {header} {self.program.attributes}")

    def call_function(self, symbol: str, args: Sequence[Value], results: Sequence[Value]) -> None:
        code, returns = self.code, _with_status([result.type for result in results])
        given = ", ".join(" ".join(pair) for pair in (_FRAME, *map(self.typed, args)))
        packed = code.let(f"call fastcc {returns} {symbol}({given})")
        status = code.let(f"extractvalue {returns} {packed}, 0")
        self.leave_unless_zero(status, status)
        for k, result in enumerate(results, 1):
            self.names[result] = code.let(f"extractvalue {returns} {packed}, {k}", result.name)

    # The functions of the IR.

    def lower_function(self, stmt: Stmt) -> None:
        program, symbol = self.program, self.module.symbol(stmt.result.name or "function")
        defined = _Defined(symbol, self.needed_for(stmt.free), stmt.span)
        program.functions[stmt.result] = program.functions[stmt.body.params[0]] = defined
        shift, start = [Value(INT, "shift")] * is_shared(stmt), len(program.requests)
        self.nested(shift or self.shift).define_function(symbol, stmt, [*defined.outer, *shift])
        defined.requests = range(start, len(program.requests)) if shift else None

    def define_function(self, symbol: str, stmt: Stmt, outer: Sequence[Value]) -> None:
        code, body = self.code, stmt.body
        params = self.begin_function([*body.params[1:], *outer], body.results)
        if not is_shared(stmt):
            here, limit = code.call("ptr", "llvm.stacksave.p0"), code.let("load ptr, ptr %frame")
            self.require(code.let(f"icmp ugt ptr {here}, {limit}"), _TOO_DEEP, (), stmt.span)
        if _branches_out(body):
            counter = code.at("%frame", _CALLS)
            calls = code.let(f"add i64 {code.let(f'load i64, ptr {counter}')}, 1")
            code.do(f"store i64 {calls}, ptr {counter}")
            self.poll(calls, _POLL_MASKS[1])
        marks = self.marks(stmt)
        self.block(body)
        self.release(marks, body)
        # Were a tail call made a loop, runaway recursion would never end.
        traits = "noinline" if is_shared(stmt) else '"disable-tail-calls"="true"'
        self.end_function(f"{symbol}({params}) {traits}", body.results)

    def lower_call(self, stmt: Stmt) -> None:
        callee = self.program.functions[stmt.args[0]]
        args = [*stmt.args[1:], *callee.outer]
        if callee.requests is not None:
            args.append(shift := Value(INT))
            self.names[shift] = self.shifted(self.program.repeat_requests(callee.requests, callee.span, stmt.span))
        self.call_function(callee.symbol, args, stmt.results)

    # Whole passes. Each leaves its results in the slots at `%results`.

    def define_pass(
        self,
        symbol: str,
        params: Sequence[Value],
        stmts: Sequence[Stmt],
        results: Sequence[Value],
        saved: Sequence[Value] | None = None,
        restored: Sequence[Value] | None = None,
    ) -> None:
        """What is `saved` goes in a record whose address is one more result; what is `restored` comes from it."""
        declared = ["ptr noalias %frame", "ptr noalias %results", *["ptr %record"] * (restored is not None)]
        declared += self.parameters(params)
        self.take("%record", restored or ())
        self.in_pieces(stmts, [*results, *(saved or ())])
        self.put("%results", results)
        if saved is not None:
            record = self.allocate(str(8 * len(saved)), 0, None)
            self.put(record, saved)
            self.code.do(f"store ptr {record}, ptr {self.code.at('%results', 8 * len(results))}")
        self.leave(0)
        self.code.define(f"internal i32 {symbol}({', '.join(declared)}) noinline {self.program.attributes}")


def _with_status(types: Sequence[Type]) -> str:
    return "{ " + ", ".join(["i32", *map(llvm_type, types)]) + " }"


def _ends_with_memory(loop: Stmt) -> bool:
    """Whether it cannot run for longer than it takes to pass over an array."""
    subscripts = (i for stmt in loop.body.stmts if stmt.op.data_operands is not None for i in stmt.access.subscripts)
    return loop.args[0].high <= MAX_EXTENT or any(linear(i).coefficient(loop.body.params[0]) for i in subscripts)


def _branches_out(body: Block) -> bool:
    """Whether a recursion may make more calls than the stack is deep."""
    sites = [stmt for stmt in body.walk() if stmt.op is ops.CALL or (stmt.op in ops.LOOPS and ops.CALL in stmt.ops)]
    return len(sites) > 1


def _height(stmt: Stmt) -> int:
    """How deeply loops are nested in it, itself included."""
    inner = (_height(nested) for block in stmt.blocks for nested in block.stmts if nested.blocks)
    return (stmt.op in ops.LOOPS or stmt.op is ops.FUNCTION) + max(inner, default=0)
