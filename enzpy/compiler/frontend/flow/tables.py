"""Lookup tables: a choice among many like values is a load from memory that is filled ahead of the loop.

    for %k in range(100):                        %table = alloc *f64 100
      %1 = select (eq %k, 1), %x1, %x0           store %table[0], %x0
      %2 = select (eq %k, 2), %x2, %1     =>     ...
      ...                                        for %k in range(100):
                                                   %x = load %table[%k]

Each IR value of the items' layout has a table of its own, and an array is held by its address. Objects stay where they
are: the choice among them is an `Either`, and each attribute gets its tables when it is first read.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from enzpy.compiler.frontend.flow.joins import join_all, layout_of
from enzpy.compiler.frontend.flow.layouts import ArrayOf, JoinPoint, Number, same
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Container,
    Either,
    Entries,
    Function,
    Known,
    Maybe,
    Object,
    Partial,
    Record,
    ZeroDimensional,
    is_number,
    recompose,
)
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Allocation
from enzpy.compiler.ir.nodes import ONE, Access, Value, const
from enzpy.compiler.ir.types import BOOL, INT, pointer

LONG = 16  # so many items, or more, are worth a table


class _NoTable(Exception):
    """The values are unlike, or change as often as the choice does."""


def is_long(t: Tracer, items: Sequence[Object]) -> bool:
    return len(items) >= LONG and t.hints.rolling.makes_tables and not t.in_kernel


def is_text(x: Object) -> bool:
    """Whether it is a string or a method of one, whose uses are worked out when compiling."""
    is_method = isinstance(x, Partial) and isinstance(x.function, Known) and len(x.args) == 1 and not x.keywords
    return isinstance(x.args[0] if is_method else x, str)


def look_up(t: Tracer, which: Value, values: Sequence[Object]) -> Object:
    """The one that `which` names, or UNBOUND if tables cannot serve."""
    try:
        return _look_up(t, which, values) if is_long(t, values) else UNBOUND
    except _NoTable:
        return UNBOUND


def _look_up(t: Tracer, which: Value, values: Sequence[Object]) -> Object:
    first = values[0]
    if all(same(first, x) for x in values):
        return first
    if any(x is None for x in values):
        filler = next(x for x in values if x is not None)
        value = _look_up(t, which, [filler if x is None else x for x in values])
        return Maybe(column(t, which, [const(BOOL, x is not None) for x in values]), value, None)
    if all(is_number(x) and not isinstance(x, ZeroDimensional) for x in values) or _are_like_arrays(values):
        join_point = JoinPoint.here(t)
        layout = join_all(t, (layout_of(t, x, join_point) for x in values), join_point)
        if not isinstance(layout, Number | ArrayOf):
            raise _NoTable
        rows = [layout.flatten(t, x) for x in values]
        return layout.build(t, iter([column(t, which, entries) for entries in zip(*rows, strict=True)]))
    if all(is_text(x) or isinstance(x, Enum | Known | Function) for x in values):
        return _among_constants(t, which, values)
    if any(type(x) is not type(first) for x in values):
        raise _NoTable
    if isinstance(first, Record | Container) and all(x.cls == first.cls and x.choice is None for x in values):
        return Either(which, tuple(values))
    if isinstance(first, tuple) and all(len(x) == len(first) for x in values):
        return recompose(type(first), [_look_up(t, which, parts) for parts in zip(*values, strict=True)])
    if isinstance(first, Entries) and all(x.keys == first.keys for x in values):
        return Entries(first.keys, _look_up(t, which, [x.values for x in values]))
    raise _NoTable


def _are_like_arrays(values: Sequence[Object]) -> bool:
    """Whether one layout fits them with no copy, and allows all that each of them does."""
    if not all(isinstance(x, View) and not (x.repeats or x.is_flat) for x in values):
        return False
    broadcast = any(not axis.steps and axis.size.high > 1 for x in values for axis in x.axes)
    return not broadcast and len({(x.readonly, x.numpy_items) for x in values}) == 1


def _among_constants(t: Tracer, which: Value, values: Sequence[Object]) -> Either:
    positions: dict[tuple[type, Object], int] = {}
    chosen = [const(INT, positions.setdefault((type(x), x), len(positions))) for x in values]
    return Either(column(t, which, chosen), tuple(x for _, x in positions))


def column(t: Tracer, which: Value, entries: Sequence[Value]) -> Value:
    """The entry that `which` names."""
    b, first = t.b, entries[0]
    if all(entry is first for entry in entries):
        return first
    if all(entry is const(INT, k) for k, entry in enumerate(entries)):
        return which
    scope = b.landing(entries)
    if scope is b.scope:
        raise _NoTable
    tables, loaded, key = t.rolling.tables, t.rolling.loaded, (scope, tuple(entries))
    if key not in tables:
        with b.outside(scope):
            tables[key] = Value(pointer(first.type), "table")
            b.add_stmt(ops.ALLOC, (const(INT, len(entries)),), (tables[key],), attrs=Allocation(table=True))
            for k, entry in enumerate(entries):
                b.store(Access(tables[key], (const(INT, k),), (ONE,)), entry)
    place = (tables[key], which)
    if place not in loaded or not b.home(loaded[place]).active:  # what a test has shown of it then still holds
        loaded[place] = Value(first.type, None, min(x.low for x in entries), max(x.high for x in entries))
        b.add_stmt(ops.LOAD, Access(tables[key], (which,), (ONE,)).args, (loaded[place],))
    return loaded[place]
