"""Types as users write them, and specimens: stand-in values that have those types and hold no data."""

from __future__ import annotations

import dataclasses
import types
import typing
from typing import Any

import numpy as np

from enzpy.pickling import Reduced, as_item
from enzpy.structures import Leaf, Ref, field_names, is_array, is_closure, leaves, new_record, tree_map

_SCALARS = (bool, int, float, np.bool_, np.integer, np.float32, np.float64)
_SPELLINGS = {
    np.ndarray: "Array[float, 1]",
    Ref: "Ref[float]",
    tuple: "tuple[float, int]",
    list: "typeof([1.0, 2.0])",
    dict: "typeof({'w': 1.0})",
}
MAX_RANK = 16  # each axis is a loop, and LLVM takes minutes over much deeper nests


def is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or (dtype.kind == "f" and dtype.itemsize in (4, 8))


@dataclasses.dataclass(frozen=True, repr=False)
class ArrayType(Leaf):
    dtype: np.dtype[Any]
    ndim: int
    layout: str = "C"
    device: str = "cpu"

    def __reduce__(self) -> Reduced:
        return *as_item(Array, (self.dtype, self.ndim, self.layout)), {"device": self.device}

    def __repr__(self) -> str:
        layout = ', "A"' * (self.layout == "A")
        return f"Array[np.{self.dtype.name}, {self.ndim}{layout}]" + " on the GPU" * (self.device == "cuda")


class Array:
    """`Array[dtype, ndim]` is the type of a C-contiguous array, and `Array[dtype, ndim, "A"]` of any array."""

    def __class_getitem__(cls, parameters: Any) -> ArrayType:
        match parameters:
            case (dtype, int(ndim)) | (dtype, int(ndim), "C" | "A") if 0 <= ndim <= MAX_RANK and dtype is not None:
                if not is_supported(np.dtype(dtype)):
                    raise TypeError(f"arrays of {np.dtype(dtype)} are not supported")
                return ArrayType(np.dtype(dtype).newbyteorder("="), ndim, *parameters[2:])
        raise TypeError(f'write Array[dtype, ndim] or Array[dtype, ndim, "A"], not Array[{parameters!r}]')


class StructureType:
    """The type of a list, dict, dataclass or closure: its shape, and the types of its leaves."""

    def __init__(self, example: Any) -> None:
        self.specimen = tree_map(_specimen_of_leaf, example)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StructureType) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        x = self.specimen
        if isinstance(x, list):
            return f"[{', '.join(map(_spelling, x))}]"
        if isinstance(x, dict):
            return "{" + ", ".join(f"{key!r}: {_spelling(item)}" for key, item in x.items()) + "}"
        if names := field_names(x) or getattr(x, "_fields", None):
            return f"{type(x).__name__}({', '.join(f'{name}: {_spelling(getattr(x, name))}' for name in names)})"
        if is_closure(x):
            return f"{x.__qualname__} capturing ({', '.join(map(_spelling, leaves(x)))})"
        return repr(x)


def _spelling(x: Any) -> str:
    type_ = typeof(x)
    return type_.__name__ if isinstance(type_, type) else repr(type_)


def array_type(x: Any) -> ArrayType:
    """The type of a NumPy array, or of any array on the GPU."""
    if isinstance(x, np.ndarray):
        return ArrayType(x.dtype.newbyteorder("="), x.ndim, "C" if x.flags.c_contiguous else "A")
    interface = x.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
    dense, contiguous = dtype.itemsize, True
    for extent, stride in reversed(list(zip(shape, interface.get("strides") or (), strict=False))):
        contiguous &= extent == 1 or stride == dense
        dense *= extent
    return ArrayType(dtype, len(shape), "C" if contiguous or 0 in shape else "A", "cuda")


def holds_floats(leaf: Any) -> bool:
    """Whether it is a float, an array of floats, or the type of such an array."""
    if isinstance(leaf, np.ndarray | ArrayType):
        return leaf.dtype.kind == "f"
    return array_type(leaf).dtype.kind == "f" if is_array(leaf) else isinstance(leaf, float | np.floating)


def typeof(x: Any) -> Any:
    """The type of a value, as `precompile` and `autodiff_thunk` take it."""
    if isinstance(x, ArrayType):
        return x
    if is_array(x):
        return array_type(x)
    if x is None or isinstance(x, _SCALARS):
        return type(x)
    if type(x) is tuple:
        return types.GenericAlias(tuple, tuple(map(typeof, x)))
    return types.GenericAlias(Ref, typeof(x.value)) if isinstance(x, Ref) else StructureType(x)


def _specimen_of_leaf(x: Any) -> Any:
    return array_type(x) if is_array(x) else x


def is_type(x: object) -> bool:
    return isinstance(x, type | ArrayType | StructureType) or typing.get_origin(x) is not None


def specimen(type_: Any, subject: str) -> Any:
    """A stand-in for any value of the type. An example value stands for its own type."""
    if isinstance(type_, ArrayType):
        return type_
    if isinstance(type_, StructureType):
        return type_.specimen
    if not is_type(type_):
        return tree_map(lambda leaf: specimen(leaf, subject) if is_type(leaf) else _specimen_of_leaf(leaf), type_)
    origin, parameters = typing.get_origin(type_), typing.get_args(type_)
    if origin is tuple and ... not in parameters:
        return tuple(specimen(parameter, subject) for parameter in parameters)
    if origin is Ref:
        return Ref(specimen(parameters[0], subject))
    if type_ is type(None):
        return None
    if origin is None and issubclass(type_, _SCALARS) and type_ is not np.integer:
        return type_(0)
    if origin is None and (dataclasses.is_dataclass(type_) or hasattr(type_, "_fields")):
        return _record(type_, subject)
    name = getattr(type_, "__name__", repr(type_))
    concrete = _SPELLINGS.get(np.ndarray if name in ("Array", "NDArray") else origin or type_, "typeof(example)")
    raise TypeError(f"{subject} has the type `{name}`, which is not concrete; write for example `{concrete}`")


def _record(cls: Any, subject: str) -> Any:
    hints = typing.get_type_hints(cls)
    names = cls._fields if hasattr(cls, "_fields") else [field.name for field in dataclasses.fields(cls)]
    fields = {name: specimen(hints.get(name, object), f"field `{name}` of {subject}") for name in names}
    return tuple.__new__(cls, fields.values()) if hasattr(cls, "_fields") else new_record(cls, fields)
