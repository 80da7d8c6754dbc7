"""Integers as linear combinations of other integers."""

from __future__ import annotations

from collections.abc import Mapping

from enzpy.compiler.ir.nodes import Const, Value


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
        return NOTHING.plus(self, factor)

    def __neg__(self) -> Linear:
        return self * -1

    def without(self, atom: Value) -> Linear:
        return Linear({other: c for other, c in self.terms.items() if other is not atom}, self.constant)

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
        return max(self.terms, key=lambda atom: atom.serial)

    @property
    def low(self) -> int:
        return self.constant + sum(c * (atom.low if c > 0 else atom.high) for atom, c in self.terms.items())

    @property
    def high(self) -> int:
        return self.constant + sum(c * (atom.high if c > 0 else atom.low) for atom, c in self.terms.items())

    def __repr__(self) -> str:
        return " + ".join([*(f"{c}*{atom}" for atom, c in self.terms.items()), str(self.constant)])


NOTHING = Linear({})


def linear(value: Value) -> Linear:
    if value.form is None:
        value.form = Linear({}, value.value) if isinstance(value, Const) else Linear({value: 1})
    return value.form
