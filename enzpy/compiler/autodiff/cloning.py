"""Procedure cloning: a shared function gets one copy for each way in which its calls are to be differentiated.

What is active, and which zeros are true, is found with every call written out, which is quick. So a derivative is the
same whether or not its helpers are shared. Calls that agree about all the values of a function then share a copy:

    %f = function(%self, %x, %y): ...          %f.1 = function(%self, %x, %y): ...     # x and y are active
    %a = call %f, %x, %x                 =>    %f.2 = function(%self, %x, %y): ...     # only x is
    %b = call %f, %a, 2.0                      %a = call %f.1, %x, %x
    %c = call %f, %b, 3.0                      %b = call %f.2, %a, 2.0
                                               %c = call %f.2, %b, 3.0
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enzpy.compiler.analysis.surfaces import TWO_SIDED
from enzpy.compiler.autodiff.context import Context
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.inlining import relocation
from enzpy.compiler.ir.linear import Linear
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.regions import TrueZeros
from enzpy.errors import Span


@dataclass(eq=False)
class _Copy:
    """Of a region or a function, statement for statement. Nothing is folded, so that all copies correspond."""

    original: Stmt
    top: _Copy | None = None  # that of the region, if this is of a function
    values: dict[Value, Value] = field(default_factory=dict)
    calls: dict[Stmt, _Copy] = field(default_factory=dict)
    relocated: Callable[[Span | None], Span | None] = lambda span: span

    def __getitem__(self, value: Value) -> Value:
        return self.values.get(value) or (self.top[value] if self.top else value)

    def fresh(self, value: Value) -> Value:
        new = self.values[value] = value.like()
        if (form := value.form) and value not in form.terms:
            new.form = Linear({self[atom]: times for atom, times in form.terms.items()}, form.constant)
        return new

    def block(self, block: Block, params: Sequence[Value], special: Callable[[Stmt], list[Stmt] | None]) -> Block:
        """`special` may give what stands for a statement."""
        stmts = []
        for stmt in block.stmts:
            if (instead := special(stmt)) is None:
                blocks = [self.block(inner, [*map(self.fresh, inner.params)], special) for inner in stmt.blocks]
                instead = [self.statement(stmt, [self[x] for x in stmt.args], blocks)]
            stmts += instead
        return Block(params, stmts, [self[x] for x in block.results])

    def statement(self, stmt: Stmt, args: Sequence[Value], blocks: Sequence[Block] = ()) -> Stmt:
        results = tuple(map(self.fresh, stmt.results))
        new = Stmt(stmt.op, tuple(args), results, tuple(blocks), stmt.attrs, self.relocated(stmt.span))
        if stmt.op.pure:
            new.result.source = new
        return new


def shares_functions(region: Stmt) -> bool:
    return ops.FUNCTION in region.ops and any(map(is_shared, region.body.stmts))


def with_regions(function: Function, regions: Mapping[Stmt, Stmt]) -> Function:
    def visit(block: Block) -> Block:
        if ops.REGIONS.isdisjoint(block.ops):
            return block
        return block.with_stmts([regions.get(stmt) or stmt.map_blocks(visit) for stmt in block.stmts])

    return function.with_body(visit(function.body))


class Cloning:
    """`written_out` is the region without its calls. Once that has been analysed, `cloned` gives the one to expand."""

    def __init__(self, region: Stmt) -> None:
        self.functions = {stmt.result: stmt for stmt in region.body.stmts if is_shared(stmt)}
        self.top = _Copy(region)
        self.runs = [self.top]
        self.written_out = region.replace(blocks=(self._write_out(self.top, region.body.params),))
        self._clones: dict[tuple[Stmt, int], Stmt] = {}
        self._patterns: dict[_Copy, int] = {}
        self._top = _Copy(region)  # the clone of the region
        self._counterparts: dict[Value, Value] = {x: x for x in (*region.body.params, *region.body.free)}

    def _write_out(self, run: _Copy, params: Sequence[Value] = ()) -> Block:
        def special(stmt: Stmt) -> list[Stmt] | None:
            if stmt.op is not ops.CALL or (function := self.functions.get(stmt.args[0])) is None:
                return [] if is_shared(stmt) else None
            callee = run.calls[stmt] = _Copy(function, self.top)
            self.runs.append(callee)
            # The function does not know a literal argument, so neither may the analyses.
            args = (run[x] if run[x].serial else Value(x.type) for x in stmt.args[1:])
            callee.values.update(zip(function.body.params[1:], args, strict=True))
            body = self._write_out(callee)
            run.values.update(zip(stmt.results, body.results, strict=True))
            return list(body.stmts)

        return run.block(run.original.body, params, special)

    def may_split_a_tie(self, context: Context) -> bool:
        """Whether inlining might have brought together a kink of one function and a test of another: see `ties.py`."""
        kinks, tests = set[tuple[Stmt, bool]](), set[tuple[Stmt, bool]]()  # each function, and whether in its loops
        choosing = {stmt.args[0] for stmt in context.formulas.all if stmt.op in (ops.SELECT, ops.IF, ops.CAST)}
        for run in self.runs:
            for stmt, in_loop in _formulas(run.original.body):
                if stmt.op in TWO_SIDED and run[stmt.result] in context.active:
                    kinks.add((run.original, in_loop))
                elif stmt.op is ops.COPYSIGN or (stmt.op in (ops.LT, ops.LE) and run[stmt.result] in choosing):
                    tests.add((run.original, in_loop))
        return any(one is not other and here == there for one, here in kinks for other, there in tests)

    def cloned(self, context: Context) -> Stmt:
        """`context` is that of `written_out`."""
        active, marks = context.active, defaultdict[Value, list[Hashable]](list)
        # A strong zero matters only to a pure op, and in reverse mode only if that is not guarded anyway.
        strong = (x for x in context.zeros.strong if x.source and not (context.reverse and active.guarded(x)))
        for kind, members in enumerate(context.zeros._replace(strong=frozenset(strong))):
            for value, *rest in sorted(map(_as_tuple, members), key=lambda member: member[1:]):
                marks[value].append((kind, *rest))

        def treatment(old: Value, new: Value) -> Hashable:
            if new not in active:
                return active.varies(new)
            return active.guarded(new), tuple(marks.get(new, ())) if old.source or old.type.is_pointer else ()

        numbers: dict[Hashable, int] = {}
        for run in reversed(self.runs[1:]):  # callees first
            own = [treatment(old, new) for old, new in run.values.items() if (old.type.element or old.type).is_float]
            pattern = (run.original, *own, *((self._patterns[callee],) for callee in run.calls.values()))
            self._patterns[run] = numbers.setdefault(pattern, len(numbers))

        region = self.top.original
        body = self._clone(self.top, self._top, region.body.params)
        clones = defaultdict(list)
        for (function, _), clone in self._clones.items():
            clones[function].append(clone)
        stmts = [new for stmt in body.stmts for new in (clones[stmt] if is_shared(stmt) else [stmt])]
        return region.replace(blocks=(body.with_stmts(stmts),))

    def _clone(self, run: _Copy, copy: _Copy, params: Sequence[Value]) -> Block:
        def special(stmt: Stmt) -> list[Stmt] | None:
            if (callee := run.calls.get(stmt)) is None:
                return [stmt] if is_shared(stmt) else None
            function, key = callee.original, (callee.original, self._patterns[callee])
            if key not in self._clones:
                span = copy.relocated(stmt.span)
                inner = _Copy(function, self._top, relocated=relocation(function, span))
                body = self._clone(callee, inner, [*map(inner.fresh, function.body.params)])
                self._clones[key] = function.replace(results=(function.result.like(),), blocks=(body,), span=span)
            return [copy.statement(stmt, [self._clones[key].result, *(copy[x] for x in stmt.args[1:])])]

        block = copy.block(run.original.body, params, special)
        self._counterparts.update((new, run[old]) for old, new in copy.values.items())
        return block

    def hand_over(self, found: Context, context: Context) -> bool:
        """Give the context of the cloned region what was `found`. False if the merging of calls makes more active."""
        pairs = [(new, old) for new, old in self._counterparts.items() if (new.type.element or new.type).is_float]
        if any(new in context.active and old not in found.active for new, old in pairs):
            return False
        context.active.guard_only(guarded := {new for new, old in pairs if found.active.guarded(old)})
        standing_for = defaultdict(list)
        for new, old in pairs:
            standing_for[old].append(new)
        zeros: list[Any] = [
            frozenset(
                (new, *member[1:]) if isinstance(member, tuple) else new
                for member in members
                for new in standing_for[_as_tuple(member)[0]]
            )
            for members in found.zeros
        ]
        # A piece finds its own guards, and may miss one that has stood in for a strong zero.
        strong = {x for x in guarded if x.source and x.source.op.cost >= ops.DIV.cost and context.reverse}
        context.zeros = TrueZeros(zeros[0] | strong, *zeros[1:])
        return True


def _formulas(block: Block, in_loop: bool = False) -> Iterator[tuple[Stmt, bool]]:
    """Its pure statements on floats, but for those of shared functions."""
    for stmt in block.stmts:
        if stmt.op.pure and stmt.args[0].type.is_float:
            yield stmt, in_loop
        for nested in () if is_shared(stmt) else stmt.blocks:
            yield from _formulas(nested, in_loop or stmt.op in ops.LOOPS)


def _as_tuple(member: Any) -> tuple[Any, ...]:
    return member if isinstance(member, tuple) else (member,)
