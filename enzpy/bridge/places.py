"""Finds the arrays of one argument that overlap, which a framework would hand over as unrelated operands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from enzpy.compiler.job.forms import Place
from enzpy.runtime.arrays import overlaps_itself
from enzpy.runtime.packing import Footprint, overlapping


class Location(NamedTuple):
    space: Hashable  # addresses can be compared only within one
    dtype: Hashable
    footprint: Callable[[], Footprint]  # asked for only if it shares its space


Locate = Callable[[Any], Location | None]


def places_of(operands: Sequence[Any], first: int, locate: Locate) -> Iterator[Place]:
    """Of those from `first` on. One with no axes is passed as a number, so it has no place."""
    spaces = defaultdict[Hashable, list[tuple[int, Location]]](list)
    for k, x in enumerate(operands[first:], first):
        if x.ndim and (location := locate(x)):
            spaces[location.space].append((k, location))
    for members in (members for members in spaces.values() if len(members) > 1):
        footprints = [location.footprint() for _, location in members]
        for group in overlapping(footprints):
            (leader, model), origin = members[group[0]], footprints[group[0]].address
            for (k, location), footprint in ((members[j], footprints[j]) for j in group):
                size, outline = footprint.itemsize, np.asarray(footprint)
                steps = (footprint.address - origin, *footprint.strides)
                if location.dtype != model.dtype or any(step % size for step in steps):
                    raise ValueError("one argument holds the same memory with different dtypes; pass a copy")
                offset, *strides = (step // size for step in steps)
                layout = None if outline.flags.c_contiguous else tuple(strides)
                yield Place(k, leader, offset, layout, overlaps_itself(outline))
