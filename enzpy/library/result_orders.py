"""The order in memory of each function's result, where that does not follow from how the function is written here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from enzpy.compiler.frontend.values.numbers import as_index
from enzpy.compiler.frontend.values.objects import Object, is_number, recompose
from enzpy.compiler.frontend.values.orders import (
    fortran_if,
    in_c_order,
    laid_out,
    like_copy,
    like_ufunc,
    ranks_of_ufunc,
    with_gaps,
)
from enzpy.compiler.frontend.values.registry import RESULT_ORDERS
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Value
from enzpy.library.numpy.conversion import as_axes, as_axis, call
from enzpy.library.numpy.shapes import is_dense, transpose

Arguments = Mapping[str, Object]
Rule = Callable[[Tracer, View, Arguments], View]


def _first(given: Arguments, result: View) -> View | None:
    """The first argument, if it is an array with the result's axes."""
    x = next(iter(given.values()))
    return x if isinstance(x, View) and x.ndim == result.ndim else None


def _c(t: Tracer, result: View, given: Arguments) -> View:
    return fortran_if(t, result, FALSE)


def _fortran(t: Tracer, result: View, given: Arguments) -> View:
    return fortran_if(t, result, TRUE) if result.ndim == 2 else result


def _as_copy(t: Tracer, result: View, given: Arguments) -> View:
    return like_copy(t, result, x) if (x := _first(given, result)) else _c(t, result, given)


def _as_ufunc(t: Tracer, result: View, given: Arguments) -> View:
    return like_ufunc(t, result, [_first(given, result)])


def _is_fortran(t: Tracer, x: View | None) -> Value:
    if x is None or x.is_c_ordered:
        return FALSE
    return t.b.and_(is_dense(t.b, transpose(t, x.in_numpy())), t.b.not_(is_dense(t.b, x.in_numpy())))


def _fortran_if_it_is(t: Tracer, result: View, given: Arguments) -> View:
    return fortran_if(t, result, _is_fortran(t, _first(given, result)))


def _reduced(t: Tracer, result: View, given: Arguments) -> View:
    x = next(iter(given.values()))
    if not isinstance(x, View) or x.is_c_ordered:
        return result
    gone = () if result.ndim == x.ndim else as_axes(t, given["axis"], x.ndim)
    return laid_out(t, result, [rank for k, rank in enumerate(ranks_of_ufunc(t.b, x.ndim, [x])) if k not in gone])


def _deleted(t: Tracer, result: View, given: Arguments) -> View:
    """NumPy deletes several places by indexing with a mask."""
    x = _first(given, result)
    if x is None or is_number(given["obj"]) or isinstance(given["obj"], slice):
        return _fortran_if_it_is(t, result, given)
    b, axis, ranks = t.b, as_axis(t, given["axis"], x.ndim), in_c_order(x.ndim)
    masked = [b.sub(ZERO, 1) if k == axis else rank for k, rank in enumerate(ranks_of_ufunc(b, x.ndim, [x]))]
    copied = map(partial(b.select, _is_fortran(t, x)), ranks[::-1], ranks)
    is_one = b.eq(as_index(t, call(t, "size", given["obj"])), 1)
    return laid_out(t, result, list(map(partial(b.select, is_one), copied, masked)))


def _over_stacks(t: Tracer, result: View, given: Arguments) -> View:
    vectors = (x for x in given.values() if isinstance(x, View) and given["axis"] == -1)
    return like_ufunc(t, result, [replace(x, axes=x.axes[:-1], contiguous=False) for x in vectors])


def _apply(rule: Rule, t: Tracer, result: Object, given: Arguments) -> Object:
    if isinstance(result, tuple):
        return recompose(type(result), [_apply(rule, t, item, given) for item in result])
    is_new = isinstance(result, View) and given.get("out") is None and all(result is not x for x in given.values())
    return rule(t, result, given) if is_new and result.ndim > 1 else result


def _interleaved(t: Tracer, result: Object, given: Arguments) -> Object:
    """NumPy's are the columns of one array."""
    if t.in_library or len(result) < 2 or not isinstance(result[0], View):
        return result
    strides = [t.b.mul(stride, len(result)) for stride in t.b.dense_strides(result[0].shape)]
    return tuple(with_gaps(t, x, strides) for x in result)


def _qr(t: Tracer, result: Object, given: Arguments) -> Object:
    return (*(_fortran(t, q, given) for q in result[:-1]), result[-1])


_REDUCTIONS = ("sum", "prod", "mean", "any", "all", "min", "max")
_UFUNCS = ("add", "multiply", "minimum", "maximum", "logical_or", "logical_and", "logaddexp")
_RULES: dict[Rule, tuple[str, ...]] = {
    _c: (
        *(f"numpy.{name}" for name in ("select", "choose", "searchsorted", "digitize", "interp", "isin")),
        "ndarray.searchsorted",
        *(f"scipy.stats.norm.{name}" for name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf")),
    ),
    _fortran: (
        "numpy.argwhere",
        *(f"scipy.linalg.{name}" for name in ("cholesky", "cho_factor", "cho_solve", "lu_factor", "lu_solve")),
        *(f"scipy.linalg.{name}" for name in ("solve_triangular", "eigh", "svd", "pinv", "lstsq")),
    ),
    _as_copy: ("numpy.sort", "numpy.partition", "numpy.gradient"),
    _as_ufunc: (
        *(f"{owner}.{name}" for owner in ("numpy", "ndarray") for name in ("cumsum", "cumprod")),
        *(f"numpy.{name}.accumulate" for name in _UFUNCS),
        *("numpy.add.reduceat", "numpy.cumulative_sum", "scipy.integrate.cumulative_trapezoid"),
    ),
    _fortran_if_it_is: ("numpy.pad", "numpy.insert"),
    _reduced: (
        *(f"{owner}.{name}" for owner in ("numpy", "ndarray") for name in _REDUCTIONS),
        *(f"numpy.{name}" for name in ("amin", "amax", "count_nonzero", "median", "logaddexp.reduce")),
        "scipy.special.logsumexp",
    ),
    _deleted: ("numpy.delete",),
    _over_stacks: ("numpy.vecdot", "numpy.linalg.vecdot"),
}
RESULT_ORDERS.update((name, partial(_apply, rule)) for rule, names in _RULES.items() for name in names)
RESULT_ORDERS.update(dict.fromkeys(("numpy.nonzero", "ndarray.nonzero", "numpy.unravel_index"), _interleaved))
RESULT_ORDERS["scipy.linalg.qr"] = _qr
