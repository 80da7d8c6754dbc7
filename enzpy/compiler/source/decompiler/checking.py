"""Accept a rebuilt function only if it compiles back to the original's instructions."""

import ast
import copy
import inspect
import types

from ..compiling import REJECTIONS, compile_module, quietly
from ..model import Function, Source
from .canonical import canonical_steps
from .functions import build_function
from .steps import Step, Unsupported

_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_KIND |= inspect.CO_ASYNC_GENERATOR


def decompile(code: types.CodeType) -> Source:
    """Return a source for `code`, whose lines are printed from its tree and numbered from its first line."""
    try:
        text = ast.unparse(ast.fix_missing_locations(build_function(code)))
        tree = _parse_function(text)
        faithful = same_instructions(code, _recompile(tree, code.co_freevars))
    except (*REJECTIONS, IndexError) as error:  # IndexError: a stack that the compiler would not have produced.
        raise Unsupported from error
    if not faithful:
        raise Unsupported
    ast.increment_lineno(tree, code.co_firstlineno - 1)
    return Source(tree, code.co_filename, dict(enumerate(text.split("\n"), start=code.co_firstlineno)))


def same_instructions(first: types.CodeType, second: types.CodeType) -> bool:
    """Whether both take the same arguments and run the same steps along every path, however those are laid out."""
    if _signature(first) != _signature(second):
        return False
    pending = [(canonical_steps(first), canonical_steps(second))]
    seen = set(pending)
    while pending:
        one, other = pending.pop()
        if not _same_step(one, other):
            return False
        unseen = set(zip(one.successors, other.successors, strict=True)) - seen
        seen |= unseen
        pending += unseen
    return True


def _same_step(one: Step, other: Step) -> bool:
    if one.op == other.op == "LOAD_CODE":
        return same_instructions(one.arg, other.arg)
    return one.matches(other.op, other.arg)


def _signature(code: types.CodeType) -> object:
    return inspect.getargs(code), code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _KIND


def _parse_function(text: str) -> Function:
    with quietly():
        match ast.parse(text).body:
            case [ast.FunctionDef() as tree] | [ast.Expr(ast.Lambda() as tree)]:
                return tree
    raise Unsupported


def _recompile(tree: Function, free_names: tuple[str, ...]) -> types.CodeType:
    """Compile `tree` inside a function that binds its free variables, and nothing else that it could name."""
    scope = _parse_function(f"def scope({', '.join(free_names)}): pass")
    assert isinstance(scope, ast.FunctionDef)
    if isinstance(tree, ast.Lambda):
        scope.body = [ast.copy_location(ast.Return(tree), tree)]
    else:
        nameless = copy.copy(tree)
        nameless.name = "<recovered>"
        scope.body = [nameless]
    return _only_code_in(_only_code_in(compile_module(ast.Module([scope], []), flags=0, optimize=0)))


def _only_code_in(code: types.CodeType) -> types.CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
