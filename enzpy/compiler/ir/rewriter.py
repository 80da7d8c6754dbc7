"""The base of most passes: it copies IR through a builder, and a pass overrides what it treats otherwise."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import CONTRACT, NONE, Failure
from enzpy.compiler.ir.builder import Builder, Kind, Scope
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import Access, Block, Function, Stmt, Value

Arm = Callable[[], Sequence[Value]]
Body = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]


class Rewriter:
    def __init__(self, b: Builder | None = None) -> None:
        self.b = b or Builder()
        self.env: dict[Value, Value] = {}  # from old values to new; any other stands for itself

    def run(self, function: Function) -> Function:
        results = self.inline(function.body, function.body.params)
        return function.with_body(Block(function.body.params, self.b.root.stmts, results))

    def __getitem__(self, value: Value) -> Value:
        return self.env.get(value, value)

    def values(self, values: Iterable[Value]) -> list[Value]:
        env = self.env
        return [env.get(value, value) for value in values]

    def access(self, stmt: Stmt) -> Access:
        pointer, subscripts, strides = stmt.access
        return Access(self[pointer], tuple(self.values(subscripts)), tuple(self.values(strides)))

    def translated(self, form: Linear) -> Linear:
        total = Linear({}, form.constant)
        for atom, coefficient in form.terms.items():
            total = total.plus(linear(self[atom]), coefficient)
        return total

    def rebased(self, pointer: Value, bases: Mapping[Value, Value]) -> Value:
        """The pointer, had it been computed from other arrays."""
        if pointer in bases or not pointer.type.is_pointer or pointer.source is None:
            return bases.get(pointer) or self[pointer]
        return self.b.emit(pointer.source.op, *(self.rebased(arg, bases) for arg in pointer.source.args))

    def bind(self, old: Iterable[Value], new: Iterable[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.env[before] = after
            if after.name is None and after.serial:
                after.name = before.name

    def inline(self, block: Block, args: Sequence[Value] = ()) -> list[Value]:
        """Rewrite a block's statements into the current scope, and return its results."""
        self.bind(block.params, args)
        for stmt in block.stmts:
            self.b.span = stmt.span
            self.statement(stmt)
        return self.values(block.results)

    def statement(self, stmt: Stmt) -> None:
        self.bind(stmt.results, self.copy(stmt))

    def copy(self, stmt: Stmt) -> Sequence[Value]:
        """Emit the same statement on the new values, rewriting its blocks."""
        b, args = self.b, self.values(stmt.args)
        if stmt.op.pure:
            if stmt.attrs is NONE and not b.contracts:  # as most are, and a context manager is slow
                return (b.emit(stmt.op, *args, type_=stmt.results[0].type),)
            with b.contracting(stmt.attrs is CONTRACT):
                return (b.emit(stmt.op, *args, type_=stmt.results[0].type),)
        if stmt.op is ops.CHECK:
            b.check(args[0], stmt.attr(Failure), *args[1:])
            return ()
        if stmt.op is ops.IF:
            then, otherwise = stmt.blocks
            return self.branch(stmt, lambda: self.inline(then), lambda: self.inline(otherwise))
        blocks = []
        for block in stmt.blocks:
            scope = self.open_like(stmt, [param.like() for param in block.params[stmt.op in ops.LOOPS :]])
            with b.inside(scope):
                blocks.append(scope.block(self.inline(block, scope.params)))
        b.span = stmt.span
        return b.add_stmt(stmt.op, args, [result.like() for result in stmt.results], blocks, stmt.attrs)

    def branch(self, stmt: Stmt, then: Arm, otherwise: Arm) -> tuple[Value, ...]:
        def located(arm: Arm) -> Arm:
            def run() -> Sequence[Value]:
                results = arm()
                self.b.span = stmt.span
                return results

            return run

        return self.b.branch(self[stmt.args[0]], located(then), located(otherwise), stmt.attrs)

    def open_like(self, stmt: Stmt, params: Sequence[Value]) -> Scope:
        """A scope for a new block of `stmt`. A loop's counter is put before `params`."""
        if stmt.op in ops.LOOPS:
            return self.b.open_loop(self[stmt.args[0]], params, stmt.body.params[0].name)
        return self.b.open(Kind.SEALED, params)

    def extend(self, stmt: Stmt, extra: Sequence[Value], body: Body) -> tuple[Sequence[Value], Sequence[Value]]:
        """Rewrite a loop so that it also carries `extra`. Returns the old results and the new ones.

        `body` is given the counter and old carried values, and the new ones; it returns the next of all carried.
        """
        own = len(stmt.body.params)
        added = [Value(value.type, value.name) for value in extra]
        scope = self.open_like(stmt, [*(param.like() for param in stmt.body.params[1:]), *added])
        with self.b.inside(scope):
            block = scope.block(body(scope.params[:own], added))
        self.b.span = stmt.span
        results = [value.like() for value in (*stmt.results, *added)]
        self.b.add_stmt(stmt.op, [*self.values(stmt.args), *extra], results, (block,), stmt.attrs)
        return results[: own - 1], results[own - 1 :]
