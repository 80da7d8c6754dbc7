"""One D3Q19 lattice Boltzmann step in a periodic box: collide or bounce back, then push to the neighbours."""

import numpy as np

from enzpy import cuda

SMALL, LARGE = (4, 6, 64), (128, 128, 256)
INPUTS, OUTPUTS = ("f",), ("g",)
FRAMEWORKS = True

THREADS = 64, 2, 1
Q = 19
CX = 0, 1, -1, 0, 0, 0, 0, 1, -1, 1, -1, 1, -1, 1, -1, 0, 0, 0, 0
CY = 0, 0, 0, 1, -1, 0, 0, 1, -1, -1, 1, 0, 0, 0, 0, 1, -1, 1, -1
CZ = 0, 0, 0, 0, 0, 1, -1, 0, 0, 0, 0, 1, -1, -1, 1, 1, -1, -1, 1
OPPOSITE = 0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15, 18, 17
WEIGHT = (1 / 3,) + (1 / 18,) * 6 + (1 / 36,) * 12


def arguments(rng, *shape):
    f = np.float32(WEIGHT).reshape(Q, 1, 1, 1) * (0.8 + 0.4 * rng.random((Q, *shape), np.float32))
    return {"f": f, "g": np.zeros_like(f), "solid": rng.random(shape) < 0.05, "omega": np.float32(1.6)}


def wrap(i, n):
    return n - 1 if i < 0 else 0 if i >= n else i


def step(f, g, solid, omega):
    x, y, z = cuda.grid(3)
    nz, ny, nx = solid.shape
    if x >= nx or y >= ny or z >= nz:
        return
    cell = cuda.local.array(Q, np.float32)
    rho = ux = uy = uz = np.float32(0)
    for q in range(Q):
        cell[q] = f[q, z, y, x]
        rho += cell[q]
        ux += CX[q] * cell[q]
        uy += CY[q] * cell[q]
        uz += CZ[q] * cell[q]
    ux, uy, uz = ux / rho, uy / rho, uz / rho
    rest = 1 - 1.5 * (ux * ux + uy * uy + uz * uz)
    wall = solid[z, y, x]
    for q in range(Q):
        cu = CX[q] * ux + CY[q] * uy + CZ[q] * uz
        relaxed = cell[q] + omega * (WEIGHT[q] * rho * (rest + cu * (3 + 4.5 * cu)) - cell[q])
        g[q, wrap(z + CZ[q], nz), wrap(y + CY[q], ny), wrap(x + CX[q], nx)] = cell[OPPOSITE[q]] if wall else relaxed


def blocks(shape):
    return tuple(-(-n // threads) for n, threads in zip(shape[::-1], THREADS))


def program(jit, *shape):
    return jit(step)[blocks(shape), THREADS]


def by_hand(launch, x, d):
    shape = x.solid.shape
    launch("step_adjoint", blocks(shape), THREADS, x.f, d.f, x.g, d.g, x.solid, x.omega, *shape)


def formula(xp, f, g, solid, omega):
    cell = list(f)
    rho = sum(cell)
    ux, uy, uz = (sum(c * part for c, part in zip(axis, cell) if c) / rho for axis in (CX, CY, CZ))
    rest = 1 - 1.5 * (ux * ux + uy * uy + uz * uz)
    pushed = []
    for q in range(Q):
        cu = sum(c * u for c, u in ((CX[q], ux), (CY[q], uy), (CZ[q], uz)) if c)
        relaxed = cell[q] + omega * (WEIGHT[q] * rho * (rest + cu * (3 + 4.5 * cu)) - cell[q])
        pushed.append(xp.roll(xp.where(solid, cell[OPPOSITE[q]], relaxed), (CZ[q], CY[q], CX[q]), (0, 1, 2)))
    return (xp.stack(pushed),)
