"""Compile a syntax tree the way a given code object was compiled."""

import __future__

import ast
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag

# What `ast.parse` and `compile` raise for a program they reject.
REJECTIONS = (SyntaxError, ValueError, RecursionError)


def future_flags(code: types.CodeType) -> int:
    return code.co_flags & _FUTURE_FLAGS


@contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings about the user's code: they were shown when it was first compiled."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def compile_module(module: ast.Module, flags: int, optimize: int) -> types.CodeType:
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT  # Notebook cells may await.
    with quietly():
        code: types.CodeType = compile(module, "<recovered>", "exec", flags, dont_inherit=True, optimize=optimize)
    return code


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code` and every code object inside it, outermost first."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)
