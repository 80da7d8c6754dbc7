"""Runs `__post_init__` again under a derivative, so that what it works out from the fields has their derivatives."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from enzpy.compiler.analysis.aliases import base_of
from enzpy.compiler.frontend.derivatives.derived_attributes import derived_names, given_fields, outdated
from enzpy.compiler.frontend.derivatives.regions import map_own_leaves
from enzpy.compiler.frontend.flow.layouts import same
from enzpy.compiler.frontend.flow.trees import is_branch, leaves, map_leaves
from enzpy.compiler.frontend.python.attributes import find_method
from enzpy.compiler.frontend.values.numbers import as_bool, type_of
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Cell,
    Entity,
    Function,
    Known,
    Object,
    Outdated,
    Partial,
    Record,
    is_number,
)
from enzpy.compiler.frontend.values.runtime_lists import Series, contents_of
from enzpy.compiler.frontend.values.tracer import Tracer, Unreachable
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.source.dependencies import sliced
from enzpy.errors import CompileError
from enzpy.structures import hidden_names


def derive_attributes(t: Tracer, original: Entity, twin: Entity) -> None:
    """`twin` has the fields of `original`, but with derivatives. Give it the attributes that follow from them.

    They are computed only once an attempt has shown that the function reads them.
    """
    if (given := given_fields(twin)) is None:
        return
    assert isinstance(original, Record)
    assert isinstance(twin, Record)
    inherited = twin.fetch

    def fetch(name: str) -> Cell | None:
        if original.cell(name) and derived_names(t, original, [name]):
            return Cell(outdated(twin, name), twin.born, name)
        return inherited(name) if inherited else None

    twin.fetch = inherited and fetch
    for name in derived_names(t, original, twin.attributes):
        twin.attributes[name].value = outdated(twin, name)
    read = [name for cls, name in t.hints.derived_attributes if cls is twin.cls.object]
    if names := [name for name in read if _is_outdated(twin, name)]:
        try:
            values = _computed_again(t, twin, [name for name in given if name in twin.attributes], names)
            for name, value in zip(names, values, strict=True):
                _require_as_stored(t, original, twin, name, value)
                twin.attributes[name].value = value
        except (CompileError, TypeError) as error:
            reason = f", and it cannot be computed again ({error.args[0]})"
            refusal, span = outdated(twin, names[0], reason), t.hints.derived_attributes[twin.cls.object, names[0]]
            raise CompileError(refusal.problem, span, refusal.remedy) from None


def _computed_again(t: Tracer, x: Record, fields: Sequence[str], names: Sequence[str]) -> list[Object]:
    """What the constructor's last step sets the attributes to. All else that it does is undone."""
    finish = find_method(t, x, "__post_init__") or find_method(t, x, "__attrs_post_init__")
    if finish is None:
        raise CompileError("it is not set by a `__post_init__`")
    needed = _only_for(finish, x, fields, names, find_method(t, x, "__setattr__") is not None)
    reached: dict[Entity | Cell, Object] = {}
    arrays: list[Object] = []
    map_leaves(t, arrays.append, tuple(x.attributes[name].value for name in fields), made=reached)
    writable = {base_of(view.pointer) for view in arrays if isinstance(view, View) and not view.readonly}

    def locked(value: Object, lock: bool) -> Object:
        def leaf(part: Object, _: Object) -> Object:
            chosen = isinstance(part, View) and base_of(part.pointer) in writable and not part.repeats
            return replace(part, readonly=lock) if chosen else part

        return map_own_leaves(value, value, leaf)

    cells = [*(x.attributes[name] for name in fields), *(cell for cell in reached if isinstance(cell, Cell))]
    before, start = {cell: locked(cell.value, True) for cell in cells}, t.tick()
    with t.journal() as writes:
        for cell, value in (*before.items(), *((x.attributes[name], UNBOUND) for name in names)):
            t.assign(cell, value)
        try:
            t.call(needed)
        except Unreachable as raised:
            raise CompileError(f"`__post_init__` changes a field or raises: {raised.message}") from None
    if not all(same(writes[cell], value) for cell, value in before.items()):
        raise CompileError("`__post_init__` also changes a field")
    for cell in (cell for cell in writes if cell.born >= start):
        cell.value = locked(writes[cell], False)
    if any(writes[x.attributes[name]] is unset for name in names for unset in (UNBOUND, None)):
        raise CompileError("`__post_init__` does not set it")
    return [locked(writes[x.attributes[name]], False) for name in names]


def _only_for(method: Partial, x: Record, fields: Sequence[str], names: Sequence[str], watches: bool) -> Object:
    """The rest may log, draw numbers or read files. The attributes that are constants keep what it gave them."""
    if not isinstance(method.function, Function) or (watches and not x.frozen):
        return method
    part, (tree, source) = copy.copy(method.function), method.function.tree()
    wanted = [*names, *hidden_names(x.cls.object)]  # a setter may do anything
    tree = sliced(tree, wanted, lambda name: name not in fields and bool(x.cell(name)) and not _is_outdated(x, name))
    part.tree = lambda: (tree, source)
    return Partial(part, method.args)


def _is_outdated(x: Record, name: str) -> bool:
    return (cell := x.cell(name)) is not None and isinstance(cell.value, Outdated)


def _require_as_stored(t: Tracer, original: Record, twin: Record, name: str, value: Object) -> None:
    """Or the function would not see what it sees in Python."""
    failure = Failure(
        "ValueError",
        f"`{name}` is no longer what `{twin.cls.object.__name__}` computes from its fields, so its derivative is not "
        "known; make a new instance after changing a field, set it inside the function, or make it a property",
    )

    seen: set[Record] = set()

    def compare_all(new: Object, old: Object) -> None:
        map_leaves(t, compare, new, old, opens=lambda x: is_branch(x) and not (isinstance(x, Record) or _has_grown(x)))

    def compare(new: Object, old: Object) -> None:
        if isinstance(new, Outdated) or isinstance(old, Outdated):
            return
        if isinstance(new, Record) and isinstance(old, Record) and new.is_structure and new not in seen:
            seen.add(new)
            ours, theirs = new.state(), old.state()
            if ours.keys() != theirs.keys():
                t.fail(failure)
            for key, cell in ours.items():
                compare_all(cell.value, theirs[key].value)
        if _has_grown(new):
            new, old = (t.call(Known("numpy.array"), x) for x in (new, old))
        if isinstance(new, View) and isinstance(old, View) and new.ndim == old.ndim:
            for sizes in zip(new.shape, old.shape, strict=True):
                t.b.check(t.b.eq(*sizes), failure)
        elif not (is_number(new) and is_number(old)):
            if isinstance(new, View) or isinstance(old, View) or is_number(new) or is_number(old):
                t.fail(failure)
            return
        tolerance = {"float64": 1e-11, "float32": 1e-5}.get(type_of(old)[0].name, 0.0)
        t.b.check(as_bool(t, t.call(t.importer.own(_agree), new, old, tolerance)), failure)

    stored = original.attributes[name].value
    if not any(isinstance(leaf, Outdated) for leaf in leaves(t, stored)):
        compare_all(value, stored)
    if original.step is not None and original.others().get(name) is False:
        own, new = (
            {base_of(leaf.pointer) for leaf in leaves(t, x) if isinstance(leaf, View) and leaf.is_float}
            for x in (twin, value)
        )
        if own & new:  # in Python it is no view of a field
            t.fail(failure)


def _has_grown(x: Object) -> bool:
    """Whether it is a list whose length is not known until it runs."""
    return isinstance(contents_of(x), Series)


def _agree(new: Any, old: Any, tolerance: float) -> Any:
    new, old = np.asarray(new, np.float64), np.asarray(old, np.float64)
    size = np.max(np.where(np.isfinite(old), np.abs(old), 0.0), initial=0.0)
    return np.all((new == old) | (np.abs(new - old) <= tolerance * size) | (np.isnan(new) & np.isnan(old)))
