"""A seeded share of the float32 programs with long sums, and proof that they would notice a float32 total."""

import random

import pytest
from fuzz_checks import Disagreement
from fuzz_programs import Program
from fuzz_sums import check_sums, random_sums

from enzpy.compiler import pipeline


@pytest.mark.slow(keep=4)
@pytest.mark.parametrize("seed", range(16))
def test_a_long_sum_is_accurate(seed):
    assert check_sums(random_sums(random.Random(seed), statements=5))["gradient"]


def test_a_float32_total_is_noticed(monkeypatch):
    source = "def f(a, v, w, m, x, picks):\n    return np.sum(w[picks] * x[:, 0])\n"
    monkeypatch.setattr(pipeline, "widen_arrays", lambda function, _: function)
    with pytest.raises(Disagreement, match="sum"):
        check_sums(Program(source, ("w",), sizes=((200_000, 1, 1),), checks=("gradient",)))
