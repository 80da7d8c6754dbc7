"""Makes the copies of one argument's arrays overlap as the originals do, where the function could tell.

Each array is first copied by itself, which is free if it is only read, and gives each name its own share of the
derivative. `review` then finds the arrays that may overlap one whose copy is written, and the next attempt puts those
in one buffer. Two arrays from Python are assumed to be apart: each call checks, and `Job.joined` has exceptions.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations, product
from typing import TypeVar

from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.frontend.values.objects import storage
from enzpy.compiler.frontend.values.tracer import Parting, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, ZERO, Access, Function, Value

T = TypeVar("T", bound=Hashable)


def span(b: Builder, view: View) -> tuple[Value, Value]:
    """Where its elements start and end, from its pointer."""
    lowest, elements = b.reach(view.shape, view.axis_strides(b))
    start = b.add(b.dot(view.origin, view.strides), lowest)
    return start, b.add(start, elements)


def site_of(t: Tracer, *details: Hashable) -> Hashable:
    """A name for a copy that is the same in every attempt at a job."""
    return t.b.span, len(t.modes), *details


def rejoined(t: Tracer, site: Hashable, originals: Sequence[View], copies: Sequence[View]) -> list[View]:
    """The copies, with those that must overlap moved into one buffer. The originals are measured, but not read."""
    result, forms = list(copies), [(x.dtype, copy.dtype) for x, copy in zip(originals, copies, strict=True)]
    # One site may be reached with several structures. To join arrays that do not overlap costs only time.
    pairs = [(i, j) for i, j in t.hints.overlaps.get(site, ()) if j < len(forms) and forms[i] == forms[j]]
    leaders = _components(sorted(pairs))
    for leader in sorted(set(leaders.values())):
        family = sorted(k for k in leaders if leaders[k] == leader)
        views = _in_one_buffer(t.b, [originals[k] for k in family], [copies[k] for k in family])
        for k, view in zip(family, views, strict=True):
            result[k] = view
    t.partings.append(Parting(site, list(zip(originals, result, strict=True))))
    return result


def _in_one_buffer(b: Builder, originals: Sequence[View], contents: Sequence[View]) -> list[View]:
    """An element that several arrays hold comes from the first of the largest, which so has its derivative."""
    bases = [b.emit(ops.DISTANCE, view.pointer, originals[0].pointer) for view in originals]
    spans = [[b.add(base, x) for x in span(b, view)] for base, view in zip(bases, originals, strict=True)]
    starts, size = _without_gaps(b, spans, len({base_of(view.pointer) for view in originals}) > 1)
    buffer, views = b.alloc(storage(contents[0].dtype), size, zeroed=True), []
    for original, source, base, (low, _), start in zip(originals, contents, bases, spans, starts, strict=True):
        first = b.offset(buffer, b.add(base, b.sub(start, low)))
        views.append(replace(original, pointer=first, dtype=source.dtype, readonly=original.repeats))
    sizes = [
        _lesser(b, b.product(view.shape), b.sub(high, low)) for view, (low, high) in zip(views, spans, strict=True)
    ]
    turns: list[Value] = [ZERO] * len(views)
    for i, j in combinations(range(len(views)), 2):
        smaller = b.lt(sizes[i], sizes[j])
        turns[i], turns[j] = b.add(turns[i], b.select(smaller, 0, 1)), b.add(turns[j], b.select(smaller, 1, 0))

    def fill(view: View, source: View) -> None:
        def element(index: Sequence[Value]) -> None:
            place = b.dot(view.moved(b, view.axes, index), view.strides)  # flat, since its elements may repeat
            b.store(Access(view.pointer, (place,), (ONE,)), b.load(source.access(b, index)))

        b.nest(view.shape, element)

    def take_turn(index: Sequence[Value]) -> None:
        for turn, view, source in zip(turns, views, contents, strict=True):
            b.branch(b.eq(turn, index[0]), partial(fill, view, source))

    b.nest([b.add(ZERO, len(views))], take_turn)
    return views


def _without_gaps(b: Builder, spans: Sequence[Sequence[Value]], may_be_apart: bool) -> tuple[list[Value], Value]:
    """Where each span starts once the memory that belongs to none is left out, and how much remains."""
    lows, highs = zip(*spans, strict=True)
    first, last = reduce(partial(_lesser, b), lows), reduce(partial(_greater, b), highs)
    gaps = []  # before each span; of those that start together, only the first has one
    for i, low in enumerate(lows) if may_be_apart else ():
        earlier = [(b.le if j < i else b.lt)(other, low) for j, other in enumerate(lows)]
        ends = [b.select(earlier[j], high, first) for j, high in enumerate(highs) if j != i]
        gaps.append((low, _greater(b, b.sub(low, reduce(partial(_greater, b), ends)), ZERO)))

    def place(point: Value) -> Value:
        return reduce(b.sub, (b.select(b.le(low, point), gap, 0) for low, gap in gaps), b.sub(point, first))

    return list(map(place, lows)), place(last)


def _lesser(b: Builder, x: Value, y: Value) -> Value:
    """Not `min`, into whose nests the prover would look for exponentially long."""
    return b.select(b.lt(x, y), x, y)


def _greater(b: Builder, x: Value, y: Value) -> Value:
    return b.select(b.lt(x, y), y, x)


def review(t: Tracer, function: Function, joined: Sequence[tuple[str, str]]) -> None:
    """Learn which copies must overlap, and tell the runtime which of the function's arrays must not."""
    partings = [parting for parting in t.partings if len(parting.arrays) > 1]
    if not partings:
        return
    aliases, parameters = Aliases(replace(function, overlapping=False)), t.inputs.parameters
    written = _written(function, aliases, partings)
    positions = {values[0]: k for k, values in enumerate(t.inputs.signature)}
    labels = {first: t.importer.labels[parameters[k].step] for first, k in positions.items()}
    families, together, changed = _components(joined), list[tuple[int, int]](), set[int]()

    def may_overlap(one: View, other: View) -> bool:
        ours, theirs = ({families.get(labels.get(root, "")) for root in aliases.roots(x.pointer)} for x in (one, other))
        return aliases.may_alias(one.pointer, other.pointer) or bool((ours & theirs) - {None})

    for site, arrays, is_complete in partings:
        dirty = [k for k, (_, copy) in enumerate(arrays) if not written.isdisjoint(aliases.roots(copy.pointer))]
        for i, j in product(dirty, range(len(arrays))):
            if i != j and may_overlap(arrays[i][0], arrays[j][0]):
                t.hints.overlaps.setdefault(site, set()).update([(min(i, j), max(i, j))] if is_complete else ())
        given = [[positions[root] for root in aliases.roots(x.pointer) if root in positions] for x, _ in arrays]
        if suspects := [k for i in dirty for k in given[i]]:
            changed.update(suspects)
            together += [(suspects[0], k) for each in given for k in each]
    numbers: dict[object, int] = {}
    for k, argument in _components(together).items():
        family = numbers.setdefault(families.get(t.importer.labels[parameters[k].step], k), len(numbers))
        parameters[k] = parameters[k]._replace(argument=argument, family=family, copy_written=k in changed)


def _written(function: Function, aliases: Aliases, partings: Sequence[Parting]) -> set[Value]:
    """The roots that are written, and those whose copies are."""
    writers = (stmt for stmt in function.body.walk() if stmt.op not in (ops.CLOBBER, ops.SUSPEND))
    written, size = set(aliases.roots_of(pointer for stmt in writers for pointer in ops.pointers_written(stmt))), -1
    while size != (size := len(written)):
        for original, copy in (pair for parting in reversed(partings) for pair in parting.arrays):
            if not written.isdisjoint(aliases.roots(copy.pointer)):
                written |= aliases.roots(original.pointer)
    return written


def _components(edges: Iterable[tuple[T, T]]) -> dict[T, T]:
    """For each node of a graph, one that stands for its connected component."""
    parents: dict[T, T] = {}

    def leader(node: T) -> T:
        while parents.setdefault(node, node) != node:
            node = parents[node]
        return node

    for first, second in edges:
        parents[leader(second)] = leader(first)
    return {node: leader(node) for node in parents}
