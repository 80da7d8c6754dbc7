"""Which temporaries are left after fusion."""

import numpy as np
import pytest
from processors import code_typed

from enzpy import Array, Reverse

Vector, Matrix = Array[float, 1], Array[float, 2]


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def weighted_fit(x, y, weights):
    residual = np.exp(x) * weights - y
    return np.mean(np.where(residual > 0, residual**2 * weights, np.abs(residual)))


def masked_distances(a, b):
    return np.sum(np.tril((a - b.T[:, :1]) ** 2) + np.eye(len(a)))


def update(x, y):
    x += 0.1 * np.sin(x) * y
    y[:] = y * x - 1.0


@pytest.mark.parametrize("mode", [None, Reverse], ids=["primal", "reverse"])
@pytest.mark.parametrize(
    ("f", "types"), [(rosenbrock, (Vector,)), (weighted_fit, (Vector,) * 3), (masked_distances, (Matrix,) * 2)]
)
def test_a_reduced_expression_needs_no_memory(f, types, mode):
    assert "alloc" not in code_typed(f, types, mode)


def test_an_update_in_place_needs_no_memory():
    assert "alloc" not in code_typed(update, (Vector, Vector))


def test_a_shared_subexpression_is_computed_once():
    assert code_typed(lambda x: (lambda e: np.sum(e * e[::-1]) * np.sum(e))(np.exp(x)), (Vector,)).count(" exp ") == 1


def test_an_expensive_operand_is_not_computed_again_for_each_row():
    assert code_typed(lambda a, v: np.sum(a * np.exp(v)), (Matrix, Vector)).count("alloc") == 1
