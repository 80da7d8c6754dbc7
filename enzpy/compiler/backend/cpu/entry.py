"""A whole CPU module: the compiled passes, and entries that Python calls as built-in functions.

An entry takes a handler and then the parameters. It returns a tuple of the results, or NotImplemented if an array is
not exactly as the code needs it; one more argument says that Python has already checked the arrays for overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from enzpy.compiler.backend.cpu.loop_passes import needs_loop_passes
from enzpy.compiler.backend.cpu.lowering import DETAILS, FAILED, FAILURE, HANDLER, MOST_DETAILS, CpuLowering, CpuProgram
from enzpy.compiler.backend.text import Module, llvm_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import Block, Function, Value
from enzpy.compiler.ir.types import BOOL, F32, INT
from enzpy.compiler.job.description import ENTRIES, NATIVE_ENTRY, Parameter
from enzpy.compiler.llvm import ALREADY_OPTIMISED

_DATA, _SHAPE, _STRIDES = 16, 32, 40  # in NumPy's array object
_C_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400
_SPEC = "{ ptr" + ", i32" * 9 + " }"  # `%ArraySpec` in `runtime/support/python.ll`
_LONG_RUNNING = frozenset((*ops.LOOPS, ops.FUNCTION, *MATRIX_OPS))
_MOST_OPTIMISED = 100  # parameters: to find registers for more takes LLVM long, and they end up on the stack
Signature = Sequence[tuple[Parameter, Sequence[Value]]]


def lower_for_cpu(function: Function, signature: Signature, native_entry: bool = False) -> tuple[str, list[Any]]:
    """The module's text, and the requests that it may make of its handler."""
    program, module, body = CpuProgram(function), Module(), function.body
    pause = next((k for k, stmt in enumerate(body.stmts) if stmt.op is ops.SUSPEND), None)
    first = module.symbol(function.name)
    if pause is None:
        CpuLowering(program, module).define_pass(first, body.params, body.stmts, body.results)
        _Entry(program, module).define(ENTRIES[0], first, signature, body)
        if native_entry:
            _Entry(program, module).define_native(first, body)
    else:
        suspend, second = body.stmts[pause], module.symbol(f"{function.name}_reverse")
        before = Block(body.params, body.stmts[:pause], suspend.args)
        after = Block(suspend.results, body.stmts[pause + 1 :], body.results)
        live = list(after.free)
        CpuLowering(program, module).define_pass(first, before.params, before.stmts, before.results, saved=live)
        CpuLowering(program, module).define_pass(second, after.params, after.stmts, after.results, restored=live)
        _Entry(program, module).define(ENTRIES[0], first, signature, before, pauses=True)
        seeds = [(Parameter(-1, "float64"), [seed]) for seed in after.params]
        _Entry(program, module).define(ENTRIES[1], second, seeds, after, resumes=True)
    module.parts.append(program.math.definitions())
    module.declarations |= program.math.declarations()
    return str(module) + ("" if needs_loop_passes(function) else ALREADY_OPTIMISED), program.requests


class _Entry(CpuLowering):
    def define(
        self, name: str, callee: str, signature: Signature, body: Block, pauses: bool = False, resumes: bool = False
    ) -> None:
        code, first = self.code, 1 + resumes
        self.check_arrays(signature, first)
        args = [("ptr", code.call("ptr", "PyLong_AsVoidPtr", ("ptr", self.argument(1))))] if resumes else []
        for position, (parameter, values) in enumerate(signature, first):
            (self.unbox if parameter.ndim is None else self.open_array)(self.argument(position), parameter, values)
        frame, results = code.slot("[256 x i8]", "frame", 16), code.slot(f"[{len(body.results) + 1} x i64]", "results")
        args = [("ptr", frame), ("ptr", results), *args, *map(self.typed, body.params)]

        code.call("void", "enzpy_begin", ("ptr", frame))
        code.do(f"store ptr {self.argument(0)}, ptr {code.at(frame, HANDLER)}")
        thread = code.call("ptr", "PyEval_SaveThread") if _LONG_RUNNING & body.ops else None
        status = code.let(f"call i32 {callee}({', '.join(map(' '.join, args))})", "status")
        if thread:
            code.call("void", "PyEval_RestoreThread", ("ptr", thread))
        self.report_failure(frame, status)

        outputs = [Value(result.type) for result in body.results] + [Value(INT)] * pauses
        self.take(results, outputs)
        if pauses:
            outputs.append(Value(INT))
            self.names[outputs[-1]] = code.let(
                f"ptrtoint ptr {code.call('ptr', 'enzpy_detach', ('ptr', frame))} to i64"
            )
        code.call("void", "enzpy_end", ("ptr", frame))
        code.do(f"ret ptr {self.box(outputs)}")
        plain = " noinline optnone" * (len(body.params) > _MOST_OPTIMISED)
        code.define(f"ptr @{name}(ptr %self, ptr %args, i64 %count){plain}")

    def define_native(self, callee: str, body: Block) -> None:
        code = self.code
        self.take("%slots", body.params)
        results = code.slot(f"[{len(body.results) + 1} x i64]", "results")
        args = [("ptr", "%frame"), ("ptr", results), *map(self.typed, body.params)]
        status = code.let(f"call i32 {callee}({', '.join(map(' '.join, args))})", "status")
        code.do(f"ret i32 {status}")
        code.define(f"i32 @{NATIVE_ENTRY}(ptr %frame, ptr %slots)")

    def argument(self, position: int) -> str:
        return self.code.let(f"load ptr, ptr {self.code.at('%args', 8 * position)}")

    def return_unless(self, condition: str, result: str) -> None:
        onward = self.code.unless(condition)
        if result != "null":
            self.code.call("void", "Py_IncRef", ("ptr", result))
        self.code.do(f"ret ptr {result}")
        self.code.begin(onward)

    def external(self, symbol: str) -> str:
        declaration = f"@{symbol} = external global i8"
        if declaration not in self.module.parts:
            self.module.parts.append(declaration)
        return f"@{symbol}"

    def check_arrays(self, signature: Signature, first: int) -> None:
        specs = []
        for position, (parameter, values) in enumerate(signature, first):
            if parameter.ndim is not None:
                flags = _ALIGNED | _C_CONTIGUOUS * parameter.contiguous | _WRITEABLE * parameter.written
                primal = -1 if parameter.shadow_of is None else first + parameter.shadow_of
                uses = parameter.written | parameter.mirrored << 1
                copying = parameter.argument, parameter.family, int(parameter.copy_written)
                fields = (position, parameter.ndim, flags, primal, uses, values[0].type.pointee.size, *copying)
                dtype = self.external(f"enzpy_dtype_{parameter.dtype}")
                specs.append(f"{_SPEC} {{ ptr {dtype}, {', '.join(f'i32 {field}' for field in fields)} }}")
        if specs:
            table = self.module.symbol("arrays")
            self.module.parts.append(f"{table} = private constant [{len(specs)} x {_SPEC}] [{', '.join(specs)}]")
            trusted = self.code.let(f"icmp ugt i64 %count, {first + len(signature)}")
            arguments = (
                ("ptr", "%args"),
                ("ptr", self.external("enzpy_ndarray")),
                ("ptr", table),
                ("i64", str(len(specs))),
            )
            fit = self.code.call("i1", "enzpy_arrays_fit", *arguments, ("i1", trusted))
            self.return_unless(fit, self.external("_Py_NotImplementedStruct"))

    def open_array(self, array: str, parameter: Parameter, values: Sequence[Value]) -> None:
        code, ndim = self.code, parameter.ndim or 0
        first, shape, strides = values[0], values[1 : 1 + ndim], values[1 + ndim :]
        self.names[first] = code.let(f"load ptr, ptr {code.at(array, _DATA)}", first.name)
        self.take(code.let(f"load ptr, ptr {code.at(array, _SHAPE)}"), shape)
        self.take(code.let(f"load ptr, ptr {code.at(array, _STRIDES)}"), strides)
        for stride in strides:
            self.names[stride] = code.let(f"sdiv i64 {self[stride]}, {first.type.pointee.size}", stride.name)

    def unbox(self, number: str, parameter: Parameter, values: Sequence[Value]) -> None:
        code, (value,) = self.code, values
        if value.type is BOOL:
            self.names[value] = code.let(f"icmp sgt i32 {code.call('i32', 'PyObject_IsTrue', ('ptr', number))}, 0")
            return
        if value.type.is_float:
            raw = code.call("double", "PyFloat_AsDouble", ("ptr", number))
            plausible = code.let(f"fcmp une double {raw}, -1.0")
        else:
            reader = "PyLong_AsUnsignedLongLongMask" if parameter.dtype == "uint64" else "PyLong_AsLongLong"
            raw = code.call("i64", reader, ("ptr", number))
            plausible = code.let(f"icmp ne i64 {raw}, -1")
        onward = code.unless(plausible, "suspect")
        self.return_unless(code.let(f"icmp eq ptr {code.call('ptr', 'PyErr_Occurred')}, null"), "null")
        code.jump(onward)
        code.begin(onward)
        self.names[value] = code.let(f"fptrunc double {raw} to float") if value.type is F32 else raw

    def report_failure(self, frame: str, status: str) -> None:
        """The handler raises the exception that a failure stands for."""
        code = self.code
        onward = code.unless(code.let(f"icmp eq i32 {status}, 0"))
        code.call("void", "enzpy_end", ("ptr", frame))  # first, as Python may need the memory
        report, finish = code.new_label("report"), code.new_label("finish")
        code.fork(code.let(f"icmp eq i32 {status}, {FAILED}"), report, finish)
        code.begin(report)
        number = code.let(f"load i64, ptr {code.at(frame, FAILURE)}")
        details = ("ptr", code.at(frame, DETAILS)), ("i64", str(8 * MOST_DETAILS))
        code.call("i32", "enzpy_call_python", ("ptr", frame), ("i64", number), *details)
        code.jump(finish)
        code.begin(finish)
        code.do("ret ptr null")
        code.begin(onward)

    def box(self, values: Sequence[Value]) -> str:
        code = self.code
        packed = code.call("ptr", "PyTuple_New", ("i64", str(len(values))))
        self.return_unless(code.let(f"icmp ne ptr {packed}, null"), "null")
        for k, value in enumerate(values):
            raw = self[value]
            if value.type.is_float:
                wide = code.let(f"fpext float {raw} to double") if value.type is F32 else raw
                item = code.call("ptr", "PyFloat_FromDouble", ("double", wide))
            elif value.type is BOOL:
                item = code.call("ptr", "PyBool_FromLong", ("i64", code.let(f"zext i1 {raw} to i64")))
            else:
                assert llvm_type(value.type) == "i64"
                item = code.call("ptr", "PyLong_FromLongLong", ("i64", raw))
            code.call("i32", "PyTuple_SetItem", ("ptr", packed), ("i64", str(k)), ("ptr", item))
        return packed
