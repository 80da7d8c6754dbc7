"""The reverse sweep: the adjoint of every statement, last to first.

It reads the values of the primal from a `Memory`, and adds to adjoints and shadows:

    %v = load %x[%i]   =>   %d_v = mul %d_y, (cos %v)
    %y = sin %v             accumulate %d_x[%i], %d_v
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from enzpy.compiler.analysis.activity import governs
from enzpy.compiler.autodiff.checkpointing import Checkpointed, Snapshots
from enzpy.compiler.autodiff.companions import RuleDropper
from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.matrices import SavedOperands, differentiate
from enzpy.compiler.autodiff.per_iteration import PerIteration, only_sums
from enzpy.compiler.ir import logs, ops
from enzpy.compiler.ir.attributes import Rule, StackSlot
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.calls import called_outside
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import FALSE, ZERO, Access, Block, Op, Stmt, Value, const, zero
from enzpy.compiler.ir.regions import Batch, Region, flat, grouped
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, CODE, INT
from enzpy.errors import CompileError


class Memory(Protocol):
    """Where the reverse sweep gets the primal's values from."""

    saved: SavedOperands

    def get(self, key: Key) -> Value: ...

    def begin(self, block: Block, counter: Value | None) -> None:
        """The adjoint of a block starts in the current scope. `counter` says which iteration it is of."""

    def trips(self, loop: Stmt) -> Value: ...

    def uses_stack(self, stmt: Stmt) -> bool: ...

    def ran_late(self, stmt: Stmt, results: Sequence[Value]) -> None: ...


class Adjoints:
    def __init__(self, context: Context, per_iteration: PerIteration, b: Builder, memory: Memory) -> None:
        self.context, self.per_iteration, self.b, self.memory = context, per_iteration, b, memory
        self.active, self.width = context.active, context.settings.width
        self.bar: dict[Value, Batch] = {}
        self.homes: dict[Stmt, Scope] = {}  # where the adjoint of each function is to be defined
        self.functions: dict[Value, Value] = {}  # the name of that adjoint, for each name of the function
        self.renamed: dict[object, object] = defaultdict(object)  # slots

    # Adjoints of values.

    def floats(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value.type.is_float and value in self.active]

    def read(self, values: Iterable[Value]) -> list[Value]:
        return flat([self.bar.get(value) or (zero(value.type),) * self.width for value in values])

    def write(self, values: Sequence[Value], lanes: Sequence[Value]) -> None:
        self.bar.update(zip(values, grouped(lanes, self.width), strict=True))

    def add(self, value: Value, lanes: Sequence[Value]) -> None:
        if value in self.active:
            with self.b.contracting():
                self.bar[value] = tuple(map(self.b.add, self.read([value]), lanes))

    def add_each(self, values: Sequence[Value], lanes: Sequence[Value]) -> None:
        for value, group in zip(values, grouped(lanes, self.width), strict=True):
            self.add(value, group)

    def primal(self, value: Value) -> Value:
        return self.memory.get((value, PRIMAL)) if value.serial else value

    def shadows(self, pointer: Value) -> Batch:
        return tuple(self.memory.get((pointer, lane)) for lane in self.context.lanes)

    def shadow_accesses(self, stmt: Stmt) -> list[Access]:
        pointer, subscripts, strides = stmt.access
        where = tuple(map(self.primal, subscripts)), tuple(map(self.primal, strides))
        return [Access(shadow, *where) for shadow in self.shadows(pointer)]

    # Blocks.

    def sweep(self, block: Block) -> None:
        self.homes.update((stmt, self.b.scope) for stmt in block.stmts if stmt.op is ops.FUNCTION)
        for stmt in reversed(block.stmts):
            self.b.span = stmt.span
            if stmt.op.pure:
                if stmt.results[0] in self.bar:
                    self.pure(stmt)
            elif stmt in self.per_iteration:
                self.fused(stmt)
            elif stmt in self.per_iteration.checkpointed:
                self.checkpointed(self.per_iteration.checkpointed[stmt])
            elif stmt.op is not ops.FUNCTION and self.context.touches_derivatives(stmt):
                _ADJOINTS.get(stmt.op, Adjoints.opaque)(self, stmt)

    def nested(
        self,
        block: Block,
        seeds: Sequence[tuple[Value, Batch]],
        outer: Sequence[Value],
        totals: Sequence[Value],
        counter: Value | None = None,
    ) -> Callable[[Sequence[Value]], list[Value]]:
        """Reverse a block that adds to the `totals` of `outer` values. The result reads the adjoints that it leaves."""
        saved, self.bar = self.bar, {}
        self.write(outer, totals)
        self.memory.begin(block, counter)
        for value, lanes in seeds:
            self.add(value, lanes)
        self.sweep(block)
        left, self.bar = self.bar, saved
        return lambda values: flat([left.get(value) or (zero(value.type),) * self.width for value in values])

    def outer_floats(self, stmt: Stmt) -> list[Value]:
        """The active floats from outside that the statement's blocks use, themselves or through a call."""
        used = [value for block in stmt.blocks for value in block.free]
        for name in called_outside(stmt):
            used += self.outer_floats(self.context.functions[name]) if name in self.context.functions else ()
        return self.floats(dict.fromkeys(used))

    def positions(self, values: Sequence[Value]) -> Callable[[Sequence[Value]], list[Value]]:
        """Picks, from any list like `values`, the places where `values` has an active float."""
        chosen = [k for k, value in enumerate(values) if value.type.is_float and value in self.active]
        return lambda others: [others[k] for k in chosen]

    def seeds(self, values: Sequence[Value], lanes: Sequence[Value]) -> list[tuple[Value, Batch]]:
        return list(zip(values, grouped(lanes, self.width), strict=True))

    # Statements.

    def pure(self, stmt: Stmt) -> None:
        b, lanes = self.b, self.bar.pop(stmt.result)
        with b.contracting():
            factors = list(self.context.chain_rule(b, stmt, self.primal))
        for operand, scaled in factors:
            self.add(operand, [b.cast(scaled(lane), operand.type) for lane in lanes])

    def load(self, stmt: Stmt) -> None:
        if stmt.result in self.bar:
            for access, lane in zip(self.shadow_accesses(stmt), self.bar.pop(stmt.result), strict=True):
                self.b.accumulate(access, lane)

    def store(self, stmt: Stmt) -> None:
        value = stmt.args[-1]
        if not value.type.is_float or (stmt.op is ops.ACCUMULATE and value not in self.active):
            return
        accesses = self.shadow_accesses(stmt)
        if value in self.active:
            self.add(value, [self.b.load(access) for access in accesses])
        for access in accesses if stmt.op is ops.STORE else ():
            self.b.store(access, zero(value.type))

    def stack(self, stmt: Stmt) -> None:
        pick = self.positions(self.active.slots(stmt))
        values = pick(stmt.args[1:] if stmt.op is ops.PUSH else stmt.results)
        if values:
            shadow, attrs = self.shadows(stmt.args[0])[0], StackSlot(self.renamed[stmt.attr(StackSlot).slot])
            if stmt.op is ops.POP:
                self.b.add_stmt(ops.PUSH, [shadow, *self.read(values)], attrs=attrs)
            else:
                lanes = [Value(value.type) for value in values for _ in self.context.lanes]
                self.add_each(values, self.b.add_stmt(ops.POP, [shadow], lanes, attrs=attrs))

    def branch(self, stmt: Stmt) -> None:
        outer, pick = self.outer_floats(stmt), self.positions(stmt.results)
        totals, lanes = self.read(outer), self.read(pick(stmt.results))

        def arm(block: Block) -> Callable[[], list[Value]]:
            return lambda: self.nested(block, self.seeds(pick(block.results), lanes), outer, totals)(outer)

        then, otherwise = map(arm, stmt.blocks)
        self.write(outer, self.b.branch(self.primal(stmt.args[0]), then, otherwise, stmt.attrs))

    def loop(self, stmt: Stmt) -> None:
        b, body, context = self.b, stmt.body, self.context
        outer, pick = self.outer_floats(stmt), self.positions(body.params[1:])
        carried, lanes = pick(body.params[1:]), self.read(pick(stmt.results))
        trips = self.memory.trips(stmt)
        unordered = context.optimise and not self.memory.uses_stack(stmt) and only_sums(stmt, context)
        in_order = unordered or stmt.loop.parallel

        def iteration(step: Value, state: Sequence[Value]) -> list[Value]:
            counter = step if in_order else b.sub(b.sub(trips, 1), step)
            seeds = self.seeds(pick(body.results), state[: len(lanes)])
            adjoints = self.nested(body, seeds, outer, state[len(lanes) :], counter)([*carried, *outer])
            b.span = stmt.span
            return adjoints

        def run() -> Sequence[Value]:
            return b.loop(trips, start, iteration, ops.FOR, stmt.attrs)

        start = [*lanes, *self.read(outer)]
        if unordered and lanes and self.is_often_unused(stmt, pick(stmt.results)):
            any_seed: Value = FALSE
            for lane in lanes:
                any_seed = b.or_(any_seed, b.ne(lane, 0.0))
            finish: Sequence[Value] = b.branch(any_seed, run, lambda: start)
        else:
            finish = run()
        self.write(outer, finish[len(lanes) :])
        self.add_each(pick(stmt.args[1:]), finish[: len(lanes)])

    def is_often_unused(self, loop: Stmt, results: Sequence[Value]) -> bool:
        """Whether to skip its adjoint when its seeds are zero. An outer derivative would miss their own derivatives."""
        writes = (pointer for stmt in loop.walk() for pointer in ops.pointers_written(stmt))
        outermost = self.context.settings.level == 0 and loop.is_plain and not loop.ops & {ops.CALL, ops.CUSTOM}
        return (
            outermost
            and all(map(self.active.may_be_passed_over, results))
            and not any(p in self.active for p in writes)
        )

    def call(self, stmt: Stmt) -> None:
        """The adjoint function takes the adjoints of the results and the totals of the outer floats that it uses."""
        function = self.context.functions[stmt.args[0]]
        body, outer = function.body, self.outer_floats(function)
        returned, given = self.positions(body.results), self.positions(body.params)
        args = [*self.read(returned(stmt.results)), *self.read(outer)]
        if stmt.args[0] not in self.functions:
            with self.b.outside(self.homes[function]):
                self.function(function, outer, [Value(arg.type) for arg in args])
        self.b.span = stmt.span
        results = [Value(value.type) for value in (*given(body.params), *outer) for _ in self.context.lanes]
        self.b.add_stmt(ops.CALL, [self.functions[stmt.args[0]], *args], results)
        split = len(given(body.params)) * self.width
        self.write(outer, results[split:])
        self.add_each(given(stmt.args), results[:split])

    def function(self, stmt: Stmt, outer: Sequence[Value], params: Sequence[Value]) -> None:
        b, body, name = self.b, stmt.body, f"d_{stmt.result.name}"
        returned = self.floats(body.results)
        split = len(returned) * self.width
        self.functions.update((old, Value(CODE, name)) for old in (stmt.result, body.params[0]))
        with b.inside(b.open(Kind.SEALED, [self.functions[body.params[0]], *params])) as scope:
            left = self.nested(body, self.seeds(returned, params[:split]), outer, params[split:])
            block = scope.block(left([*self.floats(body.params), *outer]))
        b.span = stmt.span
        b.add_stmt(ops.FUNCTION, (), [self.functions[stmt.result]], [block], stmt.attrs)

    def rule(self, stmt: Stmt) -> None:
        context, rule = self.context, stmt.blocks[1]
        if not governs(stmt, context.settings.level):
            return
        for pointer in rule.free:
            read = any(context.aliases.roots(pointer) & context.aliases.effects(s).reads for s in rule.stmts)
            if read and context.overwrites.changes_after(stmt, pointer):
                raise CompileError(
                    f"the rule for `{stmt.attr(Rule).name}` reads a captured array that may change before it runs",
                    stmt.span,
                    "pass that array as an argument",
                )
        outputs = stmt.results[: stmt.attr(Rule).outputs]
        used = {value for nested in rule.stmts for value in nested.free}.union(rule.results)
        results = [
            self.primal(x) if p in used else zero(x.type) for x, p in zip(stmt.results, rule.params, strict=False)
        ]
        wanted = [const(BOOL, value in self.active) for value in (*stmt.args, *outputs)]
        wanted.append(const(BOOL, context.has_true_zeros(stmt)))
        copier = self.copier(rule.free)
        per_lane = []
        for lane in context.lanes:
            shadows = [self.derivative(arg, lane) for arg in stmt.args if arg.type.is_pointer]
            seeds = [self.derivative(output, lane) for output in outputs]
            per_lane.append(copier.inline(rule, [*results, *wanted, const(INT, lane), *shadows, *seeds]))
        for k, arg in enumerate(arg for arg in stmt.args if arg.type.is_float):
            self.add(arg, [adjoints[k] for adjoints in per_lane])

    def derivative(self, value: Value, lane: int) -> Value:
        if value.type.is_float:
            return self.read([value])[lane]
        return self.memory.get((value, lane)) if value in self.active else zero(value.type)

    def matrix_op(self, stmt: Stmt) -> None:
        differentiate(self.b, self.context, stmt, self.memory.get, self.memory.saved)

    def opaque(self, stmt: Stmt) -> None:
        if stmt.op is not ops.CLOBBER:
            self.context.refuse_opaque(stmt)

    # Checkpointed loops, one step at a time: see `checkpointing.py`.

    def checkpointed(self, restart: Checkpointed) -> None:
        b, loop, body, context = self.b, restart.loop, restart.replays.later, self.context
        described = (value for whole in (*restart.state, *restart.put_back) for value in whole.values)
        known = {value: self.primal(value) for value in (loop.args[0], *body.free, *described, *restart.values)}
        snapshots, count = Snapshots(restart, b, lambda value: known.get(value, value)), known[loop.args[0]]
        outer, pick = self.outer_floats(loop), self.positions(body.params[1:])
        pointers = [value for value in body.free if value.type.is_pointer and value in self.active]
        shadows, seeds = [self.shadows(value) for value in pointers], self.read(pick(loop.results))
        guarded = any(map(self.active.guarded, (*pick(body.results), *self.written(loop, pointers))))
        settings = replace(context.settings, piece=True, large=True, guarded=guarded, split=False)

        def copier(drops_rules: bool) -> RuleDropper:
            replay = RuleDropper(lambda stmt: drops_rules and governs(stmt, settings.level), b)
            replay.env = dict(known)
            return replay

        def reverse_one(counter: Value, carried: Sequence[Value], seeds: Sequence[Value]) -> Sequence[Value]:
            """Gives the adjoints of the carried floats, and then of the outer ones."""
            olds = [*pick(body.params[1:]), *outer, *pointers]
            inputs = (*pick(carried), *(known[value] for value in (*outer, *pointers)))
            partners = (*(() for _ in olds[: len(olds) - len(pointers)]), *shadows)
            region = Region(settings, inputs, partners, len(pick(carried)), tuple(grouped(seeds, settings.width)))
            with b.inside(b.open(Kind.SEALED, [value.like() for value in olds])) as scope:
                inner = copier(drops_rules=False)
                inner.bind(body.params, [counter, *carried])
                inner.bind(olds, scope.params)
                block = scope.block(pick(inner.inline(body, inner.values(body.params))))
            b.span, region = loop.span, region.knowing(context.zeros.renamed(inner.__getitem__))
            lanes = [Value(value.type) for value in olds if value.type.is_float for _ in context.lanes]
            b.add_stmt(ops.REVERSE, region.args, [*(x.like() for x in block.results), *lanes], (block,), region.attrs)
            return lanes

        def iteration(done: Value, state: Sequence[Value]) -> list[Value]:
            slot, counter = state[0], b.sub(b.sub(count, 1), done)
            carried: Sequence[Value] = snapshots.restore(counter if restart.every_step else slot)
            if not restart.every_step:
                start = b.load(snapshots.at(restart.steps, slot))
                slot, carried = snapshots.advance(
                    slot, start, counter, b.add(counter, 1), carried, lambda params: copier(True).inline(body, params)
                )
                slot = b.sub(slot, b.cast(b.eq(start, counter), INT))
            lanes = reverse_one(counter, carried, state[1 : 1 + len(seeds)])
            with b.contracting():
                return [slot, *lanes[: len(seeds)], *map(b.add, state[1 + len(seeds) :], lanes[len(seeds) :])]

        finals = [b.alloc(whole.base.type.pointee, snapshots.size(whole)) for whole in restart.put_back]
        for whole, final in zip(restart.put_back, finals, strict=True):
            snapshots.transfer(whole, final, ZERO, saving=True)
        _, *finish = b.loop(count, [known[restart.last], *seeds, *self.read(outer)], iteration)
        for whole, final in zip(restart.put_back, finals, strict=True):
            snapshots.transfer(whole, final, ZERO, saving=False)
        if restart.replays.log:
            logs.ask(b, "close_log", known[restart.replays.log])
        self.write(outer, finish[len(seeds) :])
        self.add_each(pick(loop.args[1:]), finish[: len(seeds)])

    # Fused statements: see `per_iteration.py`.

    def copier(self, needed: Iterable[Value]) -> Rewriter:
        copier = Rewriter(self.b)
        copier.env = {value: self.primal(value) for value in needed}
        return copier

    def fused(self, stmt: Stmt) -> None:
        unread = [] if stmt in self.per_iteration.delayed else self.per_iteration.totals(stmt)
        copier, outer = self.copier(value for value in stmt.free if value not in unread), self.outer_floats(stmt)
        copier.env |= {x: self.b.alloc(x.type.pointee, self.context.aliases.makers[x].args[0], True) for x in unread}
        pick = self.positions(stmt.results if stmt.op is ops.IF else stmt.body.params[1:])
        free = dict.fromkeys(value for block in stmt.blocks for value in block.free)
        pointers = [value for value in free if value.type.is_pointer and value in self.active]
        seeds = tuple(grouped(self.read(pick(stmt.results)), self.width))
        guarded = any(map(self.active.guarded, (*pick(stmt.results), *self.written(stmt, pointers))))
        region = Region(
            replace(self.context.settings, piece=True, large=False, guarded=guarded, split=False),
            tuple(copier.values([*outer, *pointers])),
            (*(() for _ in outer), *map(self.shadows, pointers)),
            len(seeds),
            seeds,
        )

        def piece(block: Block, args: Sequence[Value], totals: Sequence[Value]) -> list[Value]:
            return self.piece(copier, region, [*outer, *pointers], block, args, pick, totals)

        results: Sequence[Value]
        if stmt.op is ops.IF:
            totals = self.read(outer)
            both = copier.branch(
                stmt, lambda: piece(stmt.blocks[0], (), totals), lambda: piece(stmt.blocks[1], (), totals)
            )
            results, totals = both[: len(stmt.results)], list(both[len(stmt.results) :])
            self.write(outer, totals)
        else:
            results, sums = copier.extend(stmt, self.read(outer), lambda args, totals: piece(stmt.body, args, totals))
            self.write(outer, sums)
            self.add_each(pick(stmt.args[1:]), flat(seeds))
        if stmt in self.per_iteration.delayed:
            self.memory.ran_late(stmt, results)

    def written(self, stmt: Stmt, pointers: Sequence[Value]) -> list[Value]:
        aliases = self.context.aliases
        return [pointer for pointer in pointers if aliases.roots(pointer) & aliases.effects(stmt).writes]

    def piece(
        self,
        copier: Rewriter,
        region: Region,
        inputs: Sequence[Value],
        block: Block,
        args: Sequence[Value],
        pick: Callable[[Sequence[Value]], list[Value]],
        totals: Sequence[Value],
    ) -> list[Value]:
        """Emit a block as a region of its own. Returns its results, and `totals` with its adjoints added."""
        b, span = self.b, self.b.span
        inner = Rewriter(b)
        inner.env = dict(copier.env)
        with b.inside(b.open(Kind.SEALED, [value.like() for value in inputs])) as scope:
            inner.bind(inputs, scope.params)
            yielded = inner.inline(block, args)
        b.span = span
        body = scope.block([*pick(yielded), *yielded])
        results, adjoints = [value.like() for value in body.results], [Value(total.type) for total in totals]
        region = region.knowing(self.context.zeros.renamed(inner.__getitem__))
        b.add_stmt(ops.REVERSE, region.args, [*results, *adjoints], (body,), region.attrs)
        with b.contracting():
            added = list(map(b.add, totals, adjoints))
        return [*results[region.outputs :], *added]


_ADJOINTS: dict[Op, Callable[[Adjoints, Stmt], None]] = {
    ops.LOAD: Adjoints.load,
    ops.STORE: Adjoints.store,
    ops.ACCUMULATE: Adjoints.store,
    ops.PUSH: Adjoints.stack,
    ops.POP: Adjoints.stack,
    ops.IF: Adjoints.branch,
    ops.FOR: Adjoints.loop,
    ops.WHILE: Adjoints.loop,
    ops.CALL: Adjoints.call,
    ops.CUSTOM: Adjoints.rule,
    **dict.fromkeys(MATRIX_OPS, Adjoints.matrix_op),
}
