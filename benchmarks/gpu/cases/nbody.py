"""Gravity between all pairs, with the sources staged through shared memory a tile at a time."""

import numpy as np

from enzpy import cuda

SMALL, LARGE = (512,), (2**15,)
INPUTS, OUTPUTS = ("bodies",), ("acceleration",)
FRAMEWORKS = True

TILE = 128  # it divides the number of bodies
SOFTENING = 0.01


def arguments(rng, n):
    """A body is a position and then a mass."""
    return {"bodies": rng.random((n, 4), np.float32), "acceleration": np.zeros((n, 3), np.float32)}


def gravity(bodies, acceleration):
    tile = cuda.shared.array((TILE, 4), np.float32)
    i, t = cuda.grid(1), cuda.threadIdx.x
    x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
    ax = ay = az = np.float32(0)
    for start in range(0, len(bodies), TILE):
        for c in range(4):
            tile[t, c] = bodies[start + t, c]
        cuda.syncthreads()
        for j in range(TILE):
            rx, ry, rz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            s = 1 / np.sqrt(rx * rx + ry * ry + rz * rz + SOFTENING)
            pull = tile[j, 3] * s * s * s
            ax += pull * rx
            ay += pull * ry
            az += pull * rz
        cuda.syncthreads()
    acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az


def program(jit, n):
    return jit(gravity)[n // TILE, TILE]


def by_hand(launch, x, d):
    n = len(x.bodies)
    launch("gravity_adjoint", (n // TILE,), (TILE,), x.bodies, d.bodies, x.acceleration, d.acceleration, n)
    launch("clear", (3 * n // TILE,), (TILE,), d.acceleration)


def formula(xp, bodies, acceleration):
    rx, ry, rz = (bodies[None, :, c] - bodies[:, None, c] for c in range(3))
    s = 1 / xp.sqrt(rx * rx + ry * ry + rz * rz + SOFTENING)
    pull = bodies[:, 3] * s * s * s
    return (xp.stack([(pull * r).sum(1) for r in (rx, ry, rz)], 1),)
