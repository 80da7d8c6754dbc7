"""Sends a function to another process together with the rules that it needs, which pickling alone would lose."""

from __future__ import annotations

import io
import pickle
import sys
import warnings
from contextlib import suppress
from typing import Any

import cloudpickle

from enzpy.rules import custom


def pack(f: Any) -> bytes:
    """The same bytes for as long as nothing that `f` holds has changed."""
    named = []
    # These may be reached through a module, where pickling does not look.
    for function in filter(_is_importable, custom.functions_with_rules()):
        try:
            named.append(_with_rules(function))
        except (pickle.PicklingError, TypeError) as error:
            warnings.warn(f"the workers will not have the rules of `{function.__name__}`: {error}", stacklevel=4)
    return pickle.dumps((_with_rules(f), named))


def unpack(packed: bytes) -> Any:
    own, named = pickle.loads(packed)
    for other in named:
        with suppress(ImportError):  # then `f` cannot reach it here either
            _load(other)
    return _load(own)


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
