"""Alias check for custom rules: a function with a rule returns copies, so its results have their own derivatives.

In Python such a result may be an argument, or a view of one. This refuses the programs that could tell:

    %y = custom %x          # in Python, y is x
    store %x[0], 1.0
    %0 = load %y[0]         # refused: the copy would miss the store
"""

from __future__ import annotations

from collections.abc import Mapping

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.nodes import Function, Stmt, Value
from enzpy.errors import CompileError


def refuse_visible_copies(function: Function, originals: Mapping[Value, Value]) -> None:
    """`originals` has, for the pointer of each copy, that of the array which the function returned."""
    if not originals:
        return
    aliases = Aliases(function)
    writes, reads = Overwrites(function.body, aliases), Overwrites(function.body, aliases, of_reads=True)

    def later(uses: Overwrites, stmt: Stmt, pointer: Value, inside: set[Stmt]) -> list[Stmt]:
        return [use for use in uses.writers_after(stmt, pointer) if use not in inside and use.op is not ops.SUSPEND]

    for call in (stmt for stmt in function.body.walk() if stmt.op is ops.CUSTOM):
        inside = set(call.walk())
        for copy in originals.keys() & call.blocks[0].results:
            older = [root for root in aliases.roots(originals[copy]) if aliases.makers.get(root) not in inside]
            changes = [write for root in older for write in later(writes, call, root, inside)]
            if older and (later(writes, call, copy, inside) or any(later(reads, w, copy, inside) for w in changes)):
                raise CompileError(
                    f"`{call.attr(Rule).name}` has a rule and returns an array that it was given, "
                    "but one of the two is changed afterwards, which the other would not show",
                    call.span,
                    "have it return a `.copy()`",
                )
