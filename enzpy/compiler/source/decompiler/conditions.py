"""Fold branches back into `and`, `or`, chained comparisons and conditional expressions."""

import ast

from .blocks import Block
from .stack import TESTED, Stack, expect

# Only these are exact: for a NaN, `not a < b` is not `a >= b`.
_INVERSES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Is: ast.IsNot, ast.IsNot: ast.Is, ast.In: ast.NotIn, ast.NotIn: ast.In,
}  # fmt: skip
_TRUE, _FALSE = 0, 1  # A test's arms.


def fold_branches(root: Block, *, in_expression: bool) -> list[Block]:
    """Fold all that can be folded in a tree of blocks, and return the blocks that this removes."""
    removed: list[Block] = []
    while folded := _fold_first(root, in_expression):
        removed += folded
    return removed


def _fold_first(block: Block, in_expression: bool) -> list[Block]:
    """Outermost first, so that a chained comparison is whole before anything negates its last link."""
    if block.test is not None:
        in_expression = in_expression or any(map(_keeps_tested, block.successors))
        if folded := _short_circuit(block) or _choice_of_tests(block) or _choice_of_values(block, in_expression):
            return folded
    for arm in block.successors:
        if folded := _fold_first(arm, in_expression):
            return folded
    return []


def _keeps_tested(arm: Block) -> bool:
    return arm.only_waits and arm.stack[-1:] == [TESTED]


def _same_outcome(one: Block, other: Block) -> bool:
    return one.only_waits and other.only_waits and one.at is other.at and one.stack == other.stack


def _short_circuit(block: Block) -> list[Block]:
    """One arm tests again, and one outcome of that test is the other arm's: `a and b`, or `a or b`."""
    for outer_side in (_TRUE, _FALSE):
        shortcut, inner = block.successors[outer_side], block.successors[1 - outer_side]
        for side in (outer_side,) if _keeps_tested(shortcut) else (outer_side, 1 - outer_side):
            if inner.only_tests and _same_outcome(shortcut, inner.successors[side]):
                first = _test(block) if side == outer_side else negated(_test(block))
                block.test = (_either if side == _TRUE else _both)(first, _test(inner))
                block.successors = inner.successors
                return [shortcut, inner]
    return []


def _choice_of_tests(block: Block) -> list[Block]:
    """Both arms test again, with the same outcomes: `a if c else b` as a test."""
    one, other = block.successors
    if not (one.only_tests and other.only_tests):
        return []
    if all(map(_same_outcome, one.successors, other.successors)):
        alternative = _test(other)
    elif all(map(_same_outcome, one.successors, other.successors[::-1])):
        alternative = negated(_test(other))
    else:
        return []
    block.test = ast.IfExp(_test(block), _test(one), alternative)
    block.successors = one.successors
    return [one, other, *other.successors]


def _choice_of_values(block: Block, in_expression: bool) -> list[Block]:
    """The arms meet again, each with its own value."""
    arms = one, other = block.successors
    if not (one.only_waits and other.only_waits and one.at and one.at is other.at):
        return []
    if not (one.stack and other.stack and one.stack[:-1] == other.stack[:-1]):
        return []
    if one.at.op == "RETURN_VALUE" and not in_expression:
        return []  # Two `return` statements.
    if _keeps_tested(one):
        value = _either(_test(block), expect(other.stack[-1], ast.expr))
    elif _keeps_tested(other):
        value = _both(_test(block), expect(one.stack[-1], ast.expr))
    else:
        value = ast.IfExp(_test(block), expect(one.stack[-1], ast.expr), expect(other.stack[-1], ast.expr))
    block.at, block.stack, block.test, block.successors = one.at, Stack([*one.stack[:-1], value]), None, []
    return arms


def _test(block: Block) -> ast.expr:
    return expect(block.test, ast.expr)


def _operands(node: ast.expr, operator: type[ast.boolop]) -> list[ast.expr]:
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, operator) else [node]


def _either(first: ast.expr, second: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.Or(), [*_operands(first, ast.Or), *_operands(second, ast.Or)])


def _both(first: ast.expr, second: ast.expr) -> ast.expr:
    (*before, left), (right, *after) = _operands(first, ast.And), _operands(second, ast.And)
    middle = [left, right]
    if isinstance(left, ast.Compare) and isinstance(right, ast.Compare) and left.comparators[-1] is right.left:
        middle = [ast.Compare(left.left, left.ops + right.ops, left.comparators + right.comparators)]
    values = [*before, *middle, *after]
    return ast.BoolOp(ast.And(), values) if len(values) > 1 else values[0]


def negated(test: ast.expr) -> ast.expr:
    """The opposite test. Only its truth is right, not its value."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.BoolOp(op, values) if any(map(_is_negation, values)):
            return ast.BoolOp(ast.Or() if isinstance(op, ast.And) else ast.And(), [negated(each) for each in values])
        case ast.Compare(left, [comparison], comparators) if type(comparison) in _INVERSES:
            return ast.Compare(left, [_INVERSES[type(comparison)]()], comparators)
    return ast.UnaryOp(ast.Not(), test)


def _is_negation(test: ast.expr) -> bool:
    match test:
        case ast.UnaryOp(ast.Not()) | ast.Compare(ops=[ast.IsNot() | ast.NotIn()]):
            return True
    return False
