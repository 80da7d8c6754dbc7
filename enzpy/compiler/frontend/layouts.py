"""How a value travels through control flow: which of its parts are fixed, and which become IR values.

Where paths meet, the layouts of what each brings are joined into one that fits them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.numbers import convert, number, promote, type_of
from enzpy.compiler.frontend.series import Series
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import (
    DEAD,
    UNBOUND,
    DType,
    Either,
    Entity,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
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

    @staticmethod
    def here(t: Tracer) -> Horizon:
        return Horizon(t.b.scope, t.tick())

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
    """One of several objects. It is passed as a copy, so neither it nor they may be changed from then on."""

    form: object
    example: Entity = field(compare=False)

    def contents(self, value: Object) -> Sequence[Object]:
        return [cell.value for cell in value.cells().values()]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        _seal(value)
        return super().flatten(t, value)

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        cells = {
            name: t.cell(part.build(t, parts)) for name, part in zip(self.example.cells(), self.parts, strict=True)
        }
        return _seal(self.example.with_cells(cells, t.clock))


def _seal(entity: Entity) -> Entity:
    for cell in entity.cells().values():
        cell.sealed = True
    return entity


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
    if type(a) is not type(b) or isinstance(a, Entity):
        return False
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
    if isinstance(value, Maybe):
        return Optional(value.absent, layout_of(t, value.value, horizon, keep_objects))
    if isinstance(value, Either):
        return OneOf(tuple(map(Fixed, value.options)))
    if isinstance(value, Entity):
        return Fixed(value) if keep_objects or value.born < horizon.clock else loosen(t, value, horizon)
    if decompose(value):
        bundle = loosen(t, value, horizon, keep_objects)
        return (
            Fixed(value) if isinstance(bundle, Bundle) and all(isinstance(p, Fixed) for p in bundle.parts) else bundle
        )
    return Fixed(value)


def loosen(t: Tracer, value: Object, horizon: Horizon, keep_objects: bool = False) -> Layout:
    """A layout that lets the value's outermost level vary."""
    if is_number(value):
        return Number(*type_of(value))
    if isinstance(value, View):
        shape = tuple(size if horizon.sees(t, size) else None for size in value.shape)
        return ArrayOf(value.dtype, shape, value.contiguous, value.readonly, value.sequence)
    if isinstance(value, Series):
        return SeriesOf(value.item)
    if isinstance(value, Entity):
        if value in t.loosening:
            return Conflict("an object that contains itself cannot be chosen at run time")
        with t.setting(loosening=(*t.loosening, value)):
            parts = tuple(layout_of(t, cell.value, horizon) for cell in value.cells().values())
        return Copied(type(value), parts, value.form(), value)
    if (items := decompose(value)) is not None:
        return Bundle(type(value), tuple(layout_of(t, item, horizon, keep_objects) for item in items))
    return layout_of(t, value, horizon)


def join(t: Tracer, a: Layout, b: Layout, horizon: Horizon) -> Layout:
    if b == NOTHING or a == b or isinstance(a, Conflict):
        return a
    if a == NOTHING or isinstance(b, Conflict):
        return b
    for absent in (UNBOUND, None):
        (a_may, a_inner), (b_may, b_inner) = _without(a, absent), _without(b, absent)
        if a_may or b_may:
            return Optional(absent, join(t, a_inner, b_inner, horizon))
    if (options := _options(a, horizon)) and (others := _options(b, horizon)):
        return OneOf((*options, *(option for option in others if option not in options)))
    for layout in (a, b):
        if isinstance(layout, Fixed) and isinstance(layout.value, Unusable):
            return layout
    a, b = (loosen(t, x.value, horizon) if isinstance(x, Fixed) else x for x in (a, b))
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
    if isinstance(a, Bundle) and isinstance(b, Bundle) and _outline(a) == _outline(b):
        parts = tuple(join(t, x, y, horizon) for x, y in zip(a.parts, b.parts, strict=True))
        return next((part for part in parts if isinstance(part, Conflict)), replace(a, parts=parts))
    if (items := _item_layouts(a)) is not None and (others := _item_layouts(b)) is not None:
        item = common_item(t, [*items, *others])
        return None if isinstance(item, Conflict) else SeriesOf(item)
    return None


def _item_layouts(layout: Layout) -> Sequence[Layout] | None:
    if isinstance(layout, SeriesOf):
        return (layout.item,)
    return layout.parts if isinstance(layout, Bundle) and layout.cls is tuple else None


def common_item(t: Tracer, layouts: Sequence[Layout]) -> Layout:
    """A layout for all the items of a series. It can go anywhere, since it names only values of the outermost scope."""
    horizon = Horizon(t.b.root, 0)

    def portable(layout: Layout) -> Layout:
        if isinstance(layout, Fixed):
            return (loosen if is_number(layout.value) else layout_of)(t, layout.value, horizon)
        if isinstance(layout, ArrayOf):
            return replace(layout, shape=tuple(n if n and horizon.sees(t, n) else None for n in layout.shape))
        if isinstance(layout, Bundle):
            return replace(layout, parts=tuple(map(portable, layout.parts)))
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
    chosen = isinstance(layout, Fixed) and isinstance(layout.value, str | Known | Namespace | Function | Partial)
    return (layout,) if chosen else ()  # type: ignore[return-value]


def _name(layout: Layout) -> str:
    if isinstance(layout, Number):
        return "a number"
    if isinstance(layout, ArrayOf):
        return f"a {len(layout.shape)}-dimensional array of {layout.dtype}"
    if isinstance(layout, SeriesOf):
        return f"a sequence in which each item is {_name(layout.item)}"
    if isinstance(layout, Copied):
        return describe(layout.example)
    if isinstance(layout, Bundle):
        return (
            f"a sequence of {len(layout.parts)}"
            if issubclass(layout.cls, tuple)
            else f"a {layout.cls.__name__.lower()}"
        )
    return describe(layout.value) if isinstance(layout, Fixed) else "one of several constants"
