"""The whole array that a pointer points into, where that can be told."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Extent, Function, Value


class Whole(NamedTuple):
    base: Value  # the pointer through which it is reached here
    root: Value  # its first element, which is `base` unless that is an input of a region
    extent: Extent


class Extents:
    def __init__(self, function: Function) -> None:
        self._known = dict(function.arrays)
        self._operands: dict[Value, Value] = {}
        for stmt in function.body.walk():
            if stmt.op is ops.ALLOC:
                self._known[stmt.result] = Extent(stmt.args)
            elif stmt.op in (ops.REVERSE, ops.FORWARD):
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
            while root in self._operands:
                root = base_of(self._operands[root])
            if root not in self._known:
                return None
            found[base] = Whole(base, root, self._known[root])
        return sorted(found.values(), key=lambda whole: whole.base.serial)
