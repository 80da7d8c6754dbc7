"""Sums of products over labelled axes, which every product of arrays comes down to."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from enzpy.compiler.frontend.arithmetic import binary
from enzpy.compiler.frontend.numbers import convert
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import DType, Scalar
from enzpy.compiler.frontend.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.maps import Index, fold, sweep
from enzpy.compiler.ir.matrices import Matrix, matmul
from enzpy.compiler.ir.nodes import ONE, Value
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
        return self.view.load(b, [self.position(b, extents, label, index[label]) for label in self.labels])

    def position(self, b: Builder, extents: Extents, label: Hashable, counter: Value) -> Value:
        size = self.view.shape[self.labels.index(label)]
        return counter if size is extents[label] else b.min(counter, b.sub(size, 1))


def resized(view: View, sizes: Mapping[int, Value]) -> View:
    """The view with some extents spelled as other values, which are known to equal them."""
    return replace(view, axes=tuple(Axis(sizes.get(k, axis.size), axis.steps) for k, axis in enumerate(view.axes)))


def best_known(*sizes: Value) -> Value:
    """Of equal extents, a literal if there is one."""
    return min(sizes, key=lambda size: size.serial)


def contract(t: Tracer, operands: Sequence[Labelled], output: Labels, extents: Extents) -> View:
    """Multiply the operands, and sum over the labels that are not in the output. The result is a new array."""
    dtype = np.result_type(*(x.view.dtype for x in operands))
    if len(operands) == 2 and dtype.kind == "f":
        x, y = operands
        shared = tuple(label for label in x.labels if label in y.labels)
        batch, inner = (tuple(label for label in shared if (label in output) is kept) for kept in (True, False))
        rows, columns = (tuple(label for label in z.labels if label not in shared) for z in operands)
        is_product = bool(inner) and set(output) == {*batch, *rows, *columns}
        # A stack of dot products, or of products with a vector, does better as a loop that can be fused.
        if is_product and (rows and columns if batch else rows or columns):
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
        total = fold(b, [extents[label] for label in summed], convert(t, 0, dtype), plus, lambda k: term((*outer, *k)))
        return convert(t, Scalar(total, dtype), dtype)

    return View.generate(b, dtype, [extents[label] for label in output], element)


def _by_matmul(b: Builder, x: Labelled, y: Labelled, groups: Sequence[Labels], extents: Extents) -> Labelled:
    batch, rows, inner, columns = groups
    labels = (*batch, *rows, *columns)
    result = Labelled(View.empty(b, x.view.dtype, [extents[label] for label in labels], zeroed=True), labels)
    target, left, right = [
        _Stack(b, z, batch, first, second, extents)
        for z, first, second in ((result, rows, columns), (x, rows, inner), (y, inner, columns))
    ]
    sweep(b, [extents[label] for label in batch], lambda k: matmul(b, target.at(k), left.at(k), right.at(k)))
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

    def _stride(self, label: Hashable) -> Value:
        return self.x.view.strides[self.x.labels.index(label)]

    def _step(self, group: Labels) -> Value:
        if not group:
            return ONE
        size = self.x.view.shape[self.x.labels.index(group[-1])]
        return self.b.select(self.b.eq(size, self.extents[group[-1]]), self._stride(group[-1]), 0)

    def at(self, index: Index) -> Matrix:
        b, pairs = self.b, zip(self.batch, index, strict=True)
        positions = [self.x.position(b, self.extents, label, counter) for label, counter in pairs]
        return self.first.through(b.offset(self.first.pointer, b.dot(positions, list(map(self._stride, self.batch)))))


def _merges(x: Labelled, group: Labels, extents: Extents) -> bool:
    """Whether one stride is known to run through all these axes."""
    if len(group) < 2:
        return True
    start = x.labels.index(group[0])
    whole = all(x.view.shape[x.labels.index(label)] is extents[label] for label in group)
    return x.view.contiguous and whole and x.labels[start : start + len(group)] == group
