"""Makes arrays on the GPU fit for compiled code, by the rules for those on the CPU."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from enzpy.compiler.job.description import Interface, Parameter
from enzpy.runtime.arrays import Fitted, checked_shadow, require_writable
from enzpy.runtime.gpu.device import Loaded, as_array, cupy, hand_back
from enzpy.runtime.packing import Packing
from enzpy.structures import is_array

_LARGEST_KEPT = 2**16  # bytes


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


class _Unreadable(np.ndarray[Any, Any]):
    """A debugger or a test's report shows the arguments in a traceback, and must not read these."""

    def __repr__(self) -> str:
        return f"<array on the GPU, of {self.dtype} and shape {self.shape}>"

    __str__ = __repr__


def outline(x: Any, array: Any) -> np.ndarray[Any, Any]:
    """`array` is `x` as one of CuPy's."""
    return np.asarray(_Outline(array, x is not array and bool(x.__cuda_array_interface__["data"][1]))).view(_Unreadable)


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
    """`arrays` has the arrays, by position. The rules are applied to their outlines, which go in `values`."""

    def __init__(self, interface: Interface, found: Sequence[Any], may_overlap: bool, loaded: Loaded) -> None:
        self.loaded, self.values = loaded, [found[parameter.step] for parameter in interface.parameters]
        self.arrays = {k: self.values[k] for k, p in enumerate(interface.parameters) if p.ndim is not None}
        self.interface, self.found, self.originals = interface, found, {}
        if not self._are_plain():
            super().__init__(interface, found, may_overlap)

    def _are_plain(self) -> bool:
        """A quick test for the usual case: CuPy's own contiguous arrays, none of which overlap."""
        ndarray, device, stretches = cupy().ndarray, cupy().cuda.get_device_id(), []
        for k, x in self.arrays.items():
            primal = self.interface.parameters[k].shadow_of
            if type(x) is not ndarray or not x.flags.c_contiguous or x.data.device_id != device:
                return False
            if primal is not None and not (
                x.shape == self.values[primal].shape and x.dtype == self.values[primal].dtype
            ):
                return False
            stretches.append((x.data.ptr, x.nbytes, x.itemsize))
        stretches.sort()
        apart = all(start + size <= following for (start, size, _), (following, _, _) in itertools.pairwise(stretches))
        return apart and not any(start % unit for start, _, unit in stretches)

    def _uploaded(self, k: int, table: np.ndarray[Any, Any]) -> Any:
        """A constant that the function captured. The copy of a small one serves for as long as it is unchanged."""
        if table.nbytes > _LARGEST_KEPT:
            return cupy().asarray(table)
        contents = table.shape, table.tobytes(), cupy().cuda.get_current_stream().ptr
        kept = self.loaded.constants.get(k)
        if kept is None or kept[0] != contents:
            self.loaded.constants[k] = kept = contents, cupy().asarray(table)
        return kept[1]

    def write_back(self) -> None:
        for k, original in self.originals.items():
            if self.interface.parameters[k].written:
                original[...] = self.arrays[k]
        hand_back(self.found[self.interface.parameters[k].step] for k in self.arrays)

    def by_step(self) -> dict[int, Any]:
        return {self.interface.parameters[k].step: array for k, array in self.arrays.items()}

    def _plain(self, k: int, parameter: Parameter) -> np.ndarray[Any, Any]:
        x = self.values[k]
        if parameter.shadow_of is not None:
            label = self.interface.labels[parameter.step]
            array = device_shadow(x, self.values[parameter.shadow_of], label, parameter.written)
        elif is_on_device(x):
            array = as_array(x)
        else:
            x = array = self._uploaded(k, np.asarray(x, parameter.dtype, order="C"))
        copied = x is not array and array.data.ptr != x.__cuda_array_interface__["data"][0]
        if array.size and (copied or array.device.id != cupy().cuda.get_device_id()):
            raise ValueError(f"{self._label(k)} is not on the current GPU; choose its own with `cupy.cuda.Device`")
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
