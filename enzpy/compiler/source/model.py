"""What source recovery returns and raises."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

Function = ast.FunctionDef | ast.Lambda


class SourceUnavailable(Exception):
    """No syntax tree was found that compiles to the function's code."""


@dataclass(frozen=True)
class Source:
    """A function's syntax tree, with private names mangled. The tree is shared, so do not change it.

    Ignore the decorators, defaults and annotations of the outermost node: the live function has the real ones.
    """

    tree: Function
    filename: str
    lines: Mapping[int, str]  # By the tree's line numbers, without line endings.
