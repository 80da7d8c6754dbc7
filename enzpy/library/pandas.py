"""What can be done with a pandas Series: each thing as pandas does it. Anything else is refused."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from enzpy.compiler.frontend.flow.control import branch, require
from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.indexing import get_item, set_item
from enzpy.compiler.frontend.python.iteration import Stream, items_of
from enzpy.compiler.frontend.values import registry
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, as_index, integer, kind_of, type_of
from enzpy.compiler.frontend.values.objects import INT64, Known, Maybe, Object, Partial, Scalar, is_number
from enzpy.compiler.frontend.values.pandas_series import PREFIX, REMEDY, Labelled, holds_labelled
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.runtime_lists import contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure, StaleView
from enzpy.compiler.ir.nodes import TRUE
from enzpy.compiler.job.identities import resolve
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_operand, call

_UNALIGNED = Failure("ValueError", f"two Series have different labels, by which pandas would align them; {REMEDY}")
_NOT_A_POSITION = Failure("ValueError", f"pandas would look up {{}} as a label of this Series; use `iloc`, or {REMEDY}")
_BY_ZERO = Failure("ZeroDivisionError", f"a Series of integers is divided by zero; {REMEDY}")
_UNORDERED = Failure("ValueError", f"a Series with NaN has no order; {REMEDY}")
_LENGTH = Failure("ValueError", "a Series of length {} meets an array of length {}")
_STALE = ("a Series is changed while its values or a slice are in use", "take a `copy()`, or work on `to_numpy()`")
_ROW_BITS = 32

# NumPy's functions that see only the values of a Series, and return no Series.
_VIEWS = (
    *("asarray", "asanyarray", "ascontiguousarray", "atleast_1d", "atleast_2d", "ravel", "expand_dims"),
    *("broadcast_to", "lib.stride_tricks.sliding_window_view", "atleast_3d", "asfortranarray", "flipud", "real"),
    *("split", "array_split", "hsplit", "broadcast_arrays"),
)
_OF_VALUES = (
    *_VIEWS,
    *("array", "fromiter", "shape", "ndim", "size", "isscalar", "result_type", "copy", "copyto", "zeros_like"),
    *("ones_like", "empty_like", "full_like", "full", "meshgrid", "diag", "vander", "tile", "roll", "pad", "append"),
    *("concatenate", "concat", "stack", "vstack", "hstack", "column_stack", "r_.getitem", "c_.getitem", "where"),
    *("select", "allclose", "isclose", "array_equal", "nan_to_num", "diff", "ediff1d", "gradient", "convolve"),
    *("correlate", "interp", "polyval", "polyfit", "dot", "vdot", "inner", "outer", "einsum", "tensordot", "kron"),
    *("cross", "sort", "unique", "nonzero", "flatnonzero", "count_nonzero", "isin", "digitize", "searchsorted"),
    *("bincount", "histogram", "median", "quantile", "percentile", "average", "cov", "corrcoef", "nansum", "nanprod"),
    *("nanmean", "nanvar", "nanstd", "nanmin", "nanmax", "nanargmin", "nanargmax", "nancumsum", "trapezoid", "ptp"),
    *("block", "dstack", "delete", "resize", "unwrap", "sinc", "extract", "argwhere", "lexsort", "partition"),
    *("argpartition", "cumulative_sum", "setdiff1d", "intersect1d", "union1d", "polyder", "polyint", "polyadd"),
    *("polysub", "float64", "float32", "int64", "int32", "triu", "tril", "diagflat", "insert", "choose", "ix_"),
    *("apply_along_axis", "take_along_axis", "linspace", "logspace", "compress", "add.at", "subtract.at", "take"),
    "repeat",
)
_PACKAGES_OF_VALUES = ("numpy.linalg.", "scipy.linalg.", "scipy.stats.", "scipy.integrate.", "ndarray.")
_SCIPY_OF_VALUES = ("scipy.special.logsumexp", "scipy.special.softmax", "scipy.special.log_softmax")
_NOT_FIRST = ("copyto", "add.at", "subtract.at", "take", "take_along_axis")  # they write to it, or fail in pandas
# Those that call the method of their name.
_REDUCTIONS = ("sum", "prod", "mean", "min", "max", "argmin", "argmax", "var", "std")
_BY_METHOD = (*_REDUCTIONS, "any", "all", "cumsum", "cumprod", "clip", "round", "argsort", "repeat")
# Those that return a Series with the labels of their argument.
_KEEP_LABELS = ("fix", "isneginf", "isposinf", "squeeze", "transpose", "permute_dims")


def _method(*names: str) -> Callable[[Any], Any]:
    return intrinsic(*(PREFIX + name for name in names))


def _refuse(what: str) -> CompileError:
    return CompileError(f"{what} is not supported on a pandas Series", remedy=REMEDY)


def _major_version() -> int:
    return int(sys.modules["pandas"].__version__.partition(".")[0])


# Labels.


def _rows(t: Tracer, s: Labelled) -> Object:
    """Each names the length of the Series that it came from, and a position in that."""
    if isinstance(rows := s.rows, Maybe):
        return branch(t, rows.present, lambda: rows.value, lambda: _rows(t, replace(s, rows=None)))
    if rows is not None:
        return rows
    b, size = t.b, s.values.shape[0]
    return View.generate(b, INT64, [size], lambda index: b.add(b.mul(b.min(size, 2**30), 2**_ROW_BITS), index[0]))


def _aligned(t: Tracer, operands: Sequence[Object]) -> Labelled:
    """The first Series among them, once the others are known to have its labels."""
    b, (first, *others) = t.b, [x for x in operands if isinstance(x, Labelled)]
    for other in others:
        b.check(b.eq(first.values.shape[0], other.values.shape[0]), _UNALIGNED)
        if other.rows is not first.rows:
            b.check(as_bool(t, call(t, "all", call(t, "equal", _rows(t, first), _rows(t, other)))), _UNALIGNED)
    return first


def _values(t: Tracer, x: Object) -> Object:
    """For a function that only reads them."""
    if isinstance(x, Labelled):
        return x.values
    return tuple(_values(t, item) for item in contents_of(x)) if holds_labelled(x) else x


def _shared(t: Tracer, view: View) -> View:
    """Values that outlive the call. pandas may or may not let them follow a later change of the Series."""
    if view.readonly:
        return view
    copy = view.snapshot(t.b)
    t.b.add_stmt(ops.STANDS_IN, (copy.pointer, view.pointer, TRUE), attrs=StaleView(_STALE))
    return copy


def elementwise(t: Tracer, function: Callable[..., Object], operands: Sequence[Object]) -> Object:
    first, values = _aligned(t, operands), [as_operand(t, _values(t, x)) for x in operands]
    size = first.values.shape[0]
    for x in (x for x in values if isinstance(x, View)):
        if x.ndim > 1:
            raise _refuse(f"an operation with {describe(x)}")
        t.b.check(t.b.or_(t.b.eq(x.shape[0], size), t.b.eq(x.shape[0], 1)), _LENGTH, size, x.shape[0])
    result = function(*values)
    return (
        tuple(replace(first, values=x) for x in result) if isinstance(result, tuple) else replace(first, values=result)
    )


# Operators.


def _operator(name: str, t: Tracer, x: Object, y: Object, /) -> Object:
    if name == "matmul":
        _aligned(t, (x, y))
        return call(t, name, _values(t, x), _values(t, y))

    def compute(*operands: Object) -> Object:
        kinds = [kind_of(z) for z in operands]
        if name.startswith("bitwise") and len({kind == "b" for kind in kinds}) > 1:
            raise _refuse("a bitwise operator between bools and integers")
        if name in ("floor_divide", "remainder") and "f" not in kinds:
            t.b.check(as_bool(t, call(t, "all", operands[1])), _BY_ZERO)
        return call(t, name, *operands)

    is_test = name.startswith(("less", "greater")) or name.endswith("equal")
    return elementwise(t, compute, [z if is_test else _as_python(t, z) for z in (x, y)])


def _as_python(t: Tracer, x: Object) -> Object:
    """pandas takes a NumPy number for a Python one."""
    x = as_operand(t, x) if isinstance(x, View) and not x.ndim else x
    return t.call(Known("ndarray.item"), x) if isinstance(x, Scalar) and not x.weak else x


def _in_place(name: str, t: Tracer, s: Labelled, other: Object, /) -> Object:
    result = _operator(name, t, s, other)
    if not isinstance(result, Labelled) or result.values.dtype != s.values.dtype:
        raise CompileError("this would change the dtype of a Series in place", remedy="write it as `s = s + ...`")
    call(t, "copyto", s.values, result.values)
    return s


for _name, _special, _ in operators.BINARY.values():
    _method(f"__{_special}__")(partial(_operator, _name))
    _method(f"__r{_special}__")(partial(lambda name, t, s, other, /: _operator(name, t, other, s), _name))
    _method(f"__i{_special}__")(partial(_in_place, _name))
for _name, _special in (*operators.UNARY.values(), ("absolute", "abs")):
    _method(f"__{_special}__")(partial(lambda name, t, s, /: replace(s, values=call(t, name, s.values)), _name))


@_method("__len__")
def length(t: Tracer, s: Labelled, /) -> Object:
    return integer(s.values.shape[0])


@_method("__iter__")
def iterate(t: Tracer, s: Labelled, /) -> Object:
    items = items_of(t, s.values)
    return Stream(t, replace(items, get=lambda k: _as_python(t, items.get(k))))


@_method("__reversed__")
def backwards(t: Tracer, s: Labelled, /) -> Object:
    if s.index != "positions" or s.rows is not None:
        raise _refuse("`reversed`, which looks up labels,")
    return t.call(Known("builtins.reversed"), s.values)


@_method("__bool__", "__contains__")
def by_labels(t: Tracer, s: Labelled, /, *others: Object) -> Object:
    raise _refuse("a test of truth or `in`")


# Subscripts.


@dataclass(frozen=True)
class ByPosition(Labelled):
    """What `iloc` gives."""


def _key(t: Tracer, s: Labelled, key: Object) -> Object:
    """The key for the values that means what this one means for the Series."""
    b, key = t.b, require(t, key)
    if isinstance(key, slice):
        return key
    plain = as_operand(t, _values(t, key)) if is_number(key) or not isinstance(key, str | tuple) else None
    if isinstance(plain, View) and plain.ndim == 1 and kind_of(plain) == "b":
        _aligned(t, (s, key))
        return plain
    if plain is None or kind_of(plain) not in "iu" or (isinstance(plain, View) and plain.ndim > 1):
        raise _refuse(f"{describe(key)} as a key")
    if isinstance(s, ByPosition):
        return plain
    if s.index != "positions":
        raise CompileError("pandas would look this up among the Series' labels", remedy=f"use `iloc`, or {REMEDY}")
    shown = as_index(t, plain if is_number(plain) else call(t, "min", plain, initial=0))
    b.check(b.le(0, shown), _NOT_A_POSITION, shown)
    if s.rows is not None:
        if not is_number(plain):
            raise _refuse("an array of labels after a slice or a mask")
        b.check(b.lt(shown, s.values.shape[0]), _NOT_A_POSITION, shown)
        row = get_item(t, rows := _rows(t, s), plain)
        unique = b.eq(as_index(t, call(t, "count_nonzero", call(t, "equal", rows, row))), 1)
        b.check(b.and_(b.eq(b.emit(ops.AND, row.ir, 2**_ROW_BITS - 1), shown), unique), _NOT_A_POSITION, shown)
    return plain


@_method("__getitem__")
def item(t: Tracer, s: Labelled, key: Object, /) -> Object:
    key = _key(t, s, key)
    part = get_item(t, s.values, key)
    if not isinstance(part, View):
        return part
    if isinstance(key, slice):
        copies_on_write = _major_version() >= 3
        part = part.snapshot(t.b) if copies_on_write and not part.readonly else _shared(t, part)
    return Labelled(part, s.index, get_item(t, _rows(t, s), key))


@_method("__setitem__")
def set_items(t: Tracer, s: Labelled, key: Object, value: Object, /) -> None:
    key = _key(t, s, key)
    if isinstance(value, Labelled) and not is_number(key):
        _aligned(t, (Labelled(get_item(t, s.values, key), s.index, get_item(t, _rows(t, s), key)), value))
    new = as_operand(t, _values(t, value))
    dtype, weak = type_of(new)
    if dtype != s.values.dtype and not (weak and dtype.kind != "b" and np.can_cast(dtype, s.values.dtype, "same_kind")):
        raise _refuse(f"putting {describe(new)} among {s.values.dtype} values")
    set_item(t, s.values, key, new)


# Methods. They skip NaN.


def _reduction(name: str, t: Tracer, s: Labelled, /, axis: Object = None, *, skipna: Object = True) -> Object:
    return call(t, f"nan{name}" if _skips(s, axis, skipna) else name, s.values)


def _spread(
    name: str, t: Tracer, s: Labelled, /, axis: Object = None, *, skipna: Object = True, ddof: Object = 1
) -> Object:
    return call(t, f"nan{name}" if _skips(s, axis, skipna) else name, s.values, ddof=ddof)


def _running(name: str, t: Tracer, s: Labelled, /, axis: Object = None, *, skipna: Object = True) -> Object:
    if not _skips(s, axis, skipna):
        return replace(s, values=call(t, name, s.values))
    missing = call(t, "isnan", s.values)
    totals = call(t, name, call(t, "where", missing, int(name == "cumprod"), s.values))
    return replace(s, values=call(t, "where", missing, s.values, totals))


def _test(name: str, t: Tracer, s: Labelled, /) -> Object:
    return call(t, name, call(t, "where", call(t, "isnan", s.values), name == "all", s.values))


def _skips(s: Labelled, axis: Object, skipna: Object) -> bool:
    if not isinstance(skipna, bool) or not (axis is None or (isinstance(axis, int) and axis == 0)):
        raise _refuse("this `axis` or `skipna`")
    return skipna and bool(s.values.is_float)


for _name in _REDUCTIONS:
    _method(_name)(partial(_spread if _name in ("var", "std") else _reduction, _name))
for _name in ("cumsum", "cumprod"):
    _method(_name)(partial(_running, _name))
for _name in ("any", "all"):
    _method(_name)(partial(_test, _name))
_method("abs")(lambda t, s, /: replace(s, values=call(t, "absolute", s.values)))
_method("copy")(lambda t, s, /: replace(s, values=s.values.copy(t.b)))
_method("round")(lambda t, s, /, decimals=0: replace(s, values=call(t, "round", s.values, decimals)))
_method("dot")(partial(_operator, "matmul"))
_method("tolist", "to_list")(lambda t, s, /: t.call(Known("builtins.list"), s))
_method("item")(lambda t, s, /: t.call(Known("ndarray.item"), s.values))


@_method("median")
def median(t: Tracer, s: Labelled, /) -> Object:
    return call(t, "median", get_item(t, s.values, call(t, "equal", s.values, s.values)))


@_method("argsort")
def argsort(t: Tracer, s: Labelled, /, **options: Object) -> Object:
    if _major_version() < 3 and s.values.is_float:  # it gave -1 for a NaN
        t.b.check(as_bool(t, call(t, "all", call(t, "equal", s.values, s.values))), _UNORDERED)
    return replace(s, values=call(t, "argsort", s.values, **options))


def _rearranged(name: str, t: Tracer, s: Labelled, how: Object, /) -> Object:
    """The labels go where their values go."""
    values, rows = (call(t, name, x, _values(t, how)) for x in (s.values, _rows(t, s)))
    if not isinstance(values, View) or values.ndim != 1:
        raise _refuse(f"`{name}` with {describe(how)}")
    return Labelled(values, s.index, rows)


for _name in ("take", "repeat"):
    _method(_name)(partial(_rearranged, _name))


@_method("astype")
def as_type(t: Tracer, s: Labelled, /, dtype: Object) -> Object:
    values = call(t, "array", s.values, dtype)
    if s.values.is_float and values.dtype.kind in "iu":
        failure = Failure("ValueError", "cannot convert non-finite values of a Series to integers")
        t.b.check(as_bool(t, call(t, "all", call(t, "isfinite", s.values))), failure)
    return replace(s, values=values)


@_method("clip")
def clip(t: Tracer, s: Labelled, /, lower: Object = None, upper: Object = None) -> Object:
    """A bound that is NaN is none, and two numbers may come in either order."""
    if not s.values.is_float and any(x is not None and kind_of(_values(t, x)) == "f" for x in (lower, upper)):
        raise _refuse("clipping integers to floats")
    if is_number(lower) and is_number(upper):
        swapped = call(t, "greater", lower, upper)
        lower, upper = call(t, "where", swapped, upper, lower), call(t, "where", swapped, lower, upper)

    def bounded(limit: str, values: Object, bound: Object) -> Object:
        return call(t, "where", call(t, "isnan", bound), values, call(t, limit, values, bound))

    for limit, bound in (("maximum", lower), ("minimum", upper)):
        s = s if bound is None else elementwise(t, partial(bounded, limit), (s, _as_python(t, bound)))
    return replace(s, values=s.values.copy(t.b)) if lower is None and upper is None else s


@_method("to_numpy")
def to_numpy(t: Tracer, s: Labelled, /, dtype: Object = None, copy: Object = False) -> Object:
    return call(t, "asarray", _shared(t, s.values), dtype) if copy is False else call(t, "array", s.values, dtype)


@_method("__getattr__")
def attribute(t: Tracer, s: Labelled, name: str, /) -> Object:
    if name in ("size", "shape", "ndim", "dtype"):
        return registry.ATTRIBUTES[f"ndarray.{name}"](t, s.values)
    if name in ("values", "T"):
        return _shared(t, s.values) if name == "values" else s
    if name in ("iloc", "iat"):
        return ByPosition(s.values, s.index, s.rows)
    if PREFIX + name not in registry.FUNCTIONS:
        raise _refuse(f"`{name}`")
    return Partial(Known(PREFIX + name), (s,))


# NumPy's functions.


@_method("__array_function__")
def array_function(t: Tracer, name: str, /, *args: Object, **kwargs: Object) -> Object:
    short, function = name.removeprefix("numpy."), resolve(name)
    short = {"amin": "min", "amax": "max", "around": "round"}.get(short, short)
    if isinstance(function, np.ufunc) and len(args) == function.nin and not kwargs:
        if any(function.__name__ == known for known, _, _ in operators.BINARY.values()):
            return _operator(function.__name__, t, *args)
        return elementwise(t, partial(t.call, Known(name)), args)
    if short in _BY_METHOD and isinstance(args[0], Labelled):
        if short in ("var", "std"):
            kwargs = {"ddof": 0, **kwargs}
        renamed = {"a_min": "lower", "min": "lower", "a_max": "upper", "max": "upper"}
        return t.call(Known(PREFIX + short), *args, **{renamed.get(key, key): x for key, x in kwargs.items()})
    if not kwargs and (result := _by_position(t, name, *args)) is not None:
        return result
    if short in ("linalg.matmul", "linalg.vecdot"):
        _aligned(t, args)
    allowed = short in _OF_VALUES or name.startswith(_PACKAGES_OF_VALUES) or name in _SCIPY_OF_VALUES
    if not allowed or "out" in kwargs or (short in _NOT_FIRST and isinstance(args[0], Labelled)):
        raise _refuse(f"`{name}`" + " with these arguments" * isinstance(function, np.ufunc))
    if short in _VIEWS:
        args = tuple(_shared(t, x.values) if isinstance(x, Labelled) else x for x in args)
    return t.call(Known(name), *(_values(t, x) for x in args), **{key: _values(t, x) for key, x in kwargs.items()})


def _by_position(t: Tracer, name: str, first: Object, *others: Object) -> Object:
    """The functions that can be followed in their plainest form only. None for any other call."""
    short, function = name.removeprefix("numpy."), partial(t.call, Known(name))
    if short == "clip" and len(others) == 2 and not any(x is None for x in others):
        return elementwise(t, function, (first, *others))
    if not isinstance(first, Labelled):
        return None
    if not others and short == "flip":
        return t.call(Known(PREFIX + "__getitem__"), first, slice(None, None, -1))
    if not others and (short in _KEEP_LABELS or short.endswith(".accumulate")):
        return replace(first, values=function(_shared(t, first.values)))
    if not others and short.endswith(".reduce"):
        return function(first.values)
    if short == "reshape" and len(others) == 1 and isinstance(others[0], tuple) and len(others[0]) > 1:
        return function(_shared(t, first.values), *others)
    if short.startswith("polynomial.") and short.endswith("val"):
        values = function(first.values, *_values(t, others))
        return replace(first, values=values) if values.ndim == 1 else None
    return None
