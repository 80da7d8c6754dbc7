"""Store-to-load forwarding, with redundant load and dead store elimination.

It reuses what was just stored or loaded, drops stores that are overwritten unread, and recognises `+=`:

    store %a[%i], %x             =>   store %a[%i], (mul %x, %x)
    %0 = load %a[%i]                  accumulate %s[%k], %x
    store %a[%i], (mul %0, %0)
    %1 = load %s[%k]
    store %s[%k], (add %1, %x)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from enzpy.compiler.analysis.accesses import never_equal
from enzpy.compiler.analysis.aliases import Aliases, Roots
from enzpy.compiler.analysis.flow import use_counts
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Access, Block, Function, Stmt, Value
from enzpy.compiler.optimise.scalar.simplify import Simplifier

_REMEMBERED = 64  # bounds the work for each store


def forward_memory(function: Function) -> Function:
    return _Forwarder(function).run(function)


class _Known(NamedTuple):
    value: Value
    pointer: Value  # in the old function, where aliases are known
    stored: bool


class _Forwarder(Simplifier):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.aliases, self.uses = Aliases(function), use_counts(function.body)
        self.known: dict[Access, _Known] = {}
        self.unread: dict[Access, tuple[Stmt, Value]] = {}  # stores of the current block that nothing has seen yet
        self.overwritten: set[Stmt] = set()

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        outer = self.known, self.unread
        self.known, self.unread = dict(self.known), {}
        results = super().inline(block, args)
        self.known, self.unread = outer
        if self.overwritten:
            stmts = self.b.scope.stmts
            stmts[:] = [stmt for stmt in stmts if stmt not in self.overwritten]
        return results

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        if stmt.op.pure:
            return super().copy(stmt)
        if stmt.op is ops.LOAD:
            return (self.load(stmt),)
        if stmt.op in (ops.STORE, ops.ACCUMULATE) and stmt.is_plain and not self.fills_a_table(stmt):
            self.write(stmt)
            return ()
        reads, writes = self.aliases.effects(stmt)
        self.unread = {a: u for a, u in self.unread.items() if reads.isdisjoint(self.aliases.roots(u[1]))}
        if stmt.op is ops.CUSTOM:
            self.known = {}  # its rule runs at another time
        elif stmt.op is not ops.IF:
            self.forget(writes)
        results = super().copy(stmt)
        self.forget(writes)
        return results

    def fills_a_table(self, store: Stmt) -> bool:
        """A table's stores are not worth tracking: they are many, and none is read at a literal index."""
        maker = self.aliases.makers.get(store.args[0])
        return maker is not None and maker.op is ops.ALLOC and maker.allocation.table

    def forget(self, roots: Roots) -> None:
        if roots:
            self.known = {a: k for a, k in self.known.items() if roots.isdisjoint(self.aliases.roots(k.pointer))}

    def may_touch(self, access: Access, pointer: Value, other: Access, other_pointer: Value) -> bool:
        return self.aliases.may_alias(pointer, other_pointer) and not never_equal(access, other)

    def note_read(self, access: Access, pointer: Value) -> None:
        self.unread = {a: u for a, u in self.unread.items() if not self.may_touch(access, pointer, a, u[1])}

    def remember(self, access: Access, known: _Known) -> None:
        self.known[access] = known
        for table in (self.known, self.unread):
            if len(table) > _REMEMBERED:
                del table[next(iter(table))]

    def load(self, stmt: Stmt) -> Value:
        access = self.access(stmt)
        if access not in self.known:
            self.note_read(access, stmt.args[0])
            self.remember(access, _Known(self.b.load(access), stmt.args[0], stored=False))
        return self.known[access].value

    def write(self, stmt: Stmt) -> None:
        b, access, pointer, value = self.b, self.access(stmt), stmt.args[0], self[stmt.args[-1]]
        current, adds = self.known.get(access), stmt.op is ops.ACCUMULATE
        if adds and current and current.stored:
            with b.contracting():
                value, adds = b.add(current.value, value), False
        elif not adds and current and not current.stored and (term := self.increment(stmt, current.value)):
            value, adds = term, True
        self.known = {a: k for a, k in self.known.items() if not self.may_touch(access, pointer, a, k.pointer)}
        if adds:
            self.note_read(access, pointer)
            b.accumulate(access, value)
            return
        if access in self.unread:
            self.overwritten.add(self.unread[access][0])
        b.store(access, value)
        self.unread[access] = (b.scope.stmts[-1], pointer)
        if access.pointer.type.pointee is value.type:  # a narrower element may not hold the value
            self.remember(access, _Known(value, pointer, stored=True))

    def increment(self, store: Stmt, current: Value) -> Value | None:
        """What a store adds to the element, if it is `a[i] += v` and nothing else wants the old or new value."""
        total = store.args[-1].made_by(ops.ADD, ops.SUB)
        if total is None or not total.result.type.is_float or self.uses[total.result] != 1:
            return None
        for old, term in (total.args, total.args[::-1])[: 1 + (total.op is ops.ADD)]:
            if self[old] is current and self.uses[old] == 1:
                return self[term] if total.op is ops.ADD else self.b.emit(ops.NEG, self[term])
        return None
