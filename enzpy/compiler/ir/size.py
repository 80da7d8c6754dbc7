"""A measure of a program that predicts how long it takes to compile. The limit is about a minute's worth."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.errors import CompileError, Span

MOST_OPERATIONS = 100_000
MOST_VALUES = 3 * MOST_OPERATIONS  # that one stage may make, counting those that it throws away
_SLACK, _SLACK_UNOPTIMISED = 1.05, 1.25  # for what later passes may still remove

# What each counts for, after LLVM has versioned and vectorised the loops and inlined the elementary functions.
_LOOP, _ELEMENTARY, _BRANCH = 24, 22, 5
_INLINED = frozenset((ops.EXP, ops.EXPM1, ops.LOG, ops.LOG1P, ops.TANH))
_INLINED_IN_LOOPS = _INLINED | {ops.SIN, ops.COS, ops.POW}


class TooLarge(Exception):
    """It is no `CompileError` until it has left the compiler, so that nothing tries again in another way."""

    def __init__(self, weights: Iterable[tuple[Span | None, int]]) -> None:
        self.weights = weights

    def explained(self) -> CompileError:
        lines, examples, total = Counter[tuple[str, int]](), {}, 0
        for span, weight in self.weights:
            total += weight
            if span is not None:
                own = span.in_user_code()[0]
                lines[own.filename, own.line] += weight
                examples[own.filename, own.line] = own
        problem = (
            "the function is too large to compile: with its calls inlined, its loops over lists and tuples unrolled "
            f"and its derivatives written out, it has more than {MOST_OPERATIONS} operations"
        )
        remedy = (
            "keep the data in arrays and loop over those with `range`, which compiles a loop's body once; "
            "or split the function, or take fewer derivatives at once"
        )
        for line, weight in lines.most_common(1):
            return CompileError(f"{problem}, {weight / total:.0%} of them from this line", examples[line], remedy)
        return CompileError(problem, None, remedy)


def weight_of(stmts: Sequence[Stmt]) -> int:
    return sum(weight for _, weight in _weights(Block((), stmts, ())))


def _weights(block: Block, in_loop: bool = False) -> Iterator[tuple[Span | None, int]]:
    inlined = _INLINED_IN_LOOPS if in_loop else _INLINED
    for stmt in block.stmts:
        is_loop, is_branch = stmt.op in (*ops.LOOPS, ops.CALL), stmt.op in (ops.IF, ops.CHECK)
        yield stmt.span, _LOOP if is_loop else _BRANCH if is_branch else _ELEMENTARY if stmt.op in inlined else 1
        for nested in stmt.blocks:
            yield from _weights(nested, in_loop or is_loop)


def weight(block: Block) -> int:
    return sum(own for _, own in _weights(block))


def refuse_too_large(function: Function, final: bool = False) -> Function:
    """For a function whose array expressions have been fused."""
    if weight(function.body) > MOST_OPERATIONS * (1 if final else _SLACK):
        raise TooLarge(_weights(function.body))
    return function


def refuse_too_long(function: Function) -> Function:
    """For a function that is not yet optimised. Many of its loops will go, so each statement counts for one."""
    if sum(1 for _ in function.body.walk()) > MOST_OPERATIONS * _SLACK_UNOPTIMISED:
        raise TooLarge((stmt.span, 1) for stmt in function.body.walk())
    if ops.CALL in function.body.ops:
        _refuse_too_many_calls(function.body)
    return function


def _refuse_too_many_calls(body: Block) -> None:
    """Shared functions are compiled once, but the analysis of derivatives and the table of errors follow every call."""
    sizes: dict[Value, int] = {}

    def written_out(block: Block) -> Iterator[tuple[Span | None, int]]:
        for stmt in block.stmts:
            inner = (pair for nested in stmt.blocks for pair in written_out(nested))
            if is_shared(stmt):
                sizes[stmt.result] = sum(size for _, size in inner)
            else:
                yield from ((stmt.span, sizes.get(stmt.args[0], 1) if stmt.op is ops.CALL else 1), *inner)

    if sum(size for _, size in written_out(body)) > MOST_VALUES:
        raise TooLarge(written_out(body))
