"""Copies of arrays that take little memory, yet are contiguous in just the ways that the original is.

NumPy's `ravel` and `reshape` give a view or a copy according to the strides, and compiled code must see the same.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray[Any, Any]
_SPARSEST, _SLACK = 4, 4096  # `find_bounds` in `support/python.ll` has the same test


class Packing(NamedTuple):
    """A layout, as a view of a new C-contiguous array."""

    shape: tuple[int, ...]
    window: tuple[slice, ...]
    axes: tuple[int, ...]

    @staticmethod
    def dense(shape: tuple[int, ...]) -> Packing:
        return Packing(shape, (slice(None),) * len(shape), tuple(range(len(shape))))

    @staticmethod
    def like(array: Array) -> Packing:
        """The same order and directions, with the smallest gap wherever the array has a gap or an overlap."""
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        shape, window = list(array.shape), [slice(None)] * array.ndim
        inner, reach = None, array.itemsize
        for axis in (axis for axis in reversed(order) if array.shape[axis] > 1):
            stride, extent, step = array.strides[axis], array.shape[axis], 1
            if abs(stride) != reach and inner is None:
                step = 2
            elif abs(stride) != reach and inner is not None:
                shape[inner] += 1
            shape[axis] *= step
            window[axis] = slice(0, extent * step, step) if stride >= 0 else slice(extent * step - 1, None, -step)
            inner, reach = axis, abs(stride) * extent
        inverse = tuple(map(order.index, range(array.ndim)))
        return Packing(tuple(shape[axis] for axis in order), tuple(window[axis] for axis in order), inverse)

    def copy(self, array: Any, dtype: str, empty: Callable[..., Any] = np.empty) -> Any:
        packed = empty(self.shape, dtype)[(*self.window, ...)].transpose(self.axes)
        packed[...] = array
        return packed


class Copied(NamedTuple):
    """An array that compiled code was given in place of another."""

    copy: Array
    original: Array

    def in_original(self, offset: int) -> int:
        """How many bytes from the original's first element is the one that lies `offset` elements from the copy's."""
        axes = [
            axis for axis in zip(self.copy.strides, self.copy.shape, self.original.strides, strict=True) if axis[1] > 1
        ]
        above_lowest = offset * self.copy.itemsize - sum(min(stride, 0) * (extent - 1) for stride, extent, _ in axes)
        total = 0
        for stride, extent, original_stride in sorted(axes, key=lambda axis: -abs(axis[0])):
            steps, above_lowest = divmod(above_lowest, abs(stride))
            total += original_stride * (steps if stride > 0 else extent - 1 - steps)
        return total


def is_sparse(array: Array) -> bool:
    """Whether most of the memory between its ends belongs to none of its elements."""
    reach = sum(abs(stride) * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True))
    return reach + array.itemsize > _SPARSEST * array.nbytes + _SLACK
