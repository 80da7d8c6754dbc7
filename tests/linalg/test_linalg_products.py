import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from linalg_checks import assert_same, check, check_values, layouts, rand
from processors import code_typed, skip_unless_it_runs

import enzpy
from enzpy import Array, BatchDuplicated, CompileError, Duplicated, Reverse, grad, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")


def product(x, y):
    return x @ y


def weighted_product(x, y, weights):
    return np.sum((x @ y) * weights)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_size_and_layout_of_a_product(dtype):
    compiled, gradient = jit(product), grad(weighted_product, (0, 1))
    for m, k, n in itertools.product((0, 1, 3, 70), repeat=3):
        x, y, weights = (a.astype(dtype) for a in (rand(m, k), rand(k, n, key=1), rand(m, n, key=2)))
        for left, right in itertools.product(layouts(x), layouts(y)):
            np.testing.assert_allclose(compiled(left, right), x @ y, atol=100 * np.finfo(dtype).eps)
            for got, want in zip(gradient(left, right, weights), (weights @ y.T, x.T @ weights)):
                np.testing.assert_allclose(got, want, atol=100 * np.finfo(dtype).eps)


def test_shadows_that_blas_cannot_take():
    def f(x, y):
        return np.sum((x[::2, ::-2] @ y[::-1].T) ** 2) + np.sum(np.broadcast_to(x[0], (9, 12)) @ x.T)

    check(f, rand(14, 12), rand(8, 6))


def test_vectors_and_stacks():
    def f(a, u, v, s, t):
        return a @ v, u @ a, v @ v, s @ v, u @ s, s @ a.T, a.T @ s, s @ t

    check(f, rand(3, 4), rand(3), rand(4), rand(2, 3, 4), rand(3, 1, 4, 2))


def test_stacks_in_three_dimensions_have_code_of_their_own():
    def f(a, b, v):
        return a @ b, np.einsum("bij,bj->bi", b, v)

    for n in (3, 4):
        for counts in ((40, 40, 40), (1, 40, 1), (40, 1, 40)):
            check(f, rand(counts[0], n, n), rand(counts[1], n, n, key=1), rand(counts[2], n))


def test_products_in_a_parallel_loop():
    def f(w, xs):
        total = 0.0
        for k in enzpy.prange(len(xs)):
            total += np.sum(np.tanh(xs[k] @ w))
        return total

    w, xs = rand(30, 20), rand(500, 4, 30)
    assert_same(grad(f)(w, xs), np.einsum("kri,krj->ij", xs, 1 - np.tanh(xs @ w) ** 2))


def test_second_derivatives():
    check(lambda a, b, v: np.sum(np.tanh(a @ b @ a.T) @ v), rand(5, 6), rand(6, 6), rand(5), order=2)


def test_the_other_products():
    def f(a, s, v):
        return (
            np.dot(s, a.T),
            np.dot(a.T, s),
            a.dot(2.0),
            np.inner(s, a),
            np.vdot(a, a.T),
            np.outer(a, v),
            np.kron(a, v),
            np.kron(a, s),
            np.tensordot(s, a),
            np.tensordot(s, s, ((2, 0), (2, 0))),
            np.tensordot(v, v, 0),
            np.vecdot(s, a, axis=-2),
            np.linalg.multi_dot([a, a.T, a, v]),
            np.trace(s, 1, 1, 2),
            a.trace(),
        )

    check(f, rand(3, 4), rand(2, 3, 4), rand(4))


def test_cross():
    def f(u, a, s):
        return np.cross(u, a), np.cross(s, u, axisa=1, axisc=0), np.linalg.cross(a.T, a.T[::-1], axis=0)

    check(f, rand(3), rand(5, 3), rand(2, 3, 4))


def test_types_are_numpys():
    def f(counts, flags, narrow, single):
        return (
            counts @ counts.T,
            flags @ flags.T,
            narrow @ narrow.T,
            single @ counts.T,
            single @ narrow.T,
            narrow[0] @ narrow[1],
        )

    counts = np.arange(12).reshape(3, 4)
    check_values(f, counts, counts % 5 == 0, (counts * 9).astype(np.int8), rand(2, 4).astype(np.float32))


def test_an_operand_that_is_then_overwritten():
    def f(a, x):
        for _ in range(3):
            x[:] = np.tanh(a @ x)
            a @= a.T * 0.3
        np.dot(a, a.T.copy(), out=a)
        return x @ x

    check(f, rand(5, 5), rand(5), order=2)


def test_a_carried_state():
    def f(a, h, steps):
        for _ in range(steps):
            h = np.sin(a @ h)
        return h

    check(f, rand(9, 9), rand(9), 4, order=2)


def test_split_mode_survives_a_change_to_its_arguments():
    a, b = rand(6, 7), rand(7, 5)
    want = grad(lambda a, b: np.sum((a @ b) ** 2), (0, 1))(a, b)
    types = (Duplicated[Array[float, 2]],) * 2
    forward, reverse = enzpy.autodiff_thunk(
        enzpy.ReverseSplitNoPrimal, lambda a, b: np.sum((a @ b) ** 2), enzpy.Active, *types
    )
    assert_same(want, (2 * a @ b @ b.T, 2 * a.T @ a @ b))
    shadows = np.zeros_like(a), np.zeros_like(b)
    arguments = [Duplicated(x, dx) for x, dx in zip((a, b), shadows)]
    tape, _, _ = forward(*arguments)
    a[...] = b[...] = np.nan
    reverse(*arguments, 1.0, tape)
    assert_same(shadows, want)


def test_lanes_add_into_their_own_shadows():
    def f(a, out):
        out[:] = a @ a

    a, seeds = rand(6, 6), (rand(6, 6, key=1), rand(6, 6, key=2))
    shadows = np.ones((6, 6)), np.zeros((6, 6))
    enzpy.autodiff(
        Reverse, f, BatchDuplicated(a, shadows), BatchDuplicated(np.zeros((6, 6)), tuple(s.copy() for s in seeds))
    )
    assert_same(shadows, [start + s @ a.T + a.T @ s for start, s in zip((1, 0), seeds)])


def chosen_rows(w, x, keep):
    return np.sum(np.where(keep[:, None], x @ w, 0.0))


@pytest.mark.parametrize(("rows", "columns"), [(2, 1), (40, 1), (300, 9)])
def test_a_row_that_is_not_chosen_contributes_nothing(rows, columns):
    x, keep = rand(rows, 5), np.arange(rows) > 0
    x[0] = np.nan
    for w in layouts(rand(5, columns))[::2]:
        assert_same(grad(chosen_rows)(w, x, keep), x[1:].T @ np.ones((rows - 1, columns)))
        assert np.isnan(grad(chosen_rows)(w, x, ~keep)).all()


def test_tiles_at_their_edges_and_on_several_threads():
    compiled, threads = jit(product), enzpy.get_num_threads()
    sizes = [(m, 5, n) for m in (5, 6, 7) for n in range(2, 67)] + [(800, 270, 35), (13, 700, 401)]
    try:
        for m, k, n in sizes:
            x, y = rand(m, k), rand(k, n, key=1)
            enzpy.set_num_threads(1)
            alone = compiled(x, y)
            enzpy.set_num_threads(3)
            assert np.array_equal(compiled(x, y), alone)
            assert_same(alone, x @ y)
    finally:
        enzpy.set_num_threads(threads)


WITH_OTHER_VECTORS = """
import sys
sys.path[:0] = {path!r}
import test_linalg_products as tests
tests.test_every_size_and_layout_of_a_product(tests.np.float64)
tests.test_a_row_that_is_not_chosen_contributes_nothing(300, 9)
"""


@pytest.mark.slow(keep=1)
@pytest.mark.parametrize("cpu", ["x86-64-v2", "x86-64-v3"])
def test_processors_with_narrower_tiles_or_none(cpu):
    skip_unless_it_runs(cpu)
    script = WITH_OTHER_VECTORS.format(path=sys.path)
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "ENZPY_CPU": cpu}, check=True)


def test_a_product_adds_straight_into_the_shadow():
    text = code_typed(lambda a, v: np.sum(a @ v), (Array[float, 2], enzpy.Const[Array[float, 1]]), Reverse)
    assert "matmul %d_a," in text


def test_small_fixed_products_are_unrolled():
    def f(angle, points):
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        return np.sum((points @ (turn @ turn).T) ** 3)

    check(f, 0.3, rand(7, 2), order=2)
    assert "matmul" not in code_typed(f, (float, Array[float, 2]), Reverse)


EINSUMS = [
    [("ii", (4, 4)), ("ii->i", (4, 4)), ("ji", (2, 3)), ("ijk->j", (2, 3, 4)), ("...ii->...", (2, 3, 3))],
    [("ij,jk", (2, 3), (3, 4)), ("ij,kj->ki", (2, 3), (4, 3)), ("i,i", (3,), (3,)), ("i,j", (2,), (3,))],
    [("bij,bjk->bik", (2, 3, 4), (1, 4, 2)), ("...j,...j", (2, 1, 3), (4, 3)), ("ij,jk", (2, 1), (3, 4))],
    [("ijk,jkl->li", (2, 3, 4), (3, 4, 2)), ("ikj,jlk->il", (2, 4, 3), (3, 2, 4)), ("ij,jk->i", (2, 3), (3, 4))],
    [("i,ij,j", (3,), (3, 4), (4,)), ("ab,bc,cd,da->", *[(3, 3)] * 4), (",iij->j", (), (2, 2, 3))],
]


@pytest.mark.parametrize("cases", EINSUMS, ids=lambda cases: " ".join(case[0] for case in cases))
def test_einsum(cases):
    def f(specs, operands):
        return [np.einsum(spec, *arrays) for spec, arrays in zip(specs, operands)]

    operands = [tuple(np.asarray(rand(*shape, key=k)) for k, shape in enumerate(case[1:])) for case in cases]
    check(f, tuple(case[0] for case in cases), operands)


def test_einsum_with_lists_and_as_a_view():
    def f(a):
        np.einsum("ii->i", a)[:] = np.einsum(a, [0, 1], a, [1, 0], [0], optimize=True)
        return a

    check(f, rand(3, 3))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: a @ a, r"matmul: shapes \(2,3\) and \(2,3\) are not aligned"),
        (lambda a: np.dot(a, a[:, 0]), "not aligned"),
        (lambda a: np.einsum("ii", a), "lengths 2 and 3"),
        (lambda a: np.einsum("ij,jk", a, a), "labelled 'j'"),
        (lambda a: np.cross(a[:, 0], a[0]), "3 elements"),
    ],
)
def test_shapes_that_do_not_fit(f, message):
    with pytest.raises(ValueError, match=message):
        jit(f)(rand(2, 3))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda a: a @ 2.0, "at least 1 dimension"),
        (lambda a: np.einsum("ijk", a), "do not fit"),
        (lambda a: np.einsum("ij->ik", a), "in an input too"),
        (lambda a: np.einsum("i.j", a), "not valid"),
        (lambda a: np.einsum("ij,j", a), "is for 2 arrays"),
        (lambda a: np.einsum("ij", a, order="F"), "order"),
    ],
)
def test_calls_that_cannot_be_compiled(f, message):
    with pytest.raises(CompileError, match=message):
        jit(f)(rand(2, 3))
