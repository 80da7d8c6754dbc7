"""Forward mode's side of a region: what has tangents, and where they go."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from enzpy.compiler.frontend.derivatives.regions import Differentiation, map_own_leaves
from enzpy.compiler.frontend.derivatives.shadows import Slot, own_leaves
from enzpy.compiler.frontend.flow.trees import (
    has_derivative,
    is_float,
    is_float_array,
    leaves,
    like,
    map_leaves,
)
from enzpy.compiler.frontend.values.numbers import as_ir
from enzpy.compiler.frontend.values.objects import FLOAT64, Either, Entity, Maybe, Object, is_number
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.regions import Batch
from enzpy.errors import CompileError


class ForwardDifferentiation(Differentiation):
    def list_result(self, y: Object) -> None:
        if self.request.returns == "Active":
            raise TypeError("an `Active` result is for reverse mode; with `Forward` use `Duplicated`, or leave it out")
        self.has_derivatives = y is not None and self.request.returns != "Const"
        for leaf in leaves(self.t, y) if self.has_derivatives else ():
            self.list_tangent(leaf)

    def list_tangent(self, leaf: Object) -> None:
        if has_derivative(leaf):
            self.output(leaf.plain(self.t.b).pointer if isinstance(leaf, View) else as_ir(self.t, leaf))

    def list_slot(self, slot: Slot, final: Object, changed: bool) -> None:
        for leaf in own_leaves(final) if changed else ():
            if id(leaf) not in self.inputs.originals or is_float(leaf):
                for part in leaves(self.t, leaf) if isinstance(leaf, Series | Maybe) else (leaf,):
                    self.list_tangent(part)

    def finish(self, lanes: Sequence[Batch], structures: Sequence[Object]) -> Object:
        remaining = iter(lanes)
        tangents = self.tangents_of(self.result.value, remaining) if self.has_derivatives else None
        for k, final in self.changed.items():
            self.update_tangents(self.inputs.slots[k], final, remaining)
        return tangents and self.pack(tangents)

    def tangents_of(self, tree: Object, lanes: Iterator[Batch]) -> list[Object]:
        """A structure like it for each member of the batch."""
        t, b = self.t, self.t.b
        own = [next(lanes) if has_derivative(leaf) else None for leaf in leaves(t, tree)]

        def tangent(lane: int, remaining: Iterator[Batch | None], leaf: Object) -> Object:
            if group := next(remaining):
                return like(leaf.plain(b) if isinstance(leaf, View) else leaf, group[lane])
            if isinstance(leaf, View):
                return View.empty(b, FLOAT64, leaf.shape, zeroed=True)
            return 0.0 if is_number(leaf) else None

        return [map_leaves(t, partial(tangent, lane, iter(own)), tree) for lane in range(self.width)]

    def update_tangents(self, slot: Slot, final: Object, lanes: Iterator[Batch]) -> None:
        t, inputs, columns = self.t, self.inputs, list[Sequence[Object]]()
        for inside, outside in zip(own_leaves(final), own_leaves(slot.cell.value), strict=True):
            if is_float_array(inside) and id(inside) in inputs.originals:
                columns.append(inputs.shadow_of[inside.pointer])
            elif isinstance(inside, Series | Maybe):
                columns.append(self.tangents_of(outside, lanes))
            elif has_derivative(inside):
                plain = outside.plain(t.b) if isinstance(outside, View) else outside
                columns.append([like(plain, ir) for ir in next(lanes)])
            elif isinstance(choice := getattr(outside, "choice", None) or outside, Either):
                shadows = zip(*(self.shadows_of(option, slot) for option in choice.options), strict=True)
                columns.append([Either(choice.which, options) for options in shadows])
            else:
                columns.append(self.shadows_of(inside, slot) if isinstance(inside, Entity) else [outside] * self.width)
        for lane, cell in enumerate(slot.shadows):
            t.mutate(cell, _refilled(final, iter([column[lane] for column in columns])))

    def shadows_of(self, x: Object, slot: Slot) -> Sequence[Object]:
        if not isinstance(x, Entity) or not any(map(has_derivative, leaves(self.t, x))):
            return [x] * self.width
        if x not in self.inputs.shadow_entities:
            raise CompileError(f"the function puts a new object in {slot.label}, which has no shadow")
        return self.inputs.shadow_entities[x]


def _refilled(x: Object, values: Iterator[Object]) -> Object:
    return map_own_leaves(x, x, lambda *_: next(values))
