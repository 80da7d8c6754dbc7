"""Strip-mining for threads: each parallel loop is cut into tasks for the pool.

    for parallel i in range(n):          for tasks t in range(count):
      accumulate d[p[i]], x[i]     =>      for i in range(cut(t), cut(t + 1)): accumulate copy(t)[p[i]], x[i]
                                         add each copy to d

The cuts depend only on the counts and the number of threads, and what the tasks have summed is added up in order, so
results repeat. Additions that might meet go to a copy of the array for each task, in place of atomics.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.costs import ASSUMED_TRIPS, work
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.analysis.sharing import Sharing
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_LOOP, Loop, Phase
from enzpy.compiler.ir.calls import called_outside
from enzpy.compiler.ir.nodes import ONE, TRUE, Access, Function, Stmt, Value, const, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT
from enzpy.compiler.optimise.memory.allocation import fill_with_zeros

_LEAST_WORK = 50_000  # in additions; any less is done before another thread can start
_COST_OF_A_COPY = 4  # for each element
_TASKS_PER_THREAD = 4  # where they need no copies, smaller tasks even out the load
_LEAST_STRETCH = 64  # iterations, for such a smaller task: its vectors should be full


def share_among_threads(function: Function) -> Function:
    return _Cutter(function).run(function) if any(map(_is_parallel, function.body.walk())) else function


def _is_parallel(stmt: Stmt) -> bool:
    return stmt.op is ops.FOR and stmt.loop.parallel and not isinstance(stmt.loop.grid, Phase)


class _Cutter(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.extents, self.reductions = Aliases(function), Extents(function), Reductions(function.body)
        self.in_task = False
        self.redirected: Sequence[Stmt] = ()
        self.first: Value = TRUE  # whether this is the task that works in place
        self.copies: dict[Value, Value] = {}  # by the base of each array

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.redirected:
            target = self.b.select(self.first, self[stmt.args[0]], self.rebased(stmt.args[0], self.copies))
            return super().copy(stmt.replace(args=(target, *stmt.args[1:])))
        if self.in_task or not _is_parallel(stmt) or not self.can_leave_its_frame(stmt):
            return super().copy(stmt)
        adds = Sharing(stmt, self.aliases).contended()
        pointers = list(dict.fromkeys(add.args[0] for add in adds or ()))
        wholes = self.extents.of(pointers)
        inside = defined_inside(stmt)
        if adds is None or wholes is None or any(whole.base in inside for whole in wholes):
            return super().copy(stmt)
        return self.in_tasks(stmt, adds, wholes)

    def can_leave_its_frame(self, loop: Stmt) -> bool:
        """A task has no Python to call, and its memory is freed when it ends."""
        made = {r for stmt in loop.walk() if stmt.op in (ops.ALLOC, ops.NEW_STACK) for r in stmt.results}
        return (
            ops.CALLBACK not in loop.ops
            and made <= self.aliases.private_to(loop.body)
            and not called_outside(loop)
            and all(result.type.size > 1 and self.reductions.is_sum(loop, k) for k, result in enumerate(loop.results))
        )

    def task_count(self, loop: Stmt, count: Value, copied: Sequence[Value]) -> Value:
        b = self.b
        (threads,) = b.add_stmt(ops.THREADS, (), [Value(INT, "threads", 1, 2**16)])
        overhead: Value = const(F64, _LEAST_WORK)
        for elements in copied:
            overhead = b.add(overhead, b.mul(b.cast(elements, F64), _COST_OF_A_COPY))
        inside = defined_inside(loop)

        def trips(inner: Stmt) -> Value:
            known = inner.op is ops.FOR and inner.args[0] not in inside
            return self[inner.args[0]] if known else const(INT, ASSUMED_TRIPS)

        total = b.mul(b.cast(count, F64), work(loop.body).emit(b, trips))
        smaller = b.min(b.emit(ops.FLOOR_DIV, count, b.mul(threads, _LEAST_STRETCH)), _TASKS_PER_THREAD)
        wanted = threads if copied else b.mul(threads, b.max(smaller, 1))
        return b.max(b.select(b.and_(b.lt(overhead, total), b.lt(1, threads)), b.min(wanted, count), 1), 1)

    def in_tasks(self, loop: Stmt, adds: Sequence[Stmt], wholes: Sequence[Whole]) -> Sequence[Value]:
        b, count = self.b, self.b.max(self[loop.args[0]], 0)
        reaches = [b.reach(*b.layout(whole.extent, self.__getitem__)) for whole in wholes]
        tasks = self.task_count(loop, count, [elements for _, elements in reaches])
        # The first task works in place. Copies are padded, so that no two share a line of the cache.
        sizes = [b.add(b.max(elements, 0), 16) for _, elements in reaches]
        stores = [b.alloc(w.base.type.pointee, b.mul(b.sub(tasks, 1), n)) for w, n in zip(wholes, sizes, strict=True)]
        totals = [b.alloc(result.type, tasks, name=result.name) for result in loop.results]

        def copy_of(k: int, number: Value) -> Value:
            return b.offset(stores[k], b.sub(b.mul(number, sizes[k]), reaches[k][0]))

        def task(number: Value, _: Sequence[Value]) -> None:
            first, own = b.eq(number, 0), {}
            for k, whole in enumerate(wholes):
                fill_with_zeros(b, b.offset(stores[k], b.mul(b.sub(number, 1), sizes[k])), b.select(first, 0, sizes[k]))
                own[whole.base] = copy_of(k, b.sub(number, 1))
            self.redirected, self.first, self.copies = adds, first, own
            start, stop = (self.cut(count, tasks, edge) for edge in (number, b.add(number, 1)))
            zeros = [zero(result.type) for result in loop.results]
            sums = b.loop(
                b.sub(stop, start), zeros, lambda k, values: self.inline(loop.body, [b.add(start, k), *values])
            )
            for total, value in zip(totals, sums, strict=True):
                b.store(Access(total, (number,), (ONE,)), value)

        self.in_task = True
        b.loop(tasks, (), task, attrs=Loop(schedule="tasks"))
        self.in_task, self.redirected = False, ()
        for k, whole in enumerate(wholes):
            self.add_back(whole, b.sub(tasks, 1), partial(copy_of, k))

        def add_up(number: Value, sums: Sequence[Value]) -> list[Value]:
            return [b.add(s, b.load(Access(total, (number,), (ONE,)))) for s, total in zip(sums, totals, strict=True)]

        return b.loop(tasks, self.values(loop.args[1:]), add_up, attrs=COLD_LOOP) if totals else ()

    def cut(self, count: Value, tasks: Value, number: Value) -> Value:
        b = self.b
        each, over = b.emit(ops.UNSIGNED_DIV, count, tasks), b.emit(ops.UNSIGNED_MOD, count, tasks)
        return b.add(b.mul(each, number), b.min(number, over))

    def add_back(self, whole: Whole, copies: Value, copy_of: Callable[[Value], Value]) -> None:
        b, (shape, strides) = self.b, self.b.layout(whole.extent, self.__getitem__)

        def element(index: tuple[Value, ...]) -> None:
            b.accumulate(
                Access(self[whole.base], index[1:], strides), b.load(Access(copy_of(index[0]), index[1:], strides))
            )

        b.nest((copies, *shape), element)
