"""The order in memory that NumPy gives to a new array, which follows that of its operands.

It decides whether `reshape` and `ravel` copy. Compiled code is fastest in C order, so it keeps its arrays so, and
NumPy's strides only go along as a view's `nominal` ones: dead code, unless the array is returned. A program that could
tell the difference is traced again, with its arrays really in NumPy's order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

from enzpy.compiler.analysis.aliases import Aliases, Roots
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.frontend.values.objects import Object, storage
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder, Kind
from enzpy.compiler.ir.maps import for_each_index
from enzpy.compiler.ir.nodes import FALSE, ONE, TRUE, ZERO, Function, Value, const, literal
from enzpy.compiler.ir.types import INT

Ranks = Sequence[Value]  # for each axis, how many others have larger strides
Verdict = tuple[Value, Value]  # whether any operand wants two axes exchanged, and whether any objects


def in_c_order(ndim: int) -> Ranks:
    return [const(INT, k) for k in range(ndim)]


def ranks_of_ufunc(b: Builder, ndim: int, operands: Sequence[View]) -> Ranks:
    """As NumPy's iterator sorts the axes, from the last. An operand has no say about those that it lacks."""
    if all(x.is_c_ordered for x in operands):
        return in_c_order(ndim)

    def poll(new: int, old: int) -> Verdict:
        return _poll(b, [_vote(b, x, -1 - new, -1 - old, must_move=True) for x in operands if new < x.ndim])

    return [b.sub(ndim - 1, place) for place in reversed(_insertion_sort(b, ndim, poll))]


def ranks_of_copy(b: Builder, operands: Sequence[View]) -> Ranks:
    """As `order="K"` and `concatenate` sort the axes."""
    if all(x.is_c_ordered for x in operands):
        return in_c_order(operands[0].ndim)
    return _insertion_sort(b, operands[0].ndim, lambda new, old: _poll(b, [_vote(b, x, old, new) for x in operands]))


def ranks_of_each(b: Builder, count: Value, operand: Callable[[Value], View]) -> Ranks:
    """The same, for any number of operands."""
    with b.inside(b.open(Kind.SEALED)):
        sample = operand(ZERO)
    if sample.is_c_ordered:
        return in_c_order(sample.ndim)
    pairs = list(combinations(range(sample.ndim), 2))

    def step(k: Value, so_far: Sequence[Value]) -> list[Value]:
        x = operand(k)
        return list(map(b.or_, so_far, (part for pair in pairs for part in _poll(b, [_vote(b, x, *pair)]))))

    found = iter(b.loop(count, [FALSE, FALSE] * len(pairs), step))
    verdicts = {pair: (next(found), next(found)) for pair in pairs}
    return _insertion_sort(b, sample.ndim, lambda new, old: verdicts[old, new])


def _vote(b: Builder, x: View, first: int, second: int, must_move: bool = False) -> tuple[Value, Value]:
    """Whether the two axes can be compared, and if so whether the first has the smaller stride."""
    one, other = x.axes[first], x.axes[second]
    counts = b.and_(b.ne(one.size, 1), b.ne(other.size, 1))
    if x.descending and not (x.nominal or x.repeats) and len(one.steps) == len(other.steps) == 1:
        return counts, TRUE if one.steps[0][0] > other.steps[0][0] else FALSE
    strides = x.in_numpy().axis_strides(b)
    near, far = (b.max(strides[k], b.emit(ops.NEG, strides[k])) for k in (first, second))
    return b.and_(counts, b.lt(0, b.min(near, far))) if must_move else counts, b.lt(near, far)


def _poll(b: Builder, votes: Sequence[tuple[Value, Value]]) -> Verdict:
    against = [b.and_(counts, b.not_(wanted)) for counts, wanted in votes]
    in_favour = (b.and_(*vote) for vote in votes)
    return reduce(b.or_, [FALSE, *(x for x in in_favour if x not in against)]), reduce(b.or_, [FALSE, *against])


def _insertion_sort(b: Builder, ndim: int, poll: Callable[[int, int], Verdict]) -> list[Value]:
    """The place of each axis. A new one goes ahead of those that some operand wants it to, until any objects."""
    places: list[Value] = []
    for new in range(ndim):
        verdicts = [(place, *poll(new, old)) for old, place in enumerate(places)]
        limit = reduce(b.max, (b.select(against, old, -1) for old, _, against in verdicts), b.sub(ZERO, 1))
        choices = (b.select(b.and_(wanted, b.lt(limit, old)), old, new) for old, wanted, _ in verdicts)
        place = reduce(b.min, choices, b.add(ZERO, new))
        places = [*(b.add(old, b.cast(b.le(place, old), INT)) for old in places), place]
    return places


def laid_out(t: Tracer, view: View, ranks: Ranks) -> View:
    """A new array, which NumPy has without gaps and with its axes in this order."""
    b, shape = t.b, view.shape
    long = [literal(rank) for rank, size in zip(ranks, shape, strict=True) if size is not ONE]
    if len(long) < 2 or (None not in long and long == sorted(long)):
        if view.contiguous:
            return replace(view, nominal=None) if view.nominal else view
        strides = b.dense_strides(shape)
    else:
        inside = [[b.select(b.lt(rank, other), n, 1) for other, n in zip(ranks, shape, strict=True)] for rank in ranks]
        strides = tuple(map(b.product, inside))
    if not t.hints.real_orders:
        return view.with_nominal(b, strides)
    copy = View.empty(b, view.dtype, shape)
    copy = copy if strides == copy.strides else View.strided(copy.pointer, view.dtype, shape, strides)
    for_each_index(b, shape, lambda index: b.store(copy.access(b, index), view.load(b, index).ir), fills=True)
    return copy


def with_gaps(t: Tracer, view: View, strides: Sequence[Value]) -> View:
    """A new array, which has these strides in NumPy. Its gaps show only if it is itself reshaped."""
    if t.hints.real_gaps:
        return spread(t.b, view, strides)
    t.compacted.add(view.pointer)
    return like_copy(t, view, View.strided(view.pointer, view.dtype, view.shape, strides))


def spread(b: Builder, view: View, strides: Sequence[Value]) -> View:
    """A copy that really has these strides."""
    copy = View.strided(b.zeros_like(storage(view.dtype), view.shape, strides), view.dtype, view.shape, strides)
    b.nest(view.shape, lambda index: b.store(copy.access(b, index), view.load(b, index).ir))
    return copy


def like_ufunc(t: Tracer, result: View, operands: Sequence[Object]) -> View:
    return laid_out(t, result, ranks_of_ufunc(t.b, result.ndim, [x for x in operands if isinstance(x, View)]))


def like_copy(t: Tracer, result: View, *operands: View) -> View:
    return laid_out(t, result, ranks_of_copy(t.b, operands))


def copy_alike(t: Tracer, view: View) -> View:
    """A copy that stands for the array itself, and so reshapes as that does, gaps and all."""
    b = t.b
    if view.contiguous and not view.nominal:
        return view.copy(b)
    if t.hints.real_orders:
        return replace(view.plain(b).snapshot(b), readonly=False)
    return view.copy(b).with_nominal(b, view.in_numpy().axis_strides(b))


def fortran_if(t: Tracer, result: View, condition: Value) -> View:
    ranks = in_c_order(result.ndim)
    return laid_out(t, result, list(map(partial(t.b.select, condition), ranks[::-1], ranks)))


# Where the difference shows.


def note_reshaping(t: Tracer, original: View, result: View) -> None:
    """The result may be a view where NumPy's is a copy, or the reverse. The library's code relies on neither."""
    reordered = bool(original.nominal) and not t.hints.real_orders
    if (reordered or t.compacted) and not t.in_library:
        t.b.add_stmt(ops.STANDS_IN, (result.pointer, original.pointer, FALSE))
        t.reshapings[t.b.scope.stmts[-1]] = reordered


def shows_order(t: Tracer, roots: Roots, aliases: Aliases) -> bool:
    """Whether it has taken part in such a reshaping."""
    noted = (stmt for stmt, reordered in t.reshapings.items() if reordered)
    return any(not roots.isdisjoint(aliases.roots_of(stmt.args)) for stmt in noted)


def require_real_orders(t: Tracer) -> None:
    if not t.hints.real_orders:
        t.hints.real_orders = True
        raise Retrace


def retrace_if_order_shows(t: Tracer, function: Function) -> None:
    """It does if an array or what it was reshaped to is written afterwards."""
    if t.reshapings:
        aliases = Aliases(function)
        writes, compacted = Overwrites(function.body, aliases), set(aliases.roots_of(t.compacted))
        for stmt in (stmt for stmt in function.body.walk() if stmt in t.reshapings):
            writers = (writer for pointer in stmt.args[:2] for writer in writes.writers_after(stmt, pointer))
            if any(writer.op not in (ops.CLOBBER, ops.SUSPEND) for writer in writers):
                if not compacted.isdisjoint(aliases.roots(stmt.args[1])):
                    t.hints.real_gaps = t.hints.real_orders = True
                    raise Retrace
                if t.reshapings[stmt]:
                    require_real_orders(t)
