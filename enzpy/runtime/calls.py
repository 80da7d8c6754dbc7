"""From a call as the user wrote it to a job."""

from __future__ import annotations

import functools
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from enzpy.activities import AnnotatedType, Annotation, Val
from enzpy.compiler.job.classification import constant_kind, describe
from enzpy.compiler.job.description import Arguments, Job
from enzpy.compiler.job.identities import digest
from enzpy.modes import Mode
from enzpy.wrappers import Transformed

_RESULT_ACTIVITIES = ("Active", "Const", "Duplicated", "DuplicatedNoNeed", "BatchDuplicated", "BatchDuplicatedNoNeed")


class Call(NamedTuple):
    job: Job
    arguments: Arguments
    needs_result: bool  # whether the result was declared `Active`


def parse(
    mode: Mode | None,
    given: Sequence[Any],
    returns: str | None = None,
    keywords: tuple[str, ...] = (),
    bare: Sequence[str] | None = None,
) -> Call:
    """`given` is the function and its arguments. `bare` has the activity of each that has no annotation."""
    activities, values, shadows = [], [], []
    for position, x in enumerate(given):
        if isinstance(x, AnnotatedType):
            raise TypeError(
                f"`{x}` is a type, for `precompile`; a call takes a value, as in `{x.activity.__name__}(x)`"
            )
        annotated = isinstance(x, Annotation)
        activities.append(type(x).__name__ if annotated else bare[position] if bare else "Const")
        values.append(x.value if annotated else x)
        shadows.append(x.shadows if annotated else ())
        if mode is None and activities[-1] not in ("Const", "Val"):
            raise TypeError(f"`{activities[-1]}` is for `autodiff`; this function takes plain values")
    if not callable(values[0]):
        raise TypeError(f"the function to compile is a `{type(values[0]).__name__}`, which cannot be called")
    kinds = [
        (name == Val.__name__ and constant_kind(x)) or describe(x) for name, x in zip(activities, values, strict=True)
    ]
    code, needs_result = code_of(values[0]), returns == "Active"
    if mode is not None:
        mode, returns = _normalised(mode, returns, shadows)
    job = Job(digest(code) if code else "", tuple(kinds), tuple(activities), mode, returns, keywords)
    return Call(job, Arguments(tuple(values), tuple(shadows)), needs_result)


def _normalised(mode: Mode, returns: str | None, shadows: Sequence[Sequence[Any]]) -> tuple[Mode, str | None]:
    """One spelling for what means the same, so that it is compiled once."""
    width = mode.width_with(shadows)
    if mode.width != (wanted := width if width > 1 else None):
        mode = mode.replace(width=wanted)
    if not mode.split and mode.modified_between is not True:
        mode = mode.replace(modified_between=True)
    returns = returns and returns.removesuffix("NoNeed")
    inferred = ("Active",) if mode.reverse else ("Duplicated", *["BatchDuplicated"] * (width > 1))
    return mode, None if returns in inferred else returns


def result_activity(cls: Any) -> str | None:
    if cls is None:
        return None
    cls = cls.activity if isinstance(cls, AnnotatedType) else cls
    if not (isinstance(cls, type) and issubclass(cls, Annotation) and cls.__name__ in _RESULT_ACTIVITIES):
        raise TypeError(
            f"the return activity is one of the classes Active, Const, Duplicated, BatchDuplicated; not {cls!r}"
        )
    return cls.__name__


def require_mode(mode: Any) -> Mode:
    if not isinstance(mode, Mode):
        raise TypeError(f"the mode must be one such as `Reverse` or `Forward`, not {mode!r}")
    return mode


def code_of(function: Any) -> types.CodeType | None:
    """The code of the Python function at the heart of a callable."""
    while type(function) is not types.FunctionType:
        if isinstance(function, Annotation):
            function = function.value
        elif isinstance(function, Transformed):
            function = function._function
        elif isinstance(function, functools.partial):
            function = function.func
        elif isinstance(function, types.MethodType):
            function = function.__func__
        elif hasattr(function, "py_func"):
            function = function.py_func
        else:
            return getattr(getattr(type(function), "__call__", None), "__code__", None)  # noqa: B004
    return function.__code__
