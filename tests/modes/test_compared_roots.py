"""A point that is found by comparisons is refused. Programs that only look like such a search keep their derivative."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from enzpy import CompileError, Duplicated, Reverse, autodiff, checkpointed, cuda, grad, jit, jvp, stop_gradient
from enzpy.rules import forward_rule, inactive, reverse_rule

A = 2.0
WEIGHTS = np.array([0.5, 1.0, 1.5])
TOLERANCE, SHRINK, INVERSE_PHI = 1e-12, 0.5, (math.sqrt(5) - 1) / 2
ROOTS, OTHERS = [], []


def root(f):
    ROOTS.append(f)
    return f


def other(f):
    OTHERS.append(f)
    return f


def g(x, a):
    return x * x * x + math.sin(x) - a


def dg(x):
    return 3 * x * x + math.cos(x)


def bowl(x, a):
    return (x - a) ** 2 + math.exp(x)


# Searches.


@root
def bisect(a, steps=60):
    low, high = 0.0, 4.0
    for _ in range(steps):
        middle = (low + high) / 2
        if g(middle, a) < 0:
            low = middle
        else:
            high = middle
    return (low + high) / 2


@root
def by_an_expression(a):
    low, high = 0, 4
    while high - low > 1e-12:
        middle = low + (high - low) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return a + low


@root
def by_sign_products(a):
    low, high = 0.0, 4.0
    at_low = g(low, a)
    while abs(high - low) > TOLERANCE * a:
        middle = 0.5 * (low + high)
        at_middle = g(middle, a)
        if at_middle == 0:
            break
        if at_low * at_middle < 0:
            high = middle
        else:
            low, at_low = middle, at_middle
    return middle


@root
def with_a_failure(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        if g(low, a) * g(middle, a) < 0:
            high = middle
        elif g(high, a) * g(middle, a) < 0:
            low = middle
        else:
            return middle
    return low


@root
def to_a_tolerance(a, tolerance=1e-10):
    low, high = 0.0, a
    while True:
        middle = (low + high) / 2
        if abs(middle**2 - a) <= tolerance * abs(a):
            return middle
        if middle**2 > a:
            high = middle
        else:
            low = middle


@root
def within_a_window(a):
    low, high = 0.0, 4.0
    for _ in range(99):
        middle = (low + high) / 2
        if middle**3 > a + TOLERANCE:
            high = middle
        elif middle**3 < a - TOLERANCE:
            low = middle
        else:
            break
    return middle


@root
def until_it_is_close(a):
    low, high, middle = 0.0, 4.0, 2.0
    while not math.isclose(middle**2, a):
        if np.sign(middle**2 - a) == np.sign(low**2 - a):
            low = middle
        else:
            high = middle
        middle = (low + high) / 2
    return middle


@root
def only_the_bound_varies(a):
    low, high = 0.0, a
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < 2 else (low, middle)
    return low


@root
def geometric(a):
    low, high = 1e-3, 1e3
    while high / low > 1 + 1e-12:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if g(middle, a) < 0 else (low, middle)
    return low


@root
def doubling_first(a):
    low, high, x = -math.inf, math.inf, 1.0
    for _ in range(60):
        error = g(x, a)
        if abs(error) < 1e-9:
            break
        if error < 0:
            low = x
            x = 2 * x if high == math.inf else (x + high) / 2
        else:
            high = x
            x = x / 2 if low == -math.inf else (x + low) / 2
    return x


@root
def in_arrays(a):
    low, high = np.zeros(3), np.full(3, 4.0)
    while np.max(high - low) > 1e-12:
        middle = (low + high) / 2
        below = middle**2 < a * WEIGHTS
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.sum(low)


@root
def with_masks(a):
    low, high = np.zeros(3), np.full(3, 4.0)
    for _ in range(60):
        middle = low + 0.5 * (high - low)
        error = middle**2 - a * WEIGHTS
        if np.all(np.abs(error) < TOLERANCE):
            break
        low[error < 0] = middle[error < 0]
        high[error >= 0] = middle[error >= 0]
    return np.sum(middle)


@root
def without_branches(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        below = g(middle, a) < 0
        low, high = below * middle + (1 - below) * low, below * high + (1 - below) * middle
    return low


@root
def element_by_element(a):
    low, high = np.zeros(3), np.full(3, 4.0)
    for _ in range(60):
        for k in range(3):
            middle = (low[k] + high[k]) / 2
            if middle**2 < a * WEIGHTS[k]:
                low[k] = middle
            else:
                high[k] = middle
    return np.sum(low)


@root
def in_one_array(a):
    bounds = np.array([0.0, 4.0])
    for _ in range(60):
        middle = (bounds[0] + bounds[1]) / 2
        bounds[int(g(middle, a) > 0)] = middle
    return bounds[0]


@root
def by_the_mean_of_an_array(a):
    bounds = np.array([0.0, 4.0])
    for _ in range(60):
        middle = bounds.mean()
        if g(middle, a) < 0:
            bounds[0] = middle
        else:
            bounds[1] = middle
    return bounds[0]


@root
def in_a_list(a):
    bounds = [0.0, 4.0]
    for _ in range(60):
        middle = sum(bounds) / 2
        bounds[0 if g(middle, a) < 0 else 1] = middle
    return bounds[0]


@dataclass
class Bracket:
    low: float
    high: float

    def narrow(self, a):
        middle = (self.low + self.high) / 2
        if g(middle, a) < 0:
            self.low = middle
        else:
            self.high = middle


@root
def in_an_object(a):
    bracket = Bracket(0.0, 4.0)
    for _ in checkpointed(range(60), snapshots=3):
        bracket.narrow(a)
    return bracket.low


@root
def as_in_scipy(a):
    xa, dm = 0.0, 4.0
    fa = g(xa, a)
    for _ in range(100):
        dm *= 0.5
        xm = xa + dm
        fm = g(xm, a)
        if fm * fa >= 0:
            xa = xm
        if fm == 0 or abs(dm) < 1e-12 + 1e-15 * abs(xm):
            return xm
    return xa


@root
def by_halved_steps(a):
    x, step = 2.0, a
    for _ in range(60):
        x += step if g(x, a) < 0 else -step
        step /= 2
    return x


@root
def by_signs(a):
    x = np.full(3, 2.0)
    for k in range(60):
        x -= np.sign(x * x - a * WEIGHTS) * 0.5**k
    return np.sum(x)


@root
def bit_by_bit(a):
    x = 0.0
    for k in range(50):
        if g(x + 2 / 2**k, a) < 0:
            x += 2 / 2**k
    return x


@root
def digit_by_digit(a):
    x, step = 0.0, 1.0
    while step > 1e-12:
        while g(x + step, a) < 0:
            x += step
        step /= 10
    return x


@root
def by_compass(a):
    x, step = 0.0, 1.0
    while step > 1e-9:
        if bowl(x + step, a) < bowl(x, a):
            x += step
        elif bowl(x - step, a) < bowl(x, a):
            x -= step
        else:
            step *= SHRINK
    return x


def halve(a, low, high):
    middle = (low + high) / 2
    if high - low < 1e-12:
        return middle
    if middle * middle < a:
        return halve(a, middle, high)
    return halve(a, low, middle)


@root
def recursive(a):
    return halve(a, 0.0, 4.0)


@root
def golden_section(a):
    low, high = -4.0, 4.0
    while high - low > 1e-9:
        c, d = high - (high - low) * INVERSE_PHI, low + (high - low) * INVERSE_PHI
        if bowl(c, a) < bowl(d, a):
            high = d
        else:
            low = c
    return (low + high) / 2


@root
def golden_section_that_keeps_values(a):
    low, width = -4.0, 8.0
    c, d = low + INVERSE_PHI**2 * width, low + INVERSE_PHI * width
    at_c, at_d = bowl(c, a), bowl(d, a)
    for _ in range(40):
        width *= INVERSE_PHI
        if at_c < at_d:
            d, at_d, c = c, at_c, low + INVERSE_PHI**2 * width
            at_c = bowl(c, a)
        else:
            low, c, at_c = c, d, at_d
            d = low + INVERSE_PHI * width
            at_d = bowl(d, a)
    return c


@root
def ternary(a):
    low, high = -4.0, 4.0
    for _ in range(80):
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        if bowl(left, a) > bowl(right, a):
            low = left
        else:
            high = right
    return low


@root
def a_quantile(a):
    low, high = 0.0, 9.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.sum(a * WEIGHTS < middle) < 2 else (low, middle)
    return low


@root
def shooting(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        y = speed = (low + high) / 2
        for _ in range(10):
            y -= 0.1 * a * math.sin(y)
        low, high = (speed, high) if y < 0.5 else (low, speed)
    return low


@root
def nested(a):
    low, high = 0.0, 4.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if bisect(a * middle) < 1 else (low, middle)
    return low


@root
def in_each_time_step(a):
    y = 1.0
    for _ in range(3):
        y += 0.1 * bisect(a * y)
    return y


@root
def in_a_quotient(a):
    x = bisect(a)
    return x + a / x + (x - (x - a) / (x + 1))


@root
def used_before_it_is_polished(a):
    x = bisect(a)
    return x * (x - g(x, a) / dg(x))


@root
def in_two_columns(a):
    b = np.zeros((3, 2))
    b[:, 1] = 4
    for _ in range(60):
        m = b.mean(axis=1)
        c = m * m < a * WEIGHTS
        b[:, 0] = np.where(c, m, b[:, 0])
        b[:, 1] = np.where(c, b[:, 1], m)
    return b[:, 0].sum()


@root
def by_turning_back(a):
    x, s = 0.0, 1.0
    while abs(s) > 1e-12:
        x += s
        if (x * x - a) * s > 0:
            s = -s / 2
    return x


@root
def by_finer_grids(a):
    lo, hi = 0.0, 4.0
    for _ in range(20):
        xs = np.linspace(lo, hi, 11)
        k = np.argmin(np.abs(xs * xs - a))
        lo, hi = xs[max(k - 1, 0)], xs[min(k + 1, 10)]
    return lo


@root
def with_a_margin(a, eps=1e-9):
    lo, hi = -4.0, 4.0
    for _ in range(40):
        m = (lo + hi) / 2
        if bowl(m - eps, a) < bowl(m + eps, a):
            hi = m + eps
        else:
            lo = m - eps
    return lo


@root
def between_two_vectors(a):
    p, q = np.zeros(3), WEIGHTS * 3
    for _ in range(50):
        m = (p + q) / 2
        if np.linalg.norm(m) < a:
            p = m
        else:
            q = m
    return p[0]


@root
def with_a_warm_start(a):
    lo, hi, y = 0.0, 4.0, 1.0
    for _ in range(50):
        m = (lo + hi) / 2
        for k in range(20):
            y = 0.5 * (y + m / y)
        if y < a * 0.6:
            lo = m
        else:
            hi = m
    return lo


@root
def the_time_of_an_event(a):
    t, y, h = 0.0, 1.0, 0.1
    while h > 1e-12:
        yn = y - h * a * (y + 1)
        if yn < 0:
            h /= 2
        else:
            t, y = t + h, yn
    return t


@root
def to_a_squared_tolerance(a, tol=1e-20):
    lo, hi = 0.0, 4.0
    m = 2.0
    while (m * m - a) ** 2 > tol * a:
        if m * m < a:
            lo = m
        else:
            hi = m
        m = (lo + hi) / 2
    return m


@root
def until_each_is_done(a):
    lo, hi = np.zeros(3), np.full(3, 4.0)
    done = np.zeros(3, np.bool_)
    for _ in range(60):
        m = (lo + hi) / 2
        r = m * m - a * WEIGHTS
        done = done | (np.abs(r) < 1e-12)
        lo = np.where(~done & (r < 0), m, lo)
        hi = np.where(~done & (r > 0), m, hi)
    return m.sum()


@root
def water_filling(a):
    lo, hi = 0.0, 9.0
    for _ in range(60):
        mu = (lo + hi) / 2
        if np.sum(np.maximum(mu - WEIGHTS * a, 0)) > 1.3:
            hi = mu
        else:
            lo = mu
    return np.sum(np.maximum(mu - WEIGHTS * a, 0) ** 2)


@root
def a_chemical_potential(a):
    lo, hi = -9.0, 9.0
    for _ in range(60):
        mu = (lo + hi) / 2
        if np.sum(1 / (1 + np.exp(a * WEIGHTS - mu))) > 1.2:
            hi = mu
        else:
            lo = mu
    n = 1 / (1 + np.exp(a * WEIGHTS - mu))
    return mu + np.sum(n * WEIGHTS) / np.sum(n)


@root
def in_the_shape_of_a_newton_step(a):
    x = to_a_tolerance(a)
    return x + (x * x + a) / (1 + x)


@root
def that_checks_its_bracket(a):
    lo, hi = 0.0, 4.0
    for _ in range(60):
        if hi * hi < a:
            return math.nan
        m = (lo + hi) / 2
        if m * m < a:
            lo = m
        else:
            hi = m
    return m


@root
def until_all_are_close(a, rtol=1e-9):
    lo, hi = np.zeros(3), np.full(3, 4.0)
    for _ in range(60):
        m = (lo + hi) / 2
        if np.allclose(m * m, a * WEIGHTS, rtol=rtol):
            break
        c = m * m < a * WEIGHTS
        lo, hi = np.where(c, m, lo), np.where(c, hi, m)
    return m.sum()


@root
def to_a_sum_of_squares(a, tol=1e-9):
    lo, hi = np.zeros(3), np.full(3, 4.0)
    for _ in range(60):
        m = (lo + hi) / 2
        r = m * m - a * WEIGHTS
        if np.sum(r * r) < tol * a:
            break
        lo, hi = np.where(r < 0, m, lo), np.where(r < 0, hi, m)
    return m.sum()


@root
def of_the_input_itself(a):
    lo, hi = 0.0, 4.0
    for _ in range(60):
        m = (lo + hi) / 2
        if m < a:
            lo = m
        else:
            hi = m
    return lo


@root
def by_steps_that_also_grow(a):
    x, step = 0.0, 1.0
    while abs(step) > 1e-9:
        if bowl(x + step, a) < bowl(x, a):
            x, step = x + step, 1.2 * step
        else:
            step *= -0.8
    return x


# Their likenesses.


@other
def backtracking(a):
    step, slope = 4.0, 2 * (1 - a) + math.e
    while bowl(1 - step * slope, a) > bowl(1.0, a) - 1e-4 * step * slope**2:
        step *= SHRINK
    return 1 - step * slope


@other
def descent_that_keeps_its_step(a):
    x, step = 3.0, 1.0
    for _ in range(6):
        trial = x - step * (2 * (x - a) + math.exp(x))
        if bowl(trial, a) < bowl(x, a):
            x = trial
        else:
            step /= 2
    return x


@other
def weak_wolfe(a, c1=1e-4, c2=0.5):
    low, high, t, slope = 0.0, math.inf, 8.0, 1 - 2 * a
    for _ in range(30):
        if bowl(t, a) > bowl(0.0, a) + c1 * t * slope:
            high = t
        elif 2 * (t - a) + math.exp(t) < c2 * slope:
            low = t
        else:
            break
        t = 2 * low if high == math.inf else (low + high) / 2
    return t * a


@other
def strong_wolfe(a, c1=1e-4, c2=0.1):
    low, high, slope = 0.0, 8.0, 1 - 2 * a
    while high - low > 1e-12:
        t = (low + high) / 2
        new_slope = 2 * (t - a) + math.exp(t)
        if bowl(t, a) > bowl(0.0, a) + c1 * t * slope or bowl(t, a) >= bowl(low, a):
            high = t
        else:
            if abs(new_slope) <= -c2 * slope:
                break
            if new_slope * (high - low) >= 0:
                high = low
            low = t
    return t * a


@other
def until_the_slope_is_small(a):
    low, high = 0.0, 8.0
    while True:
        t = (low + high) / 2
        slope = 2 * (t - a) + math.exp(t)
        if abs(slope) < 0.3 * abs(1 - 2 * a):
            return t * a
        low, high = (t, high) if slope < 0 else (low, t)


@other
def until_the_error_is_in_a_band(a):
    low, high = 0.0, 8.0
    for _ in range(30):
        t = (low + high) / 2
        if a * t * t > 0.75:
            high = t
        elif a * t * t < 0.25:
            low = t
        else:
            break
    return t * a


@other
def adaptive_steps(a):
    t, y, h = 0.0, 1.0, 0.5
    while t < 1:
        h = min(h, 1 - t)
        rough = y - h * a * y * t
        fine = y - h * a * (y * t + rough * (t + h)) / 2
        if abs(fine - rough) < 1e-2:
            t, y = t + h, fine
        else:
            h /= 2
    return y


def simpson(a, low, high):
    middle = (low + high) / 2
    rough, fine = (
        (high - low) * bowl(middle, a),
        (high - low) * (bowl(low, a) + 4 * bowl(middle, a) + bowl(high, a)) / 6,
    )
    return fine if abs(fine - rough) < 1e-3 else simpson(a, low, middle) + simpson(a, middle, high)


@other
def adaptive_quadrature(a):
    return simpson(a, 0.0, 1.0)


@other
def quadrature_by_halving(a):
    left, right, total = 0.0, 1.0, 0.0
    while left < 1:
        middle = (left + right) / 2
        if abs(bowl(left, a) + bowl(right, a) - 2 * bowl(middle, a)) < 0.03:
            total += (right - left) * bowl(middle, a)
            left, right = right, 1.0
        else:
            right = middle
    return total


@other
def integer_search(a):
    grid, low, high = np.linspace(0.0, 4.7, 20), 0, 19
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if grid[middle] < a else (low, middle)
    return (a - grid[low]) ** 2


@other
def regula_falsi(a):
    low, high = 0.5, 2.0
    for _ in range(80):
        x = (low * g(high, a) - high * g(low, a)) / (g(high, a) - g(low, a))
        low, high = (x, high) if g(x, a) < 0 else (low, x)
    return x


@other
def safeguarded_newton(a):
    low, high, x = 0.0, 4.0, 3.0
    for _ in range(30):
        low, high = (x, high) if g(x, a) < 0 else (low, x)
        x -= g(x, a) / dg(x)
        if not low <= x <= high:
            x = (low + high) / 2
    return x


@other
def polished(a):
    x = bisect(a)
    return x - g(x, a) / dg(x)


@other
def polished_in_a_loop(a):
    x = bisect(a, 4)
    for _ in range(20):
        step = g(x, a) / dg(x)
        x -= step
        if abs(step) < 1e-15:
            break
    return x * a


@other
def polished_by_heron(a):
    x = to_a_tolerance(a)
    return 0.5 * (x + a / x)


@other
def polished_in_arrays(a):
    low, high = np.zeros(3), np.full(3, 4.0)
    for _ in range(60):
        x = (low + high) / 2
        low, high = np.where(x**2 < a * WEIGHTS, x, low), np.where(x**2 < a * WEIGHTS, high, x)
    return np.sum(np.clip(x - (x**2 - a * WEIGHTS) / (2 * x), 0.0, 4.0))


@other
def interpolated_at_the_end(a):
    low, high = 0.0, 4.0
    for _ in range(22):
        middle = (low + high) / 2
        low, high = (middle, high) if g(middle, a) < 0 else (low, middle)
    return low - g(low, a) * (high - low) / (g(high, a) - g(low, a))


@other
def the_least_value(a):
    return bowl(golden_section(a), a)


@other
def of_constants(a):
    return a * bisect(3.0)


@other
def only_compared(a):
    return a * a if bisect(a) > 1 else a * 3


@other
def thermostat(a):
    heat = a
    for _ in range(20):
        heat += 0.13 if heat < 2.5 else -0.31
    return heat * heat


@other
def exchange_of_heat(a):
    hot, cold = 3 * a, 1.0
    for _ in range(9):
        if hot > 4.1:
            hot, cold = hot - 0.1 * (hot - cold), cold + 0.1 * (hot - cold)
    return hot * cold


@other
def sticky_collision(a):
    x, y, u, v = 0.0, 1.0, a, 0.5
    for _ in range(20):
        x, y = x + 0.07 * u, y + 0.07 * v
        if x > y:
            u = v = (u + v) / 2
    return x * u


@other
def despiking(a):
    u = np.sin(a * np.arange(9.0))
    for _ in range(3):
        for i in range(1, 8):
            mean = (u[i - 1] + u[i + 1]) / 2
            if abs(u[i] - mean) > 0.4:
                u[i] = mean
    return np.sum(u * u)


@other
def capped_discounted_sum(a):
    total, discount = 0.0, 1.0
    for reward in a * WEIGHTS:
        if total < 1.7:
            total += discount * reward
        discount *= 0.5
    return total


@other
def until_it_descends(a):
    lo, hi = 0.0, 9.0
    for _ in range(30):
        t = (lo + hi) / 2
        if bowl(t, a) < bowl(0.0, a):
            break
        if 2 * (t - a) + math.exp(t) > 0:
            hi = t
        else:
            lo = t
    return t * a


@other
def goldstein(a, c=0.25):
    lo, hi = 0.0, 9.0
    s = 1 - 2 * a
    f0 = bowl(0.0, a)
    while True:
        t = (lo + hi) / 2
        ft = bowl(t, a)
        if ft > f0 + c * t * s:
            hi = t
        elif ft < f0 + (1 - c) * t * s:
            lo = t
        else:
            return t * a


@other
def until_it_is_between_parameters(a, lo_=0.25, hi_=0.75):
    lo, hi = 0.0, 8.0
    for _ in range(30):
        t = (lo + hi) / 2
        if a * t * t > hi_:
            hi = t
        elif a * t * t < lo_:
            lo = t
        else:
            break
    return t * a


@other
def polished_water_filling(a):
    lo, hi = 0.0, 9.0
    for _ in range(60):
        mu = (lo + hi) / 2
        if np.sum(np.maximum(mu - WEIGHTS * a, 0)) > 1.3:
            hi = mu
        else:
            lo = mu
    mu -= (np.sum(np.maximum(mu - WEIGHTS * a, 0)) - 1.3) / np.sum(mu > WEIGHTS * a)
    return np.sum(np.maximum(mu - WEIGHTS * a, 0) ** 2)


@other
def polished_by_a_reciprocal(a):
    x = bisect(a)
    inv = 1 / dg(x)
    return x - g(x, a) * inv


@other
def a_converging_mean(a):
    x, y = a, 1.0
    for _ in range(40):
        m, h = (x + y) / 2, 2 * x * y / (x + y)
        if abs(m - h) < 1e-14:
            break
        x, y = m, h
    return x


@other
def smoothing_where_it_is_rough(a):
    u = np.sin(np.arange(8.0) * a)
    for _ in range(5):
        v = 0.5 * (np.roll(u, 1) + np.roll(u, -1))
        u = np.where(np.abs(v - u) > 0.3, v, u)
        u[0] = u[1]
    return u @ u


@other
def the_cell_of_a_point(a):
    lo, hi = 0.0, 4.1
    for _ in range(3):
        m = (lo + hi) / 2
        if a < m:
            hi = m
        else:
            lo = m
    return (a - lo) / (hi - lo)


@other
def a_grid_of_times(a):
    t, h, n = 0.0, 0.5, 0
    while t < 1:
        if a * h * (1 + t) > 0.4:
            h /= 2
        else:
            t += h
            n += 1
    return t * a


@other
def a_series(a):
    s, term = 0.0, a
    for k in range(60):
        s += term
        term *= 0.5
        if abs(term) < 1e-16 * abs(s):
            break
    return s


@other
def until_the_error_is_near_a_tolerance(a, tol=1e-3):
    lo, hi = 0.0, 1.0
    for k in range(30):
        h = (lo + hi) / 2
        e = abs(math.exp(-a * h) - (1 - a * h))
        if e > tol:
            hi = h
        elif e < 0.3 * tol:
            lo = h
        else:
            break
    return 1 - a * h


@other
def steps_that_only_shrink(a, tol=1e-3):
    t, y, h = 0.0, 1.0, 0.5
    while 1 - t > 1e-12 and h > 1e-9:
        k1 = -a * y
        k2 = -a * (y + h * k1)
        if abs(h * (k2 - k1) / 2) > tol:
            h *= 0.5
        else:
            t += h
            y += h * (k1 + k2) / 2
    return y


@other
def a_polished_chemical_potential(a):
    lo, hi = -9.0, 9.0
    for _ in range(60):
        mu = (lo + hi) / 2
        if np.sum(1 / (1 + np.exp(a * WEIGHTS - mu))) > 1.2:
            hi = mu
        else:
            lo = mu
    n = 1 / (1 + np.exp(a * WEIGHTS - mu))
    mu -= (n.sum() - 1.2) / np.sum(n * (1 - n))
    return mu


@other
def heron_in_other_words(a):
    x = to_a_tolerance(a)
    return x / 2 + a / (2 * x)


@other
def wolfe_with_no_break(a):
    low, high, slope = 0.0, 9.0, 1 - 2 * a
    for _ in range(20):
        t = (low + high) / 2
        if bowl(t, a) > bowl(0.0, a) + 1e-4 * t * slope:
            high = t
        elif 2 * (t - a) + math.exp(t) < 0.5 * slope:
            low = t
    return t * a


@pytest.mark.parametrize("f", ROOTS)
def test_a_search_is_refused(f):
    with pytest.raises(CompileError, match="found by this comparison"):
        grad(f)(A)


@pytest.mark.parametrize("f", OTHERS)
def test_what_only_looks_like_one_is_right(f):
    assert grad(f)(A) == pytest.approx((f(A + 1e-5) - f(A - 1e-5)) / 2e-5, rel=1e-4)


def test_the_error_names_the_comparison_and_the_remedies():
    with pytest.raises(CompileError, match=r"(?s)g\(middle, a\) < 0.*reverse_rule.*Newton.*stop_gradient"):
        jvp(bisect, (A,), (1.0,))
    assert jit(bisect)(A) == bisect(A)


def test_a_constant_is_meant():
    quiet = inactive(lambda a: bisect(a))
    for f in (lambda a: stop_gradient(bisect(a)), lambda a: bisect(stop_gradient(a)), quiet):
        assert grad(lambda a, f=f: a * f(a))(A) == pytest.approx(bisect(A))


def test_a_search_in_a_kernel_is_refused():
    @cuda.jit
    def solve(a, out):
        out[cuda.grid(1)] = bisect(a[cuda.grid(1)])

    with pytest.raises(CompileError, match="found by this comparison"):
        autodiff(Reverse, solve[1, 3], Duplicated(np.ones(3), np.zeros(3)), Duplicated(np.zeros(3), np.ones(3)))


def test_a_rule_gives_the_derivative():
    def solve(a):
        return bisect(a)

    reverse_rule(solve)(lambda args, y, dy: (dy / dg(y),))
    assert grad(solve)(A) == pytest.approx(1 / dg(bisect(A)))
    with pytest.raises(CompileError):
        jvp(solve, (A,), (1.0,))
    forward_rule(solve)(lambda args, y, tangents: tangents[0] / dg(y))
    assert jvp(solve, (A,), (1.0,))[1] == pytest.approx(1 / dg(bisect(A)))


def test_a_second_derivative_needs_two_newton_steps():
    def twice(a):
        x = polished(a)
        return x - g(x, a) / dg(x)

    x = bisect(A)
    assert grad(grad(twice))(A) == pytest.approx(-(6 * x - math.sin(x)) / dg(x) ** 3)
    for f in (polished, the_least_value):
        with pytest.raises(CompileError, match="found by this comparison"):
            grad(grad(f))(A)
