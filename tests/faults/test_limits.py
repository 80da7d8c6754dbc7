"""Each stated limit holds up to its value, and beyond it the refusal is prompt and names it."""

import numpy as np
import pytest
from reference import assert_close
from test_hostile_names import define

import enzpy
from enzpy import BatchDuplicated, CompileError, Forward, Val, autodiff, grad, jit
from enzpy.compiler.frontend.python import frames


def chain(depth, calls=1):
    """Each helper calls the next, once or more."""
    helpers = [f"def h{k}(a):\n    return {' * '.join([f'h{k + 1}(a + 1.0)'] * calls)}\n" for k in range(depth)]
    return define("".join(helpers) + f"def h{depth}(a):\n    return a * a\ndef f(a):\n    return h0(a)\n")


def test_the_depth_of_calls():
    assert grad(chain(190))(1.0) == 382.0
    with pytest.raises(CompileError, match="200"):
        grad(chain(300))(1.0)


def test_calls_that_double_at_every_level(monkeypatch):
    monkeypatch.setattr(frames, "MOST_NODES", 20_000)  # the next test but one meets the real limit
    with pytest.raises(CompileError, match="too large"):
        jit(chain(40, calls=2))(1.0)


def test_unrolling():
    def add_up(a, items):
        s = 0.0
        for item in items:
            s += a * item[0]
        return s

    assert grad(add_up)(1.0, Val(tuple((k, "name") for k in range(1000)))) == 499500.0
    with pytest.raises(CompileError, match="1024"):
        grad(add_up)(1.0, Val(tuple((k, *[str(k)] * (k % 2)) for k in range(5000))))


@pytest.mark.slow
def test_unrolling_within_unrolling():
    def f(a, items):
        s = 0.0
        for x in items:
            for y in items:
                for z in items:
                    s = s * a + len(x + y + z)
        return s

    with pytest.raises(CompileError, match="too large"):
        grad(f)(0.5, Val(tuple(map(str, range(1000)))))


@pytest.mark.parametrize("expression", ["len('x' * 10**15)", "10**10**10", "1 << 10**12"])
def test_constants_that_are_too_large_to_fold(expression):
    with pytest.raises((CompileError, OverflowError, MemoryError)):
        jit(define(f"def f(a):\n    return a * {expression}"))(1.0)


@pytest.mark.slow
def test_the_width():
    def push(width):
        return autodiff(Forward, lambda a: a * a, BatchDuplicated(3.0, tuple(map(float, range(width)))))[0]

    assert push(256) == tuple(6.0 * k for k in range(256))
    for width in (257, 10_000):
        with pytest.raises((CompileError, ValueError), match="256"):
            push(width)
    with pytest.raises((CompileError, ValueError), match="256"):
        autodiff(enzpy.Reverse.replace(width=10**12), lambda a: a * a, enzpy.Active(1.0))


@pytest.mark.slow
def test_the_rank():
    x = np.arange(4.0).reshape((2, *[1] * 8, 2))
    assert_close(grad(lambda x: np.sum(x * x))(x), 2 * x)
    with pytest.raises(TypeError, match="16"):
        grad(lambda x: np.sum(x * x))(np.ones([1] * 17))


@pytest.mark.slow
def test_the_number_of_objects_in_the_arguments():
    with pytest.raises(CompileError, match="50000"):
        jit(lambda rows: rows[0][0])([[1.0, 2.0] for _ in range(100_000)])


def test_arguments_that_contain_themselves_or_are_nested_without_end():
    loop = [1.0]
    loop.append(loop)
    deep = 1.0
    for _ in range(100_000):
        deep = [deep]
    for argument in (loop, deep):
        with pytest.raises((CompileError, TypeError), match=r"itself|deeply"):
            grad(lambda x: x[0] * x[1][0])(argument)


@pytest.mark.slow
def test_long_and_deep_source():
    assert grad(define(f"def f(a):\n    return {' + '.join(['a * a'] * 900)}"))(1.0) == 1800.0
    branches = "".join(f"    elif k == {k}:\n        return a * {k}\n" for k in range(1, 200))
    assert grad(define(f"def f(a, k):\n    if k == 0:\n        return a\n{branches}    return -a"))(1.0, 150) == 150.0


def test_loops_nested_as_deeply_as_python_allows():
    loops = "".join(f"{'    ' * (k + 1)}for i{k} in range(n):\n" for k in range(18))
    f = define(f"def f(a, n):\n    s = 0\n{loops}{'    ' * 19}s = 0.5 * s * a + a\n    return s")
    assert_close(grad(f)(1.0, 2), 4.0)
