"""Whole random programs, each with its activities, its sizes and the comparisons to make."""

import math
import re
from dataclasses import dataclass

from fuzz_scopes import Array, Scope
from fuzz_statements import indented
from fuzz_structures import Structures

# `alias` is `x` itself, passed a second time. `picks` holds indices below `n`.
ARRAYS = {
    "x": ("n",),
    "y": ("n",),
    "w": ("k",),
    "m": ("n", "k"),
    "c": ("k", "k"),
    "q": ("n", "3"),
    "alias": ("n",),
    "out": ("n",),
}
FLOATS = ("a", "b")
# Optimised reverse mode is always compared with CPython. These are the percentages for the other comparisons.
SHARES = {"forward": 20, "plain": 12, "primal": 4, "split": 6, "batched": 4, "batched_forward": 2, "second_order": 4}
_MOST_ITERATIONS = 1500


@dataclass(frozen=True)
class Program:
    source: str  # defines `f`
    active: tuple[str, ...]  # the parameters that are differentiated
    sizes: tuple[tuple[int, int, int], ...] = ((5, 3, 2), (17, 2, 3))  # n, k and steps
    checks: tuple[str, ...] = ("reverse", *SHARES)
    strided: tuple[str, ...] = ()  # the arrays that are not contiguous
    single: bool = False  # whether the arrays are of float32; the source calls their dtype `REAL`
    on_gpu: bool = False
    level: int = 0  # LLVM's
    seed: int = 0  # for the data

    def __repr__(self):
        fields = "".join(f"    {name}={value!r},\n" for name, value in vars(self).items() if name != "source")
        return f'Program(\n    """\n{self.source}""",\n{fields})'


def random_program(random, statements=9, generator=Structures):
    """It has one pattern or loop, and roughly up to that many statements besides."""
    g = generator(random, budget=random.randint(min(statements, 2), statements))
    names = [
        "x",
        *(name for name in "ywm" if g.chance(0.6)),
        *(name for name in "cq" if g.chance(0.2)),
        *["alias"] * g.chance(0.05),
    ]
    random.shuffle(names)
    floats = [name for name in FLOATS if g.chance(0.6)]
    scope = Scope(arrays=[Array(name, ARRAYS[name], view=name == "alias", writable=g.chance(0.65)) for name in names])
    for name in ("s", *floats):
        scope.declare(name)
    body = getattr(g, g.pick((*g.PATTERNS, *g.PATTERNS[:2], "time_steps", "loop", "loop", "statement")))(scope) or []
    while g.budget > 0:
        body += g.statement(scope)
    results = [name for name in scope.floats[1:] if name not in floats][-2:]
    results += [g.element(scope, [array]) for array in scope.arrays[-1:] if array.name not in names]
    result = g.pick(("s", "s", "math.log(1.0 + s * s)", f"s * {g.leaf(scope)}"))
    body = ["s = 0.0", *body, f"return {' + '.join([result, *results])}"]

    used = set(re.findall(r"\w+", "\n".join(body)))
    integers = [name for name in ("n", "k", "steps", "picks") if name in used]
    for extent, array in (("n", "x"), ("k", "w")):
        if extent in integers and array in names and g.chance(0.7):
            integers.remove(extent)
            body.insert(0, f"{extent} = len({array})")
    lines = [*g.helpers, f"def f({', '.join([*names, *floats, *integers])}):", *indented(body), ""]
    candidates = [name for name in (*names, *floats) if name != "alias"]
    return Program(
        "\n".join(lines),
        active=tuple(name for name in candidates if not g.chance(0.25)) or ("x",),
        sizes=tuple(
            _sizes(g, choices, "steps" in used)
            for choices in ((3, 4, 5, 7, 8), (9, 15, 16, 17, 33, 63, 64, 65, 70), (1, 2, 0))
        ),
        checks=("reverse", *(name for name, share in SHARES.items() if g.chance(share / 100))),
        strided=tuple(name for name in names if name != "alias" and g.chance(0.08)),
        single=g.chance(0.08),
        level=3 if g.chance(0.15) else 0,
        seed=random.randrange(1000),
    )


def _sizes(g, choices, has_steps):
    """One extent comes from `choices`, and the others are cut down until CPython can run the program quickly."""
    leading = g.pick(("n", "n", "n", "k", *["steps"] * 3 * has_steps))
    sizes = {"n": g.pick((3, 5, 9, 17)), "k": g.pick((2, 3, 4, 9)), "steps": g.pick((2, 3, 5))}
    sizes[leading] = g.pick(choices)

    def iterations(nest):
        return math.prod(int(extent) if extent.isdigit() else sizes.get(extent, sizes["n"]) for extent in nest)

    while max(map(iterations, g.nests), default=0) > _MOST_ITERATIONS:
        others = [name for name in sizes if name != leading and sizes[name] > 3]
        name = max(others or sizes, key=sizes.get)
        if sizes[name] < 2:
            break
        sizes[name] = sizes[name] // 2 + (sizes[name] > 3)
    return tuple(sizes.values())
