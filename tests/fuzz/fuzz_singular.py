"""Formulas with roots, logarithms, exponentials and kinks, at ties, zeros and infinities.

Where a derivative exists, every mode must give it or NaN, and never another number.
"""

import itertools
import math
from collections import Counter

import numpy as np
from fuzz_checks import Disagreement, compiling_at
from fuzz_exact import NAMES, derivatives
from fuzz_oracle import define
from fuzz_programs import Program

import enzpy
from enzpy import grad, hvp, jvp, vjp

# `a` and `b` are differentiated, and `u` is an element of the data `t`. Each `#` is another formula.
_LEAVES = ("a", "a", "a", "b", "(a * u)", "(a - b)", "(a - u)", "(a + u)", "(u / b)", "(a * a)", "(a * b)", "(b * u)")
_FORMS = (
    *("np.sqrt(#)", "np.sqrt(#)", "np.sqrt(#)", "np.cbrt(#)", "(# ** 0.25)", "(# ** 1.5)", "(# ** b)", "(u ** #)"),
    *("np.log(#)", "np.log1p(#)", "np.exp(#)", "np.exp(-#)", "np.expm1(#)", "np.tanh(#)", "np.cosh(#)"),
    *("np.cos(#)", "np.sin(#)", "(# ** 2)", "(# ** 2)", "(# ** 3)", "(# ** -2)", "(1 / #)", "(1 / (1 + #))"),
    *("np.abs(#)", "np.abs(#)", "np.maximum(#, 0.0)", "np.minimum(#, 1.0)", "np.maximum(#, #)", "np.hypot(#, #)"),
    *("(# + #)", "(# - #)", "(# * #)", "(# * #)", "(# / #)", "(u * #)", "(# - 1)", "(1 + #)", "(0.0 * #)"),
    *("(np.sign(a) * np.tanh(np.abs(a) * #))", "np.where(a >= 0, np.abs(a), -np.abs(a))", "np.exp(-1 / #)"),
    *("np.where(u > 0, #, #)", "np.where(a < 0.5, #, 0.0)", "(1 / (1 + np.exp(#)))", "np.sqrt(# ** 2 + # ** 2)"),
)
_SPELLINGS = (
    "u = t[0]; r = {inner}; return {outer}",
    "u = t; r = {inner}; return np.sum({outer} + np.zeros(2))",
    "u = t; r = np.sum({inner} + np.zeros(2)); u = t[1]; return {outer}",
    "u = t; r = np.ones((2, 2)) @ ({inner} + np.zeros(2)); return np.sum({outer})",
    "s = 0.0; for k in range(len(t)):; \tu = t[k]; \tr = {inner}; \ts += {outer}; return s",
    "s = 0.0; for k in prange(len(t)):; \tu = t[k]; \tr = {inner}; \ts += {outer}; return s",
    "s = 0.0; for u in t:; \tr = {inner}; \tif u < 2:; \t\ts += {outer}; return s",
    "w = np.empty(len(t)); for k in range(len(t)):; \tu = t[k]; \tw[k] = {inner}; u, r = t, w; return np.sum({outer})",
    "s = r = 0.0; for u in t:; \ts = 0.5 * s + {inner}; \tr = s; return {outer}",
    "s = 0.0; for k in checkpointed(range(len(t)), snapshots=2):; \tu = t[k]; \tr = {inner}; \ts = 0.5 * s + {outer}; "
    "return s",
)
POINTS = tuple(
    itertools.product(
        [
            (0.0, 1.0),
            (0.0, 0.0),
            (1.0, 1.0),
            (1.0, 0.0),
            (0.0, 2.0),
            (0.0, -1.0),
            (-1.0, 0.5),
            (800.0, 1.0),
            (-800.0, 2.0),
        ],
        [(0.0, 1.0), (1.0, 0.0), (math.inf, 1.0)],
    )
)


def _formula(random, size, leaves):
    """The text, with `size` operations on leaves."""
    if not size:
        return random.choice(leaves)
    first, *rest = random.choice(_FORMS).split("#")
    share = random.randrange(size) if len(rest) > 1 else size - 1
    return first + "".join(_formula(random, n, leaves) + text for n, text in zip((share, size - 1 - share), rest))


def random_singular(random, statements=9):
    """A formula in `r`, which is a formula too, in one of the ways that it may be spelled."""
    largest = max(statements // 3, 1)
    inner, outer = _formula(random, random.randint(1, largest), _LEAVES), ""
    while "r" not in outer.replace("rt(", "").replace("where", ""):
        outer = _formula(random, random.randint(1, largest), ("r", "r", "r", "r", "a", "b"))
    body = random.choice(_SPELLINGS).format(inner=inner, outer=outer).replace("\t", "    ").split("; ")
    source = "\n    ".join(["def f(x, t):", "a, b = x[0], x[1]", *body]) + "\n"
    checks = ("grad", "jvp", random.choice(list(MODES)[2:]))
    return Program(source, ("x",), sizes=((2, 2, 2),), checks=checks)


def _slope_by_tangent(f):
    return lambda x, t, unit: jvp(lambda y: f(y, t), (x,), (unit,))[1]


def _slope_by_adjoint(f):
    return lambda x, t, unit: np.sum(grad(f)(x, t) * unit)


def _curvature(outer, inner):
    def along(f):
        slope = inner(f)
        return lambda x, t, unit: outer(lambda y, t: slope(y, t, unit))(x, t, unit)

    return along


def _entry(f):
    return lambda x, t, unit: grad(f)(x, t)[unit.argmax()]


# The order of each derivative, and what takes it along a unit vector.
MODES = {
    "grad": (1, _entry),
    "jvp": (1, _slope_by_tangent),
    "row": (1, lambda f: lambda x, t, unit: _row(f, x, t)[unit.argmax()]),
    "hvp": (2, lambda f: lambda x, t, unit: hvp(lambda y: f(y, t), x, unit)[unit.argmax()]),
    "reverse_twice": (2, _curvature(_entry, _slope_by_adjoint)),
    "forward_twice": (2, _curvature(_slope_by_tangent, _slope_by_tangent)),
    "reverse_over_forward": (2, _curvature(_entry, _slope_by_tangent)),
}


def _row(f, x, t):
    """One row of a Jacobian, whose other row may be infinite."""
    return vjp(lambda y: np.array([f(y, t), f(y - 1, t)]), x)[1](np.array([1.0, 0.0]))[0]


def _floats_give(value, f, x, t):
    try:
        return np.isclose(f(np.array(x), np.array(t)), value, rtol=1e-9, atol=1e-12)
    except ArithmeticError:
        return False


def trials(program, points=POINTS):
    """Each derivative that exists: its mode, where it is taken, what enzpy gives, and the truth."""
    f = define(program.source, "f", vars(enzpy) | {"np": np, "math": math})
    exact = define(program.source, "f", dict(NAMES))
    with compiling_at(program.level), np.errstate(all="ignore"):
        for (x, t), axis in itertools.product(points, range(2)):
            value, *truths = derivatives(exact, x, axis, np.array(t))
            if truths[0] is None or not _floats_give(value, f, x, t):
                continue
            for name, (order, mode) in ((name, MODES[name]) for name in program.checks):
                if truths[order - 1] is not None:
                    got = mode(f)(np.array(x), np.array(t), np.eye(len(x))[axis])
                    yield name, f"in x[{axis}] at x={x}, t={t}", float(got), truths[order - 1]


def check_singular(program):
    """Raises at the first wrong number. Returns how many were right in each mode, and how many were NaN."""
    judged = Counter()
    for name, where, got, wanted in trials(program):
        if not (math.isnan(got) or math.isclose(got, wanted, rel_tol=1e-6, abs_tol=1e-6)):
            error = Disagreement(f"{'number' if got else 'zero'}: {got}, not {wanted}, {where}")
            error.check, error.size = name, program.sizes[0]
            raise error
        judged[f"{name} is NaN" if math.isnan(got) else name] += 1
    return judged
