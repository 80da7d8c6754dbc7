"""The truth of `check_gradients` is the plain function, on arguments that are laid out and overlap as given."""

from dataclasses import dataclass

import numpy as np
import pytest

from enzpy import Const, stop_gradient
from enzpy.testing import check_gradients

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


class Rod:
    def __init__(self, u):
        self.u = u
        self.inner = self.u[1:-1]


@dataclass
class DeclaredRod:
    u: np.ndarray

    def __post_init__(self):
        self.inner = self.u[1:-1]


def right(a, rod):
    rod.inner *= a * rod.u[0]
    return np.sum(rod.u**2)


def wrong(a, rod):
    """Its derivative is right only if `inner` is taken for an array of its own."""
    before = rod.u[1]
    rod.inner *= a
    return a + stop_gradient(rod.u[1] - before)


@pytest.mark.parametrize(
    "make",
    [Rod, DeclaredRod, lambda u: Const(Rod(u)), lambda u: Rod(u.astype(np.float32)), lambda u: Rod(u[::-1])],
)
def test_an_object_with_a_view_of_its_own_array(make):
    u = np.array([1.0, 2.0, 0.5, 1.5])
    check_gradients(right, 2.0, make(u))
    with pytest.raises(AssertionError, match="with respect to a is 1, but"):
        check_gradients(wrong, 2.0, make(u))
    assert u.tolist() == [1.0, 2.0, 0.5, 1.5]


def test_second_order():
    check_gradients(right, 2.0, Rod(np.array([1.0, 2.0, 0.5])), order=2)


def test_an_element_is_named_in_the_largest_array_that_holds_it():
    with pytest.raises(AssertionError, match=r"with respect to rod\.u\[2\] is 0"):
        check_gradients(lambda rod: stop_gradient(rod.inner[1]) + rod.u[0], Rod(np.ones(4)))


def test_an_array_with_gaps_keeps_them():
    def f(m):
        flat = m.reshape(-1)  # a copy, so that the write is lost
        flat[0] = 0.0
        return m[1, 1] + stop_gradient(m[0, 0])

    check_gradients(f, np.ones((2, 2)))
    with pytest.raises(AssertionError, match=r"m\[0, 0\] is 0"):
        check_gradients(f, np.ones((2, 3))[:, :2])
