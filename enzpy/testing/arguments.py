"""Which arguments are differentiated, and what messages call them."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from enzpy import Active, Const, Val
from enzpy.activities import Annotation
from enzpy.structures import leaves, tree_map
from enzpy.testing.layout import is_float


@dataclass(frozen=True)
class Argument:
    name: str
    value: Any
    constant: Any = None
    """The `Const` or `Val` to pass, for an argument that is not differentiated."""


def name_arguments(f: Any, args: Sequence[Any]) -> list[Argument]:
    """`f` itself, which may be differentiated like any other closure, and then its arguments."""
    function = _argument("f", f if isinstance(f, Annotation) else Const(f))
    if not callable(function.value):
        raise TypeError(f"check_gradients needs a function first, not {type(function.value).__name__}")
    names = _parameter_names(function.value)
    return [function, *(_argument(names.get(i, f"argument {i}"), arg) for i, arg in enumerate(args))]


def _argument(name: str, given: Any) -> Argument:
    if isinstance(given, Const | Val):
        return Argument(name, given.value, given)
    value = given.value if isinstance(given, Annotation) else given
    if isinstance(given, Active):
        value = tree_map(lambda leaf: float(leaf) if type(leaf) is int else leaf, value)
    return Argument(name, value, None if any(map(is_float, leaves(value))) else Const(value))


def _parameter_names(f: Any) -> dict[int, str]:
    try:
        parameters = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {i: p.name for i, p in enumerate(parameters) if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)}
