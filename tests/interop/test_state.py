"""What a function keeps from call to call, and calls into Python that JAX might merge, move or repeat."""

import itertools

import pytest

from enzpy.rules import external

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
