"""Prints IR with all that `parser.py` needs to read it back: strides, ranges, attributes and the types of results.

func scale(%x: *f32[%n], %n: size):
  for %i in range(%n) {parallel=True}:
    %0 = load %x[%i]
    %1 = mul %0, 2.0f
    store %x[%i], %1
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import CONTRACT, NONE
from enzpy.compiler.ir.nodes import ONE, Const, Extent, Function, Stmt, Value
from enzpy.compiler.ir.printer import Printer
from enzpy.compiler.ir.types import F32, INT, INT_MAX, INT_MIN, MAX_EXTENT

SIZE = (0, MAX_EXTENT)  # the range that is written `size`


def show_exactly(function: Function) -> str:
    return "".join(f"{line}\n" for line in _ExactPrinter(function).function(function))


class _ExactPrinter(Printer):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.arrays, self.labels = function.arrays, dict[object, int]()

    def name(self, value: Value) -> str:
        if isinstance(value, Const) and value.type.is_pointer:
            return f"null{value.type}"
        return super().name(value) + "f" * (isinstance(value, Const) and value.type is F32)

    def typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {self.type_of(value)}" for value in values)

    def type_of(self, value: Value) -> str:
        if value in self.arrays:
            return f"{value.type}{self.extent(self.arrays[value])}"
        if value.type is not INT or (value.low, value.high) == (INT_MIN, INT_MAX):
            return str(value.type)
        return "size" if (value.low, value.high) == SIZE else f"i64({value.low}..{value.high})"

    def extent(self, extent: Extent) -> str:
        shape = f"[{self.names(extent.shape)}]"
        return shape if extent.strides is None else f"{shape} by [{self.names(extent.strides)}]"

    def function(self, function: Function) -> Iterator[str]:
        yield f"func {function.name}({self.typed(function.body.params)}){' overlapping' * function.overlapping}:"
        yield from self.block(function.body, "return")

    def stmt(self, stmt: Stmt) -> list[str]:
        inferred = stmt.op in (ops.LOAD, ops.IF, *ops.LOOPS) or (stmt.op.pure and stmt.op is not ops.CAST)
        results = self.names(stmt.results) if inferred else self.typed(stmt.results)
        first, *rest = self.lines(stmt, self.attributes(stmt))
        return [f"{results} = {first}" if results else first, *rest]

    def lines(self, stmt: Stmt, attributes: str) -> list[str]:
        if stmt.op is ops.IF or stmt.op in ops.LOOPS:
            head, *rest = self.compound(stmt.replace(attrs=NONE))
            return [f"{head[:-1]}{attributes}:", *rest]
        operands: Sequence[str] = list(map(self.name, stmt.args))
        if stmt.op.data_operands is not None:
            pointer, subscripts, strides = stmt.access
            steps = (
                self.name(k) + f" * {self.name(s)}" * (s is not ONE) for k, s in zip(subscripts, strides, strict=True)
            )
            operands = [f"{self.name(pointer)}[{', '.join(steps)}]", *operands[len(stmt.access.args) :]]
        lines = [f"{stmt.op.name} {', '.join(operands)}".rstrip() + attributes]
        for block in stmt.blocks:
            lines += [f"with ({self.typed(block.params)}):", *self.block(block)]
        return lines

    def attributes(self, stmt: Stmt) -> str:
        return " {}" if stmt.attrs is CONTRACT else "" if stmt.is_plain else f" {{{self.fields(stmt.attrs)}}}"

    def fields(self, record: Any) -> str:
        if is_dataclass(record):
            defaults = {field.name: field.default for field in fields(record)}
        else:
            defaults = dict.fromkeys(record._fields, MISSING) | record._field_defaults
        given = (
            (name, getattr(record, name)) for name, default in defaults.items() if getattr(record, name) != default
        )
        return ", ".join(f"{name}={self.spelled(value)}" for name, value in given)

    def spelled(self, x: Any) -> str:
        if is_dataclass(x) or hasattr(x, "_fields"):
            return f"{type(x).__name__}({self.fields(x)})"
        # A label or a slot is only ever compared.
        return repr(x if isinstance(x, str | int | float | tuple) else self.labels.setdefault(x, len(self.labels)))
