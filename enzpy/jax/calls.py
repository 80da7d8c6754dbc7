"""One custom call: its operands, its attributes and its results."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from enzpy.bridge.operations import Operation, Prepared
from enzpy.bridge.shapes import Shape, predict_shapes
from enzpy.compiler.job.description import Parameter
from enzpy.errors import CompileError
from enzpy.jax.targets import target_for
from enzpy.jax.writing import Source
from enzpy.runtime.packing import shares_memory
from enzpy.signatures import ArrayType, is_supported

_WRITTEN: dict[int, Any] = {}  # captured arrays whose addresses XLA has. It does not say when it is done with them.


def custom_call(
    target: str,
    operands: Sequence[Any],
    results: Sequence[Any],
    has_side_effect: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> list[Any]:
    """`results` has something with the shape and the dtype of each."""
    operands, manual = vary_alike(operands), {}
    if operands and (axes := jax.typeof(operands[0]).manual_axis_type).varying:
        manual = {"manual_axis_type": axes, "sharding": jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())}
    types = [jax.ShapeDtypeStruct(y.shape, y.dtype, **manual) for y in results]
    call = jax.ffi.ffi_call(target, types, has_side_effect=has_side_effect, vmap_method="sequential")
    return list(call(*operands, **attributes or {}))


def vary_alike(operands: Sequence[Any]) -> list[Any]:
    """Within a `shard_map`, all the operands of a primitive must vary along the same axes of the mesh."""
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    axes = frozenset().union(*varying)
    return [
        jax.lax.pcast(x, tuple(axes - own), to="varying") if axes - own else x
        for x, own in zip(operands, varying, strict=True)
    ]


def prepare(operation: Operation, operands: Sequence[Any]) -> Prepared:
    for x in operands:
        if not isinstance(x.dtype, np.dtype) or not is_supported(x.dtype):
            raise TypeError(f"`{operation}` is given an array of {x.dtype}; pass float64, float32, integers or bools")
        if not isinstance(x, jax.core.Tracer) and (others := {d.platform for d in x.devices()} - {"cpu"}):
            raise not_on_cpu(others.pop())
    return operation.prepare([ArrayType(x.dtype, x.ndim) for x in operands], native_entry=True)


def not_on_cpu(platform: str) -> Exception:
    return NotImplementedError(
        f"enzpy.jax runs only on the CPU, but this computation is for the platform {platform!r}; "
        'put its arrays there with `jax.device_put(x, jax.devices("cpu")[0])`'
    )


def result_types(prepared: Prepared, operands: Sequence[Any], declared: Sequence[Shape] | None) -> tuple[Any, ...]:
    results = prepared.results()
    if results is None:  # XLA needs a result by which to report the error
        return (jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype(float)),)
    shapes = predict_shapes(prepared, [x.shape for x in operands]) if declared is None else declared
    if None in shapes:
        raise CompileError(
            f"JAX must know the shapes that `{prepared.operation}` returns, but they depend on an array's contents",
            remedy="pass sizes as Python integers, or give the shape of each result in `result_shapes=[...]`",
        )
    if [len(shape or ()) for shape in shapes] != (ranks := [ndim for _, _, ndim in results]):
        raise ValueError(f"result_shapes is {shapes}, but the results of `{prepared.operation}` have the ranks {ranks}")
    return tuple(jax.ShapeDtypeStruct(shape, dtype) for shape, (_, dtype, _) in zip(shapes, results, strict=True))


def attribute_of(value: Any) -> Any:
    """The value as the native entry reads it, if it can be an attribute of a custom call."""
    if isinstance(value, np.integer) or (type(value) is int and -(2**63) <= value < 2**63):
        return np.asarray(value).astype(np.int64)[()]
    if type(value) in (bool, float, np.bool_, np.float32, np.float64):
        return np.asarray(value)[()]
    return value if type(value) is str else None


class Binding:
    """Says where the handler finds each parameter. What the function read from Python becomes further operands."""

    def __init__(
        self, prepared: Prepared, operands: int, attributes: Mapping[str, Any] | None = None, in_place: bool = False
    ) -> None:
        """With `in_place`, the captured arrays that the function writes are Python's own and not copies."""
        self._prepared, self._operands, self._in_place = prepared, operands, in_place
        self._attributes = dict(sorted((attributes or {}).items()))  # as XLA orders them
        self._sources: list[Source] = []
        self._words, self._has_addresses = bytearray(), False
        self.captured: list[Any] = []
        self._refuse_overlap()
        for parameter in prepared.program.interface.parameters:
            self._add(parameter)
        if self._words:
            self.captured.append(np.frombuffer(self._words, np.uint32))
        self.target = target_for(prepared, tuple(self._sources), operands + len(self.captured), self._has_addresses)

    def _add(self, parameter: Parameter) -> None:
        operation, step = self._prepared.operation, self._prepared.program.interface.steps[parameter.step]
        x, itemsize = self._prepared.found[parameter.step], np.dtype(parameter.dtype).itemsize
        if (operand := operation.operand_at(step)) is not None:
            self._sources.append(Source("copy" if parameter.written else "data", operand, itemsize=itemsize))
            self._sources += [Source("shape", operand, parameter.ndim)] if parameter.ndim else []
        elif (keyword := operation.keyword_at(step)) in self._attributes:
            index = list(self._attributes).index(keyword)
            self._sources.append(Source("attribute", index, itemsize=self._attributes[keyword].itemsize))
        elif parameter.ndim is None:
            code = {"float64": "d", "float32": "f4x", "bool": "?7x", "uint64": "Q"}.get(parameter.dtype, "q")
            self._add_words(struct.pack(f"={code}", x))
        else:
            self._add_array(parameter, x, self._prepared.program.interface.labels[parameter.step])

    def _add_array(self, parameter: Parameter, x: Any, label: str) -> None:
        if parameter.written and self._in_place:
            if not (isinstance(x, np.ndarray) and x.flags.writeable and x.flags.aligned and x.dtype.isnative):
                raise ValueError(f"the function writes to `{label}`, which must be a writable, aligned NumPy array")
            array = _WRITTEN[id(x)] = x
            self._has_addresses = True
            self._add_words(struct.pack("=Q", array.ctypes.data))
        else:
            # As bytes, which JAX leaves alone even when it has 64-bit types turned off.
            array = np.array(x, parameter.dtype, order="C")
            self._sources.append(
                Source("copy" if parameter.written else "data", self._operands + len(self.captured), 1, 1)
            )
            self.captured.append(array.reshape(-1).view(np.uint8))
        strides = [] if parameter.contiguous else [stride // array.itemsize for stride in array.strides]
        self._add_words(np.array([*array.shape, *strides], np.int64).tobytes())

    def _add_words(self, data: bytes) -> None:
        self._sources.append(Source("words", len(self._words) // 8, len(data) // 8))
        self._words += data

    def _refuse_overlap(self) -> None:
        interface, found = self._prepared.program.interface, self._prepared.found
        arrays = [parameter for parameter in interface.parameters if isinstance(found[parameter.step], np.ndarray)]
        for first, second in itertools.combinations(arrays, 2):
            if (first.written or second.written) and shares_memory(found[first.step], found[second.step]):
                labels = f"{interface.labels[first.step]} and {interface.labels[second.step]}"
                raise ValueError(f"{labels} share memory, and one of them is written; use a copy")
