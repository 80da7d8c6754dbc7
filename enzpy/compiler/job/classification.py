"""The *kind* of a Python object: all that compiled code assumes of it, as data that can be stored and compared."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from enzpy.compiler.job.identities import MISSING, digest, known_name
from enzpy.compiler.job.numba_kinds import numba_kind
from enzpy.modes import Mode
from enzpy.rules.custom import External
from enzpy.signatures import MAX_RANK, ArrayType, array_type, is_supported
from enzpy.structures import cached_names, declared_fields, declares_float, hidden_names
from enzpy.wrappers import Transformed

Kind = tuple[Any, ...]
_LONG_SEQUENCE = 64  # a list or tuple of more numbers than this is passed as an array


_CONSTANTS = (type(None), bool, int, float, str, bytes, type(...), np.generic, np.dtype, Mode, enum.Enum)
_LIMITS = (np.finfo, np.iinfo)
# What a subclass of arrays, numbers or strings may override, and still compute as a plain one does.
_HARMLESS_METHODS = frozenset(
    f"__{name}__"
    for name in (
        *("new", "init", "array_finalize", "array_wrap", "repr", "str", "format", "hash"),
        *("reduce", "reduce_ex", "getstate", "setstate", "copy", "deepcopy", "init_subclass", "class_getitem"),
        "getnewargs",
    )
)


def matches(kind: Kind, x: Any) -> bool:
    if kind[0] == "constant":
        return constant_kind(x) == kind
    if kind[0] in ("list", "tuple"):
        return kind == sequence_kind(x)  # its items have steps of their own, even if all are numbers
    return kind[0] == "any" or describe(x) == kind


def constant_kind(x: Any) -> Kind | None:
    """The kind that only this very value has, if it is a plain constant."""
    if isinstance(x, _LIMITS):
        return ("constant", type(x).__name__, x.dtype.name)
    if isinstance(x, _CONSTANTS) and not _odd_scalar(x):
        return ("constant", type(x).__name__, x.hex() if isinstance(x, float) else repr(x))
    return None


def _odd_scalar(x: Any) -> Kind | None:
    """Of a number or a string whose class changes what its base does."""
    base = next((base for base in (float, int, str) if isinstance(x, base)), None)
    if base is None or type(x) in (base, bool) or isinstance(x, np.generic | enum.Enum):
        return None
    if not _has_its_own_meaning(type(x), base):
        return None
    problem = f"a `{type(x).__name__}`, a subclass of {base.__name__} with operations of its own"
    return ("refused", problem, f"convert it with `{base.__name__}(...)`")


def describe(x: Any) -> Kind:
    """The kind of an object, if its numbers may change."""
    cls = type(x)
    if cls in (float, int, bool):
        return (cls.__name__,)
    if isinstance(x, np.generic) and is_supported(x.dtype):
        return ("scalar", x.dtype.name)
    if x is MISSING:
        return ("missing",)
    if isinstance(x, np.ndarray | ArrayType) or _is_on_device(x):
        return _array_kind(x)
    if hasattr(cls, "__dlpack__") and (framework := _framework_of(cls)):
        return (
            "refused",
            f"an array of `{framework}`",
            f"convert it, or pass it as an argument to `enzpy.{framework}.function(f)`",
        )
    if kind := _odd_scalar(x):
        return kind
    if isinstance(x, float) and not isinstance(x, enum.Enum):
        return ("float",)
    if kind := constant_kind(x):
        return kind
    if name := known_name(x):
        return ("known", name)
    if cls is types.FunctionType:
        return ("function", digest(x.__code__))
    if isinstance(x, tuple) or cls is list:
        is_long = cls in (tuple, list) and len(x) > _LONG_SEQUENCE
        if is_long and (numbers := set(map(type, x))) in ({float}, {int}, {float, int}, {np.float64}):
            return _numbers_kind(x, numbers)
        return sequence_kind(x)
    if cls in (dict, collections.OrderedDict) and all(type(key) in (str, int) for key in x):
        return ("dict", *x)
    if isinstance(x, Transformed):
        return ("transformed", x._transform, x._options)
    if str(cls.__module__).partition(".")[0] == "numba":
        return numba_kind(x)
    if isinstance(x, type):
        return ("class", x.__qualname__, repr(_class_shape(x)))
    if cls in _SIMPLE_KINDS:
        return (_SIMPLE_KINDS[cls],)
    if cls.__name__ == "Series" and cls.__module__.startswith("pandas"):
        return _series_kind(x)
    if cls is np.vectorize and x.signature is None and not x.excluded:
        return ("vectorized", x.otypes)
    if hasattr(cls, "py_func"):
        return ("wrapper",)
    if cls.__flags__ & _HEAP_TYPE and cls.__module__.partition(".")[0] not in ("numpy", "scipy", "pandas", "builtins"):
        return ("object", cls.__qualname__, declared_fields(x))
    if cls is types.SimpleNamespace:
        return ("object", cls.__qualname__, None)
    return ("opaque", cls.__name__, getattr(x, "__name__", None) if callable(x) else None)


_HEAP_TYPE = 1 << 9
_SIMPLE_KINDS = {
    types.ModuleType: "module",
    types.MethodType: "method",
    types.CellType: "cell",
    range: "range",
    slice: "slice",
    property: "property",
    staticmethod: "staticmethod",
    classmethod: "classmethod",
    functools.partial: "partial",
    functools.cached_property: "cached_property",
    External: "external",
}


def sequence_kind(x: Any) -> Kind:
    """The kind of a list or tuple that is taken item by item; empty for anything else."""
    if type(x) is list:
        return ("list", len(x))
    if not isinstance(x, tuple):
        return ()
    for name in getattr(x, "__dict__", ()):
        if hasattr(type(x), name) and not isinstance(getattr(type(x), name), property | functools.cached_property):
            return ("refused", f"a tuple with its own attribute `{name}`", "make it a dataclass")
    return ("tuple", len(x), *getattr(type(x), "_fields", ()), *getattr(x, "__dict__", ()))


def _series_kind(x: Any) -> Kind:
    if (kind := _array_kind(x.to_numpy()))[0] == "refused":
        return ("refused", f"a Series of {x.dtype}", "convert it with `to_numpy(float)`")
    # Numeric labels must be positions, as `runtime/arrays.py` checks. Among times and strings no int is a label.
    dtype = x.index.dtype
    positional = (isinstance(dtype, np.dtype) and dtype.kind != "O") or dtype.kind in "mM" or dtype.type is str
    return ("series", kind[1], "positions" if positional or x.index.inferred_type == "string" else "labels")


def _numbers_kind(x: Sequence[Any], classes: set[type]) -> Kind:
    """Its last entries say whether the items are NumPy's, and whether ints are among floats, and so read as floats."""
    name, mixed = type(x).__name__, len(classes) > 1
    if mixed and any(type(item) is int and abs(item) > 2**53 for item in x):
        return (
            "refused",
            f"a long {name} of floats with an int beyond 2**53",
            "make all its items floats",
        )
    return ("numbers", name, "int64" if classes == {int} else "float64", classes == {np.float64}, mixed)


def _is_on_device(x: Any) -> bool:
    name = "__cuda_array_interface__"
    # The arrays of JAX and PyTorch have it in their class wherever they are.
    in_instance = not isinstance(x, type) and name in getattr(x, "__dict__", ())
    return in_instance or (hasattr(type(x), name) and hasattr(x, name))


def _framework_of(cls: type) -> str | None:
    packages = {base.__module__.partition(".")[0].removesuffix("lib") for base in cls.__mro__}
    return next((name for name in ("jax", "torch") if name in packages), None)


def _array_kind(x: Any) -> Kind:
    if type(x) is not np.ndarray and isinstance(x, np.ndarray) and _has_its_own_meaning(type(x), np.ndarray):
        return ("refused", f"a `{type(x).__name__}`")
    type_ = x if isinstance(x, ArrayType) else array_type(x)
    if not is_supported(type_.dtype):
        return ("refused", f"an array of {type_.dtype}")
    if type_.ndim > MAX_RANK:
        return ("refused", f"an array with {type_.ndim} axes, where the limit is {MAX_RANK}")
    return ("array", _name_of(type_.dtype), type_.ndim, type_.layout, type_.device)


@functools.cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return dtype.name


def _has_its_own_meaning(subclass: type, base: type) -> bool:
    """Whether it changes what its base does, as masked arrays, matrices and numbers with units do."""
    own = (vars(cls) for cls in subclass.__mro__ if cls not in (np.memmap, base, object))
    overridden = {name for names in own for name in names if callable(getattr(base, name, None))}
    return bool(overridden - _HARMLESS_METHODS)


def _class_shape(cls: type) -> object:
    """What the compiler reads from a class without a step of its own."""
    fields = getattr(cls, "__dataclass_fields__", None)
    bases = [(base.__name__, "__getattribute__" in vars(base)) for base in cls.__mro__]
    lineage = bases, cached_names(cls), hidden_names(cls)
    if fields is None:
        names = getattr(cls, "_fields", None)
        floats = [declares_float(cls, name) for name in names] if isinstance(names, tuple) else None
        return names, floats, getattr(cls, "_field_defaults", None), lineage
    shape = [(f.name, f.init, f.kw_only, f.compare, f.type in (float, "float")) for f in fields.values()]
    return shape, cls.__dataclass_params__.frozen, lineage  # type: ignore[attr-defined]
