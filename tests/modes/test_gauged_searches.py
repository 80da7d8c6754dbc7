"""A loop that closes in on a point for some inputs only is refused when it does, and keeps its derivative otherwise."""

import math

import numpy as np
import pytest

from enzpy import CompileError, checkpointed, grad, jit, jvp, prange, stop_gradient

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

A, HALVES, WEIGHTS = 2.03, 0.5 ** np.arange(50), np.array([0.5, 1.0, 1.5])


def g(x, a):
    return x**3 + math.sin(x) - a


def rate(s, a):
    return np.array([s[2], s[3], -0.1 * s[2], -a - 0.1 * s[3]])


def advanced(s, h, a):
    return s + h * rate(s + h / 2 * rate(s, a), a)


def from_a_table(a):
    x = 2.0
    for k in checkpointed(range(50), snapshots=3):
        x += HALVES[k] if g(x, a) < 0 else -HALVES[k]
    return x


def in_threads(a):
    x = np.full(3, 2.0)
    for step in HALVES:
        for i in prange(3):
            x[i] -= step * np.sign(g(x[i], a * WEIGHTS[i]))
    return x.sum()


def rprop(a, rounds=200):
    x, step, last = a * WEIGHTS, np.full(3, 0.1), np.zeros(3)
    for _ in range(rounds):
        slope = x * x - 1.1
        step = step * np.where(slope * last < 0, 0.5, 1.2)
        x, last = x - np.sign(slope) * step, slope
    return x @ x


def by_factors(a):
    x, factor = 1.0, 2.0
    for _ in range(50):
        x = x * factor if g(x, a) < 0 else x / factor
        factor = math.sqrt(factor)
    return x


def to_within_a_cent(a):
    low, high = 0.0, 1e6
    while True:
        payment = (low + high) / 2
        debt = 1e6 * a - 11.3 * payment
        if debt > 0.1:
            low = payment
        elif debt < -0.1:
            high = payment
        else:
            return payment


def to_within_a_watt(a):
    low, high, kelvin = 200.0, 3000.0, 1600.0
    while abs(excess := 5.67e-8 * kelvin**4 - 500 * a) > 0.5:
        low, high = (kelvin, high) if excess < 0 else (low, kelvin)
        kelvin = (low + high) / 2
    return kelvin


def landing(a):
    s, h, t = np.array([0.0, 1.0, 3.0, 1.0]), 0.13, 0.0
    while t < 10 and h > 1e-9:
        new = advanced(s, h, a)
        if new[1] * s[1] < 0:
            h /= 2
        else:
            s, t = new, t + h
    return s, t


def range_of_a_shot(a):
    return landing(a)[0][0]


def bouncing(a, ends_with_a_step=False):
    t, y, v, h = 0.0, 1.0, 0.0, 0.013
    while t < 1.5:
        h = min(h, 1.5 - t)
        new = y + h * v - a * h * h / 2
        if new >= 0:
            t, y, v = t + h, new, v - a * h
        elif h > 1e-12:
            h /= 2
        else:
            dt = -y / v if ends_with_a_step else 0.0
            t, y, v, h = t + dt, y + dt * v, -0.8 * (v - a * dt), 0.013
    return y


def with_retries(a):
    t, y, v = 0.0, 1.0, 0.0
    while y > 1e-9:
        h = 0.1
        while y + h * v - a * h * h / 2 < 0:
            h /= 2
        t, y, v = t + h, y + h * v - a * h * h / 2, v - a * h
    return t


def back_and_forth(a):
    t, y, v, h = 0.0, 1.0, 0.0, 0.1
    while abs(h) > 1e-10 and t < 10:
        t, old, y, v = t + h, y, y + h * v - a * h * h / 2, v - a * h
        if y * old < 0:
            h = -h / 2
    return t


SEARCHES = [from_a_table, in_threads, rprop, by_factors, to_within_a_cent, to_within_a_watt]


@pytest.mark.parametrize("f", [*SEARCHES, range_of_a_shot, bouncing, with_retries, back_and_forth])
def test_it_is_refused_once_it_closes_in(f):
    with pytest.raises((CompileError, ValueError), match="found by this comparison"):
        grad(f)(A)


def test_only_a_derivative_that_needs_the_point_is_refused():
    with pytest.raises(ValueError, match="Newton step"):
        jvp(from_a_table, (A,), (1.0,))
    assert jit(from_a_table)(A) == grad(lambda a: a * stop_gradient(from_a_table(a)))(A) == from_a_table(A)


def with_a_last_step(a):
    s, t = landing(a)
    dt = -s[1] / s[3]
    s += dt * rate(s, a)
    return s[0] + t + dt


def interpolated_on_the_way_out(a):
    t, y, v, h = 0.0, 1.0, 0.0, 0.13
    while t < 10:
        new = y + h * v - a * h * h / 2
        if new >= 0:
            t, y, v = t + h, new, v - a * h
        elif h < 1e-7:
            return t + h * y / (y - new)
        else:
            h /= 2
    return t


def polished(a):
    x = from_a_table(a)
    return x - g(x, a) / (3 * x * x + math.cos(x))


def kept_positive(a):
    c, t, h = 1.0, 0.0, 1.0
    while t < 2e-6:
        new = c - h * 1e6 * a * c * c
        if new < 0:
            h /= 2
        else:
            c, t = new, t + h
    return c


def slower_on_a_plateau(a):
    x, pace, losses = 0.0, 0.2, [1e9]
    for _ in range(200):
        x -= pace * (2 * (x - a) + math.exp(x))
        losses.append((x - a) ** 2 + math.exp(x))
        if losses[-1] > losses[-2] - 1e-13:
            pace /= 2
    return x


def signs_in_epochs(a):
    x, pace = a * WEIGHTS, 0.03
    for _ in range(3):
        for _ in range(10):
            x = x - pace * np.sign(x * x - 1.1)
        pace *= 0.1
    return x @ x


def signs_on_a_schedule(a):
    x = a * WEIGHTS
    for k in range(30):
        x = x - 0.03 * 0.5 ** (k // 10) * np.sign(x * x - 1.1)
    return x @ x


def a_quota(a):
    stock, catch = 10.0, a
    for _ in range(100):
        stock -= 0.3 * catch
        if stock < 5:
            catch *= 0.7
    return stock


def between_walls(a):
    x, v = 0.0, a
    for _ in range(1000):
        new = x + 0.01 * v
        if new > 1 or new < -1:
            v *= -0.3
        else:
            x = new
    return x + v


MENDED = [with_a_last_step, interpolated_on_the_way_out, polished, lambda a: bouncing(a, True)]
ALIKE = [kept_positive, slower_on_a_plateau, signs_in_epochs, signs_on_a_schedule, a_quota, lambda a: rprop(a, 6)]


@pytest.mark.parametrize("f", [*MENDED, *ALIKE, between_walls])
def test_the_rest_is_right(f):
    assert grad(f)(A) == pytest.approx((f(A + 1e-5) - f(A - 1e-5)) / 2e-5, rel=1e-3)
