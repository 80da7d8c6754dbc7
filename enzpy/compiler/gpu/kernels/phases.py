"""Loop fission at barriers: cuts a kernel into loops over threads. See Note [A launch is a nest of loops].

Each such loop is a phase:

    for parallel %t in range(256):                   %vs = alloc *f64 256
      %v = load %x[%t]                               for parallel %t in range(256):
      store %tile[%t], %v                       =>     %v = load %x[%t]
      barrier                                          store %tile[%t], %v;  store %vs[%t], %v
      store %y[%t], (mul %v, (load %tile[0]))        for parallel %t in range(256):
                                                       %0 = mul (load %vs[%t]), (load %tile[0])
                                                       store %y[%t], %0

A value that is the same in all threads is computed between the phases. Any other that outlives its phase is computed
again from the thread's index if it can be, and is else kept in an array with an element for each thread (scalar
expansion). Where threads diverge at a branch or loop that holds a barrier, all of them go through it, under a mask.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import reachable, use_counts
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.analysis.varying import Varying
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Allocation, Shuffle
from enzpy.compiler.ir.launches import BARRIER, SHUFFLE, WARP, add_phase, is_collective
from enzpy.compiler.ir.nodes import FOREVER, ONE, TRUE, ZERO, Access, Block, Stmt, Value, const, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, INT, Type
from enzpy.errors import CompileError

Action = Callable[["_Thread"], Sequence[Value] | None]


def cut(outer: Rewriter, loop: Stmt, aliases: Aliases) -> None:
    """Emit the phases of a loop over threads."""
    cutter = _Cutter(outer, loop, aliases)
    cutter.block(loop.body)
    cutter.flush()


class _Thread(Rewriter):
    """One thread's code in one phase."""

    def __init__(self, cutter: _Cutter, index: Value) -> None:
        super().__init__(cutter.b)
        self.cutter, self.index = cutter, index
        self.env = {**cutter.outer.env, cutter.index: index}

    def element(self, array: Value) -> Access:
        return Access(array, (self.index,), (ONE,))

    def fetch(self, value: Value) -> Value:
        cutter, b = self.cutter, self.b
        if value not in self.env:
            if value in cutter.arrays:
                self.bind([value], [b.load(self.element(cutter.arrays[value]))])
            elif value in cutter.local_arrays:
                memory, size = cutter.local_arrays[value]
                self.env[value] = b.offset(memory, b.mul(self.index, size))
            elif value in cutter.repeatable:
                assert value.source is not None
                self.run_statement(value.source)
        return self[value]

    def run_statement(self, stmt: Stmt) -> None:
        for value in stmt.free:
            self.fetch(value)
        self.b.span = stmt.span
        self.statement(stmt)

    def keep(self, arrays: Iterable[Value], values: Iterable[Value], sums: Iterable[Value] = ()) -> None:
        # All are fetched first, since one may be read from an array that another goes to.
        for array, value in zip(arrays, [self.fetch(value) for value in values], strict=True):
            (self.b.accumulate if array in sums else self.b.store)(self.element(array), value)


class _Cutter:
    def __init__(self, outer: Rewriter, loop: Stmt, aliases: Aliases) -> None:
        self.outer, self.b = outer, outer.b
        self.threads: int = literal(loop.args[0])
        self.divergence = _divergence(loop, aliases)
        self.index, self.varying = loop.body.params[0], self.divergence.varying
        self.reductions = Reductions(loop.body)
        self.repeatable = {self.index}  # functions of the thread's index and of what all threads agree on
        self.arrays: dict[Value, Value] = {}  # where each of the others is kept
        self.local_arrays: dict[Value, tuple[Value, int]] = {}  # the memory of all threads, and the size of each part
        self.mask: tuple[tuple[Value, bool], ...] = ()  # a thread takes part if each condition has its truth
        self.pending: list[Stmt] = []

    def per_thread(self, type_: Type, name: str | None = None, zeroed: bool = False) -> Value:
        return self.b.alloc(type_, const(INT, self.threads), zeroed, name)

    def block(self, block: Block) -> None:
        """What follows the last barrier is left pending."""
        for position, stmt in enumerate(block.stmts):
            self.b.span = stmt.span
            if stmt.op is BARRIER:
                self.flush()
            elif stmt.op is SHUFFLE:
                self.shuffle(stmt)
            elif is_collective(stmt):
                self.control_flow(stmt)
            elif stmt.op.pure and stmt.result not in self.varying:
                self.outer.statement(stmt)
            elif stmt.op is ops.LOAD and stmt.result not in self.varying:
                self.flush()  # its check comes first
                self.outer.statement(stmt)
            elif stmt.op.pure and all(arg in self.repeatable or arg not in self.varying for arg in stmt.args):
                self.repeatable.add(stmt.result)
            elif stmt.op is ops.ALLOC and literal(stmt.args[0]) and _outlives_phase(stmt, block.stmts[position:]):
                self.local_array(stmt)
            else:
                self.pending.append(stmt)

    def local_array(self, stmt: Stmt) -> None:
        size, attrs = literal(stmt.args[0]), stmt.with_attrs(per_thread=True).attrs
        (memory,) = self.b.add_stmt(ops.ALLOC, [const(INT, size * self.threads)], [stmt.result.like()], attrs=attrs)
        self.local_arrays[stmt.result] = (memory, size)
        self.repeatable.add(stmt.result)

    def flush(self, finish: Action | None = None) -> None:
        """End the phase, with `finish` as its last action."""
        stmts, self.pending = self.pending, []
        uses, inside = self.reductions.uses, use_counts(Block((), stmts, ()))
        lasting = [result for stmt in stmts for result in stmt.results if uses[result] > inside[result]]
        arrays = [self.per_thread(value.type, value.name) for value in lasting]

        def run(thread: _Thread) -> None:
            for stmt in stmts:
                thread.run_statement(stmt)
            thread.keep(arrays, lasting)
            if finish:
                finish(thread)

        if stmts or finish:
            self.phase(run)
        self.arrays.update(zip(lasting, arrays, strict=True))

    def phase(self, action: Action) -> None:
        add_phase(self.b, self.threads, lambda index, _: self.masked(_Thread(self, index), self.mask, action, ()))

    def masked(
        self, thread: _Thread, mask: Sequence[tuple[Value, bool]], action: Action, otherwise: Sequence[Value]
    ) -> Sequence[Value]:
        if not mask:
            return action(thread) or ()
        (condition, truth), b = mask[0], self.b
        holds = thread.fetch(condition) if truth else b.not_(thread.fetch(condition))
        return b.branch(holds, lambda: self.masked(thread, mask[1:], action, otherwise), lambda: otherwise)

    def anyone(self) -> Value:
        """Whether any thread is under the mask."""
        b = self.b

        def count(index: Value, state: Sequence[Value]) -> list[Value]:
            return [b.add(state[0], self.masked(_Thread(self, index), self.mask, lambda _: [ONE], [ZERO])[0])]

        return b.lt(0, add_phase(b, self.threads, count, [ZERO], votes=True)[0])

    def shuffle(self, stmt: Stmt) -> None:
        b, (value, lane, operand) = self.b, stmt.args
        room = -(-self.threads // WARP) * WARP
        pattern = "any" if operand in self.varying else stmt.attr(Shuffle).pattern
        attrs = Allocation(zeroed=bool(self.mask) or room != self.threads, pattern=pattern)
        (lanes,) = b.add_stmt(ops.ALLOC, [const(INT, room)], [self.per_thread(value.type).like()], attrs=attrs)
        if lane in self.repeatable or lane not in self.varying:
            self.flush(lambda thread: thread.keep([lanes], [value]))
        else:
            sources = self.per_thread(INT, zeroed=True)
            self.flush(lambda thread: thread.keep([lanes, sources], [value, lane]))
            self.arrays[lane := Value(INT)] = sources
        self.arrays[stmt.result] = received = self.per_thread(value.type, stmt.result.name)

        def exchange(index: Value, _: object) -> None:
            thread = _Thread(self, index)
            source = b.add(b.emit(ops.AND, index, -WARP), thread.fetch(lane))
            b.store(thread.element(received), b.load(Access(lanes, (source,), (ONE,))))

        b.span = stmt.span
        add_phase(b, self.threads, exchange)

    # Branches and loops that hold a barrier.

    def control_flow(self, stmt: Stmt) -> None:
        if stmt.op is ops.IF:
            self.branch(stmt)
        elif stmt.op in ops.LOOPS:
            self.loop(stmt)
        else:
            culprit = next(nested for nested in stmt.walk() if nested.op in (BARRIER, SHUFFLE))
            raise CompileError(
                "threads cannot wait for each other inside a recursion, a rule or one thread's `autodiff`",
                culprit.span,
                "move this into the kernel itself, or differentiate the whole launch",
            )

    def branch(self, stmt: Stmt) -> None:
        self.flush()
        condition, outer = stmt.args[0], self.outer
        own = [k for k, result in enumerate(stmt.results) if result in self.varying]
        common = [k for k in range(len(stmt.results)) if k not in own]
        arrays = [self.per_thread(stmt.results[k].type, stmt.results[k].name) for k in own]

        def arm(block: Block) -> list[Value]:
            self.block(block)
            self.flush((lambda thread: thread.keep(arrays, [block.results[k] for k in own])) if own else None)
            return outer.values(block.results[k] for k in common)

        if condition not in self.varying:
            results = outer.branch(stmt, *(partial(arm, block) for block in stmt.blocks))
            outer.bind([stmt.results[k] for k in common], results)
        else:
            mask = self.mask
            for truth, block in zip((True, False), stmt.blocks, strict=True):
                self.mask = (*mask, (condition, truth))
                # A loop whose count all threads agree on might be endless where none of them comes to it.
                loops = any(nested.op in ops.LOOPS and is_collective(nested) for nested in block.walk())
                self.b.branch(self.anyone() if loops else TRUE, partial(arm, block))
            self.mask = mask
        self.arrays.update(zip((stmt.results[k] for k in own), arrays, strict=True))

    def loop(self, stmt: Stmt) -> None:
        b, outer, body, params = self.b, self.outer, stmt.body, stmt.body.params[1:]
        own = [k for k, param in enumerate(params) if param in self.varying]
        common = [k for k in range(len(params)) if k not in own]
        arrays = [self.per_thread(params[k].type, params[k].name) for k in own]
        # An iteration that only adds to its threads' totals can be differentiated apart from the others.
        sums = {
            a: params[k]
            for k, a in zip(own, arrays, strict=True)
            if params[k].type.is_float and self.reductions.is_sum(stmt, k)
        }
        self.arrays.update((params[k], array) for k, array in zip(own, arrays, strict=True))
        outer.env.update((param, zero(param.type)) for param in sums.values())
        ragged = self.divergence.diverges(stmt)
        running = self.per_thread(BOOL, "running", zeroed=True) if ragged else None

        def hand_on(thread: _Thread, counter: Value, values: Sequence[Value], adding: Iterable[Value]) -> None:
            if running:
                more = b.lt(counter, thread.fetch(stmt.args[0]))
                b.store(
                    thread.element(running), b.and_(more, thread.fetch(values[0])) if stmt.op is ops.WHILE else more
                )
            thread.keep(arrays, [values[k] for k in own], adding)

        def iteration(counter: Value, state: Sequence[Value]) -> Sequence[Value]:
            outer.bind([body.params[0], *(params[k] for k in common)], [counter, *state[ragged:]])
            self.block(body)
            self.flush(lambda thread: hand_on(thread, b.add(counter, 1), body.results, sums))
            b.span = stmt.span
            return [self.anyone()] if ragged else outer.values(body.results[k] for k in common)

        self.flush(lambda thread: hand_on(thread, ZERO, stmt.args[1:], ()))
        b.span = stmt.span
        if running:
            self.arrays[flag := Value(BOOL)] = running
            mask, self.mask = self.mask, ((flag, True),)
            b.loop(FOREVER, [self.anyone()], iteration, ops.WHILE)
            self.mask = mask
        else:
            initial = outer.values(stmt.args[1 + k] for k in common)
            outer.bind([stmt.results[k] for k in common], b.loop(outer[stmt.args[0]], initial, iteration, stmt.op))
        self.arrays.update((stmt.results[k], array) for k, array in zip(own, arrays, strict=True))


def _divergence(threads: Stmt, aliases: Aliases) -> Varying:
    """Whatever is not pure counts as varying, except loads of constant integers that decide the way to a barrier."""
    stmts, written = list(threads.walk()), aliases.effects(threads).writes
    sources = {stmt.result: stmt.args for stmt in stmts if stmt.op.pure or stmt.op is ops.LOAD}
    steering = reachable((stmt.args[0] for stmt in stmts if stmt.blocks and stmt.args and is_collective(stmt)), sources)

    def steers(stmt: Stmt) -> bool:
        loads_integer = stmt.op is ops.LOAD and not stmt.result.type.is_float
        return loads_integer and stmt.result in steering and written.isdisjoint(aliases.roots(stmt.args[0]))

    def is_left_to_each(stmt: Stmt, masked: bool) -> bool | None:
        in_common = is_collective(stmt) if stmt.blocks else stmt.op.pure or (not masked and steers(stmt))
        return None if in_common else True

    return Varying(threads, aliases, is_left_to_each)


def _outlives_phase(alloc: Stmt, rest: Sequence[Stmt]) -> bool:
    return not alloc.result.type.pointee.is_pointer and any(map(is_collective, rest))
