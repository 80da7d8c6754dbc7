"""Programs in float32 whose derivatives add up very many terms: broadcasts, gathers, shared parameters and time steps.

The truth is a complex step through the same program in double precision, run by NumPy. The terms have one sign and
nearly one size, so nothing cancels, and a float32 running total drifts as fast as it can.
"""

import importlib
from collections import Counter

import numpy as np
from fuzz_checks import Disagreement, compiling_at, fetch
from fuzz_oracle import define
from fuzz_programs import Program

import enzpy
from enzpy import grad, jvp, vjp

_TOLERANCE = 2e-5

# `a`, `v`, `w` and `m` are differentiated: a number, one element, `k` elements and `k` by `k`. The data `x` is `n` by
# `k`, and `picks` holds `n` indices below `k`. These give `k` positive numbers from `p`, which has as many.
_PREPARATIONS = (
    *("p", "p * a", "p + v", "p * v[0]", "np.exp(p - 1)", "p[::-1]", "p * p", "p + m[0]", "p * m[:, -1]", "m @ p"),
    *("p / np.float32(2) + np.mean(w)", "np.cumsum(p)", "np.sqrt(p + w)", "np.roll(p, 1)", "p + np.diag(m)"),
    *("np.concatenate((v, p[1:]))", "np.where(np.arange(k) % 2 == 0, p, a)", "m.sum(axis=0) * p", "p.copy()"),
)
_TERMS = ("{0} * {1}", "{0} * {1}", "({0} + {1}) ** 2", "np.exp({0} * {1})", "np.sqrt({0} + {1})", "{0} / (1 + {1})")
# Each of these spreads `p` over the rows of `x`.
_SPREADS = (
    *("p", "p[None, :]", "p[:1]", "p[0]", "p[picks][:, None]", "p[picks, None]", "np.take(p, picks).reshape(n, 1)"),
    *("np.broadcast_to(p, x.shape)", "np.tile(p, (n, 1))", "np.repeat(p, n).reshape(k, n).T", "(m * p)[picks]"),
    *("(x @ (m * p))", "(x @ p)[:, None]", "np.outer(x[:, 0], p)", "np.einsum('ij,jl,l->il', x, m, p)"),
    *("p[np.arange(n) % k, None]", "np.where(x > 0, p, w)", "np.sum(p)", "(p * m)[picks, picks[::-1]][:, None]"),
    *("p[np.minimum(np.arange(n), k - 1)][:, None]", "np.full((n, k), p[-1])", "(np.zeros_like(x) + p)"),
    *("np.pad(p, (0, n - k), mode='edge')[:, None]", "np.convolve(x[:, 0], p, 'same')[:, None]"),
    *("np.stack([p[j] * x[:, j] for j in range(k)], axis=1)", "np.polyval(p, x)", "(x * p).mean(axis=0)"),
)
_TOTALS = (
    "np.sum({})",
    "np.mean({})",
    "np.sum(np.sum({}, axis=0))",
    "np.sum(np.mean({}, axis=1))",
    "({}).ravel().sum()",
)
_LOOPS = ("range(n)", "range(n)", "prange(n)", "range(n - 1, -1, -1)", "checkpointed(range(n), snapshots=40)")
# The lines before a loop over `i`, what it reads of `p`, and the lines that end each step.
_READINGS = (
    *(("", element, "") for element in ("p[0]", "p[picks[i]]", "p[i % k]", "p[min(i, k - 1)]", "p[i * k // n]")),
    *(("", element, "") for element in ("np.sum(p)", "p @ x[i]", "(m @ p)[0]", "(p[0] if i % 3 else w[-1])")),
    ("q = p[-1]", "q", ""),
    ("parts = [p * (j + 1) for j in range(k)]", "parts[picks[i]][0]", ""),
    ("parts = [p[j:] for j in range(k)]", "parts[i % k][0]", ""),
    ("parts = []; for j in range(k):; \tparts.append(np.exp(p * m[j]))", "sum(q[0] for q in parts)", ""),
    ("parts = {'one': p, 'two': p * w}", "parts['one'][0] * parts['two'][-1]", ""),
    ("q, r = p * 1, p * 2", "q[0]", "q, r = r, q"),
    ("q = np.empty(k + 1, x.dtype); q[:k] = p", "q[0]", "q[k] = x[i, 0]"),
)
# The lines before the loop, a step that takes in `{}`, and the result.
_STATES = (
    ("s = 0.0", "s += {}", "s"),
    ("s = np.float32(0)", "s = s + {}", "s"),
    ("y = np.empty(n, x.dtype)", "y[i] = {}", "np.sum(y)"),
    ("y = np.zeros(k, x.dtype)", "y[picks[i]] += {}", "np.sum(y)"),
    ("y = np.zeros(k, x.dtype)", "y = y + x[i] * {}", "np.sum(y)"),
    ("h = s = np.float32(0)", "h = a / 4 * h + {}; \ts += h", "s"),
    ("y, s = np.zeros(k, x.dtype), 0.0", "y[:] = w / 4 * y + {}; \ts += y[0]", "s"),
    ("y, s = p * 1, 0.0", "y[0] += 0 * x[i, 0]; \ts += y[0] + {}", "s"),
)


def random_sums(random, statements=9):
    """With a few statements there are 1e5 terms. Array code, which NumPy runs quickly, may otherwise have 1e7."""
    lines = ["n, k = x.shape", "p = w"]
    lines += (f"p = {random.choice(_PREPARATIONS)}" for _ in range(random.randrange(3)))
    term, k, n = random.choice(_TERMS), random.choice((1, 2, 3, 8, 17)), 100_000
    if random.random() < 0.5:
        lines.append("return " + random.choice(_TOTALS).format(term.format(random.choice(_SPREADS), "x")))
        n = max(n, random.choice((10**5, 10**6, 10**7) if statements > 6 else (10**5,)) // k)
    else:
        (before, element, after), (start, step, result) = random.choice(_READINGS), random.choice(_STATES)
        loop = random.choice(_LOOPS)
        step = step.format(term.format(f"({element})", "x[i, 0]"))
        lines += (before, start, f"for i in {loop}:", f"\t{step}", f"\t{after}", f"return {result}")
    body = [line for line in "; ".join(lines).replace("\t", "    ").split("; ") if line.strip()]
    source = "\n    ".join(["def f(a, v, w, m, x, picks):", *body]) + "\n"
    # The tangent of an array that is a running total is no more accurate than that array.
    checks = ("gradient", "pullback" if "y = y +" in source or "]] +=" in source else random.choice(list(SUMS)[1:]))
    return Program(source, ("a", "v", "w", "m"), ((n, k, 1),), checks, single=True, seed=random.randrange(1000))


def _along(slopes, direction):
    return sum(np.sum(np.float64(fetch(slope)) * fetch(d)) for slope, d in zip(slopes, direction))


# Each gives the derivative of `f(*given, *data)` along a direction.
SUMS = {
    "gradient": lambda f, given, data, d: _along(grad(f, (0, 1, 2, 3))(*given, *data), d),
    "pullback": lambda f, given, data, d: _along(vjp(_with(f, *data), *given)[1](1.0), d),
    "tangent": lambda f, given, data, d: float(jvp(_with(f, *data), tuple(given), tuple(d))[1]),
}


def _with(f, x, picks):
    return lambda a, v, w, m: f(a, v, w, m, x, picks)


def check_sums(program):
    """Raises at the first inaccurate derivative. Returns how many each mode got right."""
    (n, k, _), random, judged = program.sizes[0], np.random.default_rng(program.seed), Counter()
    f = define(program.source, "f", vars(enzpy) | {"np": np})
    given = [np.float32(random.uniform(0.5, 1, shape) / np.prod(shape[1:])) for shape in ((), (1,), (k,), (k, k))]
    x, picks = np.float32(random.uniform(0.1, 0.1001, (n, k)) / k), random.integers(k, size=n)
    direction = [np.float32(random.uniform(0.5, 1, np.shape(value))) for value in given]
    stepped = (np.complex128(value) + 1e-40j * np.float64(d) for value, d in zip(given, direction))
    wanted = f(*stepped, np.complex128(x), picks).imag * 1e40
    put = importlib.import_module("cupy").array if program.on_gpu else np.asarray
    given, data, direction = ([put(y) if y.ndim else y for y in ys] for ys in (given, (x, picks), direction))
    with compiling_at(program.level):
        for name in program.checks:
            try:
                if not abs((got := SUMS[name](f, given, data, direction)) - wanted) <= _TOLERANCE * abs(wanted):
                    raise Disagreement(f"sum: {got}, not {wanted}, which is off by {abs(got / wanted - 1):.1e}")
            except Exception as error:
                error.check, error.size = name, program.sizes[0]
                raise
            judged[name] += 1
    return judged
