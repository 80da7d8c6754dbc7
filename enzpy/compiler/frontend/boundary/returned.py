"""Sends arrays back to Python, so that they share memory with the arguments and with each other as NumPy's would.

Alias analysis says which may share, and their addresses settle it at run time. `runtime/results.py` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from enzpy.compiler.analysis.aliases import Aliases, Roots
from enzpy.compiler.frontend.values.orders import require_real_orders, shows_order
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Export
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Block, Function, Value, zero

Recipe = list[Any]  # `runtime/recipes.py` follows them
Position = Callable[[Value], int]  # passes a number to Python, and says where it will be


@dataclass(eq=False)
class Returned:
    """An array that may be new, of whose memory Python gets a copy."""

    view: View
    index: int
    roots: Roots
    listed: bool  # it stands for an array in each item of a series
    pending: Recipe | None = None  # its recipe, if how to export it depends on whether it shares memory

    def buffer(self, b: Builder) -> tuple[View, Value]:
        """The memory to copy, gaps included, and where in that the first element is."""
        view, offset = self.view, b.dot(self.view.origin, self.view.strides)
        if view.contiguous or self.is_compacted(b):
            return view.plain(b), ZERO
        maker = next((stmt for stmt in b.home(view.pointer).stmts if view.pointer in stmt.results), None)
        if maker is not None and maker.op is ops.ALLOC:  # Python can own all of it from the start
            return View.dense(b, view.pointer, view.dtype, maker.args), offset
        lowest, elements = b.reach(view.shape, view.axis_strides(b))
        start = b.offset(view.pointer, b.add(offset, lowest))
        return View.dense(b, start, view.dtype, [elements]), b.emit(ops.NEG, lowest)

    def is_compacted(self, b: Builder) -> bool:
        """Whether it has gaps or an order here that it has not in NumPy."""
        return not self.view.contiguous and self.view.in_numpy().axis_strides(b) == b.dense_strides(self.view.shape)


class ReturnedArrays:
    def __init__(self, t: Tracer) -> None:
        self.t, self.all = t, list[Returned]()
        self._aliases: Aliases | None = None

    def aliases(self, pointer: Value) -> Aliases:
        """For the code so far, as if the blocks that are still open were one."""
        if self._aliases is None or not self._aliases.roots(pointer):
            scopes: list[Scope] = [self.t.b.scope]
            while scopes[0].parent is not None:
                scopes.insert(0, scopes[0].parent)
            params = [*self.t.inputs.views, *(param for scope in scopes for param in scope.params)]
            self._aliases = Aliases(Function("", Block(params, [s for scope in scopes for s in scope.stmts], ())))
        return self._aliases

    def add(self, view: View, listed: bool, position: Position) -> tuple[Returned, Recipe]:
        b, aliases = self.t.b, self.aliases(view.pointer)
        self.all.append(new := Returned(view, self.t.tick(), aliases.roots(view.pointer), listed))
        self._retrace_if_a_stand_in(new.roots, aliases)
        in_region = any(root not in aliases.makers and root not in self.t.inputs.views for root in new.roots)
        arguments = [x for x in self.t.inputs.views.values() if x.pointer in new.roots or in_region]
        fresh = ["array", new.index]
        options = [["sequence", view.sequence.__name__, fresh] if view.sequence else fresh]
        which = self._find_among(arguments, view, options, position)
        if view.nominal and view.contiguous and view.ndim > 1 and which is ZERO and b.scope.kind is Kind.SEALED:
            new.pending = fresh
        elif not listed:
            export(b, new.buffer(b)[0], new.index, b.eq(which, 0))
        return new, options[0] if which is ZERO else ["choice", position(which), options]

    def _retrace_if_a_stand_in(self, roots: Roots, aliases: Aliases) -> None:
        """A copy of a broadcast would not follow its array. Only derivatives need that copy to be made."""
        t, body = self.t, aliases.function.body
        if ops.STANDS_IN in body.ops and not (t.hints.passes_repeats or t.modes or ops.REGIONS & body.ops):
            copies = (stmt.args[0] for stmt in body.walk() if stmt.op is ops.STANDS_IN and stmt.args[2] is TRUE)
            if not roots.isdisjoint(aliases.roots_of(copies)):
                t.hints.passes_repeats = True
                raise Retrace

    def _find_among(self, arguments: list[View], view: View, options: list[Recipe], position: Position) -> Value:
        """Adds an option for being each argument, and one for being part of it. Gives the one that holds, or 0."""
        b, inputs, layout = self.t.b, self.t.inputs, (*view.shape, *view.axis_strides(self.t.b))
        parts, wholes = list[tuple[Value, Recipe]](), list[tuple[Value, Recipe]]()
        for x in (x for x in arguments if (x.dtype, x.sequence) == (view.dtype, view.sequence)):
            step = next(p.step for p, ir in zip(inputs.parameters, inputs.signature, strict=True) if ir[0] is x.pointer)
            offset = b.add(b.emit(ops.DISTANCE, view.pointer, x.pointer), b.dot(view.origin, view.strides))
            if not view.sequence:
                lowest, elements = b.reach(x.shape, x.strides)
                inside = b.and_(b.le(lowest, offset), b.lt(offset, b.add(lowest, elements)))
                parts.append((inside, ["view", step, [position(ir) for ir in (offset, *layout)], view.repeats]))
            if x.ndim == view.ndim:
                wholes.append((_equal(b, (offset, *layout), (ZERO, *x.shape, *x.strides)), ["input", step]))
        which: Value = ZERO
        for holds, recipe in (*parts, *wholes):
            which = b.select(holds, len(options), which)
            options.append(recipe)
        return which

    def may_share(self, x: Returned) -> bool:
        return x.listed or any(other is not x and not x.roots.isdisjoint(other.roots) for other in self.all)

    def pieces(self, arrays: list[Returned], position: Position) -> list[Recipe]:
        """What Python must know of those that are not simply a copy in C order."""
        t, b, pieces = self.t, self.t.b, list[Recipe]()
        for x in arrays:
            view, shares = x.view, self.may_share(x)
            if shares and (x.is_compacted(b) or shows_order(t, x.roots, self.aliases(view.pointer))):
                require_real_orders(t)
            strides, nominal = view.axis_strides(b), view.in_numpy().axis_strides(b)
            ready = _equal(b, strides, nominal) if view.contiguous else FALSE  # the buffer is the array itself
            if x.pending is not None:
                ready = b.or_(ready, self._export_pending(x, not shares, position))
            if not x.is_compacted(b) and (shares or ready is not TRUE):
                buffer, offset = x.buffer(b)
                address = position(b.emit(ops.DISTANCE, buffer.pointer, zero(buffer.pointer.type))) if shares else None
                layouts = ([position(ir) for ir in part] for part in (view.shape, strides, nominal))
                pieces.append(["piece", x.index, position(ready), address, view.repeats, position(offset), *layouts])
        return pieces

    def _export_pending(self, x: Returned, alone: bool, position: Position) -> Value:
        """If NumPy's is in Fortran's order, its transpose is what is built. Gives whether it was."""
        b, view, recipe = self.t.b, x.view, x.pending
        assert recipe is not None
        if not alone:
            export(b, view, x.index)
            return FALSE
        turned = view.transposed(range(view.ndim)[::-1])
        fortran = _equal(b, turned.in_numpy().axis_strides(b), b.dense_strides(turned.shape))
        b.branch(fortran, lambda: export(b, turned.copy(b), x.index), lambda: export(b, view.copy(b), x.index))
        recipe[:] = ["choice", position(fortran), [list(recipe), ["transposed", list(recipe)]]]
        return fortran


def _equal(b: Builder, xs: Sequence[Value], ys: Sequence[Value]) -> Value:
    return reduce(b.and_, [TRUE, *map(b.eq, xs, ys)])


def export(b: Builder, view: View, index: int, wanted: Value = TRUE) -> None:
    """Have Python make a copy in C order."""
    plain = replace(view, nominal=None).plain(b)
    attrs = Export(index, view.dtype.name, plain.contiguous)
    b.add_stmt(ops.EXPORT, (plain.pointer, *plain.shape, *plain.strides, wanted), attrs=attrs)
