"""Loop versioning for `prange`: it is parallel where its iterations are shown to share only reductions, else `range`.

For rows that may overlap:

    for prange i in range(n):            if m <= hop:
      for j in range(m):                   for parallel i in range(n): ...
        store out[i * hop + j], ...      else:
                                           for i in range(n): ...

What `analysis/accesses.py` cannot prove is left to the tests of `separation.py`, and then to those of `inspector.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from enzpy.compiler.analysis.accesses import Accesses, Pair, Touch
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.extents import Extents
from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.checks.inspector import Inspector
from enzpy.compiler.checks.separation import Separation
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import LOOP_GUARD
from enzpy.compiler.ir.nodes import FALSE, TRUE, Function, Remark, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


def settle_pranges(function: Function) -> Function:
    """A loop with a derivative in it waits until that is expanded, and its accesses can be seen."""
    if not any(map(_is_due, function.body.walk())):
        return function
    versioner = _Versioner(function)
    return replace(versioner.run(function), remarks=(*function.remarks, *versioner.remarks))


def _is_due(stmt: Stmt) -> bool:
    return stmt.loop.unverified and ops.REGIONS.isdisjoint(stmt.ops)


class _Versioner(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.extents, self.reductions = Aliases(function), Extents(function), Reductions(function.body)
        stmts, uses = list(function.body.walk()), use_counts(function.body)
        self.reversed = {nested for stmt in stmts if stmt.op is ops.REVERSE for nested in stmt.walk()}
        self.stopped = {stmt.args[0] for stmt in stmts if stmt.op is ops.STOP and uses[stmt.args[0]] == 1}
        self.remarks: list[Remark] = []
        self.in_thread = False  # where a test would cost more than it could gain

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if not _is_due(stmt):
            return self.within(stmt)
        independent = self.independence(stmt)
        parallel, in_order = partial(self.version, stmt, True), partial(self.version, stmt, False)
        self.b.span = stmt.span
        return self.b.branch(independent, parallel, in_order, LOOP_GUARD)

    def version(self, stmt: Stmt, parallel: bool) -> Sequence[Value]:
        return self.within(stmt.with_attrs(parallel=parallel, unverified=False))

    def within(self, stmt: Stmt) -> Sequence[Value]:
        outer, self.in_thread = self.in_thread, self.in_thread or (stmt.loop.parallel and not stmt.loop.unverified)
        results = super().copy(stmt)
        self.in_thread = outer
        return results

    def independence(self, loop: Stmt) -> Value:
        """Emit the condition under which its iterations may run in any order."""
        for k, result in enumerate(loop.results if loop in self.reversed else ()):
            holds_floats = (result.type.element or result.type).is_float
            if holds_floats and not (self.reductions.is_sum(loop, k) or self.is_idle(loop, k)):
                name = f"`{result.name}`" if result.name else "a value"
                return self.in_order(loop, f"{name} passes from one iteration to the next, and is not only added to")
        # The shadows of a rule mirror what the function itself touches.
        rules = (stmt for stmt in loop.walk() if stmt.op is ops.CUSTOM)
        shadows = {shadow for rule in rules for shadow in rule.blocks[1].params[len(rule.results) :]}
        accesses = Accesses(loop, self.aliases, lambda pointer: not self.aliases.roots(pointer) <= shadows)
        separation = Separation(accesses, self.b, self.__getitem__)
        doubts = []
        for pair in accesses.clashes():
            if (apart := separation.test(pair)) is not TRUE:
                if self.in_thread:
                    return self.in_order(loop, _describe(pair))
                doubts.append((pair, apart))
        return self.resolve(accesses, doubts) if doubts else TRUE

    def resolve(self, accesses: Accesses, doubts: Sequence[tuple[Pair, Value]]) -> Value:
        """Each pair comes with a quick test. An array with irregular indices that fails those is inspected."""
        b, loop, inspector = self.b, accesses.loop, Inspector(accesses, self.extents, self.b, self.__getitem__)
        groups: dict[Value | None, list[tuple[Pair, Value]]] = defaultdict(list)
        for pair, apart in doubts:
            groups[accesses.base(pair[0].pointer)[0] if inspector.plan(pair) else None].append((pair, apart))
        tests = []
        for array, group in groups.items():
            touches = {id(touch): touch for pair, _ in group for touch in pair}
            quick = reduce(b.and_, (apart for _, apart in group))
            inspection = inspector.plan(list(touches.values())) if array else None
            if quick is FALSE and inspection is None:
                return self.in_order(loop, _describe(next((p for p, apart in group if apart is FALSE), group[0][0])))
            tests.append((quick, inspection))
        condition: Value = TRUE
        for quick, inspection in sorted(tests, key=lambda test: test[1] is not None):
            condition = self.still_holds(condition, quick, inspection)
        verdict = "runs in order:" if condition is FALSE else "is tested first, and runs in order if"
        self.remarks.append(Remark(loop.span, f"{verdict} {_describe(doubts[0][0])}"))
        return condition

    def still_holds(self, so_far: Value, quick: Value, inspection: Callable[[], Value] | None) -> Value:
        b = self.b
        if inspection is None:
            return b.and_(so_far, quick)
        return b.branch(b.and_(so_far, b.not_(quick)), lambda: [inspection()], lambda: [so_far])[0]

    def is_idle(self, loop: Stmt, position: int) -> bool:
        """Whether a carried value passes no derivative on, as a running maximum whose argmax has its own loop."""
        values = loop.body.params[1 + position], loop.body.results[position]
        users = (stmt for stmt in loop.body.stmts if any(value in stmt.free for value in values))
        return (
            loop.results[position] in self.stopped
            and all(stmt.op.predicate or values[1] in stmt.results for stmt in users)
            and sum(result in values for result in loop.body.results) == 1
        )

    def in_order(self, loop: Stmt, reason: str) -> Value:
        self.remarks.append(Remark(loop.span, f"runs in order: {reason}"))
        return FALSE


def _describe(pair: Pair) -> str:
    writer, other = sorted(pair, key=lambda touch: touch.effect == "read")
    verb = "read" if other.effect == "read" else "write"
    return f"one iteration may {verb} an element{_place(other)} that another writes{_place(writer)}"


def _place(touch: Touch) -> str:
    places = touch.stmt.span.chain() if touch.stmt.span else ()
    return next((f" (line {place.line})" for place in places if place.anchor), "")
