"""How a value travels through control flow: which of its parts are fixed, and which become IR values.

Where paths meet, the layouts of what each brings are joined into one that fits them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce
from typing import Any, NamedTuple

from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.numbers import convert, number, promote, type_of
from enzpy.compiler.frontend.series import DETACHED, Series, note_hazard
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import (
    DEAD,
    UNBOUND,
    UNCHANGED,
    Compound,
    Container,
    DType,
    Either,
    Entity,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Record,
    Scalar,
    Unusable,
    decompose,
    is_number,
    recompose,
    storage,
)
from enzpy.compiler.frontend.views import View
from enzpy.compiler.ir.builder import Scope
from enzpy.compiler.ir.nodes import FALSE, TRUE, Value, const, zero
from enzpy.compiler.ir.types import BOOL, INT, MAX_EXTENT, pointer


class Horizon(NamedTuple):
    """The place where paths meet. What was made after it, or in a deeper scope, cannot be named there."""

    scope: Scope
    clock: int
    repeats: bool = False  # it is the head of a loop
    seals: bool = False  # copies of objects pass it where changes cannot be followed: into a recursion or a series

    @staticmethod
    def here(t: Tracer, repeats: bool = False, seals: bool = False) -> Horizon:
        return Horizon(t.b.scope, t.tick(), repeats, seals)

    def sees(self, t: Tracer, value: Value) -> bool:
        return t.b.home(value).depth <= self.scope.depth


class Layout:
    def holes(self) -> list[Value]:
        """New IR values, one for each part that varies."""
        return []

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        return []

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        raise NotImplementedError


def flatten(t: Tracer, layout: Layout, value: Object) -> list[Value]:
    return [zero(hole.type) for hole in layout.holes()] if value is DEAD else layout.flatten(t, value)


@dataclass(frozen=True, eq=False)
class Fixed(Layout):
    value: Object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and same(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return self.value


NOTHING = Fixed(DEAD)


@dataclass(frozen=True)
class Number(Layout):
    dtype: DType
    weak: bool

    def holes(self) -> list[Value]:
        return [Value(storage(self.dtype).loaded)]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        return [convert(t, value, self.dtype)]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return number(next(parts), self.dtype, self.weak)


@dataclass(frozen=True)
class ArrayOf(Layout):
    dtype: DType
    shape: tuple[Value | None, ...]  # None where it varies
    contiguous: bool
    readonly: bool
    sequence: type | None = None

    def holes(self) -> list[Value]:
        extents = [Value(INT, None, 0, MAX_EXTENT) for size in self.shape if size is None]
        return [Value(pointer(storage(self.dtype))), *extents, *(Value(INT) for _ in self.shape if not self.contiguous)]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        plain = value.plain(t.b)
        extents = [size for size, fixed in zip(plain.shape, self.shape, strict=True) if fixed is None]
        return [plain.pointer, *extents, *(() if self.contiguous else plain.strides)]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        first, shape = next(parts), [size or next(parts) for size in self.shape]
        strides = t.b.dense_strides(shape) if self.contiguous else [next(parts) for _ in shape]
        view = View.strided(first, self.dtype, shape, strides)
        return replace(view, contiguous=self.contiguous, readonly=self.readonly, sequence=self.sequence)


@dataclass(frozen=True)
class Bundle(Layout):
    cls: type
    parts: tuple[Layout, ...]

    def holes(self) -> list[Value]:
        return [hole for part in self.parts for hole in part.holes()]

    def contents(self, value: Object) -> Sequence[Object]:
        return decompose(value) or ()

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        return [
            ir for part, item in zip(self.parts, self.contents(value), strict=True) for ir in flatten(t, part, item)
        ]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return recompose(self.cls, [part.build(t, parts) for part in self.parts])


@dataclass(frozen=True)
class Copied(Bundle):
    """A new object, or else some other. It is passed as a copy, which is kin to all that it may be."""

    form: object
    sealed: bool  # whether neither it nor they may be changed from then on
    example: Entity = field(compare=False)

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        choice = value if isinstance(value, Either) else value.choice
        if choice is not None:
            return _select(t, choice.which, [self.flatten(t, option) for option in choice.options])
        self._relate(t, value)
        contents = tuple(cell.value for cell in value.cells().values())
        for part, items in zip(self.parts, contents, strict=True):
            if isinstance(part, SeriesOf) and not (isinstance(items, Series) and items.has_room_for(part.item)):
                note_hazard(t, DETACHED)
        return super().flatten(t, contents)

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        cells = {
            name: t.cell(part.build(t, parts)) for name, part in zip(self.example.cells(), self.parts, strict=True)
        }
        return self._relate(t, self.example.with_cells(cells, t.clock))

    def _relate(self, t: Tracer, entity: Entity) -> Entity:
        for cell, other in zip(entity.cells().values(), self.example.cells().values(), strict=True):
            cell.sealed |= self.sealed
            t.relate(other, cell)
        return entity


@dataclass(frozen=True)
class ArrayOrNumber(Layout):
    """For a total that starts as `0`, and has arrays added to it."""

    array: Layout
    number: Layout
    in_loop: bool

    def holes(self) -> list[Value]:
        return [Value(BOOL), *self.array.holes(), *self.number.holes()]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        if not isinstance(value, Maybe):
            value = Maybe(TRUE, value, DEAD) if isinstance(value, View) else Maybe(FALSE, DEAD, value)
        return [value.present, *flatten(t, self.array, value.value), *flatten(t, self.number, value.absent)]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return Maybe(next(parts), self.array.build(t, parts), self.number.build(t, parts), self.in_loop)


@dataclass(frozen=True)
class SeriesOf(Layout):
    """Any number of items."""

    item: Layout

    def holes(self) -> list[Value]:
        counts = [Value(INT, None, 0, MAX_EXTENT) for _ in ("length", "capacity")]
        return [*counts, *(Value(pointer(hole.type)) for hole in self.item.holes())]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        return list(Series.of(t, value, self.item).ir_values())

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return Series(next(parts), next(parts), tuple(next(parts) for _ in self.item.holes()), self.item)


@dataclass(frozen=True)
class Optional(Layout):
    absent: Object
    inner: Layout

    def holes(self) -> list[Value]:
        return [Value(BOOL), *self.inner.holes()]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        if isinstance(value, Maybe) and value.absent is self.absent:
            return [value.present, *flatten(t, self.inner, value.value)]
        return [
            FALSE if value is self.absent else TRUE,
            *flatten(t, self.inner, DEAD if value is self.absent else value),
        ]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        present, value = next(parts), self.inner.build(t, parts)
        return value if present is TRUE else self.absent if present is FALSE else Maybe(present, value, self.absent)


@dataclass(frozen=True)
class OneOf(Layout):
    options: tuple[Fixed, ...]

    def holes(self) -> list[Value]:
        return [Value(INT)]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        value = getattr(value, "choice", None) or value
        if not isinstance(value, Either):
            return [const(INT, self.options.index(Fixed(value)))]
        which: Value = const(INT, 0)
        for k, option in enumerate(value.options):
            which = t.b.select(t.b.eq(value.which, k), self.options.index(Fixed(option)), which)
        return [which]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return Either(next(parts), tuple(option.value for option in self.options))


@dataclass(frozen=True)
class Conflict(Layout):
    """No one layout fits. That is an error only if the value is used."""

    problem: str = field(compare=False)

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return Unusable(self.problem, "give it one type and shape on every path, or use two variables")


def same(a: Object, b: Object) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Entity):
        # A `lambda` that is evaluated twice over the same variables gives functions that nothing can tell apart.
        alike = isinstance(a, Function) and a.born >= 0 <= b.born and a.step == b.step and a.form() == b.form()
        return alike and a.cells() == b.cells()
    if (parts := decompose(a)) is not None:
        others = decompose(b) or ()
        return len(parts) == len(others) and all(map(same, parts, others))
    return bool(a.hex() == b.hex() if isinstance(a, float) else a == b)


def layout_of(t: Tracer, value: Object, horizon: Horizon, keep_objects: bool = False) -> Layout:
    """The most exact layout in which the value can reach the horizon."""
    if isinstance(value, Scalar):
        return Fixed(value) if horizon.sees(t, value.ir) else Number(value.dtype, value.weak)
    if isinstance(value, View | Series):
        return Fixed(value) if all(horizon.sees(t, ir) for ir in value.ir_values()) else loosen(t, value, horizon)
    if isinstance(value, Maybe) and is_number(value.absent):
        return ArrayOrNumber(
            *(loosen(t, x, horizon) for x in (value.value, value.absent)), value.in_loop or horizon.repeats
        )
    if isinstance(value, Maybe):
        return Optional(value.absent, layout_of(t, value.value, horizon, keep_objects))
    value = getattr(value, "choice", None) or value
    if isinstance(value, Either):
        return _one_of(t, value.options, horizon, keep_objects)
    if isinstance(value, Entity):
        return Fixed(value) if keep_objects or value.born < horizon.clock else loosen(t, value, horizon)
    if decompose(value):
        bundle = loosen(t, value, horizon, keep_objects)
        return (
            Fixed(value) if isinstance(bundle, Bundle) and all(isinstance(p, Fixed) for p in bundle.parts) else bundle
        )
    return Fixed(value)


def _one_of(t: Tracer, options: Sequence[Object], horizon: Horizon, keep_objects: bool = False) -> Layout:
    layouts = [layout_of(t, option, horizon, keep_objects) for option in options]
    if all(isinstance(layout, Fixed) for layout in layouts):
        return OneOf(tuple(map(Fixed, options)))
    return _loosened(t, OneOf(tuple(map(Fixed, options))), horizon)


def _loosened(t: Tracer, layout: Layout, horizon: Horizon) -> Layout:
    if isinstance(layout, OneOf):
        copies = [loosen(t, option.value, horizon) for option in layout.options]
        if not all(isinstance(copy, Copied) for copy in copies):
            return Conflict("this may be one of several functions or constants, depending on the path taken")
        return reduce(lambda a, b: join(t, a, b, horizon), copies)
    return loosen(t, layout.value, horizon) if isinstance(layout, Fixed) else layout


def loosen(t: Tracer, value: Object, horizon: Horizon, keep_objects: bool = False) -> Layout:
    """A layout that lets the value's outermost level vary."""
    if is_number(value):
        return Number(*type_of(value))
    if isinstance(value, View):
        shape = tuple(size if horizon.sees(t, size) else None for size in value.shape)
        return ArrayOf(value.dtype, shape, value.contiguous, value.readonly, value.sequence)
    if isinstance(value, Series):
        return SeriesOf(value.item)
    if isinstance(value, Entity) and value.choice is None:
        if value in t.loosening:
            return Conflict("an object that contains itself cannot be chosen at run time")
        with t.setting(loosening=(*t.loosening, value)):
            parts = tuple(layout_of(t, cell.value, horizon) for cell in value.cells().values())
        return Copied(type(value), parts, value.form(), horizon.seals, value)
    if (items := decompose(value)) is not None:
        return Bundle(type(value), tuple(layout_of(t, item, horizon, keep_objects) for item in items))
    return layout_of(t, value, horizon)


def join(t: Tracer, a: Layout, b: Layout, horizon: Horizon) -> Layout:
    if b == NOTHING or a == b or isinstance(a, Conflict):
        return a
    if a == NOTHING or isinstance(b, Conflict):
        return b
    for absent in (UNBOUND, UNCHANGED, None):
        (a_may, a_inner), (b_may, b_inner) = _without(a, absent), _without(b, absent)
        if a_may or b_may:
            return Optional(absent, join(t, a_inner, b_inner, horizon))
    if (options := _options(a, horizon)) and (others := _options(b, horizon)):
        return OneOf((*options, *(option for option in others if option not in options)))
    for layout in (a, b):
        if isinstance(layout, Fixed) and isinstance(layout.value, Unusable):
            return layout
    a, b = _loosened(t, a, horizon), _loosened(t, b, horizon)
    for layout in (a, b):
        if isinstance(layout, Conflict):
            return layout
    return _join_alike(t, a, b, horizon) or Conflict(
        f"this may be {_name(a)} or {_name(b)}, depending on the path taken"
    )


def _join_alike(t: Tracer, a: Layout, b: Layout, horizon: Horizon) -> Layout | None:
    if isinstance(a, Number) and isinstance(b, Number):
        return Number(*promote((a.dtype, a.weak), (b.dtype, b.weak)))
    if isinstance(a, ArrayOf) and isinstance(b, ArrayOf):
        if (a.dtype, len(a.shape), a.sequence) != (b.dtype, len(b.shape), b.sequence):
            return None
        shape = tuple(x if x is y else None for x, y in zip(a.shape, b.shape, strict=True))
        return replace(a, shape=shape, contiguous=a.contiguous and b.contiguous, readonly=a.readonly or b.readonly)
    if (first := _array_and_number(a)) and (second := _array_and_number(b)):
        array, scalar = (join(t, x, y, horizon) for x, y in zip(first, second, strict=True))
        in_loop = horizon.repeats or any(isinstance(x, ArrayOrNumber) and x.in_loop for x in (a, b))
        return None if isinstance(array, Conflict) else ArrayOrNumber(array, scalar, in_loop)
    if isinstance(a, Bundle) and isinstance(b, Bundle) and _outline(a) == _outline(b):
        parts = tuple(join(t, x, y, horizon) for x, y in zip(a.parts, b.parts, strict=True))
        if issubclass(a.cls, Compound) and any(isinstance(part, SeriesOf) for part in parts):
            return None  # the keys of a dict, say
        return next((part for part in parts if isinstance(part, Conflict)), replace(a, parts=parts))
    if (items := _item_layouts(a)) is not None and (others := _item_layouts(b)) is not None:
        item = common_item(t, [*items, *others])
        return None if isinstance(item, Conflict) else SeriesOf(item)
    return None


def _array_and_number(layout: Layout) -> tuple[Layout, Layout] | None:
    if isinstance(layout, ArrayOrNumber):
        return layout.array, layout.number
    if isinstance(layout, ArrayOf) and layout.sequence is None:
        return layout, NOTHING
    return (NOTHING, layout) if isinstance(layout, Number) else None


def pick(t: Tracer, which: Value, values: Sequence[Object]) -> Object:
    """The one that `which` names."""
    horizon = Horizon.here(t)
    layout = reduce(lambda a, b: join(t, a, b, horizon), (layout_of(t, value, horizon) for value in values))
    return layout.build(t, iter(_select(t, which, [flatten(t, layout, value) for value in values])))


def _select(t: Tracer, which: Value, rows: Sequence[list[Value]]) -> list[Value]:
    chosen = rows[0]
    for k, row in enumerate(rows[1:], 1):
        chosen = [t.b.select(t.b.eq(which, k), new, old) for new, old in zip(row, chosen, strict=True)]
    return chosen


def _item_layouts(layout: Layout) -> Sequence[Layout] | None:
    if isinstance(layout, SeriesOf):
        return (layout.item,)
    return layout.parts if isinstance(layout, Bundle) and layout.cls is tuple else None


def common_item(t: Tracer, layouts: Sequence[Layout]) -> Layout:
    """A layout for all the items of a series. It can go anywhere, since it names only values of the outermost scope."""
    horizon = Horizon(t.b.root, 0, seals=True)

    def portable(layout: Layout) -> Layout:
        if isinstance(layout, Fixed):
            return (loosen if is_number(layout.value) else layout_of)(t, layout.value, horizon)
        if isinstance(layout, ArrayOf):
            return replace(layout, shape=tuple(n if n and horizon.sees(t, n) else None for n in layout.shape))
        if isinstance(layout, Bundle):
            layout = replace(layout, parts=tuple(map(portable, layout.parts)))
            return replace(layout, sealed=True) if isinstance(layout, Copied) else layout
        if isinstance(layout, OneOf):
            return _one_of(t, [option.value for option in layout.options], horizon)
        if isinstance(layout, ArrayOrNumber):
            return replace(layout, array=portable(layout.array))
        return replace(layout, inner=portable(layout.inner)) if isinstance(layout, Optional) else layout

    return reduce(lambda a, b: join(t, a, b, horizon), map(portable, layouts), NOTHING)


def _outline(bundle: Bundle) -> tuple[Any, ...]:
    return bundle.cls, len(bundle.parts), bundle.form if isinstance(bundle, Copied) else None


def _without(layout: Layout, absent: Object) -> tuple[bool, Layout]:
    if isinstance(layout, Optional) and layout.absent is absent:
        return True, layout.inner
    return (True, NOTHING) if isinstance(layout, Fixed) and layout.value is absent else (False, layout)


def _options(layout: Layout, horizon: Horizon) -> tuple[Fixed, ...]:
    if isinstance(layout, OneOf):
        return layout.options
    if not isinstance(layout, Fixed):
        return ()
    x = layout.value
    is_old_object = isinstance(x, Record | Container) and x.born < horizon.clock
    return (layout,) if is_old_object or isinstance(x, str | Enum | Known | Namespace | Function | Partial) else ()


def _name(layout: Layout) -> str:
    if isinstance(layout, Number):
        return "a number"
    if isinstance(layout, ArrayOf):
        return f"a {len(layout.shape)}-dimensional array of {layout.dtype}"
    if isinstance(layout, ArrayOrNumber):
        return _name(layout.array)
    if isinstance(layout, SeriesOf):
        return f"a sequence in which each item is {_name(layout.item)}"
    if isinstance(layout, Copied):
        return describe(layout.example)
    if isinstance(layout, Bundle):
        return (
            f"a tuple of {len(layout.parts)}" if issubclass(layout.cls, tuple) else f"a {layout.cls.__name__.lower()}"
        )
    return describe(layout.value) if isinstance(layout, Fixed) else "one of several constants"
