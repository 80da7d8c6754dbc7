"""The functions that the compiler knows by name. `enzpy.library` fills these tables."""

from __future__ import annotations

import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from enzpy.compiler.frontend.values.objects import Maybe, Object
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.errors import CompileError

F = TypeVar("F", bound=Callable[..., Any])


class Intrinsic:
    """A function that runs while compiling: it takes the tracer and the arguments' stand-ins, and emits IR."""

    def __init__(self, handler: Callable[..., Object], lenient: bool = False) -> None:
        self.handler = handler
        self.lenient = lenient  # whether it can take an argument that may be None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"`{self.handler.__name__}` exists only in compiled code")

    def run(self, t: Tracer, name: str, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
        try:
            _signature(self.handler).bind(t, *args, **kwargs)
        except TypeError as error:
            raise misuse(name, self, kwargs, str(error)) from None
        return self.handler(t, *args, **kwargs)


_signatures: WeakKeyDictionary[Callable[..., Object], inspect.Signature] = WeakKeyDictionary()


def _signature(handler: Callable[..., Object]) -> inspect.Signature:
    # Held weakly, since a handler may be a closure over the user's arrays.
    return _signatures.get(handler) or _signatures.setdefault(handler, inspect.signature(handler))


def _parameters(implementation: Intrinsic | Callable[..., Any]) -> list[inspect.Parameter]:
    if isinstance(implementation, Intrinsic):
        return list(_signature(implementation.handler).parameters.values())[1:]
    return list(_signature(implementation).parameters.values())


def usage(implementation: Intrinsic | Callable[..., Any], bound: bool = False) -> str:
    """The parameters that it supports. A method that is `bound` has its first."""
    plain = [parameter.replace(annotation=parameter.empty) for parameter in _parameters(implementation)[bound:]]
    return str(inspect.Signature(plain))[1:-1].replace("<class '", "").replace("'>", "")


def misuse(
    name: str, implementation: Intrinsic | Callable[..., Any], kwargs: Mapping[str, Object], problem: str
) -> CompileError:
    """The error for arguments that do not fit a function's parameters."""
    remedy = f"enzpy has `{name}({usage(implementation)})`"
    parameters = _parameters(implementation)
    keywords = [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    unknown_keywords = [key for key in kwargs if key not in keywords]
    if not unknown_keywords or any(p.kind is p.VAR_KEYWORD for p in parameters):
        return CompileError(f"cannot compile this call of `{name}`: {problem}", remedy=remedy)
    if nearest := difflib.get_close_matches(unknown_keywords[0], keywords, n=1):
        remedy = f"the nearest that is supported is `{nearest[0]}`; {remedy}"
    return CompileError(f"the keyword `{unknown_keywords[0]}` of `{name}` is not supported", remedy=remedy)


def check_call(name: str, function: Callable[..., Any], args: Sequence[Object], kwargs: Mapping[str, Object]) -> None:
    """Hold the arguments to an overload's parameters."""
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise misuse(name, function, kwargs, str(error)) from None


# Methods are under names such as "ndarray.sum", and take their object first. So are attributes.
FUNCTIONS: dict[str, Intrinsic | Callable[..., Any]] = {}
ATTRIBUTES: dict[str, Callable[[Tracer, Object], Object]] = {}
RESULT_ORDERS: dict[str, Callable[[Tracer, Object, Mapping[str, Object]], Object]] = {}


def in_order(t: Tracer, name: str, result: Object, args: Sequence[Object], kwargs: Mapping[str, Object]) -> Object:
    """What the named function returned, with its arrays in the order that NumPy gives them."""
    if name not in RESULT_ORDERS or not isinstance(result, View | tuple):
        return result
    given = inspect.Signature(_parameters(FUNCTIONS[name])).bind(*args, **kwargs)
    given.apply_defaults()
    values = {key: x.value if isinstance(x, Maybe) else x for key, x in given.arguments.items()}
    return RESULT_ORDERS[name](t, result, values)


def intrinsic(*names: str, lenient: bool = False) -> Callable[[F], F]:
    """Say what the named functions mean, by a handler that emits IR."""

    def register(handler: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, Intrinsic(handler, lenient)))
        return handler

    return register


def overload(*names: str) -> Callable[[F], F]:
    """Say what the named functions mean, by a function in the Python that enzpy compiles."""

    def register(function: F) -> F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def primitive(handler: Callable[..., Object]) -> Any:
    """An intrinsic with no public name, for overloads to call."""
    return Intrinsic(handler)


def attribute(*names: str) -> Callable[[F], F]:
    def register(getter: F) -> F:
        ATTRIBUTES.update(dict.fromkeys(names, getter))
        return getter

    return register


_ADVICE = {
    "numba.cuda": "write it with what `enzpy.cuda` has",
    "numpy.random": "draw the numbers outside, and pass them in as an array",
    "numpy.fft": "complex numbers are not supported; for a short signal, multiply by matrices of sines and cosines",
}


def unknown(name: str) -> CompileError:
    owner, _, short = name.rpartition(".")
    siblings = [known.rpartition(".")[2] for known in (*FUNCTIONS, *ATTRIBUTES) if known.rpartition(".")[0] == owner]
    shown = name.removeprefix("builtins.")
    remedy = f"write it out in plain Python, or wrap it as `enzpy.rules.external({short}, returns=...)`"
    remedy = _ADVICE.get(owner, remedy)
    if nearest := difflib.get_close_matches(short, siblings, n=1, cutoff=0.5):
        remedy = f"the nearest that is supported is `{shown.removesuffix(short)}{nearest[0]}`; or {remedy}"
    return CompileError(f"`{shown}` is not supported", remedy=remedy)
