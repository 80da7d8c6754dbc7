"""`prange`, `checkpointed` and `stop_gradient`."""

from __future__ import annotations

from dataclasses import replace

from enzpy.compiler.frontend.derivatives.copies import stopped
from enzpy.compiler.frontend.python.iteration import Stream, items_of
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index
from enzpy.compiler.frontend.values.objects import Object, Range
from enzpy.compiler.frontend.values.registry import intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Failure, Loop
from enzpy.errors import CompileError
from enzpy.library.builtins import make_range


@intrinsic("enzpy.prange", "numba.prange")
def parallel_range(t: Tracer, *bounds: Object) -> Object:
    return replace(make_range(t, *bounds), attrs=Loop(parallel=True, unverified=True))


@intrinsic("enzpy.checkpointed")
def checkpointed(t: Tracer, steps: Object, snapshots: Object) -> Object:
    if not isinstance(steps, Range) or steps.attrs != PLAIN_LOOP:
        raise CompileError(f"`checkpointed` takes a plain `range`, not {describe(steps)}")
    room, items = as_index(t, snapshots, "`snapshots`"), items_of(t, steps)
    t.b.check(t.b.le(1, room), Failure("ValueError", "snapshots must be at least 1, not {}"), room)
    if "reverse" not in t.modes:
        return steps
    return Stream(t, replace(items, count=t.b.emit(ops.BUDGET, items.count, room), attrs=Loop(checkpoint="some")))


@intrinsic("enzpy.stop_gradient", lenient=True)
def stop_gradient(t: Tracer, x: Object) -> Object:
    return stopped(t, x)
