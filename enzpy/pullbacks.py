"""`vjp` called from Python, on split mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from enzpy.activities import Annotation, Const, Duplicated
from enzpy.compiler.manifest import Transformed
from enzpy.modes import ReverseSplitWithPrimal
from enzpy.runtime.calls import code_of, parse
from enzpy.runtime.dispatch import Form, Site
from enzpy.runtime.shortcuts import MISS
from enzpy.runtime.tapes import run_reverse
from enzpy.structures import FloatBox, field_names, is_array, leaves, make_zero, tree_map
from enzpy.transforms import Compiled

# The arguments are private copies, which nobody changes between the passes.
_MODE = ReverseSplitWithPrimal.replace(modified_between=False)
_SITES: dict[int, Site] = {}


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(y, pullback)`. The pullback takes a cotangent of `y`, and gives a tuple with one for each primal.

    Its first call uses the tape that was made with `y`, and each later one runs `f` again.
    """
    function, point = Compiled(f, "unboxed"), [_private(x) for x in primals]
    y, *first = _forward(function, point)
    unused = [first]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        try:
            tape, seeds, args = unused.pop()
        except IndexError:
            _, tape, seeds, args = _forward(function, point)
        _seed(seeds, cotangent, "the cotangent")
        run_reverse(tape, [(), *(arg.shadows for arg in args)], ())
        return tuple(tree_map(_derivative, arg.shadow) if isinstance(arg, Duplicated) else None for arg in args)

    return y, pullback


def _private(x: Any) -> Any:
    if isinstance(x, Annotation) and x.shadows:
        raise TypeError(f"`{type(x).__name__}` is for `autodiff`; vjp takes plain values")
    return x if isinstance(x, Annotation) or callable(x) else tree_map(_copy, x)


def _copy(leaf: Any) -> Any:
    if not is_array(leaf):
        return leaf
    return leaf.copy() if hasattr(leaf, "copy") else __import__("cupy").array(leaf)


def _is_float(leaf: Any) -> bool:
    return leaf.dtype.kind == "f" if is_array(leaf) else isinstance(leaf, float | np.floating)


def _annotated(x: Any) -> Annotation:
    if isinstance(x, Annotation):
        return x
    if callable(x) or not any(map(_is_float, leaves(x))):
        return Const(_private(x))
    boxed = tree_map(lambda leaf: FloatBox(leaf) if _is_float(leaf) and not is_array(leaf) else _copy(leaf), x)
    return Duplicated(boxed, tree_map(lambda leaf: FloatBox(make_zero(leaf.value)) if type(leaf) is FloatBox else make_zero(leaf), boxed))


def _forward(function: Transformed, point: list[Any]) -> tuple[Any, ...]:
    args, identity = tuple(map(_annotated, point)), id(code_of(function))
    site = _SITES.get(identity) or _SITES.setdefault(identity, Site())
    results = (shortcut(None, function, args) for shortcut in site.shortcuts)
    tape, y, seeds = next((result for result in results if result is not MISS), None) or site.run(
        parse(_MODE, (function, *args), "AnyDuplicated"), Form(None, (function, *args))
    )
    return tree_map(_copy, y), tape, seeds, args


def _seed(shadow: Any, cotangent: Any, label: str) -> None:
    if shadow is None or cotangent is None:
        return
    if is_array(shadow):
        shape = cotangent.shape if hasattr(cotangent, "shape") else np.shape(cotangent)
        if shape != shadow.shape:
            raise ValueError(f"{label} has the shape {shape}, but the result has {shadow.shape}")
        shadow[...] = cotangent
        return
    parts, given = _parts(shadow), _parts(cotangent)
    if given is None or parts is None or parts.keys() != given.keys():
        raise TypeError(f"{label} must have the structure of the result, a `{type(shadow).__name__}`")
    for key, part in parts.items():
        _seed(part, given[key], f"{label}[{key!r}]")


def _parts(x: Any) -> dict[Any, Any] | None:
    if isinstance(x, tuple | list | dict):
        return dict(x) if isinstance(x, dict) else dict(enumerate(x))
    names = field_names(x)
    return None if names is None else {name: getattr(x, name) for name in names}


def _derivative(leaf: Any) -> Any:
    return leaf.value if type(leaf) is FloatBox else leaf if _is_float(leaf) else None
