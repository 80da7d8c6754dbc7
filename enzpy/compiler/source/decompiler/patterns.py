"""Read the steps that test one pattern of a `match`, by running them on stand-ins for the parts of the subject."""

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .evaluation import evaluate
from .literals import text_of
from .stack import Stack, expect
from .steps import Step, Unsupported


@dataclass(eq=False)
class _Part:
    """A part of the subject, with what has been asked of it so far."""

    pattern: ast.pattern | None = None
    parts: list["_Part"] = field(default_factory=list)  # The items, values, attributes or alternatives.
    inner: "_Part | None" = None  # The `p` of `p as name`.
    name: str | None = None
    is_star: bool = False
    rest: "_Part | None" = None  # Of a mapping.
    twins: list["_Part"] = field(default_factory=list)  # What other alternatives capture in its place.

    def bind(self, name: str) -> None:
        self.name = name
        for twin in self.twins:
            twin.bind(name)

    def written(self) -> ast.pattern:
        parts = [part.written() for part in self.parts]
        match self.pattern:
            case None if self.is_star:
                return ast.MatchStar(self.name)
            case None:
                return ast.MatchAs(self.inner.written() if self.inner else None, self.name)
            case ast.MatchMapping(keys):
                return ast.MatchMapping(keys, parts, self.rest.name if self.rest else None)
            case ast.MatchClass(cls, _, names):
                count = len(parts) - len(names)
                return ast.MatchClass(cls, parts[:count], names, parts[count:])
            case ast.MatchSequence() | ast.MatchOr():
                return type(self.pattern)(parts)
        return self.pattern


class _Length(NamedTuple):
    of: _Part
    less: int = 0


class _Values(NamedTuple):
    """What `MATCH_CLASS` or `MATCH_KEYS` gives: the values inside a part, or None."""

    of: _Part


class _Test(NamedTuple):
    failing_arm: int


class Pattern(NamedTuple):
    node: ast.pattern
    success: Step
    failure: Step | None  # None if it cannot fail.


def read_pattern(start: Step, joins: set[Step]) -> Pattern:
    """Read from `start` until the value on top of the stack has been used up. `joins` have several ways in."""
    run = _Run(joins, start)
    while run.stack:
        run.advance()
    return Pattern(run.subject.written(), run.at, run.failure)


class _Run:
    def __init__(self, joins: set[Step], at: Step) -> None:
        self.joins, self.at, self.subject = joins, at, _Part()
        self.stack = Stack([self.subject])
        self.failure: Step | None = None
        self.has_stored = False

    def advance(self) -> None:
        step, stack = self.at, self.stack
        if not step.successors or not stack:
            raise Unsupported
        self.at = step.next
        if step.op == "BRANCH" and step.arg is None:
            failing = expect(stack.pop(), _Test).failing_arm
            self.fail_to(step.successors[failing])
            self.at = step.successors[1 - failing]
        elif step.matches("COPY", 1) and isinstance(top := stack[-1], _Part) and top.pattern is None:
            if not self.alternatives(step, top):
                self.alias(top)
        else:
            self.execute(step.op, step.arg, step)

    def fail_to(self, step: Step) -> None:
        """Whatever is on the stack is popped there. Names are bound only once nothing can fail."""
        for _ in self.stack:
            if step.op != "POP_TOP":
                raise Unsupported
            step = step.next
        if self.has_stored or self.failure not in (None, step):
            raise Unsupported
        self.failure = step

    def alias(self, part: _Part) -> None:
        if part.inner:
            raise Unsupported
        part.inner = _Part()
        self.stack.append(part.inner)

    def alternatives(self, first: Step, part: _Part) -> bool:
        """Each works on a copy, and they meet with what they capture on the stack."""
        runs, step = [], first
        try:
            while step and step.matches("COPY", 1):
                runs.append(run := _Run(self.joins, step.next))
                while run.at not in self.joins:
                    run.advance()
                step = run.failure  # type: ignore[assignment]
        except (Unsupported, IndexError):
            return False
        if len(runs) < 2 or len({(run.at, len(run.stack)) for run in runs}) > 1:
            return False
        if step:
            self.fail_to(step)
        part.pattern, part.parts, self.at = ast.MatchOr([]), [run.subject for run in runs], runs[0].at
        for captured, *twins in zip(*(run.stack for run in runs), strict=True):
            expect(captured, _Part).twins += [expect(twin, _Part) for twin in twins]
            self.stack.append(captured)
        return True

    def execute(self, op: str, arg: Any, step: Step) -> None:
        stack = self.stack
        match op:
            case "LOAD" | "LOAD_CONST" | "LOAD_ATTR" | "BUILD_TUPLE" | "COPY":
                evaluate(step, stack)
            case "SWAP":
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case "POP_TOP":
                if isinstance(popped := stack.pop(), _Part) and popped.inner:
                    raise Unsupported
            case "STORE":
                expect(stack.pop(), _Part).bind(arg.name)
                self.has_stored = True
            case "COMPARE":
                right = stack.pop_expression()
                stack.append(_compare(stack.pop(), arg, right))
            case "MATCH_SEQUENCE" | "MATCH_MAPPING":
                part = expect(stack[-1], _Part)
                is_sequence = op == "MATCH_SEQUENCE"
                part.pattern = ast.MatchSequence([]) if is_sequence else ast.MatchMapping([], [])
                part.parts = [_Part(is_star=True)] * is_sequence
                stack.append(_Test(1))
            case "MATCH_KEYS":
                part, keys = expect(stack[-2], _Part), expect(stack[-1], ast.Tuple).elts
                part.pattern, part.parts = ast.MatchMapping(keys, []), [_Part() for _ in keys]
                stack.append(_Values(part))
            case "MATCH_CLASS":
                cls, names = stack.pop_expressions(2)
                part, attributes = expect(stack.pop(), _Part), list(map(text_of, expect(names, ast.Tuple).elts))
                part.pattern = ast.MatchClass(cls, [], attributes, [])
                part.parts = [_Part() for _ in range(arg + len(attributes))]
                stack.append(_Values(part))
            case _:
                self.take_apart(op, arg)

    def take_apart(self, op: str, arg: Any) -> None:
        stack = self.stack
        match op, stack[-1]:
            case "GET_LEN", _Part() as part:
                stack.append(_Length(part))
            case "UNPACK_SEQUENCE", (_Values(part) | (_Part(ast.MatchSequence()) as part)):
                stack[-1:] = part.parts[::-1]
            case "UNPACK_EX", _Part(ast.MatchSequence()) as part:
                after, before = divmod(arg, 256)
                part.parts = [_Part(is_star=k == before) for k in range(before + 1 + after)]
                stack[-1:] = part.parts[::-1]
            case "BINARY_OP", ast.Constant(int(less)):
                stack[-2:] = [_Length(expect(stack[-2], _Length).of, less)]
            case "BINARY_SUBSCR", index:  # Beside `*_`, the items are picked out one by one.
                stack[-2:] = [_item(expect(stack[-2], _Part), index)]
            case "BUILD_MAP", _:  # For `**rest`, a copy of the mapping loses each key.
                stack.append(_Part())
            case "DICT_UPDATE", _Part() as part:
                stack.pop()
                part.rest = expect(stack[-arg], _Part)
            case "UNPACK_SEQUENCE", ast.Tuple(keys):
                stack[-1:] = keys
            case "DELETE_SUBSCR", _:
                del stack[-2:]
            case _:
                raise Unsupported


def _compare(left: object, operator: str, right: ast.expr) -> _Test:
    match left, operator, right:
        case _Values(), "is", ast.Constant(None):
            return _Test(0)
        case _Length(part), "==" | ">=", ast.Constant(int(size)):
            if isinstance(part.pattern, ast.MatchSequence):
                part.parts = [*(_Part() for _ in range(size)), *[_Part(is_star=True)] * (operator == ">=")]
        case _Part(None) as part, "==", _:
            part.pattern = ast.MatchValue(right)
        case _Part(None) as part, "is", ast.Constant(None | bool() as value):
            part.pattern = ast.MatchSingleton(value)
        case _:
            raise Unsupported
    return _Test(1)


def _item(sequence: _Part, index: object) -> _Part:
    if not isinstance(index, _Length):
        return sequence.parts[expect(expect(index, ast.Constant).value, int)]
    if sequence.parts[-1].is_star:  # The first item that is counted from the end comes right after the star.
        sequence.parts.insert(len(sequence.parts) - 1 - index.less, sequence.parts.pop())
    return sequence.parts[-index.less]
