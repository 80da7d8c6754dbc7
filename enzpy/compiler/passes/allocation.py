"""Late changes to allocations: reuse one buffer for all iterations, and spell out copies and zeroing."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.overwrites import Overwrites
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.nodes import ONE, Access, Block, Function, Stmt, Value, literal, zero
from enzpy.compiler.ir.rewriter import Rewriter


def resolve_snapshots(function: Function) -> Function:
    """Copy an array only if the copy or the original is changed afterwards."""
    return _Snapshots(function).run(function) if ops.SNAPSHOT in function.body.ops else function


def hoist_allocations(function: Function) -> Function:
    return _AllocationHoister(function).run(function)


def allocate_results(function: Function) -> Function:
    """Have Python allocate the arrays that it is to receive: in the first place if possible, else as copies."""
    return _Results(function).run(function) if ops.EXPORT in function.body.ops else function


def copy_memory(b: Builder, pointer: Value, lowest: Value, elements: Value) -> Value:
    copy = b.alloc(pointer.type.pointee, elements, name=pointer.name)
    b.nest(
        [elements], lambda i: b.store(Access(copy, i, (ONE,)), b.load(Access(pointer, (b.add(i[0], lowest),), (ONE,))))
    )
    return b.offset(copy, b.emit(ops.NEG, lowest))


def fill_with_zeros(b: Builder, pointer: Value, elements: Value) -> None:
    b.nest([elements], lambda i: b.store(Access(pointer, i, (ONE,)), zero(pointer.type.pointee.loaded)))


class _Snapshots(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.overwrites = Overwrites(function.body, self.aliases)
        self.written = frozenset().union(*(self.aliases.effects(stmt).writes for stmt in function.body.stmts))

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.SNAPSHOT:
            return super().copy(stmt)
        original, _, _, *destination = stmt.args
        if destination:
            needed = self.aliases.may_alias(original, *destination)
        else:
            needed = stmt.result in self.written or self.overwrites.changes_after(stmt, original)
        return (copy_memory(self.b, *self.values(stmt.args[:3])) if needed else self[original],)


class _Results(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.adopted: dict[Stmt, Stmt] = {}  # from an allocation to the export of all of it
        known, allocations, needed = set(function.body.params), {}, _used_by_the_second_pass(function)
        for stmt in function.body.stmts:
            if stmt.op is ops.ALLOC and stmt.result not in needed:
                allocations[stmt.result] = (stmt, set(known))
            elif stmt.op is ops.EXPORT and stmt.attrs["whole"] and stmt.args[0] in allocations:
                allocation, earlier = allocations.pop(stmt.args[0])
                shape = _shape(stmt)
                if _is_product(allocation.args[0], shape) and all(n in earlier or not n.serial for n in shape):
                    self.adopted[allocation] = stmt
            known.update(stmt.results)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        b = self.b
        if stmt in self.adopted:
            return (self.new_array(self.adopted[stmt], bool(stmt.attrs.get("zeroed"))),)
        if stmt.op is not ops.EXPORT:
            return super().copy(stmt)
        if stmt not in self.adopted.values():
            shape, result = self.values(_shape(stmt)), self.new_array(stmt, False)
            source, strides = self[stmt.args[0]], tuple(self.values(stmt.args[1 + len(shape) :]))
            b.nest(
                shape, lambda i: b.store(Access(result, i, b.dense_strides(shape)), b.load(Access(source, i, strides)))
            )
        return ()

    def new_array(self, export: Stmt, zeroed: bool) -> Value:
        attrs = {"request": ("array", export.attrs["index"], export.attrs["dtype"], zeroed)}
        return self.b.add_stmt(ops.CALLBACK, self.values(_shape(export)), (export.args[0].like(),), attrs=attrs)[0]


def _used_by_the_second_pass(function: Function) -> set[Value]:
    """In split mode, the memory that the caller must not be able to change."""
    later = list(itertools.dropwhile(lambda stmt: stmt.op is not ops.SUSPEND, function.body.stmts))[1:]
    aliases = Aliases(function) if later else None
    return {root for stmt in later if aliases for root in aliases.effects(stmt).reads}


def _shape(export: Stmt) -> tuple[Value, ...]:
    return export.args[1 : 1 + len(export.args) // 2]


def _is_product(size: Value, factors: Sequence[Value]) -> bool:
    def parts(value: Value) -> Counter[Value]:
        product = value.made_by(ops.MUL)
        return sum(map(parts, product.args), Counter()) if product else Counter([value])

    def split(counted: Counter[Value]) -> tuple[int, dict[Value, int]]:
        known = math.prod(literal(x) ** n for x, n in counted.items() if not x.serial)
        return known, {x: n for x, n in counted.items() if x.serial}

    return split(parts(size)) == split(sum(map(parts, factors), Counter()))


class _AllocationHoister(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases = Aliases(function)
        self.counts: dict[Scope, Value] = {}  # of the enclosing serial loops
        self.reusable: set[Value] = set()

    def open_like(self, stmt: Stmt, params: Sequence[Value]) -> Scope:
        scope = super().open_like(stmt, params)
        if stmt.op in ops.LOOPS and not stmt.attrs:
            self.counts[scope] = self[stmt.args[0]]
        return scope

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        if self.b.scope in self.counts and any(stmt.op is ops.ALLOC for stmt in block.stmts):
            own = {stmt.result for stmt in block.stmts if stmt.op is ops.ALLOC}
            self.reusable |= own & self.aliases.private_to(block)
        return super().inline(block, args)

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op is not ops.ALLOC or stmt.result not in self.reusable or not self[stmt.args[0]].serial:
            return super().copy(stmt)
        b, size = self.b, self[stmt.args[0]]
        home, counts = b.scope, []
        while home.kind is Kind.LOOP and home in self.counts and b.home(size).depth < home.depth:
            assert home.parent is not None
            counts.append(self.counts[home])
            home = home.parent
        if not counts:
            return super().copy(stmt)
        with b.outside(home):
            wanted = b.max(size, 0)
            for count in counts:
                if b.home(count).depth <= home.depth:
                    wanted = b.select(b.lt(0, count), wanted, 0)
            buffer = b.alloc(stmt.result.type.pointee, wanted)
        if stmt.attrs.get("zeroed"):
            fill_with_zeros(b, buffer, size)
        return (buffer,)
