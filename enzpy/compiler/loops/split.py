"""Index-set splitting: a loop becomes its two ends and a middle, throughout which some inequalities hold.

    for i in range(n):                 for cold i in range(0, 1):      load u[(i - 1) % n]
      load u[(i - 1) % n]      =>      for i in range(1, n):           load u[i - 1]
                                       for cold i in range(n, n):      load u[(i - 1) % n]

The order of the iterations is the same, so it is legal for any counted loop that `may_reshape`.
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import COLD_LOOP
from enzpy.compiler.ir.linear import Linear
from enzpy.compiler.ir.nodes import ZERO, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import INT


def split(outer: Rewriter, loop: Stmt, forms: Sequence[Linear]) -> Sequence[Value]:
    """The forms are nonnegative in the middle. Each must rise or fall by one in every iteration."""
    b, counter, count = outer.b, loop.body.params[0], outer.b.max(outer[loop.args[0]], 0)
    start: Value = ZERO
    stop = count
    for form in forms:
        rest = b.evaluate(outer.translated(form.without(counter)))
        if form.coefficient(counter) > 0:
            start = b.max(start, b.emit(ops.NEG, rest))
        else:
            stop = b.min(stop, b.add(rest, 1))
    first = b.min(start, count)
    last = b.max(stop, first)

    def run(low: Value, high: Value, carried: Sequence[Value], in_middle: bool) -> Sequence[Value]:
        def iteration(step: Value, values: Sequence[Value]) -> Sequence[Value]:
            outer.bind([counter], [position := b.add(low, step)])
            for form in forms if in_middle else ():
                b.facts.assume_nonnegative(outer.translated(form), b.scope)
            return outer.inline(loop.body, [position, *values])

        return b.loop(b.sub(high, low), carried, iteration, attrs=loop.attrs if in_middle else COLD_LOOP)

    def part(number: Value, carried: Sequence[Value]) -> Sequence[Value]:
        """One copy of the body serves both ends."""
        opening = b.eq(number, 0)
        carried = run(b.select(opening, 0, last), b.select(opening, first, count), carried, in_middle=False)
        return b.branch(opening, lambda: run(first, last, carried, in_middle=True), lambda: carried)

    return b.loop(const(INT, 2), outer.values(loop.args[1:]), part, attrs=COLD_LOOP)
