"""`vjp` called from Python, on split mode."""

from __future__ import annotations

import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from enzpy.activities import Annotation, Const, Duplicated, Val
from enzpy.compiler.job.description import Interface
from enzpy.modes import ReverseSplitWithPrimal
from enzpy.rules.custom import RULES
from enzpy.runtime import variants
from enzpy.runtime.calls import parse
from enzpy.runtime.dispatch import Form, fit
from enzpy.runtime.logs import Log, running_with
from enzpy.runtime.packing import faithful_copies, faithful_copy, has_gaps, shares_within, with_arrays_copied
from enzpy.runtime.program import Program
from enzpy.runtime.shortcuts import MISS
from enzpy.runtime.tapes import objects_of, run_reverse
from enzpy.signatures import holds_floats
from enzpy.structures import FloatBox, as_array, copied, field_names, is_array, make_zero, tree_map
from enzpy.transforms import Compiled

# The arguments are private copies, which nobody changes between the passes.
_MODE = ReverseSplitWithPrimal.replace(modified_between=False)


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """`(y, pullback)`. The pullback takes a cotangent of `y`, and gives a tuple with one for each primal.

    Its first call uses the tape that was made with `y`. Each later one runs `f` again, on copies of all that `f` saw,
    and with what its externals returned.
    """
    args, patterns = tuple(map(_annotated, primals)), {}
    for k, (x, arg) in enumerate(zip(primals, args, strict=True)):
        if type(arg) is not Val and shares_within(x.value if isinstance(x, Annotation) else x, RULES):
            patterns[k] = Const(_pattern(x)) if arg.shadows else Const(None)
    args += tuple(patterns.values())
    program, start, log, (tape, y, seeds) = _run_forward(Compiled(f, "unboxed", tuple(patterns)), args)
    unused, first_shadows = [(tape, seeds)], [arg.shadows for arg in args]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        try:
            (tape, seeds), shadows = unused.pop(), first_shadows
        except IndexError:
            with running_with(log):
                tape, _, seeds = program.run(program.fit(_detached(program.interface, start, shadows=True)))
            shadows = tree_map(_zero, first_shadows, others=True)
        _seed(seeds, cotangent, "the cotangent")
        run_reverse(tape, None if shadows is first_shadows else [(), *shadows], ())
        own = shadows[: len(primals)]
        return tuple(tree_map(_derivative, lanes[0], others=True) if lanes else None for lanes in own)

    return tree_map(lambda leaf: copied(leaf) if is_array(leaf) else leaf, y, whole=RULES), pullback


def _run_forward(f: Compiled, args: tuple[Annotation, ...]) -> tuple[Program, list[Any], Log | None, tuple[Any, ...]]:
    """The program, a copy of the objects that it started from, its log, and the results of its first pass."""
    site = f._site
    for shortcut in site.shortcuts:
        results = shortcut(None, f, args)
        if results is not MISS:
            program = site.programs[shortcut]
            return program, _detached(program.interface, objects_of(results[0])), None, results
    call = parse(_MODE, (f, *args), "AnyDuplicated")
    program, fitted = fit(call, *variants.obtain(call.job, call.arguments))
    if _changes_nothing(program):  # so that the copy may wait until it has run
        site.remember(program, fitted, Form(None, (f, *args)))
    with running_with(log := Log()):
        return program, _detached(program.interface, fitted.found), log, program.run(fitted)


def _changes_nothing(program: Program) -> bool:
    interface = program.interface
    writes = any(parameter.written and parameter.shadow_of is None for parameter in interface.parameters)
    return not (writes or program.calls_python or interface.outcomes[0].updates)


def _detached(interface: Interface, found: Sequence[Any], shadows: bool = False) -> list[Any]:
    """The objects of a call, with copies for the arrays and stand-ins for whatever else the call changes."""
    objects = list(found)
    steps = [p.step for p in interface.parameters if p.ndim is not None and (shadows or p.shadow_of is None)]
    copies = faithful_copies([found[step] for step in steps])
    for step in steps:
        objects[step] = copies[id(found[step])]
    for step, access, _, _ in interface.outcomes[0].updates:
        objects[step] = types.CellType() if access == "cell" else copy.copy(found[step])
    return objects


def _annotated(x: Any) -> Annotation:
    if isinstance(x, Annotation) and x.shadows:
        raise TypeError(f"`{type(x).__name__}` is for `autodiff`; vjp takes plain values")
    if isinstance(x, Val):
        return x
    if isinstance(x, np.ndarray) and not holds_floats(x):  # for speed alone
        return Const(faithful_copy(x))
    is_constant = isinstance(x, Annotation) or (callable(x) and field_names(x) is None)
    floats: list[bool] = []

    def zero(leaf: Any) -> Any:
        floats.append(type(leaf) is FloatBox or holds_floats(leaf))
        return _zero(leaf)

    # Rules go by identity, so what has them is not copied.
    boxed = None if is_constant else tree_map(_boxed_copy, x, separate=True, declared=True, whole=RULES, others=True)
    shadow = tree_map(zero, boxed, others=True)
    if any(floats):
        return Duplicated(boxed, shadow)
    return Const(with_arrays_copied(x.value if isinstance(x, Annotation) else x, RULES))


def _pattern(x: Any) -> Any:
    """Shows compiled code what an argument shares, which its separate copies do not."""
    return tree_map(_boxed, with_arrays_copied(x, RULES), declared=True, whole=RULES, others=True)


def _boxed(leaf: Any) -> Any:
    return FloatBox(leaf) if holds_floats(leaf) and not is_array(leaf) else leaf


def _boxed_copy(leaf: Any) -> Any:
    return faithful_copy(leaf) if is_array(leaf) else _boxed(leaf)


def _zero(leaf: Any) -> Any:
    if is_array(leaf) and has_gaps(as_array(leaf)):
        zeros = faithful_copy(leaf)  # with its gaps, or both would be copied again
        zeros[...] = 0
        return zeros
    return FloatBox(make_zero(leaf.value)) if type(leaf) is FloatBox else make_zero(leaf)


def _seed(shadow: Any, cotangent: Any, label: str) -> None:
    if shadow is None or cotangent is None:
        return
    if is_array(shadow):
        shape = cotangent.shape if hasattr(cotangent, "shape") else np.shape(cotangent)
        if shape != shadow.shape:
            raise ValueError(f"{label} has the shape {shape}, but the result has {shadow.shape}")
        if isinstance(shadow, np.ndarray) == hasattr(cotangent, "__cuda_array_interface__") and shape:
            raise TypeError(f"{label} must be on the same device as the result")
        # Added, since the result may hold one array twice. Another library's array might take over the `+=`.
        shadow += cotangent if hasattr(cotangent, "__cuda_array_interface__") else np.asarray(cotangent)[()]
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
    if is_array(leaf) and has_gaps(leaf):
        leaf = leaf.copy()
    return leaf.value if type(leaf) is FloatBox else leaf if holds_floats(leaf) else None
