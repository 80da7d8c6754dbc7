"""The loop nests that whole-array code is made of. Their attributes tell fusion and the GPU what each may assume."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, ZERO, Value
from enzpy.compiler.ir.ops import Op
from enzpy.compiler.ir.types import F32, F64, Type

Index = tuple[Value, ...]

INDEPENDENT = "independent"  # the iterations meet only in sums
FILLS = "fills"  # on the outermost loop of a nest whose one store fills a new array, at the loops' own counters
REDUCTION = "reduction"  # the op, which may be regrouped, that folds each iteration into the one carried value
MARKS = (INDEPENDENT, FILLS, REDUCTION)

TOTALS = "totals"  # on the allocation of float32 sums that NumPy may make pairwise: see `widening/arrays.py`
FEW_TERMS = 128  # NumPy's pairwise sum also adds so many in a plain loop


def sum_type(term: Type, shape: Sequence[Value]) -> Type:
    """A long running total in float32 would lose the digits that NumPy keeps."""
    return F64 if term is F32 and math.prod(extent.high for extent in shape) > FEW_TERMS else term


def sweep(b: Builder, shape: Sequence[Value], body: Callable[[Index], object], fills: bool = False) -> None:
    """Run `body` at every index of `shape`, in any order."""

    def descend(index: Index, attrs: Mapping[str, Any]) -> None:
        if len(index) == len(shape):
            body(index)
        elif shape[len(index)] is ONE:
            descend((*index, ZERO), attrs)
        else:
            b.loop(shape[len(index)], (), lambda k, _: descend((*index, k), {INDEPENDENT: True}), attrs=attrs)

    descend((), {INDEPENDENT: True, FILLS: True} if fills else {INDEPENDENT: True})


def fold(b: Builder, shape: Sequence[Value], initial: Value, op: Op, element: Callable[[Index], Value]) -> Value:
    """Combine the elements at every index of `shape`, in any order."""
    attrs = {INDEPENDENT: True} if op is ops.ADD and initial.type.is_float else {REDUCTION: op}
    return walk(b, shape, initial, lambda index, so_far: b.emit(op, so_far, element(index)), attrs)


def walk(
    b: Builder,
    shape: Sequence[Value],
    initial: Value,
    step: Callable[[Index, Value], Value],
    attrs: Mapping[str, Any] | None = None,
) -> Value:
    """Carry a value through every index of `shape`, in C order."""

    def descend(index: Index, state: Value) -> Value:
        if len(index) == len(shape):
            return step(index, state)
        if shape[len(index)] is ONE:
            return descend((*index, ZERO), state)
        return b.loop(shape[len(index)], [state], lambda k, now: [descend((*index, k), now[0])], attrs=attrs or {})[0]

    return descend((), initial)


def unravel(b: Builder, flat: Value, shape: Sequence[Value]) -> Index:
    """The index of the element that has a given place in C order."""
    index = []
    for size in reversed(shape[1:]):
        index.append(b.emit(ops.UNSIGNED_MOD, flat, size))
        flat = b.emit(ops.UNSIGNED_DIV, flat, size)
    return (flat, *reversed(index)) if shape else ()
