"""Inside Numba's functions, numbers have the types and the values that Numba gives them."""

import math

import numpy as np
import pytest

from enzpy import CompileError, grad, jit, value_and_grad

numba = pytest.importorskip("numba")

from numba import njit  # noqa: E402

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

RATE = 2.0
BYTES, SINGLES = np.array([200, 100, 250], np.uint8), np.array([1e8, 1.0, 1.0, 1.0], np.float32)


def assert_alike(got, want):
    if isinstance(want, tuple):
        for ours, theirs in zip(got, want, strict=True):
            assert_alike(ours, theirs)
    elif np.asarray(want).dtype.kind == "f":
        assert np.asarray(got).dtype == np.asarray(want).dtype
        np.testing.assert_allclose(got, want, rtol=3e-7 if np.asarray(want).dtype == np.float32 else 1e-13)
    else:
        assert np.asarray(got).tolist() == np.asarray(want).tolist()


def check(f, *args):
    assert_alike(jit(f)(*args), f(*args))


@njit
def arithmetic(x, y):
    """A sum with a float32 shows a result's type."""
    tiny, either = np.float32(0.1), x if x > y else y
    results = (x + y, x - y, x * y, x // y, x % y, -x, max(x, y), either, x * 3, x + 0.1, x**2)
    return results, x / y, x < y, x * y + tiny, either + tiny, float(x) + tiny, abs(x) + tiny, int(x) - int(y)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.uint8(100), np.uint8(200)),
        (np.int8(-100), np.uint8(200)),
        (np.int32(2**30), 7),
        (np.uint64(5), np.int64(-9)),
        (np.float32(0.7), 3),
        (np.float32(0.7), np.int16(3)),
        (np.float32(0.7), 0.3),
    ],
    ids=repr,
)
def test_operators(x, y):
    check(arithmetic, x, y)


def test_bits_bools_and_powers():
    @njit
    def f(x, flag, k):
        ten = 10
        return x << 4, ~x, x & -1, flag + flag, ~flag, (x > 0) + (x > 1), 2**-k, (-1) ** -k, 10**-3, ten**-3, ten**25

    check(f, np.uint8(200), True, 3)


def test_totals_and_what_they_call():
    @numba.extending.register_jitable
    def doubled(value):
        return value + value

    @njit
    def total(x):
        result = 0
        for value in x:
            result += doubled(value)
        return result - 2 * x[0], sum(x), math.sqrt(x[1] + x[2]), np.var(x)

    check(total, BYTES)
    assert jit(total)(SINGLES)[:3] == total(SINGLES)[:3] == (6.0, 1e8 + 3, float(np.sqrt(np.float32(2))))
    with np.errstate(over="ignore"):
        check(lambda x: (total(x)[0], doubled(x[0])), BYTES)


def test_a_result_is_a_python_number_outside():
    first = njit(lambda x: (x[0], x[0] + x[0]))
    check(lambda x: (first(x)[0] * 200, first(x)[1] - 1000), BYTES)
    check(lambda x: first(x)[0] + 1.0, SINGLES)


def test_arrays_beside_numbers():
    @njit
    def f(pixels, x):
        x += 0.1
        pixels += pixels
        return pixels + 200, pixels / pixels, x + 0.1, x * 3, np.where(x > 2, x, 0.1), np.clip(pixels, 0.5, 99.5)

    assert_alike(jit(f)(BYTES.copy(), SINGLES.copy()), f(BYTES.copy(), SINGLES.copy()))


def test_narrow_arrays_that_numba_would_keep_wide_are_refused():
    halfway = njit(lambda a, b: (a + b) // 2)
    check(halfway, BYTES // 4, BYTES // 4)
    with pytest.raises(OverflowError, match="astype"):
        jit(halfway)(BYTES, BYTES)


def test_declared_variables():
    @njit(locals={"total": numba.float32, "cell": numba.int32})
    def f(a):
        total = 1e8
        total += a
        cell = 2.5 * a
        return total, cell * a

    check(f, 3.0)
    assert grad(lambda a: f(a)[1])(3.0) == 7.0


def test_a_generator_keeps_its_own_types():
    @njit
    def doubles(x):
        for value in x:
            yield value + value

    with np.errstate(over="ignore"):
        check(lambda x: sum([int(double) - 1000 + int(x[0] + x[0]) for double in doubles(x)]), BYTES)


def test_the_best_of_several_signatures():
    f = njit(["int64(int64, int64)", "float32(float32, float32)", "float64(float64, float64)"])(lambda a, b: a / b)
    check(lambda k, x: (f(7, 2), f(k, 3), f(x, x + x + x), f(x, 3.0), f(7, 2.0)), BYTES[0], SINGLES[1])


def test_vectorize_chooses_among_its_loops():
    third = numba.vectorize(["int32(int32, int32)", "float32(float32, float32)", "float64(float64, float64)"])(
        lambda a, b: a / b
    )
    check(lambda k, x: (third(k, 3), third(x, 3.0), third(k, 3.0), third(x[0], x[1]), third(1.0, 3)), BYTES, SINGLES)
    check(njit(lambda k, x: (third(k, k[1]), third(x, 3), third(x, 3.0))), BYTES, SINGLES)
    only_ints = numba.vectorize("int64(int64)")(lambda k: k)
    with pytest.raises(CompileError, match="no signature"):
        jit(only_ints)(SINGLES)


def test_vectorize_without_signatures_uses_the_loops_that_it_has():
    step = numba.vectorize(lambda a: a + a)
    assert_alike(jit(lambda x: step(x))(BYTES), 2 * BYTES.astype(np.uint64))
    step(np.ones(1))
    check(lambda x: step(x), BYTES)


def test_a_global_that_numba_has_frozen():
    rate = 2.0
    f = njit(lambda a: rate * a)
    assert value_and_grad(f)(1.0) == (f(1.0), 2.0)
    rate = 3.0
    with pytest.raises(CompileError, match="earlier value of `rate`"):
        grad(f)(1.0)
    f.recompile()
    assert value_and_grad(f)(1.0) == (f(1.0), 3.0)


def test_a_tuple_or_a_helper_that_numba_has_frozen():
    rates, helper = (2.0, 1.0), njit(lambda a: 2 * a)
    f, g = njit(lambda a: rates[0] * a), njit(lambda a: helper(a))
    assert (f(1.0), g(1.0)) == (2.0, 2.0)
    rates, helper = (2.0, float("1")), njit(lambda a: 2 * a)
    assert (grad(f)(1.0), grad(g)(1.0)) == (2.0, 2.0)
    rates, helper = (3.0, 1.0), njit(lambda a: 3 * a)
    for stale in (f, g):
        with pytest.raises(CompileError, match="earlier value of"):
            grad(stale)(1.0)


def test_a_parallel_function_that_numba_has_compiled(monkeypatch):
    import numba

    @njit(parallel=True)
    def total(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s += RATE * x[i]
        return s

    total.compile("float64(float64[::1])")
    assert list(grad(total)(np.ones(2))) == [2.0, 2.0]
    monkeypatch.setitem(globals(), "RATE", 3.0)
    with pytest.raises(CompileError, match="earlier value of `RATE`"):
        grad(total)(np.ones(2))


def test_a_kernel_of_numbas():
    from numba import cuda

    @cuda.jit
    def excess(pixels, x, out):
        out[0], out[1] = pixels[0] + pixels[1], x[0] + 1.0 - x[0]

    jit(lambda *args: excess[1, 1](*args))(BYTES, SINGLES, out := np.zeros(2))
    assert list(out) == [300.0, 1.0]


def test_what_enzpy_cannot_follow_is_refused():
    def slow(a):
        return a

    numba.extending.overload(slow)(lambda a: lambda a: 2 * a)

    @numba.experimental.jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self, count):
            self.count = count

    @numba.guvectorize("(n)->(n)")
    def copied(x, out):
        out[:] = x

    smooth, counter = numba.stencil(lambda x: x[-1] + x[1]), Counter(1)
    programs = [njit(lambda x: slow(x[0])), lambda x: Counter(x[0]).count, lambda x: counter.count * x[0]]
    for f in (*programs, lambda x: copied(x, x), lambda x: smooth(x)):
        with pytest.raises(CompileError):
            jit(f)(np.ones(3))
