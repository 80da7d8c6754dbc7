"""Rewrites `match` and `with` as simpler statements, so that nothing else need know their control flow."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any


class Matches(ast.expr):
    """True if the subject fits the pattern, whose names are then assigned."""

    _fields = ("subject", "pattern", "captures")
    subject: ast.expr
    pattern: ast.pattern
    captures: list[ast.Name]

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)


class Enters(ast.expr):
    """The context manager of a `with`."""

    _fields = ("manager",)
    manager: ast.expr

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)


def desugared(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    module = ast.Module(list(body), [])
    if any(isinstance(node, ast.Match | ast.With) for node in ast.walk(module)):
        module = ast.fix_missing_locations(_Desugarer().visit(copy.deepcopy(module)))
    return module.body


class _Desugarer(ast.NodeTransformer):
    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        self.generic_visit(node)
        entries = []
        for item in node.items:
            entered = ast.copy_location(Enters(item.context_expr), item.context_expr)
            stmt = ast.Assign([item.optional_vars], entered) if item.optional_vars else ast.Expr(entered)
            entries.append(ast.copy_location(stmt, node))
        return [*entries, *node.body]

    def visit_Match(self, node: ast.Match) -> list[ast.stmt]:
        self.generic_visit(node)
        subject, rest = f"the subject at line {node.lineno}", list[ast.stmt]()
        for case in reversed(node.cases):
            pattern = case.pattern
            captures = [ast.Name(name, ast.Store()) for name in _captured(pattern)]
            test: ast.expr = ast.copy_location(Matches(ast.Name(subject, ast.Load()), pattern, captures), pattern)
            if case.guard:
                test = ast.BoolOp(ast.And(), [test, case.guard])
            rest = [ast.copy_location(ast.If(test, case.body, rest), pattern)]
        return [ast.copy_location(ast.Assign([ast.Name(subject, ast.Store())], node.subject), node), *rest]


def _captured(pattern: ast.pattern) -> list[str]:
    names = (getattr(node, "name", None) or getattr(node, "rest", None) for node in ast.walk(pattern))
    return sorted({name for name in names if name})
