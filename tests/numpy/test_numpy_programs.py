"""Programs of the kinds that people write, in the idioms that they use."""

import numpy as np
from reference import Programs, check, sample

from enzpy import Const

programs = Programs()


@programs(np.array([[0.0, 0.0], [1.1, 0.0], [0.0, 1.2], [1.0, 1.1]]))
def lennard_jones_in_a_periodic_box(positions):
    gaps = positions[:, np.newaxis] - positions
    gaps -= 3.0 * np.round(gaps / 3.0)
    squares = np.sum(gaps**2, axis=2)
    inverse_sixth = squares[np.triu_indices(len(positions), k=1)] ** -3
    np.fill_diagonal(squares, np.inf)
    return 4 * np.sum(inverse_sixth**2 - inverse_sixth) + np.sum(1 / np.sqrt(squares))


@programs(sample(6), 0.1)
def upwind_burgers(u, viscosity):
    dx = 2 * np.pi / u.size
    for _ in range(5):
        ahead, behind = np.roll(u, -1), np.roll(u, 1)
        flux = u * np.where(u > 0, u - behind, ahead - u) / dx
        u = u + 0.05 * (viscosity * (ahead - 2 * u + behind) / dx**2 - flux)
    return np.trapezoid(u**2, dx=dx)


@programs(sample(4, 4), sample(3, 3))
def convolve_and_pool(image, kernel):
    padded, out = np.pad(image, 1, mode="reflect"), np.zeros_like(image)
    for i, j in np.ndindex(*kernel.shape):
        out += kernel[i, j] * padded[i : i + image.shape[0], j : j + image.shape[1]]
    return out.reshape(2, 2, -1, 2).max(axis=(1, 3))


@programs(sample(3), Const(sample(10, 3) - 1))
def portfolio_risk(weights, returns):
    daily = (returns * weights / weights.sum()).sum(axis=1)
    wealth = np.cumprod(1 + daily)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    return daily.mean() / daily.std(ddof=1) - drawdown.max() + daily[daily <= np.percentile(daily, 20)].mean()


@programs(sample(3, 3) + np.eye(3)[::-1], sample(3))
def elimination_with_pivoting(matrix, rhs):
    rows, x = np.hstack([matrix, rhs.reshape(-1, 1)]), np.zeros(len(rhs))
    for i in range(len(x)):
        pivot = i + np.argmax(np.abs(rows[i:, i]))
        rows[[i, pivot]] = rows[[pivot, i]]
        rows[i] /= rows[i, i]
        rows[i + 1 :] -= rows[i + 1 :, i : i + 1] * rows[i]
    for i in reversed(range(len(x))):
        x[i] = rows[i, -1] - np.sum(rows[i, i + 1 : -1] * x[i + 1 :])
    return x


@programs(sample(4))
def assemble_stiffness(springs):
    stiffness = np.zeros((len(springs) + 1,) * 2)
    for element, k in enumerate(springs):
        nodes = [element, element + 1]
        stiffness[np.ix_(nodes, nodes)] += k * np.array([[1, -1], [-1, 1]])
    stiffness[0, :] = stiffness[:, 0] = 0
    return stiffness


@programs.each
def test_programs(f, args):
    check(f, *args, modes=("reverse",))
