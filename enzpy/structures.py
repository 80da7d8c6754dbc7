"""Python's containers, seen as trees whose leaves are arrays and numbers."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import importlib
import itertools
import os
import sys
import types
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
_LIBRARIES = ("cupy", "dask", "enzpy", "jax", "jaxlib", "numba", "numpy", "pandas", "scipy", "torch")
_SLOT = types.MemberDescriptorType


class Ref(Generic[T]):
    """A mutable box, for a float that a function changes or whose derivative is to be added in place."""

    __slots__ = ("value",)

    def __init__(self, value: T) -> None:
        self.value = value

    def __class_getitem__(cls, item: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, item)

    def __repr__(self) -> str:
        return f"Ref({self.value!r})"


class Leaf:
    """Marks a structure that `tree_map` does not take apart."""

    __slots__ = ()


class FloatBox(Ref[Any], Leaf):
    """Holds a float of an argument of `vjp`, so that it can have a shadow."""

    __slots__ = ()


_COMMON_LEAVES = frozenset((np.ndarray, np.float64, float, int, FloatBox))  # for speed alone


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or (hasattr(x, "__cuda_array_interface__") and not isinstance(x, type))


def as_array(x: Any) -> Any:
    """A NumPy or CuPy array on the memory of the array `x`."""
    return x if isinstance(x, np.ndarray) else importlib.import_module("cupy").asarray(x)


def copied(x: Any) -> Any:
    """A shallow copy of a container, or a copy of any library's array."""
    if isinstance(x, np.ndarray):
        return x.copy(order="A")  # the order decides whether `reshape` gives a view
    return x.copy() if hasattr(x, "copy") else as_array(x).copy() if is_array(x) else copy.copy(x)


def declared_fields(x: object) -> tuple[str, ...] | None:
    """The attributes that make up a `Ref` or a dataclass; None for anything else."""
    if isinstance(x, Ref):
        return ("value",)
    if dataclasses.is_dataclass(x) and not isinstance(x, type):
        return tuple(field.name for field in dataclasses.fields(x))
    return None


def field_names(x: object) -> tuple[str, ...] | None:
    """The attributes that make up a `Ref`, a dataclass or an instance of a plain class; None for anything else."""
    if (names := declared_fields(x)) is not None or not _is_plain_class(type(x)) or is_array(x):
        return names
    slots = (name for cls in type(x).__mro__ for name, member in vars(cls).items() if type(member) is _SLOT)
    found = {*getattr(x, "__dict__", ()), *(name for name in slots if hasattr(x, name))}
    return tuple(sorted(name for name in found if name != "__dict__" and _is_stored(type(x), name)))


def _members(cls: type) -> dict[str, Any]:
    return {name: member for base in reversed(cls.__mro__[:-1]) for name, member in vars(base).items()}


def hidden_names(cls: type) -> list[str]:
    """Its properties and other data descriptors. They answer in place of an instance's entries of the same names."""
    return [name for name, member in _members(cls).items() if _hides(member)]


def _hides(member: Any) -> bool:
    return _getter(member) is not None and not reads_entries(member)


def reads_entries(member: Any) -> bool:
    """Whether it is a data descriptor that looks into the `__dict__` of an instance."""
    getter = _getter(member)
    return getter is not None and not {"__dict__", "vars"}.isdisjoint(getter.__code__.co_names)


def _getter(member: Any) -> types.FunctionType | None:
    if type(member) is types.FunctionType or not hasattr(type(member), "__set__"):
        return None
    getter = member.fget if isinstance(member, property) else getattr(type(member), "__get__", None)
    return getter if isinstance(getter, types.FunctionType) else None


def cached_names(cls: type) -> list[str]:
    """Its cached properties. They follow from an instance's fields, so they are no part of it."""
    return [name for name, member in _members(cls).items() if type(member) is functools.cached_property]


def uncached_copy(x: Any) -> Any:
    """A shallow copy whose fields can be replaced."""
    twin = copy.copy(x)
    for name in cached_names(type(x)):
        getattr(twin, "__dict__", {}).pop(name, None)
    return twin


def other_names(x: Any) -> list[str]:
    """The attributes of a dataclass that are not fields."""
    if (fields := declared_fields(x)) is None:
        return []
    return [name for name in getattr(x, "__dict__", ()) if name not in fields and _is_stored(type(x), name)]


def _is_stored(cls: type, name: str) -> bool:
    """Whether an instance's entry is a part of it, and neither cached nor hidden."""
    for base in cls.__mro__[:-1]:
        if name in vars(base):
            return type(member := vars(base)[name]) is not functools.cached_property and not _hides(member)
    return True


def other_attributes(x: Any) -> dict[str, bool]:
    """Each of those, with whether it shares floats with the fields."""
    if not (names := other_names(x)):
        return {}
    fields = survey(tuple(getattr(x, name, None) for name in declared_fields(x) or ()))
    fields.reached[id(x)] = x
    return {name: _share_floats(survey(vars(x)[name]), fields) for name in names}


def sharing_floats(cls: type, name: str) -> tuple[str, str]:
    """The problem with using such an attribute under a derivative, and its remedy."""
    problem = (
        f"`{name}` refers to the floats of a `{cls.__name__}` but is not a field, so it would lose their derivatives"
    )
    return problem, "make it a property or a method"


def _share_floats(ours: Survey, theirs: Survey) -> bool:
    common = [leaf for key in ours.reached.keys() & theirs.reached.keys() for leaf in leaves(ours.reached[key])]
    arrays = ([x for x in each.arrays if isinstance(x, np.ndarray)] for each in (ours, theirs))
    common += [a for a, b in itertools.product(*arrays) if np.may_share_memory(a, b)]
    return any(isinstance(x, float | FloatBox) or getattr(getattr(x, "dtype", None), "kind", 0) == "f" for x in common)


def tuple_class(cls: Any) -> Any:
    """The class that `tuple.__new__` is to make. For one written in C, as `sys.float_info` is, it is a named tuple."""
    return _named_twin(cls) if hasattr(cls, "n_sequence_fields") else cls


@functools.cache
def _named_twin(cls: Any) -> Any:
    names = getattr(cls, "__match_args__", ())
    return collections.namedtuple(cls.__name__, [*names, *["_"] * (cls.n_sequence_fields - len(names))], rename=True)


def _is_plain_class(cls: type) -> bool:
    """Whether it is the user's, and its attributes are all that there is to an instance."""
    return cls is types.SimpleNamespace or (
        not any("__new__" in vars(base) for base in cls.__mro__[:-1]) and not is_library(cls.__module__)
    )


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES or is_in_standard_library(module)


def is_in_standard_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in sys.stdlib_module_names and (file is None or file.startswith(os.path.dirname(os.__file__)))


def declares_float(cls: type, name: str) -> bool:
    """Whether a field is annotated `float`, so that an int in it is meant as one."""
    annotations = (getattr(base, "__annotations__", {}) for base in cls.__mro__)
    declared = next((own[name] for own in annotations if name in own), None)
    return getattr(declared, "__forward_arg__", declared) in (float, "float")


def is_frozen(x: object) -> bool:
    """Whether it is an instance of a frozen dataclass."""
    return bool(getattr(getattr(type(x), "__dataclass_params__", None), "frozen", False))


def is_closure(x: object) -> bool:
    return isinstance(x, types.FunctionType) and x.__closure__ is not None


def is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True


def new_record(cls: type, fields: Mapping[str, Any]) -> Any:
    """An instance with these attributes, made without running any code of its class."""
    record: Any = cls() if cls is types.SimpleNamespace else object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def with_cells(function: Any, cells: tuple[types.CellType, ...]) -> types.FunctionType:
    twin = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def tree_map(
    transform: Callable[[Any], Any],
    tree: Any,
    *,
    separate: bool = False,
    declared: bool = False,
    whole: Container[int] = (),
    others: bool = False,
) -> Any:
    """A structure like `tree`, with `transform` applied to its leaves.

    What was shared in it is shared again, unless it is to be `separate`. If `declared`, an int in a field that is
    annotated `float` is taken as a float. The objects whose identities are in `whole` count as leaves. If `others`,
    it also goes into the attributes of a dataclass that are not fields.
    """
    if type(tree) in _COMMON_LEAVES:
        return transform(tree)
    return _Mapper(transform, separate, declared, whole, others).visit(tree)


class Survey(NamedTuple):
    arrays: list[Any]  # each once
    repeats: bool  # whether an array, a list or another object is reached in two ways
    reached: dict[int, Any]  # all of those, by identity


def survey(tree: Any, whole: Container[int] = ()) -> Survey:
    """Of all that it holds, fields or not."""
    seen: dict[int, Any] = {}
    arrays, repeats, pending = [], False, [tree]
    while pending:
        x = pending.pop()
        if type(x) in (float, int) or id(x) in whole or (held := _held_by(x)) is None:
            continue
        if id(x) in seen:
            repeats = True
            continue
        if not isinstance(x, tuple):
            seen[id(x)] = x
        if not held and is_array(x):
            arrays.append(x)
        pending += held
    return Survey(arrays, repeats, seen)


def _held_by(x: Any) -> Iterable[Any] | None:
    """The parts that `_Mapper` would visit. None for a leaf that is no array."""
    if is_array(x):
        return ()
    if isinstance(x, tuple | list | dict):
        return x.values() if isinstance(x, dict) else x
    if isinstance(x, types.MethodType | functools.partial):
        return (x.__self__,) if isinstance(x, types.MethodType) else (x.func, x.args, x.keywords)
    if is_closure(x):
        return [cell.cell_contents for cell in x.__closure__ if is_filled(cell)]
    if isinstance(x, Leaf) or (names := field_names(x)) is None:
        return None
    entries = getattr(x, "__dict__", {})
    return [entries, *(getattr(x, name, None) for name in names if name not in entries)]


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    tree_map(note, tree)
    return found


def make_zero(x: Any) -> Any:
    """A shadow of `x`: its structure and its aliasing, with every float and every array zero."""
    return tree_map(_zero, x, declared=True)


def _zero(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf, subok=False)
    if is_array(leaf):
        return importlib.import_module("cupy").zeros_like(as_array(leaf))
    return type(leaf)(0) if isinstance(leaf, np.floating) else 0.0 if isinstance(leaf, float) else leaf


class _Mapper:
    def __init__(
        self,
        transform: Callable[[Any], Any],
        separate: bool = False,
        declared: bool = False,
        whole: Container[int] = (),
        others: bool = False,
    ) -> None:
        self.transform, self.separate, self.declared, self.whole = transform, separate, declared, whole
        self.others = others
        self.made: dict[int, Any] = {}

    def visit(self, x: Any) -> Any:
        if id(x) in self.made:
            return self.made[id(x)]
        if type(x) is float or id(x) in self.whole:
            return self.transform(x)
        if isinstance(x, tuple):
            names = getattr(x, "_fields", None)
            items = [self.item(x, *pair) for pair in zip(names, x, strict=False)] if names else map(self.visit, x)
            return tuple.__new__(tuple_class(type(x)), items)
        if isinstance(x, types.MethodType):
            return types.MethodType(x.__func__, self.visit(x.__self__))
        if isinstance(x, functools.partial):
            return functools.partial(self.visit(x.func) or x.func, *self.visit(x.args), **self.visit(x.keywords))
        if is_closure(x):
            return self.closure(x)
        if isinstance(x, list | dict):
            new = self.made[id(x)] = copy.copy(x)
            for key in x if isinstance(x, dict) else range(len(x)):
                new[key] = self.visit(x[key])
        elif not isinstance(x, Leaf | np.ndarray) and (names := field_names(x)) is not None:
            new = self.made[id(x)] = uncached_copy(x)
            if self.others and not self.separate and hasattr(x, "__dict__"):
                self.share_entries(x, new)
            for name in (name for name in names if hasattr(x, name)):
                object.__setattr__(new, name, self.item(x, name, getattr(x, name)))
            for name, value in getattr(x, "__dict__", {}).items() if self.others else ():
                if name not in names and name in vars(new):
                    vars(new)[name] = self.visit(value)
        elif is_array(x):
            new = self.made[id(x)] = self.transform(x)
        else:
            return self.transform(x)
        return self.made.pop(id(x)) if self.separate else new

    def item(self, owner: Any, name: str, value: Any) -> Any:
        return self.visit(
            float(value) if self.declared and type(value) is int and declares_float(type(owner), name) else value
        )

    def share_entries(self, x: Any, new: Any) -> None:
        """The structure may also hold the object's `vars`."""
        if id(vars(x)) not in self.made:
            self.made[id(vars(x))] = vars(new)
        elif type(x) is not types.SimpleNamespace:
            object.__setattr__(new, "__dict__", self.made[id(vars(x))])

    def closure(self, function: Any) -> Any:
        fresh = [cell for cell in function.__closure__ if id(cell) not in self.made]
        self.made.update((id(cell), types.CellType()) for cell in fresh)
        new = self.made[id(function)] = with_cells(function, tuple(self.made[id(c)] for c in function.__closure__))
        for cell in fresh:
            if is_filled(cell):
                self.made[id(cell)].cell_contents = self.visit(cell.cell_contents)
        return new
