"""Recover a membrane's wave speed from what its edges record, and plot it in `wave_speed.png`.

The gradient passes through every time step, but `checkpointed` keeps only a few states and recomputes the rest.
"""

import math

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import enzpy

N, STEPS, SNAPSHOTS, DT = 48, 240, 12, 0.4
SHOTS = np.array([(4, 24), (43, 24), (24, 4), (24, 43)])


def record(speed, row, column):
    """What the cells next to the edges do after a pulse at one cell."""
    before, now, traces = np.zeros((N, N)), np.zeros((N, N)), np.empty((STEPS, 4, N))
    for step in enzpy.checkpointed(range(STEPS), snapshots=SNAPSHOTS):
        for i in range(1, N - 1):
            for j in range(1, N - 1):
                curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * now[i, j]
                before[i, j] = 2 * now[i, j] - before[i, j] + (DT * speed[i, j]) ** 2 * curvature
        phase = (step * DT - 12) / 4
        before[row, column] += phase * math.exp(-(phase**2))
        before, now = now, before
        traces[step, 0], traces[step, 1] = now[2], now[-3]
        traces[step, 2], traces[step, 3] = now[:, 2], now[:, -3]
    return traces


def misfit(flat_speed, recorded):
    speed, total = flat_speed.reshape(N, N), 0.0
    for shot in range(len(SHOTS)):
        total += np.sum((record(speed, SHOTS[shot, 0], SHOTS[shot, 1]) - recorded[shot]) ** 2)
    return total


def plot(true, found, path):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    for axes, speed, title in zip(figure.subplots(1, 2), (true, found), ("true", "recovered"), strict=True):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=0.85, vmax=1.15)
        axes.plot(SHOTS[:, 1], SHOTS[:, 0], "k*")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=figure.axes, label="wave speed")
    figure.savefig(path)


def main():
    y, x = np.mgrid[:N, :N]
    true = (
        1 + 0.15 * np.exp(-((x - 17) ** 2 + (y - 19) ** 2) / 30) - 0.12 * np.exp(-((x - 31) ** 2 + (y - 30) ** 2) / 40)
    )
    recorded = np.array([enzpy.jit(record)(true, *shot) for shot in SHOTS])

    start, objective = np.ones(N * N), enzpy.value_and_grad(misfit)
    options = {"jac": True, "method": "L-BFGS-B", "bounds": [(0.5, 1.5)] * N**2, "options": {"maxiter": 40}}
    fit = minimize(objective, start, (recorded,), **options)

    found = fit.x.reshape(N, N)
    print(f"{fit.nfev} gradients, each through {len(SHOTS)} x {STEPS} steps with {SNAPSHOTS} snapshots")
    print(f"misfit: from {objective(start, recorded)[0]:.4g} to {fit.fun:.4g}")
    print(f"error in the speed: from {np.abs(true - 1).max():.4f} to {np.abs(true - found).max():.4f}")
    plot(true, found, "wave_speed.png")


if __name__ == "__main__":
    main()
