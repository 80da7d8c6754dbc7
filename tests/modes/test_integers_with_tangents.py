"""An int in a structure that is given a float for its shadow or tangent."""

import numpy as np
import pytest

from enzpy import Duplicated, Forward, Reverse, autodiff, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def power(p):
    y = p["offset"]
    for _ in range(p["n"]):
        y = y * p["k"]
    return y


def test_a_count_does_not_take_the_derivatives_of_the_other_ints():
    p, shadow = {"k": 2, "n": 3, "offset": 5}, dict.fromkeys(("k", "n", "offset"), 0.0)
    assert autodiff(Forward, power, Duplicated(p, shadow | {"k": 1.0})) == (60.0,)
    autodiff(Reverse, power, Duplicated(p, shadow))
    assert shadow == {"k": 60.0, "n": 0.0, "offset": 8.0}


def test_jvp_does_not_ignore_the_tangent_of_an_int():
    p = {"k": 2, "n": 3, "offset": 5.0}
    assert jvp(power, (p,), ({"k": 0.0, "n": 3, "offset": 1.0},)) == (40.0, 8.0)
    with pytest.raises(TypeError, match="make it a float"):
        jvp(power, (p,), ({"k": 1.0, "n": 0, "offset": 0.0},))
    with pytest.raises(TypeError, match="make it a float"):
        jvp(lambda p: p[0] * p[1].sum(), ((1.0, np.arange(2)),), ((0.0, np.ones(2)),))
