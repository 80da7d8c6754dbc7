"""Attributes that are worked out from an object's fields must not hide the derivatives of those fields."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from enzpy import CompileError, Duplicated, Forward, Reverse, autodiff, grad, jit, jvp, make_zero, stop_gradient, vjp
from enzpy.testing import check_gradients

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


class Spring:
    def __init__(self, a):
        self.a = a

    @cached_property
    def stiffness(self):
        return self.a**2


@dataclass
class Declared(Spring):
    a: float


def in_place(f, p):
    shadow = make_zero(p)
    autodiff(Reverse, f, Duplicated(p, shadow))
    return shadow


ROUTES = [lambda f, p: grad(f)(p), lambda f, p: vjp(f, p)[1](1.0)[0], in_place]


@pytest.mark.parametrize("cls", [Spring, Declared])
@pytest.mark.parametrize("gradient", ROUTES)
def test_a_cached_property_is_computed_again(cls, gradient):
    p, f = cls(3.0), lambda p: p.stiffness * p.stiffness
    before = [gradient(f, p).a for _ in range(3)]
    assert p.stiffness == 9.0
    assert [*before, gradient(f, p).a] == [108.0] * 4
    assert jvp(f, (p,), (cls(1.0),))[1] == autodiff(Forward, f, Duplicated(p, cls(1.0)))[0] == 108.0
    check_gradients(f, p)


def test_a_cache_that_was_filled_in_compiled_code_is_computed_again():
    def f(a):
        p = Declared(a)
        return p.stiffness, grad(lambda p: p.stiffness)(p).a, in_place(lambda p: p.stiffness, p).a

    assert jit(f)(3.0) == (9.0, 6.0, 6.0)


@dataclass
class Network:
    first: Declared
    w: np.ndarray

    def __post_init__(self):
        self.layers, self.energy, self.tail, self.grid = [self.first], self.squared, self.w[1:], np.arange(2.0)

    def squared(self):
        return self.first.a**2


@pytest.mark.parametrize("f", [lambda p: p.layers[0].a, lambda p: p.energy(), lambda p: p.tail[0]])
@pytest.mark.parametrize("gradient", ROUTES[1:])
def test_an_attribute_that_shares_floats_with_the_fields_is_refused(f, gradient):
    p = Network(Declared(3.0), np.ones(2))
    with pytest.raises((CompileError, TypeError), match="is not a field"):
        gradient(f, p)
    assert jit(f)(p) == grad(lambda a, p: a * f(p))(1.0, p) == f(p)


@pytest.mark.parametrize("gradient", [ROUTES[0], in_place])
def test_another_attribute_is_a_constant(gradient):
    assert gradient(lambda p: p.grid @ p.w, Network(Declared(3.0), np.ones(2))).w.tolist() == [0.0, 1.0]


def test_stop_gradient_reaches_an_attribute_that_is_no_field():
    def f(a, p):
        p.extra = a * a
        return a * stop_gradient(p).extra

    assert grad(f)(3.0, Declared(1.0)) == 9.0
