"""Splits a program for the GPU into kernels, and the host's code that asks the runtime to allocate and launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from enzpy.compiler.backend.cpu.entry import Signature, lower_for_cpu
from enzpy.compiler.backend.cpu.lowering import CpuProgram
from enzpy.compiler.backend.lowering import Program
from enzpy.compiler.backend.ptx.entries import define_kernel, operands
from enzpy.compiler.backend.text import Module
from enzpy.compiler.gpu.offload.offloading import device_memory, runs_on_device
from enzpy.compiler.ir import matrices, ops
from enzpy.compiler.ir.attributes import Callback, Failure, Multiplication
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.job import kernel_abi as abi
from enzpy.errors import CompileError


class Lowered(NamedTuple):
    host: str  # LLVM's text
    device: str
    requests: list[Any]
    kernels: list[abi.Kernel]
    failures: list[Any]  # the requests that kernels make, by their own numbers


def lower_for_gpu(function: Function, signature: Signature) -> Lowered:
    """`function` has been through `offload`."""
    splitter = _Splitter(function)
    # The entry takes only the numbers, and asks for the arrays.
    numbers = [(parameter, values) for parameter, values in signature if parameter.ndim is None]
    splitter.ask(("arrays",), (), [x for parameter, values in signature if parameter.ndim is not None for x in values])
    body = splitter.run(function).body
    body = Block([value for _, (value,) in numbers], body.stmts, body.results)
    host = function.target._replace(on_device=False)
    text, requests = lower_for_cpu(replace(function, body=body, arrays={}, overlapping=False, target=host), numbers)
    return Lowered(text, str(splitter.module), requests, splitter.kernels, splitter.failures.requests)


class _Splitter(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.program, self.module = Program(function), Module()
        self.aliases, self.failures = self.program.aliases, CpuProgram(function.with_body(Block((), (), ())))
        launches = [stmt for stmt in function.body.walk() if is_launch(stmt)]
        self.device = device_memory(function, self.aliases, launches)
        self.kernels: list[abi.Kernel] = []
        self.unsettled = False  # whether a launch may have failed since the host last waited

    def ask(self, request: tuple[Any, ...], args: Sequence[Value], results: Sequence[Value] = ()) -> tuple[Value, ...]:
        return self.b.add_stmt(ops.CALLBACK, args, results, attrs=Callback(request))

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b, args = self.b, self.values(stmt.args)
        on_device = not self.device.isdisjoint(self.aliases.roots_of(stmt.args))
        if is_launch(stmt):
            return self.launch(stmt)
        if stmt.op is ops.ALLOC and stmt.result in self.device:
            details = stmt.result.type.pointee.size, stmt.allocation.zeroed, stmt.result in self.aliases.stored
            return self.ask(("allocate", *details), args, [stmt.result.like()])
        if stmt.op is ops.LOAD and not self.device.isdisjoint(self.aliases.roots(stmt.args[0])):
            pointer, subscripts, strides = self.access(stmt)
            element, self.unsettled = pointer.type.pointee, False
            address = b.offset(pointer, b.dot(subscripts, strides))
            return self.ask(("fetch", "i64" if element.is_pointer else element.name), [address], [stmt.result.like()])
        if stmt.op is matrices.MATMUL:
            return self.ask(("matmul", args[0].type.pointee.name, stmt.attr(Multiplication).product.negated), args)
        if on_device and (stmt.op.reads or stmt.op.writes) and not runs_on_device(stmt.op):
            raise _only_on_cpu(stmt)
        if stmt.blocks:
            self.unsettled |= stmt.op is not ops.IF and _may_fail(stmt)
            unsettled = self.unsettled or _may_fail(stmt)
            results = self.loop(stmt) if stmt.op in ops.LOOPS else self.branches(stmt)
            self.unsettled = unsettled
            return results
        return super().copy(stmt)

    def branches(self, stmt: Stmt) -> Sequence[Value]:
        before = self.unsettled

        def arm(block: Block) -> list[Value]:
            self.unsettled = before
            return self.inline(block)

        if stmt.op is not ops.IF:
            return super().copy(stmt)
        return self.branch(stmt, lambda: arm(stmt.blocks[0]), lambda: arm(stmt.blocks[1]))

    def launch(self, stmt: Stmt) -> tuple[Value, ...]:
        if culprit := next((nested for nested in stmt.walk() if not runs_on_device(nested.op)), None):
            raise _only_on_cpu(culprit)

        def number(check: Stmt) -> int:
            failure, details = check.attr(Failure), check.args[1 : 1 + abi.MOST_DETAILS]
            return self.failures.request(("fail", failure.exception, failure.message), details, (), check.span)

        self.kernels.append(define_kernel(self.program, self.module, stmt, number, self.unsettled))
        self.unsettled |= _may_fail(stmt)
        return self.ask(("launch", len(self.kernels) - 1), self.values(operands(stmt)))

    def loop(self, stmt: Stmt) -> Sequence[Value]:
        """Each iteration gives back the device's memory that it took and does not hand on."""
        made = {s.result for s in stmt.body.walk() if s.op in (ops.ALLOC, ops.NEW_STACK)} & self.device
        if not made:
            return super().copy(stmt)
        (mark,) = self.ask(("mark",), (), [Value(INT)])
        # A stack that grows points to the arena that it moves to.
        stacks = self.aliases.roots_of(push.args[0] for push in stmt.body.walk() if push.op is ops.PUSH)
        contained = (made & self.aliases.stored) | (stacks & self.device) <= self.aliases.private_to(stmt.body)

        def iteration(params: Sequence[Value], _: object) -> list[Value]:
            results = self.inline(stmt.body, params)
            self.ask(("release", contained), [mark, *(result for result in results if result.type.is_pointer)])
            return results

        return self.extend(stmt, (), iteration)[0]


def _may_fail(stmt: Stmt) -> bool:
    return any(is_launch(nested) and ops.CHECK in nested.ops for nested in stmt.walk())


def _only_on_cpu(stmt: Stmt) -> CompileError:
    if stmt.op in (ops.FUNCTION, ops.CALL):
        return CompileError("a kernel on the GPU cannot be recursive", stmt.span, "write the recursion as a loop")
    if stmt.op is ops.CALLBACK:
        problem = "Python cannot be called from a kernel on the GPU, nor be handed an array that is there"
        return CompileError(problem, stmt.span, "return what it needs, and call it afterwards")
    remedy = "do this step outside the function with CuPy, or pass NumPy arrays"
    return CompileError("this needs LAPACK or BLAS, which enzpy has only on the CPU", stmt.span, remedy)
