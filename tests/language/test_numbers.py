"""Python's and NumPy's numbers have the values and the types that they have in Python."""

import itertools
import math
import numbers
import operator

import numpy as np
import pytest
from reference import check

from enzpy import CompileError, Val, cache_info, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv, operator.mod)
COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne)
TYPES = (bool, int, float, np.int8, np.uint64, np.int64, np.float32, np.float64)


def assert_identical(got, want):
    assert list(map(type, got)) == list(map(type, want))
    np.testing.assert_allclose(np.array(got, float), np.array(want, float), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("left", TYPES, ids=lambda type_: type_.__name__)
def test_operators_promote_as_numpy_does(left):
    def f(x, others):
        return [op(x, y) for y in others for op in (*ARITHMETIC, *COMPARISONS)]

    others = tuple(right(3) for right in TYPES)
    assert_identical(jit(f)(left(7), others), f(left(7), others))


def test_signs_in_division():
    def f(x, y):
        return [x // y, x % y, *divmod(x, y), round(x / y), int(x / y), math.floor(x / y), math.ceil(x / y), abs(x)]

    for kind, x, y in itertools.product((int, float), (7, -7, 6, -5, 0), (2, -2, 3)):
        assert_identical(jit(f)(kind(x), kind(y)), f(kind(x), kind(y)))


def test_integer_operators():
    def f(x, y):
        return [x**y, x << y, x >> y, x & y, x | y, x ^ y, ~x, -x, not x, x and y, x or y, min(x, y), 2.0**-y]

    for x, y in itertools.product((5, -5, 0), (0, 3)):
        assert_identical(jit(f)(x, y), f(x, y))


@pytest.mark.parametrize(
    "f", [lambda n: n * n, lambda n: n + n + n + n, lambda n: 2**n, lambda n: n << 3, lambda n: int(n * 8.0)]
)
def test_a_python_int_does_not_wrap(f):
    with pytest.raises(OverflowError):
        jit(f)(2**61)


def test_a_numpy_integer_wraps():
    assert_identical(jit(lambda n, k: [n * n, k + k])(np.int64(2**32), np.int8(100)), [np.int64(0), np.int8(-56)])


def test_floats_never_raise():
    got = jit(lambda zero: [1.0 / zero, zero / zero, math.log(zero), math.sqrt(zero - 1), math.exp(zero + 999)])(0.0)
    np.testing.assert_equal(got, [math.inf, math.nan, -math.inf, math.nan, math.inf])


def test_a_negative_power_of_an_integer():
    def f(a, n):
        s = 0.0
        for k in range(n):
            s += a * 2**-k + (-1) ** k * 10**-n
        return s

    check(f, 0.7, 4)


def test_float32_stays_float32_through_a_loop():
    def f(x):
        s = 0
        for v in x:
            s = s * 0.5 + np.sin(v)
        return s

    x = np.array([0.5, 1.5], np.float32)
    assert_identical([jit(f)(x)], [f(x)])
    check(f, x)


def test_rounding_has_no_derivative_but_a_remainder_has():
    check(lambda a, b: a % b + a // b + round(a) * b + int(a) + round(a, 1) + math.modf(a)[0] + (a > b), 2.73, 0.6)


def test_a_long_list_of_numpys_floats_keeps_their_precision_beside_a_float32():
    def f(times, start):
        return times[0] - start, times[1:][0] - start

    for times in (list(np.full(70, 1.7e9 + 5)), [1.7e9 + 5] * 70):
        assert_identical(jit(f)(times, np.float32(1.7e9)), f(times, np.float32(1.7e9)))


MIXED = [0, 3, *(k + 0.5 for k in range(70))]


def test_a_long_list_with_ints_among_floats_has_their_values():
    def f(items, a):
        return sum(item // 2 * a for item in items if isinstance(item, numbers.Real)), isinstance(a, float)

    assert jit(f)(MIXED, 0.5) == f(MIXED, 0.5)


@pytest.mark.parametrize(
    "f", [lambda items: isinstance(items[1], int), lambda items: type(items[1] + 1), lambda items: items[items[1]]]
)
def test_what_needs_the_ints_of_a_long_mixed_list_is_refused(f):
    with pytest.raises(CompileError, match="float"):
        jit(f)(MIXED)


def test_a_long_mixed_list_cannot_hold_an_int_that_a_float_would_round():
    last = jit(lambda items: items[-1])
    assert last([*MIXED, 2**53]) == 2**53
    with pytest.raises(TypeError, match="an int beyond 2"):
        last([*MIXED, 2**53 + 1])


def test_a_long_tuple_that_is_a_constant_is_compiled_once():
    first, items = jit(lambda items: items[1]), tuple(range(70))
    first(Val(items))
    before = cache_info().compiles
    assert (first(Val(items)), cache_info().compiles) == (1, before)
    assert first(Val(items[::-1])) == 68


@pytest.mark.parametrize("digits", [-3, -1, 0, 1, 2, 5, 10])
def test_round_decides_near_ties_as_python_does(digits):
    rounded = jit(lambda x: round(x, digits))
    ties = [(k + 0.5) / 10.0**digits for k in range(-300, 300)]
    neighbours = [math.nextafter(x, side) for x in ties for side in (-math.inf, math.inf)]
    for x in (*ties, *neighbours, 0.15, 2.665, 1e300, -1e308, 2.0**52 + 1, 5e-324, math.inf):
        assert rounded(x) == round(x, digits), x
    assert all(rounded(x) == round(x, digits) for x in map(np.float64, ties))
