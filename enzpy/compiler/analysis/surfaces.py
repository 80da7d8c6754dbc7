"""Where a kink or a comparison lies, so that `abs(z)`, `maximum(-z, 0)` and `z >= 0` are seen to lie together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Value, literal

TWO_SIDED = (ops.ABS, *ops.EXTREMES)
Surface = frozenset[tuple[Value, float]]  # where a weighted sum of values is zero


def surface_of(operands: Sequence[Value]) -> tuple[Surface, bool]:
    """Where the one operand, or the first less the second, is zero, and whether it is positive above that."""
    terms: dict[Value, float] = defaultdict(float)

    def add(x: Value, weight: float) -> None:
        stmt = x.made_by(ops.NEG, ops.SUB, ops.MUL)
        if stmt is None or (stmt.op is ops.MUL and not literal(stmt.args[1])) or len(terms) > 4:
            terms[x] += weight * (literal(x) != 0)
        elif stmt.op is ops.MUL:
            add(stmt.args[0], weight * literal(stmt.args[1]))
        else:
            for arg, sign in zip(reversed(stmt.args), (-1, 1), strict=False):
                add(arg, weight * sign)

    for x, sign in zip(operands, (1, -1), strict=False):
        add(x, sign)
    lead = terms[max(terms, key=lambda x: (bool(terms[x]), x.serial))] or 1.0
    return frozenset((x, weight / lead) for x, weight in terms.items() if weight), lead > 0
