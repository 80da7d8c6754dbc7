"""How a value travels through control flow: which of its parts are fixed, and which become IR values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from enzpy.compiler.frontend.values.cases import Case, Form, Tagged
from enzpy.compiler.frontend.values.empty_lists import has_no_rows
from enzpy.compiler.frontend.values.identities import label_of
from enzpy.compiler.frontend.values.numbers import cases_of, convert, narrowed, number, own_value, value_of
from enzpy.compiler.frontend.values.objects import (
    DEAD,
    INT64,
    DType,
    Either,
    Entity,
    Function,
    Maybe,
    Object,
    Scalar,
    Unusable,
    ZeroDimensional,
    decompose,
    recompose,
    storage,
)
from enzpy.compiler.frontend.values.runtime_lists import DETACHED, Series, note_hazard
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.builder import Scope
from enzpy.compiler.ir.nodes import FALSE, TRUE, Value, const, zero
from enzpy.compiler.ir.types import BOOL, INT, MAX_EXTENT, pointer


class JoinPoint(NamedTuple):
    """The place where paths meet. What was made after it, or in a deeper scope, cannot be named there."""

    scope: Scope
    clock: int
    repeats: bool = False  # it is the head of a loop
    seals: bool = False  # copies of objects pass it where changes cannot be followed: into a recursion or a series

    @staticmethod
    def here(t: Tracer, repeats: bool = False, seals: bool = False) -> JoinPoint:
        return JoinPoint(t.b.scope, t.tick(), repeats, seals)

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

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        return self.value


NOTHING: Layout = Fixed(DEAD)


@dataclass(frozen=True)
class Number(Layout):
    dtype: DType
    weak: bool
    forms: tuple[Form, ...] = ()  # if it is tagged. The last has no flag
    makers: frozenset[object] = frozenset()  # see `ZeroDimensional`

    def holes(self) -> list[Value]:
        own = [Value(storage(form.dtype).loaded) for form in self.forms if form.has_value]
        return [Value(storage(self.dtype).loaded), *(Value(BOOL) for _ in self.forms[1:]), *own]

    def form_for(self, given: Form) -> Form:
        """The case that stands for one of a value's."""
        fitting = [form for form in self.forms if form.constant is None or repr(form.constant) == repr(given.constant)]
        return min(fitting or self.forms, key=lambda form: (form.dtype != given.dtype, form.weak != given.weak))

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        if not self.forms:
            return [convert(t, value, self.dtype)]
        flags: dict[Form, Value] = dict.fromkeys(self.forms, FALSE)
        own: dict[Form, Value] = {}
        for case in cases_of(value):
            form = self.form_for(case.form)
            flags[form] = t.b.or_(flags[form], case.when)
            if form.has_value:
                ir = own_value(t, value_of(t, value, case), form, case.when)
                own[form] = t.b.select(case.when, ir, own[form]) if form in own else ir
        values = [own.get(form) or zero(storage(form.dtype).loaded) for form in self.forms if form.has_value]
        return [narrowed(t, value, self.dtype), *list(flags.values())[:-1], *values]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        ir, flags = next(parts), [next(parts) for _ in self.forms[1:]]
        if self.makers and not self.forms:
            return ZeroDimensional(ir, self.dtype, makers=self.makers, merged=True)
        if not self.forms:
            return number(ir, self.dtype, self.weak)
        flags.append(t.b.not_(reduce(t.b.or_, flags)))
        pairs = zip(self.forms, flags, strict=True)
        cases = tuple(Case(form, when, next(parts) if form.has_value else None) for form, when in pairs)
        return Tagged(ir, self.dtype, self.weak, cases)


@dataclass(frozen=True)
class ArrayOf(Layout):
    dtype: DType
    shape: tuple[Value | None, ...]  # None where it varies
    contiguous: bool
    readonly: bool
    sequence: type | None = None
    reordered: bool = False  # whether it has other strides in NumPy
    numpy_items: bool = False
    listed: bool = False  # whether it may be made from an empty list of rows

    def holes(self) -> list[Value]:
        extents = [Value(INT, None, 0, MAX_EXTENT) for size in self.shape if size is None]
        strides = [Value(INT) for _ in self.shape * ((not self.contiguous) + self.reordered)]
        return [Value(pointer(storage(self.dtype))), *extents, *strides, *[Value(BOOL)] * self.listed]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        plain = value.rebased(t.b) if value.readonly and t.hints.passes_repeats else value.plain(t.b)
        extents = [size for size, fixed in zip(plain.shape, self.shape, strict=True) if fixed is None]
        nominal = plain.in_numpy().strides if self.reordered else ()
        no_rows = [has_no_rows(t, value)] if self.listed else []
        return [plain.pointer, *extents, *(() if self.contiguous else plain.strides), *nominal, *no_rows]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        first, shape = next(parts), [size or next(parts) for size in self.shape]
        strides = t.b.dense_strides(shape) if self.contiguous else [next(parts) for _ in shape]
        view = View.strided(first, self.dtype, shape, strides)
        nominal = tuple(next(parts) for _ in shape) if self.reordered else None
        if self.listed:
            t.listed_rows[first] = view.shape, next(parts)
        view = replace(view, nominal=nominal, descending=self.contiguous)
        view = replace(view, sequence=self.sequence, numpy_items=self.numpy_items)
        return replace(view, contiguous=self.contiguous, readonly=self.readonly)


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
    """A new object, or else some other. It is passed as a copy, which may alias all that it may be."""

    form: object
    sealed: bool  # whether neither it nor they may be changed from then on
    example: Entity = field(compare=False)
    labelled: bool = False

    def holes(self) -> list[Value]:
        return [*super().holes(), *[Value(INT)] * self.labelled]

    def flatten(self, t: Tracer, value: Object) -> list[Value]:
        choice = value if isinstance(value, Either) else value.choice
        if choice is not None:
            return select_row(t, choice.which, [self.flatten(t, option) for option in choice.options])
        self._relate(t, value)
        contents = tuple(cell.value for cell in value.state().values())
        for part, items in zip(self.parts, contents, strict=True):
            if isinstance(part, SeriesOf) and not (isinstance(items, Series) and items.has_room_for(part.item)):
                note_hazard(t, DETACHED)
        return [*super().flatten(t, contents), *([label_of(t, value)] if self.labelled else [])]

    def build(self, t: Tracer, parts: Iterator[Value]) -> Object:
        cells = {
            name: t.cell(part.build(t, parts)) for name, part in zip(self.example.state(), self.parts, strict=True)
        }
        copy = self.example.with_cells(cells, t.clock)
        copy.label = t.cell(Scalar(next(parts), INT64)) if self.labelled else None
        return self._relate(t, copy)

    def _relate(self, t: Tracer, entity: Entity) -> Entity:
        for cell, other in zip(entity.state().values(), self.example.state().values(), strict=True):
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
        if tuple(map(Fixed, value.options)) == self.options:
            return [value.which]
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


def holds_copies(layout: Layout) -> bool:
    """Whether it depends on what some object held when it was worked out."""
    inner = getattr(layout, "inner", None) or getattr(layout, "item", None)
    parts = layout.parts if isinstance(layout, Bundle) else (inner,) if inner else ()
    return isinstance(layout, Copied) or any(map(holds_copies, parts))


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


def select_row(t: Tracer, which: Value, rows: Sequence[list[Value]]) -> list[Value]:
    chosen = rows[0]
    for k, row in enumerate(rows[1:], 1):
        chosen = [t.b.select(t.b.eq(which, k), new, old) for new, old in zip(row, chosen, strict=True)]
    return chosen
