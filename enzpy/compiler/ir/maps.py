"""The loop nests that whole-array code is made of. Their attributes tell fusion and the GPU what each may assume."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PLAIN_LOOP, ArrayLoop, Loop
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, ZERO, Op, Stmt, Value
from enzpy.compiler.ir.types import F32, F64, Type

Index = tuple[Value, ...]

_UNORDERED = Loop(array=ArrayLoop())


FEW_TERMS = 128  # NumPy's pairwise sum also adds so many in a plain loop


def sum_type(term: Type, shape: Sequence[Value]) -> Type:
    """A long running total in float32 would lose the digits that NumPy keeps."""
    return F64 if term is F32 and math.prod(extent.high for extent in shape) > FEW_TERMS else term


def fills(stmt: Stmt) -> bool:
    return stmt.loop.array is not None and stmt.loop.array.fills


def for_each_index(b: Builder, shape: Sequence[Value], body: Callable[[Index], object], fills: bool = False) -> None:
    """Run `body` at every index of `shape`, in any order."""

    def descend(index: Index, attrs: Loop) -> None:
        if len(index) == len(shape):
            body(index)
        elif shape[len(index)] is ONE:
            descend((*index, ZERO), attrs)
        else:
            b.loop(shape[len(index)], (), lambda k, _: descend((*index, k), _UNORDERED), attrs=attrs)

    descend((), Loop(array=ArrayLoop(fills=True)) if fills else _UNORDERED)


def fold(b: Builder, shape: Sequence[Value], initial: Value, op: Op, element: Callable[[Index], Value]) -> Value:
    """Combine the elements at every index of `shape`, in any order."""
    attrs = _UNORDERED if op is ops.ADD and initial.type.is_float else Loop(array=ArrayLoop(reduction=op.name))
    return walk(b, shape, initial, lambda index, so_far: b.emit(op, so_far, element(index)), attrs)


def walk(
    b: Builder,
    shape: Sequence[Value],
    initial: Value,
    step: Callable[[Index, Value], Value],
    attrs: Loop = PLAIN_LOOP,
) -> Value:
    """Carry a value through every index of `shape`, in C order."""

    def descend(index: Index, state: Value) -> Value:
        if len(index) == len(shape):
            return step(index, state)
        if shape[len(index)] is ONE:
            return descend((*index, ZERO), state)
        return b.loop(shape[len(index)], [state], lambda k, now: [descend((*index, k), now[0])], attrs=attrs)[0]

    return descend((), initial)


def unravel(b: Builder, flat: Value, shape: Sequence[Value]) -> Index:
    """The index of the element that has a given place in C order."""
    index = []
    for size in reversed(shape[1:]):
        index.append(b.emit(ops.UNSIGNED_MOD, flat, size))
        flat = b.emit(ops.UNSIGNED_DIV, flat, size)
    return (flat, *reversed(index)) if shape else ()
