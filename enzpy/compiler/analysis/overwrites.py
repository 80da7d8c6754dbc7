"""Whether what a statement read is still there when a block ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from enzpy.compiler.analysis.accesses import Site, comparable, distance, misses
from enzpy.compiler.analysis.aliases import Aliases, Roots, base_of
from enzpy.compiler.analysis.flow import defined_inside, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Phase, Routine
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.nodes import Block, Stmt, Value

_REPEATING = (*ops.LOOPS, ops.FUNCTION)


def _site(subscripts: tuple[Value, ...], around: tuple[Stmt, ...]) -> Site:
    return Site(subscripts, {loop.body.params[0]: loop.args[0] for loop in around if loop.op in ops.LOOPS})


class Overwrites:
    def __init__(self, block: Block, aliases: Aliases, of_reads: bool = False, lasting: bool = False) -> None:
        """With `of_reads` the roles are exchanged, and `changes_after` tells whether what a store left may be read.

        With `lasting`, the answers also hold once later passes have moved new arrays into buffers that are reused.
        """
        self._aliases, self._of_reads, self._lasting = aliases, of_reads, lasting
        self._places: dict[Stmt, tuple[int, tuple[Stmt, ...]]] = {}  # its rank in program order, and its loops
        self._writers: dict[Value, list[Stmt]] = defaultdict(list)
        self._inside = cache(defined_inside)
        self._private = cache(self._of_one_run)
        self._verdicts: dict[object, bool] = {}
        self._scan(block, ())

    def _scan(self, block: Block, loops: tuple[Stmt, ...]) -> None:
        for stmt in block.stmts:
            if stmt.op.pure:
                continue
            self._places[stmt] = (len(self._places), loops)
            new = isinstance(stmt.attrs, Routine) and not self._lasting  # nothing has read new memory
            written = () if new else ops.pointers_written(stmt)
            touched = self._aliases.roots_of(ops.pointers_read(stmt) if self._of_reads else written)
            if stmt.op is ops.CALL and all(stmt.args[0] not in outer.body.params for outer in loops):
                effects = self._aliases.effects(stmt)  # of statements that lie elsewhere
                touched = effects.reads if self._of_reads else effects.writes
            for root in self._aliases.all if stmt.op is ops.SUSPEND else touched:
                self._writers[root].append(stmt)
            for nested in stmt.blocks:
                self._scan(nested, (*loops, stmt) if stmt.op in _REPEATING else loops)

    def _of_one_run(self, block: Block) -> Roots:
        """The memory that no other run of the block can touch, as one within a recursive call could."""
        calls = (stmt for stmt in block.walk() if stmt.op is ops.CALL) if ops.CALL in block.ops else ()
        passed = self._aliases.roots_of(arg for call in calls for arg in call.args)
        return self._aliases.private_to(block).difference(reachable(passed, self._aliases.contents))

    def changes_after(self, reader: Stmt, pointer: Value) -> bool:
        """Whether a write that runs after `reader` may change what it read through `pointer`."""
        return any(self.writers_after(reader, pointer))

    def writers_after(self, reader: Stmt, pointer: Value) -> Iterator[Stmt]:
        return (
            writer
            for root in self._aliases.roots(pointer)
            for writer in reversed(self._writers.get(root, ()))
            if self._may_follow(reader, pointer, writer, root)
        )

    def inputs_lost_after(self, loop: Stmt) -> Roots:
        """The memory that a loop only reads, and that something changes afterwards."""
        written = self._aliases.effects(loop).writes
        return frozenset(
            root
            for stmt in loop.walk()
            for root in self._aliases.roots_of(ops.pointers_read(stmt)) - written
            if self.changes_after(stmt, root)
        )

    def _owner(self, writer: Stmt) -> Stmt | None:
        """The shared function around it, if it touches only memory that is new in each call of that."""
        function = next((stmt for stmt in self._places[writer][1] if is_shared(stmt)), None)
        if function is None or writer.op is ops.CALL:
            return None
        pointers = ops.pointers_read(writer) if self._of_reads else ops.pointers_written(writer)
        return function if all(self._aliases.is_made_by(function, pointer) for pointer in pointers) else None

    def _may_follow(self, reader: Stmt, pointer: Value, writer: Stmt, root: Value) -> bool:
        (read_at, read_loops), (write_at, write_loops) = self._places[reader], self._places[writer]
        elementwise = reader.op.data_operands is not None and writer.op.data_operands is not None
        common = [loop for loop, other in zip(read_loops, write_loops, strict=False) if loop is other]
        if (owner := self._owner(writer)) and owner not in common:
            return any(callee in read_loops for callee in self._aliases.functions.reached_from(owner))
        if owner and base_of(pointer) in owner.body.params:
            return False
        fresh = [k for k, loop in enumerate(common) if loop is owner or root in self._private(loop.body)]
        for loop in common[fresh[-1] + 1 :] if fresh else common:
            if loop.loop.grid:
                if self._is_taken_by_another_thread(reader, writer, loop):
                    return True
                continue  # no block or thread of a kernel writes what another reads meanwhile
            if not elementwise or loop.op is ops.FUNCTION:
                return True
            later = distance(reader.access, writer.access, loop, self._inside(loop))
            if later is None:
                if not self._misses(reader, writer, loop):
                    return True
            elif later != 0:
                return later > 0
        if write_at < read_at or (writer is reader and writer.op is ops.STORE):
            return False
        return not (elementwise and self._misses(reader, writer))

    def _misses(self, reader: Stmt, writer: Stmt, later: Stmt | None = None) -> bool:
        """By the bounds of the loops around them, as in a triangular nest."""
        varying = self._inside(later) if later else ()
        if not comparable(reader.access, writer.access, varying):
            return False
        sites = [(stmt.access.subscripts, self._places[stmt][1]) for stmt in (reader, writer)]
        if (question := (*sites, later)) not in self._verdicts:
            self._verdicts[question] = misses(_site(*sites[0]), _site(*sites[1]), later, varying)
        return self._verdicts[question]

    def _is_taken_by_another_thread(self, store: Stmt, load: Stmt, loop: Stmt) -> bool:
        """Threads may store one value in one element. The first to take its adjoint must leave zero to the rest."""
        if not (self._of_reads and store.op is ops.STORE and load.op is ops.LOAD and isinstance(loop.loop.grid, Phase)):
            return False
        return store.access == load.access and distance(store.access, load.access, loop, self._inside(loop)) is None
