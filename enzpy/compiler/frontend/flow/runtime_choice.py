"""An object that is one of several, chosen at run time, as `bodies[i]` is. It acts as whichever was chosen."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from enzpy.compiler.frontend.flow.joins import pick
from enzpy.compiler.frontend.values.objects import Cell, Container, Either, Entity, Object, Record, RemoteCell
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.nodes import Value
from enzpy.compiler.ir.types import INT


def as_one_object(t: Tracer, choice: Either) -> Object:
    """One object that stands for the options, if they are all of one class; else the choice itself."""
    first, options = choice.options[0], choice.options
    if not all(isinstance(x, Record | Container) and x.cls == first.cls for x in options):
        return choice

    def fetch(name: str) -> Cell | None:
        cells = [cell for option in options if (cell := option.cell(name))]
        return _remote(t, choice.which, cells) if len(cells) == len(options) else None

    if isinstance(first, Container):
        proxy: Entity = Container(first.cls, _remote(t, choice.which, [x.cell for x in options]), t.clock)
    else:
        proxy = Record(first.cls, {}, t.clock, (lambda: tuple(first.cells())) if first.is_structure else None, fetch)
        proxy.others = first.others
    proxy.choice = choice
    return proxy


def _remote(t: Tracer, which: Value, cells: Sequence[Cell]) -> Cell:
    return RemoteCell(lambda: pick(t, which, [cell.value for cell in cells]), partial(_write, t, which, cells))


def _write(t: Tracer, which: Value, cells: Sequence[Cell], value: Object) -> None:
    for k, cell in enumerate(cells):
        t.mutate(cell, pick(t, t.b.cast(t.b.eq(which, k), INT), [cell.value, value]))
