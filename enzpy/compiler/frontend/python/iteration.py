"""What can be looped over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from enzpy.compiler.frontend.flow import control, loops
from enzpy.compiler.frontend.flow.joins import common_item
from enzpy.compiler.frontend.flow.layouts import Conflict, Fixed
from enzpy.compiler.frontend.flow.rolled_loops import rolled
from enzpy.compiler.frontend.flow.tables import is_long, look_up
from enzpy.compiler.frontend.python.attributes import find_method
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import OVERFLOW, as_bool, as_index, integer
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Cell,
    Container,
    DictView,
    Entries,
    Known,
    Object,
    Range,
    is_dict,
)
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Failure, Loop
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import TRUE, ZERO, Value, const, literal
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError

MOST_UNROLLED = 1024
_USUALLY_UNROLLED = 32  # for a comprehension or a built-in function
_RESIZED = "a list cannot change its length while it is looped over"


@dataclass(frozen=True)
class Items:
    count: Value  # a negative one means none
    get: Callable[[Value], Object]
    # If set, there are at most this many, and `get` takes only literals: the items may differ in type.
    unrolled: int | None = None
    attrs: Loop = PLAIN_LOOP
    rolls: bool = False  # `get` takes any index after all, if they turn out to be alike


class Stream:
    """An iterator. Like Python's, it can be used once. A generator has `run`, which feeds its items to a function."""

    def __init__(
        self,
        t: Tracer,
        items: Items | None = None,
        run: Callable[[Callable[[Object], object], Cell | None], None] | None = None,
    ) -> None:
        self.items, self.run, self._scope, self._used = items, run, t.b.scope, t.cell(False)

    def use(self, t: Tracer) -> None:
        if self._used.value is not False or not self._scope.active:
            raise CompileError(
                "an iterator can be used only once, where it was made", remedy="write it in the `for` itself"
            )
        t.assign(self._used, True)


def range_length(t: Tracer, start: Value, stop: Value, step: Value) -> Value:
    b = t.b
    if not t.in_kernel:
        b.check(b.emit(ops.SUB_FITS, stop, start), OVERFLOW)
    span = b.sub(stop, start)
    if literal(step) in (1, -1):
        return b.mul(span, step)
    nearer = b.sub(span, b.select(b.lt(step, 0), -1, 1))
    return b.add(b.emit(ops.FLOOR_DIV, nearer, step), 1)


def iterator(t: Tracer, x: Object) -> Object:
    """What a loop over `x` really runs over."""
    x = control.require(t, x)
    method = find_method(t, x, "__iter__")
    return x if method is None else control.require(t, t.call(method))


def items_of(t: Tracer, x: Object) -> Items:
    b, x = t.b, iterator(t, x)
    if isinstance(x, Stream):
        if x.items is None:
            return items_of(t, collect(t, x))
        x.use(t)
        return x.items
    if isinstance(x, Range):
        start, stop, step = (as_index(t, bound, "a range's bound") for bound in (x.start, x.stop, x.step))
        return Items(range_length(t, start, stop, step), lambda k: integer(b.add(start, b.mul(k, step))), None, x.attrs)
    if isinstance(x, View) and x.ndim:
        return Items(x.shape[0], lambda k: row(t, x, k))
    if is_dict(x) or isinstance(x, DictView):
        return _items_of_dict(t, DictView("keys", x) if is_dict(x) else x)
    fixed = control.require(t, x.cell.value) if isinstance(x, Container) else x
    if isinstance(fixed, Series):
        return Items(fixed.length, partial(_item_of_series, t, x, fixed.length))
    if not isinstance(fixed, tuple | str):
        raise CompileError(f"cannot loop over {describe(x)}", remedy="loop over a range, an array, a tuple or a list")

    def get(k: Value) -> Object:
        now = x.cell.value if isinstance(x, Container) else fixed
        if not isinstance(now, tuple | str) or len(now) != len(fixed):
            raise _resized()
        return _item(t, now, k)

    return Items(const(INT, len(fixed)), get, len(fixed), rolls=_may_roll(fixed))


def _items_of_dict(t: Tracer, view: DictView) -> Items:
    def entries() -> Entries:
        return control.require(t, control.require(t, view.source).cell.value)  # type: ignore[no-any-return]

    keys = entries().keys

    def get(k: Value) -> Object:
        if (now := entries()).keys != keys:
            raise CompileError("a dict cannot change its keys while it is looped over", remedy="loop over `list(...)`")
        return _item(t, view.shown(now), k)

    return Items(const(INT, len(keys)), get, len(keys), rolls=True)


def _may_roll(items: Sequence[Object]) -> bool:
    """Letters, and literals in general, are worth more to the optimiser than their loop would save."""
    return not all(isinstance(item, str | int | float) for item in items)


def _item(t: Tracer, items: Sequence[Object], index: Value) -> Object:
    if (known := literal(index)) is not None:
        return items[known]
    if (found := look_up(t, index, items)) is UNBOUND:
        raise CompileError("the items of this list differ in type")
    return found


def _item_of_series(t: Tracer, x: Object, length: Value, index: Value) -> Object:
    now = control.require(t, x.cell.value) if isinstance(x, Container) else x
    if not isinstance(now, Series):
        raise _resized()
    t.b.check(t.b.eq(now.length, length), Failure("RuntimeError", _RESIZED))
    return now.item_at(t, index)


def _resized() -> CompileError:
    return CompileError(_RESIZED, remedy="loop over a copy")


def row(t: Tracer, view: View, index: Value) -> Object:
    """One item of an array, at an index that is known to be in range."""
    part = replace(view, axes=view.axes[1:], origin=view.moved(t.b, view.axes[:1], [index]))
    return part if part.ndim else part.load(t.b, ())


def fixed_count(items: Items, most: int) -> int | None:
    """How many iterations to write out, if there are few enough."""
    count = literal(items.count) if items.unrolled is None else items.unrolled
    return None if count is None or count > most else max(count, 0)


def for_each(t: Tracer, x: Object, consume: Callable[[Object], object], until: Cell | None = None) -> None:
    """Once the cell `until` is true, no more items are made."""
    x = iterator(t, x)
    if isinstance(x, Stream) and x.run is not None:
        x.use(t)
        x.run(consume, until)
        return
    items = items_of(t, x)

    def visit(items: Items, k: Value) -> None:
        wanted = t.b.not_(as_bool(t, until.value)) if until else TRUE
        control.when(t, wanted, lambda: consume(items.get(k)))

    def unroll(count: int) -> None:
        for k in (const(INT, k) for k in range(count)):
            control.when(t, t.b.lt(k, items.count), partial(visit, items, k))

    repeat(t, items, _USUALLY_UNROLLED, unroll, lambda items: loops.loop(t, items.count, partial(visit, items)))


def repeat(t: Tracer, items: Items, usually: int, unroll: Callable[[int], None], loop: Callable[[Items], None]) -> None:
    """Write a loop out if it must be or is shorter than `usually`, and also if that is the only way to compile it."""
    if items.rolls and is_long(t, range(items.unrolled or 0)) and _roll(t, items, loop):
        return
    count = fixed_count(items, MOST_UNROLLED)
    if items.unrolled is not None and count is None:
        raise CompileError(
            f"cannot loop over a list or tuple of more than {MOST_UNROLLED} items", remedy="use an array"
        )
    site, peeled = (t.b.span, count), len(t.peeled)
    if count is None or (items.unrolled is None and count > usually and site not in t.hints.unrolled):
        try:
            loop(items)
            return
        except CompileError:
            if count is None:
                raise
            if any(scope is t.b.scope for scope in t.peeled[peeled:]):
                t.hints.unrolled.add(site)
                raise Retrace from None
    unroll(count)


def _roll(t: Tracer, items: Items, loop: Callable[[Items], None]) -> bool:
    """Trace the body once for all the items, unless an earlier attempt has shown that to be no good."""
    site = (t.b.span, items.unrolled, len(t.rolling.open))
    if site in t.hints.rolling.unrolled:
        return False

    def get(k: Value) -> Object:
        begin(k)
        return items.get(k)

    with rolled(t, site) as begin:
        loop(replace(items, count=t.b.min(items.count, items.unrolled or 0), get=get))
    return True


def collect(t: Tracer, x: Object) -> Container:
    """A new list of the items."""
    result = t.new_list(())
    for_each(t, x, lambda item: append(t, result, item))
    return result


def append(t: Tracer, target: Container, item: Object) -> None:
    items = control.require(t, target.cell.value)
    t.mutate(target.cell, fitting(t, items, item).appended(t, item) if isinstance(items, Series) else (*items, item))


def fitting(t: Tracer, series: Series, item: Object) -> Series:
    """The same items, in a layout that also has room for another."""
    layout = common_item(t, [series.item, Fixed(item)])
    if isinstance(layout, Conflict):
        raise CompileError(
            f"cannot put {describe(item)} among the other items of a list whose length is known only at run time",
            remedy="give all its items one type, or use two lists",
        )
    return Series.of(t, series, layout)


def as_series(t: Tracer, items: tuple[Object, ...] | Series) -> Series:
    if isinstance(items, Series):
        return items
    layout = common_item(t, list(map(Fixed, items)))
    if isinstance(layout, Conflict):
        raise CompileError("the items of this list differ in type, so a position must be known when compiling")
    return Series.of(t, items, layout)


def generated(t: Tracer, count: Value, item: Callable[[Value], Object]) -> Container:
    """A new list of `count` items."""
    return collect(t, Stream(t, Items(count, item)))


def fixed_items(t: Tracer, x: Object, purpose: str) -> tuple[Object, ...]:
    """All the items, whose number must be known."""
    if isinstance(x, tuple):
        return tuple(x)
    items = items_of(t, x)
    count = fixed_count(items, MOST_UNROLLED)
    if count is None or items.count.serial:
        compile_in_extents(t, items.count)
        raise CompileError(
            f"{purpose} needs a short length that is known when compiling, but this is {describe(x)}",
            remedy="index or unpack its items by name, or pass it whole",
        )
    return tuple(items.get(const(INT, k)) for k in range(count))


def compile_in_extents(t: Tracer, needed: Value) -> None:
    """Trace again with the arguments' extents as literals, if that would make `needed` one."""
    extents = {size for view in t.inputs.views.values() for size in view.shape}
    leaves, pending, seen = set(), [needed], set()
    while pending:
        if (value := pending.pop()).serial and value not in seen:
            seen.add(value)
            leaves |= set() if value.source else {value}
            pending += value.source.args if value.source else ()
    names = {size.name for size in leaves if size.name}
    if leaves <= extents and not names <= t.hints.fixed_extents:
        t.hints.fixed_extents |= names
        raise Retrace


def zip_of_rows(t: Tracer, x: Object) -> Object:
    """`zip(*x)`, which takes a list of tuples apart however long it is."""
    rows = contents_of(collect(t, x))
    if not isinstance(rows, Series):
        return t.call(Known("builtins.zip"), *rows)
    with t.b.inside(t.b.open(Kind.SEALED)):
        width = len(fixed_items(t, rows.item_at(t, ZERO), "`zip(*...)`"))

    def column(k: Value) -> Object:
        return generated(t, rows.length, lambda row: fixed_items(t, rows.item_at(t, row), "")[literal(k)]).cell.value

    return Stream(t, Items(t.b.select(t.b.lt(0, rows.length), width, 0), column, width))


def unpack(t: Tracer, x: Object, count: int) -> list[Object]:
    """Exactly `count` items, for an assignment."""
    items = items_of(t, x)
    length = t.b.max(items.count, ZERO)
    failure = Failure("ValueError", f"expected {count} values to unpack, but got {{}}")
    if literal(length) not in (None, count):
        t.fail(failure, length)
    t.b.check(t.b.eq(length, count), failure, length)
    return [items.get(const(INT, k)) for k in range(count)]
