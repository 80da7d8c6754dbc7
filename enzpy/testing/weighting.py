"""Weighted sums of a structure's floats, as closures that enzpy can compile.

They reduce any result to one float for reverse mode. The weights are captured, so new ones do not recompile.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from enzpy.structures import field_names, is_array
from enzpy.testing.paths import Path, parts

Sum = Callable[..., Any]


def weighted_sum(example: Any, weights: Mapping[Path, Any]) -> Sum:
    """A function of a structure like `example`: the sum of its leaves at the paths in `weights`, times those."""
    terms = {path: (_array_term if is_array(weight) else _float_term)(weight) for path, weight in weights.items()}
    return _sum_over(example, terms, _nothing)


def leaves_at(example: Any, paths: Sequence[Path]) -> Sum:
    """A function of a structure like `example`: a tuple of its leaves at those paths, in the order of a walk."""
    return _sum_over(example, dict.fromkeys(paths, lambda x: (x,)), lambda *_: ())


def _sum_over(example: Any, wanted: Mapping[Path, Sum], zero: Sum, path: Path = ()) -> Sum:
    if path in wanted:
        return wanted[path]
    if not any(other[: len(path)] == path for other in wanted):
        return zero
    terms = [_sum_over(part, wanted, zero, (*path, step)) for step, part in (parts(example) or {}).items()]
    if isinstance(example, tuple):
        return _unpacked(_sum_of_arguments(terms, zero))
    if isinstance(example, list | dict):
        keys = example if isinstance(example, dict) else range(len(example))
        return _total([_of_item(key, term) for key, term in zip(keys, terms, strict=True)], zero)
    if (names := field_names(example)) is not None:
        return _total([_of_field(name, term) for name, term in zip(names, terms, strict=True)], zero)
    raise TypeError("check_gradients cannot reach the floats in a closure that is returned, or differentiated twice")


def _nothing(*_: Any) -> float:
    return 0.0


def _float_term(weight: float) -> Sum:
    return lambda x: weight * x


def _array_term(weights: Any) -> Sum:
    return lambda x: np.sum(weights * x)


def _unpacked(term: Sum) -> Sum:
    return lambda items: term(*items)


def _of_item(key: Any, term: Sum) -> Sum:
    return lambda x: term(x[key])


def _of_field(name: str, term: Sum) -> Sum:
    return lambda x: term(getattr(x, name))


def _sum_of_arguments(terms: Sequence[Sum], zero: Sum) -> Sum:
    if not terms:
        return zero
    first, others = terms[0], _sum_of_arguments(terms[1:], zero)
    return lambda head, *rest: first(head) + others(*rest)


def _total(terms: Sequence[Sum], zero: Sum) -> Sum:
    if not terms:
        return zero
    first, others = terms[0], _total(terms[1:], zero)
    return lambda x: first(x) + others(x)
