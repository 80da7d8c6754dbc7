"""Copies of arrays that take little memory, yet are contiguous in just the ways that the original is.

NumPy's `ravel` and `reshape` give a view or a copy according to the strides, and compiled code must see the same.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from enzpy.structures import as_array, copied, is_array, survey, tree_map

Array = np.ndarray[Any, Any]
_SPARSEST, _SLACK = 4, 4096  # `find_bounds` in `support/python.ll` has the same test
_MOST_WORK: Any = 1_000_000  # for NumPy's exact test of overlap, which can take exponential time
_ALIGNMENT = 64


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

    def copy(self, array: Any, dtype: Any, empty: Callable[..., Any] = np.empty) -> Any:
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


@dataclass(frozen=True, slots=True)
class Footprint:
    """Where an array lies, in bytes, on whichever device."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(array: Any) -> Footprint:
        array = as_array(array)
        address = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
        return Footprint(address, array.shape, array.strides, array.itemsize)

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape, strict=True)]
        low = self.address + sum(reach for reach in reaches if reach < 0)
        return low, low + (sum(map(abs, reaches)) + self.itemsize) * all(self.shape)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """Lets NumPy reason about the memory, which must never be read."""
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.itemsize}"}
        return {"version": 3, "data": (self.address, True), **layout}


def shares_memory(first: Any, second: Any) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))
    except np.exceptions.TooHardError:
        return True


def overlapping(footprints: Sequence[Footprint]) -> list[list[int]]:
    """The positions of those that share memory, in groups that share none."""
    bounds = [footprint.bounds for footprint in footprints]
    groups, reaching = dict[int, list[int]](), list[int]()
    for k in sorted(range(len(bounds)), key=bounds.__getitem__):
        reaching = [j for j in reaching if bounds[j][1] > bounds[k][0]]
        for j in reaching:
            if k not in groups.get(j, ()) and shares_memory(footprints[j], footprints[k]):
                group = sorted([*groups.get(j, [j]), *groups.get(k, [k])])
                groups.update(dict.fromkeys(group, group))
        reaching.append(k)
    return [group for k, group in sorted(groups.items()) if k == group[0]]


def overlapping_arrays(arrays: Sequence[Any]) -> list[list[int]]:
    """The same, for distinct arrays."""
    if len(arrays) < 2 or all(type(x) is np.ndarray and x.base is None for x in arrays):
        return []
    return overlapping([Footprint.of(x) for x in arrays])


def shares_within(tree: Any, whole: Container[int] = ()) -> bool:
    """Whether a structure holds some object, or some memory, twice."""
    if isinstance(tree, (np.ndarray, float, int)):
        return False
    arrays, repeats, _ = survey(tree, whole)
    return repeats or bool(overlapping_arrays(arrays))


def faithful_copies(objects: Sequence[Any], wide: bool = False) -> dict[int, Any]:
    """A copy of each array or list, by its identity. The copies are laid out, and overlap, as the originals do.

    If `wide`, float32 becomes float64.
    """
    if len(objects) < 2:  # for speed alone
        return {id(x): faithful_copy(x, wide) for x in objects}
    arrays, copies = list({id(x): x for x in objects if is_array(x)}.values()), dict[int, Any]()
    for group in overlapping_arrays(arrays):
        members = [as_array(arrays[k]) for k in group]
        together = _copied_together(members, wide and all(map(_is_single, members)))
        copies.update(zip((id(arrays[k]) for k in group), together, strict=True))
    return copies | {id(x): faithful_copy(x, wide) for x in objects if id(x) not in copies}


def faithful_copy(x: Any, wide: bool = False) -> Any:
    """Of one array or list."""
    if type(x) is np.ndarray and not wide and x.flags.forc:  # for speed alone
        return x.copy("A")
    if not is_array(x) or not (has_gaps(array := as_array(x)) or (wide and _is_single(array))):
        return copied(x)
    dtype = np.float64 if wide and _is_single(array) else array.dtype
    return Packing.like(array).copy(array, dtype, _library_of(array).empty)


def has_gaps(array: Any) -> bool:
    """Whether it is in neither C's order nor Fortran's."""
    return not (array.flags.c_contiguous or array.flags.f_contiguous)


def packed_strides(array: Array) -> list[int]:
    """Those of a faithful copy, in elements."""
    if has_gaps(array):
        shape, window, axes = Packing.like(array)
        array = np.empty(shape, np.uint8)[window].transpose(axes)
    return [stride // array.itemsize for stride in array.strides]


def _is_single(array: Any) -> bool:
    return bool(array.dtype.kind == "f" and array.itemsize == 4)


def with_arrays_copied(tree: Any, whole: Container[int] = (), wide: bool = False) -> Any:
    """A copy of a structure that a function cannot tell from the original. `whole` is as for `tree_map`."""
    copies = faithful_copies(survey(tree, whole).arrays, wide)
    return tree_map(lambda leaf: copies.get(id(leaf), leaf), tree, whole=whole, others=True)


def _library_of(array: Any) -> Any:
    return np if isinstance(array, np.ndarray) else importlib.import_module("cupy")


def _copied_together(arrays: Sequence[Any], wide: bool) -> list[Any]:
    footprints, library = [Footprint.of(x) for x in arrays], _library_of(arrays[0])
    ends = list(itertools.chain.from_iterable(footprint.bounds for footprint in footprints))
    start = min(ends) - min(ends) % _ALIGNMENT
    memory, copies = library.zeros((max(ends) - start) << wide, np.uint8), []
    for array, offset in zip(arrays, ((footprint.address - start) << wide for footprint in footprints), strict=True):
        where = (memory, offset) if library is np else (memory.data + offset,)
        strides = tuple(stride << wide for stride in array.strides)
        copies.append(library.ndarray(array.shape, np.float64 if wide else array.dtype, *where, strides))
        copies[-1][...] = array
    return copies


def is_sparse(array: Array) -> bool:
    """Whether most of the memory between its ends belongs to none of its elements."""
    reach = sum(abs(stride) * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True))
    return reach + array.itemsize > _SPARSEST * array.nbytes + _SLACK
