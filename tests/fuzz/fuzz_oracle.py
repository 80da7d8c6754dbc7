"""What a program means, from CPython alone.

A complex step gives its derivative to the last digits. Central differences must agree with that, or the point is
taken to be too near a kink, or too ill-conditioned, to judge by.
"""

import inspect
import itertools
import linecache
import math
import re
from functools import cached_property
from types import SimpleNamespace

import numpy as np
from fuzz_calls import CLOSED_FORMS, COMPILED
from fuzz_programs import ARRAYS, FLOATS
from fuzz_threads import Threads, with_yields

from enzpy import checkpointed, cuda, prange

EXPECTED_ERRORS = (IndexError, ZeroDivisionError, ValueError, AssertionError)
_TINY, _STEP = 1e-40, 1e-6
_serials = itertools.count()


def _absolute(z):
    return z * np.sign(np.real(z))


def _where_real(function):
    """As for floats, a negative argument gives NaN."""
    return lambda z: np.where(np.real(z) < 0, np.nan, function(z))[()]


_REAL = {"math": math, "np": np, "REAL": float, "cuda": Threads(iter), "prange": prange, "checkpointed": checkpointed}
# NumPy orders complex numbers by their real parts first, so comparisons need no help.
_COMPLEX = {
    "math": SimpleNamespace(**{**vars(np), "atan": np.arctan}),
    "np": SimpleNamespace(**vars(np) | {"abs": _absolute, "sqrt": _where_real(np.sqrt), "log": _where_real(np.log)}),
    "abs": _absolute,
    "int": lambda z: int(z.real),
    "REAL": complex,
    # Backwards, so that a loop or a kernel with a race is not judged.
    "prange": lambda n: reversed(range(n)),
    "cuda": Threads(reversed),
    "checkpointed": checkpointed,
}


def define(source, name, namespace):
    filename, namespace = f"<random program {next(_serials)}>", dict(namespace)
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace[name]


class Meaning:
    """A program's function, on floats and on complex numbers."""

    def __init__(self, program):
        self.program = program
        self.dtype, self.tolerance = (np.float32, 2e-4) if program.single else (np.float64, 1e-9)
        self.real_f, self.complex_f = (
            define(with_yields(program.source), "f", names | CLOSED_FORMS) for names in (_REAL, _COMPLEX)
        )
        self.f = define(program.source, "f", _REAL | COMPILED | {"REAL": self.dtype, "cuda": cuda})
        self.parameters = list(inspect.signature(self.f).parameters)
        self.active = [name for name in program.active if name in self.parameters]

    def run(self, values, strict=False):
        """The result, under the name "f", and the final contents of the arrays."""
        is_complex = any(np.iscomplexobj(value) for value in values.values())
        inexact = values.keys() & {*ARRAYS, *FLOATS}
        copies = values | {name: np.array(values[name], complex if is_complex else float)[()] for name in inexact}
        with np.errstate(all="ignore", over="raise" if strict else "ignore"):
            result = (self.complex_f if is_complex else self.real_f)(*self.in_order(copies))
        return {"f": result, **{name: copies[name] for name in copies if name in ARRAYS}}

    def in_order(self, values):
        return [values["x" if name == "alias" else name] for name in self.parameters]


class Point:
    """Random arguments of one size, with directions for the inputs and weights for the outputs."""

    def __init__(self, meaning, size):
        self.meaning, self.size = meaning, dict(zip(("n", "k", "steps"), size))
        self.random = random = np.random.default_rng([meaning.program.seed, *size])
        everything = {name: random.uniform(-1, 1, [int(self.size.get(x, x)) for x in ARRAYS[name]]) for name in ARRAYS}
        everything = {name: x.astype(meaning.dtype).astype(float) for name, x in everything.items()}
        everything |= {name: random.uniform(-1, 1) for name in FLOATS} | self.size
        everything["picks"] = random.integers(max(size[0], 1), size=size[0])
        self.values = {name: everything[name] for name in ("x", *meaning.parameters) if name != "alias"}
        self.direction, self.other_direction = self.noise(meaning.active), self.noise(meaning.active)
        self.weights = self.noise(name for name in meaning.active if name in ARRAYS) | {"f": 1.0}
        self.error = None
        try:
            self.outputs = meaning.run(self.values, strict=True)
        except (*EXPECTED_ERRORS, OverflowError, FloatingPointError) as error:
            self.error = error

    def noise(self, names):
        return {name: self.random.uniform(0.5, 1.5, np.shape(x := self.values[name])) * self.signs(x) for name in names}

    def signs(self, x):
        return self.random.choice((-1.0, 1.0), np.shape(x))

    def moved(self, step, direction, values=None):
        values = values or self.values
        return values | {name: values[name] + step * direction[name] for name in direction}

    def tangents_at(self, values):
        outputs = self.meaning.run(self.moved(_TINY * 1j, self.direction, values))
        return {name: np.imag(outputs[name]) / _TINY for name in self.weights}

    @cached_property
    def tangents(self):
        return self.tangents_at(self.values)

    @cached_property
    def is_sound(self):
        """Whether a disagreement here would be the compiler's fault."""
        if self.error:
            # Where `math` raises, compiled code gives NaN or infinity as NumPy does.
            return isinstance(self.error, EXPECTED_ERRORS) and not re.match("math domain|expected a", str(self.error))
        try:
            if not all(np.all(np.abs(x) < 1e6) for x in (*self.outputs.values(), *self.tangents.values())):
                return False
        except (ValueError, OverflowError):  # a chaotic program's tangents overflow, and spoil an index
            return False
        above, below = (self.meaning.run(self.moved(step, self.direction)) for step in (_STEP, -_STEP))
        differences = {name: (above[name] - below[name]) / (2 * _STEP) for name in self.weights}
        return all(agree(differences[name], self.tangents[name], 1e-6) for name in self.weights)

    def curvature(self):
        """The second derivative of the result along the two directions, or None if it is unsure."""

        def difference(step):
            above, below = (self.tangents_at(self.moved(h, self.other_direction))["f"] for h in (step, -step))
            return (above - below) / (2 * step)

        fine, coarse = difference(_STEP), difference(10 * _STEP)
        return fine if agree(fine, coarse, 1e-7) else None

    def hangs_on_rounding(self):
        """Whether an error in the last digits of the inputs, as from another order of summing, changes the answer."""
        if self.error:
            return False
        names = [name for name in self.values if name in (*ARRAYS, *FLOATS)]
        step, tolerance = 50 * np.finfo(self.meaning.dtype).eps, self.meaning.tolerance
        for _ in range(8):
            values = self.moved(float(step), self.noise(names))
            pairs = ((self.meaning.run(values), self.outputs), (self.tangents_at(values), self.tangents))
            if not all(agree(got[name], wanted[name], tolerance) for got, wanted in pairs for name in wanted):
                return True
        return False


def agree(got, wanted, tolerance, scale=0.0):
    scale = 1.0 + max(scale, np.max(np.abs(wanted), initial=0.0))
    return bool(np.all(np.abs(np.subtract(got, wanted)) <= tolerance * scale))
