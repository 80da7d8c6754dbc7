"""Calls. A function written in Python is inlined, unless it is recursive."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from enzpy.compiler.frontend.boundary.text import Raised
from enzpy.compiler.frontend.derivatives.custom import call_external, call_with_rules
from enzpy.compiler.frontend.flow.control import for_each_option, require
from enzpy.compiler.frontend.flow.recursion import activate, nested
from enzpy.compiler.frontend.python import numba_calls
from enzpy.compiler.frontend.python.attributes import find_method
from enzpy.compiler.frontend.python.binding import bind
from enzpy.compiler.frontend.python.classes import instantiate
from enzpy.compiler.frontend.python.iteration import Stream
from enzpy.compiler.frontend.python.scopes import variables
from enzpy.compiler.frontend.python.statements import Executor
from enzpy.compiler.frontend.values import registry
from enzpy.compiler.frontend.values.cases import Tagged
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.empty_lists import follow_rows
from enzpy.compiler.frontend.values.narrow_arrays import follow_integers
from enzpy.compiler.frontend.values.objects import (
    Cell,
    Either,
    Entity,
    Foreign,
    Function,
    Known,
    Maybe,
    Namespace,
    Object,
    Partial,
    Record,
    is_number,
)
from enzpy.compiler.frontend.values.pandas_series import PREFIX, REMEDY, holds_labelled
from enzpy.compiler.frontend.values.registry import Intrinsic
from enzpy.compiler.frontend.values.tagged import as_one_number, beside_arrays, in_holders_type
from enzpy.compiler.frontend.values.tracer import Dispatcher, Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.job.identities import resolve
from enzpy.errors import CompileError, Span
from enzpy.rules.custom import Rules

_OF_ARRAYS = ("numpy.", "scipy.", "ndarray.")

_DIFFERENTIATING = ("enzpy.stop_gradient", "enzpy.apply_grad", "enzpy.apply_value_and_grad", "enzpy.Active")


def call(t: Tracer, function: Object, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    function = require(t, function)
    if isinstance(function, Either):
        return for_each_option(t, function, lambda option: call(t, option, args, kwargs))
    heeds_rules = any(t.modes) or t.rules_met is not None or t.replays
    choice = function.choice if heeds_rules and isinstance(function, Record) else None
    if choice and any(_rules_of(t, option) for option in choice.options):
        return for_each_option(t, choice, lambda option: call(t, option, args, kwargs))
    rules = _rules_of(t, function) if heeds_rules else None
    if rules is None:
        return _call_body(t, function, args, kwargs)
    args = [as_one_number(t, x) for x in args]
    if t.rules_met is not None:
        t.rules_met.append(rules)
    if isinstance(function, Function):
        a = function.tree()[0].args
        if not (a.vararg or a.kwarg or a.kwonlyargs):
            args, kwargs = tuple(bind(t, function, args, kwargs).values()), {}
    numba = t.numba

    def body(*args: Object) -> Object:
        with t.setting(numba=numba):
            return _call_body(t, function, args, kwargs)

    with t.setting(numba=None):  # the rules are plain Python
        return call_with_rules(t, describe(function).strip("`"), rules, args, kwargs, body)


def _rules_of(t: Tracer, function: Object) -> Rules | None:
    if isinstance(function, Known):
        # A library function that another one calls is not the user's to give rules.
        in_library = t.b.span is not None and t.b.span.anchor is None
        if function.object is None or in_library or function.name.startswith(("builtins.", "enzpy.")):
            return None
    owner = function.origin if isinstance(function, Partial) else function
    return t.importer.rules(owner) if isinstance(owner, Function | Foreign | Known | Namespace | Record) else None


def _call_body(t: Tracer, function: Object, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    if isinstance(function, Partial):
        return call(t, function.function, (*function.args, *args), {**dict(function.keywords), **kwargs})
    if isinstance(function, Function):
        arguments = bind(t, function, args, kwargs)
        if t.numba and function.step is not None and function is not t.numba.function:
            numba_calls.refuse_overloaded(function)
        if variables(function.tree()[0]).is_generator:
            return Stream(t, run=partial(_generate, t, function, arguments, t.b.span, t.numba))
        return activate(t, function, arguments, lambda values: Executor(t, function, values).run())
    if isinstance(function, Intrinsic):
        return function.run(t, function.handler.__name__, args, kwargs)
    if isinstance(function, Foreign):
        if _meets_series(args, kwargs):
            raise CompileError("a pandas Series cannot be passed to an `external` function", remedy=REMEDY)
        return call_external(t, function, args, kwargs)
    if isinstance(function, Known) and function.name.startswith(_OF_ARRAYS) and _meets_series(args, kwargs):
        return call(t, Known(f"{PREFIX}__array_function__"), (function.name, *args), kwargs)
    if isinstance(function, Known | Namespace) and _is_exception(function.object):
        if kwargs:
            raise CompileError("an exception cannot be given keywords in compiled code")
        return Raised(function, tuple(args))
    if isinstance(function, Known):
        known, result = len(t.listed_rows), _call_library(t, function.name, args, kwargs)
        follow_rows(t, function.name, args, known, result)
        follow_integers(t, function.name, args, kwargs, result)
        return registry.in_order(t, function.name, result, args, kwargs)
    if isinstance(function, Namespace) and isinstance(function.object, type):
        return instantiate(t, function, args, kwargs)
    if (method := find_method(t, function, "__call__")) is not None:
        return call(t, method, args, kwargs)
    if isinstance(function, Record) and function.cls == Known("enzpy.Derivative"):
        raise CompileError("a precompiled derivative cannot be called in compiled code", remedy="call `autodiff`")
    remedy = "call the plain function behind it, or wrap it as `enzpy.rules.external(..., returns=...)`"
    raise CompileError(f"cannot call {describe(function)}", remedy=remedy if isinstance(function, Record) else None)


def _meets_series(args: Sequence[Object], kwargs: Mapping[str, Object]) -> bool:
    return holds_labelled((*args, *kwargs.values()))


def _generate(
    t: Tracer,
    function: Function,
    arguments: Mapping[str, Object],
    caller: Span | None,
    numba: Dispatcher | None,
    consume: Callable[[Object], object],
    until: Cell | None,
) -> None:
    with t.setting(numba=numba):
        executor = Executor(t, function, arguments)
    executor.caller = caller
    with nested(t):
        executor.generate(consume, until)


def _is_exception(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseException)


def _call_library(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    if name not in registry.FUNCTIONS:
        raise registry.unknown(name)
    if name.startswith(_DIFFERENTIATING):
        args = [as_one_number(t, x) for x in args]
    if t.numba:
        return numba_calls.call_library(t, name, args, kwargs, partial(_run_library, t, name))
    if name.startswith(("numpy.", "scipy.")) and any(isinstance(x, Tagged) for x in (*args, *kwargs.values())):
        return _call_with_tags(t, name, args, kwargs)
    return _run_library(t, name, args, kwargs)


def _call_with_tags(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    elementwise = isinstance(resolve(name), np.ufunc) or name in ("numpy.clip", "numpy.where", "numpy.round")
    if elementwise and all(map(is_number, args)) and not kwargs:
        return in_holders_type(t, lambda *numbers: _run_library(t, name, numbers, kwargs), args)
    dtypes = [x.dtype for x in args if isinstance(x, View)]
    settled = partial(beside_arrays, t, dtypes=dtypes)
    return _run_library(t, name, [*map(settled, args)], {key: settled(x) for key, x in kwargs.items()})


def _run_library(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    implementation = registry.FUNCTIONS[name]
    if not isinstance(implementation, Intrinsic):
        registry.check_call(name.removeprefix("builtins."), implementation, args, kwargs)
        ruled = {key: _with_its_rules(t, x) for key, x in kwargs.items()}
        return _call_body(t, t.importer.own(implementation), [_with_its_rules(t, x) for x in args], ruled)

    placed: list[tuple[int | str, Object]] = [*enumerate(args), *kwargs.items()]
    for place, x in placed if t.rolling.tables else ():
        if isinstance(x, Either) and not any(isinstance(option, Entity) for option in x.options):
            return for_each_option(t, x, partial(_run_library_with, t, name, args, kwargs, place))

    def usable(x: Object) -> Object:
        return x if implementation.lenient and isinstance(x, Maybe) else require(t, x)

    shown = name.removeprefix("builtins.")
    return implementation.run(t, shown, [usable(x) for x in args], {key: usable(x) for key, x in kwargs.items()})


def _run_library_with(
    t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object], place: int | str, constant: Object
) -> Object:
    """With one of the constants that an argument may be, since an intrinsic reads those when compiling."""
    args = [constant if k == place else x for k, x in enumerate(args)]
    return _run_library(t, name, args, {key: constant if key == place else x for key, x in kwargs.items()})


def _with_its_rules(t: Tracer, x: Object) -> Object:
    """A function that the user hands to the library keeps the user's rules, though it is the library that calls it."""
    if isinstance(x, Known) and callable(x.object) and (any(t.modes) or t.rules_met is not None) and _rules_of(t, x):
        span = t.b.span

        def as_from_the_user(t: Tracer, *args: Object, **kwargs: Object) -> Object:
            outer, t.b.span = t.b.span, span
            result = call(t, x, args, kwargs)
            t.b.span = outer
            return result

        return registry.primitive(as_from_the_user)
    return x
