"""NumPy's functions that make arrays, and its number types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from enzpy.compiler.frontend.python.indexing import set_item
from enzpy.compiler.frontend.python.iteration import collect, items_of
from enzpy.compiler.frontend.values.arithmetic import binary, to_python_int
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import (
    as_bool,
    as_index,
    convert,
    integer,
    number,
    promote,
    static_int,
    type_of,
)
from enzpy.compiler.frontend.values.objects import INT64, DType, Known, Object, Range, Scalar, is_number
from enzpy.compiler.frontend.values.orders import fortran_if, laid_out, like_copy, ranks_of_ufunc
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.nodes import ONE, ZERO, Op, Value
from enzpy.errors import CompileError
from enzpy.library.numpy.broadcasting import broadcast_shape, read, require_fit, stretched
from enzpy.library.numpy.conversion import (
    as_array,
    as_dtype,
    as_flag,
    as_operand,
    as_option,
    as_shape,
    call,
    inexact,
    shape_of,
)
from enzpy.library.numpy.shapes import contiguous, diagonal, flat, is_dense, moveaxis, transpose

_NUMBER_TYPES = ("float64", "float32", "bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))


def _optional_dtype(t: Tracer, dtype: Object) -> DType | None:
    return None if dtype is None else as_dtype(t, dtype)


def _copied(t: Tracer, view: View, order: Object) -> View:
    if as_option(order, "order", "C", "F", "A", "K") == "F":
        return transpose(t, transpose(t, view).copy(t.b))
    if order == "A":
        return fortran_if(t, view.copy(t.b), is_dense(t.b, transpose(t, view.in_numpy())))
    return like_copy(t, view.copy(t.b), view) if order == "K" else view.copy(t.b)


@intrinsic("numpy.asarray", "numpy.asanyarray")
def asarray(t: Tracer, a: Object, dtype: Object = None, order: Object = None, *, copy: Object = None) -> View:
    view = array(t, a, dtype, copy=copy)
    if as_option(order, "order", None, "C", "F", "K") == "F":
        return transpose(t, contiguous(t, transpose(t, view), view.shape[::-1]))
    return contiguous(t, view, view.shape) if order == "C" else view


@intrinsic("numpy.array")
def array(
    t: Tracer, object: Object, dtype: Object = None, *, copy: Object = True, order: Object = "K", ndmin: Object = 0
) -> View:
    view = as_array(t, object, _optional_dtype(t, dtype))
    if copy is not None and not as_flag(t, copy, "copy") and view is not object:
        t.fail(Failure("ValueError", "unable to avoid a copy while creating an array as requested"))
    if view is object and copy is not None and as_flag(t, copy, "copy"):
        view = _copied(t, view, order)
    elif order != "K":
        view = asarray(t, view, order=order)
    missing = static_int(t, ndmin, "`ndmin`") - view.ndim
    return view.with_axes([*[Axis(ONE)] * missing, *view.axes]) if missing > 0 else view


@intrinsic("ndarray.copy")
def copy_method(t: Tracer, a: Object, order: Object = "C") -> Object:
    return a if is_number(a) else copy(t, a, order)


@intrinsic("numpy.copy")
def copy(t: Tracer, a: Object, order: Object = "K") -> Object:
    return array(t, a, order=order)


@intrinsic("ndarray.astype", "numpy.astype")
def astype(t: Tracer, a: Object, /, dtype: Object, *, copy: Object = True) -> Object:
    target = as_dtype(t, dtype)
    if is_number(a):
        return Scalar(convert(t, a, target), target)
    return array(t, a, target, copy=as_flag(t, copy, "copy") or None)


@intrinsic("numpy.fromiter")
def fromiter(t: Tracer, iter: Object, dtype: Object) -> View:
    return as_array(t, collect(t, iter), as_dtype(t, dtype))


@intrinsic("ndarray.item")
def item(t: Tracer, a: Object, /) -> Object:
    if isinstance(a, View):
        t.b.check(t.b.eq(t.b.product(a.shape), 1), Failure("ValueError", "only an array of size 1 is a Python scalar"))
        a = a.load(t.b, [ZERO] * a.ndim)
    dtype = np.dtype(type(type_of(a)[0].type(0).item()))
    return number(convert(t, a, dtype), dtype, weak=True)


@overload("ndarray.tolist")
def tolist(a: Object, /) -> Object:
    return a.item() if a.ndim == 0 else [part.tolist() for part in a]


intrinsic("ndarray.fill")(lambda t, a, value, /: set_item(t, a, ..., value))


# Arrays of one value.


def _allocate(zeroed: bool, t: Tracer, shape: Object, dtype: Object = None, order: Object = "C") -> View:
    sizes = as_shape(t, shape)
    if as_option(order, "order", "C", "F") == "F":
        return transpose(t, View.empty(t.b, as_dtype(t, dtype), sizes[::-1], zeroed))
    return View.empty(t.b, as_dtype(t, dtype), sizes, zeroed)


@intrinsic("numpy.full")
def full(t: Tracer, shape: Object, fill_value: Object, dtype: Object = None, order: Object = "C") -> View:
    b, value, sizes = t.b, as_operand(t, fill_value), as_shape(t, shape)
    target = as_dtype(t, dtype, type_of(value)[0])
    require_fit(b, shape_of(value), sizes)
    result = View.generate(b, target, sizes, lambda index: convert(t, read(b, value, index), target))
    return result if order == "C" else _copied(t, result, order)


def _like(t: Tracer, a: Object, dtype: Object, shape: Object, make: Callable[..., View]) -> View:
    model = a if isinstance(a, View) else as_array(t, a)
    result = make(tuple(map(integer, model.shape)) if shape is None else shape, dtype=as_dtype(t, dtype, model.dtype))
    return like_copy(t, result, model) if result.ndim == model.ndim else result


def _allocate_like(zeroed: bool, t: Tracer, a: Object, dtype: Object = None, *, shape: Object = None) -> View:
    return _like(t, a, dtype, shape, partial(_allocate, zeroed, t))


@intrinsic("numpy.full_like")
def full_like(t: Tracer, a: Object, fill_value: Object, dtype: Object = None, *, shape: Object = None) -> View:
    return _like(t, a, dtype, shape, partial(full, t, fill_value=fill_value))


for _name, _zeroed in (("empty", False), ("zeros", True)):
    intrinsic(f"numpy.{_name}")(partial(_allocate, _zeroed))
    intrinsic(f"numpy.{_name}_like")(partial(_allocate_like, _zeroed))
intrinsic("numpy.ones")(lambda t, shape, dtype=None, order="C": full(t, shape, 1, as_dtype(t, dtype), order))
intrinsic("numpy.ones_like")(lambda t, a, dtype=None, *, shape=None: full_like(t, a, 1, dtype, shape=shape))


# Ranges and grids.


@intrinsic("numpy.arange")
def arange(t: Tracer, start: Object = 0, stop: Object = None, step: Object = 1, dtype: Object = None) -> View:
    start, stop, step = (as_operand(t, x) for x in ((0, start, step) if stop is None else (start, stop, step)))
    b, natural = t.b, np.result_type(promote(*map(type_of, (start, stop, step)))[0], np.int64)
    first, gap = convert(t, start, natural), convert(t, step, natural)
    b.check(b.ne(gap, 0), Failure("ZeroDivisionError", "the step of `arange` is zero"))
    if natural.kind == "f":
        count = as_index(t, to_python_int(t, binary(t, "divide", binary(t, "subtract", stop, start), step), ops.CEIL))
        gap = b.sub(convert(t, binary(t, "add", start, step), natural), first)  # as NumPy rounds it
    else:
        count = items_of(t, Range(start, stop, step)).count
    target = as_dtype(t, dtype, natural)
    if target.kind != "f" and natural.kind == "f":  # NumPy converts the first two values, and steps by their gap
        first, second = (convert(t, Scalar(x, natural), INT64) for x in (first, b.add(first, gap)))
        natural, gap = INT64, b.emit(ops.WRAPPING_SUB, second, first)

    def element(index: Index) -> Value:
        return convert(t, Scalar(b.add(first, b.mul(b.cast(index[0], gap.type), gap)), natural), target)

    return View.generate(b, target, [b.max(count, 0)], element)


@intrinsic("numpy.linspace")
def linspace(
    t: Tracer,
    start: Object,
    stop: Object,
    num: Object = 50,
    endpoint: Object = True,
    retstep: Object = False,
    dtype: Object = None,
    axis: Object = 0,
) -> Object:
    b, ends, count = t.b, [as_operand(t, x) for x in (start, stop)], as_index(t, num, "the number of samples")
    natural, closed = inexact(promote(*map(type_of, ends))[0]), as_bool(t, endpoint)
    b.check(b.le(0, count), Failure("ValueError", "number of samples, {}, must be non-negative"), count)
    last = b.sub(count, 1)
    gaps = Scalar(convert(t, integer(b.select(closed, last, count)), natural), natural)

    def element(index: Index) -> Value:
        first, final = (convert(t, read(b, x, index[1:]), natural) for x in ends)
        step = b.emit(ops.DIV, b.sub(final, first), b.max(gaps.ir, 1.0))
        is_end = b.and_(closed, b.and_(b.eq(index[0], last), b.lt(0, last)))
        return b.select(is_end, final, b.add(b.mul(b.cast(index[0], step.type), step), first))

    result = View.generate(b, natural, [count, *broadcast_shape(b, list(map(shape_of, ends)))], element)
    target, inner = as_dtype(t, dtype, natural), ranks_of_ufunc(b, result.ndim - 1, [x for x in ends if shape_of(x)])
    result = laid_out(t, result, [b.sub(ZERO, 1), *inner])
    result = as_array(t, moveaxis(t, result if target.kind == "f" else call(t, "floor", result), 0, axis), target)
    if not as_flag(t, retstep, "retstep"):
        return result
    divisor = Scalar(b.select(b.lt(0.0, gaps.ir), gaps.ir, np.nan), natural)
    return result, call(t, "divide", call(t, "subtract", ends[1], ends[0], dtype=natural), divisor)


@overload("numpy.logspace")
def logspace(start: Object, stop: Object, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Object:
    return np.power(base, np.linspace(start, stop, num, endpoint))


@overload("numpy.geomspace")
def geomspace(start: Object, stop: Object, num: int = 50, endpoint: bool = True) -> Object:
    if np.any(np.equal(start, 0) | np.equal(stop, 0)):
        raise ValueError("a geometric sequence cannot include zero")
    sign = np.sign(start).astype(np.float64)
    result = sign * np.logspace(np.log10(start * sign), np.log10(stop * sign), num, endpoint)
    result[:1] = start
    if endpoint and num > 1:
        result[-1] = stop
    return result


@intrinsic("numpy.meshgrid")
def meshgrid(t: Tracer, *xi: Object, copy: Object = True, sparse: Object = False, indexing: Object = "xy") -> Object:
    b, lines = t.b, [flat(t.b, as_array(t, x)) for x in xi]
    order = list(range(len(lines)))
    if as_option(indexing, "indexing", "xy", "ij") == "xy":
        order[:2] = order[1::-1]
    grids = [line.with_axes([line.axes[0] if j == k else Axis(ONE) for j in order]) for k, line in enumerate(lines)]
    if not as_flag(t, sparse, "sparse"):
        grids = [stretched(b, grid, [lines[k].shape[0] for k in order]) for grid in grids]
    return tuple(grid.copy(b) if as_flag(t, copy, "copy") else replace(grid, readonly=True) for grid in grids)


@intrinsic("numpy.indices")
def indices(t: Tracer, dimensions: Object, dtype: Object = None) -> Object:
    lines = [arange(t, integer(size), dtype=dtype) for size in as_shape(t, dimensions)]
    return call(t, "stack", meshgrid(t, *lines, indexing="ij"))


@overload("numpy.fromfunction")
def fromfunction(function: Object, shape: Object, *, dtype: Object = float) -> Object:
    return function(*np.meshgrid(*[np.arange(size, dtype=dtype) for size in shape], indexing="ij"))


# Matrices.


def _band(op: Op, t: Tracer, N: Object, M: Object = None, k: Object = 0, dtype: Object = None) -> View:
    b, target, shift = t.b, as_dtype(t, dtype), as_index(t, k, "`k`")
    shape = as_shape(t, (N, N if M is None else M))
    one, nothing = convert(t, 1, target), convert(t, 0, target)
    return View.generate(b, target, shape, lambda i: b.select(b.emit(op, b.sub(i[1], i[0]), shift), one, nothing))


intrinsic("numpy.eye")(partial(_band, ops.EQ))
intrinsic("numpy.tri")(partial(_band, ops.LE))
intrinsic("numpy.identity")(lambda t, n, dtype=None: _band(ops.EQ, t, n, dtype=dtype))


def _triangle(lower: bool, t: Tracer, m: Object, k: Object = 0) -> View:
    b, view, shift = t.b, as_array(t, m), as_index(t, k, "`k`")
    if not view.ndim:
        raise CompileError(f"{describe(m)} has no triangle")

    def element(index: Index) -> Value:
        above = b.sub(index[-1], index[-2])
        return b.select(b.le(above, shift) if lower else b.le(shift, above), read(b, view, index).ir, 0)

    return View.generate(b, view.dtype, view.shape * (2 if view.ndim == 1 else 1), element)


intrinsic("numpy.tril")(partial(_triangle, True))
intrinsic("numpy.triu")(partial(_triangle, False))


@intrinsic("numpy.diag")
def diag(t: Tracer, v: Object, k: Object = 0) -> View:
    view = as_array(t, v)
    if view.ndim not in (1, 2):
        raise CompileError(f"`diag` takes a vector or a matrix, but this is {describe(view)}")
    return diagonal(t, view, k) if view.ndim == 2 else diagflat(t, view, k)


@intrinsic("numpy.diagflat")
def diagflat(t: Tracer, v: Object, k: Object = 0) -> View:
    b, line = t.b, flat(t.b, as_array(t, v))
    side = as_index(t, binary(t, "add", integer(line.shape[0]), t.call(Known("builtins.abs"), integer(as_index(t, k)))))
    result = View.empty(b, line.dtype, [side, side], zeroed=True)
    target = diagonal(t, result, k)
    for_each_index(b, line.shape, lambda index: b.store(target.access(b, index), line.load(b, index).ir))
    return result


@overload("numpy.vander")
def vander(x: Object, N: Object = None, increasing: bool = False) -> Object:
    x = np.asarray(x)
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else len(powers) - 1 - powers)


@overload("numpy.diag_indices")
def diag_indices(n: int, ndim: int = 2) -> Object:
    return (np.arange(n),) * ndim


@overload("numpy.tril_indices")
def tril_indices(n: int, k: int = 0, m: Object = None) -> Object:
    return np.nonzero(np.tri(n, m, k, dtype=bool))


@overload("numpy.triu_indices")
def triu_indices(n: int, k: int = 0, m: Object = None) -> Object:
    return np.nonzero(~np.tri(n, m, k - 1, dtype=bool))


@overload("numpy.diag_indices_from")
def diag_indices_from(arr: Object) -> Object:
    if arr.shape != (len(arr),) * arr.ndim:
        raise ValueError("all dimensions of input must be of equal length")
    return np.diag_indices(len(arr), arr.ndim)


@overload("numpy.tril_indices_from")
def tril_indices_from(arr: Object, k: int = 0) -> Object:
    rows, columns = arr.shape
    return np.tril_indices(rows, k, columns)


@overload("numpy.triu_indices_from")
def triu_indices_from(arr: Object, k: int = 0) -> Object:
    rows, columns = arr.shape
    return np.triu_indices(rows, k, columns)


# Types.


def _as_number_type(dtype: DType, t: Tracer, x: Object = 0, /) -> Object:
    return astype(t, x, dtype, copy=False)


@intrinsic("numpy.result_type")
def result_type(t: Tracer, *arrays_and_dtypes: Object) -> DType:
    types = (type_of(x) if is_number(x) or isinstance(x, View) else (as_dtype(t, x), False) for x in arrays_and_dtypes)
    return promote(*types)[0]


@intrinsic("numpy.issubdtype")
def issubdtype(t: Tracer, arg1: Object, arg2: Object) -> bool:
    return bool(np.issubdtype(as_dtype(t, arg1), arg2.object if isinstance(arg2, Known) else as_dtype(t, arg2)))


for _name in _NUMBER_TYPES:
    intrinsic(f"numpy.{_name}")(partial(_as_number_type, np.dtype(_name)))
intrinsic("numpy.promote_types")(lambda t, type1, type2, /: np.promote_types(as_dtype(t, type1), as_dtype(t, type2)))
intrinsic("numpy.dtype")(lambda t, dtype, /: as_dtype(t, dtype))
intrinsic("numpy.finfo")(lambda t, dtype, /: np.finfo(as_dtype(t, dtype)))
intrinsic("numpy.iinfo")(lambda t, dtype, /: np.iinfo(as_dtype(t, dtype)))
