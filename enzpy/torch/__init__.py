"""Compiled functions inside PyTorch programs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

try:
    import torch
except ImportError as error:
    raise ImportError("enzpy.torch needs PyTorch, which the extra `torch` of enzpy installs") from error

from enzpy.bridge.operations import Operation, filled
from enzpy.torch import eager, graphs
from enzpy.torch.tensors import is_tensor

__all__ = ["function"]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a differentiable function of tensors. It sees them as NumPy arrays, and never changes them."""
    if not callable(f):
        raise TypeError(f"enzpy.torch.function takes a function, not a `{type(f).__name__}`")

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def outside_graph(*args: Any, **kwargs: Any) -> Any:
        return filled(*eager.apply(*Operation.extract(f, args, kwargs, is_tensor)))

    inside_graph = torch.compiler.allow_in_graph(lambda *args, **kwargs: _in_graph(f, args, kwargs))

    captures = Operation.extract(f, (), {}, is_tensor)[0].form.captures

    @functools.wraps(f, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() and not captures and _fits_in_graph((*args, *kwargs.values())):
            return inside_graph(*args, **kwargs)
        return outside_graph(*args, **kwargs)

    return wrapper


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _in_graph(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operation, tensors = Operation.extract(f, graphs.concrete(args), graphs.concrete(kwargs), is_tensor)
    if all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors):  # the graph is being run as it is
        return filled(*eager.apply(operation, tensors))
    return graphs.apply(operation, tensors)


def _fits_in_graph(args: tuple[Any, ...]) -> bool:
    return any(isinstance(x, torch.Tensor) for x in args) and _is_plain(args)


def _is_plain(x: Any) -> bool:
    if type(x) in (tuple, list):
        return all([_is_plain(item) for item in x])  # noqa: C419 (older releases cannot trace a generator here)
    return x is None or isinstance(x, (torch.Tensor, int, float, str))
