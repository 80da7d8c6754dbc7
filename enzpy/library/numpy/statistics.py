"""Statistics, written in NumPy itself."""

from __future__ import annotations

import numpy as np

from enzpy.compiler.frontend.values.arithmetic import float_function
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.registry import overload, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.library.numpy.broadcasting import broadcast
from enzpy.markers import stop_gradient


@overload("numpy.var", "ndarray.var")
def var(
    a: Object,
    axis: Object = None,
    dtype: Object = None,
    *,
    ddof: float = 0,
    keepdims: Object = False,
    where: Object = True,
) -> Object:
    x = np.asarray(a)
    gaps = x - np.mean(x, axis, dtype, keepdims=True, where=where)
    total = np.sum(gaps * gaps, axis, dtype, keepdims=keepdims, where=where)
    if np.ndim(where) == 0:
        return total / max((np.size(x, axis) if where else 0) - float(ddof), 0.0)
    count = np.sum(np.broadcast_to(where, x.shape), axis, total.dtype, keepdims=keepdims)
    return total / np.maximum(count - float(ddof), 0)


@overload("numpy.std", "ndarray.std")
def std(
    a: Object,
    axis: Object = None,
    dtype: Object = None,
    *,
    ddof: float = 0,
    keepdims: Object = False,
    where: Object = True,
) -> Object:
    return _root(np.var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


@primitive
def _root(t: Tracer, variance: Object) -> Object:
    return broadcast(t, lambda t, x: float_function(t, ops.NORM, x), [variance])


@overload("numpy.average")
def average(a: Object, axis: Object = None, weights: Object = None, *, keepdims: Object = False) -> Object:
    x = np.asarray(a)
    if weights is None:
        return np.mean(x, axis, keepdims=keepdims)
    w = np.asarray(weights)
    w = w.astype(np.result_type(x, w) if x.dtype.kind == "f" else np.result_type(x, w, np.float64), copy=False)
    if w.ndim == 1 and x.ndim > 1 and axis is not None:
        w = np.moveaxis(w.reshape((-1,) + (1,) * (x.ndim - 1)), 0, axis)
        fits = w.size == x.shape[axis]
    else:
        fits = w.shape == x.shape
    if not fits:
        raise ValueError("the weights must have the shape of the array, or the length of its axis")
    total = np.sum(w, axis, keepdims=keepdims)
    if np.any(total == 0):
        raise ZeroDivisionError("weights sum to zero, can't be normalized")
    return np.sum(x * w, axis, keepdims=keepdims) / total


@overload("numpy.ptp")
def ptp(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@overload("numpy.quantile")
def quantile(a: Object, q: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    x, shares = np.multiply(a, 1.0), np.asarray(q)
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError("quantiles must be in the range [0, 1]")
    ordered = np.sort(x, None) if axis is None else np.sort(np.moveaxis(x, axis, 0), 0)
    if len(ordered) == 0:
        raise ValueError("an empty array or axis has no quantiles")
    place = shares * (len(ordered) - 1.0)
    below = np.minimum(np.floor(place).astype(np.int64), max(len(ordered) - 2, 0))
    low, high = np.take(ordered, below, 0), np.take(ordered, np.minimum(below + 1, len(ordered) - 1), 0)
    weight = np.reshape(place - below, shares.shape + (1,) * (ordered.ndim - 1)).astype(
        np.result_type(x, q if shares.ndim == 0 else shares)
    )
    between = np.where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))
    unbounded = np.where(weight == 0, low, np.where(weight == 1, high, low + high))
    result = np.where(np.isnan(ordered[-1]), np.nan, np.where(np.isfinite(high - low), between, unbounded))
    if keepdims:
        return np.expand_dims(result, tuple(range(-x.ndim, 0)) if axis is None else axis % x.ndim - x.ndim)
    return result


@overload("numpy.percentile")
def percentile(a: Object, q: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return np.quantile(a, q / 100 if isinstance(q, (int, float)) else np.divide(q, 100), axis, keepdims=keepdims)


@overload("numpy.median")
def median(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return np.quantile(a, 0.5, axis, keepdims=keepdims)


@overload("numpy.cov")
def cov(m: Object, y: Object = None, rowvar: bool = True, bias: bool = False, ddof: Object = None) -> Object:
    x = _variables(m, rowvar) if y is None else np.concatenate((_variables(m, rowvar), _variables(y, rowvar)))
    if y is None and np.ndim(m) == 2 and len(x) == 1:
        raise ValueError("for the covariance of one variable, pass a vector")
    gaps = x - x.mean(axis=1, keepdims=True)
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    result = (gaps @ gaps.T) / max(float(freedom), 0.0)
    return result.reshape(()) if y is None and np.ndim(m) == 1 else result


def _variables(m: Object, rowvar: bool) -> Object:
    x = np.asarray(m, dtype=np.float64)
    return x[None] if x.ndim == 1 else x if rowvar else x.T


@overload("numpy.corrcoef")
def corrcoef(x: Object, y: Object = None, rowvar: bool = True) -> Object:
    c = np.cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    spread = np.sqrt(np.diag(c))
    ratios = c / spread[:, None] / spread
    return ratios + stop_gradient(np.clip(ratios, -1, 1) - ratios)  # only rounding takes one beyond


# Leaving NaN out.


@overload("numpy.nansum")
def nansum(a: Object, axis: Object = None, dtype: Object = None, *, keepdims: Object = False) -> Object:
    return np.sum(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@overload("numpy.nanprod")
def nanprod(a: Object, axis: Object = None, dtype: Object = None, *, keepdims: Object = False) -> Object:
    return np.prod(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@overload("numpy.nanmean")
def nanmean(a: Object, axis: Object = None, dtype: Object = None, *, keepdims: Object = False) -> Object:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=~np.isnan(a))


@overload("numpy.nanvar")
def nanvar(a: Object, axis: Object = None, *, ddof: float = 0, keepdims: Object = False) -> Object:
    x = np.asarray(a)
    gaps = np.where(np.isnan(x), 0, x - np.nanmean(x, axis, keepdims=True))
    freedom = np.sum(~np.isnan(x), axis, gaps.dtype, keepdims=keepdims) - float(ddof)
    return np.sum(gaps * gaps, axis, keepdims=keepdims) / np.where(freedom > 0, freedom, np.nan)


@overload("numpy.nanstd")
def nanstd(a: Object, axis: Object = None, *, ddof: float = 0, keepdims: Object = False) -> Object:
    return _root(np.nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@overload("numpy.nanmax")
def nanmax(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    x = np.asarray(a)
    if x.dtype.kind != "f":
        return np.max(x, axis, keepdims=keepdims)
    best = np.max(np.where(np.isnan(x), -np.inf, x), axis, keepdims=keepdims)
    return np.where(np.all(np.isnan(x), axis, keepdims=keepdims), np.nan, best)


@overload("numpy.nanmin")
def nanmin(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    x = np.asarray(a)
    return -np.nanmax(-x, axis, keepdims=keepdims) if x.dtype.kind == "f" else np.min(x, axis, keepdims=keepdims)


@overload("numpy.nanargmax")
def nanargmax(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return np.argmax(_without_nan(a, axis, -np.inf), axis, keepdims=keepdims)


@overload("numpy.nanargmin")
def nanargmin(a: Object, axis: Object = None, *, keepdims: Object = False) -> Object:
    return np.argmin(_without_nan(a, axis, np.inf), axis, keepdims=keepdims)


def _without_nan(a: Object, axis: Object, loser: float) -> Object:
    if np.any(np.all(np.isnan(a), axis)):
        raise ValueError("all-NaN slice encountered")
    return np.where(np.isnan(a), loser, a)


@overload("numpy.nancumsum")
def nancumsum(a: Object, axis: Object = None) -> Object:
    return np.cumsum(np.where(np.isnan(a), 0, a), axis)
