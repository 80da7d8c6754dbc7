"""Lowers a loop so that several iterations run at once, in the lanes of vectors. `analysis/lanes.py` says when it can.

Lanes that take different ways are masked. Code under a mask runs only if some lane is on, so whatever is uniform in
it may be done just as in scalar code.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.lanes import STACK_OPS, Carry, Lanes
from enzpy.compiler.backend.cpu.vector.lane_memory import LaneMemory
from enzpy.compiler.backend.cpu.vector.lane_stacks import LaneStacks
from enzpy.compiler.backend.cpu.vector.scalar import ScalarLowering
from enzpy.compiler.backend.cpu.vector.vectors import Vectors
from enzpy.compiler.backend.scalars import lower_pure
from enzpy.compiler.backend.text import llvm_type
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import Block, Stmt, Value
from enzpy.compiler.ir.types import BOOL, INT, INT_MAX


class LaneLoop(Vectors):
    def __init__(self, scalar: ScalarLowering, lanes: Lanes) -> None:
        super().__init__(scalar, lanes, lanes.loop.loop.lanes or 1)
        self.memory, self.stacks = LaneMemory(self), LaneStacks(self)
        self.delays: dict[Value, tuple[str, Value]] = {}  # for a parameter: the last block's vector, and this one's

    def lower(self, masks_are_free: bool) -> None:
        """Unless masks are free, whole blocks of iterations run without one and the last has code of its own."""
        code, loop, width = self.code, self.lanes.loop, self.width
        count = self.scalar[loop.args[0]]
        carried = zip(self.lanes.carries, loop.args[1:], strict=True)
        state = ["zeroinitializer" if carry is Carry.SUM else self.splat(start) for carry, start in carried]
        state += ["splat (i64 -1)"] * (self.lanes.search is not None)
        start = "0"
        if not masks_are_free:
            start = code.let(f"and i64 {code.call('i64', 'llvm.smax.i64', ('i64', count), ('i64', '0'))}, -{width}")
            state = self.blocks("0", start, state, masked=False)
        self.finish(self.blocks(start, count, state, masked=True, once=not masks_are_free), count)
        self.memory.finish()

    def blocks(self, start: str, stop: str, initial: Sequence[str], masked: bool, once: bool = False) -> list[str]:
        code, loop = self.code, self.lanes.loop
        types = [*(self.type(result.type) for result in loop.results), self.type(INT)][: len(initial)]
        head, done = code.new_label("lanes"), code.new_label("endlanes")
        marks = self.scalar.before_loop(loop)
        code.fork(code.let(f"icmp slt i64 {start}, {stop}"), head, done)
        before = code.label
        first, state = (start, initial) if once else (code.name("first"), [code.name() for _ in initial])
        code.begin(head)
        phis = len(code.lines)
        self.names[self.lanes.counter], self.mask = first, None
        if masked:
            left = self.broadcast(INT, code.let(f"sub i64 {stop}, {first}"))
            self.mask = code.let(f"icmp slt {self.type(INT)} {self.ramp(1)}, {left}", "mask")
        yielded = self.iteration(state)
        self.names[self.lanes.counter] = code.let(f"or i64 {first}, {self.width - 1}")
        self.scalar.after_iteration(loop, marks)
        last = code.label
        if once:
            code.jump(done)
        else:
            following = code.let(f"add nuw nsw i64 {first}, {self.width}")
            code.fork(code.let(f"icmp slt i64 {following}, {stop}"), head, done, finished_loop=True)
            incoming = zip([first, *state], ["i64", *types], [start, *initial], [following, *yielded], strict=True)
            code.lines[phis:phis] = [f"  {p} = phi {t} [ {a}, %{before} ], [ {b}, %{last} ]" for p, t, a, b in incoming]
        code.begin(done)
        return self.join(types, [(initial, before), (yielded, last)])

    def iteration(self, state: Sequence[str]) -> list[str]:
        body, search = self.lanes.loop.body, self.lanes.search
        self.vectors.clear()
        for carry, param, result, vector in zip(self.lanes.carries, body.params[1:], body.results, state, strict=False):
            if carry is Carry.DELAY:
                self.delays[param] = (vector, result)
            else:
                self.vectors[param] = vector
        self.statements(body)
        yielded = [
            self.vector(result)
            if carry is Carry.DELAY
            else self.where(self.mask, result.type, self.vector(result), old)
            for carry, result, old in zip(self.lanes.carries, body.results, state, strict=False)
        ]
        if search:  # the iteration in which each lane last replaced its extreme
            replaced = self.both(self.mask, self.vector(search.condition))
            yielded.append(self.where(replaced, INT, self.vector(self.lanes.counter), state[-1]))
        return yielded

    def vector(self, value: Value) -> str:
        if value not in self.delays:
            return super().vector(value)
        earlier, now = self.delays[value]
        return self.shuffle(self.type(value.type), earlier, self.vector(now), range(self.width - 1, 2 * self.width - 1))

    def finish(self, state: Sequence[str], count: str) -> None:
        code, loop = self.code, self.lanes.loop
        winner = self.winning_lane(state) if self.lanes.search else ""
        for k, (carry, result, vector) in enumerate(zip(self.lanes.carries, loop.results, state, strict=False)):
            if carry is Carry.SUM:
                add = "fadd" if result.type.is_float else "add"
                total = self.total(result.type, vector)
                self.names[result] = code.let(
                    f"{add} {llvm_type(result.type)} {self.scalar[loop.args[1 + k]]}, {total}"
                )
            elif carry in (Carry.MINIMUM, Carry.MAXIMUM):
                which = "min" if carry is Carry.MINIMUM else "max"
                how = f"f{which}imum" if result.type.is_float else f"s{which}"
                self.names[result] = self.reduce(how, result.type, vector)
            else:
                last = code.let(f"and i64 {code.let(f'sub i64 {count}, 1')}, {self.width - 1}")
                self.names[result] = self.lane(result.type, vector, last if carry is Carry.DELAY else winner)

    def winning_lane(self, state: Sequence[str]) -> str:
        code, search = self.code, self.lanes.search
        assert search is not None
        type_, best, when = self.lanes.loop.results[search.position].type, state[search.position], state[-1]
        extreme = self.reduce(("f" if type_.is_float else "s") + ("max" if search.largest else "min"), type_, best)
        compare = "fcmp oeq" if type_.is_float else "icmp eq"
        equal = code.let(f"{compare} {self.type(type_)} {best}, {self.broadcast(type_, extreme)}")
        tied = self.both(equal, code.let(f"icmp sge {self.type(INT)} {when}, zeroinitializer"))
        ranks = self.where(tied, INT, when, f"splat (i64 {INT_MAX if search.strict else -1})")
        return code.let(f"and i64 {self.reduce('smin' if search.strict else 'smax', INT, ranks)}, {self.width - 1}")

    # Statements.

    def statements(self, block: Block) -> None:
        with self.memory.within(block):
            for stmt in block.stmts:
                if stmt.op.data_operands is not None or stmt.op in (ops.ALLOC, ops.OFFSET):
                    self.memory.lower(stmt)
                elif stmt.op in STACK_OPS:
                    self.stacks.lower(stmt)
                elif stmt.loop.schedule == "transpose" and self.memory.transpose(stmt):
                    pass
                elif stmt.blocks:
                    (self.branch if stmt.op is ops.IF else self.loop)(stmt)
                elif not self.lanes.varies(stmt.args) or (stmt.op.pure and stmt.result in self.lanes.steps):
                    self.scalar.statements([stmt])
                elif stmt.op is ops.CHECK:
                    self.check(stmt)
                else:
                    args, flags = [self.vector(arg) for arg in stmt.args], self.scalar.flags(stmt)
                    self.vectors[stmt.result] = lower_pure(self.code, stmt, args, flags, self.scalar.math, self.width)

    def check(self, stmt: Stmt) -> None:
        code = self.code
        failing = self.both(self.mask, self.negated(self.vector(stmt.args[0])))
        onward = code.unless(code.let(f"xor i1 {self.any(failing)}, true"))
        lane, details = self.first_lane(failing), [Value(detail.type) for detail in stmt.args[1:]]
        for detail, given in zip(details, stmt.args[1:], strict=True):
            self.names[detail] = self.lane(given.type, self.vector(given), lane)
        self.scalar.fail(stmt.attr(Failure), details, stmt.span)
        code.begin(onward)

    def carrier(self, value: Value) -> str:
        return self.type(value.type) if value in self.lanes.varying else llvm_type(value.type)

    def carried(self, values: Sequence[Value], places: Sequence[Value]) -> list[str]:
        """The values in the form that their places have."""
        pairs = zip(values, places, strict=True)
        return [self.vector(value) if place in self.lanes.varying else self.scalar[value] for value, place in pairs]

    def define(self, values: Sequence[Value], names: Sequence[str]) -> None:
        for value, name in zip(values, names, strict=True):
            (self.vectors if value in self.lanes.varying else self.names)[value] = name

    def branch(self, stmt: Stmt) -> None:
        code, types = self.code, [self.carrier(result) for result in stmt.results]
        if self.lanes.diverges(stmt):
            condition = self.vector(stmt.args[0])
            masks = condition, self.negated(condition)
            then, otherwise = (self.masked_arm(*pair, stmt) for pair in zip(stmt.blocks, masks, strict=True))
            picked = (
                self.where(condition, r.type, x, y) for r, x, y in zip(stmt.results, then, otherwise, strict=True)
            )
            self.define(stmt.results, list(picked))
            return
        *labels, done = map(code.new_label, ("then", "else", "endif"))
        code.fork(self.scalar[stmt.args[0]], labels[0], labels[1])
        arrivals = []
        for label, arm in zip(labels, stmt.blocks, strict=True):
            code.begin(label)
            self.statements(arm)
            arrivals.append((self.carried(arm.results, stmt.results), code.label))
            code.jump(done)
        code.begin(done)
        self.define(stmt.results, self.join(types, arrivals))

    def masked_arm(self, arm: Block, condition: str, stmt: Stmt) -> list[str]:
        code = self.code
        rare = stmt.branch.cold and arm is stmt.body
        if not rare and all(s.op.pure for s in arm.stmts) and sum(s.op.cost for s in arm.stmts) <= _ALWAYS_RUN:
            self.statements(arm)
            return self.carried(arm.results, stmt.results)
        mask = self.both(self.mask, condition)
        taken, done = code.new_label("some"), code.new_label("endsome")
        code.fork(self.any(mask), taken, done, likely=False if rare else None)
        skipped = ["zeroinitializer"] * len(stmt.results), code.label
        code.begin(taken)
        with self.diverged(mask):
            self.statements(arm)
        ran = self.carried(arm.results, stmt.results), code.label
        code.jump(done)
        code.begin(done)
        return self.join([self.carrier(result) for result in stmt.results], [skipped, ran])

    def loop(self, stmt: Stmt) -> None:
        code, body, diverges = self.code, stmt.body, self.lanes.diverges(stmt)
        params, types = body.params[1:], [self.carrier(param) for param in body.params[1:]]

        def goes_on(counter: str, carried: Sequence[str]) -> str:
            """A bool, or if the lanes diverge, a mask."""
            if diverges:
                more = code.let(
                    f"icmp slt {self.type(INT)} {self.broadcast(INT, counter)}, {self.vector(stmt.args[0])}"
                )
                return self.both(self.mask, self.both(carried[0] if stmt.op is ops.WHILE else None, more))
            more = code.let(f"icmp slt i64 {counter}, {self.scalar[stmt.args[0]]}")
            return code.let(f"and i1 {more}, {carried[0]}") if stmt.op is ops.WHILE else more

        initial, marks = self.carried(stmt.args[1:], params), self.scalar.before_loop(stmt)
        head, done = code.new_label("loop"), code.new_label("endloop")
        entering = goes_on("0", initial)
        code.fork(self.any(entering) if diverges else entering, head, done)
        before, counter, mask = code.label, code.name(body.params[0].name), code.name("mask")
        state = [code.name(param.name) for param in params]
        code.begin(head)
        phis = len(code.lines)
        self.define(body.params, [counter, *state])
        with self.diverged(mask if diverges else None):
            self.statements(body)
        yielded = self.carried(body.results, params)
        if diverges:
            yielded = [self.where(mask, p.type, new, old) for p, new, old in zip(params, yielded, state, strict=True)]
        self.scalar.after_iteration(stmt, marks)
        following = code.let(f"add nuw nsw i64 {counter}, 1")
        again = goes_on(following, yielded)
        code.fork(self.any(again) if diverges else again, head, done, finished_loop=True)
        last = code.label
        incoming = [(counter, "i64", "0", following), *zip(state, types, initial, yielded, strict=True)]
        incoming += [(mask, self.type(BOOL), entering, again)] * diverges
        code.lines[phis:phis] = [f"  {p} = phi {t} [ {a}, %{before} ], [ {b}, %{last} ]" for p, t, a, b in incoming]
        code.begin(done)
        self.define(stmt.results, self.join(types, [(initial, before), (yielded, last)]))


_ALWAYS_RUN = 16  # an arm that costs no more is not worth a test of its mask
