"""Instrumentation: fails a loop at run time once it has converged on the point where one of its comparisons flips.

A gauge records by how much the two sides of the comparison differ in each iteration:

    for ...:                        for ...:
      %below = lt %x, %y              accumulate %gauge[above or below], %x - %y
      ...                             ...
                                      check (recent sizes >= 1e-4 * largest size)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from enzpy.compiler.analysis.searches.influence import compared_by
from enzpy.compiler.analysis.searches.recognition import Gauge
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.nodes import ONE, Access, Block, Function, Stmt, Value, const, zero
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT

_CLOSED = 1e-4
_FADING = 0.3  # decay of the recent size in each iteration, so that a few small ones by chance do not count
_SLOTS, _ABOVE, _BELOW = range(6), 0, 1  # the first two sum a round's gaps, and `end_round` keeps the rest


def with_gauges(function: Function, failures: Mapping[Gauge, Failure]) -> Function:
    return _Gauges(failures).run(function) if failures else function


class _Gauges(Rewriter):
    def __init__(self, failures: Mapping[Gauge, Failure]) -> None:
        super().__init__()
        self.failures = failures
        self.memory: dict[Gauge, Value] = {}

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        for gauge in self.failures:
            if stmt is gauge.loop:
                self.memory[gauge] = b.alloc(F64, const(INT, len(_SLOTS)), zeroed=True)
            elif stmt is gauge.test:
                first, *second = map(self.reading, compared_by(stmt))
                gap = b.sub(first, *second) if second else first
                b.accumulate(self.slot(gauge, _ABOVE), b.select(b.lt(0.0, gap), gap, 0.0))
                b.accumulate(self.slot(gauge, _BELOW), b.select(b.lt(gap, 0.0), gap, 0.0))
        return super().copy(stmt)

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        results = super().inline(block, args)
        for gauge in self.failures:
            if block is gauge.loop.body:
                self.end_round(gauge)
        return results

    def end_round(self, gauge: Gauge) -> None:
        b = self.b
        b.span = gauge.test.span
        above, below, ever_above, ever_below, recent, largest = (b.load(self.slot(gauge, k)) for k in _SLOTS)
        ever_above, ever_below = b.max(ever_above, above), b.min(ever_below, below)
        size = b.emit(ops.ABS, self.reading(gauge.step)) if gauge.step else b.sub(above, below)
        recent = b.select(b.lt(0.0, size), b.max(size, b.mul(recent, _FADING)), recent)
        largest = b.select(b.and_(b.lt(0.0, ever_above), b.lt(ever_below, 0.0)), b.max(largest, size), largest)
        for k, value in enumerate((zero(F64), zero(F64), ever_above, ever_below, recent, largest)):
            b.store(self.slot(gauge, k), value)
        b.check(b.not_(b.lt(recent, b.mul(largest, _CLOSED))), self.failures[gauge])

    def reading(self, value: Value) -> Value:
        return self.b.cast(self.b.emit(ops.STOP, self[value]), F64)

    def slot(self, gauge: Gauge, k: int) -> Access:
        return Access(self.memory[gauge], (const(INT, k),), (ONE,))
