"""`itertools`, and the built-in functions and NumPy's that make or use iterators."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.registry import overload


@overload("builtins.filter")
def filter(function: Object, iterable: Object, /) -> Iterator[Object]:
    for item in iterable:
        if item if function is None else function(item):
            yield item


@overload("itertools.chain")
def chain(*iterables: Object) -> Iterator[Object]:
    return from_iterable(iterables)


@overload("itertools.chain.from_iterable")
def from_iterable(iterables: Object, /) -> Iterator[Object]:
    for iterable in iterables:
        yield from iterable


def _reusable(iterable: Object) -> Object:
    return iterable if isinstance(iterable, range) else tuple(iterable)


@overload("itertools.product")
def product(*iterables: Object, repeat: int = 1) -> Iterator[Object]:
    return _rows((), tuple([_reusable(iterable) for iterable in iterables]) * repeat)


def _rows(start: Object, pools: Object) -> Iterator[Object]:
    if len(pools) == 0:
        yield start
    else:
        for item in pools[0]:
            yield from _rows((*start, item), pools[1:])


@overload("itertools.combinations")
def combinations(iterable: Object, r: int) -> Iterator[Object]:
    return _choices((), _reusable(iterable), 0, (1,) * r)


@overload("itertools.combinations_with_replacement")
def combinations_with_replacement(iterable: Object, r: int) -> Iterator[Object]:
    return _choices((), _reusable(iterable), 0, (0,) * r)


def _choices(start: Object, pool: Object, first: int, gaps: Object) -> Iterator[Object]:
    if len(gaps) == 0:
        yield start
    else:
        for k in range(first, len(pool)):
            yield from _choices((*start, pool[k]), pool, k + gaps[0], gaps[1:])


@overload("itertools.permutations")
def permutations(iterable: Object, r: Object = None) -> Iterator[Object]:
    pool = _reusable(iterable)
    return _arrangements((), pool, (None,) * (len(pool) if r is None else r))


def _arrangements(taken: Object, pool: Object, left: Object) -> Iterator[Object]:
    if len(left) == 0:
        yield tuple([pool[k] for k in taken])
    else:
        for k in range(len(pool)):
            if k not in taken:
                yield from _arrangements((*taken, k), pool, left[1:])


@overload("itertools.pairwise")
def pairwise(iterable: Object, /) -> Iterator[Object]:
    last = None  # in a tuple, since an item may be None
    for item in iterable:
        if last is not None:
            yield last[0], item
        last = (item,)


@overload("itertools.accumulate")
def accumulate(iterable: Object, func: Object = None, *, initial: Object = None) -> Iterator[Object]:
    last = None if initial is None else (initial,)  # in a tuple, since an item may be None
    if initial is not None:
        yield initial
    for item in iterable:
        last = (item if last is None else last[0] + item if func is None else func(last[0], item),)
        yield last[0]


@overload("itertools.count")
def count(start: Object = 0, step: Object = 1) -> Iterator[Object]:
    while True:
        yield start
        start = start + step


@overload("itertools.repeat")
def repeat(object: Object, times: Object = None) -> Iterator[Object]:
    for _ in count() if times is None else range(times):
        yield object


@overload("itertools.islice")
def islice(iterable: Object, /, *bounds: Object) -> Iterator[Object]:
    wanted = slice(*bounds)
    start, step = wanted.start or 0, 1 if wanted.step is None else wanted.step
    if start < 0 or step < 1 or (wanted.stop is not None and wanted.stop < 0):
        raise ValueError("the bounds of `islice` cannot be negative, and its step must be positive")
    for k, item in enumerate(iterable) if wanted.stop is None else zip(range(wanted.stop), iterable, strict=False):
        if k >= start and (k - start) % step == 0:
            yield item


@overload("itertools.starmap")
def starmap(function: Object, iterable: Object, /) -> Iterator[Object]:
    for args in iterable:
        yield function(*args)


@overload("itertools.takewhile")
def takewhile(predicate: Object, iterable: Object, /) -> Iterator[Object]:
    for item in iterable:
        if not predicate(item):
            break
        yield item


@overload("builtins.next")
def next(iterator: Object, /, *default: Object) -> Object:
    """An iterator can be used only once, so this gives its first item."""
    for item in iterator:
        return item
    if len(default) == 0:
        raise StopIteration
    return default[0]


@overload("numpy.ndindex")
def ndindex(*shape: Object) -> Iterator[Object]:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _rows((), tuple([range(size) for size in sizes]))


@overload("numpy.ndenumerate")
def ndenumerate(arr: Object) -> Iterator[Object]:
    array = np.asarray(arr)
    for index in ndindex(array.shape):
        yield index, array[index]
