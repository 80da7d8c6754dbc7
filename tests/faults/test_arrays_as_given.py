"""However an array lies in memory, it gives the answer of a clean copy. What cannot be honoured is refused by name."""

import array
import ctypes
import math
import resource
import warnings

import numpy as np
import pytest
from reference import assert_close, differences, sample

import enzpy
from enzpy import Active, BatchDuplicated, Const, Duplicated, Forward, Reverse, ReverseWithPrimal, autodiff, grad, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, SEED = sample(4, 3), sample(4, 3, seed=1)


def filled(target, x):
    target[...] = x
    return target


def unaligned(x):
    return filled(np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1), x)


def field_of_a_record(x):
    return filled(np.zeros(x.shape, [("value", x.dtype), ("flag", "i4")])["value"], x)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


class Tagged(np.ndarray):
    pass


WRITABLE = {
    "clean": np.array,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "spread": lambda x: filled(np.zeros([3 * n for n in x.shape], x.dtype)[::3, 1::3], x),
    "unaligned": unaligned,
    "big_endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "big_endian_fortran": lambda x: x.astype(x.dtype.newbyteorder(">"), order="F"),
    "field_of_a_record": field_of_a_record,
    "real_part": lambda x: (x + 1j).real,
    "subclass": lambda x: x.copy().view(Tagged),
    "dtype_with_metadata": lambda x: x.astype(np.dtype(x.dtype, metadata={"unit": "m"})),
}
each_layout = pytest.mark.parametrize("lay_out", WRITABLE.values(), ids=WRITABLE)


def reads(x):
    s = 0.0
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            s += math.sin(x[i, j] * x[i - 1, j]) * (i + 2 * j)
    return s + np.sum(x[::-1] * x**2)


def overwrites(x):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            x[i, j] = math.sin(x[i, j]) * x[i - 1, j - 1]
    return x[0, 0] * x[-1, 1]


def weighted_outputs(x):
    x = x.copy()
    return overwrites(x) + np.sum(SEED * x)


def gradient_of(f, x):
    return differences(lambda flat: np.array([f(flat.reshape(x.shape))]), x.ravel()).reshape(x.shape)


FINAL = X.copy()
RESULT = overwrites(FINAL)
PULLED_BACK = gradient_of(weighted_outputs, X)


@pytest.mark.parametrize("lay_out", [*WRITABLE.values(), read_only], ids=[*WRITABLE, "read_only"])
def test_an_array_that_is_only_read(lay_out):
    for _ in range(2):  # the second call takes the quick way
        assert_close(enzpy.value_and_grad(reads)(lay_out(X)), (reads(X), gradient_of(reads, X)))


@each_layout
@pytest.mark.parametrize("lay_out_shadow", WRITABLE.values(), ids=WRITABLE)
def test_an_array_that_is_overwritten(lay_out, lay_out_shadow):
    for _ in range(2):
        x, dx = lay_out(X.copy()), lay_out_shadow(SEED.copy())
        _, result = autodiff(ReverseWithPrimal, overwrites, Duplicated(x, dx))
        assert_close((result, x, dx), (RESULT, FINAL, PULLED_BACK))


@each_layout
def test_forward_batched_and_split_modes(lay_out):
    x, lanes = lay_out(X.copy()), (lay_out(SEED.copy()), 2 * SEED)
    (tangents,) = autodiff(Forward, overwrites, BatchDuplicated(x, lanes))
    slope = np.sum(PULLED_BACK * SEED)
    assert_close([dy + np.sum(SEED * lane) for dy, lane in zip(tangents, lanes)], [slope, 2 * slope])

    pair = Duplicated(lay_out(X.copy()), lay_out(np.zeros_like(X)))
    forward, reverse = enzpy.autodiff_thunk(enzpy.ReverseSplitWithPrimal, overwrites, Active, pair)
    tape, result, _ = forward(pair)
    assert_close((result, pair.value), (RESULT, FINAL))
    pair.value[...], pair.shadow[...] = np.nan, SEED
    reverse(pair, 1.0, tape)
    assert_close(pair.shadow, PULLED_BACK)


@each_layout
def test_a_captured_array(lay_out):
    captured = lay_out(X.copy())
    assert_close(grad(lambda a: a * overwrites(captured))(2.0), RESULT)
    assert_close(jit(lambda: reads(captured))(), reads(captured))


@each_layout
def test_a_returned_view_is_a_view_of_the_argument(lay_out):
    x = lay_out(X.copy())
    row = jit(lambda x: x[1, ::-1])(x)
    assert_close(row, X[1, ::-1])
    row[0] = 7.0
    assert x[1, 2] == 7.0
    assert_close(jit(lambda x: (x.T[1:], x[::-2, 1], x[4:]))(x), (x.T[1:], x[::-2, 1], x[4:]))


@each_layout
def test_flattening_copies_exactly_where_numpy_does(lay_out):
    def f(x):
        x.ravel()[0] = 7.0
        x.reshape(-1)[1] = 8.0
        np.ascontiguousarray(x)[1, 1] = 9.0

    got, wanted = lay_out(X.copy()), lay_out(X.copy())
    f(wanted)
    jit(f)(got)
    assert_close(got, wanted)


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", ">i8", "u4", "u8", "q"])
def test_indices_of_any_integer_type(dtype):
    def f(x, picks):
        return x[picks[0]] * x[picks[1]]

    x, picks = np.array([2.0, 3.0, 5.0]), np.array([[2, 0]], dtype)
    for lay_out in (np.array, unaligned, read_only, WRITABLE["reversed"]):
        assert_close(grad(f)(x, lay_out(picks)[0]), np.array([5.0, 0.0, 2.0]))


def test_any_nonzero_byte_is_true():
    mask = np.array([0, 2, 255], np.uint8).view(bool)
    assert_close(grad(lambda x, mask: np.sum(np.where(mask, x, 0.0)))(np.ones(3), mask), np.array([0.0, 1.0, 1.0]))


def test_zero_strides_are_read_as_separate_elements():
    x = np.broadcast_to(X[0], X.shape)
    wanted = gradient_of(reads, x.copy())
    assert_close(grad(reads)(x), wanted)
    dx = np.zeros(X.shape)
    autodiff(Reverse, reads, Duplicated(x, dx))
    assert_close(dx, wanted)
    assert_close(grad(overwrites)(x), gradient_of(lambda x: overwrites(x.copy()), x.copy()))


def test_overlapping_windows_are_read_as_separate_elements():
    windows = np.lib.stride_tricks.sliding_window_view(sample(6), 3)
    wanted = gradient_of(reads, windows.copy())
    grad(reads)(WRITABLE["spread"](X))  # its shortcut must not take the windows
    assert_close(grad(reads)(windows), wanted)
    assert_close(enzpy.vjp(reads, windows)[1](1.0), (wanted,))
    assert_close(enzpy.jvp(reads, (windows,), (SEED,))[1], np.sum(wanted * SEED))
    assert_close(enzpy.hvp(reads, windows, SEED), enzpy.hvp(reads, windows.copy(), SEED))


def test_the_gradient_for_a_few_columns_takes_no_memory_for_the_others():
    columns = np.lib.stride_tricks.as_strided(np.zeros(2**27), (4, 3), (2**28, 8))  # untouched, so it costs nothing
    gradient = grad(reads)
    gradient(WRITABLE["spread"](X))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert_close(gradient(filled(columns, X)), gradient_of(reads, X))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before


def test_elements_that_share_memory_are_never_written():
    def tangled():
        return np.lib.stride_tricks.as_strided(np.ones(6), X.shape, (8, 8))

    autodiff(Reverse, overwrites, Duplicated(WRITABLE["spread"](X), WRITABLE["spread"](SEED)))
    for x, dx in [(tangled(), SEED.copy()), (X.copy(), tangled()), (tangled(), tangled())]:
        with pytest.raises(ValueError, match="share memory"):
            autodiff(Reverse, overwrites, Duplicated(x, dx))


def test_memory_mapped_files(tmp_path):
    X.tofile(tmp_path / "x")
    SEED.tofile(tmp_path / "dx")
    locked = np.memmap(tmp_path / "x", float, "r", shape=X.shape)
    assert_close(grad(reads)(locked), gradient_of(reads, X))
    with pytest.raises(ValueError, match="read-only"):
        jit(overwrites)(locked)
    x, dx = (np.memmap(tmp_path / name, float, "r+", shape=X.shape) for name in ("x", "dx"))
    autodiff(Reverse, overwrites, Duplicated(x, dx))
    x.flush()
    dx.flush()
    assert_close([np.fromfile(tmp_path / name).reshape(X.shape) for name in ("x", "dx")], [FINAL, PULLED_BACK])


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_an_array_with_no_axes(dtype):
    def cube(x):
        x[()] = x * x[()] * x
        return 2.0 * x

    x, dx = np.array(2.0, dtype), np.array(1.0, dtype)
    assert_close(autodiff(ReverseWithPrimal, cube, Duplicated(x, dx))[1], 16.0)
    assert_close((x, dx), (np.array(8.0), np.array(36.0)))
    assert_close(enzpy.value_and_grad(lambda x: math.sin(x) * x)(np.array(0.0, dtype)), (0.0, np.array(0.0)))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@each_layout
def test_empty_arrays(shape, lay_out):
    assert_close(enzpy.value_and_grad(reads)(lay_out(np.zeros(shape))), (0.0, np.zeros(shape)))
    with pytest.raises(IndexError):
        autodiff(Reverse, overwrites, Duplicated(lay_out(np.zeros(shape)), np.zeros(shape)))


def test_numpy_scalars():
    def f(a, n, negate):
        return -(a**n) if negate else a**n

    for real in (np.float64, np.float32):
        for integer in (np.int8, np.int64, np.uint32, np.uint64, np.array):
            assert_close(grad(f)(real(1.5), integer(3), np.True_), -6.75)
    assert_close(autodiff(Reverse, f, Active(np.float32(1.5)), np.int16(2), np.False_)[0][0], 3.0)


def weighted(a, data):
    s = 0.0
    for i in range(len(data)):
        s += a * data[i] * i
    return s + a * np.sum(data)


@pytest.mark.parametrize("length", [0, 3, 64, 65, 500])
@pytest.mark.parametrize("kind", [list, tuple])
def test_sequences_of_numbers(kind, length):
    for data in (sample(length).tolist(), list(range(length)), [1, 2.5] * (length // 2), list(sample(length))):
        assert_close(grad(weighted)(2.0, kind(data)), weighted(1.0, data))


@pytest.mark.parametrize("length", [3, 100])
def test_a_list_is_changed_as_python_changes_it(length):
    def double_one(data, i):
        data[i] *= 2

    for data in (sample(length).tolist(), list(range(length)), [1, 2.5] * length):
        wanted = data.copy()
        double_one(wanted, 1)
        jit(double_one)(data, 1)
        assert data == wanted


def test_nested_lists():
    def f(a, rows):
        return sum(a * rows[i][j] * j for i in range(len(rows)) for j in range(len(rows[i])))

    for rows in (X.tolist(), sample(100, 2).tolist(), sample(2, 100).tolist()):
        assert_close(grad(f)(2.0, rows), f(1.0, rows))


def test_a_list_of_integers_too_large_for_64_bits():
    with pytest.raises(OverflowError):
        jit(weighted)(1.0, [2**70] * 100)


def clear(data):
    data[0] = 0.0


def test_pandas_series():
    pandas = pytest.importorskip("pandas")
    values = sample(5)
    for series in (pandas.Series(values), pandas.DataFrame({"a": values, "b": values})["b"], pandas.Series(range(5))):
        for _ in range(2):
            assert_close(grad(weighted)(2.0, series), weighted(1.0, series))
    with pytest.raises((ValueError, enzpy.CompileError)):
        jit(clear)(pandas.Series(values))


def test_a_series_is_never_read_by_position_where_pandas_would_go_by_label():
    pandas = pytest.importorskip("pandas")
    plain, shuffled = pandas.Series([1.0, 2.0, 4.0]), pandas.Series([1.0, 2.0, 4.0], index=[2, 0, 1])
    gaps, nullable = pandas.Series([1.0, np.nan, 4.0]), pandas.Series([1.0, None, 4.0], dtype="Float64")
    lettered = pandas.Series([1.0, 2.0, 4.0], index=["c", "a", "b"])
    assert jit(lambda s: np.sum(s * s))(lettered) == 21.0
    with pytest.raises(ValueError, match="align"):
        jit(lambda s, t: np.sum(s * t))(lettered, lettered.sort_index())
    functions = [weighted, lambda a, s: a * np.sum(s * plain), lambda a, s: a * s.sum()]
    for f in functions:
        for series in (plain, shuffled, gaps, nullable):
            try:
                got = jit(f)(2.0, series)
            except (TypeError, ValueError, enzpy.CompileError) as error:
                assert "Series" in str(error)
            else:
                assert_close(got, float(f(2.0, series)))


def as_matrix(x):
    with warnings.catch_warnings(action="ignore"):
        return np.matrix(x)


REFUSED = {
    "MaskedArray": lambda x: np.ma.masked_greater(x, 1.0),
    "matrix": as_matrix,
    "object": lambda x: x.astype(object),
    "complex128": lambda x: x.astype(complex),
    "complex64": lambda x: x.astype(np.complex64),
    "float16": lambda x: x.astype(np.float16),
    "timedelta64": lambda x: x.astype(int).astype("m8[s]"),
    "<U": lambda x: x.astype(str),
    **({np.dtype("g").name: lambda x: x.astype("g")} if np.dtype("g").itemsize > 8 else {}),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(name):
    derivative = enzpy.precompile(reads, (Duplicated(X, SEED),))
    calls = [
        lambda x: jit(reads)(x),
        lambda x: grad(reads)(x),
        lambda x: enzpy.vjp(reads, x),
        lambda x: enzpy.jvp(reads, (X,), (x,)),
        lambda x: grad(lambda a: a * reads(x))(1.0),
        lambda x: jit(lambda parts: reads(parts["x"]))({"x": x}),
        lambda x: autodiff(Reverse, reads, Duplicated(x, np.zeros(X.shape))),
        lambda x: autodiff(Reverse, reads, Duplicated(X, x)),
        lambda x: derivative(Duplicated(x, np.zeros(X.shape))),
    ]
    for call in calls:
        call(X.copy())  # code for a clean array must not take the other
        with pytest.raises(TypeError, match=name):
            call(REFUSED[name](X.copy()))


@pytest.mark.parametrize("x", [1j, np.complex128(1j), np.float16(1), np.ma.masked], ids=lambda x: type(x).__name__)
def test_scalars_that_cannot_be_honoured(x):
    with pytest.raises((TypeError, enzpy.CompileError), match=r"complex|float16|Masked"):
        grad(lambda a, x: a * x)(1.0, x)
    with pytest.raises((TypeError, enzpy.CompileError), match=r"complex|float16|Masked"):
        autodiff(Reverse, lambda x: x * x, Active(x))


class Degrees(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*(np.radians(np.asarray(x)) for x in inputs), **options)


class FromOne(np.ndarray):
    def __getitem__(self, i):
        return super().__getitem__(i - 1)


@pytest.mark.parametrize("cls", [Degrees, FromOne])
def test_a_subclass_with_arithmetic_of_its_own_is_refused(cls):
    with pytest.raises(TypeError, match=cls.__name__):
        jit(lambda x: np.sum(np.sin(x)) + x[1])(np.ones(3).view(cls))


@pytest.mark.parametrize("x", [array.array("d", [1, 2]), memoryview(np.ones(2)), (ctypes.c_double * 2)(1, 2)], ids=type)
def test_other_buffers_are_refused_by_name(x):
    with pytest.raises((TypeError, enzpy.CompileError), match=type(x).__name__):
        autodiff(Reverse, weighted, Active(1.0), Const(x))
