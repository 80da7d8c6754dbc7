"""Random interpretation: a numerical stand-in for each float, as a function of the position that a search has reached.

Unknown inputs get arbitrary values, each array holds one number, and each loop runs once. Two spellings of one function
then agree, and a Newton step stands still at the root. The stand-ins only classify code: no result is made from them.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from enzpy.compiler.analysis.searches.influence import Influence, holds_floats
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Stmt, Value, literal

Samples = Any  # an array of floats, with one for each position
_GRID = np.concatenate([np.geomspace(1e-2, 1e2, 41), -np.geomspace(1e-2, 1e2, 41)])
_LENGTHS = (1, 4, 64, 4096, 2, 16)  # of the arrays that are summed, in each world that is tried


class Probe:
    """The stand-ins at some positions, in one of several arbitrary worlds."""

    def __init__(self, graph: Influence, position: Collection[Value], at: Samples, world: int = 0) -> None:
        self.graph, self.position, self.at, self.world = graph, position, at, world
        self._moving, self._random = graph.data.onward(position), random.Random(world)
        self._known: dict[Value, Samples] = {}
        self._merges: dict[Value, Stmt] = {}
        with np.errstate(all="ignore"):
            for stmt in graph.stmts:
                self._run(stmt)

    def __getitem__(self, node: Value) -> Samples:
        if node in self.position:
            return self.at
        if not node.serial:
            return np.full_like(self.at, literal(node))
        if node not in self._known:
            with np.errstate(all="ignore"):
                self._known[node] = self._compute(node)
        return self._known[node]

    def _run(self, stmt: Stmt) -> None:
        if stmt.op in (ops.IF, *ops.LOOPS):
            self._merges.update(dict.fromkeys(stmt.results, stmt))
            starts = zip(stmt.body.params[1:], stmt.args[1:], strict=True)
            self._known.update((param, self[x]) for param, x in starts if x.type.is_float)
        elif stmt.op is ops.LOAD and stmt.result.type.is_float:
            self._known[stmt.result] = self._either(self.graph.nodes(stmt.args[:1]))
        elif stmt.op in (ops.STORE, ops.ACCUMULATE) and stmt.args[-1].type.is_float:
            for root in self.graph.nodes(stmt.args[:1]):
                self._known[root] = self[stmt.args[-1]] + (self[root] if stmt.op is ops.ACCUMULATE else 0)
        elif stmt.op.pure and stmt.result.type.is_float:
            self[stmt.result]
        elif not stmt.op.pure:
            made = self.graph.nodes((*stmt.results, *ops.pointers_written(stmt)))
            self._known.update((x, self.at * np.nan) for x in made if x in self._moving and stmt.op is not ops.ALLOC)

    def _either(self, options: Iterable[Value]) -> Samples:
        """The likeliest to matter."""
        ranked = sorted(options, key=lambda x: (x in self._moving, x in self._known or x in self.position, -x.serial))
        return self[ranked[-1]] if ranked else self.at * np.nan

    def _compute(self, node: Value) -> Samples:
        if merge := self._merges.get(node):
            k = merge.results.index(node)
            if merge.op is ops.IF:
                return self._either(arm.results[k] for arm in merge.blocks)
            param, last = merge.body.params[1 + k], merge.body.results[k]
            sums = (step := last.made_by(ops.ADD)) and param in step.args
            return self[param] + _LENGTHS[self.world] * (self[last] - self[param]) if sums else self[last]
        if (stmt := node.source) is None:
            unknown = np.nan if node in self._moving and not node.type.is_pointer else self._random.uniform(0.3, 1.7)
            return np.full_like(self.at, unknown)
        if stmt.op in (ops.SELECT, ops.CAST, ops.WITH_SLOPE):
            floats = [x for x in stmt.args if holds_floats(x)]
            return self._either(floats) if floats else np.ones_like(self.at)
        if stmt.op.fold is not None:
            args = [self[x] for x in stmt.args]
            with suppress(TypeError, ValueError):
                return stmt.op.fold(*args)
            return np.array([stmt.op.fold(*each) for each in zip(*args, strict=True)], float)
        return self.at * np.nan


class Root(NamedTuple):
    at: float
    world: int


def roots(graph: Influence, position: Collection[Value], residual: Callable[[Probe], Samples]) -> Iterator[Root]:
    """Positions at which the residual passes through zero. There need be none."""
    for world in range(len(_LENGTHS)):
        grid, widest = _GRID, None
        for _ in range(7):
            with np.errstate(all="ignore"):
                values = residual(Probe(graph, position, grid, world))
                crossings = np.flatnonzero(((values[:-1] < 0) != (values[1:] < 0)) & (grid[:-1] * grid[1:] > 0))
                jumps = np.abs(np.diff(values))[crossings]
            if not (finite := np.flatnonzero(np.isfinite(jumps))).size:
                break
            k, jump = crossings[finite[0]], jumps[finite[0]]
            grid, widest = np.linspace(grid[k], grid[k + 1], 33), widest or jump
        else:
            if widest and jump < 1e-6 * widest:  # not a pole or a step
                yield Root(float(grid[16]), world)
