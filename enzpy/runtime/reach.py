"""Escape analysis on live objects: what a Python function can get at, going by the names in its code."""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np

from enzpy.rules.custom import External
from enzpy.structures import is_filled, is_in_standard_library
from enzpy.wrappers import Transformed

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, np.float64, np.float32, np.int64, np.ufunc})
_REFLECTIVE = frozenset({"getattr", "setattr", "delattr", "vars", "__dict__", "globals"})
_IMPLICIT = ("__call__", "__getitem__", "__setitem__", "__next__")  # methods that run without being named
_FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)
_ENDS = 16  # items
_MEASURES = ("shape", "size", "ndim", "dtype")
_NAMES = [weakref.WeakKeyDictionary[types.CodeType, tuple[set[str], set[str]]]() for _ in range(2)]


class Reach:
    def __init__(
        self,
        roots: Iterable[Any],
        opaque: Callable[[str | None], bool],
        compiled: Collection[int] | None = None,
        for_elements: bool = False,
    ) -> None:
        """It does not look into the code of `opaque` modules. `compiled` identifies what compiled code uses.

        Given that, it passes over the middle of any other long container, such as a history that grows with each call.
        `for_elements` passes over what is only asked for its shape or its dtype.
        """
        self.arrays: list[Any] = []
        self._opaque, self._compiled, self._for_elements = opaque, compiled, for_elements
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()  # the attributes and keys that the code mentions
        self._globals: set[tuple[int, str]] = set()
        self._namespaces: dict[int, Any] = {}  # of objects, classes and modules, and dicts with a key that is mentioned
        self._pending = list(roots)
        while self._pending:
            while self._pending:
                x = self._pending.pop()
                if type(x) not in _ATOMS and id(x) not in self._seen:
                    self._seen[id(x)] = x
                    self._pending += self._parts(x)
            self._pending = [x for x in self._named() if type(x) not in _ATOMS and id(x) not in self._seen]

    def objects(self) -> Iterable[Any]:
        return self._seen.values()

    def holds(self, x: Any) -> bool:
        return id(x) in self._seen

    def includes(self, owner: Any, key: Any) -> bool:
        """Whether it can get at a variable, an attribute or an item."""
        if id(owner) in self._namespaces:
            return (id(owner), key) in self._globals or self.mentions(key)
        return (id(owner), key) in self._globals or (id(owner) in self._seen and not isinstance(owner, _FUNCTIONS))

    def variables(self) -> Iterator[tuple[Any, str]]:
        """The modules and classes that it reads, each with a name that it reads there."""
        for x in self._seen.values():
            if isinstance(x, types.FunctionType) and not self._opaque(home := x.__globals__.get("__name__")):
                if getattr(module := sys.modules.get(home or ""), "__dict__", None) is x.__globals__:
                    yield from ((module, name) for name in names_in(x.__code__)[0] & x.__globals__.keys())
            elif isinstance(x, type | types.ModuleType) and id(x) in self._namespaces:
                yield from ((x, name) for name in self._names & vars(x).keys())

    def mentions(self, key: Any) -> bool:
        return key in self._names or not _REFLECTIVE.isdisjoint(self._names)

    def _named(self) -> list[Any]:
        found = []
        for namespace in self._namespaces.values():
            keys = self._names & namespace.keys() if _REFLECTIVE.isdisjoint(self._names) else namespace
            found += [namespace[key] for key in keys]
        return found

    def _parts(self, x: Any) -> Iterable[Any]:
        if isinstance(x, np.ndarray):
            self.arrays.append(x)
            return ()
        if isinstance(x, types.FunctionType):
            return self._parts_of_function(x)
        if isinstance(x, types.ModuleType) and self._opaque(x.__name__):
            return ()
        if isinstance(x, dict) and any(name in x for name in self._names):
            self._namespaces[id(x)] = x
            return ()
        if isinstance(x, list | tuple | dict | collections.deque):
            items: Any = x.values() if isinstance(x, dict) else x
            if self._compiled is not None and len(x) > 2 * _ENDS and id(x) not in self._compiled:
                items = [item for end in (items, reversed(items)) for item in itertools.islice(end, _ENDS)]
            return () if _ATOMS.issuperset(map(type, items)) else items
        match x:
            case types.CellType():
                return [x.cell_contents] if is_filled(x) else []
            case types.MethodType():
                return x.__self__, x.__func__
            case types.BuiltinMethodType() | types.MethodWrapperType():
                return () if isinstance(x.__self__, types.ModuleType) else (x.__self__,)
            case functools.partial():
                return x.func, *x.args, *x.keywords.values()
            case staticmethod() | classmethod():
                return (x.__wrapped__,)
            case External():
                return self._parts_of_external(x)
            case Transformed():
                return (x._function,)
            case property():
                return x.fget, x.fset
        return self._parts_of_object(x)

    def _parts_of_external(self, external: External) -> Iterable[Any]:
        return (external.__wrapped__,)

    def _parts_of_function(self, function: types.FunctionType) -> list[Any]:
        parts = [*(function.__closure__ or ()), *(function.__defaults__ or ())]
        parts += (function.__kwdefaults__ or {}).values()
        if not self._opaque(function.__globals__.get("__name__")):
            variables, names = names_in(function.__code__, self._for_elements)
            self._names |= names
            self._globals.update((id(function.__globals__), name) for name in variables)
            parts += map(function.__globals__.get, variables)
            if "globals" in variables:
                self._namespaces[id(function.__globals__)] = function.__globals__
        return parts

    def _parts_of_object(self, x: Any) -> list[Any]:
        is_module, cls = isinstance(x, types.ModuleType), x if isinstance(x, type) else type(x)
        attributes = getattr(x, "__dict__", {})
        if (
            self._opaque(attributes.get("__name__") if is_module else cls.__module__)
            and cls is not types.SimpleNamespace
        ):
            held = () if is_module or x is cls else attributes.values()
            return [part for part in held if isinstance(part, (np.ndarray, *_FUNCTIONS))]
        self._namespaces[id(attributes)] = attributes
        if x is not cls:
            slots = (name for base in cls.__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__")
            self._namespaces[id(x)] = {**attributes, **{name: getattr(x, name, None) for name in slots}}
            return [] if is_module else [cls]
        self._namespaces[id(x)] = attributes
        methods = (attributes.get(name) for name in _IMPLICIT)
        return [*cls.__bases__, *(method for method in methods if id(method) not in (self._compiled or ()))]


def names_in(code: types.CodeType, for_elements: bool = False) -> tuple[set[str], set[str]]:
    """Its global variables, and the words that may be attributes or keys.

    `for_elements` leaves out those that are only asked for a shape or a dtype.
    """
    known = _NAMES[for_elements]
    if code not in known:
        variables, names = set[str](), {x for x in code.co_consts if type(x) is str}
        for instruction, following in itertools.pairwise(dis.get_instructions(code)):
            if instruction.opcode in dis.hasname:
                is_variable = instruction.opname.endswith(("_GLOBAL", "_NAME"))
                if not (for_elements and following.opname == "LOAD_ATTR" and following.argval in _MEASURES):
                    (variables if is_variable else names).add(instruction.argval)
        for inner in (names_in(x, for_elements) for x in code.co_consts if isinstance(x, types.CodeType)):
            variables |= inner[0]
            names |= inner[1]
        known[code] = variables, names | (variables & _REFLECTIVE)
    return known[code]


@functools.cache
def is_installed(module: str | None) -> bool:
    """Such code knows none of the user's variables."""
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = "site-packages" in file or "dist-packages" in file or is_in_standard_library(module)
    return package == "enzpy" or (is_library and package != "__main__")
