"""Branches over traced code: the cells that they assign become the results of IR statements."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from enzpy.compiler.frontend.flow.joins import join, join_all, layout_of
from enzpy.compiler.frontend.flow.layouts import (
    JoinPoint,
    Layout,
    flatten,
    holds_copies,
)
from enzpy.compiler.frontend.flow.rolled_loops import unroll_if_chosen_by_item
from enzpy.compiler.frontend.flow.runtime_choice import as_one_object
from enzpy.compiler.frontend.flow.tables import is_long, is_text, look_up
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.objects import (
    DEAD,
    UNBOUND,
    UNCHANGED,
    Absent,
    Cell,
    Either,
    Entity,
    Maybe,
    Object,
    Unusable,
    decompose,
    is_number,
)
from enzpy.compiler.frontend.values.tracer import Tracer, Unreachable
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Kind, Scope
from enzpy.compiler.ir.nodes import FALSE, Const, Value
from enzpy.errors import CompileError


class Path(NamedTuple):
    """One way through some code."""

    scope: Scope
    writes: dict[Cell, Object]
    raises: bool


def trace_path(t: Tracer, scope: Scope, code: Callable[[], object]) -> Path:
    span, raises = t.b.span, False
    with t.b.inside(scope), t.journal() as writes:
        try:
            code()
        except Unreachable as unreachable:
            unreachable.end_at(scope)
            raises = True
    t.b.span = span
    return Path(scope, writes, raises)


def at_end_of(t: Tracer, path: Path, code: Callable[[], list[Value]]) -> list[Value]:
    """Go on building at the end of a path, with the cells as it left them."""
    with t.b.inside(path.scope), t.journal():
        for cell, value in path.writes.items():
            t.assign(cell, value)
        return code()


def new_cells(value: Object, join_point: JoinPoint) -> Iterator[Cell]:
    """The cells made after the join_point that the value holds directly."""
    value = getattr(value, "choice", None) or value
    if isinstance(value, Entity):
        if value.born >= join_point.clock:
            yield from (
                cell for cell in (*value.state().values(), value.label) if cell and cell.born >= join_point.clock
            )
    else:
        inner = (value.value,) if isinstance(value, Maybe) else value.options if isinstance(value, Either) else None
        for part in inner or decompose(value) or ():
            yield from new_cells(part, join_point)


class Merge:
    """Carries what several paths did to the place where they meet."""

    def __init__(self, t: Tracer, paths: Sequence[Path], join_point: JoinPoint) -> None:
        self.t = t
        self.layouts: dict[Cell, Layout] = {}
        self.brought: list[dict[Cell, Object]] = [{} for _ in paths]
        live = [(path, brought) for path, brought in zip(paths, self.brought, strict=True) if not path.raises]
        pending = [(cell, live) for path, _ in live for cell in path.writes if cell.born < join_point.clock]
        # Objects made on a path are inspected as that path left them.
        for path, _ in live:
            for cell, value in path.writes.items():
                if cell.born >= join_point.clock:
                    cell.value = value
        for cell, sources in pending:
            if cell in self.layouts:
                continue
            values = [path.writes.get(cell, cell.value) for path, _ in sources]
            layouts = [layout_of(t, value, join_point, keep_objects=True) for value in values]
            self.layouts[cell] = join_all(t, layouts, join_point)
            for source, value in zip(sources, values, strict=True):
                source[1][cell] = value
                pending += [(inner, [source]) for inner in new_cells(value, join_point)]
        self._fit_changed_objects(live, join_point)
        self.yields = [
            at_end_of(t, path, partial(self._flatten, brought))
            for path, brought in zip(paths, self.brought, strict=True)
        ]

    def _fit_changed_objects(self, live: Sequence[tuple[Path, dict[Cell, Object]]], join_point: JoinPoint) -> None:
        """An older object that is passed on as a copy must fit its layout as each path left it."""
        t, before = self.t, None
        while before != self.layouts and any(map(holds_copies, self.layouts.values())):
            before = dict(self.layouts)
            for path, brought in live:
                with t.journal():
                    for cell, value in path.writes.items():
                        t.assign(cell, value)
                    for cell, value in brought.items():
                        own = layout_of(t, value, join_point, keep_objects=True)
                        self.layouts[cell] = join(t, self.layouts[cell], own, join_point)

    def _flatten(self, brought: dict[Cell, Object]) -> list[Value]:
        return [ir for cell, layout in self.layouts.items() for ir in flatten(self.t, layout, brought.get(cell, DEAD))]

    def holes(self) -> list[Value]:
        return [hole for layout in self.layouts.values() for hole in layout.holes()]

    def arrive(self, results: Iterable[Value]) -> None:
        assign_built(self.t, self.layouts, results)


def assign_built(t: Tracer, layouts: Mapping[Cell, Layout], values: Iterable[Value]) -> None:
    parts = iter(values)
    for cell, layout in layouts.items():
        t.assign(cell, layout.build(t, parts))


def branch(t: Tracer, condition: Value, then: Callable[[], Object], otherwise: Callable[[], Object]) -> Object:
    b = t.b
    condition = b.decide(condition)
    if isinstance(condition, Const):
        return then() if condition.value else otherwise()
    result = t.cell(DEAD)
    join_point = JoinPoint.here(t)
    first = trace_path(t, b.open_arm(condition, True), lambda: t.assign(result, then()))
    if first.raises:
        _raise_if(t, condition, first.scope)
        return otherwise()
    second = trace_path(t, b.open_arm(condition, False), lambda: t.assign(result, otherwise()))
    merge = Merge(t, (first, second), join_point)
    merge.arrive(b.join(condition, first.scope.block(merge.yields[0]), second.scope.block(merge.yields[1])))
    return result.value


def _raise_if(t: Tracer, condition: Value, arm: Scope) -> None:
    b = t.b
    if len(arm.stmts) == 1 and arm.stmts[0].args[:1] == (FALSE,):
        span, b.span = b.span, arm.stmts[0].span
        b.check(b.not_(condition), arm.stmts[0].attr(Failure), *arm.stmts[0].args[1:])
        b.span = span
    else:
        b.join(condition, arm.block(), b.open_arm(condition, False).block())
        b.facts.assume(condition, False, b.scope)


def when(t: Tracer, condition: Value, action: Callable[[], object]) -> None:
    def then() -> None:
        action()

    branch(t, condition, then, lambda: None)


def switch(t: Tracer, which: Value, cases: Sequence[Callable[[], Object]], first: int = 0) -> Object:
    """The case that `which` names, which must be one of them."""
    if len(cases) == 1:
        return cases[0]()
    unroll_if_chosen_by_item(t, which, cases)
    half = len(cases) // 2
    return branch(
        t,
        t.b.lt(which, first + half),
        lambda: switch(t, which, cases[:half], first),
        lambda: switch(t, which, cases[half:], first + half),
    )


def for_array_and_number(t: Tracer, value: Maybe, use: Callable[[Object], Object]) -> Object:
    result = branch(t, value.present, lambda: use(value.value), lambda: use(value.absent))
    return replace(result, in_loop=value.in_loop) if isinstance(result, Maybe) else result


def for_each_option(t: Tracer, value: Object, use: Callable[[Object], Object]) -> Object:
    if not isinstance(value, Either):
        return use(value)
    cases = [partial(use, option) for option in value.options]
    if is_long(t, cases) and all(map(is_text, value.options)):  # as the keys of a dict are
        results: list[Object] = []
        path = trace_path(t, t.b.open(Kind.SEALED), lambda: results.extend(case() for case in cases))
        is_free = not (path.scope.stmts or path.writes or path.raises)
        if is_free and (found := look_up(t, value.which, results)) is not UNBOUND:
            return found
    return switch(t, value.which, cases)


def require(t: Tracer, value: Object, name: str | None = None) -> Object:
    """The value, for a use that needs it to be one thing. With a `name`, it is only being read from that variable."""
    while isinstance(value, Maybe):
        if name is not None and not isinstance(value.absent, Absent):
            break
        if is_number(value.absent) and not value.in_loop:
            raise CompileError(
                f"this may be a number or {describe(value.value)}, depending on the path taken",
                remedy="give it one type and shape on every path, or use two variables",
            )
        t.b.check(value.present, _absence(value.absent, name))
        value = value.value
    if value is UNBOUND or value is DEAD:
        t.fail(_absence(UNBOUND, name))
    if isinstance(value, Unusable) and (name is None or value.step is None):
        t.hints.need_derived(value, t.b.span)
        raise replace(value, problem=re.sub("^this", f"`{name}`", value.problem) if name else value.problem).refuse()
    return as_one_object(t, value) if isinstance(value, Either) else value


def _absence(absent: Object, name: str | None) -> Failure:
    if absent is None:
        return Failure("TypeError", "this value is None")
    if absent is UNCHANGED:
        subject = f"`{name}`" if name else "this value"
        return Failure(
            "TypeError", f"{subject} still has the type that it had before a loop; start it with its later type"
        )
    if absent is not UNBOUND:
        return Failure("TypeError", "this is still a number, but is used as an array; start it as `np.zeros(shape)`")
    return Failure(
        "UnboundLocalError", f"cannot access local variable '{name}' where it is not associated with a value"
    )
