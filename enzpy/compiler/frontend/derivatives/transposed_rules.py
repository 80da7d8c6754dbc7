"""Transposition of a rule, which gives the rule for the other direction.

A rule `R` is linear in the derivative `d` that it is given. So the gradient of `<R(d), seed>` with respect to `d` is
the transpose of `R`, applied to `seed`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from enzpy.compiler.frontend.flow.control import branch, require
from enzpy.compiler.frontend.values.numbers import as_bool, convert, number, type_of
from enzpy.compiler.frontend.values.objects import FLOAT64, Known, Object
from enzpy.compiler.frontend.values.registry import primitive
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import Value
from enzpy.rules.custom import Rules

# Any `d` would do for arithmetic. At zero a solver stops at once, and at one a rule may clip.
_POINT = 0.375
_TOLERANCE = 1e-3  # an iterative rule is linear only as far as it has converged


def can_transpose(t: Tracer, rules: Rules, level: int) -> bool:
    """Whether the derivative at a level, which has no rule, is to take the transpose of the one that there is."""
    rule, own = (rules.forward, "forward") if rules.forward else (rules.reverse, "reverse")
    if rule is None or any(rule is other and level >= depth for other, depth in t.transposing):
        return False
    return t.higher_order or own in t.modes


def transpose(
    t: Tracer,
    name: str,
    rule: Object,
    apply: Callable[[Sequence[Object]], Sequence[Object]],
    like: Sequence[Object],
    seeds: Sequence[tuple[Value, Object]],
) -> Sequence[Object]:
    """`apply` calls the rule on floats and arrays `like` these, and gives a derivative or None for each seed.

    With each seed is whether it exists.
    """
    if not like:
        return ()
    point = tuple(_filled(t, leaf) for leaf in like)

    def paired(t: Tracer, values: Sequence[Object]) -> Object:
        total: Object = 0.0
        for (exists, seed), derivative in zip(seeds, apply(values), strict=True):
            if derivative is not None:
                term = branch(t, exists, partial(_dot, t, require(t, derivative), seed), lambda: 0.0)
                total = _numpy(t, "add", total, term)
        return total

    with t.setting(transposing=(*t.transposing, (rule, len(t.modes))), higher_order=True):
        value, gradient = t.call(Known("enzpy.apply_value_and_grad"), primitive(paired), 0, point)
    _require_linear(t, name, value, gradient)
    return list(gradient)


def _require_linear(t: Tracer, name: str, value: Object, gradient: Sequence[Object]) -> None:
    """A linear function is the product of its gradient and its argument."""
    gap, size = value, _numpy(t, "abs", value)
    for leaf in gradient:
        gap = _numpy(t, "subtract", gap, _dot(t, leaf, _POINT))
        size = _numpy(t, "add", size, _dot(t, _numpy(t, "abs", leaf), _POINT))
    differs = _numpy(t, "greater", _numpy(t, "abs", gap), _numpy(t, "multiply", size, _TOLERANCE))
    problem = f"this higher derivative needs the rule for `{name}` in the other direction, but the rule is not linear"
    t.b.check(t.b.not_(as_bool(t, differs)), Failure("ValueError", f"{problem}; give it a forward and a reverse rule"))


def _filled(t: Tracer, leaf: Object) -> Object:
    if isinstance(leaf, View):
        return _numpy(t, "full", tuple(t.call(Known("numpy.shape"), leaf)), _POINT, leaf.dtype)
    dtype, weak = type_of(leaf)
    return number(convert(t, _POINT, dtype), dtype, weak)


def _dot(t: Tracer, first: Object, second: Object) -> Object:
    return number(convert(t, _numpy(t, "sum", _numpy(t, "multiply", first, second)), FLOAT64), FLOAT64, weak=True)


def _numpy(t: Tracer, name: str, *args: Object) -> Object:
    return t.call(Known(f"numpy.{name}"), *args)
