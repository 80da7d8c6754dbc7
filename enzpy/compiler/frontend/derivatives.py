"""Traces a call as a region to be differentiated. `autodiff` from Python and inside compiled code both come here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from enzpy.compiler.frontend.control import Meeting, require, trace_path
from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.export import python_zeros
from enzpy.compiler.frontend.layouts import Horizon, same
from enzpy.compiler.frontend.numbers import as_ir, convert, type_of
from enzpy.compiler.frontend.series import Series
from enzpy.compiler.frontend.shadows import Gathered, Inputs, Pending, Slot, own_leaves
from enzpy.compiler.frontend.tracer import Tracer, Unreachable
from enzpy.compiler.frontend.trees import (
    children,
    corresponding,
    has_derivative,
    is_float,
    is_float_array,
    leaves,
    like,
    map_leaves,
    with_arrays_for_series,
    with_children,
)
from enzpy.compiler.frontend.values import DEAD, FLOAT64, Annotated, Entity, Known, Maybe, Object, is_number
from enzpy.compiler.frontend.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import Block, Value, const, zero
from enzpy.compiler.ir.regions import Lanes, Region, Rule, Settings, grouped
from enzpy.compiler.ir.types import BOOL, F64, INT
from enzpy.errors import CompileError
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
    # In reverse mode: gives, for the result, each lane's adjoint of it. They must not depend on the inputs.
    cotangents: Callable[[Object], Sequence[Object]] | None = None
    # In split mode: given the result and its shadow, emits the end of the first pass and gives what that returns.
    pause: Callable[[Object, Object], list[Value]] | None = None


@dataclass
class Derived:
    result: Object
    derivatives: Object  # of the result in forward mode, or None; one for each argument in reverse mode
    seeds: list[Object]  # for each seed in split mode: its lane of the caller's, or the number in a shadow, or None


class Differentiation:
    def __init__(self, t: Tracer, request: Request) -> None:
        self.t, self.request, self.mode = t, request, request.mode
        self.width, self.batched = width_of(request.mode, request.arguments, request.returns)
        self.batched |= request.batched
        self.level, self.inputs = len(t.modes), Inputs(t, request.mode.reverse, self.width)
        self.outputs: list[Value] = []
        self.seeds: list[Sequence[Object]] = []
        self.paused: list[Value] = []
        self.changed: dict[int, Object] = {}  # the last value of each slot that the function assigned, by position
        self.tangent_wanted = self.returns_nothing = False

    def run(self) -> Derived:
        t, b, request, inputs = self.t, self.t.b, self.request, self.inputs
        taken = [
            inputs.take(argument, label) for argument, label in zip(request.arguments, request.labels, strict=True)
        ]
        self.result, self.outer = t.cell(DEAD), b.scope
        horizon, scope = Horizon.here(t), b.open(Kind.SEALED, inputs.params)
        with t.setting(modes=(*t.modes, "reverse" if self.mode.reverse else "forward")):
            path = trace_path(t, scope, lambda: self.body([inside for inside, _ in taken]))
        if path.raises:
            self.outputs, self.seeds = [], []
        meeting = Meeting(t, [] if self.mode.split else [path], horizon)
        yields = self.paused if self.mode.split else meeting.yields[0]
        lanes = self.emit(scope.block([*self.outputs, *yields]), meeting)
        if path.raises:
            raise Unreachable
        for finish in inputs.afterwards:
            finish()
        if self.mode.reverse:
            derivatives = self.finish_reverse(lanes, [structure for _, structure in taken])
        else:
            derivatives = self.finish_forward(iter(lanes))
        return Derived(
            None if self.mode.split else self.result.value,
            derivatives,
            [seed for lanes_ in self.seeds for seed in lanes_],
        )

    def emit(self, body: Block, meeting: Meeting) -> list[Lanes]:
        t, inputs, mode = self.t, self.inputs, self.mode
        seeds = (
            ()
            if mode.split
            else tuple(
                tuple(t.b.cast(as_ir(t, seed), output.type) for seed in lanes)
                for output, lanes in zip(self.outputs, self.seeds, strict=False)
            )
        )
        settings = Settings(self.width, self.level, mode.strong_zero, mode.split)
        region = Region(settings, tuple(inputs.operands), tuple(inputs.partners), len(self.outputs), seeds)
        passed = [Value(ir.type) for ir in self.paused] if mode.split else meeting.holes()
        derived = [param for param in inputs.params if param.type.is_float] if mode.reverse else self.outputs
        lanes = [Value(value.type) for value in derived for _ in range(self.width)]
        results = [*(Value(output.type) for output in self.outputs), *passed, *lanes]
        t.b.add_stmt(ops.REVERSE if mode.reverse else ops.FORWARD, region.args, results, (body,), region.attrs)
        meeting.arrive(passed)
        return grouped(lanes, self.width)

    # Inside the region.

    def body(self, arguments: Sequence[Object]) -> None:
        t, inputs = self.t, self.inputs
        before = [slot.cell.value for slot in inputs.slots]
        for slot in inputs.slots:
            t.assign(slot.cell, slot.inside)
        with inputs.guarding_shadows():
            y = t.call(*arguments)
        optional = y is None or (isinstance(y, Maybe) and y.absent is None and not self.mode.reverse)
        y = y if self.request.returns == "Const" or optional else require(t, y)
        self.returns_nothing = y is None
        shadow = self.seed_result(y) if self.mode.reverse else self.list_tangents(y)
        for k, (slot, outside) in enumerate(zip(inputs.slots, before, strict=True)):
            final = slot.cell.value
            if not same(final, slot.inside):
                self.changed[k] = final
            self.list_slot(slot, final, [cell.value for cell in slot.shadows], k in self.changed)
            if k not in self.changed:
                t.assign(slot.cell, outside)
        for cell in t.assigned():
            t.assign(cell, self.restored(cell.value))
        t.assign(self.result, self.restored(y))
        if self.request.pause:
            self.paused = self.request.pause(self.result.value if self.mode.return_primal else None, shadow)
            t.b.add_stmt(ops.CLOBBER, self.modified(arguments))

    def restored(self, x: Object) -> Object:
        """The value, with the inputs that it holds named as they are outside the region."""
        if id(x) in self.inputs.originals:
            return self.inputs.originals[id(x)][1]
        parts = children(x)
        return with_children(x, [self.restored(part) for part in parts]) if parts else x

    def modified(self, arguments: Sequence[Object]) -> list[Value]:
        """The arrays that the caller may overwrite between the two passes."""
        t, flags = self.t, self.mode.modified_between
        flags = (flags,) * (len(arguments) - 1) if isinstance(flags, bool) else flags
        if len(flags) != len(arguments) - 1:
            raise ValueError(f"modified_between has {len(flags)} entries, but there are {len(arguments) - 1} arguments")
        importer, kept = t.importer, {k + 1 for k, flag in enumerate(flags) if not flag}
        shadows = {
            values[0]
            for values, p in zip(importer.signature, importer.parameters, strict=True)
            if p.shadow_of is not None
        }
        given = [p for p in importer.extents if p not in shadows and importer.argument_holding(p) not in kept]
        returned = self.result.value if self.mode.return_primal else None
        results = [leaf.pointer for leaf in leaves(t, returned) if isinstance(leaf, View)]
        inside = dict(zip(self.inputs.operands, self.inputs.params, strict=True))
        return [inside.get(pointer, pointer) for pointer in dict.fromkeys([*given, *results])]

    def output(self, ir: Value, seeds: Sequence[Object] = ()) -> None:
        self.outputs.append(ir)
        self.seeds.append(seeds)

    def seed_result(self, y: Object) -> Object:
        """Returns the shadow of the result, if the caller is to seed one."""
        t, returns, lanes = self.t, self.request.returns, range(self.width)
        y = y.load(t.b, ()) if isinstance(y, View) and y.ndim == 0 and returns in (None, "Active") else y
        if self.request.cotangents:
            with t.b.outside(self.outer):
                cotangents = with_arrays_for_series(t, tuple(self.request.cotangents(y)))
            map_leaves(t, self.seed_leaf, with_arrays_for_series(t, y), *cotangents)
        elif returns is not None and "Duplicated" in returns:
            if not self.mode.split:
                raise TypeError(f"a `{returns}` result needs a split mode; use `Active` for a float, or `vjp`")
            return self.seed_later(y)
        elif returns == "Const" or (y is None and returns is None):
            pass
        elif self.mode.split and returns is None and isinstance(y, View):
            return self.seed_later(y)
        elif not is_number(y):
            raise TypeError(
                f"reverse mode needs a float result, but this is {describe(y)}; use `vjp` or `jacobian`, "
                "or make the return activity `Const`"
            )
        else:
            dtype = type_of(y)[0] if is_float(y) else FLOAT64
            self.output(convert(t, y, dtype), list(lanes) if self.mode.split else [1.0] * self.width)
        return None

    def seed_later(self, y: Object) -> Object:
        """Shadows of a split mode's result. They are Python's to fill, so the floats in them are boxed in arrays."""
        t, y = self.t, with_arrays_for_series(self.t, y)

        def shadow(leaf: Object) -> Object:
            if is_float(leaf) and self.request.returns != "AnyDuplicated":
                raise TypeError("a float result has no shadow to seed; make the return activity `Active`, or use `vjp`")
            if not has_derivative(leaf):
                return None
            shape, dtype = leaf.shape if isinstance(leaf, View) else (), type_of(leaf)[0]
            return python_zeros(t, dtype, shape)

        shadows = [map_leaves(t, shadow, y) for _ in range(self.width)]
        map_leaves(t, self.seed_leaf, y, *shadows)
        return tuple(shadows) if self.batched else shadows[0]

    def seed_leaf(self, leaf: Object, *seeds: Object) -> None:
        t = self.t
        if is_float(leaf) and not any(isinstance(seed, View) for seed in seeds):
            self.output(as_ir(t, leaf), [0.0 if seed is None else seed for seed in seeds])
        elif has_derivative(leaf) and seeds[0] is not None:
            view = leaf if isinstance(leaf, View) else t.call(Known("numpy.array"), leaf)
            self.inject(view.plain(t.b), seeds)

    def inject(self, view: View, seeds: Sequence[Object]) -> None:
        """Have the reverse sweep begin by adding each seed to the array's shadow."""
        t, b = self.t, self.t.b
        for seed in seeds:
            if not isinstance(seed, View) or seed.ndim != view.ndim:
                raise TypeError(f"the cotangent of {describe(view)} is {describe(seed)}")
            require_same_shape(b, view, seed, "an array of shape {} has a cotangent of shape {}")
        wanted, lane, shadow = Value(BOOL), Value(INT), Value(view.pointer.type)
        target = replace(view, pointer=shadow)

        def add(seed: View) -> None:
            b.nest(view.shape, lambda i: b.accumulate(target.access(b, i), convert(t, seed.load(b, i), view.dtype)))

        with b.inside(b.open(Kind.SEALED, [Value(F64), wanted, Value(BOOL), lane, shadow, Value(F64)])) as scope:
            for k, seed in enumerate(seeds):
                b.branch(b.and_(wanted, b.eq(lane, k)), lambda seed=seed: add(seed))  # type: ignore[misc]
        # It has a result only so that activity analysis sees that the array matters.
        blocks = (Block([view.pointer.like()], (), [zero(F64)]), scope.block())
        attrs = {"rule": Rule("a seed", self.level, 1), "changes": ()}
        self.output(b.add_stmt(ops.CUSTOM, [view.pointer], [Value(F64)], blocks, attrs)[0], [0.0] * self.width)

    def list_tangents(self, y: Object) -> None:
        if self.request.returns == "Active":
            raise TypeError("an `Active` result is for reverse mode; with `Forward` use `Duplicated`, or leave it out")
        self.tangent_wanted = y is not None and self.request.returns != "Const"
        for leaf in leaves(self.t, y) if self.tangent_wanted else ():
            self.list_tangent(leaf)

    def list_tangent(self, leaf: Object) -> None:
        if has_derivative(leaf):
            self.output(leaf.plain(self.t.b).pointer if isinstance(leaf, View) else as_ir(self.t, leaf))

    def list_slot(self, slot: Slot, final: Object, shadows: Sequence[Object], changed: bool) -> None:
        """Make outputs of what a slot holds at the end."""
        if not self.mode.reverse:
            for leaf in own_leaves(final) if changed else ():
                if id(leaf) not in self.inputs.originals or is_float(leaf):
                    for part in leaves(self.t, leaf) if isinstance(leaf, Series | Maybe) else (leaf,):
                        self.list_tangent(part)
            return

        def mismatch() -> Exception:
            return CompileError(f"the function changes the structure of {slot.label}, so its shadow no longer fits")

        def visit(first: Object, last: Object, others: Sequence[Object]) -> None:
            if (parts := children(first)) is not None:
                if isinstance(first, tuple) and isinstance(last, tuple | Series) and not first:
                    return
                last = (
                    last[: len(first)] if type(first) is type(last) is tuple else last
                )  # what is appended has no shadow
                columns = (corresponding(first, x, mismatch) for x in (last, *others))
                for item, final_item, *seeds in zip(parts, *columns, strict=True):
                    visit(item, final_item, seeds)
            elif is_float(first) and (first is not last or id(first) not in self.inputs.returned):
                if not is_number(last):
                    raise mismatch()
                self.output(convert(self.t, last, type_of(first)[0]), others)
            elif is_float_array(first) and first is not last:
                self.reseed(first, last, slot)
            elif isinstance(first, Entity) and first is not last and any(map(has_derivative, leaves(self.t, first))):
                raise mismatch()

        visit(slot.inside, final, shadows)

    def reseed(self, first: View, last: Object, slot: Slot) -> None:
        """A slot has been given another array. What its shadow holds is the adjoint of that one."""
        b = self.t.b
        if self.mode.split or not is_float_array(last):
            raise CompileError(
                f"the function puts another array in {slot.label}", remedy="update it in place, with `[:] =`"
            )
        with b.outside(self.outer):
            shadows = self.inputs.shadow_of[first.pointer]
            seeds = [shadow.copy(b) for shadow in shadows]
            for shadow in shadows:
                b.nest(shadow.shape, lambda i, s=shadow: b.store(s.access(b, i), const(s.pointer.type.pointee, 0)))  # type: ignore[misc]
        self.inject(last.plain(b), seeds)

    # After the region.

    def pack(self, lanes: Sequence[Object]) -> Object:
        return tuple(lanes) if self.batched else lanes[0]

    def finish_reverse(self, lanes: Sequence[Lanes], structures: Sequence[Object]) -> Object:
        t, inputs = self.t, self.inputs
        adjoints = dict(zip((param for param in inputs.params if param.type.is_float), lanes, strict=True))
        for slot in inputs.slots:
            for lane, cell in enumerate(slot.shadows):

                def adjoint(first: Object, old: Object, lane: int = lane) -> Object:
                    wanted = is_float(first) and id(first) not in inputs.returned
                    return like(first, adjoints[first.ir][lane]) if wanted else old

                if any(map(is_float, own_leaves(slot.inside))):
                    t.mutate(cell, _update(slot.inside, cell.value, adjoint))

        def filled(structure: Object, lane: int) -> Object:
            def fill(x: Object) -> Object:
                if isinstance(x, Pending):
                    return like(x.like, adjoints[x.param][lane])
                return x.lanes[lane] if isinstance(x, Gathered) else x

            return map_leaves(t, fill, structure)

        return tuple(None if s is None else self.pack([filled(s, k) for k in range(self.width)]) for s in structures)

    def finish_forward(self, lanes: Iterator[Lanes]) -> Object:
        tangents = self.tangents_of(self.result.value, lanes) if self.tangent_wanted else None
        for k, final in self.changed.items():
            self.update_tangents(self.inputs.slots[k], final, lanes)
        return tangents and self.pack(tangents)

    def tangents_of(self, tree: Object, lanes: Iterator[Lanes]) -> list[Object]:
        """A structure like it for each lane."""
        t, b = self.t, self.t.b
        own = [next(lanes) if has_derivative(leaf) else None for leaf in leaves(t, tree)]

        def tangent(lane: int, remaining: Iterator[Lanes | None], leaf: Object) -> Object:
            if group := next(remaining):
                return like(leaf.plain(b) if isinstance(leaf, View) else leaf, group[lane])
            if isinstance(leaf, View):
                return View.empty(b, FLOAT64, leaf.shape, zeroed=True)
            return 0.0 if is_number(leaf) else None

        return [map_leaves(t, partial(tangent, lane, iter(own)), tree) for lane in range(self.width)]

    def update_tangents(self, slot: Slot, final: Object, lanes: Iterator[Lanes]) -> None:
        t, inputs, columns = self.t, self.inputs, []
        for inside, outside in zip(own_leaves(final), own_leaves(slot.cell.value), strict=True):
            if is_float_array(inside) and id(inside) in inputs.originals:
                columns.append(inputs.shadow_of[inside.pointer])
            elif isinstance(inside, Series | Maybe):
                columns.append(self.tangents_of(outside, lanes))
            elif has_derivative(inside):
                plain = outside.plain(t.b) if isinstance(outside, View) else outside
                columns.append([like(plain, ir) for ir in next(lanes)])
            elif isinstance(inside, Entity) and any(map(has_derivative, leaves(t, inside))):
                if inside not in inputs.shadow_entities:
                    raise CompileError(f"the function puts a new object in {slot.label}, which has no shadow")
                columns.append(inputs.shadow_entities[inside])
            else:
                columns.append([outside] * self.width)
        for lane, cell in enumerate(slot.shadows):
            values = iter([column[lane] for column in columns])
            t.mutate(cell, _update(final, final, lambda *_, values=values: next(values)))  # type: ignore[misc]


def _update(x: Object, old: Object, transform: Callable[[Object, Object], Object]) -> Object:
    parts = children(x)
    if parts is None:
        return transform(x, old)
    olds = corresponding(x, old, TypeError)
    return with_children(x, [_update(part, other, transform) for part, other in zip(parts, olds, strict=True)])


def autodiff_result(mode: Mode, derived: Derived) -> tuple[Object, ...]:
    """What `autodiff` returns."""
    if mode.reverse:
        first = (derived.derivatives[1:],)
    else:
        first = () if derived.derivatives is None else (derived.derivatives,)  # type: ignore[assignment]
    return (*first, derived.result) if mode.return_primal else first
