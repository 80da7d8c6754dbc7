"""Reads the text that `exact.py` prints. Nothing is simplified, so that a test sees what a pass alone does."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Sequence
from textwrap import dedent
from typing import Any

from enzpy.compiler.ir import attributes, fold, launches, matrices, ops, types
from enzpy.compiler.ir.attributes import CONTRACT, NONE, Attributes
from enzpy.compiler.ir.exact import SIZE
from enzpy.compiler.ir.nodes import ONE, Block, Extent, Function, Op, Stmt, Value, const, zero
from enzpy.compiler.ir.types import BOOL, F32, F64, INT, INT_MAX, INT_MIN, NARROW_RANGES, STACK, Type
from enzpy.compiler.ir.verifier import MalformedError, verify

_OPS = {op.name: op for module in (ops, matrices, launches) for op in vars(module).values() if isinstance(op, Op)}
_TYPES = {type_.name: type_ for type_ in (*vars(types).values(), STACK.pointee) if isinstance(type_, Type)}
_FUNCTION = re.compile(r"func (\S+)\((.*)\)( overlapping)?:")
_STATEMENT = re.compile(r"(?:(%[^=]*) = )?(\w+) ?(.*?)(?: ?\{(.*)\})?:?")
_LOOP = re.compile(r"(%\S+) in range\((\S+?)\)( while \S+)?(?: carry\((.*)\))?")
_DECLARATION = re.compile(
    r"(%[\w.]+)(?:: ([*\w]+)(?:\((-?\d+)\.\.(-?\d+)\))?(?:\[(.*?)\](?: by \[(.*?)\])?)?)?(?:, |$)"
)


def parse(text: str) -> Function:
    parser = _Parser(text)
    try:
        function = parser.function()
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise MalformedError(f"cannot read `{parser.line}`: {error!r}") from None
    verify(function)
    return function


def _split(text: str | None) -> list[str]:
    return text.split(", ") if text else []


def _type(text: str) -> Type:
    return types.pointer(_type(text[1:])) if text.startswith("*") else _TYPES[text]


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return getattr(attributes, node.func.id)(**_keywords(node))
    return ast.literal_eval(node)


def _keywords(call: ast.Call) -> dict[str, Any]:
    return {str(keyword.arg): _literal(keyword.value) for keyword in call.keywords}


def _attributes(op: Op, text: str | None) -> Attributes:
    if text is None or op.pure:
        return NONE if text is None else CONTRACT
    call = ast.parse(f"record({text})", mode="eval").body
    assert isinstance(call, ast.Call)
    return op.attributes(**_keywords(call))


class _Parser:
    def __init__(self, text: str) -> None:
        self.lines, self.line = deque(line for line in dedent(text).splitlines() if line.strip()), ""
        self.known: dict[str, Value] = {}

    def take(self, indent: int, start: str = "") -> bool:
        """Move to the next line, if it is at that depth and starts so."""
        if found := bool(self.lines and re.match(rf" {{{indent}}}(?! ){re.escape(start)}", self.lines[0])):
            self.line = self.lines.popleft().strip()
        return found

    def match(self, pattern: re.Pattern[str], text: str) -> tuple[Any, ...]:
        if (found := pattern.fullmatch(text)) is None:
            raise ValueError("it is no statement")
        return found.groups()

    def function(self) -> Function:
        self.take(0)
        name, declared, overlapping = self.match(_FUNCTION, self.line)
        params, arrays = self.declare(declared), {}
        for param, found in zip(params, _DECLARATION.finditer(declared), strict=True):
            if found[5] is not None:
                arrays[param] = Extent(self.values(found[5]), None if found[6] is None else self.values(found[6]))
        body = self.block(params, 2)
        if self.lines:
            self.line = self.lines[0].strip()
            raise ValueError("it is indented wrongly")
        return Function(name, body, arrays, bool(overlapping))

    def define(self, name: str, type_: Type, low: int = INT_MIN, high: int = INT_MAX) -> Value:
        stem = re.sub(r"(^|\.)\d+$", "", name[1:])
        self.known[name] = Value(type_, stem or None, low, high)
        return self.known[name]

    def declare(self, text: str | None) -> list[Value]:
        values = []
        for name, type_, low, high, _, _ in _DECLARATION.findall(text or ""):
            bounds = SIZE if type_ == "size" else (int(low), int(high)) if low else ()
            values.append(self.define(name, INT if type_ == "size" else _type(type_), *bounds))
        return values

    def value(self, text: str) -> Value:
        if text.startswith(("%", "null")):
            return self.known[text] if text[0] == "%" else zero(_type(text[4:]))
        if text in ("True", "False"):
            return const(BOOL, text == "True")
        if text.lstrip("-").isdecimal():
            return const(INT, int(text))
        return const(F32, float(text[:-1])) if re.search(r"(\d|inf|nan)f$", text) else const(F64, float(text))

    def values(self, text: str | None) -> tuple[Value, ...]:
        return tuple(map(self.value, _split(text)))

    def block(self, params: Sequence[Value], indent: int) -> Block:
        stmts: list[Stmt] = []
        while self.take(indent):
            word, _, rest = self.line.partition(" ")
            if word in ("yield", "return"):
                return Block(params, stmts, self.values(rest))
            stmts.append(self.statement(indent))
        return Block(params, stmts, ())

    def statement(self, indent: int) -> Stmt:
        results, name, operands, record = self.match(_STATEMENT, self.line)
        op, blocks = _OPS[name], []
        if op is ops.FOR:
            counter, count, condition, carried = self.match(_LOOP, operands)
            op, pairs = ops.WHILE if condition else op, [pair.split(" = ") for pair in _split(carried)]
            args = (self.value(count), *(self.value(initial) for _, initial in pairs))
            params = [self.define(counter, INT, 0, max(args[0].high - 1, 0))]
            params += [self.define(param, initial.type) for (param, _), initial in zip(pairs, args[1:], strict=True)]
            blocks = [self.block(params, indent + 2)]
        elif op is ops.IF:
            args, blocks = self.values(operands), [self.block((), indent + 2)]
            blocks.append(self.block((), indent + 2) if self.take(indent, "else:") else Block((), (), ()))
        else:
            args = self.values(operands) if op.data_operands is None else self.access(operands)
            while self.take(indent, "with ("):
                blocks.append(self.block(self.declare(self.line[len("with (") : -len("):")]), indent + 2))
        made = self.declare(results) if ":" in (results or ":") else self.infer(_split(results), op, args, blocks)
        stmt = Stmt(op, args, tuple(made), tuple(blocks), _attributes(op, record), None)
        if op.pure:
            stmt.result.source = stmt
        return stmt

    def access(self, text: str) -> tuple[Value, ...]:
        pointer, steps, data = self.match(re.compile(r"(\S+)\[(.*)\](?:, (.*))?"), text)
        parts = [step.partition(" * ") for step in _split(steps)]
        strides = (self.value(stride) if stride else ONE for _, _, stride in parts)
        return (self.value(pointer), *(self.value(part[0]) for part in parts), *strides, *self.values(data))

    def infer(self, names: Sequence[str], op: Op, args: Sequence[Value], blocks: Sequence[Block]) -> list[Value]:
        if blocks:
            return [self.define(name, like.type) for name, like in zip(names, blocks[0].results, strict=True)]
        (name,) = names
        if op is ops.LOAD:
            element = args[0].type.pointee
            return [self.define(name, element.loaded, *NARROW_RANGES.get(element, ()))]
        result = self.define(name, fold.result_type(op, args))
        fold.bound(result, op, args, fold.linear_result(op, args) if result.type is INT else None)
        return [result]
