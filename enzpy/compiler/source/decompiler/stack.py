"""The stack of a symbolic run: mostly expressions, and a few things that are on their way to a statement."""

import ast
from dataclasses import dataclass
from typing import TypeVar

from .steps import Unsupported

T = TypeVar("T")


@dataclass(eq=False)
class Iteration:
    """An iterator over `iterable`."""

    iterable: ast.expr


@dataclass(eq=False)
class Link:
    """A comparison that its chain continues: `a < b` in `a < b < c`."""

    comparison: ast.Compare


@dataclass(eq=False)
class Unpacking:
    """A value that has been taken apart, and the targets that its parts have found so far."""

    whole: object
    targets: list[ast.expr | None]
    starred: int | None = None


@dataclass(eq=False)
class Part:
    unpacking: Unpacking
    index: int


class Tested:
    """The value that the latest branch tested, which is the result of its `and` or `or`."""


TESTED = Tested()


def expect(item: object, kind: type[T]) -> T:
    if not isinstance(item, kind):
        raise Unsupported
    return item


class Stack(list[object]):
    """Items are compared by identity, so equal stacks hold the very same evaluations."""

    def pop_expression(self) -> ast.expr:
        return expect(self.pop(), ast.expr)

    def pop_expressions(self, count: int) -> list[ast.expr]:
        """Pop `count` expressions, and return them in the order of their evaluation."""
        return [self.pop_expression() for _ in range(count)][::-1]

    def pop_iterable(self) -> ast.expr:
        """Versions differ on which side of a comprehension's call makes the iterator."""
        item = self.pop()
        return item.iterable if isinstance(item, Iteration) else expect(item, ast.expr)
