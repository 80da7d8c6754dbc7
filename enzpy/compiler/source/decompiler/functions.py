"""Put a code object's statements together with its signature, and do the same for the code nested in it."""

import ast
import inspect
import keyword
import types
from functools import partial

from ..model import Function
from .canonical import canonical_steps
from .comprehensions import Comprehension, comprehension_of
from .literals import text_of
from .reading import read_body
from .stack import Stack, expect
from .steps import Step, Unsupported, reachable

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

# The flags of `MAKE_FUNCTION`, which say what lies under the code on the stack.
_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CLOSURE, _LAZY_ANNOTATIONS = 1, 2, 4, 8, 16


def build_function(code: types.CodeType, outer_names: frozenset[str] = frozenset()) -> Function:
    """`outer_names` are the variables of the functions around this one."""
    entry = canonical_steps(code)
    declarations, body = _declarations(entry, outer_names), _body(code, entry, outer_names)
    if code.co_name == "<lambda>":
        return ast.Lambda(_parameters(code), _returned(body))
    definition = expect(ast.parse("def function(): pass").body[0], ast.FunctionDef)  # Its fields vary by version.
    if code.co_name.isidentifier() and not keyword.iskeyword(code.co_name):
        definition.name = code.co_name
    definition.args = _parameters(code)
    definition.body = [*declarations, *body] or definition.body
    return definition


def _body(code: types.CodeType, entry: Step, outer_names: frozenset[str]) -> list[ast.stmt]:
    nested = partial(_run_nested_code, outer_names.union(code.co_varnames, code.co_cellvars))
    return read_body(entry, nested, is_expression=code.co_name == "<lambda>")


def _returned(body: list[ast.stmt]) -> ast.expr:
    match body:
        case []:
            return ast.Constant(None)
        case [*_, ast.Return(ast.expr() as value)]:
            return value
    raise Unsupported


def _parameters(code: types.CodeType) -> ast.arguments:
    names, var_positional, var_keyword = inspect.getargs(code)
    parameters = [ast.arg(name) for name in names]
    return ast.arguments(
        posonlyargs=parameters[: code.co_posonlyargcount],
        args=parameters[code.co_posonlyargcount : code.co_argcount],
        vararg=ast.arg(var_positional) if var_positional else None,
        kwonlyargs=parameters[code.co_argcount :],
        kw_defaults=[None] * code.co_kwonlyargcount,
        kwarg=ast.arg(var_keyword) if var_keyword else None,
        defaults=[],
    )


def _declarations(entry: Step, outer_names: frozenset[str]) -> list[ast.stmt]:
    steps = reachable(entry)
    written = {step.arg for step in steps if step.op in ("STORE", "DELETE")}
    shadowed = {step.arg for step in steps if step.op == "LOAD" and step.arg.name in outer_names}
    global_names = sorted(name for name, scope in written | shadowed if scope == "global")
    free_names = sorted(name for name, scope in written if scope == "free")
    return [each for each in (ast.Global(global_names), ast.Nonlocal(free_names)) if each.names]


def _run_nested_code(outer_names: frozenset[str], step: Step, stack: Stack) -> bool:
    if step.op == "MAKE_FUNCTION":
        stack.append(_make_function(step.arg, stack, outer_names))
    elif step.matches("CALL", 1) and isinstance(stack[-2], types.CodeType):
        iterable = stack.pop_iterable()
        comprehension = _comprehension(expect(stack.pop(), types.CodeType), outer_names)
        comprehension.generators[0].iter = iterable
        stack.append(comprehension)
    else:
        return False
    return True


def _comprehension(code: types.CodeType, outer_names: frozenset[str]) -> Comprehension:
    match _body(code, canonical_steps(code), outer_names):
        case [ast.Return(ast.ListComp() | ast.SetComp() | ast.DictComp() as comprehension)]:
            return comprehension
        case loops:
            return comprehension_of(loops, None)


def _make_function(flags: int, stack: Stack, outer_names: frozenset[str]) -> Function | types.CodeType:
    code = expect(stack.pop(), types.CodeType)
    if flags & _CLOSURE:
        stack.pop()
    if code.co_name in _COMPREHENSIONS:
        return code  # It is read when it is called.
    function = build_function(code, outer_names)
    if flags & _LAZY_ANNOTATIONS:
        returned = expect(_returned(expect(stack.pop(), ast.FunctionDef).body), ast.Dict)
        _annotate(function, _by_name(returned))
    if flags & _ANNOTATIONS:
        items = expect(stack.pop(), ast.Tuple).elts
        _annotate(function, _by_name(ast.Dict([*items[::2]], items[1::2])))
    if flags & _KEYWORD_DEFAULTS:
        defaults = _by_name(expect(stack.pop(), ast.Dict))
        function.args.kw_defaults = [defaults.get(parameter.arg) for parameter in function.args.kwonlyargs]
    if flags & _DEFAULTS:
        function.args.defaults = expect(stack.pop(), ast.Tuple).elts
    return function


def _by_name(mapping: ast.Dict) -> dict[str, ast.expr]:
    return dict(zip(map(text_of, mapping.keys), mapping.values, strict=True))


def _annotate(function: Function, annotations: dict[str, ast.expr]) -> None:
    expect(function, ast.FunctionDef).returns = annotations.get("return")
    for parameter in ast.iter_child_nodes(function.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = annotations.get(parameter.arg)
