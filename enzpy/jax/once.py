"""Keeps JAX from repeating or hoisting a call that goes into Python, which may answer differently each time.

Declaring an effect would not stop the hoisting, and would take every `jit` around the call off its fast path.
"""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
from jax.extend.core import Primitive, jaxprs_in_params
from jax.interpreters import partial_eval

# To `scan`, what is known is what does not depend on the iteration. Nothing else tells that use from the others.
_HOISTING = ("_scan_known_hoisting", "_scan_partial_eval_custom")


def run_once(primitive: Any) -> None:
    partial_eval.partial_eval_jaxpr_custom_rules[primitive] = _save_results
    partial_eval.custom_partial_eval_rules[primitive] = partial(_stay_in_loop, primitive)


def _save_results(policy: Any, unknown: Sequence[bool], instantiated: Sequence[bool], call: Any) -> tuple[Any, ...]:
    """Under `jax.checkpoint`, whatever its policy."""
    late = [any(unknown)] * len(call.outvars)
    if not any(unknown):
        return call, None, late, late, []
    pairs = zip(call.invars, instantiated, strict=True)
    return None, call, late, late, [x for x, done in pairs if not done and not hasattr(x, "val")]


def _stay_in_loop(primitive: Any, trace: Any, *tracers: Any, **parameters: Any) -> Any:
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    in_loop = any(frame.f_globals.get("__name__") == jax.lax.scan.__module__ for frame in frames)
    if in_loop and primitive is not _PROBE and not _hoisting_is_recognised():
        raise NotImplementedError(
            f"JAX {jax.__version__} might move a call of `enzpy.jax` out of this loop, though it calls Python; "
            "put the loop inside the function, or call the external outside and pass its results in"
        )
    if any(frame.f_code.co_name in _HOISTING for frame in frames):
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(primitive, tracers, parameters)


@cache
def _hoisting_is_recognised() -> bool:
    """Whether a call that does not depend on the iteration stays in its loop, with this version of JAX."""

    def looped(a: Any) -> Any:
        return jax.lax.scan(lambda total, _: (total * _PROBE.bind(jax.lax.stop_gradient(a))[0], None), a, None, 2)[0]

    def places(jaxpr: Any, in_loop: bool) -> Iterator[bool]:
        for equation in jaxpr.eqns:
            yield from [in_loop] * (equation.primitive is _PROBE)
            for nested in jaxprs_in_params(equation.params):
                yield from places(nested, in_loop or equation.primitive is jax.lax.scan_p)

    derivatives = (jax.make_jaxpr(jax.grad(f))(1.0).jaxpr for f in (looped, jax.checkpoint(looped)))
    return all(set(places(jaxpr, False)) == {True} for jaxpr in derivatives)


_PROBE = Primitive("enzpy_probe")
_PROBE.multiple_results = True
_PROBE.def_abstract_eval(lambda *types: types)
run_once(_PROBE)
