"""Outlining: cuts a block with very many loops into pieces, each of which becomes an LLVM function.

Several of LLVM's passes take time that grows with the square of a function's size.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Stmt, Value

# In about as many lines of LLVM. A piece is large enough that its call costs nothing to speak of.
_LARGEST_WHOLE, _PIECE = 6000, 800


def pieces(stmts: Sequence[Stmt], results: Iterable[Value]) -> list[Block | Stmt]:
    """The statements in order, with runs of them gathered in blocks whose results are what is used later."""
    sizes = [0 if stmt.op is ops.FUNCTION or stmt.ops.isdisjoint(ops.LOOPS) else _size(stmt) for stmt in stmts]
    if sum(sizes) <= _LARGEST_WHOLE:
        return list(stmts)
    found: list[Block | Stmt] = []
    wanted, end, total = set(results), len(stmts), 0
    wanted.update(*(stmt.free for stmt in stmts if stmt.op is ops.FUNCTION))  # each call passes them on
    for k in reversed(range(len(stmts))):
        total += sizes[k]
        if sizes[k] > _LARGEST_WHOLE:  # its own blocks are cut instead
            found += reversed(stmts[k:end])
        elif total >= _PIECE or k == 0:
            made = (value for stmt in stmts[k:end] for value in stmt.results if stmt.op is not ops.FUNCTION)
            found.append(Block((), stmts[k:end], [value for value in made if value in wanted]))
        else:
            continue
        wanted.update(*(stmt.free for stmt in stmts[k:end]))
        end, total = k, 0
    return found[::-1]


def _size(stmt: Stmt) -> int:
    inner = sum(_size(nested) for block in stmt.blocks for nested in block.stmts)
    if stmt.loop.lanes:  # it has a masked copy
        return 50 + 3 * inner
    return inner + (15 if stmt.op in ops.LOOPS else 2)
