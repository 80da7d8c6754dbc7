"""A program that would take minutes to compile is refused before LLVM sees it. The limits are lowered here."""

import math

import numpy as np
import pytest

from enzpy import BatchDuplicated, CompileError, Forward, autodiff, grad, jit
from enzpy.compiler import llvm, pipeline
from enzpy.compiler.frontend.flow import tables
from enzpy.compiler.frontend.python import frames
from enzpy.compiler.ir import size


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    jit(lambda x: x)(1.0)  # loads the support library
    monkeypatch.setattr(size, "MOST_OPERATIONS", 2000)
    monkeypatch.setattr(size, "MOST_VALUES", 6000)
    monkeypatch.setattr(tables, "LONG", math.inf)  # so that the lists here are unrolled, as mixed ones would be


def never(*args, **kwargs):
    raise AssertionError("the refusal came too late")


class Particle:
    def __init__(self, x):
        self.x = x


def energy(particles):
    total = particles[0].x ** 2
    for p in particles:
        for q in particles:
            total += math.exp(-((p.x - q.x) ** 2))
    return total


def network(layers, x):
    for weights, bias in layers:
        x = np.tanh(weights @ x + bias)
    return x @ x


def test_the_limit_and_the_heaviest_line_are_named(monkeypatch):
    assert len(grad(energy)([Particle(0.1 * k) for k in range(3)])) == 3
    monkeypatch.setattr(llvm, "emit_object", never)
    with pytest.raises(CompileError, match=r"(?s)more than 2000 operations.*total \+= math.exp.*help: .*arrays"):
        grad(energy)([Particle(0.1 * k) for k in range(9)])


def test_many_layers_are_refused_before_they_are_differentiated(monkeypatch):
    monkeypatch.setattr(pipeline, "expand", never)
    with pytest.raises(CompileError, match=r"(?s)too large.*np.tanh"):
        grad(network)([(np.eye(9), np.ones(9)) for _ in range(40)], np.ones(9))


def test_tracing_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(pipeline, "transform", never)
    with pytest.raises(CompileError, match=r"(?s)more than 2000 operations.*math.exp"):
        jit(energy)([Particle(0.1 * k) for k in range(500)])


def test_derivatives_of_high_order_or_great_width(monkeypatch):
    def f(x):
        return math.exp(math.sin(x)) / (1 + x * x) * math.cos(x * x) * math.sin(x / (2 + x)) ** 3

    monkeypatch.setattr(llvm, "emit_object", never)
    with pytest.raises(CompileError, match="too large"):
        autodiff(Forward, f, BatchDuplicated(0.5, tuple(map(float, range(256)))))
    for _ in range(30):
        f = grad(f)
    with pytest.raises(CompileError, match="too large"):
        f(0.5)


def test_nested_loops_that_are_traced_again_and_again(monkeypatch):
    def total(x, terms):
        s = 0
        for _ in range(len(x)):
            s += terms[0](x, terms[1:]) if terms else x[0]
        return s

    monkeypatch.setattr(frames, "MOST_NODES", 3000)
    with pytest.raises(CompileError, match=r"(?s)too large.*`0.0`"):
        jit(total)(np.ones(1), (total,) * 20)


def test_what_a_derivative_will_add_is_counted_before_any_pass(monkeypatch):
    monkeypatch.setattr(pipeline, "transform", never)
    with pytest.raises(CompileError, match=r"(?s)too large.*np.tanh"):
        grad(network)([(np.eye(9), np.ones(9)) for _ in range(22)], np.ones(9))


def test_a_high_order_is_no_reason_to_refuse_what_does_not_grow():
    f = math.sin
    for _ in range(20):
        f = grad(f)
    assert math.isclose(f(0.5), math.sin(0.5))
