"""New arrays have NumPy's order in memory, wherever a program or its caller can tell."""

import copy
import itertools

import numpy as np
import pytest

from enzpy import Array, code_typed, hessian, jit, jvp, value_and_grad
from enzpy.rules import reverse_rule

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
M = np.arange(1.0, 7.0).reshape(2, 3)
PICK = np.array([0, 1, 1])


def order_of(x):
    return [axis for axis in np.argsort(np.abs(x.strides)) if x.shape[axis] > 1], x.flags.forc


def in_order(x, axes):
    return np.ascontiguousarray(x.transpose(axes)).transpose(np.argsort(axes))


GROUPS = {
    "ufuncs": lambda a, b: (2 * a, a + b, b[:1] * a, a[:, :1] - b[0], np.where(a > 3, a, 0), a.T * 2, a[::-1] + 1),
    "copies": lambda a, b: (a.copy(), np.copy(a), np.array(a), a.astype(int), a.copy("A"), copy.deepcopy(a)),
    "like": lambda a, b: (np.zeros_like(a), np.full_like(a, 2), np.array(np.broadcast_to(a[0], a.shape))),
    "joins": lambda a, b: (np.concatenate([a, b]), np.stack([a, a], 1), np.stack([a * k for k in range(len(a))])),
    "indices": lambda a, b: (a[PICK], a[:, PICK], a[PICK, :, PICK], np.take(a, PICK, 1), np.delete(a, [0], 1)),
    "reductions": lambda a, b: (a.sum(1), a.max(0, keepdims=True), np.cumsum(a, 1), np.einsum("ijk,ijk->ki", a, b)),
    "others": lambda a, b: (np.sort(a), np.pad(a, 1), np.roll(a, 1, 0), np.gradient(a, axis=1), np.insert(a, 1, 0, 1)),
    "views": lambda a, b: ((2 * a).T, (2 * a)[:, 1:], (2 * a).reshape(2, 3, 2, 2), np.ascontiguousarray(2 * a)),
}


@pytest.mark.parametrize("name", GROUPS)
def test_results_are_in_numpys_order(name):
    f, x = GROUPS[name], np.arange(24.0).reshape(2, 3, 4)
    compiled = jit(f)
    for first, second in itertools.product(itertools.permutations(range(3)), [(0, 2, 1), (2, 1, 0)]):
        args = in_order(x, first), in_order(x, second)
        for k, (got, want) in enumerate(zip(compiled(*args), f(*args), strict=True)):
            np.testing.assert_allclose(got, want)
            assert order_of(got) == order_of(want), (k, first, second)


def carried(m):
    t = 2 * m.T
    for _ in range(len(m)):
        t = t + 1
    return t


def ruled(m):
    return 2 * m.T


reverse_rule(ruled)(lambda args, y, dy: (2 * dy.T,))
MAKERS = {
    "ruled": ruled,
    "scaled": lambda m: 2 * m,
    "transposed": lambda m: 2 * m.T,
    "transposed_back": lambda m: np.exp(m.T).T,
    "columns": lambda m: m[:, PICK],
    "beside_a_row": lambda m: m.T * np.ones((len(m) - 1, len(m))),
    "carried": carried,
    "listed": lambda m: [m.T * k for k in range(len(m))][-1],
}
FLATTENERS = {
    "reshape": lambda t: t.reshape(-1),
    "ravel_f": lambda t: t.ravel("F"),
    "contiguous": np.ascontiguousarray,
}


@pytest.mark.parametrize("flattener", FLATTENERS)
@pytest.mark.parametrize("maker", MAKERS)
def test_a_write_goes_through_a_reshaped_array_just_where_it_does_in_numpy(maker, flattener):
    make, flatten = MAKERS[maker], FLATTENERS[flattener]

    def f(m):
        t = make(m)
        flat = flatten(t)
        flat *= 3
        return np.sum(t * t)

    for m in (M / 4, np.asfortranarray(M / 4)):
        y, gradient = value_and_grad(f)(m)
        slope = (f(m * (1 + 1e-6)) - f(m * (1 - 1e-6))) / 2e-6
        assert [y, np.sum(gradient * m)] == pytest.approx([f(m), slope])


def test_a_shallow_copy_of_a_tuple_holds_the_same_arrays():
    m = np.asfortranarray(M)
    (same,), own = jit(lambda m: (copy.copy((m,)), copy.copy(m)))(m)
    assert same is m and own.flags.f_contiguous and not np.shares_memory(own, m)


def test_every_column_of_a_hessian_sees_the_layout_of_the_argument():
    def f(m):
        flat = m.reshape(-1)
        flat *= 3
        return np.sum(m * m)

    for m, curvature in ((M, 18), (np.asfortranarray(M), 2), (np.ones((2, 4))[:, :3], 2)):
        assert np.array_equal(hessian(f)(m).reshape(6, 6), curvature * np.eye(6))


def test_a_tangent_is_in_the_order_of_its_primal():
    y, dy = jvp(lambda m: m.T**2, (M,), (np.ones((2, 3)),))
    assert y.flags.f_contiguous and dy.flags.f_contiguous and np.array_equal(dy, 2 * M.T)


def test_an_order_that_nothing_can_see_costs_nothing():
    text = code_typed(lambda m: np.sum(np.exp(2 * m.T) + 1), (Array[float, 2],))
    assert "alloc" not in text and "select" not in text
