"""Integers as polynomials in other integers, so that `i * n + j` can be taken apart."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.linear import linear
from enzpy.compiler.ir.nodes import Value

Monomial = tuple[Value, ...]  # its factors, oldest first
_MOST_TERMS = 64  # a larger product stays an atom


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms: Mapping[Monomial, int] = {monomial: c for monomial, c in total.items() if c}

    @staticmethod
    def of(x: Polynomial | Value | int) -> Polynomial:
        """A value is taken as an atom: see `expanded`."""
        return x if isinstance(x, Polynomial) else Polynomial([((), x) if isinstance(x, int) else ((x,), 1)])

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial([*self.terms.items(), *Polynomial.of(other).terms.items()])

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + Polynomial.of(other) * -1

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        return Polynomial(
            (tuple(sorted(left + right, key=lambda atom: atom.serial)), c * d)
            for left, c in self.terms.items()
            for right, d in Polynomial.of(other).terms.items()
        )

    @property
    def number(self) -> int | None:
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def atoms(self) -> list[Value]:
        """Oldest first."""
        return sorted({atom for monomial in self.terms for atom in monomial}, key=lambda atom: atom.serial)

    def where(self, wanted: Callable[[Monomial], bool]) -> Polynomial:
        return Polynomial(term for term in self.terms.items() if wanted(term[0]))

    def split(self, atom: Value) -> tuple[Polynomial, Polynomial]:
        """The quotient and the remainder of dividing it by the atom."""
        quotient = Polynomial((_without(monomial, [atom]), c) for monomial, c in self.terms.items() if atom in monomial)
        return quotient, self.where(lambda monomial: atom not in monomial)

    def remainder(self, divisor: Polynomial) -> Polynomial:
        """What is left once whole multiples of the divisor are taken away, by long division."""
        leader, rest, left = max(divisor.terms, key=_rank), self, Polynomial()
        while rest.terms:
            monomial = max(rest.terms, key=_rank)
            factors, (times, over) = _without(monomial, leader), divmod(rest.terms[monomial], divisor.terms[leader])
            if over or len(factors) + len(leader) > len(monomial):
                term = Polynomial([(monomial, rest.terms[monomial])])
                rest, left = rest - term, left + term
            else:
                rest -= divisor * Polynomial([(factors, times)])
        return left

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, (c, *monomial))) for monomial, c in self.terms.items()) or "0"


def _rank(monomial: Monomial) -> tuple[int, list[int]]:
    return len(monomial), [atom.serial for atom in reversed(monomial)]


def _without(monomial: Monomial, factors: Iterable[Value]) -> Monomial:
    rest = list(monomial)
    for factor in factors:
        if factor in rest:
            rest.remove(factor)
    return tuple(rest)


def expanded(value: Value) -> Polynomial:
    """With its sums and products multiplied out. An index that overflows is taken not to come back in bounds."""
    form = linear(value)
    return sum((_expanded_atom(atom) * c for atom, c in form.terms.items()), Polynomial.of(form.constant))


def _expanded_atom(atom: Value) -> Polynomial:
    if stmt := atom.made_by(ops.MUL, *ops.WRAPPING.values()):
        x, y = map(expanded, stmt.args)
        if stmt.op in (ops.WRAPPING_ADD, ops.WRAPPING_SUB):
            return x + y if stmt.op is ops.WRAPPING_ADD else x - y
        if len(x.terms) * len(y.terms) <= _MOST_TERMS:
            return x * y
    return Polynomial.of(atom)
