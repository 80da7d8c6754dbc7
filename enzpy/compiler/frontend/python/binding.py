"""Matches the arguments of a call to the parameters of a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from enzpy.compiler.frontend.values.objects import Cell, Function, Object
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.errors import CompileError


def bind(t: Tracer, function: Function, args: Sequence[Object], kwargs: Mapping[str, Object]) -> dict[str, Object]:
    a = function.tree()[0].args
    positional = [arg.arg for arg in (*a.posonlyargs, *a.args)]
    named = [arg.arg for arg in (*a.args, *a.kwonlyargs)]
    extra = {key: value for key, value in kwargs.items() if a.kwarg and key not in named}
    given = {key: value for key, value in kwargs.items() if key not in extra}
    own = args[: len(positional)] if a.vararg else args
    bound = match(t, function.name, positional, named, own, given, function.default)
    if a.vararg:
        bound[a.vararg.arg] = tuple(args[len(positional) :])
    if a.kwarg:
        bound[a.kwarg.arg] = t.new_dict(extra)
    return bound


def match(
    t: Tracer,
    name: str,
    positional: Sequence[str],
    named: Sequence[str],
    args: Sequence[Object],
    kwargs: Mapping[str, Object],
    default: Callable[[str], Cell | None],
) -> dict[str, Object]:
    def refuse(problem: str) -> Exception:
        usage = ", ".join(dict.fromkeys([*positional, *named]))
        if not t.activations:  # the caller is Python itself
            return TypeError(f"`{name}({usage})` {problem}")
        return CompileError(f"`{name}` {problem}", remedy=f"call it as `{name}({usage})`")

    if len(args) > len(positional):
        raise refuse(f"takes {len(positional)} positional arguments, but was given {len(args)}")
    bound = dict(zip(positional, args, strict=False))
    for key, value in kwargs.items():
        if key not in named or key in bound:
            raise refuse(f"got two values for `{key}`" if key in bound else f"does not take the keyword `{key}`")
        bound[key] = value
    for key in dict.fromkeys([*positional, *named]):
        if key not in bound:
            if (cell := default(key)) is None:
                raise refuse(f"is missing the argument `{key}`")
            bound[key] = cell.value
    return {key: bound[key] for key in dict.fromkeys([*positional, *named])}
