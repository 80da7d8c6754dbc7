"""The state of one compilation: the IR built so far, the cells, and the calls in progress."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from enzpy.compiler.frontend.values.importer import Importer
from enzpy.compiler.frontend.values.inputs import NativeInputs
from enzpy.compiler.frontend.values.objects import (
    Cell,
    Container,
    Entity,
    Entries,
    Object,
    Outdated,
    RemoteCell,
    Unusable,
    ZeroDimensional,
)
from enzpy.compiler.frontend.values.rolling import Rolling, RollingHints
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.builder import Builder, Scope
from enzpy.compiler.ir.nodes import FALSE, Stmt, Value
from enzpy.errors import CompileError, Span
from enzpy.rules.custom import Rules

_REMEDY = "make a new object instead of changing it, or keep what changes in an array"
_STALE = Unusable("this may be the same object as one that was changed, which only the running code can tell", _REMEDY)


class Unreachable(Exception):
    """The code that is being traced in a scope has certainly raised by now."""

    def __init__(self, b: Builder, message: str | None = None) -> None:
        self.scope, self.span, self.message = b.scope, b.span, message

    def end_at(self, scope: Scope) -> None:
        """Only the scope that raised can end there. One that was left half built would take its `raise` with it."""
        if scope is not self.scope:
            reason = f": {self.message}" if self.message else ""
            raise CompileError(f"this would raise for every element{reason}", self.span) from None


class Retrace(Exception):
    """Something has been added to the `Hints`, and tracing must begin again."""


class Parting(NamedTuple):
    """The arrays of one argument, each with its copy. See `overlaps.py`."""

    site: Hashable
    arrays: list[tuple[View, View]]
    is_complete: bool = True  # if not, it has just those that were used, in the order of their use


@dataclass(frozen=True)
class Dispatcher:
    """The function of Numba's that is being traced."""

    function: Object
    locals: Mapping[str, str]  # the dtypes that it declares for its variables


@dataclass
class Helper:
    """What is known of the calls of a function. See `flow/helpers.py`."""

    is_shared: bool = False
    # For each form of its arguments: the literals of the first call, and the positions of those that others change.
    literals: dict[Hashable, list[str]] = field(default_factory=dict)
    varying: dict[Hashable, set[int]] = field(default_factory=dict)


@dataclass
class Hints:
    """What earlier attempts at one job have shown."""

    recursive: set[object] = field(default_factory=set)  # the calls that cannot be inlined
    helpers: dict[Hashable, Helper] = field(default_factory=dict)
    shares_helpers: bool = True
    # Which captured integers are compiled in: "none", those that are "globals", or "all".
    fixed_integers: str = "globals"
    # An int in a structure is differentiated when its shadow is a float, but for these, which are needed as ints.
    kept_integers: set[str] = field(default_factory=set)
    unrolled: set[object] = field(default_factory=set)  # the loops that failed after an iteration was written out
    rolling: RollingHints = field(default_factory=RollingHints)
    asks_types: bool = False  # whether the code asks if a float is Python's or NumPy's
    writes_tables: bool = False  # whether a list's numbers keep one layout, so that a list within a list can change
    unit_axes: bool = False  # whether it is compiled in which axes of the arguments have length 1
    fixed_extents: set[str] = field(default_factory=set)  # the names of the arguments' extents that are compiled in
    keeps_logs: bool = False  # whether code that is run more than once calls Python: see `logs.py`
    # For each site where an argument is copied: the positions of the arrays whose copies must overlap as they do.
    overlaps: dict[Hashable, set[tuple[int, int]]] = field(default_factory=dict)
    single_objects: set[Hashable] = field(default_factory=set)  # those held twice in an argument that must stay one
    # The attributes, by class and name, that are read although they follow from fields; and where they are first read.
    derived_attributes: dict[tuple[type, str], Span | None] = field(default_factory=dict)
    prepared: set[tuple[type, str]] = field(default_factory=set)  # those that a method may have set before the call

    def need_derived(self, x: Object, span: Span | None) -> None:
        """Where a value is used, which may have to be computed again."""
        if isinstance(x, Outdated) and x.attribute not in self.derived_attributes:
            self.derived_attributes[x.attribute] = span
            raise Retrace

    def need_arrays_for(self, x: Object) -> None:
        """Where the code can tell an array with no axes from a number."""
        if isinstance(x, ZeroDimensional):
            self.zero_dimensional = True
            raise Retrace

    def about_helpers(self) -> int:
        """A number that grows with what is known of the shared ones, and is 0 if there are none."""
        return (
            sum(1 + sum(map(len, x.varying.values())) for x in self.helpers.values() if x.is_shared)
            * self.shares_helpers
        )

    def about_sharing(self) -> int:
        """A number that grows with each such lesson."""
        return len(self.single_objects) + sum(1 + len(pairs) for pairs in self.overlaps.values())

    real_orders: bool = False  # whether new arrays are laid out as NumPy's are: see `orders.py`
    real_gaps: bool = False  # whether they also have NumPy's gaps
    labels_objects: bool = False  # see `identities.py`
    passes_repeats: bool = False  # whether a broadcast goes through a branch, loop or list as itself, to be returned
    zero_dimensional: bool = False  # whether `np.where` of numbers really gives an array


class Tracer:
    importer: Importer
    inputs: NativeInputs

    def __init__(
        self, hints: Hints, call: Callable[[Tracer, Object, Sequence[Object], Mapping[str, Object]], Object]
    ) -> None:
        self.b, self.hints, self._call = Builder(), hints, call
        self.clock = 0
        self.nodes = 0  # how many statements and expressions have been traced
        self.activations: list[Any] = []
        # See `flow/helpers.py`: the weights of each helper's copies, its functions, and the scopes of those.
        self.inlined: dict[Hashable, list[int]] = {}
        self.shared: dict[Hashable, list[Any]] = {}
        self.shared_scopes: set[Scope] = set()
        # Of the derivatives around the present code, outermost first. None for one that does not look into it.
        self.modes: tuple[str | None, ...] = ()
        self.inert = False  # within an `inactive` function
        self.higher_order = False  # within a higher derivative, even where `modes` shows only one
        self.transposing: tuple[tuple[Object, int], ...] = ()  # each such rule, with the level that transposes it
        self.augmenting: tuple[Object, ...] = ()  # the `augmented` functions of split rules that are being called
        self.logs: tuple[tuple[Value, int], ...] = ()  # each with how many derivatives are around it, outermost first
        self.calls_external = False
        self.repeated: frozenset[int] = frozenset()  # the levels of the derivatives that are taken more than once
        self.in_repeated_rule = False  # which no log can serve, since its seeds differ
        self.in_kernel = False  # where integers wrap, and `math` keeps float32
        self.launch: Any = None  # what `library/cuda.py` knows of that kernel
        self.numba: Dispatcher | None = None  # where numbers have Numba's types
        self.seen_float32 = False
        self.made_floats: list[str] = []  # the labels of such ints as `Hints.kept_integers` is about
        self.list_hazards: set[str] = set()  # see `series.note_hazard`
        # The capacities of lists that get their room before a checkpointed loop, and how many items a step adds.
        self.reserved: dict[Value, int] = {}
        self.loosening: tuple[Object, ...] = ()
        self.python_arrays: dict[Value, int] = {}  # the index of each result that Python allocated
        self.returns_copies = False  # each array in the result is to be its own, in C order, for another framework
        self.sites: dict[Entity, int] = {}  # a number for each object that has needed a label
        self.loop_starts: dict[Scope, int] = {}  # when each loop began, by the clock
        # By pointer, the shape of each array made from a list, and whether that was empty: see `empty_lists.py`.
        self.listed_rows: dict[Value, tuple[tuple[Value, ...], Value]] = {}
        self.narrow_arrays: dict[Value, dict[Any, Value]] = {}  # by their pointers: see `narrow_arrays.py`
        self.reshapings: dict[Stmt, bool] = {}  # see `orders.note_reshaping`
        self.compacted: set[Value] = set()  # see `orders.with_gaps`
        # For each merge of two alias sets: the point by which both had been created.
        self.kinships: list[int] = []
        self.rules_met: list[Rules] | None = None  # collects the rules of the functions that are called
        self.ruled_copies: dict[Value, Value] = {}  # see `checks/ruled_copies.py`
        self.peeled: list[Scope] = []  # where a loop's first iteration was written out, with no way to undo it
        self.written: dict[Cell, Cell] = {}  # for a place in Python that holds arrays or objects: whether it was set
        self.mutates = False  # whether any function has changed an object or a container
        # Within `hasattr` and its kin: the scope and the depth of calls at which an `AttributeError` is caught.
        self.probe: tuple[Scope, int] | None = None
        self.called: set[object] = set()  # the syntax trees of the functions that have been traced
        self.setters: dict[tuple[type, str], Sequence[object]] = {}  # see `derived_attributes.retrace_if_prepared`
        self.partings: list[Parting] = []
        # For each of the twins that one object in an argument has become, and their cells: its `single_objects` keys.
        self.parted: dict[Entity | Cell, frozenset[Hashable]] = {}
        self.rolling = Rolling()
        self._journals: list[dict[Cell, Object]] = []

    def call(self, function: Object, /, *args: Object, **kwargs: Object) -> Object:
        return self._call(self, function, args, kwargs)

    @property
    def in_library(self) -> bool:
        """Whether the code being traced is enzpy's own."""
        return self.b.span is not None and self.b.span.anchor is None

    @property
    def replays(self) -> bool:
        """Whether the present code may be run again from a log."""
        return bool(self.logs) and self.hints.keeps_logs

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def cell(self, value: Object, name: str | None = None) -> Cell:
        return Cell(value, self.clock, name)

    def new_list(self, items: Sequence[Object]) -> Container:
        return Container(list, self.cell(tuple(items)), self.clock)

    def new_dict(self, entries: Mapping[Object, Object]) -> Container:
        return Container(dict, self.cell(Entries(tuple(entries), tuple(entries.values()))), self.clock)

    def assign(self, cell: Cell, value: Object) -> None:
        if isinstance(cell, RemoteCell):
            cell.write(value)
            return
        if self._journals:
            self._journals[-1].setdefault(cell, cell.value)
        cell.value = value

    def assigned(self) -> list[Cell]:
        """The cells that the present path has assigned."""
        return list(self._journals[-1]) if self._journals else []

    @property
    def depth(self) -> int:
        return len(self._journals)

    def changes_within(self, depth: int) -> dict[Cell, Object]:
        """The cells assigned in the journals opened since there were `depth`, each with its value before that."""
        return {cell: before for journal in reversed(self._journals[depth:]) for cell, before in journal.items()}

    def mutate(self, cell: Cell, value: Object) -> None:
        """Change an object's attribute or contents."""
        may_alias = cell.may_alias or [cell]
        if any(other.sealed for other in may_alias):
            raise CompileError("this object is changed, but which object it is was decided at run time", None, _REMEDY)
        self.mutates |= bool(self.activations)
        for other in may_alias:
            self.hints.single_objects.update(self.parted.get(other, ()))
            self.assign(other, value if other is cell else _STALE)
        if cell in self.written:
            self.assign(self.written[cell], True)

    def note_copy(self, original: Entity | Cell, copy: Entity | Cell) -> None:
        if original in self.parted:
            self.parted[copy] = self.parted[original]

    def relate(self, first: Cell, second: Cell) -> None:
        """Note that two cells may be one place in Python, so that changing either makes the other unusable."""
        ours, theirs = first.may_alias or [first], second.may_alias or [second]
        if second not in ours:
            self.kinships.append(max(min(cell.born for cell in family) for family in (ours, theirs)))
            ours += theirs
            for cell in ours:
                cell.may_alias = ours

    @contextmanager
    def journal(self) -> Iterator[dict[Cell, Object]]:
        """Undo the assignments made within. The dict then holds the last value of each cell that was assigned."""
        entries: dict[Cell, Object] = {}
        self._journals.append(entries)
        try:
            yield entries
        finally:
            self._journals.pop()
            for cell, before in entries.items():
                entries[cell], cell.value = cell.value, before

    @contextmanager
    def setting(self, **changes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)

    def fail(self, failure: Failure, *details: Value) -> NoReturn:
        """Raise at run time, if this point is reached."""
        self.b.check(FALSE, failure, *details)
        raise Unreachable(self.b, failure.message)
