"""Takes a framework's arrays out of a structure, and puts them into one."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from enzpy.bridge.wrappers import Wrapper
from enzpy.rules.custom import RULES
from enzpy.structures import field_names, is_filled, other_names, tuple_class, uncached_copy, with_cells
from enzpy.wrappers import Transformed

_ATOMS = frozenset({type(None), bool, int, float, str})
_TORCH_MEMBERS = ("_parameters", "_buffers", "_modules")  # where a `torch.nn.Module` keeps them


def substitute(tree: Any, chosen: Callable[[Any], bool], replacement: Callable[[Any], Any]) -> Any:
    """The structure with each chosen leaf replaced. Parts that hold none are kept, not copied."""
    return _visit(tree, chosen, replacement, {})


def _visit(x: Any, chosen: Callable[[Any], bool], replacement: Callable[[Any], Any], made: dict[int, Any]) -> Any:
    if chosen(x):
        return replacement(x)
    if type(x) in _ATOMS:
        return x
    if id(x) not in made:
        made[id(x)] = x  # in case it contains itself
        old = _parts(x)
        new = {key: _visit(part, chosen, replacement, made) for key, part in old.items()}
        if any(new[key] is not old[key] for key in old):
            made[id(x)] = _rebuilt(x, new)
    return made[id(x)]


def _parts(x: Any) -> dict[Any, Any]:
    if isinstance(x, tuple | list | dict):
        return dict(x.items() if isinstance(x, dict) else enumerate(x))
    if isinstance(x, types.MethodType):
        return {0: x.__func__, 1: x.__self__}
    if isinstance(x, types.CellType):
        return {0: x.cell_contents} if is_filled(x) else {}
    if id(x) in RULES:  # a copy of a function would not have them
        return {}
    if isinstance(x, types.FunctionType):
        return dict(enumerate(x.__closure__ or ()))
    if type(x) is functools.partial:
        return {0: x.func, 1: x.args, 2: x.keywords}
    if isinstance(x, Wrapper) or (isinstance(x, Transformed) and x._transform != "launch"):
        return {0: x._function}
    if _TORCH_MEMBERS[0] in getattr(x, "__dict__", ()):  # in the copy they become plain attributes
        members = {name: member for table in _TORCH_MEMBERS for name, member in vars(x).get(table, {}).items()}
        return members | {name: value for name, value in vars(x).items() if name not in _TORCH_MEMBERS}
    if (names := field_names(x)) is None:
        return {}
    return {name: getattr(x, name) for name in (*names, *other_names(x)) if hasattr(x, name)}


def _rebuilt(x: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(x, tuple):
        return tuple.__new__(tuple_class(type(x)), parts.values())
    if isinstance(x, types.MethodType):
        return types.MethodType(parts[0], parts[1])
    if isinstance(x, types.CellType):
        return types.CellType(parts[0])
    if isinstance(x, types.FunctionType):
        return with_cells(x, tuple(parts.values()))
    if type(x) is functools.partial:
        return functools.partial(parts[0], *parts[1], **parts[2])
    if isinstance(x, Transformed):
        return Transformed(parts[0], x._transform, x._options)
    if isinstance(x, Wrapper):
        return parts[0]
    if not isinstance(x, list | dict) and field_names(x) is None:  # one of PyTorch's own modules
        return _stand_in(x, parts)
    twin = uncached_copy(x)
    for key, part in parts.items():
        if isinstance(twin, list | dict):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)
    return twin


def _stand_in(module: Any, parts: dict[str, Any]) -> Any:
    """Those of PyTorch's modules that are containers become Python's."""
    if hasattr(module, "keys"):
        return {key: parts[key] for key in module}
    if hasattr(module, "__getitem__") and all(str(k) in parts for k in range(len(module))):
        return tuple(parts[str(k)] for k in range(len(module)))
    return types.SimpleNamespace(**parts)
