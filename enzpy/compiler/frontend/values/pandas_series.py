"""A pandas Series. It is no array, so that only what `library/pandas.py` allows can be done with one."""

from __future__ import annotations

from dataclasses import dataclass

from enzpy.compiler.frontend.values.objects import Compound, Object, recompose
from enzpy.compiler.frontend.values.runtime_lists import contents_of

PREFIX = "enzpy.Series."  # of its methods in the registry
REMEDY = "use its `to_numpy()`, which follows NumPy"


@dataclass(frozen=True)
class Labelled(Compound):
    """All the Series of one length that a call is given have the same labels, so numbers can stand for those."""

    values: Object
    index: str  # "positions" if an int as a key can only mean that position, else "labels"
    rows: Object = None  # an array that says which of the labels it has; None for all of them, in order


def holds_labelled(x: Object) -> bool:
    items = contents_of(x)
    return any(map(holds_labelled, items)) if isinstance(items, tuple) else isinstance(x, Labelled)


def unlabelled(x: Object) -> Object:
    """With its values for a Series, also within tuples."""
    if isinstance(x, tuple) and holds_labelled(x):
        return recompose(type(x), [unlabelled(item) for item in x])
    return x.values if isinstance(x, Labelled) else x
