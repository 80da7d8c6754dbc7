"""Software pipelining by shifted loop fusion and array contraction: the stages of a time step run in one loop.

    for i: store k[i], f(u[i])               for i carry(before):
    for i: store v[i], k[i] + k[i + 1]  =>     now = f(u[i]);  store v[i - 1], before + now;  yield now

`analysis/stages.py` finds such stages, as those of Runge-Kutta.

An element stays in registers from its first change to its last use, so it is stored once, and a scratch element not at
all. The few iterations at either end run in the original order, and so does the whole step if its arrays are short.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from enzpy.compiler.analysis.accesses import independent_iterations
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.stages import Line, Part, Run, is_sweep
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_LOOP, NONE, ZEROED
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import ZERO, Access, Block, Function, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT
from enzpy.compiler.optimise.memory.allocation import fill_with_zeros

_LEAST_MIDDLE, _COST_OF_AN_END = 24, 6  # in iterations
_MOST_STORES_KEPT = 0.6  # as a share, or the second version of the step is not worth its code
_Slot = tuple[Line, int]  # the element at an offset from the time


def pipeline_sweeps(function: Function) -> Function:
    finder = _Finder(function)
    finder.search(function.body, ())
    return _Pipeliner(finder.plans).run(function) if finder.plans else function


class _Plan:
    def __init__(self, run: Run, originals: Sequence[Stmt], scratch: set[Line]) -> None:
        self.run, self.originals, self.scratch = run, originals, scratch
        self.windows = [line for line in run.lines.values() if line.window]
        self.first, self.last = run.ends
        self.least_count = _LEAST_MIDDLE + _COST_OF_AN_END * (self.first + self.last)

    def pays(self) -> bool:
        stores = sum(stmt.op.writes for line in self.windows for stmt, _ in line.touches)
        kept = sum(line not in self.scratch for line in self.windows)
        return (
            len(self.run.lags) > 1
            and kept <= _MOST_STORES_KEPT * stores > 0
            and self.run.count.high >= self.least_count
        )


class _Finder:
    def __init__(self, function: Function) -> None:
        self.aliases = Aliases(function)
        self.plans: dict[Stmt, _Plan] = {}  # under each statement that the plan replaces
        self.readers: dict[Value, set[Stmt | None]] = defaultdict(set)
        for stmt in function.body.walk():
            for root in self.aliases.roots_of(ops.pointers_read(stmt)):
                self.readers[root].add(stmt)
        for root in self.aliases.roots_of(function.body.results):
            self.readers[root].add(None)

    def search(self, block: Block, loops: Sequence[Stmt]) -> None:
        if loops and sum(map(is_sweep, block.stmts)) > 1:
            self.split(block.stmts, loops)
        for stmt in (stmt for stmt in block.stmts if stmt.op is not ops.FUNCTION):
            for inner in (inner for inner in stmt.blocks if ops.FOR in inner.ops):
                if stmt.op not in ops.LOOPS:
                    self.search(inner, loops)
                # Independent iterations are better run side by side.
                elif stmt.loop.schedule == "tasks" or not independent_iterations(stmt, self.aliases):
                    self.search(inner, (*loops, stmt))

    def split(self, stmts: Sequence[Stmt], loops: Sequence[Stmt]) -> None:
        start = 0
        while (sweep := next(filter(is_sweep, stmts[start:]), None)) is not None:
            # The setup for the first loop may include zeroing an array.
            position = stmts.index(sweep, start)
            while position > start and stmts[position - 1].op is ops.ALLOC:
                position -= 1
            run, end = Run(sweep.args[0], self.aliases), position
            while end < len(stmts) and self.offer(run, stmts[end]):
                end += 1
            if run.lags:
                plan = _Plan(run, stmts[position:end], set(self.scratch(run, loops)))
                self.plans.update(dict.fromkeys(plan.originals, plan) if plan.pays() else {})
            start = max(end, position + 1)

    def offer(self, run: Run, stmt: Stmt) -> bool:
        """Zeroing becomes a stage of its own, if it can."""
        if not run.take(stmt):
            return False
        if stmt.attrs == ZEROED and run.surplus(stmt.args[0]) is not None:
            b = Builder()
            b.span = stmt.span
            fill_with_zeros(b, stmt.result, stmt.args[0])
            if len(b.root.stmts) == 1 and stmt.result.type.pointee.is_float and run.take(b.root.stmts[0]):
                run.stmts[-2] = unzeroed = stmt.replace(attrs=NONE)
                run.parts[unzeroed] = Part.AHEAD
        return True

    def scratch(self, run: Run, loops: Sequence[Stmt]) -> Iterator[Line]:
        """The lines whose middles nothing reads but the stages, which write them first."""
        fresh = (line for line in run.lines.values() if line.is_overwritten)
        harmless: set[Stmt | None] = {stmt for line in fresh for stmt, _ in line.touches}
        harmless.update(
            stmt
            for stmt in run.stmts
            if stmt.op.data_operands is not None and stmt not in run.irregular and self.on_fresh_line(run, stmt)
        )
        for line in run.lines.values():
            maker = self.aliases.makers.get(pointer := line.start.pointer)
            if maker is None or maker.op is not ops.ALLOC or line.start.subscripts or self.readers[pointer] - harmless:
                continue
            # The ends must be the same elements every time, or one could be read where a middle was not stored.
            repeating = (defined_inside(loop) for loop in loops if pointer in loop.free)
            if all(inside.isdisjoint(linear(run.count).terms) for inside in repeating):
                yield line

    @staticmethod
    def on_fresh_line(run: Run, stmt: Stmt) -> bool:
        line = run.lines.get(stmt.access._replace(subscripts=stmt.access.subscripts[:-1]))
        return line is not None and line.is_overwritten


class _Pipeliner(Rewriter):
    def __init__(self, plans: Mapping[Stmt, _Plan]) -> None:
        super().__init__()
        self.plans = plans

    def statement(self, stmt: Stmt) -> None:
        if stmt not in self.plans:
            super().statement(stmt)
        elif stmt is self.plans[stmt].originals[-1]:
            self.replace(self.plans[stmt])

    def original(self, stmt: Stmt) -> None:
        self.b.span = stmt.span
        super().statement(stmt)

    def replace(self, plan: _Plan) -> None:
        b, run = self.b, plan.run
        rest = [stmt for stmt in run.stmts if run.parts[stmt] is not Part.AHEAD]
        for stmt in (stmt for stmt in run.stmts if run.parts[stmt] is Part.AHEAD):
            self.original(stmt)
        results = [result for stmt in rest for result in stmt.results]

        def in_order() -> list[Value]:
            for stmt in rest:
                self.original(stmt)
            return self.values(results)

        def in_stages() -> list[Value]:
            self.pipelined(plan, rest)
            return self.values(results)

        self.bind(results, b.branch(b.le(plan.least_count, self[run.count]), in_stages, in_order))

    def pipelined(self, plan: _Plan, stmts: Sequence[Stmt]) -> None:
        b, run = self.b, plan.run
        stop, carried = b.sub(self[run.count], plan.last), {}
        for stmt in stmts:
            if stmt in run.lags:
                count = const(INT, plan.first - run.lags[stmt])
                carried[stmt] = self.some_iterations(stmt, ZERO, count, self.values(stmt.args[1:]))
            elif run.parts[stmt] is Part.FIRST:
                self.original(stmt)
        carried = _Middle(self, plan).emit(stop, carried)
        for stmt in stmts:
            if stmt in run.lags:
                start = b.sub(stop, run.lags[stmt])
                self.bind(
                    stmt.results, self.some_iterations(stmt, start, b.sub(self[stmt.args[0]], start), carried[stmt])
                )
            elif run.parts[stmt] is Part.LAST:
                self.original(stmt)

    def some_iterations(self, stage: Stmt, start: Value, count: Value, carried: Sequence[Value]) -> Sequence[Value]:
        b = self.b
        b.span = stage.span
        if count is ZERO:
            return carried
        return b.loop(count, carried, lambda k, now: self.inline(stage.body, [b.add(start, k), *now]), attrs=COLD_LOOP)


class _Middle(Rewriter):
    """The loop in which every stage is under way."""

    def __init__(self, outer: Rewriter, plan: _Plan) -> None:
        super().__init__(outer.b)
        self.env, self.plan = outer.env, plan
        self.time: Value = ZERO
        self.slots = {stmt: (line, k) for line in plan.windows for stmt, k in line.touches if k in line.window}
        self.held: dict[_Slot, Value] = {}
        self.settled = dict(self.uniform_slots())
        self.delays = [(line, k) for line in plan.windows for k in line.window[:-1] if (line, k) not in self.settled]

    def uniform_slots(self) -> Iterator[tuple[_Slot, Value]]:
        """Those that begin every iteration with one value, such as the zeros of a shadow."""
        varying = {value for stage in self.plan.run.lags for value in defined_inside(stage)}
        for line in self.plan.windows:
            value = None
            for offset in reversed(line.window[1:]):
                for stmt in (stmt for stmt, k in line.touches if k == offset and stmt.op.writes):
                    value = stmt.args[-1] if stmt.op is ops.STORE and stmt.args[-1] not in varying else None
                if value is not None:
                    yield (line, offset - 1), self[value]

    def element(self, slot: _Slot, time: Value) -> Access:
        pointer, leading, strides = slot[0].start
        place = self.b.add(time, slot[1])
        return Access(self[pointer], (*self.values(leading), place), tuple(self.values(strides)))

    def emit(self, stop: Value, carried: Mapping[Stmt, Sequence[Value]]) -> dict[Stmt, Sequence[Value]]:
        b, plan, start = self.b, self.plan, const(INT, self.plan.first)

        def by_stage(values: Sequence[Value]) -> dict[Stmt, Sequence[Value]]:
            rest = iter(values[len(self.delays) :])
            return {stage: [next(rest) for _ in stage.results] for stage in carried}

        def iteration(counter: Value, now: Sequence[Value]) -> list[Value]:
            self.time, self.held = b.add(start, counter), self.settled | dict(zip(self.delays, now, strict=False))
            yielded: list[Value] = []
            for stage, own in by_stage(now).items():
                yielded += self.inline(stage.body, [b.sub(self.time, plan.run.lags[stage]), *own])
            for slot in ((line, line.window[0]) for line in plan.windows if line not in plan.scratch):
                b.store(self.element(slot, self.time), self.held[slot])
            return [*(self.held[line, k + 1] for line, k in self.delays), *yielded]

        initial = [b.load(self.element(slot, start)) for slot in self.delays]
        results = b.loop(b.sub(stop, start), [*initial, *(x for own in carried.values() for x in own)], iteration)
        loop = b.scope.stmts.pop()
        b.scope.stmts.append(loop.replace(blocks=(_sources_first(loop.body, len(self.delays)),)))
        for slot, value in (self.settled | dict(zip(self.delays, results, strict=False))).items():
            b.store(self.element(slot, stop), value)
        return by_stage(results)

    def current(self, slot: _Slot) -> Value:
        if slot not in self.held:
            self.held[slot] = self.b.load(self.element(slot, self.time))
        return self.held[slot]

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if (slot := self.slots.get(stmt)) is None:
            return super().copy(stmt)
        if stmt.op is ops.LOAD:
            return (self.current(slot),)
        term = self[stmt.args[-1]]
        with self.b.contracting():
            self.held[slot] = term if stmt.op is ops.STORE else self.b.add(self.current(slot), term)
        return ()


def _sources_first(body: Block, delays: int) -> Block:
    """In vectors a delayed value is made from this iteration's, which must therefore come before any use of it."""
    needs: dict[Value, Sequence[Value]] = {
        param: [x] for param, x in zip(body.params[1 : 1 + delays], body.results, strict=False)
    }
    makers = {result: stmt for stmt in body.stmts for result in stmt.results}
    ordered: dict[Stmt, None] = {}

    def place(values: Sequence[Value]) -> None:
        for value in values:
            if value in needs:
                place(needs.pop(value))
            elif (maker := makers.pop(value, None)) is not None:
                place(maker.args)
                ordered[maker] = None

    for stmt in body.stmts:
        place(stmt.results or stmt.args)
        ordered[stmt] = None
    return body.with_stmts(list(ordered))
