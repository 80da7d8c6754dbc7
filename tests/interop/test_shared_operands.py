"""One argument of a framework's layer that holds the same memory twice."""

from dataclasses import dataclass

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")
PARTS = [np.s_[:], np.s_[1:3], np.s_[::2]]


@dataclass
class Rod:
    u: object
    part: slice

    def __post_init__(self):
        self.inner = self.u[self.part]


def stretch(a, pair):
    pair[1][:] *= a
    return np.sum(pair[0] ** 2)


def truth(part):
    """The value at 2, and the derivatives by `a` and by the array."""
    u, factors = np.arange(1.0, 5.0), np.ones(4)
    factors[part] = 2.0
    return np.sum((factors * u) ** 2), 4 * np.sum(u[part] ** 2), (2 * factors**2 * u).tolist()


@pytest.mark.parametrize("part", PARTS)
def test_numpy_arrays_in_jax(part):
    jax = pytest.importorskip("jax")
    import enzpy.jax

    u, layer = np.arange(1.0, 5.0), enzpy.jax.function(stretch)
    assert jax.value_and_grad(layer)(2.0, (u, u[part])) == truth(part)[:2]
    assert enzpy.jax.jit_call(lambda a, rod: stretch(a, (rod.u, rod.inner)), 2.0, Rod(u, part)) == truth(part)[0]
    assert enzpy.jax.jit_call(lambda a, *pair: stretch(a, pair), 2.0, u, u[part]) == 30.0


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("compiled", [False, True])
def test_tensors(part, compiled):
    torch = pytest.importorskip("torch")
    import enzpy.torch

    a, u = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (2.0, [1.0, 2.0, 3.0, 4.0]))
    layer = enzpy.torch.function(stretch)

    def model(a, u):
        return layer(a, (u, u[part]))

    y = (torch.compile(model, backend="aot_eager", fullgraph=True) if compiled else model)(a, u)
    y.backward()
    assert (y.item(), a.grad.item(), u.grad.tolist()) == truth(part)
    assert torch.func.grad(model, 1)(a.detach(), u.detach()).tolist() == truth(part)[2]
