"""Alias check for views: refuses a program in which a copy that stands in for one of NumPy's views would go stale.

The IR has no way to pass on an array whose elements repeat, such as a broadcast, so the front end copies it.
It marks the copy with `stands_in`, which this pass checks and removes:

    stands_in %copy, %x, %is_a_view
    store %x[0], 1.0
    %0 = load %copy[0]      # refused: NumPy's view would show the store
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure, StaleView
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Function, Stmt, Value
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
        self.originals: dict[Value, set[Value]] = defaultdict(set)  # the roots that each root of a copy stands for
        for stmt in (stmt for stmt in function.body.walk() if stmt.op is ops.STANDS_IN and stmt.args[2] is not FALSE):
            for root in self.aliases.roots(stmt.args[0]):
                self.originals[root] |= self.aliases.roots(stmt.args[1])

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        self.around.append(block)
        results = super().inline(block, args)
        self.around.pop()
        return results

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.STANDS_IN:
            return super().copy(stmt)
        copy, original, is_a_view = stmt.args
        if is_a_view is FALSE:
            return ()
        writes = Overwrites(self.lifetime(copy, original), self.aliases)
        siblings = self.around[-1].stmts
        filling = {
            inner for earlier in siblings[: siblings.index(stmt)] if copy in earlier.free for inner in earlier.walk()
        }
        if writes.changes_after(stmt, original) or not filling.issuperset(writes.writers_after(stmt, copy)):
            problem, remedy = stmt.attrs.problem if isinstance(stmt.attrs, StaleView) else (_PROBLEM, _REMEDY)
            if is_a_view is TRUE:
                raise CompileError(problem, stmt.span, remedy)
            self.b.check(self.b.not_(self[is_a_view]), Failure("ValueError", f"{problem}; {remedy}"))
        return ()

    def lifetime(self, copy: Value, original: Value) -> Block:
        """The innermost block that the copy does not leave, as far as its last use. Its own copies count too."""
        aliases = self.aliases
        own = aliases.roots(copy) - aliases.roots(original) or aliases.roots(copy)
        own |= {root for root in self.originals if not own.isdisjoint(reachable({root}, self.originals))}
        block = next((block for block in reversed(self.around) if own <= aliases.private_to(block)), self.around[0])
        uses = [k for k, stmt in enumerate(block.stmts) if not own.isdisjoint(chain(*aliases.effects(stmt)))]
        return Block((), block.stmts[: uses[-1] + 1], ())
