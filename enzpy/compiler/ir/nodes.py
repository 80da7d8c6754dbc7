"""Values, statements, blocks and functions. Once built they are never changed: passes make new ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from enzpy.compiler.ir.attributes import NONE, PLAIN_LOOP, Allocation, Attributes, Branch, Launch, Loop
from enzpy.compiler.ir.types import BOOL, INT, INT_MAX, INT_MIN, Type
from enzpy.compiler.job.target import Target
from enzpy.errors import Span

A = TypeVar("A", bound=Attributes)

_PLAIN = (NONE, PLAIN_LOOP, Branch(), Allocation())
_serials = itertools.count(1)


@dataclass(frozen=True, eq=False, repr=False)
class Op:
    name: str
    pure: bool = False  # a function of its operands that cannot fail, so it may run anywhere or never
    fold: Callable[..., Any] | None = None  # its value on literals
    predicate: bool = False  # its result is a bool
    commutative: bool = False
    cost: float = 1.0  # roughly, in additions
    data_operands: int | None = None  # for an access to one element: how many operands follow the address
    reads: bool = False  # through its pointer operands, or those that its attributes list
    writes: bool = False  # likewise
    attributes: type[Attributes] = Attributes  # the kind of record that it takes
    observable: bool = False  # may raise, or do something besides touching the memory that it names

    def __repr__(self) -> str:
        return self.name


class Sum(Protocol):
    """`constant + sum(coefficient * atom)`. The arithmetic is in `linear.py`."""

    terms: Mapping[Value, int]
    constant: int


class Value:
    """The result of a statement, or a parameter of a block."""

    __slots__ = ("form", "high", "low", "name", "serial", "source", "type")

    def __init__(self, type_: Type, name: str | None = None, low: int = INT_MIN, high: int = INT_MAX) -> None:
        self.type, self.name = type_, name
        self.serial = next(_serials)
        self.source: Stmt | None = None  # set for the results of pure ops alone
        self.form: Sum | None = None  # an integer as a sum of other integers
        self.low, self.high = low, high  # what holds of an integer wherever it is used

    def like(self) -> Value:
        return Value(self.type, self.name, self.low, self.high)

    def made_by(self, *ops: Op) -> Stmt | None:
        return self.source if self.source is not None and self.source.op in ops else None

    def __repr__(self) -> str:
        return f"%{self.name or ''}.{self.serial}"


class Const(Value):
    """A literal. Equal literals are one object: make them with `const`."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, type_: Type, value: Any) -> None:
        super().__init__(type_)
        self.value, self.serial = value, 0
        if type_ is INT:
            self.low = self.high = value

    def __repr__(self) -> str:
        return "null" if self.type.is_pointer else repr(self.value)


_constants: WeakValueDictionary[tuple[Type, Any], Const] = WeakValueDictionary()


def const(type_: Type, value: Any) -> Const:
    if type_.is_float:
        value = float(value)
        key = (type_, value.hex())  # tells the zeros apart, and makes NaN equal to itself
    else:
        value = bool(value) if type_ is BOOL else (int(value) - INT_MIN) % 2**64 + INT_MIN
        key = (type_, value)
    return _constants.get(key) or _constants.setdefault(key, Const(type_, value))


def zero(type_: Type) -> Const:
    return const(type_, 0)


def literal(value: Value) -> Any:
    """The number that a value is known to be, else None."""
    return value.value if isinstance(value, Const) else None


TRUE, FALSE = const(BOOL, True), const(BOOL, False)
ZERO, ONE = const(INT, 0), const(INT, 1)
FOREVER = const(INT, 2**62)  # the count of a loop that only its condition ends


class Access(NamedTuple):
    """The element at `pointer + sum(subscript * stride)`. In-bounds subscripts that differ name different elements."""

    pointer: Value
    subscripts: tuple[Value, ...] = ()
    strides: tuple[Value, ...] = ()

    @property
    def args(self) -> tuple[Value, ...]:
        return (self.pointer, *self.subscripts, *self.strides)

    def through(self, pointer: Value) -> Access:
        return Access(pointer, self.subscripts, self.strides)


class Stmt:
    __slots__ = ("_free", "_ops", "args", "attrs", "blocks", "op", "results", "span")

    def __init__(
        self,
        op: Op,
        args: tuple[Value, ...],
        results: tuple[Value, ...],
        blocks: tuple[Block, ...],
        attrs: Attributes,
        span: Span | None,
    ) -> None:
        self.op, self.args, self.results = op, args, results
        self.blocks, self.attrs, self.span = blocks, attrs, span
        self._free: dict[Value, None] | None = None
        self._ops: frozenset[Op] | None = None

    def replace(self, **changes: Any) -> Stmt:
        fields = {name: getattr(self, name) for name in ("op", "args", "results", "blocks", "attrs", "span")}
        return Stmt(**fields | changes)

    def attr(self, kind: type[A]) -> A:
        """Its attributes, which must be of that kind."""
        assert isinstance(self.attrs, kind), self
        return self.attrs

    def with_attrs(self, **changes: Any) -> Stmt:
        """The same statement, but for some fields of its attributes."""
        record = self.op.attributes() if self.attrs is NONE else self.attrs
        return self.replace(attrs=replace(record, **changes))

    @property
    def is_plain(self) -> bool:
        """Whether its attributes say nothing."""
        return self.attrs in _PLAIN

    # These three may be asked of any statement, and say nothing of one that is of another kind.

    @property
    def loop(self) -> Loop:
        return self.attrs if isinstance(self.attrs, Loop) else PLAIN_LOOP

    @property
    def branch(self) -> Branch:
        return self.attrs if isinstance(self.attrs, Branch) else Branch()

    @property
    def allocation(self) -> Allocation:
        return self.attrs if isinstance(self.attrs, Allocation) else Allocation()

    @property
    def launch(self) -> Launch:
        assert isinstance(self.loop.grid, Launch), self
        return self.loop.grid

    def map_blocks(self, transform: Callable[[Block], Block]) -> Stmt:
        return self.replace(blocks=tuple(map(transform, self.blocks))) if self.blocks else self

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        return self.blocks[0]

    @property
    def access(self) -> Access:
        """The element that a load, store or update touches. Its other operands come last."""
        assert self.op.data_operands is not None
        rank = (len(self.args) - 1 - self.op.data_operands) // 2
        return Access(self.args[0], self.args[1 : 1 + rank], self.args[1 + rank : 1 + 2 * rank])

    @property
    def free(self) -> Mapping[Value, None]:
        """The values from outside that it uses, as an ordered set."""
        if self._free is None:
            self._free = {arg: None for arg in self.args if arg.serial}
            for block in self.blocks:
                self._free.update(block.free)
        return self._free

    @property
    def ops(self) -> frozenset[Op]:
        """Its own op and all those nested in it."""
        if self._ops is None:
            self._ops = frozenset((self.op,)).union(*(block.ops for block in self.blocks))
        return self._ops

    def walk(self) -> Iterator[Stmt]:
        """Itself and all nested statements, in order."""
        pending = [self]
        while pending:
            stmt = pending.pop()
            yield stmt
            for block in reversed(stmt.blocks):
                pending.extend(reversed(block.stmts))

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.op.name} {list(self.args)}"


class Block:
    __slots__ = ("_free", "_ops", "params", "results", "stmts")

    def __init__(self, params: Sequence[Value], stmts: Sequence[Stmt], results: Sequence[Value]) -> None:
        self.params, self.stmts, self.results = tuple(params), tuple(stmts), tuple(results)
        self._free: dict[Value, None] | None = None
        self._ops: frozenset[Op] | None = None

    def with_stmts(self, stmts: Sequence[Stmt]) -> Block:
        return Block(self.params, stmts, self.results)

    @property
    def free(self) -> Mapping[Value, None]:
        if self._free is None:
            used: dict[Value, None] = {}
            for stmt in self.stmts:
                used.update(stmt.free)
            used.update((result, None) for result in self.results if result.serial)
            for value in self.defined():
                used.pop(value, None)
            self._free = used
        return self._free

    @property
    def ops(self) -> frozenset[Op]:
        if self._ops is None:
            nested = (stmt.ops for stmt in self.stmts if stmt.blocks)
            self._ops = frozenset(stmt.op for stmt in self.stmts).union(*nested)
        return self._ops

    def defined(self) -> Iterator[Value]:
        """The values that it defines itself, not those of nested blocks."""
        yield from self.params
        for stmt in self.stmts:
            yield from stmt.results

    def walk(self) -> Iterator[Stmt]:
        for stmt in self.stmts:
            if stmt.blocks:
                yield from stmt.walk()
            else:
                yield stmt


class Extent(NamedTuple):
    """The shape and strides, in elements, of an array that a function is given."""

    shape: tuple[Value, ...]
    strides: tuple[Value, ...] | None = None  # None if it is dense


class Remark(NamedTuple):
    """What a pass has decided about a loop, for `explain`."""

    span: Span | None
    text: str


@dataclass(frozen=True)
class Function:
    """A whole program. Its parameters are the same objects from the front end to the back end."""

    name: str
    body: Block
    arrays: Mapping[Value, Extent] = field(default_factory=dict)
    overlapping: bool = False  # whether the arrays that it is given may share memory
    discarded: frozenset[Value] = frozenset()  # arrays whose final contents the caller does not want
    target: Target = field(default_factory=Target.host)

    @property
    def on_device(self) -> bool:
        return self.target.on_device

    remarks: tuple[Remark, ...] = ()

    def with_body(self, body: Block) -> Function:
        return replace(self, body=body)
