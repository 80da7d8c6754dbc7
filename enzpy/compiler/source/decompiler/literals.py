"""Spell a folded constant as the expression that folds to it."""

import ast
import math
import types

from .steps import Unsupported


def literal(value: object) -> ast.expr:
    match value:
        case tuple():
            return ast.Tuple([literal(each) for each in value])
        case frozenset():
            return ast.Set([literal(each) for each in sorted(value, key=repr)])
        case slice():
            step = None if value.step is None else literal(value.step)
            return slice_of(literal(value.start), literal(value.stop), step)
        case int() | float() if _is_negative(value):
            return ast.UnaryOp(ast.USub(), literal(-value))
        case complex() if value.real == 0 and _is_negative(value.real):
            return ast.UnaryOp(ast.USub(), literal(-value))
        case complex() if value.real != 0 or _is_negative(value.imag):
            sign = ast.Sub() if _is_negative(value.imag) else ast.Add()
            return ast.BinOp(literal(value.real), sign, ast.Constant(complex(0, abs(value.imag))))
        case None | int() | float() | complex() | str() | bytes() | types.EllipsisType():
            return ast.Constant(value)
    raise Unsupported(f"holds a constant of type `{type(value).__name__}`")


def slice_of(lower: ast.expr, upper: ast.expr, step: ast.expr | None = None) -> ast.Slice:
    return ast.Slice(None if is_none(lower) else lower, None if is_none(upper) else upper, step)


def is_folded(node: ast.expr) -> bool:
    """Whether it may have come from `literal`."""
    return not any(isinstance(each, ast.Name | ast.List | ast.Dict | ast.Starred) for each in ast.walk(node))


def is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def text_of(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    raise Unsupported


def _is_negative(number: float) -> bool:
    return number < 0 or (number == 0 and math.copysign(1, number) < 0)
