"""Copies of traced structures. An array is really copied only if it or its copy turns out to be written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce

from enzpy.compiler.frontend.flow.control import trace_path
from enzpy.compiler.frontend.flow.trees import is_branch, is_float, is_float_array, like, map_leaves
from enzpy.compiler.frontend.python.iteration import Stream, collect
from enzpy.compiler.frontend.values.numbers import as_ir
from enzpy.compiler.frontend.values.objects import Cell, Compound, Entity, Object, Record, RemoteCell
from enzpy.compiler.frontend.values.overlaps import rejoined, site_of, span
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import Value


def snapshot(t: Tracer, view: View) -> View:
    return replace(view.plain(t.b).snapshot(t.b), readonly=False)


def independent_copy(t: Tracer, tree: Object) -> Object:
    """No two of its arrays share memory."""
    return with_arrays_replaced(t, tree, partial(snapshot, t))


def with_arrays_replaced(t: Tracer, tree: Object, copy_array: Callable[[View], View]) -> Object:
    return _Copier(t, copy_array).copy(tree)


def stopped(t: Tracer, tree: Object) -> Object:
    """The same values, with no derivative."""
    b, made = t.b, dict[Entity | Cell, Object]()

    def stop(leaf: Object) -> Object:
        if isinstance(leaf, Stream):
            return stopped(t, collect(t, leaf))
        if is_float_array(leaf):
            lowest, elements = b.reach(leaf.shape, leaf.axis_strides(b))
            args = (leaf.pointer, b.add(b.dot(leaf.origin, leaf.strides), lowest), elements)
            return replace(leaf, pointer=b.add_stmt(ops.STOP_ARRAY, args, (leaf.pointer.like(),))[0])
        return like(leaf, b.emit(ops.STOP, as_ir(t, leaf))) if is_float(leaf) else leaf

    result = map_leaves(t, stop, tree, made=made, cells_of=lambda x: x.state())
    for original, twin in made.items():
        if isinstance(original, Cell) and not isinstance(original, RemoteCell):
            t.relate(original, twin)  # in Python they are one
    return result


@dataclass(frozen=True)
class Preserved(Compound):
    """A function with a copy of the state that it uses, so that it can be run from that state any number of times."""

    function: Object
    variables: tuple[Cell, ...]  # the global ones
    values: tuple[Object, ...]

    @staticmethod
    def of(t: Tracer, function: Object, rehearsal: Callable[[], object]) -> Preserved:
        """The rehearsal calls the function. It is thrown away, having brought in all that the function reads."""
        trace_path(t, t.b.open(Kind.SEALED), rehearsal)
        variables = tuple(cell for cell, (_, _, access, _) in t.importer.slots.items() if access == "item")
        function, values = _faithful_copy(t, (function, tuple(cell.value for cell in variables)))
        return Preserved(function, variables, values)

    @contextmanager
    def resumed(self, t: Tracer) -> Iterator[Object]:
        """Gives the function. What it changes within is forgotten."""
        function, values = _faithful_copy(t, (self.function, self.values))
        present = [cell.value for cell in self.variables]
        for cell, value in zip(self.variables, values, strict=True):
            t.assign(cell, value)
        yield function
        for cell, value in zip(self.variables, present, strict=True):
            t.assign(cell, value)


def _map_arrays(t: Tracer, change: Callable[[View], object], tree: Object) -> Object:
    """Attributes that have never been read are left out."""
    return map_leaves(
        t,
        lambda x: change(x) if isinstance(x, View) else x,
        tree,
        cells_of=lambda x: dict(x.attributes) if isinstance(x, Record) else x.cells(),
    )


def _arrays_in(t: Tracer, tree: Object) -> list[View]:
    found: list[View] = []
    _map_arrays(t, found.append, tree)
    return found


def _faithful_copy(t: Tracer, tree: Object) -> Object:
    """Its arrays overlap as the originals do. The views of one pointer are copied in one piece."""
    b, groups = t.b, dict[Value, list[View]]()
    for view in _arrays_in(t, tree):
        groups.setdefault(view.pointer, []).append(view)

    def stretch(views: list[View]) -> View:
        starts, ends = zip(*(span(b, view) for view in views), strict=True)
        start, end = reduce(b.min, starts), reduce(b.max, ends)
        return replace(View.dense(b, views[0].pointer, views[0].dtype, [b.sub(end, start)]), origin=(start,))

    stretches = list(map(stretch, groups.values()))
    pieces = rejoined(t, site_of(t, "captured"), stretches, [piece.snapshot(b) for piece in stretches])
    copies = {pointer: piece.pointer for pointer, piece in zip(groups, pieces, strict=True)}
    return _map_arrays(t, lambda view: replace(view, pointer=copies[view.pointer]), tree)


class _Copier:
    """It reads an attribute from Python only when the copy's is used, since any that it reads can cause a recompile."""

    def __init__(self, t: Tracer, copy_array: Callable[[View], View]) -> None:
        self.t, self.copy_array, self.scope, self.born = t, copy_array, t.b.scope, t.clock
        self.made: dict[Entity | Cell, Object] = {}

    def copy(self, tree: Object) -> Object:
        return map_leaves(self.t, self.leaf, tree, opens=lambda x: is_branch(x) and not _is_lazy(x), made=self.made)

    def leaf(self, x: Object) -> Object:
        if isinstance(x, View):
            return self.copy_array(x)
        if _is_lazy(x) and x not in self.made:
            twin = self.made[x] = Record(x.cls, {}, self.born, x.names, lambda name: self.fetch(x, name))
            twin.step, twin.others = x.step, x.others
            self.t.note_copy(x, twin)
            for name, cell in list(x.attributes.items()):
                twin.attributes[name] = Cell(self.copy(cell.value), self.born, name)
                self.t.note_copy(cell, twin.attributes[name])
        return self.made[x] if _is_lazy(x) else x

    def fetch(self, original: Record, name: str) -> Cell | None:
        b = self.t.b
        with b.outside(self.scope if self.scope.active else b.root):
            return original.cell(name) and Cell(self.copy(original.fetched[name]), self.born, name)


def _is_lazy(x: Object) -> bool:
    return isinstance(x, Record) and x.is_structure and x.fetch is not None and x.choice is None
