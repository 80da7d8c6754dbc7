"""What is known of the integers at one point of a program, and a small prover of inequalities from it."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Protocol

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import Op, Value, literal
from enzpy.compiler.ir.types import INT

_STEPS = 40  # a proof that takes more is given up, which costs a check and nothing else


class Lifetime(Protocol):
    """The stretch of code in which a fact holds."""

    active: bool


class Stretch:
    """A lifetime that is no scope of a builder's. It lasts until it is ended."""

    active = True


class Facts:
    def __init__(self) -> None:
        # Each `>= 0`, under its newest atom. It is listed once, however many loops have assumed it.
        self._inequalities: dict[Value, dict[Hashable, tuple[Linear, list[Lifetime]]]] = {}
        self._conditions: dict[Value, list[tuple[bool, Lifetime]]] = {}
        self._steps = 0

    def assume_nonnegative(self, form: Linear, during: Lifetime) -> None:
        if form.terms and form.low < 0:
            known, key = self._inequalities.setdefault(form.newest, {}), form.key
            known[key] = known.pop(key, (form, []))
            known[key][1].append(during)
            # From `0 <= j < n` it follows that `n` is positive, which a proof about `n` alone would not find.
            if len(form.terms) > 1 and form.coefficient(form.newest) < 0 <= form.newest.low:
                rest = form.without(form.newest) + form.coefficient(form.newest) * form.newest.low
                self.assume_nonnegative(rest, during)

    def assume(self, condition: Value, truth: bool, during: Lifetime) -> None:
        self._conditions.setdefault(condition, []).append((truth, during))
        if (stmt := condition.source) is None:
            return
        if stmt.op is ops.NOT:
            self.assume(stmt.args[0], not truth, during)
        elif stmt.op is (ops.AND if truth else ops.OR):
            for part in stmt.args:
                self.assume(part, truth, during)
        elif stmt.op.predicate and stmt.args[0].type is INT:
            for form in _implied(stmt.op, linear(stmt.args[0]), linear(stmt.args[-1]), truth):
                self.assume_nonnegative(form, during)

    def truth(self, condition: Value) -> bool | None:
        for truth, during in reversed(self._conditions.get(condition, ())):
            if during.active:
                return truth
        return None

    def nonnegative(self, form: Linear) -> bool:
        self._steps = _STEPS
        return self._prove(form)

    def at_most(self, small: Value, large: Value) -> bool:
        return self.nonnegative(linear(large) - linear(small))

    def _prove(self, goal: Linear) -> bool:
        """Eliminate the atoms from the newest to the oldest, each by a bound in terms of older ones."""
        if goal.low >= 0:
            return True
        self._steps -= 1
        if goal.high < 0 or self._steps < 0:
            return False
        atom = goal.newest
        coefficient = goal.terms[atom]
        for fact in self._facts_about(atom):
            factor = fact.coefficient(atom)
            if factor * coefficient > 0 and self._prove((goal * abs(factor)).plus(fact, -abs(coefficient))):
                return True
        if (stmt := atom.made_by(ops.MIN, ops.MAX, ops.SELECT)) and all(
            self._prove(goal.without(atom).plus(linear(case), coefficient)) for case in stmt.args[-2:]
        ):
            return True
        return self._prove(goal.without(atom) + coefficient * (atom.low if coefficient > 0 else atom.high))

    def _facts_about(self, atom: Value) -> Iterator[Linear]:
        for fact, lifetimes in reversed(self._inequalities.get(atom, {}).values()):
            if any(during.active for during in reversed(lifetimes)):
                yield fact
        if (stmt := atom.source) is None or len(stmt.args) != 2 or stmt.args[0].type is not INT:
            return
        result, (first, second) = linear(atom), map(linear, stmt.args)
        if stmt.op is ops.MAX:
            yield from (result - first, result - second)
        elif stmt.op is ops.MIN:
            yield from (first - result, second - result)
        elif stmt.op in (ops.MOD, ops.UNSIGNED_MOD) and self._prove(second - 1):
            yield from (result, second - result - 1)
        elif stmt.op in (ops.FLOOR_DIV, ops.UNSIGNED_DIV) and (divisor := literal(stmt.args[1]) or 0) > 0:
            if stmt.op is ops.FLOOR_DIV or self._prove(first):
                yield from (first - result * divisor, result * divisor + (divisor - 1) - first)
        elif stmt.op is ops.MUL and self._prove(first) and self._prove(second):
            yield result


def implied_by(condition: Value, truth: bool) -> list[Linear]:
    """The forms that are nonnegative where a condition has this truth."""
    if stmt := condition.made_by(ops.NOT):
        return implied_by(stmt.args[0], not truth)
    if stmt := condition.made_by(ops.AND if truth else ops.OR):
        return [form for part in stmt.args for form in implied_by(part, truth)]
    if (stmt := condition.source) and stmt.op.predicate and stmt.args[0].type is INT:
        return _implied(stmt.op, linear(stmt.args[0]), linear(stmt.args[-1]), truth)
    return []


def _implied(op: Op, a: Linear, b: Linear, truth: bool) -> list[Linear]:
    if op is ops.LT:
        return [b - a - 1 if truth else a - b]
    if op is ops.LE:
        return [b - a if truth else a - b - 1]
    if op is (ops.EQ if truth else ops.NE):
        return [a - b, b - a]
    if op in (ops.EQ, ops.NE):
        return [gap - 1 for gap in (a - b, b - a) if gap.low >= 0]
    if op is ops.IN_BOUNDS and truth:
        return [b - a - 1, a + b, b - 1]
    return []
