"""Derivatives that are compiled from types, ahead of any call."""

from __future__ import annotations

import numbers
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from enzpy import activities
from enzpy.activities import Active, Annotation
from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.naming import function_name, parameter_names
from enzpy.declarations import Declaration, declare
from enzpy.modes import Mode, Reverse
from enzpy.pickling import Deferred, Reduced, as_call, as_item
from enzpy.runtime import variants
from enzpy.runtime.calls import Call, parse, require_mode
from enzpy.runtime.dispatch import Form, Site, require_result
from enzpy.runtime.edited import load_edited, read_edited
from enzpy.runtime.shortcuts import MISS
from enzpy.runtime.tapes import Tape, run_reverse, takes_seed, watch_untaped


class Derivative:
    """What `precompile` returns. Call it with the arguments that `autodiff` takes after the return activity."""

    def __init__(self, declaration: Declaration, edited: tuple[str, str] | None = None) -> None:
        self._declaration, self._edited = declaration, edited
        self._function, self._site = declaration.function, Site(any_layout=True)
        self._activities = ("Const", *(type(specimen).__name__ for specimen in declaration.specimens))
        call = declaration.call()
        self._program, _ = variants.obtain(call.job, call.arguments)
        require_result(call, self._program)
        if edited:
            self._program = load_edited(self._program, *edited)

    def __call__(self, *args: Any) -> Any:
        for shortcut in self._site.shortcuts:
            result = shortcut(None, self._function, args)
            if result is not MISS:
                return result
        args = tuple(map(_as_declared, args, self._declaration.specimens)) + args[len(self._declaration.specimens) :]
        call = self._parse(args)
        found = manifest.replay(self._program.interface.steps, *call.arguments, self._accepts)
        if found is None and self._edited:
            raise TypeError(f"{self._edited[0]} is for other types, or for globals and helpers that have since changed")
        ready = None if found is None else (self._program, found)
        return self._site.run(call, Form(None, (self._function, *args)), ready, exact=bool(self._edited))

    def with_source(self, path: str | os.PathLike[str]) -> Derivative:
        """A derivative that runs an edited `.ll` or `.ptx` file, as `code_llvm` or `code_ptx` first gave it."""
        return type(self)(self._declaration, read_edited(path))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._edited:
            raise TypeError("a derivative that runs an edited file cannot be pickled; call `with_source` after loading")
        return as_item(self._pair, 0) if isinstance(self, ForwardPass) else self._precompiling()

    def _precompiling(self) -> Reduced:
        declared = self._declaration
        returns = declared.returns and getattr(activities, declared.returns)
        return as_call(precompile, declared.function, declared.specimens, declared.mode, return_activity=returns)

    @cached_property
    def _pair(self) -> Deferred:
        """One object, so that the two passes of a split mode are unpickled together."""
        return Deferred(self._precompiling())

    def __repr__(self) -> str:
        return f"<derivative of {self._program.interface.name}, {self._declaration.mode}>"

    def _parse(self, args: Sequence[Any]) -> Call:
        declaration, wanted = self._declaration, self._activities[1:]
        function = self._function.value if isinstance(self._function, Annotation) else self._function
        if len(args) != len(wanted):
            raise TypeError(
                f"this derivative of `{function_name(function)}` takes {len(wanted)} arguments, not {len(args)}"
            )
        for k, (x, activity) in enumerate(zip(args, wanted, strict=True)):
            if type(x).__name__ != activity if isinstance(x, Annotation) else "Duplicated" in activity:
                name, got = parameter_names(function, k + 1)[k], type(x).__name__
                raise TypeError(f"argument `{name}` was declared `{activity}`, but is given as `{got}`")
        call = parse(declaration.mode, (self._function, *args), declaration.returns, bare=self._activities)
        if call.job.mode != self._program.job.mode:
            raise ValueError(
                f"this derivative is for {self._program.job.mode}, but the shadows are for {call.job.mode}"
            )
        return call

    def _accepts(self, kind: classification.Kind, x: Any) -> bool:
        """Whether the code is right for an object, though other code might be faster."""
        if classification.matches(kind, x):
            return True
        if kind[0] == "array":
            return kind[3] == "A" and classification.describe(x) == (*kind[:3], "C", *kind[4:])
        # The two differ only in what they do to a float32.
        singles = any(parameter.dtype == "float32" for parameter in self._program.interface.parameters)
        return kind == ("float",) and type(x) is np.float64 and not singles


def _as_declared(x: Any, specimen: Annotation) -> Any:
    """An int that is given for an `Active[float]` needs no code of its own."""
    value = x.value if type(x) is Active else x
    return (
        Active(float(value)) if type(value) is int and type(specimen) is Active and type(specimen.value) is float else x
    )


class ForwardPass(Derivative):
    """The first half of a split mode. It returns `(tape, y, shadow)`."""

    def __call__(self, *args: Any) -> Any:
        result = super().__call__(*args)
        result[0]._owner = self._declaration
        if result[0]._interface.untaped:
            watch_untaped(result[0])
        return result


class ReversePass:
    """The second half of a split mode. It takes the arguments, the seed of an `Active` result, and the tape."""

    def __init__(self, forward: ForwardPass) -> None:
        self._forward = forward

    def __call__(self, *args: Any) -> Any:
        forward, count = self._forward, len(self._forward._activities) - 1
        if not args or not isinstance(tape := args[-1], Tape):
            raise TypeError("the last argument of a reverse pass must be the tape that the forward pass returned")
        owner, own = tape._owner, forward._declaration
        if owner is not own and not (isinstance(owner, Declaration) and owner.call().job == own.call().job):
            raise ValueError(f"{tape!r} was made by another forward pass")
        seeded = takes_seed(tape._interface)
        if len(args) != count + seeded + 1:
            raise TypeError(f"this reverse pass takes {count} arguments, {'the seed, ' * seeded}and the tape")
        call = forward._parse(args[:count])
        return run_reverse(tape, call.arguments.shadows, self._lanes(call, args[count]) if seeded else ())

    def _lanes(self, call: Call, seed: Any) -> Sequence[float]:
        width = (call.job.mode and call.job.mode.width) or 1
        batched = width > 1 or any(name.startswith("Batch") for name in call.job.activities)
        lanes = seed if batched else (seed,)
        if not isinstance(lanes, tuple | list) or len(lanes) != width or not all(map(_is_number, lanes)):
            raise TypeError(f"the seed must be {f'a tuple of {width} floats' if batched else 'a float'}, not {seed!r}")
        return [float(lane) for lane in lanes]

    def __reduce__(self) -> tuple[Any, ...]:
        return as_item(self._forward._pair, 1)


def _is_number(x: Any) -> bool:
    return isinstance(x, numbers.Real) or (isinstance(x, np.ndarray) and x.ndim == 0 and x.dtype.kind in "fiu")


def precompile(
    f: Any,
    types: Sequence[Any],
    mode: Mode = Reverse,
    *,
    return_activity: Any = None,
    target: str = "cpu",
    arch: str | None = None,
) -> Any:
    """Compile a derivative of `f` for the given types, without running it.

    Returns a `Derivative`, or for a split mode the pair `(forward, reverse)`.
    """
    declaration = declare(f, types, require_mode(mode), return_activity, target, arch)
    if not mode.split:
        return Derivative(declaration)
    forward = ForwardPass(declaration)
    return forward, ReversePass(forward)


def autodiff_thunk(mode: Mode, f: Any, return_activity: Any, /, *types: Any) -> Any:
    """`precompile`, as Enzyme spells it. For a split mode it returns `(forward, reverse)`."""
    return precompile(f, types, mode, return_activity=return_activity)
