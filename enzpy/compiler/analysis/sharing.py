"""How the iterations of a parallel loop share memory: what threads may write in place, and what needs private sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from enzpy.compiler.analysis.accesses import Accesses, never_equal
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import reachable
from enzpy.compiler.analysis.varying import Varying
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.matrices import MATMUL
from enzpy.compiler.ir.nodes import Stmt, Value

_ADDING = (ops.ACCUMULATE, MATMUL)


class Sharing:
    """The iterations meet only in `+=`, unless a user's rule stores to shadows. Plain cases of that are seen."""

    def __init__(self, loop: Stmt, aliases: Aliases) -> None:
        self.loop, self.aliases, self.counter = loop, aliases, loop.body.params[0]
        self.accesses = Accesses(loop, aliases)
        self.inside = self.accesses.varying

    def contended(self) -> list[Stmt] | None:
        """The additions that must go to a copy for each thread. None if the loop cannot be shared among threads."""
        touches: dict[Value, list[tuple[Stmt, Value]]] = defaultdict(list)
        for stmt in self.loop.body.walk():
            for pointer in dict.fromkeys((*ops.pointers_read(stmt), *ops.pointers_written(stmt))):
                for root in self.aliases.roots(pointer) & self.accesses.shared:
                    touches[root].append((stmt, pointer))
        found: dict[Stmt, None] = {}
        for everything in touches.values():
            for pointer in {pointer for stmt, pointer in everything if pointer in ops.pointers_written(stmt)}:
                group = [(s, p) for s, p in everything if self.may_meet(pointer, p)]
                if any(s.op.data_operands is None for s, _ in group) or not self.accesses.owns(dict(group)):
                    adds = [stmt for stmt, p in group if stmt.op in _ADDING and p is stmt.args[0]]
                    if not self.is_plausible(
                        [pair for pair in group if pair[0] not in adds or pair[1] is not pair[0].args[0]], adds
                    ):
                        return None
                    found.update(dict.fromkeys(adds))
        return list(found)

    def may_meet(self, first: Value, second: Value) -> bool:
        return first in self.inside or second in self.inside or self.aliases.may_alias(first, second)

    def is_plausible(self, others: Sequence[tuple[Stmt, Value]], adds: Sequence[Stmt]) -> bool:
        """Whether what is not an addition can be left in place, and never sees what the iteration has added."""
        for stmt, pointer in others:
            elementwise = stmt.op.data_operands is not None
            if adds and not (
                elementwise and all(a.op is ops.ACCUMULATE and never_equal(stmt.access, a.access) for a in adds)
            ):
                return False
            if pointer not in ops.pointers_written(stmt) or stmt.op is ops.ATOMIC or self.loop.loop.grid:
                continue
            if not elementwise or not self.varying.varies(stmt.access.args) or self.may_count(stmt, others):
                return False
        return True

    @cached_property
    def varying(self) -> Varying:
        return Varying(self.loop, self.aliases)

    @cached_property
    def operands(self) -> dict[Value, Sequence[Value]]:
        return {x: x.source.args for x in self.inside if x.source}

    def may_count(self, store: Stmt, others: Sequence[tuple[Stmt, Value]]) -> bool:
        """Whether it updates an element that other iterations may name too, as a histogram does."""
        olds = {stmt.result for stmt, _ in others if stmt.op is ops.LOAD and stmt.access == store.access}
        seen = reachable(store.args[-1:], self.operands)
        rivals = [stmt.access for stmt, _ in others if stmt.op is ops.STORE]
        apart = any(
            self.moves_on(subscript) and all(rival.subscripts[k : k + 1] == (subscript,) for rival in rivals)
            for k, subscript in enumerate(store.access.subscripts)
        )
        return not olds.isdisjoint(seen) and not apart

    def moves_on(self, subscript: Value) -> bool:
        """Whether it follows the counter: by itself, or by rows that the inner loops do not overrun."""
        wrapped = subscript.made_by(ops.WRAP_INDEX)
        atoms = linear(wrapped.args[0] if wrapped else subscript).terms.keys() & self.inside
        loops = (stmt for stmt in self.loop.body.walk() if stmt.op in ops.LOOPS and stmt.body.params[0] in atoms)
        counts = [linear(loop.args[0]) for loop in loops]

        def spans_a_row(row: Value, length: Value) -> bool:
            spare = [(linear(length) - count).number for count in counts]
            return bool(linear(row).coefficient(self.counter)) and all(x is not None and x >= 0 for x in spare)

        products = [product.args for atom in atoms if (product := atom.made_by(ops.MUL))]
        return atoms == {self.counter} or any(spans_a_row(x, y) or spans_a_row(y, x) for x, y in products)
