"""Code that was compiled for one call must not be reused for a call that means something else."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytest

from enzpy import CompileError, grad, jit, value_and_grad, vjp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def test_a_cache_that_is_empty_in_a_later_call():
    class Model:
        k = 2.0

        @cached_property
        def square(self):
            return self.k * self.k

    def f(x, model):
        model.k = x
        return model.square * x

    warm = Model()
    assert warm.square == 4.0
    assert (value_and_grad(f)(3.0, warm), value_and_grad(f)(3.0, Model())) == ((12.0, 4.0), (27.0, 27.0))


def test_the_copies_that_vjp_makes_keep_their_layout():
    def f(x):
        x.reshape(-1)[:] *= 2  # a copy, for an array that is not in C order
        return x.sum()

    y, pullback = vjp(f, np.ones((2, 3), order="F"))
    assert (y, pullback(1.0)[0][0, 0], pullback(1.0)[0][0, 0]) == (6.0, 1.0, 1.0)


def test_an_attribute_that_comes_to_share_a_fields_memory():
    @dataclass
    class Model:
        w: np.ndarray

    model, gradient = Model(np.ones(2)), grad(lambda model: model.w @ model.other)
    model.other = np.ones(2)
    assert gradient(model).w.tolist() == [1.0, 1.0]
    model.other = model.w
    with pytest.raises(CompileError, match="is not a field"):
        gradient(model)


def test_classes_and_functions_that_look_alike():
    def classes():
        class Base:
            pass

        class Derived(Base):
            pass

        return Base, Derived

    (base, derived), (other, _), is_instance = classes(), classes(), jit(lambda x, cls: isinstance(x, cls))
    assert [is_instance(x(), cls) for x in (derived, base) for cls in (other, base, other)] == [False, True, False] * 2
    (p, q), identical = [lambda x: x for _ in range(2)], jit(lambda p, q: p is q)
    assert (identical(p, q), identical(p, p)) == (False, True)


def test_a_class_that_is_declared_again():
    def named(kind):
        class Pair(NamedTuple):
            a: kind
            b: float

        return Pair(2, 3.0)

    def records(compare):
        @dataclass
        class Record:
            b: float = field(compare=compare)
            a: float = 1.0

        return Record(2.0), Record(3.0)

    gradient, equal = grad(lambda p: p.a * p.b), jit(lambda x, y: x == y)
    assert (gradient(named(int)).a, gradient(named(float)).a) == (None, 3.0)
    assert (equal(*records(True)), equal(*records(False))) == (False, True)


def test_a_slot_that_is_not_set():
    class Slotted:
        __slots__ = ("a",)

    x, has = Slotted(), jit(lambda x: hasattr(x, "a"))
    assert not has(x)
    x.a = 1.0
    assert has(x)


@pytest.mark.parametrize("order", "CF")
def test_a_pullback_writes_to_a_shadow_that_had_to_be_converted(order):
    x = np.arange(6.0).reshape(2, 3).astype(">f8", order=order)
    _, pullback = vjp(lambda x: np.sum(x * x), x)
    assert [pullback(1.0)[0].tolist() for _ in range(2)] == [(2 * x).tolist()] * 2
