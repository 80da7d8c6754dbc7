"""Differentiates a call. `autodiff` from Python and inside compiled code both come here."""

from __future__ import annotations

from enzpy.compiler.frontend.derivatives.adjoints import ReverseDifferentiation
from enzpy.compiler.frontend.derivatives.regions import Derived, Request
from enzpy.compiler.frontend.derivatives.tangents import ForwardDifferentiation
from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.modes import Mode


def differentiate(t: Tracer, request: Request) -> Derived:
    return (ReverseDifferentiation if request.mode.reverse else ForwardDifferentiation)(t, request).run()


def autodiff_result(mode: Mode, derived: Derived) -> tuple[Object, ...]:
    """What `autodiff` returns."""
    first = derived.derivatives[1:] if mode.reverse else derived.derivatives
    return (*([first] if derived.has_derivatives else []), *([derived.result] if mode.return_primal else []))
