"""The floats of a structure, on either device, as one float64 vector."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enzpy.rules.custom import RULES
from enzpy.runtime.packing import Footprint, faithful_copies, overlapping_arrays, with_arrays_copied
from enzpy.signatures import holds_floats
from enzpy.structures import as_array, is_array, survey, tree_map
from enzpy.testing.paths import Path, is_immutable, walk

Vector = NDArray[np.float64]


def _to_device(x: Any) -> Any:
    return importlib.import_module("cupy").asarray(x)


def is_single(x: Any) -> bool:
    return holds_floats(x) and not isinstance(x, float) and (as_array(x) if is_array(x) else x).dtype.itemsize < 8


def widened(tree: Any) -> Any:
    """A copy of a structure with float64 for float32."""
    copy = with_arrays_copied(tree, RULES, wide=True)
    return tree_map(lambda leaf: np.float64(leaf) if type(leaf) is np.float32 else leaf, copy)


def has_overlaps(tree: Any) -> bool:
    return bool(overlapping_arrays(survey(tree).arrays))


def _to_host(x: Any) -> Any:
    return as_array(x).get() if is_array(x) and not isinstance(x, np.ndarray) else x


def _addresses(array: Any) -> NDArray[np.intp]:
    """Of its elements, in C's order."""
    steps = np.ix_(*(stride * np.arange(extent) for stride, extent in zip(array.strides, array.shape, strict=True)))
    return np.ravel(Footprint.of(array).address + sum(steps))


class Slot:
    """Where one float or float array lies in the structure and in the vector."""

    def __init__(self, example: Any) -> None:
        self.example = as_array(example) if is_array(example) else example
        self.shape: tuple[int, ...] = getattr(self.example, "shape", ())
        self.span: slice | NDArray[np.intp] = slice(0)  # where arrays overlap, an entry for each element
        self.path: Path = ()
        self.immutable = False

    def make(self, vector: Vector, wide: bool = False) -> Any:
        """A new leaf like the example, with this slot's part of `vector`."""
        values = vector[self.span].reshape(self.shape)
        if not is_array(self.example):
            return np.float64(values) if wide else type(self.example)(values)
        dtype = np.float64 if wide else self.example.dtype
        host = np.array(values, dtype, order="F" if self.example.flags.f_contiguous else "C")
        return host if isinstance(self.example, np.ndarray) else _to_device(host)

    def put(self, vector: Vector, leaf: Any) -> None:
        """The inverse of `make`. None stands for zeros."""
        vector[self.span] = 0.0 if leaf is None else np.ravel(_to_host(leaf))


class Layout:
    """Converts between a vector and structures shaped like `example`."""

    def __init__(self, example: Any) -> None:
        self.example, self._arrays, self._overlaps = example, survey(example).arrays, has_overlaps(example)
        self.slots: list[Slot] = []
        self.size = 0
        self._slot_at: dict[Path, Slot] = {}

        def mark(leaf: Any) -> Any:
            if not holds_floats(leaf):
                return leaf
            self.slots.append(Slot(leaf))
            return self.slots[-1]

        marked = tree_map(mark, example)
        unplaced = set(self.slots)
        for path, leaf, parent in walk(marked):
            if isinstance(leaf, Slot):
                self._slot_at[path] = leaf
                if leaf in unplaced:
                    unplaced.remove(leaf)
                    leaf.path, leaf.immutable = path, is_immutable(parent) and not is_array(leaf.example)
        if unplaced:
            raise TypeError("check_gradients needs floats in tuples, lists, dicts, dataclasses, Refs or closures")
        self._number_elements()

    def _number_elements(self) -> None:
        """An element that several arrays hold is one entry of the vector."""
        arrays = [slot for slot in self.slots if is_array(slot.example)]
        groups = [[arrays[k] for k in group] for group in overlapping_arrays([slot.example for slot in arrays])]
        grouped = {slot: group for group in groups for slot in group}
        for slot in self.slots:
            if slot not in grouped:
                slot.span = slice(self.size, self.size + getattr(slot.example, "size", 1))
                self.size = slot.span.stop
            elif slot is grouped[slot][0]:
                addresses = [_addresses(member.example) for member in grouped[slot]]
                distinct = np.unique(np.concatenate(addresses))
                for member, own in zip(grouped[slot], addresses, strict=True):
                    member.span = self.size + np.searchsorted(distinct, own)
                self.size += len(distinct)

    def build(self, vector: Vector, wide: bool = False) -> Any:
        """A copy of the example with its floats taken from `vector`, and all in float64 if `wide`."""
        start, slots, copies = self.example, iter(self.slots), faithful_copies(self._arrays, wide)
        if self._overlaps:  # an attribute that is no field may be a view of one
            start = tree_map(lambda leaf: copies.get(id(leaf), leaf), start, whole=RULES, others=True)

        def fill(leaf: Any) -> Any:
            if not is_array(leaf):
                return next(slots).make(vector, wide) if holds_floats(leaf) else leaf
            array = as_array(copies.get(id(leaf), leaf))
            if holds_floats(leaf):
                array[...] = next(slots).make(vector, wide)
            return array

        return tree_map(fill, start)

    def _entries(self, slot: Slot) -> NDArray[np.intp]:
        return np.arange(slot.span.start, slot.span.stop) if isinstance(slot.span, slice) else slot.span

    def shared_out(self, vector: Vector) -> Vector:
        """The vector with each entry divided by the number of slots that hold it."""
        holders = np.zeros(self.size)
        for slot in self.slots:
            np.add.at(holders, self._entries(slot), 1.0)
        return vector / holders

    def add_up(self, shares: Any) -> Vector:
        """The gradient, from the share that `grad` gives for each way to a float."""
        vector = np.zeros(self.size)
        for path, leaf, _ in walk(shares):
            if leaf is not None and path in self._slot_at:
                np.add.at(vector, self._entries(self._slot_at[path]), np.ravel(_to_host(leaf)))
        return vector

    def read(self, structure: Any, scalars_only: bool = False) -> Vector:
        """The floats of `structure`, with zeros for the parts that it lacks."""
        found = {path: leaf for path, leaf, _ in walk(structure)}
        vector = np.zeros(self.size)
        for slot in self.slots:
            if found.get(slot.path) is not None and not (scalars_only and is_array(slot.example)):
                slot.put(vector, found[slot.path])
        return vector

    def locate(self, index: int) -> tuple[Path, str]:
        """The path of the leaf that holds an entry of the vector, and the subscript within it."""
        held = ((slot, self._entries(slot)) for slot in self.slots)
        slot, entries = max((pair for pair in held if index in pair[1]), key=lambda pair: len(pair[1]))
        position = np.unravel_index(np.argmax(entries == index), slot.shape)
        return slot.path, f"[{', '.join(map(str, position))}]" if position else ""
