"""Parallel prefix sum (reduce, then scan): spreads a running sum over many threads.

Examples are `cumsum`, its adjoint and the count behind `x[mask]`. Each thread adds up one chunk. One thread turns those
totals into the sums at which the chunks start, and then every chunk runs in full:

    for %i in range(%n) carry(%s = 0.0):        for parallel %k in range(%chunks):
      %s.1 = add %s, (load %x[%i])         =>     store %sums[%k], the total of chunk %k
      store %y[%i], %s.1                        for %k in range(%chunks): exclusive scan of %sums
      yield %s.1                                for parallel %k in range(%chunks):
                                                  the loop over chunk %k, from %s = load %sums[%k]
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from enzpy.compiler.analysis.accesses import Accesses
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import Flows, definitions, reachable
from enzpy.compiler.analysis.reductions import Reductions
from enzpy.compiler.gpu.offload.offloading import FEW
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PARALLEL
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.nodes import ONE, Access, Function, Stmt, Value, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT

_SIMPLE = (ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, ops.FOR)


def spread_scans(function: Function) -> Function:
    return _Spreader(function).run(function)


class _Scan:
    def __init__(self, loop: Stmt, aliases: Aliases) -> None:
        self.loop, self.aliases, self.definitions = loop, aliases, definitions(loop.body)
        self.terms: list[Value] = []  # and whatever else decides how much is added
        self.running = set(loop.body.params[1:])

    def is_one(self) -> bool:
        body, flows = self.loop.body, Flows()
        if not all(map(self.only_adds, body.results, body.params[1:])):
            return False
        needs = {x: list(stmt.free) for x, stmt in self.definitions.items()}
        for source, target in (pair for stmt in body.walk() for pair in flows.of(stmt)):
            needs.setdefault(target, []).append(source)
        needed, written = reachable(self.terms, needs), self.aliases.effects(self.loop).writes
        stmts, so_far = list(body.walk()), set[Value](written if ops.FOR in body.ops else ())
        for stmt in stmts:  # the totals are found without the writes
            so_far |= self.aliases.roots_of(ops.pointers_written(stmt))
            if stmt.op is ops.LOAD and so_far & self.aliases.roots(stmt.args[0]):
                return False
        packed = set(self.packed(stmts))
        independent = Accesses(self.loop, self.aliases, lambda p: p not in packed).meet_only_in_sums()
        return independent and self.running.isdisjoint(needed)

    def only_adds(self, value: Value, start: Value) -> bool:
        stmt = self.definitions.get(value)
        if stmt is None:
            return value is start
        if stmt.op is ops.ADD:
            for before, term in (stmt.args, stmt.args[::-1]):
                if self.only_adds(before, start):
                    self.terms.append(term)
                    return True
        if stmt.op is not ops.FOR or len(stmt.results) != 1:
            return False
        self.terms.append(stmt.args[0])
        self.running.add(stmt.body.params[1])
        return self.only_adds(stmt.args[1], start) and self.only_adds(stmt.body.results[0], stmt.body.params[1])

    def packed(self, stmts: Sequence[Stmt]) -> Iterator[Value]:
        """The arrays that are only stored to at a running count, under the condition that it counts."""
        counted = [cast.args[0] for term in self.terms if (cast := term.made_by(ops.CAST)) and term.high == 1]
        if (
            len(self.loop.results) != 1
            or len(counted) != 1
            or sum(s.op is ops.FOR for s in stmts) != len(self.terms) - 1
        ):
            return
        for branch in (stmt for stmt in stmts if stmt.op is ops.IF):
            both = branch.args[0].made_by(ops.AND)
            for store in branch.body.stmts if counted[0] in (both.args if both else branch.args) else ():
                roots = self.aliases.roots_of(store.args[:1])
                alone = all(other is store or roots.isdisjoint(self.aliases.roots_of(other.args)) for other in stmts)
                at_count = store.op is ops.STORE and len(store.access.subscripts) == 1 and store.args[1] in self.running
                if alone and at_count and any(store.args[1] in s.args and s.op is ops.ADD for s in stmts):
                    yield store.args[0]


class _WithoutWrites(Rewriter):
    """Its sums start from zero, so it also leaves out the checks that depend on them."""

    def __init__(self, b: Builder, loop: Stmt) -> None:
        super().__init__(b)
        tainted, self.unsafe = set(loop.body.params[1:]), set[Stmt]()
        for stmt in loop.body.walk():
            if not tainted.isdisjoint(stmt.free):
                tainted.update(stmt.results, stmt.body.params[1:] if stmt.op is ops.FOR else ())
            if not tainted.isdisjoint(stmt.args[:1]):
                self.unsafe.update(s for s in stmt.walk() if s.op is ops.CHECK)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        return () if stmt.op.writes or stmt in self.unsafe else super().copy(stmt)


class _Spreader(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.reductions = Aliases(function), Reductions(function.body)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if self.suits(stmt):
            return self.in_stretches(stmt)
        # A loop that launches nothing else is better left whole, on one thread.
        if stmt.op in ops.LOOPS and not any(nested.loop.parallel for nested in stmt.body.walk()):
            return self.unchanged(stmt)
        return self.unchanged(stmt) if stmt.loop.parallel else super().copy(stmt)

    def unchanged(self, stmt: Stmt) -> Sequence[Value]:
        copier = Rewriter(self.b)
        copier.env = self.env
        return copier.copy(stmt)

    def suits(self, loop: Stmt) -> bool:
        if loop.op is not ops.FOR or not loop.is_plain or loop.args[0].high <= FEW**2:
            return False
        if any(nested.loop.parallel for nested in loop.walk()) or not all(op.pure or op in _SIMPLE for op in loop.ops):
            return False
        reduces = all(self.reductions.combiner(loop, k) for k in range(len(loop.results)))
        return not reduces and not any(x.type.is_pointer for x in loop.results) and _Scan(loop, self.aliases).is_one()

    def in_stretches(self, loop: Stmt) -> Sequence[Value]:
        b, count = self.b, self.b.max(self[loop.args[0]], 0)
        length = b.max(b.cast(b.emit(ops.SQRT, b.cast(count, F64)), INT), FEW)
        stretches = b.emit(ops.FLOOR_DIV, b.add(count, b.sub(length, 1)), length)
        sums = [b.alloc(result.type, stretches, name=result.name) for result in loop.results]

        def load(k: Value) -> list[Value]:
            return [b.load(Access(array, (k,), (ONE,))) for array in sums]

        def store(k: Value, values: Sequence[Value]) -> None:
            for array, value in zip(sums, values, strict=True):
                b.store(Access(array, (k,), (ONE,)), value)

        def run(copier: Rewriter, k: Value, state: Sequence[Value]) -> Sequence[Value]:
            copier.env, first = self.env, b.mul(k, length)
            trips = b.min(length, b.sub(count, first))
            return b.loop(trips, state, lambda step, now: copier.inline(loop.body, [b.add(first, step), *now]))

        def start(k: Value, so_far: Sequence[Value]) -> list[Value]:
            totals = load(k)
            store(k, so_far)
            return list(map(b.add, so_far, totals))

        def finish(k: Value, _: object) -> None:
            run(Rewriter(b), k, load(k))

        zeros = [zero(result.type) for result in loop.results]
        b.loop(stretches, (), lambda k, _: store(k, run(_WithoutWrites(b, loop), k, zeros)), attrs=PARALLEL)
        results = b.loop(stretches, self.values(loop.args[1:]), start)
        b.loop(stretches, (), finish, attrs=PARALLEL)
        return results
