"""Holds compiled functions to NumPy's and SciPy's results, and their derivatives to finite differences."""

import numpy as np

from enzpy import jit
from enzpy.testing import check_gradients


def rand(*shape, key=0):
    return np.random.default_rng([key, *shape]).uniform(-1.0, 1.0, shape)


def regular(*shape, key=0):
    """Well conditioned, yet in need of pivoting."""
    n = shape[-1]
    return rand(*shape, n, key=key) + np.roll(np.eye(n), 1, axis=0) * (1 + n**0.5)


def positive(*shape, key=0):
    """Positive definite by either triangle, which differ, so that reading the wrong one shows."""
    n = shape[-1]
    return rand(*shape, n, key=key) + np.diag(n + np.arange(n))


def layouts(a):
    """The same values by rows, by columns, with gaps, and backwards."""
    spaced = np.zeros([2 * n for n in a.shape], a.dtype)[(slice(None, None, 2),) * a.ndim]
    spaced[...] = a
    return [a, np.asfortranarray(a), spaced, np.flip(np.flip(a).copy())]


def assert_same(got, want, rtol=1e-10):
    if isinstance(want, tuple | list):
        assert len(got) == len(want)
        for one, other in zip(got, want):
            assert_same(one, other, rtol)
        return
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    rtol = 1e-4 if want.dtype == np.float32 else rtol
    scale = np.max(np.abs(want[np.isfinite(want)].astype(float)), initial=0.0)
    np.testing.assert_allclose(got, want, rtol=rtol, atol=0.01 * rtol * scale)


def check_values(f, *args, rtol=1e-10):
    with np.errstate(all="ignore"):
        want = f(*(x.copy() if isinstance(x, np.ndarray) else x for x in args))
    assert_same(jit(f)(*args), want, rtol)


def check(f, *args, order=1):
    check_gradients(f, *args, order=order)
    check_values(f, *args)
