"""Write-conflict resolution: picks one winner where threads of a differentiated kernel store through a data index.

    launch:                             launch:
      store %y[%index[%i]], %v    =>      store %owners[%index[%i]], %i
                                        launch:
                                          if %owners[%index[%i]] == %i:
                                            store %y[%index[%i]], %v

If an index repeats, any one thread wins, as it would have. But now the derivative is that of the winner's value.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from enzpy.compiler.analysis.aliases import Aliases, base_of
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.flow import Flows, defined_inside, definitions, reachable
from enzpy.compiler.gpu.ownership import Collisions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Atomic
from enzpy.compiler.ir.launches import is_launch
from enzpy.compiler.ir.nodes import ZERO, Access, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT

_UPDATES = (ops.STORE, ops.ACCUMULATE, ops.ATOMIC)
_PLAIN = frozenset((*_UPDATES, *ops.LOOPS, ops.LOAD, ops.ALLOC, ops.IF, ops.CHECK))


def settle_scatters(function: Function) -> Function:
    regions = (stmt for stmt in function.body.walk() if stmt.op in ops.REGIONS)
    launches = {stmt for region in regions for stmt in region.walk() if is_launch(stmt)}
    if not launches:
        return function
    aliases, extents = Aliases(function), Extents(function)
    scatters = {launch: found for launch in launches if (found := dict(_scatters(launch, aliases, extents)))}
    return _Settler(function, scatters).run(function) if scatters else function


def _scatters(launch: Stmt, aliases: Aliases, extents: Extents) -> Iterator[tuple[Stmt, Whole]]:
    """The stores to each array that one phase scatters into, if a launch of their own can work out where they go."""
    if not all(op.pure or op in _PLAIN for op in launch.ops):
        return
    inside, made, inputs = defined_inside(launch), definitions(launch.body), _inputs(launch)
    sharing, written = Collisions(launch, aliases), aliases.effects(launch).writes
    stores = [stmt for stmt in launch.walk() if stmt.op is ops.STORE and stmt.args[-1].type.is_float]

    def reads(starts: Sequence[object]) -> list[Stmt]:
        stmts = (made[x] for x in reachable(starts, inputs) if isinstance(x, Value) and x in made)
        return [stmt for stmt in stmts if stmt.op.reads]

    for base in dict.fromkeys(base_of(store.args[0]) for store in stores):
        own = [s for s in launch.walk() if s.op.data_operands is not None and aliases.may_alias(s.args[0], base)]
        phase, wholes = sharing.phase_of.get(own[0]), None if base in inside else extents.of([base])
        alike = all(s in stores and base_of(s.args[0]) is base and sharing.phase_of.get(s) is phase for s in own)
        if not (alike and wholes and wholes[0].base is base and phase in launch.body.stmts):
            continue
        if any(s.args[-1] in inside and reads(s.access.args) and sharing.collide(s, s) for s in own):
            kept = [*own, *(stmt for stmt in launch.walk() if stmt.op in (ops.CHECK, *ops.LOOPS))]
            if all(written.isdisjoint(aliases.roots(read.args[0])) for read in reads(kept)):
                yield from ((store, wholes[0]) for store in own)


def _inputs(launch: Stmt) -> dict[object, list[object]]:
    """What each value is computed from, and what decides whether and where each statement acts."""
    inputs, flows = defaultdict[object, list[object]](list), Flows()
    for stmt in launch.walk():
        inputs[stmt] += stmt.args[:1] if stmt.blocks else stmt.args[: -1 if stmt.op in _UPDATES else None]
        inputs[stmt] += stmt.body.params[1:2] if stmt.op is ops.WHILE else ()
        for source, target in flows.of(stmt):
            inputs[target].append(source)
        for dependent in (*stmt.results, *(nested for block in stmt.blocks for nested in block.stmts)):
            inputs[dependent].append(stmt)
    return inputs


class _Settler(Rewriter):
    def __init__(self, function: Function, scatters: dict[Stmt, dict[Stmt, Whole]]) -> None:
        super().__init__()
        self.scatters, self.on_device = scatters, function.on_device
        self.launch: Stmt | None = None
        self.owners: dict[Value, Value] = {}  # what stands for each base
        self.bidding = False

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt in self.scatters:
            self.launch, self.owners = stmt, {}
            for whole in {whole.base: whole for whole in self.scatters[stmt].values()}.values():
                lowest, elements = b.reach(*b.layout(whole.extent, self.__getitem__))
                first = b.add(lowest, whole.start(b, self.__getitem__))
                self.owners[whole.base] = b.offset(b.alloc(INT, elements, name="owners"), b.emit(ops.NEG, first))
            for self.bidding in (True, False):
                results = super().copy(stmt)
            self.launch = None
            return results
        if self.launch and stmt in self.scatters[self.launch]:
            self.store(stmt, self.launch)
            return ()
        if self.bidding and stmt.op in _UPDATES:
            return [b.cast(ZERO, result.type) for result in stmt.results]
        return super().copy(stmt)

    def store(self, stmt: Stmt, launch: Stmt) -> None:
        b, phase = self.b, next(phase for phase in launch.body.stmts if stmt in phase.walk())
        thread = b.add(b.mul(self[launch.body.params[0]], launch.launch.threads), self[phase.body.params[0]])
        owner = self.access(stmt).through(self.rebased(stmt.args[0], self.owners))
        if not self.bidding:
            # An atomic is not repeated, so the reverse sweep has no need of the array.
            winner = self.atomic("max", owner, ZERO) if self.on_device else b.load(owner)
            b.branch(b.eq(winner, thread), lambda: Rewriter.copy(self, stmt))
        elif self.on_device:
            self.atomic("exch", owner, thread)
        else:
            b.store(owner, thread)

    def atomic(self, kind: str, access: Access, operand: Value) -> Value:
        return self.b.add_stmt(ops.ATOMIC, (*access.args, operand), [Value(INT)], attrs=Atomic(kind))[0]
