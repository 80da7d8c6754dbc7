"""Programs with rules, externals and `print`, in loops, branches, recursions and inner derivatives.

Every mode must give the derivative of one plain call, and call Python just as that call does. The body of each function
with a rule has a wrong derivative.
"""

import contextlib
import io
import math
from collections import Counter

import fuzz_duals as duals
import numpy as np
from fuzz_checks import Disagreement, compiling_at
from fuzz_oracle import define
from fuzz_programs import Program

import enzpy
from enzpy import BatchDuplicated, ReverseWithPrimal, autodiff, grad, hessian, hvp, jacobian, jit, jvp, vjp
from enzpy.rules import external, forward_rule, inactive, reverse_rule, split_rule

X, V = np.array([0.3, -0.7, 1.1, 0.5, -0.2]), np.array([1.0, -0.5, 0.25, 2.0, 0.7])  # more than a Jacobian's width
_DRAWS = np.random.default_rng(0).uniform(-1, 1, 997).tolist()

# In the templates each `#` is a number, `;` ends a line, and `...` is a block.
_LEAVES = ("s", "s", "u[0]", "u[3]", "x[1]", "x[4]", "draw()", "draw()", "0.1 * count()", "pair()[1]")
_NUMBERS = ("sin(#)", "(# + #)", "0.5 * # * #", "(# if draw() > 0 else #)", "descend(#, n)")
_RULED = ("bend(#)", "bend(#)", "opaque(#)", "noisy(#)", "spread(u, #)[2]")
_INNER = (
    "grad(lambda s: s * #)(#)",
    "jacobian(lambda u: u * #)(u)[3, 0]",
    "jacobian(lambda u: u[:2] * #)(u)[1, 3]",
    "pull_twice(lambda s: s * #, #)",
)
_STATEMENTS = (
    *("s = sin(#)", "s = 0.5 * s + sin(#)", "u[0] = sin(#)", "u[3] *= sin(#)", "u *= draws(5)", "u += s * draws(5)"),
    *("note(#)", "print('at', count())", "print('here')", "draw()"),
)
_BLOCKS = (
    *("for _ in checkpointed(range(n), snapshots=1):; ...", "for _ in checkpointed(range(n + 2), snapshots=2):; ..."),
    *(
        "for _ in checkpointed(range(count() % 4), snapshots=2):; ...",
        "for _ in range(n):; ...",
        "while draw() > -0.2:; ...",
    ),
    *("for _ in range(n):; ...; \tif draw() > 0.5:; \t\tbreak", "if draw() > 0:; ...; else:; ...", "if s > 0.1:; ..."),
)
_HELPERS = """\
def descend(a, n):
    return a if n == 0 else sin(descend(a, n - 1) + a * draw())


def pull_twice(g, a):
    y, pullback = vjp(g, a)
    return y + pullback(a)[0] * draw() + pullback(0.5)[0]


"""


def random_effects(random, statements=9):
    """The first line says in which directions the rules go."""
    rules = random.choice(["both", "both", "both", "forward", "reverse", "split"])
    modes = [name for name, (_, directions, _) in EFFECT_MODES.items() if rules == "both" or rules in directions]
    # An inner derivative would be one more direction.
    inner = _INNER if rules in ("both", "reverse") and random.random() < 0.4 else ()

    def filled(template, size, forms):
        first, *rest = template.split("#")
        forms = [form for form in forms if form not in _INNER] if template in _INNER else forms
        return first + "".join(number(size - 1, forms) + text for text in rest)

    def number(size, forms):
        return filled(random.choice(forms), size, forms) if size > 0 else random.choice(_LEAVES)

    def block(size):
        if size > 1 and random.random() < 0.6:
            return block(share := random.randrange(1, size)) + block(size - share)
        if size <= 1:
            return [filled(random.choice(_STATEMENTS), random.randint(1, 3), (*_NUMBERS, *_RULED, *inner))]
        parts = random.choice(_BLOCKS).split("; ")
        share = (size - 1) // parts.count("...")
        return [line for part in parts for line in (["\t" + x for x in block(share)] if part == "..." else [part])]

    result = filled("return s * u[0] + sin(u[3] + #)", 2, _RULED)
    body = ["def f(x, n):", "s, u = x[2], 0.5 * x", *block(random.randint(min(statements, 3), statements)), result]
    source = f"RULES = {rules!r}\n\n\n{_HELPERS}" + "\n\t".join(body).replace("\t", "    ") + "\n"
    return Program(source, ("x",), sizes=((3, 2, 2),), checks=tuple(random.sample(modes, 2)))


class Outside:
    """What a program calls in Python. Each call is noted in what it prints."""

    def __init__(self):
        self.calls = 0

    def count(self):
        self.calls += 1
        print("call", self.calls)
        return self.calls % 7

    def draw(self):
        self.count()
        return _DRAWS[self.calls % len(_DRAWS)]

    def draws(self, n):
        return np.array([self.draw() for _ in range(n)])

    def pair(self):
        return self.count(), self.draw()

    def note(self, a):
        print(f"note {round(duals.primal(a), 5) + 0.0}")


def _plain_names(outside):
    names = {name: getattr(outside, name) for name in ("count", "draw", "draws", "pair", "note")}
    names |= {"bend": duals.sin, "opaque": duals.sin, "sin": duals.sin, "checkpointed": enzpy.checkpointed}
    names |= {"noisy": lambda a: a * (2 + outside.draw()), "spread": lambda u, a: u * duals.sin(a)}
    return names | {"grad": duals.jacobian, "jacobian": duals.jacobian, "vjp": duals.vjp}


def _compiled_names(outside, rules):
    returns = {"count": int, "draw": float, "draws": enzpy.Array[float, 1], "pair": (int, float)}
    names = {name: external(getattr(outside, name), returns=kind) for name, kind in returns.items()}
    draw, flat = names["draw"], enzpy.stop_gradient

    def bend(a):
        return math.sin(flat(a))

    def scaled(a, factor):
        return flat(a) * factor

    def noisy(a):
        return scaled(a, 2 + draw())

    def spread(u, a):
        return flat(u) * math.sin(a)

    def give(function, forward, reverse):
        if rules in ("both", "forward"):
            forward_rule(function)(forward)
        if rules != "forward":
            reverse_rule(function)(reverse)

    opaque = external(math.sin, returns=float)
    give(bend, lambda args, y, d: d[0] * math.cos(args[0]), lambda args, y, dy: (dy * math.cos(args[0]),))
    give(
        opaque,
        lambda args, y, d: d[0] * opaque(args[0] + math.pi / 2),
        lambda args, y, dy: (dy * opaque(args[0] + math.pi / 2),),
    )
    give(scaled, lambda args, y, d: d[0] * args[1], lambda args, y, dy: (dy * args[1], None))
    give(
        spread,
        lambda args, y, d: d[0] * math.sin(args[1]) + args[0] * math.cos(args[1]) * d[1],
        lambda args, y, dy: (dy * math.sin(args[1]), (dy @ args[0]) * math.cos(args[1])),
    )
    if rules == "split":
        split_rule(noisy, lambda a: (flat(a) * (z := 2 + draw()), z), lambda args, shadows, z, dy: (z * dy,))
    names |= {"bend": bend, "opaque": opaque, "noisy": noisy, "spread": spread, "sin": math.sin}
    return vars(enzpy) | names | {"note": inactive(external(outside.note, returns=None))}


def _last_pullback(f, x):
    pullback = vjp(f, x)[1]
    return pullback(0.25)[0] + pullback(0.25)[0] + pullback(0.5)[0]


def _batched(f):
    shadows = np.zeros_like(X), np.zeros_like(X)
    autodiff(ReverseWithPrimal, f, BatchDuplicated(X.copy(), shadows))
    return shadows[1] @ V


def _along(f):
    return lambda x: jvp(f, (x,), (V,))[1]


def _back(f):
    return lambda x: grad(f)(x) @ V


_ONE_SIDED = ("forward", "reverse")
# The order of each derivative; the rules that it heeds, if there is only one kind; and what takes it along `V`.
EFFECT_MODES = {
    "adjoint": (1, ("reverse", "split"), lambda f: grad(f)(X) @ V),
    "tangent": (1, ("forward",), lambda f: _along(f)(X)),
    "lanes": (1, ("reverse", "split"), _batched),
    "jacobian": (1, (*_ONE_SIDED, "split"), lambda f: jacobian(lambda x: np.ones(6) * f(x))(X)[5] @ V),
    "pullbacks": (1, ("reverse", "split"), lambda f: _last_pullback(f, X) @ V),
    "compiled_pullbacks": (1, ("reverse", "split"), lambda f: jit(_last_pullback)(f, X) @ V),
    "hessian": (2, _ONE_SIDED, lambda f: V @ hessian(f)(X) @ V),
    "tangent_of_adjoint": (2, _ONE_SIDED, lambda f: hvp(f, X, V) @ V),
    "adjoint_of_tangent": (2, _ONE_SIDED, lambda f: grad(_along(f))(X) @ V),
    "adjoint_twice": (2, ("reverse",), lambda f: grad(_back(f))(X) @ V),
    "tangent_twice": (2, ("forward",), lambda f: _along(_along(f))(X)),
}


def _observed(derivative, source, names, n):
    """A derivative of the program, and all that it printed."""
    f = define(source, "f", names)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return derivative(lambda x: f(x, n)), printed.getvalue().splitlines()


def check_effects(program):
    """Raises at the first wrong number or call. Returns how many were right in each mode."""
    source, n, judged = program.source, program.sizes[0][0], Counter()
    (slopes, curvatures), calls = _observed(
        lambda f: duals.value_and_jacobian(duals.jacobian(f), X), source, _plain_names(Outside()), n
    )
    for name in program.checks:
        order, _, derivative = EFFECT_MODES[name]
        wanted = (slopes @ V, V @ curvatures @ V)[order - 1]
        try:
            with compiling_at(program.level):
                got, made = _observed(derivative, source, _compiled_names(Outside(), define(source, "RULES", {})), n)
            if made != calls:
                k = next(
                    (k for k, pair in enumerate(zip(made, calls)) if pair[0] != pair[1]), min(len(made), len(calls))
                )
                raise Disagreement(f"calls: {made[k : k + 3]}, not {calls[k : k + 3]}, after {k} lines")
            if not math.isclose(got, wanted, rel_tol=1e-7, abs_tol=1e-9):
                raise Disagreement(f"derivative: {got}, not {wanted}")
        except Exception as error:
            error.check, error.size = name, program.sizes[0]
            raise
        judged[name] += 1
    return judged
