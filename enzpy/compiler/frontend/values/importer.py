"""Brings live Python objects into a compilation, and notes each in the manifest."""

from __future__ import annotations

import builtins
import types
from collections import defaultdict
from collections.abc import Callable
from enum import Enum
from typing import Any

from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Cell,
    Entity,
    Host,
    Known,
    Namespace,
    Object,
    Unusable,
    decompose,
)
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.job import classification, manifest
from enzpy.compiler.job.classification import Kind
from enzpy.compiler.job.identities import resolve
from enzpy.compiler.job.manifest import Step
from enzpy.errors import CompileError
from enzpy.rules.custom import Rules

# How an object was reached, which decides whether its numbers are compiled in.
ARGUMENT, CAPTURED, GLOBAL, STATIC, SHADOW = "argument", "captured", "global", "static", "shadow"
_SHARED_KINDS = (*manifest.MUTABLE_KINDS, "function", "module", "class", "external")
_MOST_STEPS = 50_000


class Importer:
    def __init__(
        self,
        b: Builder,
        written: dict[Cell, Cell],
        convert: Callable[[Host, Kind, str], Object],
        fixed_integers: str,
        merge_arrays: bool,
    ) -> None:
        self._b, self._written, self._convert, self._fixed_integers = b, written, convert, fixed_integers
        self.steps: list[Step] = []
        self.objects: list[Any] = []
        self.labels: list[str] = []
        self.slots: dict[Cell, tuple[Object, int, str, Any]] = {}  # first value, and where it lives in Python
        self.varying_integers = False  # whether a captured integer has been left to run time
        self.merge_arrays = merge_arrays
        self.classes: dict[type, Namespace] = {}
        self.members: dict[Enum, int] = {}  # the step of each member of an enum
        self.left_behind: dict[type, set[str]] = {}  # by class, the attributes of tuples that are no items
        self.mixed_in: dict[object, list[Enum]] = {}  # those that are taken as the numbers or strings that they are
        self._loaded: dict[object, Any] = {}
        self._first_seen: dict[object, int] = {}

    # Steps.

    def root(self, x: Any, position: int, lane: int, role: str, label: str) -> Object:
        return self._visit(x, Step("root", -1, (position, lane), ()), role, label)

    def load(self, parent: Host, access: str, key: Any, role: str, label: str | None = None) -> Object:
        """The object that is one step from `parent`. UNBOUND if there is none."""
        memo = (id(parent.object) if parent.step is None else -1, parent.step, access, key)
        if memo not in self._loaded:
            x = manifest.follow(access, parent.object, key)
            if parent.step is None:
                self._loaded[memo] = self.own(x)
            else:
                outer = self.labels[parent.step]
                label = label or (f"{outer}[{key!r}]" if access == "item" else f"{outer}.{key}")
                self._loaded[memo] = self._visit(x, Step(access, parent.step, key, ()), role, label)
        return self._loaded[memo]

    def pass_through(self, parent: Host, access: str, key: Any) -> Host:
        """A step to a dict or tuple that is only a way to other things."""
        x = manifest.follow(access, parent.object, key)
        if parent.step is None:
            return Host(x, None)
        memo = ("through", parent.step, access, key)
        if memo not in self._loaded:
            shared = key == "__globals__" or isinstance(parent.object, types.ModuleType)
            kind = ("same", self._first_seen[id(x)]) if shared and id(x) in self._first_seen else ("any",)
            kind = classification.describe(None) if x is None else kind
            step = self.record(x, Step(access, parent.step, key, kind), self.labels[parent.step])
            self._loaded[memo] = Host(x, self._first_seen.setdefault(id(x), step) if shared else step)
        host: Host = self._loaded[memo]
        return host

    def own(self, x: Any) -> Object:
        """An object of enzpy's own or of a library that it trusts, which is taken as it is."""
        kind = classification.constant_kind(x) or classification.describe(x)
        if x is NotImplemented:
            return x
        if isinstance(x, types.FunctionType) and x.__module__.startswith("enzpy.library"):
            kind = ("function",)
        if ("own", id(x)) not in self._loaded:
            self._loaded["own", id(x)] = (x, self._convert(Host(x, None), kind, STATIC))
        return self._loaded["own", id(x)][1]

    def label(self, host: Host) -> str:
        return repr(host.object) if host.step is None else self.labels[host.step]

    def record(self, x: Any, step: Step, label: str) -> int:
        if len(self.steps) >= _MOST_STEPS:
            raise CompileError(f"the arguments hold more than {_MOST_STEPS} separate objects", remedy="use arrays")
        self.steps.append(step)
        self.objects.append(x)
        self.labels.append(label)
        return len(self.steps) - 1

    def _visit(self, x: Any, step: Step, role: str, label: str) -> Object:
        kind = self._kind(x, role)
        shared = kind[0] in _SHARED_KINDS or (kind[0] == "array" and self.merge_arrays)
        # Code that takes two shadows for one must not be reused for two. A shadow is never taken for a primal.
        is_shadow = role == SHADOW and self.merge_arrays and classification.describe(x)[0] in ("array", "numbers")
        shared, identity = shared or is_shadow, (SHADOW, id(x)) if is_shadow else id(x)
        if shared and identity in self._first_seen:
            first = self._first_seen[identity]
            self.record(x, step._replace(kind=("same", first)), label)
            return self._loaded.get(first, Unusable(f"`{label}` contains itself"))
        index = self.record(x, step._replace(kind=kind), label)
        if shared:
            self._first_seen[identity] = index
        with self._b.outside(self._b.root):
            self._loaded[index] = value = self._convert(Host(x, index), kind, role)
        return value

    def _kind(self, x: Any, role: str) -> Kind:
        kind = classification.describe(x)
        if role == SHADOW:
            return ("any",) if kind[0] in ("array", "refused") else kind
        if kind[0] in ("int", "bool") or (kind[0] == "scalar" and not kind[1].startswith("float")):
            policy = self._fixed_integers
            fixed = role == STATIC or abs(int(x)) >= 2**63
            fixed |= role != ARGUMENT and (
                kind[0] == "bool" or policy == "all" or (role, policy) == (GLOBAL, "globals")
            )
            self.varying_integers |= role != ARGUMENT and not fixed
        else:
            fixed = role == STATIC
        if fixed and kind[0] == "numbers":
            return classification.sequence_kind(x)
        return (classification.constant_kind(x) if fixed else None) or kind

    def keep_dicts_apart_from_objects(self) -> None:
        """A dict may be the `vars` of an object, and a change to one would then be missed by the other."""
        steps, read = list(enumerate(self.steps)), defaultdict[int, set[str]](set)
        dicts = {k: set(step.kind[1:]) for k, step in steps if step.kind[0] == "dict" and step.key != "__dict__"}
        for step in self.steps:
            if step.access == "attr" and step.key in getattr(self.objects[step.parent], "__dict__", ()):
                read[step.parent].add(step.key)
        for k in (k for k, step in steps if step.kind[0] == "object" and hasattr(self.objects[k], "__dict__")):
            entries, suspects = vars(self.objects[k]), [j for j, keys in dicts.items() if read[k] <= keys]
            for j in (j for j in suspects if self.objects[j] is entries):
                raise CompileError(
                    f"`{self.labels[j]}` is the `vars` of `{self.labels[k]}`, and the function changes objects",
                    remedy="pass only one of the two, or a copy of the dict",
                )
            if suspects:
                self.record(entries, Step("attr", k, "__dict__", ("apart", *suspects)), self.labels[k])

    # Cells that stand for a place in Python.

    def slot(self, owner: Host, access: str, key: Any, value: Object, name: str | None = None) -> Cell:
        cell = Cell(value, -1, name)
        if owner.step is None:
            cell.sealed = True
        else:
            self.slots[cell] = (value, owner.step, access, key)
            if _has_identity(value):
                self._written[cell] = Cell(False, -1)
        return cell

    def global_cell(self, function: Host, name: str) -> Cell:
        return self._variable(self.pass_through(function, "attr", "__globals__"), name)

    def module_attribute(self, module: Host, name: str) -> Object:
        """It is the global variable of the module's functions, which they may have assigned."""
        if module.step is None or name not in vars(module.object):
            return self.load(module, "attr", name, GLOBAL)
        return self._variable(self.pass_through(module, "attr", "__dict__"), name).value

    def _variable(self, namespace: Host, name: str) -> Cell:
        memo = ("global", id(namespace.object), namespace.step, name)
        if memo not in self._loaded:
            value = self.load(namespace, "get", name, GLOBAL, name)
            if value is UNBOUND and hasattr(builtins, name):
                value = self.own(getattr(builtins, name))
            self._loaded[memo] = self.slot(namespace, "item", name, value, name)
        cell: Cell = self._loaded[memo]
        return cell

    def rules(self, function: Object) -> Rules | None:
        """The user's rules for a function. Asking adds a step, so that a rule made later is noticed."""
        if isinstance(function, Known):
            memo = ("known", function.name)
            if memo not in self._loaded:
                x = resolve(function.name)
                self._loaded[memo] = Host(x, self.record(x, Step("known", -1, function.name, ("any",)), function.name))
            host = self._loaded[memo]
        elif function.step is not None:
            host = Host(self.objects[function.step], function.step)
        else:
            return None
        found = self.load(host, "rules", None, GLOBAL, f"the rules of {self.labels[host.step]}")
        return None if found is UNBOUND else Rules(*found)


def _has_identity(value: Object) -> bool:
    return isinstance(value, View | Entity) or any(map(_has_identity, decompose(value) or ()))
