"""Lets the host vouch for a kernel's checks.

Most indices are bounded by the launch's shape and by the kernel's own conditions, so that a test of a few extents shows
that no thread can fail. Where it does, the threads skip those checks, and if there are no others nobody waits for them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Branch, Failure
from enzpy.compiler.ir.facts import Facts, Stretch
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_MOST_STEPS = 40
_MODEST = 2**48  # sums of a few multiples of such numbers do not overflow


def vouch_for_checks(function: Function) -> Function:
    return _Voucher().run(function)


class _Conditions(Facts):
    """Turns a condition of a thread's into one of the host's that implies it. FALSE if it finds none."""

    def __init__(self, host: Rewriter, launch: Stmt) -> None:
        super().__init__()
        self.host, self.b, self.inside = host, host.b, defined_inside(launch)
        self.known: list[tuple[Linear, Stretch]] = []
        self.budget = 0

    def assume_nonnegative(self, form: Linear, during: Stretch) -> None:  # type: ignore[override]
        super().assume_nonnegative(form, during)
        self.known.append((form, during))

    @contextmanager
    def stretch(self) -> Iterator[Stretch]:
        stretch, before = Stretch(), len(self.known)
        yield stretch
        stretch.active = False
        del self.known[before:]

    def gather(self, stmt: Stmt) -> Iterator[tuple[Stmt, Value]]:
        for k, block in enumerate(stmt.blocks):
            with self.stretch() as stretch:
                if stmt.op is ops.IF:
                    self.assume(stmt.args[0], k == 0, stretch)
                elif stmt.op in ops.LOOPS:
                    self.assume_nonnegative(linear(stmt.args[0]) - linear(block.params[0]) - 1, stretch)
                for nested in block.stmts:
                    if nested.op is ops.CHECK and not nested.attr(Failure).explicit:
                        self.budget = _MOST_STEPS
                        yield nested, self.enough_for(nested.args[0])
                    yield from self.gather(nested)

    def enough_for(self, condition: Value) -> Value:
        stmt = condition.source
        if condition not in self.inside:
            return self.host[condition]
        if stmt is not None and stmt.op in (ops.AND, ops.OR):
            return self.b.emit(stmt.op, *map(self.enough_for, stmt.args))
        if stmt is None or stmt.op not in (ops.LT, ops.LE, ops.IN_BOUNDS) or stmt.args[0].type is not INT:
            return FALSE
        x, limit = map(linear, stmt.args)
        below = self.not_negative(limit - x - (stmt.op is not ops.LE))
        return self.b.and_(below, self.not_negative(limit + x)) if stmt.op is ops.IN_BOUNDS else below

    def newest(self, form: Linear) -> Value | None:
        return max(self.inside.intersection(form.terms), key=lambda atom: atom.serial, default=None)

    def not_negative(self, goal: Linear) -> Value:
        atom, self.budget = self.newest(goal), self.budget - 1
        if self.nonnegative(goal):
            return TRUE
        if atom is None:
            return self.on_host(goal)
        if self.budget < 0:
            return FALSE
        coefficient, rest = goal.terms[atom], goal.without(atom)
        facts = [form for form, _ in self.known if self.newest(form) is atom]
        facts += list(self._facts_about(atom)) if atom.source else []
        usable = {fact.key: fact for fact in facts if fact.coefficient(atom) * coefficient > 0}.values()
        goals = [(goal * abs(fact.coefficient(atom))).plus(fact, -abs(coefficient)) for fact in usable]
        if abs(bound := atom.low if coefficient > 0 else atom.high) <= 2**16:
            goals.append(rest + coefficient * bound)
        options = list(map(self.not_negative, goals))
        if choice := atom.made_by(ops.SELECT):
            options.append(self.b.and_(*(self.in_case(choice, truth, rest, coefficient) for truth in (True, False))))
        return reduce(self.b.or_, [FALSE, *options])

    def in_case(self, choice: Stmt, truth: bool, rest: Linear, coefficient: int) -> Value:
        with self.stretch() as stretch:
            self.assume(choice.args[0], truth, stretch)
            return self.not_negative(rest.plus(linear(choice.args[2 - truth]), coefficient))

    def on_host(self, goal: Linear) -> Value:
        b, total, modest = self.b, Linear({}, goal.constant), list[Value]()
        if abs(goal.constant) + sum(abs(c) * min(max(x.high, -x.low), _MODEST) for x, c in goal.terms.items()) >= 2**62:
            return FALSE
        for atom, coefficient in goal.terms.items():
            total = total.plus(linear(self.host[atom]), coefficient)
            modest += b.le(-_MODEST, self.host[atom]), b.le(self.host[atom], _MODEST)
        return reduce(b.and_, modest, b.le(0, b.evaluate(total)))


class _Voucher(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.vouched: set[Stmt] = set()
        self.doubt: Value = TRUE
        self.groups: dict[Stmt, list[Stmt]] = {}  # by its first check; the others have none

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        group: list[Stmt] = []
        late: set[Value] = set()  # what is not known yet where the group starts
        for stmt in block.stmts:
            if stmt in self.vouched:
                if not (group and late.isdisjoint(stmt.args)):
                    group, late = [], set()
                self.groups[stmt] = [] if group else group
                group.append(stmt)
            elif ops.CHECK in stmt.ops or ops.WHILE in stmt.ops:
                group = []
            elif not (stmt.op.pure and late.isdisjoint(stmt.args)):
                late.update(stmt.results)
        return super().inline(block, args)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_launch(stmt):
            found = {check: enough for check, enough in _Conditions(self, stmt).gather(stmt) if enough is not FALSE}
            self.vouched, self.doubt = set(found), self.b.not_(reduce(self.b.and_, [TRUE, *found.values()]))
        if stmt not in self.vouched:
            return super().copy(stmt)
        if group := self.groups[stmt]:
            self.b.branch(self.doubt, lambda: self.check_all(group), attrs=Branch(doubt=True))
        return ()

    def check_all(self, checks: Iterable[Stmt]) -> None:
        early = Rewriter(self.b)
        early.env = dict(self.env)

        def compute(stmt: Stmt) -> None:
            for arg in stmt.args:
                if arg.source is not None and arg not in early.env:
                    compute(arg.source)
            self.b.span = stmt.span
            early.statement(stmt)

        for check in checks:
            compute(check)
