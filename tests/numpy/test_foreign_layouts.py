"""Arrays that NumPy lays out or shapes in a way that compiled code does not, and the programs that could tell."""

import collections
import time

import numpy as np
import pytest

from enzpy import Array, CompileError, grad, jit, value_and_grad
from enzpy.rules import external, reverse_rule

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

MATRIX = np.arange(1.0, 7.0).reshape(2, 3) ** 1.5


def written_through_reshape(y):
    y.reshape(-1)[0] = 0
    y.ravel()[1] = 0
    return np.sum(y * y)


def left_columns(x):
    return (2 * x)[:, :2]


@reverse_rule(left_columns)
def _(args, y, dy):
    return (np.concatenate((2 * dy, np.zeros((2, 1))), axis=1),)


def test_the_result_of_a_rule_keeps_its_gaps():
    assert grad(lambda x: written_through_reshape(left_columns(x)))(MATRIX) == pytest.approx(8 * MATRIX * [1, 1, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda x: np.nonzero(x)[1],
        lambda x: np.nonzero(x[0])[0],
        lambda x: np.unravel_index(np.arange(1, 4), x.shape)[1],
    ],
)
def test_indices_are_columns_of_one_array(make):
    assert jit(lambda x: written_through_reshape(make(x)))(MATRIX) == written_through_reshape(make(MATRIX))


@pytest.mark.parametrize(
    "make", [lambda x: 2 * x, lambda x: 2 * x.T, lambda x: (2 * x)[::-1, :2], lambda x: np.repeat(x, 2, 1)[:, ::2]]
)
def test_the_result_of_an_external_keeps_its_layout(make):
    foreign = external(make, returns=Array[float, 2])
    for f in (lambda x: written_through_reshape(foreign(x)), lambda x: written_through_reshape(foreign(x) + 1)):
        assert jit(f)(MATRIX) == pytest.approx(f(MATRIX))


def test_an_external_is_given_numpys_layout():
    second = external(lambda x: x.ravel("K")[1], returns=float)
    assert jit(lambda x: second(2 * x.T))(MATRIX) == 2 * MATRIX[0, 1]


def test_code_for_a_block_of_a_matrix_is_not_used_for_its_transpose():
    def f(x):
        return written_through_reshape(x * x)

    wide = np.arange(1.0, 13.0).reshape(3, 4)
    for x in (wide[:, :3], wide[:, :3], wide[::-1, 1:], wide[:, :3].T, wide[:, :3]):
        assert value_and_grad(f)(x)[0] == jit(f)(x) == f(x)


def test_q_is_in_fortran_order():
    linalg = pytest.importorskip("scipy.linalg")
    assert jit(lambda x: written_through_reshape(linalg.qr(x.T)[0]))(MATRIX) == pytest.approx(3.0)


def merged(x):
    a = np.where(x[0] > 0, x[1], x[2])
    b = a if x[1] > 0 else np.where(x[0] > 0, x[2], x[1])
    b += 1
    return a * 1.0


def sometimes(x):
    total = 0.0
    for v in x:
        if v > 2:
            v = np.where(v > 3, v, 2 * v)
        v *= 2
        total += v
    return total


@pytest.mark.parametrize(
    "f",
    [
        merged,
        sometimes,
        lambda x: isinstance(np.where(x[0] > 0, x[1], x[2]), np.ndarray),
        lambda x: np.isscalar(np.where(x[0] > 0, x[1], x[2])),
    ],
)
def test_where_of_numbers_is_an_array(f):
    assert jit(f)(MATRIX[0]) == f(MATRIX[0])


@pytest.mark.parametrize(
    "use", [lambda a, x: (2 * a if x[0] > 0 else a).sum(axis=0), lambda a, x: len(a.T), lambda a, x: a.shape[-1]]
)
def test_an_empty_list_of_rows_is_never_taken_for_a_matrix(use):
    def f(x, limit):
        return use(np.array([x * v for v in x if v > limit]), x)

    assert jit(f)(MATRIX[0], 2.0) == pytest.approx(f(MATRIX[0], 2.0))
    with pytest.raises(ValueError, match="empty list"):
        jit(f)(MATRIX[0], 99.0)


class Pair(collections.namedtuple("Pair", "a b")):
    pass


def test_the_other_attributes_of_a_tuple_are_not_taken_to_be_missing():
    f, pair = jit(lambda p: p.a * getattr(p, "scale", 1.0)), Pair(2.0, 3.0)
    assert f(pair) == f(pair) == 2.0
    pair.scale = 3.0
    with pytest.raises(CompileError, match="not one of its items"):
        f(pair)
    with pytest.raises(CompileError, match="not one of its items"):
        jit(lambda now: hasattr(now, "tm_zone"))(time.gmtime())
