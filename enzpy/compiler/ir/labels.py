"""Integers that tell apart the things which one place in a program makes, in each iteration of the loops around it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.nodes import Value, const
from enzpy.compiler.ir.types import INT

_ODD = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio, whose multiples stay far apart


def open_loops(b: Builder) -> Iterator[Scope]:
    scope: Scope | None = b.scope
    while scope is not None:
        if scope.kind is Kind.LOOP:
            yield scope
        scope = scope.parent


def instance_label(b: Builder, site: int, loops: Iterable[Scope]) -> Value:
    """A hash, which is pure and so costs nothing where it is not used."""
    label: Value = const(INT, site * _ODD)
    for loop in loops:
        label = b.emit(ops.WRAPPING_MUL, b.emit(ops.WRAPPING_ADD, label, loop.params[0]), const(INT, _ODD))
    return label
