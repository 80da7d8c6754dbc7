"""Which values and which memory carry a derivative: those that both vary with an input and matter to an output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import Flows, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.nodes import Block, Stmt, Value
from enzpy.compiler.ir.regions import Region
from enzpy.compiler.ir.types import INT

_FLAT = (ops.STOP, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)
_CHOICES = (ops.SELECT, *ops.EXTREMES, ops.STRONG_MUL)
_Edges = dict[Value, list[Value]]


def governs(stmt: Stmt, level: int) -> bool:
    """Whether the statement is a rule for the derivative at this level."""
    return stmt.op is ops.CUSTOM and stmt.attr(Rule).level == level


class Activity:
    """Memory is judged by classes: pointers that may stand for one another all have shadows, or none has.

    Note [Guarded derivatives]
    A branch not taken contributes nothing, even if it is infinite. Its zero must therefore survive being multiplied
    by the partials of whatever was computed before the choice (after it, in forward mode). `guarded` says which
    derivatives may be such a zero. A loop may run no times, which guards the scalars that it uses in the same way.
    So does an index from data, for the array that it picks from. An element that is overwritten with a constant, or
    that a literal index misses, is not taken either. Every boundary condition looks like that, so to keep stencils fast
    it guards only the ops that have poles.
    """

    def __init__(self, stmt: Stmt, aliases: Aliases) -> None:
        region, body = Region.of(stmt), stmt.body
        self._level, self._reverse = region.settings.level, stmt.op is ops.REVERSE
        self._parents: dict[Value, Value] = {}
        self._held: dict[Value, Value] = {}  # for a class of arrays of pointers: the class of those pointers
        self._flows = Flows()
        self._unify(body, aliases)

        self.successors: _Edges = defaultdict(list)
        self.predecessors: _Edges = defaultdict(list)
        self._chosen: list[Value] = []
        self._looped: list[Value] = []
        self._picking: set[Value] = set()  # the integers that come from data
        self._trace(body, False)
        inputs = [self._innermost(param) for param in body.params]
        shadowed = [node for node, param in zip(inputs, body.params, strict=True) if param.type.is_pointer]
        outputs = [self._innermost(result) for result in body.results[: region.outputs] if result.serial]
        arrays = [self._innermost(result) for result in body.results[: region.outputs] if result.type.is_pointer]
        self._varied = reachable(inputs, self.successors)
        self._active = self._varied & reachable(outputs + shadowed, self.predecessors)
        self._active.update(arrays)
        for pushed in (nested for nested in primal_statements(body) if nested.op is ops.PUSH):
            if any(slot.type.is_float and slot in self for slot in self.slots(pushed)):
                self._active.add(self.node(pushed.args[0]))
        self._compared = set(self._chosen)
        self._chosen += self._tabulated(body, aliases)

        if region.settings.guarded:
            self._chosen += outputs + shadowed
        edges = self.predecessors if self._reverse else self.successors
        scalars = {node: [x for x in others if x.type.is_float] for node, others in edges.items()}
        self._branched = reachable(self._chosen, edges)
        self._guarded = self._branched | reachable(self._looped, scalars)
        self._guarded_at_poles = reachable(self._partly_used(body), edges) if self._reverse else set()
        self._strong = region.settings.strong_zero
        self._only_guarded: set[Value] | None = None

    def __contains__(self, value: Value) -> bool:
        """Whether a float has a derivative, or a pointer a shadow."""
        return bool(value.serial) and self._innermost(value) in self._active

    def varies(self, value: Value) -> bool:
        return bool(value.serial) and self._innermost(value) in self._varied

    def may_be_passed_over(self, value: Value) -> bool:
        """Whether a choice is made on the value itself, so that its adjoint is often zero."""
        return value in self._compared

    def guarded_by_a_choice(self, value: Value) -> bool:
        """Whether it is guarded, and not just because a loop may run no times."""
        return self.node(value) in self._branched or value in self._guarded_at_poles

    def guard_only(self, values: set[Value]) -> None:
        """In place of what was found here, where all the calls of a function are merged."""
        self._only_guarded = values

    def guarded(self, value: Value) -> bool:
        if self._only_guarded is not None:
            return value in self._only_guarded
        has_poles = value in self._guarded_at_poles and value.source and value.source.op.cost >= ops.DIV.cost
        return self._strong or self.node(value) in self._guarded or bool(has_poles)

    def slots(self, stmt: Stmt) -> list[Value]:
        return list(self._flows.slots(stmt))

    def same_class(self, first: Value, second: Value) -> bool:
        return self.node(first) is self.node(second)

    # Classes of memory.

    def node(self, value: Value) -> Value:
        """What stands for the value in `successors` and `predecessors`: itself, or its class of memory."""
        leader = value
        while leader in self._parents:
            leader = self._parents[leader]
        if leader is not value:
            self._parents[value] = leader
        return leader

    def _innermost(self, value: Value) -> Value:
        while value.type.is_pointer and value.type.pointee.is_pointer:
            value = self._contents(value)
        return self.node(value)

    def _contents(self, container: Value) -> Value:
        return self._held.setdefault(self.node(container), Value(container.type.pointee))

    def _merge(self, first: Value, second: Value) -> None:
        if not (first.serial and second.serial) or (first := self.node(first)) is (second := self.node(second)):
            return
        self._parents[first] = second
        if first in self._held:
            self._merge(self._held.pop(first), self._contents(second))

    def _unify(self, body: Block, aliases: Aliases) -> None:
        outside: dict[Value, Value] = {}
        for pointer in body.free:
            for root in aliases.roots(pointer):
                self._merge(pointer, outside.setdefault(root, pointer))
            held, roots = pointer, aliases.roots(pointer)
            while held.type.is_pointer and held.type.pointee.is_pointer:  # the arrays in a list from outside
                held, roots = (
                    self._contents(held),
                    frozenset(x for root in roots for x in aliases.contents.get(root, ())),
                )
                for root in roots:
                    self._merge(held, outside.setdefault(root, held))
        for stmt in primal_statements(body):
            pairs: Iterable[tuple[Value, Value]] = self._flows.of(stmt)
            if stmt.op.pure or stmt.op is ops.SNAPSHOT:
                pairs = ((arg, stmt.result) for arg in stmt.args if arg.type.is_pointer)
            elif stmt.op.data_operands is not None and stmt.args[0].type.pointee.is_pointer:
                pairs = [(self._contents(stmt.args[0]), (stmt.results or stmt.args)[-1])]
            for source, target in pairs:
                if target.type.is_pointer:
                    self._merge(source, target)

    # The graph along which derivatives flow.

    def _link(self, source: Value, target: Value) -> None:
        if source.serial and _holds_floats(source) and _holds_floats(target):
            source, target = self.node(source), self.node(target)
            self.successors[source].append(target)
            self.predecessors[target].append(source)

    def _trace(self, block: Block, conditional: bool) -> None:
        for stmt in block.stmts:
            for source, target in self._edges(stmt):
                self._link(source, target)
            self._note_choices(stmt, conditional)
            if not governs(stmt, self._level):
                for nested in _primal_blocks(stmt):
                    self._trace(nested, conditional or _is_choice(stmt))

    def _edges(self, stmt: Stmt) -> Iterator[tuple[Value, Value]]:
        op = stmt.op
        if op.pure:
            if op not in _FLAT and stmt.results[0].type.is_float:
                yield from (
                    (arg, stmt.results[0]) for arg in stmt.args[: 1 if op in (ops.COPYSIGN, ops.TANH_SLOPE) else None]
                )
        elif governs(stmt, self._level):
            changed = [stmt.args[k] for k in stmt.attr(Rule).changes]
            outputs = [*stmt.results[: stmt.attr(Rule).outputs], *changed]
            yield from ((arg, output) for arg in stmt.args for output in outputs)
            yield from ((arg, arg) for arg in changed)
        elif stmt.blocks or op in (ops.PUSH, ops.POP, ops.CALL):
            yield from self._flows.of(stmt)
        elif op is not ops.CLOBBER and not stmt.attrs.inactive:
            sources = (*ops.pointers_read(stmt), *(arg for arg in stmt.args if arg.type.is_float))
            yield from (
                (source, target) for source in sources for target in (*stmt.results, *ops.pointers_written(stmt))
            )

    def _partly_used(self, body: Block) -> Iterator[Value]:
        """The values stored in an array that is later given a constant, or read at a literal index."""
        stored: _Edges = defaultdict(list)
        for stmt in (stmt for stmt in primal_statements(body) if stmt.op in (ops.LOAD, ops.STORE)):
            if stmt.op is ops.STORE and self.varies(stmt.args[-1]):
                stored[self.node(stmt.args[0])].append(stmt.args[-1])
            elif stmt.op is ops.STORE or not any(index.serial for index in stmt.access.subscripts):
                yield from stored.pop(self.node(stmt.args[0]), ())

    def _tabulated(self, body: Block, aliases: Aliases) -> Iterator[Value]:
        """A load from a table is a choice: an entry may never be taken, and a constant one has no tangent."""
        tables = {root for root, maker in aliases.makers.items() if maker.op is ops.ALLOC and maker.allocation.table}
        for stmt in primal_statements(body) if tables else ():
            if stmt.op is ops.STORE and stmt.args[0] in tables and _holds_floats(entry := stmt.args[-1]):
                is_given = entry in body.params
                if self._reverse or not (is_given or (self.varies(entry) and not entry.type.is_pointer)):
                    yield self._innermost(stmt.args[0])

    def _note_choices(self, stmt: Stmt, conditional: bool) -> None:
        if not self._reverse:
            chosen = list(stmt.results) if stmt.op in _CHOICES or _is_choice(stmt) else []
            chosen += ops.pointers_written(stmt) if conditional or stmt.attrs.absorbs else ()
            chosen += stmt.args[:1] if stmt.op is ops.STRONG_MUL else ()
        elif stmt.op in _CHOICES or stmt.attrs.absorbs:
            chosen = list(stmt.args)
        elif _is_choice(stmt):
            chosen = [value for value in stmt.free if value.type.is_float]
        else:
            picked = not self._picking.isdisjoint(stmt.args)
            chosen = list(ops.pointers_read(stmt)) if (conditional or picked) and stmt.op is not ops.ACCUMULATE else []
            if (stmt.op in (ops.LOAD, ops.CAST) or (stmt.op.pure and picked)) and stmt.result.type is INT:
                self._picking.add(stmt.result)
        self._chosen += [self.node(value) for value in chosen if _holds_floats(value)]
        if stmt.op is ops.FOR and self._reverse and stmt.args[0].low <= 0:
            self._looped += [value for value in stmt.body.free if value.type.is_float]


def _is_choice(stmt: Stmt) -> bool:
    return stmt.op is ops.WHILE or (stmt.op is ops.IF and not stmt.branch.loop_guard)


def _holds_floats(value: Value) -> bool:
    return (value.type.element or value.type).is_float


def _primal_blocks(stmt: Stmt) -> tuple[Block, ...]:
    return stmt.blocks[:1] if stmt.op is ops.CUSTOM else stmt.blocks


def primal_statements(block: Block) -> Iterator[Stmt]:
    for stmt in block.stmts:
        yield stmt
        for nested in _primal_blocks(stmt):
            yield from primal_statements(nested)
