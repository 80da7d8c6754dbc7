"""Whether two accesses can meet, within one iteration of a loop or across iterations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection

from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Access, Stmt, Value


def comparable(first: Access, second: Access) -> bool:
    """Whether the two index one array in one way, so that their subscripts can be compared."""
    return first.pointer is second.pointer and first.strides == second.strides


def never_equal(first: Access, second: Access) -> bool:
    """For two accesses whose operands are in scope together."""
    return comparable(first, second) and any(
        (gap := linear(a) - linear(b)).low > 0 or gap.high < 0
        for a, b in zip(first.subscripts, second.subscripts, strict=True)
    )


def distance(first: Access, second: Access, loop: Stmt, varying: Collection[Value]) -> float | None:
    """How many iterations after `first` touches an element `second` does: None if unknown, NaN if it never does.

    `varying` holds the values that are defined inside the loop.
    """
    if not comparable(first, second) or any(value in varying for value in (first.pointer, *first.strides)):
        return None
    counter = loop.body.params[0]
    for a, b in zip(map(linear, first.subscripts), map(linear, second.subscripts), strict=True):
        gap, step = (a - b).number, a.coefficient(counter)
        if gap is None or any(atom in varying for atom in a.terms if atom is not counter):
            continue
        if step and gap % step == 0:
            return gap // step
        if gap:
            return float("nan")
    return None


def independent_iterations(
    loop: Stmt, aliases: Aliases, varying: Collection[Value], matters: Callable[[Value], bool] = lambda _: True
) -> bool:
    """As the user has promised, or as can be proved."""
    return loop.loop.parallel or meet_only_in_sums(loop, aliases, varying, matters)


def meet_only_in_sums(
    loop: Stmt, aliases: Aliases, varying: Collection[Value], matters: Callable[[Value], bool] = lambda _: True
) -> bool:
    """Whether the iterations meet in memory only by adding to it. Only the pointers that `matters` accepts count."""
    shared = aliases.effects(loop).writes - aliases.private_to(loop.body)
    touches: dict[Value, dict[tuple[object, ...], Stmt]] = defaultdict(dict)
    for stmt in loop.body.walk():
        if stmt.op is ops.RECURSE:
            return not shared
        for pointer in (*ops.pointers_read(stmt), *ops.pointers_written(stmt)):
            if matters(pointer) and not shared.isdisjoint(aliases.roots(pointer)):
                if stmt.op.data_operands is None:
                    return False
                touches[pointer][stmt.op, stmt.access] = stmt
    for pointer, stmts in touches.items():
        for other in touches:
            apart = not (aliases.roots(pointer) & aliases.roots(other)) or (
                pointer not in varying and other not in varying and not aliases.may_alias(pointer, other)
            )
            if not apart and any(_meet(a, b, loop, varying) for a in stmts.values() for b in touches[other].values()):
                return False
    return True


def only_reads_ahead(loop: Stmt, aliases: Aliases, varying: Collection[Value]) -> bool:
    """Whether iterations may run in lockstep, as each reads what later ones overwrite before it writes anything."""
    stmts = [stmt for stmt in loop.body.stmts if not stmt.op.pure]
    if not all(stmt.op in (ops.LOAD, ops.STORE, ops.ACCUMULATE) and stmt.args[0] not in varying for stmt in stmts):
        return False
    for k, later in enumerate(stmts):
        for earlier in (stmt for stmt in stmts[: k + 1] if aliases.may_alias(stmt.args[0], later.args[0])):
            ahead = earlier.op is ops.LOAD and (distance(earlier.access, later.access, loop, varying) or 0) > 0
            if not ahead and (_meet(earlier, later, loop, varying) or _meet(later, earlier, loop, varying)):
                return False
    return True


def _meet(first: Stmt, second: Stmt, loop: Stmt, varying: Collection[Value]) -> bool:
    if not first.op.writes or first.op is second.op is ops.ACCUMULATE:
        return False
    apart = distance(first.access, second.access, loop, varying)
    return apart is None or abs(apart) > 0
