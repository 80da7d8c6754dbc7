"""Marks the code that is run more than once, so that it calls Python only once. See `ir/logs.py`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from enzpy.compiler.frontend.values.numbers import as_ir, integer
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.ir import logs
from enzpy.compiler.ir.nodes import ZERO, Value


def open_log(t: Tracer) -> Object:
    """None, until such code has been seen to call Python."""
    return integer(logs.ask_for_number(t.b, "open_log")) if t.hints.keeps_logs else None


def close_log(t: Tracer, log: Object) -> None:
    if log is not None:
        logs.ask(t.b, "close_log", as_ir(t, log))


@contextmanager
def logged(t: Tracer, log: Object) -> Iterator[None]:
    """Around each run of the code, inside any derivative that is taken of it."""
    if log is not None:
        logs.ask(t.b, "begin_run", as_ir(t, log), ZERO)
    with t.setting(logs=(*t.logs, (ZERO if log is None else as_ir(t, log), len(t.modes)))):
        yield


def logged_by_caller(t: Tracer) -> AbstractContextManager[None]:
    """Around code that Python may run again in another call. Log 0 is the one that Python has begun."""
    return t.setting(logs=(*t.logs, (ZERO, len(t.modes))))


def finish(t: Tracer) -> None:
    """At the end of a call, and of its first pass: Python checks what externals have done, and may drop the logs."""
    if t.calls_external or t.hints.keeps_logs:
        logs.ask(t.b, "finish")


def logs_around(t: Tracer) -> list[Value]:
    """For a call into Python that is about to be emitted."""
    if t.logs and not t.hints.keeps_logs:
        t.hints.keeps_logs = True
        raise Retrace
    return [log for log, _ in t.logs]


def logs_around_rule(t: Tracer, level: int) -> tuple[tuple[Value, int], ...]:
    """A rule is part of the repeated code only if its derivative is taken within that code."""
    return tuple((log, depth) for log, depth in t.logs if depth <= level)
