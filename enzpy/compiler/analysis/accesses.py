"""Dependence analysis: which elements a loop touches, and whether two touches may meet in different iterations.

    store a[i + 1] ... load a[i]         meet at a distance of 1
    store a[2 * i] ... load a[2 * i + 1] never meet
    store a[i, j]  ... load a[j, i]      never meet, inside `for j in range(i)`
    store a[i * m + j]                   meets no other iteration's, inside `for j in range(m)`

The tests of single subscripts (ZIV and strong SIV) come first, as they are cheap and settle most pairs. The rest go to
Fourier-Motzkin elimination, on the subscripts together with the loops and branches around them.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.inequalities import QUOTIENTS, REMAINDERS, bounds_in, unsatisfiable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic
from enzpy.compiler.ir.facts import implied_by
from enzpy.compiler.ir.linear import NOTHING, Linear, linear
from enzpy.compiler.ir.matrices import MATMUL, MATRIX_OPS, operands_of
from enzpy.compiler.ir.nodes import Access, Block, Stmt, Value
from enzpy.compiler.ir.polynomials import Polynomial, expanded
from enzpy.compiler.ir.types import INT

Conditions = tuple[tuple[Value, bool], ...]


# Two accesses.


def comparable(first: Access, second: Access, varying: Collection[Value] = ()) -> bool:
    """Whether the two index one array in one way, whatever `varying` is, so that their subscripts can be compared."""
    same = first.pointer is second.pointer and first.strides == second.strides
    return same and not any(value in varying for value in (first.pointer, *first.strides))


def commute(first: Stmt, second: Stmt) -> bool:
    """Whether the order of two accesses to one element is free."""
    return first.op is second.op and first.op in (ops.LOAD, ops.ACCUMULATE)


def never_equal(first: Access, second: Access) -> bool:
    """For two accesses whose operands are in scope together."""
    return comparable(first, second) and any(
        (gap := linear(a) - linear(b)).low > 0 or gap.high < 0
        for a, b in zip(first.subscripts, second.subscripts, strict=True)
    )


def distance(first: Access, second: Access, loop: Stmt, varying: Collection[Value]) -> float | None:
    """How many iterations after `first` touches an element `second` does: None if unknown, NaN if it never does.

    `varying` holds the values that are defined inside the loop.
    """
    if not comparable(first, second, varying):
        return None
    counter = loop.body.params[0]
    for a, b in zip(map(linear, first.subscripts), map(linear, second.subscripts), strict=True):
        gap, step = (a - b).number, a.coefficient(counter)
        if gap is None or any(atom in varying for atom in a.terms if atom is not counter):
            continue
        if step and gap % step == 0:
            return gap // step
        if gap:
            return math.nan
    return None


def offset_along(access: Access, loop: Stmt, varying: Collection[Value]) -> Linear | None:
    """For an access that walks its last axis with the loop's counter: its fixed offset from that."""
    if not access.subscripts:
        return None
    pointer, (*leading, last), strides = access
    offset = linear(last) - linear(loop.body.params[0])
    return None if any(x in varying for x in (pointer, *leading, *strides, *offset.terms)) else offset


class Site(NamedTuple):
    """Subscripts, with the loops and branches around them."""

    subscripts: tuple[Value, ...]
    counts: Mapping[Value, Value]  # by their counters
    conditions: Conditions = ()

    def known(self) -> list[Linear]:
        """What is nonnegative there."""
        known = [linear(count) - linear(counter) - 1 for counter, count in self.counts.items()]
        known += (form for condition, truth in self.conditions for form in implied_by(condition, truth))
        return known + bounds_in((*known, *map(linear, self.subscripts)))


def misses(first: Site, second: Site, later: Stmt | None = None, varying: Collection[Value] = ()) -> bool:
    """Whether the second has other subscripts than the first had: in the same iteration of the loops around both, or in
    any later one of the loop `later`, which gives the values `varying` anew.
    """
    twins: dict[Value, Value] = {}

    def then(form: Linear) -> Linear:
        atoms = (twins.get(x) or twins.setdefault(x, x.like()) if x in varying else x for x in form.terms)
        return Linear(dict(zip(atoms, form.terms.values(), strict=True)), form.constant)

    pairs = [(linear(x), linear(y)) for x, y in zip(first.subscripts, second.subscripts, strict=True)]
    gaps = [x - then(y) for x, y in pairs]
    if any(gap.low > 0 or gap.high < 0 for gap in gaps):
        return True
    if not any(gap.terms for gap in gaps) and not (first.conditions or second.conditions):
        return False
    known = [*first.known(), *map(then, second.known())]
    known += [then(counter := linear(later.body.params[0])) - counter - 1] if later else []

    def delinearised(x: Linear, y: Linear) -> list[Linear]:
        """`i * m + j` is two subscripts, where two values of `j` lie less than `m` apart."""
        for length in _row_lengths(x):
            if length not in varying and length in _row_lengths(y):
                (row, column), (other_row, other_column) = _divided(x, length), _divided(y, length)
                gap = column - then(other_column)
                if all(unsatisfiable([*known, side - linear(length)]) for side in (gap, -gap)):
                    return [*delinearised(row, other_row), *delinearised(column, other_column)]
        return [x - then(y)]

    gaps = [gap for pair in pairs for gap in delinearised(*pair)]
    return unsatisfiable([*gaps, *(-gap for gap in gaps), *known])


def _row_lengths(form: Linear) -> list[Value]:
    return [factor for atom in form.terms if (times := atom.made_by(ops.MUL)) for factor in times.args]


def _divided(form: Linear, length: Value) -> tuple[Linear, Linear]:
    """It is the first times the length, plus the second."""
    quotient, rest = NOTHING, form
    for atom, coefficient in form.terms.items():
        if (times := atom.made_by(ops.MUL)) and length in times.args:
            factor = times.args[times.args[0] is length]
            quotient, rest = quotient.plus(linear(factor), coefficient), rest.without(atom)
    return quotient, rest


# All the accesses of a loop.


class Touch(NamedTuple):
    """What one statement does to the elements of one array."""

    stmt: Stmt
    pointer: Value
    effect: str  # "read", "write", or a kind of update that gives the same in any order, such as "add"
    access: Access | None  # None if it may touch any element
    counts: Mapping[Value, Value]  # of the loops around it that are inside the one analysed, by their counters
    conditions: Conditions  # of the branches around it


Pair = tuple[Touch, Touch]


class Accesses:
    """Only what goes through the pointers that `matters` accepts is seen."""

    def __init__(self, loop: Stmt, aliases: Aliases, matters: Callable[[Value], bool] = lambda _: True) -> None:
        self.loop, self.aliases, self.counter, self._matters = loop, aliases, loop.body.params[0], matters
        self.shared = aliases.effects(loop).writes - aliases.private_to(loop.body)
        self._passed: dict[Value, Value] = {}  # pointers that are other names of earlier ones
        self._verdicts: dict[tuple[object, ...], bool] = {}

    @cached_property
    def varying(self) -> set[Value]:
        return defined_inside(self.loop)

    @cached_property
    def _every_touch(self) -> list[Touch]:
        return list(self._in(self.loop.body, {}, ())) if self.shared else []

    @cached_property
    def touches(self) -> list[Touch]:
        """Of memory that the iterations share and some of them write."""
        return _distinct(self._every_touch)

    def owns(self, stmts: Collection[Stmt]) -> bool:
        """Whether each iteration has to itself the elements that these statements write, all in one array."""
        pairs = combinations_with_replacement(_distinct(t for t in self._every_touch if t.stmt in stmts), 2)
        return all(one.effect == other.effect == "read" or self.apart(one, other) for one, other in pairs)

    def clashes(self) -> Iterator[Pair]:
        """The pairs whose order may matter, as far as can be told when compiling."""
        ordered = ((one, other) for one, other in self._pairs() if not one.effect == other.effect != "write")
        return (pair for pair in ordered if not self.apart(*pair))

    def meet_only_in_sums(self) -> bool:
        """Whether the iterations touch shared memory element by element, and meet only where both accumulate."""
        if not self.shared:
            return True
        in_bulk = any(op.data_operands is None and (op.reads or op.writes) for op in self.loop.ops)
        if ops.CALL in self.loop.ops or (in_bulk and any(map(self._touches_wholly, self.loop.walk()))):
            return False
        return all(commute(first.stmt, second.stmt) or self.apart(first, second) for first, second in self._pairs())

    def only_reads_ahead(self) -> bool:
        """Whether iterations may run in lockstep, as each reads what later ones overwrite before it writes anything."""
        stmts, varying = [stmt for stmt in self.loop.body.stmts if not stmt.op.pure], self.varying
        if not all(stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE) and stmt.args[0] not in varying for stmt in stmts):
            return False
        for earlier, later in combinations_with_replacement(stmts, 2):
            if not commute(earlier, later) and self.aliases.may_alias(earlier.args[0], later.args[0]):
                steps = distance(earlier.access, later.access, self.loop, varying)
                if steps is None or steps < 0 or (steps > 0 and earlier.op is not ops.LOAD):
                    return False
        return True

    def apart(self, first: Touch, second: Touch) -> bool:
        """Whether two touches that may be of one array meet in no two iterations."""
        one, other = first.access, second.access
        return bool(one and other and self.comparable(one, other) and self.never_meet(first, one, second, other))

    def comparable(self, first: Access, second: Access) -> bool:
        return comparable(first, second, self.varying)

    def base(self, pointer: Value) -> tuple[Value, list[Value]]:
        """The pointer from which this one is made, and the offsets that lead from there."""
        offsets: list[Value] = []
        while (moved := pointer.made_by(ops.OFFSET)) or pointer in self._passed:
            offsets += moved.args[1:] if moved else ()
            pointer = moved.args[0] if moved else self._passed[pointer]
        return pointer, offsets

    def _pairs(self) -> Iterator[Pair]:
        """Those that may be of one array."""
        groups = defaultdict(list)
        for touch in self.touches:
            groups[touch.pointer, touch.stmt.op is ops.CALL].append(touch)
        for some, others in combinations_with_replacement(groups.values(), 2):
            if self._may_alias(some[0], others[0]):
                yield from combinations_with_replacement(some, 2) if some is others else product(some, others)

    def _may_alias(self, first: Touch, second: Touch) -> bool:
        if self.shared.isdisjoint(self.aliases.roots(first.pointer) & self.aliases.roots(second.pointer)):
            return False
        bases = self.base(first.pointer)[0], self.base(second.pointer)[0]
        in_scope = self.varying.isdisjoint(bases) and ops.CALL not in (first.stmt.op, second.stmt.op)
        return not in_scope or self.aliases.may_alias(*bases)

    def _is_shared(self, pointer: Value) -> bool:
        return not self.shared.isdisjoint(self.aliases.roots(pointer))

    def _touches_wholly(self, stmt: Stmt) -> bool:
        if stmt.op.pure or stmt.op.data_operands is not None:
            return False
        pointers = (*ops.pointers_read(stmt), *ops.pointers_written(stmt))
        return any(self._is_shared(pointer) and self._matters(pointer) for pointer in pointers)

    # What is touched.

    def _in(self, block: Block, counts: Mapping[Value, Value], conditions: Conditions) -> Iterator[Touch]:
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
                for nested in stmt.blocks:
                    yield from self._in(nested, counts, conditions)
                for touch in self._of(stmt, counts, conditions):
                    yield from self._resolved(touch) if self._matters(touch.pointer) else ()

    def _of(self, stmt: Stmt, counts: Mapping[Value, Value], conditions: Conditions) -> Iterator[Touch]:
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
        elif stmt.op is ops.CALL:
            if stmt.args[0] in self.loop.free:
                reads, writes = self.aliases.effects(stmt)
                for root in sorted(reads | writes, key=lambda root: root.serial):
                    yield Touch(stmt, root, "write" if root in writes else "read", None, counts, conditions)
        elif stmt.op is not ops.CUSTOM:
            for pointer in dict.fromkeys((*ops.pointers_read(stmt), *written)):
                yield Touch(stmt, pointer, "write" if pointer in written else "read", None, counts, conditions)

    def _resolved(self, touch: Touch) -> Iterator[Touch]:
        """Through each of the pointers from outside that it may stand for, if it reaches shared memory."""
        pointer = touch.pointer
        if not self._is_shared(pointer):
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
        """Whether the touches have these subscripts in no two iterations."""
        steps = distance(one, other, self.loop, self.varying)
        if steps is not None and not abs(steps) > 0:
            return True
        question = (one, *first.counts, first.conditions), (other, *second.counts, second.conditions)
        if question not in self._verdicts:
            equal, outer = self._dividends(one, other), {self.counter: self.loop.args[0]}
            a = Site((*one.subscripts, *equal), {**outer, **first.counts}, first.conditions)
            b = Site((*other.subscripts, *equal), {**outer, **second.counts}, second.conditions)
            orders = [(a, b)] if a == b else [(b, a), (a, b)] if steps and steps < 0 else [(a, b), (b, a)]
            self._verdicts[question] = all(misses(*order, self.loop, self.varying) for order in orders)
        return self._verdicts[question]

    @cached_property
    def _divisions(self) -> list[Stmt]:
        divisions = (stmt for stmt in self.loop.walk() if stmt.op in (*QUOTIENTS, *REMAINDERS))
        return [stmt for stmt in divisions if stmt.args[1] not in self.varying]

    def _dividends(self, one: Access, other: Access) -> list[Value]:
        """`k` is the same in two iterations if `k // m` and `k % m` are."""
        if len(one.subscripts) < 2 or not (divisions := self._divisions):
            return []
        known = [expanded(x) for x, y in zip(one.subscripts, other.subscripts, strict=True) if x is y]

        def is_known(form: Polynomial) -> bool:
            return any(self.varying.isdisjoint((form - other).atoms) for other in known)

        found: dict[Value, None] = {}
        for _ in one.subscripts[1:]:
            for quotient in (stmt for stmt in divisions if stmt.op in QUOTIENTS and is_known(expanded(stmt.result))):
                x, divisor = quotient.args
                remainders = [expanded(s.result) for s in divisions if s.op in REMAINDERS and s.args == quotient.args]
                if any(map(is_known, (*remainders, expanded(x) - expanded(quotient.result) * expanded(divisor)))):
                    found[x] = None
                    known.append(expanded(x))
        return list(found)


def _distinct(touches: Iterable[Touch]) -> list[Touch]:
    return list({(t.stmt.op, t.pointer, t.effect, t.access, *t.counts, t.conditions): t for t in touches}.values())


def independent_iterations(loop: Stmt, aliases: Aliases, matters: Callable[[Value], bool] = lambda _: True) -> bool:
    """But for sums: as the user has promised, or as can be proved."""
    return loop.loop.parallel or Accesses(loop, aliases, matters).meet_only_in_sums()
