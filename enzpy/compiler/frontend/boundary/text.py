"""Strings that are put together at run time, for exceptions and `print`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from enzpy.compiler.frontend.boundary.export import Exporter
from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.logs import logs_around
from enzpy.compiler.frontend.values.objects import Compound, Known, Maybe, Namespace, Object, Scalar, Text
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Failure
from enzpy.compiler.ir.logs import LOGGED
from enzpy.errors import CompileError


@dataclass(frozen=True)
class Raised(Compound):
    """An exception that has been made, and may be raised."""

    cls: Known | Namespace
    args: tuple[Object, ...]


def formatted(t: Tracer, value: Object, conversion: str = "", spec: str = "") -> str | Text:
    field = f"{{{conversion}:{spec}}}"
    if isinstance(value, Text) and not conversion and not spec:
        return value
    if value is None or isinstance(value, str | int | float):
        try:
            return field.format(value)
        except (TypeError, ValueError) as error:
            raise CompileError(f"bad format: {error}") from None
    return Text(field, (value if isinstance(value, Maybe) else require(t, value),))


def throw(t: Tracer, exception: Object) -> NoReturn:
    if isinstance(exception, Known | Namespace):
        exception = t.call(exception)
    if not isinstance(exception, Raised):
        raise CompileError(f"only an exception can be raised, but this is {describe(exception)}")
    cls, args = exception.cls, exception.args
    name = cls.name.removeprefix("builtins.") if isinstance(cls, Known) else cls.step
    assert name is not None
    if not args:
        t.fail(Failure(name, None, explicit=True))
    (message, *others) = args
    if isinstance(message, str):
        message = Text(message.replace("{", "{{").replace("}", "}}"), ())
    if not others and isinstance(message, Text) and all(map(_is_plain_number, message.details)):
        t.fail(Failure(name, message.template, explicit=True), *(detail.ir for detail in message.details))
    # Anything richer is put together in Python.
    call_python(t, "raise", args, name)
    t.fail(Failure(name, None, explicit=True))


def _is_plain_number(x: Object) -> bool:
    return isinstance(x, Scalar) and x.dtype.name in ("float64", "int64", "bool")


def call_python(t: Tracer, purpose: str, value: Object, *details: object) -> None:
    """Hand a copy of a value to the runtime, which does with it what `purpose` says."""
    exporter = Exporter(t, lending=True)
    recipe = exporter.recipe(value)
    if purpose in LOGGED:
        exporter.values += (logs := logs_around(t))
        details = (*details, len(logs))
    attrs = Callback.passive(purpose, recipe, *details)
    t.b.add_stmt(ops.CALLBACK, exporter.values, attrs=attrs)
