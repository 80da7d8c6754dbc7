"""Large functions are compiled in pieces."""

import numpy as np
import pytest

from enzpy import Array, Reverse, code_llvm, grad, vjp
from enzpy.compiler.backend.cpu import outlining


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(outlining, "_LARGEST_WHOLE", 60)
    monkeypatch.setattr(outlining, "_PIECE", 20)


def stages(x, where):
    weights = np.zeros(3)  # on the machine's stack, and used by several pieces
    for i in range(len(x)):
        weights[where[i]] += x[i]
    total = 0.0
    for _ in range(len(x) - 2):
        y = x * weights[where[0]]
        for i in range(1, len(y)):
            y[i] += y[i - 1]
        total += np.sum(y * y)
    return total * np.sum(np.cumsum(x)) + weights[where[1]]


def test_values_memory_and_failures_pass_between_pieces(small_pieces):
    x, where = np.linspace(0.5, 1, 5), np.array([0, 2, 1, 0, 2])
    assert "@piece" in code_llvm(stages, (Array[float, 1], Array[int, 1]), Reverse)
    differences = [(stages(x + h, where) - stages(x - h, where)) / 2e-6 for h in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(grad(stages)(x, where), differences, rtol=1e-6)
    _, pullback = vjp(lambda x: stages(x, where), x)
    np.testing.assert_allclose(np.ravel(pullback(1.0)), differences, rtol=1e-6)
    with pytest.raises(IndexError):
        grad(stages)(x, where + 1)
