"""The numbers and arrays that the native code takes, and the IR values that stand for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from enzpy.compiler.frontend.values.importer import STATIC, Importer
from enzpy.compiler.frontend.values.objects import (
    FLOAT32,
    DType,
    Host,
    Scalar,
    storage,
)
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Extent, Value, const
from enzpy.compiler.ir.types import INT, MAX_EXTENT, NARROW_RANGES, pointer
from enzpy.compiler.job.description import Parameter
from enzpy.compiler.job.manifest import is_descending


class ShadowArray:
    """An array that was given as a shadow. It takes its shape and strides from its primal."""

    def __init__(self, host: Host) -> None:
        self.host = host


class _LayoutHints(Protocol):
    unit_axes: bool
    fixed_extents: set[str]
    real_orders: bool


class _Tracing(Protocol):
    b: Builder
    importer: Importer
    seen_float32: bool

    @property
    def hints(self) -> _LayoutHints: ...


class NativeInputs:
    def __init__(self, t: _Tracing) -> None:
        self.t = t
        self.parameters: list[Parameter] = []
        self.signature: list[list[Value]] = []  # the IR values of each parameter
        self.extents: dict[Value, Extent] = {}
        self.views: dict[Value, View] = {}  # each array that was passed in, by its pointer

    def _add_parameter(self, parameter: Parameter, values: list[Value]) -> None:
        self.parameters.append(parameter)
        self.signature.append(values)
        self.t.seen_float32 |= parameter.dtype == FLOAT32.name

    def _name(self, host: Host) -> str:
        label = self.t.importer.label(host).replace("the shadow of", "d")
        return "".join(c if c.isalnum() else "_" for c in label).strip("_").replace("__", "_")

    def scalar(self, host: Host, dtype: DType, weak: bool) -> Scalar:
        assert host.step is not None
        element = storage(dtype)
        ir = Value(element.loaded, self._name(host), *NARROW_RANGES.get(element, ()))
        self._add_parameter(Parameter(host.step, dtype.name), [ir])
        return Scalar(ir, dtype, weak)

    def array(self, host: Host, dtype: DType, ndim: int, contiguous: bool) -> View:
        assert host.step is not None
        name = self._name(host)
        first = Value(pointer(storage(dtype)), name)
        shape = [Value(INT, f"{name}_shape{axis}", 0, MAX_EXTENT) for axis in range(ndim)]
        strides = [
            Value(INT, f"{name}_stride{axis}", -MAX_EXTENT, MAX_EXTENT) for axis in range(ndim * (not contiguous))
        ]
        self._add_parameter(Parameter(host.step, dtype.name, ndim, contiguous), [first, *shape, *strides])
        if self.t.hints.unit_axes or self.t.hints.fixed_extents:
            shape = [self._extent(host, axis, size) for axis, size in enumerate(shape)]
        view = View.dense(self.t.b, first, dtype, shape) if contiguous else View.strided(first, dtype, shape, strides)
        if self.t.hints.real_orders and not contiguous and ndim > 1 and is_descending(host.object):
            # Or all that is computed from a block of a matrix would have strides that are not known until it runs.
            self.t.importer.load(host, "descending", None, STATIC, f"the order of {self.t.importer.label(host)}")
            view = replace(view, descending=True)
        self.extents[first], self.views[first] = Extent(view.shape, None if contiguous else view.strides), view
        return view

    def sequence(self, host: Host, dtype: DType, numpy_items: bool) -> View:
        """A long list or tuple of numbers, which is passed as an array."""
        view, fixed = self.array(host, dtype, 1, True), isinstance(host.object, tuple)
        self.views[view.pointer] = replace(
            view, sequence=tuple if fixed else list, numpy_items=numpy_items, readonly=fixed
        )
        return self.views[view.pointer]

    def _extent(self, host: Host, axis: int, size: Value) -> Value:
        """A literal in place of an extent, if an earlier attempt needed to know it."""
        hints, label, known = self.t.hints, self.t.importer.label(host), None
        if size.name in hints.fixed_extents:
            known = self.t.importer.load(host, "extent", axis, STATIC, f"{label}.shape[{axis}]")
        elif hints.unit_axes:
            pattern = self.t.importer.load(host, "unit axes", None, STATIC, f"the axes of length 1 in {label}")
            known = 1 if pattern[axis : axis + 1] == "1" else None
        if known is None:
            return size
        self.t.b.check(self.t.b.eq(size, known), Failure("ValueError", f"this was compiled for an extent of {known}"))
        return const(INT, known)

    def position_of(self, first: Value) -> int | None:
        return next((k for k, values in enumerate(self.signature) if values[0] is first), None)

    def is_on_device(self, view: View) -> bool:
        """An array that the code makes is where the arguments are."""
        position = self.position_of(view.pointer)
        steps = self.t.importer.steps if position is None else [self.t.importer.steps[self.parameters[position].step]]
        return not view.sequence and any(step.kind[0] == "array" and "cuda" in step.kind for step in steps)

    def argument_holding(self, first: Value) -> int | None:
        """The position of the argument that an array is part of; None if a function captured it."""
        position = self.position_of(first)
        assert position is not None
        step = self.t.importer.steps[self.parameters[position].step]
        while step.access != "root":
            if step.parent < 0 or self.t.importer.steps[step.parent].kind[0] in ("function", "class", "module"):
                return None
            step = self.t.importer.steps[step.parent]
        return int(step.key[0])

    def shadow_array(self, shadow: ShadowArray, primal: View) -> View:
        position, step = self.position_of(primal.pointer), shadow.host.step
        assert position is not None
        assert step is not None
        first = Value(primal.pointer.type, f"d_{primal.pointer.name}")
        self._add_parameter(self.parameters[position]._replace(step=step, shadow_of=position), [first])
        self.extents[first], self.views[first] = (
            self.extents[primal.pointer],
            replace(primal, pointer=first, readonly=False),
        )
        return self.views[first]
