"""Notices that a function calls itself, and then traces it once, as a function of the IR."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from enzpy.compiler.frontend.flow.control import Path, assign_built, at_end_of, trace_path
from enzpy.compiler.frontend.flow.helpers import Body, trace_call
from enzpy.compiler.frontend.flow.joins import join, layout_of
from enzpy.compiler.frontend.flow.layouts import NOTHING, Conflict, JoinPoint, Layout, flatten, same
from enzpy.compiler.frontend.flow.loops import flatten_cells, refuse_conflicts, widen
from enzpy.compiler.frontend.values.objects import (
    DEAD,
    Cell,
    Container,
    Either,
    Entity,
    Function,
    Maybe,
    Object,
    Record,
    decompose,
    is_number,
)
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callee, Failure
from enzpy.compiler.ir.builder import Kind
from enzpy.compiler.ir.nodes import Block, Value, zero
from enzpy.compiler.ir.types import CODE
from enzpy.errors import CompileError

MOST_NESTED_CALLS = 200
_MOST_ATTEMPTS = 24
_ENDLESS = Failure("RecursionError", "maximum recursion depth exceeded")


@dataclass
class _Recursion:
    """The layouts of what passes into and out of each call. They widen until every call fits them."""

    join_point: JoinPoint
    depth: int  # of the tracer's journals, outside it
    arguments: dict[str, Layout]
    result: Layout = field(default_factory=lambda: NOTHING)
    cells: dict[Cell, Layout] = field(default_factory=dict)  # the outer cells that it assigns
    itself: Value = field(default_factory=lambda: Value(CODE))  # its name within its body
    widened: bool = False

    def holes(self, own: list[Layout]) -> list[Value]:
        return [hole for layout in (*own, *self.cells.values()) for hole in layout.holes()]

    def call(self, t: Tracer, arguments: Mapping[str, Object], body: Block | None = None) -> Object:
        """The first call comes with the body."""
        args = [ir for name, layout in self.arguments.items() for ir in flatten(t, layout, arguments[name])]
        args += flatten_cells(t, self.cells)
        name = t.b.add_stmt(ops.FUNCTION, (), [self.itself.like()], [body], Callee())[0] if body else self.itself
        results = t.b.add_stmt(ops.CALL, [name, *args], self.holes([self.result]))
        if self.result == NOTHING:
            t.fail(_ENDLESS)
        parts = iter(results)
        result = self.result.build(t, parts)
        assign_built(t, self.cells, parts)
        return result

    def fit(self, t: Tracer, layout: Layout, value: Object) -> Layout:
        wider = join(t, layout, layout_of(t, value, self.join_point), self.join_point)
        if isinstance(wider, Conflict):
            raise CompileError(
                f"in this recursion, {wider.problem}", remedy="pass and return the same types in every call"
            )
        self.widened |= wider != layout
        return wider


@dataclass
class _Activation:
    signature: Hashable
    function: Function
    objects: list[Entity]  # among its arguments
    began: int
    recursion: _Recursion | None = None

    def is_repeated_by(self, inner: _Activation) -> bool:
        """A call on other objects that existed all along, such as a subtree, is no repeat: they must run out."""
        if self.signature != inner.signature or not _same_closure(self.function, inner.function):
            return False
        pairs = zip(self.objects, inner.objects, strict=False)
        return not any(new is not old and new.born < self.began for old, new in pairs)


def activate(t: Tracer, function: Function, arguments: Mapping[str, Object], body: Body) -> Object:
    """Trace one call, whose code `body` runs."""
    signature = (function.form(), t.modes, t.inert, tuple(map(_outline, arguments.values())))
    t.called.add(function.tree()[0])
    activation = _Activation(signature, function, _objects(tuple(arguments.values())), t.tick())
    for outer in reversed(t.activations) if function.home.step is not None else ():
        if outer is not None and outer.is_repeated_by(activation):
            if outer.recursion is None:
                t.hints.recursive.add(_portable(signature))
                raise Retrace
            return _recurse(t, outer.recursion, arguments)
    with nested(t, activation):
        recursive = t.hints.recursive and _portable(signature) in t.hints.recursive
        return _outline_call(t, activation, arguments, body) if recursive else trace_call(t, function, arguments, body)


@contextmanager
def nested(t: Tracer, activation: _Activation | None = None) -> Iterator[None]:
    """Around a call. One without an activation is inlined however it recurs."""
    if len(t.activations) >= MOST_NESTED_CALLS:
        raise CompileError(
            f"calls are nested more than {MOST_NESTED_CALLS} deep",
            remedy="have a recursive function take arguments of the same types and lengths in every call, "
            "and not be a generator",
        )
    t.activations.append(activation)
    try:
        yield
    finally:
        t.activations.pop()


def _objects(value: Object) -> list[Entity]:
    if isinstance(value, Record | Container):
        return [value]
    return [entity for part in decompose(value) or () for entity in _objects(part)]


def _portable(signature: tuple[Any, ...]) -> Hashable:
    """A signature that is still valid when tracing starts again."""
    return signature[0][0], *signature[1:]


def _same_closure(a: Function, b: Function) -> bool:
    return a is b or list(a.cells().values()) == list(b.cells().values())


def _outline(value: Object) -> object:
    """What must be equal for two calls to share their code. Calls that differ in it are inlined in each other."""
    if isinstance(value, Maybe | Either):
        return _outline(value.value if isinstance(value, Maybe) else value.options[0])
    if is_number(value):
        return "number"
    if isinstance(value, View):
        return value.ndim, value.dtype
    if isinstance(value, Function):
        return value.name
    if isinstance(value, Record | Container):
        return value.cls
    parts = decompose(value)
    return (value if isinstance(value, str) else type(value)) if parts is None else tuple(map(_outline, parts))


def _recurse(t: Tracer, recursion: _Recursion, arguments: Mapping[str, Object]) -> Object:
    recursion.arguments = {
        name: recursion.fit(t, layout, arguments[name]) for name, layout in recursion.arguments.items()
    }
    recursion.cells = {cell: recursion.fit(t, layout, cell.value) for cell, layout in recursion.cells.items()}
    join_point = recursion.join_point
    for cell, before in t.changes_within(recursion.depth).items():
        if cell.born < join_point.clock and cell not in recursion.cells and not same(before, cell.value):
            recursion.cells[cell] = recursion.fit(t, layout_of(t, before, join_point), cell.value)
            recursion.widened = True
    return recursion.call(t, arguments)


def _outline_call(t: Tracer, activation: _Activation, arguments: Mapping[str, Object], body: Body) -> Object:
    result = t.cell(DEAD)
    join_point = JoinPoint.here(t, seals=True)
    recursion = _Recursion(
        join_point, t.depth, {name: layout_of(t, value, join_point) for name, value in arguments.items()}
    )
    activation.recursion, recursion.itself.name = recursion, activation.function.name.strip("<>")
    for _ in range(_MOST_ATTEMPTS):
        recursion.widened = False
        path = _trace_body(t, recursion, body, result)
        if not path.raises:
            cells = widen(t, recursion.cells, path, join_point, [result])
            refuse_conflicts(cells)
            recursion.widened |= cells != recursion.cells
            recursion.cells = cells
        if not recursion.widened:
            break
    else:
        raise CompileError("the arguments of this recursion change type in every call")
    if path.raises:
        yielded: list[Value] = [zero(hole.type) for hole in recursion.holes([recursion.result])]
    else:
        yielded = at_end_of(
            t, path, lambda: [*flatten(t, recursion.result, result.value), *flatten_cells(t, recursion.cells)]
        )
    return recursion.call(t, arguments, path.scope.block(yielded))


def _trace_body(t: Tracer, recursion: _Recursion, body: Body, result: Cell) -> Path:
    scope = t.b.open(Kind.SEALED, [recursion.itself, *recursion.holes(list(recursion.arguments.values()))])

    def run() -> None:
        parts = iter(scope.params[1:])
        arguments = {name: layout.build(t, parts) for name, layout in recursion.arguments.items()}
        assign_built(t, recursion.cells, parts)
        t.assign(result, body(arguments))
        recursion.result = recursion.fit(t, recursion.result, result.value)

    return trace_path(t, scope, run)
