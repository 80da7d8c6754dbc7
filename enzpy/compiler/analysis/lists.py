"""A list of varying length holds its arrays by their addresses, and a snapshot cannot follow those."""

from __future__ import annotations

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt
from enzpy.errors import CompileError


def changes_listed_arrays(loop: Stmt, aliases: Aliases) -> bool:
    """Whether the loop may put an array in a list that outlives a step, or write to one that it takes from there."""
    if not aliases.stored:
        return False
    private = aliases.private_to(loop.body)
    written = aliases.effects(loop).writes - private
    return any(
        stmt.args[-1].type.is_pointer if stmt.op is ops.STORE else aliases.roots(stmt.result) & written
        for stmt in loop.walk()
        if stmt.op in (ops.LOAD, ops.STORE) and aliases.roots(stmt.args[0]) - private
    )


def refuse_lists_of_arrays(loop: Stmt, aliases: Aliases) -> None:
    if changes_listed_arrays(loop, aliases):
        raise CompileError(
            "this checkpointed loop adds to or changes the arrays in a list whose length is not known when compiling",
            loop.span,
            "use the rows of one array that is allocated before the loop, as in `frames[t] = u`",
        )
