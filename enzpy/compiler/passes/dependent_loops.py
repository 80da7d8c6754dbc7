"""Loop versioning for `prange`: it is parallel where its iterations are shown to meet only in sums, else `range`.

for prange i in range(n):            if m <= hop:
  for j in range(m):                   for parallel i in range(n): ...
    store out[i * hop + j], ...      else:
                                       for i in range(n): ...

What `analysis/accesses.py` cannot prove is left to the tests of `separation.py`, and then to those of `inspection.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from enzpy.compiler.analysis.accesses import Accesses, Pair, Touch
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.extents import Extents
from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.analysis.sums import Sums
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import FALSE, TRUE, Function, Remark, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.passes.inspection import Inspector
from enzpy.compiler.passes.separation import Separation


def settle_pranges(function: Function) -> Function:
    """A loop with a derivative in it waits until that is expanded, and its accesses can be seen."""
    if not any(map(_is_due, function.body.walk())):
        return function
    versioner = _Versioner(function)
    return replace(versioner.run(function), remarks=(*function.remarks, *versioner.remarks))


def _is_due(stmt: Stmt) -> bool:
    return stmt.attrs.get("parallel") == ops.REQUESTED and ops.REGIONS.isdisjoint(stmt.ops)


class _Versioner(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.extents, self.sums = Aliases(function), Extents(function), Sums(function.body)
        stmts, uses = list(function.body.walk()), use_counts(function.body)
        self.reversed = {nested for stmt in stmts if stmt.op is ops.REVERSE for nested in stmt.walk()}
        self.stopped = {stmt.args[0] for stmt in stmts if stmt.op is ops.STOP and uses[stmt.args[0]] == 1}
        self.remarks: list[Remark] = []
        self.in_thread = False  # where a test would cost more than it could gain

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if not _is_due(stmt):
            return self.version(stmt, stmt.attrs.get("parallel"))
        independent = self.independence(stmt)
        parallel, in_order = partial(self.version, stmt, True), partial(self.version, stmt, None)
        self.b.span = stmt.span
        return self.b.branch(independent, parallel, in_order, {"loop_guard": True})

    def version(self, stmt: Stmt, parallel: object) -> Sequence[Value]:
        if stmt.attrs.get("parallel") != parallel:
            others = {name: value for name, value in stmt.attrs.items() if name != "parallel"}
            stmt = stmt.replace(attrs={**others, "parallel": True} if parallel else others)
        outer, self.in_thread = self.in_thread, self.in_thread or parallel is True
        results = super().copy(stmt)
        self.in_thread = outer
        return results

    def independence(self, loop: Stmt) -> Value:
        """Emit the condition under which its iterations may run in any order."""
        b = self.b
        for k, result in enumerate(loop.results if loop in self.reversed else ()):
            if (result.type.element or result.type).is_float and not (
                self.sums.is_sum(loop, k) or self.is_idle(loop, k)
            ):
                name = f"`{result.name}`" if result.name else "a value"
                return self.in_order(loop, f"{name} passes from one iteration to the next, and is not only added to")
        accesses = Accesses(loop, self.aliases)
        separation, inspector = (
            Separation(accesses, b, self.__getitem__),
            Inspector(accesses, self.extents, b, self.__getitem__),
        )
        condition: Value = TRUE
        doubts: list[Pair] = []
        irregular: dict[Value, list[Pair]] = defaultdict(list)
        for pair in accesses.clashes():
            if (apart := separation.test(pair)) is TRUE:
                continue
            doubts.append(pair)
            if self.in_thread:
                return self.in_order(loop, _describe(pair))
            if apart is FALSE or inspector.plan(pair):
                irregular[accesses.base(pair[0].pointer)[0]].append(pair)
            else:
                condition = b.and_(condition, apart)
        inspections = []
        for pairs in irregular.values():
            touches = {id(touch): touch for pair in pairs for touch in pair}
            if (inspection := inspector.plan(list(touches.values()))) is None:
                return self.in_order(loop, _describe(pairs[0]))
            inspections.append(inspection)
        for inspection in inspections:
            (condition,) = b.branch(condition, lambda test=inspection: [test()], lambda: [FALSE])  # type: ignore[misc]
        if condition is FALSE:
            return self.in_order(loop, _describe(doubts[0]))
        if condition is not TRUE:
            self.remarks.append(Remark(loop.span, f"is tested first, and runs in order if {_describe(doubts[0])}"))
        return condition

    def is_idle(self, loop: Stmt, position: int) -> bool:
        """Whether a carried value passes no derivative on, as a running maximum whose winner is found apart."""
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
