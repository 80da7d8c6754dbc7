"""The copies that `grad` and its kin give a function. Two arguments share nothing, but each keeps its own sharing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

from enzpy.compiler.frontend.derivatives.copies import independent_copy, snapshot, with_arrays_replaced
from enzpy.compiler.frontend.flow.trees import map_leaves
from enzpy.compiler.frontend.values.objects import Cell, Entity, Object, Record
from enzpy.compiler.frontend.values.overlaps import rejoined, site_of
from enzpy.compiler.frontend.values.tracer import Parting, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.structures import cached_names


def private_copy(t: Tracer, x: Object, name: Hashable) -> Object:
    """A copy of the argument with that name or position, which the function cannot tell from the original."""
    site, copies = site_of(t, "copy", name), dict[View, View]()
    if site in t.hints.overlaps:
        originals = list(dict.fromkeys(_all_arrays(t, x)))
        copies.update(zip(originals, rejoined(t, site, originals, [snapshot(t, x) for x in originals]), strict=True))
        return with_arrays_replaced(t, x, lambda view: copies.get(view) or snapshot(t, view))
    parting = Parting(site, [], is_complete=False)
    t.partings.append(parting)

    def copy(view: View) -> View:
        parting.arrays.append((view, snapshot(t, view)))
        return parting.arrays[-1][1]

    return with_arrays_replaced(t, x, copy)


def _all_arrays(t: Tracer, tree: Object) -> list[View]:
    def cells_of(x: Object) -> Object:
        cached = cached_names(x.cls.object) if isinstance(x, Record) else ()
        return {**x.state(), **{name: cell for name in cached if (cell := x.cell(name))}}

    found: list[Object] = []
    map_leaves(t, found.append, tree, cells_of=cells_of)
    return [x for x in found if isinstance(x, View)]


def separated(t: Tracer, x: Object) -> Object:
    """A copy in which each way to a float, or to an array of them, leads to one of its own."""

    def copy(leaf: Object) -> Object:
        return independent_copy(t, leaf) if isinstance(leaf, View) and leaf.is_float else leaf

    return map_leaves(t, copy, x, separate=True)


def every_leaf(t: Tracer, tree: Object) -> list[Object]:
    """One that is reached in two ways comes twice."""
    found: list[Object] = []
    map_leaves(t, found.append, tree, separate=True)
    return found


def reunited(
    t: Tracer, x: Object, values: Sequence[Object], name: Hashable, complete: Callable[[Entity, Entity], None]
) -> Object:
    """The inverse of `separated`: the argument `x`, with other values for `every_leaf`.

    An object that it holds twice stays two, with a share of the derivative each, until the function changes it or asks
    which it is. Then the first way to it gives its values. `complete` is given each object with its twin.
    """
    site, old, new = site_of(t, "leaves", name), every_leaf(t, x), list(values)
    copied = [k for k, leaf in enumerate(old) if isinstance(leaf, View) and new[k] != leaf]
    for k, view in zip(copied, rejoined(t, site, [old[k] for k in copied], [new[k] for k in copied]), strict=True):
        new[k] = view
    firsts: dict[Entity, tuple[Hashable, Entity]] = {}

    def finish(original: Entity, twin: Entity) -> Entity:
        key, first = firsts.setdefault(original, ((site, len(firsts)), twin))
        if first is not twin and key in t.hints.single_objects:
            return first
        complete(original, twin)
        parts: list[Entity | Cell] = [first, twin, *first.cells().values(), *twin.cells().values()]
        for part in parts if first is not twin else ():
            t.parted[part] = t.parted.get(part, frozenset()) | {key}
        return twin

    remaining: Iterator[Object] = iter(new)
    return map_leaves(t, lambda _: next(remaining), x, separate=True, finish=finish)
