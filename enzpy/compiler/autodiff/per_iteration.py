"""Fusion of the two sweeps: chooses the loops and branches to differentiate one iteration at a time.

They need no tape across iterations. For `%s`, the sum of `f(%i)`:

    for %i in range(%n): f(%i), taped    =>   for %i in range(%n):
    for %i backwards: adjoint of f(%i)          f(%i);  adjoint of f(%i)

If a loop's iterations meet only in sums, every iteration has the same seed, so its forward and reverse can run back
to back. That is done when the loop's turn comes in the reverse sweep. If nothing before then needs the loop to have
run, it is *delayed* and runs only then. Otherwise it runs in the forward sweep too, and is *replayed*.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.accesses import independent_iterations
from enzpy.compiler.analysis.extents import Extents
from enzpy.compiler.autodiff.checkpointing import Checkpointed
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import called_outside
from enzpy.compiler.ir.nodes import Block, Stmt, Value

_LINEAR = (ops.ADD, ops.SUB, ops.NEG, ops.CAST, ops.WITH_SLOPE)
_NEED_TAPES = frozenset((*ops.LOOPS, ops.FUNCTION, ops.ALLOC))


class PerIteration:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.delayed: set[Stmt] = set()
        self.dependents: set[Stmt] = set()  # statements that must wait for a delayed one
        self.replayed: set[Stmt] = set()
        self.checkpointed: dict[Stmt, Checkpointed] = {}
        if not context.optimise:
            return
        stmts = context.body.stmts
        for position in reversed(range(0 if context.settings.split else len(stmts))):
            if self._is_separable(stmts[position]):
                self._try_delaying(stmts[position], stmts[position + 1 :])
        self._find_replays(context.body)
        self._find_checkpointed(context.body)

    def __contains__(self, stmt: Stmt) -> bool:
        return stmt in self.delayed or stmt in self.replayed

    def _is_separable(self, stmt: Stmt) -> bool:
        context = self.context
        worthwhile = stmt.op in ops.LOOPS or (stmt.op is ops.IF and not _NEED_TAPES.isdisjoint(stmt.ops))
        if not worthwhile or any(result.type.is_pointer for result in stmt.results):
            return False
        if not context.touches_derivatives(stmt) or _reaches_outside(stmt, context):
            return False
        return stmt.op is ops.IF or only_sums(stmt, context)

    def _try_delaying(self, stmt: Stmt, later: Sequence[Stmt]) -> None:
        aliases, late, dependents = self.context.aliases, set(stmt.results), []
        reads, writes = aliases.effects(stmt)
        ordered = _is_ordered(stmt)
        for other in later:
            if self._only_keeps(other, late) or (late.isdisjoint(other.free) and self._only_hands_on(other, stmt)):
                writes |= aliases.effects(other).writes
                dependents.append(other)
            elif not late.isdisjoint(other.free):
                if not self._can_wait(other, late):
                    return
                late.add(other.result)
                dependents.append(other)
            elif not other.op.pure:
                other_reads, other_writes = aliases.effects(other)
                if other_writes & (reads | writes) or other_reads & writes:
                    return
                done = aliases.functions.ops_of(other)
                if (ordered and any(op.observable or op is ops.WHILE for op in done)) or ops.CALLBACK in done:
                    return
        self.delayed.add(stmt)
        self.dependents.update(dependents)

    def _only_keeps(self, stmt: Stmt, late: set[Value]) -> bool:
        """Whether a thread on the GPU, where a tape is expensive, does no more here than put a late value in memory."""
        keeps = stmt.op in (ops.STORE, ops.ACCUMULATE) and stmt.args[-1] in late and stmt.args[-1].type.is_float
        in_thread = self.context.aliases.function.target.tape.per_thread and self.context.settings.piece
        return keeps and in_thread and late.isdisjoint(stmt.args[:-1])

    def _only_hands_on(self, phase: Stmt, loop: Stmt) -> bool:
        """Whether a kernel's delayed phase just stores the loop's totals, and so can run again once they are whole."""
        aliases, totals, late = self.context.aliases, self.totals(loop), set[Value]()
        (reads, writes), loop_reads = aliases.effects(phase), aliases.effects(loop).reads
        if phase not in self.delayed or phase.results or reads.isdisjoint(totals) or writes & (reads | loop_reads):
            return False
        for stmt in phase.body.walk():
            follows = stmt.op.pure and not late.isdisjoint(stmt.args) and self._can_wait(stmt, late)
            if follows or (stmt.op is ops.LOAD and stmt.args[0] in totals):
                late.add(stmt.result)
            elif not (stmt.op.pure or stmt.op in (ops.LOAD, ops.STORE, ops.CHECK, ops.IF)):
                return False
            else:
                yielded = (result for block in stmt.blocks for result in block.results)
                used = [*stmt.args[: -1 if stmt.op is ops.STORE else None], *yielded]
                if not late.isdisjoint(used) or not aliases.roots_of(used).isdisjoint(totals):
                    return False
        return (aliases.effects(loop).writes & (reads | writes)) <= set(totals)

    def _can_wait(self, stmt: Stmt, late: set[Value]) -> bool:
        """Whether the statement's adjoint can be taken without knowing the late values."""
        active = self.context.active
        if not stmt.op.pure or stmt.result.type.is_pointer:
            return False
        if stmt.result not in active or stmt.op in _LINEAR:
            return True
        factors = stmt.args[1:] if stmt.op is ops.DIV else stmt.args if stmt.op is ops.MUL else ()
        return any(factor not in late and factor not in active for factor in factors)

    def _find_replays(self, block: Block) -> None:
        for stmt in block.stmts:
            if stmt in self.delayed or stmt.op is ops.CUSTOM:
                continue
            # Within a loop that has no inner ones, the tape planner can recompute just as much.
            wanted = stmt.loop.replay or not self.context.settings.cached
            nest = stmt.op in ops.LOOPS and not _NEED_TAPES.isdisjoint(stmt.body.ops)
            if wanted and nest and self._is_separable(stmt) and self._is_repeatable(stmt):
                self.replayed.add(stmt)
            elif not stmt.loop.checkpoint:
                for nested in stmt.blocks:
                    self._find_replays(nested)

    def _find_checkpointed(self, block: Block) -> None:
        context = self.context
        for stmt in (stmt for stmt in block.stmts if stmt.blocks and stmt not in self and stmt.op is not ops.CUSTOM):
            if not stmt.loop.checkpoint:
                for nested in stmt.blocks:
                    self._find_checkpointed(nested)
            elif context.touches_derivatives(stmt) and not _reaches_outside(stmt, context):
                self.checkpointed[stmt] = Checkpointed(stmt, context, Extents(context.aliases.function))

    def totals(self, loop: Stmt) -> list[Value]:
        """The small arrays that a loop marked `replay` only adds to. Its replay adds to copies that nobody reads."""
        aliases = self.context.aliases
        makers = (aliases.makers.get(pointer) for pointer in loop.free) if loop.loop.replay else ()
        small = [stmt.result for stmt in makers if stmt and stmt.op is ops.ALLOC and not stmt.args[0].serial]
        others = (stmt.args for stmt in loop.walk() if stmt.op is not ops.ACCUMULATE or stmt.args[0] not in small)
        used = aliases.roots_of(value for args in others for value in args)
        return [pointer for pointer in small if pointer not in used]

    def _is_repeatable(self, loop: Stmt) -> bool:
        aliases, overwrites = self.context.aliases, self.context.overwrites
        private = aliases.private_to(loop.body).union(self.totals(loop))
        if ops.CALLBACK in loop.ops or not aliases.effects(loop).writes <= private:
            return False
        return not any(
            not aliases.roots(pointer) <= private and overwrites.changes_after(stmt, pointer)
            for stmt in loop.walk()
            for pointer in ops.pointers_read(stmt)
        )


def only_sums(loop: Stmt, context: Context) -> bool:
    """Whether derivatives pass between the iterations only through sums, so that their order is free."""
    carried = loop.body.params[1:]
    return all(
        context.reductions.is_sum(loop, k)
        for k, param in enumerate(carried)
        if param.type.is_float and param in context.active
    ) and independent_iterations(loop, context.aliases, context.active.__contains__)


def _is_ordered(stmt: Stmt) -> bool:
    return any(map(ops.keeps_order, stmt.walk()))


def _reaches_outside(stmt: Stmt, context: Context) -> bool:
    """Whether it holds one half of a pair whose other half lies outside it: a push or pop, or a call."""
    private = frozenset().union(*map(context.aliases.private_to, stmt.blocks))
    stacks = (nested.args[0] for nested in stmt.walk() if nested.op in (ops.PUSH, ops.POP))
    return bool(called_outside(stmt)) or not context.aliases.roots_of(stacks) <= private
