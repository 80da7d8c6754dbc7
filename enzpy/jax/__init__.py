"""Compiled functions inside JAX programs, as XLA custom calls on the CPU."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

try:
    import jax
except ImportError as error:
    raise ImportError("enzpy.jax needs JAX, which the extra `jax` of enzpy installs") from error

from enzpy.bridge.operations import Operation, Prepared, filled
from enzpy.bridge.places import Location
from enzpy.bridge.templates import substitute
from enzpy.bridge.wrappers import Wrapper
from enzpy.jax import calls, primitive
from enzpy.pickling import Reduced, as_call
from enzpy.runtime.packing import Footprint

__all__ = ["function", "jit_call"]


def jit_call(
    f: Callable[..., Any],
    /,
    *args: Any,
    has_side_effect: bool = False,
    backend_config: Mapping[str, Any] | None = None,
    result_shapes: Sequence[Sequence[int]] | None = None,
) -> Any:
    """Call the compiled `f` as an XLA custom call, and return what it returns. Its inputs are never changed.

    `has_side_effect` keeps the call even if its results are not used. `backend_config` reaches `f` as keyword
    arguments. `result_shapes` has the shape of each array and number in the result; it is needed only when a shape
    depends on the contents of an array.
    """
    config = _checked_config(backend_config)
    attributes = {name: attribute for name, x in config.items() if (attribute := calls.attribute_of(x)) is not None}
    operation, operands = _extract(f, args, config)
    prepared = calls.prepare(operation, operands)
    results = calls.result_types(prepared, operands, _checked_shapes(result_shapes))
    binding = calls.Binding(prepared, len(operands), attributes, in_place=True)
    in_order = bool(has_side_effect) or prepared.program.calls_python

    def call(*given: Any) -> list[Any]:
        return calls.custom_call(binding.target, [*given, *binding.captured], results, in_order, attributes)

    given = primitive.on_cpu.bind(*operands)
    return _structured(prepared, primitive.call_once(call, given, bool(has_side_effect)) if in_order else call(*given))


def function(f: Callable[..., Any], *, result_shapes: Sequence[Sequence[int]] | None = None) -> Callable[..., Any]:
    """`f` as a function that JAX can compile, map and differentiate, in either mode and to any order.

    `f` works on copies of the arrays that it is given and of those that it captures, which therefore cannot
    carry state from call to call. `result_shapes` is as for `jit_call`.
    """
    _require_callable(f)
    return _Layer(f, _checked_shapes(result_shapes))


class _Layer(Wrapper):
    def __init__(self, f: Callable[..., Any], shapes: list[tuple[int, ...]] | None) -> None:
        super().__init__(f)
        self._shapes = shapes

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        operation, operands = _extract(self.py_func, args, kwargs)
        prepared = calls.prepare(operation, operands)
        results = calls.result_types(prepared, operands, self._shapes)
        operation = prepared.remembering().with_form(state=prepared.possible_state())
        return _structured(prepared, primitive.apply(operation, operands, results, prepared.program.calls_python))

    def _wrapping(self) -> Reduced:
        return as_call(function, self.py_func, result_shapes=self._shapes)


def _extract(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Operation, list[Any]]:
    _require_callable(f)
    narrow = jax.dtypes.canonicalize_dtype(float) == np.float32
    operation, operands = Operation.extract(f, args, kwargs, _is_array, _is_weak, narrow, locate=_locate)
    return operation, [jax.numpy.asarray(x) for x in operands]


def _is_array(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray)


def _locate(x: Any) -> Location | None:
    """JAX's own arrays are values, and share nothing."""
    return Location(None, x.dtype, lambda: Footprint.of(x)) if isinstance(x, np.ndarray) else None


def _is_weak(x: Any) -> bool:
    return x.ndim == 0 and bool(jax.typeof(x).weak_type)


def _structured(prepared: Prepared, results: Sequence[Any]) -> Any:
    return results[0] if prepared.results() is None else filled(prepared.structure(), results)


def _require_callable(f: Any) -> None:
    if not callable(f):
        raise TypeError(f"enzpy.jax takes a function, not a `{type(f).__name__}`")


def _checked_config(config: Any) -> dict[str, Any]:
    if config is not None and not (isinstance(config, Mapping) and all(type(name) is str for name in config)):
        raise TypeError(f"backend_config must be a dict whose keys are strings, not {config!r}")

    def refuse(x: Any) -> None:
        raise TypeError("backend_config is fixed when JAX compiles, so it cannot hold a traced value; pass that to `f`")

    return substitute(dict(sorted((config or {}).items())), lambda x: isinstance(x, jax.core.Tracer), refuse)  # type: ignore[no-any-return]


def _checked_shapes(shapes: Any) -> list[tuple[int, ...]] | None:
    try:
        return None if shapes is None else [tuple(map(operator.index, shape)) for shape in shapes]
    except TypeError:
        raise TypeError(f"result_shapes must be a list of shapes, such as [(3,), ()], not {shapes!r}") from None
