"""Profitability analysis: decides which loops gain on a CPU from the transformations in `loops/`.

Those only know whether they are legal, and each shows its own example. All three prepare a loop for `vectorise.py`:
collapsing fills the vectors where rows are short, and versioning and splitting leave a hot loop whose subscripts
neither clamp nor wrap.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.ranges import Clamps
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import FALSE, TRUE, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.loops.collapse import Rows
from enzpy.compiler.loops.split import split
from enzpy.compiler.loops.version import version

_NEAR = 8  # a test that flips within this many iterations of an end is taken for a boundary condition
_LARGEST = 400  # statements, of a loop that is worth a second copy for its ends
_WRAPS = (ops.WRAP_INDEX, ops.MOD, ops.UNSIGNED_MOD)
_TESTS = (ops.LT, ops.LE, ops.EQ, ops.NE, ops.MIN, ops.MAX)

Plan = Callable[[Rewriter], Sequence[Value] | None]  # emits what replaces a loop, or gives None to leave it after all


def reshape_loops(function: Function) -> Function:
    for choose in (_collapsing, _versioning, _splitting):
        loops = (stmt for stmt in function.body.walk() if stmt.op is ops.FOR)
        if plans := {loop: plan for loop in loops if (plan := choose(loop))}:
            function = _Planned(plans).run(function)
    return function


class _Planned(Rewriter):
    def __init__(self, plans: dict[Stmt, Plan]) -> None:
        super().__init__()
        self.plans = plans

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        results = self.plans[stmt](self) if stmt in self.plans else None
        return super().copy(stmt) if results is None else results


def _collapsing(loop: Stmt) -> Plan | None:
    if (rows := Rows.of(loop)) is None or any(member.loop.cold for member in rows.loops):
        return None

    def plan(outer: Rewriter) -> Sequence[Value] | None:
        adjoin, length = rows.adjoin(outer), outer[rows.loops[-1].args[0]]
        pays = adjoin is TRUE or (adjoin is not FALSE and length.serial)  # a literal row length beats a run-time test
        return rows.collapse(outer, adjoin) if pays else None

    return plan


def _versioning(loop: Stmt) -> Plan | None:
    if ops.MIN not in loop.body.ops or not loop.body.ops.isdisjoint(ops.LOOPS):
        return None
    return partial(version, loop=loop, clamps=clamps) if (clamps := Clamps([loop])).positions else None


def _splitting(loop: Stmt) -> Plan | None:
    """For `u[i - 1]`, `u[(i + 1) % n]`, `u[max(i - 1, 0)]` and `if i == 0`."""
    if not loop.loop.may_reshape or loop.loop.cold or loop.args[0].high <= 2 * _NEAR:
        return None
    if not loop.body.ops.isdisjoint((*ops.LOOPS, ops.FUNCTION, ops.CALL)):
        return None
    if len(stmts := list(loop.body.walk())) > _LARGEST:
        return None
    inside = defined_inside(loop) - {loop.body.params[0]}
    forms = {form.key: form for stmt in stmts for form in _usually_true(stmt, loop, inside)}
    return partial(split, loop=loop, forms=list(forms.values())) if forms else None


def _usually_true(stmt: Stmt, loop: Stmt, inside: set[Value]) -> Iterator[Linear]:
    if stmt.op not in (*_WRAPS, *_TESTS) or stmt.args[0].type is not INT:
        return
    counter, (first, second) = loop.body.params[0], map(linear, stmt.args)
    if not inside.isdisjoint((*first.terms, *second.terms)):
        return
    if stmt.op in _WRAPS:
        if abs(first.coefficient(counter)) == 1 and not second.coefficient(counter) and second.terms:
            yield from (first, second - first - 1)
        return
    gap = first - second
    if abs(gap.coefficient(counter)) == 1:
        rising = gap * gap.coefficient(counter)
        at_start, at_end = rising.without(counter).number, (rising.without(counter) + linear(loop.args[0])).number
        if at_start is not None and -_NEAR <= at_start <= 0:
            yield rising - 1
        elif at_end is not None and 0 < at_end <= _NEAR:
            yield -rising - 1
