"""`prange` and `stop_gradient`."""

from __future__ import annotations

from dataclasses import replace

from enzpy.compiler.frontend.registry import intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.trees import stopped
from enzpy.compiler.frontend.values import Object
from enzpy.library.builtins import make_range


@intrinsic("enzpy.prange", "numba.prange")
def parallel_range(t: Tracer, *bounds: Object) -> Object:
    return replace(make_range(t, *bounds), attrs=(("parallel", True),))


@intrinsic("enzpy.stop_gradient", lenient=True)
def stop_gradient(t: Tracer, x: Object) -> Object:
    return stopped(t, x)
