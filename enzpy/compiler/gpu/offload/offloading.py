"""GPU offloading: turns the code that touches the device's memory into launches, none of which has results.

A nest of independent loops becomes a grid. A serial loop stays on the host if there is such a nest in it, and else
runs on one thread. Sums are left in the device's memory, and read from there when the host needs them:

    for %i in range(%n):   =>   for parallel %block in range(ceil(%n / 256)):
      store %y[%i], ...           for parallel %thread in range(256):
                                    %i = add (mul %block, 256), %thread
                                    if (lt %i, %n):
                                      store %y[%i], ...
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from enzpy.compiler.analysis.accesses import independent_iterations
from enzpy.compiler.analysis.aliases import Aliases, Roots
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.ranges import Clamps
from enzpy.compiler.analysis.reductions import Reductions, identity
from enzpy.compiler.gpu.offload.strips import Strips, column_sums
from enzpy.compiler.ir import matrices, ops
from enzpy.compiler.ir.attributes import Atomic, Failure
from enzpy.compiler.ir.launches import MOST_BLOCKS, add_phase, is_launch, over_blocks
from enzpy.compiler.ir.nodes import FALSE, ONE, Access, Block, Function, Op, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import BOOL, INT, Type
from enzpy.compiler.loops.collapse import Collapsed

FEW = 32  # iterations, which are not worth a launch of their own
_THREADS = 256
_TOO_LONG = Failure("ValueError", "a loop of {} iterations is too long for the GPU")
_ON_DEVICE = frozenset(
    (
        *(ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.ATOMIC, ops.STOP_ARRAY, ops.CHECK),
        *(ops.NEW_STACK, ops.PUSH, ops.POP, ops.IF, *ops.LOOPS),
    )
)


def runs_on_device(op: Op) -> bool:
    return op.pure or op in _ON_DEVICE


def device_memory(function: Function, aliases: Aliases, units: Sequence[Stmt]) -> Roots:
    """What Python gives or takes as arrays, and whatever the units of device code touch."""
    arrays = (result for stmt in function.body.walk() if stmt.op is ops.CALLBACK for result in stmt.results)
    products = (stmt for stmt in function.body.walk() if stmt.op is matrices.MATMUL)
    touched = (part for unit in (*units, *products) for part in aliases.effects(unit))
    return aliases.roots_of((*function.body.params, *arrays)).union(*touched)


def offload(function: Function) -> Function:
    return _Offloader(function).run(function)


class _Offloader(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.name, self.aliases, self.reductions = function.name, Aliases(function), Reductions(function.body)
        self.is_parallel = cache(self._is_parallel)
        self.deferred: dict[Value, Value] = {}  # for a launch's result that is only a term of a host's sum: its slot
        self.device, self.units = device_memory(function, self.aliases, ()), {}
        while True:
            self.units = self.choose(function.body)
            if self.device == (wider := self.device | device_memory(function, self.aliases, list(self.units))):
                break
            self.device = wider

    # What runs where.

    def choose(self, block: Block) -> dict[Stmt, list[Stmt]]:
        """The statements that become launches, each with the loops that its threads are spread over."""
        units: dict[Stmt, list[Stmt]] = {}
        for stmt in block.stmts:
            touched = {*stmt.results} if stmt.op is ops.NEW_STACK else frozenset().union(*self.aliases.effects(stmt))
            movable = all(map(runs_on_device, stmt.ops)) and not any(map(is_launch, stmt.walk()))
            if is_launch(stmt):
                units[stmt] = []
            elif movable and not self.device.isdisjoint(touched) and (nest := self.nest_of(stmt)) is not None:
                units[stmt] = nest
            else:
                for nested in stmt.blocks:
                    units |= self.choose(nested)
        return units

    def nest_of(self, stmt: Stmt) -> list[Stmt] | None:
        """No loops for code that is to run on one thread, and None for code that is to stay on the host."""
        nest = [stmt] if self.is_parallel(stmt) else []
        while nest and (inner := self.collapsible(nest)):
            nest.append(inner)
        if any(loop.args[0].high > FEW for loop in nest):
            return nest
        if any(inner.args[0].high > FEW and self.is_parallel(inner) for inner in stmt.walk() if inner.op is ops.FOR):
            return None
        made = {inner.result for inner in stmt.walk() if inner.op is ops.ALLOC}
        escapes = not made <= frozenset().union(*map(self.aliases.private_to, stmt.blocks))
        only_reads = stmt.ops.isdisjoint(ops.LOOPS) and not self.aliases.effects(stmt).writes
        return None if escapes or (only_reads and stmt.op is not ops.NEW_STACK) else nest

    def _is_parallel(self, stmt: Stmt) -> bool:
        if stmt.op is not ops.FOR or not all(self.reductions.combiner(stmt, k) for k in range(len(stmt.results))):
            return False
        return independent_iterations(stmt, self.aliases)

    def collapsible(self, nest: Sequence[Stmt]) -> Stmt | None:
        """The loop within the nest, if one iteration of it with all the code around it can be one thread's work."""
        body, aliases = nest[-1].body, self.aliases
        position = next((k for k, stmt in enumerate(body.stmts) if stmt.op is ops.FOR), None)
        if position is None or not self.is_parallel(inner := body.stmts[position]):
            return None
        carried, written = set(body.params[1:]), aliases.effects(nest[0]).writes
        if inner.args[0] in defined_inside(nest[0]):
            return None
        for stmt in body.stmts[:position]:
            reads = all(op.pure or op in (ops.LOAD, ops.IF) for op in stmt.ops)
            if not reads or written & aliases.effects(stmt).reads or not carried.isdisjoint(stmt.free):
                return None
        sums, uses = {*carried, *inner.results}, self.reductions.uses
        for stmt in body.stmts[position + 1 :]:
            if stmt.op is not ops.ADD or not sums.issuperset(stmt.args):
                return None
            sums.add(stmt.result)
        passes = (
            x in carried or (literal(x) == 0 and self.reductions.combiner(inner, k) is ops.ADD)
            for k, x in enumerate(inner.args[1:])
        )
        return inner if all(passes) and all(uses[result] == 1 for result in inner.results) else None

    # Rewriting.

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        nest = self.units.get(stmt)
        if nest is None:
            return self.host_loop(stmt) if stmt.op in ops.LOOPS else super().copy(stmt)
        return self.grid(stmt, nest) if nest or is_launch(stmt) else self.serial(stmt)

    def inner(self) -> Rewriter:
        copier = Rewriter(self.b)
        copier.env = self.env
        return copier

    def on_one_thread(self, action: Callable[..., None]) -> None:
        b = self.b
        b.loop(ONE, (), lambda *_: add_phase(b, 1, action), ops.FOR, over_blocks(self.name, 1))

    def serial(self, stmt: Stmt) -> list[Value]:
        b = self.b
        slots = [Access(b.alloc(result.type, ONE)) for result in stmt.results]

        def run(*_: object) -> None:
            for slot, result in zip(slots, self.inner().copy(stmt), strict=True):
                b.store(slot, result)

        self.on_one_thread(run)
        return [b.load(slot) for slot in slots]

    def new_slot(self, op: Op, type_: Type) -> Value:
        b, first = self.b, identity(op, type_)
        slot = b.alloc(INT if type_ is BOOL else type_, ONE, zeroed=not first.value, name="total")
        if first.value:
            self.on_one_thread(lambda *_: b.store(Access(slot), b.cast(first, slot.type.pointee)))
        return slot

    def grid(self, stmt: Stmt, nest: Sequence[Stmt]) -> list[Value]:
        b, results = self.b, stmt.results
        combiners = self.reductions.combiners(stmt)
        slots = [self.deferred.get(x) or self.new_slot(op, x.type) for op, x in zip(combiners, results, strict=True)]
        firsts = [identity(op, result.type) for op, result in zip(combiners, results, strict=True)]
        additions = column_sums(nest, self.aliases)
        loops = Strips(self, nest, additions) if additions else Collapsed(self, nest)
        total = loops.total
        threads = min(_THREADS, max(total.high, 1))

        def thread(block: Value, index: Value, state: Sequence[Value]) -> Sequence[Value]:
            flat = b.add(b.mul(block, threads), index)
            own = b.branch(b.lt(flat, total), lambda: loops.iteration(flat, firsts), lambda: firsts)
            return list(map(b.emit, combiners, state, own))

        def run_block(block: Value, _: object) -> None:
            if nest:
                parts = add_phase(b, threads, lambda index, state: thread(block, index, state), firsts)
            else:
                parts = tuple(self.inner().inline(stmt.body, [block, *firsts]))
            for op, slot, part in zip(combiners, slots, parts, strict=True):
                self.merge(op, slot, part)

        def launch(idle: dict[Stmt, Value], cold: bool = False) -> None:
            loops.idle = idle
            b.loop(count, (), run_block, ops.FOR, over_blocks(self.name, threads, cold))

        if nest:
            blocks = b.emit(ops.FLOOR_DIV, b.add(total, threads - 1), threads)
            count = b.min(b.max(blocks, 0), MOST_BLOCKS)
            b.check(b.eq(blocks, count), _TOO_LONG, total)
            # Where an operand may broadcast, threads may share its elements. Most calls get a kernel in which none do.
            clamps = Clamps(nest)
            unshared = clamps.never_act(b, self.__getitem__) if ops.ACCUMULATE in stmt.ops else FALSE
            b.branch(unshared, lambda: launch(clamps.positions), lambda: launch({}, cold=bool(unshared.serial)))
        else:
            b.loop(self[stmt.args[0]], (), run_block, ops.FOR, stmt.attrs)
        return [
            initial if result in self.deferred else b.emit(op, initial, b.cast(b.load(Access(slot)), result.type))
            for op, slot, result, initial in zip(combiners, slots, results, self.values(stmt.args[1:]), strict=True)
        ]

    def merge(self, op: Op, slot: Value, part: Value) -> None:
        b, floats = self.b, part.type.is_float
        if op is ops.ADD and floats:
            b.accumulate(Access(slot), part)
            return
        kind = "add" if op is ops.WRAPPING_ADD else op.name + "imum" * floats
        b.add_stmt(ops.ATOMIC, (slot, b.cast(part, slot.type.pointee)), [Value(slot.type.pointee)], attrs=Atomic(kind))

    def host_loop(self, loop: Stmt) -> Sequence[Value]:
        """What its launches add to one of its sums is read once, at the end, so that it need not wait for them."""
        b, slots = self.b, {}
        for k, result in enumerate(loop.results):
            if result.type.is_float and (terms := self.launched_terms(loop, k)):
                slots[k] = self.new_slot(ops.ADD, result.type)
                self.deferred.update(dict.fromkeys(terms, slots[k]))
        results = super().copy(loop)
        return [b.add(x, b.load(Access(slots[k]))) if k in slots else x for k, x in enumerate(results)]

    def launched_terms(self, loop: Stmt, position: int) -> list[Value]:
        """The sums of launches that every iteration adds, just once, to a carried value that nothing else sees."""
        uses, users, terms = self.reductions.uses, self.reductions.users, []
        stmts, value = loop.body.stmts, loop.body.params[1 + position]
        launches = (stmt for stmt in stmts if self.units.get(stmt) or is_launch(stmt))
        sums = {x for s in launches for k, x in enumerate(s.results) if self.reductions.is_sum(s, k)}
        while uses[value] == len(users[value]) == 1 and (user := users[value][0]) in stmts:
            if user.op is ops.ADD:
                terms += [term for term in user.args if term is not value and term in sums and uses[term] == 1]
                value = user.result
            elif user.op is ops.FOR and self.reductions.is_sum(user, inner := user.args.index(value) - 1):
                value = user.results[inner]
                terms += [value] if value in sums else [] if user in self.units else self.launched_terms(user, inner)
            else:
                return []
        unseen = value is loop.body.results[position] and uses[value] == 1
        return [term for term in terms if term not in self.deferred] if unseen else []
