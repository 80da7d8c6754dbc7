"""Run the steps symbolically, to get a graph of blocks whose stacks are empty between them."""

import ast
from collections import Counter
from collections.abc import Callable

from .blocks import Block
from .cases import collapse_patterns, fold_matches, run_case_step
from .comprehensions import comprehension_of, element_of
from .conditions import fold_branches
from .evaluation import evaluate
from .stack import TESTED, Link, Stack, expect
from .statements import execute
from .steps import Step, Unsupported, source_order
from .structuring import structure

# Runs a step that makes or calls a nested code object, and says whether it was one.
NestedCode = Callable[[Step, Stack], bool]

# These use up the value that blocks arrive with, so blocks whose values cannot be folded may each run them alone.
_RUN_APART = ("BRANCH", "POP_TOP")

_NONE = ast.Constant(None)  # One node for every `return None`, so that their stacks are equal.


def read_body(entry: Step, nested: NestedCode, *, is_expression: bool) -> list[ast.stmt]:
    collapse_patterns(entry)
    order = source_order(entry)
    return fold_matches(_Reader(order, _joins(order), nested, is_expression).read(entry, Stack()))


def _joins(order: dict[Step, int]) -> set[Step]:
    """The steps at which a block must wait, because others may be on their way there."""
    entries = Counter(each for step in order for each in step.successors)
    entries[next(iter(order))] += 1
    joins = {step for step in order if entries[step] > 1 or step.op in ("FOR_ITER", "RETURN_VALUE")}
    for step in order:
        if step in joins and step.op in _RUN_APART:
            joins.update(step.successors)
    return {step for step in joins if not step.loads_none_to_return}


class _Reader:
    def __init__(self, order: dict[Step, int], joins: set[Step], nested: NestedCode, is_expression: bool) -> None:
        self._order, self._joins, self._nested, self._is_expression = order, joins, nested, is_expression
        self._loop_heads = {each for step in order for each in step.successors if order[each] <= order[step]}
        self._blocks: dict[Block, None] = {}  # An ordered set.
        self._roots: dict[Step, Block] = {}
        self._stop: Step | None = None

    def read(self, entry: Step, stack: Stack, stop: Step | None = None) -> list[ast.stmt]:
        """Read the statements from `entry` to the function's end, or to `stop`."""
        self._stop = stop
        first = self._new_block(entry, stack)
        first.order = -1  # Ahead of a loop that starts at `entry`.
        self._advance(first)
        while waits := {block.at for block in self._blocks if block.at and not self._is_settled(block.at)}:
            self._join(min(waits, key=self._order.__getitem__))
        self._fold(list(self._blocks))
        end = Block(len(self._order), None)
        for block in self._blocks:
            self._link(block, end)
        return structure(first, end)

    def _is_settled(self, step: Step) -> bool:
        return step in self._roots or step is self._stop or step.op == "RETURN_VALUE"

    def _new_block(self, at: Step, stack: Stack, parent: Block | None = None) -> Block:
        block = Block(self._order[at], at, stack, parent and (parent.root or parent))
        self._blocks[block] = None
        return block

    def _advance(self, block: Block) -> None:
        while block.at and block.at not in self._joins and block.at is not self._stop:
            self._run(block, block.at)

    def _fold(self, blocks: list[Block]) -> None:
        for root in dict.fromkeys(block.root or block for block in blocks):
            for removed in fold_branches(root, in_expression=self._is_expression):
                del self._blocks[removed]

    def _join(self, step: Step) -> None:
        """Go on from `step`, now that every block that will reach it from above has."""
        self._fold([block for block in self._blocks if block.at is step])
        arrivals = [block for block in self._blocks if block.at is step]
        is_shared = len(arrivals) > 1 or (step in self._loop_heads and step.op != "FOR_ITER")
        if is_shared and step.op not in _RUN_APART:
            if any(block.stack for block in arrivals):
                raise Unsupported
            self._roots[step] = self._new_block(step, Stack())
            arrivals = [self._roots[step]]
        for block in arrivals:
            self._run(block, step)
            self._advance(block)

    def _run(self, block: Block, step: Step) -> None:
        stack = block.stack
        if step.op == "BRANCH":
            self._branch(block, step)
        elif step.op == "FOR_ITER" and len(stack) == 1:
            self._start_loop(block, step)
        elif step.op == "FOR_ITER":
            self._read_comprehension(block, step)
        else:
            if step.loads_none_to_return:
                stack.append(_NONE)
            elif element := element_of(step, stack):
                block.statements.append(element)
            elif not (
                self._nested(step, stack)
                or run_case_step(step, stack, block.statements)
                or execute(step, stack, block.statements)
            ):
                evaluate(step, stack)
            block.at = step.next if step.successors else None

    def _branch(self, block: Block, step: Step) -> None:
        test = block.stack.pop()
        if_true, if_false = Stack(block.stack), Stack(block.stack)
        if isinstance(test, Link):
            test = test.comparison
            if_true.append(test.comparators[-1])
        if step.arg is not None:
            (if_true if step.arg else if_false).append(TESTED)
        block.test = expect(test, ast.expr)
        self._fork(block, step, if_true, if_false)

    def _start_loop(self, block: Block, step: Step) -> None:
        head = self._roots[step] = self._new_block(step, Stack())
        head.loop = ast.For(_NONE, Stack(block.stack).pop_iterable(), [], [])  # The target is yet to come.
        self._fork(head, step, Stack([head.loop]), Stack())

    def _fork(self, block: Block, step: Step, *stacks: Stack) -> None:
        block.at = None
        block.successors = [self._new_block(*arm, block) for arm in zip(step.successors, stacks, strict=True)]
        for arm in block.successors:
            self._advance(arm)

    def _read_comprehension(self, block: Block, step: Step) -> None:
        """A loop that starts with its empty result on the stack."""
        block.at = step.successors[1]
        reader = _Reader(self._order, self._joins, self._nested, is_expression=False)
        statements = reader.read(step, Stack([block.stack.pop()]), stop=block.at)
        block.stack.append(comprehension_of(statements, block.stack.pop_expression()))

    def _link(self, block: Block, end: Block) -> None:
        """Turn a block's wait into an edge or a `return`."""
        if block.at is None:
            return
        if block.at in self._roots:
            block.successors = [self._roots[block.at]]
        elif block.at is self._stop or block.stack == [_NONE]:
            block.successors = [end]
        else:
            block.statements.append(ast.Return(block.stack.pop_expression()))
