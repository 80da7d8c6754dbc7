"""Matrix derivative rules: applies the rules of the ops on whole matrices, in either mode.

A rule states a linear map, which forward mode runs and reverse mode transposes:

    c += a @ b   =>   forward:  d_c += d_a @ b + a @ d_b
                      reverse:  d_a += d_c @ b.T;  d_b += a.T @ d_c
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cache, partial

from enzpy.compiler.autodiff.context import PRIMAL, Context, Key
from enzpy.compiler.autodiff.planner import Structure
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import MATRIX_OPS, Matrix, operands_of
from enzpy.compiler.ir.nodes import ONE, Stmt, Value
from enzpy.rules.linalg import Call, state_rule
from enzpy.rules.linalg_maps import LinearMap

Fetch = Callable[[Key], Value]


def _fetched(matrix: Matrix, get: Fetch, lane: int = PRIMAL) -> Matrix:
    return Matrix(get((matrix.pointer, lane)), *(get((x, PRIMAL)) if x.serial else x for x in matrix[1:]))


def _dense(model: Matrix, pointer: Value, get: Fetch) -> Matrix:
    """A matrix with the model's shape, that runs the same way in memory."""
    if model.runs_by_columns:
        return _dense(model.T, pointer, get).T
    rows, columns = (get((x, PRIMAL)) if x.serial else x for x in model.shape)
    return Matrix(pointer, rows, columns, columns, ONE)


class SavedOperands:
    """Copies of the operands that are overwritten before the reverse sweep comes to read them.

    Each has a stand-in for its pointer, which the tape treats like any other value of the primal.
    """

    def __init__(self, context: Context, structure: Structure) -> None:
        self.stand_ins: dict[Stmt, dict[Matrix, Value]] = {}
        for block in structure.frequency if MATRIX_OPS & context.body.ops else ():
            for stmt in (stmt for stmt in block.stmts if stmt.op in MATRIX_OPS):
                changed = (x for x in operands_of(stmt) if context.overwrites.changes_after(stmt, x.pointer))
                self.stand_ins[stmt] = {x: Value(x.pointer.type, x.pointer.name) for x in changed}
                structure.home.update(dict.fromkeys(self.stand_ins[stmt].values(), block))

    def save(self, b: Builder, stmt: Stmt, get: Fetch, needed: Container[Key]) -> dict[Value, Value]:
        """Emit the copies that are needed, just after the statement. Returns what their stand-ins are."""
        copies = {}
        for matrix, stand_in in self.stand_ins.get(stmt, {}).items():
            if (stand_in, PRIMAL) in needed:
                original = _fetched(matrix, get)
                copies[stand_in] = b.alloc(matrix.element, b.mul(*original.shape))
                _dense(matrix, copies[stand_in], get).assign(b, original)
        return copies

    def recall(self, stmt: Stmt, matrix: Matrix, get: Fetch) -> Matrix:
        stand_in = self.stand_ins[stmt].get(matrix)
        return _fetched(matrix, get) if stand_in is None else _dense(matrix, get((stand_in, PRIMAL)), get)


def differentiate(b: Builder, context: Context, stmt: Stmt, get: Fetch, saved: SavedOperands | None = None) -> None:
    """Emit the statement's tangent, or, given what was `saved` for it, its adjoint."""
    active, operands, reverse = context.active, operands_of(stmt), saved is not None
    sources, targets = ops.pointers_read(stmt), ops.pointers_written(stmt)
    if not any(x in active for x in sources) or not any(x in active for x in targets):
        return
    guarded = any(active.guarded(x) for x in (targets if reverse else sources) if x in active)
    true_zeros = tuple((operands[0].pointer, k) in context.zeros.absorbing for k in (1, 0))

    @cache
    def primal(position: int) -> Matrix:
        return saved.recall(stmt, operands[position], get) if saved else _fetched(operands[position], get)

    def derivative(lane: int, position: int) -> Matrix | None:
        return _fetched(operands[position], get, lane) if operands[position].pointer in active else None

    for lane in context.lanes:
        linear = LinearMap(b, guarded or stmt.attrs.absorbs, context.settings.strong_zero)
        state_rule(Call(stmt, linear, primal, partial(derivative, lane), true_zeros))
        linear.run(transposed=reverse)
