"""Tells whether an array has changed, without keeping a copy of it."""

from __future__ import annotations

import importlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from enzpy.runtime.support.library import native
from enzpy.structures import as_array

_BLOCK = 32  # bytes, as in `support/checksum.ll`
_SMALL = 4096  # up to so many bytes, a call of the native code costs more than it saves
_WORDS_AT_ONCE = 1 << 20  # on the GPU, where each step makes a temporary


def checksum(x: Any) -> Hashable:
    if not isinstance(x, np.ndarray):
        return _on_device(as_array(x))
    if x.nbytes <= _SMALL:
        return hash(x.tobytes("A"))
    data = np.ascontiguousarray(x.T if x.flags.f_contiguous else x).reshape(-1).view(np.uint8)
    blocks = len(data) // _BLOCK
    return native().checksum(data.ctypes.data, blocks), data[blocks * _BLOCK :].tobytes()


def _on_device(array: Any) -> int:
    """A sum of its words with odd, scattered weights, modulo 2**64."""
    cupy = importlib.import_module("cupy")
    words, total = cupy.ascontiguousarray(array).reshape(-1).view(f"u{min(array.itemsize, 4)}"), 0
    for start in range(0, words.size, _WORDS_AT_ONCE):
        part = words[start : start + _WORDS_AT_ONCE].astype(np.uint64)
        weights = cupy.arange(start + 1, start + 1 + part.size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        total += int((part * ((weights ^ (weights // np.uint64(1 << 29))) | np.uint64(1))).sum())
    return total
