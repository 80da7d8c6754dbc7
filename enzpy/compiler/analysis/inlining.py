"""Whether code can be a shared function, and whether the passes would do much better for seeing it in its place."""

from __future__ import annotations

from collections.abc import Sequence

from enzpy.compiler.analysis.flow import Flows, edges_of, pointer_copies, reachable
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Callback, Failure
from enzpy.compiler.ir.calls import Functions, is_shared
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.matrices import MATRIX_OPS
from enzpy.compiler.ir.nodes import Block, Function, Stmt, Value
from enzpy.compiler.ir.types import F32, INT

_SHAREABLE = frozenset(
    (ops.ALLOC, ops.LOAD, ops.STORE, ops.ACCUMULATE, ops.SNAPSHOT, ops.CHECK, ops.IF, ops.FUNCTION, ops.CALL)
).union(ops.LOOPS, MATRIX_OPS)


def is_worth_sharing(body: Block) -> bool:
    """Elementwise code is not, as it would fuse with its neighbours."""
    stmts = [stmt for stmt in body.walk() if not stmt.op.pure]
    if not all(stmt.op in _SHAREABLE or _raises(stmt) for stmt in stmts) or any(map(_needs_whole_arrays, stmts)):
        return False
    return ops.FOR not in body.ops or not all(map(_is_elementwise, stmts))


def must_inline_all(function: Function) -> bool:
    """Offloading, and the widening of float32 sums, have to see the whole program."""
    results = (x for stmt in function.body.walk() for x in stmt.results)
    return function.on_device or any((x.type.element or x.type) is F32 for x in results)


def feeding_long_loops(function: Function) -> set[Stmt]:
    """The calls of shared functions whose arrays reach a loop that must know where they end."""
    stmts, functions = list(function.body.walk()), Functions(function.body)
    given = [x for stmt in stmts if _needs_whole_arrays(stmt) for x in stmt.free]
    copies = pointer_copies(stmt for stmt in stmts if stmt.op is not ops.CALL) if given else ()
    sources = reachable(given, edges_of((target, source) for source, target in copies))
    calls = (stmt for stmt in stmts if stmt.op is ops.CALL and is_shared(functions[stmt.args[0]]))
    return {call for call in calls if any(x.type.is_pointer and x in sources for x in call.results)}


def _raises(stmt: Stmt) -> bool:
    return stmt.op is ops.CALLBACK and stmt.attr(Callback).request[0] == "raise"


def _is_elementwise(stmt: Stmt) -> bool:
    if stmt.op is ops.LOAD:
        shifts = (ops.MOD, ops.UNSIGNED_MOD, ops.SELECT, ops.WRAP_INDEX)
        return not any(i.serial and (linear(i).constant or i.made_by(*shifts)) for i in stmt.access.subscripts)
    if stmt.op in ops.LOOPS:
        return stmt.loop.array is not None and not stmt.results
    return stmt.op not in (ops.CALL, *MATRIX_OPS)


def _needs_whole_arrays(loop: Stmt) -> bool:
    """Threads, checkpoints and time steps all copy arrays, and so must know their extents."""
    if loop.op not in ops.LOOPS or loop.loop.array:
        return False
    if not loop.is_plain:
        return True
    inner = [stmt for nest in loop.body.walk() if nest.op in ops.LOOPS for stmt in nest.body.stmts]
    if inner and any(x.type.is_pointer for x in loop.results):
        return True
    sources = edges_of((x, y) for stmt in loop.body.walk() for x in stmt.results for y in stmt.args)
    stores = (stmt for stmt in inner if stmt.op is ops.STORE and stmt.args[0] in loop.free)
    return any(reachable(store.access.subscripts, sources).isdisjoint(loop.body.params) for store in stores)


def needs_values(body: Block, literals: Sequence[Value], callees: Sequence[Stmt]) -> bool:
    """Of the parameters that stand for known numbers. A known exponent folds, and known integers cannot overflow."""
    stmts = list(body.with_stmts([*callees, *body.stmts]).walk())
    flows = Flows()
    pairs = (((x, stmt.result) for x in stmt.args) if stmt.op.pure else flows.of(stmt) for stmt in stmts)
    edges = edges_of(pair for each in pairs for pair in each)
    following, counted = reachable(literals, edges), reachable((x for x in literals if x.type is INT), edges)
    return any(
        (stmt.op is ops.POW and stmt.args[1] in following)
        or (stmt.op is ops.CHECK and stmt.attr(Failure).exception == "OverflowError" and stmt.args[0] in counted)
        for stmt in stmts
    )


def makes_anew(body: Block, arrays: Sequence[Value]) -> bool:
    """The alias analysis merges all calls, and would take one call's old array for that of another."""
    others = [stmt.result for stmt in body.walk() if stmt.op in (ops.LOAD, ops.SNAPSHOT)]
    old = reachable([*body.params, *body.free, *others], edges_of(pointer_copies(body.walk())))
    return old.isdisjoint(arrays) and set(body.defined()).issuperset(arrays)
