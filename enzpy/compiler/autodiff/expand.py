"""The differentiation driver: replaces the innermost regions of a function by their derivatives.

A region is a `forward` or `reverse` statement. Nested derivatives take one run of this pass for each level:

    %y, %d_y = forward %a, %d_a   =>   %y = sin %a
    with (%x: f64):                    %d_y = mul %d_a, (cos %a)
      yield (sin %x)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from enzpy.compiler.analysis.activity import governs
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.autodiff.cloning import Cloning, shares_functions, with_regions
from enzpy.compiler.autodiff.companions import RuleDropper
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.autodiff.forward import forward
from enzpy.compiler.autodiff.indeterminate import mark_indeterminate
from enzpy.compiler.autodiff.kinks import keep_curvature
from enzpy.compiler.autodiff.reverse import Plan, reverse
from enzpy.compiler.autodiff.ruled_poles import probe_rules
from enzpy.compiler.autodiff.ties import settle_ties
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.inlining import inline_shared
from enzpy.compiler.ir.nodes import Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter

Observer = Callable[[Context, Plan | None], None]
_PREPARATIONS = (settle_ties, keep_curvature, mark_indeterminate, probe_rules)


def regions_of(function: Function) -> list[Stmt]:
    return [stmt for stmt in function.body.walk() if stmt.op in ops.REGIONS] if ops.REGIONS & function.body.ops else []


def expand(function: Function, optimise: bool, observe: Observer | None = None) -> Function:
    """One step towards a function without regions. `observe` is told how each region was treated."""
    if cloning := {
        stmt: Cloning(stmt) for stmt in regions_of(function) if _is_innermost(stmt) and shares_functions(stmt)
    }:
        return _expand_with_calls(function, cloning, optimise, observe) or inline_shared(function)
    contexts = _innermost(function, optimise)
    if overruled := {stmt for context in contexts.values() for stmt in _overruled(context)}:
        return RuleDropper(overruled.__contains__).run(function)
    for prepare in _PREPARATIONS:
        prepared = prepare(function, [context for context in contexts.values() if not context.settings.piece])
        if prepared is not function:
            function, contexts = prepared, _innermost(prepared, optimise)
    return _Expander(contexts, observe).run(function)


def _expand_with_calls(
    function: Function, cloning: dict[Stmt, Cloning], optimise: bool, observe: Observer | None
) -> Function | None:
    """None if the code must first be rewritten, which is done with the calls inlined."""
    whole = with_regions(function, {stmt: each.written_out for stmt, each in cloning.items()})
    found = _innermost(whole, optimise)
    regions = [context for context in found.values() if not context.settings.piece]
    if any(map(_overruled, found.values())) or any(prepare(whole, regions) is not whole for prepare in _PREPARATIONS):
        return None
    if any(each.may_split_a_tie(found[each.written_out]) for each in cloning.values()):
        return None
    cloned = {stmt: each.cloned(found[each.written_out]) for stmt, each in cloning.items()}
    function = with_regions(function, cloned)
    contexts = _innermost(function, optimise)
    if not all(each.hand_over(found[each.written_out], contexts[cloned[stmt]]) for stmt, each in cloning.items()):
        return None
    return _Expander(contexts, observe).run(function)


def _is_innermost(region: Stmt) -> bool:
    return ops.REGIONS.isdisjoint(region.body.ops)


def _innermost(function: Function, optimise: bool) -> dict[Stmt, Context]:
    aliases, regions = Aliases(function), regions_of(function)
    return {stmt: Context(stmt, aliases, optimise) for stmt in regions if _is_innermost(stmt)}


def _overruled(context: Context) -> list[Stmt]:
    """Rules for outer derivatives, around code that this derivative has no rule for and must look into."""
    found, pending = [], list(context.body.stmts) if ops.CUSTOM in context.body.ops else []
    while pending:
        stmt = pending.pop()
        if stmt.op is not ops.CUSTOM:
            pending += (nested for block in stmt.blocks for nested in block.stmts)
        elif not governs(stmt, context.settings.level) and context.touches_derivatives(stmt):
            found.append(stmt)
    return found


class _Expander(Rewriter):
    def __init__(self, contexts: dict[Stmt, Context], observe: Observer | None) -> None:
        super().__init__()
        self.contexts, self.observe = contexts, observe

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        context = self.contexts.get(stmt)
        if context is None:
            return super().copy(stmt)
        plan = Plan(context) if stmt.op is ops.REVERSE else None
        if self.observe:
            self.observe(context, plan)
        if not context.settings.inert:
            return reverse(plan, self) if plan else forward(context, self)
        with self.b.inside(self.b.open(Kind.SEALED)) as scope:
            derivative = scope.block(reverse(plan, self) if plan else forward(context, self))
        return _Inert(self.b).inline(derivative)


class _Inert(Rewriter):
    """Stops the derivative of each value that is stored. Nested regions are left for a later expansion."""

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op in ops.REGIONS:
            plain = Rewriter(self.b)
            plain.env = self.env
            return plain.copy(stmt)
        if stmt.op in (ops.STORE, ops.ACCUMULATE) and stmt.args[-1].type.is_float:
            stmt = stmt.replace(args=(*stmt.args[:-1], self.b.emit(ops.STOP, self[stmt.args[-1]])))
        return super().copy(stmt)
