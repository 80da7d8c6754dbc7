"""A Series means what it means in pandas, or is refused with the remedy `to_numpy()`."""

import dataclasses

import numpy as np
import pytest
import scipy.special

import enzpy
from enzpy import CompileError, grad, hessian, jacobian, jit, value_and_grad, vjp
from enzpy.rules import external, inactive

pd = pytest.importorskip("pandas")

pytestmark = [pytest.mark.usefixtures("unoptimised_llvm"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

S, T = pd.Series([1.0, -2.0, 4.0, 8.0]), pd.Series([3, 0, 1, 2])
X = np.array([0.5, 1.5, 2.5, 3.5])


def close(got, want):
    if isinstance(want, tuple):
        for ours, theirs in zip(got, want, strict=True):
            close(ours, theirs)
    else:
        np.testing.assert_allclose(got, np.asarray(want, float), rtol=1e-12)


def changed_in_place(s, t):
    r = alias = 2 * s
    r -= t
    r[r < 0] = 0.0
    r[1:3] += 1
    r.iloc[-1] = 5
    total = np.zeros(4)
    total += s
    return alias, total.std()


def carried(s, t):
    r = s
    for k in range(len(s)):
        r = r * 0.5 + t if s[k] > 0 else r[::-1][::-1]
    return r.std()


PROGRAMS = {
    "spread": lambda s, t: (s.std(), s.var(), np.std(s), np.var(s, ddof=1), (s * t).std(ddof=0), np.exp(s).var()),
    "nan": lambda s, t: (np.sum(r := np.log(s)), r.mean(), r.std(), np.max(r), r.min(), r.prod(), r.median(), sum(r)),
    "nan_kept": lambda s, t: (np.cumsum(r := np.sqrt(s)), r.cumprod(), np.argmax(r), r.sum(skipna=False), r.all()),
    "values": lambda s, t: (s.values.std(), s.to_numpy()[-1], np.asarray(s)[1:] * np.array(s)[:-1], len(s), s.shape),
    "keys": lambda s, t: (s[2], s[:3][1], s.iloc[-1], s[t], X[t], X[s > 0], s[X > 1].mean(), s[1:].iat[0]),
    "masks": lambda s, t: (np.sum(s[s > 0] * t[s > 0]), s[1:] * t[1:], (s == 4) | ~(t != 0), s[1:] * X[:-1]),
    "operators": lambda s, t: (X - s, 2 / s, s**t, -s, abs(s), s @ t, X @ s, t // 2, t % 2, [1, 2, 3, 4] * s, s.dot(X)),
    "numbers": lambda s, t: (t.astype(np.uint8) * np.int64(100), [k * 100 for k in t.astype(np.uint8)], max(s)),
    "ufuncs": lambda s, t: (np.maximum(s, t).std(), scipy.special.expit(s).std(), np.multiply(X, s).var()),
    "clip": lambda s, t: (np.clip(s, 0, 3).std(), s.clip(3, 0), s.clip(upper=np.nan), s.clip(t), np.round(s / 3, 1)),
    "classes": lambda s, t: (isinstance(s, np.ndarray), isinstance(2 * s, pd.Series), hasattr(s, "values")),
    "order": lambda s, t: (X[np.argsort(s)], np.argsort(np.log(s)), s.argsort().std(), np.flip(s).iloc[0], s.take(t)),
    "moved": lambda s, t: (np.repeat(s, t).std(), np.repeat(X, t).std(), np.take(X, t), np.split(s, [1])[1].std()),
    "by_position": lambda s, t: (np.maximum.accumulate(s).std(), np.add.reduce(np.log(s)), np.clip(X, s, 3).std()),
    "two_results": lambda s, t: (np.modf(s / 3)[0].std(), list(reversed(s)), np.reshape(s, (-1, 1)).std()),
    "in_place": changed_in_place,
    "carried": carried,
}


@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_it_follows_pandas(f):
    close(jit(f)(S, T), f(S, T))


def test_vectorized_functions():
    plain, ufunc = np.vectorize(lambda v: 2 * v), pytest.importorskip("numba").vectorize(["f8(f8)"])(lambda v: 2 * v)
    close(jit(lambda s: (plain(s).std(), ufunc(s).std()))(S), (plain(S).std(), ufunc(S).std()))


def stale(s):
    r = 2 * s
    before = r.to_numpy()
    r += 1
    return before[0]


REFUSED = {
    "label": lambda s: s[s > 1.5][1],
    "slices": lambda s: np.sum(s[1:] * s[:-1]),
    "reversed": lambda s: s + s[::-1],
    "one_row": lambda s: s * s[:1],
    "mask": lambda s: s[(s > 0)[::-1]],
    "last": lambda s: s[-1],
    "in": lambda s: 4.0 in s,
    "method": lambda s: s.shift(1),
    "function": lambda s: np.reshape(s, 4),
    "by_zero": lambda s: 1 // (0 * s.astype(int)),
    "external": lambda s: SPREAD(s),
}
SPREAD = inactive(external(lambda s: s.std(), returns=float))


@pytest.mark.parametrize("f", REFUSED.values(), ids=REFUSED)
def test_the_rest_is_refused(f):
    with pytest.raises((CompileError, ValueError, ZeroDivisionError), match="to_numpy"):
        jit(f)(S)


def test_values_taken_before_a_change_are_refused():
    with pytest.raises(CompileError):
        jit(stale)(S)


def test_derivatives():
    def sharpe_ratio(a, s):
        return (a * s - 0.05).mean() / (a * s).std() + np.sum(np.log(a * s))

    value, slope = value_and_grad(sharpe_ratio)(1.5, S)
    close((value, slope), (sharpe_ratio(1.5, S), 0.05 / S.std() / 1.5**2 + 3 / 1.5))
    close(hessian(lambda a, s: (a * s).var())(1.5, S), 2 * S.var())
    close(jacobian(lambda p, s: p[0] * s[1:] - p[1])(X[:2], S), np.stack([S[1:], -np.ones(3)], 1))
    close(enzpy.jvp(lambda a: a * S, (2.0,), (1.0,)), (2 * S, S))
    close(vjp(lambda a, s: a * s, 2.0, S)[1](X)[0], X @ S)
    close(enzpy.jvp(lambda s: s.mean(), (S,), (X,))[1], X.mean())
    enzpy.autodiff(enzpy.Reverse, lambda s: np.sum(s * s), enzpy.Duplicated(S, shadow := np.zeros(4)))
    close(shadow, 2 * S)
    close(grad(lambda s: s.var())(S), 2 * (S - S.mean()) / 3)


def test_any_two_of_one_length_need_the_same_labels():
    with pytest.raises(ValueError, match="align"):
        jit(lambda s, t, u: np.sum(t * u))(S, pd.Series(X[:2], ["a", "b"]), pd.Series(X[:2], ["b", "a"]))


def test_wherever_it_is_kept():
    @dataclasses.dataclass
    class Data:
        y: object

    def f(a, data, columns):
        return a * (S.std() + data.y.std() + columns["y"].std() + sum(each.std() for each in columns["all"]))

    args = Data(S), {"y": 2 * S, "all": [S, T]}
    close(grad(f)(2.0, *args), f(1.0, *args))


@pytest.mark.parametrize("index", [pd.Index([2, 0, 1, 3], object), pd.MultiIndex.from_product([[1, 0], [0, 1]])])
def test_ints_among_other_labels_are_no_positions(index):
    s = pd.Series(X, index)
    close(jit(lambda s: np.sum(s * s) + s.iloc[0])(s), X @ X + X[0])
    with pytest.raises(CompileError, match="labels"):
        jit(lambda s: s[0])(s)


@pytest.mark.parametrize("data", [pd.DataFrame({"a": X}), pd.Index(X), pd.Series(["a", "b"])], ids=type)
def test_other_objects_of_pandas_are_refused(data):
    with pytest.raises(TypeError, match="to_numpy"):
        jit(lambda data: np.sum(data))(data)
