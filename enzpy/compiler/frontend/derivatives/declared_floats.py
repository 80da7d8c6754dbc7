"""Ints that are differentiated as floats: those that are given for one, or are in a field declared `float`."""

from __future__ import annotations

from dataclasses import replace

from enzpy.compiler.frontend.flow.trees import (
    children,
    map_leaves,
    with_children,
)
from enzpy.compiler.frontend.values.numbers import convert, kind_of, number
from enzpy.compiler.frontend.values.objects import (
    FLOAT64,
    Cell,
    Entity,
    Known,
    Object,
    Record,
    is_number,
)
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.structures import declares_float


def is_integer(x: Object) -> bool:
    return is_number(x) and kind_of(x) in "iu"


def as_float(t: Tracer, x: Object) -> Object:
    if isinstance(x, View):
        return replace(t.call(Known("numpy.asarray"), x, FLOAT64), sequence=x.sequence)
    return number(convert(t, x, FLOAT64), FLOAT64, weak=True)


def declared_field(t: Tracer, owner: Object, name: object, value: Object) -> Object:
    """The value, as a float if it is an int in a field that is declared to hold one."""
    cls = owner.cls.object if isinstance(owner, Record) else type(owner)
    return as_float(t, value) if is_integer(value) and declares_float(cls, str(name)) else value


def with_declared_floats(t: Tracer, tree: Object) -> Object:
    """A structure like it, with floats for the ints in fields that are declared `float`."""
    made: dict[Entity | Cell, Object] = {}
    result = declared_in_tuples(t, map_leaves(t, lambda leaf: leaf, tree, made=made))
    for twin in (x for x in made.values() if isinstance(x, Entity)):
        for name, cell in twin.cells().items():
            cell.value = declared_field(t, twin, name, declared_in_tuples(t, cell.value))
    return result


def declared_in_tuples(t: Tracer, x: Object) -> Object:
    if (parts := children(x)) is None:
        return x
    names = getattr(x, "_fields", range(len(parts)))
    return with_children(
        x, [declared_field(t, x, name, declared_in_tuples(t, part)) for name, part in zip(names, parts, strict=True)]
    )
