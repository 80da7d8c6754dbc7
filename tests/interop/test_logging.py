"""Each compilation is logged, with its reason."""

import logging
import re

import numpy as np
import pytest

import enzpy
from enzpy import Active, Forward, Reverse, autodiff

TERMS = 2


@pytest.fixture
def last(caplog):
    enzpy.clear_cache()  # a reason depends on what was compiled before, even under the same name by another test
    caplog.set_level(logging.DEBUG, "enzpy")
    return lambda: caplog.records.pop().getMessage()


def test_a_hit_is_silent_and_a_compilation_is_timed(last, caplog):
    def cube(x):
        return x**3

    enzpy.grad(cube)(1.0)
    assert caplog.records[0].levelno == logging.INFO
    assert re.fullmatch(r"compiled grad\(cube\) in \d+\.\d\d s: its first use", last())
    enzpy.grad(cube)(2.0)
    assert not caplog.records


def test_the_reasons(last, monkeypatch):
    def helper(x):
        return x

    def series(x, options):
        return helper(np.sum(x**TERMS))

    def reason_for(*args):
        enzpy.grad(series)(*args)
        return last().partition(" s: ")[2]

    x = np.ones(4)
    reason_for(x, (1,))
    monkeypatch.setitem(globals(), "TERMS", 3)
    assert reason_for(x, (1,)) == "`TERMS` was 2 and is now 3"
    assert reason_for(x[::2], (1,)) == (
        "`x` was a contiguous 1-d array of float64 and is now a strided 1-d array of float64"
    )
    assert reason_for(x[::2], (1, 2)) == "`options` was a tuple of 1 and is now a tuple of 2"
    assert reason_for(x[::2], (1, 2.0)) == "`options[1]` was an int and is now a float"
    enzpy.rules.inactive(helper)
    assert reason_for(x[::2], (1, 2.0)) == "the rules of helper have changed"

    def helper(x):
        return 2 * x

    assert reason_for(x[::2], (1, 2.0)) == "`helper` has changed"


def test_another_mode_and_new_code(last):
    def twice(x):
        return x + x

    autodiff(Reverse, twice, Active(1.0))
    autodiff(Forward, twice, enzpy.Duplicated(1.0, 1.0))
    assert re.fullmatch(r"compiled twice for Forward in .* s: the mode changed from Reverse to Forward", last())

    def twice(x):
        return 2 * x

    autodiff(Reverse, twice, Active(1.0))
    assert last().endswith("its code is new")
