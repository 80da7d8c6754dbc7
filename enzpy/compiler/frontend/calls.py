"""Calls. A function written in Python is inlined, unless it is recursive."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from enzpy.compiler.frontend import registry
from enzpy.compiler.frontend.attributes import find_method
from enzpy.compiler.frontend.binding import bind
from enzpy.compiler.frontend.classes import instantiate
from enzpy.compiler.frontend.control import for_each_option, require
from enzpy.compiler.frontend.custom import call_external, call_with_rules
from enzpy.compiler.frontend.describe import describe
from enzpy.compiler.frontend.recursion import activate
from enzpy.compiler.frontend.registry import Intrinsic
from enzpy.compiler.frontend.statements import Executor
from enzpy.compiler.frontend.text import Raised
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import Either, Foreign, Function, Known, Maybe, Namespace, Object, Partial
from enzpy.errors import CompileError


def call(t: Tracer, function: Object, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    function = require(t, function)
    if isinstance(function, Partial):
        return call(t, function.function, (*function.args, *args), {**dict(function.keywords), **kwargs})
    if isinstance(function, Either):
        return for_each_option(t, function, lambda option: call(t, option, args, kwargs))
    # A library function that another one calls has no object, and is not the user's to give rules.
    has_rules = isinstance(function, Function | Foreign) or (
        isinstance(function, Known) and _is_users_call(t, function)
    )
    rules = t.importer.rules(function) if has_rules and any(t.modes) else None
    if rules is None:
        return _call_body(t, function, args, kwargs)
    if isinstance(function, Function):
        a = function.tree()[0].args
        if not (a.vararg or a.kwarg or a.kwonlyargs):
            args, kwargs = tuple(bind(t, function, args, kwargs).values()), {}
    return call_with_rules(
        t, describe(function).strip("`"), rules, args, kwargs, lambda *a: _call_body(t, function, a, kwargs)
    )


def _is_users_call(t: Tracer, function: Known) -> bool:
    in_library = t.b.span is not None and t.b.span.anchor is None
    return function.object is not None and not in_library and not function.name.startswith(("builtins.", "enzpy."))


def _call_body(t: Tracer, function: Object, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    if isinstance(function, Function):
        arguments = bind(t, function, args, kwargs)
        return activate(t, function, arguments, lambda values: Executor(t, function, values).run())
    if isinstance(function, Intrinsic):
        return function.run(t, function.handler.__name__, args, kwargs)
    if isinstance(function, Foreign):
        return call_external(t, function, args, kwargs)
    if isinstance(function, Known | Namespace) and _is_exception(function.object):
        if kwargs:
            raise CompileError("an exception cannot be given keywords in compiled code")
        return Raised(function, tuple(args))
    if isinstance(function, Known):
        return _call_library(t, function.name, args, kwargs)
    if isinstance(function, Namespace) and isinstance(function.object, type):
        return instantiate(t, function, args, kwargs)
    if (method := find_method(t, function, "__call__")) is not None:
        return call(t, method, args, kwargs)
    raise CompileError(f"cannot call {describe(function)}")


def _is_exception(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, BaseException)


def _call_library(t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    implementation = registry.FUNCTIONS.get(name)
    if implementation is None:
        raise registry.unknown(name)
    if not isinstance(implementation, Intrinsic):
        registry.check_call(name.removeprefix("builtins."), implementation, args, kwargs)
        return _call_body(t, t.importer.own(implementation), args, kwargs)

    def usable(x: Object) -> Object:
        return x if implementation.lenient and isinstance(x, Maybe) else require(t, x)

    shown = name.removeprefix("builtins.")
    return implementation.run(t, shown, [usable(x) for x in args], {key: usable(x) for key, x in kwargs.items()})
