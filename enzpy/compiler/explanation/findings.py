"""Reads the decisions of differentiation, and puts each at the place in the source that it is about."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.reverse import Plan
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.errors import Span

KINDS = ("active", "taped", "recomputed", "loop", "atomic")  # in the order in which a line shows them


class Finding(NamedTuple):
    span: Span
    kind: str
    detail: str = ""


def in_users_code(span: Span | None) -> Span | None:
    """The place itself, or the call that led from the user's code into enzpy's library."""
    return next((place for place in span.chain() if place.anchor), None) if span else None


def found(stmt: Stmt, kind: str, detail: str = "") -> list[Finding]:
    span = in_users_code(stmt.span)
    return [Finding(span, kind, detail)] if span else []


def of_region(context: Context, plan: Plan | None) -> Iterator[Finding]:
    for stmt in context.body.walk():
        if not stmt.blocks and context.touches_derivatives(stmt):
            yield from found(stmt, "active")
    if plan is not None:
        yield from _taped(plan)
        yield from _recomputed(plan)
        yield from _fused(plan)


def _taped(plan: Plan) -> Iterator[Finding]:
    structure, reused = plan.structure, ", in memory that is reused" * plan.context.settings.piece
    for value, lane in plan.taped:
        around = structure.enclosing(structure.home[value])
        repeating = [stmt for stmt in reversed(around) if stmt.op in ops.LOOPS or stmt.op is ops.FUNCTION]
        if not repeating:
            continue  # it stays in a register
        stmt, size = _origin(plan, value), _bytes(value.type.size)
        if value.type.is_pointer:
            homes = (structure.home.get(root, structure.top) for root in plan.context.aliases.roots(value))
            is_new = any(structure.frequency[home] > 1 for home in homes)  # then its memory is kept too
            size = (
                f"a whole array ({_bytes(value.type.pointee.size)} an element)" if is_new else f"its address ({size})"
            )
        subject = ("" if lane == PRIMAL else "the shadow of ") + _called(value, stmt)
        yield from found(stmt, "taped", f"{subject}, {size} {_how_often(repeating)}{reused}")


def _recomputed(plan: Plan) -> Iterator[Finding]:
    pending, seen = list(plan.needed), set[Key](plan.taped)
    taped = {stmt.span for value, _ in plan.taped if (stmt := plan.structure.definition.get(value))}
    while pending:
        key = pending.pop()
        if key in seen or plan.planner.is_at_hand(key):
            continue
        seen.add(key)
        pending += plan.planner.ingredients(key) or ()
        value, lane = key
        stmt = plan.structure.definition.get(value)
        # Indices are too cheap to mention.
        if stmt is not None and lane == PRIMAL and value.type.is_float and stmt.span not in taped:
            yield from found(stmt, "recomputed", _called(value, stmt))


def _fused(plan: Plan) -> Iterator[Finding]:
    for stmt in plan.context.body.walk():
        if stmt.op in ops.LOOPS and (stmt in plan.per_iteration.delayed or stmt in plan.per_iteration.replayed):
            again = "run again and " * (stmt in plan.per_iteration.replayed)
            yield from found(stmt, "loop", f"each iteration is {again}reversed at once, with no tape between them")
    for loop, restart in plan.per_iteration.checkpointed.items():
        arrays = [f"`{whole.root.name}`" if whole.root.name else "an array" for whole in restart.state]
        numbers = sum(result.type.size for result in loop.results)
        state = " and ".join([*dict.fromkeys(arrays), *[f"{numbers} bytes of numbers"] * bool(numbers or not arrays)])
        when = "every few steps" if restart.every_step else "for each snapshot"
        yield from found(loop, "taped", f"a copy of {state} {when}")
        yield from found(loop, "recomputed", "the steps between the copies")


def _origin(plan: Plan, value: Value) -> Stmt:
    """Where a value is computed, or, if its loop carries it, where it is first used."""
    if value in plan.structure.definition:
        return plan.structure.definition[value]
    block = plan.structure.home[value]
    users = (stmt for stmt in block.walk() if value in stmt.args and stmt.span)
    counted = (loop for loop, trips in plan.structure.trips.items() if trips is value)
    return next(users, None) or next(counted, None) or plan.structure.owner[block]


def _called(value: Value, stmt: Stmt) -> str:
    """The user's own words for a value."""
    span = in_users_code(stmt.span)
    text = span.text[span.column : span.end_column].strip() if span else ""
    if span is not stmt.span:
        return f"a part of `{text}`"
    if value.name and (value not in stmt.results or stmt.blocks or value.name in span.text if span else True):
        return f"`{value.name}`"
    return "an index" if stmt.blocks and not value.type.is_float else f"`{text}`"


def _bytes(count: int) -> str:
    return f"{count} byte{'s' * (count > 1)}"


def _how_often(repeating: list[Stmt]) -> str:
    if repeating[-1].op is ops.FUNCTION:
        return "per call"
    lines = list(dict.fromkeys(str(span.line) for stmt in repeating if (span := in_users_code(stmt.span))))
    if len(lines) < 2:
        return "per iteration" + "".join(f" of line {line}" for line in lines)
    return f"per iteration of lines {', '.join(lines[:-1])} and {lines[-1]}"
