"""Python's functions that make one value of an iterable."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from enzpy.compiler.frontend.flow.control import branch, require, when
from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.iteration import for_each
from enzpy.compiler.frontend.values.numbers import as_bool, boolean
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Maybe,
    Object,
    Scalar,
)
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ZERO, Value


def _extreme(better: type[ast.AST], t: Tracer, *args: Object, key: Object = None, default: Object = UNBOUND) -> Object:
    """As in Python, the first of equal items wins, and NaN wins only by coming first."""
    best = t.cell(None)

    def consider(item: Object) -> None:
        pair = (item, item if key is None else t.call(key, item))

        def compare() -> Object:
            old = best.value.value if isinstance(best.value, Maybe) else best.value
            wins = operators.truth(t, operators.binary(t, better, pair[1], old[1]))
            chosen = branch(t, wins, lambda: pair, lambda: old)
            return (_sharing_ties(t, better, wins, chosen[0]),) * 2 if key is None else chosen

        t.assign(best, branch(t, operators.identical(t, best.value, None), lambda: pair, compare))

    def nothing() -> Object:
        if default is UNBOUND:
            t.fail(Failure("ValueError", "min() or max() of an empty sequence"))
        return default

    source = args[0] if len(args) == 1 else args
    if isinstance(source, View) and source.ndim == 1 and default is UNBOUND and key is None:
        # Starting from the first element leaves a plain loop, with no flag.
        when(t, t.b.eq(source.shape[0], 0), nothing)
        consider(source.load(t.b, [ZERO]))
    for_each(t, source, consider)
    return branch(t, operators.identical(t, best.value, None), nothing, lambda: require(t, best.value)[0])


def _sharing_ties(t: Tracer, better: type[ast.AST], wins: Value, chosen: Object) -> Object:
    """The same choice between two floats, as an op that splits the derivative evenly if they are equal."""
    select = chosen.ir.made_by(ops.SELECT) if isinstance(chosen, Scalar) and chosen.ir.type.is_float else None
    if not t.modes or select is None or select.args[0] is not wins or (test := wins.made_by(ops.LT)) is None:
        return chosen
    b, (_, new, old) = t.b, select.args
    extreme = b.emit(ops.PYTHON_MIN if better is ast.Lt else ops.PYTHON_MAX, old, new)
    if set(test.args) != {old, new}:  # they were compared in another type
        extreme = b.emit(ops.WITH_SLOPE, b.emit(ops.STOP, chosen.ir), extreme)
    return replace(chosen, ir=extreme)


intrinsic("builtins.min")(partial(_extreme, ast.Lt))
intrinsic("builtins.max")(partial(_extreme, ast.Gt))


def _fold(t: Tracer, iterable: Object, start: Object, combine: Callable[[Object, Object], Object]) -> Object:
    total = t.cell(start, "total")
    for_each(t, iterable, lambda item: t.assign(total, combine(total.value, item)))
    return total.value


@intrinsic("builtins.sum")
def summed(t: Tracer, iterable: Object, /, start: Object = 0) -> Object:
    return _fold(t, iterable, start, partial(operators.binary, t, ast.Add))


@intrinsic("math.prod")
def multiplied(t: Tracer, iterable: Object, /, *, start: Object = 1) -> Object:
    return _fold(t, iterable, start, partial(operators.binary, t, ast.Mult))


@intrinsic("functools.reduce")
def reduced(t: Tracer, function: Object, iterable: Object, initial: Object = UNBOUND, /) -> Object:
    """The total is kept in a tuple, so that None can mean that there is none yet."""

    def combine(total: Object, item: Object) -> Object:
        empty = operators.identical(t, total, None)
        return branch(t, empty, lambda: (item,), lambda: (t.call(function, require(t, total)[0], item),))

    total = _fold(t, iterable, None if initial is UNBOUND else (initial,), combine)
    failure = Failure("TypeError", "reduce() of empty iterable with no initial value")
    when(t, operators.identical(t, total, None), lambda: t.fail(failure))
    return require(t, total)[0]


def _search(wanted: bool, t: Tracer, iterable: Object, /) -> Object:
    """`any` or `all`. A generator stops at the first item that decides, as in Python."""
    found = t.cell(False)

    def consider(item: Object) -> None:
        holds = operators.truth(t, item)
        t.assign(found, boolean(t.b.or_(as_bool(t, found.value), holds if wanted else t.b.not_(holds))))

    for_each(t, iterable, consider, until=found)
    return boolean(as_bool(t, found.value) if wanted else t.b.not_(as_bool(t, found.value)))


intrinsic("builtins.any")(partial(_search, True))
intrinsic("builtins.all")(partial(_search, False))
