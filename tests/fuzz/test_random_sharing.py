"""A seeded share of the programs whose argument shares memory, and proof that they would notice it being split."""

import random
from dataclasses import replace

import pytest
from fuzz_checks import Disagreement
from fuzz_sharing import SHARING_CHECKS, check_sharing, random_sharing

from enzpy.compiler.frontend import trace


@pytest.mark.slow(keep=4)
@pytest.mark.parametrize("name", SHARING_CHECKS)
def test_every_transform_keeps_what_an_argument_shares(name):
    program = random_sharing(random.Random(name), statements=4)
    assert check_sharing(replace(program, checks=(name,), sizes=program.sizes[:2]))[name] == 2


def test_memory_that_is_split_is_noticed(monkeypatch):
    monkeypatch.setattr(trace, "review", lambda *_: None)
    with pytest.raises(Disagreement):
        for seed in range(10):
            check_sharing(replace(random_sharing(random.Random(seed)), checks=("gradient",)))
