"""A seeded share of the formulas at singular points, and proof that they would notice a made-up zero."""

import random

import pytest
from fuzz_checks import Disagreement
from fuzz_programs import Program
from fuzz_singular import check_singular, random_singular

from enzpy.compiler.autodiff import expand


@pytest.mark.slow(keep=4)
@pytest.mark.parametrize("seed", range(12))
def test_a_derivative_that_exists_is_right_or_nan(seed):
    assert check_singular(random_singular(random.Random(seed), statements=6))["grad"]


def test_a_made_up_zero_is_noticed(monkeypatch):
    source = "def f(x, t):\n    return np.maximum(np.cos(np.sqrt(x[0])), 0.0)\n"
    program = Program(source, ("x",), checks=("grad",))
    assert check_singular(program)["grad is NaN"]
    monkeypatch.setattr(expand, "_PREPARATIONS", ())
    with pytest.raises(Disagreement, match="zero"):
        check_singular(program)
