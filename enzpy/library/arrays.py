"""An array's attributes, and its simplest methods."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from enzpy.compiler.frontend.indexing import set_item
from enzpy.compiler.frontend.numbers import convert, integer, number, type_of
from enzpy.compiler.frontend.registry import attribute, intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import Object, Scalar, is_number
from enzpy.compiler.frontend.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ZERO, Failure, Value
from enzpy.library.creation import as_array


def shape_of(t: Tracer, a: Object) -> tuple[Value, ...]:
    return () if is_number(a) else (a if isinstance(a, View) else as_array(t, a)).shape


for _name, _getter in {
    "shape": lambda t, a: tuple(map(integer, shape_of(t, a))),
    "ndim": lambda t, a: len(shape_of(t, a)),
    "size": lambda t, a: integer(t.b.product(shape_of(t, a))),
}.items():
    attribute(f"ndarray.{_name}")(intrinsic(f"numpy.{_name}")(_getter))
attribute("ndarray.dtype")(lambda t, a: type_of(a)[0])
attribute("ndarray.itemsize")(lambda t, a: type_of(a)[0].itemsize)
intrinsic("ndarray.fill")(lambda t, a, value, /: set_item(t, a, ..., value))


@attribute("ndarray.T")
def transposed(t: Tracer, a: Object) -> Object:
    return a if is_number(a) else replace(a, axes=a.axes[::-1], contiguous=a.contiguous and a.ndim < 2)


@intrinsic("ndarray.item")
def item(t: Tracer, a: Object, /) -> Object:
    if isinstance(a, View):
        t.b.check(t.b.eq(t.b.product(a.shape), 1), Failure("ValueError", "only an array of size 1 is a Python scalar"))
        a = a.load(t.b, [ZERO] * a.ndim)
    dtype = np.dtype(type(type_of(a)[0].type(0).item()))
    return number(convert(t, a, dtype), dtype, weak=True)


@intrinsic("numpy.sum", "ndarray.sum")
def total(t: Tracer, a: Object, /) -> Object:
    b, view = t.b, as_array(t, a)
    dtype = np.zeros(0, view.dtype).sum().dtype

    def add_up(index: tuple[Value, ...], so_far: Value) -> Value:
        if len(index) == view.ndim:
            return b.emit(
                ops.ADD if view.is_float else ops.WRAPPING_ADD, so_far, convert(t, view.load(b, index), dtype)
            )
        return b.loop(view.shape[len(index)], [so_far], lambda k, state: [add_up((*index, k), state[0])])[0]

    return Scalar(add_up((), convert(t, 0, dtype)), dtype)
