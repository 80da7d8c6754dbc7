"""Loops over traced code. The body is traced again until the layouts of the cells that it assigns have settled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from enzpy.compiler.frontend.flow.control import Merge, Path, assign_built, at_end_of, trace_path, when
from enzpy.compiler.frontend.flow.joins import from_first_value, join, layout_of, loosen
from enzpy.compiler.frontend.flow.layouts import (
    ArrayOrNumber,
    Bundle,
    Conflict,
    JoinPoint,
    Layout,
    Number,
    SeriesOf,
    flatten,
    holds_copies,
    same,
)
from enzpy.compiler.frontend.values.numbers import as_bool
from enzpy.compiler.frontend.values.objects import (
    DEAD,
    FLOAT64,
    UNCHANGED,
    Cell,
    Object,
    is_number,
)
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Loop
from enzpy.compiler.ir.builder import Scope
from enzpy.compiler.ir.labels import open_loops
from enzpy.compiler.ir.nodes import ZERO, Const, Value
from enzpy.compiler.ir.types import MAX_EXTENT
from enzpy.errors import CompileError

_MOST_ATTEMPTS = 24  # at finding the layouts of a loop's variables
_DEEPEST_NEST = 12  # below it, a failed attempt counts twice towards the limit, since the loops around will repeat it
_MOST_PEELED = 2  # iterations, after which the types must have settled


def loop(
    t: Tracer,
    count: Value,
    body: Callable[[Value], object],
    changing: Sequence[Cell] = (),
    scratch: Collection[Cell] = (),
    condition: Cell | None = None,
    attrs: Loop = PLAIN_LOOP,
    peels: int = _MOST_PEELED,
) -> None:
    """Trace `body` as a loop of `count` iterations, or fewer if the cell `condition` becomes false.

    Cells that are known to be `changing` save an attempt; those that are `scratch` are never read before being set.
    """
    b, join_point = t.b, JoinPoint.here(t, repeats=True)
    carried = ([condition] if condition else []) + list(changing)
    layouts = {cell: _first_guess(t, cell.value, join_point) for cell in carried}

    clock = known = 0
    checkpointed = attrs.checkpoint is not None
    capacities: dict[Cell, Value] = {}
    moved: list[Cell] = []

    def iteration(layouts: dict[Cell, Layout], scope: Scope) -> None:
        nonlocal clock, known
        assign_built(t, layouts, scope.params[1:])
        if checkpointed:
            capacities.update((cell, cell.value.capacity) for cell in layouts if isinstance(cell.value, Series))
            t.reserved.update(dict.fromkeys(capacities.values(), 0))
        clock, known = t.tick(), len(t.kinships)
        body(scope.params[0])

    def first_and_rest() -> None:
        body(ZERO)
        loop(t, b.sub(count, 1), lambda k: body(b.add(k, 1)), changing, scratch, condition, attrs, peels - 1)

    if attrs.parallel:  # every iteration may belong to a kernel
        peels = 0
    for _ in range(_MOST_ATTEMPTS):
        scope = b.open_loop(count, _named_holes(layouts))
        t.loop_starts[scope], nodes = join_point.clock, t.nodes
        path = trace_path(t, scope, partial(iteration, layouts, scope))
        wider = layouts if path.raises else widen(t, layouts, path, join_point, scratch)
        if peels and any(_changes_type(layouts.get(cell), layout) for cell, layout in wider.items()):
            _peel(t, b.and_(b.lt(0, count), as_bool(t, condition.value if condition else True)), first_and_rest)
            return
        refuse_conflicts(wider)
        if checkpointed and (filled := _filled_lists(path, join_point, {*wider, *scratch, *moved})):
            for cell in filled:
                t.assign(cell, cell.value.with_room(b, ZERO))
            moved += filled
            continue
        if wider == layouts or (not t.seen_float32 and _strong(wider) == _strong(layouts)):
            yielded = scope.params[1:] if path.raises else at_end_of(t, path, partial(flatten_cells, t, wider))
            for cell, capacity in capacities.items():
                _reserve(t, cell, wider[cell], b.mul(b.min(b.max(count, 0), MAX_EXTENT), t.reserved[capacity]))
            args = [count, *flatten_cells(t, wider)]
            # Objects that the body took to be distinct may turn out to be one.
            if all(since >= clock for since in t.kinships[known:]):
                break
        t.nodes += t.nodes - nodes if len(list(open_loops(b))) >= _DEEPEST_NEST else 0
        layouts = {
            cell: layout if getattr(layouts.get(cell), "forms", True) else from_first_value(t, layout, cell.value)
            for cell, layout in wider.items()
        }
    else:
        raise CompileError("the variables of this loop change type in every iteration", remedy="give each one type")
    for cell in path.writes:
        # What the body went on to put in a list, a later iteration changes.
        if cell.sealed and not join_point.clock <= cell.born <= t.clock:
            subject = f"`{cell.name}`" if cell.name else "an object"
            raise CompileError(
                f"{subject} changes in this loop, but a list that grows keeps it",
                remedy="put a copy in the list, or give a closure the value as a default argument",
            )
    results = _named_holes(wider)
    b.add_stmt(ops.WHILE if condition else ops.FOR, args, results, (scope.block(yielded),), attrs)
    assign_built(t, wider, results)


def _filled_lists(path: Path, join_point: JoinPoint, others: Collection[Cell]) -> list[Cell]:
    """The lists whose items a step replaces. They move to memory of a known size, which a snapshot can hold."""
    lists = (cell for cell in path.writes if isinstance(cell.value, Series) and not cell.may_alias)
    return [cell for cell in lists if cell.born < join_point.clock and cell not in others]


def _reserve(t: Tracer, cell: Cell, layout: Layout, more: Value) -> None:
    """A list that never moves to larger memory is like an array that the steps fill, and stays out of the snapshots."""
    if isinstance(layout, SeriesOf) and (more is not ZERO or not (cell.may_alias or cell.sealed)):
        t.assign(cell, Series.of(t, cell.value, layout.item).with_room(t.b, more))


def _changes_type(before: Layout | None, after: Layout) -> bool:
    if isinstance(after, Bundle):
        parts = before.parts if isinstance(before, Bundle) else ()
        return any(_changes_type(parts[k] if k < len(parts) else None, part) for k, part in enumerate(after.parts))
    return isinstance(after, Conflict) or (isinstance(after, ArrayOrNumber) and not isinstance(before, ArrayOrNumber))


def _peel(t: Tracer, runs: Value, iterations: Callable[[], object]) -> None:
    """For a loop whose first iteration changes the type of a variable, and is therefore written out."""
    b, runs = t.b, t.b.decide(runs)
    if isinstance(runs, Const):
        t.peeled.append(b.scope)
        when(t, runs, iterations)
        return
    join_point = JoinPoint.here(t, repeats=True)
    ran, skipped = trace_path(t, b.open_arm(runs, True), iterations), Path(b.open_arm(runs, False), {}, False)
    for cell, layout in Merge(t, (ran, skipped), join_point).layouts.items():
        if isinstance(layout, Conflict):
            skipped.writes[cell] = UNCHANGED
    merge = Merge(t, (ran, skipped), join_point)
    merge.arrive(b.join(runs, ran.scope.block(merge.yields[0]), skipped.scope.block(merge.yields[1])))


def flatten_cells(t: Tracer, layouts: Mapping[Cell, Layout]) -> list[Value]:
    return [ir for cell, layout in layouts.items() for ir in flatten(t, layout, cell.value)]


def _named_holes(layouts: Mapping[Cell, Layout]) -> list[Value]:
    named = []
    for cell, layout in layouts.items():
        for k, hole in enumerate(layout.holes()):
            hole.name = None if k else cell.name
            named.append(hole)
    return named


def _first_guess(t: Tracer, value: Object, join_point: JoinPoint) -> Layout:
    return (
        loosen(t, value, join_point) if is_number(value) or isinstance(value, View) else layout_of(t, value, join_point)
    )


def widen(
    t: Tracer, layouts: Mapping[Cell, Layout], path: Path, join_point: JoinPoint, scratch: Collection[Cell] = ()
) -> dict[Cell, Layout]:
    """Layouts that also fit what the path left in the cells."""
    cells = [
        cell
        for cell, value in path.writes.items()
        if cell.born < join_point.clock and cell not in scratch
        if cell in layouts or not (value is DEAD or same(value, cell.value))
    ]
    before = {cell: layouts.get(cell) or layout_of(t, cell.value, join_point) for cell in cells}
    wider = dict(layouts)
    with t.journal():
        for cell, value in path.writes.items():
            t.assign(cell, value)
        for cell in cells:
            wider[cell] = join(t, before[cell], layout_of(t, cell.value, join_point), join_point)
    for cell in filter(lambda cell: holds_copies(wider[cell]), cells):  # objects must also fit as they are on entry
        wider[cell] = join(t, wider[cell], layout_of(t, cell.value, join_point), join_point)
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
