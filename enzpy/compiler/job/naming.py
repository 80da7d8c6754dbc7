"""What to call a function and its arguments in messages and in generated code."""

from __future__ import annotations

import inspect
from typing import Any

from enzpy.wrappers import Transformed


def innermost(function: Any) -> Any:
    if type(function).__name__ == "_LaunchConfiguration":
        return function.dispatcher.py_func
    while isinstance(function, Transformed):
        function = function._function
    return function


def function_name(function: Any) -> str:
    function = innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def parameter_names(function: Any, count: int) -> list[str]:
    """The names of the first `count` positional arguments."""
    try:
        parameters = list(inspect.signature(innermost(function)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return [names[k] if k < len(names) else f"{rest}[{k - len(names)}]" for k in range(count)]
