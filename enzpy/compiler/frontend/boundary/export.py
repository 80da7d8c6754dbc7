"""Sends values back to Python: as a flat list of numbers, and a recipe for putting them together again."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from enzpy.compiler.frontend.boundary.returned import Recipe, Returned, ReturnedArrays, export
from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.flow.layouts import same
from enzpy.compiler.frontend.flow.rolled_loops import require_fixed_lists
from enzpy.compiler.frontend.values.cases import Tagged, is_held
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.empty_lists import has_no_rows
from enzpy.compiler.frontend.values.identities import is_labelled, is_mutable, label_of
from enzpy.compiler.frontend.values.inputs import ShadowArray
from enzpy.compiler.frontend.values.numbers import value_of
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    UNCHANGED,
    Cell,
    Container,
    DType,
    Either,
    Entity,
    Entries,
    Foreign,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Outdated,
    Partial,
    Range,
    Record,
    Scalar,
    Text,
    Unusable,
    is_number,
    storage,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback
from enzpy.compiler.ir.nodes import FALSE, Value, zero
from enzpy.compiler.ir.types import pointer
from enzpy.compiler.job.description import Outcome
from enzpy.errors import CompileError


def python_zeros(t: Tracer, dtype: DType, shape: Sequence[Value]) -> View:
    """An array that Python owns from the start, so that it can be filled between the passes of split mode."""
    index, first = t.tick(), Value(pointer(storage(dtype)))
    t.b.add_stmt(ops.CALLBACK, shape, (first,), attrs=Callback(("array", index, dtype.name, True)))
    t.python_arrays[first] = index
    return View.dense(t.b, first, dtype, shape)


class Exporter:
    def __init__(self, t: Tracer, lending: bool = False) -> None:
        self.t, self.values = t, list[Value]()
        self.lending = lending  # to a call into Python, which copies arrays from where they are
        self._arrays: dict[View, Recipe] = {}
        self._open: list[Entity] = []
        self._written: dict[Entity, list[Recipe]] = {}  # the recipes for each object, one for each way to it
        self._returned = ReturnedArrays(t)
        self._in_row = False  # within an item of a series, which has numbers and arrays of its own
        self._own: list[Returned] = []
        self._rows: list[Recipe] = []  # for each series within it, the pieces of its items

    def outcome(self, result: Object) -> Outcome:
        """The result, and the changes that have been made to Python's objects."""
        recipe, updates = self.recipe(result), []
        for cell, (first, step, access, key) in list(self.t.importer.slots.items()):
            if not same(cell.value, first):
                updates.append([step, access, key, self._update(cell)])
        return Outcome(recipe, updates, self._pieces())

    def _pieces(self) -> list[Recipe]:
        return [*self._returned.pieces(self._own, self.position), *self._rows]

    def _update(self, cell: Cell) -> Recipe:
        """A place that the path taken did not set keeps the very objects that it had."""
        x, written = cell.value, self.t.written.get(cell)
        if isinstance(x, Maybe) and (x.absent is UNBOUND or x.absent is UNCHANGED) and cell.born < 0:
            present, x = x.present, x.value
        elif written and isinstance(written.value, Scalar):
            present = written.value.ir
        else:
            return self.recipe(x)
        return ["choice", self.position(present), [["kept"], self._if(present, x)]]

    def position(self, ir: Value) -> int:
        self.values.append(ir)
        return len(self.values) - 1

    def each(self, items: Any) -> list[Recipe]:
        return [self.recipe(item) for item in items]

    def recipe(self, x: Object) -> Recipe:
        match x:
            case None | bool() | int() | float() | str():
                return ["constant", x]
            case Tagged() if self.lending or not is_held(x):
                return self._cases(x)
            case Scalar():
                return ["number", self.position(x.ir), None if x.weak else x.dtype.name]
            case View():
                return self._arrays.get(x) or self._arrays.setdefault(x, self._array(x))
            case tuple() if type(x) is not tuple and type(x) in self.t.importer.classes:
                return ["namedtuple", self.t.importer.classes[type(x)].step, self.each(x)]
            case tuple() if type(x).__module__.startswith("numpy."):
                return ["numpy_tuple", f"{type(x).__module__}.{type(x).__name__}", self.each(x)]
            case tuple():
                return ["tuple", self.each(x)]
            case Series():
                require_fixed_lists(self.t)
                return self._series(x)
            case Labelled():
                return self.recipe(x.values)
            case Entries():
                return ["dict", self.each(x.keys), self.each(x.values)]
            case Range():
                return ["range", self.each((x.start, x.stop, x.step))]
            case Text():
                details = [self._cases(part) if isinstance(part, Tagged) else self.recipe(part) for part in x.details]
                return ["text", x.template, details]
            case Maybe() if is_number(x.absent):
                return ["choice", self.position(x.present), [self.recipe(x.absent), self._if(x.present, x.value)]]
            case Maybe() if x.absent is UNCHANGED:
                return self.recipe(require(self.t, x))
            case Maybe(absent=None):
                return ["choice", self.position(x.present), [["constant", None], self._if(x.present, x.value)]]
            case Enum() if x in self.t.importer.members:
                return ["input", self.t.importer.members[x]]
            case Entity(choice=Either()):
                return self.recipe(x.choice)
            case Either():
                return ["choice", self.position(x.which), self.each(x.options)]
            case ShadowArray():
                return ["input", x.host.step]
            case Namespace() | Foreign() | Unusable() if x.step is not None:
                return ["input", x.step]
            case Known():
                return ["known", x.name]
            case np.dtype():
                return ["dtype", x.name]
            case Partial(origin=Namespace(object=functools.partial())):
                return ["partial", self.recipe(x.origin), self.recipe((x.args, self.t.new_dict(dict(x.keywords))))]
            case Partial(origin=Namespace()):
                return self.recipe(x.origin)
            case Partial(function=None):  # the derivative with respect to a bound method
                return self.recipe(x.args[0])
            case Partial(args=(_,), keywords=()):
                return ["method", *self.each((x.function, *x.args))]
            case Entity():
                return self._entity(x)
            case Unusable():
                self.t.hints.need_derived(x, self.t.b.span)
                raise x.refuse()
        raise CompileError(
            f"{describe(x)} cannot be handed to Python", remedy="return numbers, arrays or structures of them"
        )

    def _cases(self, x: Tagged) -> Recipe:
        recipe, *others = (self.recipe(value_of(self.t, x, case)) for case in x.cases)
        for case, other in zip(x.cases[1:], others, strict=True):
            recipe = ["choice", self.position(case.when), [recipe, other]]
        return recipe

    def _if(self, condition: Value, x: Object) -> Recipe:
        """Arrays that may not exist are exported only if they do."""
        b, inner, recipes = self.t.b, copy.copy(self), []
        inner.values, inner._arrays = list(self.values), dict(self._arrays)
        start = len(self.values)

        def present() -> list[Value]:
            recipes.append(inner.recipe(x))
            return inner.values[start:]

        self.values += b.branch(condition, present, lambda: [zero(ir.type) for ir in inner.values[start:]])
        return recipes[0] if recipes else ["constant", None]

    def _series(self, x: Series) -> Recipe:
        t, index, items = self.t, self.t.tick(), []
        if x.is_held and (numbers := x.numbers(t.b)) is not None:
            return self._array(replace(numbers, sequence=tuple))

        def hand_over(k: Value, _: object) -> None:
            inner = copy.copy(self)
            inner.values, inner._arrays, inner._own, inner._rows, inner._in_row = [], {}, [], [], True
            items.append(kept := inner.recipe(x.item_at(t, k)))
            if not self.lending:  # the items are put together later, when it is known what they share
                self._rows.append(["rows", index, inner._pieces()])
                kept = inner._row()
            attrs = Callback.passive("collect", kept, index)
            t.b.add_stmt(ops.CALLBACK, inner.values, attrs=attrs)

        t.b.loop(x.length, (), hand_over)
        return ["collected", index] if self.lending else ["rows", index, items[0]]

    def _row(self) -> Recipe:
        contents = {x.index: self._memory(x.buffer(self.t.b)[0]) for x in self._own}
        contents |= {index: ["collected", index] for _, index, _ in self._rows}
        return ["row", list(contents), list(contents.values())]

    def _memory(self, plain: View) -> Recipe:
        positions = [self.position(ir) for ir in (plain.pointer, *plain.shape, *plain.strides)]
        return ["memory", plain.dtype.name, positions, self.lending and not plain.contiguous]

    def _array(self, view: View) -> Recipe:
        t, b = self.t, self.t.b
        storage(view.dtype)
        if view.pointer in t.python_arrays:
            return ["array", t.python_arrays[view.pointer]]
        position = t.inputs.position_of(view.pointer)
        if position is not None and not self.lending:
            step = t.inputs.parameters[position].step
            if view == t.inputs.views.get(view.pointer):
                return ["input", step]
            if not view.sequence:
                where = (b.dot(view.origin, view.strides), *view.shape, *view.axis_strides(b))
                return ["view", step, [self.position(ir) for ir in where], view.readonly]
        if self.lending:
            recipe = self._memory(view.plain(b))
        elif t.returns_copies:
            export(b, view, index := t.tick())
            recipe = ["array", index]
        else:
            returned, recipe = self._returned.add(view, self._in_row, self.position)
            self._own.append(returned)
            no_rows = has_no_rows(t, view)
            return recipe if no_rows is FALSE else ["choice", self.position(no_rows), [recipe, ["flat", recipe]]]
        return ["sequence", view.sequence.__name__, recipe] if view.sequence else recipe

    def _entity(self, x: Entity) -> Recipe:
        cells = x.attributes if isinstance(x, Record) else x.cells()
        unchanged = all(same(c.value, self.t.importer.slots.get(c, (c.value,))[0]) for c in cells.values())
        if x.step is not None and x.born < 0 and (unchanged or not self.lending):
            return ["input", x.step]
        if x in self._open:
            raise CompileError("an object that contains itself cannot be handed to Python")
        self._open.append(x)
        held = {**x.cells(), **{name: c for name, c in cells.items() if not isinstance(c.value, Outdated)}}
        contents = {name: self.recipe(c.value) for name, c in held.items() if c.value is not UNBOUND}
        self._open.pop()
        recipe = self._new_object(x, contents)
        recipe = self._identified(x, recipe) if is_mutable(x) and not self.lending else recipe
        return recipe if self._in_row else self._once(x, recipe)

    def _identified(self, x: Entity, recipe: Recipe) -> Recipe:
        """A copy becomes the argument, or the other result, that it is in Python."""
        t = self.t
        may_alias = {other for cell in x.cells().values() for other in cell.may_alias or () if other is not cell}
        others = [y for y in self._written if may_alias and y is not x and not may_alias.isdisjoint(y.cells().values())]
        if not t.hints.labels_objects and (self._in_row or others or any(cell.born < 0 for cell in may_alias)):
            t.hints.labels_objects = True
            raise Retrace
        if others and (t.hints.recursive or not all(is_labelled(t, y) for y in (x, *others))):
            raise CompileError(
                f"{describe(x)} is returned that may or may not be another of the results, depending on the path taken",
                remedy="return a copy of one of them, as from `copy.copy`",
            )
        if not is_labelled(t, x):
            return recipe
        given = [[site, y.step] for y, site in t.sites.items() if y.born < 0 and y.step is not None]
        return ["labelled", self.position(label_of(t, x)), given, recipe]

    def _once(self, x: Entity, recipe: Recipe) -> Recipe:
        """An object is made by whichever of its recipes is followed first, which may be decided at run time."""
        recipes = self._written.setdefault(x, [])
        recipes.append(recipe)
        if len(recipes) == 2:
            recipes[0][:] = ["shared", self.t.tick(), list(recipes[0])]
        if len(recipes) > 1:
            recipe[:] = ["shared", recipes[0][1], list(recipe)]
        return recipe

    def _new_object(self, x: Entity, contents: dict[Any, Recipe]) -> Recipe:
        if isinstance(x, Container):
            return ["list", contents[None]] if x.cls is list else contents[None]
        if isinstance(x, Record):
            return ["record", self.recipe(x.cls), contents]
        if isinstance(x, Function) and x.step is not None:
            return ["closure", x.step, list(contents.values())]
        raise CompileError("a function that was made in compiled code cannot be handed to Python")
