"""An array's attributes, and the functions that give another view of the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise

from enzpy.compiler.frontend.python.indexing import get_item
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.empty_lists import require_rows
from enzpy.compiler.frontend.values.numbers import as_index, integer, static_int, type_of
from enzpy.compiler.frontend.values.objects import Known, Object, Scalar, is_number
from enzpy.compiler.frontend.values.orders import note_reshaping
from enzpy.compiler.frontend.values.registry import attribute, intrinsic
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import Axis, View, shape_template
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_array, as_axes, as_axis, as_flag, as_option, as_shape, as_tuple, call

_NEW_AXIS = Axis(ONE)


def _shape(t: Tracer, a: Object) -> tuple[Value, ...]:
    return () if is_number(a) else (a if isinstance(a, View) else as_array(t, a)).shape


def size(t: Tracer, a: Object, axis: Object = None) -> Object:
    shape = _shape(t, a)
    return integer(t.b.product([shape[k] for k in as_axes(t, axis, len(shape))]))


def ndim(t: Tracer, a: Object) -> int:
    require_rows(t, a)
    return len(_shape(t, a))


for _name, _getter in {
    "shape": lambda t, a: tuple(map(integer, _shape(t, a))),
    "ndim": ndim,
    "size": size,
    "real": lambda t, val: val,
    "imag": lambda t, val: call(t, "zeros_like", val),
}.items():
    attribute(f"ndarray.{_name}")(intrinsic(f"numpy.{_name}")(_getter))
attribute("ndarray.dtype")(lambda t, a: type_of(a)[0])
attribute("ndarray.itemsize")(lambda t, a: type_of(a)[0].itemsize)
attribute("ndarray.nbytes")(lambda t, a: integer(t.b.mul(t.b.product(_shape(t, a)), type_of(a)[0].itemsize)))
intrinsic("ndarray.conj", "ndarray.conjugate")(lambda t, a, /: a)


@intrinsic("numpy.isscalar", lenient=True)
def isscalar(t: Tracer, element: Object) -> bool:
    t.hints.need_arrays_for(element)
    return is_number(element) or isinstance(element, str)


# Moving axes.


@intrinsic("numpy.transpose", "numpy.permute_dims")
def transpose(t: Tracer, a: Object, axes: Object = None) -> View:
    view = as_array(t, a)
    order = range(view.ndim)[::-1] if axes is None else as_axes(t, axes, view.ndim)
    if len(order) != view.ndim:
        raise CompileError(f"{len(order)} axes were given for {describe(view)}")
    require_rows(t, view)
    return view.transposed(order)


attribute("ndarray.T")(lambda t, a: a if is_number(a) else transpose(t, a))


@intrinsic("ndarray.transpose")
def transpose_method(t: Tracer, a: Object, /, *axes: Object) -> View:
    return transpose(t, a, axes[0] if len(axes) == 1 else axes or None)


@intrinsic("numpy.swapaxes", "ndarray.swapaxes")
def swapaxes(t: Tracer, a: Object, axis1: Object, axis2: Object) -> View:
    view = as_array(t, a)
    first, second = (as_axis(t, axis, view.ndim) for axis in (axis1, axis2))
    return view.transposed([{first: second, second: first}.get(k, k) for k in range(view.ndim)])


attribute("ndarray.mT")(intrinsic("numpy.matrix_transpose")(lambda t, x, /: swapaxes(t, x, -1, -2)))


@intrinsic("numpy.moveaxis")
def moveaxis(t: Tracer, a: Object, source: Object, destination: Object) -> View:
    view = as_array(t, a)
    moved, places = as_axes(t, source, view.ndim), as_axes(t, destination, view.ndim)
    if len(moved) != len(places):
        raise CompileError("`source` and `destination` must have the same number of axes")
    order = [k for k in range(view.ndim) if k not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return view.transposed(order)


@intrinsic("numpy.expand_dims")
def expand_dims(t: Tracer, a: Object, axis: Object) -> View:
    view = as_array(t, a)
    ndim = view.ndim + len(as_tuple(t, axis))
    new, old = as_axes(t, axis, ndim), iter(view.axes)
    return view.with_axes([_NEW_AXIS if k in new else next(old) for k in range(ndim)])


@intrinsic("numpy.squeeze", "ndarray.squeeze")
def squeeze(t: Tracer, a: Object, axis: Object = None) -> Object:
    if isinstance(a, Scalar) and not a.weak and axis is None:
        return a
    b, view = t.b, as_array(t, a)
    if axis is None:
        # The number of dimensions is compiled in, so only axes that are known to have length 1 can go.
        if not t.hints.unit_axes and any(b.eq(extent, 1).serial for extent in view.shape):
            t.hints.unit_axes = True
            raise Retrace
        gone = tuple(k for k, extent in enumerate(view.shape) if b.eq(extent, 1) is TRUE)
        for k in (k for k in range(view.ndim) if k not in gone):
            message = f"axis {k} turned out to have length 1; name the axes to remove, as in `squeeze(axis={k})`"
            b.check(b.ne(view.shape[k], 1), Failure("ValueError", message))
    else:
        gone = as_axes(t, axis, view.ndim)
        for k in gone:
            b.check(b.eq(view.shape[k], 1), Failure("ValueError", "cannot squeeze an axis of size {}"), view.shape[k])
    return replace(view, axes=tuple(kept for k, kept in enumerate(view.axes) if k not in gone))


def at_least(ndim: int, t: Tracer, a: Object) -> View:
    view = as_array(t, a)
    axes = [*view.axes]
    while len(axes) < ndim:
        axes.insert(0 if len(axes) < 2 else 2, _NEW_AXIS)
    return view.with_axes(axes)


def _each_at_least(ndim: int, t: Tracer, *arys: Object) -> Object:
    views = tuple(at_least(ndim, t, a) for a in arys)
    return views[0] if len(views) == 1 else views


for _ndim in (1, 2, 3):
    intrinsic(f"numpy.atleast_{_ndim}d")(partial(_each_at_least, _ndim))


@intrinsic("numpy.flip")
def flip(t: Tracer, m: Object, axis: Object = None) -> View:
    b, view = t.b, as_array(t, m)
    for k in as_axes(t, axis, view.ndim):
        view = view.narrowed(b, k, b.sub(view.shape[k], 1), view.shape[k], const(INT, -1))
    return view


intrinsic("numpy.flipud")(lambda t, m: flip(t, m, 0))
intrinsic("numpy.fliplr")(lambda t, m: flip(t, m, 1))


@intrinsic("numpy.rot90")
def rot90(t: Tracer, m: Object, k: Object = 1, axes: Object = (0, 1)) -> View:
    view, (first, second) = as_array(t, m), as_tuple(t, axes)
    for _ in range(static_int(t, k, "the number of turns") % 4):
        view = swapaxes(t, flip(t, view, second), first, second)
    return view


@intrinsic("numpy.diagonal", "ndarray.diagonal")
def diagonal(t: Tracer, a: Object, offset: Object = 0, axis1: Object = 0, axis2: Object = 1) -> View:
    b, view, shift = t.b, as_array(t, a), as_index(t, offset, "the offset")
    chosen = as_axes(t, (axis1, axis2), view.ndim)
    rows, columns = (view.axes[k] for k in chosen)
    shift = b.min(b.max(shift, b.emit(ops.NEG, rows.size)), columns.size)
    start = b.max(b.emit(ops.NEG, shift), 0), b.max(shift, 0)
    length = b.max(b.min(b.sub(rows.size, start[0]), b.sub(columns.size, start[1])), 0)
    axes = (*(axis for k, axis in enumerate(view.axes) if k not in chosen), Axis(length, rows.steps + columns.steps))
    return replace(view, axes=axes, origin=view.moved(b, (rows, columns), start), contiguous=False, readonly=True)


@intrinsic("numpy.lib.stride_tricks.sliding_window_view")
def sliding_window_view(t: Tracer, x: Object, window_shape: Object, axis: Object = None) -> View:
    b, view, widths = t.b, as_array(t, x), as_shape(t, window_shape)
    chosen, axes = as_axes(t, axis, view.ndim), list(view.axes)
    if len(chosen) != len(widths):
        raise CompileError(f"a window of {len(widths)} dimensions was given for {len(chosen)} axes")
    for k, width in zip(chosen, widths, strict=True):
        failure = Failure("ValueError", "a window of {} does not fit an axis of size {}")
        b.check(b.and_(b.le(0, width), b.le(width, axes[k].size)), failure, width, axes[k].size)
        axes.append(replace(axes[k], size=width))
        axes[k] = replace(axes[k], size=b.add(b.sub(axes[k].size, width), 1))
    return replace(view, axes=tuple(axes), contiguous=False, readonly=True, repeats=True)


# Reshaping.


def _resolved(b: Builder, old: Sequence[Value], wanted: Sequence[Value]) -> list[Value]:
    """A shape with as many elements as the old one, and its -1 worked out."""
    total, unknown = b.product(old), [b.lt(extent, 0) for extent in wanted]
    given = [b.select(missing, 1, extent) for missing, extent in zip(unknown, wanted, strict=True)]
    known = View.check_shape(b, given)
    left, divisors = list(old), []
    for extent in given:  # cancelling what can be keeps the extents recognisable
        left.remove(extent) if extent in left else divisors.append(extent)
    inferred = b.emit(ops.FLOOR_DIV, b.product(left), b.product(divisors))
    shape = [b.select(missing, inferred, extent) for missing, extent in zip(unknown, wanted, strict=True)]
    missing = b.dot([b.cast(flag, INT) for flag in unknown], [ONE] * len(unknown))
    divides = b.and_(b.ne(known, 0), b.eq(b.emit(ops.MOD, b.product(left), b.product(divisors)), 0))
    fits = b.select(b.eq(missing, 0), b.eq(known, total), b.and_(b.eq(missing, 1), divides))
    message = f"cannot reshape array of size {{}} into shape {shape_template(len(wanted))}"
    b.check(fits, Failure("ValueError", message), total, *wanted)
    return shape


def is_dense(b: Builder, view: View) -> Value:
    dense: Value = TRUE
    for extent, stride, wanted in zip(view.shape, view.axis_strides(b), b.dense_strides(view.shape), strict=True):
        dense = b.and_(dense, b.or_(b.eq(extent, 1), b.eq(stride, wanted)))
    return dense


def _strides_in_place(b: Builder, view: View, shape: Sequence[Value]) -> tuple[Value, list[Value]]:
    """Whether NumPy could give the array this shape without copying it, and the strides that it would have."""
    blocks, new_blocks = b.dense_strides(view.shape), b.dense_strides(shape)
    possible: Value = TRUE
    strides: list[Value] = [ONE] * len(shape)
    expected: Value = ZERO
    for extent, stride, block in reversed(list(zip(view.shape, view.axis_strides(b), blocks, strict=True))):
        # An axis must carry on from those within it, unless the new shape also has a boundary there.
        parted = reduce(b.or_, (b.eq(block, other) for other in new_blocks), b.eq(block, 1))
        possible = b.and_(possible, b.or_(b.eq(extent, 1), b.or_(parted, b.eq(stride, expected))))
        expected = b.select(b.eq(extent, 1), expected, b.mul(stride, extent))
        for k, other in enumerate(new_blocks):
            within = b.and_(b.and_(parted, b.le(block, other)), b.ne(extent, 1))
            strides[k] = b.select(within, b.mul(b.emit(ops.FLOOR_DIV, other, block), stride), strides[k])
    return b.and_(possible, b.ne(b.product(shape), 0)), strides


def _first_element(b: Builder, view: View) -> Value:
    return b.offset(view.pointer, b.dot(view.origin, view.strides))


def _in_place_if(b: Builder, possible: Value, view: View, shape: Sequence[Value], strides: Sequence[Value]) -> View:
    if view.repeats:
        return View.dense(b, view.copy(b).pointer, view.dtype, shape).standing_for(b, view, possible)
    (first,) = b.branch(possible, lambda: [_first_element(b, view)], lambda: [view.copy(b).pointer])
    dense = b.dense_strides(shape)
    chosen = tuple(b.select(possible, x, y) for x, y in zip(strides, dense, strict=True))
    result = View.strided(first, view.dtype, shape, chosen)
    readonly = view.readonly and possible is not FALSE
    return replace(result, contiguous=chosen == dense, descending=chosen == dense, readonly=readonly)


def densified(b: Builder, view: View, shape: Sequence[Value]) -> View:
    """A contiguous array of a shape with as many elements. It is a copy only if the view is not contiguous."""
    return _in_place_if(b, TRUE if view.contiguous else is_dense(b, view), view, shape, b.dense_strides(shape))


def contiguous(t: Tracer, view: View, shape: Sequence[Value]) -> View:
    """The same, for the user: it is a copy just where NumPy's is."""
    same = view.contiguous and _with_unit_axes(view, shape)
    result = replace(same, nominal=None) if same else densified(t.b, view, shape)
    note_reshaping(t, view, result)
    return result


def _with_unit_axes(view: View, shape: Sequence[Value]) -> View | None:
    """The view in a shape that differs only by axes of length 1. Its elements keep their subscripts, and still fuse."""
    long = [axis for axis in view.axes if axis.size is not ONE]
    if [axis.size for axis in long] != [extent for extent in shape if extent is not ONE]:
        return None
    remaining = iter(long)
    return view.with_axes([_NEW_AXIS if extent is ONE else next(remaining) for extent in shape])


def reshaped(b: Builder, view: View, shape: Sequence[Value]) -> View:
    if (same := _with_unit_axes(view, shape)) is not None:
        return same
    if view.contiguous:
        return densified(b, view, shape)
    possible, strides = _strides_in_place(b, view, shape)
    return _in_place_if(b, possible, view, shape, strides)


def flat(b: Builder, view: View) -> View:
    """Its elements in C order, for reading only."""
    view, shape = replace(view, nominal=None), [b.product(view.shape)]
    return _with_unit_axes(view, shape) or densified(b, view if view.contiguous else view.copy(b), shape)


def _in_order(t: Tracer, a: Object, order: Object) -> View:
    return transpose(t, a) if as_option(order, "order", "C", "F") == "F" else as_array(t, a)


@intrinsic("numpy.reshape")
def reshape(t: Tracer, a: Object, /, shape: Object, order: Object = "C", *, copy: Object = None) -> View:
    view, wanted = _in_order(t, a, order), as_shape(t, shape)
    if copy is not None:
        if not as_flag(t, copy, "copy"):
            raise CompileError("`copy=False` is not supported", remedy="leave it out")
        view = view.copy(t.b)
    sizes = _resolved(t.b, view.shape, wanted)
    return _in_order(t, _as_numpy_reshapes(t, view, sizes[::-1] if order == "F" else sizes), order)


def _as_numpy_reshapes(t: Tracer, view: View, shape: Sequence[Value]) -> View:
    b, result = t.b, reshaped(t.b, view, shape)
    if _with_unit_axes(view, shape):
        return result
    note_reshaping(t, view, result)
    if not view.nominal or sum(extent is not ONE for extent in shape) < 2:
        return result
    possible, strides = _strides_in_place(b, view.in_numpy(), shape)
    return result.with_nominal(b, list(map(partial(b.select, possible), strides, b.dense_strides(shape))))


@intrinsic("ndarray.reshape")
def reshape_method(t: Tracer, a: Object, /, *shape: Object, order: Object = "C") -> View:
    return reshape(t, a, shape[0] if len(shape) == 1 else shape, order)


@intrinsic("numpy.ravel", "ndarray.ravel")
def ravel(t: Tracer, a: Object, order: Object = "C") -> View:
    view = _in_order(t, a, order)
    return contiguous(t, view, [t.b.product(view.shape)])


@intrinsic("ndarray.flatten")
def flatten(t: Tracer, a: Object, order: Object = "C") -> View:
    return flat(t.b, _in_order(t, a, order).copy(t.b))


@attribute("ndarray.flat")
def flat_attribute(t: Tracer, a: Object) -> View:
    view = replace(as_array(t, a), nominal=None)
    line = ravel(t, view) if view.contiguous else flat(t.b, view)
    if not view.contiguous and view.ndim > 1:
        line = replace(line, readonly=True).standing_for(t.b, view)
    return replace(line, is_flat=True)


@intrinsic("numpy.ascontiguousarray")
def ascontiguousarray(t: Tracer, a: Object, dtype: Object = None) -> View:
    view = at_least(1, t, call(t, "asarray", a, dtype))
    return contiguous(t, view, view.shape)


intrinsic("numpy.asfortranarray")(lambda t, a, dtype=None: transpose(t, ascontiguousarray(t, transpose(t, a), dtype)))


# Splitting.


def _split(even: bool, t: Tracer, ary: Object, indices_or_sections: Object, axis: Object = 0) -> Object:
    b, view = t.b, as_array(t, ary)
    k = as_axis(t, axis, view.ndim)
    if not is_number(indices_or_sections):
        ends = [None, *as_tuple(t, indices_or_sections), None]
        keys = [(*[slice(None)] * k, slice(*pair)) for pair in pairwise(ends)]
        return t.new_list([get_item(t, view, key) for key in keys])
    count = static_int(t, indices_or_sections, "the number of parts")
    if count <= 0:
        t.fail(Failure("ValueError", "number sections must be larger than 0"))
    each, rest = b.emit(ops.FLOOR_DIV, view.shape[k], count), b.emit(ops.MOD, view.shape[k], count)
    if even:
        b.check(b.eq(rest, 0), Failure("ValueError", "array split does not result in an equal division"))
        rest = ZERO
    starts = [b.add(b.mul(each, part), b.min(rest, part)) for part in range(count)]
    lengths = [b.add(each, b.cast(b.lt(part, rest), INT)) for part in range(count)]
    return t.new_list([view.narrowed(b, k, *piece) for piece in zip(starts, lengths, strict=True)])


@intrinsic("numpy.unstack")
def unstack(t: Tracer, x: Object, /, *, axis: Object = 0) -> Object:
    return t.call(Known("builtins.tuple"), moveaxis(t, x, axis, 0))


intrinsic("numpy.split")(partial(_split, True))
intrinsic("numpy.array_split")(partial(_split, False))
intrinsic("numpy.vsplit")(lambda t, ary, indices_or_sections: _split(True, t, ary, indices_or_sections, 0))
intrinsic("numpy.hsplit")(
    lambda t, ary, indices_or_sections: _split(True, t, ary, indices_or_sections, min(len(_shape(t, ary)) - 1, 1))
)
