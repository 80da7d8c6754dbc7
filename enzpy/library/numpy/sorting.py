"""Sorting, searching and counting. An order has no derivative; the elements that are moved keep theirs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from enzpy.compiler.frontend.values.arithmetic import binary
from enzpy.compiler.frontend.values.numbers import as_bool, kind_of
from enzpy.compiler.frontend.values.objects import INT64, Object, Scalar, storage
from enzpy.compiler.frontend.values.registry import intrinsic, overload, primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.maps import Index, for_each_index
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.library.numpy.broadcasting import broadcast, copy_to
from enzpy.library.numpy.conversion import as_array, as_axis, as_flag, as_option, scalar_if_0d
from enzpy.library.numpy.shapes import flat
from enzpy.library.numpy.signals import as_vector, vector

_MOST_HALVINGS = const(INT, 64)


def _precedes(t: Tracer, x: Object, y: Object) -> Value:
    """NumPy's order, in which NaN comes last."""
    b, less = t.b, as_bool(t, binary(t, "less", x, y))
    if kind_of(y) != "f":
        return less
    is_nan, is_number = binary(t, "not_equal", y, y), binary(t, "equal", x, x)
    return b.or_(less, b.and_(as_bool(t, is_nan), as_bool(t, is_number)))


def _merge_sort(t: Tracer, keys: View, outer: Index, result: View) -> None:
    """Fill one line of `result` with the stable order of that line of `keys`."""
    b, size = t.b, keys.shape[-1]

    def at(memory: Value, i: Value) -> Access:
        return Access(memory, (i,), (ONE,))

    def merge_all(_: Value, state: Sequence[Value]) -> list[Value]:
        width, source, target = state[1], state[2:4], state[4:]  # each a column of keys, and one of their places

        def merge_pair(pair: Value, _: object) -> None:
            start = b.mul(b.mul(pair, width), 2)
            middle = b.min(b.add(start, width), size)
            stop = b.min(b.add(middle, width), size)

            def take(k: Value, heads: Sequence[Value]) -> list[Value]:
                left, right = (b.load(at(source[0], head)) for head in heads)
                overtakes = _precedes(t, Scalar(right, keys.dtype), Scalar(left, keys.dtype))
                from_right = b.and_(b.lt(heads[1], stop), b.or_(b.le(middle, heads[0]), overtakes))
                b.store(at(target[0], b.add(start, k)), b.select(from_right, right, left))
                b.store(at(target[1], b.add(start, k)), b.load(at(source[1], b.select(from_right, heads[1], heads[0]))))
                moved = b.cast(from_right, INT)
                return [b.sub(b.add(heads[0], 1), moved), b.add(heads[1], moved)]

            b.loop(b.sub(stop, start), [start, middle], take)

        doubled = b.mul(width, 2)
        b.loop(b.add(b.emit(ops.UNSIGNED_DIV, b.sub(size, 1), doubled), 1), (), merge_pair)
        return [b.lt(doubled, size), doubled, *target, *source]

    def begin(i: Index) -> None:
        key = keys.load(b, (*outer, *i)).ir
        b.store(at(columns[0], i[0]), b.emit(ops.STOP, key) if keys.is_float else key)
        b.store(at(columns[1], i[0]), i[0])

    room = b.add(size, 1)  # a merge looks one element past its end
    columns = [b.alloc(type_, room, zeroed=True) for type_ in (storage(keys.dtype).loaded, INT) * 2]
    b.nest([size], begin)
    order = b.loop(_MOST_HALVINGS, [b.lt(1, size), ONE, *columns], merge_all, ops.WHILE)[3]
    b.nest([size], lambda i: b.store(result.access(b, (*outer, *i)), b.load(at(order, i[0]))))


@intrinsic("numpy.argsort", "ndarray.argsort")
def argsort(t: Tracer, a: Object, axis: Object = -1, kind: Object = None, *, stable: Object = None) -> View:
    """Every `kind` gives the stable order, which is one that each of them allows."""
    as_option(kind, "kind", None, "stable", "quicksort", "mergesort", "heapsort")
    if stable is not None:
        as_flag(t, stable, "stable")
    b, view = t.b, as_array(t, a)
    view, k = (flat(b, view), 0) if axis is None else (view, as_axis(t, axis, view.ndim))
    result, order = View.empty(b, INT64, view.shape), [*(j for j in range(view.ndim) if j != k), k]
    keys, lines = view.transposed(order), result.transposed(order)
    for_each_index(b, keys.shape[:-1], lambda outer: _merge_sort(t, keys, outer, lines))
    return result


@intrinsic("numpy.sort")
def sort(t: Tracer, a: Object, axis: Object = -1, kind: Object = None, *, stable: Object = None) -> View:
    b, view = t.b, as_array(t, a)
    view, k = (flat(b, view), 0) if axis is None else (view, as_axis(t, axis, view.ndim))
    order = argsort(t, view, k, kind, stable=stable)
    return View.generate(
        b, view.dtype, view.shape, lambda i: view.load(b, (*i[:k], order.load(b, i).ir, *i[k + 1 :])).ir
    )


@intrinsic("ndarray.sort")
def sort_in_place(t: Tracer, a: Object, axis: Object = -1, kind: Object = None, *, stable: Object = None) -> None:
    copy_to(t, a, sort(t, a, as_axis(t, axis, as_array(t, a).ndim), kind, stable=stable))


@overload("numpy.lexsort")
def lexsort(keys: Object) -> Object:
    rows = np.asarray(keys)
    order = np.arange(rows.shape[1])
    for row in rows:
        order = order[np.argsort(vector(row)[order])]
    return order


@overload("numpy.argpartition", "ndarray.argpartition")
def argpartition(a: Object, kth: Object, axis: Object = -1) -> Object:
    """The sorted order is one of those that a partition allows."""
    size = np.size(a, axis)
    if np.size(a) and np.any(np.less(kth, -size) | np.greater_equal(kth, size)):
        raise ValueError(f"kth is out of bounds for an axis of size {size}")
    return np.argsort(a, axis)


@overload("numpy.partition")
def partition(a: Object, kth: Object, axis: Object = -1) -> Object:
    return np.take_along_axis(a, np.argpartition(a, kth, axis), axis)


@intrinsic("numpy.searchsorted", "ndarray.searchsorted")
def searchsorted(t: Tracer, a: Object, v: Object, side: Object = "left") -> Object:
    b, table = t.b, as_vector(t, a)
    as_option(side, "side", "left", "right")

    def search(t: Tracer, wanted: Object) -> Scalar:
        def halve(_: Value, state: Sequence[Value]) -> list[Value]:
            _, low, high = state
            middle = b.emit(ops.SHIFT_RIGHT, b.add(low, high), 1)
            entry = table.load(b, [middle])
            beyond = _precedes(t, entry, wanted) if side == "left" else b.not_(_precedes(t, wanted, entry))
            low, high = b.select(beyond, b.add(middle, 1), low), b.select(beyond, high, middle)
            return [b.lt(low, high), low, high]

        return Scalar(b.loop(_MOST_HALVINGS, [b.lt(0, *table.shape), ZERO, *table.shape], halve, ops.WHILE)[1], INT64)

    return broadcast(t, search, [scalar_if_0d(t, as_array(t, v))], INT64)


@overload("numpy.digitize")
def digitize(x: Object, bins: Object, right: bool = False) -> Object:
    edges = np.asarray(bins)
    rising = np.all(edges[1:] >= edges[:-1])
    if not (rising or np.all(edges[1:] <= edges[:-1])):
        raise ValueError("bins must be monotonically increasing or decreasing")
    places = np.searchsorted(edges if rising else edges[::-1], x, "left" if right else "right")
    return np.where(rising, places, len(edges) - places)


@overload("numpy.bincount")
def bincount(x: Object, /, weights: Object = None, minlength: int = 0) -> Object:
    bins = np.asarray(x)
    if minlength < 0 or np.any(bins < 0):
        raise ValueError("neither the bins nor `minlength` may be negative")
    if weights is not None and np.shape(weights) != bins.shape:
        raise ValueError("the weights and list don't have the same length")
    size = max(int(bins.astype(np.int64).max(initial=-1)) + 1, minlength)
    counts = np.zeros(size, np.int64 if weights is None else np.float64)
    np.add.at(
        counts, bins.astype(np.int64, copy=False) if bins.dtype.kind == "b" else bins, 1 if weights is None else weights
    )
    return counts


@overload("numpy.histogram")
def histogram(
    a: Object, bins: Object = 10, range: Object = None, density: bool = False, weights: Object = None
) -> Object:
    x = np.ravel(a)
    if np.ndim(bins) == 0:
        low, high = (x.min(), x.max()) if range is None else range
        if not (bins > 0 and low <= high and np.isfinite(low) and np.isfinite(high)):
            raise ValueError("a histogram needs at least one bin, and a range that is finite and in order")
        margin = 0.5 * (low == high)
        edges = np.linspace(low - margin, high + margin, bins + 1, dtype=np.result_type(x, 1.0))
    else:
        edges = np.array(bins)
        if np.any(edges[1:] < edges[:-1]):
            raise ValueError("`bins` must increase monotonically, when an array")
    places = np.searchsorted(edges, x, "right") - (x == edges[-1])
    counts = np.bincount(places, None if weights is None else np.ravel(weights), len(edges) + 1)[1:-1]
    if weights is not None:
        counts = counts.astype(np.asarray(weights).dtype, copy=False)
    return (counts / np.diff(edges) / counts.sum() if density else counts), edges


@overload("numpy.unique")
def unique(ar: Object, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False) -> Object:
    x = np.ravel(ar)
    order = np.argsort(x)
    ordered, starts = x[order], np.ones(len(x), dtype=bool)
    starts[1:] = (ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1])
    results = [ordered[starts]]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(starts) - 1
        results.append(inverse.reshape(np.shape(ar)))
    if return_counts:
        results.append(np.diff(np.flatnonzero(starts), append=len(x)))
    return tuple(results) if len(results) > 1 else results[0]


@overload("numpy.isin")
def isin(element: Object, test_elements: Object, *, invert: bool = False) -> Object:
    return np.any(np.expand_dims(element, -1) == np.ravel(test_elements), axis=-1) != invert


@overload("numpy.setdiff1d")
def setdiff1d(ar1: Object, ar2: Object) -> Object:
    values = np.unique(ar1)
    return values[~_is_among(values, ar2)]


@overload("numpy.intersect1d")
def intersect1d(ar1: Object, ar2: Object) -> Object:
    values = np.unique(ar1)
    return values[_is_among(values, ar2)].astype(np.result_type(values, np.asarray(ar2)))


@overload("numpy.union1d")
def union1d(ar1: Object, ar2: Object) -> Object:
    return np.unique(np.concatenate((ar1, ar2), axis=None))


def _is_among(values: Object, others: Object) -> Object:
    ordered = np.sort(others, None)
    return (np.searchsorted(ordered, values, "right") > np.searchsorted(ordered, values)) & ~np.isnan(values)


@primitive
def _sorted_by_name(t: Tracer, items: Object, keys: Object, reverse: Object) -> Object:
    """The items in order, if each key is a string or a tuple that starts with its own string; else None."""
    keys = keys.cell.value
    names = [key[0] if isinstance(key, tuple) and key else key for key in keys] if isinstance(keys, tuple) else []
    if not names or not all(isinstance(name, str) for name in names) or not isinstance(reverse, bool):
        return None
    if len(set(names)) < len(names) and not all(isinstance(key, str) for key in keys):
        return None
    order = list(range(len(names)))
    order.sort(key=names.__getitem__, reverse=reverse)
    return t.new_list([items.cell.value[k] for k in order])


@overload("builtins.sorted")
def sorted(iterable: Object, /, *, key: Object = None, reverse: bool = False) -> Object:
    items = list(iterable)
    ranks = items if key is None else [key(item) for item in items]
    if (by_name := _sorted_by_name(items, ranks, reverse)) is not None:
        return by_name
    keys = np.array(ranks)
    columns = keys[None] if keys.ndim == 1 else keys.T[::-1]  # a key may be a tuple of numbers
    order = len(items) - 1 - np.lexsort(columns[:, ::-1])[::-1] if reverse else np.lexsort(columns)
    return [items[k] for k in order]


@overload("list.sort")
def sort_list(items: Object, /, *, key: Object = None, reverse: bool = False) -> None:
    ordered = sorted(items, key=key, reverse=reverse)
    items.clear()
    items.extend(ordered)
