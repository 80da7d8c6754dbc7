"""Gives the arrays that a call returns the strides, and the memory in common, that NumPy's would have.

Each comes as a copy of the memory that it spans. `frontend/boundary/returned.py` describes them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from enzpy.runtime.packing import Copied, Packing, faithful_copy

_NOWHERE = ctypes.c_double()


class _Piece(NamedTuple):
    """Addresses, offsets and strides are in elements."""

    made: dict[int, Any]
    key: int
    buffer: Any
    address: int  # where the buffer was, if it may have overlapped another
    readonly: bool
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    nominal: tuple[int, ...]  # its strides in NumPy

    @staticmethod
    def of(entry: Sequence[Any], r: Sequence[Any], made: dict[int, Any]) -> _Piece:
        _, key, _, address, readonly, offset, *layouts = entry
        shape, strides, nominal = [tuple([r[k] for k in positions]) for positions in layouts]
        return _Piece(made, key, made[key], r[address or 0], readonly, r[offset], shape, strides, nominal)

    def within(self, buffer: Any, offset: int) -> Any:
        if buffer.shape == self.shape and not self.readonly and buffer.strides == _in_bytes(self.strides, buffer):
            return buffer
        if not all(self.shape):
            return buffer.reshape(-1)[:0].reshape(self.shape)
        if not isinstance(buffer, np.ndarray):
            return view_of(buffer, self.readonly, offset, *self.shape, *self.strides)
        array = np.ndarray(self.shape, buffer.dtype, buffer, offset * buffer.itemsize, _in_bytes(self.strides, buffer))
        if self.readonly:
            array.flags.writeable = False
        return array

    def reordered(self, array: Any) -> Any:
        if self.nominal == self.strides or self.readonly or not isinstance(array, np.ndarray) or not array.size:
            return array
        model = np.lib.stride_tricks.as_strided(array, strides=_in_bytes(self.nominal, array))
        return Packing.like(model).copy(array, array.dtype.name)


def arrange(entries: Sequence[Any], r: Sequence[Any], made: dict[int, Any]) -> None:
    """Puts the arrays in place of their buffers. Most turn out to need nothing, and that must be quick."""
    spans: list[tuple[int, int, int, int, Any]] = []
    _gather(entries, r, made, spans)
    spans.sort()
    cluster, kind, start, end = list[Any](), 0, 0, 0
    for number, address, size, _, source in (*spans, (-1, 0, 0, 0, None)):
        if number != kind or address >= end:
            if len(cluster) > 1:
                _join([_Piece.of(*x) for x in cluster], start, end)
            elif cluster:
                _place_alone(*cluster[0])
            cluster, kind, start, end = [], number, address, address
        cluster.append(source)
        end = max(end, address - size)


def _gather(entries: Sequence[Any], r: Sequence[Any], made: dict[int, Any], spans: list[Any]) -> None:
    """Notes where each buffer that may overlap another was, with the longest first, and places the rest."""
    for entry in entries:
        buffer = made.get(entry[1])
        if entry[0] == "rows":
            for row in buffer or ():
                _gather(entry[2], row[0], row[1], spans)
        elif buffer is not None and entry[3] is not None and buffer.size:
            spans.append((buffer.dtype.num, r[entry[3]], -buffer.size, len(spans), (entry, r, made)))
        elif buffer is not None:
            _place_alone(entry, r, made)


def _place_alone(entry: Sequence[Any], r: Sequence[Any], made: dict[int, Any]) -> None:
    if not r[entry[2]]:
        piece = _Piece.of(entry, r, made)
        made[piece.key] = piece.reordered(piece.within(piece.buffer, piece.offset))


def _join(cluster: Sequence[_Piece], start: int, end: int) -> None:
    """For pieces whose buffers overlapped, in the order of their addresses."""
    buffer, offsets = cluster[0].buffer, [piece.address - start for piece in cluster]
    if buffer.size < end - start:
        buffer = type(buffer)((end - start,), buffer.dtype)
        for piece, offset in zip(cluster, offsets, strict=True):
            buffer[offset : offset + piece.buffer.size] = piece.buffer.reshape(-1)
    keys = [(offset + x.offset, x.shape, x.strides, x.readonly) for x, offset in zip(cluster, offsets, strict=True)]
    distinct = dict(zip(keys, cluster, strict=True))
    arrays = {key: piece.within(buffer, key[0]) for key, piece in distinct.items()}
    # If one of them has all the elements, it can move to NumPy's order and take the others along.
    whole = next((k for k, x in arrays.items() if len(arrays) == 1 or (x.size == buffer.size and not k[3])), None)
    if whole is not None and (moved := distinct[whole].reordered(arrays[whole])) is not arrays[whole]:
        both = Copied(arrays.pop(whole), moved)
        arrays = {k: view_of(both, k[3], k[0] - whole[0], *k[1], *k[2]) for k in arrays} | {whole: moved}
    for piece, key in zip(cluster, keys, strict=True):
        piece.made[piece.key] = arrays[key]


def _in_bytes(strides: Sequence[int], array: Any) -> tuple[int, ...]:
    size = array.itemsize
    return tuple([stride * size for stride in strides])


class _Window:
    """Lets NumPy see memory as an array, and keeps its owner alive."""

    def __init__(
        self,
        owner: Any,
        address: int,
        dtype: np.dtype[Any],
        readonly: bool,
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, readonly),
            "typestr": dtype.str,
            "shape": tuple(shape),
            "strides": tuple(strides),
        }


def view_of(array: Any, readonly: bool, offset: int, *layout: int) -> Any:
    shape, steps = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    if isinstance(array, np.ndarray):
        start, strides = offset * array.itemsize, [step * array.itemsize for step in steps]
    elif isinstance(array, Copied):
        start, *ends = (array.in_original(offset + step) if all(shape) else 0 for step in (0, *steps))
        array, strides = array.original, [end - start for end in ends]
    else:
        from enzpy.runtime.gpu import device

        return device.view_of(array, offset, layout)
    readonly |= not array.flags.writeable
    return np.asarray(_Window(array, array.ctypes.data + start, array.dtype, readonly, shape, strides))


def copy_of_memory(keeps_layout: bool, dtype: np.dtype[Any], address: int, *layout: int) -> Any:
    somewhere = address or ctypes.addressof(_NOWHERE)  # an empty array may have no address, but NumPy wants one
    shape, steps = layout[: len(layout) // 2], layout[len(layout) // 2 :]
    window = _Window(None, somewhere, dtype, True, shape, [step * dtype.itemsize for step in steps])
    return faithful_copy(np.asarray(window)) if keeps_layout else np.array(window, order="C")
