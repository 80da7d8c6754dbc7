"""Tensors as the arrays that compiled code takes, and back again, in the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch

from enzpy.bridge.places import Location
from enzpy.runtime.gpu.device import cupy
from enzpy.runtime.packing import Footprint
from enzpy.signatures import ArrayType

_NAMES = ("float64", "float32", "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_DTYPES = {getattr(torch, name): np.dtype(name) for name in _NAMES}


def is_tensor(x: Any) -> bool:
    return isinstance(x, torch.Tensor)


def array_type(tensor: Any) -> ArrayType:
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"enzpy cannot take a tensor of {tensor.dtype}; pass float64, float32, integers or bools")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError("enzpy cannot take a sparse or nested tensor; pass a dense one")
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"enzpy runs on the CPU and on CUDA, but a tensor is on `{tensor.device}`")
    return ArrayType(_DTYPES[tensor.dtype], tensor.ndim, "C" if tensor.is_contiguous() else "A", tensor.device.type)


def locate(tensor: Any) -> Location | None:
    """A tensor that is being traced has no address, but it knows which other it is a view of."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return None
    is_real = type(tensor) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(tensor)
    is_real = is_real and not torch._is_functional_tensor(tensor)

    def footprint() -> Footprint:
        size = tensor.element_size()
        address = tensor.data_ptr() if is_real else (1 + int(tensor.storage_offset())) * size
        return Footprint(address, tuple(map(int, tensor.shape)), tuple(int(s) * size for s in tensor.stride()), size)

    return Location(
        tensor.device if is_real else id(tensor if tensor._base is None else tensor._base), tensor.dtype, footprint
    )


def as_array(tensor: Any) -> Any:
    if tensor.is_cpu and tensor.dtype in _DTYPES and tensor.layout == torch.strided and not tensor.is_nested:
        return tensor.numpy(force=True)
    array_type(tensor)  # refuses all but CUDA
    return cupy().from_dlpack(tensor.detach())  # DLPack also makes each library's stream wait for the other's


def on_device_of(tensors: Sequence[Any]) -> AbstractContextManager[Any]:
    """CuPy allocates on its own current device, which is not PyTorch's."""
    if (index := next((x.device.index for x in tensors if x.is_cuda), None)) is None:
        return nullcontext()
    return cupy().cuda.Device(index)  # type: ignore[no-any-return]


def as_tensor(array: Any) -> Any:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)
