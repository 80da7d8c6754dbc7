"""Python's built-in functions."""

from __future__ import annotations

import ast
import keyword
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial

import numpy as np

from enzpy.compiler.frontend.boundary.text import call_python, formatted
from enzpy.compiler.frontend.flow.control import branch, for_each_option, require, switch, when
from enzpy.compiler.frontend.python import operators
from enzpy.compiler.frontend.python.attributes import (
    class_of,
    find_method,
    get_attribute,
    lookup,
    or_else,
    set_attribute,
    unless_missing,
)
from enzpy.compiler.frontend.python.iteration import Items, Stream, collect, for_each, items_of, iterator
from enzpy.compiler.frontend.values import arithmetic
from enzpy.compiler.frontend.values.cases import Tagged
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.importer import GLOBAL
from enzpy.compiler.frontend.values.numbers import as_bool, as_index, boolean, integer, value_of
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Cell,
    Container,
    DictView,
    Either,
    Foreign,
    Function,
    Host,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Range,
    Record,
    Scalar,
    Text,
    is_number,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Failure
from enzpy.compiler.ir.nodes import FOREVER, ZERO, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.errors import CompileError
from enzpy.structures import tuple_class


@intrinsic("builtins.len")
def length(t: Tracer, x: Object, /) -> Object:
    if (method := find_method(t, x, "__len__")) is not None:
        return t.call(method)
    if isinstance(x, Stream) or is_number(x) or (isinstance(x, View) and not x.ndim):
        raise CompileError(f"{describe(x)} has no length")
    return integer(t.b.max(items_of(t, x).count, 0))


@intrinsic("builtins.range")
def make_range(t: Tracer, first: Object, stop: Object = UNBOUND, step: Object = 1, /) -> Range:
    bounds = [as_index(t, x, "a range's bound") for x in ((0, first, step) if stop is UNBOUND else (first, stop, step))]
    t.b.check(t.b.ne(bounds[2], 0), Failure("ValueError", "range() arg 3 must not be zero"))
    return Range(*map(integer, bounds))


@intrinsic("builtins.slice", lenient=True)
def make_slice(t: Tracer, *bounds: Object) -> slice:
    return slice(*bounds)


def _is_generator(x: Object) -> bool:
    return isinstance(x, Stream) and x.run is not None


@intrinsic("builtins.iter")
def iterate(t: Tracer, iterable: Object, /) -> Object:
    iterable = iterator(t, iterable)
    return iterable if isinstance(iterable, Stream) else Stream(t, items_of(t, iterable))


@intrinsic("builtins.enumerate")
def enumerated(t: Tracer, iterable: Object, start: Object = 0) -> Stream:
    iterable = iterator(t, iterable)
    if _is_generator(iterable):
        count = t.cell(start)

        def numbered(consume: Callable[[Object], object], item: Object) -> None:
            position = count.value
            t.assign(count, arithmetic.binary(t, "add", position, 1))
            consume((position, item))

        return Stream(t, run=lambda consume, until: for_each(t, iterable, partial(numbered, consume), until))
    items = items_of(t, iterable)
    return Stream(t, replace(items, get=lambda k: (arithmetic.binary(t, "add", integer(k), start), items.get(k))))


@intrinsic("builtins.zip")
def zipped(t: Tracer, *iterables: Object, strict: Object = False) -> Stream:
    iterables = tuple(iterator(t, iterable) for iterable in iterables)
    if any(map(_is_generator, iterables)):
        return _zipped_with_generator(t, iterables, strict)
    b, sources = t.b, [items_of(t, iterable) for iterable in iterables]
    count = sources[0].count if sources else ZERO
    for source in sources[1:]:
        equal = b.eq(b.max(source.count, 0), b.max(count, 0))
        b.check(
            b.or_(b.not_(operators.truth(t, strict)), equal), Failure("ValueError", "zip() arguments differ in length")
        )
        count = b.min(count, source.count)
    unrolled = min((source.unrolled for source in sources if source.unrolled is not None), default=None)
    rolls = all(source.rolls or source.unrolled is None for source in sources)
    return Stream(t, Items(count, lambda k: tuple(source.get(k) for source in sources), unrolled, rolls=rolls))


def _zipped_with_generator(t: Tracer, iterables: Sequence[Object], strict: Object) -> Stream:
    """The generator sets the pace, since it may be endless, or change the item that it last gave."""
    b, own = t.b, next(k for k, x in enumerate(iterables) if _is_generator(x))
    others = (*iterables[:own], *iterables[own + 1 :])
    if strict is not False or any(map(_is_generator, others)):
        raise CompileError("`zip` takes only one generator, and then is not strict", remedy="wrap it in `list(...)`")

    def run(consume: Callable[[Object], object], until: Cell | None) -> None:
        rest = items_of(t, zipped(t, *others)) if others else Items(FOREVER, lambda _: ())
        position, ended = t.cell(0), t.cell(False)

        def give(item: Object, index: Value) -> None:
            unrolled = [partial(rest.get, const(INT, k)) for k in range(rest.unrolled or 0)]
            row = switch(t, index, unrolled) if unrolled else rest.get(index)
            consume((*row[:own], item, *row[own:]))

        def is_wanted() -> Value:
            """When it comes first, it is asked for one item more than the others have."""
            return b.lt(b.sub(as_index(t, position.value), int(own == 0)), b.max(rest.count, 0))

        def visit(item: Object) -> None:
            index = as_index(t, position.value)
            t.assign(position, arithmetic.binary(t, "add", position.value, 1))
            when(t, b.lt(index, rest.count), partial(give, item, index))
            t.assign(ended, boolean(b.or_(b.not_(is_wanted()), as_bool(t, until.value if until else False))))

        when(t, is_wanted(), lambda: for_each(t, iterables[own], visit, ended))

    return Stream(t, run=run)


@intrinsic("builtins.reversed")
def backwards(t: Tracer, sequence: Object, /) -> Object:
    if (method := find_method(t, sequence, "__reversed__")) is not None:
        return t.call(method)
    if isinstance(sequence, Stream):
        raise CompileError("an iterator cannot be reversed", remedy="reverse what it runs over")
    items = items_of(t, sequence)
    return Stream(t, replace(items, get=lambda k: items.get(t.b.sub(t.b.sub(items.count, 1), k)), attrs=PLAIN_LOOP))


@intrinsic("builtins.map")
def mapped(t: Tracer, function: Object, *iterables: Object) -> Stream:
    rows = zipped(t, *iterables)
    if rows.run:
        return Stream(t, run=lambda use, until: for_each(t, rows, lambda row: use(t.call(function, *row)), until))
    items = items_of(t, rows)
    return Stream(t, replace(items, get=lambda k: t.call(function, *items.get(k))))


@intrinsic("builtins.abs", "operator.abs")
def absolute(t: Tracer, x: Object, /) -> Object:
    if (method := find_method(t, x, "__abs__")) is not None:
        return t.call(method)
    return arithmetic.UNARY["absolute"](t, x) if is_number(x) else t.call(Known("numpy.absolute"), x)


@intrinsic("builtins.divmod")
def quotient_and_remainder(t: Tracer, x: Object, y: Object, /) -> Object:
    return operators.binary(t, ast.FloorDiv, x, y), operators.binary(t, ast.Mod, x, y)


def _register_operator(op: type[ast.AST], *names: str) -> None:
    intrinsic(*names)(lambda t, x, y, /: operators.binary(t, op, x, y))


for _op, (_, _special, _) in operators.BINARY.items():
    _register_operator(_op, f"operator.{_special}" + "_" * keyword.iskeyword(_special))
_register_operator(ast.Pow, "builtins.pow")
intrinsic("operator.neg")(lambda t, x, /: operators.unary(t, ast.USub, x))


@overload("operator.itemgetter")
def item_getter(item: Object, /, *items: Object) -> Object:
    return lambda x: (x[item], *[x[key] for key in items]) if len(items) else x[item]


@intrinsic("builtins.list")
def to_list(t: Tracer, iterable: Object = (), /) -> Object:
    return collect(t, iterable)


@intrinsic("builtins.tuple")
def to_tuple(t: Tracer, iterable: Object = (), /) -> Object:
    return require(t, collect(t, iterable).cell.value)


def _python_type(x: Object) -> type:
    if isinstance(x, Scalar):
        return type(x.dtype.type(0).item()) if x.weak else x.dtype.type
    if isinstance(x, View):
        return x.sequence or np.ndarray
    if isinstance(x, Labelled):
        return sys.modules["pandas"].Series  # type: ignore[no-any-return]
    if isinstance(x, Record | Container):
        return x.cls.object if isinstance(x, Record) else x.cls
    if isinstance(x, Known | Namespace | Foreign):
        return type(x.object)
    if isinstance(x, DictView):
        return type(getattr({}, x.method)())
    if isinstance(x, Partial):
        return type(x.origin.object) if x.origin else types.MethodType
    return {Range: range, Text: str, Series: tuple, Function: types.FunctionType, Stream: types.GeneratorType}.get(
        type(x), type(x)
    )


@intrinsic("builtins.isinstance", lenient=True)
def is_instance(t: Tracer, x: Object, classes: Object, /) -> Object:
    if isinstance(x, Maybe) and x.absent is None:
        return branch(t, x.present, lambda: is_instance(t, x.value, classes), lambda: is_instance(t, None, classes))
    x = require(t, x)
    if isinstance(x, Either):
        return for_each_option(t, x, lambda option: is_instance(t, option, classes))
    if isinstance(x, Tagged):
        return _for_each_case(t, x, lambda case: is_instance(t, case, classes))
    if isinstance(classes, tuple):
        return any(is_instance(t, x, cls) for cls in classes)
    if not isinstance(classes, Known | Namespace) or not isinstance(classes.object, type):
        raise CompileError(f"`isinstance` needs a class or a tuple of them, but this is {describe(classes)}")
    if issubclass(classes.object, Enum) and issubclass(classes.object, (int, float, str)):
        raise CompileError(
            f"`isinstance` cannot tell the members of `{classes.object.__name__}` from their values",
            remedy="compare with `==`, or use a plain `Enum`",
        )
    if isinstance(classes, Namespace) and _is_forgotten(x, classes.object):
        raise CompileError(
            f"`isinstance` cannot tell a `{classes.object.__name__}` from its value", remedy="test it outside"
        )
    if isinstance(x, View) and t.inputs.is_on_device(x):
        return classes.object is object or classes == Known("cupy.ndarray")
    t.hints.need_arrays_for(x)
    if issubclass(int, classes.object) != issubclass(float, classes.object):
        _refuse_if_it_may_be_an_int(t, x)
    if issubclass(np.float64, classes.object) != issubclass(float, classes.object):
        _tell_floats_apart(t, x)
    if isinstance(classes, Namespace) and (cls := class_of(t, x)):
        t.importer.load(Host(cls.object, cls.step), "attr", "__mro__", GLOBAL)  # which classes they are
    return issubclass(_python_type(x), classes.object)


def _for_each_case(t: Tracer, x: Tagged, use: Callable[[Object], Object], first: int = 0) -> Object:
    _keep_all_types(t)
    case = x.cases[first]
    own = partial(use, value_of(t, x, case))
    return own() if case is x.cases[-1] else branch(t, case.when, own, lambda: _for_each_case(t, x, use, first + 1))


def _tell_floats_apart(t: Tracer, x: Object) -> None:
    """A Python float that met a float64 has been taken for one."""
    if isinstance(x, Scalar) and x.dtype == np.float64 and not x.weak:
        _keep_all_types(t)


def _keep_all_types(t: Tracer) -> None:
    if not t.hints.asks_types:
        t.hints.asks_types = True
        raise Retrace


def _is_forgotten(x: Object, cls: type) -> bool:
    """Whether the value may have been an instance of a class that is taken as a plain float or a named tuple."""
    return (issubclass(cls, float) and _python_type(x) is float) or (type(x) is tuple_class(cls) is not cls)


def _refuse_if_it_may_be_an_int(t: Tracer, x: Object) -> None:
    """The ints among the floats of a long list are read as floats, and which they were is forgotten."""
    if not (isinstance(x, Scalar) and x.weak and x.dtype.kind == "f") or t.inputs.position_of(x.ir) is not None:
        return
    for step, label in zip(t.importer.steps, t.importer.labels, strict=True):
        if step.kind[0] == "numbers" and step.kind[-1]:
            raise CompileError(
                f"cannot tell whether this is an int or a float: it may come from `{label}`, which mixes the two",
                remedy="make all its items floats, or keep the ints in a list of their own",
            )


@intrinsic("builtins.type")
def type_of_value(t: Tracer, x: Object, /) -> Object:
    if isinstance(x, Tagged):
        return _for_each_case(t, x, partial(type_of_value, t))
    if isinstance(x, View) and t.inputs.is_on_device(x):
        raise CompileError("the class of an array on the GPU is not known", remedy="use `isinstance(x, cupy.ndarray)`")
    t.hints.need_arrays_for(x)
    _refuse_if_it_may_be_an_int(t, x)
    _tell_floats_apart(t, x)
    return x.cls if isinstance(x, Record) else t.importer.classes.get(type(x)) or t.importer.own(_python_type(x))


@intrinsic("builtins.callable")
def is_callable(t: Tracer, x: Object, /) -> bool:
    if isinstance(x, Known | Namespace):
        return callable(x.object)
    return isinstance(x, Function | Partial | Foreign) or find_method(t, x, "__call__") is not None


def _name(name: Object) -> str:
    if not isinstance(name, str):
        raise CompileError("an attribute's name must be known when compiling")
    return name


@intrinsic("builtins.getattr", lenient=True)
def attribute_of(t: Tracer, x: Object, name: Object, default: Object = UNBOUND, /) -> Object:
    if default is UNBOUND:
        return get_attribute(t, x, _name(name))
    if isinstance(x := require(t, x), Either):
        return for_each_option(t, x, lambda option: attribute_of(t, option, name, default))
    if class_of(t, x) and not isinstance(x, Enum):
        found = unless_missing(t, lambda: lookup(t, x, _name(name)))
        return require(t, or_else(t, found, lambda: default), name)
    return branch(t, as_bool(t, has_attribute(t, x, name)), lambda: get_attribute(t, x, _name(name)), lambda: default)


@intrinsic("builtins.hasattr")
def has_attribute(t: Tracer, x: Object, name: Object, /) -> Object:
    if isinstance(x, Either):
        return for_each_option(t, x, lambda option: has_attribute(t, option, name))
    if isinstance(x, View) and name == "__cuda_array_interface__":
        return t.inputs.is_on_device(x)
    python = tuple if isinstance(x, tuple) else _python_type(x)  # a subclass's members are the user's code
    built_in = not isinstance(x, Record) and any(_name(name) in vars(cls) for cls in python.__mro__)
    if built_in or is_number(x):
        return built_in
    found = unless_missing(t, lambda: lookup(t, x, _name(name)))
    return boolean(found.present) if isinstance(found, Maybe) and found.absent is UNBOUND else found is not UNBOUND


intrinsic("builtins.setattr", lenient=True)(lambda t, x, name, value, /: set_attribute(t, x, _name(name), value))
intrinsic("builtins.str", lenient=True)(lambda t, x="", /: formatted(t, x, "!s"))
intrinsic("functools.partial", lenient=True)(
    lambda t, function, /, *args, **kw: Partial(function, args, tuple(kw.items()))
)


@intrinsic("builtins.print", lenient=True)
def show(t: Tracer, *values: Object, sep: Object = " ", end: Object = "\n", flush: Object = False) -> None:
    call_python(t, "print", (values, sep, end, flush))
