"""From the types that `precompile` and the `code_*` views are given, to a job about specimens."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

import numpy as np

from enzpy.activities import (
    Active,
    AnnotatedType,
    Annotation,
    BatchDuplicated,
    Const,
    Duplicated,
    MixedDuplicated,
    Val,
)
from enzpy.compiler.job.launch_shape import OLDEST_GPU
from enzpy.compiler.job.naming import parameter_names
from enzpy.modes import Mode
from enzpy.runtime.calls import Call, parse, require_mode, result_activity
from enzpy.signatures import ArrayType, holds_floats, specimen
from enzpy.structures import field_names, is_frozen, leaves, tree_map


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A function with the types of its arguments. It holds no user's array and no machine code."""

    function: Any
    specimens: tuple[Annotation, ...]
    mode: Mode | None
    returns: str | None

    def call(self) -> Call:
        return parse(self.mode, (self.function, *self.specimens), self.returns)


def declare(
    f: Any, types: Any, mode: Mode | None, return_activity: Any = None, target: str = "cpu", arch: str | None = None
) -> Declaration:
    if not isinstance(types, tuple | list):
        raise TypeError(f"the types must be a tuple with an entry for each argument, such as `({types!r},)`")
    if target not in ("cpu", "cuda"):
        raise ValueError(f'the target must be "cpu" or "cuda", not {target!r}')
    if arch is not None and (target != "cuda" or not re.fullmatch(r"sm_\d{2,3}[af]?", str(arch))):
        raise ValueError(f'`arch` goes with target="cuda" and is a name such as "sm_90", not {arch!r}')
    # One PTX serves every device from that one on, so the architecture is no part of the job.
    if arch is not None and int(arch[3:].rstrip("af")) < OLDEST_GPU:
        raise ValueError(f"enzpy compiles for sm_{OLDEST_GPU} and later, not for {arch}")
    mode = None if mode is None else require_mode(mode)
    names = parameter_names(f.value if isinstance(f, Annotation) else f, len(types))
    widths = [len(entry.shadows) for entry in types if isinstance(entry, BatchDuplicated)]
    width = (mode and mode.width) or max(widths, default=None)
    specimens = tuple(
        _annotated(entry, f"argument `{name}`", mode, width, target) for entry, name in zip(types, names, strict=True)
    )
    return Declaration(f, specimens, mode, result_activity(return_activity))


def _annotated(entry: Any, subject: str, mode: Mode | None, width: int | None, target: str) -> Annotation:
    def fresh(type_: Any) -> Any:
        return tree_map(lambda leaf: _on(target, leaf), specimen(type_, subject))

    if isinstance(entry, type) and issubclass(entry, Annotation):
        raise TypeError(f"{subject} is `{entry.__name__}` with no type; write for example `{entry.__name__}[float]`")
    if isinstance(entry, AnnotatedType):
        activity, type_ = entry.activity, entry.type
    elif isinstance(entry, Annotation):
        activity, type_ = type(entry), entry.value
    else:
        activity, type_ = _obvious_activity(fresh(entry), mode, width), entry
    if activity is Val:
        return Val(type_)
    if mode is None or not issubclass(activity, Duplicated | BatchDuplicated):
        return (Const if mode is None else activity)(fresh(type_))
    if isinstance(entry, Annotation):
        shadows = tuple(map(fresh, entry.shadows))
    elif width is None and issubclass(activity, BatchDuplicated):
        raise TypeError(f"{subject} is `{entry}`, which needs a width; use `mode.replace(width=...)`")
    else:
        shadows = tuple(fresh(type_) for _ in range(width or 1))
    return activity(fresh(type_), shadows if issubclass(activity, BatchDuplicated) else shadows[0])


def _on(target: str, leaf: Any) -> Any:
    return dataclasses.replace(leaf, device="cuda") if isinstance(leaf, ArrayType) and target == "cuda" else leaf


def _obvious_activity(x: Any, mode: Mode | None, width: int | None) -> type[Annotation]:
    floats = [leaf for leaf in leaves(x) if holds_floats(leaf)]
    if mode is None or not floats:
        return Const
    if mode.reverse and (fixed := _count_immutable(x)):
        return Active if fixed == len(floats) else MixedDuplicated
    return BatchDuplicated if width and width > 1 else Duplicated


def _count_immutable(x: Any) -> int:
    """How many floats it holds that cannot be changed in place."""
    if isinstance(x, tuple):
        return sum(map(_count_immutable, x))
    if isinstance(x, ArrayType):
        return 0
    if is_frozen(x):
        return sum(_count_immutable(getattr(x, name)) for name in field_names(x) or ())
    return isinstance(x, float | np.floating)
