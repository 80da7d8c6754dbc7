"""Speculation: computes a run of strong-zero products as plain ones, and repeats it exactly only if that gives NaN.

The two differ only where the plain one is NaN, and sums and products propagate a NaN:

    %0 = strong_mul %g, %a        %0 = mul %g, %a
    ...                      =>   ...
    %y = strong_mul %4, %b        %5 = mul %4, %b
                                  %y = if (ne %5, %5): the original run, else: %5
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_BRANCH
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64

_PASS_NAN_ON = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.STRONG_MUL)
_LEAST_SAVED = 4  # strong products, beyond one for each result that must be tested


def speculate_products(function: Function) -> Function:
    repeated = (stmt for stmt in function.body.walk() if stmt.op in (*ops.LOOPS, ops.FUNCTION))
    blocks = {block for loop in repeated if ops.STRONG_MUL in loop.ops for stmt in loop.walk() for block in stmt.blocks}
    if function.on_device:  # a sum over threads must stay one chain of additions
        sums = (stmt for stmt in function.body.walk() if stmt.loop.parallel and stmt.results)
        blocks -= {block for loop in sums for stmt in loop.walk() for block in stmt.blocks}
    uses = use_counts(function.body) if blocks else Counter()
    runs = [run for block in blocks for run in _runs(block) if _pays(run, uses)]
    return _Speculator(runs, uses).run(function) if runs else function


def _runs(block: Block) -> list[list[Stmt]]:
    """Groups of strong products and the arithmetic on them. Any other use of a result ends its group."""
    runs: list[list[Stmt]] = [[]]
    made: set[Value] = set()
    for stmt in block.stmts:
        follows = not made.isdisjoint(stmt.free)
        if stmt.op is ops.STRONG_MUL or (follows and stmt.op in _PASS_NAN_ON):
            runs[-1].append(stmt)
            made.add(stmt.result)
        elif follows:
            runs.append([])
            made = set()
    return runs


def _results(run: Sequence[Stmt], uses: Counter[Value]) -> list[Value]:
    within = Counter(arg for stmt in run for arg in stmt.args)
    return [stmt.result for stmt in run if uses[stmt.result] > within[stmt.result]]


def _pays(run: Sequence[Stmt], uses: Counter[Value]) -> bool:
    return 0 < len(_results(run, uses)) <= sum(stmt.op is ops.STRONG_MUL for stmt in run) - _LEAST_SAVED


class _Speculator(Rewriter):
    def __init__(self, runs: Sequence[Sequence[Stmt]], uses: Counter[Value]) -> None:
        super().__init__()
        self.uses, self.runs = uses, {stmt: run for run in runs for stmt in run}

    def statement(self, stmt: Stmt) -> None:
        run = self.runs.get(stmt)
        if run is None:
            super().statement(stmt)
        elif stmt is run[-1]:
            b, results = self.b, _results(run, self.uses)
            plain = self.again([s.replace(op=ops.MUL) if s.op is ops.STRONG_MUL else s for s in run], results)
            probe = reduce(b.add, plain if len({x.type for x in plain}) == 1 else (b.cast(x, F64) for x in plain))
            proper = b.branch(b.ne(probe, probe), lambda: self.again(run, results), lambda: plain, COLD_BRANCH)
            self.bind(results, proper)

    def again(self, run: Sequence[Stmt], results: Sequence[Value]) -> list[Value]:
        for stmt in run:
            self.bind(stmt.results, self.copy(stmt))
        return self.values(results)
