"""Heat flow on a plate of varying diffusivity: a time loop that launches a five-point stencil and swaps buffers."""

import numpy as np

from enzpy import cuda

SMALL, LARGE = (64, 8), (4096, 16)  # the side, and an even number of steps
INPUTS, OUTPUTS = ("u", "kappa"), ("u", "v")
FRAMEWORKS = True

THREADS = 32, 8


def arguments(rng, side, steps):
    u, kappa = rng.random((2, side, side), np.float32)
    return {"u": u, "v": np.zeros_like(u), "kappa": 0.05 + 0.15 * kappa, "steps": steps}


def step(u, v, kappa):
    x, y = cuda.grid(2)
    ny, nx = u.shape
    if 0 < x < nx - 1 and 0 < y < ny - 1:
        v[y, x] = u[y, x] + kappa[y, x] * (u[y, x - 1] + u[y, x + 1] + u[y - 1, x] + u[y + 1, x] - 4 * u[y, x])
    elif x < nx and y < ny:
        v[y, x] = 0


def blocks(side):
    return tuple(-(-side // threads) for threads in THREADS)


def program(jit, side, steps):
    launch = jit(step)[blocks(side), THREADS]

    def diffuse(u, v, kappa, steps):
        for _ in range(steps):
            launch(u, v, kappa)
            u, v = v, u

    return diffuse


def by_hand(launch, x, d):
    side = len(x.u)
    shape, tape = (blocks(side), THREADS), np.empty_like(x.u, shape=(x.steps, side, side))
    u, v, du, dv = x.u, x.v, d.u, d.v
    for t in range(x.steps):
        launch("forward", *shape, u, v, x.kappa, tape[t], side, side)
        u, v = v, u
    for t in reversed(range(x.steps)):
        du, dv = dv, du
        launch("reverse", *shape, du, dv, x.kappa, d.kappa, tape[t], side, side, int(t == x.steps - 1))
    launch("clear", *shape, dv, side, side)


def formula(xp, u, v, kappa, steps):
    for _ in range(steps):
        inner = u[1:-1, 1:-1]
        inner = inner + kappa[1:-1, 1:-1] * (u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1] - 4 * inner)
        u, v = xp.nn.functional.pad(inner, (1, 1, 1, 1)) if xp.__name__ == "torch" else xp.pad(inner, 1), u
    return u, v
