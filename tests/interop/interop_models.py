"""Functions that the tests of every framework share."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

X = np.array([0.3, -1.1, 0.8, 1.4, -0.6])
V = np.array([1.0, 0.5, -2.0, 0.25, 1.5])
STEP = 1e-6


def energy(x):
    total = 0.0
    for i in range(x.size):
        total = total * x[i] + math.sin(x[i])
    return total


def smooth(x, gain):
    out = np.empty_like(x)
    state = 0.0
    for i in range(x.size):
        state = math.tanh(state + gain[i] * x[i])
        out[i] = state
    return out


def in_place(x):
    for i in range(1, x.size):
        x[i] *= x[i - 1]
    return x


class Fit(NamedTuple):
    loss: float
    residuals: np.ndarray


@dataclasses.dataclass
class Line:
    slope: float
    offsets: np.ndarray


def structured(params, line, power=2):
    residuals = params["w"] * line.slope + line.offsets * params["b"][0]
    return {"fit": Fit(np.sum(residuals**power), residuals), "largest": np.argmax(residuals), "note": None}


def slope(f, x, v):
    return (np.asarray(f(x + STEP * v)) - np.asarray(f(x - STEP * v))) / (2 * STEP)


def gradient(f, x):
    """By finite differences, with the axis of `x` last."""
    return np.stack([slope(f, x, unit) for unit in np.eye(x.size)], axis=-1)


def second_differences(f, x, step=1e-4):
    units = step * np.eye(x.size)
    rows = [[f(x + a + b) - f(x + a - b) - f(x - a + b) + f(x - a - b) for a in units] for b in units]
    return np.array(rows) / (4 * step**2)


def close(actual, expected, tolerance=1e-6):
    actual = actual.detach().numpy() if hasattr(actual, "detach") else actual
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10)
