"""Compiled functions inside PyTorch programs."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable
from typing import Any

try:
    import torch
except ImportError as error:
    raise ImportError("enzpy.torch needs PyTorch, which the extra `torch` of enzpy installs") from error

from enzpy.bridge.operations import Operation, filled
from enzpy.bridge.wrappers import Wrapper
from enzpy.compiler.job.forms import CALLERS_LOG
from enzpy.pickling import Reduced, as_call
from enzpy.torch import eager, graphs
from enzpy.torch.tensors import is_tensor, locate

__all__ = ["function"]

_LAYERS: weakref.WeakValueDictionary[str, _Layer] = weakref.WeakValueDictionary()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def function(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` as a differentiable function of tensors. It sees them as NumPy arrays, and never changes them."""
    if not callable(f):
        raise TypeError(f"enzpy.torch.function takes a function, not a `{type(f).__name__}`")
    return _Layer(f)


class _Layer(Wrapper):
    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f)
        # A graph is reused for any closure of the same code, and an int may be left open, but a string is checked.
        self._key = uuid.uuid4().hex
        _LAYERS[self._key] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() and _fits_in_graph((*args, *kwargs.values())) and _can_be_operator(self._key):
            return _inside_graph(self._key, *args, **kwargs)
        return _outside_graph(self, args, kwargs)

    def _wrapping(self) -> Reduced:
        return as_call(function, self.py_func)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _can_be_operator(key: str) -> bool:
    """The operator has only a reverse derivative: PyTorch would take its tangent to be zero.

    It is asked only when a graph is made, since a module may wrap its method before it has its parameters.
    """
    return (
        not eager.is_transformed() and not Operation.extract(_LAYERS[key].py_func, (), {}, is_tensor)[0].form.captures
    )


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _inside_graph(key: str, /, *args: Any, **kwargs: Any) -> Any:
    if key not in _LAYERS:
        raise graphs.unknown_function()
    return _in_graph(_LAYERS[key].py_func, args, kwargs)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_graph(layer: _Layer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return filled(
        *eager.apply(*Operation.extract(layer.py_func, args, kwargs, is_tensor, log=CALLERS_LOG, locate=locate))
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _in_graph(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    operation, tensors = Operation.extract(
        f, graphs.concrete(args), graphs.concrete(kwargs), is_tensor, log=CALLERS_LOG, locate=locate
    )
    if all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors):  # the graph is being run as it is
        return filled(*eager.apply(operation, tensors))
    return graphs.apply(operation, tensors)


def _fits_in_graph(args: tuple[Any, ...]) -> bool:
    return any(isinstance(x, torch.Tensor) for x in args) and _is_plain(args)


def _is_plain(x: Any) -> bool:
    if type(x) in (tuple, list):
        return all([_is_plain(item) for item in x])  # noqa: C419 (older releases cannot trace a generator here)
    return x is None or isinstance(x, (torch.Tensor, int, float, str))
