"""Rolls loops over long lists, and unrolls again those for which that cannot serve. See `values/rolling.py`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sized
from contextlib import contextmanager

import numpy as np

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.flow import Flows, edges_of, reachable
from enzpy.compiler.frontend.flow.tables import LONG
from enzpy.compiler.frontend.values.arithmetic import NEGATIVE_POWER
from enzpy.compiler.frontend.values.rolling import Rolling
from enzpy.compiler.frontend.values.tracer import Retrace, Tracer
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.maps import fills
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.size import weight
from enzpy.compiler.ir.types import MAX_EXTENT
from enzpy.errors import CompileError

REFUSALS = (CompileError, TypeError, ValueError)  # what the front end raises for a program that it cannot take
_WORTH_ROLLING = 1000  # the weight of unrolled code that takes about half a second to compile
_FOR_FUSION = 12  # how much more of it is worth compiling where it also runs faster


@contextmanager
def rolled(t: Tracer, site: Hashable) -> Iterator[Callable[[Value], None]]:
    """Around a rolled loop. Gives what each iteration must first call with its index."""
    rolling, outer = t.rolling, t.rolling.open

    def begin(index: Value) -> None:
        if index.serial:  # a first iteration may be written out
            counter = t.b.home(index).params[0]
            rolling.sites[counter], rolling.open = site, [*outer, counter]

    try:
        yield begin
    except REFUSALS:
        t.hints.rolling.unrolled.add(site)
        raise Retrace from None
    finally:
        rolling.open = outer


def unroll_if_chosen_by_item(t: Tracer, which: Value, cases: Sized) -> None:
    """Before code for each of the cases, among which `which` chooses. A rolled loop would gain nothing by it."""
    for counter in reversed(t.rolling.open) if len(cases) >= LONG else ():
        if t.b.home(which).depth >= t.b.home(counter).depth:
            t.hints.rolling.unrolled.add(t.rolling.sites[counter])
            raise Retrace


def require_fixed_lists(t: Tracer) -> None:
    """Where it would show that a list's length is known only at run time."""
    if not t.rolling.builders <= t.hints.rolling.unrolled:
        t.hints.rolling.unrolled |= t.rolling.builders
        raise Retrace


def review_rolled_loops(t: Tracer, function: Function) -> None:
    """Trace again without those that gain too little, or that would not do just what their unrolled code does."""
    rolling, hints = t.rolling, t.hints.rolling
    if not rolling.is_used:
        return
    addresses = {table for table in rolling.tables.values() if table.type.pointee.is_pointer}
    on_device = any(step.kind[0] == "array" and "cuda" in step.kind for step in t.importer.steps)
    # Threads can share out the derivative of an array only if they can name it.
    in_parallel = any(stmt.loop.parallel and not addresses.isdisjoint(stmt.free) for stmt in function.body.walk())
    if on_device or in_parallel or (addresses and _may_write_what_is_read_only(t, function)):
        hints.makes_tables = False
        raise Retrace
    savings, unwanted = Counter[Hashable](), set(_needing_literals(function.body, rolling))
    for loop, copies, differentiated in _rolled_loops(function.body, rolling.sites, 1, False):
        site = rolling.sites[loop.body.params[0]]
        savings[site] += copies * _unrolled_weight(loop, rolling.sites) // (_FOR_FUSION if _would_fuse(loop) else 1)
        if differentiated and _carries_an_extreme(loop):
            unwanted.add(site)
    unwanted.update(site for site, saving in savings.items() if saving < _WORTH_ROLLING)
    if not unwanted <= hints.unrolled:
        hints.unrolled |= unwanted
        raise Retrace


def _copies(stmt: Stmt, rolled: Container[Value]) -> int:
    """How many of its body there would be if it were unrolled."""
    return max(stmt.args[0].high, 1) if _is_rolled(stmt, rolled) else 1


def _is_rolled(stmt: Stmt, rolled: Container[Value]) -> bool:
    return stmt.op in ops.LOOPS and stmt.body.params[0] in rolled


def _rolled_loops(
    block: Block, rolled: Container[Value], copies: int, differentiated: bool
) -> Iterator[tuple[Stmt, int, bool]]:
    """Each with how many of it the rolled loops around it stand for, and whether it is in a region."""
    for stmt in block.stmts:
        if _is_rolled(stmt, rolled):
            yield stmt, copies, differentiated
        for nested in stmt.blocks:
            inner = copies * _copies(stmt, rolled), differentiated or stmt.op in ops.REGIONS
            yield from _rolled_loops(nested, rolled, *inner)


def _unrolled_weight(loop: Stmt, rolled: Container[Value]) -> int:
    inner = _rolled_loops(loop.body, rolled, 1, False)
    added = sum(copies * (_copies(nested, rolled) - 1) * weight(nested.body) for nested, copies, _ in inner)
    return _copies(loop, rolled) * (weight(loop.body) + added)


def _would_fuse(loop: Stmt) -> bool:
    """Whether it carries an array through elementwise code alone. Unrolled, that is one pass with no temporaries."""
    reduces = any(stmt.op in MATRIX_OPS or (stmt.op in ops.LOOPS and stmt.results) for stmt in loop.body.walk())
    return not reduces and any(result.type.is_pointer for result in loop.results) and any(map(fills, loop.body.stmts))


def _carries_an_extreme(loop: Stmt) -> bool:
    """A loop gives the derivative to one of equal values, where unrolled code shares it."""
    updates = ((x, y.made_by(*ops.EXTREMES)) for x, y in zip(loop.body.params[1:], loop.body.results, strict=True))
    return any(update and x.type.is_float and x in update.args for x, update in updates)


def _needing_literals(body: Block, rolling: Rolling) -> Iterator[Hashable]:
    """The sites of the loops that leave to run time what only literals can do: be None, or ints beyond 64 bits."""
    doubts = [stmt.args[0] for stmt in body.walk() if stmt.op is ops.CHECK and _is_a_limitation(stmt)]
    if not doubts:
        return
    constant = {table for (_, entries), table in rolling.tables.items() if not any(x.serial for x in entries)}
    flows, pairs, data = Flows(), list[tuple[Value, Value]](), list(body.params)
    for stmt in body.walk():
        pairs += flows.of(stmt)
        if stmt.op.pure or (stmt.op is ops.LOAD and stmt.args[0] in constant):
            pairs += [(arg, stmt.result) for arg in stmt.args if arg not in constant]
        elif stmt.op in ops.LOOPS:
            counter, *carried = stmt.body.params
            pairs += [(stmt.args[0], counter), *((counter, x) for x in (*carried, *stmt.results))]
        elif stmt.op is ops.IF:
            pairs += [(stmt.args[0], x) for x in stmt.results]
        elif not stmt.blocks:
            data += stmt.results
    edges = edges_of(pairs)
    literal = set(doubts).difference(reachable(data, edges))
    yield from (site for counter, site in rolling.sites.items() if not literal.isdisjoint(reachable([counter], edges)))


def _is_a_limitation(check: Stmt) -> bool:
    failure, total = check.attr(Failure), check.args[0].made_by(ops.ADD_FITS, ops.SUB_FITS)
    if failure.explicit or (total and any(max(-x.low, x.high) <= MAX_EXTENT for x in total.args)):  # a count
        return False
    return failure.exception in ("OverflowError", "TypeError") or failure is NEGATIVE_POWER


def _may_write_what_is_read_only(t: Tracer, function: Function) -> bool:
    """A write to one array of a table counts as a write to all."""
    given = zip(t.inputs.parameters, t.inputs.signature, strict=True)
    arrays = ((t.importer.objects[parameter.step], values[0]) for parameter, values in given)
    if not (fixed := {first for x, first in arrays if isinstance(x, np.ndarray) and not x.flags.writeable}):
        return False
    aliases = Aliases(function)
    return any(not fixed.isdisjoint(aliases.effects(stmt).writes) for stmt in function.body.stmts)
