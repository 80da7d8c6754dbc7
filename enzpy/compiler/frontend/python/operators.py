"""Python's operators, on whatever their operands turn out to be."""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum

import numpy as np

from enzpy.compiler.frontend.flow.control import branch, for_array_and_number, for_each_option, require
from enzpy.compiler.frontend.flow.tables import is_long, look_up
from enzpy.compiler.frontend.python.attributes import find_method, get_attribute
from enzpy.compiler.frontend.python.classes import compared_fields
from enzpy.compiler.frontend.python.iteration import append, fixed_items, for_each
from enzpy.compiler.frontend.values import arithmetic, numba_types
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_bool, as_index, boolean, cases_of, integer
from enzpy.compiler.frontend.values.objects import (
    BOOL8,
    UNBOUND,
    Container,
    DictView,
    Either,
    Entity,
    Entries,
    Known,
    Maybe,
    Namespace,
    Object,
    Range,
    Record,
    Scalar,
    Text,
    ZeroDimensional,
    is_dict,
    is_list,
    is_number,
)
from enzpy.compiler.frontend.values.pandas_series import Labelled
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import FALSE, TRUE, ZERO, Value, const
from enzpy.compiler.ir.types import BOOL
from enzpy.errors import CompileError

# For each operator: NumPy's name, Python's special method, and its symbol.
BINARY: dict[type[ast.AST], tuple[str, str, str]] = {
    ast.Add: ("add", "add", "+"),
    ast.Sub: ("subtract", "sub", "-"),
    ast.Mult: ("multiply", "mul", "*"),
    ast.Div: ("divide", "truediv", "/"),
    ast.FloorDiv: ("floor_divide", "floordiv", "//"),
    ast.Mod: ("remainder", "mod", "%"),
    ast.Pow: ("power", "pow", "**"),
    ast.MatMult: ("matmul", "matmul", "@"),
    ast.BitAnd: ("bitwise_and", "and", "&"),
    ast.BitOr: ("bitwise_or", "or", "|"),
    ast.BitXor: ("bitwise_xor", "xor", "^"),
    ast.LShift: ("left_shift", "lshift", "<<"),
    ast.RShift: ("right_shift", "rshift", ">>"),
    ast.Lt: ("less", "lt", "<"),
    ast.LtE: ("less_equal", "le", "<="),
    ast.Gt: ("greater", "gt", ">"),
    ast.GtE: ("greater_equal", "ge", ">="),
    ast.Eq: ("equal", "eq", "=="),
    ast.NotEq: ("not_equal", "ne", "!="),
}
UNARY: dict[type[ast.AST], tuple[str, str]] = {
    ast.USub: ("negative", "neg"),
    ast.UAdd: ("positive", "pos"),
    ast.Invert: ("invert", "invert"),
}
_REFLECTED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_LONGEST_REPEAT = 64  # a longer list is kept in memory
_NOT_COMPARED = (Record, Container, View, Text, Range, Series)
_NO_IDENTITY = (Scalar, View, Labelled, Entity, DictView, tuple, float, Maybe, Series)
_AMBIGUOUS = Failure("ValueError", "the truth value of an array of {} elements is ambiguous; use a.any() or a.all()")


def is_array(x: Object) -> bool:
    return isinstance(x, View) and x.sequence is None


def binary(t: Tracer, op: type[ast.AST], x: Object, y: Object) -> Object:
    name, _, symbol = BINARY[op]
    if _may_be_a_number(x) and (is_array(y) or is_number(y)):
        return for_array_and_number(t, x, lambda case: binary(t, op, case, y))
    if _may_be_a_number(y) and (is_array(x) or is_number(x)):
        return for_array_and_number(t, y, lambda case: binary(t, op, x, case))
    own_equality = op in (ast.Eq, ast.NotEq) and any(
        isinstance(z, Labelled) or (isinstance(z, Record) and not compared_fields(z.cls.object)) for z in (x, y)
    )
    if own_equality and (overloaded := _by_method(t, op, x, y)) is not NotImplemented:
        return overloaded
    by_numpy = is_array(x) or is_array(y) or _is_numpy_number_and_sequence(x, y)
    if op in (ast.Eq, ast.NotEq) and not by_numpy and not (is_number(x) and is_number(y)):
        same = equal(t, x, y)
        return boolean(same if op is ast.Eq else t.b.not_(same))
    x, y = require(t, x), require(t, y)
    if is_number(x) and is_number(y) and name in arithmetic.BINARY:
        return (numba_types.binary if t.numba else arithmetic.binary)(t, name, x, y)
    if (overloaded := _by_method(t, op, x, y)) is not NotImplemented:
        return overloaded
    if op is ast.BitOr and all(map(_is_class, classes := (*_union(x), *_union(y)))):
        return classes
    if any(is_array(operand) for operand in (x, y)) or (op is not ast.Mult and _is_numpy_number_and_sequence(x, y)):
        return t.call(Known(f"numpy.{name}"), x, y)
    if (joined := _on_sequences(t, op, x, y)) is not None:
        return joined
    raise CompileError(f"`{symbol}` is not supported between {describe(x)} and {describe(y)}")


def _may_be_a_number(x: Object) -> bool:
    return isinstance(x, Maybe) and is_number(x.absent)


def _by_method(t: Tracer, op: type[ast.AST], x: Object, y: Object) -> Object:
    """What the user's classes make of an operator, or NotImplemented."""
    special = BINARY[op][1]
    attempts = [(x, y, special), (y, x, _REFLECTED.get(special, f"r{special}"))]
    if isinstance(x, Record) and isinstance(y, Record) and x.cls.object in y.cls.object.__mro__[1:]:
        ours, theirs = (getattr(z.cls.object, f"__{attempts[1][2]}__", None) for z in (x, y))
        attempts = attempts if ours is theirs and special not in _REFLECTED else attempts[::-1]  # a subclass goes first
    for owner, other, name in attempts:
        method = find_method(t, owner, f"__{name}__")
        if method is not None and (result := t.call(method, other)) is not NotImplemented:
            return result
    return NotImplemented


def _union(x: Object) -> tuple[Object, ...]:
    return x if isinstance(x, tuple) else (x,)


def _is_class(x: Object) -> bool:
    return isinstance(x, Known | Namespace) and isinstance(x.object, type)


def _is_numpy_number_and_sequence(x: Object, y: Object) -> bool:
    return any(isinstance(a, Scalar) and not a.weak and _is_sequence(b) for a, b in ((x, y), (y, x)))


def _is_sequence(x: Object) -> bool:
    return is_list(x) or isinstance(x, tuple | Series) or (isinstance(x, View) and x.sequence is not None)


def _is_any_list(x: Object) -> bool:
    return is_list(x) or (isinstance(x, View) and x.sequence is list)


def _compare_tuples(t: Tracer, op: type[ast.AST], x: tuple[Object, ...], y: tuple[Object, ...]) -> Object:
    """The first items that differ decide."""
    if not x or not y:
        return binary(t, op, len(x), len(y))
    return branch(
        t,
        equal(t, x[0], y[0]),
        lambda: _compare_tuples(t, op, x[1:], y[1:]),
        lambda: boolean(truth(t, binary(t, op, x[0], y[0]))),
    )


def _on_sequences(t: Tracer, op: type[ast.AST], x: Object, y: Object) -> Object:
    if op is ast.Add and isinstance(x, str | Text) and isinstance(y, str | Text):
        return concatenate([x, y])
    if op in _ORDERINGS and isinstance(x, tuple) and isinstance(y, tuple):
        return _compare_tuples(t, op, x, y)
    if op is ast.Mod and isinstance(x, str):
        return t.call(Known("str.__mod__"), x, y)
    result = t.new_list(())

    def extend(items: Object) -> None:
        for_each(t, items, lambda item: append(t, result, item))

    if op is ast.Add and _is_sequence(x) and _is_sequence(y) and _is_any_list(x) == _is_any_list(y):
        extend(x)
        extend(y)
    elif op is ast.Mult and _is_sequence(x) != _is_sequence(y):
        x, times = (x, y) if _is_sequence(x) else (y, x)
        count = integer(as_index(t, times, "the number of repeats"))
        items = x.cell.value if is_list(x) else x
        if isinstance(count, int) and isinstance(items, tuple) and count * len(items) <= _LONGEST_REPEAT:
            t.mutate(result.cell, tuple(items) * count)
        else:
            for_each(t, Range(0, count, 1), lambda _: extend(x))
    elif op is ast.Mult and isinstance(x, str) and isinstance(y, int):
        return x * y
    else:
        return None
    return result if _is_any_list(x) else result.cell.value


def concatenate(pieces: Iterable[str | Text]) -> str | Text:
    texts = [x if isinstance(x, Text) else Text(x.replace("{", "{{").replace("}", "}}"), ()) for x in pieces]
    whole = Text("".join(x.template for x in texts), tuple(detail for x in texts for detail in x.details))
    return whole if whole.details else whole.template.format()


def in_place(t: Tracer, op: type[ast.AST], x: Object, y: Object) -> Object:
    name, special, _ = BINARY[op]
    if _may_be_a_number(x) and is_array(y):
        return for_array_and_number(t, x, lambda case: in_place(t, op, case, y))
    x = require(t, x)
    if isinstance(x, ZeroDimensional) and not x.merged:
        t.hints.need_arrays_for(x)
    if is_array(x) and isinstance(y, Labelled):  # the array changes, and the variable becomes a Series of it
        return replace(y, values=in_place(t, op, x, y.values))
    if is_array(x):
        t.call(Known(f"numpy.{name}"), x, y, out=x)
    elif _is_any_list(x) and (is_array(y) or (op is not ast.Mult and _is_numpy_number_and_sequence(x, y))):
        return binary(t, op, x, y)  # NumPy's reflected operator goes before the list's own
    elif is_list(x) and op is ast.Add:
        t.call(Known("list.extend"), x, y)
    elif is_list(x):
        t.mutate(x.cell, binary(t, op, x, y).cell.value)
    elif _is_any_list(x):
        raise CompileError("a long list from Python cannot change its length", remedy="work on a copy made with `list`")
    elif (method := find_method(t, x, f"__i{special}__")) is not None:
        return t.call(method, y)
    else:
        return binary(t, op, x, y)
    return x


def unary(t: Tracer, op: type[ast.AST], x: Object) -> Object:
    (name, special), x = UNARY[op], require(t, x)
    if is_number(x):
        return numba_types.unary(t, name, x) if t.numba else arithmetic.UNARY[name](t, x)
    if (method := find_method(t, x, f"__{special}__")) is not None:
        return t.call(method)
    if not is_array(x):
        raise CompileError(f"this operator is not supported on {describe(x)}")
    return t.call(Known(f"numpy.{name}"), x)


def truth(t: Tracer, x: Object) -> Value:
    b = t.b
    if isinstance(x, Maybe) and x.absent is None:
        return as_bool(t, branch(t, x.present, lambda: boolean(truth(t, x.value)), lambda: False))
    x = require(t, x)
    if is_number(x):
        return as_bool(t, x)
    if isinstance(x, Either):
        return as_bool(t, for_each_option(t, x, lambda option: boolean(truth(t, option))))
    if is_array(x):
        b.check(b.eq(b.product(x.shape), 1), _AMBIGUOUS, b.product(x.shape))
        return as_bool(t, x.load(b, [ZERO] * x.ndim))
    if (method := find_method(t, x, "__bool__")) is not None:
        return truth(t, t.call(method))
    if isinstance(x, View | Container | DictView | Range | Series) or find_method(t, x, "__len__") is not None:
        return truth(t, t.call(Known("builtins.len"), x))
    if isinstance(x, Record) and any(hasattr(x.cls.object, name) for name in ("__bool__", "__len__")):
        raise CompileError(f"cannot tell whether {describe(x)} is true", remedy="test it outside, and pass a bool")
    return const(BOOL, x)


def _all(t: Tracer, conditions: Iterable[Value]) -> Value:
    total: Value = TRUE
    for condition in conditions:
        total = t.b.and_(total, condition)
    return total


def _equal_views(t: Tracer, x: Object, y: Object) -> Value:
    """The keys or items of dicts compare as sets do."""
    if not (isinstance(x, DictView) and isinstance(y, DictView) and x.method == y.method != "values"):
        raise CompileError(f"cannot compare {describe(x)} with {describe(y)}", remedy="wrap it in `list(...)`")
    first, second = (dict(fixed_items(t, DictView("items", view.source), "`==`")) for view in (x, y))
    if first.keys() != second.keys():
        return FALSE
    return _all(t, (equal(t, first[key], second[key]) for key in first if x.method == "items"))


def equal(t: Tracer, x: Object, y: Object) -> Value:
    if isinstance(x, DictView) or isinstance(y, DictView):
        return _equal_views(t, x, y)
    for one, other in ((x, y), (y, x)):
        if isinstance(one, Maybe) and one.absent is None:
            cases = (lambda case=case: boolean(equal(t, case, other)) for case in (one.value, None))  # noqa: B023
            return as_bool(t, branch(t, one.present, *cases))
        if isinstance(one, Either):
            return as_bool(t, for_each_option(t, one, lambda option: boolean(equal(t, option, other))))  # noqa: B023
    x, y = require(t, x), require(t, y)
    if (is_number(x) and is_number(y)) or is_array(x) or is_array(y):
        return truth(t, binary(t, ast.Eq, x, y))
    if isinstance(x, Record) and isinstance(y, Record) and x.cls == y.cls and (names := compared_fields(x.cls.object)):
        x, y = (tuple(get_attribute(t, z, name) for name in names) for z in (x, y))
    elif (overloaded := _by_method(t, ast.Eq, x, y)) is not NotImplemented:
        return truth(t, overloaded)
    elif any(isinstance(z, Record) and isinstance(z.cls, Namespace) and z.is_structure for z in (x, y)):
        return identical(t, x, y) if isinstance(x, Entity) and isinstance(y, Entity) else FALSE
    if is_list(x) and is_list(y):
        x, y = x.cell.value, y.cell.value
    if isinstance(x, tuple) and isinstance(y, tuple):
        return _all(t, (is_or_equals(t, a, b) for a, b in zip(x, y, strict=True))) if len(x) == len(y) else FALSE
    if x is not None and y is not None and any(isinstance(z, _NOT_COMPARED) for z in (x, y)):
        raise CompileError(
            f"`==` is not supported between {describe(x)} and {describe(y)}", remedy="compare their parts"
        )
    if isinstance(x, np.dtype) or isinstance(y, np.dtype):
        x, y = (z.object if isinstance(z, Known) else z for z in (x, y))
    return FALSE if isinstance(x, Scalar) or isinstance(y, Scalar) else const(BOOL, operator.eq(x, y))


def is_or_equals(t: Tracer, x: Object, y: Object) -> Value:
    """How containers compare their items."""
    return TRUE if x is y and isinstance(x, Entity | View) else equal(t, x, y)


def identical(t: Tracer, x: Object, y: Object) -> Value:
    for one, other in ((x, y), (y, x)):
        if other is None:
            if isinstance(one, Maybe) and one.absent is None:
                return t.b.not_(one.present)
            return const(BOOL, one is None)
        if isinstance(other, bool) and is_number(one):
            is_bool = next((case.when for case in cases_of(one) if case.form.type == (BOOL8, True)), FALSE)
            return t.b.and_(is_bool, t.b.eq(as_bool(t, one), const(BOOL, other)))
    if (found := _identical_by_tables(t, x, y)) is not None:
        return found
    for one, other in ((x, y), (y, x)):
        if isinstance(choice := getattr(one, "choice", one), Either):
            return as_bool(t, for_each_option(t, choice, lambda option: boolean(identical(t, option, other))))  # noqa: B023
    if isinstance(x, Entity) and isinstance(y, Entity) and (x is y or not (_is_copy(x) or _is_copy(y))):
        if x is not y:
            t.hints.single_objects.update(t.parted.get(x, frozenset()).intersection(t.parted.get(y, ())))
        return const(BOOL, x is y)
    if any(isinstance(one, Entity) and isinstance(other, Enum | str) for one, other in ((x, y), (y, x))):
        return FALSE  # since Python 3.13, a dataclass's `__eq__` begins by asking this
    if isinstance(x, np.dtype) != isinstance(y, np.dtype):
        return FALSE
    if any(isinstance(z, _NO_IDENTITY) for z in (x, y)):
        raise CompileError(
            f"`is` is not supported between {describe(x)} and {describe(y)}", remedy="use `==`, or a flag"
        )
    return equal(t, x, y)


def _identical_by_tables(t: Tracer, x: Object, y: Object) -> Value | None:
    """For objects that are chosen among many: whether they have the same number."""
    numbers: dict[Entity, int] = {}
    choices = [getattr(z, "choice", None) or z for z in (x, y)]
    if not any(isinstance(z, Either) and is_long(t, z.options) for z in choices):
        return None
    found = []
    for z in choices:
        options = z.options if isinstance(z, Either) else (z,)
        if not all(isinstance(one, Entity) and one not in t.parted and not _is_copy(one) for one in options):
            return None
        own = [numbers.setdefault(one, len(numbers)) for one in options]
        found.append(look_up(t, z.which, own) if isinstance(z, Either) else own[0])
    return None if any(z is UNBOUND for z in found) else t.b.eq(as_index(t, found[0]), as_index(t, found[1]))


def _is_copy(x: Entity) -> bool:
    return any(cell.may_alias for cell in x.cells().values())


def contains(t: Tracer, collection: Object, x: Object) -> Value:
    collection = require(t, collection)
    if isinstance(collection, Either):
        return as_bool(t, for_each_option(t, collection, lambda option: boolean(contains(t, option, x))))
    if isinstance(x, Either) and is_long(t, x.options):
        return as_bool(t, for_each_option(t, x, lambda option: boolean(contains(t, collection, option))))
    if (method := find_method(t, collection, "__contains__")) is not None:
        return truth(t, t.call(method, x))
    if isinstance(collection, str) and isinstance(x, str):
        return const(BOOL, x in collection)
    items = require(t, collection.cell.value) if is_list(collection) or is_dict(collection) else collection
    items = items.keys if isinstance(items, Entries) else items
    if isinstance(items, tuple):
        return t.b.not_(_all(t, (t.b.not_(is_or_equals(t, x, item)) for item in items)))
    if is_array(collection):
        return truth(t, t.call(Known("numpy.any"), binary(t, ast.Eq, collection, x)))
    found = t.cell(False)
    for_each(t, collection, lambda item: t.assign(found, boolean(equal(t, x, item))), until=found)
    return as_bool(t, found.value)
