"""Refuses a program in which a copy that stands in for one of NumPy's views would go stale.

The IR has no way to pass on an array whose elements repeat, such as a broadcast, so the front end copies it.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import TRUE, Block, Failure, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.errors import CompileError

_PROBLEM = "an array is changed while a broadcast, window or `.flat` of it is in use, which cannot follow it from here"
_REMEDY = "take the view again after the change, or take its `.copy()`"


def refuse_stale_copies(function: Function) -> Function:
    return _Judge(function).run(function) if ops.STANDS_IN in function.body.ops else function


class _Judge(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.around: list[Block] = []

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        self.around.append(block)
        results = super().inline(block, args)
        self.around.pop()
        return results

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.STANDS_IN:
            return super().copy(stmt)
        copy, original, is_a_view = stmt.args
        if Overwrites(self.lifetime(copy, original), self.aliases).changes_after(stmt, original):
            if is_a_view is TRUE:
                raise CompileError(_PROBLEM, stmt.span, _REMEDY)
            self.b.check(self.b.not_(self[is_a_view]), Failure("ValueError", f"{_PROBLEM}; {_REMEDY}"))
        return ()

    def lifetime(self, copy: Value, original: Value) -> Block:
        """The innermost block that the copy does not leave, as far as its last use."""
        aliases = self.aliases
        own = aliases.roots(copy) - aliases.roots(original) or aliases.roots(copy)
        block = next((block for block in reversed(self.around) if own <= aliases.private_to(block)), self.around[0])
        uses = [k for k, stmt in enumerate(block.stmts) if not own.isdisjoint(aliases.effects(stmt).reads)]
        return Block((), block.stmts[: uses[-1] + 1], ())
