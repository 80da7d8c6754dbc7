"""Slices of a region along its derivatives: the formula that computes a value, and those that the value enters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from enzpy.compiler.analysis.activity import Activity, primal_statements
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Block, Stmt, Value

CHOICES = (ops.SELECT, *ops.EXTREMES)
# Every partial of these is a constant, or is piecewise so.
LINEAR = (ops.ADD, ops.SUB, ops.NEG, ops.CAST, ops.WITH_SLOPE, ops.SCALE_SLOPE, ops.INDETERMINATE, *CHOICES)
PRODUCTS = (ops.MUL, ops.STRONG_MUL)
_MOVES = (ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.PUSH, ops.POP, ops.SNAPSHOT, ops.CLOBBER, ops.EXPORT, ops.ATOMIC)

Passes = Callable[[Stmt], Iterable[Value]]  # the operands that a walk may cross an op by


def is_square(stmt: Stmt) -> bool:
    return stmt.op is ops.MUL and stmt.args[0] is stmt.args[1]


def is_seed(stmt: Stmt) -> bool:
    """Whether it is the rule, with nothing to compute, by which an array result gets its adjoint."""
    return stmt.op is ops.CUSTOM and not stmt.body.stmts and not any(x.serial for x in stmt.body.results)


class Formulas:
    """A formula runs through pure ops, branches, sums and temporary arrays. It ends at the state of a recurrence."""

    def __init__(self, body: Block, active: Activity, reductions: Callable[[], Reductions]) -> None:
        self.body, self.active, self._reductions = body, active, reductions
        self.inputs = set(map(active.node, body.params))
        self.all = list(primal_statements(body))
        self.stmts = [s for s in self.all if s.op.pure and s.result.type.is_float and s.result in active]
        self.makers = {stmt.result: stmt for stmt in self.stmts}
        self._recurrent: dict[Value, bool] = {}

    def results(self, wanted: Callable[[Stmt], object]) -> list[Value]:
        return [stmt.result for stmt in self.stmts if wanted(stmt)]

    def upstream(self, starts: Iterable[Value], passes: Passes) -> set[Value]:
        """The values in the formulas for `starts`."""

        def step(node: Value) -> Iterable[Value]:
            return passes(self.makers[node]) if node in self.makers else self.sources(node) or ()

        return self._closure(starts, step)

    def downstream(self, starts: Iterable[Value], passes: Passes) -> set[Value]:
        """The values whose formulas hold any of `starts`."""

        def step(node: Value) -> Iterator[Value]:
            for user in self.active.successors.get(node, ()):
                if node in passes(self.makers[user]) if user in self.makers else not self._is_state(user):
                    yield user

        return self._closure(starts, step)

    def sources(self, node: Value) -> Sequence[Value] | None:
        """What is copied or added to make a value that is not the result of a pure op. None if it is state."""
        return None if self._is_state(node) else self.active.predecessors.get(node, ())

    def after(self, starts: Iterable[Value]) -> set[Value]:
        """Everything whose derivative depends on theirs."""
        return reachable(starts, self.active.successors)

    def before(self, starts: Iterable[Value]) -> set[Value]:
        return reachable(starts, self.active.predecessors)

    def opaque_operands(self, derived: set[Value]) -> Iterator[Value]:
        """What enters a rule or a matrix routine, unless that is linear in what is `derived`."""
        for stmt in self.all:
            if is_seed(stmt):
                continue
            if stmt.op is ops.CUSTOM or (stmt.op.reads and stmt.op not in _MOVES):
                given = [self.active.node(x) for x in stmt.args if x.serial and x in self.active]
                if stmt.op is not MATMUL or sum(x in derived for x in given) > 2:  # the product is an operand too
                    yield from given

    @cached_property
    def stored(self) -> dict[Value, list[Value]]:
        """For each class of memory, what is stored in it or added to it."""
        stored = defaultdict(list)
        for stmt in self.all:
            if stmt.op in (ops.STORE, ops.ACCUMULATE):
                stored[self.active.node(stmt.args[0])].append(stmt.args[-1])
        return stored

    def _closure(self, starts: Iterable[Value], step: Callable[[Value], Iterable[Value]]) -> set[Value]:
        found: set[Value] = set()
        pending = list(starts)
        while pending:
            node = pending.pop()
            if node not in found and node in self.active:
                found.add(node)
                pending += step(node)
        return found

    @cached_property
    def _carried_state(self) -> set[Value]:
        carried = ((s, k) for s in self.all if s.op in ops.LOOPS for k, x in enumerate(s.results) if x in self.active)
        floats = ((loop, k) for loop, k in carried if loop.results[k].type.is_float)
        return {loop.body.params[1 + k] for loop, k in floats if not self._reductions().is_sum(loop, k)}

    def _is_state(self, node: Value) -> bool:
        if not node.type.is_pointer:
            return node in self._carried_state
        if node not in self._recurrent:
            onward = (user for user in self.active.successors.get(node, ()) if user is not node)
            self._recurrent[node] = node in self.after(onward)
        return self._recurrent[node]
