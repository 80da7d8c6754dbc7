"""Macroscopic cross sections, as in Monte Carlo neutron transport: a search and an interpolation for each nuclide."""

import numpy as np

from enzpy import cuda

SMALL, LARGE = (1024, 256), (2**21, 2**13)  # lookups, and points in a nuclide's grid
INPUTS, OUTPUTS = ("energy", "table"), ("macro",)
FRAMEWORKS = False  # the loop's length differs from one lookup to the next

THREADS = 128
CHANNELS = 5
NUCLIDES = 68
NUCLIDES_IN_MATERIAL = 34, 5, 4, 4, 27, 21, 21, 21, 21, 21, 9, 9
RESOLUTION = 2**20  # grid points are multiples of its inverse and energies lie between, so no lookup is at a kink


def arguments(rng, lookups, points):
    grid = (np.arange(points) + rng.uniform(-0.4, 0.4, (NUCLIDES, points))) / (points - 1)
    grid[:, 0], grid[:, -1] = 0, 1
    most = max(NUCLIDES_IN_MATERIAL)
    return {
        "energy": np.float32((rng.integers(RESOLUTION, size=lookups) + 0.5) / RESOLUTION),
        "material": rng.integers(len(NUCLIDES_IN_MATERIAL), size=lookups, dtype=np.int32),
        "counts": np.int32(NUCLIDES_IN_MATERIAL),
        "nuclides": np.int32([rng.permutation(NUCLIDES)[:most] for _ in NUCLIDES_IN_MATERIAL]),
        "density": rng.random((len(NUCLIDES_IN_MATERIAL), most), np.float32),
        "grid": np.float32(np.round(grid * RESOLUTION) / RESOLUTION),
        "table": rng.random((NUCLIDES, points, CHANNELS), np.float32),
        "macro": np.zeros((lookups, CHANNELS), np.float32),
    }


def search(points, e):
    low, high = 0, len(points) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if points[middle] > e:
            high = middle
        else:
            low = middle
    return low


def lookup(energy, material, counts, nuclides, density, grid, table, macro):
    i = cuda.grid(1)
    if i >= len(energy):
        return
    e, m = energy[i], material[i]
    total = cuda.local.array(CHANNELS, np.float32)
    for c in range(CHANNELS):
        total[c] = 0
    for j in range(counts[m]):
        n = nuclides[m, j]
        k = search(grid[n], e)
        t = (e - grid[n, k]) / (grid[n, k + 1] - grid[n, k])
        for c in range(CHANNELS):
            total[c] += density[m, j] * (table[n, k, c] + t * (table[n, k + 1, c] - table[n, k, c]))
    for c in range(CHANNELS):
        macro[i, c] = total[c]


def program(jit, lookups, points):
    return jit(lookup)[-(-lookups // THREADS), THREADS]


def by_hand(launch, x, d):
    arrays = x.energy, d.energy, x.material, x.counts, x.nuclides, x.density, x.grid, x.table, d.table, x.macro, d.macro
    lookups = len(x.energy)
    launch(
        "lookup_adjoint", (-(-lookups // THREADS),), (THREADS,), *arrays, lookups, x.density.shape[1], x.grid.shape[1]
    )


def formula(xp, energy, material, counts, nuclides, density, grid, table, macro):
    macro = xp.zeros_like(macro)
    for m, count in enumerate(counts):
        for n, weight in zip(nuclides[m, :count], density[m]):
            for c in range(CHANNELS):
                macro[material == m, c] += weight * xp.interp(energy[material == m], grid[n], table[n, :, c])
    return (macro,)
