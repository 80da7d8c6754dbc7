"""Brings live Python objects into a compilation, and notes each in the manifest."""

from __future__ import annotations

import builtins
import types
from dataclasses import replace
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from enzpy import activities
from enzpy.compiler import manifest
from enzpy.compiler.frontend.registry import Intrinsic
from enzpy.compiler.frontend.tracer import Tracer
from enzpy.compiler.frontend.values import (
    BOOL8,
    FLOAT32,
    FLOAT64,
    INT64,
    UNBOUND,
    Annotated,
    Cell,
    Container,
    Descriptor,
    Entries,
    Foreign,
    Function,
    Host,
    Known,
    Namespace,
    Object,
    Partial,
    Range,
    Record,
    Scalar,
    Unusable,
    storage,
)
from enzpy.compiler.frontend.views import View
from enzpy.compiler.ir.fold import typed_literal
from enzpy.compiler.ir.nodes import Extent, Failure, Value, const
from enzpy.compiler.ir.types import INT, MAX_EXTENT, NARROW_RANGES, pointer
from enzpy.compiler.job import Parameter
from enzpy.compiler.manifest import Kind, Step
from enzpy.compiler.source import SourceUnavailable, recover
from enzpy.errors import CompileError
from enzpy.rules.custom import Rules
from enzpy.structures import field_names, is_in_standard_library

# How an object was reached, which decides whether its numbers are compiled in.
ARGUMENT, CAPTURED, GLOBAL, STATIC, SHADOW = "argument", "captured", "global", "static", "shadow"
_PYTHON_NUMBERS = {"float": FLOAT64, "int": INT64, "bool": BOOL8}
_SHARED_KINDS = (*manifest.MUTABLE_KINDS, "function", "module", "class", "external")
_MOST_STEPS = 50_000


def odd_tuple(cls: type) -> Unusable | None:
    """The compiler uses a user's tuples as they are, so they must read as tuples do."""
    own = [name for name in ("__getitem__", "__iter__", "__len__") if getattr(cls, name) is not getattr(tuple, name)]
    return Unusable(f"`{cls.__name__}` is a tuple with its own `{own[0]}`", "make it a dataclass") if own else None


class ShadowArray:
    """An array that was given as a shadow. It takes its shape and strides from its primal."""

    def __init__(self, host: Host) -> None:
        self.host = host


class Importer:
    def __init__(self, t: Tracer, merge_arrays: bool) -> None:
        self.t = t
        self.steps: list[Step] = []
        self.objects: list[Any] = []
        self.labels: list[str] = []
        self.parameters: list[Parameter] = []
        self.signature: list[list[Value]] = []  # the IR values of each parameter
        self.extents: dict[Value, Extent] = {}
        self.views: dict[Value, View] = {}  # each array that was passed in, by its pointer
        self.slots: dict[Cell, tuple[Object, int, str, Any]] = {}  # first value, and where it lives in Python
        self.varying_integers = False  # whether a captured integer has been left to run time
        self.merge_arrays = merge_arrays
        self.classes: dict[type, Namespace] = {}
        self.members: dict[Enum, int] = {}  # the step of each member of an enum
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
            shared = key == "__globals__"
            kind = ("same", self._first_seen[id(x)]) if shared and id(x) in self._first_seen else ("any",)
            kind = manifest.describe(None) if x is None else kind
            step = self._record(x, Step(access, parent.step, key, kind), self.labels[parent.step])
            self._loaded[memo] = Host(x, self._first_seen.setdefault(id(x), step) if shared else step)
        host: Host = self._loaded[memo]
        return host

    def own(self, x: Any) -> Object:
        """An object of enzpy's own or of a library that it trusts, which is taken as it is."""
        kind = manifest.constant_kind(x) or manifest.describe(x)
        if isinstance(x, Intrinsic) or x is NotImplemented:
            return x
        if isinstance(x, types.FunctionType) and x.__module__.startswith("enzpy.library"):
            kind = ("function",)
        if ("own", id(x)) not in self._loaded:
            self._loaded["own", id(x)] = (x, self._convert(Host(x, None), kind, STATIC))
        return self._loaded["own", id(x)][1]

    def _record(self, x: Any, step: Step, label: str) -> int:
        if len(self.steps) >= _MOST_STEPS:
            raise CompileError(f"the arguments hold more than {_MOST_STEPS} separate objects", remedy="use arrays")
        self.steps.append(step)
        self.objects.append(x)
        self.labels.append(label)
        return len(self.steps) - 1

    def _visit(self, x: Any, step: Step, role: str, label: str) -> Object:
        kind = self._kind(x, role)
        shared = kind[0] in _SHARED_KINDS or (kind[0] == "array" and self.merge_arrays)
        if shared and id(x) in self._first_seen:
            first = self._first_seen[id(x)]
            self._record(x, step._replace(kind=("same", first)), label)
            return self._loaded.get(first, Unusable(f"`{label}` contains itself"))
        index = self._record(x, step._replace(kind=kind), label)
        if shared:
            self._first_seen[id(x)] = index
        with self.t.b.outside(self.t.b.root):
            self._loaded[index] = value = self._convert(Host(x, index), kind, role)
        return value

    def _kind(self, x: Any, role: str) -> Kind:
        kind = manifest.describe(x)
        if role == SHADOW:
            return ("any",) if kind[0] in ("array", "refused") else kind
        if kind[0] in ("int", "bool") or (kind[0] == "scalar" and not kind[1].startswith("float")):
            policy = self.t.lessons.fixed_integers
            fixed = role == STATIC or abs(int(x)) >= 2**63
            fixed |= role != ARGUMENT and (
                kind[0] == "bool" or policy == "all" or (role, policy) == (GLOBAL, "globals")
            )
            self.varying_integers |= role != ARGUMENT and not fixed
        else:
            fixed = role == STATIC
        if fixed and kind[0] == "numbers":
            return ("tuple" if isinstance(x, tuple) else "list", len(x))
        return (manifest.constant_kind(x) if fixed else None) or kind

    # Cells that stand for a place in Python.

    def slot(self, owner: Host, access: str, key: Any, value: Object, name: str | None = None) -> Cell:
        cell = Cell(value, -1, name)
        if owner.step is None:
            cell.sealed = True
        else:
            self.slots[cell] = (value, owner.step, access, key)
        return cell

    def global_cell(self, function: Host, name: str) -> Cell:
        namespace = self.pass_through(function, "attr", "__globals__")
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
                x = manifest.resolve(function.name)
                self._loaded[memo] = Host(x, self._record(x, Step("known", -1, function.name, ("any",)), function.name))
            host = self._loaded[memo]
        elif function.step is not None:
            host = Host(self.objects[function.step], function.step)
        else:
            return None
        found = self.load(host, "rules", None, GLOBAL, f"the rules of {self.labels[host.step]}")
        return None if found is UNBOUND else Rules(*found)

    # One method for each kind.

    def _convert(self, host: Host, kind: Kind, role: str) -> Object:
        name, x = kind[0], host.object
        if name in _PYTHON_NUMBERS or name == "scalar":
            return self._scalar(host, _PYTHON_NUMBERS.get(name) or np.dtype(kind[1]), weak=name != "scalar")
        if name == "constant":
            if isinstance(x, np.generic) and x.dtype.kind in "biuf":
                return Scalar(typed_literal(storage(x.dtype).loaded, x.item()), x.dtype)
            if isinstance(x, Enum) and isinstance(x, int | float | str):
                self.mixed_in.setdefault(x.value, []).append(x)
                return x.value
            if isinstance(x, Enum) and host.step is not None:
                self.members[x] = host.step
                self.load(host, "attr", "__class__", role)
            return x
        if name == "known":
            return Known(kind[1], x)
        if name in ("module", "class"):
            return self.classes.setdefault(x, Namespace(x, host.step)) if name == "class" else Namespace(x, host.step)
        if name in ("missing", "any"):
            return UNBOUND if name == "missing" else ShadowArray(host)
        converter = getattr(self, f"_{name}", None)
        return converter(host, kind, role) if converter else self._unusable(host, kind, role)

    def _label(self, host: Host) -> str:
        return repr(host.object) if host.step is None else self.labels[host.step]

    def _unusable(self, host: Host, kind: Kind, role: str) -> Unusable:
        label = self._label(host)
        if kind[0] == "refused":
            remedy = kind[2] if kind[2:] else "pass a plain array of float64, float32, integers or bools"
            return Unusable(f"`{label}` is {kind[1]}, which enzpy cannot take", remedy, TypeError)
        if callable(host.object):
            name = getattr(host.object, "__name__", label)
            remedy = f"wrap it as `enzpy.rules.external({name}, returns=...)`, then give that a derivative rule"
            return Unusable(f"cannot compile `{name}`: it has no Python source", remedy, step=host.step)
        remedy = "use numbers, arrays, tuples, lists, dicts with string keys, dataclasses and functions"
        problem = f"`{label}` is a `{type(host.object).__name__}`, which cannot be compiled"
        return Unusable(problem, remedy, TypeError if role == ARGUMENT else CompileError, host.step)

    def _add_parameter(self, parameter: Parameter, values: list[Value]) -> None:
        self.parameters.append(parameter)
        self.signature.append(values)
        self.t.seen_float32 |= parameter.dtype == FLOAT32.name

    def _name(self, host: Host) -> str:
        return (
            "".join(c if c.isalnum() else "_" for c in self._label(host).replace("the shadow of", "d"))
            .strip("_")
            .replace("__", "_")
        )

    def _scalar(self, host: Host, dtype: np.dtype[Any], weak: bool) -> Scalar:
        assert host.step is not None
        element = storage(dtype)
        ir = Value(element.loaded, self._name(host), *NARROW_RANGES.get(element, ()))
        self._add_parameter(Parameter(host.step, dtype.name), [ir])
        return Scalar(ir, dtype, weak)

    def _array(self, host: Host, kind: Kind, role: str) -> Object:
        if host.step is None:
            return self._unusable(host, kind, role)
        dtype, ndim, contiguous, name = np.dtype(kind[1]), kind[2], kind[3] == "C", self._name(host)
        first = Value(pointer(storage(dtype)), name)
        shape = [Value(INT, f"{name}_shape{axis}", 0, MAX_EXTENT) for axis in range(ndim)]
        strides = [
            Value(INT, f"{name}_stride{axis}", -MAX_EXTENT, MAX_EXTENT) for axis in range(ndim * (not contiguous))
        ]
        self._add_parameter(Parameter(host.step, dtype.name, ndim, contiguous), [first, *shape, *strides])
        if self.t.lessons.unit_axes or self.t.lessons.fixed_extents:
            shape = [self._extent(host, axis, size) for axis, size in enumerate(shape)]
        view = View.dense(self.t.b, first, dtype, shape) if contiguous else View.strided(first, dtype, shape, strides)
        self.extents[first], self.views[first] = Extent(view.shape, None if contiguous else view.strides), view
        return view

    def _extent(self, host: Host, axis: int, size: Value) -> Value:
        """A literal in place of an extent, if an earlier attempt needed to know it."""
        lessons, label, known = self.t.lessons, self._label(host), None
        if size.name in lessons.fixed_extents:
            known = self.load(host, "extent", axis, STATIC, f"{label}.shape[{axis}]")
        elif lessons.unit_axes:
            pattern = self.load(host, "unit axes", None, STATIC, f"the axes of length 1 in {label}")
            known = 1 if pattern[axis : axis + 1] == "1" else None
        if known is None:
            return size
        self.t.b.check(self.t.b.eq(size, known), Failure("ValueError", f"this was compiled for an extent of {known}"))
        return const(INT, known)

    def _numbers(self, host: Host, kind: Kind, role: str) -> Object:
        if role == SHADOW:
            return ShadowArray(host)
        view = self._array(host, ("array", kind[2], 1, "C"), role)
        fixed = isinstance(host.object, tuple)
        self.views[view.pointer] = replace(view, sequence=tuple if fixed else list, readonly=fixed)
        return self.views[view.pointer]

    def _series(self, host: Host, kind: Kind, role: str) -> Object:
        return replace(self._array(host, ("array", kind[1], 1, "C"), role), readonly=True)

    def position_of(self, first: Value) -> int | None:
        return next((k for k, values in enumerate(self.signature) if values[0] is first), None)

    def is_on_device(self, view: View) -> bool:
        """An array that the code makes is where the arguments are."""
        position = self.position_of(view.pointer)
        steps = self.steps if position is None else [self.steps[self.parameters[position].step]]
        return not view.sequence and any(step.kind[0] == "array" and "cuda" in step.kind for step in steps)

    def argument_holding(self, first: Value) -> int | None:
        """The position of the argument that an array is part of; None if a function captured it."""
        position = self.position_of(first)
        assert position is not None
        step = self.steps[self.parameters[position].step]
        while step.access != "root":
            if step.parent < 0 or self.steps[step.parent].kind[0] in ("function", "class", "module"):
                return None
            step = self.steps[step.parent]
        return int(step.key[0])

    def shadow_array(self, shadow: ShadowArray, primal: View) -> View:
        position, step = self.position_of(primal.pointer), shadow.host.step
        assert position is not None
        assert step is not None
        first = Value(primal.pointer.type, f"d_{primal.pointer.name}")
        self._add_parameter(self.parameters[position]._replace(step=step, shadow_of=position), [first])
        self.extents[first], self.views[first] = (
            self.extents[primal.pointer],
            replace(primal, pointer=first, readonly=False),
        )
        return self.views[first]

    def _items(self, host: Host, keys: Any, role: str) -> tuple[Object, ...]:
        return tuple(self.load(host, "item", key, role) for key in keys)

    def _tuple(self, host: Host, kind: Kind, role: str) -> Object:
        items = self._items(host, range(kind[1]), role)
        if type(host.object) is tuple:
            return items
        if problem := odd_tuple(type(host.object)):
            return problem
        self.load(host, "attr", "__class__", role)
        return tuple.__new__(type(host.object), items)

    def _list(self, host: Host, kind: Kind, role: str) -> Object:
        return self._container(host, list, self._items(host, range(kind[1]), role))

    def _dict(self, host: Host, kind: Kind, role: str) -> Object:
        return self._container(host, dict, Entries(kind[1:], self._items(host, kind[1:], role)))

    def _container(self, host: Host, cls: type, contents: Object) -> Container:
        container = Container(cls, self.slot(host, "contents", None, contents), -1)
        container.step = host.step
        return container

    def _range(self, host: Host, kind: Kind, role: str) -> Object:
        return Range(*(self.load(host, "attr", name, role) for name in ("start", "stop", "step")))

    def _slice(self, host: Host, kind: Kind, role: str) -> Object:
        return slice(*(self.load(host, "attr", name, role) for name in ("start", "stop", "step")))

    def _method(self, host: Host, kind: Kind, role: str) -> Object:
        owner = self.load(host, "attr", "__self__", role, "self")
        return Partial(self.load(host, "attr", "__func__", role, host.object.__name__), (owner,))

    def _partial(self, host: Host, kind: Kind, role: str) -> Object:
        function, args, keywords = (self.load(host, "attr", name, role) for name in ("func", "args", "keywords"))
        entries = keywords.cell.value
        return Partial(function, args, tuple(zip(entries.keys, entries.values, strict=True)), Namespace(*host))

    def _property(self, host: Host, kind: Kind, role: str) -> Object:
        return Descriptor(kind[0], *(self.load(host, "attr", name, role) for name in ("fget", "fset")))

    def _cached_property(self, host: Host, kind: Kind, role: str) -> Object:
        return Descriptor(kind[0], self.load(host, "attr", "func", role))

    def _staticmethod(self, host: Host, kind: Kind, role: str) -> Object:
        return Descriptor(kind[0], self.load(host, "attr", "__func__", role))

    _classmethod = _staticmethod

    def _wrapper(self, host: Host, kind: Kind, role: str) -> Object:
        function = self.load(host, "attr", kind[1], role, self._label(host))
        if kind[2]:
            return Partial(Known("enzpy.apply_kernel"), (function, 1))
        return Partial(function, (), origin=Namespace(*host))

    def _numba_type(self, host: Host, kind: Kind, role: str) -> Object:
        return self.own(np.dtype(kind[1]).type)

    def _numba_ufunc(self, host: Host, kind: Kind, role: str) -> Object:
        function = self.load(host, "attr", "_dispatcher", role, self._label(host))
        return Partial(self.t.call(Known("numpy.vectorize"), function), (), origin=Namespace(*host))

    def _configured(self, host: Host, kind: Kind, role: str) -> Object:
        """What `kernel[blocks, threads]` is, for a kernel of Numba's."""
        kernel, stream = (
            self.load(host, "attr", name, how, name) for name, how in (("dispatcher", role), ("stream", STATIC))
        )
        grid = self.load(host, "attr", "griddim", ARGUMENT, "blocks")
        return Partial(Known("enzpy.apply_launch"), (kernel.args[0], (*kind[1:], 1), grid, stream))

    def _vectorized(self, host: Host, kind: Kind, role: str) -> Object:
        function = self.load(host, "attr", "pyfunc", role, self._label(host))
        return self.t.call(Known("numpy.vectorize"), function, kind[1] and tuple(kind[1]))

    def _transformed(self, host: Host, kind: Kind, role: str) -> Object:
        function = self.load(host, "attr", "_function", role, self._label(host))
        grid = (self.load(host, "attr", "_grid", ARGUMENT, "blocks"), None) if kind[1] == "launch" else ()
        return Partial(
            Known(f"enzpy.apply_{kind[1]}"), (function, kind[2], *grid), origin=None if grid else Namespace(*host)
        )

    def _external(self, host: Host, kind: Kind, role: str) -> Object:
        self.load(host, "attr", "signature", STATIC)
        return Foreign(host.object, host.step)

    def _cell(self, host: Host, kind: Kind, role: str) -> Object:
        name = self._label(host)
        return self.slot(host, "cell", None, self.load(host, "cell", None, role, name), name)

    def _object(self, host: Host, kind: Kind, role: str) -> Object:
        x = host.object
        if isinstance(x, activities.Annotation):
            value = self.load(
                host, "attr", "value", STATIC if isinstance(x, activities.Val) else role, self._label(host)
            )
            return Annotated(type(x).__name__, value, self.load(host, "attr", "shadows", role))

        def fetch(name: str) -> Cell | None:
            if name not in getattr(x, "__dict__", ()) and not isinstance(
                manifest.follow("class attr", type(x), name), types.MemberDescriptorType
            ):
                if hasattr(x, "__dict__"):  # were it given such an attribute later, that would hide the class's
                    self.load(self.pass_through(host, "attr", "__dict__"), "get", name, role)
                return None
            return self.slot(host, "attr", name, self.load(host, "attr", name, role), name)

        @cache
        def names() -> tuple[str, ...]:
            # Other attributes would make it another structure.
            if kind[2] is None and hasattr(x, "__dict__") and host.step is not None:
                self._record(vars(x), Step("attr", host.step, "__dict__", ("dict", *vars(x))), self._label(host))
            return field_names(x) or ()

        record = Record(
            self.load(host, "attr", "__class__", role), {}, -1, None if field_names(x) is None else names, fetch
        )
        record.step = host.step
        return record

    def _function(self, host: Host, kind: Kind, role: str) -> Object:
        x, code = host.object, host.object.__code__
        inner = role if role in (SHADOW, STATIC) else CAPTURED

        @cache
        def tree() -> Any:
            if is_in_standard_library(module := x.__globals__.get("__name__")):
                name = f"{module}.{code.co_qualname}"
                raise CompileError(f"`{name}` is not supported", remedy="call it through `enzpy.rules.external`")
            try:
                source = recover(code, x.__globals__)
            except SourceUnavailable as error:
                raise CompileError(f"cannot compile `{x.__name__}`: {error}") from None
            return source.tree, source

        @cache
        def captured() -> dict[str, Cell]:
            cells = self.pass_through(host, "attr", "__closure__") if code.co_freevars else host
            return {name: self.load(cells, "item", k, inner, name) for k, name in enumerate(code.co_freevars)}

        def default(name: str) -> Cell | None:
            positional = code.co_varnames[: code.co_argcount]
            if name in positional:
                index = positional.index(name) - len(positional)
                values = self.load(host, "attr", "__defaults__", GLOBAL, f"the defaults of {x.__name__}") or ()
                return Cell(values[index], -1) if -index <= len(values) else None
            values = self.load(host, "attr", "__kwdefaults__", GLOBAL, f"the defaults of {x.__name__}")
            entries = values.cell.value if values else Entries((), ())
            return Cell(entries.values[entries.keys.index(name)], -1) if name in entries.keys else None

        function = Function(tree, x.__name__, host, captured, default, -1)
        function.step = host.step
        return function
