"""Dead code elimination: removes what nothing uses and nobody can observe.

That includes stores to memory that is never read:

    %t = alloc *f64 %n      =>   %y = mul %x, %x
    store %t[0], (exp %x)        return %y
    %y = mul %x, %x
    return %y
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import Flows, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value

_FIXED_SIGNATURES = (ops.REVERSE, ops.FORWARD, ops.CUSTOM)


def drop_dead_code(function: Function) -> Function:
    return _Liveness(function).prune()


class _Liveness:
    """A dependence graph of values, statements, stack slots and the contents of memory."""

    def __init__(self, function: Function) -> None:
        self.function, self.aliases, self.flows = function, Aliases(function), Flows()
        self.needs: dict[object, list[object]] = defaultdict(list)
        body = function.body
        visible = [param for param in body.params if param not in function.discarded]
        self.wanted: list[object] = [*body.results, *self.memory([*body.results, *visible])]
        self.scan(body, None)
        for holder, held in self.aliases.contents.items():
            if holder in self.aliases.roots_of(body.results):
                self.wanted += [("memory", root) for root in held]
        self.live = reachable(self.wanted, self.needs)

    def memory(self, pointers: Sequence[Value]) -> list[object]:
        return [("memory", root) for root in self.aliases.roots_of(pointers)]

    def scan(self, block: Block, parent: Stmt | None) -> None:
        needs = self.needs
        for stmt in block.stmts:
            if stmt.op.pure:
                needs[stmt.results[0]] = list(stmt.args)
                needs[stmt.results[0]].append(parent)
                continue
            needs[stmt] += [parent, *self.operands(stmt)]
            for result in stmt.results:
                needs[result].append(stmt)
            for source, target in self.flows.of(stmt):
                needs[target].append(source)
            self.note_effects(stmt)
            for nested in stmt.blocks:
                self.scan(nested, stmt)

    def operands(self, stmt: Stmt) -> Sequence[object]:
        """What the statement needs if it runs at all."""
        if stmt.op in ops.LOOPS:
            return [stmt.args[0], *stmt.body.params[1 : 1 + (stmt.op is ops.WHILE)]]
        if stmt.op in _FIXED_SIGNATURES:
            results = [result for block in stmt.blocks for result in block.results]
            shadows = stmt.blocks[1].params if stmt.op is ops.CUSTOM else ()
            return [*stmt.args, *results, *self.memory([*results, *shadows])]
        return stmt.args[:1] if stmt.op in (ops.PUSH, ops.CALL) else stmt.args

    def note_effects(self, stmt: Stmt) -> None:
        needs, op = self.needs, stmt.op
        if op in (ops.PUSH, ops.POP):
            # Pushes and pops must stay paired, so they live or die with their slots.
            for slot in self.flows.slots(stmt):
                needs[slot].append(stmt)
            return
        if op.observable:
            self.wanted.append(stmt)
        if op is ops.CALL:  # all the calls of a function live or die with it, and keep the same results
            function = self.aliases.functions[stmt.args[0]]
            needs[function].append(stmt)
            for k, result in enumerate(stmt.results):
                needs[result].append((function, k))
        if op is not ops.ACCUMULATE:
            needs[stmt] += self.memory(ops.pointers_read(stmt))
        for memory in self.memory(ops.pointers_written(stmt)):
            needs[memory].append(stmt)
        if op is ops.CALLBACK:
            needs[stmt] += self.memory(stmt.results)

    def prune(self) -> Function:
        return self.function.with_body(self.block(self.function.body))

    def block(self, block: Block) -> Block:
        live = self.live
        return block.with_stmts(
            [
                stmt if stmt.op.pure else self.stmt(stmt)
                for stmt in block.stmts
                if (stmt.results[0] if stmt.op.pure else stmt) in live
            ]
        )

    def kept(self, values: Sequence[Value], judges: Sequence[object]) -> tuple[Value, ...]:
        return tuple(value for value, judge in zip(values, judges, strict=True) if judge in self.live)

    def stmt(self, stmt: Stmt) -> Stmt:
        op, kept = stmt.op, self.kept
        if op is ops.PUSH:
            return stmt.replace(args=(stmt.args[0], *kept(stmt.args[1:], self.flows.slots(stmt))))
        if op is ops.POP:
            return stmt.replace(results=kept(stmt.results, self.flows.slots(stmt)))
        stmt = stmt.map_blocks(self.block)
        if op is ops.IF:
            arms = tuple(Block((), arm.stmts, kept(arm.results, stmt.results)) for arm in stmt.blocks)
            return stmt.replace(results=kept(stmt.results, stmt.results), blocks=arms)
        if op in ops.LOOPS:
            counter, *carried = stmt.body.params
            body = Block((counter, *kept(carried, carried)), stmt.body.stmts, kept(stmt.body.results, carried))
            args = (stmt.args[0], *kept(stmt.args[1:], carried))
            return stmt.replace(args=args, results=kept(stmt.results, carried), blocks=(body,))
        if op in (ops.FUNCTION, ops.CALL):
            function = self.aliases.functions[(stmt.args or stmt.results)[0]]
            params = [function, *function.body.params[1:]]
            returned = [(function, k) for k in range(len(function.body.results))]
            if op is ops.CALL:
                return stmt.replace(args=kept(stmt.args, params), results=kept(stmt.results, returned))
            body = Block(kept(stmt.body.params, params), stmt.body.stmts, kept(stmt.body.results, returned))
            return stmt.replace(blocks=(body,))
        return stmt
