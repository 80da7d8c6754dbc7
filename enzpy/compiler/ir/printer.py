"""Prints IR so that it reads like the source it came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Failure, Routine
from enzpy.compiler.ir.nodes import Block, Const, Function, Stmt, Value


def show(function: Function) -> str:
    return "".join(f"{line}\n" for line in Printer().function(function))


class Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._uses: Counter[str | None] = Counter()

    def name(self, value: Value) -> str:
        if isinstance(value, Const):
            return repr(value)
        if value not in self._names:
            count = self._uses[value.name]
            self._uses[value.name] += 1
            self._names[value] = f"%{count}" if value.name is None else f"%{value.name}" + f".{count}" * (count > 0)
        return self._names[value]

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def pairs(self, params: Iterable[Value], args: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(param)} = {self.name(arg)}" for param, arg in zip(params, args, strict=True))

    def function(self, function: Function) -> Iterator[str]:
        body = function.body
        returns = " -> " + ", ".join(str(result.type) for result in body.results) if body.results else ""
        yield f"func {function.name}({self.typed(body.params)}){returns}:"
        yield from self.block(body, "return")

    def block(self, block: Block, ending: str = "yield") -> list[str]:
        lines = [line for stmt in block.stmts for line in self.stmt(stmt)]
        if block.results or not lines:
            lines.append(f"{ending} {self.names(block.results)}".rstrip())
        return [f"  {line}" for line in lines]

    def stmt(self, stmt: Stmt) -> list[str]:
        first, *rest = self.compound(stmt) if stmt.blocks else [self.simple(stmt)]
        return [f"{self.names(stmt.results)} = {first}" if stmt.results else first, *rest]

    def simple(self, stmt: Stmt) -> str:
        name = stmt.op.name + _flags(stmt)
        if stmt.op.data_operands is not None:
            pointer, subscripts, _ = stmt.access
            data = stmt.args[len(stmt.args) - stmt.op.data_operands :]
            return ", ".join([f"{name} {self.name(pointer)}[{self.names(subscripts)}]", *map(self.name, data)])
        if stmt.op is ops.CHECK:
            exception = stmt.attr(Failure).exception
            return f"check {self.name(stmt.args[0])} else {exception if isinstance(exception, str) else 'raise'}"
        if stmt.op in (ops.CAST, ops.ALLOC):
            name += f" {stmt.result.type}"
        elif isinstance(stmt.attrs, Routine):
            name += f" {stmt.attr(Routine).function.name}"
        elif stmt.op is ops.CALLBACK:
            name += f" {stmt.attr(Callback).request[0]}"
        return f"{name} {self.names(stmt.args)}".rstrip()

    def compound(self, stmt: Stmt) -> list[str]:
        if stmt.op is ops.IF:
            then, otherwise = stmt.blocks
            lines = [f"if {self.name(stmt.args[0])}:", *self.block(then)]
            return [*lines, "else:", *self.block(otherwise)] if otherwise.stmts or otherwise.results else lines
        if stmt.op in ops.LOOPS:
            counter, *carried = stmt.body.params
            head = f"for{_flags(stmt)} {self.name(counter)} in range({self.name(stmt.args[0])})"
            head += f" while {self.name(carried[0])}" if stmt.op is ops.WHILE else ""
            head += f" carry({self.pairs(carried, stmt.args[1:])})" if carried else ""
            return [f"{head}:", *self.block(stmt.body)]
        if stmt.op is ops.FUNCTION:
            return [f"function({self.typed(stmt.body.params)}):", *self.block(stmt.body, "return")]
        lines = [f"{stmt.op.name} {self.names(stmt.args)}"]
        for block in stmt.blocks:
            lines += [f"with ({self.typed(block.params)}):", *self.block(block)]
        return lines


def _flags(stmt: Stmt) -> str:
    loop = stmt.loop
    flags = {"zeroed": stmt.allocation.zeroed, "parallel": loop.parallel, "tasks": loop.schedule == "tasks"}
    flags |= {"cold": loop.cold, f"lanes={loop.lanes}": bool(loop.lanes)}
    return "".join(f" {flag}" for flag, holds in flags.items() if holds)
