"""Dependence test: proves that two accesses in a kernel can touch one element only from one thread, or one block.

Suppose that they do touch it. Then their subscripts are equal, and from equal subscripts follow equal values of what
they were computed from, as equal numbers have equal digits. If that reaches the thread's index, it is one thread:

    %i = add (mul %block, 256), %thread      # 0 <= %thread < 256
    accumulate %d[%i], %v                    # equal %i means equal %block and %thread
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.varying import Varying
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.facts import Facts, Stretch
from enzpy.compiler.ir.launches import WARP, is_phase
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import Block, Stmt, Value, literal

_REMAINDERS = (ops.MOD, ops.UNSIGNED_MOD, ops.WRAP_INDEX)
_QUOTIENTS = {ops.MOD: ops.FLOOR_DIV, ops.UNSIGNED_MOD: ops.UNSIGNED_DIV}


class _Inference(NamedTuple):
    """If each of the `given` atoms is equal in both accesses, so is the `form`."""

    given: tuple[Value, ...]
    form: Linear


class _Subscript(NamedTuple):
    form: Linear
    inferences: dict[Hashable, _Inference]


class Collisions:
    def __init__(self, launch: Stmt, aliases: Aliases) -> None:
        self.aliases, self.inside = aliases, defined_inside(launch)
        self.block, self.thread = launch.body.params[0], Value(launch.args[0].type, "t", 0, launch.launch.threads - 1)
        self.phase_of: dict[Stmt, Stmt] = {}
        self._written, self._facts = aliases.effects(launch).writes, Facts()
        self._canonical: dict[Value, Value] = {}  # one value stands for all that phases compute in the same way
        self._by_recipe: dict[Hashable, Value] = {}
        self._ingredients: dict[Value, list[Value]] = {}
        self._in_phases: set[Value] = {self.thread}
        self._within_warps = cache(lambda phase: Varying(phase, aliases, _varies_within_warp))
        self._branches: dict[Value, Stmt] = {}  # by their results
        self._subscripts: dict[Stmt, list[_Subscript]] = {}
        self._verdicts: dict[Hashable, bool] = {}
        self._scan_nested(launch, None)

    # Questions.

    def never_meet(self, first: Stmt, second: Stmt) -> bool:
        if not self.aliases.may_alias(first.args[0], second.args[0]):
            return True
        return any(self._kept_apart(a.form, b.form) for a, b in self._pairs(first, second, self._is_outside))

    def one_block(self, first: Stmt, second: Stmt) -> bool:
        made_here = self.aliases.roots(first.args[0]) <= self.inside
        return made_here or self._pins(self.block, first, second, self._is_outside)

    def one_thread(self, first: Stmt, second: Stmt) -> bool:
        """For two accesses by one block, at any times."""
        phases = self.phase_of.get(first), self.phase_of.get(second)
        if None in phases:
            return phases == (None, None) and first.op.writes and second.op.writes  # the first thread does those
        return self._pins(self.thread, first, second, self._is_fixed_in_block)

    def one_thread_of_phase(self, first: Stmt, second: Stmt) -> bool:
        """For two accesses in one run of one phase."""
        return self._pins(self.thread, first, second, self._is_fixed_in_phase)

    def collide(self, first: Stmt, second: Stmt) -> bool:
        """Whether two threads may make these accesses to one element, with no barrier between them."""
        if self.never_meet(first, second):
            return False
        phase = self.phase_of.get(first)
        at_once = phase is not None and phase is self.phase_of.get(second)
        return not self.one_block(first, second) or (at_once and not self.one_thread_of_phase(first, second))

    def is_likely_uniform(self, access: Stmt) -> bool:
        """Whether the threads of a warp tend to name the same element."""
        phase = self.phase_of.get(access)
        return phase is None or not self._within_warps(phase).varies(access.access.args)

    def _is_outside(self, value: Value) -> bool:
        return value not in self.inside and value is not self.thread

    def _is_fixed_in_block(self, value: Value) -> bool:
        return self._is_outside(value) or value is self.block or value in self.aliases.makers

    def _is_fixed_in_phase(self, value: Value) -> bool:
        return value not in self._in_phases

    # Gathering.

    def _scan_nested(self, stmt: Stmt, phase: Stmt | None) -> None:
        for k, block in enumerate(stmt.blocks):
            stretch = Stretch()
            if stmt.op is ops.IF:
                self._facts.assume(stmt.args[0], k == 0, stretch)
            elif stmt.op in ops.LOOPS:
                self._facts.assume_nonnegative(linear(stmt.args[0]) - linear(block.params[0]) - 1, stretch)
            if is_phase(stmt):
                self._canonical[block.params[0]] = self.thread
            self._scan(block, phase, stretch)
            stretch.active = False

    def _scan(self, block: Block, phase: Stmt | None, stretch: Stretch) -> None:
        self._in_phases.update(block.defined() if phase else ())
        for stmt in block.stmts:
            if phase:
                self.phase_of[stmt] = phase
            if stmt.op is ops.CHECK:
                self._facts.assume(stmt.args[0], True, stretch)
            elif stmt.op.data_operands is not None:
                self._subscripts[stmt] = [self._subscript(linear(self._as_taken(i))) for i in stmt.access.subscripts]
            elif stmt.op is ops.IF:
                self._branches.update(dict.fromkeys(stmt.results, stmt))
            constant = stmt.op is ops.LOAD and self._written.isdisjoint(self.aliases.roots(stmt.args[0]))
            if (stmt.op.pure or constant) and linear(stmt.result).terms.keys() == {stmt.result}:
                self._name(stmt)
            self._scan_nested(stmt, stmt if is_phase(stmt) else phase)

    def _as_taken(self, value: Value) -> Value:
        """What an earlier branch gave, where its condition is known. The adjoint gets its subscripts in that way."""
        branch = self._branches.get(value)
        if branch is None or (truth := self._facts.truth(branch.args[0])) is None:
            return value
        return self._as_taken(branch.blocks[not truth].results[branch.results.index(value)])

    def _name(self, stmt: Stmt) -> None:
        forms = [self._form(linear(arg)) if arg.serial or arg.type is self.block.type else arg for arg in stmt.args]
        recipe = (stmt.op, *(form.key if isinstance(form, Linear) else form for form in forms))
        self._canonical[stmt.result] = atom = self._by_recipe.setdefault(recipe, stmt.result)
        self._ingredients[atom] = [x for form in forms if isinstance(form, Linear) for x in form.terms]

    def _form(self, form: Linear) -> Linear:
        total = Linear({}, form.constant)
        for atom, coefficient in form.terms.items():
            total = total.plus(Linear({self._canonical.get(atom, atom): coefficient}))
        return total

    def _subscript(self, form: Linear) -> _Subscript:
        found = (self._inference(given, part) for given, part in self._implied((), form))
        return _Subscript(self._form(form), {(i.given, frozenset(i.form.terms.items())): i for i in found})

    def _inference(self, given: Sequence[Value], form: Linear) -> _Inference:
        return _Inference(tuple(self._canonical.get(atom, atom) for atom in given), self._form(form))

    def _implied(self, given: tuple[Value, ...], form: Linear) -> Iterator[tuple[tuple[Value, ...], Linear]]:
        """What follows from equal values of the form, by what is known where the access is."""
        yield given, form
        for atom, coefficient in form.terms.items():
            stmt = atom.source
            if stmt and stmt.op is ops.SELECT and atom in self.inside and self._goes_round(*stmt.args):
                yield from self._implied((atom,), linear(stmt.args[2]))
            if stmt is None or atom not in self.inside or len(stmt.args) != 2:
                continue
            for digit, radix in (stmt.args, stmt.args[::-1]) if stmt.op is ops.MUL and coefficient == 1 else ():
                if radix not in self.inside and self._is_digit(rest := form.without(atom), radix):
                    yield from self._implied(given, linear(digit))
                    yield from self._implied(given, rest)
            if stmt.op is ops.WRAP_INDEX and self._is_nonnegative_choice(stmt.args[0]):
                yield from self._implied((atom,), linear(stmt.args[0]))
            if stmt.op in _REMAINDERS and stmt.args[1] not in self.inside:
                whole = linear(stmt.args[0])
                moving = Linear({x: c for x, c in whole.terms.items() if self._is_position(x)})
                if self._is_digit(moving, stmt.args[1]):
                    yield from self._implied((atom, *(whole - moving).terms), moving)
            if stmt.op in _QUOTIENTS and stmt.args[1] not in self.inside and stmt.args[1].high > 0:
                recipe = (_QUOTIENTS[stmt.op], *(self._form(linear(arg)).key for arg in stmt.args))
                if quotient := self._by_recipe.get(recipe):
                    yield from self._implied((atom, quotient), linear(stmt.args[0]))

    def _goes_round(self, condition: Value, edge: Value, index: Value) -> bool:
        """Whether `edge if condition else index` only moves one value of the index, to one that it never has."""
        test, holds = condition.made_by(ops.LT, ops.LE), self._facts.nonnegative
        if test is None or test.args[0].type is not index.type or edge in self.inside:
            return False
        excess, gap = linear(test.args[1]) - linear(test.args[0]) - int(test.op is ops.LT), linear(index) - linear(edge)
        follows = any(self.inside.isdisjoint(excess.plus(linear(index), sign).terms) for sign in (1, -1))
        return follows and holds(-excess) and (holds(gap - 1) or holds(-gap - 1))

    def _is_nonnegative_choice(self, value: Value) -> bool:
        def holds(choice: Stmt, truth: bool) -> bool:
            self._facts.assume(choice.args[0], truth, stretch := Stretch())
            proved, stretch.active = self._facts.nonnegative(linear(choice.args[2 - truth])), False
            return proved

        choice = value.made_by(ops.SELECT)
        return choice is not None and holds(choice, True) and holds(choice, False)

    def _is_digit(self, form: Linear, radix: Value) -> bool:
        """Whether its values lie fewer than `radix` apart."""
        holds = self._facts.nonnegative
        return any(holds(x) and holds(linear(radix) - x - 1) for x in (form, form - form.constant))

    def _is_position(self, atom: Value) -> bool:
        """Whether it is computed from the index of the thread or the block."""
        atom = self._canonical.get(atom, atom)
        return atom in (self.thread, self.block) or any(map(self._is_position, self._ingredients.get(atom, ())))

    # Reasoning.

    def _pairs(self, first: Stmt, second: Stmt, fixed: Callable[[Value], bool]) -> list[tuple[_Subscript, _Subscript]]:
        if first not in self._subscripts or second not in self._subscripts:
            return []
        a, b = first.access, second.access
        if (a.pointer, a.strides) != (b.pointer, b.strides) or not all(map(fixed, (a.pointer, *a.strides))):
            return []
        return list(zip(self._subscripts[first], self._subscripts[second], strict=True))

    def _kept_apart(self, a: Linear, b: Linear) -> bool:
        gap, step = (a - b).number, math.gcd(*(c for atom, c in a.terms.items() if not self._is_outside(atom)))
        return a.high < b.low or b.high < a.low or bool(gap and (not step or gap % step))

    def _pins(self, index: Value, first: Stmt, second: Stmt, fixed: Callable[[Value], bool]) -> bool:
        if index.high == 0:
            return True
        equal = [(a, b) for a, b in self._pairs(first, second, fixed) if a.form.key == b.form.key]
        inferences = {key: i for a, b in equal for key, i in a.inferences.items() if key in b.inferences}
        question = (index, fixed, frozenset(inferences))
        if question not in self._verdicts:
            self._verdicts[question] = index in self._closure(list(inferences.values()), fixed)
        return self._verdicts[question]

    def _closure(self, inferences: Sequence[_Inference], fixed: Callable[[Value], bool]) -> set[Value]:
        known, size = set[Value](), -1

        def is_known(atom: Value) -> bool:
            ingredients = self._ingredients.get(atom)
            return atom in known or fixed(atom) or (ingredients is not None and all(map(is_known, ingredients)))

        while size != (size := len(known)):
            for given, form in inferences:
                if all(map(is_known, given)):
                    known.update(_separable({x: c for x, c in form.terms.items() if not is_known(x)}))
        return known


def _varies_within_warp(stmt: Stmt, _: bool) -> bool | None:
    """A guess, that rows are long."""
    return False if stmt.op is ops.UNSIGNED_DIV and (literal(stmt.args[1]) or WARP) % WARP == 0 else None


def _separable(terms: dict[Value, int]) -> Iterator[Value]:
    """The atoms whose changes the other terms cannot make up for."""
    for atom, coefficient in terms.items():
        others = {x: c for x, c in terms.items() if x is not atom}
        leading = abs(coefficient) > sum(abs(c) * (x.high - x.low) for x, c in others.items())
        if leading or math.gcd(*others.values()) > abs(coefficient) * (atom.high - atom.low):
            yield atom
