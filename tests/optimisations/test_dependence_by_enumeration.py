"""Random nests: wherever enzpy finds a `prange` independent, a plain enumeration of its accesses must agree."""

import itertools
import math
import os
import random
from collections import defaultdict

import numpy as np
import pytest

from enzpy import jit, prange
from enzpy.compiler.checks import dependent_loops

SIDE = 24
OUTER = ["n", "n", "a, n", "1, n, 2", "n, a, -1", "a, n, m + 1"]
INNER = ["m", "m", "2", "i", "i + 1, n", "p[i], p[i + 1]", "i * m, min(n, (i + 1) * m)", "a, m", "1"]
SUBSCRIPTS = [
    *(
        "i",
        "i",
        "i",
        "j",
        "a",
        "0",
        "i + a",
        "i - 1",
        "i + n",
        "2 * i",
        "2 * i + 1",
        "2 * i + j",
        "n - i",
        "-i",
        "i + j",
    ),
    *("i * m + j", "i * a + j", "j * n + i", "j * a + i", "(i + a) % n", "(i * m + j) % n", "i // 2", "i * i + j"),
    *("p[i]", "p[i] + j", "p[j]", "min(i, m)", "max(i - a, 0)", "i * (i + 1) // 2 + j", "(j * n + i) * 2 + 1", "i * j"),
]
QUOTIENTS = [
    "i // (m + 1)",
    "i % (m + 1)",
    "(i + j) // 2",
    "(i + j) % 2",
    "i - i // 2 * 2",
    "i // 2",
    "i % a",
    "i // a",
]
SLICES = ["i * m : (i + 1) * m", "i : i + a", "p[i] : p[i + 1]", "i :: n", ":", "i - 1 : i"]
CONDITIONS = ["True"] * 5 + ["i == a", "j < i", "i % 2 == 0", "p[i] > 1", "i > m", "not (i < a or j > 1)"]


def random_nest(rng):
    pool = [*rng.sample(rng.choice([SUBSCRIPTS] * 3 + [QUOTIENTS]), 2), rng.choice(SUBSCRIPTS + SLICES)]
    views = rng.choice([["u"], ["u"], ["w"], ["w"], ["u", "u[3:]"], ["u", "u[::-1]"], ["w", "w.T"], ["w", "flat"]])
    lines = [
        "def f(u, w, p, n, m, a):",
        "    flat, s = w.reshape(-1), 0.0",
        f"    for i in prange({rng.choice(OUTER)}):",
    ]
    lines += ["        s += math.sin(i)", f"        for j in range({rng.choice(INNER)}):"]
    for form in [
        "{} = math.exp(i)",
        *rng.choices(["{} = 2.0 * i", "{} += 1.0", "s += np.sum({})"], k=rng.randrange(3)),
    ]:
        view = rng.choice(views)
        element = f"{view}[{', '.join(rng.choices(pool, (3, 1, 1), k=1 + view.startswith('w')))}]"
        lines += [f"            if {rng.choice(CONDITIONS)}:", f"                {form.format(element)}"]
    return "\n".join([*lines, "    return s"])


def define(source, **names):
    scope = {"np": np, "math": math, **names}
    exec(source, scope)
    return scope["f"]


class Recorder:
    """Stands for an array, and notes which iteration does what to each of its elements."""

    def __init__(self, elements, log):
        self.elements, self.log = elements, log

    def view(self, elements):
        return Recorder(np.asarray(elements), self.log)

    def __getitem__(self, key):
        return self.view(self.elements[key])

    def reshape(self, shape):
        return self.view(self.elements.reshape(shape))

    T = property(lambda self: self.view(self.elements.T))

    def note(self, effect):
        for element in self.elements.ravel():
            self.log[element].add((self.log["iteration"], effect))

    def __iadd__(self, _):
        self.note("add")

    def __setitem__(self, key, value):
        if value is not None:
            self[key].note("write")

    def sum(self, **_):
        self.note("read")
        return 0.0


def meets(source, *args):
    log = defaultdict(set)

    def noting(*bounds):
        for log["iteration"] in range(*bounds):
            yield log["iteration"]

    u, w = Recorder(-1 - np.arange(SIDE), log), Recorder(np.arange(SIDE**2).reshape(SIDE, SIDE), log)
    define(source, prange=noting)(u, w, *args)
    log.pop("iteration", None)
    pairs = (pair for touches in log.values() for pair in itertools.combinations(touches, 2))
    return any(i != k and not effect == other != "write" for (i, effect), (k, other) in pairs)


@pytest.fixture
def parallel_loops_give_nan(monkeypatch):
    version = dependent_loops._Versioner.version

    def marked(self, stmt, parallel):
        results = version(self, stmt, parallel)
        return [self.b.add(x, math.nan) for x in results] if parallel else results

    monkeypatch.setattr(dependent_loops._Versioner, "version", marked)


@pytest.mark.usefixtures("parallel_loops_give_nan")
def test_what_is_found_independent_is():
    verdicts = set()
    for seed in range(int(os.environ.get("ENZPY_NESTS", "12"))):
        rng = random.Random(seed)
        source = random_nest(rng)
        compiled = jit(define(source, prange=prange))
        for _ in range(150):
            p = np.array(rng.choice([sorted, list])(rng.choices(range(-1, SIDE - 4), k=SIDE)[: rng.randrange(6, 9)]))
            args = p, rng.randrange(1, 6), rng.randrange(4), rng.randrange(-4, 5)
            try:
                meeting = meets(source, *args)
            except (IndexError, ZeroDivisionError):
                continue
            parallel = math.isnan(compiled(np.zeros(SIDE), np.zeros((SIDE, SIDE)), *args))
            assert not (parallel and meeting), f"{source}\n{args}"
            verdicts.add((parallel, meeting))
    assert {(True, False), (False, True)} <= verdicts
