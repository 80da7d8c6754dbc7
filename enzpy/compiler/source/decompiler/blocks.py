"""Straight runs of statements, between the steps that were read and the `if`s and loops that will be written."""

import ast
from dataclasses import dataclass, field

from .stack import Stack
from .steps import Step


@dataclass(eq=False)
class Block:
    """Statements, then a test with two arms, a `for` with two arms, or a wait at some step.

    An arm has one way in. So the blocks form trees, rooted where control flow joins.
    """

    order: int  # Grows along every edge that does not close a loop.
    at: Step | None
    stack: Stack = field(default_factory=Stack)
    root: "Block | None" = None
    statements: list[ast.stmt] = field(default_factory=list)
    test: ast.expr | None = None
    loop: ast.For | None = None  # Its target and iterable; the body comes later.
    successors: list["Block"] = field(default_factory=list)  # As for the steps `BRANCH` and `FOR_ITER`.

    @property
    def only_waits(self) -> bool:
        return self.at is not None and not self.statements

    @property
    def only_tests(self) -> bool:
        return self.test is not None and not self.statements
