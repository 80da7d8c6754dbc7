"""The floats of a structure, on either device, as one float64 vector."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from enzpy.signatures import holds_floats
from enzpy.structures import as_array, is_array, tree_map
from enzpy.testing.paths import Path, is_immutable, walk

Vector = NDArray[np.float64]


def _to_device(x: Any) -> Any:
    return importlib.import_module("cupy").asarray(x)


def is_single(x: Any) -> bool:
    return holds_floats(x) and not isinstance(x, float) and (as_array(x) if is_array(x) else x).dtype.itemsize < 8


def widen(x: Any) -> Any:
    """`x` in float64 if it is a float32 leaf."""
    return (as_array(x) if is_array(x) else x).astype(np.float64) if is_single(x) else x


def _to_host(x: Any) -> Any:
    return as_array(x).get() if is_array(x) and not isinstance(x, np.ndarray) else x


class Slot:
    """Where one float or float array lies in the structure and in the vector."""

    def __init__(self, example: Any, start: int) -> None:
        self.example = as_array(example) if is_array(example) else example
        self.shape: tuple[int, ...] = getattr(self.example, "shape", ())
        self.span = slice(start, start + getattr(self.example, "size", 1))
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


class Layout:
    """Converts between a vector and structures shaped like `example`."""

    def __init__(self, example: Any) -> None:
        self.example = example
        self.slots: list[Slot] = []
        self.size = 0
        unplaced = set()

        def mark(leaf: Any) -> Any:
            if not holds_floats(leaf):
                return leaf
            slot = Slot(leaf, self.size)
            self.slots.append(slot)
            self.size = slot.span.stop
            unplaced.add(slot)
            return slot

        for path, leaf, parent in walk(tree_map(mark, example)):
            if isinstance(leaf, Slot) and leaf in unplaced:
                unplaced.remove(leaf)
                leaf.path, leaf.immutable = path, is_immutable(parent) and not is_array(leaf.example)
        if unplaced:
            raise TypeError("check_gradients needs floats in tuples, lists, dicts, dataclasses, Refs or closures")

    def build(self, vector: Vector, wide: bool = False) -> Any:
        """A copy of the example with its floats taken from `vector`, and all in float64 if `wide`."""
        slots = iter(self.slots)

        def fill(leaf: Any) -> Any:
            if holds_floats(leaf):
                return next(slots).make(vector, wide)
            return as_array(leaf).copy() if is_array(leaf) else leaf

        return tree_map(fill, self.example)

    def read(self, structure: Any, scalars_only: bool = False) -> Vector:
        """The floats of `structure`, with zeros for the parts that it lacks."""
        found = {path: leaf for path, leaf, _ in walk(structure)}
        vector = np.zeros(self.size)
        for slot in self.slots:
            if found.get(slot.path) is not None and not (scalars_only and is_array(slot.example)):
                vector[slot.span] = np.ravel(_to_host(found[slot.path]))
        return vector

    def locate(self, index: int) -> tuple[Path, str]:
        """The path of the leaf that holds an entry of the vector, and the subscript within it."""
        slot = next(slot for slot in self.slots if index < slot.span.stop)
        position = np.unravel_index(index - slot.span.start, slot.shape)
        return slot.path, f"[{', '.join(map(str, position))}]" if position else ""
