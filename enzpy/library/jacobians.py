"""The Jacobian of one float or array with respect to another, several rows or columns to a pass."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from enzpy.compiler.frontend.derivatives.copies import independent_copy
from enzpy.compiler.frontend.flow import control, loops
from enzpy.compiler.frontend.values.numbers import convert, type_of
from enzpy.compiler.frontend.values.objects import Known, Object
from enzpy.compiler.frontend.values.orders import copy_alike
from enzpy.compiler.frontend.values.registry import primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, Access, Value, const, literal
from enzpy.compiler.ir.types import BOOL
from enzpy.library.sweeps import pull_back, push_forward

WIDTH = 4  # wider passes gain little more, and take longer to compile


def jacobian_of(t: Tracer, f: Object, x: Object, y: Object, forward: bool | None) -> Object:
    """`y` is `f(x)`. Unless told whether to go `forward`, it takes the direction that needs fewer passes."""
    b = t.b
    if not isinstance(x, View) and forward is not False:
        return push_forward(t, f, [x], [[1.0]])[1][0]
    if not isinstance(y, View) and forward is not True:
        return pull_back(t, f, [independent_copy(t, x)])[1][0][0]
    if not (isinstance(x, View) and isinstance(y, View)):
        return _through_arrays(t, f, x, y, forward)
    result = View.empty(b, np.promote_types(x.dtype, type_of(y)[0]), [*y.shape, *x.shape])
    rows, columns = b.product(y.shape), b.product(x.shape)

    def fill(by_columns: bool) -> None:
        count, seeded = (columns, x) if by_columns else (rows, y)
        width = min(literal(count) or WIDTH, WIDTH)

        def chunk(number: Value) -> None:
            lines = [b.add(b.mul(number, width), lane) for lane in range(width)]
            units, point = [_unit(t, seeded, line) for line in lines], copy_alike(t, x)
            with t.setting(repeated=t.repeated | {len(t.modes)}):
                if by_columns:
                    found = push_forward(t, f, [point], [[unit] for unit in units])[1]
                else:
                    found = [lane[0] for lane in pull_back(t, f, [point], width, lambda _: units)[1]]
            for line, values in zip(lines, found, strict=True):
                b.branch(b.lt(line, count), partial(put, line, values))

        def put(line: Value, values: View) -> None:
            def element(index: Sequence[Value]) -> None:
                along = b.dot(index, b.dense_strides(seen.shape))
                place = Access(result.pointer, (along, line) if by_columns else (line, along), (columns, ONE))
                b.store(place, convert(t, values.load(b, index), result.dtype))

            seen = y if by_columns else x
            require_same_shape(b, seen, values, "the function returned an array of shape {} and then of shape {}")
            b.nest(seen.shape, element)

        loops.loop(t, b.emit(ops.FLOOR_DIV, b.add(count, width - 1), width), chunk)

    by_columns = b.le(columns, rows) if forward is None else const(BOOL, forward)
    control.branch(t, by_columns, lambda: fill(True), lambda: fill(False))
    return result


def _through_arrays(t: Tracer, f: Object, x: Object, y: Object, forward: bool | None) -> Object:
    """With each float as a 0-dimensional array."""

    def boxed(z: Object) -> Object:
        return z if isinstance(z, View) else t.call(Known("numpy.array"), z)

    def on_arrays(t: Tracer, z: View) -> Object:
        return boxed(t.call(f, z if isinstance(x, View) else z.load(t.b, ())))

    result = jacobian_of(t, primitive(on_arrays), boxed(x), boxed(y), forward)
    return result if result.ndim else result.load(t.b, ())


def _unit(t: Tracer, like: View, position: Value) -> View:
    """Zeros, with a one at a flat position if that is in range."""
    b = t.b
    unit = View.empty(b, like.dtype, like.shape, zeroed=True)
    one = convert(t, 1, like.dtype)
    b.branch(b.lt(position, b.product(like.shape)), lambda: b.store(Access(unit.pointer, (position,), (ONE,)), one))
    return unit
