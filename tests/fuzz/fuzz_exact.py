"""Derivatives at ties, zeros and saturating points, by one-sided differences of plain Python in many digits."""

import decimal
import math
import operator
from decimal import Decimal
from functools import partialmethod
from types import SimpleNamespace

import numpy as np

_CONTEXT = decimal.Context(prec=130, traps=[], Emax=10**6, Emin=-(10**6))
_STEPS = Decimal(2) ** -80, Decimal(2) ** -120
_TOUCHING = Decimal(2) ** -140  # less than either step, and more than their squares


def _series(x, term, ratio):
    """The sum of `term`, and of each next one, which is `ratio(k)` times the last."""
    if not abs(x) < 12:
        return Decimal("NaN")
    total, k = term, 1
    while total + (term := term * ratio(k)) != total:
        total, k = total + term, k + 1
    return total


def _sin(x):
    return _series(x, x, lambda k: -x * x / (2 * k * (2 * k + 1)))


def _cos(x):
    return _series(x, Decimal(1), lambda k: -x * x / (2 * k * (2 * k - 1)))


def _power(x, y):
    return Decimal(1) if y == 0 else x**y


_FUNCTIONS = {
    "sqrt": Decimal.sqrt,
    "cbrt": lambda x: (abs(x) ** (Decimal(1) / 3)).copy_sign(x),
    "exp": Decimal.exp,
    "expm1": lambda x: x.exp() - 1,
    "log": Decimal.ln,
    "log1p": lambda x: (1 + x).ln(),
    "tanh": lambda x: 1 - 2 / (1 + (2 * x).exp()),
    "cosh": lambda x: (x.exp() + (-x).exp()) / 2,
    "sin": _sin,
    "cos": _cos,
    "sign": lambda x: x.compare(0),
    "hypot": lambda x, y: (x * x + y * y).sqrt(),
}
_LENGTHS = _FUNCTIONS["sqrt"], _FUNCTIONS["hypot"]


class Exact:
    """A number at a point, and a step away from it. Comparisons see the step, so both take its branches.

    Its `ties` say what the step has broken on the way. Some of that is beyond any chain rule: kinks that cancel by
    lying one inside another, as in `min(max(x, 0), 0)`, and the curvature where operands touch with equal slopes.
    """

    def __init__(self, here, near=None, ties=frozenset()):
        self.here, self.near, self.ties = Decimal(here), Decimal(here if near is None else near), ties

    def apply(self, function, *others):
        operands = [self, *map(_exact, others)]
        here, near = function(*(x.here for x in operands)), function(*(x.near for x in operands))
        ties = self.ties.union(*(x.ties for x in operands))
        if function in _LENGTHS and here == 0 and not near.is_nan() and 0 < near < _TOUCHING:  # as `abs(x * x)` is
            ties |= {"touching"}
        return Exact(here, near, ties)

    def arithmetic(self, function, flipped, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        return _exact(other).apply(function, self) if flipped else self.apply(function, other)

    def compare(self, function, other):
        return NotImplemented if isinstance(other, np.ndarray) else function(self.near, _exact(other).near)

    def extreme(self, pick, other):
        result = self.apply(lambda x, y: x + y if x.is_nan() or y.is_nan() else pick(x, y), other := _exact(other))
        if self.here == other.here and self.near != other.near:
            touching = abs(self.near - other.near) < _TOUCHING
            result.ties |= {"nested" if result.ties else "touching" if touching else "crossing"}
        return result

    def __neg__(self):
        return self.apply(operator.neg)

    def __abs__(self):
        return self.extreme(max, -self)


for _name in ("add", "sub", "mul", "truediv", "pow"):
    _function = _power if _name == "pow" else getattr(operator, _name)
    setattr(Exact, f"__{_name}__", partialmethod(Exact.arithmetic, _function, False))
    setattr(Exact, f"__r{_name}__", partialmethod(Exact.arithmetic, _function, True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Exact, f"__{_name}__", partialmethod(Exact.compare, getattr(operator, _name)))


def _exact(x):
    x = x.item() if isinstance(x, np.ndarray) else x
    return x if isinstance(x, Exact) else Exact(float(x))


def _names():
    """What stands in for `np`, `math` and the rest."""
    each = {name: lambda x, *y, f=f: _exact(x).apply(f, *y) for name, f in _FUNCTIONS.items()}
    each |= {"maximum": lambda x, y: _exact(x).extreme(max, y), "minimum": lambda x, y: _exact(x).extreme(min, y)}
    each = {name: np.frompyfunc(f, 1 + (name in ("hypot", "maximum", "minimum")), 1) for name, f in each.items()}
    arrays = SimpleNamespace(**vars(np) | each)
    arrays.zeros = arrays.empty = lambda shape, dtype=None: np.full(shape, Exact(0))
    arrays.linalg = SimpleNamespace(norm=lambda x, axis=None: arrays.sqrt(np.sum(x * x, axis)))
    loops = {"prange": range, "checkpointed": lambda steps, snapshots: steps}
    return {"np": arrays, "math": arrays, "max": arrays.maximum, "min": arrays.minimum, **loops}


NAMES = _names()


def derivatives(f, x, axis, *constants):
    """The value of `f`, which was defined among `NAMES`, and its first two derivatives in `x[axis]`.

    Each derivative is None unless it exists, on every side where `f` is defined.
    """
    constants = [np.frompyfunc(_exact, 1, 1)(constant) for constant in constants]

    def stepped(step):
        point = [Exact(float(value), Decimal(float(value)) + step * (k == axis)) for k, value in enumerate(x)]
        return _exact(f(np.array(point), *constants))

    with decimal.localcontext(_CONTEXT):
        value, slopes, curvatures, ties = stepped(0).here, [], [], set()
        for step in (sign * size for size in _STEPS for sign in (1, -1)):
            one, two = stepped(step), stepped(2 * step)
            ties |= one.ties
            if abs(value) < 1e12 and not one.near.is_nan():
                slopes.append(float((one.near - value) / step))
                curvatures.append(float((two.near - 2 * one.near + value) / step**2))
    at_an_edge = len(slopes) < 2 * len(_STEPS)  # where a tie has but one side
    slope = None if "nested" in ties or (ties and at_an_edge) else _limit(slopes)
    return float(value), slope, None if slope is None or "touching" in ties else _limit(curvatures)


def _limit(estimates):
    settled = estimates and all(math.isclose(x, estimates[-1], rel_tol=1e-8, abs_tol=1e-8) for x in estimates)
    return estimates[-1] if settled and abs(estimates[-1]) < 1e6 else None
