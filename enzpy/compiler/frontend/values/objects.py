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
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Loop
from enzpy.compiler.ir.nodes import Value
from enzpy.compiler.source import Source
from enzpy.errors import CompileError
from enzpy.structures import cached_names, sharing_floats

Object = Any
DType = np.dtype[Any]
FLOAT64, FLOAT32, INT64, UINT64, BOOL8 = map(np.dtype, ("float64", "float32", "int64", "uint64", "bool"))
FLOAT16 = np.dtype("float16")  # a result of this type is held in a float32, and can only be widened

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
    if dtype == FLOAT16:
        raise CompileError(
            "float16 is not supported, and NumPy gives it for functions such as `np.sqrt` of 8-bit integers and bools",
            remedy="convert to float32 or float64 first, with `astype`",
        )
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
UNCHANGED = Absent("its first value")  # what it holds if a loop that would have changed its type never ran


@dataclass(frozen=True, slots=True)
class Scalar:
    ir: Value
    dtype: DType
    weak: bool = False  # a Python number, whose type gives way to that of a NumPy number beside it


@dataclass(frozen=True, slots=True)
class ZeroDimensional(Scalar):
    """A number that is an array in NumPy, which shows only if it is updated in place or asked for its type."""

    makers: frozenset[object] = frozenset()  # the calls that may have made it
    merged: bool = False  # whether it has come through a branch or a loop


@dataclass(frozen=True)
class Maybe:
    """A value that, at run time, may instead be None or unassigned; or an array that may instead be a number."""

    present: Value
    value: Object
    absent: Object
    in_loop: bool = False  # an array that started a loop as a number, and is taken to have become an array


@dataclass(frozen=True)
class Either:
    """One of several constants, functions or objects, chosen at run time."""

    which: Value
    options: tuple[Object, ...]


@dataclass(frozen=True)
class Unusable:
    """Something that is an error only if it is used."""

    problem: str
    remedy: str | None = None
    error: type[Exception] = CompileError
    step: int | None = None  # of the Python object that it stands for, which can at least be passed along

    def refuse(self) -> Exception:
        if self.error is CompileError:
            return CompileError(self.problem, remedy=self.remedy)
        return self.error(f"{self.problem}; {self.remedy}")


@dataclass(frozen=True)
class Outdated(Unusable):
    """An attribute that follows from fields which have since been given derivatives."""

    attribute: tuple[type, str] = (object, "")  # its class and its name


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
    attrs: Loop = PLAIN_LOOP  # for the loop that runs over it


@dataclass(frozen=True)
class Partial(Compound):
    """A bound method, or any callable with its first arguments given."""

    function: Object
    args: tuple[Object, ...]
    keywords: tuple[tuple[str, Object], ...] = ()
    origin: Namespace | None = None  # the Python object that it came from, which may have rules


@dataclass(frozen=True)
class Annotated(Compound):
    activity: str
    value: Object
    shadows: tuple[Object, ...] = ()


@dataclass(frozen=True)
class Descriptor:
    """A "property", "cached_property", "staticmethod" or "classmethod" of a class."""

    kind: str
    function: Object
    setter: Object = None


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


@dataclass(frozen=True)
class DictView(Compound):
    """What a dict's method "keys", "values" or "items" returns. It shows the dict as it is when it is read."""

    method: str
    source: Container

    def shown(self, entries: Entries) -> tuple[Object, ...]:
        pairs = tuple(zip(entries.keys, entries.values, strict=True))
        return {"keys": entries.keys, "values": entries.values, "items": pairs}[self.method]


class Cell:
    """A variable, an attribute, or the contents of a container. Only `Tracer.assign` changes one."""

    __slots__ = ("born", "may_alias", "name", "sealed", "value")

    def __init__(self, value: Object, born: int, name: str | None = None) -> None:
        self.value, self.born, self.name = value, born, name
        self.sealed = False  # its owner has been copied where a change to either would be missed
        self.may_alias: list[Cell] | None = None  # the cells, itself among them, that may be one place in Python


class RemoteCell(Cell):
    """A cell that holds nothing itself, and is read and written through other cells."""

    __slots__ = ("read", "write")

    def __init__(self, read: Callable[[], Object], write: Callable[[Object], None]) -> None:
        self.read, self.write, self.name, self.sealed, self.may_alias = read, write, None, False, None

    @property
    def value(self) -> Object:
        return self.read()


class Entity:
    """Something with an identity. `born` is when it was made, by the tracer's clock: -1 for what Python passed in."""

    born: int
    step: int | None = None
    choice: Either | None = None  # what it stands for, if it is one of several
    label: Cell | None = None  # which object it is a copy of: see `identities.py`

    def cells(self) -> Mapping[Any, Cell]:
        raise NotImplementedError

    def state(self) -> Mapping[Any, Cell]:
        """All that a copy must have of its own. It may be more than the cells that have derivatives."""
        return self.cells()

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
    """A `Ref`, a dataclass or any other instance.

    One from Python has `fetch`, which reads an attribute when it is first used. If it is a structure, and not some
    library's object, it also has `names`, which lists the attributes that make it up, and `others`, which is as
    `structures.other_attributes`.
    """

    def __init__(
        self,
        cls: Known | Namespace,
        attributes: dict[str, Cell],
        born: int,
        names: Callable[[], Sequence[str]] | None = None,
        fetch: Callable[[str], Cell | None] | None = None,
    ) -> None:
        self.cls, self.attributes, self.born, self.names, self.fetch = cls, attributes, born, names, fetch
        self.fetched: dict[str, Object] = {}  # what each attribute was when it was first read
        self.others: Callable[[], Mapping[str, bool]] = dict
        self.is_structure = fetch is None or names is not None
        parameters = getattr(cls.object, "__dataclass_params__", None)
        self.frozen: bool = parameters is not None and parameters.frozen

    def cell(self, name: str) -> Cell | None:
        if name not in self.attributes and self.fetch and (cell := self.fetch(name)):
            self.attributes[name] = cell
            if self.choice is None:
                self.fetched[name] = cell.value
        return self.attributes.get(name)

    def cells(self) -> Mapping[Any, Cell]:
        """In one order for all instances: the declared fields, and then the others by name."""
        declared = list(getattr(self.cls.object, "__dataclass_fields__", ()))
        names = sorted(self.names() if self.names else self.attributes.keys() - cached_names(self.cls.object))
        names.sort(key=lambda name: declared.index(name) if name in declared else len(declared))
        return {name: cell for name in names if (cell := self.cell(name))}

    def form(self) -> object:
        return (self.cls, tuple(self.cells())) if self.is_structure else self

    def state(self) -> Mapping[Any, Cell]:
        cells = dict(self.cells())
        for name in sorted({*self.others(), *self.attributes}.difference(cached_names(self.cls.object))):
            if cell := self.cell(name):
                cells.setdefault(name, cell)
        return cells

    def detached(self, name: str) -> Unusable | Absent | None:
        """What stands for an attribute that follows from the fields, once those have been replaced."""
        if name in cached_names(self.cls.object):
            return UNBOUND
        cls = self.cls.object
        return Outdated(*sharing_floats(cls, name), attribute=(cls, name)) if self.others().get(name) else None

    def with_cells(self, cells: Mapping[Any, Cell], born: int) -> Record:
        if self.fetch is None:
            return Record(self.cls, dict(cells), born)

        def fetch(name: str) -> Cell | None:
            return Cell(stand_in, born, name) if (stand_in := self.detached(name)) else self.cell(name)

        twin = Record(self.cls, dict(cells), born, lambda: [name for name in self.cells() if name in cells], fetch)
        twin.step, twin.others = self.step, self.others
        return twin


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
