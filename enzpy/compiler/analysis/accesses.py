"""Dependence analysis: which elements a loop touches, and which pairs of touches may meet in different iterations.

A pair is cleared by Fourier-Motzkin elimination on its subscripts and on the loops and branches around it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic, Recursion
from enzpy.compiler.ir.facts import implied_by
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.matrices import MATMUL, MATRIX_OPS, operands_of
from enzpy.compiler.ir.nodes import Access, Block, Stmt, Value
from enzpy.compiler.ir.polynomials import Polynomial, expanded
from enzpy.compiler.ir.types import INT

_MOST_INEQUALITIES = 300  # an elimination that needs more is given up
_QUOTIENTS, _REMAINDERS = (ops.FLOOR_DIV, ops.UNSIGNED_DIV), (ops.MOD, ops.UNSIGNED_MOD)
_SMALL = 2**31  # bounds beyond this only say that an integer fits


class Touch(NamedTuple):
    """What one statement does to the elements of one array."""

    stmt: Stmt
    pointer: Value
    effect: str  # "read", "write", or a kind of update that gives the same in any order, such as "add"
    access: Access | None  # None if it may touch any element
    counts: Mapping[Value, Value]  # of the loops around it that are inside the one analysed, by their counters
    conditions: tuple[tuple[Value, bool], ...]  # of the branches around it


Pair = tuple[Touch, Touch]


class Accesses:
    def __init__(self, loop: Stmt, aliases: Aliases) -> None:
        self.loop, self.aliases, self.counter = loop, aliases, loop.body.params[0]
        self.varying = defined_inside(loop)
        self.shared = aliases.effects(loop).writes - aliases.private_to(loop.body)
        self._passed: dict[Value, Value] = {}  # pointers that are other names of earlier ones
        self._shadows: set[Value] = set()  # those of rules, which mirror what the function itself touches
        found = {
            (touch.pointer, touch.effect, touch.access, *touch.counts, touch.conditions): touch
            for touch in self._in(loop.body, {}, ())
        }
        self.touches = list(found.values())

    def clashes(self) -> Iterator[Pair]:
        """The pairs whose order may matter, as far as can be told when compiling."""
        for first, second in combinations_with_replacement(self.touches, 2):
            commute = first.effect == second.effect != "write"
            if not commute and self._may_alias(first, second):
                one, other = first.access, second.access
                if not (one and other and self.comparable(one, other) and self.never_meet(first, one, second, other)):
                    yield first, second

    def comparable(self, first: Access, second: Access) -> bool:
        """Whether they index one array in one way, in every iteration."""
        same = first.pointer is second.pointer and first.strides == second.strides
        return same and self.varying.isdisjoint((first.pointer, *first.strides))

    def base(self, pointer: Value) -> tuple[Value, list[Value]]:
        """The pointer from which this one is made, and the offsets that lead from there."""
        offsets: list[Value] = []
        while (moved := pointer.made_by(ops.OFFSET)) or pointer in self._passed:
            offsets += moved.args[1:] if moved else ()
            pointer = moved.args[0] if moved else self._passed[pointer]
        return pointer, offsets

    def _may_alias(self, first: Touch, second: Touch) -> bool:
        if self.shared.isdisjoint(self.aliases.roots(first.pointer) & self.aliases.roots(second.pointer)):
            return False
        bases = self.base(first.pointer)[0], self.base(second.pointer)[0]
        in_scope = self.varying.isdisjoint(bases) and ops.RECURSE not in (first.stmt.op, second.stmt.op)
        return not in_scope or self.aliases.may_alias(*bases)

    # What is touched.

    def _in(
        self, block: Block, counts: Mapping[Value, Value], conditions: tuple[tuple[Value, bool], ...]
    ) -> Iterator[Touch]:
        for stmt in block.stmts:
            if stmt.op is ops.IF:
                for truth, arm in zip((True, False), stmt.blocks, strict=True):
                    yield from self._in(arm, counts, (*conditions, (stmt.args[0], truth)))
            elif stmt.op in ops.LOOPS:
                yield from self._in(stmt.body, {**counts, stmt.body.params[0]: stmt.args[0]}, conditions)
            elif stmt.op is ops.STOP_ARRAY:
                self._passed[stmt.result] = stmt.args[0]
            elif not stmt.op.pure:
                if stmt.op is ops.CUSTOM:
                    self._passed.update(zip(stmt.body.params, stmt.args, strict=True))
                    self._shadows.update(stmt.blocks[1].params[len(stmt.results) :])
                for nested in stmt.blocks:
                    yield from self._in(nested, counts, conditions)
                for touch in self._of(stmt, counts, conditions):
                    yield from self._resolved(touch)

    def _of(
        self, stmt: Stmt, counts: Mapping[Value, Value], conditions: tuple[tuple[Value, bool], ...]
    ) -> Iterator[Touch]:
        written = ops.pointers_written(stmt)
        if stmt.op.data_operands is not None:
            effect = {ops.LOAD: "read", ops.STORE: "write", ops.ACCUMULATE: "add"}.get(stmt.op) or stmt.attr(
                Atomic
            ).kind
            effect = "write" if effect == "exch" else effect
            if stmt.op is ops.STORE and not stmt.args[-1].serial:
                effect = f"set to {stmt.args[-1]}"
            yield Touch(stmt, stmt.args[0], effect, stmt.access, counts, conditions)
        elif stmt.op in MATRIX_OPS:
            for k, matrix in enumerate(operands_of(stmt)):
                index = [Value(INT, low=0, high=max(size.high - 1, 0)) for size in matrix.shape]
                self.varying.update(index)
                effect = "read" if k >= len(written) else "add" if stmt.op is MATMUL else "write"
                within = {**counts, **dict(zip(index, matrix.shape, strict=True))}
                yield Touch(stmt, matrix.pointer, effect, matrix.at(*index), within, conditions)
        elif stmt.op is ops.RECURSE:
            if not any(
                s.op is ops.RECURSIVE and s.attr(Recursion).label == stmt.attr(Recursion).label
                for s in self.loop.walk()
            ):
                reads, writes = self.aliases.effects(stmt)
                for root in sorted(reads | writes, key=lambda root: root.serial):
                    yield Touch(stmt, root, "write" if root in writes else "read", None, counts, conditions)
        elif stmt.op is not ops.CUSTOM:
            for pointer in dict.fromkeys((*ops.pointers_read(stmt), *written)):
                yield Touch(stmt, pointer, "write" if pointer in written else "read", None, counts, conditions)

    def _resolved(self, touch: Touch) -> Iterator[Touch]:
        """Through each of the pointers from outside that it may stand for, if it reaches shared memory."""
        pointer = touch.pointer
        if self.shared.isdisjoint(self.aliases.roots(pointer)) or self.base(pointer)[0] in self._shadows:
            return
        choice = pointer.made_by(ops.SELECT) if pointer in self.varying else None
        options = choice.args[1:] if choice else [self._passed[pointer]] if pointer in self._passed else []
        if not options or touch.access is None:
            yield touch
            return
        for option in options:
            yield from self._resolved(touch._replace(pointer=option, access=touch.access.through(option)))

    # The proof.

    def never_meet(self, first: Touch, one: Access, second: Touch, other: Access) -> bool:
        """Whether the touches have these subscripts in no two iterations. Each iteration gets atoms of its own."""
        twins: dict[Value, Value] = {}

        def later(form: Linear) -> Linear:
            atoms = (twins.setdefault(x, x.like()) if x in self.varying else x for x in form.terms)
            return Linear(dict(zip(atoms, form.terms.values(), strict=True)), form.constant)

        equal = list(zip(one.subscripts, other.subscripts, strict=True))
        gaps = [linear(x) - later(linear(y)) for x, y in (*equal, *self._dividends(equal))]
        known = [*gaps, *(-gap for gap in gaps), *self._known(first, one), *map(later, self._known(second, other))]
        ahead = later(linear(self.counter)) - linear(self.counter)
        return all(_unsatisfiable([*known, apart - 1]) for apart in (ahead, -ahead))

    def _dividends(self, equal: Sequence[tuple[Value, Value]]) -> list[tuple[Value, Value]]:
        """`k` is the same in two iterations if `k // m` and `k % m` are."""
        known = [expanded(x) for x, y in equal if x is y]
        divisions = [stmt for stmt in self.loop.walk() if stmt.op in (*_QUOTIENTS, *_REMAINDERS)]
        divisions = [stmt for stmt in divisions if stmt.args[1] not in self.varying]

        def is_known(form: Polynomial) -> bool:
            return any(self.varying.isdisjoint((form - other).atoms) for other in known)

        found: dict[Value, None] = {}
        for _ in equal[1:]:
            for quotient in (stmt for stmt in divisions if stmt.op in _QUOTIENTS and is_known(expanded(stmt.result))):
                x, divisor = quotient.args
                remainders = [expanded(s.result) for s in divisions if s.op in _REMAINDERS and s.args == quotient.args]
                if any(map(is_known, (*remainders, expanded(x) - expanded(quotient.result) * expanded(divisor)))):
                    found[x] = None
                    known.append(expanded(x))
        return [(x, x) for x in found]

    def _known(self, touch: Touch, access: Access) -> list[Linear]:
        """What is nonnegative wherever the touch is made."""
        counts = {self.counter: self.loop.args[0], **touch.counts}
        known = [linear(count) - linear(counter) - 1 for counter, count in counts.items()]
        known += (form for condition, truth in touch.conditions for form in implied_by(condition, truth))
        pending = [atom for form in (*known, *map(linear, access.subscripts)) for atom in form.terms]
        seen = set()
        while pending:
            if (atom := pending.pop()) not in seen:
                seen.add(atom)
                bounds = list(_bounds(atom))
                known += bounds
                pending += (x for form in bounds for x in form.terms)
        return known


def _bounds(atom: Value) -> Iterator[Linear]:
    x = linear(atom)
    if abs(atom.low) < _SMALL:
        yield x - atom.low
    if abs(atom.high) < _SMALL:
        yield -x + atom.high
    if stmt := atom.made_by(ops.MIN, ops.MAX):
        yield from ((x - linear(arg)) * (1 if stmt.op is ops.MAX else -1) for arg in stmt.args)
    elif (stmt := atom.made_by(*_QUOTIENTS)) and (divisor := linear(stmt.args[1]).number or 0) > 0:
        if stmt.op is ops.FLOOR_DIV or stmt.args[0].low >= 0:
            rest = linear(stmt.args[0]) - x * divisor
            yield from (rest, -rest + (divisor - 1))


def _unsatisfiable(forms: Sequence[Linear]) -> bool:
    """Whether no integers make all the forms nonnegative."""
    while len(forms) <= _MOST_INEQUALITIES:
        tightest: dict[frozenset[tuple[Value, int]], Linear] = {}
        for form in forms:
            if not form.terms and form.constant < 0:
                return True
            if factor := math.gcd(*form.terms.values()):
                form = Linear({x: c // factor for x, c in form.terms.items()}, form.constant // factor)
                key = frozenset(form.terms.items())
                tightest[key] = min(form, tightest.get(key, form), key=lambda rival: rival.constant)
        sides: dict[Value, tuple[list[Linear], list[Linear]]] = {}
        for form in tightest.values():
            for x, c in form.terms.items():
                sides.setdefault(x, ([], []))[c < 0].append(form)
        if not sides:
            return False
        atom = min(sides, key=lambda x: len(sides[x][0]) * len(sides[x][1]))
        lower, upper = sides[atom]
        forms = [form for form in tightest.values() if atom not in form.terms]
        forms += [(a * -b.terms[atom]).plus(b, a.terms[atom]) for a in lower for b in upper]
    return False
