"""Forward mode in plain Python, to any order. It runs a function once, so its effects are those of a plain call."""

import itertools
import math

import numpy as np

_levels = itertools.count(1)


class Dual:
    """A number with a slope for each input. Both may be duals of a lower level."""

    def __init__(self, level, value, slopes):
        self.level, self.value, self.slopes = level, value, slopes

    def chain(self, value, partial):
        return Dual(self.level, value, [partial * slope for slope in self.slopes])

    def __add__(self, other):
        if isinstance(other, np.ndarray) or _level(other) > self.level:
            return other + np.array(self) if isinstance(other, np.ndarray) else other + self
        if _level(other) < self.level:
            return Dual(self.level, self.value + other, self.slopes)
        return Dual(self.level, self.value + other.value, [a + b for a, b in zip(self.slopes, other.slopes)])

    def __mul__(self, other):
        if isinstance(other, np.ndarray) or _level(other) > self.level:
            return other * np.array(self) if isinstance(other, np.ndarray) else other * self
        if _level(other) < self.level:
            return self.chain(self.value * other, other)
        return self.chain(self.value * other.value, other.value) + other.chain(0.0, self.value)

    __radd__, __rmul__ = __add__, __mul__

    def __gt__(self, other):
        return primal(self) > primal(other)


def _level(x):
    return x.level if isinstance(x, Dual) else 0


def primal(x):
    return primal(x.value) if isinstance(x, Dual) else x


def sin(x):
    return x.chain(sin(x.value), sin(x.value + math.pi / 2)) if isinstance(x, Dual) else math.sin(x)


def value_and_jacobian(f, x):
    level, shape, units = next(_levels), np.shape(x), np.eye(np.size(x)).tolist()
    point = np.array([Dual(level, value, unit) for value, unit in zip(np.ravel(x), units)]).reshape(shape)
    y = np.array(f(point[()]), object)
    values = [item.value if _level(item) == level else item for item in y.flat]
    rows = [item.slopes if _level(item) == level else [0.0] * len(units) for item in y.flat]
    return np.array(values, object).reshape(y.shape)[()], np.array(rows, object).reshape(y.shape + shape)[()]


def jacobian(f):
    return lambda x: value_and_jacobian(f, x)[1]


def vjp(f, x):
    y, slopes = value_and_jacobian(f, x)
    return y, lambda dy: (np.dot(dy, slopes),)
