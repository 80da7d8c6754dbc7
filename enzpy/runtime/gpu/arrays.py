"""Makes arrays on the GPU fit for compiled code, by the rules for those on the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from enzpy.compiler.job import Interface, Parameter
from enzpy.runtime.arrays import Fitted, checked_shadow, require_writable
from enzpy.runtime.gpu.device import as_array, cupy
from enzpy.runtime.packing import Packing
from enzpy.structures import is_array


class _Outline:
    """Lets NumPy reason about where an array on the GPU lies. The result must never be read."""

    def __init__(self, array: Any, readonly: bool) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (array.data.ptr or array.itemsize, readonly),
            "typestr": array.dtype.str,
            "shape": array.shape,
            "strides": array.strides,
        }


def outline(x: Any, array: Any) -> np.ndarray[Any, Any]:
    """`array` is `x` as one of CuPy's."""
    return np.asarray(_Outline(array, x is not array and bool(x.__cuda_array_interface__["data"][1])))


def is_on_device(x: Any) -> bool:
    return is_array(x) and not isinstance(x, np.ndarray)


def device_shadow(x: Any, primal: np.ndarray[Any, Any], label: str, written: bool) -> Any:
    """The shadow as one of CuPy's arrays, if it can stand beside the primal, of which the outline is given."""
    if not is_on_device(x):
        raise TypeError(
            f"{label} must be an array on the GPU, as its primal is, but is a `{type(x).__module__}.{type(x).__name__}`"
        )
    checked_shadow(outline(x, array := as_array(x)), primal, label, written)
    return array


class DeviceFitted(Fitted):
    """`values` has outlines of the arrays, and `arrays` has the arrays themselves, by position."""

    def __init__(self, interface: Interface, found: Sequence[Any], may_overlap: bool) -> None:
        self.arrays: dict[int, Any] = {}
        super().__init__(interface, found, may_overlap)

    def write_back(self) -> None:
        for k, original in self.originals.items():
            if self.interface.parameters[k].written:
                original[...] = self.arrays[k]

    def by_step(self) -> dict[int, Any]:
        return {self.interface.parameters[k].step: array for k, array in self.arrays.items()}

    def _plain(self, k: int, parameter: Parameter) -> np.ndarray[Any, Any]:
        x = self.values[k]
        if parameter.shadow_of is not None:
            label = self.interface.labels[parameter.step]
            array = device_shadow(x, self.values[parameter.shadow_of], label, parameter.written)
        elif is_on_device(x):
            array = as_array(x)
        else:  # a constant that the function captured
            x = array = cupy().asarray(np.asarray(x, parameter.dtype, order="C"))
        if array.size and array.device.id != (current := cupy().cuda.get_device_id()):
            raise ValueError(
                f"{self._label(k)} is on GPU {array.device.id}, but the current one is {current}; "
                f"call this inside `with cupy.cuda.Device({array.device.id}):`"
            )
        self.arrays[k], seen = array, outline(x, array)
        if not seen.flags.aligned:
            raise ValueError(f"the elements of {self._label(k)} are not aligned, as the GPU needs them; pass a copy")
        if parameter.written:
            require_writable(seen, self._label(k))
        return seen

    def _copy(self, k: int, packing: Packing) -> None:
        self.originals.setdefault(k, self.arrays[k])
        self.arrays[k] = array = packing.copy(self.arrays[k], self.interface.parameters[k].dtype, cupy().empty)
        self.values[k] = outline(array, array)
