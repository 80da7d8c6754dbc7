"""An object that is one of several, chosen at run time, as `bodies[i]` is. It acts as whichever was chosen."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from enzpy.compiler.frontend.flow.joins import pick
from enzpy.compiler.frontend.flow.rolled_loops import unroll_if_chosen_by_item
from enzpy.compiler.frontend.flow.tables import look_up
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import UNBOUND, Cell, Container, Either, Entity, Object, Record, RemoteCell
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.nodes import Value
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError


def as_one_object(t: Tracer, choice: Either) -> Object:
    """One object that stands for the options, if they are all of one class; else the choice itself."""
    first, options = choice.options[0], choice.options
    if not all(isinstance(x, Record | Container) and x.cls == first.cls for x in options):
        return choice

    def fetch(name: str) -> Cell | None:
        cells = [cell for option in options if (cell := option.cell(name))]
        if 0 < len(cells) < len(options):
            raise _unlike(first, f"an attribute `{name}`")
        return _remote(t, choice.which, cells) if cells else None

    def names() -> tuple[str, ...]:
        if any(option.form() != first.form() for option in options):
            raise _unlike(first, "certain attributes")
        return tuple(first.cells())

    if isinstance(first, Container):
        proxy: Entity = Container(first.cls, _remote(t, choice.which, [x.cell for x in options]), t.clock)
    else:
        proxy = Record(first.cls, {}, t.clock, names if first.is_structure else None, fetch)
        proxy.others = first.others
    proxy.choice = choice
    return proxy


def _unlike(example: Object, what: str) -> CompileError:
    return CompileError(
        f"{describe(example)} is chosen at run time, but only some of those that it may be have {what}",
        remedy="give them all the same attributes in `__init__`",
    )


def _remote(t: Tracer, which: Value, cells: Sequence[Cell]) -> Cell:
    return RemoteCell(partial(_read, t, which, cells), partial(_write, t, which, cells))


def _read(t: Tracer, which: Value, cells: Sequence[Cell]) -> Object:
    values = [cell.value for cell in cells]
    if (found := look_up(t, which, values)) is not UNBOUND or all(value is UNBOUND for value in values):
        return found
    unroll_if_chosen_by_item(t, which, cells)
    return pick(t, which, values)


def _write(t: Tracer, which: Value, cells: Sequence[Cell], value: Object) -> None:
    unroll_if_chosen_by_item(t, which, cells)
    for k, cell in enumerate(cells):
        t.mutate(cell, pick(t, t.b.cast(t.b.eq(which, k), INT), [cell.value, value]))
