"""Constant evaluation: works out integers and conditions while compiling, given the values of a few of them."""

from __future__ import annotations

from typing import Any

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal


def evaluate(value: Value, known: dict[Value, Any]) -> Any:
    """Its number, or None if that depends on anything else. `known` is added to."""
    if not value.serial:
        return literal(value)
    if value not in known:
        stmt, number = value.source, None
        if stmt is not None and not value.type.is_float and not value.type.is_pointer:
            args = [evaluate(arg, known) for arg in stmt.args]
            if None in args:
                pass
            elif stmt.op is ops.SELECT:
                number = args[1] if args[0] else args[2]
            elif stmt.op.fold is not None:
                number = int(stmt.op.fold(*args))
        known[value] = number
    return known[value]


def trip_count(loop: Stmt, most: int) -> int | None:
    """How many times the loop runs, if literals alone decide that and it is at most `most`."""
    count, *state = (literal(arg) for arg in loop.args)
    if count is None:
        return None
    for trip in range(most + 1):
        if trip >= count or (loop.op is ops.WHILE and not state[0]):
            return None if trip < count and state[0] is None else trip
        known = dict(zip(loop.body.params, (trip, *state), strict=True))
        state = [evaluate(result, known) for result in loop.body.results]
    return None
