"""Which arguments are differentiated, and what messages call them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from enzpy import Active, Const, Val
from enzpy.activities import Annotation
from enzpy.compiler.job.naming import parameter_names
from enzpy.signatures import holds_floats
from enzpy.structures import leaves, tree_map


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
    names = parameter_names(function.value, len(args))
    return [function, *map(_argument, names, args)]


def _argument(name: str, given: Any) -> Argument:
    if isinstance(given, Const | Val):
        return Argument(name, given.value, given)
    value = given.value if isinstance(given, Annotation) else given
    if isinstance(given, Active):
        value = tree_map(lambda leaf: float(leaf) if type(leaf) is int else leaf, value)
    return Argument(name, value, None if any(map(holds_floats, leaves(value))) else Const(value))
