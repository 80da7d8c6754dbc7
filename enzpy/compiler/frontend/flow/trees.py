"""Traced structures, seen as trees whose leaves are numbers and arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.flow.rolled_loops import require_fixed_lists
from enzpy.compiler.frontend.flow.runtime_choice import as_one_object
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_ir, number, type_of
from enzpy.compiler.frontend.values.objects import (
    UNCHANGED,
    Annotated,
    Cell,
    Container,
    Either,
    Entity,
    Entries,
    Function,
    Maybe,
    Object,
    Partial,
    Range,
    Record,
    Scalar,
    decompose,
    is_number,
    recompose,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled, unlabelled
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.nodes import Value
from enzpy.errors import CompileError


def is_float(x: Object) -> bool:
    return isinstance(x, float) or (isinstance(x, Scalar) and x.dtype.kind == "f")


def is_float_array(x: Object) -> bool:
    return isinstance(x, View) and x.is_float


def has_derivative(x: Object) -> bool:
    return is_float(x) or is_float_array(x)


def is_branch(x: Object) -> bool:
    """Whether it is an object whose cells are part of the tree."""
    if isinstance(x, Record):
        return x.is_structure
    return isinstance(x, Container) or (isinstance(x, Function) and bool(x.cells()))


def children(x: Object) -> tuple[Object, ...] | None:
    """The parts of an immutable node, or None if it is not one."""
    if isinstance(x, Entries):
        return x.values
    if isinstance(x, Partial):
        return (x.function, *x.args, *(value for _, value in x.keywords))
    return None if isinstance(x, Range | slice | Annotated) else decompose(x)


def with_children(x: Object, parts: Sequence[Object]) -> Object:
    if isinstance(x, Entries):
        return replace(x, values=tuple(parts))
    if not isinstance(x, Partial):
        return recompose(type(x), parts)
    end = 1 + len(x.args)
    keywords = tuple(zip(dict(x.keywords), parts[end:], strict=True))
    return replace(x, function=parts[0], args=tuple(parts[1:end]), keywords=keywords)


def corresponding(x: Object, other: Object, mismatch: Callable[[], Exception]) -> list[Object]:
    """The children of `other`, or the values in its cells, in the order of those of `x`."""
    if isinstance(x, Entity):
        alike = type(other) is type(x) and (isinstance(x, Function) or other.form() == x.form())
        if not alike or list(other.cells()) != list(x.cells()):
            raise mismatch()
        return [cell.value for cell in other.cells().values()]
    if isinstance(x, Entries):
        if not isinstance(other, Entries) or set(x.keys) != set(other.keys):
            raise mismatch()
        return [other.values[other.keys.index(key)] for key in x.keys]
    if isinstance(x, Labelled) and not isinstance(other, Labelled):  # an array will do for its shadow
        return [other, x.index, x.rows]
    parts = children(other)
    if parts is None or isinstance(x, tuple) != isinstance(other, tuple) or len(parts) != len(children(x) or ()):
        raise mismatch()
    return list(parts)


def map_leaves(
    t: Tracer,
    transform: Callable[..., Object],
    tree: Object,
    *others: Object,
    opens: Callable[[Object], bool] = is_branch,
    separate: bool = False,
    made: dict[Entity | Cell, Object] | None = None,
    cells_of: Callable[[Entity], Mapping[Any, Cell]] = lambda x: x.cells(),
    finish: Callable[[Entity, Entity], Entity] = lambda x, twin: twin,
) -> Object:
    """A new structure like `tree`, of `transform` applied to each leaf and to its counterparts in `others`.

    An object that is reached twice is made once, unless they are to be `separate`. `made` holds those made so far.
    `finish` is given each object with its complete twin, and returns what is to stand in its place.
    """
    made = {} if made is None else made

    def visit(x: Object, *ys: Object) -> Object:
        def paired() -> list[list[Object]]:
            return [corresponding(x, y, partial(_mismatch, x, y)) for y in ys]

        x = as_one_object(t, x) if isinstance(x, Either) else x
        if opens(x):
            if x in made:
                return made[x]
            cells = cells_of(x)
            fresh = [cell for cell in cells.values() if cell not in made]
            made.update((cell, t.cell(None, cell.name)) for cell in fresh)
            twin = made[x] = x.with_cells({name: made[cell] for name, cell in cells.items()}, t.clock)
            for cell, *values in zip(cells.values(), *paired(), strict=True):
                if cell in fresh:
                    made[cell].value = visit(cell.value, *values)
            for original in (x, *fresh):
                t.note_copy(original, made[original])
            for forgotten in (x, *fresh) if separate and not isinstance(x, Function) else ():
                del made[forgotten]
            return finish(x, twin)
        if (parts := children(x)) is not None:
            return with_children(x, [visit(*group) for group in zip(parts, *paired(), strict=True)])
        if isinstance(x, Either) and not ys:
            return replace(x, options=tuple(map(visit, x.options)))
        if isinstance(x, Maybe) and (is_number(x.absent) or x.absent is UNCHANGED):
            return visit(require(t, x), *ys)
        if isinstance(x, Maybe):
            partners = (y.value if isinstance(y, Maybe) else y for y in ys)
            return replace(x, value=visit(_empty_unless(t, x.present, x.value), *partners))
        if isinstance(x, Series):
            require_fixed_lists(t)
            if ys or (numbers := x.numbers(t.b)) is None:
                raise CompileError(f"{describe(x)} cannot be used here", remedy="make it an array with `np.array`")
            result = transform(numbers)
            return x.holding(result) if isinstance(result, View) and result.ndim == 1 else result
        return transform(x, *ys)

    return visit(tree, *others)


def _empty_unless(t: Tracer, present: Value, x: Object) -> Object:
    """An array that may not exist, with no elements if it does not."""
    if not isinstance(x, View):
        parts = children(x)
        return x if parts is None else with_children(x, [_empty_unless(t, present, part) for part in parts])
    if not x.ndim:
        raise CompileError("a 0-dimensional array that may be None cannot be used here", remedy="make it a float")
    first = replace(x.axes[0], size=t.b.select(present, x.shape[0], 0))
    return replace(x, axes=(first, *x.axes[1:]))


def _mismatch(x: Object, y: Object) -> Exception:
    return TypeError(f"the structures do not match: one has {describe(x)} where the other has {describe(y)}")


def leaves(t: Tracer, tree: Object) -> list[Object]:
    found: list[Object] = []
    map_leaves(t, found.append, tree)
    return found


def moved(leaf: Object, ir: Value) -> Object:
    """The same float or plain array, held in another IR value."""
    return replace(leaf, pointer=ir) if isinstance(leaf, View) else number(ir, *type_of(leaf))


def like(leaf: Object, ir: Value) -> Object:
    """Another float or plain array of the leaf's type and layout."""
    return moved(replace(leaf, readonly=False) if isinstance(leaf, View) else leaf, ir)


def zero_like(t: Tracer, leaf: Object) -> Object:
    if isinstance(leaf, View):
        return leaf.plain(t.b).zeros_like(t.b)
    return like(leaf, t.b.cast(as_ir(t, 0.0), as_ir(t, leaf).type)) if is_float(leaf) else leaf


def with_arrays_for_series(t: Tracer, tree: Object) -> Object:
    """With an array for each list of numbers whose length is known only at run time."""

    def is_series(x: Object) -> bool:
        return isinstance(contents := contents_of(x), Series) and contents.numbers(t.b) is not None

    def leaf(x: Object) -> Object:
        if not is_series(x):
            return x
        if t.rolling.sites and t.rolling.retreat(t.hints.rolling):  # unrolled code may know its length
            raise Retrace
        return contents_of(x).numbers(t.b)

    return map_leaves(t, leaf, unlabelled(tree), opens=lambda x: is_branch(x) and not is_series(x))
