"""Checkpointing of time steps: reverse mode saves arrays where it would otherwise tape every read.

    for t in range(steps):     =>     for checkpoint=all s in range(ceil(steps / 8)):
      step(u)                           for t in range(min(steps - 8 * s, 8)): step(u)

- Cheap, regular steps are grouped in segments. Only the state at the start of each is kept, and the reverse sweep
  runs the segment again with a tape that stays in cache.
- An array that a step reads many times over, by a gather or in a nest, and then overwrites, is read from a copy.
- So is an array that a checkpointed loop only reads, if it is overwritten before the steps are replayed.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.accesses import Accesses
from enzpy.compiler.analysis.aliases import Aliases, Roots
from enzpy.compiler.analysis.extents import Extents, Whole
from enzpy.compiler.analysis.lists import changes_listed_arrays
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.checks.snapshots import copy_memory
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Loop
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.errors import CompileError

_SEGMENT = 8
_PLAIN_OPS = (ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.CHECK, ops.IF, ops.FOR)
_MOST_COST_PER_READ = 8  # in additions; dearer arithmetic is not worth doing twice


def plan_time_steps(function: Function) -> Function:
    planner = _Planner(function)
    for region in (stmt for stmt in function.body.walk() if stmt.op is ops.REVERSE):
        if region.body.ops.isdisjoint((ops.REVERSE, ops.FORWARD)) and ops.FOR in region.body.ops:
            planner.plan(region)
    return planner.run(function) if planner.copies or planner.segmented else function


def ignore_checkpoints(function: Function) -> Function:
    """Outside reverse mode they are ordinary loops."""
    return _Ordinary().run(function) if ops.BUDGET in function.body.ops else function


class _Ordinary(Rewriter):
    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is ops.BUDGET:
            return (self[stmt.args[0]],)
        return super().copy(stmt.with_attrs(checkpoint=None) if stmt.loop.checkpoint else stmt)


class _Planner(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.extents = Aliases(function), Extents(function)
        self.segmented: set[Stmt] = set()
        self.lost: dict[Stmt, Roots] = {}
        self.copies: dict[Stmt, list[Value]] = {}  # the pointers that each loop is to read through copies

    def plan(self, region: Stmt) -> None:
        self.overwrites = Overwrites(region.body, self.aliases)
        for stmt in region.body.stmts:
            if (
                stmt.op is ops.FOR
                and stmt.is_plain
                and not self.aliases.function.on_device
                and self.suits_segments(stmt)
            ):
                self.segmented.add(stmt)
        for stmt in region.body.walk():
            if stmt.loop.checkpoint:
                self.copies[stmt] = self.overwritten_inputs(stmt)
                if self.extents.of(self.copies[stmt]) is None:
                    raise CompileError(
                        "this checkpointed loop reads an array that is overwritten later, and cannot tell its extent",
                        stmt.span,
                        "give the loop a `.copy()` of that array",
                    )
            if (
                stmt.op in ops.LOOPS
                and stmt.loop in (PLAIN_LOOP, Loop(checkpoint="some"))
                and stmt not in self.segmented
            ):
                self.find_reuse(stmt.body)

    def overwritten_inputs(self, loop: Stmt) -> list[Value]:
        lost = self.lost[loop] = self.overwrites.inputs_lost_after(loop)
        return [value for value in loop.free if self.aliases.roots(value) & lost]

    def is_swept(self, whole: Whole, block: Block) -> bool:
        """Whether the block writes along the whole of the array's first axis, so that copying it costs no more."""
        size = whole.extent.shape[0] if whole.extent.shape else None
        lengths = _factors(size) if size else []
        for loop in block.walk():
            count = linear(loop.args[0]) if loop.op is ops.FOR else None
            if count and any(abs(gap) <= 16 for n in lengths if (gap := (count - linear(n)).number) is not None):
                for stmt in loop.walk():
                    if stmt.op in (ops.STORE, ops.ACCUMULATE) and whole.root in self.aliases.roots(stmt.args[0]):
                        if any(linear(i).coefficient(loop.body.params[0]) for i in stmt.access.subscripts[:1]):
                            return True
        return False

    def suits_segments(self, loop: Stmt) -> bool:
        aliases, body = self.aliases, loop.body
        if ops.FOR not in body.ops or loop.args[0].high <= 2 * _SEGMENT or any(x.type.is_pointer for x in loop.results):
            return False
        if not all(op.pure or op in _PLAIN_OPS for op in body.ops) or Accesses(loop, aliases).meet_only_in_sums():
            return False
        written = aliases.effects(loop).writes - aliases.private_to(body)
        wholes = self.extents.of(value for value in loop.free if aliases.roots(value) & written)
        if not wholes or not all(self.is_swept(whole, body) for whole in wholes) or self.overwritten_inputs(loop):
            return False
        nests = [stmt for stmt in body.stmts if ops.FOR in stmt.ops]
        if changes_listed_arrays(loop, aliases) or any(
            not nested.loop.may_reshape for nest in nests for nested in nest.walk() if nested.op is ops.FOR
        ):
            return False
        loads = [stmt for nest in nests for stmt in nest.walk() if stmt.op is ops.LOAD]
        arithmetic = [stmt for nest in nests for stmt in nest.walk() if stmt.op.pure and stmt.result.type.is_float]
        if any(_reused(nest) for nest in nests) or any(stmt.op.cost >= 30 for stmt in arithmetic):
            return False
        # A step that is linear in its state, with constant factors, needs no tape at all.
        nonlinear = any(
            stmt.op not in (ops.ADD, ops.SUB, ops.NEG) and all(x.serial for x in stmt.args) for stmt in arithmetic
        )
        return nonlinear and sum(stmt.op.cost for stmt in arithmetic) <= _MOST_COST_PER_READ * len(loads)

    def find_reuse(self, step: Block) -> None:
        roots = self.aliases.roots
        for nest in (stmt for stmt in step.stmts if stmt.op is ops.FOR and not stmt.loop.checkpoint):
            reused = self.aliases.roots_of(load.args[0] for load in _reused(nest) if load.result.type.is_float)
            # A copy that left the nest would miss later changes to the array.
            kept = (stmt.args[-1] for stmt in nest.walk() if stmt.op is ops.STORE)
            reused -= self.aliases.roots_of((*nest.results, *kept))
            for pointer in self.overwritten_inputs(nest) if reused else ():
                wholes = self.extents.of([pointer]) or []
                if roots(pointer) & reused and len(wholes) == 1 and self.is_swept(wholes[0], step):
                    self.copies.setdefault(nest, []).append(pointer)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt in self.segmented:
            return self.in_segments(stmt)
        pointers = self.copies.get(stmt)
        if not pointers:
            return super().copy(stmt)
        b, before, copies = self.b, self.values(pointers), {}
        for whole in (x for x in self.extents.of(pointers) or () if x.root in self.lost[stmt]):
            lowest, elements = b.reach(*b.layout(whole.extent, self.__getitem__))
            lowest = b.add(lowest, whole.start(b, self.__getitem__))
            copies[whole.base] = copy_memory(b, self[whole.base], lowest, elements)
        self.bind(pointers, [self.rebased(pointer, copies) for pointer in pointers])
        results = super().copy(stmt)
        self.bind(pointers, before)
        return results

    def in_segments(self, loop: Stmt) -> Sequence[Value]:
        b, (count, *initial) = self.b, self.values(loop.args)

        def segment(number: Value, carried: Sequence[Value]) -> Sequence[Value]:
            start = b.mul(number, _SEGMENT)
            steps = b.min(b.sub(count, start), _SEGMENT)
            return b.loop(steps, carried, lambda k, values: self.inline(loop.body, [b.add(start, k), *values]))

        segments = b.add(b.emit(ops.FLOOR_DIV, b.sub(b.max(count, 0), 1), _SEGMENT), 1)
        return b.loop(segments, initial, segment, attrs=Loop(checkpoint="all"))


def _factors(size: Value) -> list[Value]:
    product = size.made_by(ops.MUL)
    return (
        [size, *(factor for part in product.args for factor in _factors(part) if factor.serial)] if product else [size]
    )


def _reused(nest: Stmt) -> list[Stmt]:
    """The loads that may read one element many times: gathers, and those that a loop around them does not move."""
    found: list[Stmt] = []
    loaded: set[Value] = set()
    moves: dict[Value, frozenset[Value]] = {}  # the counters that each value depends on

    def scan(block: Block, counters: frozenset[Value]) -> None:
        for stmt in block.stmts:
            depends = frozenset().union(*(moves.get(value, ()) for value in stmt.free))
            moves.update(dict.fromkeys(stmt.results, depends))
            if stmt.op is ops.LOAD and (not loaded.isdisjoint(stmt.args) or (depends and depends != counters)):
                found.append(stmt)
            if stmt.op is ops.LOAD or not loaded.isdisjoint(stmt.free):
                loaded.update(stmt.results)
            for nested in stmt.blocks:
                long = stmt.op in ops.LOOPS and (literal(stmt.args[0]) or 8) >= 8
                own = frozenset(nested.params[:long])
                moves.update(dict.fromkeys(own, own))
                scan(nested, counters | own)

    scan(Block((), (nest,), ()), frozenset())
    return found
