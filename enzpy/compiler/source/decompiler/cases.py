"""`match` statements. Each pattern is made one test, so that they are read as `if`s, which are then folded up."""

import ast
import copy
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from .conditions import negated
from .patterns import Pattern, read_pattern
from .stack import Stack
from .steps import Step, Unsupported, reachable
from .structuring import always_leaves


@dataclass(eq=False)
class _Subject(ast.stmt):
    value: ast.expr
    match: Step  # Its first step stands for the whole statement.


@dataclass(eq=False)
class _Test(ast.expr):
    pattern: ast.pattern
    match: Step


@dataclass(eq=False)
class _Always(ast.stmt):
    """A last case that cannot fail."""

    test: _Test


class _Case(NamedTuple):
    start: Step
    pattern: Pattern
    drops: list[Step]  # Where the subject is popped before the body, in all but the last case.


def collapse_patterns(entry: Step) -> None:
    entries = Counter(each for step in reachable(entry) for each in step.successors)
    joins, pending, seen = {step for step, count in entries.items() if count > 1}, [entry], {entry}
    while pending:
        step = pending.pop()
        if _may_begin_match(step):
            with suppress(Unsupported, IndexError):
                _collapse(_read_cases(step, joins))
        unseen = set(step.successors) - seen
        seen |= unseen
        pending += unseen


def _may_begin_match(step: Step) -> bool:
    """A lone case that only compares is compiled as an `if` would be, and is read as one."""
    if step.op != "LOAD":
        return step.matches("COPY", 1) or step.op in ("MATCH_SEQUENCE", "MATCH_MAPPING")
    step = step.next
    while step.op == "LOAD_ATTR":
        step = step.next
    return step.op == "LOAD_CONST" and step.next.op == "MATCH_CLASS"


def _read_cases(start: Step, joins: set[Step]) -> list[_Case]:
    cases = [_read_case(start, joins)]
    while cases[-1].drops and (following := cases[-1].pattern.failure):
        cases.append(_read_case(following, joins, may_be_guard=True))
    if cases[0].pattern.failure is None:
        raise Unsupported  # It is an assignment to several names.
    return cases


def _read_case(start: Step, joins: set[Step], may_be_guard: bool = False) -> _Case:
    """All but the last work on a copy of the subject, which stays on the stack through the guard."""
    with suppress(Unsupported, IndexError):
        return _Case(start, read_pattern(start, joins), [])
    if start.matches("COPY", 1):
        pattern = read_pattern(start.next, joins)
    elif may_be_guard:  # Since 3.12, `case _ if ...` leaves nothing but its guard.
        pattern = Pattern(ast.MatchAs(), copy.copy(start), None)
    else:
        raise Unsupported
    drops, pending, seen = [], [pattern.success], {pattern.failure}
    while pending:
        pending.sort(key=lambda step: -step.offset)
        if (step := pending.pop()) in seen:
            continue
        seen.add(step)
        if step.depth < start.depth or not step.successors:
            raise Unsupported
        if step.op == "POP_TOP" and step.depth == start.depth:
            drops.append(step)
        elif pattern.failure is None and drops:  # The guard comes before the body, and the next case after it.
            pattern = pattern._replace(failure=step)
        else:
            pending += step.successors
    if not drops or pattern.failure is None:
        raise Unsupported
    return _Case(start, pattern, drops)


def _collapse(cases: list[_Case]) -> None:
    first = cases[0].start
    for start, (node, success, failure), drops in cases:
        test = _Test(node, first)
        if failure is None:
            start.become("STATEMENT", _Always(test), [success])
        else:
            start.become("PATTERN", test, [Step("BRANCH", None, [success, failure], start.offset)])
        for drop in drops:  # It keeps an `if` at the start of the body from being taken for a guard.
            drop.become("STATEMENT", ast.Pass(), drop.successors)
    first.become("SUBJECT", first, [copy.copy(first)])


def run_case_step(step: Step, stack: Stack, statements: list[ast.stmt]) -> bool:
    """Run `step` if `collapse_patterns` made it, and say whether it did."""
    if step.op == "SUBJECT":
        statements.append(_Subject(stack.pop_expression(), step.arg))
    elif step.op in ("PATTERN", "STATEMENT"):
        (stack if step.op == "PATTERN" else statements).append(step.arg)
    return step.op in ("SUBJECT", "PATTERN", "STATEMENT")


def fold_matches(statements: list[ast.stmt], in_loop: bool = False) -> list[ast.stmt]:
    folded: list[ast.stmt] = []
    while statements:
        first, *statements = statements
        if isinstance(first, _Subject):
            cases, statements = _cases(statements, first.match, in_loop)
            first = ast.Match(first.value, cases)
        elif isinstance(first, ast.If | ast.For | ast.While):
            first = copy.copy(first)
            first.body = fold_matches(first.body, in_loop or not isinstance(first, ast.If))
            first.orelse = fold_matches(first.orelse, in_loop)
        folded.append(first)
    return folded


def _cases(statements: list[ast.stmt], match: Step, in_loop: bool) -> tuple[list[ast.match_case], list[ast.stmt]]:
    """The cases that the statements begin with, and the statements that come after the `match`."""

    def case(pattern: ast.pattern, guard: ast.expr | None, body: list[ast.stmt]) -> ast.match_case:
        body = [each for each in fold_matches(body, in_loop) if not isinstance(each, ast.Pass)]
        return ast.match_case(pattern, guard, body or [ast.Pass()])

    match statements:
        case []:
            return [], []
        case [_Always(test=_Test(pattern=ast.MatchAs(None, None)) as test), ast.If(condition, yes, no), *after] if (
            test.match is match
        ):  # A plain `case _` pops nothing, so this is a guarded one that another follows.
            if not no and always_leaves(yes):
                no, after = after, []
            return [case(test.pattern, condition, yes), case(ast.MatchAs(), None, no)], after
        case [_Always(test=test), *body] if test.match is match:
            return [case(test.pattern, None, body)], []
        case [ast.If(test, yes, no), *after] if _leading_test(test, match):
            if not no and always_leaves(yes) and after:
                no, after = after, []
            first, guard, yes, no = _split(test, yes, no)
            later, skipped = _cases(no, match, in_loop)
            if skipped and not always_leaves(yes):  # This case had left by falling off the end of the loop or function.
                yes = [*yes, *(after or [ast.Continue() if in_loop else ast.Return()])]
            return [case(first.pattern, guard, yes), *later], [*skipped, *after]
    return [case(ast.MatchAs(), None, statements)], []


def _leading_test(test: ast.expr, match: Step) -> bool:
    while isinstance(test, ast.UnaryOp | ast.BoolOp):
        test = test.operand if isinstance(test, ast.UnaryOp) else test.values[0]
    return isinstance(test, _Test) and test.match is match


def _split(
    test: ast.expr, yes: list[ast.stmt], no: list[ast.stmt]
) -> tuple[_Test, ast.expr | None, list[ast.stmt], list[ast.stmt]]:
    """The same choice as a pattern, a guard, a body, and what runs if they fail."""
    match test:
        case _Test():
            return test, None, yes, no
        case ast.UnaryOp(ast.Not(), operand):
            return _split(operand, no, yes)
        case ast.BoolOp(operator, [first, *others]):
            rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
            both = isinstance(operator, ast.And)
            if both and isinstance(first, _Test):
                return first, rest, yes, no
            if not both and isinstance(opposite := negated(first), _Test):
                return opposite, negated(rest), no, yes
            nested: list[ast.stmt] = [ast.If(rest, yes or [ast.Pass()], no)]
            return _split(first, nested, no) if both else _split(first, yes, nested)
    raise Unsupported
