"""Shadow memory: copies the primal with a companion beside each active value.

A pointer's companion is its shadow, and in forward mode a float's is its tangent. Both modes build on this:

    %t = alloc *f64 %n   =>   %t = alloc *f64 %n;  %d_t = alloc zeroed *f64 %n
    %p = offset %t, %k        %p = offset %t, %k;  %d_p = offset %d_t, %k
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce

from enzpy.compiler.analysis.activity import governs
from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.split_rules import refuse_flat_augmented
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Attributes, StackSlot
from enzpy.compiler.ir.builder import Builder, Kind
from enzpy.compiler.ir.nodes import ZERO, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.errors import CompileError


class RuleDropper(Rewriter):
    """Puts the primal code in place of some rules."""

    def __init__(self, drops: Callable[[Stmt], bool], b: Builder | None = None) -> None:
        super().__init__(b)
        self.drops = drops

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return self.inline(stmt.body, self.values(stmt.args)) if self.drops(stmt) else super().copy(stmt)


class Companions(Rewriter):
    def __init__(self, context: Context, outer: Rewriter) -> None:
        super().__init__(outer.b)
        self.env, self.context = outer.env, context
        self.companions: dict[Key, Value] = {}
        self.renamed: dict[object, object] = defaultdict(object)  # slots, whose contents grow

    def has_companion(self, value: Value) -> bool:
        return value.type.is_pointer and value in self.context.active

    def get(self, key: Key) -> Value:
        value, lane = key
        if lane == PRIMAL:
            return self[value]
        return (
            self.companions[key]
            if value.serial and value.type.is_pointer
            else self.companions.get(key, zero(value.type))
        )

    def put(self, keys: Sequence[Key], values: Sequence[Value]) -> None:
        for key, value in zip(keys, values, strict=True):
            if key[1] == PRIMAL:
                self.bind(key[:1], (value,))
            else:
                self.companions[key] = value
                if value.serial and value.name is None and key[0].name:
                    value.name = f"d_{key[0].name}"

    def keys(self, values: Sequence[Value], judges: Sequence[Value] | None = None) -> list[Key]:
        """The values, and then the companions of those whose counterpart in `judges` has any."""
        paired = [value for value, judge in zip(values, judges or values, strict=True) if self.has_companion(judge)]
        return [*((value, PRIMAL) for value in values), *((v, lane) for v in paired for lane in self.context.lanes)]

    def fetch(self, values: Sequence[Value], judges: Sequence[Value]) -> list[Value]:
        return [self.get(key) for key in self.keys(values, judges)]

    def fresh(self, keys: Sequence[Key]) -> list[Value]:
        values = [value.like() if lane == PRIMAL else Value(value.type) for value, lane in keys]
        self.put(keys, values)
        return values

    def enter(self) -> list[Value]:
        """Emit the region's body, and return its results."""
        context, region = self.context, self.context.region
        context.refuse_ambiguous_aliases()
        context.refuse_writes_without_derivatives()
        for param, partners in zip(context.body.params, region.partners, strict=True):
            self.put([(param, lane) for lane in context.lanes][: len(partners)], self.values(partners))
        for pointer in context.borrowed_pointers():
            self.lend_shadows(pointer)
        return self.inline(context.body, self.values(region.inputs))

    def lend_shadows(self, pointer: Value) -> None:
        b, aliases = self.b, self.context.aliases
        base, offsets = self.origin_of(pointer)
        maker, extent = aliases.makers.get(base), aliases.function.arrays.get(base)
        if not base.type.pointee.is_float or not (extent or (maker and maker.op is ops.ALLOC)):
            raise CompileError(
                "derivatives pass through a constant array whose identity is not known until the code runs",
                self.context.stmt.span,
                "pass it as `Duplicated` with a shadow of zeros, or allocate it inside the differentiated function",
            )
        for lane in self.context.lanes:
            if (base, lane) not in self.companions:
                self.companions[base, lane] = (
                    b.zeros_like(base.type.pointee, *b.layout(extent, self.__getitem__))
                    if extent
                    else b.alloc(base.type.pointee, self[aliases.makers[base].args[0]], zeroed=True)
                )
            shadow = self.companions[base, lane]
            self.companions[pointer, lane] = reduce(b.offset, self.values(offsets), shadow)

    def origin_of(self, pointer: Value) -> tuple[Value, list[Value]]:
        """Its memory and its offsets from the start of that, looking through the inputs of enclosing regions."""
        regions = (stmt for stmt in self.context.aliases.function.body.walk() if stmt.op in ops.REGIONS)
        operands = {param: arg for stmt in regions for param, arg in zip(stmt.body.params, stmt.args, strict=False)}
        offsets: list[Value] = []
        while (moved := pointer.made_by(ops.OFFSET)) or pointer in operands:
            offsets += moved.args[1:] if moved else ()
            pointer = moved.args[0] if moved else operands[pointer]
        return pointer, offsets

    def statement(self, stmt: Stmt) -> None:
        op = stmt.op
        if op is ops.IF:
            self.through_if(stmt, ())
        elif op in ops.LOOPS:
            self.through_loop(stmt, None)
        elif op is ops.FUNCTION:
            self.through_function(stmt)
        elif op is ops.CALL:
            self.through_call(stmt)
        elif op in (ops.PUSH, ops.POP):
            self.through_stack(stmt)
        elif governs(stmt, self.context.settings.level):
            self.context.refuse_incomplete_rule(stmt)
            if self.context.touches_derivatives(stmt):
                refuse_flat_augmented(stmt, self.context.aliases)
            self.through_rule(stmt)
        elif op is ops.CUSTOM:
            self.bind(stmt.results, self.primal_only().copy(stmt))
        elif op is not ops.CLOBBER:
            super().statement(stmt)
            self.accompany(stmt)

    def primal_only(self) -> Rewriter:
        plain = RuleDropper(lambda stmt: governs(stmt, self.context.settings.level), self.b)
        plain.env = self.env
        return plain

    def accompany(self, stmt: Stmt) -> None:
        """Do to the companions what a statement without blocks did to the primal."""
        b, op = self.b, stmt.op
        if op is ops.STORE:
            if self.has_companion(stmt.args[0]) and self.copies_elements_of(stmt.args[0]):
                for lane in self.context.lanes:
                    b.store(self.access(stmt).through(self.get((stmt.args[0], lane))), self.get((stmt.args[-1], lane)))
        elif len(stmt.results) == 1 and self.has_companion(stmt.result) and not stmt.blocks:
            for lane in self.context.lanes:
                shadowed = (arg.type.is_pointer and op is not ops.STOP_ARRAY for arg in stmt.args)
                args = [self.get((arg, lane if s else PRIMAL)) for arg, s in zip(stmt.args, shadowed, strict=True)]
                self.put([(stmt.result, lane)], [self.twin(stmt, args)])

    def copies_elements_of(self, pointer: Value) -> bool:
        return pointer.type.pointee.is_pointer

    def twin(self, stmt: Stmt, args: Sequence[Value]) -> Value:
        """The statement again, on shadows."""
        if stmt.op.pure:
            return self.b.emit(stmt.op, *args)
        if stmt.op is ops.STOP_ARRAY:
            zeros = self.b.alloc(args[0].type.pointee, args[2], zeroed=True)
            return self.b.offset(zeros, self.b.emit(ops.NEG, args[1]))
        if stmt.op not in (ops.ALLOC, ops.NEW_STACK, ops.LOAD):
            self.context.refuse_opaque(stmt)
            raise CompileError("derivatives cannot pass through an array that Python made", stmt.span, "copy it first")
        return self.b.add_stmt(stmt.op, args, (Value(stmt.result.type),), attrs=self.twin_attrs(stmt))[0]

    def twin_attrs(self, stmt: Stmt) -> Attributes:
        return stmt.attrs

    def through_rule(self, stmt: Stmt) -> None:
        self.put(self.keys(stmt.body.params), self.fetch(stmt.args, stmt.body.params))
        self.inline(stmt.body, self.values(stmt.args))
        self.put(self.keys(stmt.results), self.fetch(stmt.body.results, stmt.results))

    def through_if(self, stmt: Stmt, exports: Sequence[Sequence[Key]]) -> None:
        """`exports` gives, for each arm, values of its own that are to be known afterwards too."""

        def arm(index: int) -> list[Value]:
            self.inline(stmt.blocks[index])
            extra = [
                self.get(key) if k == index else zero(key[0].type) for k, keys in enumerate(exports) for key in keys
            ]
            return [*self.fetch(stmt.blocks[index].results, stmt.results), *extra]

        results = self.branch(stmt, lambda: arm(0), lambda: arm(1))
        self.put([*self.keys(stmt.results), *(key for keys in exports for key in keys)], results)

    def through_loop(self, stmt: Stmt, trips: Value | None) -> None:
        """`trips`, if given, comes to stand for the number of iterations that ran."""
        b, body, carried = self.b, stmt.body, stmt.body.params[1:]
        counted = [ZERO] if trips else []
        args = [self[stmt.args[0]], *self.fetch(stmt.args[1:], carried), *counted]
        scope = self.open_like(stmt, [*self.fresh(self.keys(carried)), *(Value(x.type) for x in counted)])
        with b.inside(scope):
            self.inline(body, scope.params[: len(body.params)])
            block = scope.block([*self.fetch(body.results, carried), *(b.add(scope.params[0], 1) for _ in counted)])
        b.span = stmt.span
        results = self.fresh([*self.keys(stmt.results, carried), *([(trips, PRIMAL)] if trips else [])])
        b.add_stmt(stmt.op, args, results, (block,), stmt.attrs)

    def through_function(self, stmt: Stmt) -> None:
        b, body = self.b, stmt.body
        with b.inside(b.open(Kind.SEALED, self.fresh(self.keys(body.params)))) as scope:
            self.inline(body, scope.params[: len(body.params)])
            block = scope.block(self.fetch(body.results, body.results))
        b.span = stmt.span
        b.add_stmt(stmt.op, (), self.fresh(self.keys(stmt.results)), (block,), stmt.attrs)

    def through_call(self, stmt: Stmt) -> None:
        if (function := self.context.functions.get(stmt.args[0])) is None:
            raise CompileError("a recursive function cannot take its own derivative", stmt.span)
        args = self.fetch(stmt.args, function.body.params)
        self.b.add_stmt(stmt.op, args, self.fresh(self.keys(stmt.results, function.body.results)))

    def through_stack(self, stmt: Stmt) -> None:
        slots, attrs = self.context.active.slots(stmt), StackSlot(self.renamed[stmt.attr(StackSlot).slot])
        if stmt.args[0] in self.context.body.free:
            attrs = stmt.attr(StackSlot)  # its other end lies outside the region, and nothing in it is active
        if stmt.op is ops.PUSH:
            self.b.add_stmt(ops.PUSH, [self[stmt.args[0]], *self.fetch(stmt.args[1:], slots)], attrs=attrs)
        else:
            self.b.add_stmt(ops.POP, [self[stmt.args[0]]], self.fresh(self.keys(stmt.results, slots)), attrs=attrs)
