"""Keeps JAX from repeating or hoisting a call that goes into Python, which may answer differently each time.

Declaring an effect would not stop the hoisting, and would take every `jit` around the call off its fast path.
"""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any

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
    if any(frame.f_code.co_name in _HOISTING for frame, _ in traceback.walk_stack(None)):
        tracers = tuple(map(trace.instantiate_const, tracers))
    return trace.default_process_primitive(primitive, tracers, parameters)
