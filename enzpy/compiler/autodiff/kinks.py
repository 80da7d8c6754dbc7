"""Second derivatives at kinks: keeps the curvature of a smooth function written with them, such as `cos(abs(x))`.

The slope at a kink is the mean of those on its two sides. Used twice, it would lose the curvature, since the square
of a mean is not the mean of the squares. So inside another derivative, the whole formula around a kink is averaged:

    %a = abs %x                  %0 = cos %a
    %y = cos %a           =>     %1 = if %x == 0: cos(%x) / 2 + cos(-%x) / 2 - %0, else: 0
                                 %y = with_slope %0, %0 + %1

A norm has more than two sides, and the result of `abs` may leave its formula before anything bends it. Those become
the root of a sum of squares, whose second derivative is NaN in the directions that move it off zero.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce

from enzpy.compiler.analysis.formulas import LINEAR, PRODUCTS, Formulas
from enzpy.compiler.analysis.surfaces import TWO_SIDED, Surface, surface_of
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_BRANCH
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter

_LENGTHS = (ops.ABS, ops.NORM, ops.HYPOT)
_LONGEST_FORMULA = 48  # statements


def keep_curvature(function: Function, contexts: Sequence[Context]) -> Function:
    kinked = (c for c in contexts if c.settings.level and not c.body.ops.isdisjoint((*TWO_SIDED, *_LENGTHS)))
    averager = _Averager()
    for context in kinked:
        formulas = context.formulas
        bent_later = _bent_later(formulas)
        averager.rooted.update(s for s in formulas.stmts if s.op in (ops.NORM, ops.HYPOT) and s.result in bent_later)
        blocks = (block for stmt in formulas.all if not _is_pure(stmt) for block in stmt.blocks)
        for block in (context.body, *blocks):
            _Search(context, block).report(averager, bent_later)
    return averager.run(function) if averager.rooted or averager.exits else function


def _bent_later(formulas: Formulas) -> set[Value]:
    """The values that a nonlinear function is taken of."""
    kinked = formulas.after(formulas.results(lambda stmt: stmt.op in _LENGTHS))
    operands = (x for stmt in formulas.stmts for x in _bent_operands(stmt, kinked))
    return formulas.before([*operands, *formulas.opaque_operands(kinked)])


def _bent_operands(stmt: Stmt, derived: set[Value]) -> Iterable[Value]:
    if stmt.op in PRODUCTS:
        return stmt.args if derived.issuperset(stmt.args) else ()
    return stmt.args[1:] if stmt.op is ops.DIV else () if stmt.op in (*LINEAR, ops.ABS) else stmt.args


def _is_pure(stmt: Stmt) -> bool:
    return all(op.pure or op is ops.IF for op in stmt.ops)


def side_of(b: Builder, kink: Stmt, args: Sequence[Value], above: bool) -> Value:
    """The kink's value on these operands, by the formula that holds just above its surface, or just below."""
    positive = surface_of(kink.args)[1] == above
    if kink.op is ops.ABS:
        return args[0] if positive else b.emit(ops.NEG, args[0])
    return args[positive != (kink.op in ops.MAXIMA)]


class _Search:
    """Follows the kinks of one block through its pure statements."""

    def __init__(self, context: Context, block: Block) -> None:
        self.block, self.active = block, context.active
        self.formula: dict[Value, tuple[Stmt, ...]] = {}  # what computes the value from the kinks, in order
        self.straight: dict[Value, set[Stmt]] = defaultdict(set)  # the kinks that the value is linear in
        self.bent: dict[Value, set[Stmt]] = defaultdict(set)
        self.leaving = set(block.results)
        for stmt in block.stmts:
            uses_floats = stmt.op is ops.FUNCTION or any(x.type.is_float for x in stmt.results or stmt.free)
            if not (_is_pure(stmt) and self.follow(stmt)) and uses_floats:
                self.leaving.update(stmt.free)

    def follow(self, stmt: Stmt) -> bool:
        results = [x for x in stmt.results if x.type.is_float and x in self.active]
        used = [x for x in stmt.free if x in self.formula]
        kinks = {inner for inner in stmt.walk() if inner.op in TWO_SIDED and inner.result in self.active}
        steps = {step: None for x in used for step in self.formula[x]}
        if not results or not (used or kinks):
            return True
        if sum(1 for step in (*steps, stmt) for _ in step.walk()) > _LONGEST_FORMULA:
            self.straight[results[0]] |= kinks
            self.leaving.add(results[0])
            return False
        for inner in (inner for inner in stmt.walk() if inner.results):
            self.pass_on(inner)
        for result in results:
            self.formula[result] = (*sorted(steps, key=lambda step: step.results[0].serial), stmt)
        return True

    def pass_on(self, stmt: Stmt) -> None:
        straight, bent = self.straight, self.bent
        if stmt.op is ops.IF:
            for arm in stmt.blocks:
                for inner in arm.stmts:
                    self.pass_on(inner)
                for result, x in zip(stmt.results, arm.results, strict=True):
                    straight[result] |= straight[x]
                    bent[result] |= bent[x]
        elif stmt.result.type.is_float and stmt.result in self.active:
            through = [straight[x] | bent[x] for x in stmt.args]
            if stmt.op in PRODUCTS:
                shared = {surface_of(kink.args)[0] for kink in through[0]} & {
                    surface_of(kink.args)[0] for kink in through[1]
                }
                bends = {kink for kink in through[0] | through[1] if surface_of(kink.args)[0] in shared}
            else:
                bends = set().union(*(straight[x] for x in _bent_operands(stmt, set())))
            bent[stmt.result] = bends.union(*(bent[x] for x in stmt.args))
            straight[stmt.result] = set().union(*(straight[x] for x in stmt.args)) - bent[stmt.result]
            straight[stmt.result] |= {stmt} if stmt.op in TWO_SIDED else set()

    def report(self, averager: _Averager, bent_later: set[Value]) -> None:
        for value in self.leaving:
            outer = [kink for kink in self.bent[value] if kink in self.formula.get(value, ())]
            if outer:
                averager.exits[value] = (self.formula[value], sorted(outer, key=lambda kink: kink.result.serial))
            lost = self.bent[value].difference(outer) | (self.straight[value] if value in bent_later else set())
            averager.rooted.update(kink for kink in lost if kink.op is ops.ABS)


class _OneSide(Rewriter):
    """Copies a formula as it is just above a surface, or just below."""

    def __init__(self, outer: _Averager, surface: Surface | None, above: bool) -> None:
        super().__init__(outer.b)
        self.outer, self.surface, self.above = outer, surface, above

    def value_of(self, formula: Sequence[Stmt], wanted: Value) -> Value:
        for stmt in formula:
            self.env.update((x, self.outer[x]) for x in stmt.free if x not in self.env)
            self.statement(stmt)
        return self[wanted]

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op not in TWO_SIDED or surface_of(stmt.args)[0] != self.surface:
            return self.outer.with_root(self, stmt, super().copy(stmt))
        return (side_of(self.b, stmt, self.values(stmt.args), self.above),)


class _Averager(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.rooted: set[Stmt] = set()
        self.exits: dict[Value, tuple[Sequence[Stmt], Sequence[Stmt]]] = {}  # each one's formula, and its kinks

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        results = self.with_root(self, stmt, super().copy(stmt))
        return [self.averaged(x, y) if x in self.exits else y for x, y in zip(stmt.results, results, strict=True)]

    def with_root(self, copier: Rewriter, stmt: Stmt, results: Sequence[Value]) -> Sequence[Value]:
        if stmt not in self.rooted:
            return results
        b, args = self.b, copier.values(stmt.args)
        if stmt.op is ops.NORM:
            return (b.emit(ops.SQRT, *args),)
        root = b.emit(ops.SQRT, reduce(b.add, (b.mul(x, x) for x in args)))
        return (b.select(b.eq(results[0], 0.0), root, results[0]),)

    def averaged(self, old: Value, new: Value) -> Value:
        b, (formula, kinks), total = self.b, self.exits[old], new
        if any(x in self.exits for stmt in formula[:-1] for x in stmt.results):  # which must not be averaged twice
            total = _OneSide(self, None, True).value_of(formula, old)
        for surface, kink in {surface_of(kink.args)[0]: kink for kink in kinks}.items():

            def correction(surface: Surface = surface) -> list[Value]:
                above, below = (_OneSide(self, surface, side).value_of(formula, old) for side in (True, False))
                return [b.sub(b.mul(b.add(above, below), 0.5), _OneSide(self, None, True).value_of(formula, old))]

            first, second = (*self.values(kink.args), zero(kink.result.type))[:2]
            total = b.add(total, *b.branch(b.eq(first, second), correction, lambda: [zero(new.type)], COLD_BRANCH))
        return b.emit(ops.WITH_SLOPE, b.emit(ops.STOP, new), total)
