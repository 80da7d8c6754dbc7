"""Keeps Python's garbage collector from going over the compiler's modules and IR again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # or the collector takes a third of the time, on IR that is still in use


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """To be entered under the compiler's lock, so that threads do not restore each other's settings."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_BETWEEN_COLLECTIONS), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
