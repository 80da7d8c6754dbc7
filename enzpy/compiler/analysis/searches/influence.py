"""A program dependence graph: what each number is copied from, computed from, and chosen by.

Its nodes are scalars and roots of memory. Only floats are copied or computed: whatever passes through a comparison, an
integer or `stop_gradient` carries no derivative, and counts as control.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import Flows
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Rule
from enzpy.compiler.ir.nodes import Block, Stmt, Value
from enzpy.compiler.ir.regions import Region

_FLAT = (ops.STOP, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.RINT)


def holds_floats(value: Value) -> bool:
    return (value.type.element or value.type).is_float


def compared_by(stmt: Stmt) -> Sequence[Value]:
    """The floats that the statement uses with no derivative, as a comparison does."""
    if stmt.op is ops.COPYSIGN:
        return stmt.args[1:]
    discrete = stmt.op.predicate or stmt.op in _FLAT or (stmt.op is ops.CAST and not stmt.result.type.is_float)
    return stmt.args if discrete and stmt.args[0].type.is_float else ()


def place_of(stmt: Stmt) -> object:
    """Where in the user's source it is, whichever call led there."""
    return stmt.span.in_user_code()[0][:4] if stmt.span else stmt


class Edges:
    def __init__(self) -> None:
        self.after: dict[Value, list[Value]] = defaultdict(list)
        self.before: dict[Value, list[Value]] = defaultdict(list)

    def add(self, source: Value, target: Value) -> None:
        if source.serial:
            self.after[source].append(target)
        self.before[target].append(source)

    def onward(self, starts: Iterable[Value], through: Callable[[Value], bool] = bool) -> set[Value]:
        """The starts, and what they lead to by way of the nodes that `through` accepts."""
        return _closure(starts, self.after, through)

    def back(self, starts: Iterable[Value], through: Callable[[Value], bool] = bool) -> set[Value]:
        return _closure(starts, self.before, through)

    def cycle(self, node: Value) -> set[Value]:
        """Its strongly connected component. Empty if it is on no cycle."""
        onward = self.onward(self.after.get(node, ()))
        return self.back([node], onward.__contains__) if node in onward else set()


def _closure(starts: Iterable[Value], edges: dict[Value, list[Value]], through: Callable[[Value], bool]) -> set[Value]:
    found = set(starts)
    pending = list(found)
    while pending:
        for node in edges.get(pending.pop(), ()):
            if node not in found and through(node):
                found.add(node)
                pending.append(node)
    return found


class Influence:
    """Of the body of a region, a loop or a recursion. A function with a rule is not looked into."""

    def __init__(self, owner: Stmt, aliases: Aliases, stopped: Collection[Value]) -> None:
        self.aliases, self.stopped = aliases, stopped  # the pointers that `stop_gradient` has made
        self.copies, self.data, self.all = Edges(), Edges(), Edges()  # each holds those before it
        self.makers: dict[Value, list[Stmt]] = defaultdict(list)  # what computes a node, rather than copying to it
        self.comparisons: list[Stmt] = []
        self.stmts: list[Stmt] = []
        self._flows, self._loaded, self._defined = Flows(), set[Value](), set[Value]()
        list(self._flows.of(owner))  # so that the calls of a recursion are known
        self._add_block(owner.body, ())
        if owner.op in ops.LOOPS:
            self._copy_each(zip(owner.body.results, owner.body.params[1:], strict=True))

    def nodes(self, values: Iterable[Value]) -> list[Value]:
        return [node for x in values for node in (self.aliases.roots(x) if x.type.is_pointer else (x,))]

    def _link(self, sources: Iterable[Value], targets: Iterable[Value], *kinds: Edges) -> None:
        ends = self.nodes(targets)
        for value in sources:
            for source in self.nodes([value]):
                for target in ends:
                    carries = kinds and holds_floats(source) and holds_floats(target) and value not in self.stopped
                    for edges in (self.all, *kinds) if carries else (self.all,):
                        edges.add(source, target)

    def _copy(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        self._link(sources, targets, self.data, self.copies)

    def _copy_each(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for source, target in pairs:
            if not target.type.is_pointer:
                self._copy([source], [target])

    def _compute(self, stmt: Stmt, sources: Iterable[Value], targets: Sequence[Value]) -> None:
        self._link(sources, targets, self.data)
        for target in self.nodes(targets):
            self.makers[target].append(stmt)

    def _add_block(self, block: Block, guards: tuple[Value, ...]) -> None:
        for stmt in block.stmts:
            self.stmts.append(stmt)
            if stmt.op.pure:
                if not stmt.result.type.is_pointer:
                    self._add_pure(stmt)
                elif stmt.op is ops.SELECT:
                    self._link(stmt.args[:1], stmt.results)
            elif stmt.op is ops.CUSTOM:
                self._compute(stmt, stmt.args, [*stmt.results, *(stmt.args[k] for k in stmt.attr(Rule).changes)])
            elif stmt.blocks or stmt.op is ops.CALL:
                self._add_control(stmt, guards)
            else:
                self._add_memory(stmt, guards)

    def _add_pure(self, stmt: Stmt) -> None:
        op, args, results = stmt.op, stmt.args, stmt.results
        if op is ops.STOP:
            self._link(args, results)
            self.comparisons += [stmt] * (args[0] in self._loaded)  # as `argmin` and `sort` do to their keys
        elif compared := compared_by(stmt):
            self.comparisons.append(stmt)
            self._link(compared, results)
            if op is ops.COPYSIGN:
                self._compute(stmt, args[:1], results)
        elif op is ops.SELECT:
            self._link(args[:1], results)
            self._copy(args[1:], results)
        elif op in (*ops.EXTREMES, ops.CAST):
            self._copy(args, results)
        else:
            self._compute(stmt, args, results)

    def _add_control(self, stmt: Stmt, guards: tuple[Value, ...]) -> None:
        pairs = list(self._flows.of(stmt))
        self._copy_each(pairs)
        own = stmt.args[:1] if stmt.op in (ops.IF, *ops.LOOPS) else ()
        own += stmt.body.params[1:2] if stmt.op is ops.WHILE else ()
        self._link(own, stmt.results)
        if stmt.op is ops.CALL and stmt.args[0] not in self._defined:  # a recursion goes on
            self._link(guards, (target for _, target in pairs[: len(stmt.args) - 1]))
        self._defined.update(stmt.results if stmt.op is ops.FUNCTION else ())
        for block in stmt.blocks:
            self._add_block(block, (*guards, *own))
        if stmt.op in ops.REGIONS:
            derivatives = [*stmt.results[len(stmt.body.results) :], *ops.pointers_written(stmt)]
            self._compute(stmt, (*stmt.args, *stmt.body.results[: Region.of(stmt).outputs]), derivatives)

    def _add_memory(self, stmt: Stmt, guards: tuple[Value, ...]) -> None:
        read, written = ops.pointers_read(stmt), ops.pointers_written(stmt)
        results = [x for x in stmt.results if stmt.op is not ops.LOAD or not x.type.is_pointer]
        if stmt.op.data_operands is not None:
            self._link(stmt.access.subscripts, (*results, *written))
        self._link(guards, written)
        if stmt.op in (ops.LOAD, ops.SNAPSHOT):
            self._copy(stmt.args[:1], results)
            self._loaded.update(results)
        elif stmt.op is ops.STORE:
            self._copy([x for x in stmt.args[-1:] if not x.type.is_pointer], written)
        elif read or written:
            self._compute(stmt, (*read, *(x for x in stmt.args if x.type.is_float)), (*results, *written))
