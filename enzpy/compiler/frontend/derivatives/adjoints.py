"""Reverse mode's side of a region: what is seeded, and where the adjoints go."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from enzpy.compiler.frontend.boundary.export import python_zeros
from enzpy.compiler.frontend.derivatives.regions import Differentiation, map_own_leaves
from enzpy.compiler.frontend.derivatives.shadows import Gathered, Pending, Slot, own_leaves
from enzpy.compiler.frontend.flow.trees import (
    children,
    corresponding,
    has_derivative,
    is_float,
    is_float_array,
    leaves,
    like,
    map_leaves,
    with_arrays_for_series,
)
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_ir, convert, type_of
from enzpy.compiler.frontend.values.objects import FLOAT64, Entity, Known, Object, is_number
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import Block, Value, zero
from enzpy.compiler.ir.regions import Batch
from enzpy.compiler.ir.types import BOOL, F64, INT
from enzpy.errors import CompileError


class ReverseDifferentiation(Differentiation):
    def body(self, arguments: Sequence[Object]) -> None:
        super().body(arguments)
        if self.request.pause:
            self.paused = self.request.pause(self.result.value if self.mode.return_primal else None, self.shadow)
            self.t.b.add_stmt(ops.CLOBBER, self.modified(arguments))

    def list_result(self, y: Object) -> None:
        self.shadow = self.seed_result(y)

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

        with b.inside(
            b.open(Kind.SEALED, [Value(F64), wanted, Value(BOOL), Value(BOOL), lane, shadow, Value(F64)])
        ) as scope:
            for k, seed in enumerate(seeds):
                b.branch(b.and_(wanted, b.eq(lane, k)), partial(add, seed))
        # It has a result only so that activity analysis sees that the array matters.
        blocks = (Block([view.pointer.like()], (), [zero(F64)]), scope.block())
        attrs = Rule("a seed", self.level, 1)
        self.output(b.add_stmt(ops.CUSTOM, [view.pointer], [Value(F64)], blocks, attrs)[0], [0.0] * self.width)

    def list_slot(self, slot: Slot, final: Object, changed: bool) -> None:
        def mismatch() -> Exception:
            return CompileError(f"the function changes the structure of {slot.label}, so its shadow no longer fits")

        def visit(first: Object, last: Object, others: Sequence[Object]) -> None:
            if (parts := children(first)) is not None:
                if isinstance(first, tuple) and isinstance(last, tuple | Series) and not first:
                    return
                if type(first) is type(last) is tuple:
                    last = last[: len(first)]  # what has been appended has no shadow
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

        visit(slot.inside, final, [cell.value for cell in slot.shadows])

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
                self.t.call(Known("numpy.copyto"), shadow, 0.0)
        self.inject(last.plain(b), seeds)

    def modified(self, arguments: Sequence[Object]) -> list[Value]:
        """The arrays that the caller may overwrite between the two passes."""
        t, flags = self.t, self.mode.modified_between
        flags = (flags,) * (len(arguments) - 1) if isinstance(flags, bool) else flags
        if len(flags) != len(arguments) - 1:
            raise ValueError(f"modified_between has {len(flags)} entries, but there are {len(arguments) - 1} arguments")
        kept = {k + 1 for k, flag in enumerate(flags) if not flag}
        shadows = {
            values[0]
            for values, p in zip(t.inputs.signature, t.inputs.parameters, strict=True)
            if p.shadow_of is not None
        }
        given = [p for p in t.inputs.extents if p not in shadows and t.inputs.argument_holding(p) not in kept]
        returned = self.result.value if self.mode.return_primal else None
        results = [leaf.pointer for leaf in leaves(t, returned) if isinstance(leaf, View)]
        inside = dict(zip(self.inputs.operands, self.inputs.params, strict=True))
        return [inside.get(pointer, pointer) for pointer in dict.fromkeys([*given, *results])]

    def finish(self, lanes: Sequence[Batch], structures: Sequence[Object]) -> Object:
        t, inputs = self.t, self.inputs
        adjoints = dict(zip((param for param in inputs.params if param.type.is_float), lanes, strict=True))
        for slot in inputs.slots:
            for lane, cell in enumerate(slot.shadows):

                def adjoint(first: Object, old: Object, lane: int = lane) -> Object:
                    wanted = is_float(first) and id(first) not in inputs.returned
                    return like(first, adjoints[first.ir][lane]) if wanted else old

                if any(map(is_float, own_leaves(slot.inside))):
                    t.mutate(cell, map_own_leaves(slot.inside, cell.value, adjoint))

        def filled(structure: Object, lane: int) -> Object:
            def fill(x: Object) -> Object:
                if isinstance(x, Pending):
                    return like(x.like, adjoints[x.param][lane])
                return x.lanes[lane] if isinstance(x, Gathered) else x

            return map_leaves(t, fill, structure)

        return tuple(None if s is None else self.pack([filled(s, k) for k in range(self.width)]) for s in structures)
