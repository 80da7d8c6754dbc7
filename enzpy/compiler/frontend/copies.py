"""Copies of traced structures. An array is really copied only if it or its copy turns out to be written."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce

from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.trees import is_branch, leaves, map_leaves
from enzpy.compiler.frontend.values import Cell, Entity, Object, Record
from enzpy.compiler.frontend.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Value


def independent_copy(t: Tracer, tree: Object, separate: bool = False) -> Object:
    """No two of its arrays share memory. If `separate`, no list or other object is in it twice either."""

    def copy(view: View) -> View:
        return replace(view.plain(t.b).snapshot(t.b), readonly=False)

    return (
        map_leaves(t, lambda x: copy(x) if isinstance(x, View) else x, tree, separate=True)
        if separate
        else _Copier(t, copy).copy(tree)
    )


def faithful_copy(t: Tracer, tree: Object) -> Object:
    """Arrays that shared memory share it again. It is for running a function once more, from the state it has now."""
    b, groups = t.b, dict[Value, list[View]]()
    for view in (leaf for leaf in leaves(t, tree) if isinstance(leaf, View)):
        groups.setdefault(view.pointer, []).append(view)

    def snapshot(views: list[View]) -> Value:
        reaches = [(b.dot(view.origin, view.strides), *b.reach(view.shape, view.axis_strides(b))) for view in views]
        start = reduce(b.min, (b.add(first, lowest) for first, lowest, _ in reaches))
        end = reduce(b.max, (b.add(b.add(first, lowest), elements) for first, lowest, elements in reaches))
        return b.add_stmt(ops.SNAPSHOT, (views[0].pointer, start, b.sub(end, start)), (views[0].pointer.like(),))[0]

    copies = {pointer: snapshot(views) for pointer, views in groups.items()}
    return map_leaves(t, lambda x: replace(x, pointer=copies[x.pointer]) if isinstance(x, View) else x, tree)


@contextmanager
def sparing_globals(t: Tracer) -> Iterator[None]:
    """Undo the assignments to global variables that are made within."""
    before = {cell: cell.value for cell in t.importer.slots}
    yield
    for cell, (first, _, access, _) in t.importer.slots.items():
        if access == "item" and cell.value is not before.get(cell, first):
            t.assign(cell, before.get(cell, first))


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
            twin.step = x.step
            for name, cell in list(x.attributes.items()):
                twin.attributes[name] = Cell(self.copy(cell.value), self.born, name)
        return self.made[x] if _is_lazy(x) else x

    def fetch(self, original: Record, name: str) -> Cell | None:
        b = self.t.b
        with b.outside(self.scope if self.scope.active else b.root):
            return original.cell(name) and Cell(self.copy(original.fetched[name]), self.born, name)


def _is_lazy(x: Object) -> bool:
    return isinstance(x, Record) and x.is_structure and x.fetch is not None and x.choice is None
