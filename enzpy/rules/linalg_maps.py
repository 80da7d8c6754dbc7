"""Linear maps of matrices that can be run forwards or transposed, so that one rule serves both modes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Product
from enzpy.compiler.ir.builder import Builder
from enzpy.compiler.ir.matrices import Element, Matrix, System, matmul
from enzpy.compiler.ir.nodes import ONE, ZERO, Value, const
from enzpy.compiler.ir.types import F64

Shape = tuple[Value, Value]
Scale = Callable[[Value, Value, Value], Value]  # linear in an element, and given its row and column
Screen = Callable[[Matrix], Element]  # given a whole derivative, a test of each row and column
Feed = Callable[
    [Matrix, bool], None
]  # connects one term of a sum to the matrix that it is added to, or subtracted from


class Step(NamedTuple):
    """Adds a function of one matrix to another."""

    forwards: Callable[[], object]
    transposed: Callable[[], object]


class LinearMap:
    """Collects the steps from the derivatives of some inputs to those of some outputs."""

    def __init__(self, b: Builder, guarded: bool, strong_zero: bool) -> None:
        self.b, self.steps = b, list[Step]()
        self.guarded = guarded  # whether a derivative's zeros must win over infinity and NaN
        self.strong_zero = strong_zero  # whether the user has said so of every zero

    def input(self, matrix: Matrix) -> Change:
        return self.held(matrix.shape, lambda: matrix)

    def zero(self) -> Change:
        return Change(self, (ZERO, ZERO), ())

    def held(self, shape: Shape, matrix: Callable[[], Matrix]) -> Change:
        return Change(self, shape, (lambda target, negated: self.link(target, matrix(), negated),), matrix)

    def run(self, transposed: bool) -> None:
        for step in reversed(self.steps) if transposed else self.steps:
            (step.transposed if transposed else step.forwards)()

    def link(self, target: Matrix, source: Matrix, negated: bool, scale: Scale | None = None) -> None:
        self.steps.append(
            Step(lambda: self.add(target, source, negated, scale), lambda: self.add(source, target, negated, scale))
        )

    def add(self, target: Matrix, source: Matrix, negated: bool, scale: Scale | None = None) -> None:
        b = self.b

        def element(i: Value, j: Value) -> None:
            term = b.load(source.at(i, j))
            term = scale(term, i, j) if scale else term
            b.accumulate(target.at(i, j), b.emit(ops.NEG, term) if negated else term)

        target.each(b, element)

    def weigh(self, derivative: Value, weight: Value) -> Value:
        return self.b.emit(ops.STRONG_MUL if self.guarded else ops.MUL, derivative, weight)


@dataclass(frozen=True)
class Change:
    """A matrix that is linear in the inputs' derivatives. It makes no step until an output needs it."""

    map: LinearMap
    shape: Shape
    terms: tuple[Feed, ...]
    memory: Callable[[], Matrix] | None = None

    def __bool__(self) -> bool:
        return bool(self.terms)

    def add_to(self, target: Matrix, negated: bool = False) -> None:
        for feed in self.terms:
            feed(target, negated)

    def shared(self) -> Change:
        """The same, but worked out only once however often it is used."""
        if self.memory or not self:
            return self

        @cache
        def memory() -> Matrix:
            made = Matrix.new(self.map.b, F64, *self.shape)
            self.add_to(made)
            return made

        return self.map.held(self.shape, memory)

    def _then(self, shape: Shape, connect: Callable[[Matrix, Matrix, bool], None]) -> Change:
        """`connect` is given the target, the memory of this change, and whether to subtract."""
        source = self.shared().memory
        if source is None:
            return self
        return Change(self.map, shape, (lambda target, negated: connect(target, source(), negated),))

    def _view(self, shape: Shape, part: Callable[[Matrix], Matrix]) -> Change:
        source = self.shared().memory
        return self if source is None else self.map.held(shape, lambda: part(source()))

    def __add__(self, other: Change) -> Change:
        return Change(self.map, self.shape, self.terms + other.terms) if self and other else self or other

    def __sub__(self, other: Change) -> Change:
        return self + -other

    def __neg__(self) -> Change:
        terms = (lambda target, negated: self.add_to(target, not negated),)
        return Change(self.map, self.shape, terms) if self else self

    @property
    def T(self) -> Change:
        if self.memory or not self:
            return self._view(self.shape[::-1], lambda matrix: matrix.T)
        return Change(self.map, self.shape[::-1], (lambda target, negated: self.add_to(target.T, negated),))

    def first_columns(self, count: Value) -> Change:
        return self._view((self.shape[0], count), lambda matrix: matrix.first_columns(count))

    def diagonal(self) -> Change:
        return self._view((self.map.b.min(*self.shape), ONE), lambda matrix: matrix.diagonal(self.map.b))

    def scaled(self, scale: Scale) -> Change:
        return self._then(self.shape, partial(self.map.link, scale=scale))

    def masked(self, keeps: Element) -> Change:
        return self.scaled(lambda x, i, j: self.map.b.select(keeps(i, j), x, 0.0))

    def spoiled(self, forwards: Screen | None = None, transposed: Screen | None = None) -> Change:
        """The same, but NaN off the diagonal wherever the test for that direction holds."""
        b, linear = self.map.b, self.map

        def add(target: Matrix, source: Matrix, negated: bool, screen: Screen | None) -> None:
            def spoil(fails: Element, x: Value, i: Value, j: Value) -> Value:
                return b.mul(x, b.select(b.and_(b.ne(i, j), fails(i, j)), const(F64, math.nan), 1.0))

            linear.add(target, source, negated, partial(spoil, screen(source)) if screen else None)

        def connect(target: Matrix, source: Matrix, negated: bool) -> None:
            linear.steps.append(
                Step(lambda: add(target, source, negated, forwards), lambda: add(source, target, negated, transposed))
            )

        return self._then(self.shape, connect)

    def times(self, factor: Matrix, absorbing: bool = False, guarded: bool = False) -> Change:
        """Zeros win over infinity and NaN: the factor's if `absorbing`, and its own if it or the map is `guarded`."""
        b = self.map.b

        def connect(target: Matrix, source: Matrix, negated: bool) -> None:
            product = Product(negated, (guarded or self.map.guarded, absorbing))
            self.map.steps.append(
                Step(
                    lambda: matmul(b, target, source, factor, product),
                    lambda: matmul(b, source, target, factor.T, product),
                )
            )

        return self._then((self.shape[0], factor.columns), connect)

    __matmul__ = times

    def __rmatmul__(self, factor: Matrix) -> Change:
        return (self.T @ factor.T).T

    def solved_by(self, system: System) -> Change:
        b, linear = self.map.b, self.map

        def connect(target: Matrix, source: Matrix, negated: bool) -> None:
            linear.steps.append(
                Step(
                    lambda: linear.add(target, system.solve(b, source, linear.guarded), negated),
                    lambda: linear.add(source, system.T.solve(b, target, linear.guarded), negated),
                )
            )

        return self._then(self.shape, connect)

    def dot(self, weight: Element) -> Change:
        """The sum of its elements times their weights, as a matrix of one element."""
        b = self.map.b

        def connect(target: Matrix, source: Matrix, negated: bool) -> None:
            def term(derivative: Value, i: Value, j: Value) -> Value:
                return b.mul(self.map.weigh(derivative, weight(i, j)), -1.0 if negated else 1.0)

            def gather() -> None:
                total = source.total(b, lambda i, j: term(b.load(source.at(i, j)), i, j))
                b.accumulate(target.at(ZERO, ZERO), total)

            def spread() -> None:
                seed = b.load(target.at(ZERO, ZERO))
                source.each(b, lambda i, j: b.accumulate(source.at(i, j), term(seed, i, j)))

            self.map.steps.append(Step(gather, spread))

        return self._then((ONE, ONE), connect)
