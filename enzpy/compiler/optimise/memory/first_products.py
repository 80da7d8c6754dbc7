"""Zero-fill elimination for matrix products: the first product into a new array overwrites it, as with `beta = 0`.

It would otherwise add to that memory, which now need not be zeroed:

    %c = alloc zeroed *f64 (mul %m, %n)   =>   %c = alloc *f64 (mul %m, %n)
    matmul %c, ...    # c += a @ b             matmul %c, ...    # c = a @ b
"""

from __future__ import annotations

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import NONE, ZEROED
from enzpy.compiler.ir.matrices import MATMUL, Matrix, operands_of
from enzpy.compiler.ir.nodes import ONE, Block, Function, Value


def overwrite_with_products(function: Function) -> Function:
    """Only the CPU's back end knows the attribute `overwrites`, so no pass may follow this one."""
    return function.with_body(_rewrite(function.body))


def _rewrite(block: Block) -> Block:
    if MATMUL not in block.ops:
        return block
    stmts = [stmt.map_blocks(_rewrite) for stmt in block.stmts]
    untouched: dict[Value, int] = {}
    for position, stmt in enumerate(stmts):
        made = untouched.get(stmt.args[0]) if stmt.op is MATMUL else None
        if made is not None and _is_all_of(operands_of(stmt)[0], stmts[made].args[0]):
            stmts[made] = stmts[made].replace(attrs=NONE)
            stmts[position] = stmt.with_attrs(overwrites=True)
        untouched = {pointer: k for pointer, k in untouched.items() if pointer not in stmt.free}
        if stmt.attrs == ZEROED:
            untouched[stmt.result] = position
    return block.with_stmts(stmts)


def _is_all_of(matrix: Matrix, elements: Value) -> bool:
    if matrix.rows is ONE or matrix.runs_by_columns:
        matrix = matrix.T
    if matrix.columns is ONE:
        return matrix.row_stride is ONE and matrix.rows is elements
    product = elements.made_by(ops.MUL)
    is_dense = matrix.column_stride is ONE and matrix.row_stride is matrix.columns
    return is_dense and product is not None and product.args in (matrix.shape, matrix.T.shape)
