"""Polynomials. NumPy's own functions put the highest power first, and those of `np.polynomial` the lowest."""

from __future__ import annotations

import importlib
from functools import partial

import numpy as np

from enzpy.compiler.frontend.values.numbers import convert, static_int
from enzpy.compiler.frontend.values.objects import Object, Scalar
from enzpy.compiler.frontend.values.registry import intrinsic, overload
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.ir.attributes import Failure
from enzpy.compiler.ir.maps import Index, walk
from enzpy.compiler.ir.nodes import Value
from enzpy.library.numpy.broadcasting import broadcast
from enzpy.library.numpy.conversion import as_array
from enzpy.library.numpy.signals import as_vector, vector
from enzpy.library.numpy.ufuncs import UFUNCS


@intrinsic("numpy.polyval")
def polyval(t: Tracer, p: Object, x: Object) -> Object:
    b, coefficients, points = t.b, as_vector(t, p), as_array(t, x)
    (multiply, dtype), add = UFUNCS["multiply"].typed([coefficients, points]), UFUNCS["add"].kernel

    def horner(t: Tracer, point: Object) -> Scalar:
        def step(index: Index, total: Value) -> Value:
            term = Scalar(convert(t, coefficients.load(b, index), dtype), dtype)
            return convert(t, add(t, multiply(t, Scalar(total, dtype), point), term), dtype)

        return Scalar(walk(b, coefficients.shape, convert(t, 0, dtype), step), dtype)

    return broadcast(t, horner, [points], dtype)


@overload("numpy.polyder")
def polyder(p: Object, m: int = 1) -> Object:
    if m < 0:
        raise ValueError("order of derivative must be positive")
    result = vector(p) * np.int64(1)
    for _ in range(m):
        result = result[:-1] * np.arange(len(result) - 1, 0, -1)
    return result


@overload("numpy.polyint")
def polyint(p: Object) -> Object:
    return np.append(vector(p) / np.arange(len(p), 0, -1), 0.0)


@overload("numpy.polyadd")
def polyadd(a1: Object, a2: Object) -> Object:
    first, second = vector(a1), vector(a2)
    size = max(len(first), len(second))
    return np.pad(first, (size - len(first), 0)) + np.pad(second, (size - len(second), 0))


@overload("numpy.polysub")
def polysub(a1: Object, a2: Object) -> Object:
    return np.polyadd(a1, -vector(a2))


@overload("numpy.polynomial.polynomial.polyval")
def power_series(x: Object, c: Object) -> Object:
    return np.polyval(np.multiply(vector(c)[::-1], 1.0), x)


@overload("numpy.polynomial.chebyshev.chebval")
def chebval(x: Object, c: Object) -> Object:
    """By Clenshaw's recurrence."""
    at, terms = np.asarray(x), np.multiply(vector(c), 1.0)
    near = far = 0 * at * terms[0]
    for term in terms[:0:-1]:
        near, far = term + 2 * at * near - far, near
    return terms[0] + at * near - far


@overload("numpy.polynomial.legendre.legval")
def legval(x: Object, c: Object) -> Object:
    at, terms = np.asarray(x), np.multiply(vector(c), 1.0)
    near = far = 0 * at * terms[0]
    for k in range(len(terms) - 1, -1, -1):
        near, far = terms[k] + (2 * k + 1) / (k + 1) * at * near - (k + 1) / (k + 2) * far, near
    return near


def _quadrature(module: str, name: str, t: Tracer, deg: Object) -> tuple[Object, ...]:
    """Gauss's points and weights. They depend on the degree alone, so they are compiled in as constants."""
    degree = static_int(t, deg, "the degree")
    if degree <= 0:
        t.fail(Failure("ValueError", "deg must be a positive integer"))
    rule = getattr(importlib.import_module(module), name)(degree)
    return tuple(as_array(t, tuple(column.tolist())) for column in rule)


for _family, _name in (
    ("legendre", "leggauss"),
    ("hermite", "hermgauss"),
    ("hermite_e", "hermegauss"),
    ("laguerre", "laggauss"),
):
    intrinsic(f"numpy.polynomial.{_family}.{_name}")(partial(_quadrature, f"numpy.polynomial.{_family}", _name))
