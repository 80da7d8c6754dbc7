import numpy as np
import pytest
import scipy.linalg
from linalg_checks import assert_same, check, check_values, positive, rand
from numpy.linalg import LinAlgError

from enzpy import CompileError, grad, jit, jvp

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

SHAPES = [(4, 4), (6, 3), (3, 6), (1, 1), (30, 20)]


def eigenpairs(a):
    return *np.linalg.eigh(a), *np.linalg.eigh(a, "U"), np.linalg.eigvalsh(a)


def thin_factors(a):
    return *np.linalg.svd(a, full_matrices=False), *np.linalg.qr(a), np.linalg.svdvals(a), np.linalg.pinv(a)


def full_factors(a):
    return *np.linalg.svd(a), *np.linalg.qr(a, "complete")


def fit(a, v, b):
    return np.linalg.lstsq(a, v), np.linalg.lstsq(a, b, rcond=1e-9)


def test_eigenpairs():
    for n in (1, 4, 30):
        check(eigenpairs, positive(n))
    check_values(eigenpairs, np.zeros((0, 0)))


def test_scipys_decompositions():
    def f(a, v):
        x, _, rank, values = scipy.linalg.lstsq(a[:, 1:], v)
        return scipy.linalg.eigh(a, lower=False), scipy.linalg.pinv(a[1:]), x, values * rank

    for n in (4, 12):
        check(f, positive(n), rand(n))
    with pytest.raises(CompileError, match="residues"):
        jit(scipy.linalg.lstsq)(rand(3, 2), rand(3))


def test_thin_factors():
    for shape in SHAPES:
        check(thin_factors, rand(*shape))
    check_values(thin_factors, np.zeros((0, 3)))


def test_full_factors():
    for shape in [(4, 4), (4, 3), (3, 4)]:
        check(full_factors, rand(*shape))
    for shape in [(7, 3), (3, 7), (3, 0), (0, 3)]:
        check_values(full_factors, rand(*shape))


def test_columns_that_lapack_is_free_to_choose_have_no_derivative():
    u = jvp(lambda a: np.linalg.svd(a).U, (rand(5, 2),), (rand(5, 2, key=1),))[1]
    assert np.isfinite(u[:, :2]).all() and np.isnan(u[:, 2:]).all()
    check(lambda a: np.linalg.svd(a).U[:, :2], rand(5, 2))


def test_stacks_of_strided_float32():
    def f(a):
        return eigenpairs(a), thin_factors(a[..., :2])

    check_values(f, positive(2, 3).astype(np.float32)[::-1])
    check(lambda a: np.linalg.eigh(a), positive(2, 3).astype(np.float32)[::-1])


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.linalg.eigh(a[:3]).eigenvectors[0] @ np.linalg.eigvalsh(a[1:]),
        lambda a: np.linalg.svd(a).U[0, :3] @ np.linalg.svd(a, compute_uv=False),
        lambda a: np.linalg.qr(a).Q[0] @ np.linalg.qr(a, "r")[1],
        lambda a: np.sum(np.linalg.pinv(a) ** 3),
    ],
    ids=["eigh", "svd", "qr", "pinv"],
)
def test_second_derivatives(f):
    check(f, rand(4, 3), order=2)


def test_repeated_values_do_not_spoil_what_is_symmetric_in_them():
    def f(a):
        return np.sum(np.linalg.eigh(a)[0] ** 2) + np.linalg.norm(a, "nuc") + np.trace(np.linalg.pinv(a))

    assert_same(grad(f)(np.eye(5)), 2 * np.eye(5))


def test_the_vectors_of_repeated_values_have_no_derivative_but_the_others_do():
    def logarithm(a):
        values, vectors = np.linalg.eigh(a)
        return np.sum((vectors * np.log(values)) @ vectors.T)

    v = rand(3)
    for a in (np.eye(3), 2 * np.eye(3) + np.outer(v, v)):
        assert np.isnan(grad(logarithm)(a)).any()
    check(lambda a: np.linalg.eigh(a)[1][:, -1] ** 2, np.diag([1.0, 1.0 + 2e-16, 3.0]))


def test_least_squares():
    for m, n in SHAPES:
        check(fit, rand(m, n), rand(m), rand(m, 2))
    check_values(fit, np.ones((4, 3)), rand(4), rand(4, 2))


def test_a_pseudo_inverse_at_constant_rank():
    check(lambda x, y: np.linalg.pinv(x @ y, 1e-10), rand(6, 2), rand(2, 5))


def test_rank_and_condition():
    def f(a):
        ranks = np.linalg.matrix_rank(a), np.linalg.matrix_rank(a[:, :2] @ a[:2]), np.linalg.matrix_rank(a, tol=1.0)
        return ranks, np.linalg.cond(a), np.linalg.cond(a, -2)

    check_values(f, rand(5, 5))


def test_a_polynomial_fit():
    def f(x, y, w):
        return np.polyfit(x, y, 2), np.polyfit(x, np.stack((y, w), axis=1), 1, w=w)

    check(f, rand(7), rand(7, key=1), rand(7, key=2) + 2)


def test_norms_of_vectors():
    def f(v, a):
        each = [np.linalg.norm(v, order) for order in (None, 0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)]
        return each, np.linalg.norm(a), np.linalg.norm(a, axis=1, keepdims=True), np.linalg.vector_norm(a, ord=1)

    check(f, rand(5), rand(2, 3, 4))


def test_norms_of_matrices():
    def f(a, stack):
        each = [np.linalg.norm(a, order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
        return each, np.linalg.norm(stack, 1, (2, 0), True), np.linalg.matrix_norm(stack)

    check(f, rand(3, 4), rand(2, 3, 4))


def test_norms_keep_their_types():
    check_values(
        lambda n, x, e: (np.linalg.norm(n), np.linalg.norm(x), np.linalg.norm(e)),
        np.arange(4),
        rand(3).astype(np.float32),
        np.zeros(0),
    )


def test_norms_are_flat_at_zero():
    def f(a):
        return np.linalg.norm(a) + np.linalg.norm(a[0], 3) + np.linalg.norm(a, 2) + np.linalg.norm(a, axis=0).sum()

    assert_same(grad(f)(np.zeros((2, 2))), np.zeros((2, 2)))


def test_errors():
    with pytest.raises(LinAlgError, match="did not converge"):
        jit(np.linalg.svd)(np.full((3, 3), np.nan))
    with pytest.raises(LinAlgError, match="Incompatible dimensions"):
        jit(fit)(rand(3, 2), rand(4), rand(3, 2))
    with pytest.raises(CompileError, match="mode='raw'"):
        jit(lambda a: np.linalg.qr(a, "raw"))(rand(2, 2))
    with pytest.raises(CompileError, match="expected a matrix"):
        jit(np.linalg.eigh)(rand(2))
    with pytest.raises(CompileError, match="is for matrices"):
        jit(lambda v: np.linalg.norm(v, "fro"))(rand(2))
