"""Branches and loops over traced code: the cells that they assign become the results of IR statements."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from enzpy.compiler.frontend.chosen import as_one_object
from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.layouts import (
    ArrayOrNumber,
    Bundle,
    Conflict,
    Horizon,
    Layout,
    Number,
    flatten,
    join,
    layout_of,
    loosen,
    same,
)
from enzpy.compiler.frontend.numbers import as_bool
from enzpy.compiler.frontend.tracer import Tracer, Unreachable
from enzpy.compiler.frontend.values import (
    DEAD,
    FLOAT64,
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
from enzpy.compiler.frontend.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Scope
from enzpy.compiler.ir.nodes import FALSE, ZERO, Const, Failure, Value
from enzpy.errors import CompileError

_MOST_ATTEMPTS = 24  # at finding the layouts of a loop's variables
_MOST_PEELED = 2  # iterations, after which the types must have settled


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
        except Unreachable:
            raises = True
    t.b.span = span
    return Path(scope, writes, raises)


def at_end_of(t: Tracer, path: Path, code: Callable[[], list[Value]]) -> list[Value]:
    """Go on building at the end of a path, with the cells as it left them."""
    with t.b.inside(path.scope), t.journal():
        for cell, value in path.writes.items():
            t.assign(cell, value)
        return code()


def new_cells(value: Object, horizon: Horizon) -> Iterator[Cell]:
    """The cells made after the horizon that the value holds directly."""
    value = getattr(value, "choice", None) or value
    if isinstance(value, Entity):
        if value.born >= horizon.clock:
            yield from (cell for cell in value.cells().values() if cell.born >= horizon.clock)
    else:
        inner = (value.value,) if isinstance(value, Maybe) else value.options if isinstance(value, Either) else None
        for part in inner or decompose(value) or ():
            yield from new_cells(part, horizon)


class Meeting:
    """Carries what several paths did to the place where they meet."""

    def __init__(self, t: Tracer, paths: Sequence[Path], horizon: Horizon) -> None:
        self.t = t
        self.layouts: dict[Cell, Layout] = {}
        self.brought: list[dict[Cell, Object]] = [{} for _ in paths]
        live = [(path, brought) for path, brought in zip(paths, self.brought, strict=True) if not path.raises]
        pending = [(cell, live) for path, _ in live for cell in path.writes if cell.born < horizon.clock]
        # Objects made on a path are inspected as that path left them.
        for path, _ in live:
            for cell, value in path.writes.items():
                if cell.born >= horizon.clock:
                    cell.value = value
        for cell, sources in pending:
            if cell in self.layouts:
                continue
            values = [path.writes.get(cell, cell.value) for path, _ in sources]
            layouts = [layout_of(t, value, horizon, keep_objects=True) for value in values]
            self.layouts[cell] = reduce(lambda a, b: join(t, a, b, horizon), layouts)
            for source, value in zip(sources, values, strict=True):
                source[1][cell] = value
                pending += [(inner, [source]) for inner in new_cells(value, horizon)]
        self.yields = [
            at_end_of(t, path, partial(self._flatten, brought))
            for path, brought in zip(paths, self.brought, strict=True)
        ]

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
    horizon = Horizon.here(t)
    first = trace_path(t, b.open_arm(condition, True), lambda: t.assign(result, then()))
    if first.raises:
        _raise_if(t, condition, first.scope)
        return otherwise()
    second = trace_path(t, b.open_arm(condition, False), lambda: t.assign(result, otherwise()))
    meeting = Meeting(t, (first, second), horizon)
    meeting.arrive(b.join(condition, first.scope.block(meeting.yields[0]), second.scope.block(meeting.yields[1])))
    return result.value


def _raise_if(t: Tracer, condition: Value, arm: Scope) -> None:
    b = t.b
    if len(arm.stmts) == 1 and arm.stmts[0].args[:1] == (FALSE,):
        span, b.span = b.span, arm.stmts[0].span
        b.check(b.not_(condition), arm.stmts[0].attrs["failure"], *arm.stmts[0].args[1:])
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
    return switch(t, value.which, [partial(use, option) for option in value.options])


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


def loop(
    t: Tracer,
    count: Value,
    body: Callable[[Value], object],
    changing: Sequence[Cell] = (),
    scratch: Collection[Cell] = (),
    condition: Cell | None = None,
    attrs: Mapping[str, Any] | None = None,
    peels: int = _MOST_PEELED,
) -> None:
    """Trace `body` as a loop of `count` iterations, or fewer if the cell `condition` becomes false.

    Cells that are known to be `changing` save an attempt; those that are `scratch` are never read before being set.
    """
    b, horizon = t.b, Horizon.here(t, repeats=True)
    carried = ([condition] if condition else []) + list(changing)
    layouts = {cell: _first_guess(t, cell.value, horizon) for cell in carried}

    def iteration(layouts: dict[Cell, Layout], scope: Scope) -> None:
        nonlocal clock, known
        assign_built(t, layouts, scope.params[1:])
        clock, known = t.tick(), len(t.kinships)
        body(scope.params[0])

    clock = known = 0
    for _ in range(_MOST_ATTEMPTS):
        scope = b.open_loop(count, _named_holes(layouts))
        path = trace_path(t, scope, partial(iteration, layouts, scope))
        wider = layouts if path.raises else widen(t, layouts, path, horizon, scratch)
        if peels and any(_changes_type(layouts.get(cell), layout) for cell, layout in wider.items()):
            runs = b.and_(b.lt(0, count), as_bool(t, condition.value if condition else True))
            rest = partial(
                loop, t, b.sub(count, 1), lambda k: body(b.add(k, 1)), changing, scratch, condition, attrs, peels - 1
            )
            _peel(t, runs, lambda: (body(ZERO), rest()))
            return
        refuse_conflicts(wider)
        if wider == layouts or (not t.seen_float32 and _strong(wider) == _strong(layouts)):
            yielded = scope.params[1:] if path.raises else at_end_of(t, path, partial(flatten_cells, t, wider))
            args = [count, *flatten_cells(t, wider)]
            # Objects that the body took to be distinct may turn out to be one.
            if all(since >= clock for since in t.kinships[known:]):
                break
        layouts = wider
    else:
        raise CompileError("the variables of this loop change type in every iteration", remedy="give each one type")
    results = _named_holes(wider)
    b.add_stmt(ops.WHILE if condition else ops.FOR, args, results, (scope.block(yielded),), attrs or {})
    assign_built(t, wider, results)


def _changes_type(before: Layout | None, after: Layout) -> bool:
    if isinstance(after, Bundle):
        alike = isinstance(before, Bundle) and len(before.parts) == len(after.parts)
        return any(map(_changes_type, before.parts if alike else [None] * len(after.parts), after.parts))
    return isinstance(after, Conflict) or (isinstance(after, ArrayOrNumber) and not isinstance(before, ArrayOrNumber))


def _peel(t: Tracer, runs: Value, iterations: Callable[[], object]) -> None:
    """For a loop whose first iteration changes the type of a variable, and is therefore written out."""
    b, runs = t.b, t.b.decide(runs)
    if isinstance(runs, Const):
        when(t, runs, iterations)
        return
    horizon = Horizon.here(t, repeats=True)
    ran, skipped = trace_path(t, b.open_arm(runs, True), iterations), Path(b.open_arm(runs, False), {}, False)
    for cell, layout in Meeting(t, (ran, skipped), horizon).layouts.items():
        if isinstance(layout, Conflict):
            skipped.writes[cell] = UNCHANGED
    meeting = Meeting(t, (ran, skipped), horizon)
    meeting.arrive(b.join(runs, ran.scope.block(meeting.yields[0]), skipped.scope.block(meeting.yields[1])))


def flatten_cells(t: Tracer, layouts: Mapping[Cell, Layout]) -> list[Value]:
    return [ir for cell, layout in layouts.items() for ir in flatten(t, layout, cell.value)]


def _named_holes(layouts: Mapping[Cell, Layout]) -> list[Value]:
    named = []
    for cell, layout in layouts.items():
        for k, hole in enumerate(layout.holes()):
            hole.name = None if k else cell.name
            named.append(hole)
    return named


def _first_guess(t: Tracer, value: Object, horizon: Horizon) -> Layout:
    return loosen(t, value, horizon) if is_number(value) or isinstance(value, View) else layout_of(t, value, horizon)


def widen(
    t: Tracer, layouts: Mapping[Cell, Layout], path: Path, horizon: Horizon, scratch: Collection[Cell] = ()
) -> dict[Cell, Layout]:
    """Layouts that also fit what the path left in the cells."""
    cells = [
        cell
        for cell, value in path.writes.items()
        if cell.born < horizon.clock and cell not in scratch
        if cell in layouts or not (value is DEAD or same(value, cell.value))
    ]
    before = {cell: layouts.get(cell) or layout_of(t, cell.value, horizon) for cell in cells}
    wider = dict(layouts)
    with t.journal():
        for cell, value in path.writes.items():
            t.assign(cell, value)
        for cell in cells:
            wider[cell] = join(t, before[cell], layout_of(t, cell.value, horizon), horizon)
    return wider


def refuse_conflicts(layouts: Mapping[Cell, Layout]) -> None:
    for cell, layout in layouts.items():
        if isinstance(layout, Conflict):
            subject = f"`{cell.name}`" if cell.name else "a list, dict or attribute"
            raise CompileError(
                layout.problem.replace("this", subject, 1).replace("the path taken", "the iteration"),
                remedy="give it the same type and length before the loop and after each iteration",
            )


def _strong(layouts: Mapping[Cell, Layout]) -> dict[Cell, Layout]:
    """Python's floats differ from NumPy's only beside a float32."""

    def strong(layout: Layout) -> Layout:
        if isinstance(layout, Bundle):
            return replace(layout, parts=tuple(map(strong, layout.parts)))
        return Number(FLOAT64, False) if layout == Number(FLOAT64, True) else layout

    return {cell: strong(layout) for cell, layout in layouts.items()}
