"""Zero-fill lowering: spells out how a kernel's threads zero what it allocates.

For a shared array in a block of 256 threads:

    %tile = alloc zeroed *f64 256   =>   %tile = alloc *f64 256
                                         for parallel %t in range(256):
                                           store %tile[%t], 0.0
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import add_phase, is_launch, is_phase
from enzpy.compiler.ir.nodes import ONE, Access, Function, Stmt, Value, const, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT


def spell_out_zeroing(function: Function) -> Function:
    return _Zeroing().run(function)


class _Zeroing(Rewriter):
    threads = 0  # in the present launch
    in_phase = False

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if self.threads and stmt.op is ops.ALLOC and stmt.allocation.zeroed:
            (memory,) = super().copy(stmt.with_attrs(zeroed=False))
            self.fill(stmt, memory, self[stmt.args[0]])
            return (memory,)
        outer = self.threads, self.in_phase
        self.threads = stmt.launch.threads if is_launch(stmt) else self.threads
        self.in_phase |= is_phase(stmt)
        results = super().copy(stmt)
        self.threads, self.in_phase = outer
        return results

    def fill(self, alloc: Stmt, memory: Value, size: Value) -> None:
        b, threads, nothing = self.b, const(INT, self.threads), zero(memory.type.pointee.loaded)
        share = b.emit(ops.FLOOR_DIV, b.add(size, self.threads - 1), threads)

        def stretch(start: Value, count: Value) -> None:
            b.nest([count], lambda index: b.store(Access(start, index, (ONE,)), nothing))

        def in_turns(thread: Value, turn: Value) -> None:
            access = (
                Access(memory, (thread,), (ONE,))
                if literal(share) == 1
                else Access(memory, (turn, thread), (threads, ONE))
            )
            b.branch(b.lt(b.add(b.mul(turn, threads), thread), size), lambda: b.store(access, nothing))

        if self.in_phase:
            stretch(memory, size)
        elif alloc.allocation.per_thread:
            add_phase(b, self.threads, lambda thread, _: stretch(b.offset(memory, b.mul(thread, share)), share))
        else:
            add_phase(b, self.threads, lambda thread, _: b.nest([share], lambda index: in_turns(thread, *index)))
