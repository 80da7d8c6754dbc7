"""Turns the arguments of NumPy's functions into arrays, dtypes, shapes and axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from enzpy.compiler.frontend.python.iteration import Stream, compile_in_extents, items_of
from enzpy.compiler.frontend.values.cases import Tagged, array_dtype
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index, convert, static_int, static_value, type_of
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, DType, Known, Object, Range, is_number, storage
from enzpy.compiler.frontend.values.orders import like_copy
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.nodes import ZERO, Value, const, literal
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError

_RAGGED = "cannot make an array of items of shapes {} and {}"


def call(t: Tracer, name: str, /, *args: Object, **kwargs: Object) -> Object:
    """Call one of NumPy's functions."""
    return t.call(Known(f"numpy.{name}"), *args, **kwargs)


def as_dtype(t: Tracer, x: Object, default: DType = FLOAT64) -> DType:
    if x is None:
        return default
    spelling = x.object if isinstance(x, Known) else x
    try:
        dtype = np.dtype(spelling) if isinstance(spelling, str | type | np.dtype) else None
    except TypeError:
        dtype = None
    if dtype is None:
        raise CompileError(f"expected a dtype, but this is {describe(x)}")
    storage(dtype)
    t.seen_float32 |= dtype == FLOAT32
    return dtype


def inexact(dtype: DType) -> DType:
    """The type of a mean of such numbers."""
    return dtype if dtype.kind == "f" else FLOAT64


def as_tuple(t: Tracer, x: Object) -> tuple[Object, ...]:
    """The items of a short sequence, or else the value alone."""
    x = contents_of(x)
    if isinstance(x, Range | Series) or (isinstance(x, View) and x.ndim):
        items = items_of(t, x)
        if (count := literal(items.count)) is None:
            compile_in_extents(t, items.count)
            raise CompileError(f"the length of {describe(x)} must be known when compiling", remedy="use a tuple")
        return tuple(items.get(const(INT, k)) for k in range(count))
    return tuple(x) if isinstance(x, tuple) else (x,)


def as_shape(t: Tracer, x: Object) -> list[Value]:
    return [as_index(t, size, "an array's extent") for size in as_tuple(t, x)]


def as_axis(t: Tracer, axis: Object, ndim: int) -> int:
    number = static_int(t, axis, "an axis")
    if not -ndim <= number < ndim:
        raise CompileError(f"axis {number} is out of bounds for an array of dimension {ndim}")
    return number % ndim


def as_axes(t: Tracer, axes: Object, ndim: int) -> tuple[int, ...]:
    """None stands for all of them."""
    numbers = tuple(range(ndim) if axes is None else (as_axis(t, axis, ndim) for axis in as_tuple(t, axes)))
    if len(set(numbers)) < len(numbers):
        raise CompileError("an axis is repeated")
    return numbers


def as_flag(t: Tracer, x: Object, name: str) -> bool:
    known = static_value(x)
    if known is None:
        raise CompileError(
            f"`{name}` must be known when compiling", remedy="write True or False, or pass it as `Val(...)`"
        )
    return bool(known)


def as_option(x: Object, name: str, *choices: str | None) -> Object:
    if not isinstance(x, str | None) or x not in choices:
        given = repr(x) if isinstance(x, str) else describe(x)
        raise CompileError(f"`{name}={given}` is not supported", remedy=f"use {' or '.join(map(repr, choices))}")
    return x


def scalar_if_0d(t: Tracer, x: Object) -> Object:
    return x.load(t.b, ()) if isinstance(x, View) and not x.ndim else x


def as_operand(t: Tracer, x: Object) -> Object:
    """A number, or an array of at least one dimension."""
    return x if is_number(x) else scalar_if_0d(t, as_array(t, x))


def shape_of(x: Object) -> tuple[Value, ...]:
    return x.shape if isinstance(x, View) else ()


def _natural_dtype(x: Object) -> DType:
    return array_dtype(x) if isinstance(x, Tagged) else type_of(x)[0]


def as_array(t: Tracer, x: Object, dtype: DType | None = None) -> View:
    """Anything that NumPy would take for an array. An array of the right type is not copied."""
    b, x = t.b, contents_of(x)
    if isinstance(x, View):
        target = x.dtype if dtype is None else dtype
        if target == x.dtype and not x.sequence:
            return x
        return like_copy(t, View.generate(b, target, x.shape, lambda index: convert(t, x.load(b, index), target)), x)
    if is_number(x):
        target = _natural_dtype(x) if dtype is None else dtype
        return View.generate(b, target, (), lambda _: convert(t, x, target))
    if isinstance(x, Range):
        return call(t, "arange", x.start, x.stop, x.step, dtype)  # type: ignore[no-any-return]
    if isinstance(x, Series):
        return _of_series(t, x, dtype)
    if not isinstance(x, tuple):
        remedy = "put it in `list(...)`" if isinstance(x, Stream) else None
        raise CompileError(f"cannot make an array of {describe(x)}", remedy=remedy)
    return _of_items(t, x, dtype)


def shaped(shape: Sequence[Value]) -> View:
    """A view with no memory, for its shape alone."""
    return View.strided(ZERO, FLOAT64, shape, shape)


def fill_part(t: Tracer, whole: View, position: Index, part: Object) -> None:
    """Put a number or an array of the right shape at the leading indices `position` of a new array."""
    b = t.b

    def store(index: Index) -> None:
        element = part.load(b, index) if isinstance(part, View) else part
        b.store(whole.access(b, (*position, *index)), convert(t, element, whole.dtype))

    for_each_index(b, whole.shape[len(position) :], store)


def _of_items(t: Tracer, items: tuple[Object, ...], dtype: DType | None) -> View:
    leaves: dict[Index, Object] = {}

    def measure(x: Object, position: Index) -> tuple[Value, ...]:
        if not isinstance(inner := contents_of(x), tuple):
            leaves[position] = as_operand(t, x)
            return shape_of(leaves[position])
        first, *others = [measure(item, (*position, const(INT, k))) for k, item in enumerate(inner)] or [()]
        for other in others:
            if len(other) != len(first):
                raise CompileError("cannot make an array of items that differ in their number of dimensions")
            require_same_shape(t.b, shaped(first), shaped(other), _RAGGED)
        return (const(INT, len(inner)), *first)

    shape = measure(items, ())
    if dtype is None:
        dtype = reduce(np.promote_types, [*map(_natural_dtype, leaves.values())] or [FLOAT64])
    result = View.empty(t.b, dtype, shape)
    for position, leaf in leaves.items():
        fill_part(t, result, position, leaf)
    return result


def first_item(t: Tracer, series: Series, prepare: Object = as_operand) -> tuple[DType, tuple[Value, ...]]:
    """The dtype and shape of a series' first item as an array. If it has none, the extents that vary are zero."""
    b, scope = t.b, t.b.scope
    arm = b.open_arm(condition := b.lt(0, series.length), True)
    with b.inside(arm):
        item = prepare(t, series.item_at(t, ZERO))
    shape = shape_of(item)
    otherwise = [size if b.home(size).depth <= scope.depth else ZERO for size in shape]
    return _natural_dtype(item), b.join(condition, arm.block(shape), b.open_arm(condition, False).block(otherwise))


def _of_series(t: Tracer, series: Series, dtype: DType | None) -> View:
    b = t.b
    if (numbers := series.numbers(b)) is not None and not series.item.forms:
        return numbers.copy(b) if dtype is None or dtype == numbers.dtype else as_array(t, numbers, dtype)
    natural, shape = first_item(t, series)
    result = View.empty(b, natural if dtype is None else dtype, (series.length, *shape))

    def place(k: Value, _: object) -> None:
        item = as_operand(t, series.item_at(t, k))
        require_same_shape(b, shaped(shape), shaped(shape_of(item)), _RAGGED)
        fill_part(t, result, (k,), item)

    b.loop(series.length, (), place)
    if shape and not t.in_library:
        t.listed_rows[result.pointer] = result.shape, b.eq(series.length, 0)
    return result


def as_floats(t: Tracer, x: Object) -> View:
    view = as_array(t, x)
    return as_array(t, view, inexact(view.dtype))
