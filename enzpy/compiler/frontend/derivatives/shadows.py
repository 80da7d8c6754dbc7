"""Pairs each differentiated leaf of the arguments with its shadows, and makes it an input of the region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, replace
from functools import partial

from enzpy.compiler.frontend.derivatives.declared_floats import as_float, declared_field, declared_in_tuples, is_integer
from enzpy.compiler.frontend.derivatives.derived_attributes import derived_names, outdated
from enzpy.compiler.frontend.flow.control import require
from enzpy.compiler.frontend.flow.trees import (
    children,
    corresponding,
    has_derivative,
    is_branch,
    is_float,
    is_float_array,
    leaves,
    moved,
    with_children,
)
from enzpy.compiler.frontend.python.attributes import new_attribute
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.inputs import ShadowArray
from enzpy.compiler.frontend.values.numbers import as_ir, convert, type_of
from enzpy.compiler.frontend.values.objects import (
    UNBOUND,
    Annotated,
    Cell,
    Container,
    Either,
    Entity,
    Entries,
    Function,
    Maybe,
    Object,
    Record,
    Unusable,
    is_number,
)
from enzpy.compiler.frontend.values.runtime_lists import Series
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View, require_same_shape
from enzpy.compiler.ir.nodes import Value
from enzpy.compiler.ir.regions import Batch
from enzpy.errors import CompileError
from enzpy.structures import Ref, cached_names, declares_float


@dataclass
class Slot:
    """A mutable cell of a duplicated structure."""

    cell: Cell
    shadows: list[Cell]
    inside: Object  # what the cell holds within the region
    label: str


@dataclass(frozen=True)
class Pending:
    """Stands, in a structure of derivatives, for the adjoint of a float input."""

    param: Value
    like: Object


@dataclass(frozen=True)
class Gathered:
    """Stands for the adjoint of a long tuple of floats, which is gathered in one array per member of the batch."""

    lanes: Sequence[View]


class Inputs:
    def __init__(self, t: Tracer, reverse: bool, width: int, rebuilds: bool = False) -> None:
        """If the function `rebuilds` its arguments, as for `vjp`, it sees to what follows from their fields."""
        self.t, self.reverse, self.width, self.rebuilds = t, reverse, width, rebuilds
        self.operands: list[Value] = []
        self.params: list[Value] = []
        self.partners: list[Batch] = []
        self.slots: list[Slot] = []
        self.originals: dict[int, tuple[Object, Object]] = {}  # by the identity of a leaf inside: it, and the outer one
        self.shadow_of: dict[Value, list[View]] = {}  # by a pointer parameter
        self.shadow_entities: dict[Entity, Sequence[Object]] = {}
        self.returned: set[int] = set()  # the identities of the floats whose adjoints go to no shadow
        self.afterwards: list[Callable[[], None]] = []
        self._arrays: dict[tuple[object, ...], View] = {}
        self._shadow_cells: set[Cell] = set()
        self._detached: dict[Cell, Object] = {}  # see `Record.detached`
        self._seen: dict[Entity | Cell, tuple[Object, ...]] = {}

    def take(self, argument: Annotated, label: str) -> tuple[Object, Object]:
        """The argument as the function is to receive it, and the structure of the derivatives to return for it."""
        activity, value = argument.activity, argument.value
        if activity in ("Const", "Val"):
            return value, None
        self.activity, value = activity, require(self.t, value)
        if activity == "Active":
            if not self.reverse:
                raise TypeError(
                    f"{label} is `Active`, which is for reverse mode; use `Duplicated(x, tangent)` with `Forward`"
                )
            return self._active(value, label, True)
        if activity == "MixedDuplicated" and not self.reverse:
            raise TypeError(f"{label} is `MixedDuplicated`, which is for reverse mode; use `Duplicated` with `Forward`")
        if is_integer(value) and not self.reverse:
            value = as_float(self.t, value)
        if (isinstance(value, View) and not value.is_float) or not (
            is_float(value)
            or is_branch(value)
            or isinstance(value, View)
            or children(value) is not None
            or isinstance(value, Function)
        ):
            raise TypeError(
                f"{label} is {describe(value)}, which has no derivative; use `Const`, or convert it to floats"
            )
        inside, returned = self._duplicated(value, argument.shadows, label, in_slot=False)
        return inside, returned if activity == "MixedDuplicated" else None

    def _add(self, leaf: Object, operand: Value, partners: Sequence[Value]) -> Object:
        self.operands.append(operand)
        self.params.append(Value(operand.type, operand.name))
        self.partners.append(tuple(partners))
        inside = moved(leaf, self.params[-1])
        self.originals[id(inside)] = (inside, leaf)
        return inside

    def _active(self, x: Object, label: str, integers_count: bool) -> tuple[Object, Object]:
        t, x = self.t, require(self.t, x)
        x = as_float(t, x) if integers_count and is_integer(x) else x
        if is_float(x):
            return self._add(x, as_ir(t, x), ()), Pending(self.params[-1], x)
        if _is_long_tuple(x):
            return self._long_tuple(replace(as_float(t, x), readonly=True), label)
        if isinstance(x, tuple):
            names = getattr(x, "_fields", None)
            parts = [
                self._active(item, f"{label}[{k}]", not names or declares_float(type(x), names[k]))
                for k, item in enumerate(x)
            ]
            return with_children(x, [p[0] for p in parts]), with_children(x, [p[1] for p in parts])
        if isinstance(x, Record) and x.frozen:
            fields = {
                n: self._active(c.value, f"{label}.{n}", declares_float(x.cls.object, n)) for n, c in x.cells().items()
            }
            inside, returned = (x.with_cells({n: t.cell(p[k], n) for n, p in fields.items()}, t.clock) for k in (0, 1))
            return self._without_derived(x, inside), returned
        if isinstance(x, View | Container | Record) or (isinstance(x, Function) and integers_count):
            instead = "MixedDuplicated" if label.endswith("]") or "." in label else "Duplicated"
            raise TypeError(
                f"{label} is {describe(x)}, which cannot be `Active`; use `{instead}(x, dx)`, with a shadow"
            )
        if integers_count:
            raise TypeError(f"{label} is `Active`, so it must be a float, but it is {describe(x)}")
        return x, None

    def _long_tuple(self, x: View, label: str) -> tuple[Object, Object]:
        lanes = [x.plain(self.t.b).zeros_like(self.t.b) for _ in range(self.width)]
        return self._array(x, lanes, label), Gathered(lanes)

    def _duplicated(
        self, x: Object, shadows: Sequence[Object], label: str, in_slot: bool, items_in_slots: bool = False
    ) -> tuple[Object, Object]:
        """A slot can be changed in place, as a field or an item of a list can."""
        t = self.t

        def paired() -> list[list[Object]]:
            def mismatch(shadow: Object) -> Exception:
                return TypeError(f"{label} is {describe(x)}, but its shadow is {_describe(shadow)} or has other keys")

            return [corresponding(x, shadow, partial(mismatch, shadow)) for shadow in shadows]

        if isinstance(x, Unusable) and x.error is TypeError and x.step is None:
            raise x.refuse()
        if isinstance(x, Maybe | Series) or isinstance(getattr(x, "choice", x), Either):
            raise CompileError(
                f"{label} is decided at run time, so it cannot be duplicated", remedy="use `grad` or `jvp`"
            )
        if _is_long_tuple(x) and x.is_float and self.reverse:
            self._require_mixed(label)
            return self._long_tuple(x, label)
        if x is None and any(is_float(shadow) or isinstance(shadow, View | ShadowArray) for shadow in shadows):
            raise TypeError(f"{label} is None, so its shadow must be None too")
        if (
            is_integer(x)
            and label not in t.hints.kept_integers
            and all(map(is_float, shadows))
            and (in_slot or not self.reverse)
        ):
            x = as_float(t, x)
            t.made_floats.append(label)
        if is_float_array(x):
            return self._array(x, shadows, label), None
        if is_float(x):
            return self._float(x, shadows, label, in_slot)
        if isinstance(x, Record) and x.fetch and not _is_declared(x) and all(shadow is x for shadow in shadows):
            return x, None  # an object that a shadow shares with its primal is a constant
        if is_branch(x):
            paired()
            return self._entity(x, shadows, label)
        if (parts := children(x)) is None:
            return x, None
        keys = x.keys if isinstance(x, Entries) else range(len(parts))
        groups = zip(keys, children(declared_in_tuples(t, x)) or (), *paired(), strict=True)
        taken = [self._duplicated(item, others, f"{label}[{key!r}]", items_in_slots) for key, item, *others in groups]
        return with_children(x, [p[0] for p in taken]), with_children(x, [p[1] for p in taken])

    def _require_mixed(self, label: str) -> None:
        if self.activity != "MixedDuplicated":
            remedy = "use `Active`" if "[" not in label and "." not in label else "use `MixedDuplicated`"
            raise TypeError(f"{label} is a float that cannot be changed in place, so it has no shadow; {remedy}")

    def _float(self, x: Object, shadows: Sequence[Object], label: str, in_slot: bool) -> tuple[Object, Object]:
        t = self.t
        if self.reverse and not in_slot:
            self._require_mixed(label)
        if (in_slot or not self.reverse) and not all(map(is_number, shadows)):
            raise TypeError(
                f"{label} is a float, but its shadow is {_describe(next(s for s in shadows if not is_number(s)))}"
            )
        tangents = [] if self.reverse else [convert(t, shadow, type_of(x)[0]) for shadow in shadows]
        inside = self._add(x, as_ir(t, x), tangents)
        if in_slot:
            return inside, None
        self.returned.add(id(inside))
        return inside, Pending(self.params[-1], x)

    def _entity(self, x: Entity, shadows: Sequence[Object], label: str) -> tuple[Object, Object]:
        t, frozen = self.t, isinstance(x, Record) and x.frozen
        inside, returned = dict[object, Object](), dict[object, Object]()
        if any(shadow is x for shadow in shadows) and self._holds_floats(x):
            raise ValueError(f"{label} is its own shadow")
        self.shadow_entities[x] = shadows
        if isinstance(x, Record) and not frozen and not self.rebuilds:
            for name in (*cached_names(x.cls.object), *x.others()):
                if stand_in := x.detached(name):
                    self._detached[x.cell(name) or new_attribute(t, x, name)] = stand_in
            self._detached.update((x.attributes[name], outdated(x, name)) for name in self._derived(x))
        for name, cell in x.cells().items():
            others = [shadow.cells()[name] for shadow in shadows]
            where = label if name is None else f"{label}.{name}"
            if cell in self._seen and not frozen:
                if self._seen[cell] != tuple(others) and self._holds_floats(cell.value):
                    raise ValueError(f"{where} is reached twice, with different shadows")
                returned[name] = None
                continue
            self._seen[cell] = tuple(others)
            inside[name], returned[name] = self._duplicated(
                declared_field(t, x, name, cell.value),
                [c.value for c in others],
                where,
                not frozen,
                isinstance(x, Container),
            )
            if not frozen:
                self._claim(others, inside[name], where)
                self.slots.append(Slot(cell, others, inside[name], where))

        def rebuilt(values: dict[object, Object]) -> Entity:
            return x.with_cells({name: t.cell(value) for name, value in values.items()}, t.clock)

        holds_derivatives = len(returned) == len(inside) and isinstance(x, Record | Container)
        return self._without_derived(x, rebuilt(inside)) if frozen else x, rebuilt(
            returned
        ) if holds_derivatives else None

    def _derived(self, x: Record) -> list[str]:
        return [] if self.rebuilds else derived_names(self.t, x, [*x.cells(), *x.others()])

    def _without_derived(self, x: Object, twin: Object) -> Object:
        twin.attributes.update((name, self.t.cell(outdated(x, name), name)) for name in self._derived(x))
        return twin

    def _claim(self, shadows: Sequence[Cell], contents: Object, label: str) -> None:
        for cell in shadows if any(map(is_float, own_leaves(contents))) else ():
            if cell in self._shadow_cells:
                raise ValueError(f"the shadow of {label} is also another shadow; make each with `make_zero`")
            self._shadow_cells.add(cell)

    @contextmanager
    def guarding_shadows(self) -> Iterator[None]:
        """Around the function, which must not meet the floats of a shadow."""
        t, hidden = (
            self.t,
            Unusable("a shadow is also used by the function itself", "make it with `make_zero`", ValueError),
        )
        before = {cell: cell.value for cell in self._shadow_cells}
        if any(slot.cell in before for slot in self.slots):
            raise hidden.refuse()
        for cell in before:
            t.assign(cell, hidden)
        yield
        for cell, value in before.items():
            if cell.value is not hidden:
                raise hidden.refuse()
            t.assign(cell, value)

    @contextmanager
    def detaching(self) -> Iterator[None]:
        """Around the function, which must not meet what was worked out from the fields before they had shadows."""
        before = {cell: cell.value for cell in self._detached}
        for cell, stand_in in self._detached.items():
            self.t.assign(cell, stand_in)
        yield
        for cell, value in before.items():
            if self._detached[cell] is UNBOUND or cell.value is self._detached[cell]:
                self.t.assign(cell, value)

    def _holds_floats(self, x: Object) -> bool:
        return any(map(has_derivative, leaves(self.t, x)))

    def _array(self, x: View, shadows: Sequence[Object], label: str) -> View:
        t, b = self.t, self.t.b
        key = (
            x,
            *(id(s.host.object) if isinstance(s, ShadowArray) and t.importer.merge_arrays else id(s) for s in shadows),
        )
        if key not in self._arrays:
            plain = x.plain(b)
            views = [self._shadow_array(plain, shadow, label) for shadow in shadows]
            self._arrays[key] = self._add(plain, plain.pointer, [view.pointer for view in views])
            self.originals[id(self._arrays[key])] = (self._arrays[key], x)
            self.shadow_of[self.params[-1]] = views
        return self._arrays[key]

    def _shadow_array(self, primal: View, shadow: Object, label: str) -> View:
        t, b = self.t, self.t.b
        if isinstance(shadow, ShadowArray) and t.inputs.position_of(primal.pointer) is not None:
            return t.inputs.shadow_array(shadow, primal)
        if not isinstance(shadow, View) or (shadow.dtype, shadow.ndim) != (primal.dtype, primal.ndim):
            raise TypeError(f"{label} is {describe(primal)}, but its shadow is {_describe(shadow)}")
        if shadow.readonly or shadow.pointer is primal.pointer:
            raise ValueError(f"the shadow of {label} is {'read-only' if shadow.readonly else 'part of the same array'}")
        require_same_shape(b, primal, shadow, "an array of shape {} has a shadow of shape {}")
        plain = shadow.plain(b)
        if plain.strides == primal.strides or (plain.contiguous and primal.contiguous):
            return replace(primal, pointer=plain.pointer, readonly=False)
        aligned = primal.zeros_like(b)
        copy_elements(t, shadow, aligned)
        self.afterwards.append(lambda: copy_elements(t, aligned, shadow))
        return aligned


def own_leaves(x: Object) -> list[Object]:
    """The leaves of what a cell holds, without going into other objects."""
    parts = children(x)
    return [x] if parts is None else [leaf for part in parts for leaf in own_leaves(part)]


def _is_long_tuple(x: Object) -> bool:
    return isinstance(x, View) and x.sequence is tuple and x.readonly


def _is_declared(x: Record) -> bool:
    return issubclass(x.cls.object, Ref) or is_dataclass(x.cls.object)


def copy_elements(t: Tracer, source: View, target: View) -> None:
    t.b.nest(target.shape, lambda index: t.b.store(target.access(t.b, index), t.b.load(source.access(t.b, index))))


def _describe(shadow: Object) -> str:
    return "an array" if isinstance(shadow, ShadowArray) else describe(shadow)
