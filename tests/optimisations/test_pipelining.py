"""The sweeps of a time step, run as the stages of one loop."""

import random
import re

import numpy as np
import pytest
from against_plain import agree, ir_of, normal
from reference import assert_close, clone

from enzpy import jit

ARRAYS = ("x", "y", "p", "q", "r", "rows[0]", "rows[1]")


def slope(u, rate, out):
    out[0] = out[len(u) - 1] = 0.0
    for i in range(1, len(u) - 1):
        out[i] = rate[i] * (u[i - 1] - 2 * u[i] + u[i + 1]) * u[i]


def heun(u, rate, h, steps):
    first, second, trial = np.empty(len(u)), np.empty(len(u)), np.empty(len(u))
    for _ in range(steps):
        slope(u, rate, first)
        for i in range(len(u)):
            trial[i] = u[i] + h * first[i]
        slope(trial, rate, second)
        for i in range(len(u)):
            u[i] += h / 2 * (first[i] + second[i])
    return np.sum(u * u)


def test_stages_share_one_loop_in_lanes():
    longest = max(re.findall(r"for lanes=\d+ .* carry\((.*)\)", ir_of(heun, normal(9), normal(9), 0.1, 3)), key=len)
    assert longest.count("=") > 4
    for n in (2, 9, *range(50, 110, 7), 301):
        agree(heun, 0.3 * normal(n), 0.1 * normal(n), 0.1, 19)


def shift_down(x):
    for i in range(len(x) - 2):
        x[i] = x[i + 2] * x[i + 1]


def test_a_loop_that_reads_ahead_of_its_stores_runs_in_lanes():
    for n in (0, 3, 9, 17, 70):
        got, want = normal(n), normal(n)
        jit(shift_down)(got), shift_down(want)
        assert_close(got, want)


def random_step(rng):
    """Sweeps over shifted neighbours, with accesses at the ends between them, some of which forbid the stages."""

    def element(offsets=(-2, -1, -1, 0, 0, 0, 1, 1, 2), among=ARRAYS):
        return f"{rng.choice(among)}[i + {rng.choice(offsets)}]"

    def end():
        return f"{rng.choice(ARRAYS)}[{rng.choice(('0', '1', '3', '7', 'n - 1', 'n - 2', 'n - 6', 'n // 2'))}]"

    lines, latest = [], "x"
    for _ in range(rng.randint(2, 5)):
        target = rng.choice([name for name in ARRAYS if name != latest or rng.random() < 0.2])
        others = [name for name in ARRAYS if name != target or rng.random() < 0.1]
        terms = [
            f"0.3 * {element(among=[latest])}",
            *(f"0.2 * {element(among=others)}" for _ in range(rng.randint(0, 2))),
        ]
        terms += rng.choice(
            ([], [f"a * {element(among=others)}"], [f"0.1 * w[i] * {element(among=others)}"], ["0.1 * s"])
        )
        if target in "pqr" and rng.random() < 0.2:
            lines.append(f"{target} = np.zeros(n)" if rng.random() < 0.5 else f"{target}[:] = 0.0")
        lines.append(f"for i in range({rng.randint(2, 4)}, n - {rng.choice(('2', '2', '3', '5', '2 - step'))}):")
        lines.append(f"    {element((0, 0, 0, 1, -1), [target])} {rng.choice(('=', '=', '+='))} {' + '.join(terms)}")
        if rng.random() < 0.15:
            lines.append(f"    total += w[i] * {element(among=others)}")
        if rng.random() < 0.4:
            lines.append(rng.choice((f"{end()} = a", f"{end()} += 0.1 * {end()}", f"s = {end()}", f"total += {end()}")))
        latest = target
    return [*lines, "for i in range(n):", f"    x[i] = 0.5 * x[i] + 0.1 * {latest}[i]"]


def random_program(seed):
    head = ["n, total, s = len(x), 0.0, a", "p, q, r, rows = np.ones(n), np.zeros(n), y * 0.5, np.ones((2, n))"]
    body = [*head, "for step in range(steps):", *(f"    {line}" for line in random_step(random.Random(seed)))]
    source = "\n    ".join(["def f(x, y, w, a, steps):", *body, "return total + np.sum(x * x)"])
    namespace = {"np": np}
    exec(source, namespace)
    return namespace["f"]


@pytest.mark.slow(keep=12)
@pytest.mark.parametrize("seed", range(100))
def test_random_steps(seed):
    f = random_program(seed)
    for n, steps in ((12, 2), (60 + seed % 50, 3), (203, 18)):
        args = [normal(n), normal(n, 1)[:, 0].copy(), np.cos(normal(n)), 0.3, steps]
        agree(f, *args)
        got, want = clone(args), clone(args)
        assert_close((jit(f)(*got), got), (f(*want), want))
