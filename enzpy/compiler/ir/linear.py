"""Integers as linear combinations of other integers."""

from __future__ import annotations

from collections.abc import Mapping
from operator import attrgetter

from enzpy.compiler.ir.nodes import Const, Value

_SERIAL = attrgetter("serial")


class Linear:
    """`constant + sum(coefficient * atom)`, over the true integers."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: Mapping[Value, int], constant: int = 0) -> None:
        self.terms, self.constant = terms, constant

    def plus(self, other: Linear, times: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + times * coefficient:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(terms, self.constant + times * other.constant)

    def __add__(self, other: Linear | int) -> Linear:
        return Linear(self.terms, self.constant + other) if isinstance(other, int) else self.plus(other)

    def __sub__(self, other: Linear | int) -> Linear:
        return Linear(self.terms, self.constant - other) if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, factor: int) -> Linear:
        return self if factor == 1 else NOTHING.plus(self, factor)

    def __neg__(self) -> Linear:
        return self * -1

    def without(self, atom: Value) -> Linear:
        terms = dict(self.terms)
        terms.pop(atom, None)
        return Linear(terms, self.constant)

    def coefficient(self, atom: Value) -> int:
        return self.terms.get(atom, 0)

    @property
    def number(self) -> int | None:
        return None if self.terms else self.constant

    @property
    def key(self) -> tuple[object, ...]:
        return (frozenset(self.terms.items()), self.constant)

    @property
    def newest(self) -> Value:
        return max(self.terms, key=_SERIAL)

    @property
    def low(self) -> int:
        total = self.constant
        for atom, c in self.terms.items():  # these two are hot, and a generator takes twice as long
            total += c * (atom.low if c > 0 else atom.high)
        return total

    @property
    def high(self) -> int:
        total = self.constant
        for atom, c in self.terms.items():
            total += c * (atom.high if c > 0 else atom.low)
        return total

    def __repr__(self) -> str:
        return " + ".join([*(f"{c}*{atom}" for atom, c in self.terms.items()), str(self.constant)])


NOTHING = Linear({})


def linear(value: Value) -> Linear:
    form = value.form
    if not isinstance(form, Linear):
        form = value.form = Linear({}, value.value) if isinstance(value, Const) else Linear({value: 1})
    return form
