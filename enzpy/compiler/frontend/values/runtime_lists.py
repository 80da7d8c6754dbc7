"""The contents of a list or tuple whose length is known only at run time.

Its items share one layout, and each IR value of that layout has a column of memory. An array is held by its address,
so that it stays the same array, as it does in Python.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from enzpy.compiler.frontend.values.objects import DEAD, Known, Object, is_list, is_number, storage
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, Access, Value, const
from enzpy.compiler.ir.types import INT, MAX_EXTENT
from enzpy.errors import CompileError

_LEAST_GROWTH = 16
_OVERFULL = Failure("ValueError", "a checkpointed loop can add only a fixed number of items to a list in each step")
DETACHED, WRITTEN_THROUGH = "detached", "written through"


def note_hazard(t: Tracer, hazard: str) -> None:
    """A list within a list is passed on as a copy that shares its memory, so an item can be replaced through either.

    That fails if a copy had to be given memory of its own, in another layout. One program may not do both.
    """
    t.list_hazards.add(hazard)
    if t.list_hazards >= {DETACHED, WRITTEN_THROUGH}:
        cannot_write_through(t)


def cannot_write_through(t: Tracer) -> NoReturn:
    if not t.hints.writes_tables:
        t.hints.writes_tables = True
        raise Retrace
    raise CompileError(
        "an item of a list within a list is replaced, but not all such lists hold items of one type from the start",
        remedy="start a table of floats as `[0.0] * n`, not `[0] * n`, or use an array",
    )


@dataclass(frozen=True)
class Series:
    length: Value
    capacity: Value
    columns: tuple[Value, ...]
    item: Any  # a layout

    @staticmethod
    def allocate(b: Builder, item: Any, length: Value, capacity: Value) -> Series:
        return Series(length, capacity, tuple(b.alloc(hole.type, capacity) for hole in item.holes()), item)

    @staticmethod
    def of(t: Tracer, contents: Series | Sequence[Object], item: Any) -> Series:
        """The same items, in a layout that fits them all."""
        b = t.b
        if not isinstance(contents, Series):
            t.rolling.builders.update(t.rolling.sites[counter] for counter in t.rolling.open)
            series = Series.allocate(b, item, const(INT, len(contents)), const(INT, len(contents)))
            for k, value in enumerate(contents):
                series.put(t, const(INT, k), value)
        elif contents.has_room_for(item):
            series = replace(contents, item=item)
        else:
            series = Series.allocate(b, item, contents.length, contents.length)
            b.loop(contents.length, (), lambda k, _: series.put(t, k, contents.item_at(t, k)))
        return series

    def has_room_for(self, item: Any) -> bool:
        """Whether its memory would do for another layout. Python's numbers and NumPy's are stored alike."""
        numbers = hasattr(item, "weak") and hasattr(self.item, "weak")
        return bool((item.dtype, item.forms) == (self.item.dtype, self.item.forms) if numbers else item == self.item)

    def ir_values(self) -> Iterator[Value]:
        yield from (self.length, self.capacity, *self.columns)

    def item_at(self, t: Tracer, index: Value) -> Object:
        holes = self.item.holes()
        for column, hole in zip(self.columns, holes, strict=True):
            t.b.add_stmt(ops.LOAD, _element(column, index).args, (hole,))
        return self.item.build(t, iter(holes))

    def put(self, t: Tracer, index: Value, value: Object) -> None:
        if value is not DEAD:
            for column, ir in zip(self.columns, self.item.flatten(t, value), strict=True):
                t.b.store(_element(column, index), ir)

    def set(self, t: Tracer, index: Value, value: Object) -> None:
        """`put`, as the program does it."""
        self.put(t, index, t.call(Known("enzpy.stop_gradient"), value) if t.inert and is_number(value) else value)

    def with_room(self, b: Builder, more: Value) -> Series:
        """A copy that can take so many more items."""
        larger = Series.allocate(b, self.item, self.length, b.min(b.add(self.length, more), MAX_EXTENT))

        def move(k: Value, _: object) -> None:
            for old, new in zip(self.columns, larger.columns, strict=True):
                b.store(_element(new, k), b.load(_element(old, k)))

        b.loop(self.length, (), move)
        return larger

    def appended(self, t: Tracer, value: Object) -> Series:
        """It shares its memory with this one, which must not be used again."""
        b = t.b

        def grow() -> list[Value]:
            larger = self.with_room(b, b.add(self.length, _LEAST_GROWTH))
            return [larger.capacity, *larger.columns]

        fits, capacity, columns = b.lt(self.length, self.capacity), self.capacity, list(self.columns)
        if capacity in t.reserved:
            t.reserved[capacity] += 1
            b.check(fits, _OVERFULL)
        else:
            capacity, *columns = b.branch(fits, lambda: [self.capacity, *self.columns], grow)
        longer = Series(b.min(b.add(self.length, 1), MAX_EXTENT), capacity, tuple(columns), self.item)
        longer.set(t, self.length, value)
        return longer

    @property
    def is_held(self) -> bool:
        """Whether `numbers` rounds none of them."""
        return all(form.is_held for form in getattr(self.item, "forms", ()))

    def numbers(self, b: Builder) -> View | None:
        """Its own memory as an array, if it holds plain numbers."""
        dtype = getattr(self.item, "dtype", None)
        if dtype is None or not hasattr(self.item, "forms") or self.columns[0].type.pointee != storage(dtype):
            return None
        return View.dense(b, self.columns[0], dtype, [self.length])

    def holding(self, numbers: View) -> Series:
        """One like it, whose memory is a plain, dense array."""
        item = replace(self.item, dtype=numbers.dtype, forms=())
        return Series(self.length, self.length, (numbers.pointer,), item)


def _element(column: Value, index: Value) -> Access:
    return Access(column, (index,), (ONE,))


def contents_of(x: Object) -> Object:
    """What a list holds; any other value is itself."""
    return x.cell.value if is_list(x) else x
