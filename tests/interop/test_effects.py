"""Externals, rules for one direction and saved programs, under JAX and PyTorch."""

import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import enzpy
from enzpy.rules import external, forward_rule, reverse_rule

Z = np.random.default_rng(0).standard_normal(100)


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    import enzpy.jax  # noqa: F401

    with jax.enable_x64():
        yield jax


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    import enzpy.torch  # noqa: F401

    return torch


def noisy_cube():
    """`z * a**3` for the next `z` in `Z`, and those that have been drawn."""
    drawn = []

    def next_one():
        drawn.append(Z[len(drawn)])
        return drawn[-1]

    draw = external(next_one, returns=float)
    return lambda a: draw() * a**3, drawn


def cube_root(direction):
    def root(a):
        return enzpy.stop_gradient(a) ** (1 / 3)

    if direction == "forward":
        forward_rule(root)(lambda args, y, tangents: tangents[0] / (3 * y * y))
    else:
        reverse_rule(root)(lambda args, y, dy: (dy / (3 * y * y),))
    return root


@pytest.mark.parametrize("jitted", [False, True])
def test_jax_draws_once(jax, jitted):
    f, drawn = noisy_cube()
    layer, jnp = enzpy.jax.function(f), jax.numpy

    def scanned(a):
        return jax.lax.scan(lambda total, _: (total + layer(a), None), 0.0, None, 3)[0]

    for derivative, count, factor in [
        (jax.grad(layer), 1, 12),
        (jax.jacfwd(layer), 1, 12),
        (jax.grad(jax.grad(layer)), 1, 12),
        (jax.jacfwd(jax.hessian(layer)), 1, 6),
        (jax.grad(scanned), 3, 12),
        (jax.grad(jax.grad(scanned)), 3, 12),
        (jax.grad(lambda a: jax.jit(layer)(a) + layer(a)), 2, 12),
        (jax.grad(lambda a: jax.vmap(layer)(jnp.full(3, a)).sum()), 3, 12),
        (lambda a: jax.vmap(jax.grad(layer))(jnp.full(3, a)).sum(), 3, 12),
        (jax.grad(jax.checkpoint(lambda a: jnp.log(jnp.exp(layer(a))))), 1, 12),
        (jax.grad(jax.checkpoint(scanned)), 3, 12),
    ]:
        drawn.clear()
        assert_allclose((jax.jit(derivative) if jitted else derivative)(2.0), factor * Z[:count].sum())
        assert len(drawn) == count


def test_jax_pullbacks_keep_their_own_draws_and_print_once(jax, capsys):
    f, _ = noisy_cube()
    layer = enzpy.jax.function(lambda a: (print("here"), f(a))[1])
    first, second = jax.vjp(layer, 1.0)[1], jax.vjp(layer, 1.0)[1]
    assert_allclose([second(1.0)[0], first(1.0)[0], second(1.0)[0]], 3 * Z[[1, 0, 1]])
    assert capsys.readouterr().out == "here\n" * 2


def test_jax_refuses_an_external_that_changes_a_captured_array(jax):
    level = np.zeros(1)
    advance = external(lambda: level.fill(1.0), returns=None)
    with pytest.raises(Exception, match="changed `level`"):
        enzpy.jax.function(lambda a: (advance(), a * level[0])[1])(1.0).block_until_ready()


def test_a_pullback_sees_a_read_only_view_as_the_call_did(jax):
    weights = np.ones(2)
    view = np.broadcast_to(weights, (3, 2))
    _, pullback = jax.vjp(enzpy.jax.function(lambda a: a * view.sum()), 1.0)
    weights[:] = 2.0
    assert pullback(1.0)[0] == 6.0


def test_torch_draws_once(torch):
    f, drawn = noisy_cube()
    layer, func = enzpy.torch.function(f), torch.func

    def twice(a):
        y = layer(a.requires_grad_())
        return sum(torch.autograd.grad(y, a, retain_graph=True)[0] for _ in range(2))

    def second(a):
        return torch.autograd.grad(torch.autograd.grad(layer(a.requires_grad_()), a, create_graph=True), a)[0]

    for derivative, weights in [
        (twice, [24]),
        (second, [12]),
        (func.jacfwd(layer), [12]),
        (func.jacrev(layer), [12]),
        (func.hessian(layer), [12]),
        (func.grad(lambda a: func.vmap(layer)(a * torch.arange(1, 3)).sum()), [12, 96]),
        (lambda a: func.vmap(func.grad(layer))(a * torch.arange(1, 3)).sum(), [12, 48]),
        (lambda a: func.vmap(func.vmap(func.hessian(layer)))(a * torch.arange(4).view(2, 2)).sum(), [0, 24, 12, 36]),
    ]:
        drawn.clear()
        assert_allclose(derivative(torch.tensor(2.0, dtype=torch.float64)), Z[: len(weights)] @ weights)
        assert len(drawn) == len(weights)


@pytest.mark.parametrize("reentrant", [False, True])
def test_torchs_checkpoint_may_repeat_only_an_external_that_repeats(torch, reentrant):
    from torch.utils.checkpoint import checkpoint

    def slope(f):
        a, layer = torch.tensor(2.0, requires_grad=True), enzpy.torch.function(f)
        checkpoint(lambda a: layer(a) ** 2, a, use_reentrant=reentrant).backward()
        return a.grad.item()

    three, rng = external(lambda: 3.0, returns=float), np.random.default_rng(int(reentrant) + 1)
    draw = external(rng.standard_normal, returns=float)
    assert slope(lambda a: three() * a) == 36.0
    with pytest.raises(RuntimeError, match="answered differently"):
        slope(lambda a: draw() * a)

    def stepped(a):
        steps[0] += 1
        return steps[0] * a

    steps = np.array([rng.random()])
    with pytest.raises(RuntimeError, match="answered differently"):
        slope(stepped)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_hessian_of_jax_through_one_rule(jax, direction):
    root = enzpy.jax.function(cube_root(direction))
    for outer in (jax.jacfwd, jax.jacrev):
        for inner in (jax.jacfwd, jax.jacrev):
            assert_allclose(outer(inner(lambda a: root(a * a) ** 3))(3.0), 2.0)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_a_hessian_of_torch_through_one_rule(torch, direction):
    root, func = enzpy.torch.function(cube_root(direction)), torch.func
    for outer, inner in [(func.jacfwd, func.jacrev), (func.jacrev, func.jacfwd), (func.jacrev, func.jacrev)]:
        assert_allclose(outer(inner(lambda a: root(a * a) ** 3))(torch.tensor(3.0, dtype=torch.float64)), 2.0)


@pytest.mark.filterwarnings("ignore")
def test_each_call_of_a_trace_has_its_own_draw_and_the_trace_cannot_be_saved(torch):
    f, drawn = noisy_cube()
    layer, a = enzpy.torch.function(f), torch.ones((), dtype=torch.float64, requires_grad=True)
    traced = torch.jit.trace(lambda a: layer(a), a, check_trace=False)
    drawn.clear()
    ys = traced(a), traced(a)
    assert_allclose([torch.autograd.grad(y, a)[0] for y in ys], 3 * Z[:2])
    with pytest.raises(RuntimeError, match="enzpy"):
        torch.jit.save(traced, io.BytesIO())


_EXPORTS = """
import sys, torch, enzpy.torch
path, scale = sys.argv[1], float(sys.argv[2])
layer, x = enzpy.torch.function(lambda x: scale * x), torch.ones(1)
class Model(torch.nn.Module):
    def forward(self, x):
        return layer(x)
program = torch.export.export(Model(), (x,))
if sys.argv[3] == "save":
    torch.export.save(program, path)
print(torch.export.load(path).module()(x).item())
"""


def test_an_exported_program_never_runs_a_function_that_captured_other_values(torch, tmp_path):
    def run(*args):
        command = [sys.executable, "-c", _EXPORTS, tmp_path / "model.pt2", *args]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run("2", "save").stdout == "2.0\n"
    assert "`enzpy.torch` that it cannot carry out of the process" in run("3", "load").stderr
