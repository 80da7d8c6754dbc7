"""Traces a helper that is called many times once for each layout of its arguments, as a shared function of the IR.

Every call is inlined at first, and weighed. Once the copies of one helper would take long to compile, that becomes a
hint, and tracing starts again. A call stays inlined if it is in a loop, a kernel, a rule or a higher derivative; if the
helper changes a Python object or returns one; or if the passes would do much better for seeing it in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from enzpy.compiler.analysis.inlining import is_worth_sharing, makes_anew, needs_values
from enzpy.compiler.frontend.flow.control import trace_path
from enzpy.compiler.frontend.flow.layouts import ArrayOf, same
from enzpy.compiler.frontend.values.numbers import as_ir, number, type_of
from enzpy.compiler.frontend.values.objects import (
    Cell,
    Container,
    Foreign,
    Function,
    Known,
    Namespace,
    Object,
    Record,
    RemoteCell,
    Scalar,
    decompose,
    recompose,
)
from enzpy.compiler.frontend.values.tracer import Helper, Tracer
from enzpy.compiler.frontend.values.views import Axis, View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callee
from enzpy.compiler.ir.builder import Kind, Scope
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.nodes import Block, Const, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.size import weight_of
from enzpy.compiler.ir.types import CODE, INT
from enzpy.errors import CompileError

Body = Callable[[Mapping[str, Object]], Object]

# A shared function runs a little slower than its copies would, so it must save a few tenths of a second of compiling.
FEWEST_CALLS, LEAST_WEIGHT, LEAST_SAVED = 8, 30, 400
_SMALL_INTEGER = 2**14  # a literal below this may become a parameter
_CONSTANTS = (str, bool, type(None), Known, Namespace, Foreign)


class _Inline(Exception):
    """This call cannot go to a shared function."""


def trace_call(t: Tracer, function: Function, arguments: Mapping[str, Object], body: Body) -> Object:
    """Inline the call, or make it to a shared function."""
    home = _home(t) if function.home.step is not None else None
    if home is None:
        return body(arguments)
    tree, given = function.tree()[0], tuple(arguments.values())
    helper = t.hints.helpers.setdefault(tree, Helper())
    with suppress(_Inline):
        form, literals = _form(t, given), [repr(x) for x in _leaves(given) if _is_literal(x)]
        first, varying = helper.literals.setdefault(form, literals), helper.varying.setdefault(form, set())
        varying.update(k for k, text in enumerate(literals) if text != first[k])
        if helper.is_shared and varying:
            with suppress(_Inline):
                return _Call(t, function, arguments, varying).make(home, (tree, form), body)
        if helper.is_shared:
            return _Call(t, function, arguments, ()).make(home, (tree, form), body)
    stmts, start = t.b.scope.stmts, len(t.b.scope.stmts)
    result = body(arguments)
    if not helper.is_shared and (weight := weight_of(stmts[start:])) >= LEAST_WEIGHT:
        weights = t.inlined.setdefault(tree, [])
        weights.append(weight)
        if len(weights) >= FEWEST_CALLS and sum(weights[1:]) >= LEAST_SAVED:
            helper.is_shared = is_worth_sharing(Block((), stmts[start:], ()))
    return result


def _home(t: Tracer) -> Scope | None:
    """Where a function that is called from here would be defined: in the derivative's region, if there is one."""
    special = t.in_kernel or t.numba or t.probe or t.replays or t.inert or t.higher_order or t.rules_met is not None
    if special or not t.hints.shares_helpers or t.seen_float32 or len(t.modes) > 1 or None in t.modes:
        return None
    sealed, scope = [], t.b.scope
    while scope.parent is not None:
        if scope.kind is Kind.LOOP:
            return None
        sealed += [scope] * (scope.kind is Kind.SEALED and scope not in t.shared_scopes)
        scope = scope.parent
    return (*sealed, scope)[0] if len(sealed) == len(t.modes) else None


def _notes(t: Tracer) -> tuple[Collection[object], ...]:
    """What the tracer knows of particular IR values, which would not hold of those that a call stands for."""
    return t.listed_rows, t.narrow_arrays, t.compacted, t.rolling.sites, t.rolling.tables


# Arguments.


def _is_literal(x: Object) -> bool:
    """Whether it is a known number, for which a parameter may stand."""
    value = literal(x.ir) if type(x) is Scalar else x
    return type(value) is float or (type(value) is int and abs(value) < _SMALL_INTEGER)


def _leaves(x: Object) -> Iterator[Object]:
    if isinstance(x, tuple):
        for part in x:
            yield from _leaves(part)
    else:
        yield x


def _mapped(x: Object, transform: Callable[[Object], Object]) -> Object:
    return recompose(type(x), [_mapped(part, transform) for part in x]) if isinstance(x, tuple) else transform(x)


def _form(t: Tracer, x: Object) -> Any:
    """What must be equal for two calls to share their code. It is still valid when tracing starts again."""
    if isinstance(x, tuple):
        return type(x), *(_form(t, part) for part in x)
    if isinstance(x, View):
        broadcast = x.repeats or any(not axis.steps and axis.size.high > 1 for axis in x.axes)
        if broadcast or x.is_flat or any(x.pointer in notes for notes in _notes(t)):
            raise _Inline
        return _layout(x)
    if _is_literal(x):
        return type(x), type_of(x), type(value := literal(x.ir) if type(x) is Scalar else x) is int and value < 0
    if type(x) is Scalar:
        return x.dtype, x.weak, None if x.ir.serial else x.ir
    if isinstance(x, (int, *_CONSTANTS)):
        return type(x), x
    if isinstance(x, Function | Record | Container) or decompose(x) is not None:
        return type(x)  # and then it must be the same one
    raise _Inline


def _layout(x: View) -> ArrayOf:
    shape = tuple(None if size.serial else size for size in x.shape)
    return ArrayOf(x.dtype, shape, x.contiguous, x.readonly, x.sequence, bool(x.nominal), x.numpy_items)


def _readable_cells(roots: Iterable[Object]) -> list[Cell]:
    """The cells that code can reach from these values, of those that have been read from Python so far."""
    found: dict[Cell, None] = {}
    pending = list(roots)
    while pending:
        x = pending.pop()
        if isinstance(x, RemoteCell):
            raise _Inline
        if isinstance(x, Cell):
            pending += [x.value] * (x not in found)
            found[x] = None
        elif isinstance(x, Record):
            pending += x.attributes.values()
        elif isinstance(x, Container) or (isinstance(x, Function) and x.born >= 0):
            pending += x.cells().values()
        elif (parts := decompose(x)) is not None:
            pending += parts
        elif not isinstance(x, (Function, View, Scalar, int, float, *_CONSTANTS)) and x is not None:
            pending += [part for part in getattr(x, "__dict__", {}).values() if _may_hold_cells(part)]
    return list(found)


def _may_hold_cells(x: Object) -> bool:
    return isinstance(x, Cell | Record | Container | Function | tuple)


@dataclass
class _Shared:
    """A function of the IR, and how its calls give Python's result."""

    name: Value
    params: Sequence[Value]
    captured: Sequence[Value]  # what it uses of its surroundings, which every call passes after the arguments
    returned: Sequence[Value]
    result: Object  # in terms of all those
    objects: Sequence[Object]  # the function, and the arguments that did not become parameters
    state: Mapping[Cell, Object]  # what it may have read

    def serves(self, t: Tracer, objects: Sequence[Object]) -> bool:
        return (
            all(map(same, self.objects, objects))
            and all(cell.value is value for cell, value in self.state.items())
            and all(t.b.home(value).active for value in self.captured)
        )


@dataclass(frozen=True)
class _Given:
    """A result that is one of the arguments."""

    position: int


class _Call:
    def __init__(self, t: Tracer, function: Function, arguments: Mapping[str, Object], varying: Iterable[int]) -> None:
        self.t, self.function, self.arguments = t, function, arguments
        self.leaves = list(_leaves(tuple(arguments.values())))
        literals = [k for k, x in enumerate(self.leaves) if _is_literal(x)]
        self.loosened = {literals[k] for k in varying}
        self.parts = [self.flatten(k, x) for k, x in enumerate(self.leaves)]
        self.fixed = [x for x, parts in zip(self.leaves, self.parts, strict=True) if not parts]
        # A value that is passed twice is one parameter, so that equal extents are known to be equal.
        self.places = [x if x.serial else (k, j) for k, parts in enumerate(self.parts) for j, x in enumerate(parts)]
        self.args = dict(zip(self.places, (x for parts in self.parts for x in parts), strict=True))

    def flatten(self, position: int, x: Object) -> list[Value]:
        if isinstance(x, View):
            return _layout(x).flatten(self.t, x)
        return [as_ir(self.t, x)] if position in self.loosened or (type(x) is Scalar and x.ir.serial) else []

    def make(self, home: Scope, signature: Hashable, body: Body) -> Object:
        t, objects = self.t, [self.function, *self.fixed]
        repeats, constants = tuple(map(self.places.index, self.places)), [x for x in self.fixed if _is_literal(x)]
        key = (home, signature, repeats, frozenset(self.loosened), repr(constants))
        known = t.shared.setdefault(key, [])
        if None in known:
            raise _Inline
        if (shared := next((x for x in known if x.serves(t, objects)), None)) is None:
            try:
                with t.b.outside(home):
                    known.append(shared := self.define(body, objects))
            except (_Inline, CompileError):  # any error is for the inlined call to raise
                known.append(None)
                raise _Inline from None
        return self.emit(shared)

    def parameters(self) -> dict[object, Value]:
        """For each place. One that is an extent anywhere has the bounds of an extent."""
        params: dict[object, Value] = {}
        pairs = zip(self.leaves, self.parts, strict=True)
        holes = (
            hole for x, parts in pairs for hole in (_layout(x).holes() if isinstance(x, View) else map(_hole, parts))
        )
        for place, hole in zip(self.places, holes, strict=True):
            param = params.setdefault(place, hole)
            param.low, param.high = max(param.low, hole.low), min(param.high, hole.high)
        return params

    def leaves_inside(self, params: Mapping[object, Value]) -> Iterator[Object]:
        own = (params[place] for place in self.places)
        for x, parts in zip(self.leaves, self.parts, strict=True):
            yield (
                _layout(x).build(self.t, own) if isinstance(x, View) else Scalar(next(own), *type_of(x)) if parts else x
            )

    def define(self, body: Body, objects: Sequence[Object]) -> _Shared:
        t, b, clock = self.t, self.t.b, self.t.tick()
        params, found, noted = self.parameters(), list[Object](), sum(map(len, _notes(t)))
        t.shared_scopes.add(scope := b.open(Kind.SEALED, list(params.values())))
        with b.inside(scope):
            leaves = list(self.leaves_inside(params))
        remaining = iter(leaves)
        arguments = {name: _mapped(x, lambda _: next(remaining)) for name, x in self.arguments.items()}
        path = trace_path(t, scope, lambda: found.append(body(arguments)))
        if path.raises or sum(map(len, _notes(t))) > noted:
            raise _Inline
        if any(cell.born < clock and not same(cell.value, value) for cell, value in path.writes.items()):
            raise _Inline
        views = {x: _Given(k) for k, x in enumerate(leaves) if isinstance(x, View)}
        result = _mapped(found[0], lambda x: views.get(x, x) if isinstance(x, View) else x)
        parts = [part for x in _leaves(result) for part in _ir_values(x)]
        block = scope.block(_returned(parts, {x for stmt in scope.stmts for x in stmt.results}))
        loosened = [leaves[k].ir for k in self.loosened]
        arrays = [x.pointer for x in _leaves(result) if isinstance(x, View)]
        if not is_worth_sharing(block) or not makes_anew(block, arrays):
            raise _Inline
        if loosened and needs_values(block, loosened, [stmt for stmt in b.scope.stmts if is_shared(stmt)]):
            raise _Inline
        state = _readable_cells([*objects, *t.importer.slots])
        used = (x for x in scope.block(parts).free if x.type is not CODE)
        captured = [x for x in used if x.type.is_float or x.type.is_pointer or not b.home(x).active]
        name = self.close(block, captured)
        return _Shared(
            name, block.params, captured, block.results, result, objects, {cell: cell.value for cell in state}
        )

    def close(self, block: Block, captured: Sequence[Value]) -> Value:
        """Lambda lifting."""
        b, copier, span = self.t.b, Rewriter(self.t.b), self.t.b.span
        name = Value(CODE, self.function.name.strip("<>"))
        with b.inside(b.open(Kind.SEALED, [x.like() for x in (name, *block.params, *captured)])) as scope:
            copier.bind(captured, scope.params[1 + len(block.params) :])
            closed = scope.block(copier.inline(block, scope.params[1 : 1 + len(block.params)]))
        b.span = span
        return b.add_stmt(ops.FUNCTION, (), [name], [closed], Callee(shared=True))[0]

    def emit(self, shared: _Shared) -> Object:
        b, args = self.t.b, list(self.args.values())
        results = b.add_stmt(ops.CALL, [shared.name, *args, *shared.captured], [x.like() for x in shared.returned])
        known = dict(zip((*shared.params, *shared.returned), (*args, *results), strict=True))

        @cache
        def here(x: Value) -> Value:
            if x in known or x.source is None or b.home(x).active:
                return known.get(x, x)
            return b.emit(x.source.op, *map(here, x.source.args), type_=x.type)

        def rebuilt(x: Object) -> Object:
            if isinstance(x, View):
                axes = tuple(Axis(here(a.size), tuple((k, here(step)) for k, step in a.steps)) for a in x.axes)
                origin, strides, nominal = (tuple(map(here, xs)) for xs in (x.origin, x.strides, x.nominal or ()))
                view = replace(x, pointer=here(x.pointer), axes=axes, origin=origin, strides=strides)
                return replace(view, nominal=x.nominal and nominal)
            if isinstance(x, Scalar):
                return number(here(x.ir), x.dtype, x.weak)
            return self.leaves[x.position] if isinstance(x, _Given) else x

        return _mapped(shared.result, rebuilt)


def _hole(arg: Value) -> Value:
    if arg.type is INT and isinstance(arg, Const):
        return Value(INT, None, *((-_SMALL_INTEGER, -1) if arg.value < 0 else (0, _SMALL_INTEGER)))
    return Value(arg.type)


# Results.


def _ir_values(x: Object) -> Iterable[Value]:
    if isinstance(x, View):
        return x.ir_values()
    if type(x) is Scalar:
        return [x.ir]
    if isinstance(x, (_Given, int, float, *_CONSTANTS)):
        return []
    raise _Inline


def _returned(parts: Sequence[Value], inside: set[Value]) -> list[Value]:
    """The caller computes extents and addresses again, so as to know what they are equal to.

    It stops at a choice, such as that of a broadcast: little follows from one, and a chain of them is slow to bound.
    """
    returned, seen, pending = [], set(), list(parts)
    for x in pending:
        if x in inside and x not in seen:
            seen.add(x)
            if x.source and x.source.op is not ops.SELECT and not any(y.type.is_float for y in (x, *x.source.args)):
                pending += x.source.args
            else:
                returned.append(x)
    return returned
