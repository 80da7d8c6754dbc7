"""Record and replay of calls into Python, for code that a derivative runs more than once.

A log holds what externals returned. Its first run of a step writes it, and a later one reads it instead of calling:

    %log = callback open_log
    for %k in range(%columns):
      callback begin_run %log, 0
      %z = callback external %x, %log

The last operands of an external, a `print` or a warning are the logs around it, outermost first. Its request ends with
how many there are. `runtime/logs.py` keeps them.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import Stmt, Value
from enzpy.compiler.ir.types import INT

LOGGED = ("external", "print", "warn")


def ask(b: Builder, purpose: str, *args: Value) -> None:
    b.add_stmt(ops.CALLBACK, args, attrs=Callback.passive(purpose))


def ask_for_number(b: Builder, purpose: str, *args: Value) -> Value:
    return b.add_stmt(ops.CALLBACK, args, [Value(INT)], attrs=Callback.passive(purpose))[0]


def is_logged(stmt: Stmt) -> bool:
    return stmt.op is ops.CALLBACK and stmt.attr(Callback).request[0] in LOGGED


def logs_of(stmt: Stmt) -> tuple[Value, ...]:
    return stmt.args[len(stmt.args) - stmt.attr(Callback).request[-1] :]


def with_logs(stmt: Stmt, logs: Sequence[Value]) -> Stmt:
    *request, count = stmt.attr(Callback).request
    args = (*stmt.args[: len(stmt.args) - count], *logs)
    return stmt.replace(args=args).with_attrs(request=(*request, len(logs)))
