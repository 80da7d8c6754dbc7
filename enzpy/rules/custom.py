"""The register of users' rules. Compiled code looks here at every call, so a late rule takes effect."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from enzpy.signatures import specimen, typeof

F = TypeVar("F", bound=Callable[..., Any])


class Rules(NamedTuple):
    forward: Callable[..., Any] | None = None
    reverse: Callable[..., Any] | None = None
    split: tuple[Callable[..., Any], Callable[..., Any]] | None = None
    inactive: bool = False


RULES: dict[int, Rules] = {}  # by the identity of the function
_MORTAL: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_IMMORTAL: list[object] = []  # functions that take no weak reference: their identities must never be reused


class External:
    """A function that compiled code calls through Python."""

    def __init__(self, function: Callable[..., Any], returns: Any) -> None:
        self.__wrapped__, self.returns = function, specimen(returns, "`returns`")
        self.signature = repr(typeof(self.returns))
        self.__name__: str = getattr(function, "__name__", type(function).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"external({self.__name__})"


def external(function: Callable[..., Any] | None = None, *, returns: Any) -> Callable[..., Any]:
    """Wrap a function that cannot be compiled. `returns` is the type of its result, or None.

    It must not change what it is given, or what compiled code reads. It is differentiable once it has a rule.
    Without `function` it is a decorator.
    """
    if function is None:
        return functools.partial(external, returns=returns)
    _require_callable(function, "external")
    return External(function, returns)


def forward_rule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(args, y, tangents)`, which returns the tangent of `y`."""
    return _decorator(function, "forward", {})


def reverse_rule(function: Callable[..., Any]) -> Callable[[F], F]:
    """Decorates `rule(args, y, dy)`, which returns a cotangent or None for each argument."""
    return _decorator(function, "reverse", {"split": None})


def split_rule(function: Callable[..., Any], augmented: Callable[..., Any], reverse: Callable[..., Any]) -> None:
    """A reverse rule for a function that changes its arguments.

    `augmented(*args)` does the function's work and returns `(y, saved)`. `reverse(args, shadows, saved, dy)` updates
    the shadows in place, and returns a cotangent for each float argument and None for the others.
    """
    for part in (function, augmented, reverse):
        _require_callable(part, "split_rule")
    set_rules(function, split=(augmented, reverse), reverse=None, inactive=False)


def inactive(function: F) -> F:
    """Declare that nothing the function returns or writes has a derivative."""
    _require_callable(function, "inactive")
    set_rules(function, inactive=True)
    return function


def _decorator(function: Callable[..., Any], mode: str, replaced: dict[str, None]) -> Callable[[F], F]:
    _require_callable(function, f"{mode}_rule")

    def register(rule: F) -> F:
        _require_callable(rule, f"{mode}_rule")
        set_rules(function, **{mode: rule}, **replaced, inactive=False)
        return rule

    return register


def _require_callable(function: object, user: str) -> None:
    if not callable(function):
        raise TypeError(f"{user} takes a function, not {type(function).__name__}")
    if hasattr(function, "__self__") and hasattr(function, "__func__") and user != "external":
        raise TypeError(f"{user} takes the method itself, such as `Model.energy`, not one bound to an object")


def set_rules(function: Callable[..., Any], **changes: Any) -> None:
    function = getattr(function, "py_func", function)  # that is what is compiled for a function of Numba's
    key = id(function)
    if key not in RULES:
        try:
            weakref.finalize(function, RULES.pop, key, None)
            _MORTAL[key] = function
        except TypeError:
            _IMMORTAL.append(function)
    RULES[key] = RULES.get(key, Rules())._replace(**changes)


def functions_with_rules() -> list[Any]:
    return [*_MORTAL.values(), *_IMMORTAL]
