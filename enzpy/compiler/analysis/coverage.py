"""Array kill analysis: whether code certainly stores to every element of an array, and does so before it reads any.

store t[0], a                    the box 0:1 ...
for i in range(n - 1):
  store t[i + 1], b              ... adjoins 1:n, which is all of `t = alloc n`
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import NOTHING, Linear, linear
from enzpy.compiler.ir.nodes import Block, Stmt, Value

_Box = tuple[tuple[Linear, Linear], ...]  # a half-open range for each subscript


def filled_first(alloc: Stmt, body: Block) -> bool:
    pointer = alloc.result
    uses = [stmt for stmt in body.walk() if pointer in stmt.args]
    blocks = [body, *(block for stmt in body.walk() for block in stmt.blocks)]
    if any(pointer in block.results for block in blocks) or any(pointer in stmt.args[1:] for stmt in uses):
        return False
    if any(stmt.op.data_operands is None for stmt in uses) or len({stmt.access.strides for stmt in uses}) != 1:
        return False
    return _covered(pointer, alloc.args[0], uses[0].access.strides, body)


def _covered(pointer: Value, size: Value, strides: Sequence[Value], block: Block) -> bool:
    """Whether every read in the block comes after the block has written the whole array."""
    boxes: list[_Box] = []
    for stmt in block.stmts:
        if pointer not in stmt.free:
            continue
        if any(nested.op.reads and pointer in nested.args for nested in stmt.walk()):
            if not (stmt.blocks and all(_covered(pointer, size, strides, inner) for inner in stmt.blocks)):
                return False
        for box in _written(pointer, stmt):
            boxes = _joined(boxes, box)
            if _is_whole(boxes[-1], size, strides):
                return True
    return True


def fills(stmt: Stmt, alloc: Stmt, strides: Sequence[Value]) -> bool:
    """Whether the statement certainly stores to every element."""
    return any(_is_whole(box, alloc.args[0], strides) for box in _written(alloc.result, stmt))


def _written(pointer: Value, stmt: Stmt) -> Iterator[_Box]:
    """Boxes of subscripts that the statement certainly stores to."""
    if stmt.op is ops.STORE and stmt.args[0] is pointer:
        yield tuple((linear(i), linear(i) + 1) for i in stmt.access.subscripts)
    elif stmt.op is ops.FOR and pointer in stmt.free:
        counter, count, inside = stmt.body.params[0], linear(stmt.args[0]), set(stmt.body.defined())
        boxes: list[_Box] = []
        for nested in stmt.body.stmts:
            for box in _written(pointer, nested):
                boxes = _joined(boxes, box)
        for box in boxes:
            moving = [k for k, ends in enumerate(box) if any(inside.intersection(end.terms) for end in ends)]
            if len(moving) == 1:
                start, stop = box[moving[0]]
                first = start.without(counter)
                if start.coefficient(counter) == 1 == (stop - start).number and inside.isdisjoint(first.terms):
                    yield (*box[: moving[0]], (first, first + count), *box[moving[0] + 1 :])


def _equal(a: Linear, b: Linear) -> bool:
    return (a - b).number == 0


def _joined(boxes: list[_Box], new: _Box) -> list[_Box]:
    """The boxes with one more, which comes last and is merged with those that it adjoins."""
    for old in boxes:
        differing = [k for k in range(len(new)) if not all(map(_equal, old[k], new[k]))]
        if len(differing) == 1:
            (k,) = differing
            for (start, middle), (resumed, stop) in ((old[k], new[k]), (new[k], old[k])):
                if _equal(middle, resumed):
                    rest = [box for box in boxes if box is not old]
                    return _joined(rest, (*new[:k], (start, stop), *new[k + 1 :]))
    return [*boxes, new]


def _is_whole(box: _Box, size: Value, strides: Sequence[Value]) -> bool:
    """Whether the box starts at 0 and its extents are those of a dense array of `size` elements."""
    if not all(_equal(start, NOTHING) for start, _ in box) or (linear(strides[-1]).number if strides else 1) != 1:
        return False
    blocks = [size, *strides]
    return all(_is_product(blocks[k], stop, blocks[k + 1]) for k, (_, stop) in enumerate(box)) and (
        bool(box) or linear(size).number == 1
    )


def _is_product(whole: Value, extent: Linear, part: Value) -> bool:
    if (factor := linear(part).number) is not None:
        return _equal(linear(whole), extent * factor)
    if extent.number is not None:
        return _equal(linear(whole), linear(part) * extent.number)
    product = whole.made_by(ops.MUL)
    pairs = (product.args, product.args[::-1]) if product else ()
    return any(a is part and _equal(linear(b), extent) for a, b in pairs)
