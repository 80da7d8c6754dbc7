"""What Python's objects are while a function is being compiled.

Constants, tuples and slices are themselves. A `Compound` is an immutable bundle of other values, and an `Entity` has
an identity and keeps its values in cells.
"""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from enzpy.compiler.ir import types as ir_types
from enzpy.compiler.ir.nodes import Value
from enzpy.compiler.source import Source
from enzpy.errors import CompileError

Object = Any
DType = np.dtype[Any]
FLOAT64, FLOAT32, INT64, UINT64, BOOL8 = map(np.dtype, ("float64", "float32", "int64", "uint64", "bool"))

_STORAGE = {
    "float64": ir_types.F64,
    "float32": ir_types.F32,
    "bool": ir_types.BOOL,
    "int64": ir_types.INT,
    "int32": ir_types.I32,
    "int16": ir_types.I16,
    "int8": ir_types.I8,
    "uint64": ir_types.INT,
    "uint32": ir_types.U32,
    "uint16": ir_types.U16,
    "uint8": ir_types.U8,
}
_STORAGE_BY_DTYPE = {np.dtype(name): type_ for name, type_ in _STORAGE.items()}


def storage(dtype: DType) -> ir_types.Type:
    if dtype not in _STORAGE_BY_DTYPE:
        raise CompileError(f"{dtype} is not supported", remedy="use float64, float32, an integer type or bool")
    return _STORAGE_BY_DTYPE[dtype]


class Absent:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Absent("nothing")  # a variable that has not been assigned
DEAD = Absent("an unused value")  # what a variable holds on a path that will never read it


@dataclass(frozen=True, slots=True)
class Scalar:
    ir: Value
    dtype: DType
    weak: bool = False  # a Python number, whose type gives way to that of a NumPy number beside it


@dataclass(frozen=True)
class Maybe:
    """A value that, at run time, may instead be None or unassigned."""

    present: Value
    value: Object
    absent: Object


@dataclass(frozen=True)
class Either:
    """One of several constants or functions, chosen at run time."""

    which: Value
    options: tuple[Object, ...]


@dataclass(frozen=True)
class Unusable:
    """Something that is an error only if it is used."""

    problem: str
    remedy: str | None = None
    error: type[Exception] = CompileError

    def refuse(self) -> Exception:
        if self.error is CompileError:
            return CompileError(self.problem, remedy=self.remedy)
        return self.error(f"{self.problem}; {self.remedy}")


class Host(NamedTuple):
    """A live Python object, and the step of the manifest that reaches it. enzpy's own objects have none."""

    object: Any
    step: int | None


@dataclass(frozen=True)
class Known:
    """A function, class or module of a library that enzpy knows by name."""

    name: str
    object: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Namespace:
    """A module or a class of the user's."""

    object: Any
    step: int | None = field(compare=False)


@dataclass(frozen=True)
class Foreign:
    """An `external` function."""

    object: Any
    step: int | None = field(compare=False)


@dataclass(frozen=True)
class Compound:
    def parts(self) -> tuple[Object, ...]:
        return tuple(getattr(self, part.name) for part in dataclasses.fields(self))


@dataclass(frozen=True)
class Range(Compound):
    start: Object
    stop: Object
    step: Object
    attrs: tuple[tuple[str, Any], ...] = ()  # for the loop that runs over it


@dataclass(frozen=True)
class Partial(Compound):
    """A bound method, or any callable with its first arguments given."""

    function: Object
    args: tuple[Object, ...]
    keywords: tuple[tuple[str, Object], ...] = ()


@dataclass(frozen=True)
class Annotated(Compound):
    activity: str
    value: Object
    shadows: tuple[Object, ...] = ()


@dataclass(frozen=True)
class Text(Compound):
    """A string with values in it that are known only at run time."""

    template: str
    details: tuple[Object, ...]


@dataclass(frozen=True)
class Entries(Compound):
    """The contents of a dict."""

    keys: tuple[Object, ...]
    values: tuple[Object, ...]


class Cell:
    """A variable, an attribute, or the contents of a container. Only `Tracer.assign` changes one."""

    __slots__ = ("born", "name", "sealed", "value")

    def __init__(self, value: Object, born: int, name: str | None = None) -> None:
        self.value, self.born, self.name = value, born, name
        self.sealed = False  # its owner has been merged with another object, so a change might be missed


class Entity:
    """Something with an identity. `born` is when it was made, by the tracer's clock: -1 for what Python passed in."""

    born: int
    step: int | None = None

    def cells(self) -> Mapping[Any, Cell]:
        raise NotImplementedError

    def form(self) -> object:
        """Equal for two entities whose cells correspond."""
        raise NotImplementedError

    def with_cells(self, cells: Mapping[Any, Cell], born: int) -> Entity:
        raise NotImplementedError


class Container(Entity):
    """A list, whose one cell holds a tuple, or a dict, whose one cell holds `Entries`."""

    def __init__(self, cls: type, cell: Cell, born: int) -> None:
        self.cls, self.cell, self.born = cls, cell, born

    def cells(self) -> Mapping[Any, Cell]:
        return {None: self.cell}

    def form(self) -> object:
        return self.cls

    def with_cells(self, cells: Mapping[Any, Cell], born: int) -> Container:
        return Container(self.cls, cells[None], born)


class Record(Entity):
    """A `Ref`, a dataclass or any other instance. The attributes of one from Python are read when first used."""

    def __init__(
        self,
        cls: Known | Namespace,
        attributes: dict[str, Cell],
        born: int,
        fields: Sequence[str] | None = None,
        fetch: Callable[[str], Cell | None] | None = None,
    ) -> None:
        self.cls, self.attributes, self.born, self.fields, self._fetch = cls, attributes, born, fields, fetch
        parameters = getattr(cls.object, "__dataclass_params__", None)
        self.frozen: bool = parameters is not None and parameters.frozen

    def cell(self, name: str) -> Cell | None:
        if name not in self.attributes and self._fetch and (cell := self._fetch(name)):
            self.attributes[name] = cell
        return self.attributes.get(name)

    def cells(self) -> Mapping[Any, Cell]:
        if self.fields is None:
            return self.attributes
        return {name: cell for name in self.fields if (cell := self.cell(name))}

    def form(self) -> object:
        is_whole = self.fields is not None or self._fetch is None
        return (self.cls, tuple(self.cells())) if is_whole else self

    def with_cells(self, cells: Mapping[Any, Cell], born: int) -> Record:
        return Record(self.cls, dict(cells), born, self.fields)


class Function(Entity):
    """A function written in Python, with the cells that it captures."""

    def __init__(
        self,
        tree: Callable[[], tuple[ast.FunctionDef | ast.Lambda, Source]],
        name: str,
        home: Host,
        captured: Callable[[], Mapping[str, Cell]],
        default: Callable[[str], Cell | None] | None,
        born: int,
    ) -> None:
        self.tree, self.name, self.captured, self._default, self.born = tree, name, captured, default, born
        self.home = home  # the live function that it is, or that it is nested in: its globals are this one's

    def cells(self) -> Mapping[Any, Cell]:
        return self.captured()

    def form(self) -> object:
        return self.tree()[0], self.home.step

    def default(self, name: str) -> Cell | None:
        return self._default(name) if self._default else self.captured().get(f"default {name}")

    def with_cells(self, cells: Mapping[Any, Cell], born: int) -> Function:
        twin = Function(self.tree, self.name, self.home, lambda: cells, self._default, born)
        twin.step = self.step
        return twin


def decompose(value: Object) -> tuple[Object, ...] | None:
    """The parts of an immutable bundle, or None if the value is not one."""
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, slice):
        return (value.start, value.stop, value.step)
    return value.parts() if isinstance(value, Compound) else None


def recompose(cls: type, parts: Sequence[Object]) -> Object:
    return tuple.__new__(cls, parts) if issubclass(cls, tuple) else cls(*parts)


def is_number(value: Object) -> bool:
    return isinstance(value, Scalar | int | float)


def is_list(value: Object) -> bool:
    return isinstance(value, Container) and value.cls is list


def is_dict(value: Object) -> bool:
    return isinstance(value, Container) and value.cls is dict
