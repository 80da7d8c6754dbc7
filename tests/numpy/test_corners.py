"""Corners of NumPy's meaning, in which the result is NumPy's or there is an error."""

import itertools
import math

import numpy as np
import pytest

from enzpy import CompileError, grad, hessian, jit, jvp, value_and_grad

pytestmark = [pytest.mark.usefixtures("unoptimised_llvm"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def assert_same_signs(f):
    x, y = map(np.array, zip(*itertools.product([0.0, -0.0, 4.0, -4.0, 0.5, -0.5, np.inf, -np.inf], repeat=2)))
    for k, (got, want) in enumerate(zip(jit(f)(x, y), f(x, y), strict=True)):
        np.testing.assert_array_equal(1 / got, 1 / want, err_msg=f"result {k}")


def test_zeros_from_division_have_numpys_signs():
    assert_same_signs(lambda x, y: (x % y, x // y, *np.modf(x), np.array([math.modf(a)[1] for a in x])))


def test_adding_zero_clears_the_sign_of_a_zero():
    assert_same_signs(lambda x, y: (x + 0, 0.0 + x, x - 0.0, x - -0.0, x * y + 0.0, x[:, None].sum(1), sum([x, y])))
    assert jit(lambda a: math.atan2(-a + 0.0, -1.0))(0.0) == math.pi


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.fmax(v[0], v[1]),
        lambda v: np.fmin(v[:1], v[1:2])[0],
        lambda v: np.clip(v[0], v[1], 9.0),
        lambda v: np.logaddexp(v[0], v[1]),
        lambda v: np.minimum.outer(v, v)[0, 1],
        lambda v: np.maximum.accumulate(v)[1],
    ],
)
def test_two_operands_that_tie_have_equal_weights(f):
    v = np.ones(20)
    assert grad(f)(v)[:3].tolist() == [0.5, 0.5, 0.0]
    assert jvp(f, (v,), (np.eye(20)[0],))[1] == 0.5


def test_a_remainder_of_zero_keeps_its_slope():
    assert grad(lambda a, b: a % b, (0, 1))(-4.0, 2.0) == (1.0, 2.0)
    assert hessian(lambda a: (a % 2.0) ** 2)(-4.0) == 2.0


def test_vectorize_takes_its_type_from_the_first_result():
    def f(x):
        return np.sum(np.vectorize(lambda a: a * a if a > 0 else 0)(x))

    y, gradient = value_and_grad(f)(np.array([1.5, -1.0]))
    assert (y, gradient.tolist()) == (2.25, [3.0, 0.0])
    assert f(np.array([-1.0, 1.5])) == 2
    for x in (np.array([-1.0, 1.5]), np.zeros(0)):
        with pytest.raises(ValueError, match="otypes"):
            grad(f)(x)


def test_vectorize_calls_its_function_as_often_as_numpy():
    def f(x):
        calls = np.zeros(1)

        def count(a):
            calls[0] += 1
            return a * calls[0]

        return np.vectorize(count)(x)

    assert jit(f)(np.ones(3)).tolist() == f(np.ones(3)).tolist()


@pytest.mark.parametrize("x", [np.arange(-128, 128).astype(np.int8), np.array([True, False])])
def test_functions_of_bytes_are_rounded_to_float16(x):
    def f(x, w):
        return [g(x) * w for g in (np.sqrt, np.exp, np.log, np.arctan, np.exp2)]

    w = np.ones(len(x))
    np.testing.assert_array_equal(jit(f)(x, w), f(x, w))


@pytest.mark.parametrize("f", [np.sin, lambda x: np.sqrt(x) * 0.1, lambda x: np.sum(np.sqrt(x)), np.modf])
def test_computing_in_float16_is_refused(f):
    with pytest.raises(CompileError, match=r"(?s)float16.*astype"):
        jit(f)(np.arange(3, dtype=np.uint8))


def test_an_empty_list_of_rows_has_no_columns():
    def rows(x):
        return [(a, a) for a in x if a > 0]

    def agrees(x):
        table = np.array(rows(x))
        return table, 2 * table, np.sum(table**2), len(table), np.array(rows(x)).reshape(-1, 2).sum(axis=0)

    for x in (np.ones(3), np.zeros(3)):
        for got, want in zip(jit(agrees)(x), agrees(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    for f in (
        lambda x: np.sum(rows(x), axis=0),
        lambda x: (2 * np.array(rows(x))).sum(0),
        lambda x: np.array(rows(x)).ndim,
    ):
        np.testing.assert_array_equal(jit(f)(np.ones(3)), f(np.ones(3)))
        with pytest.raises(ValueError, match="empty list"):
            jit(f)(np.zeros(3))


def test_where_of_numbers_is_updated_in_place():
    def f(a, n):
        total = v = 0.0
        for _ in range(n):
            v = np.where(a > v, a, v * a)
            before = v
            v *= a
            total += before
        return total + v

    for n in range(3):
        assert value_and_grad(f)(1.5, n) == pytest.approx((f(1.5, n), (f(1.5 + 1e-6, n) - f(1.5 - 1e-6, n)) / 2e-6))
