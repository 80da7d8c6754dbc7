"""Scalar replacement of aggregates: turns a small array that is only indexed by literals into plain values.

Loops and branches that change an element carry or yield it:

    %t = alloc zeroed *f64 2   =>   %y = for %i in range(%n) carry(%0 = 0.0):
    for %i in range(%n):              yield (add %0, %v)
      accumulate %t[1], %v
    %y = load %t[1]
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F32

_MOST_ELEMENTS = 64
_Element = tuple[Value, int]


def scalarise(function: Function) -> Function:
    arrays = _candidates(function.body)
    return _Scalariser(arrays).run(function) if arrays else function


def _element(stmt: Stmt) -> _Element | None:
    pointer, subscripts, strides = stmt.access
    if any(value.serial for value in (*subscripts, *strides)):
        return None
    return pointer, sum(literal(i) * literal(stride) for i, stride in zip(subscripts, strides, strict=True))


def _candidates(body: Block) -> set[Value]:
    arrays: set[Value] = set()
    for stmt in body.walk():
        if stmt.op is ops.ALLOC:
            element = stmt.result.type.pointee
            if 0 < (literal(stmt.args[0]) or 0) <= _MOST_ELEMENTS and element is element.loaded:
                arrays.add(stmt.result)
        elif stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE) and stmt.is_plain and _element(stmt):
            arrays.difference_update(stmt.args[1:])
        elif stmt.op is ops.IF or (stmt.op in ops.LOOPS and stmt.is_plain):
            arrays.difference_update(stmt.args)
        else:
            arrays.difference_update(stmt.free)
    yielded = (result for stmt in body.walk() for block in stmt.blocks for result in block.results)
    return arrays.difference(yielded, body.results)


class _Scalariser(Rewriter):
    def __init__(self, arrays: set[Value]) -> None:
        super().__init__()
        self.arrays = arrays
        self.contents: dict[_Element, Value] = {}

    def read(self, elements: Sequence[_Element]) -> list[Value]:
        return [self.contents.get(element) or zero(element[0].type.pointee) for element in elements]

    def changed_by(self, stmt: Stmt) -> list[_Element]:
        outer = self.arrays.intersection(stmt.free)
        writes = (nested for nested in stmt.walk() if nested.op.writes and nested.args[:1] and nested.args[0] in outer)
        return list({element: None for write in writes if (element := _element(write))}) if outer else []

    def statement(self, stmt: Stmt) -> None:
        if stmt.op is ops.ALLOC and stmt.result in self.arrays:
            return
        if stmt.op.data_operands is not None and stmt.args[0] in self.arrays and (element := _element(stmt)):
            if stmt.op is ops.LOAD:
                self.bind(stmt.results, self.read([element]))
            else:
                value = self[stmt.args[-1]]
                if stmt.op is ops.ACCUMULATE:
                    with self.b.contracting(value.type is F32):  # so that a long sum may still be widened
                        value = self.b.add(self.read([element])[0], value)
                self.contents[element] = value
        elif stmt.blocks and (elements := self.changed_by(stmt)):
            results = self.through_if(stmt, elements) if stmt.op is ops.IF else self.through_loop(stmt, elements)
            self.bind(stmt.results, results[: len(stmt.results)])
            self.contents.update(zip(elements, results[len(stmt.results) :], strict=True))
        else:
            super().statement(stmt)

    def run_block(
        self, block: Block, args: Sequence[Value], elements: list[_Element], start: Sequence[Value]
    ) -> list[Value]:
        self.contents.update(zip(elements, start, strict=True))
        return [*self.inline(block, args), *self.read(elements)]

    def through_if(self, stmt: Stmt, elements: list[_Element]) -> Sequence[Value]:
        start, (then, otherwise) = self.read(elements), stmt.blocks
        return self.branch(
            stmt,
            lambda: self.run_block(then, (), elements, start),
            lambda: self.run_block(otherwise, (), elements, start),
        )

    def through_loop(self, stmt: Stmt, elements: list[_Element]) -> Sequence[Value]:
        own, added = self.extend(
            stmt, self.read(elements), lambda params, start: self.run_block(stmt.body, params, elements, start)
        )
        return [*own, *added]
