"""The steps that compute a value: each replaces its operands on the stack with an expression."""

import ast
import types
from typing import Any

from .literals import is_folded, literal, slice_of, text_of
from .stack import Iteration, Link, Stack, expect
from .steps import Step, Unsupported

_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "@": ast.MatMult, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor, "<<": ast.LShift, ">>": ast.RShift,
}  # fmt: skip
_COMPARISONS = {
    "<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE,
    "is": ast.Is, "is not": ast.IsNot, "in": ast.In, "not in": ast.NotIn,
}  # fmt: skip
_UNARY = {"UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert, "UNARY_NOT": ast.Not}
_FAMILIAR_NAMES = {"LOAD_BUILD_CLASS": "a class"}

# CPython builds longer displays and argument lists piece by piece.
_STACK_USE_GUIDELINE = 30


def evaluate(step: Step, stack: Stack) -> None:
    stack.append(_result(step.op, step.arg, stack))


def _result(op: str, arg: Any, stack: Stack) -> object:
    match op:
        case "LOAD":
            return ast.Name(arg.name)
        case "LOAD_CONST":
            return literal(arg.value)
        case "LOAD_CODE":
            return expect(arg, types.CodeType)
        case "LOAD_EXCEPTION":
            return ast.Assert(ast.Constant(False)) if arg == "AssertionError" else ast.Name(arg)
        case "COPY":
            return stack[-arg]
        case "GET_ITER":
            return Iteration(stack.pop_iterable())
        case "YIELD_VALUE":
            return ast.Yield(stack.pop_expression())
        case "YIELD_FROM":
            return ast.YieldFrom(stack.pop_expression())
        case "ENTER":
            return ast.withitem(stack.pop_expression())
        case "LOAD_ATTR" | "BINARY_SUBSCR" | "BINARY_SLICE":
            return pop_element(op, arg, stack)
        case "LOAD_SUPER_ATTR":
            (name, explicit), (function, *arguments) = arg, stack.pop_expressions(3)
            return ast.Attribute(ast.Call(function, arguments if explicit else [], []), name)
        case "BUILD_SLICE":
            return slice_of(*stack.pop_expressions(arg))
        case "CALL" | "CALL_KW":
            names = _pop_strings(stack) if op == "CALL_KW" else []
            keywords = list(map(ast.keyword, names, stack.pop_expressions(len(names))))
            function, *arguments = stack.pop_expressions(arg - len(names) + 1)
            return ast.Call(function, arguments, keywords)
        case "CALL_FUNCTION_EX":
            return _unpacking_call(stack, has_keywords=arg)
    for family in (_operation, _display, _formatted_string):
        if result := family(op, arg, stack):
            return result
    raise Unsupported(f"uses {_FAMILIAR_NAMES.get(op, f'the instruction {op}')}")


def pop_element(op: str, arg: Any, stack: Stack) -> ast.expr:
    """Pop the operands of a load, store or deletion of an attribute, an item or a slice."""
    if op.endswith("_ATTR"):
        return ast.Attribute(stack.pop_expression(), arg)
    index = slice_of(*stack.pop_expressions(2)) if op.endswith("_SLICE") else stack.pop_expression()
    return ast.Subscript(stack.pop_expression(), index)


def _operation(op: str, arg: Any, stack: Stack) -> object:
    match op:
        case "BINARY_OP":
            left, right = stack.pop_expressions(2)
            if arg in _BINARY:
                return ast.BinOp(left, _BINARY[arg](), right)
            if isinstance(left, ast.Name | ast.Attribute | ast.Subscript):
                return ast.AugAssign(left, _BINARY[arg.removesuffix("=")](), right)
        case "COMPARE" | "COMPARE_LINK":
            left, right = stack.pop_expressions(2)
            comparison = ast.Compare(left, [_COMPARISONS[arg]()], [right])
            return comparison if op == "COMPARE" else Link(comparison)
        case "TO_BOOL":
            return ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), stack.pop_expression()))
        case _ if op in _UNARY:
            return ast.UnaryOp(_UNARY[op](), stack.pop_expression())
    return None


def _display(op: str, arg: Any, stack: Stack) -> ast.expr | None:
    match op:
        case "BUILD_TUPLE":
            return ast.Tuple(stack.pop_expressions(arg))
        case "BUILD_LIST":
            return ast.List(stack.pop_expressions(arg))
        case "BUILD_SET":
            return ast.Set(stack.pop_expressions(arg))
        case "LIST_TO_TUPLE":
            return ast.Tuple(expect(stack.pop(), ast.List).elts)
        case "LIST_APPEND" | "SET_ADD" | "LIST_EXTEND" | "SET_UPDATE":
            display, added = stack.pop_expressions(2)
            if isinstance(display, ast.List | ast.Set):
                return _grown(display, added if op in ("LIST_APPEND", "SET_ADD") else ast.Starred(added))
        case "BUILD_MAP":
            items = stack.pop_expressions(2 * arg)
            return ast.Dict([*items[::2]], items[1::2])
        case "BUILD_CONST_KEY_MAP":
            keys = expect(stack.pop(), ast.Tuple).elts
            return ast.Dict([*keys], stack.pop_expressions(arg))
        case "MAP_ADD":
            key, value = stack.pop_expressions(2)
            mapping = expect(stack.pop(), ast.Dict)
            return ast.Dict([*mapping.keys, key], [*mapping.values, value])
        case "DICT_UPDATE" | "DICT_MERGE":
            update = stack.pop_expression()
            return _updated(expect(stack.pop(), ast.Dict), update)
    return None


def _grown(display: ast.List | ast.Set, added: ast.expr) -> ast.expr:
    """`[1, 2, 3]` is compiled as `[*(1, 2, 3)]`, but `[1, 2, 3, *x]` is not, so the spelling must be remembered."""
    grown = type(display)([*vars(display).get("as_compiled", display.elts), added])
    match grown.elts:
        case [ast.Starred(ast.Tuple(items) | ast.Set(items))] if len(items) > 2 and all(map(is_folded, items)):
            vars(grown).update(as_compiled=grown.elts, elts=items)
    return grown


def _updated(mapping: ast.Dict, update: ast.expr) -> ast.Dict:
    """Plain items are merged in as a dict of their own when they follow a `**` or a full batch of items."""
    starts_batch = mapping.keys[-1:] == [None] or 2 * len(mapping.keys) > _STACK_USE_GUIDELINE
    if starts_batch and isinstance(update, ast.Dict) and update.keys and None not in update.keys:
        return ast.Dict([*mapping.keys, *update.keys], [*mapping.values, *update.values])
    return ast.Dict([*mapping.keys, None], [*mapping.values, update])


def _unpacking_call(stack: Stack, *, has_keywords: bool) -> ast.Call:
    named = expect(stack.pop(), ast.Dict) if has_keywords else ast.Dict([], [])
    keywords = list(map(ast.keyword, [text_of(key) if key else None for key in named.keys], named.values))
    function, packed = stack.pop_expressions(2)
    if isinstance(packed, ast.Tuple):
        is_long = len(packed.elts) + 2 * len(keywords) > _STACK_USE_GUIDELINE
        if is_long or None in named.keys or any(isinstance(each, ast.Starred) for each in packed.elts):
            return ast.Call(function, packed.elts, keywords)
    return ast.Call(function, [ast.Starred(packed)], keywords)


def _pop_strings(stack: Stack) -> list[str]:
    return [text_of(each) for each in expect(stack.pop(), ast.Tuple).elts]


def _formatted_string(op: str, arg: Any, stack: Stack) -> ast.expr | None:
    match op:
        case "CONVERT_VALUE":
            return ast.FormattedValue(stack.pop_expression(), ord(arg))
        case "FORMAT":
            conversion, has_spec = arg
            spec = ast.JoinedStr(_pieces(stack.pop_expression())) if has_spec else None
            value = stack.pop_expression()
            if isinstance(value, ast.FormattedValue):
                return ast.JoinedStr([ast.FormattedValue(value.value, value.conversion, spec)])
            return ast.JoinedStr([ast.FormattedValue(value, ord(conversion) if conversion else -1, spec)])
        case "BUILD_STRING":
            return ast.JoinedStr([piece for part in stack.pop_expressions(arg) for piece in _pieces(part)])
    return None


def _pieces(string: ast.expr) -> list[ast.expr]:
    return string.values if isinstance(string, ast.JoinedStr) else [string]
