"""Write a graph of blocks as nested `if`, `for` and `while` statements."""

import ast
from collections import Counter
from dataclasses import dataclass, replace

from .blocks import Block
from .conditions import negated
from .graph import Graph
from .steps import Unsupported

# A block that no jump can reach is written out again, as after a `break` from a loop that never repeats.
_MOST_COPIES = 32


@dataclass(frozen=True)
class _Context:
    """Where the statements being written can go without spelling out the code that is there."""

    follow: Block | None  # By falling off their end.
    head: Block | None = None  # By `continue`.
    exit: Block | None = None  # By `break`.
    open_loops: frozenset[Block] = frozenset()


def structure(entry: Block, end: Block) -> list[ast.stmt]:
    graph = Graph(entry, end)
    return _Writer(graph).sequence(graph.entry, _Context(follow=end))


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._copies: Counter[Block] = Counter()

    def sequence(self, block: Block | None, context: _Context) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        while block is not None and block is not context.follow:
            if jump := self._jump(block, context):
                return [*statements, jump]
            self._copies[block] += 1
            if block in context.open_loops or self._copies[block] > _MOST_COPIES:
                raise Unsupported
            body = self._graph.loop_body(block)
            if body or block.loop:
                block = self._loop(block, body, context, statements)
            else:
                block = self._block(block, context, statements)
        return statements

    def _jump(self, block: Block, context: _Context) -> ast.stmt | None:
        if block is context.head:
            return ast.Continue()
        if block is context.exit:
            return ast.Break()
        return ast.Return() if block is self._graph.end else None

    def _stops(self, context: _Context) -> set[Block]:
        return {block for block in (context.follow, context.head, context.exit, self._graph.end) if block}

    def _block(self, block: Block, context: _Context, statements: list[ast.stmt]) -> Block | None:
        """Write a block and the `if` that ends it, and return what comes next."""
        statements += block.statements
        if block.test is None:
            return block.successors[0] if block.successors else None
        meeting = self._graph.meeting_of_arms(block, self._stops(context))
        inner = replace(context, follow=meeting) if meeting else context
        test, (first, second) = block.test, block.successors
        if self._rank(second, inner) < self._rank(first, inner):
            test, first, second = negated(test), second, first
        body = self.sequence(first, inner)
        if meeting is None and always_leaves(body):
            statements.append(_conditional(test, body, []))
            return second
        statements.append(_conditional(test, body, self.sequence(second, inner)))
        return meeting

    def _rank(self, arm: Block, context: _Context) -> tuple[bool, bool, int]:
        """Arms keep their order in the source, except that a bare jump comes first and an empty arm last."""
        return arm is context.follow, arm not in self._stops(context), arm.order

    def _loop(self, head: Block, body: set[Block], context: _Context, statements: list[ast.stmt]) -> Block | None:
        """Write the loop that starts at `head`, and return what comes next."""
        loop, entry, finished = _heading(head, body)
        exits = {each for block in body - {head} for each in block.successors}
        exits |= {entry} if entry else set(head.successors)
        stops = self._stops(context)
        exits -= {head, *body, *self._graph.early_returns(head, body, stops)}
        after = self._graph.break_target(exits, finished, stops) or finished
        inner = _Context(follow=head, head=head, exit=after, open_loops=context.open_loops | {head})
        loop.body += self.sequence(entry or self._block(head, inner, loop.body), inner)
        loop.body = loop.body or [ast.Pass()]
        loop.orelse = self.sequence(finished, replace(context, follow=after))
        statements.append(loop)
        return after


def _heading(head: Block, body: set[Block]) -> tuple[ast.For | ast.While, Block | None, Block | None]:
    """Return an empty loop statement, with the blocks its test leads to: into the body, and out of the loop."""
    if head.loop:
        return ast.For(head.loop.target, head.loop.iter, [], []), head.successors[0], head.successors[1]
    if head.test and not head.statements:
        if_true, if_false = head.successors
        if if_false not in body:
            return ast.While(head.test, [], []), if_true, if_false
        if if_true not in body:
            return ast.While(negated(head.test), [], []), if_false, if_true
    return ast.While(ast.Constant(True), [], []), None, None


def _conditional(test: ast.expr, body: list[ast.stmt], orelse: list[ast.stmt]) -> ast.stmt:
    match body, orelse:
        case [ast.Assert(ast.Constant(False), message)], []:
            return ast.Assert(negated(test), message)
    return ast.If(test, body or [ast.Pass()], orelse)


def always_leaves(statements: list[ast.stmt]) -> bool:
    match statements:
        case [*_, ast.Return() | ast.Raise() | ast.Break() | ast.Continue() | ast.Assert(ast.Constant(False))]:
            return True
        case [*_, ast.If(_, body, orelse)]:
            return always_leaves(body) and always_leaves(orelse)
    return False
