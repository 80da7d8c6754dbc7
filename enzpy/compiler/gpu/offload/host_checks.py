"""Bounds-check elimination by versioning: the host vouches for a kernel's checks.

    launch ...:                        doubt = not (n <= len x)
      if i < n:                 =>     launch ...:
        check i < len x                  if i < n:
                                           if doubt: check i < len x

Most indices are bounded by the launch's shape and by the kernel's own conditions. Where the host's test shows that no
thread can fail, they skip those checks, and if there are no others nobody waits for them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from enzpy.compiler.analysis.ranges import Preconditions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Branch, Failure
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.nodes import FALSE, TRUE, Block, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter


def vouch_for_checks(function: Function) -> Function:
    return _Voucher().run(function)


class _Voucher(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.vouched: set[Stmt] = set()
        self.doubt: Value = TRUE
        self.groups: dict[Stmt, list[Stmt]] = {}  # by its first check; the others have none

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        group: list[Stmt] = []
        late: set[Value] = set()  # what is not known yet where the group starts
        for stmt in block.stmts:
            if stmt in self.vouched:
                if not (group and late.isdisjoint(stmt.args)):
                    group, late = [], set()
                self.groups[stmt] = [] if group else group
                group.append(stmt)
            elif ops.CHECK in stmt.ops or ops.WHILE in stmt.ops:
                group = []
            elif not (stmt.op.pure and late.isdisjoint(stmt.args)):
                late.update(stmt.results)
        return super().inline(block, args)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if is_launch(stmt):
            tests = Preconditions(stmt, self.b, self.__getitem__)
            checks = (s for s in tests.walk(stmt) if s.op is ops.CHECK and not s.attr(Failure).explicit)
            found = {check: enough for check in checks if (enough := tests.enough_for(check.args[0])) is not FALSE}
            self.vouched, self.doubt = set(found), self.b.not_(reduce(self.b.and_, [TRUE, *found.values()]))
        if stmt not in self.vouched:
            return super().copy(stmt)
        if group := self.groups[stmt]:
            self.b.branch(self.doubt, lambda: self.check_all(group), attrs=Branch(doubt=True))
        return ()

    def check_all(self, checks: Iterable[Stmt]) -> None:
        early = Rewriter(self.b)
        early.env = dict(self.env)

        def compute(stmt: Stmt) -> None:
            for arg in stmt.args:
                if arg.source is not None and arg not in early.env:
                    compute(arg.source)
            self.b.span = stmt.span
            early.statement(stmt)

        for check in checks:
            compute(check)
