"""Programs as people write them, which mix many features, in every mode."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from reference import ALL_MODES, Programs, check, sample

from enzpy import Const, checkpointed, grad

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

X, Y, M = sample(4, low=-1.0), sample(4, seed=1), sample(3, 3)
programs = Programs()


@dataclass
class Settings:
    dt: float = 0.05
    method: str = "midpoint"
    damping: float | None = None


class Pendulum:
    def __init__(self, length, settings=None):
        self.length, self.settings, self.history, self.time = length, settings or Settings(), [], 0

    def slope(self, y):
        angle, speed = y
        push = -9.8 / self.length * math.sin(angle)
        if self.settings.damping is not None:
            push -= self.settings.damping * speed
        return np.array([speed, push])

    def step_midpoint(self, y, dt):
        return y + dt * self.slope(y + dt / 2 * self.slope(y))

    def run(self, y, steps):
        step = getattr(self, f"step_{self.settings.method}")
        for _ in range(steps):
            y = step(y, self.settings.dt)
            self.time += self.settings.dt
            self.history.append(y[0])


@programs(1.2, X[:2], 6)
def a_simulation_keeps_a_history(length, y, steps):
    pendulum = Pendulum(length)
    pendulum.run(y, steps)
    return sum(angle**2 for angle in pendulum.history) * pendulum.time


class Dual:
    def __init__(self, value, slope=0.0):
        self.value, self.slope = value, slope

    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slope + other.slope)

    def __mul__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value * other.value, self.value * other.slope + self.slope * other.value)

    __radd__, __rmul__ = __add__, __mul__


@programs(X, 0.7)
def horner_on_dual_numbers(coefficients, a):
    total = 0
    for c in coefficients:
        total = total * Dual(a, 1.0) + c
    return total.slope


@programs(X, 6)
def checkpoints_of_an_object(x, n):
    state, h = Dual(x[0], x[1]), 0
    for _ in checkpointed(range(n), 2):
        state = state * Dual(x[2], 0.1) + 0.5
        h = np.sin(h + x * state.slope)
    return state.slope * h[0]


@programs(M, np.array([0, 2, 1, 1]))
def a_hidden_markov_model_on_lists(moves, observations):
    n, likelihood = len(moves), 0
    belief = [1 / n] * n
    for seen in observations:
        belief = [sum(p * moves[j, i] for j, p in enumerate(belief)) * moves[i, seen] for i in range(n)]
        likelihood += math.log(total := sum(belief))
        belief = [p / total for p in belief]
    return likelihood


@programs(0.2, 1.9)
def quadrature_with_a_stack(a, b):
    stack, total = [(a, b)], 0.0
    while stack:
        low, high = stack.pop()
        if high - low > 0.3:
            stack += [(low, (low + high) / 2), ((low + high) / 2, high)]
        else:
            total += math.sin(low * high) * (high - low)
    return total


@programs(X)
def a_callback_records_and_stops(x):
    def solve(x, callback=None):
        for k in range(5):
            x = x * 0.9
            if callback and callback(k, x):
                break
        return x

    seen = []
    return solve(x, lambda k, y: seen.append(y[0] * k) or k == 2)[1] * seen[-1] + solve(x)[0]


@programs({"second": {"w": Y, "b": 0.1}, "first": {"w": X, "b": 0.2}}, Const(Y))
def a_training_step_is_differentiated(layers, x):
    def loss(layers):
        h = x
        for _, layer in sorted(layers.items()):
            h = np.tanh(layer["w"] * h + layer["b"])
        return h[0]

    slopes = grad(loss)(layers)
    return loss({k: {n: v - 0.1 * slopes[k][n] for n, v in layers[k].items()} for k in sorted(layers, reverse=True)})


@programs.each
def test_programs(f, args):
    check(f, *args, modes=ALL_MODES)
