"""Symbolic range analysis: what can be said ahead of a nest about the integers inside it.

for i in range(n):          `Ranges`         `i + k` lies from `k` to `n + k - 1`
  a = min(i + k, last)      `Clamps`         it never acts if `n + k - 1 <= last`
  check i + k < m           `Ends`           it fails just if it does at 0 or `n - 1`
  if i < p: check i < q     `Preconditions`  it cannot fail if `p <= q` or `n <= q`
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.facts import Facts, Stretch
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Block, Op, Stmt, Value, const
from enzpy.compiler.ir.polynomials import Polynomial, expanded
from enzpy.compiler.ir.types import INT, INT_MAX, INT_MIN

Get = Callable[[Value], Value]  # gives a value from outside the nest in the code that is being built

_INTERVAL_TESTS = (ops.LT, ops.LE, ops.IN_BOUNDS, ops.ADD_FITS, ops.SUB_FITS)
_MOST_STEPS = 40
_MODEST = 2**48  # sums of a few multiples of such numbers do not overflow


class Interval(NamedTuple):
    low: Polynomial
    high: Polynomial  # included
    valid: Value = TRUE  # the condition under which these are bounds


class UnboundedError(Exception):
    pass


class Ranges:
    """`fixed` says which atoms bounds may hold, and `get` gives those in the code that `b` builds."""

    def __init__(self, b: Builder, fixed: Callable[[Value], bool], get: Get) -> None:
        self.b, self.fixed, self.get = b, fixed, get

    def of(self, index: Polynomial, counts: Mapping[Value, Value]) -> Interval:
        """Wherever it is used as an index, inside the loops that have these counters and counts."""
        atom = next((x for x in reversed(index.atoms) if not self.fixed(x)), None)
        if atom is None:
            return Interval(index, index)
        factor, rest = index.split(atom)
        if atom in factor.atoms:
            raise UnboundedError
        ends = self._of_atom(atom, counts)
        # The sign of the factor says which end gives the least. If unknown, it is likelier to be positive.
        signs = self.of(factor, counts)
        falls = self.nonnegative(signs.low) is not TRUE and self.nonnegative(-signs.high) is TRUE
        least, most = (ends.high, ends.low) if falls else (ends.low, ends.high)
        low, high = self.of(rest + factor * least, counts), self.of(rest + factor * most, counts)
        valid = [ends.valid, signs.valid, TRUE if falls else self.nonnegative(signs.low), low.valid, high.valid]
        return Interval(low.low, high.high, self.all(valid))

    def _of_atom(self, atom: Value, counts: Mapping[Value, Value]) -> Interval:
        """In terms of fixed atoms and older ones."""
        if atom in counts:
            return Interval(Polynomial(), expanded(counts[atom]) - 1)
        if stmt := atom.made_by(ops.WRAP_INDEX):
            index, length = stmt.args
            may_end_a_slice = atom.high <= length.low <= index.high  # its clamp has then folded away
            return Interval(Polynomial(), expanded(length) - (0 if may_end_a_slice else 1))
        if stmt := atom.made_by(ops.MOD, ops.UNSIGNED_MOD):
            period = self.of(expanded(stmt.args[1]), counts)
            return Interval(Polynomial(), period.high - 1, self.b.and_(period.valid, self.nonnegative(period.low - 1)))
        if stmt := atom.made_by(ops.FLOOR_DIV, ops.UNSIGNED_DIV):
            x, y = (self.of(expanded(arg), counts) for arg in stmt.args)
            valid = self.all([x.valid, y.valid, self.nonnegative(x.low), self.nonnegative(y.low - 1)])
            return Interval(Polynomial(), x.high, valid)
        if stmt := atom.made_by(ops.MIN, ops.MAX, ops.SELECT):
            x, y = (self._of_operand(arg, counts) for arg in stmt.args[-2:])
            lower, upper = (ops.MIN, ops.MAX) if stmt.op is ops.SELECT else (stmt.op, stmt.op)
            valid = self.b.and_(x.valid, y.valid)
            return Interval(self.extreme(lower, x.low, y.low), self.extreme(upper, x.high, y.high), valid)
        if atom.low == INT_MIN or atom.high == INT_MAX:
            raise UnboundedError
        return Interval(Polynomial.of(atom.low), Polynomial.of(atom.high))

    def _of_operand(self, value: Value, counts: Mapping[Value, Value]) -> Interval:
        """The end of a slice is wrapped before it is clamped, and so, unlike an index, may lie outside its axis."""
        wrap = None if self.fixed(value) else value.made_by(ops.WRAP_INDEX)
        bounds = self.of(expanded(wrap.args[0] if wrap else value), counts)
        return bounds._replace(valid=self.b.and_(bounds.valid, self.nonnegative(bounds.low))) if wrap else bounds

    # Code.

    def value(self, x: Polynomial) -> Value:
        total: Value = ZERO
        for monomial, coefficient in x.terms.items():
            factors = [const(INT, coefficient), *map(self.get, monomial)]
            total = self.b.emit(ops.WRAPPING_ADD, total, reduce(partial(self.b.emit, ops.WRAPPING_MUL), factors))
        return total

    def extreme(self, op: Op, x: Polynomial, y: Polynomial) -> Polynomial:
        for small, large in ((x, y), (y, x)):
            if self.nonnegative(large - small) is TRUE:
                return small if op is ops.MIN else large
        return Polynomial.of(self.b.emit(op, self.value(x), self.value(y)))

    def nonnegative(self, x: Polynomial) -> Value:
        for sign, answer in ((x, TRUE), (-x - 1, FALSE)):
            if self._least(sign) >= 0:
                return answer
        return self.b.le(0, self.value(x))

    def _least(self, x: Polynomial) -> int:
        """A lower bound if that is plainly nonnegative, and otherwise some negative number."""
        least = 0
        for monomial, coefficient in x.terms.items():
            if monomial and (coefficient < 0 or not all(self.b.le(0, self.get(atom)) is TRUE for atom in monomial)):
                return -1
            least += 0 if monomial else coefficient
        return least

    def all(self, conditions: Iterable[Value]) -> Value:
        return reduce(self.b.and_, [TRUE, *conditions])

    def any(self, conditions: Iterable[Value]) -> Value:
        """It asks for no more once one is known to hold."""
        result: Value = FALSE
        for condition in conditions:
            if (result := self.b.or_(result, condition)) is TRUE:
                break
        return result


class Clamps:
    """The minima that hold the counters of a nest to a fixed limit. No count depends on another loop of it."""

    def __init__(self, nest: Sequence[Stmt], under_branches: bool = False) -> None:
        self._counts, self._inside = {loop.body.params[0]: loop.args[0] for loop in nest}, defined_inside(nest[0])
        self.positions: dict[Stmt, Value] = {}  # what each gives when it does not act
        self.limits: dict[Stmt, Value] = {}
        self._forms: dict[Value, Linear] = {}  # of their results, when none acts
        stmts = nest[0].walk() if under_branches else (stmt for loop in nest for stmt in loop.body.stmts)
        for stmt in (stmt for stmt in stmts if stmt.op is ops.MIN and stmt.result.type is INT):
            for position, limit in (stmt.args, stmt.args[::-1]):
                form = self._forms.get(position) or linear(position)
                moving = self._inside.intersection(form.terms)
                if limit not in self._inside and moving and moving <= self._counts.keys():
                    self.positions[stmt], self.limits[stmt], self._forms[stmt.result] = position, limit, form

    def never_act(self, b: Builder, get: Get) -> Value:
        """The test, built ahead of the nest."""
        ranges = Ranges(b, lambda value: value not in self._inside, get)

        def test(clamp: Stmt) -> Value:
            form = self._forms[clamp.result]
            index = sum((Polynomial.of(atom) * c for atom, c in form.terms.items()), Polynomial.of(form.constant))
            return b.le(ranges.value(ranges.of(index, self._counts).high), get(self.limits[clamp]))

        return ranges.all(map(test, self.limits))


class Ends:
    """Finds the conditions that hold throughout a loop if, and only if, they hold in its first and last iterations."""

    def __init__(self, body: Block) -> None:
        self.counter, self.inside = body.params[0], set(body.defined())

    def _affine(self, value: Value) -> bool:
        if value not in self.inside:
            return True
        return value.type is INT and all(map(self._affine_atom, linear(value).terms))

    def _affine_atom(self, atom: Value) -> bool:
        if atom is self.counter or atom not in self.inside:
            return True
        product = atom.made_by(ops.MUL)
        return product is not None and self._scales(product)

    def _scales(self, product: Stmt) -> bool:
        return all(map(self._affine, product.args)) and not self.inside.issuperset(product.args)

    def convex(self, condition: Value) -> bool:
        """Whether the counters for which it holds form an interval."""
        if condition not in self.inside:
            return True
        if (stmt := condition.source) is None:
            return False
        if stmt.op is ops.AND or (stmt.op is ops.OR and not self.inside.issuperset(stmt.args)):
            return all(map(self.convex, stmt.args))
        if stmt.op is ops.MUL_FITS:
            return self._scales(stmt)
        return stmt.op in _INTERVAL_TESTS and stmt.args[0].type is INT and all(map(self._affine, stmt.args))

    def computable(self, value: Value) -> bool:
        if value is self.counter or value not in self.inside:
            return True
        return value.source is not None and all(map(self.computable, value.source.args))

    def at(self, b: Builder, counter: Value, value: Value) -> Value:
        """A computable value, in one iteration."""
        computed = b.again(value, lambda x: counter if x is self.counter else None if x in self.inside else x)
        assert computed is not None
        return computed


class Preconditions(Facts):
    """Tests ahead of a statement that imply conditions inside it, by the loops and branches around those."""

    def __init__(self, outer: Stmt, b: Builder, get: Get) -> None:
        super().__init__()
        self.b, self.get, self.inside = b, get, defined_inside(outer)
        self.known: list[tuple[Linear, Stretch]] = []
        self.budget = 0

    def assume_nonnegative(self, form: Linear, during: Stretch) -> None:  # type: ignore[override]
        super().assume_nonnegative(form, during)
        self.known.append((form, during))

    @contextmanager
    def _stretch(self) -> Iterator[Stretch]:
        stretch, before = Stretch(), len(self.known)
        yield stretch
        stretch.active = False
        del self.known[before:]

    def walk(self, stmt: Stmt) -> Iterator[Stmt]:
        """The statements in it. While each is given, what holds around it is assumed."""
        for k, block in enumerate(stmt.blocks):
            with self._stretch() as stretch:
                if stmt.op is ops.IF:
                    self.assume(stmt.args[0], k == 0, stretch)
                elif stmt.op in ops.LOOPS:
                    self.assume_nonnegative(linear(stmt.args[0]) - linear(block.params[0]) - 1, stretch)
                for nested in block.stmts:
                    self.budget = _MOST_STEPS
                    yield nested
                    yield from self.walk(nested)

    def enough_for(self, condition: Value) -> Value:
        """FALSE if it finds none."""
        stmt = condition.source
        if condition not in self.inside:
            return self.get(condition)
        if stmt is not None and stmt.op in (ops.AND, ops.OR):
            return self.b.emit(stmt.op, *map(self.enough_for, stmt.args))
        if stmt is None or stmt.op not in (ops.LT, ops.LE, ops.IN_BOUNDS) or stmt.args[0].type is not INT:
            return FALSE
        x, limit = map(linear, stmt.args)
        below = self._not_negative(limit - x - (stmt.op is not ops.LE))
        return self.b.and_(below, self._not_negative(limit + x)) if stmt.op is ops.IN_BOUNDS else below

    def _newest(self, form: Linear) -> Value | None:
        return max(self.inside.intersection(form.terms), key=lambda atom: atom.serial, default=None)

    def _not_negative(self, goal: Linear) -> Value:
        atom, self.budget = self._newest(goal), self.budget - 1
        if self.nonnegative(goal):
            return TRUE
        if atom is None:
            return self._ahead(goal)
        if self.budget < 0:
            return FALSE
        coefficient, rest = goal.terms[atom], goal.without(atom)
        facts = [form for form, _ in self.known if self._newest(form) is atom]
        facts += list(self._facts_about(atom)) if atom.source else []
        usable = {fact.key: fact for fact in facts if fact.coefficient(atom) * coefficient > 0}.values()
        goals = [(goal * abs(fact.coefficient(atom))).plus(fact, -abs(coefficient)) for fact in usable]
        if abs(bound := atom.low if coefficient > 0 else atom.high) <= 2**16:
            goals.append(rest + coefficient * bound)
        options = list(map(self._not_negative, goals))
        if choice := atom.made_by(ops.SELECT):
            options.append(self.b.and_(*(self._in_case(choice, truth, rest, coefficient) for truth in (True, False))))
        return reduce(self.b.or_, [FALSE, *options])

    def _in_case(self, choice: Stmt, truth: bool, rest: Linear, coefficient: int) -> Value:
        with self._stretch() as stretch:
            self.assume(choice.args[0], truth, stretch)
            return self._not_negative(rest.plus(linear(choice.args[2 - truth]), coefficient))

    def _ahead(self, goal: Linear) -> Value:
        b, total, modest = self.b, Linear({}, goal.constant), list[Value]()
        if abs(goal.constant) + sum(abs(c) * min(max(x.high, -x.low), _MODEST) for x, c in goal.terms.items()) >= 2**62:
            return FALSE
        for atom, coefficient in goal.terms.items():
            total = total.plus(linear(self.get(atom)), coefficient)
            modest += b.le(-_MODEST, self.get(atom)), b.le(self.get(atom), _MODEST)
        return reduce(b.and_, modest, b.le(0, b.evaluate(total)))
