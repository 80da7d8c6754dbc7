"""In an outer loop that runs in lanes: the gathers of inner loops that are better made ahead, a row at a time."""

from __future__ import annotations

from enzpy.compiler.analysis.lanes import Lanes
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import ONE, Block, Stmt, Value

# A pointer, its subscripts with None for the inner loop's counter, its strides, and that loop's count.
Row = tuple[Value, tuple[Value | None, ...], tuple[Value, ...], Value]


def is_dense(row: Row) -> bool:
    """Whether it can be fetched by whole vectors, and transposed."""
    pointer, subscripts, strides, _ = row
    return (
        subscripts[-1] is None and subscripts.count(None) == 1 and strides[-1] is ONE and pointer.type.pointee.is_float
    )


def staged_loads(lanes: Lanes) -> dict[Stmt, tuple[Row, tuple[Value, ...]]]:
    """Those along a dense row, and those that are repeated.

    Each is given with its row, and with the counts that must be positive for the program to read all of that row.
    """
    loop, found = lanes.loop, {}
    written, top = lanes.aliases.effects(loop).writes, set(loop.body.defined())
    certain: dict[Row, tuple[Value, ...]] = {}

    def is_early(value: Value) -> bool:
        """Whether it can be computed first of all."""
        return (
            value not in lanes.inside
            or value is lanes.counter
            or (value in top and value.source is not None and all(map(is_early, value.source.args)))
        )

    def scan(block: Block, around: tuple[Stmt, ...], guarded: bool) -> bool:
        for stmt in block.stmts:
            if stmt.op is ops.LOAD and around and (row := row_for(stmt, around[-1])):
                counts = tuple(inner.args[0] for inner in around[:-1])
                if not guarded and (counts or is_dense(row)) and all(count not in lanes.inside for count in counts):
                    certain.setdefault(row, counts)
                if row in certain and set(certain[row]) <= set(counts):
                    found[stmt] = (row, certain[row])
            for nested in stmt.blocks:
                scan(nested, (*around, stmt) if stmt.op is ops.FOR else around, guarded or stmt.op is not ops.FOR)
            guarded |= ops.CHECK in stmt.ops
        return guarded

    def row_for(load: Stmt, inner: Stmt) -> Row | None:
        (pointer, subscripts, strides), counter = load.access, inner.body.params[0]
        if lanes.is_regular(load.access) or written & lanes.aliases.roots(pointer) or inner.args[0] in lanes.inside:
            return None
        others = (pointer, *strides, *(i for i in subscripts if i is not counter))
        if counter not in subscripts or not all(map(is_early, others)):
            return None
        return pointer, tuple(None if i is counter else i for i in subscripts), strides, inner.args[0]

    scan(loop.body, (), False)
    return found
