"""What a function keeps from call to call, and calls into Python that JAX might merge, move or repeat."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from enzpy.rules import external, forward_rule, reverse_rule

jax = pytest.importorskip("jax")

from enzpy.jax import function, jit_call, once  # noqa: E402


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64():
        yield


def counter():
    numbers = itertools.count(1.0)
    return external(lambda: next(numbers), returns=float)


def three_times(step):
    return lambda a: jax.lax.fori_loop(0, 3, lambda _, total: total + step(a), 0.0)


def average(x, state):
    state[:] = 0.5 * (state + x)
    return state @ state


def delay(x, state):
    state[0] = x[0]
    total = state[1] * x[1]
    state[1] = state[0]
    return total


@pytest.mark.parametrize("step", [average, delay])
@pytest.mark.parametrize("stage", [lambda f: f, lambda f: jax.jit(jax.grad(f))], ids=["value", "gradient"])
def test_a_captured_array_that_carries_state_is_refused(step, stage):
    state = np.zeros(2)
    with pytest.raises(Exception, match=r"an earlier call left in `state`.*pass the state as an argument"):
        stage(function(lambda x: step(x, state)))(np.ones(2)).block_until_ready()


def test_a_warm_start_and_a_tally_are_no_state(capsys):
    guess, tally, draw = np.ones(1), np.zeros(1), counter()

    def root(a):
        for _ in range(8):
            guess[0] = 0.5 * (guess[0] + a / guess[0])
        tally[0] += 1
        print("here")
        return guess[0] * draw()

    assert_allclose(jax.value_and_grad(function(root))(np.array(4.0)), [2.0, 0.25])
    assert (capsys.readouterr().out, draw()) == ("here\n", 2.0)


@pytest.mark.parametrize("stage", [lambda f: f, jax.checkpoint])
def test_a_draw_with_no_operands_stays_in_its_loop(stage):
    first, second = counter(), counter()
    for noise in (function(lambda: first()), lambda: jit_call(lambda: second())):
        assert jax.grad(stage(three_times(lambda a, noise=noise: a * noise())))(2.0) == 6.0


def test_two_plain_calls_are_not_merged_nor_one_repeated():
    def noisy(a, draw):
        return a * draw()

    draw = counter()
    assert jax.jit(lambda a: jit_call(noisy, a, draw) + jit_call(noisy, a, draw))(2.0) == 6.0
    assert jax.grad(jax.checkpoint(lambda a: a * a * jit_call(noisy, 1.0, draw)))(2.0) == 12.0


def test_hoisting_that_is_not_recognised_is_refused(monkeypatch):
    monkeypatch.setattr(once, "_HOISTING", ())
    monkeypatch.setattr(once, "_hoisting_is_recognised", once._hoisting_is_recognised.__wrapped__)
    draw = counter()
    layer = function(lambda a: a * draw())
    assert jax.grad(layer)(2.0) == 1.0
    with pytest.raises(NotImplementedError, match="out of this loop"):
        jax.grad(three_times(layer))(2.0)


def test_a_draw_in_a_rule_that_a_higher_derivative_runs_again_is_refused():
    def square(a):
        return a * a

    draw = counter()
    forward_rule(square)(lambda args, y, tangents: 2 * args[0] * tangents[0])
    reverse_rule(square)(lambda args, y, dy: (2 * args[0] * dy * draw(),))
    slope = jax.grad(function(square))
    assert slope(3.0) == 6.0
    with pytest.raises(Exception, match="answers differently each time"):
        jax.grad(lambda a: slope(a) ** 2)(3.0).block_until_ready()
