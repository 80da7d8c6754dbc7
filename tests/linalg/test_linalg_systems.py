import numpy as np
import pytest
import scipy.linalg
from linalg_checks import assert_same, check, check_values, layouts, positive, rand, regular
from numpy.linalg import LinAlgError
from processors import code_typed

import enzpy
from enzpy import Array, Reverse, grad, hessian, jit
from enzpy.runtime import blas

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def general(a, v, b):
    return np.linalg.solve(a, v), np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)


def triangular(a, v, b):
    return (
        np.linalg.cholesky(a),
        np.linalg.cholesky(a, upper=True),
        scipy.linalg.solve_triangular(a, v, lower=True),
        scipy.linalg.solve_triangular(a, b, trans="T"),
        scipy.linalg.solve_triangular(a, b, unit_diagonal=True, check_finite=False),
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b),
    )


@pytest.mark.parametrize(("f", "make"), [(general, regular), (triangular, positive)])
def test_every_size(f, make):
    for n in (1, 3, 8, 40):
        check(f, make(n), rand(n), rand(n, 4))
    check_values(f, np.zeros((0, 0)), np.zeros(0), np.zeros((0, 2)))


@pytest.mark.parametrize(("f", "make"), [(general, regular), (triangular, positive)])
def test_every_layout(f, make):
    for n in (3, 30):
        for args in list(zip(layouts(make(n)), layouts(rand(n)), layouts(rand(n, 3))))[2:]:
            check_values(f, *args)


def test_second_derivatives_of_general_systems():
    def f(a, b):
        return np.sum(np.linalg.solve(a, b) ** 2) + np.linalg.det(a) * np.linalg.slogdet(a).logabsdet

    for n in (3, 8):
        check(f, regular(n), rand(n, 2), order=2)


def test_second_derivatives_of_a_gaussian_likelihood():
    def f(a, v):
        lower = np.linalg.cholesky(a)
        return np.sum(scipy.linalg.solve_triangular(lower, v, lower=True) ** 2) + np.sum(np.log(np.diag(lower)))

    check(f, positive(7), rand(7), order=2)


def test_stacks_and_float32():
    def f(a, b):
        return np.linalg.solve(a, b), np.linalg.det(a), np.linalg.cholesky(a)

    for n in (2, 3, 5):
        for count in (1, 20):
            check(f, positive(count, n), rand(20, n, 2))
    a, v = regular(2, 1, 3).astype(np.float32), rand(3).astype(np.float32)
    check_values(lambda a, v: (np.linalg.solve(a, v), np.linalg.slogdet(a), np.linalg.solve(a, np.eye(3))), a, v)


def test_integers():
    check_values(general, np.array([[1, 2], [3, 4]]), np.array([1, 0]), np.eye(2, dtype=np.int32))


@pytest.mark.parametrize("n", [1, 3, 4])
@pytest.mark.parametrize(("f", "make"), [(general, regular), (triangular, positive)])
def test_small_fixed_systems_are_unrolled(f, make, n):
    def fixed(size, x, v):
        a = x.reshape(size, size)
        return f(a, v.reshape(size), np.sin(a))

    args = make(n).ravel(), rand(n)
    assert_same(jit(fixed)(enzpy.Val(n), *args), fixed(n, *args))
    assert "linalg" not in code_typed(fixed, (enzpy.Val(n), Array[float, 1], Array[float, 1]))
    if n == 3:
        enzpy.testing.check_gradients(fixed, enzpy.Val(n), *args)


def test_the_gradient_reuses_the_factorisation():
    text = code_typed(lambda a, v: np.sum(np.linalg.solve(a, v)), (Array[float, 2], Array[float, 1]), Reverse)
    assert (text.count("linalg lu"), text.count("linalg solve")) == (1, 2)


def test_results_and_operands_that_are_then_overwritten():
    def f(a, v):
        for _ in range(2):
            lower = np.linalg.cholesky(a)
            x = np.linalg.solve(a, v)
            lower *= x
            x *= x
            a += 0.1 * lower
            v[:] = x
        return np.sum(x)

    check(f, positive(5), rand(5))


def cofactors(a):
    def minor(i, j):
        return np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    return np.array([[(-1) ** (i + j) * minor(i, j) for j in range(len(a))] for i in range(len(a))])


@pytest.mark.parametrize("n", [1, 2, 3, 9])
def test_the_gradient_of_a_determinant_of_zero(n):
    gradient = grad(np.linalg.det)
    missing = regular(n) * (np.arange(n) != n // 2)
    for a in (missing, missing.T.copy(), np.zeros((n, n)), np.ones((n, n)), np.eye(n, k=1)):
        np.testing.assert_allclose(gradient(a), cofactors(a), rtol=1e-10, atol=1e-9)


def test_the_hessian_of_a_determinant_of_zero_is_right_or_nan():
    want = np.array([[0.0, 0, 0, 1], [0, 0, -1, 0], [0, -1, 0, 0], [1, 0, 0, 0]])
    assert_same(hessian(lambda x: np.linalg.det(x.reshape(2, 2)))(np.ones(4)), want)
    got = hessian(np.linalg.det)(np.ones((2, 2))).reshape(4, 4)
    assert np.all(~np.isfinite(got) | (got == want))


def test_a_determinant_whose_pivots_overflow_on_the_way():
    check_values(general, np.diag([1e200, 1e200, -1e-200, 1e-200]), rand(4), rand(4, 1))
    assert jit(np.linalg.slogdet)(np.zeros((2, 2))) == (0.0, -np.inf)


def test_a_system_that_is_not_chosen_contributes_nothing():
    def f(a, b, keep):
        return np.sum(np.where(keep[:, None, None], np.linalg.solve(a, b), 0.0))

    a, b = regular(2, 5), rand(5, 1)
    a[0] = np.nan
    da, db = grad(f, (0, 1))(a, b, np.array([False, True]))
    assert not da[0].any()
    assert_same(db, np.linalg.solve(a[1].T, np.ones((5, 1))))


def test_powers():
    def f(a, n):
        return [np.linalg.matrix_power(a, k) for k in (0, 1, 5, -2)], np.linalg.matrix_power(a, n)

    for n in (0, 3, -2):
        check(f, regular(5) / 3, n)
    check_values(lambda a, n: np.linalg.matrix_power(a, n), np.array([[1, 1], [1, 0]]), 80)


def test_the_exponential():
    for scale in (0.01, 4.0):
        check(scipy.linalg.expm, scale * rand(5, 5))
    check_values(scipy.linalg.expm, rand(2, 3, 3))


def test_scipys_names_for_the_same_things():
    def f(a, b):
        return (
            scipy.linalg.solve(a, b, transposed=True),
            scipy.linalg.solve(a, b, assume_a="pos"),
            scipy.linalg.solve(a, b, assume_a="sym", lower=True),
            scipy.linalg.cholesky(a),
            scipy.linalg.inv(a),
            scipy.linalg.block_diag(a, b, 1.0),
            scipy.linalg.toeplitz(a[0], a[1, 1:]),
            scipy.linalg.toeplitz(a[0]),
            scipy.linalg.circulant(a[0]),
            scipy.linalg.det(a),
            scipy.linalg.norm(a),
            scipy.linalg.eigvalsh(a, lower=False),
            scipy.linalg.svd(b),
            scipy.linalg.svdvals(b),
            scipy.linalg.qr(b),
            scipy.linalg.qr(b, mode="economic"),
        )

    check_values(f, positive(5), rand(5, 2))


def test_one_lu_factorisation_for_several_systems():
    def f(a, v, b):
        factor = scipy.linalg.lu_factor(a)
        return factor, scipy.linalg.lu_solve(factor, v), scipy.linalg.lu_solve(factor, b, trans=1)

    for n in (3, 9):
        check(f, regular(n), rand(n), rand(n, 2))


@pytest.mark.parametrize("lower", [False, True])
def test_a_factor_that_was_made_beforehand(lower):
    factor = scipy.linalg.cho_factor(positive(5), lower=lower)
    check(lambda v: scipy.linalg.cho_solve(factor, v), rand(5))


@pytest.mark.parametrize(
    ("f", "a", "error", "message"),
    [
        (np.linalg.inv, np.ones((3, 3)), LinAlgError, "Singular"),
        (np.linalg.inv, np.ones((20, 20)), LinAlgError, "Singular"),
        (np.linalg.inv, np.ones((2, 3)), LinAlgError, "square, but is 2 by 3"),
        (lambda x: np.linalg.solve(x.reshape(2, 2), x[:2]), np.ones(4), LinAlgError, "Singular"),
        (lambda a: np.linalg.solve(a, a[0, 1:]), np.eye(3), ValueError, r"shape \(3,3\) for one of shape \(2,\)"),
        (np.linalg.cholesky, -np.eye(3), LinAlgError, "not positive definite"),
        (np.linalg.cholesky, np.ones((20, 20)), LinAlgError, "not positive definite"),
        (lambda x: np.linalg.cholesky(x.reshape(2, 2)), np.ones(4), LinAlgError, "not positive definite"),
        (lambda a: scipy.linalg.solve_triangular(a, a), np.eye(3, k=1), LinAlgError, "singular"),
        (scipy.linalg.cho_factor, np.diag([1.0, np.inf]), ValueError, "infs or NaNs"),
    ],
)
def test_errors(f, a, error, message):
    with pytest.raises(error):
        f(a)
    with pytest.raises(error, match=message):
        jit(f)(a)


def test_scipys_library_serves_where_numpys_cannot_be_found(monkeypatch):
    library = blas.from_scipy()
    monkeypatch.setattr(blas, "provider", lambda: library)
    check_values(lambda a: (np.linalg.solve(a, a.T) @ a, np.linalg.svdvals(a), np.linalg.eigvalsh(a)), regular(30))
