"""`bisect` and `heapq`, which keep lists in order."""

from __future__ import annotations

from enzpy.compiler.frontend.values.objects import Object
from enzpy.compiler.frontend.values.registry import overload


def _partition_point(a: Object, goes_before: Object, lo: int, hi: Object, key: Object) -> int:
    if lo < 0:
        raise ValueError("lo must be non-negative")
    first, end = int(lo), len(a) if hi is None else int(hi)
    while first < end:
        middle = (first + end) // 2
        if goes_before(a[middle] if key is None else key(a[middle])):
            first = middle + 1
        else:
            end = middle
    return first


@overload("bisect.bisect_left")
def bisect_left(a: Object, x: Object, lo: int = 0, hi: Object = None, *, key: Object = None) -> int:
    return _partition_point(a, lambda item: item < x, lo, hi, key)


@overload("bisect.bisect_right", "bisect.bisect")
def bisect_right(a: Object, x: Object, lo: int = 0, hi: Object = None, *, key: Object = None) -> int:
    return _partition_point(a, lambda item: not x < item, lo, hi, key)


def _rise(heap: Object, position: int, top: int) -> None:
    item = heap[position]
    while position > top and item < heap[(position - 1) // 2]:
        heap[position] = heap[(position - 1) // 2]
        position = (position - 1) // 2
    heap[position] = item


def _sink(heap: Object, top: int) -> None:
    """All the way down and then up again, so that equal items end in the order that CPython leaves them in."""
    item, position = heap[top], top
    while (child := 2 * position + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[position] = heap[child]
        position = child
    heap[position] = item
    _rise(heap, position, top)


@overload("heapq.heappush")
def heappush(heap: Object, item: Object, /) -> None:
    heap.append(item)
    _rise(heap, len(heap) - 1, 0)


@overload("heapq.heappop")
def heappop(heap: Object, /) -> Object:
    last = heap.pop()
    return heapreplace(heap, last) if len(heap) else last


@overload("heapq.heapreplace")
def heapreplace(heap: Object, item: Object, /) -> Object:
    least, heap[0] = heap[0], item
    _sink(heap, 0)
    return least


@overload("heapq.heapify")
def heapify(heap: Object, /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(heap, top)
