"""Functions that make one array of several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from enzpy.compiler.frontend.python.iteration import collect, fixed_items
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import DType, Known, Object, is_list
from enzpy.compiler.frontend.values.orders import laid_out, ranks_of_copy, ranks_of_each
from enzpy.compiler.frontend.values.registry import attribute, intrinsic, overload
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ZERO, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.library.numpy.broadcasting import deliver
from enzpy.library.numpy.conversion import as_array, as_axis, as_dtype, call, fill_part, first_item, shaped
from enzpy.library.numpy.shapes import at_least, expand_dims, flat, transpose

Prepare = Callable[[Tracer, Object], View]
_NOTHING = Failure("ValueError", "need at least one array to concatenate")
_MISMATCH = "arrays of shapes {} and {} must match exactly, except along the axis of concatenation"


def _pieces(t: Tracer, arrays: Object) -> tuple[Object, ...] | Series:
    contents = contents_of(arrays)
    pieces = contents if isinstance(contents, tuple | Series) else contents_of(collect(t, arrays))
    t.b.check(t.b.lt(0, pieces.length if isinstance(pieces, Series) else const(INT, len(pieces))), _NOTHING)
    if pieces == ():
        t.fail(_NOTHING)
    return pieces


def _joined(t: Tracer, arrays: Object, prepare: Prepare, axis: Object, dtype: Object = None) -> View:
    """`prepare` makes an array of each piece. An `axis` that is a function is one of their number of dimensions."""
    b, pieces = t.b, _pieces(t, arrays)
    if isinstance(pieces, Series):
        natural, first = first_item(t, pieces, prepare)
    else:
        views = [prepare(t, piece) for piece in pieces]
        natural, first = reduce(np.promote_types, (view.dtype for view in views)), views[0].shape
    if not first:
        raise CompileError("numbers cannot be concatenated", remedy="use `np.array`, `np.stack` or `np.hstack`")
    k = as_axis(t, axis(len(first)) if callable(axis) else axis, len(first))

    def measure(total: Value, view: View) -> Value:
        if view.ndim != len(first):
            raise CompileError(f"cannot join {describe(view)} to an array of {len(first)} dimensions")
        like = [*first[:k], view.shape[k], *first[k + 1 :]]
        require_same_shape(b, shaped(like), view, _MISMATCH)
        return b.emit(ops.WRAPPING_ADD, total, view.shape[k])

    def place(start: Value, view: View) -> Value:
        fill_part(t, result.narrowed(b, k, start, view.shape[k]), (), view)
        return b.add(start, view.shape[k])

    def through_pieces(step: Callable[[Value, View], Value]) -> Value:
        start: Value = ZERO
        if not isinstance(pieces, Series):
            return reduce(step, views, start)
        return b.loop(pieces.length, [start], lambda j, state: [step(state[0], prepare(t, pieces.item_at(t, j)))])[0]

    result = View.empty(b, _joint_dtype(t, natural, dtype), [*first[:k], through_pieces(measure), *first[k + 1 :]])
    through_pieces(place)
    if isinstance(pieces, Series):
        return laid_out(t, result, ranks_of_each(b, pieces.length, lambda j: prepare(t, pieces.item_at(t, j))))
    return laid_out(t, result, ranks_of_copy(b, views))


def _joint_dtype(t: Tracer, natural: DType, dtype: Object) -> DType:
    target = as_dtype(t, dtype, natural)
    if not np.can_cast(natural, target, "same_kind"):
        raise CompileError(f"cannot join arrays of {natural} into one of {target}", remedy="use `astype`")
    return target


@intrinsic("numpy.concatenate", "numpy.concat")
def concatenate(t: Tracer, arrays: Object, /, axis: Object = 0, out: Object = None, *, dtype: Object = None) -> Object:
    prepare: Prepare = as_array if axis is not None else lambda t, x: flat(t.b, as_array(t, x))
    return deliver(t, _joined(t, arrays, prepare, 0 if axis is None else axis, dtype), out)


@intrinsic("numpy.stack")
def stack(t: Tracer, arrays: Object, axis: Object = 0, out: Object = None, *, dtype: Object = None) -> Object:
    return deliver(t, _joined(t, arrays, lambda t, x: expand_dims(t, x, axis), axis, dtype), out)


def _as_columns(t: Tracer, x: Object) -> View:
    view = as_array(t, x)
    return view if view.ndim > 1 else transpose(t, at_least(2, t, view))


def _stacker(prepare: Prepare, axis: Object, t: Tracer, tup: Object, *, dtype: Object = None) -> View:
    return _joined(t, tup, prepare, axis, dtype)


intrinsic("numpy.vstack")(partial(_stacker, partial(at_least, 2), 0))
intrinsic("numpy.hstack")(partial(_stacker, partial(at_least, 1), lambda ndim: min(ndim - 1, 1)))
intrinsic("numpy.dstack")(partial(_stacker, partial(at_least, 3), 2))
intrinsic("numpy.column_stack")(lambda t, tup: _joined(t, tup, _as_columns, 1))


@intrinsic("numpy.block")
def block(t: Tracer, arrays: Object) -> View:
    def leaves(x: Object, depth: int) -> Sequence[tuple[int, Object]]:
        if not is_list(x):
            return [(depth, x)]
        return [leaf for item in fixed_items(t, x, "`block`") for leaf in leaves(item, depth + 1)]

    found = leaves(arrays, 0)
    if len({depth for depth, _ in found}) != 1:
        raise CompileError("the lists given to `block` must all be nested equally deep, and none may be empty")
    levels = found[0][0]
    ndim = max(levels, *(as_array(t, x).ndim for _, x in found))

    def build(x: Object, depth: int) -> View:
        if depth == levels:
            return call(t, "array", x, ndmin=ndim)  # type: ignore[no-any-return]
        return _joined(t, tuple(build(item, depth + 1) for item in contents_of(x)), as_array, depth - levels)

    return build(arrays, 0)


def _sliced(t: Tracer, piece: Object) -> Object:
    """In `np.r_` and `np.c_` a slice is a range."""
    if isinstance(piece, str):
        raise CompileError("directives in `np.r_` and `np.c_` are not supported", remedy="use `np.concatenate`")
    if not isinstance(piece, slice):
        return piece
    return call(
        t, "arange", 0 if piece.start is None else piece.start, piece.stop, 1 if piece.step is None else piece.step
    )


def _by_index(prepare: Prepare, axis: int, t: Tracer, _: Object, key: Object) -> View:
    pieces = [
        _sliced(t, piece) for piece in (fixed_items(t, key, "joining") if isinstance(key, tuple | Series) else (key,))
    ]
    dtype = call(t, "result_type", *(x if isinstance(x, int | float) else as_array(t, x) for x in pieces))
    return _joined(t, tuple(as_array(t, x, dtype) for x in pieces), prepare, axis)


def _grid(sparse: bool, t: Tracer, _: Object, key: Object) -> Object:
    keys = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(part, slice) for part in keys):
        raise CompileError("a grid is indexed by slices")
    lines = [_sliced(t, part) for part in keys]
    dtype = call(t, "result_type", *lines)
    grids = call(t, "meshgrid", *(as_array(t, line, dtype) for line in lines), sparse=sparse, indexing="ij")
    return grids[0] if key is not keys else grids if sparse else stack(t, grids)


intrinsic("numpy.mgrid.getitem")(partial(_grid, False))
intrinsic("numpy.ogrid.getitem")(partial(_grid, True))
for _name in ("numpy.r_", "numpy.c_", "numpy.s_", "numpy.mgrid", "numpy.ogrid"):
    attribute(_name)(lambda t, _, name=_name: Known(name))
intrinsic("numpy.r_.getitem")(partial(_by_index, partial(at_least, 1), 0))
intrinsic("numpy.c_.getitem")(partial(_by_index, _as_columns, -1))
intrinsic("numpy.s_.getitem", lenient=True)(lambda t, _, key: key)


@overload("numpy.append")
def append(arr: Object, values: Object, axis: Object = None) -> Object:
    return np.concatenate((arr, values), axis)


@overload("numpy.delete")
def delete(arr: Object, obj: Object, axis: Object = None) -> Object:
    array, along = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    kept = np.ones(array.shape[along], dtype=bool)
    kept[obj] = False
    return np.compress(kept, array, along)


@overload("numpy.insert")
def insert(arr: Object, obj: Object, values: Object, axis: Object = None) -> Object:
    array, along = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    rows, size = np.moveaxis(array, along, 0), array.shape[along]
    added = np.array(values, dtype=array.dtype, ndmin=array.ndim)
    if np.ndim(obj) > 0:
        added = np.moveaxis(added, along, 0)
    places = np.atleast_1d(obj)
    if places.dtype.kind == "b":
        places = np.flatnonzero(places)
    if np.any((places < -size) | (places > size)):
        raise IndexError(f"an index is out of bounds for an axis of size {size}")
    places = np.where(places < 0, places + size, places) + np.zeros(len(added) if len(places) == 1 else 1, dtype=int)
    places[np.argsort(places)] += np.arange(len(places))
    result = np.empty((size + len(places), *rows.shape[1:]), array.dtype)
    old = np.ones(len(result), dtype=bool)
    old[places] = False
    result[places] = added
    result[old] = rows
    return np.moveaxis(result, 0, along)
