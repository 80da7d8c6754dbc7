"""NumPy's functions that make arrays, and its number types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from enzpy.compiler.frontend.arithmetic import binary, to_python_int
from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.indexing import set_item
from enzpy.compiler.frontend.iteration import Stream, items_of
from enzpy.compiler.frontend.numbers import as_index, convert, integer, promote, type_of
from enzpy.compiler.frontend.registry import intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import (
    FLOAT32,
    FLOAT64,
    DType,
    Known,
    Object,
    Range,
    Scalar,
    is_list,
    is_number,
    storage,
)
from enzpy.compiler.frontend.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Failure, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError


def as_dtype(t: Tracer, x: Object, default: DType = FLOAT64) -> DType:
    if x is None:
        return default
    try:
        dtype = np.dtype(x.object if isinstance(x, Known) else x if isinstance(x, str | np.dtype) else "?" * 2)
    except TypeError:
        raise CompileError(f"expected a dtype, but this is {describe(x)}") from None
    storage(dtype)
    t.seen_float32 |= dtype == FLOAT32
    return dtype


def as_shape(t: Tracer, x: Object) -> list[Value]:
    sizes = x.cell.value if is_list(x) else x if isinstance(x, tuple) else (x,)
    return [as_index(t, size, "an array's extent") for size in sizes]


def _items(x: Object) -> Sequence[Object] | None:
    items = x.cell.value if is_list(x) else x
    return items if isinstance(items, tuple) else None


def as_array(t: Tracer, x: Object, dtype: DType | None = None) -> View:
    """Anything that NumPy would take for an array. An array of the right type is not copied."""
    b = t.b
    if isinstance(x, View):
        if dtype in (None, x.dtype) and not x.sequence:
            return x
        return View.generate(b, dtype or x.dtype, x.shape, lambda i: convert(t, x.load(b, i), dtype or x.dtype))
    if isinstance(x, Range):
        return arange(t, x.start, x.stop, x.step, dtype)
    if is_number(x):
        dtype = dtype or type_of(x)[0]
        return View.generate(b, dtype, (), lambda _: convert(t, x, dtype))
    if (items := _items(x)) is None:
        remedy = "put it in `list(...)`" if isinstance(x, Stream) else None
        raise CompileError(f"cannot make an array of {describe(x)}", remedy=remedy)
    return _stacked(t, items, dtype)


def _stacked(t: Tracer, items: Sequence[Object], dtype: DType | None) -> View:
    leaves: dict[tuple[int, ...], Object] = {}

    def shape_of(x: Object, index: tuple[int, ...]) -> View | None:
        """A view with no memory, for its shape alone."""
        if (inner := _items(x)) is None:
            leaves[index] = leaf = x if is_number(x) else as_array(t, x)
            return leaf if isinstance(leaf, View) else _shaped([])
        first, *others = [shape_of(item, (*index, k)) for k, item in enumerate(inner)] or [_shaped([])]
        for other in others:
            if other.ndim != first.ndim:
                raise CompileError("cannot make an array of items that differ in their number of dimensions")
            require_same_shape(t.b, first, other, "cannot make an array of items of shapes {} and {}")
        return _shaped([const(INT, len(inner)), *first.shape])

    shape = shape_of(tuple(items), ()).shape
    dtype = dtype or reduce(
        np.promote_types, (type_of(leaf)[0] for leaf in leaves.values()), np.dtype(bool if leaves else float)
    )
    result = View.empty(t.b, dtype, shape)
    for index, leaf in leaves.items():
        set_item(t, result, index, leaf)
    return result


def _shaped(shape: Sequence[Value]) -> View:
    return View.strided(const(INT, 0), FLOAT64, shape, shape)


def _c_order(order: Object) -> None:
    if order not in ("C", "K", None):
        raise CompileError("only C order is supported", remedy="leave `order` out, and transpose if need be")


@intrinsic("numpy.asarray", "numpy.asanyarray")
def asarray(t: Tracer, a: Object, dtype: Object = None) -> View:
    return as_array(t, a, dtype and as_dtype(t, dtype))


@intrinsic("numpy.array")
def array(t: Tracer, object: Object, dtype: Object = None, *, copy: Object = True) -> View:
    result = asarray(t, object, dtype)
    return result.copy(t.b) if result is object and copy is True else result


@intrinsic("numpy.copy", "ndarray.copy")
def copy(t: Tracer, a: Object, order: Object = "C") -> Object:
    _c_order(order)
    return array(t, a)


@intrinsic("numpy.ascontiguousarray")
def ascontiguousarray(t: Tracer, a: Object, dtype: Object = None) -> View:
    view = asarray(t, a, dtype)
    return view if view.contiguous else view.copy(t.b)


def _allocate(zeroed: bool, t: Tracer, shape: Object, dtype: Object = None, order: Object = "C") -> View:
    _c_order(order)
    return View.empty(t.b, as_dtype(t, dtype), as_shape(t, shape), zeroed)


@intrinsic("numpy.full")
def full(t: Tracer, shape: Object, fill_value: Object, dtype: Object = None, order: Object = "C") -> View:
    value = fill_value if is_number(fill_value) else as_array(t, fill_value)
    result = _allocate(False, t, shape, as_dtype(t, dtype, type_of(value)[0]), order)
    set_item(t, result, ..., value)
    return result


def _like(t: Tracer, a: Object, dtype: Object, shape: Object) -> tuple[Object, DType]:
    model = a if isinstance(a, View) else as_array(t, a)
    return tuple(map(integer, model.shape)) if shape is None else shape, as_dtype(t, dtype, model.dtype)


def _allocate_like(zeroed: bool, t: Tracer, a: Object, dtype: Object = None, *, shape: Object = None) -> View:
    return _allocate(zeroed, t, *_like(t, a, dtype, shape))


@intrinsic("numpy.full_like")
def full_like(t: Tracer, a: Object, fill_value: Object, dtype: Object = None, *, shape: Object = None) -> View:
    shape, dtype = _like(t, a, dtype, shape)
    return full(t, shape, fill_value, dtype)


for _name, _zeroed in (("empty", False), ("zeros", True)):
    intrinsic(f"numpy.{_name}")(partial(_allocate, _zeroed))
    intrinsic(f"numpy.{_name}_like")(partial(_allocate_like, _zeroed))
intrinsic("numpy.ones")(lambda t, shape, dtype=None, order="C": full(t, shape, 1, as_dtype(t, dtype), order))
intrinsic("numpy.ones_like")(lambda t, a, dtype=None, *, shape=None: full_like(t, a, 1, dtype, shape=shape))


@intrinsic("numpy.arange")
def arange(t: Tracer, start: Object, stop: Object = None, step: Object = 1, dtype: Object = None) -> View:
    start, stop = (0, start) if stop is None else (start, stop)
    natural = np.result_type(promote(*map(type_of, (start, stop, step)))[0], np.int64)
    t.b.check(t.b.ne(convert(t, step, natural), 0), Failure("ZeroDivisionError", "the step of `arange` is zero"))
    if natural.kind == "f":
        steps = binary(t, "divide", binary(t, "subtract", stop, start), step)
        count = as_index(t, to_python_int(t, steps, ops.CEIL))
    else:
        count = items_of(t, Range(start, stop, step)).count
    b, dtype, first, gap = t.b, as_dtype(t, dtype, natural), convert(t, start, natural), convert(t, step, natural)

    def element(index: Sequence[Value]) -> Value:
        return convert(t, Scalar(b.add(first, b.mul(b.cast(index[0], gap.type), gap)), natural), dtype)

    return View.generate(b, dtype, [b.max(count, 0)], element)


@intrinsic("ndarray.astype", "numpy.astype")
def astype(t: Tracer, a: Object, dtype: Object, *, copy: Object = True) -> Object:
    target = as_dtype(t, dtype)
    return Scalar(convert(t, a, target), target) if is_number(a) else array(t, a, target, copy=copy)


def _as_number_type(dtype: DType, t: Tracer, x: Object = 0, /) -> Object:
    return astype(t, x, dtype, copy=False)


for _type in (
    np.float64,
    np.float32,
    np.bool_,
    np.int64,
    np.int32,
    np.int16,
    np.int8,
    np.uint64,
    np.uint32,
    np.uint16,
    np.uint8,
):
    intrinsic(f"numpy.{_type.__name__}")(partial(_as_number_type, np.dtype(_type)))
intrinsic("numpy.dtype")(lambda t, dtype, /: as_dtype(t, dtype))
intrinsic("numpy.finfo")(lambda t, dtype, /: np.finfo(as_dtype(t, dtype)))
intrinsic("numpy.iinfo")(lambda t, dtype, /: np.iinfo(as_dtype(t, dtype)))
