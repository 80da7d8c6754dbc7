"""Parallelisation of whole-array code for the GPU, so that its derivative is as parallel as it is.

A long minimum or maximum finds its argmax first, and the matrix products that cuBLAS cannot do become loops. The
library's elementwise loops become parallel:

    for %i in range(%n):                  =>   for parallel %i in range(%n):
      store %y[%i], (exp (load %x[%i]))          store %y[%i], (exp (load %x[%i]))
"""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import defined_inside
from enzpy.compiler.analysis.reductions import identity
from enzpy.compiler.gpu.offload.offloading import FEW
from enzpy.compiler.ir import matrices, ops
from enzpy.compiler.ir.attributes import NONE, PARALLEL, ArrayLoop, Multiplication, Product
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import Matrix
from enzpy.compiler.ir.nodes import Function, Op, Stmt, Value, const
from enzpy.compiler.ir.rewriter import Rewriter
from enzpy.compiler.ir.types import F64, INT, INT_MAX
from enzpy.compiler.loops.collapse import Collapsed

_LARGE_PRODUCT = 2.0**24  # multiplications, beside which a call into CuPy costs little
_EXTREMES: dict[ArrayLoop | None, Op] = {ArrayLoop(reduction=op.name): op for op in (ops.MIN, ops.MAX)}


def spread_array_code(function: Function) -> Function:
    """Mark the library's independent loops as parallel."""
    return _Spreader().run(function) if function.on_device else function


def prepare_products(function: Function) -> Function:
    """Leave only the matrix products that cuBLAS can do."""
    return _Products(function).run(function) if matrices.MATMUL in function.body.ops else function


class _Spreader(Rewriter):
    in_thread = differentiated = False

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        outer = self.in_thread, self.differentiated
        long = not self.in_thread and any(loop.op is ops.FOR and loop.args[0].high > FEW for loop in stmt.walk())
        if long and self.differentiated and (nest := _extreme_nest(stmt)):
            return [self.extreme(nest)]
        self.in_thread |= stmt.loop.parallel
        self.differentiated |= stmt.op is ops.REVERSE
        if long and stmt.loop.array and not stmt.loop.array.reduction:
            stmt = stmt.replace(attrs=PARALLEL)
        results = super().copy(stmt)
        self.in_thread, self.differentiated = outer
        return results

    def extreme(self, nest: Sequence[Stmt]) -> Value:
        """Find the first winner with no derivative, so that only its own iteration is reversed."""
        b, loops, op, initial = self.b, Collapsed(self, nest), _EXTREMES[nest[0].loop.array], self[nest[0].args[1]]
        neutral, nowhere = identity(op, initial.type), const(INT, INT_MAX)

        def element(flat: Value) -> Value:
            return b.emit(ops.STOP, loops.iteration(flat, [neutral])[0])

        def earliest(flat: Value, so_far: Sequence[Value]) -> list[Value]:
            wins = b.or_(b.eq(x := element(flat), best), b.ne(x, x))
            return [b.min(so_far[0], b.select(wins, flat, nowhere))]

        (best,) = b.loop(loops.total, [neutral], lambda flat, so_far: [b.emit(op, so_far[0], element(flat))])
        (winner,) = b.loop(loops.total, [nowhere], earliest)
        return b.branch(b.lt(winner, loops.total), lambda: loops.iteration(winner, [initial]), lambda: [initial])[0]


def _extreme_nest(loop: Stmt) -> list[Stmt]:
    if loop.loop.array not in _EXTREMES or not loop.result.type.is_float:
        return []
    nest, inside = [stmt for stmt in loop.walk() if stmt.op in ops.LOOPS], defined_inside(loop)
    simple = all(stmt.attrs == loop.attrs and stmt.args[0] not in inside for stmt in nest)
    return nest if simple and not any(op.writes for op in loop.ops) else []


class _Products(Rewriter):
    in_thread = False
    only: Stmt | None = None  # while a batch is copied for one of its products
    on_host = False  # that copy's loops

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is matrices.MATMUL and self.only not in (None, stmt):
            return ()
        if stmt.op is matrices.MATMUL and (self.in_thread or any(stmt.attr(Multiplication).product.absorbing)):
            c, x, y = matrices.matrices_in(self.values(stmt.args))
            (matrices.matmul_as_loops if self.in_thread else _absorbing)(
                self.b, c, x, y, stmt.attr(Multiplication).product
            )
            return ()
        if self.only is None and not self.in_thread and (products := self.batch(stmt)):
            for product in products:
                self.only = product
                self.one_of_batch(stmt, product)
            self.only = None
            return ()
        stmt = stmt.replace(attrs=NONE) if self.on_host and stmt.op is ops.FOR else stmt
        outer, self.in_thread = self.in_thread, self.in_thread or stmt.loop.parallel
        results = super().copy(stmt)
        self.in_thread = outer
        return results

    def batch(self, loop: Stmt) -> list[Stmt]:
        """The products of a parallel nest that holds nothing else, if they have fixed sizes and any order will do."""
        if loop.attrs != PARALLEL or not all(op.pure or op in (ops.FOR, matrices.MATMUL) for op in loop.ops):
            return []
        products, inside = [stmt for stmt in loop.walk() if stmt.op is matrices.MATMUL], defined_inside(loop)
        factors = [factor for stmt in products for factor in matrices.matrices_in(stmt.args)[1:]]
        apart = self.aliases.effects(loop).writes.isdisjoint(self.aliases.roots_of(x.pointer for x in factors))
        carries = any(stmt.results for stmt in loop.walk() if stmt.op is ops.FOR)
        return products if apart and not carries and all(inside.isdisjoint(x.shape) for x in factors) else []

    def one_of_batch(self, loop: Stmt, product: Stmt) -> None:
        """Large products go to cuBLAS one by one. Small ones have a thread for each element of the whole batch."""
        b, (_, x, y) = self.b, matrices.matrices_in(self.values(product.args))

        def run(on_host: bool) -> None:
            self.on_host = on_host
            self.copy(loop)
            self.on_host = False

        work = b.mul(b.cast(b.mul(x.rows, x.columns), F64), b.cast(y.columns, F64))
        b.branch(b.le(_LARGE_PRODUCT, work), lambda: run(True), lambda: run(False))


def _absorbing(b: Builder, c: Matrix, x: Matrix, y: Matrix, product: Product) -> None:
    """Where a strong zero meets an infinity or a NaN, the plain product is NaN. Only those elements are redone."""
    plain = Matrix.new(b, c.element, *c.shape)
    matrices.matmul(b, plain, x, y, Product(product.negated))

    def add(index: tuple[Value, ...]) -> None:
        term = b.load(plain.at(*index))
        again = b.branch(b.ne(term, term), lambda: [matrices.product_element(b, x, y, product, *index)], lambda: [term])
        b.accumulate(c.at(*index), again[0])

    b.nest(c.shape, add)
