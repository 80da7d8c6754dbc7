"""Matrices whose values are equal, tiny or zero: a derivative is right or NaN, and right wherever it can be."""

import numpy as np
import pytest
from linalg_checks import rand

from enzpy import grad, hessian, hvp, jacobian, jit, jvp, vjp
from enzpy.testing import check_gradients

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
linalg = pytest.importorskip("scipy.linalg")
LEFT, RIGHT = (np.linalg.qr(rand(3, 3, key=key))[0] for key in (1, 2))
WEIGHTS, DIRECTION = (rand(3, 3, key=key) + rand(3, 3, key=key).T for key in (3, 4))
CLOSE = [(0, 0, 1), (1e-3, 1e-3, 2), (1e-17, 2e-17, 1), (1e-20, 0, 1), (1, 1, 1), (0.5, 0.5 + 1e-13, 1), (0, 0, 0)]
SYMMETRIC = [(basis * values) @ basis.T for values in CLOSE for basis in (LEFT, np.eye(3))]


def assert_right_or_nan(got, want, tolerance=1e-6):
    np.testing.assert_allclose(np.where(np.isfinite(got), got, want), want, rtol=tolerance, atol=tolerance)


def check_both_modes(f, a, want, direction):
    tolerance = 1e-4 if a.dtype == np.float32 else 1e-6
    assert_right_or_nan(grad(f)(a), want, tolerance)
    assert_right_or_nan(jvp(f, (a,), (direction.astype(a.dtype),))[1], np.sum(want * direction), tolerance)


def of_matrix(scalar):
    def f(a):
        values, vectors = np.linalg.eigh(0.5 * (a + a.T))
        return np.sum(WEIGHTS * ((vectors * scalar(values)) @ vectors.T))

    return f


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_exponential_by_eigh(dtype):
    f = of_matrix(np.exp)
    for a in SYMMETRIC:
        check_both_modes(f, a.astype(dtype), linalg.expm_frechet(a, WEIGHTS)[1], DIRECTION)


def test_equal_values_behind_a_choice():
    square = of_matrix(lambda w: w)
    gradient = grad(lambda a, chosen: np.where(chosen, square(a), 0.0))
    assert_right_or_nan(gradient(np.diag([0.0, 0.0, 1.0]), True), WEIGHTS)
    assert not gradient(np.diag([0.0, 0.0, 1.0]), False).any()


def test_a_function_that_rounds_to_zero_on_the_equal_values():
    gradient = grad(of_matrix(lambda w: np.exp(1e-3 * w) - 1))
    assert_right_or_nan(1e3 * gradient(SYMMETRIC[0]), linalg.expm_frechet(1e-3 * SYMMETRIC[0], WEIGHTS)[1])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_exponential_by_svd(dtype):
    def f(a):
        u, s, _ = np.linalg.svd(a)
        squares = np.zeros(3, a.dtype)
        squares[: len(s)] = s * s
        return np.sum(WEIGHTS * ((u * np.exp(squares)) @ u.T))

    for a in [(LEFT * values) @ RIGHT for values in CLOSE] + [np.outer(LEFT[0], RIGHT[0, :2])]:
        want = 2 * linalg.expm_frechet(a @ a.T, WEIGHTS)[1] @ a
        check_both_modes(f, a.astype(dtype), want, DIRECTION[:, : a.shape[1]])


def test_the_curvature_of_a_sum_over_equal_values():
    def f(a):
        w = np.linalg.eigvalsh(0.5 * (a + a.T))
        return np.sum(np.exp(w) - w)  # whose slope at zero is zero by accident

    def twice_in_reverse(a, direction):
        return np.sum(grad(f)(a) * direction)

    for a in SYMMETRIC:
        for direction in (DIRECTION, DIRECTION * (1 - np.eye(3))):
            if np.any(np.diag(direction)) or not np.any(np.diff(np.diag(a))[:1]):
                want = linalg.expm_frechet(a, direction)[1]
                assert_right_or_nan(hvp(f, a, direction), want)
                assert_right_or_nan(grad(twice_in_reverse)(a, direction), want)


def test_the_hessian_of_an_energy_at_rest():
    def f(a):
        return np.sum((np.linalg.eigvalsh(0.5 * (a + a.T)) - 1) ** 2)

    unit = np.eye(9).reshape(3, 3, 3, 3)
    assert_right_or_nan(hessian(f)(np.eye(3)), unit + unit.transpose(1, 0, 2, 3))


@pytest.mark.parametrize("hessian", [hessian, lambda f: jacobian(lambda a: grad(f)(a)[-1, -1])])
def test_the_hessian_of_singular_values_that_are_zero(hessian):
    second = hessian(lambda a: np.sum(np.linalg.svdvals(a) ** 2))
    for a in (np.eye(3, 2) * [1.0, 0.0], np.eye(2, 3) * [1.0, 0.0, 0.0], np.zeros((2, 2)), np.ones((3, 2))):
        got = second(a).reshape(-1, a.size)
        assert_right_or_nan(got, 2 * np.eye(a.size)[-len(got) :])


def test_the_largest_value_of_a_matrix_of_rank_one():
    a = np.outer([0.3, 0.5, 0.7], [0.3, 0.5, 0.7])
    check_gradients(lambda a: np.linalg.eigvalsh(a)[-1] + np.linalg.norm(a, 2), a, order=2)
    check_gradients(lambda a: np.linalg.eigh(a)[1][:, -1] ** 2 + np.linalg.svd(a)[0][:, 0] ** 2, a)


def test_the_small_values_of_a_graded_matrix_keep_their_derivatives():
    def inverse_by_eigh(a):
        values, vectors = np.linalg.eigh(0.5 * (a + a.T))
        return np.sum(weights * ((vectors / values) @ vectors.T))

    scales = np.array([1.0, 1e-7, 1e-8])
    grading = np.outer(scales, scales)
    core, weights = np.eye(3) + 0.1 * DIRECTION, WEIGHTS * grading
    want = -np.linalg.inv(core) @ WEIGHTS @ np.linalg.inv(core)
    np.testing.assert_allclose(grad(inverse_by_eigh)(core * grading) * grading, want, atol=1e-5)
    tangent = jvp(inverse_by_eigh, (core * grading,), (DIRECTION * grading,))[1]
    np.testing.assert_allclose(tangent, np.sum(want * DIRECTION), rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_qr_of_dependent_columns(dtype):
    def f(a):
        q, r = np.linalg.qr(a)
        return np.sum(q * q) + np.sum(q @ r)

    for a in (np.outer(rand(5), rand(3)), rand(5, 2) @ rand(2, 3), np.outer(rand(3), rand(4))):
        check_both_modes(f, a.astype(dtype), np.ones(a.shape), rand(*a.shape))


def test_qr_keeps_the_columns_that_are_determined():
    check_gradients(lambda a: np.linalg.qr(a)[0][:, :2] ** 2, rand(5, 2) @ rand(2, 4))
    check_gradients(lambda a: np.linalg.qr(a)[0] ** 2, rand(3, 2) @ rand(2, 3))


def test_a_truncated_pseudo_inverse_of_deficient_rank():
    left, right = (np.linalg.qr(rand(n, 4))[0] for n in (6, 4))
    check_gradients(lambda a: np.linalg.pinv(a, 0.1), (left * [1.0, 0.01, 0.0, 0.0]) @ right)


def test_results_reach_python_as_numpy_and_scipy_give_them():
    def f(a):
        return np.linalg.eigh(a), np.linalg.svd(a), np.linalg.qr(a), np.linalg.slogdet(a), linalg.svd(a)

    assert list(map(type, jit(f)(WEIGHTS))) == list(map(type, f(WEIGHTS)))
    assert jvp(np.linalg.slogdet, (WEIGHTS,), (WEIGHTS,))[1].logabsdet == pytest.approx(3)
    result, pullback = vjp(np.linalg.slogdet, WEIGHTS)
    np.testing.assert_allclose(pullback(result._replace(logabsdet=1.0))[0], np.linalg.inv(WEIGHTS))


def cofactors(a):
    minors = [[np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) for j in range(len(a))] for i in range(len(a))]
    return np.array(minors) * (-1.0) ** np.add.outer(*[np.arange(len(a))] * 2)


@pytest.mark.parametrize("n", [2, 5, 16, 30])
def test_cofactors_at_any_rank_and_scale(n):
    gradient, full = grad(np.linalg.det), rand(n, n)
    matrices = [np.eye(n, k=1), np.eye(n, k=-1), np.triu(full, 1), np.eye(n, k=2), full, full * (np.arange(n) != 1)]
    matrices += [np.diag([0.0, 1e-60, *np.ones(n - 2)]), np.eye(n, k=1) + 1e-40 * np.eye(n)]
    for a in matrices:
        for scale in (1.0, 1e-240 ** (1 / (n - 1)), 1e290 ** (1 / (n - 1))):
            want = cofactors(a * scale)
            np.testing.assert_allclose(gradient(a * scale), want, rtol=1e-9, atol=1e-12 * np.max(np.abs(want)))


def test_higher_derivatives_of_a_determinant():
    check_gradients(lambda a: grad(np.linalg.det)(a), rand(5, 5), order=2)
