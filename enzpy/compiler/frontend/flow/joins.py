"""Finds a value's layout, and where paths meet, one layout that fits what each of them brings."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from enzpy.compiler.frontend.flow.layouts import (
    NOTHING,
    ArrayOf,
    ArrayOrNumber,
    Bundle,
    Conflict,
    Copied,
    Fixed,
    JoinPoint,
    Layout,
    Number,
    OneOf,
    Optional,
    SeriesOf,
    flatten,
    select_row,
)
from enzpy.compiler.frontend.values.cases import Form, Home, NumberType, Tagged, unite
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.empty_lists import is_listed
from enzpy.compiler.frontend.values.identities import is_mutable
from enzpy.compiler.frontend.values.numbers import cases_of, promote, told_apart, type_of
from enzpy.compiler.frontend.values.objects import (
    FLOAT32,
    FLOAT64,
    INT64,
    UNBOUND,
    UNCHANGED,
    Compound,
    Container,
    DictView,
    Either,
    Entity,
    Entries,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Record,
    Scalar,
    Unusable,
    ZeroDimensional,
    decompose,
    is_number,
)
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.nodes import Value


def layout_of(t: Tracer, value: Object, join_point: JoinPoint, keep_objects: bool = False) -> Layout:
    """The most exact layout in which the value can reach the join_point."""
    if isinstance(value, View | Series | Tagged):
        return Fixed(value) if all(join_point.sees(t, ir) for ir in value.ir_values()) else loosen(t, value, join_point)
    if isinstance(value, Scalar):
        varying = Number(value.dtype, value.weak, makers=_makers(value))
        return Fixed(value) if join_point.sees(t, value.ir) else varying
    if isinstance(value, Maybe) and is_number(value.absent):
        return ArrayOrNumber(
            loosen(t, value.value, join_point), loosen(t, value.absent, join_point), value.in_loop or join_point.repeats
        )
    if isinstance(value, Maybe):
        return Optional(value.absent, layout_of(t, value.value, join_point, keep_objects))
    value = getattr(value, "choice", None) or value
    if isinstance(value, Either):
        return _one_of(t, value.options, join_point, keep_objects)
    if isinstance(value, Entity):
        return Fixed(value) if keep_objects or value.born < join_point.clock else loosen(t, value, join_point)
    if decompose(value):
        bundle = loosen(t, value, join_point, keep_objects)
        return (
            Fixed(value) if isinstance(bundle, Bundle) and all(isinstance(p, Fixed) for p in bundle.parts) else bundle
        )
    return Fixed(value)


def _one_of(t: Tracer, options: Sequence[Object], join_point: JoinPoint, keep_objects: bool = False) -> Layout:
    layouts = [layout_of(t, option, join_point, keep_objects) for option in options]
    if all(isinstance(layout, Fixed) for layout in layouts):
        return OneOf(tuple(map(Fixed, options)))
    return _loosened(t, OneOf(tuple(map(Fixed, options))), join_point)


def _loosened(t: Tracer, layout: Layout, join_point: JoinPoint) -> Layout:
    if isinstance(layout, OneOf):
        copies = [loosen(t, option.value, join_point) for option in layout.options]
        if not all(isinstance(copy, Copied) for copy in copies):
            return Conflict("this may be one of several functions or constants, depending on the path taken")
        return join_all(t, copies, join_point)
    return loosen(t, layout.value, join_point) if isinstance(layout, Fixed) else layout


def loosen(t: Tracer, value: Object, join_point: JoinPoint, keep_objects: bool = False) -> Layout:
    """A layout that lets the value's outermost level vary."""
    if is_number(value):
        return _number(t, type_of(value), [case.form for case in cases_of(value)])
    if isinstance(value, View):
        shape = tuple(size if join_point.sees(t, size) else None for size in value.shape)
        array = ArrayOf(value.dtype, shape, value.contiguous, value.readonly, value.sequence, bool(value.nominal))
        return replace(array, numpy_items=value.numpy_items, listed=is_listed(t, value))
    if isinstance(value, Series):
        return SeriesOf(value.item)
    if isinstance(value, Entity) and value.choice is None:
        if value in t.loosening:
            return Conflict("an object that contains itself cannot be chosen at run time")
        with t.setting(loosening=(*t.loosening, value)):
            parts = tuple(layout_of(t, cell.value, join_point) for cell in value.state().values())
        labelled = t.hints.labels_objects and is_mutable(value)
        return Copied(type(value), parts, (value.form(), *value.state()), join_point.seals, value, labelled)
    if (items := decompose(value)) is not None:
        return Bundle(type(value), tuple(layout_of(t, item, join_point, keep_objects) for item in items))
    return layout_of(t, value, join_point)


def join(t: Tracer, a: Layout, b: Layout, join_point: JoinPoint) -> Layout:
    if b == NOTHING or a == b or isinstance(a, Conflict):
        return a
    if a == NOTHING or isinstance(b, Conflict):
        return b
    for absent in (UNBOUND, UNCHANGED, None):
        (a_may, a_inner), (b_may, b_inner) = _without(a, absent), _without(b, absent)
        if a_may or b_may:
            return Optional(absent, join(t, a_inner, b_inner, join_point))
    if (options := _options(a, join_point)) and (others := _options(b, join_point)):
        return OneOf((*options, *(option for option in others if option not in options)))
    for layout in (a, b):
        if isinstance(layout, Fixed) and isinstance(layout.value, Unusable):
            return layout
    if (numbers := _join_numbers(t, a, b)) is not None:
        return numbers if numbers.weak else replace(numbers, makers=_makers(a) | _makers(b))
    a, b = _loosened(t, a, join_point), _loosened(t, b, join_point)
    for layout in (a, b):
        if isinstance(layout, Conflict):
            return layout
    if (alike := _join_alike(t, a, b, join_point)) is not None:
        return alike
    if all(isinstance(x, Bundle) and x.cls is Entries for x in (a, b)):
        return Conflict("this has other keys or another order of them, depending on the path taken")
    return Conflict(f"this may be {_name(a)} or {_name(b)}, depending on the path taken")


def join_all(t: Tracer, layouts: Iterable[Layout], join_point: JoinPoint) -> Layout:
    return reduce(lambda a, b: join(t, a, b, join_point), layouts, NOTHING)


def _number(t: Tracer, type_: NumberType, forms: Sequence[Form]) -> Number:
    groups: dict[NumberType, list[Form]] = {}
    for form in _with_float_zeros(t, type_, forms):
        groups.setdefault(told_apart(t, form.type), []).append(form)
    united = sorted(map(unite, groups.values()), key=lambda form: (not form.weak, form.dtype.char))
    return Number(*type_, tuple(united)) if len(united) > 1 else Number(*(united[0].type if united else type_))


def _with_float_zeros(t: Tracer, type_: NumberType, forms: Sequence[Form]) -> Sequence[Form]:
    """The `0` that starts a total of float32 and Python's floats passes for `0.0`, to keep the total a plain sum."""
    zeros = [form for form in forms if form.type == (INT64, True)]
    has_floats = type_[0] == FLOAT32 and any(form.type == (FLOAT64, True) for form in forms)
    if t.hints.asks_types or not has_floats or any(form.home is not Home.ZERO for form in zeros):
        return forms
    return [Form(FLOAT64, True, Home.ZERO) if form in zeros else form for form in forms]


def _forms(layout: Layout) -> tuple[NumberType, Sequence[Form]] | None:
    """The holder's type and the cases, if it is a number's layout."""
    if isinstance(layout, Number):
        return (layout.dtype, layout.weak), layout.forms or [Form(layout.dtype, layout.weak, Home.HELD)]
    if isinstance(layout, Fixed) and is_number(layout.value):
        return type_of(layout.value), [case.form for case in cases_of(layout.value)]
    return None


def _makers(x: object) -> frozenset[object]:
    x = x.value if isinstance(x, Fixed) else x
    return x.makers if isinstance(x, Number | ZeroDimensional) else frozenset()


def _join_numbers(t: Tracer, a: Layout, b: Layout) -> Number | None:
    if not ((first := _forms(a)) and (second := _forms(b))):
        return None
    if t.numba:
        return Number(np.promote_types(first[0][0], second[0][0]), first[0][1] and second[0][1])
    type_ = promote(first[0], second[0])
    return _number(t, type_, [form.moved(old[0], type_[0]) for old, forms in (first, second) for form in forms])


def from_first_value(t: Tracer, layout: Layout, value: Object) -> Layout:
    """A guess for a loop's variable that has proved to need a tag: Python's numbers start from its first value."""
    if not (isinstance(layout, Number) and layout.forms and is_number(value)) or isinstance(value, Tagged):
        return layout
    first = cases_of(value)[0].form.moved(type_of(value)[0], layout.dtype)
    strong = [form for form in layout.forms if not form.weak and form.type != first.type]
    others = strong or [form for form in layout.forms if form.type != first.type]
    guess = _number(t, (layout.dtype, layout.weak), [first, *others])
    return guess if guess.forms else layout


def _join_alike(t: Tracer, a: Layout, b: Layout, join_point: JoinPoint) -> Layout | None:
    if isinstance(a, ArrayOf) and isinstance(b, ArrayOf):
        if (a.dtype, len(a.shape), a.sequence) != (b.dtype, len(b.shape), b.sequence):
            return None
        a = replace(a, numpy_items=a.numpy_items or b.numpy_items)
        shape = tuple(x if x is y else None for x, y in zip(a.shape, b.shape, strict=True))
        a = replace(a, shape=shape, reordered=a.reordered or b.reordered, listed=a.listed or b.listed)
        return replace(a, contiguous=a.contiguous and b.contiguous, readonly=a.readonly or b.readonly)
    if (first := _array_and_number(a)) and (second := _array_and_number(b)):
        array, scalar = (join(t, x, y, join_point) for x, y in zip(first, second, strict=True))
        in_loop = join_point.repeats or any(isinstance(x, ArrayOrNumber) and x.in_loop for x in (a, b))
        return None if isinstance(array, Conflict) else ArrayOrNumber(array, scalar, in_loop)
    if isinstance(a, Bundle) and isinstance(b, Bundle) and _outline(a) == _outline(b):
        parts = tuple(join(t, x, y, join_point) for x, y in zip(a.parts, b.parts, strict=True))
        if issubclass(a.cls, Compound) and any(isinstance(part, SeriesOf) for part in parts):
            return None  # the keys of a dict, say
        if not all(isinstance(name, Fixed) for name in _names_in(a.cls, parts)):
            return None
        return next((part for part in parts if isinstance(part, Conflict)), replace(a, parts=parts))
    if (items := _item_layouts(a)) is not None and (others := _item_layouts(b)) is not None:
        item = common_item(t, [*items, *others])
        return None if isinstance(item, Conflict) else SeriesOf(item)
    return None


def _names_in(cls: type, parts: Sequence[Layout]) -> Sequence[Layout]:
    """The parts of a bundle that say what the others mean, and so cannot vary."""
    if cls is Partial:
        pairs = parts[2].parts if isinstance(parts[2], Bundle) else ()
        return [pair.parts[0] for pair in pairs if isinstance(pair, Bundle)]
    return parts[:1] if cls in (DictView, Entries) else ()


def _array_and_number(layout: Layout) -> tuple[Layout, Layout] | None:
    if isinstance(layout, ArrayOrNumber):
        return layout.array, layout.number
    if isinstance(layout, ArrayOf) and layout.sequence is None:
        return layout, NOTHING
    return (NOTHING, layout) if isinstance(layout, Number) else None


def pick(t: Tracer, which: Value, values: Sequence[Object]) -> Object:
    """The one that `which` names."""
    join_point = JoinPoint.here(t)
    layout = join_all(t, (layout_of(t, value, join_point) for value in values), join_point)
    return layout.build(t, iter(select_row(t, which, [flatten(t, layout, value) for value in values])))


def _item_layouts(layout: Layout) -> Sequence[Layout] | None:
    if isinstance(layout, SeriesOf):
        return (layout.item,)
    return layout.parts if isinstance(layout, Bundle) and layout.cls is tuple else None


def common_item(t: Tracer, layouts: Sequence[Layout]) -> Layout:
    """A layout for all the items of a series. It can go anywhere, since it names only values of the outermost scope."""
    join_point = JoinPoint(t.b.root, 0, seals=True)

    def portable(layout: Layout) -> Layout:
        if isinstance(layout, Fixed):
            return (loosen if is_number(layout.value) else layout_of)(t, layout.value, join_point)
        if isinstance(layout, ArrayOf):
            return replace(layout, shape=tuple(n if n and join_point.sees(t, n) else None for n in layout.shape))
        if isinstance(layout, Bundle):
            layout = replace(layout, parts=tuple(map(portable, layout.parts)))
            return replace(layout, sealed=True) if isinstance(layout, Copied) else layout
        if isinstance(layout, OneOf):
            return _one_of(t, [option.value for option in layout.options], join_point)
        if isinstance(layout, ArrayOrNumber):
            return replace(layout, array=portable(layout.array))
        return replace(layout, inner=portable(layout.inner)) if isinstance(layout, Optional) else layout

    if not all(map(_forms, layouts)):
        return join_all(t, map(portable, layouts), join_point)
    item = portable(join_all(t, layouts, join_point))
    return replace(item, forms=()) if isinstance(item, Number) and _are_stored_alike(t, item) else item


def _are_stored_alike(t: Tracer, item: Number) -> bool:
    """Whether a list does without their tags, so that it can be filled where it lies. Ints among floats are floats."""
    others = [form for form in item.forms if form.dtype != item.dtype]
    if not t.hints.writes_tables:
        return item.dtype.kind == "f" and not others
    ints_or_held = all(form.is_held or form.dtype.kind != "f" for form in others)
    return not others or (item.dtype.kind == "f" and ints_or_held and not t.hints.asks_types)


def _outline(bundle: Bundle) -> tuple[Any, ...]:
    return bundle.cls, len(bundle.parts), bundle.form if isinstance(bundle, Copied) else None


def _without(layout: Layout, absent: Object) -> tuple[bool, Layout]:
    if isinstance(layout, Optional) and layout.absent is absent:
        return True, layout.inner
    return (True, NOTHING) if isinstance(layout, Fixed) and layout.value is absent else (False, layout)


def _options(layout: Layout, join_point: JoinPoint) -> tuple[Fixed, ...]:
    if isinstance(layout, OneOf):
        return layout.options
    if not isinstance(layout, Fixed):
        return ()
    x = layout.value
    is_old_object = isinstance(x, Record | Container) and x.born < join_point.clock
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
