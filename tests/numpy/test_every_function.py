"""Holds every registered function to NumPy for its values, shapes and dtypes, and to finite differences."""

import inspect
import types
import warnings

import numpy as np
import pytest
from function_cases import CASES, NEED_ELEMENTS, NEED_NUMPY_2_1, draw
from hypothesis import example, given, settings
from hypothesis import strategies as st

import enzpy
from enzpy.library.catalogue import entries
from enzpy.library.numpy.ufuncs import UFUNCS

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
seeds = st.integers(0, 2**16)
seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
STEP = 1e-6
REFUSALS = (ValueError, IndexError, ZeroDivisionError)


def sizes_for(name):
    return st.tuples(*[st.integers(int(name in NEED_ELEMENTS), 5)] * 3)


def flattened(result):
    is_sequence = isinstance(result, tuple | list)
    return [leaf for item in result for leaf in flattened(item)] if is_sequence else [np.array(result)]


def plainly(f, *args):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return flattened(f(*args))


def is_float(x):
    return np.asarray(x).dtype.kind == "f"


def assert_same(got, want, tolerance):
    got = flattened(got)
    wanted = [(y.shape, y.dtype) for y in want]
    assert [(x.shape, x.dtype) for x in got] == wanted
    for k, (x, y) in enumerate(zip(got, want)):
        if is_float(y):
            slack = max(tolerance, 20 * np.finfo(y.dtype).eps)
            np.testing.assert_allclose(x, y, rtol=slack, atol=slack, err_msg=f"result {k}")
        else:
            np.testing.assert_array_equal(x, y, err_msg=f"result {k}")


def numpys_answer(f, args, compiled):
    """None if NumPy refuses the arguments, in which case enzpy must too."""
    try:
        return plainly(f, *args)
    except REFUSALS:
        with pytest.raises(REFUSALS):
            compiled()
        return None


def random_like(x, rng):
    if isinstance(x, tuple | list):
        return type(x)(random_like(item, rng) for item in x)
    return rng.uniform(-1, 1, np.shape(x)).astype(np.asarray(x).dtype)[()] if is_float(x) else x


def check_with_derivatives(f, args, rng):
    """The values, and both modes along a random direction. Returns whether the point was smooth enough for that."""
    floats = [k for k, x in enumerate(args) if is_float(x)]
    fixed = tuple(x for x in args if not is_float(x))  # in every case, they come last
    primals, direction = tuple(args[: len(floats)]), random_like(tuple(args[: len(floats)]), rng)

    def g(*primals):
        return f(*primals, *fixed)

    want = numpys_answer(g, primals, lambda: enzpy.jvp(g, primals, direction))
    if want is None:
        return False
    result, tangents = enzpy.jvp(g, primals, direction)
    assert_same(result, want, 1e-10)
    up, down = (plainly(g, *(x + step * dx for x, dx in zip(primals, direction))) for step in (STEP, -STEP))
    same_shapes = [x.shape for x in up] == [x.shape for x in down] == [x.shape for x in want]
    smooth = [(u, y, d, dy) for u, y, d, dy in zip(up, want, down, flattened(tangents)) if is_float(y)]
    if not same_shapes or not all(np.all(np.isfinite(y) & (abs(u - 2 * y + d) < 1e-9)) for u, y, d, _ in smooth):
        return False
    for u, _, d, dy in smooth:
        np.testing.assert_allclose(dy, (u - d) / (2 * STEP), rtol=1e-5, atol=1e-6)
    if floats and smooth:
        result, pullback = enzpy.vjp(g, *primals)
        weights = random_like(result, rng)
        forwards = sum(np.sum(w * dy) for w, dy in zip(flattened(weights), flattened(tangents)) if is_float(w))
        backwards = sum(np.sum(gradient * dx) for gradient, dx in zip(pullback(weights), direction))
        np.testing.assert_allclose(backwards, forwards, rtol=1e-9, atol=1e-9)
    return True


def arguments(f, sizes, dtype, rng):
    return [draw(name, sizes, dtype, rng) for name in inspect.signature(f).parameters]


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    checked = []

    @seeded
    @given(sizes_for(name), seeds)
    @example((3, 4, 2), 0)
    @example((1, 1, 1), 0)
    def check(sizes, seed):
        rng = np.random.default_rng(seed)
        with np.errstate(all="ignore"):
            checked.append(check_with_derivatives(CASES[name], arguments(CASES[name], sizes, np.float64, rng), rng))

    check()
    assert any(checked)


@pytest.mark.slow(keep=20)
@pytest.mark.parametrize(("name", "dtype"), [(name, ("float32", "int32")[k % 2]) for k, name in enumerate(CASES)])
def test_other_dtypes(name, dtype):
    f = CASES[name]

    @seeded
    @given(sizes_for(name), seeds)
    def check(sizes, seed):
        args = arguments(f, sizes, dtype, np.random.default_rng(seed))
        if (want := numpys_answer(f, args, lambda: enzpy.jit(f)(*args))) is not None:
            assert_same(enzpy.jit(f)(*args), want, 1e-4 if dtype == "float32" else 1e-10)

    check()


def applying(functions):
    def apply(x, y):
        return tuple(f(x) for f in unary) + tuple(f(x, y) for f in binary)

    unary, binary = (tuple(f for f in functions if f.nin == operands) for operands in (1, 2))
    return apply


def ufuncs_taking(x, y):
    found = []
    for function in (getattr(np, name) for name in UFUNCS):
        try:
            plainly(function, *(x, y)[: function.nin])
        except (TypeError, ValueError):
            continue
        found.append(function)
    return found


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("float64", "float64"),
        ("float32", float),
        ("int64", int),
        ("uint8", "int8"),
        ("bool", "bool"),
        ("uint64", "uint64"),
    ],
)
def test_ufuncs_have_numpys_types_and_values(first, second):
    def convert(number, dtype):
        if dtype in (float, "float32", "float64"):
            return float(number) if dtype is float else np.dtype(dtype).type(number)
        whole = np.int64(np.nan_to_num(number, posinf=8, neginf=7))
        return abs(int(whole)) if dtype is int else (whole if dtype == "int64" else abs(whole)).astype(dtype)

    f = applying([u for u in ufuncs_taking(convert(1, first), convert(1, second)) if u is not np.reciprocal])
    numbers = st.sampled_from([0.0, 1.0, -1.0, 0.5, -0.75, 2.0, 3.0, -7.5, 9.0, np.nan, np.inf, -np.inf])

    @settings(seeded, max_examples=40)
    @given(numbers, numbers)
    @example(1.0, -np.inf)
    def check(x, y):
        x, y = convert(x, first), convert(y, second)
        assert_same(enzpy.jit(f)(x, y), plainly(f, x, y), 1e-14)

    check()


def test_ufuncs_have_derivatives():
    f = applying([function for function in ufuncs_taking(0.5, 0.5) if function is not np.arccosh])

    def at_numbers(x, y):
        return (*f(x, y), np.arccosh(1 + x), np.degrees(x), np.radians(y))

    @seeded
    @given(seeds)
    def check(seed):
        rng = np.random.default_rng(seed)
        assert check_with_derivatives(at_numbers, list(rng.uniform(0.1, 0.9, 2)), rng)

    check()


def names_in(code):
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*nested)


def test_every_function_has_a_case():
    used = set().union(*(names_in(f.__code__) for f in (CASES | NEED_NUMPY_2_1).values()))
    own = [entry.name for entry in entries() if entry.module.startswith("enzpy.library.numpy")]
    untested = [
        name
        for name in own
        if name.startswith(("numpy.", "ndarray."))
        and not set(name.split(".")[1:][-2:]) <= used | {"stride_tricks"}
        and getattr(getattr(np, name.removeprefix("numpy."), None), "__name__", None)
        not in (*UFUNCS, "degrees", "radians")
    ]
    assert len(own) > 300
    assert untested == []
