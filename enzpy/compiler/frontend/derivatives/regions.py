"""Traces a call as a region to be differentiated. `adjoints.py` and `tangents.py` say what each mode adds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from enzpy.compiler.frontend.derivatives.shadows import Inputs, Slot
from enzpy.compiler.frontend.flow.control import Merge, require, trace_path
from enzpy.compiler.frontend.flow.layouts import JoinPoint, same
from enzpy.compiler.frontend.flow.trees import (
    children,
    corresponding,
    with_children,
)
from enzpy.compiler.frontend.values.cases import untagged
from enzpy.compiler.frontend.values.numbers import as_ir
from enzpy.compiler.frontend.values.objects import DEAD, Annotated, Maybe, Object
from enzpy.compiler.frontend.values.pandas_series import unlabelled
from enzpy.compiler.frontend.values.tracer import Tracer, Unreachable
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Settings
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import Block, Value
from enzpy.compiler.ir.regions import Batch, Region, grouped
from enzpy.modes import Mode

MAX_WIDTH = 256


def width_of(mode: Mode, arguments: Sequence[Annotated], returns: str | None) -> tuple[int, bool]:
    """The width, and whether derivatives come in tuples."""
    width = mode.width_with(argument.shadows for argument in arguments)
    if width > MAX_WIDTH:
        raise ValueError(f"the width is {width}, but can be at most {MAX_WIDTH}")
    activities = [argument.activity for argument in arguments]
    return width, width > 1 or any(name.startswith("Batch") for name in (*activities, returns or ""))


@dataclass
class Request:
    mode: Mode
    arguments: Sequence[Annotated]  # the function first
    labels: Sequence[str]
    returns: str | None = None  # the result's activity
    batched: bool = False  # derivatives come in tuples, even at width 1
    # In reverse mode: gives, for the result, its batch of adjoints. They must not depend on the inputs.
    cotangents: Callable[[Object], Sequence[Object]] | None = None
    # In split mode: given the result and its shadow, emits the end of the first pass and gives what that returns.
    pause: Callable[[Object, Object], list[Value]] | None = None


@dataclass
class Derived:
    result: Object
    derivatives: Object  # of the result in forward mode, or None; one for each argument in reverse mode
    seeds: list[Object]  # for each seed in split mode: its part of the caller's, or the number in a shadow, or None
    has_derivatives: bool  # false in forward mode when the result is None or constant
    returns_nothing: bool


class Differentiation(ABC):
    def __init__(self, t: Tracer, request: Request) -> None:
        self.t, self.request, self.mode = t, request, request.mode
        self.width, self.batched = width_of(request.mode, request.arguments, request.returns)
        self.batched |= request.batched
        self.level = len(t.modes)
        self.inputs = Inputs(t, request.mode.reverse, self.width, rebuilds=request.returns == "AnyDuplicated")
        self.outputs: list[Value] = []
        self.seeds: list[Sequence[Object]] = []
        self.paused: list[Value] = []
        self.changed: dict[int, Object] = {}  # the last value of each slot that the function assigned, by position
        self.returns_nothing, self.has_derivatives = False, True

    def run(self) -> Derived:
        t, b, request, inputs = self.t, self.t.b, self.request, self.inputs
        taken = [
            inputs.take(argument, label) for argument, label in zip(request.arguments, request.labels, strict=True)
        ]
        self.result, self.outer = t.cell(DEAD), b.scope
        join_point, scope = JoinPoint.here(t), b.open(Kind.SEALED, inputs.params)
        with t.setting(modes=(*t.modes, "reverse" if self.mode.reverse else "forward"), inert=False):
            path = trace_path(t, scope, lambda: self.body([inside for inside, _ in taken]))
        if path.raises:
            self.outputs, self.seeds = [], []
        merge = Merge(t, [] if self.mode.split else [path], join_point)
        yields = self.paused if self.mode.split else merge.yields[0]
        lanes = self.emit(scope.block([*self.outputs, *yields]), merge)
        if path.raises:
            raise Unreachable(t.b)
        if t.inert and self.mode.reverse:
            self.stop_shadows()
        for finish in inputs.afterwards:
            finish()
        derivatives = self.finish(lanes, [structure for _, structure in taken])
        result, seeds = None if self.mode.split else self.result.value, [seed for each in self.seeds for seed in each]
        return Derived(result, derivatives, seeds, self.has_derivatives, self.returns_nothing)

    def emit(self, body: Block, merge: Merge) -> list[Batch]:
        t, inputs, mode = self.t, self.inputs, self.mode
        seeds = (
            ()
            if mode.split
            else tuple(
                tuple(t.b.cast(as_ir(t, seed), output.type) for seed in lanes)
                for output, lanes in zip(self.outputs, self.seeds, strict=False)
            )
        )
        settings = Settings(self.width, self.level, mode.strong_zero, mode.split, inert=t.inert)
        region = Region(settings, tuple(inputs.operands), tuple(inputs.partners), len(self.outputs), seeds)
        passed = [Value(ir.type) for ir in self.paused] if mode.split else merge.holes()
        derived = [param for param in inputs.params if param.type.is_float] if mode.reverse else self.outputs
        lanes = [Value(value.type) for value in derived for _ in range(self.width)]
        results = [*(Value(output.type) for output in self.outputs), *passed, *lanes]
        t.b.add_stmt(ops.REVERSE if mode.reverse else ops.FORWARD, region.args, results, (body,), region.attrs)
        merge.arrive(passed)
        return grouped(lanes, self.width)

    # Inside the region.

    def body(self, arguments: Sequence[Object]) -> None:
        t, inputs = self.t, self.inputs
        before = [slot.cell.value for slot in inputs.slots]
        for slot in inputs.slots:
            t.assign(slot.cell, slot.inside)
        with inputs.guarding_shadows(), inputs.detaching():
            y = unlabelled(t.call(*arguments))
        optional = y is None or (isinstance(y, Maybe) and y.absent is None and not self.mode.reverse)
        y = y if self.request.returns == "Const" or optional else require(t, y)
        self.returns_nothing = y is None
        self.list_result(y)
        for k, slot in enumerate(inputs.slots):
            final = slot.cell.value
            if not same(final, slot.inside):
                self.changed[k] = final
            self.list_slot(slot, final, k in self.changed)
        for k, (slot, outside) in enumerate(zip(inputs.slots, before, strict=True)):  # one slot may lead to another
            if k not in self.changed:
                t.assign(slot.cell, outside)
        for cell in t.assigned():
            t.assign(cell, self.restored(cell.value))
        t.assign(self.result, self.restored(y))

    @abstractmethod
    def list_result(self, y: Object) -> None:
        """Make outputs of the function's result."""

    @abstractmethod
    def list_slot(self, slot: Slot, final: Object, changed: bool) -> None:
        """Make outputs of what a slot holds at the end."""

    def restored(self, x: Object) -> Object:
        """The value, with the inputs that it holds named as they are outside the region."""
        if id(x) in self.inputs.originals:
            return self.inputs.originals[id(x)][1]
        parts = children(x)
        return with_children(x, [self.restored(part) for part in parts]) if parts else untagged(x)

    def output(self, ir: Value, seeds: Sequence[Object] = ()) -> None:
        self.outputs.append(ir)
        self.seeds.append(seeds)

    # After the region.

    @abstractmethod
    def finish(self, lanes: Sequence[Batch], structures: Sequence[Object]) -> Object:
        """Update the shadows' slots, and give the derivatives to return. `structures` are those of `Inputs.take`."""

    def stop_shadows(self) -> None:
        """What an inactive function adds to an array leaves that with no derivative."""
        for shadow in (shadow for lanes in self.inputs.shadow_of.values() for shadow in lanes if shadow.is_float):
            self.t.b.nest(shadow.shape, partial(_stop_element, self.t, shadow))

    def pack(self, lanes: Sequence[Object]) -> Object:
        return tuple(lanes) if self.batched else lanes[0]


def _stop_element(t: Tracer, array: View, index: Sequence[Value]) -> None:
    t.b.store(array.access(t.b, index), t.b.emit(ops.STOP, t.b.load(array.access(t.b, index))))


def map_own_leaves(x: Object, old: Object, transform: Callable[[Object, Object], Object]) -> Object:
    parts = children(x)
    if parts is None:
        return transform(x, old)
    olds = corresponding(x, old, TypeError)
    return with_children(x, [map_own_leaves(part, other, transform) for part, other in zip(parts, olds, strict=True)])
