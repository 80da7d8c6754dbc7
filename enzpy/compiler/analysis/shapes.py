"""Works out the shapes of a function's results from what is known of its parameters, without running it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import Functions
from enzpy.compiler.ir.nodes import FALSE, Block, Const, Function, Stmt, Value
from enzpy.compiler.ir.types import BOOL, F32, INT_MIN, Type

_MOST_STEPS = 1_000_000  # of loops whose every iteration changes a shape, such as one that appends to a list
_RUN_ONCE = (ops.FORWARD, ops.REVERSE, ops.CUSTOM)  # their first results are those of their first block
_NEVER: Any = object()  # the value that comes from a path that raises, or from a recursive call at first


class ResultShapes:
    def __init__(self, function: Function) -> None:
        self.body = function.body
        self.sizes = [stmt.args[1 : len(stmt.args) // 2] for stmt in self.body.stmts if stmt.op is ops.EXPORT]
        self.needed = _slice(self.body, [size for shape in self.sizes for size in shape])
        self.parameters = [x for x in self.body.params if x in self.needed]  # those that the shapes depend on

    def given(self, known: Mapping[Value, Any]) -> list[tuple[int, ...] | None]:
        """The shape of each array that the function exports; None if it depends on what is not known."""
        evaluator = _Evaluator(self.needed, Functions(self.body))
        with np.errstate(all="ignore"):
            evaluator.block(self.body, [_typed(x.type, known.get(x)) for x in self.body.params])
        found = [evaluator.each(shape) for shape in self.sizes]
        return [tuple(max(n, 0) for n in shape) if all(type(n) is int for n in shape) else None for shape in found]


def _slice(body: Block, wanted: Sequence[Value]) -> set[Value]:
    """The values that those wanted are computed from."""
    sources: dict[Value, list[Value]] = {}
    for target, source in _dependences(body):
        sources.setdefault(target, []).append(source)
    return reachable(wanted, sources)


def _dependences(body: Block) -> Iterator[tuple[Value, Value]]:
    functions = Functions(body)
    for stmt in body.walk():
        if stmt.op.pure:
            yield from ((stmt.result, arg) for arg in stmt.args)
        elif stmt.op in ops.LOOPS:
            carried = stmt.body.params[1:]
            control = (stmt.args[0], *carried[: stmt.op is ops.WHILE])
            for result, param, *sources in zip(stmt.results, carried, stmt.args[1:], stmt.body.results, strict=True):
                yield from ((result, param), *((param, source) for source in (*sources, *control)))
        elif stmt.op is ops.IF:
            for result, *sources in zip(stmt.results, *(block.results for block in stmt.blocks), strict=True):
                yield from ((result, source) for source in (*sources, stmt.args[0]))
        elif stmt.op in (*_RUN_ONCE, ops.CALL):
            block = stmt.body if stmt.blocks else functions[stmt.args[0]].body
            yield from zip(block.params, stmt.args, strict=False)
            yield from zip(stmt.results, block.results, strict=False)


class _Evaluator:
    """Runs a slice of a function on numbers, with None for those that are not known."""

    def __init__(self, needed: set[Value], functions: Functions) -> None:
        self.needed, self.functions, self.steps = needed, functions, 0
        self.values: dict[Value, Any] = {}
        self.running: dict[Block, tuple[list[Any], list[Any]]] = {}  # what holds of all arguments and results
        self._stmts: dict[Block, list[Stmt]] = {}

    def each(self, values: Sequence[Value]) -> list[Any]:
        return [_typed(x.type, x.value) if isinstance(x, Const) else self.values.get(x) for x in values]

    def block(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        self.values.update((x, arg) for x, arg in zip(block.params, args, strict=False) if x in self.needed)
        if block not in self._stmts:
            self._stmts[block] = [stmt for stmt in block.stmts if not self.needed.isdisjoint(_results_within(stmt))]
        for stmt in self._stmts[block]:
            self.values.update(zip(stmt.results, self.statement(stmt, self.each(stmt.args)), strict=False))
        return self.each(block.results)

    def statement(self, stmt: Stmt, args: list[Any]) -> Sequence[Any]:
        if stmt.op.pure:
            return [_pure(stmt, args)]
        if stmt.op is ops.IF:
            if type(args[0]) is bool:
                return self.block(stmt.blocks[not args[0]])
            arms = [self.block(arm) for arm in stmt.blocks if not _raises(arm)] or [[_NEVER] * len(stmt.results)]
            return _join(arms[0], arms[-1])
        if stmt.op in ops.LOOPS:
            return self.loop(stmt, args[0], args[1:])
        if stmt.op is ops.CALL:
            return self.call(self.functions[stmt.args[0]].body, args)
        return self.block(stmt.body, args) if stmt.op in _RUN_ONCE else ()

    def loop(self, stmt: Stmt, count: Any, state: list[Any]) -> list[Any]:
        """Step through it while that is possible and changes something; then find what no iteration can change."""
        wanted = [param in self.needed for param in stmt.body.params[1:]]

        def after(counter: int | None, state: Sequence[Any]) -> list[Any]:
            results = self.block(stmt.body, [counter, *state])
            return [x if keep else None for x, keep in zip(results, wanted, strict=True)]

        state, counter = [x if keep else None for x, keep in zip(state, wanted, strict=True)], 0
        while type(count) is int and self.steps < _MOST_STEPS and (stmt.op is ops.FOR or type(state[0]) is bool):
            if counter >= count or (stmt.op is ops.WHILE and not state[0]):
                return state
            if counter.bit_count() < 2 and _join(state, after(None, state)) == state:  # at 0, 1, 2, 4, 8...
                return state
            state, counter, self.steps = after(counter, state), counter + 1, self.steps + 1
        while (wider := _join(state, after(None, state))) != state:
            state = wider
        return state

    def call(self, body: Block, args: list[Any]) -> list[Any]:
        if body in self.running:
            given, returned = self.running[body]
            given[:] = _join(given, args)
            return returned
        given, returned = self.running[body] = (args, [_NEVER] * len(body.results))
        while True:
            before = (list(given), list(returned))
            returned[:] = _join(returned, self.block(body, before[0]))
            if (given, returned) == before:
                del self.running[body]
                return returned


def _results_within(stmt: Stmt) -> Iterator[Value]:
    return (result for nested in stmt.walk() for result in nested.results)


def _raises(block: Block) -> bool:
    return any(stmt.op is ops.CHECK and stmt.args[0] is FALSE for stmt in block.stmts)


def _join(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
    return [y if x is _NEVER else x if y is _NEVER or x == y else None for x, y in zip(first, second, strict=True)]


def _pure(stmt: Stmt, args: list[Any]) -> Any:
    if stmt.op is ops.SELECT:
        return args[2 - args[0]] if type(args[0]) is bool else _join(args[1:2], args[2:])[0]
    if any(arg is _NEVER for arg in args):
        return _NEVER
    if any(arg is None for arg in args) or not (stmt.op.fold or stmt.op is ops.CAST):
        return None
    return _typed(stmt.result.type, stmt.op.fold(*args) if stmt.op.fold else args[0])


def _typed(type_: Type, number: Any) -> Any:
    if number is None or type_.is_pointer or (isinstance(number, float | np.floating) and not math.isfinite(number)):
        return None
    if type_.is_float:
        return np.float32(number) if type_ is F32 else np.float64(number)
    return bool(number) if type_ is BOOL else (int(number) - INT_MIN) % 2**64 + INT_MIN
