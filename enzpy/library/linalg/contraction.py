"""Sums of products over labelled axes, which every product of arrays comes down to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from enzpy.compiler.frontend.values.arithmetic import binary
from enzpy.compiler.frontend.values.numbers import convert
from enzpy.compiler.frontend.values.objects import DType, Scalar
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import Index, fold, for_each_index, sum_type
from enzpy.compiler.ir.matrices import Matrix, matmul
from enzpy.compiler.ir.nodes import ONE, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.library.numpy.conversion import as_array

Labels = tuple[Hashable, ...]
Extents = Mapping[Hashable, Value]


class Labelled(NamedTuple):
    """An array with a different label on each axis. An axis of length 1 stretches to its label's extent."""

    view: View
    labels: Labels

    def arranged(self, order: Labels) -> View:
        axes = tuple(self.view.axes[self.labels.index(label)] for label in order)
        return replace(self.view, axes=axes, contiguous=self.view.contiguous and order == self.labels)

    def load(self, b: Builder, extents: Extents, index: Mapping[Hashable, Value]) -> Scalar:
        pairs = zip(self.labels, self.view.shape, strict=True)
        return self.view.load(
            b, [index[k] if size is extents[k] else b.min(index[k], b.sub(size, 1)) for k, size in pairs]
        )


def resized(view: View, sizes: Mapping[int, Value]) -> View:
    """The view with some extents spelled as other values, which are known to equal them."""
    return replace(view, axes=tuple(Axis(sizes.get(k, axis.size), axis.steps) for k, axis in enumerate(view.axes)))


def best_known(*sizes: Value) -> Value:
    """Of equal extents, a literal if there is one."""
    return min(sizes, key=lambda size: size.serial)


def specialise(
    b: Builder, extents: Sequence[Value], emit: Callable[[Mapping[Value, Value]], None], sizes: Sequence[int] = (3, 2)
) -> None:
    """Stacks are mostly of matrices in two or three dimensions, so those get code of their own, which is unrolled.

    `emit` is given the literals that it may put in place of the extents.
    """
    unknown = [extent for extent in extents if extent.serial]
    if not unknown or not sizes:
        return emit({})
    known = dict.fromkeys(unknown, const(INT, sizes[0]))
    matches = reduce(b.and_, (b.eq(*pair) for pair in known.items()))
    b.branch(matches, lambda: emit(known), lambda: specialise(b, extents, emit, sizes[1:]))


def with_sizes(matrix: Matrix, sizes: Mapping[Value, Value]) -> Matrix:
    return Matrix(*(sizes.get(value, value) for value in matrix))


def contract(t: Tracer, operands: Sequence[Labelled], output: Labels, extents: Extents) -> View:
    """Multiply the operands, and sum over the labels that are not in the output. The result is a new array."""
    dtype = np.result_type(*(x.view.dtype for x in operands))
    if len(operands) == 2 and dtype.kind == "f":
        x, y = operands
        shared = tuple(label for label in x.labels if label in y.labels)
        batch, inner = (tuple(label for label in shared if (label in output) is kept) for kept in (True, False))
        rows, columns = (tuple(label for label in z.labels if label not in shared) for z in operands)
        is_product = bool(inner) and set(output) == {*batch, *rows, *columns}
        if is_product and (rows or columns):  # dot products do better as loops, which can be fused
            x, y = (z._replace(view=as_array(t, z.view, dtype)) for z in operands)
            return _by_matmul(t.b, x, y, (batch, rows, inner, columns), extents).arranged(output)
    return _by_loops(t, operands, output, extents, dtype)


def _by_loops(t: Tracer, operands: Sequence[Labelled], output: Labels, extents: Extents, dtype: DType) -> View:
    b = t.b
    summed = tuple(dict.fromkeys(label for x in operands for label in x.labels if label not in output))
    plus = {"f": ops.ADD, "b": ops.OR}.get(dtype.kind, ops.WRAPPING_ADD)

    def term(index: Index) -> Value:
        places = dict(zip((*output, *summed), index, strict=True))
        factors = (Scalar(convert(t, x.load(b, extents, places), dtype), dtype) for x in operands)
        return convert(t, reduce(lambda x, y: binary(t, "multiply", x, y), factors), dtype)

    def element(outer: Index) -> Value:
        if not summed:
            return term(outer)
        shape, own = [extents[label] for label in summed], convert(t, 0, dtype).type
        start = const(sum_type(own, shape), 0)
        total = fold(b, shape, start, plus, lambda k: b.cast(term((*outer, *k)), start.type))
        return convert(t, Scalar(b.cast(total, own), dtype), dtype)

    return View.generate(b, dtype, [extents[label] for label in output], element)


def _by_matmul(b: Builder, x: Labelled, y: Labelled, groups: Sequence[Labels], extents: Extents) -> Labelled:
    batch, rows, inner, columns = groups
    labels = (*batch, *rows, *columns)
    result = Labelled(View.empty(b, x.view.dtype, [extents[label] for label in labels], zeroed=True), labels)
    target, left, right = [
        _Stack(b, z, batch, first, second, extents)
        for z, first, second in ((result, rows, columns), (x, rows, inner), (y, inner, columns))
    ]

    def multiply(sizes: Mapping[Value, Value]) -> None:
        def one(index: Index) -> None:
            c, x, y = (with_sizes(stack.at(index), sizes) for stack in (target, left, right))
            matmul(b, c, x, y)

        for_each_index(b, [extents[label] for label in batch], one)

    # A product gains too little to be worth compiling for a second size.
    specialise(b, [*left.first.shape, right.first.columns] if batch else [], multiply, sizes=(3,))
    return result


class _Stack:
    """An array seen as matrices, whose rows and columns may each stand for several axes."""

    def __init__(self, b: Builder, x: Labelled, batch: Labels, rows: Labels, columns: Labels, extents: Extents) -> None:
        if not all(_merges(x, group, extents) for group in (rows, columns)):
            order, original = (*batch, *rows, *columns), x
            shape = [x.view.shape[x.labels.index(label)] if label in batch else extents[label] for label in order]

            def element(index: Index) -> Value:
                return original.load(b, extents, dict(zip(order, index, strict=True))).ir

            x = Labelled(View.generate(b, x.view.dtype, shape, element), order)
        self.b, self.x, self.batch, self.extents = b, x._replace(view=x.view.plain(b)), batch, extents
        sizes = (b.product([extents[label] for label in group]) for group in (rows, columns))
        self.first = Matrix(self.x.view.pointer, *sizes, *map(self._step, (rows, columns)))

    def _step(self, group: Labels) -> Value:
        """It is 0 along an axis that is stretched."""
        if not group:
            return ONE
        b, axis = self.b, self.x.labels.index(group[-1])
        return b.select(b.eq(self.x.view.shape[axis], self.extents[group[-1]]), self.x.view.strides[axis], 0)

    def at(self, index: Index) -> Matrix:
        steps = [self._step((label,)) for label in self.batch]
        return self.first.through(self.b.offset(self.first.pointer, self.b.dot(index, steps)))


def _merges(x: Labelled, group: Labels, extents: Extents) -> bool:
    """Whether one stride is known to run through all these axes."""
    if len(group) < 2:
        return True
    start = x.labels.index(group[0])
    whole = all(x.view.shape[x.labels.index(label)] is extents[label] for label in group)
    return x.view.contiguous and whole and x.labels[start : start + len(group)] == group
