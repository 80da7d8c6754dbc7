"""Sends a function to another process with its rules and variables, and views with their memory: pickling would not."""

from __future__ import annotations

import io
import os
import pickle
import sys
import uuid
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
from dask.sizeof import sizeof

from enzpy.dask.generators import copies_in, seeds_in
from enzpy.dask.variables import CompiledReach
from enzpy.rules import custom
from enzpy.runtime.packing import Footprint, faithful_copies, has_gaps, overlapping_arrays
from enzpy.structures import survey

_TOKEN = uuid.uuid4().hex


def pack(f: Any, params: Any = None) -> bytes:
    """The same bytes for as long as nothing that `f` holds or reads has changed."""
    reach, named = CompiledReach([f, params]), []
    # These may be reached through a module, where pickling does not look.
    for function in filter(_is_importable, custom.functions_with_rules()):
        try:
            named.append(_with_rules(function))
        except (pickle.PicklingError, TypeError) as error:
            if reach.holds(function) or reach.mentions(function.__name__):
                problem = f"the rules of `{function.__name__}` cannot be sent to the workers: {error}"
                raise TypeError(f"{problem}; let them capture only what can be pickled") from None
    values = list(reach.values().items())
    try:
        own = _with_rules((f, values))
    except (pickle.PicklingError, TypeError):  # a variable may hold a lock or a file, which must be the worker's own
        own = _with_rules((f, [pair for pair in values if _can_pickle(pair)]))
    return pickle.dumps((own, named, seeds_in([f]), _this_process()))


def unpack(packed: bytes) -> tuple[Any, list[Any], list[Any]]:
    """The function, the variables that this process must be given for it, and its copies of the client's generators."""
    own, named, seeds, sender = pickle.loads(packed)
    for other in named:
        with suppress(ImportError):  # then `f` cannot reach it here either
            _load(other)
    f, values = _load(own)
    at_home = sender == _this_process()
    return f, [] if at_home else values, copies_in([f], seeds, at_home)


def _this_process() -> tuple[str, int]:
    return _TOKEN, os.getpid()


def _can_pickle(x: Any) -> bool:
    with suppress(pickle.PicklingError, TypeError):
        return bool(_with_rules(x))
    return False


def pack_data(tree: Any) -> bytes:
    """For `pickle.loads`. Its arrays arrive laid out, and overlapping, as they are here."""
    arrays = [x for x in survey(tree).arrays if type(x) is np.ndarray and not x.dtype.hasobject]
    shared = {k for group in overlapping_arrays(arrays) for k in group}
    file = io.BytesIO()
    _ViewPickler(file, faithful_copies([x for k, x in enumerate(arrays) if k in shared or has_gaps(x)])).dump(tree)
    return file.getvalue()


class Whole:
    """A shard that holds something twice or has gaps, which would be lost if Dask sent its pieces one by one."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _whole, (pack_data(self.value),)

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def _whole(packed: bytes) -> Whole:
    return Whole(pickle.loads(packed))


class _ViewPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, views: dict[int, Any]) -> None:
        """`views` has what to send for some of the arrays, by their identities."""
        super().__init__(file)
        self.views = views

    def reducer_override(self, x: Any) -> Any:
        if (view := self.views.get(id(x))) is None:
            return super().reducer_override(x)
        offset = Footprint.of(view).address - Footprint.of(view.base).address
        return np.ndarray, (view.shape, view.dtype, view.base, offset, view.strides)


def _is_importable(function: Any) -> bool:
    homes = {getattr(function, "__module__", None), "numpy", "scipy.special"} - {"__main__"}
    owners = [sys.modules.get(home or "") for home in homes]
    for name in getattr(function, "__qualname__", getattr(function, "__name__", "")).split("."):
        owners = [getattr(owner, name, None) for owner in owners]
    return any(owner is function for owner in owners)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.ruled: dict[int, Any] = {}

    def reducer_override(self, x: Any) -> Any:
        if id(x) in custom.RULES:
            self.ruled[id(x)] = x
        return super().reducer_override(x)


def _with_rules(f: Any) -> bytes:
    """One pickler writes it all, so that each function is still one object when it is read."""
    file, sent = io.BytesIO(), 0
    pickler = _Pickler(file)
    pickler.dump(f)
    while batch := list(pickler.ruled.values())[sent:]:  # a rule may itself call functions that have rules
        sent += len(batch)
        pickler.dump([(function, custom.RULES[id(function)]) for function in batch])
    pickler.dump([])
    return file.getvalue()


def _load(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    f = unpickler.load()
    while batch := unpickler.load():
        for function, rules in batch:
            custom.set_rules(function, **rules._asdict())
    return f
