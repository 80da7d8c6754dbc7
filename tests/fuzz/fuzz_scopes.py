"""What a random statement may use, and random expressions made of it.

Every array has symbolic extents: `n`, `k` or a literal. So one program is valid at many sizes.
"""

from dataclasses import dataclass, field, replace

FUNCTIONS = (
    *("math.sin({})", "math.cos({})", "math.tanh({})", "np.sin({})", "np.tanh({})", "math.exp(-({}) ** 2)"),
    *("math.sqrt(0.5 + ({}) ** 2)", "math.log(1.5 + abs({}))", "abs({} - 0.137)", "({}) ** 2", "-({})"),
    *("1.0 / (1.0 + math.exp(math.sin({})))", "math.atan({})", "(1.25 + math.cos({})) ** 1.5"),
)
BOUNDED = ("math.sin({})", "math.tanh({})", "math.cos({})")


@dataclass(frozen=True)
class Array:
    name: str
    extents: tuple[str, ...]
    view: bool = False  # it may share memory with another name
    writable: bool = True


@dataclass(frozen=True)
class Counter:
    name: str
    extent: str
    margin: int = 0  # how far it keeps from either end


@dataclass
class Scope:
    floats: list[str] = field(default_factory=list)  # may be read
    variables: list[str] = field(default_factory=list)  # may be assigned
    sums: list[str] = field(default_factory=list)  # may only be added to
    elements: list[str] = field(default_factory=list)  # what one iteration of a `prange` owns
    arrays: list[Array] = field(default_factory=list)
    counters: list[Counter] = field(default_factory=list)
    loops: tuple[str, ...] = ()  # the extents of the enclosing loops
    depth: int = 0
    may_break: bool = False
    may_return: bool = True
    parallel: bool = False

    def inner(self, **changes):
        lists = {name: list(value) for name, value in vars(self).items() if isinstance(value, list)}
        return replace(self, **lists | {"depth": self.depth + 1} | changes)

    def looping(self, counter, may_break=True):
        return self.inner(counters=[*self.counters, counter], loops=(*self.loops, counter.extent), may_break=may_break)

    def declare(self, name):
        self.floats.append(name)
        self.variables.append(name)

    def vectors(self, extent=None, writable=False):
        fitting = [a for a in self.arrays if len(a.extents) == 1 and extent in (None, a.extents[0])]
        return [a for a in fitting if a.writable or not writable]


class Expressions:
    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.serial = 0

    def chance(self, probability):
        return self.random.randrange(100) >= 100 - 100 * probability

    def recent(self, items):
        """Favours what was made last, so that little of a program is dead."""
        return items[-1 - min(self.random.randrange(len(items)), self.random.randrange(len(items)))]

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}{self.serial}"

    def constant(self):
        return self.pick(("0.5", "0.25", "0.75", "1.25", "0.3", "-0.6", "2.0", "1.0"))

    def integer(self, scope, depth=2):
        """Of either sign, and small."""
        if not depth or self.chance(0.25):
            return self.pick([*[counter.name for counter in scope.counters] * 3, "n", "k", "1", "2", "3", "-2"])
        first, second = self.integer(scope, depth - 1), self.integer(scope, depth - 1)
        forms = (
            *("({} + {})", "({} - {})", "({} * {})", "min({}, {})", "max({}, {})", "abs({} - {})", "({} & {})"),
            *("({} ^ {})", "({} // 2)", "({} // -3)", "({} % 3)", "({} % -4)", "({} >> 1)", "({} << 2)", "(-{})"),
            *("({} // (abs({}) + 1))", "({0} if {0} < {1} - 1 else {1})", "({0} + ({0} >= {1}))"),
        )
        return self.pick(forms).format(first, second)

    def index(self, scope, extent):
        if self.chance(0.05):
            forms = ("{0} % {1}", "{0} % {1} - {1}", "max(0, min({0}, {1} - 1))", "min(abs({0}), {1} - 1)")
            return self.pick(forms).format(self.integer(scope), extent)
        own = [counter for counter in scope.counters if counter.extent == extent]
        if own and not self.chance(0.06):
            counter = self.recent(own)
            i = counter.name
            if counter.margin and self.chance(0.6):
                return f"{i} {self.pick('+-')} {self.random.randint(1, counter.margin)}"
            if not self.chance(0.25):
                return i
            gathered = [f"picks[{i}]"] * 2 * (extent == "n")
            moved = [f"{i} - 1", f"{extent} - 1 - {i}", f"({i} + 1) % {extent}", f"{i} // 2", *gathered]
            if scope.floats and self.chance(0.08):
                return f"int(2.37 * abs({self.pick(scope.floats)}) + 0.41) % {extent}"
            return f"{i} + 1" if self.chance(0.01) else self.pick(moved)
        if extent.isdigit() and not self.chance(0.2):
            return str(self.random.randrange(int(extent)))
        if scope.counters and self.chance(0.5):
            return f"{self.recent(scope.counters).name} % {extent}"
        return self.pick(("0", "0", "-1", f"{extent} - 1", f"{extent} // 2"))

    def element(self, scope, arrays):
        looped = [a for a in arrays if scope.counters and scope.counters[-1].extent in a.extents]
        array = self.recent(looped if looped and not self.chance(0.2) else arrays)
        return f"{array.name}[{', '.join(self.index(scope, extent) for extent in array.extents)}]"

    def leaf(self, scope):
        if scope.arrays and (not scope.floats or self.chance(0.55)):
            return self.element(scope, scope.arrays)
        if scope.elements and self.chance(0.3):
            return self.pick(scope.elements)
        if scope.counters and self.chance(0.05):
            return f"0.125 * {self.integer(scope, 1)}"
        return self.recent(scope.floats) if scope.floats and not self.chance(0.08) else self.constant()

    def number(self, scope, depth=2):
        kind = self.random.randrange(20) if depth else 0
        if kind < 4:
            return self.leaf(scope)
        first = self.number(scope, depth - 1)
        if kind < 8:
            return self.pick(FUNCTIONS).format(first)
        second = self.number(scope, depth - 1)
        if kind < 17:
            return f"({first} {self.pick('***+-')} {second})"
        return self.pick(
            (
                f"{first} / (1.5 + {second} * {second})" if depth == 1 else f"{first} / (1.5 + math.sin({second}))",
                f"{self.pick(('min', 'max'))}({first}, {second} + 0.071)",
                f"({first} if {self.condition(scope)} else {second})",
            )
        )

    def bounded(self, scope, depth=2):
        return self.pick(BOUNDED).format(self.number(scope, depth))

    def condition(self, scope):
        """Floats are compared across an odd gap, so that rounding decides nothing."""
        if self.chance(0.12):
            test = f"{self.integer(scope)} {self.pick(('<', '<=', '==', '!='))} {self.integer(scope, 1)}"
        elif self.chance(0.25):
            i = self.recent(scope.counters).name if scope.counters else self.pick("nk")
            test = self.pick((f"{i} % 2 == 0", f"{i} > 0", f"{i} % 3 != 1", f"{i} < k", f"{i} == 2", f"{i} > 8"))
        else:
            other = f"{self.leaf(scope)} + " * self.chance(0.3)
            test = f"{self.leaf(scope)} {self.pick(('<', '>', '<=', '>='))} {other}{self.pick(('0.113', '-0.271'))}"
        return f"{test} {self.pick(('and', 'or'))} {self.condition(scope)}" if self.chance(0.1) else test

    def vector(self, scope, extent, depth=2):
        """An array expression with one axis. The scope must have such an array."""
        kind = self.random.randrange(12) if depth else 0
        if kind < 3:
            return self.recent(scope.vectors(extent)).name + "[::-1]" * self.chance(0.15)
        first = self.vector(scope, extent, depth - 1)
        if kind < 5:
            forms = ("np.sin({})", "np.tanh({})", "np.exp(-({}) ** 2)", "np.maximum({}, 0.113)", "np.abs({} - 0.137)")
            return self.pick(forms).format(first)
        if kind < 7:
            return f"({self.leaf(scope)} {self.pick('*+-')} {first})"
        second = self.vector(scope, extent, depth - 1)
        if kind < 10:
            return f"({first} {self.pick('**+-')} {second})"
        forms = [
            f"np.where({first} > 0.113, np.sqrt({first}), {second})",
            f"np.tanh(np.cumsum({first}))",
            f"np.roll({first}, 1)",
            f"np.concatenate((({first})[1:], ({second})[:1]))",
            f"np.sort({first})",
            f"({first} - np.mean({second}))",
            *[f"({first})[picks]"] * 2 * (extent == "n"),
        ]
        for matrix in (a for a in scope.arrays if len(a.extents) == 2 and extent in a.extents):
            axis = matrix.extents.index(extent)
            forms.append(f"np.sum({matrix.name} ** 2, axis={1 - axis})")
            if others := scope.vectors(matrix.extents[1 - axis]):
                forms += [f"({matrix.name}{'.T' * axis} @ {self.pick(others).name})"] * 2
                forms.append(f"({matrix.name}{'.T' * axis} * {self.pick(others).name}).sum(axis=1)")
                forms.append(f"np.max(np.sin({matrix.name}{'.T' * axis} + ({first})[:, None]), axis=1)")
        return self.pick(forms)

    def reduction(self, scope, extent):
        first, second = self.vector(scope, extent), self.vector(scope, extent, 0)
        forms = ("np.sum({0})", "({0}).sum()", "np.dot({0}, {1})", "np.max({0})", "np.mean({0})", "({0}) @ {1}")
        return self.pick(forms).format(first, second)
