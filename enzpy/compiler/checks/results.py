"""Copy elision: builds the arrays that a call returns in memory that Python owns.

An array that is returned whole is allocated by Python in the first place. Any other is copied out:

    %y = alloc *f64 %n   =>   %y = callback array %n
    store %y[%i], %v          store %y[%i], %v
    export %y, %n, ...
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Export
from enzpy.compiler.ir.nodes import Access, Block, Function, Stmt, Value, literal
from enzpy.compiler.ir.rewriter import Rewriter


def allocate_results(function: Function) -> Function:
    """Have Python allocate the arrays that it is to receive: in the first place if possible, else as copies."""
    return _Results(function).run(function) if ops.EXPORT in function.body.ops else function


class _Results(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.adopted: dict[Stmt, Stmt] = {}  # from an allocation to the export of all of it
        self.adopt(function.body, set(function.body.params), _used_by_the_second_pass(function))

    def adopt(self, block: Block, known: set[Value], needed: set[Value]) -> None:
        """`known` has the values that are defined by now."""
        allocations = {}
        for stmt in block.stmts:
            if stmt.op is ops.ALLOC and stmt.result not in needed:
                allocations[stmt.result] = (stmt, set(known))
            elif stmt.op is ops.EXPORT and stmt.attr(Export).whole and stmt.args[0] in allocations:
                allocation, earlier = allocations.pop(stmt.args[0])
                shape = _shape(stmt)
                if _is_product(allocation.args[0], shape) and all(n in earlier or not n.serial for n in shape):
                    self.adopted[allocation] = stmt
            elif stmt.op is ops.IF and ops.EXPORT in stmt.ops:
                for arm in stmt.blocks:
                    self.adopt(arm, set(known), needed)
            known.update(stmt.results)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt in self.adopted:
            return (self.new_array(self.adopted[stmt], stmt.allocation.zeroed),)
        if stmt.op is not ops.EXPORT:
            return super().copy(stmt)
        if stmt not in self.adopted.values():
            b.branch(self[stmt.args[-1]], lambda: self.copy_out(stmt))
        return ()

    def copy_out(self, export: Stmt) -> None:
        b, shape, result = self.b, self.values(_shape(export)), self.new_array(export, False)
        source, strides = self[export.args[0]], tuple(self.values(export.args[1 + len(shape) : -1]))
        b.nest(shape, lambda i: b.store(Access(result, i, b.dense_strides(shape)), b.load(Access(source, i, strides))))

    def new_array(self, export: Stmt, zeroed: bool) -> Value:
        attrs = Callback(("array", export.attr(Export).index, export.attr(Export).dtype, zeroed))
        return self.b.add_stmt(ops.CALLBACK, self.values(_shape(export)), (export.args[0].like(),), attrs=attrs)[0]


def _used_by_the_second_pass(function: Function) -> set[Value]:
    """In split mode, the memory that the caller must not be able to change."""
    later = list(itertools.dropwhile(lambda stmt: stmt.op is not ops.SUSPEND, function.body.stmts))[1:]
    aliases = Aliases(function) if later else None
    return {root for stmt in later if aliases for root in aliases.effects(stmt).reads}


def _shape(export: Stmt) -> tuple[Value, ...]:
    return export.args[1 : len(export.args) // 2]


def _is_product(size: Value, factors: Sequence[Value]) -> bool:
    def parts(value: Value) -> Counter[Value]:
        product = value.made_by(ops.MUL)
        return sum(map(parts, product.args), Counter()) if product else Counter([value])

    def split(counted: Counter[Value]) -> tuple[int, dict[Value, int]]:
        known = math.prod(literal(x) ** n for x, n in counted.items() if not x.serial)
        return known, {x: n for x, n in counted.items() if x.serial}

    return split(parts(size)) == split(sum(map(parts, factors), Counter()))
