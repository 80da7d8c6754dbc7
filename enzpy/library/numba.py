"""Calls of Numba's functions: their signatures, and what happens to numbers on the way in and out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain, repeat

import numpy as np

from enzpy.compiler.frontend.python.binding import bind
from enzpy.compiler.frontend.python.numba_calls import matching_loop
from enzpy.compiler.frontend.values.cases import holder
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numba_types import boxed, cast, dtype_of
from enzpy.compiler.frontend.values.numbers import promote, type_of
from enzpy.compiler.frontend.values.objects import DType, Function, Known, Maybe, Object, is_list, is_number, recompose
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.registry import intrinsic, primitive
from enzpy.compiler.frontend.values.tagged import beside_arrays
from enzpy.compiler.frontend.values.tracer import Dispatcher, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_operand, scalar_if_0d
from enzpy.library.pandas import elementwise

_MISFIT = 1_000_000  # the cost of an argument that cannot be converted


@intrinsic("enzpy.apply_dispatcher", lenient=True)
def apply_dispatcher(
    t: Tracer, f: Object, signatures: Object, variables: Object, /, *args: Object, **kwargs: Object
) -> Object:
    """Numba converts each number to its declared type, even a float to an integer."""
    from_python, returns = t.numba is None, None
    args, kwargs = tuple(_unboxed(t, x) for x in args), {name: _unboxed(t, x) for name, x in kwargs.items()}
    if signatures:
        args = tuple(bind(t, f, args, kwargs).values()) if kwargs and isinstance(f, Function) else args
        *declared, returns = min(signatures, key=lambda types: sum(map(_cost, args, types[:-1])))
        args, kwargs = tuple(map(partial(_converted, t), args, chain(declared, repeat(None)))), {}
    with t.setting(numba=Dispatcher(f, dict(variables))):
        result = _converted(t, t.call(f, *args, **kwargs), returns)
    return _for_python(t, result) if from_python else result


def _unboxed(t: Tracer, x: Object) -> Object:
    return holder(beside_arrays(t, x, ()))


def _cost(x: Object, declared: Object) -> int:
    """Numba prefers no conversion, then one within a kind, then any other that is safe."""
    if isinstance(declared, tuple):
        return sum(map(_cost, x, declared)) if isinstance(x, tuple) else _MISFIT
    if declared is None or not (is_number(x) or isinstance(x, View)):
        return 0
    if isinstance(x, View) or declared.startswith("[]"):
        return 0 if isinstance(x, View) and declared == f"[]{x.dtype}" else _MISFIT
    own, new = dtype_of(x), np.dtype(declared)
    return 0 if own == new else 10_000 if not np.can_cast(own, new) else 1 if own.kind == new.kind else 100


def _converted(t: Tracer, x: Object, declared: Object) -> Object:
    if isinstance(x, Maybe):
        return Maybe(x.present, _converted(t, x.value, declared), x.absent, x.in_loop)
    if isinstance(declared, tuple) and isinstance(x, tuple) and len(x) == len(declared):
        return tuple(_converted(t, *pair) for pair in zip(x, declared, strict=True))
    if is_number(x) and isinstance(declared, str) and not declared.startswith("[]") and dtype_of(x) != declared:
        return cast(t, x, np.dtype(declared))
    return x


def _for_python(t: Tracer, x: Object) -> Object:
    if isinstance(x, Maybe):
        return Maybe(x.present, _for_python(t, x.value), x.absent, x.in_loop)
    if is_list(x) and x.born >= 0 and isinstance(x.cell.value, tuple) and all(map(is_number, x.cell.value)):
        t.mutate(x.cell, _for_python(t, x.cell.value))
    return recompose(type(x), [_for_python(t, item) for item in x]) if isinstance(x, tuple) else boxed(t, x)


@intrinsic("enzpy.apply_ufunc")
def apply_ufunc(t: Tracer, f: Object, loops: Object, frozen: Object, /, *args: Object) -> Object:
    """A function of `@vectorize`. Unless it is `frozen`, it adds a loop for operands that fit none."""
    if any(isinstance(x, Labelled) for x in args):
        return elementwise(t, partial(apply_ufunc, t, f, loops, frozen), args)
    operands = [_unboxed(t, as_operand(t, x)) for x in args]
    given = [dtype_of(x) for x in operands]
    if t.numba is None:
        loop = _numpys_loop(loops, operands)
    else:
        loop = matching_loop(loops, given) if frozen else _exact_loop(loops, given)
    if loop is None and frozen:
        raise CompileError(
            f"no signature of {describe(f)} takes {' and '.join(map(describe, operands))}",
            remedy="convert the arguments, or give `@vectorize` a signature for them",
        )

    def element(t: Tracer, *numbers: Object) -> Object:
        with t.setting(numba=Dispatcher(f, {})):
            result = t.call(f, *(cast(t, *pair) for pair in zip(numbers, loop or given, strict=False)))
        return cast(t, result, loop[-1]) if loop and is_number(result) else result

    with t.setting(numba=None):
        return scalar_if_0d(t, t.call(t.call(Known("numpy.vectorize"), primitive(element), ()), *operands))


def _dtypes(loop: str) -> list[DType]:
    return [np.dtype(np.dtype(code).name) for code in loop.replace("->", "")]


def _exact_loop(loops: Sequence[str], dtypes: Sequence[DType]) -> list[DType] | None:
    return next((loop for loop in map(_dtypes, loops) if loop[:-1] == dtypes), None)


def _numpys_loop(loops: Sequence[str], operands: Sequence[Object]) -> list[DType] | None:
    """Python's numbers fit any type of their kind, if an array is of that kind or a higher one."""
    types = [type_of(x) for x in operands]
    strong = [type_ for type_ in types if not type_[1]]
    yielding = bool(strong) and promote(*types) == promote(*strong)

    def fits(loop: Sequence[DType]) -> bool:
        return len(loop) == len(types) + 1 and all(
            promote((own, True), (new, False))[0] == new if weak and yielding else np.can_cast(own, new)
            for (own, weak), new in zip(types, loop, strict=False)
        )

    exact = None if yielding and len(strong) < len(types) else _exact_loop(loops, [dtype for dtype, _ in types])
    return exact or next(filter(fits, map(_dtypes, loops)), None)
