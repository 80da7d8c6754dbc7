"""Recover the hot spots on a plate from its temperatures a while later, by differentiating a GPU kernel.

It runs on the GPU if CuPy finds one, and else compiled on the CPU.
"""

import numpy as np

import enzpy
from enzpy import cuda

SIDE, TILE, STEPS = 48, 16, 8


@cuda.jit
def conduct(u, out):
    """One step on a periodic plate whose conductivity grows with its temperature."""
    tile = cuda.shared.array((TILE + 2, TILE + 2), np.float64)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    x, y = cuda.grid(2)
    for row in range(ty, TILE + 2, TILE):
        for column in range(tx, TILE + 2, TILE):
            tile[row, column] = u[(y - ty + row - 1) % SIDE, (x - tx + column - 1) % SIDE]
    cuda.syncthreads()
    here = tile[ty + 1, tx + 1]
    around = tile[ty, tx + 1] + tile[ty + 2, tx + 1] + tile[ty + 1, tx] + tile[ty + 1, tx + 2]
    out[y, x] = here + 0.1 * (1.0 + here * here) * (around - 4.0 * here)


def simulate(start):
    u, spare = start.copy(), np.empty_like(start)
    for _ in range(STEPS):
        conduct[(SIDE // TILE, SIDE // TILE), (TILE, TILE)](u, spare)
        u, spare = spare, u
    return u


def misfit(start, measured):
    return np.sum((simulate(start) - measured) ** 2)


def array_module():
    try:
        import cupy
    except ImportError:
        return np
    return cupy if cupy.cuda.is_available() else np


def main():
    xp = array_module()
    y, x = np.mgrid[:SIDE, :SIDE]
    truth = xp.asarray(
        np.exp(-((x - 15) ** 2 + (y - 18) ** 2) / 20) + 0.6 * np.exp(-((x - 33) ** 2 + (y - 30) ** 2) / 30)
    )
    measured, guess = enzpy.jit(simulate)(truth), xp.zeros_like(truth)
    print(f"Running on {xp.__name__} arrays.")
    for iteration in range(31):
        loss, gradient = enzpy.value_and_grad(misfit)(guess, measured)
        guess -= 0.8 * gradient
        if iteration % 10 == 0:
            print(f"iteration {iteration:2}: misfit {loss:.2e}, largest error {float(abs(guess - truth).max()):.4f}")


if __name__ == "__main__":
    main()
