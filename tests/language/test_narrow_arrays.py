"""An array whose dtype NumPy would choose by the path taken has NumPy's values, or is refused on that path."""

import numpy as np
import pytest

from enzpy import grad, jit

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

BYTES = np.array([200, 100, 3], np.uint8)


def from_a_display(x):
    y = np.array([max(x[0], 0), max(x[1], 0)])
    y[0] = x[2]
    return y @ y


def from_a_comprehension(x):
    y = np.zeros_like(2 * np.array([max(value, 0) for value in x[:-1]]))
    for k in range(len(y)):
        y[k] = x[k] * x[2]
    return y @ y


def filled(x):
    y = np.full(3, max(x[0], 0))
    y[1:][x[1:] > 0] = x[2]
    return y @ y


@pytest.mark.parametrize("f", [from_a_display, from_a_comprehension, filled])
def test_floats_in_what_would_be_an_array_of_ints(f):
    x = np.array([0.5, -1.5, 2.5])
    assert grad(f)(x) == pytest.approx([(f(x + step) - f(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
    assert jit(f)(whole := np.array([-1.0, -2.0, 3.0])) == f(whole)
    with pytest.raises(ValueError, match="dtype int64"):
        grad(f)(np.array([-0.5, -1.5, 2.5]))


def test_a_dtype_is_the_remedy():
    def f(x):
        y = np.asarray(np.array([max(x[0], 0), max(x[1], 0)]), float)
        z = np.full(max(len(x) - int(x[0]), 1), fill_value=0.5)
        y[0] = z[0] = x[2]
        return y @ y + z[0]

    assert list(grad(f)(np.array([-0.5, -1.5, 2.5]))) == [0.0, 0.0, 6.0]


def shifted_in_place(n, least):
    y = BYTES + max(n[0], least)
    y += y // 4
    return y


@pytest.mark.parametrize("f", [shifted_in_place, lambda n, least: (BYTES // 2 + max(n[0], least)) * 2])
def test_what_would_wrap_beside_bytes(f):
    for n, least in ((np.array([90]), 50), (np.array([0]), 1)):
        assert list(jit(f)(n, least)) == list(f(n, least))
    with pytest.raises(ValueError, match="dtype uint8"):
        jit(f)(np.array([0]), 50)


def test_a_table_of_floats_takes_ints():
    def f(x):
        table = [[0.0] * len(x) for _ in x]
        for i in range(len(x)):
            table[i][0] = i
            for j in range(1, len(x)):
                table[i][j] = max(0, table[i][j - 1] + x[i] * x[j] - 1)
        return table[-1][-1] + table[0][1]

    x = np.array([0.5, 1.5, 2.5])
    assert jit(f)(x) == f(x)
    assert list(grad(f)(x)) == [0.0, 2.5, 6.5]


def test_a_growing_list_tells_pythons_ints_from_numpys():
    def f(n):
        counts, signs = [], []
        for k in n:
            counts.append(max(k, 100))
            signs.append(k > 0 and True)
        return counts[0] + BYTES[0], counts[1] + BYTES[0], signs[0] + signs[1]

    with np.errstate(over="ignore"):
        assert jit(f)(n := np.array([1, 101])) == f(n) == (44, 301, 2)
