"""Fourier-Motzkin elimination: whether a system of linear inequalities has no solution in the integers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import Linear, linear
from enzpy.compiler.ir.nodes import Value

QUOTIENTS, REMAINDERS = (ops.FLOOR_DIV, ops.UNSIGNED_DIV), (ops.MOD, ops.UNSIGNED_MOD)
_MOST_INEQUALITIES = 300  # an elimination that needs more is given up
_SMALL = 2**31  # bounds beyond this only say that an integer fits


def bounds_in(forms: Iterable[Linear]) -> list[Linear]:
    """What is nonnegative by the way that their atoms are made."""
    pending, seen, known = [atom for form in forms for atom in form.terms], set(), list[Linear]()
    while pending:
        if (atom := pending.pop()) not in seen:
            seen.add(atom)
            bounds = list(_bounds(atom))
            known += bounds
            pending += (x for form in bounds for x in form.terms)
    return known


def _bounds(atom: Value) -> Iterator[Linear]:
    x = linear(atom)
    if abs(atom.low) < _SMALL:
        yield x - atom.low
    if abs(atom.high) < _SMALL:
        yield -x + atom.high
    if stmt := atom.made_by(ops.MIN, ops.MAX):
        yield from ((x - linear(arg)) * (1 if stmt.op is ops.MAX else -1) for arg in stmt.args)
    elif (stmt := atom.made_by(*QUOTIENTS)) and (divisor := linear(stmt.args[1]).number or 0) > 0:
        if stmt.op is ops.FLOOR_DIV or stmt.args[0].low >= 0:
            rest = linear(stmt.args[0]) - x * divisor
            yield from (rest, -rest + (divisor - 1))
    elif (stmt := atom.made_by(*REMAINDERS)) and stmt.args[1].low > 0:
        yield from (x, linear(stmt.args[1]) - x - 1)


def unsatisfiable(forms: Sequence[Linear]) -> bool:
    """Whether no integers make all the forms nonnegative."""
    while len(forms) <= _MOST_INEQUALITIES:
        tightest: dict[frozenset[tuple[Value, int]], Linear] = {}
        for form in forms:
            if not form.terms and form.constant < 0:
                return True
            if factor := math.gcd(*form.terms.values()):
                form = Linear({x: c // factor for x, c in form.terms.items()}, form.constant // factor)
                key = frozenset(form.terms.items())
                tightest[key] = min(form, tightest.get(key, form), key=lambda rival: rival.constant)
        sides: dict[Value, tuple[list[Linear], list[Linear]]] = {}
        for form in tightest.values():
            for x, c in form.terms.items():
                sides.setdefault(x, ([], []))[c < 0].append(form)
        if not sides:
            return False
        atom = min(sides, key=lambda x: len(sides[x][0]) * len(sides[x][1]))
        lower, upper = sides[atom]
        forms = [form for form in tightest.values() if atom not in form.terms]
        forms += [(a * -b.terms[atom]).plus(b, a.terms[atom]) for a in lower for b in upper]
    return False
