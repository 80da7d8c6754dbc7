"""Executes statements. `break`, `continue` and `return` become flags that guard whatever follows them."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from enzpy.compiler.frontend.boundary.text import throw
from enzpy.compiler.frontend.flow import control, loops
from enzpy.compiler.frontend.python import operators, scopes
from enzpy.compiler.frontend.python.attributes import (
    class_of,
    find_method,
    get_attribute,
    is_caught,
    set_attribute,
    watches_attribute,
)
from enzpy.compiler.frontend.python.expressions import Evaluator, unsupported
from enzpy.compiler.frontend.python.indexing import get_item, set_item
from enzpy.compiler.frontend.python.iteration import Items, Stream, for_each, items_of, iterator, repeat
from enzpy.compiler.frontend.values.numbers import as_bool, boolean
from enzpy.compiler.frontend.values.objects import DEAD, UNBOUND, Cell, Known, Object, Unusable, ZeroDimensional
from enzpy.compiler.frontend.values.tracer import Unreachable
from enzpy.compiler.ir.attributes import PLAIN_LOOP, Loop
from enzpy.compiler.ir.nodes import FALSE, FOREVER, TRUE, Value, const
from enzpy.compiler.ir.types import INT
from enzpy.compiler.job.identities import known_name
from enzpy.errors import CompileError

_UNROLLED_IN_LIBRARY = 32  # its loops over axes must be written out
_RETURN_NONE = ast.Return(None, lineno=0, col_offset=0)


@dataclass
class _Loop:
    broken: Cell  # by `break` or `return`
    live: scopes.Names  # what may be read after an iteration ends


class Executor(Evaluator):
    def generate(self, consume: Callable[[Object], object], until: Cell | None) -> None:
        """Run a generator, and with each item that it yields the code that uses it."""
        self.consume, self.until = consume, until
        self.run()

    def run(self) -> Object:
        t, body = self.t, self.variables.body
        self.result, self.returned, self.skipping = t.cell(DEAD), t.cell(False), t.cell(False)
        self.loop: _Loop | None = None
        self.block(body if scopes.always_exits(body) else [*body, _RETURN_NONE])
        result = self.result.value
        self.forget(frozenset(), self.locals.values())
        return result

    def block(self, body: Sequence[ast.stmt]) -> None:
        for k, stmt in enumerate(body):
            rest = body[k + 1 :]
            if isinstance(stmt, ast.If) and rest and scopes.always_exits(stmt.body) != scopes.always_exits(stmt.orelse):
                # What follows belongs to the arm that does not leave.
                arms = [arm if scopes.always_exits(arm) else [*arm, *rest] for arm in (stmt.body, stmt.orelse)]
                self.at(stmt, partial(self.choose, arms=arms, last=rest[-1]))
                return
            if stmt is _RETURN_NONE:
                self._Return(stmt)
            else:
                self.at(stmt, getattr(self, f"_{type(stmt).__name__}", self._refuse))
            if self.skipping.value is not False:
                if rest:
                    self.unless_skipping(partial(self.arm, rest, rest[-1]))
                return

    def unless_skipping(self, action: Callable[[], None]) -> None:
        t = self.t

        def skipped() -> None:
            t.assign(self.skipping, True)
            self.forget(self.loop.live if self.loop else frozenset(), self.locals.values())

        def proceed() -> None:
            self.resume()
            action()

        control.branch(t, as_bool(t, self.skipping.value), skipped, proceed)

    def resume(self) -> None:
        """Note that no exit has been taken on this path."""
        for flag in (self.skipping, self.returned, *([self.loop.broken] if self.loop else [])):
            if flag.value is not False:
                self.t.assign(flag, False)
        if self.result.value is not DEAD:
            self.t.assign(self.result, DEAD)

    def forget(self, live: scopes.Names, cells: Iterable[Cell]) -> None:
        """Variables that will not be read again need not agree with those of other paths."""
        for cell in cells:
            unread = cell.name not in live and cell.name not in self.variables.captured
            if unread and cell.value is not DEAD and self.locals.get(cell.name or "") is cell:
                self.t.assign(cell, DEAD)

    def arm(self, body: Sequence[ast.stmt], last: ast.stmt) -> None:
        self.block(body)
        live = self.variables.live_after.get(last, frozenset())
        self.forget(live | self.loop.live if self.loop else live, self.t.assigned())

    def choose(self, stmt: ast.If, arms: Sequence[Sequence[ast.stmt]], last: ast.stmt) -> None:
        control.branch(
            self.t, self.condition(stmt.test), lambda: self.arm(arms[0], last), lambda: self.arm(arms[1], last)
        )

    # Simple statements.

    def _Expr(self, stmt: ast.Expr) -> None:
        t, node = self.t, stmt.value
        if not isinstance(node, ast.Yield | ast.YieldFrom):
            self.evaluate(node)
            return
        value = node.value and self.evaluate(node.value)
        if isinstance(node, ast.Yield):
            self.consume(value)
        else:
            for_each(t, value, self.consume, self.until)
        if self.until:
            control.when(t, as_bool(t, self.until.value), lambda: self._Return(_RETURN_NONE))

    def _Pass(self, stmt: ast.stmt) -> None:
        pass

    _Global = _Nonlocal = _Pass

    def _Assign(self, stmt: ast.Assign) -> None:
        value = self.evaluate(stmt.value)
        for target in stmt.targets:
            self.assign(target, value)

    def _AnnAssign(self, stmt: ast.AnnAssign) -> None:
        if stmt.value:
            self.assign(stmt.target, self.evaluate(stmt.value))

    def _AugAssign(self, stmt: ast.AugAssign) -> None:
        t, target = self.t, stmt.target

        def updated(old: Object) -> Object:
            if isinstance(old, ZeroDimensional):  # it stays a number, which is faster, unless it has another name
                others = (cell.value for name, cell in self.locals.items() if name != getattr(target, "id", None))
                if any(isinstance(x, ZeroDimensional) and x.makers & old.makers for x in others):
                    t.hints.need_arrays_for(old)
            return operators.in_place(t, type(stmt.op), old, self.evaluate(stmt.value))

        if isinstance(target, ast.Name):
            self.write(target.id, updated(self.read(target.id)))
        elif isinstance(target, ast.Attribute):
            owner = self.evaluate(target.value)
            old = get_attribute(t, owner, target.attr)
            if (
                (new := updated(old)) is not old
                or not operators.is_array(old)
                or watches_attribute(t, owner, target.attr)
            ):
                set_attribute(t, owner, target.attr, new)
        else:
            owner, key = self.evaluate(target.value), self.evaluate(target.slice)
            old = self.at(target, lambda _: get_item(t, owner, key))
            new = updated(old)
            # An array that was updated where it lies need not be put back.
            if (
                new is not old
                or not operators.is_array(old)
                or (operators.is_array(owner) and old.pointer is not owner.pointer)
                or find_method(t, control.require(t, owner), "__setitem__") is not None
            ):
                set_item(t, owner, key, new)

    def _Delete(self, stmt: ast.Delete) -> None:
        for target in stmt.targets:
            if isinstance(target, ast.Name) and target.id in self.locals:
                self.write(target.id, UNBOUND)
            elif isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Slice):
                owner = control.require(self.t, self.evaluate(target.value))
                method = "__delitem__" if class_of(self.t, owner) else "pop"
                self.t.call(get_attribute(self.t, owner, method), self.evaluate(target.slice))
            else:
                raise CompileError(
                    "`del` takes only a local variable or a single item", remedy="assign what is to be left"
                )

    def _FunctionDef(self, stmt: ast.FunctionDef) -> None:
        decorators = [self.evaluate(decorator) for decorator in stmt.decorator_list]
        function = self.nested_function(stmt)
        for decorator in reversed(decorators):
            function = self.t.call(decorator, function)
        self.write(stmt.name, function)

    def _Import(self, stmt: ast.Import) -> None:
        for alias in stmt.names:
            module = self.library_module(alias.name)
            package = alias.name.partition(".")[0]
            self.write(alias.asname or package, module if alias.asname else self.library_module(package))

    def _ImportFrom(self, stmt: ast.ImportFrom) -> None:
        module = self.library_module("." * stmt.level + (stmt.module or ""))
        for alias in stmt.names:
            self.write(alias.asname or alias.name, get_attribute(self.t, module, alias.name))

    def library_module(self, name: str) -> Known:
        if name.partition(".")[0] not in ("math", "numpy", "scipy", "enzpy"):
            raise CompileError(
                f"`{name}` cannot be imported inside a compiled function", remedy="import it in the module"
            )
        module = importlib.import_module(name)
        return Known(known_name(module) or name, module)

    def _Assert(self, stmt: ast.Assert) -> None:
        def fail() -> None:
            message = [self.evaluate(stmt.msg)] if stmt.msg else []
            throw(self.t, self.t.call(Known("builtins.AssertionError", AssertionError), *message))

        if __debug__:
            control.when(self.t, self.t.b.not_(self.condition(stmt.test)), fail)

    def _Raise(self, stmt: ast.Raise) -> None:
        if stmt.exc is None:
            raise unsupported(ast.Try([], [], [], []))
        exception = self.evaluate(stmt.exc)
        if not is_caught(self.t, exception, may_return=self.loop is None):
            throw(self.t, exception)
        self.finish(UNBOUND)

    # Control flow.

    def _If(self, stmt: ast.If) -> None:
        self.choose(stmt, (stmt.body, stmt.orelse), stmt)

    def _Return(self, stmt: ast.Return) -> None:
        value = self.evaluate(stmt.value) if stmt.value else None
        self.finish(None if self.variables.is_generator else value)

    def finish(self, result: Object) -> None:
        self.t.assign(self.result, result)
        self.t.assign(self.returned, True)
        self.leave(frozenset(), breaking=True)

    def _Break(self, stmt: ast.Break | ast.Continue) -> None:
        assert self.loop is not None
        self.leave(self.loop.live, breaking=isinstance(stmt, ast.Break))

    _Continue = _Break

    def leave(self, live: scopes.Names, breaking: bool) -> None:
        self.t.assign(self.skipping, True)
        if breaking and self.loop:
            self.t.assign(self.loop.broken, True)
        self.forget(live, self.locals.values())

    @contextmanager
    def looping(self, stmt: ast.For | ast.While) -> Iterator[Cell]:
        """Around the iterations of a loop; afterwards runs its `else`. Gives the cell that says if it was broken."""
        t, outer = self.t, self.loop
        self.loop = inner = _Loop(t.cell(False), self.variables.live_at_head[stmt])
        try:
            yield inner.broken
        finally:
            self.loop = outer
        if self.returned.value is not False:
            t.assign(self.skipping, self.returned.value)
            if outer:
                t.assign(outer.broken, self.returned.value)
        if stmt.orelse:

            def finished() -> None:
                self.resume()
                self.arm(stmt.orelse, stmt)

            control.when(t, t.b.not_(as_bool(t, inner.broken.value)), finished)

    def iteration(self, stmt: ast.For | ast.While, item: Callable[[], Object] | None) -> None:
        self.resume()
        if isinstance(stmt, ast.For) and item is not None:
            self.assign(stmt.target, item())
        self.block(stmt.body)
        if self.skipping.value is not False:
            self.t.assign(self.skipping, False)

    def trace_loop(
        self,
        stmt: ast.For | ast.While,
        count: Value,
        body: Callable[[Value], None],
        going: Cell | None,
        attrs: Loop = PLAIN_LOOP,
    ) -> None:
        t, variables = self.t, self.variables
        header = stmt.target if isinstance(stmt, ast.For) else stmt.test
        cells = [self.locals[name] for name in sorted(scopes.assigned([header, *stmt.body])) if name in self.locals]
        live = variables.live_at_head[stmt]
        kept = [c for c in cells if c.name in live or (c.name in variables.captured and c.value is not UNBOUND)]
        scratch = [cell for cell in cells if cell not in kept]
        assert self.loop is not None
        flags = [self.loop.broken] * (scopes.breaks(stmt.body) or scopes.returns(stmt.body))
        flags += [self.returned] * scopes.returns(stmt.body)

        def clear() -> None:
            for cell in scratch:
                t.assign(cell, _out_of_reach(cell.name) if cell.name in variables.captured else DEAD)

        def cleared_body(counter: Value) -> None:
            clear()
            body(counter)

        loops.loop(t, count, cleared_body, [*kept, *flags], scratch, going, attrs)
        clear()

    def _For(self, stmt: ast.For) -> None:
        t, iterable = self.t, self.at(stmt.iter, lambda node: iterator(self.t, self.evaluate(node)))
        if isinstance(iterable, Stream) and iterable.run:
            self.driven_loop(stmt, iterable)
            return
        items = self.at(stmt.iter, lambda _: items_of(t, iterable))
        with self.looping(stmt) as broken:

            def unroll(count: int) -> None:
                for k in (const(INT, k) for k in range(count)):
                    runs = t.b.and_(t.b.lt(k, items.count), t.b.not_(as_bool(t, broken.value)))
                    control.when(t, runs, partial(self.iteration, stmt, partial(items.get, k)))

            usually = _UNROLLED_IN_LIBRARY if self.function.home.step is None else 0
            repeat(t, items, usually, unroll, lambda items: self.counted_loop(stmt, items, broken))

    def driven_loop(self, stmt: ast.For, generator: Stream) -> None:
        """The generator's own loops run the body."""

        def body(item: Object) -> None:
            self.iteration(stmt, lambda: item)
            self.forget(self.variables.live_at_head[stmt], self.t.assigned())

        with self.looping(stmt) as broken:
            for_each(self.t, generator, body, broken if scopes.breaks(stmt.body) or scopes.returns(stmt.body) else None)

    def counted_loop(self, stmt: ast.For, items: Items, broken: Cell) -> None:
        t = self.t
        going = t.cell(True, "going") if scopes.breaks(stmt.body) or scopes.returns(stmt.body) else None
        if going and items.attrs.checkpoint:
            # Its schedule needs the count, so the steps after a `break` still come round, and do nothing.
            def unless_broken(counter: Value) -> None:
                step = partial(self.iteration, stmt, partial(items.get, counter))
                control.when(t, t.b.not_(as_bool(t, broken.value)), step)

            self.trace_loop(stmt, items.count, unless_broken, None, items.attrs)
            return

        def body(counter: Value) -> None:
            if isinstance(stmt.target, ast.Name) and counter.serial:
                counter.name = stmt.target.id
            self.iteration(stmt, lambda: items.get(counter))
            if going:
                t.assign(going, boolean(t.b.not_(as_bool(t, broken.value))))

        self.trace_loop(stmt, items.count, body, going, PLAIN_LOOP if going else items.attrs)  # `break` needs an order

    def _While(self, stmt: ast.While) -> None:
        t, first = self.t, self.condition(stmt.test)
        with self.looping(stmt) as broken:
            going = t.cell(boolean(first), "going")

            def body(_: Value) -> None:
                self.iteration(stmt, None)
                again = control.branch(
                    t, as_bool(t, broken.value), lambda: False, lambda: boolean(self.condition(stmt.test))
                )
                t.assign(going, again)

            if first is not FALSE:
                self.trace_loop(stmt, FOREVER, body, going)
            if first is TRUE and isinstance(stmt.test, ast.Constant) and not scopes.breaks(stmt.body):
                if self.result.value is DEAD:
                    raise Unreachable(t.b)
                t.assign(self.returned, True)
                t.assign(broken, True)


def _out_of_reach(name: str | None) -> Unusable:
    return Unusable(f"`{name}` comes from an earlier iteration of a loop", "give it a first value before the loop")
