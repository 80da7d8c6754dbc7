"""Record and replay: the body of a checkpointed loop, as first run and as replayed. See `ir/logs.py`.

A replay must not call an external again. A call with results takes them from a log, and one without is dropped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from enzpy.compiler.ir import logs, ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Block, Stmt, Value
from enzpy.compiler.ir.types import INT


class Replays:
    """There is a `log` only if the steps need what an external returned."""

    def __init__(self, loop: Stmt) -> None:
        self.loop = loop
        needed = any(logs.is_logged(stmt) and stmt.results for stmt in _primal(loop.body))
        self.log = Value(INT, "log") if needed else None
        self.first = self.later = loop.body
        if ops.CALLBACK in loop.ops:
            self.first = self._begun(_rewritten(loop.body, self._logged))
            self.later = _rewritten(self.first, lambda stmt: stmt if stmt.results else None)

    def _logged(self, stmt: Stmt) -> Stmt:
        if self.log is None or not stmt.results:
            return stmt
        others = logs.logs_of(stmt)
        outer = next((k for k, log in enumerate(others) if log.serial and log not in self.loop.body.free), len(others))
        return logs.with_logs(stmt, (*others[:outer], self.log, *others[outer:]))

    def _begun(self, body: Block) -> Block:
        if self.log is None:
            return body
        b = Builder()
        b.span = self.loop.span
        logs.ask(b, "begin_run", self.log, body.params[0])
        return body.with_stmts([*b.root.stmts, *body.stmts])


def _primal(block: Block) -> Iterator[Stmt]:
    """A rule runs once, when its step is reversed."""
    for stmt in block.stmts:
        yield stmt
        for nested in stmt.blocks[: 1 if stmt.op is ops.CUSTOM else None]:
            yield from _primal(nested)


def _rewritten(block: Block, change: Callable[[Stmt], Stmt | None]) -> Block:
    """With each of the primal's calls into Python changed or dropped."""

    def rewrite(stmt: Stmt) -> Stmt | None:
        if logs.is_logged(stmt):
            return change(stmt)
        if stmt.op is ops.CUSTOM:
            return stmt.replace(blocks=(_rewritten(stmt.body, change), stmt.blocks[1]))
        return stmt.map_blocks(lambda nested: _rewritten(nested, change))

    return block.with_stmts([new for stmt in block.stmts if (new := rewrite(stmt)) is not None])
