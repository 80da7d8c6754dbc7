"""Finds where the threads of a kernel could get in each other's way: the sums that must be atomic, and the barriers."""

from __future__ import annotations

from enzpy.compiler.backend.ptx.storage import Home, Storage
from enzpy.compiler.gpu.ownership import Collisions
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.launches import is_phase
from enzpy.compiler.ir.nodes import Block, Stmt

Pending = frozenset[Stmt]  # the accesses since the last barrier


class Hazards:
    def __init__(self, launch: Stmt, storage: Storage) -> None:
        self.storage, self.sharing = storage, Collisions(launch, storage.aliases)
        self._visible = {
            stmt
            for stmt in launch.walk()
            if (stmt.op.reads or stmt.op.writes) and not storage.is_unshared(stmt.args[0])
        }
        updates = [stmt for stmt in self._visible if stmt.op in (ops.ACCUMULATE, ops.ATOMIC)]
        self._visible.update(stmt for stmt in launch.walk() if stmt.op is ops.CHECK)
        # A kernel has no races, so what one thread loads or stores no other adds to meanwhile. Nor has its adjoint.
        collide = self.sharing.collide
        self.contended = {a for a in updates if a.op is ops.ATOMIC or any(collide(a, b) for b in updates)}
        self.barriers: set[Stmt] = set()  # one goes before each
        self._follow(launch.body, frozenset())

    def _follow(self, block: Block, pending: Pending) -> Pending:
        for stmt in block.stmts:
            if stmt.op is ops.IF:
                pending = frozenset().union(*(self._follow(arm, pending) for arm in stmt.blocks))
            elif stmt.op in ops.LOOPS and not is_phase(stmt):
                while not (after := self._follow(stmt.body, pending)) <= pending:
                    pending |= after
            elif touches := self._visible.intersection(stmt.walk()):
                if stmt in self.barriers or any(self._race(a, b) for a in pending for b in touches):
                    self.barriers.add(stmt)
                    pending = frozenset()
                pending |= touches
            if is_phase(stmt) and stmt.results:
                pending = frozenset()  # to combine its results, the threads wait for each other
        return pending

    def _race(self, first: Stmt, second: Stmt) -> bool:
        if first.op is ops.CHECK or second.op is ops.CHECK:  # a thread that has failed skips phases, but nothing else
            return first.op is ops.CHECK and first in self.sharing.phase_of and self._is_unguarded(second)
        if not (first.op.writes or second.op.writes):
            return False
        if self._overlaid(first, second):
            return True
        if first in self.contended and second in self.contended and first.op is second.op is ops.ACCUMULATE:
            return False
        return not (self.sharing.never_meet(first, second) or self.sharing.one_thread(first, second))

    def _is_unguarded(self, stmt: Stmt) -> bool:
        between = stmt.op is not ops.CHECK and stmt not in self.sharing.phase_of
        return between and not self.storage.aliases.roots(stmt.args[0]) <= self.storage.places.keys()

    def _overlaid(self, first: Stmt, second: Stmt) -> bool:
        """Whether they use different arrays that take turns in the same shared memory."""
        storage = self.storage
        places = ([storage.places.get(root) for root in storage.aliases.roots(s.args[0])] for s in (first, second))
        ones, others = ([place for place in found if place and place.home is Home.SHARED] for found in places)
        return any(
            a is not b and a.offset < b.offset + b.nbytes and b.offset < a.offset + a.nbytes
            for a in ones
            for b in others
        )
