"""Tape layout: where each taped value is kept between the two sweeps.

Inside counted loops a value goes in an array indexed by their counters, so that both sweeps can be vectorised.
Inside a `while` or a function it is pushed on a stack. Inside branches alone it becomes a result of the branch:

    for %i in range(%n):   =>   %tape_v = alloc *f64 %n
      %v = ...                  for %i in range(%n):
                                  %v = ...
                                  store %tape_v[%i], %v
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from enzpy.compiler.autodiff.context import PRIMAL, Key
from enzpy.compiler.autodiff.planner import Structure
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.calls import called_outside
from enzpy.compiler.ir.nodes import Access, Block, Stmt, Value
from enzpy.compiler.ir.types import STACK, pointer

_REPEATING = frozenset((*ops.LOOPS, ops.FUNCTION, ops.CALL))


@dataclass(frozen=True)
class Column:
    """An array with one element for each iteration of a nest of loops, outermost first."""

    memory: Value
    loops: tuple[Stmt, ...]

    def element(self, b: Builder, get: Callable[[Key], Value]) -> Access:
        counts = [get((loop.args[0], PRIMAL)) for loop in self.loops]
        counters = tuple(get((loop.body.params[0], PRIMAL)) for loop in self.loops)
        return Access(get((self.memory, PRIMAL)), counters, b.dense_strides(counts))


class Tape:
    def __init__(self, structure: Structure, taped: Sequence[Key]) -> None:
        self.structure = structure
        self.columns: dict[Key, Column] = {}
        self.stored: dict[Block, list[Key]] = defaultdict(list)  # in columns
        self.pushed: dict[Block, list[Key]] = defaultdict(list)
        self.exported: dict[Block, list[Key]] = defaultdict(list)
        self.columns_before: dict[Stmt, list[Column]] = defaultdict(list)
        self.stack_of: dict[Block, Value] = {}  # for each block that pushes
        self.stack_made_in: dict[Block, Value] = {}
        for key in taped:
            self._keep(key, structure.home[key[0]])

    def uses_stack(self, stmt: Stmt) -> bool:
        """Whether it pushes on a stack from outside it, so that its adjoint must run whole and in reverse order."""
        blocks = [block for nested in stmt.walk() for block in nested.blocks]
        inner = {self.stack_made_in.get(block) for block in blocks}
        pushes = any(block in self.stack_of and self.stack_of[block] not in inner for block in blocks)
        return pushes or (bool(self.stack_of) and bool(called_outside(stmt)))

    def _keep(self, key: Key, block: Block) -> None:
        structure = self.structure
        around = structure.enclosing(block)
        if not around:
            return
        repeating = [stmt for stmt in around if stmt.op in _REPEATING]
        if not repeating:
            self.exported[block].append(key)
            self._keep(key, structure.parent[around[0]])
        elif loops := self._nest(repeating):
            column = Column(Value(pointer(key[0].type), f"tape_{key[0].name}" if key[0].name else "tape"), loops)
            self.columns[key] = column
            self.stored[block].append(key)
            self.columns_before[loops[0]].append(column)
            self._add(column.memory, structure.parent[loops[0]])
        else:
            self.pushed[block].append(key)
            # Iterations that may run at once cannot share a stack.
            owner = next((stmt.body for stmt in around if stmt.loop.parallel), structure.top)
            if owner not in self.stack_made_in:
                self.stack_made_in[owner] = Value(STACK, "stack")
                self._add(self.stack_made_in[owner], owner)
            self.stack_of[block] = self.stack_made_in[owner]

    def _add(self, value: Value, block: Block) -> None:
        self.structure.home[value] = block
        self._keep((value, PRIMAL), block)

    def _nest(self, repeating: Sequence[Stmt]) -> tuple[Stmt, ...]:
        """The loops that index a column, or nothing if a stack suits better."""
        structure, innermost = self.structure, repeating[0]
        if innermost.op is not ops.FOR:
            return ()
        loops = [innermost]
        for outer in repeating[1:]:
            if outer.op is not ops.FOR or structure.parent[loops[0]] is not outer.body:
                break
            if any(self._count_varies(loop, outer) for loop in loops):
                break
            loops.insert(0, outer)
        # A column that is allocated many times pays only where it lets a loop be vectorised or run in parallel.
        once = len(loops) == len(repeating)
        suits = once or innermost.loop.parallel or _REPEATING.isdisjoint(innermost.body.ops)
        return tuple(loops) if suits else ()

    def _count_varies(self, loop: Stmt, outer: Stmt) -> bool:
        home = self.structure.home.get(loop.args[0])
        return home is not None and outer in self.structure.enclosing(home)
