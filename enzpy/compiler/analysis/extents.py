"""The whole array that a pointer points into, where that can be told."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Extent, Function, Value, const
from enzpy.compiler.ir.types import INT


class Whole(NamedTuple):
    base: Value  # the pointer through which it is reached here
    root: Value
    extent: Extent
    offsets: tuple[Value, ...] = ()  # whose sum is how far into it `base` lies, if that is an input of a region

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.base, *self.offsets, *self.extent.shape, *(self.extent.strides or ()))

    def start(self, b: Builder, get: Callable[[Value], Value]) -> Value:
        """The offset of its first element from `base`."""
        return b.dot([get(offset) for offset in self.offsets], [const(INT, -1)] * len(self.offsets))


class Extents:
    def __init__(self, function: Function) -> None:
        self._known = dict(function.arrays)
        self._operands: dict[Value, Value] = {}
        for stmt in function.body.walk():
            if stmt.op is ops.ALLOC:
                self._known[stmt.result] = Extent(stmt.args)
            elif stmt.op in ops.REGIONS:
                self._operands.update(zip(stmt.body.params, stmt.args, strict=False))

    def of(self, pointers: Iterable[Value]) -> list[Whole] | None:
        """Every array that they may point into. All that describes these is in scope wherever the pointers are."""
        found: dict[Value, Whole] = {}
        pending = list(pointers)
        while pending:
            root = base = base_of(pending.pop())
            if choice := base.made_by(ops.SELECT):
                pending += choice.args[1:]
                continue
            offsets: list[Value] = []
            while (moved := root.made_by(ops.OFFSET)) or root in self._operands:
                offsets += moved.args[1:] if moved else ()
                root = moved.args[0] if moved else self._operands[root]
            if root not in self._known:
                return None
            found[base] = Whole(base, root, self._known[root], tuple(offsets))
        return sorted(found.values(), key=lambda whole: whole.base.serial)
