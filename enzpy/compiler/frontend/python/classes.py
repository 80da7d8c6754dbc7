"""Makes instances of the user's classes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from enzpy.compiler.frontend.boundary.kinds import odd_tuple
from enzpy.compiler.frontend.python.attributes import find_method, set_attribute, store_attribute
from enzpy.compiler.frontend.python.binding import match
from enzpy.compiler.frontend.values.importer import GLOBAL
from enzpy.compiler.frontend.values.objects import Cell, Host, Namespace, Object, Record
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.errors import CompileError


def instantiate(t: Tracer, cls: Namespace, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    python, name = cls.object, cls.object.__name__
    is_named_tuple = issubclass(python, tuple) and hasattr(python, "_fields")
    maker = next(base for base in python.__mro__ if "__new__" in vars(base))
    is_plain = "_fields" in vars(maker) and python.__init__ is object.__init__ if is_named_tuple else maker is object
    if not is_plain or type(python).__call__ is not type.__call__:
        raise CompileError(f"cannot make a `{name}` in compiled code", remedy="make it outside, and pass it in")
    if is_named_tuple:
        if problem := odd_tuple(python):
            raise problem.refuse()

        def default(field: str) -> Cell | None:
            known = field in python._field_defaults
            return (
                Cell(t.importer.load(_table(t, cls, "_field_defaults"), "item", field, GLOBAL), -1) if known else None
            )

        return tuple.__new__(python, match(t, name, python._fields, python._fields, args, kwargs, default).values())
    if inspect.isabstract(python):
        raise CompileError(f"cannot make a `{name}`, which is abstract")
    record = Record(cls, {}, t.clock)
    initialiser = find_method(t, record, "__init__")
    if _is_generated(python, "__init__"):
        _fill_dataclass(t, record, cls, args, kwargs)
    elif initialiser is not None:
        t.call(initialiser, *args, **kwargs)
    else:
        match(t, name, (), (), args, kwargs, lambda _: None)
    return record


def _is_generated(cls: Any, method: str) -> bool:
    """Whether `dataclass` wrote the method."""
    code = getattr(getattr(cls, method), "__code__", None)
    return dataclasses.is_dataclass(cls) and code is not None and code.co_filename.startswith("<string")


def compared_fields(cls: type) -> list[str]:
    """The fields that `==` compares, if it is that of a dataclass."""
    return [field.name for field in dataclasses.fields(cls) if field.compare] if _is_generated(cls, "__eq__") else []


def _table(t: Tracer, cls: Namespace, name: str) -> Host:
    return t.importer.pass_through(Host(cls.object, cls.step), "attr", name)


def _fill_dataclass(
    t: Tracer, record: Record, cls: Namespace, args: Sequence[Object], kwargs: Mapping[str, Object]
) -> None:
    stored = [field.name for field in dataclasses.fields(cls.object)]
    named = list(inspect.signature(cls.object.__init__).parameters.values())[1:]
    fields = cls.object.__dataclass_fields__

    def default(name: str) -> Cell | None:
        field = t.importer.pass_through(_table(t, cls, "__dataclass_fields__"), "item", name)
        if fields[name].default is not dataclasses.MISSING:
            return t.cell(t.importer.load(field, "attr", "default", GLOBAL))
        if fields[name].default_factory is not dataclasses.MISSING:
            return t.cell(t.call(t.importer.load(field, "attr", "default_factory", GLOBAL)))
        return None

    positional = [parameter.name for parameter in named if parameter.kind is not parameter.KEYWORD_ONLY]
    values = match(t, cls.object.__name__, positional, [parameter.name for parameter in named], args, kwargs, default)
    for name in stored:
        if cell := t.cell(values[name]) if name in values else default(name):
            (store_attribute if record.frozen else set_attribute)(t, record, name, cell.value)
    finish = find_method(t, record, "__post_init__")
    if finish is not None and "__post_init__" in cls.object.__init__.__code__.co_names:
        t.call(finish, *(values[name] for name in fields if name in values and name not in stored))  # the `InitVar`s
