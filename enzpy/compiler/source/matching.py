"""Find, in a text, the definition that compiles to a given code object."""

import ast
import copy
import dis
import re
import sys
import types
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .compiling import REJECTIONS, compile_module, future_flags, nested_code, quietly
from .mangling import mangle_private_names
from .model import Function, Source

_Heading = tuple[str, int]  # A function's `co_name` and `co_firstlineno`.


@dataclass(frozen=True)
class _Definition:
    node: Function
    class_name: str | None
    statement: int  # Which top-level statement holds it.


@dataclass(frozen=True)
class _Recipe:
    """One way in which a text may have been compiled."""

    flags: int
    optimize: int
    statement: int | None = None  # IPython and the prompt compile each top-level statement alone.
    pytest_hook: Any = None  # The import hook that rewrote the asserts.


class _Text:
    """A text that is parsed once, and compiled once per recipe."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.lines = types.MappingProxyType(dict(enumerate(re.split(r"\r\n|\r|\n", text), start=1)))
        self.definitions: dict[_Heading, list[_Definition]] = defaultdict(list)
        self._compiled: dict[_Recipe, dict[types.CodeType, types.CodeType]] = {}
        try:
            self._statements = self._parse().body
        except REJECTIONS:
            self._statements = []
        for index, statement in enumerate(self._statements):
            for node, class_name in _functions(statement):
                self.definitions[_heading(node)].append(_Definition(node, class_name, index))

    def parents(self, recipe: _Recipe) -> dict[types.CodeType, types.CodeType]:
        """Map each code object that `recipe` gives to the one that holds it."""
        if recipe not in self._compiled:
            try:
                compiled = list(nested_code(compile_module(self._module(recipe), recipe.flags, recipe.optimize)))
            except REJECTIONS:
                compiled = []
            self._compiled[recipe] = {
                child: parent for parent in compiled for child in parent.co_consts if isinstance(child, types.CodeType)
            }
        return self._compiled[recipe]

    def _parse(self) -> ast.Module:
        with quietly():
            return ast.parse(self._text)

    def _module(self, recipe: _Recipe) -> ast.Module:
        if recipe.statement is not None:
            return ast.Module([self._statements[recipe.statement]], [])
        if recipe.pytest_hook is None:
            return ast.Module(self._statements, [])
        module = self._parse()  # pytest rewrites in place.
        rewrite_asserts = sys.modules[type(recipe.pytest_hook).__module__].rewrite_asserts
        with quietly():
            rewrite_asserts(module, self._text.encode(), "<recovered>", recipe.pytest_hook.config)
        return module


_parsed = lru_cache(maxsize=64)(_Text)


def find_in_text(text: str, code: types.CodeType, namespace: dict[str, Any]) -> Source | None:
    parsed = _parsed(text)
    definitions = parsed.definitions.get((code.co_name, code.co_firstlineno))
    if not definitions:
        return None
    for recipe in _recipes(code, namespace, definitions):
        parent = parsed.parents(recipe).get(code)
        if parent and (definition := _loaded_by(parent, code, definitions)):
            return Source(_as_compiled(definition, recipe), code.co_filename, parsed.lines)
    return None


def _recipes(code: types.CodeType, namespace: dict[str, Any], definitions: list[_Definition]) -> Iterator[_Recipe]:
    flags = future_flags(code)
    loader = namespace.get("__loader__")
    if type(loader).__name__ == "AssertionRewritingHook":
        yield _Recipe(flags, sys.flags.optimize, pytest_hook=loader)
    for optimize in dict.fromkeys([sys.flags.optimize, 0, 1, 2]):
        yield _Recipe(flags, optimize)
        for definition in definitions:
            yield _Recipe(flags, optimize, definition.statement)


def _loaded_by(parent: types.CodeType, code: types.CodeType, definitions: list[_Definition]) -> _Definition | None:
    """Tell apart the lambdas of one line, by the position of the instruction that loads `code`."""
    if len(definitions) == 1:
        return definitions[0]
    starts = {
        (load.positions.lineno, load.positions.col_offset)
        for load in dis.get_instructions(parent)
        if load.positions and isinstance(load.argval, types.CodeType) and load.argval == code
    }
    return next((each for each in definitions if (each.node.lineno, each.node.col_offset) in starts), None)


def _as_compiled(definition: _Definition, recipe: _Recipe) -> Function:
    """Apply what the compiler does to the text's meaning: it mangles names, and drops asserts under `-O`."""
    drops_asserts = recipe.optimize > 0 and recipe.pytest_hook is None
    if definition.class_name is None and not drops_asserts:
        return definition.node
    tree = copy.deepcopy(definition.node)
    if definition.class_name is not None:
        mangle_private_names(tree, definition.class_name)
    if drops_asserts:
        _AssertDropper().visit(tree)
    return tree


class _AssertDropper(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> ast.Pass:
        return ast.copy_location(ast.Pass(), node)


def _heading(node: Function) -> _Heading:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno


def _functions(root: ast.AST) -> Iterator[tuple[Function, str | None]]:
    """Yield each function under `root`, with the name of the innermost class whose body holds it."""
    pending: list[tuple[ast.AST, str | None]] = [(root, None)]
    while pending:
        node, class_name = pending.pop()
        if isinstance(node, Function):
            yield node, class_name
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                pending.append((child, node.name))
            else:
                pending.append((child, class_name))
