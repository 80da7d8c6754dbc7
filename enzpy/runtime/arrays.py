"""Makes arrays as users have them fit for compiled code, or says why they cannot be. Nothing is changed here."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from enzpy.compiler.job.classification import describe
from enzpy.compiler.job.description import Interface, Parameter
from enzpy.runtime.packing import Array, Copied, Packing, is_sparse, shares_memory


class OverlapError(ValueError):
    """Two arrays share memory, and one of them is written."""

    def __init__(
        self, message: str, identical: bool, among_primals: bool, to_join: Sequence[tuple[str, str]] = ()
    ) -> None:
        """`to_join` is for `Job.joined`."""
        super().__init__(message)
        self.identical, self.among_primals, self.to_join = identical, among_primals, to_join


class Fitted:
    """The arguments of one native call. Some may be copies, which `write_back` returns to their originals."""

    def __init__(self, interface: Interface, found: Sequence[Any], may_overlap: bool) -> None:
        self.interface, self.found = interface, found
        self.values = [found[parameter.step] for parameter in interface.parameters]
        self.originals: dict[int, Any] = {}  # by position, for those that are copies
        arrays = {k: parameter for k, parameter in enumerate(interface.parameters) if parameter.ndim is not None}
        self._check_series()
        for k, parameter in arrays.items():
            self.values[k] = self._plain(k, parameter)
        overlapping = self._overlapping(arrays, may_overlap) | self._joined(arrays)
        for k, parameter in arrays.items():
            if parameter.shadow_of is None:
                self._lay_out(k, [j for j, other in arrays.items() if other.shadow_of == k], k in overlapping)
        if copied := overlapping & self.originals.keys():
            raise ValueError(
                f"{self._label(min(copied))} is reached twice and is written, so it must be an aligned, native array "
                "whose elements are distinct; pass a copy"
            )

    def write_back(self) -> None:
        for k, original in self.originals.items():
            if self.interface.parameters[k].written:
                assign(original, self.values[k])

    def by_step(self) -> dict[int, Any]:
        """The array that the code was given at each step, of which a result may be a view."""
        copies = {k: Copied(self.values[k], x) for k, x in self.originals.items() if isinstance(x, np.ndarray)}
        return {parameter.step: copies.get(k, self.values[k]) for k, parameter in enumerate(self.interface.parameters)}

    def _label(self, k: int) -> str:
        return f"`{self.interface.labels[self.interface.parameters[k].step]}`"

    def _plain(self, k: int, parameter: Parameter) -> Array:
        x = self.values[k]
        if parameter.shadow_of is not None:
            label = self.interface.labels[parameter.step]
            array = checked_shadow(x, self.values[parameter.shadow_of], label, parameter.written)
        else:
            array = np.asarray(x) if isinstance(x, np.ndarray) else np.array(x, parameter.dtype)
            if parameter.written:
                require_writable(array, self._label(k))
        if not isinstance(x, np.ndarray):
            self.originals[k] = x
        dtype = np.dtype(parameter.dtype)
        return array.view(dtype) if array.dtype == dtype else array

    def _overlapping(self, arrays: dict[int, Parameter], allowed: bool) -> set[int]:
        found: set[int] = set()
        for (j, first), (k, second) in itertools.combinations(arrays.items(), 2):
            shadows = (first.shadow_of is not None) + (second.shadow_of is not None)
            if not (shadows == 1 or first.written or second.written):
                continue
            identical = self.found[first.step] is self.found[second.step]
            if not shares_memory(self.values[j], self.values[k]) and not (identical and j in self.originals):
                continue
            pair = f"{self.interface.labels[first.step]} and {self.interface.labels[second.step]} share memory"
            if first.step == second.step and shadows == 2:
                raise ValueError(f"{self._label(j)} is also another array's shadow; make each with `make_zero`")
            if shadows == 1:
                raise ValueError(f"{pair}; a shadow needs memory of its own, as from `make_zero`")
            if not allowed:
                raise OverlapError(f"{pair}, and one of them is written; pass a copy", identical, not shadows)
            found |= {j, k}
        return found

    def _joined(self, arrays: dict[int, Parameter]) -> set[int]:
        """Those whose copies the code makes overlap as they do."""
        found, to_join, labels = set[int](), [], self.interface.labels
        copied = [(k, parameter) for k, parameter in arrays.items() if parameter.argument >= 0]
        for (j, first), (k, second) in itertools.combinations(copied, 2):
            related = first.family == second.family
            if first.argument != second.argument or not (related or first.copy_written or second.copy_written):
                continue
            is_one_list = j in self.originals and self.found[first.step] is self.found[second.step]
            if not (is_one_list or shares_memory(self.values[j], self.values[k])):
                continue
            if first.dtype != second.dtype:
                raise ValueError(
                    f"{self._label(j)} and {self._label(k)} are the same memory with different dtypes, "
                    "and one of them is written; pass a copy"
                )
            if not related:
                to_join.append((labels[first.step], labels[second.step]))
            elif is_one_list:
                self.values[k] = self.values[j]
            else:
                found |= {j, k}
        if to_join:
            pair = " and ".join(to_join[0])
            raise OverlapError(f"{pair} share memory, and one of them is written; pass a copy", False, False, to_join)
        return found

    def _lay_out(self, k: int, shadows: Sequence[int], overlaps: bool) -> None:
        """Give a primal and its shadows native, aligned memory with the same strides."""
        parameter, primal = self.interface.parameters[k], self.values[k]
        usable = _is_native(primal) and (primal.flags.c_contiguous or not parameter.contiguous)
        if parameter.mirrored and not primal.flags.c_contiguous:
            usable = usable and not overlaps_itself(primal) and (overlaps or not is_sparse(primal))
        unlike = [j for j in shadows if not _is_native(self.values[j]) or _strides(self.values[j]) != _strides(primal)]
        if usable and not unlike:
            return
        packing = Packing.dense(primal.shape) if parameter.contiguous else Packing.like(primal)
        for j in unlike:
            self._copy(j, packing)
        if not usable or _strides(self.values[unlike[0]]) != _strides(primal):
            for j in {k, *shadows}.difference(unlike):
                self._copy(j, packing)

    def _copy(self, k: int, packing: Packing) -> None:
        self.originals.setdefault(k, self.values[k])
        self.values[k] = packing.copy(self.values[k], self.interface.parameters[k].dtype)

    def _check_series(self) -> None:
        """Compiled code takes the Series of one length to have the same labels, and numeric labels to be positions."""
        steps, labels = self.interface.steps, self.interface.labels
        given = [(labels[k], self.found[k]) for k in range(len(steps)) if steps[k].kind[0] == "series"]
        firsts = {len(series): (label, series) for label, series in reversed(given)}
        for label, series in given:
            index, (first_label, first) = series.index, firsts[len(series)]
            if index.dtype.kind in "iuf" and not np.array_equal(index, np.arange(len(index))):
                problem = "has numbers for labels that are not its positions"
            elif series.hasnans:
                problem = "has missing values"
            elif not index.equals(first.index):
                problem = f"has other labels than `{first_label}`, with which pandas would align it"
            else:
                continue
            raise ValueError(f"the Series `{label}` {problem}; pass its `to_numpy()`")


def checked_shadow(shadow: Any, primal: Array, label: str, written: bool) -> Array:
    """The shadow as a plain array, if it can stand beside the primal."""
    kind, wanted = describe(shadow), f"an array of {primal.dtype.name}"
    if kind[0] == "numbers" and (isinstance(shadow, list) or not written):
        shadow = np.array(shadow, primal.dtype)
    elif kind[0] == "refused":
        raise TypeError(f"{label} is {kind[1]}, but must be {wanted}")
    elif not isinstance(shadow, np.ndarray):
        where = " on the GPU, and its primal is not" * (kind[0] == "array")
        raise TypeError(f"{label} must be {wanted}, but is a `{type(shadow).__name__}`{where}")
    array = np.asarray(shadow)
    if array.dtype.name != primal.dtype.name:
        raise TypeError(f"{label} must be {wanted}, but its dtype is {array.dtype}")
    if array.shape != primal.shape:
        raise ValueError(f"{label} must have the shape {primal.shape}, but has {array.shape}")
    if written:
        require_writable(array, label)
    return array


def assign(target: Any, contents: Array) -> None:
    if isinstance(target, list):
        target[:] = contents.tolist()
    else:
        target[...] = contents


def require_writable(array: Array, label: str) -> None:
    if not array.flags.writeable:
        raise ValueError(f"{label} is read-only, but the call may write to it; pass a copy")
    if overlaps_itself(array):
        raise ValueError(f"elements of {label} share memory, but the call may write to it; pass a copy")


def overlaps_itself(array: Array) -> bool:
    axes, reach = sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1), array.itemsize
    for stride, extent in axes if array.size else ():
        if stride < reach:
            offsets = np.sort(sum(np.ix_(*(s * np.arange(n) for s, n in axes))), axis=None)
            return bool(np.any(np.diff(offsets) < array.itemsize))
        reach += stride * (extent - 1)
    return False


def _strides(array: Array) -> list[int]:
    return [stride if extent > 1 else 0 for stride, extent in zip(array.strides, array.shape, strict=True)]


def _is_native(array: Array) -> bool:
    return bool(array.flags.aligned and array.dtype.isnative)
