"""A seeded share of the programs with rules and externals, and proof that they would notice a fault of each kind."""

import random

import pytest
from fuzz_checks import Disagreement
from fuzz_effects import check_effects, random_effects
from fuzz_programs import Program

from enzpy.compiler.frontend.derivatives import custom
from enzpy.runtime import requests


@pytest.mark.slow(keep=4)
@pytest.mark.parametrize("seed", range(12))
def test_each_mode_is_the_derivative_of_one_plain_call(seed):
    assert check_effects(random_effects(random.Random(seed), statements=4)).total() == 2


@pytest.mark.parametrize(
    ("module", "name", "broken", "kind"),
    [
        (requests, "cursors_of", lambda *_: (None, []), "calls"),
        (custom, "can_transpose", lambda *_: False, "derivative"),
    ],
)
def test_a_repeated_call_and_an_ignored_rule_are_noticed(monkeypatch, module, name, broken, kind):
    source = "RULES = 'reverse'\ndef f(x, n):\n    return x[0] * bend(x[1]) * draw()\n"
    program = Program(source, ("x",), checks=("hessian", "tangent_of_adjoint"))
    assert check_effects(program)["hessian"]
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(Disagreement, match=kind):
        check_effects(program)
