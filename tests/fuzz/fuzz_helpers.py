"""Random programs that call a few helpers again and again, from several depths, so that the calls share their code."""

from dataclasses import dataclass, replace

from fuzz_programs import random_program
from fuzz_scopes import Array, Scope
from fuzz_statements import indented
from fuzz_structures import Structures


@dataclass(frozen=True)
class Helper:
    name: str
    takes: tuple[Array, ...]
    gives: tuple[Array | None, ...]  # None for a float


class Calls(Structures):
    def __init__(self, random, budget):
        super().__init__(random, budget)
        self.known, self.defining = [], 0
        self.kinds = [kind for kind in self.kinds if kind in self.WEIGHTS and kind not in self.PATTERNS]

    def statement(self, scope):
        if scope.loops or scope.depth > 3 or not self.chance(0.3 if self.defining else 0.7):
            return super().statement(scope)
        self.budget -= 1
        if len(self.known) < 3 and self.defining < 2 and self.chance(0.3 if self.known else 1):
            self.known.append(self.helper(scope))
        if not self.known:
            return self.define(scope)
        helper, lines = self.pick(self.known), []
        for _ in range(self.random.randint(1, 2) + (not self.defining)):
            if self.chance(0.15):
                lines += [f"if {self.condition(scope)}:", *indented(self.call_of(helper, scope.inner()) or ["pass"])]
            else:
                lines += self.call_of(helper, scope)
            lines += self.store(scope) or [] if self.chance(0.3) else []
        return lines or self.define(scope)

    def helper(self, scope):
        known = [array for array in scope.arrays if not any(extent.startswith("e") for extent in array.extents)]
        arrays = [self.pick(known) for _ in range(self.random.randint(1, 3) if known else 0)]
        takes = [Array(self.fresh("p"), x.extents, True, x.writable and self.chance(0.5)) for x in arrays]
        name, inner = self.fresh("helper"), Scope(arrays=list(takes), depth=1, may_return=False)
        inner.declare(scale := self.fresh("v"))
        outer, self.budget, self.defining = self.budget, 3, self.defining + 1
        body = [
            *(self.allocate(inner) or [] if self.chance(0.6) else []),
            *(self.loop(inner) or []),
            *self.block(inner),
        ]
        self.budget, self.defining = outer, self.defining - 1
        new = [x for x in inner.arrays if x not in takes and not any(extent.startswith("e") for extent in x.extents)]
        gives = [*new[-2:], *takes[:1] * self.chance(0.1), *[None] * self.random.randrange(3)]
        results = "".join(f"{x.name if x else self.number(inner)}, " for x in gives)
        parameters = ", ".join([*(x.name for x in takes), scale, "n", "k", "picks"])
        self.helpers += [f"def {name}({parameters}):", *indented([*body, f"return ({results})"]), ""]
        return Helper(name, tuple(takes), tuple(gives))

    def call_of(self, helper, scope):
        arguments = []
        for wanted in helper.takes:
            fitting = [x for x in scope.arrays if x.extents == wanted.extents and x.writable >= wanted.writable]
            if not fitting:
                return []
            arguments.append(self.recent(fitting))
        call = f"{helper.name}({', '.join([*(x.name for x in arguments), self.leaf(scope), 'n', 'k', 'picks'])})"
        names, lines = [self.fresh("r" if x else "v") for x in helper.gives], []
        for name, x in zip(names, helper.gives):
            if x:
                scope.arrays.append(replace(x, name=name, view=True))
                name = self.element(scope, scope.arrays[-1:])
            else:
                scope.declare(name)
            lines += [f"{scope.variables[0]} += math.sin({name})"] * self.chance(0.6)
        return [f"{', '.join(names)}, = {call}" if names else call, *lines]


def random_helpers(random, statements=9):
    return random_program(random, statements, Calls)
