"""Random kernels that have no races.

A kernel is a series of phases between barriers. In each phase an array has one role: every thread may read all of it,
or owns one element of it, or adds to it atomically. A global array keeps its role throughout, as blocks never meet.
"""

from dataclasses import replace

from fuzz_patterns import Patterns
from fuzz_programs import ARRAYS, FLOATS, SHARES, Program
from fuzz_scopes import Array, Counter, Scope
from fuzz_statements import indented

BARRIER = "cuda.syncthreads()"
_ON_A_THREAD = (
    *("define", "assign", "add", "store", "loop", "branch", "leave", "while_loop", "allocate", "view", "exchange"),
    *("call", "guarded", "delayed", "compare_and_keep"),
)


class Kernels(Patterns):
    WEIGHTS = {kind: Patterns.WEIGHTS[kind] for kind in _ON_A_THREAD}

    def __init__(self, random, budget, arrays):
        super().__init__(random, budget)
        self.threads = self.pick((4, 8, 8, 12, 32))
        self.shared = [Array(self.fresh("tile"), (str(self.threads),)) for _ in range(self.pick((0, 1, 1, 1, 2)))]
        self.owned = [array for array in arrays if array.name in "ym" and self.chance(0.8)]
        self.summed = [array for array in arrays if array.name == "w" and self.chance(0.4)]
        self.read = [replace(array, writable=False) for array in arrays if array not in self.owned + self.summed]

    def allocate(self, scope, extent=None):
        name, extent = self.fresh("t"), self.pick("235")
        lines = [f"{name} = cuda.local.array({extent}, REAL)", *self.filling(scope, name, extent)]
        scope.arrays.append(Array(name, (extent,)))
        return lines

    def phase(self, scope, owner=None):
        inner, added = scope.inner(), list(self.summed)
        for array in self.shared:
            role = "own" if array == owner else self.pick(("read", "read", "read", "own", "add"))
            inner.arrays += [replace(array, writable=False)] * (role == "read")
            inner.elements += [f"{array.name}[{self.pick(('t', 't', f'{self.threads - 1} - t'))}]"] * (role == "own")
            added += [array] * (role == "add")
        if guarded := self.chance(0.6):
            inner.counters.append(Counter("i", "n"))
            inner.elements += [f"{array.name}[i{', 0' * (array.name == 'm')}]" for array in self.owned]
        lines = self.block(inner, 2) + (self.store(inner) or [])
        for array in (array for array in added if self.chance(0.6)):
            lines.append(
                f"cuda.atomic.add({array.name}, {self.index(inner, *array.extents)}, {self.bounded(inner, 1)})"
            )
        return [*(["if i < n:", *indented(lines)] if guarded else lines), BARRIER]

    def together(self, scope):
        """Code that all threads of a block reach, and that leaves them at a barrier."""
        self.budget -= 1
        kind = self.random.randrange(8) if self.budget >= 0 and scope.depth < 2 else 0
        tile, variable = self.pick(self.shared or [None]), self.pick(scope.variables)
        if kind == 1:
            inner = scope.looping(Counter(j := self.fresh("i"), "k"), may_break=False)
            return [f"for {j} in range(k):", *indented(self.together(inner) + self.together(inner))]
        if kind == 2:
            test = self.pick(("cuda.blockIdx.x % 2 == 0", "k > 2", "x[0] > 0.113"))
            return [f"if {test}:", *indented(self.together(scope.inner()))]
        if kind == 3 and self.threads == 32:
            name = self.pick(("shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync"))
            lane, received = self.pick(("1", "5", "16", "k", "t // 2")), self.fresh("v")
            return [f"{received} = cuda.{name}(-1, {variable}, {lane})", f"{variable} += math.sin({received})"]
        if kind in (4, 5) and tile:
            inner = scope.looping(Counter(j := self.fresh("i"), *tile.extents))
            lines = [f"{tile.name}[t] = {self.number(scope, 1)}", BARRIER, f"for {j} in range({self.threads}):"]
            return [*lines, f"    {variable} += 0.125 * {tile.name}[{j}] * {self.bounded(inner, 1)}", BARRIER]
        if kind == 6 and tile:
            half, name = self.fresh("i"), tile.name
            fold = f"{name}[t] = {self.pick(('{} + {}', 'math.sin({} * {})', 'max({}, {} + 0.071)'))}"
            step = [
                f"if t < {half}:",
                "    " + fold.format(f"{name}[t]", f"{name}[t + {half}]"),
                BARRIER,
                f"{half} //= 2",
            ]
            lines = [f"{half} = {self.threads // 2}", f"while {half} > 0:", *indented(step)]
            return [*lines, f"{variable} += {name}[0]", BARRIER]
        return self.phase(scope, tile if self.chance(0.3) else None)


def random_kernel(random, statements=9):
    names = ["x", "y", *(name for name in "wm" if random.randrange(2))]
    g = Kernels(random, random.randint(1, statements), [Array(name, ARRAYS[name]) for name in names])
    scope = Scope(floats=list(FLOATS), arrays=list(g.read), counters=[Counter("t", str(g.threads))], may_return=False)
    body = [f"{array.name} = cuda.shared.array({g.threads}, REAL)" for array in g.shared]
    body += ["t, i = cuda.threadIdx.x, cuda.grid(1)", "s = x[i] if i < n else 0.0"]
    scope.declare("s")
    body += g.define(scope) + [f"{array.name}[t] = {g.number(scope, 1)}" for array in g.shared] + [BARRIER]
    while g.budget > 0:
        body += g.together(scope)
    results = ["s", scope.variables[-1], *(g.element(scope, [array]) for array in g.shared)]
    body += ["if i >= n:", "    return", f"out[i] += math.sin({' + '.join(results)})"]

    parameters = ", ".join([*names, "out", *FLOATS, "n", "k", "picks"])
    launch = f"kernel[(n + {g.threads - 1}) // {g.threads}, {g.threads}]({parameters})"
    host = ["for _ in range(2):", f"    {launch}", "    x, out = out, x"] if g.chance(0.15) else [launch]
    lines = [*g.helpers, "@cuda.jit", f"def kernel({parameters}):", *indented(body), ""]
    lines += [f"def f({parameters}):", *indented([*host, "return 0.0"]), ""]
    return Program(
        "\n".join(lines),
        active=("out", *(name for name in (*names, *FLOATS) if not g.chance(0.25))),
        sizes=((g.pick((3, 7, 8)), g.pick((2, 3)), 0), (g.pick((13, 17, 33)), g.pick((1, 2, 4)), 0)),
        checks=("reverse", *(name for name in ("forward", "split", "batched") if g.chance(SHARES[name] / 100))),
        single=g.chance(0.08),
        level=3 if g.chance(0.1) else 0,
        seed=random.randrange(1000),
    )
