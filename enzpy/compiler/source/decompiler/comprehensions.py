"""Comprehensions are read as nested loops around one `yield`, and then folded up."""

import ast

from .stack import Stack, expect
from .steps import Step, Unsupported

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def element_of(step: Step, stack: Stack) -> ast.stmt | None:
    """Run `step` if it adds to the result of a comprehension, which unlike a display lies under an iterator."""
    if step.op in ("LIST_APPEND", "SET_ADD") and step.arg > 1:
        return ast.Expr(ast.Yield(stack.pop_expression()))
    if step.op == "MAP_ADD" and step.arg > 1:
        return ast.Expr(ast.Yield(ast.Tuple(stack.pop_expressions(2))))
    return None


def comprehension_of(statements: list[ast.stmt], empty_result: ast.expr | None) -> Comprehension:
    clauses: list[ast.comprehension] = []
    element = _collect(statements, clauses)
    match empty_result:
        case ast.List():
            return ast.ListComp(element, clauses)
        case ast.Set():
            return ast.SetComp(element, clauses)
        case ast.Dict():
            key, value = expect(element, ast.Tuple).elts
            return ast.DictComp(key, value, clauses)
    return ast.GeneratorExp(element, clauses)


def _collect(statements: list[ast.stmt], clauses: list[ast.comprehension]) -> ast.expr:
    """Add to `clauses` on the way down to the element, and return that."""
    match statements:
        case [ast.Expr(ast.Yield(ast.expr() as element))]:
            return element
        case [ast.For(target, iterable, inner, [])]:
            clauses.append(ast.comprehension(target, iterable, [], 0))
        case [ast.If(test, inner, [])]:
            clauses[-1].ifs.append(test)
        case [ast.Assign([*named, target], value), *inner]:  # `for y in [f(x)]` is compiled as `y = f(x)`.
            for name in named:
                value = ast.NamedExpr(expect(name, ast.Name), value)
            clauses.append(ast.comprehension(target, ast.List([value]), [], 0))
        case _:
            raise Unsupported
    return _collect(inner, clauses)
