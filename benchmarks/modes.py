"""What width saves over separate passes, and what a Hessian-vector product costs."""

import math

import numpy as np

from enzpy import BatchDuplicated, Const, Duplicated, Forward, Reverse, autodiff, grad, hvp
from race import programs
from timing import best_seconds, pin_to_one_core

WIDTH = 8
AGREEMENT = 1e-8
HVP_ARGUMENT = {"gmm": 1, "ode": 0}  # the means, and the rates


def relax(x, out):
    for i in range(len(x)):
        v = x[i]
        for _ in range(4):
            v = math.sin(v) * math.exp(-0.1 * v * v) + math.log(1.5 + math.tanh(v))
        out[i] = v


def assert_agree(got, want, what):
    error = np.abs(np.subtract(got, want)).max() / np.abs(want).max()
    if not error <= AGREEMENT:
        raise SystemExit(f"{what}: the results differ by {error:.1e}")


def width(name, mode, size=2000):
    rng = np.random.default_rng(0)
    x, out, seeds = rng.normal(size=size), np.empty(size), rng.normal(size=(WIDTH, size))
    dx, dout = np.empty((2, WIDTH, size))
    seeded, result = (dx, dout) if mode == Forward else (dout, dx)
    batch = BatchDuplicated(x, tuple(dx)), BatchDuplicated(out, tuple(dout))
    lanes = [(Duplicated(x, dx[k]), Duplicated(out, dout[k])) for k in range(WIDTH)]

    def passes(*calls):
        seeded[...], result[...] = seeds, 0.0
        for args in calls:
            autodiff(mode, relax, Const, *args)
        return result

    assert_agree(passes(batch).copy(), passes(*lanes), name)
    together, apart = best_seconds(lambda: passes(batch), lambda: passes(*lanes))
    print(
        f"{name}: width {WIDTH} {together * 1e3:.3f} ms, {WIDTH} passes {apart * 1e3:.3f} ms, "
        f"speed-up {apart / together:.2f}"
    )


def of_one_argument(f, before, after):
    return lambda x: f(*before, x, *after)


def jax_hvp(name, args, position, v):
    """Forward over reverse, with the data passed as arguments so that XLA does not fold it into the program."""
    import jax

    from race.peers import with_jax

    def product(v, *args):
        f = of_one_argument(getattr(with_jax, name), args[:position], args[position + 1 :])
        return jax.jvp(jax.grad(f), (args[position],), (v,))[1]

    operands = [x if np.isscalar(x) else jax.device_put(x) for x in (v, *args)]
    scalars = [i for i, x in enumerate(operands) if np.isscalar(x)]
    compiled = jax.jit(product, static_argnums=scalars).lower(*operands).compile()
    arrays = [x for x in operands if not np.isscalar(x)]
    return lambda: compiled(*arrays).block_until_ready()


def hessian_vector_product(name, position):
    wrt, fixed = programs.inputs(name, big=True)
    args = (*wrt, *fixed)
    f = of_one_argument(programs.function(name), args[:position], args[position + 1 :])
    x, gradient = args[position], grad(f)
    v = np.random.default_rng(0).normal(size=x.shape)
    with_jax = jax_hvp(name, args, position, v)
    assert_agree(hvp(f, x, v), np.asarray(with_jax()), f"hvp of {name}")
    first, second, theirs = best_seconds(lambda: gradient(x), lambda: hvp(f, x, v), with_jax)
    print(
        f"{name}: grad {first * 1e3:.2f} ms, hvp {second * 1e3:.2f} ms, JAX's hvp {theirs * 1e3:.2f} ms, "
        f"hvp/grad {second / first:.2f}, hvp/JAX {second / theirs:.2f}"
    )


if __name__ == "__main__":
    pin_to_one_core()
    width("forward", Forward)
    width("reverse", Reverse)
    for name, position in HVP_ARGUMENT.items():
        hessian_vector_product(name, position)
