"""Proves from the bounds of loops that a write misses what an earlier read saw, as in a triangular nest."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.facts import Facts, Stretch
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import Access, Stmt, Value


def misses(
    read: Access,
    read_loops: Sequence[Stmt],
    write: Access,
    write_loops: Sequence[Stmt],
    later: Stmt | None,
    renewed: Collection[Value],
) -> bool:
    """The write is in a later iteration of the loop `later`, which gives the values `renewed` anew; or in the same."""
    facts = Facts()
    twins: dict[Value, Value] = {}

    def then(value: Value) -> Linear:
        form = Linear({}, linear(value).constant)
        for atom, coefficient in linear(value).terms.items():
            form = form.plus(linear(twins.setdefault(atom, atom.like()) if atom in renewed else atom), coefficient)
        return form

    for loops, form_of in ((read_loops, linear), (write_loops, then)):
        for loop in (loop for loop in loops if loop.op in ops.LOOPS):
            facts.assume_nonnegative(form_of(loop.args[0]) - form_of(loop.body.params[0]) - 1, Stretch())
    if later is not None:
        facts.assume_nonnegative(then(later.body.params[0]) - linear(later.body.params[0]) - 1, Stretch())
    gaps = (then(written) - linear(seen) for seen, written in zip(read.subscripts, write.subscripts, strict=True))
    return any(facts.nonnegative(gap - 1) or facts.nonnegative(-gap - 1) for gap in gaps)
