"""Calls inside Numba's functions, where it picks other types than NumPy and Python do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from enzpy.compiler.frontend.values.cases import holder
from enzpy.compiler.frontend.values.numba_types import cast, dtype_of, widened
from enzpy.compiler.frontend.values.numbers import as_bool, kind_of, type_of
from enzpy.compiler.frontend.values.objects import FLOAT32, FLOAT64, INT64, DType, Function, Known, Object, is_number
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.job.identities import resolve
from enzpy.errors import CompileError

Run = Callable[[Sequence[Object], Mapping[str, Object]], Object]
_SUPPORTED = frozenset("?bBhHiIlLqQfd->")  # in a ufunc's loop, such as "dd->d"
_MAY_WRAP = ("add", "subtract", "multiply", "power", "negative", "square", "left_shift")
_IN_FLOAT64 = (
    *("var", "std", "median", "percentile", "quantile", "trapezoid", "linspace", "logspace"),
    *("nanmean", "nanvar", "nanstd", "nanmedian", "nanpercentile", "nanquantile"),
)
_WRAPPED = Failure(
    "OverflowError",
    "this wraps around in an array of narrow integers, but Numba may keep it wide within the expression; "
    "convert the arrays with `astype(np.int64)` first",
)


def call_library(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], run: Run) -> Object:
    owner, _, short = name.rpartition(".")
    if owner == "builtins":
        return _call_builtin(t, short, args, kwargs, run)
    if owner.partition(".")[0] not in ("math", "numpy", "ndarray", "scipy"):
        return run(args, kwargs)
    with t.setting(numba=None):
        if owner == "math" and args and all(map(is_number, args)):
            return _call_math(t, short, args, kwargs, run)
        if not args or not _is_numeric(args[0]):
            return holder(run(args, kwargs))
        if isinstance(ufunc := resolve(name), np.ufunc) and not ufunc.signature:
            return _call_ufunc(t, ufunc, args, kwargs, run)
        return holder(_call_numpy(t, short, args, kwargs, run))


def _is_numeric(x: Object) -> bool:
    return is_number(x) or isinstance(x, View)


def _as_type(t: Tracer, x: Object, dtype: DType) -> Object:
    return cast(t, x, dtype) if is_number(x) else t.call(Known("numpy.asarray"), x, dtype)


def _call_builtin(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], run: Run) -> Object:
    if not args or not all(map(is_number, args)):
        return run(args, kwargs)
    dtype = dtype_of(args[0])
    if (name, dtype.kind) in (("int", "u"), ("float", "f")):
        return args[0]
    if name in ("min", "max") and len(dtypes := set(map(dtype_of, args))) > 1:
        args = [cast(t, x, np.result_type(*dtypes)) for x in args]
    elif name == "round" and len(args) + len(kwargs) > 1 and dtype.kind == "f":
        args = [cast(t, args[0], dtype), *args[1:]]  # it scales and rounds, as NumPy does
    return run(args, kwargs)


def _call_math(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], run: Run) -> Object:
    dtype = np.result_type(*map(dtype_of, args))
    if name in ("floor", "ceil", "trunc") and dtype.kind == "u":
        return cast(t, args[0], widened(dtype))
    result = run([cast(t, x, dtype) if kind_of(x) == "f" else x for x in args], kwargs)
    return cast(t, result, dtype) if dtype == FLOAT32 and is_number(result) and kind_of(result) == "f" else result


def _call_numpy(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], run: Run) -> Object:
    first, dtype = args[0], dtype_of(args[0])
    if name == "where":
        return run([cast(t, x, dtype_of(x)) if is_number(x) else x for x in args], kwargs)
    if name == "clip" and isinstance(first, View):
        bounds = [cast(t, x, dtype_of(x)) if is_number(x) and dtype.kind != "f" else x for x in args[1:]]
        return _as_type(t, run([first, *bounds], kwargs), dtype)
    if name in _IN_FLOAT64 or name == "ptp" or (name in ("round", "around") and is_number(first)):
        wide = FLOAT64 if name in _IN_FLOAT64 or dtype.kind == "f" else INT64
        return run([_as_type(t, first, wide), *args[1:]], kwargs)
    return run(args, kwargs)


def matching_loop(loops: Iterable[str], dtypes: Sequence[DType]) -> list[DType] | None:
    """The first that the operands fit. Beside a float, any integer fits any float."""
    mixed = any(dtype.kind == "f" for dtype in dtypes)
    for loop in filter(_SUPPORTED.issuperset, loops):
        wanted = [np.dtype(np.dtype(code).name) for code in loop.replace("->", "")]
        pairs = zip(dtypes, wanted, strict=False)
        if all(np.can_cast(own, new) or (mixed and own.kind in "iu" and new.kind == "f") for own, new in pairs):
            return wanted
    return None


def _call_ufunc(t: Tracer, ufunc: np.ufunc, args: Sequence[Object], kwargs: Mapping[str, Object], run: Run) -> Object:
    operands, out = args[: ufunc.nin], args[ufunc.nin] if args[ufunc.nin :] else kwargs.get("out")
    dtypes = [dtype_of(x) for x in operands if _is_numeric(x)]
    if len(dtypes) < ufunc.nin or kwargs.keys() - {"out"} or not (loop := matching_loop(ufunc.types, dtypes)):
        return run(args, kwargs)
    as_numpy = set(loop[: ufunc.nin]) == {np.result_type(*dtypes)}
    pairs = zip(operands, loop, strict=False)
    operands = [x if as_numpy and isinstance(x, View) else _as_type(t, x, dtype) for x, dtype in pairs]
    if out is not None and (not isinstance(out, View) or np.can_cast(loop[-1], out.dtype, "same_kind")):
        return run(operands, {"out": out})
    result = run(operands, {})
    if out is not None:
        t.call(Known("numpy.copyto"), out, result, casting="unsafe")
        return out
    dtype = type_of(result)[0]
    if isinstance(result, View) and ufunc.__name__ in _MAY_WRAP and dtype.kind != "f" and dtype.itemsize < 8:
        wide = run([_as_type(t, x, INT64) for x in operands], {})
        t.b.check(as_bool(t, t.call(Known("numpy.all"), t.call(Known("numpy.equal"), wide, result))), _WRAPPED)
    return result


def refuse_overloaded(function: Function) -> None:
    """Numba runs an `@overload` in place of the Python function. That of `@register_jitable` is the function."""
    live = function.home.object
    for known, type_ in sys.modules["numba.core.typing.templates"].builtin_registry.globals:
        for template in getattr(type_, "templates", ()) if known is live else ():
            if not getattr(template, "_overload_func", live).__qualname__.startswith("register_jitable."):
                raise CompileError(
                    f"Numba runs an `@overload` in place of `{function.name}`, which enzpy cannot follow",
                    remedy="make it a function decorated with `@njit` or `@register_jitable`",
                )
