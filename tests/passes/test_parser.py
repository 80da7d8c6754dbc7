"""The parser reads back exactly what was printed."""

import math

import numpy as np
import pytest

from enzpy import Array, Reverse, checkpointed, code_typed, prange
from enzpy.compiler import pipeline
from enzpy.compiler.ir.exact import show_exactly
from enzpy.compiler.ir.parser import parse
from enzpy.compiler.ir.verifier import MalformedError


def everything(m, counts, steps):
    total = 0.0
    for i in prange(len(m)):
        total += np.sum(np.exp(m[i]) * counts[i])
    for _ in checkpointed(range(steps), snapshots=2):
        while total > 1.0:
            total = math.sin(total) if steps else -math.inf
    return total + (m @ m.T)[0, 0]


@pytest.mark.parametrize("mode", [None, Reverse])
def test_what_enters_and_leaves_the_pipeline_is_read_back(mode, monkeypatch):
    seen, transform = [], pipeline.transform

    def spy(function, *args):
        seen.extend((function, transform(function, *args)))
        return seen[-1]

    monkeypatch.setattr(pipeline, "transform", spy)
    code_typed(everything, (Array[np.float32, 2, "A"], Array[np.uint8, 1], int), mode)
    assert len(seen) == 2
    for text in map(show_exactly, seen):
        assert show_exactly(parse(text)) == text


def test_an_integer_has_the_range_that_follows_from_its_operands():
    (result,) = parse("func f(%n: i64(2..5)):\n  %0 = mul %n, 3\n  return %0").body.results
    assert (result.low, result.high) == (6, 15)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("%0 = frobnicate %x", "frobnicate"),
        ("%0 = neg %y", "%y"),
        ("%0 = add %x, 1", "operands"),
        ("check True", "attributes"),
        ("for %i in range(3) {unverified=True}:\n    yield", "attributes"),
        ("for %i in range(3) {fence=True}:\n    yield", "fence"),
        (" %0 = neg %x", "indented"),
    ],
)
def test_bad_text_is_refused(body, problem):
    with pytest.raises(MalformedError, match=problem):
        parse(f"func f(%x: f64):\n  {body}")
