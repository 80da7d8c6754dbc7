"""Programs whose one argument shares memory and objects within itself, in layouts that change from call to call.

`make` lays the argument out over a vector of unknowns. The truth is plain Python's derivative in those, by the complex
step, and the shares that enzpy gives to the names of an unknown must add up to it.
"""

import dataclasses
import itertools
import re
import types
from collections import Counter

import numpy as np
from fuzz_checks import Disagreement, compiling_at
from fuzz_oracle import define
from fuzz_programs import Program
from fuzz_statements import indented

import enzpy
from enzpy import hessian, hvp, jacobian, jit, jvp, value_and_grad, vjp
from enzpy.testing import check_gradients


class Plain:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


@dataclasses.dataclass
class Fields:
    a: np.ndarray
    b: np.ndarray
    u: np.ndarray
    v: np.ndarray
    left: Plain
    right: Plain


_HOLDERS = {
    "dict": "p['{}']",
    "Plain": "p.{}",
    "Fields": "p.{}",
    "SimpleNamespace": "p.{}",
}
_NAMES = {"Plain": Plain, "Fields": Fields, "SimpleNamespace": types.SimpleNamespace, "np": np, "enzpy": enzpy}
_STORES = 3  # each has room for four matrices

# In all the templates, M is a matrix of n by k, V a vector of n, S a store, O an object and X a float.
_STORED = {
    "M": (
        *("S[: n * k].reshape(n, k)", "S[k : n * k + k].reshape(n, k)", "S[-n * k :].reshape(n, k)"),
        *("S[: n * k].reshape(k, n).T", "S[1 : n * k + 1].reshape(k, n).T", "S[: n * k].reshape(n, k)[::-1]"),
        *("S.reshape(2 * n, 2 * k)[::2, 1::2]", "S.reshape(2 * n, 2 * k)[1 : n + 1, :k]", "S[::4].reshape(n, k)"),
        *("S.reshape(2 * k, 2 * n)[:k, n:].T", "S[: n * k].reshape(n, k).copy()"),
    ),
    "V": ("S[:n]", "S[1 : n + 1]", "S[: 2 * n : 2]", "S[1 : 2 * n : 2]", "S[-n:]", "S[:n].copy()"),
}
_VIEWS = {
    "M": ("M", "M", "M[::-1]", "M[:, ::-1]", "M.reshape(-1).reshape(n, k)", "M.T.reshape(n, k)", "M.reshape(k, n).T"),
    "V": ("V", "V", "V[::-1]", "M[:, 0]", "M[:, -1]", "M.T[1]", "M.ravel()[:n]", "M.T.reshape(-1)[1 : n + 1]"),
}
_CHOSEN = {
    "M": ("(M if X.real > 0.5 else M)", "same(M)", "np.asarray(M)", "np.ascontiguousarray(M)", "np.asfortranarray(M)"),
    "V": ("(V if X.real > 0.5 else V)", "column(M)", "np.flip(V)", "[V, V][k % 2]"),
}
_NEW = {
    "M": ("np.sin(M)", "(M * M)", "(M + V[:, None])", "M.copy()", "np.copy(M)", "np.outer(V, M[0])", "(X * M)"),
    "V": ("np.cos(V)", "(V * V)", "M.sum(axis=1)", "(M @ M[0])", "V.copy()", "(V - X)"),
}
_FLOATS = ("s", "V[0]", "V[-1]", "M[1, 0]", "M[0, 1]", "O.gain", "O.gain")
# No vector is assigned to another: if they overlap with unequal strides, NumPy may read what it has just written.
_STATEMENTS = (
    *("M[...] = np.sin(M)", "M[1:] = M[:-1]", "M[:, 0] = 0.5 * V", "M[0, 1] = X * X", "M[1] *= X", "V[:] = np.cos(V)"),
    *("V[1] += X * X", "V[1:] += 0.5 * V[:-1]", "np.multiply(M, M, out=M)", "M.reshape(-1)[1::2] *= X"),
    *("M.ravel()[2] = X * X", "M.T.reshape(-1)[1] = np.sin(X)", "M.reshape(k, n)[0] += V", "damp(V, X)"),
    *("O.gain = np.sin(X)", "O.gain *= X", "O.w = V", "O.w += V", "O.w *= X", "O.w, O.w = O.w, O.w"),
    *("s += np.sum(np.sin(M) * M)", "s += V @ V", "s += X * X", "s += X * (O is O)", "s = np.tanh(s) + X"),
    *("m = M", "m = N", "m = N", "w = V", "w = W", "m *= X", "w += V", "m, M0 = M0, m", "w, V0 = V0, w"),
    "for i in range(n):; \tV[i] = np.sin(V[i - 1]) * X",
    "for i in range(n):; \tfor j in range(k):; \t\tM[i, j] += 0.5 * np.sin(M[i - 1, j] * V[i])",
    "for row in M:; \trow *= np.cos(X)",
    "for _ in range(k):; \tw[:] = np.sin(V); \tw, V0 = V0, w",
    "for _ in range(k):; \tm = np.tanh(m + M)",
    "for o in (O, O):; \to.gain = np.sin(o.gain + o.w[0])",
    "if X.real > 0.5:; \tV[0] = X * X; else:; \tM[0] = np.sin(M[1])",
)
_HELPERS = """\
def same(x):
    return x
def column(x):
    return x[:, 1]
def damp(x, c):
    x *= np.cos(c)
def weigh(x):
    s = 0.0
    for i, j in np.ndindex(x.shape):
        s += x[i, j] ** 2 / (1 + i + 2 * j)
    return s
"""


class _Writer:
    def __init__(self, random, spelling):
        self.random, self.spelling = random, spelling
        self.names = {"M": [], "V": [], "O": []}

    def fill(self, template, depth=1):
        parts = (self.part(piece, depth) for piece in re.split(r"\b([MV]0|[MVNWSOX])\b", template))
        return "".join(parts)

    def part(self, piece, depth):
        pick = self.random.choice
        match piece:
            case "M" | "V" if depth and self.random.random() < 0.4:
                return self.fill(pick(pick((_VIEWS, _VIEWS, _CHOSEN))[piece]), depth - 1)
            case "M" | "V" | "O":
                return pick(self.names[piece])
            case "M0" | "V0":
                return self.spelling.format({"M0": "b", "V0": "v"}[piece])
            case "N" | "W":
                return self.fill(pick(_NEW[{"N": "M", "W": "V"}[piece]]), depth)
            case "S":
                return f"stores[{self.random.randrange(_STORES)}]"
            case "X":
                return self.fill(pick(_FLOATS), 0)
        return piece

    def laid_out(self, kind):
        """For each layout, either a part of a store or a view of an earlier name."""

        def one():
            shares = self.names["M"] and self.names[kind] and self.random.random() < 0.4
            return self.fill(self.random.choice((_VIEWS if shares else _STORED)[kind]), 0)

        return f"({one()}, {one()})[layout]"


def random_sharing(random, statements=9):
    holder = random.choice(list(_HOLDERS))
    spelling = _HOLDERS[holder]
    w, making = _Writer(random, spelling), []
    for name, kind in (("a", "M"), ("b", "M"), ("u", "V"), ("v", "V")):
        making.append(f"{name} = {w.laid_out(kind)}")
        w.names[kind].append(name)
    making += [
        f"left = Plain(w={w.laid_out('V')}, gain=gains[0])",
        f"right = left if layout == {random.randrange(3)} else Plain(w={w.laid_out('V')}, gain=gains[1])",
        f"return {holder}(a=a, b=b, u=u, v=v, left=left, right=right)",
    ]
    a, b, u, v, left, right = map(spelling.format, ("a", "b", "u", "v", "left", "right"))
    w.names = {"M": [a, b, "m"], "V": [u, v, "w", f"{left}.w", f"{right}.w"], "O": [left, right]}
    body = [f"n, k = {a}.shape", f"s, m, w = 0.25, {a}, {u}"]
    for _ in range(random.randint(1, max(statements // 2, 1))):
        body += w.fill(random.choice(_STATEMENTS)).replace("\t", "    ").split("; ")
    body.append(w.fill("return s + X, M, V, V"))
    lines = [
        *("def make(stores, gains, n, k, layout):", *indented(making)),
        *("def step(p):", *indented(body)),
        "def f(p):",
        "    s, m, w, z = step(p)",
        f"    return s + weigh(m) + w[0] * z[1] + {a}[1, 0] * {b}[0, 1] * {v}[1] + {right}.gain * {u}[0]",
    ]
    layouts = random.sample(range(2), 2)
    sizes = tuple((random.choice((2, 3, 5)), random.choice((2, 3)), layout) for layout in (*layouts, layouts[0]))
    checks = tuple(random.choices(list(SHARING_CHECKS), _WEIGHTS))
    return Program("\n".join([*lines, ""]), ("p",), sizes=sizes, checks=checks, seed=random.randrange(1000))


def _leaves(x):
    """In a fixed order. One that is reached in two ways comes twice."""
    if isinstance(x, np.ndarray | float | complex):
        return [np.asarray(x)]
    items = x if isinstance(x, tuple) else [item for _, item in sorted((x if isinstance(x, dict) else vars(x)).items())]
    return [leaf for item in items for leaf in _leaves(item)]


def _flat(x):
    return np.concatenate([leaf.ravel() for leaf in _leaves(x)])


class _Case:
    def __init__(self, names, size, seed):
        self.make, self.step, self.f, self.size = names["make"], names["step"], names["f"], size
        rng, count = np.random.default_rng(seed), _STORES * 4 * size[0] * size[1] + 2
        self.point, self.direction = rng.uniform(0.1, 0.9, (2, count))
        self.unknowns = _flat(self.at(np.arange(float(count)))).astype(int)  # for each element of each name
        self.rng, self.used = rng, np.unique(self.unknowns)

    def at(self, point):
        stores = [store.copy() for store in point[:-2].reshape(_STORES, -1)]
        return self.make(stores, point[-2:].tolist(), *self.size)

    def slope(self, function, direction, point=None):
        return _flat(function(self.at((self.point if point is None else point) + 1e-30j * direction))).imag * 1e30

    def slopes(self, function, point=None):
        """A column for each unknown that is used."""
        return np.transpose([self.slope(function, unit, point) for unit in np.eye(len(self.point))[self.used]])

    def curvature(self):
        ahead, behind = (self.slopes(self.f, self.point + h * self.direction)[0] for h in (1e-6, -1e-6))
        return (ahead - behind) / 2e-6

    def total(self, shares):
        return np.bincount(self.unknowns, shares)[self.used]

    def call(self, transform):
        """No transform changes its argument."""
        result = transform(p := self.at(self.point))
        _require("argument", _flat(p), _flat(self.at(self.point)))
        return result


def _require(what, got, wanted, tolerance=1e-9):
    if np.shape(got) != np.shape(wanted) or not np.allclose(got, wanted, tolerance, tolerance * np.abs(wanted).max()):
        raise Disagreement(f"{what}: {got}, not {wanted}")


def _gradient(case, transform=value_and_grad):
    value, shares = case.call(transform(case.f))
    _require("value", value, case.f(case.at(case.point)))
    _require("gradient", case.total(_flat(shares)), case.slopes(case.f)[0])


def _tangent(case):
    value, tangent = case.call(lambda p: jvp(case.step, (p,), (case.at(case.direction),)))
    _require("value", _flat(value), _flat(case.step(case.at(case.point))))
    _require("tangent", _flat(tangent), case.slope(case.step, case.direction))


def _pullback(case):
    value, pullback = case.call(lambda p: vjp(case.step, p))
    _require("value", _flat(value), _flat(case.step(case.at(case.point))))
    for _ in range(2):
        seed = tuple(case.rng.normal(size=np.shape(part) or None) for part in value)
        _require("adjoint", case.total(_flat(pullback(seed)[0])), _flat(seed) @ case.slopes(case.step))


def _pull_back_one(f, p):
    value, pullback = vjp(f, p)
    return value, pullback(1.0)[0]


def _compiled_pullback(case):
    _gradient(case, lambda f: lambda p: jit(_pull_back_one)(f, p))


def _rows(blocks):
    """Those of a Jacobian of one array."""
    return np.hstack([block.reshape(len(block), -1) for block in _leaves(blocks)])


def _last_result(step):
    return lambda p: step(p)[-1]


def _jacobian(case):
    last = _last_result(case.step)
    _require("jacobian", [case.total(row) for row in _rows(case.call(jacobian(last)))], case.slopes(last))


def _curvature(case):
    product = case.call(lambda p: hvp(case.f, p, case.at(case.direction)))
    _require("curvature", case.total(_flat(product)), case.curvature(), 1e-5)


def _hessian(case):
    """Each block is compiled by itself, so the argument is two of the arrays, and the rest is made from those."""

    def two(p):
        return tuple(p[name] if isinstance(p, dict) else getattr(p, name) for name in "av")

    def f(pair, f=case.f, holder=type(case.at(case.point))):
        a, v = pair
        return f(holder(a=a, b=a[::-1], u=a[:, 0], v=v, left=Plain(w=v, gain=0.4), right=Plain(w=v.copy(), gain=0.7)))

    case = _Case({"make": lambda *args, make=case.make: two(make(*args)), "step": None, "f": f}, case.size, 0)
    sizes = [leaf.size for leaf in case.at(case.point)]
    blocks = [[x.reshape(size, -1) for x in row] for size, row in zip(sizes, case.call(hessian(f)))]
    _require("hessian", case.total(np.block(blocks) @ case.direction[case.unknowns]), case.curvature(), 1e-5)


def _compiled(case):
    """Writing through each array afterwards shows what it shares, and what reshaping it gives."""
    outcomes = [(step(p), p) for step, p in ((jit(case.step), case.at(case.point)), (case.step, case.at(case.point)))]
    _require("value", *map(_flat, outcomes))
    for pair in zip(*map(_leaves, outcomes)):
        for leaf in pair:
            leaf += 1.0
            leaf.reshape(-1)[0] *= 1.5
        _require("sharing", *map(_flat, outcomes))


def _checked(case):
    case.call(lambda p: check_gradients(case.f, p))


SHARING_CHECKS = {
    "gradient": _gradient,
    "tangent": _tangent,
    "pullback": _pullback,
    "compiled_pullback": _compiled_pullback,
    "jacobian": _jacobian,
    "curvature": _curvature,
    "hessian": _hessian,
    "compiled": _compiled,
    "checked": _checked,
}
_WEIGHTS = (6, 4, 4, 2, 1, 1, 1, 6, 0.5)  # the slow ones are rare


def check_sharing(program):
    """Raises at the first wrong number. Returns how many calls were right in each mode."""
    names, judged = define(_HELPERS + program.source, "f", dict(_NAMES)).__globals__, Counter()
    with compiling_at(program.level):
        for name, size in itertools.product(program.checks, program.sizes):
            case = _Case(names, size, program.seed)
            case.slope(case.f, case.direction)  # what Python cannot run is no fault of enzpy's
            try:
                SHARING_CHECKS[name](case)
            except Exception as error:
                error.check, error.size = name, size
                raise
            judged[name] += 1
    return judged
