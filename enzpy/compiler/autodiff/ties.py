"""Tie-breaking: settles the ties of `abs`, `min` and `max` that the program has already decided, so none is split.

A branch on the same condition takes one side of the kink, as in `where(z >= 0, 1, exp(z)) / (1 + exp(-abs(z)))`.
The kink must take that side too, or the slope would be neither side's:

    %c = le 0.0, %z              %0 = abs %z
    %a = abs %z           =>     %a = with_slope %0, (select %c, %z, -%z)

`sign` takes neither side, so its product with a kinked factor gets the mean of the two. And inside another derivative,
a clamp that cannot bind is dropped, the square of a root has the slope of the radicand, and a running extreme keeps its
winner wherever it is computed again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce

from enzpy.compiler.analysis.formulas import Formulas, is_square
from enzpy.compiler.analysis.radicands import Radicands
from enzpy.compiler.analysis.surfaces import TWO_SIDED, Surface, surface_of
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.autodiff.kinks import side_of
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_BRANCH
from enzpy.compiler.ir.nodes import Function, Stmt, Value, const, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter

_LONGEST_FACTOR = 12  # statements deep


def settle_ties(function: Function, contexts: Sequence[Context]) -> Function:
    settler = _Settler()
    for context in (context for context in contexts if not context.body.ops.isdisjoint((*TWO_SIDED, ops.SQRT))):
        formulas = context.formulas
        kinks = [stmt for stmt in formulas.stmts if stmt.op in TWO_SIDED]
        deciders = _deciders(formulas) if kinks else {}
        for kink in kinks:
            tests = deciders.get(surface_of(kink.args)[0], ())
            sides = set(map(_side_of_a_tie, tests))
            if sides in ({True}, {False}):
                settler.sided[kink] = True in sides
            elif kink.op is ops.ABS and sides == {kink.args[0]}:
                settler.sign_bits.update((kink, *tests))
        for stmt in (stmt for stmt in formulas.stmts if stmt.op is ops.MUL and kinks):
            for x in filter(None, map(_signed_by, stmt.args)):
                surface = surface_of([x])[0]
                kinked = any(_kinked(arg, surface, _LONGEST_FACTOR) for arg in stmt.args if not _signed_by(arg))
                if kinked and all(test.op is not ops.EQ for test in deciders.get(surface, ())):
                    settler.signed[stmt] = x
        if context.settings.level:
            radicands = Radicands(formulas)
            settler.squared.update(s for s in formulas.stmts if is_square(s) and s.args[0].made_by(ops.SQRT))
            settler.running.update(kink for kink in kinks if kink.result in context.running_extremes)
            settler.loose.update((kink, x) for kink in kinks for x in _never_clamped(kink, radicands))
    found = any((settler.sided, settler.sign_bits, settler.signed, settler.running, settler.loose, settler.squared))
    return settler.run(function) if found else function


def _deciders(formulas: Formulas) -> dict[Surface, list[Stmt]]:
    """What chooses a side of each surface. A test for equality, which the slope of a kink has too, chooses a third."""
    found = defaultdict(list)
    for stmt in formulas.all:
        chooses = stmt.op in (ops.SELECT, ops.IF, ops.CAST) and any(x.type.is_float for x in stmt.results)
        test = stmt.args[0].made_by(ops.LT, ops.LE) if chooses else None
        if stmt.op is ops.EQ or (stmt.op is ops.COPYSIGN and stmt.args[1] in formulas.active):
            test = stmt
        if test and test.args[0].type.is_float:
            found[surface_of(test.args[test.op is ops.COPYSIGN :])[0]].append(test)
    return found


def _side_of_a_tie(test: Stmt) -> bool | Value | None:
    """Whether the test counts a tie as above its surface. For `copysign`, the zero whose sign bit says so."""
    if test.op is ops.COPYSIGN:
        return test.args[1]
    return None if test.op is ops.EQ else surface_of(test.args)[1] == (test.op is ops.LT)


def _is_sign(stmt: Stmt) -> bool:
    if stmt.op is not ops.SELECT or literal(stmt.args[1]) != 1:
        return False
    above, rest = stmt.args[0].made_by(ops.LT), stmt.args[2].made_by(ops.SELECT)
    if not (above and rest and literal(above.args[0]) == 0 and literal(rest.args[1]) == -1):
        return False
    below = rest.args[0].made_by(ops.LT)
    return below is not None and below.args[0] is above.args[1] and literal(below.args[1]) == 0


def _signed_by(factor: Value, depth: int = 3) -> Value | None:
    """The value whose sign this is a multiple of."""
    stmt = factor.made_by(ops.SELECT, ops.MUL, ops.NEG)
    if stmt is None or not depth:
        return None
    if stmt.op is ops.SELECT:
        return stmt.args[0].source.args[1] if stmt.args[0].source and _is_sign(stmt) else None
    signs = [x for arg in stmt.args if (x := _signed_by(arg, depth - 1))]
    return signs[0] if len(signs) == 1 else None


def _kinked(value: Value, surface: Surface, depth: int) -> bool:
    """Whether pure ops compute it from a kink on the surface."""
    level = {value}
    for _ in range(depth):
        stmts = [x.source for x in level if x.type.is_float and x.source and x.source.op.pure]
        if any(stmt.op in TWO_SIDED and surface_of(stmt.args)[0] == surface for stmt in stmts):
            return True
        level = {arg for stmt in stmts for arg in stmt.args}
    return False


def _never_clamped(kink: Stmt, radicands: Radicands) -> Iterator[Value]:
    """The operand that is the result by its form, as in `maximum(x * x, 0)` or `minimum(cos(x), 1)`."""
    first, second = (*kink.args, zero(kink.result.type))[:2]
    for x, bound in ((first, second), (second, first))[: 1 + (kink.op in (ops.MIN, ops.MAX))]:  # a NaN must pass too
        limit = literal(bound) if kink.op not in ops.MINIMA or literal(bound) is None else -literal(bound)
        if limit == 0 and kink.op not in ops.MINIMA:
            if radicands.is_positive(x, False) or radicands.is_sum_of_squares(x, exactly=True):
                yield x
        elif limit == -1 and x.made_by(ops.SIN, ops.COS):
            yield x


class _Settler(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.sided: dict[Stmt, bool] = {}  # each kink, and whether it counts a tie as above its surface
        self.sign_bits: set[Stmt] = set()  # the `abs` and the `copysign` that go by the sign of one zero
        self.signed: dict[Stmt, Value] = {}  # each product, and the value whose sign is a factor
        self.running: set[Stmt] = set()
        self.squared: set[Stmt] = set()
        self.loose: dict[Stmt, Value] = {}  # each clamp, and the operand that always passes

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.loose:
            return (self[self.loose[stmt]],)
        b, results, args = self.b, super().copy(stmt), self.values(stmt.args)
        if stmt in self.running:
            slope = b.select(b.lt(*args[:: 1 if stmt.op in ops.MAXIMA else -1]), args[1], args[0])
        elif stmt in self.squared and (root := args[0].made_by(ops.SQRT)):
            slope = root.args[0]
        elif stmt in self.sided:
            first, second = (*args, zero(stmt.result.type))[:2]
            low, high = (second, first) if surface_of(stmt.args)[1] else (first, second)
            above = b.le(low, high) if self.sided[stmt] else b.lt(low, high)
            slope = b.select(above, side_of(b, stmt, args, True), side_of(b, stmt, args, False))
        elif stmt in self.sign_bits:
            slope = reduce(b.mul, (b.emit(ops.COPYSIGN, 1.0, b.emit(ops.STOP, x)) for x in args), args[0])
        elif stmt in self.signed:
            at_zero = b.eq(self[self.signed[stmt]], 0.0)
            (slope,) = b.branch(at_zero, lambda: [self.mean_of_sides(stmt)], lambda: results, COLD_BRANCH)
        else:
            return results
        return (b.emit(ops.WITH_SLOPE, b.emit(ops.STOP, results[0]), slope),)

    def mean_of_sides(self, product: Stmt) -> Value:
        b, x = self.b, self.signed[product]
        surface, rises = surface_of([x])

        def one_side(above: bool) -> Callable[[Value], Value]:
            @cache
            def value_of(value: Value) -> Value:
                stmt = value.source
                if stmt is None or not (_signed_by(value) is x or _kinked(value, surface, _LONGEST_FACTOR)):
                    return self[value]
                if _is_sign(stmt) and _signed_by(value) is x:
                    return const(value.type, 1 if above == rises else -1)
                args = list(map(value_of, stmt.args))
                if stmt.op in TWO_SIDED and surface_of(stmt.args)[0] == surface:
                    return side_of(b, stmt, args, above)
                return b.emit(stmt.op, *args, type_=value.type)

            return value_of

        above, below = (b.mul(*map(one_side(side), product.args)) for side in (True, False))
        return b.mul(b.add(above, below), 0.5)
