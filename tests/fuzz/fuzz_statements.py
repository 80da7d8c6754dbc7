"""Random statements of every kind. Each method returns lines, or None where it does not apply."""

from dataclasses import replace

from fuzz_scopes import Array, Counter, Expressions, Scope

_DEEPEST = 4


def indented(lines):
    return [f"    {line}" for line in lines]


class Statements(Expressions):
    WEIGHTS = {
        **{"define": 5, "assign": 4, "add": 8, "store": 10, "loop": 8, "branch": 3, "leave": 2, "while_loop": 1},
        **{"allocate": 2, "view": 2, "swap": 1, "exchange": 1, "call": 2, "guarded": 1, "walk": 1},
        **{
            "whole_array": 3,
            "rebind": 1,
            "collect": 1,
            "compact": 1,
            "closure": 1,
            "delayed": 1,
            "flat_view": 1,
            "window": 2,
        },
    }

    def __init__(self, random, budget):
        super().__init__(random)
        self.budget, self.helpers = budget, []
        self.nests = set()  # the extents of each nest of loops, from which its cost follows
        # Each program lacks some kinds altogether, so that the others meet more often.
        self.kinds = [kind for kind, weight in self.WEIGHTS.items() if weight > 3 or self.chance(0.55)]
        self.kinds = [kind for kind in self.kinds for _ in range(self.WEIGHTS[kind])]

    def block(self, scope, most=3):
        lines = []
        for _ in range(self.random.randint(1, most)):
            if not lines or self.budget > 0:
                lines += self.statement(scope)
        return lines

    def statement(self, scope):
        self.budget -= 1
        self.nests.add(scope.loops)
        for _ in range(4):
            simple = self.budget < 0 or scope.depth >= _DEEPEST
            if lines := getattr(self, self.pick(("add", "store") if simple else self.kinds))(scope):
                return lines
        return self.define(scope)

    def perhaps(self, scope, probability=0.2):
        """What turns a pattern into its near miss."""
        return self.statement(scope) if self.chance(probability) else []

    def extent(self, scope):
        extents = [extent for array in scope.arrays for extent in array.extents] or ["k"]
        unused = [extent for extent in extents if extent not in scope.loops]
        return self.recent(unused if unused and not self.chance(0.2) else extents)

    def header(self, scope, extent, plain=False):
        """A `for` line, and the scope of its body."""
        i, margin = self.fresh("i"), 0
        named = [f"{a.name}.shape[{a.extents.index(extent)}]" for a in scope.arrays if extent in a.extents]
        end = self.pick(named) if named and self.chance(0.4) else extent
        bounds = end
        if not plain and self.chance(0.35):
            outer = [counter.name for counter in scope.counters if counter.extent == extent]
            triangles = [form.format(j) for j in outer for form in ("{}", "{} + 1, " + end)]
            forms = [f"1, {end} - 1", f"1, {end}", f"{end} - 1, -1, -1", f"0, {end}, 2", f"2, {end} - 2", *triangles]
            forms += [f"{self.integer(scope, 1)} % {end}, {ends}" for ends in (f"{end}, 3", "-1, -2")]
            bounds = self.pick(forms)
            margin = {forms[0]: 1, forms[4]: 2}.get(bounds, 0)
        inner = scope.looping(Counter(i, extent, margin))
        self.nests.add(inner.loops)
        return f"for {i} in range({bounds}):", inner

    def target(self, scope):
        arrays = [array for array in scope.arrays if array.writable]
        if scope.elements and (not arrays or self.chance(0.5)):
            return self.pick(scope.elements)
        return self.element(scope, arrays) if arrays else None

    def update(self, scope, target):
        """Keeps values moderate, however often it runs."""
        kind = self.random.randrange(8)
        if kind < 2:
            return [f"{target} = {self.bounded(scope) if scope.loops else self.number(scope)}"]
        if kind < 4:
            return [f"{target} = 0.5 * {target} + {self.bounded(scope, 1)}"]
        if kind < 5:
            return [f"{target} *= {self.bounded(scope, 1)}"]
        if kind < 6:
            return [f"{target} = {self.pick((self.leaf(scope), self.leaf(scope), self.constant(), '0.0'))}"]
        return [f"{target} {self.pick('+-')}= 0.125 * {self.leaf(scope)} * {self.bounded(scope, 1)}"]

    def define(self, scope):
        line = f"{(name := self.fresh('v'))} = {self.number(scope)}"
        scope.declare(name)
        return [line]

    def assign(self, scope):
        return scope.variables and self.update(scope, self.pick(scope.variables))

    def add(self, scope):
        if names := scope.sums * 3 + scope.variables:
            name = self.pick(names)
            term = self.number(scope.inner(floats=[other for other in scope.floats if other != name]))
            return [f"{name} {self.pick('+++-')}= {term}"]

    def store(self, scope):
        return (target := self.target(scope)) and self.update(scope, target)

    def exchange(self, scope):
        places = [*scope.variables, self.target(scope), self.target(scope)]
        first, second = self.pick(places), self.pick(places)
        return first and second and [f"{first}, {second} = {second}, {first}"]

    def loop(self, scope):
        if len(scope.loops) < 3:
            line, inner = self.header(scope, self.extent(scope))
            return [line, *indented(self.block(inner))]

    def walk(self, scope):
        if len(scope.loops) < 3 and scope.vectors():
            array, i, item = self.pick(scope.vectors()), self.fresh("i"), self.fresh("v")
            inner = scope.looping(Counter(i, array.extents[0]))
            inner.floats.append(item)
            return [f"for {i}, {item} in enumerate({array.name}):", *indented(self.block(inner))]

    def while_loop(self, scope):
        if len(scope.loops) < 3:
            i, extent = self.fresh("i"), self.extent(scope)
            also = f" and ({self.condition(scope)})" * self.chance(0.4)
            body = self.block(scope.looping(Counter(i, extent)))
            return [f"{i} = -1", f"while {i} + 1 < {extent}{also}:", *indented([f"{i} += 1", *body])]

    def branch(self, scope):
        lines = [f"if {self.condition(scope)}:", *indented(self.block(scope.inner(), 2))]
        return [*lines, "else:", *indented(self.block(scope.inner(), 2))] if self.chance(0.4) else lines

    def leave(self, scope):
        ways = ["break", "continue"] * scope.may_break + [f"return {self.number(scope)}"] * scope.may_return
        if self.chance(0.1):
            return [f"assert {self.leaf(scope)} < 1.93"]
        return ways and [f"if {self.condition(scope)}:", *indented([*self.perhaps(scope.inner()), self.pick(ways)])]

    def guarded(self, scope):
        """A NaN that is computed first and passed over later."""
        argument, root, name = self.fresh("v"), self.fresh("v"), self.fresh("v")
        lines = [f"{argument} = {self.number(scope, 1)}", f"{root} = np.{self.pick(('sqrt', 'log'))}({argument})"]
        lines += self.perhaps(scope)
        if self.chance(0.5):
            lines += [f"{name} = {root} * {self.leaf(scope)} if {argument} > 0.113 else {self.leaf(scope)}"]
        else:
            lines += [f"{name} = {self.leaf(scope)}", f"if {argument} > 0.113:", f"    {name} *= {root}"]
        scope.declare(name)
        return lines

    def allocate(self, scope, extent=None):
        name, extent = self.fresh("t"), extent or self.pick(("n", "k", "k", "2", "3"))
        kind, sources = self.random.randrange(4), scope.vectors(extent)
        if kind == 0 and sources:
            lines = [f"{name} = {self.pick(sources).name}.copy()"]
        elif kind == 1 and len(scope.loops) < 3:
            lines = [f"{name} = np.empty({extent}, REAL)", *self.filling(scope, name, extent)]
        else:
            lines = [f"{name} = np.{self.pick(('zeros', 'ones'))}({extent}, REAL)"]
        self.nests.add((*scope.loops, extent))
        scope.arrays.append(Array(name, (extent,)))
        return lines

    def filling(self, scope, name, extent):
        line, inner = self.header(scope, extent, plain=True)
        return [line, f"    {name}[{inner.counters[-1].name}] = {self.number(inner)}"]

    def view(self, scope):
        if not scope.arrays:
            return None
        array, name = self.pick(scope.arrays), self.fresh("p")
        extents, writable = array.extents, array.writable
        if len(extents) == 2:
            row, column = (self.index(scope, extent) for extent in extents)
            forms = ((f"[{row}]", extents[1:]), (f"[:, {column}]", extents[:1]), (".T", extents[::-1]))
            suffix, extents = self.pick(forms)
        else:
            other = self.pick(scope.vectors(extents[0]))
            suffix = self.pick(("", "[::-1]", "[:]", *[f" if {self.condition(scope)} else {other.name}"] * 2))
            writable &= other.writable
        scope.arrays.append(Array(name, extents, view=True, writable=writable))
        return [f"{name} = {array.name}{suffix}"]

    def window(self, scope):
        """A slice, whose length is a new extent."""
        if scope.vectors():
            array, name, extent = self.pick(scope.vectors()), self.fresh("p"), self.fresh("e")
            start, stop = (self.pick(("", "", usual, self.integer(scope, 1))) for usual in ("1", "-1"))
            step = self.pick(("", "", "2", "-1", "-2", "k % 3 + 1"))
            scope.arrays.append(Array(name, (extent,), view=True, writable=array.writable))
            return [f"{name} = {array.name}[{start}:{stop}:{step}]", f"{extent} = len({name})"]

    def swap(self, scope):
        """A view trades places only with a view, so that what is not a view never shares memory."""
        if arrays := [array for array in scope.arrays if array.writable]:
            first = self.pick(arrays)
            if others := [other for other in arrays if other != first and replace(other, name=first.name) == first]:
                second = self.pick(others)
                return [f"{first.name}, {second.name} = {second.name}, {first.name}"]

    def rebind(self, scope):
        """A name is given a new array, and may hand its old one to another."""
        arrays = [array for array in scope.vectors(writable=True) if not array.view]
        if arrays and len(scope.loops) < 2:
            first = self.pick(arrays)
            second = self.pick([array for array in arrays if array.extents == first.extents])
            self.nests.add((*scope.loops, *first.extents))
            value = f"(0.5 * {first.name} + np.sin({self.vector(scope, *first.extents, 1)})).astype(REAL)"
            return [
                f"{first.name} = {value}" if first == second else f"{second.name}, {first.name} = {first.name}, {value}"
            ]

    def flat_view(self, scope):
        """A table that is kept in one axis, written by one nest and read by another."""
        if scope.loops:
            return None
        name, lines = self.fresh("t"), []
        for fills in (True, False):
            rows, row = self.header(scope, "n", plain=fills)
            columns, cell = self.header(row, "k", plain=fills)
            element = f"{name}[({self.index(cell, 'n')}) * k + {cell.counters[-1].name}]"
            cell.elements.append(element)
            body = self.update(cell, element) if fills else self.add(cell) or self.define(cell)
            lines += [rows, *indented([columns, *indented(body)])]
        return [f"{name} = np.zeros(n * k, REAL)", *lines]

    def collect(self, scope):
        """A list that grows."""
        if len(scope.loops) < 2:
            items, name, (line, inner) = self.fresh("items"), self.fresh("v"), self.header(scope, self.extent(scope))
            inner.elements.append(f"{items}[-1]")
            inner.may_break = False
            append = [f"{items}.append({self.bounded(inner)})"]
            body = [f"if {self.condition(inner)}:", *indented(append)] if self.chance(0.4) else append
            lines = [f"{items} = [{self.bounded(scope, 0)}]", line, *indented(body)]
            lines.append(f"{name} = math.sin(sum({items})) + {items}[len({items}) // 2]")
            scope.declare(name)
            return lines

    def compact(self, scope):
        """An index that moves only when the data says so."""
        if len(scope.loops) < 3 and (targets := scope.vectors(writable=True)):
            target, place = self.pick(targets), self.fresh("i")
            line, inner = self.header(scope, *target.extents)
            kept = [*self.update(inner, f"{target.name}[{place}]"), f"{place} += 1"]
            return [f"{place} = 0", line, *indented([f"if {self.condition(inner)}:", *indented(kept)])]

    def delayed(self, scope):
        """A value that one iteration leaves for the next."""
        if len(scope.loops) < 3:
            first, (line, inner) = self.define(scope), self.header(scope, self.extent(scope))
            before, now = scope.floats[-1], self.fresh("v")
            body = [f"{now} = {self.bounded(inner.inner(floats=inner.floats[:-1] or [self.constant()]))}"]
            inner.floats += [now, before]
            return [*first, line, *indented([*body, *self.block(inner, 1), f"{before} = {now}"])]

    def closure(self, scope):
        """It reads its captures when it is called, by which time they may have changed."""
        if not scope.loops and scope.may_return:
            name, parameter, result = self.fresh("inner"), self.fresh("v"), self.fresh("v")
            body = self.number(scope.inner(floats=[*scope.floats, parameter]))
            lines = [f"{name} = lambda {parameter}: {body}", *self.statement(scope.inner())]
            lines.append(f"{result} = {name}({self.leaf(scope)}) * {name}({self.leaf(scope)})")
            scope.declare(result)
            return lines

    def call(self, scope):
        arrays = [self.pick(scope.arrays) for _ in range(self.random.randrange(3)) if scope.arrays]
        arrays = [array for array in arrays if not array.extents[0].startswith("e")]  # a helper is told only n and k
        inner = Scope(loops=scope.loops, depth=scope.depth + 1, parallel=scope.parallel)
        inner.arrays = [replace(array, name=self.fresh("p"), view=True) for array in arrays]
        inner.declare(self.fresh("v"))
        name, result = self.fresh("helper"), self.fresh("v")
        parameters = ", ".join([*(array.name for array in inner.arrays), *inner.floats])
        body = [*self.block(inner), f"return {self.number(inner)}"]
        self.helpers += [f"def {name}({parameters}, n, k, picks):", *indented(body), ""]
        arguments = ", ".join([*(array.name for array in arrays), self.leaf(scope)])
        scope.declare(result)
        return [f"{result} = {name}({arguments}, n, k, picks)"]

    def whole_array(self, scope):
        if not scope.vectors() or len(scope.loops) > 1:
            return None
        array = self.recent(scope.vectors())
        (extent,), kind = array.extents, self.random.randrange(6 if array.writable else 2)
        self.nests.add((*scope.loops, extent))
        if kind == 0:
            line = f"{(name := self.fresh('v'))} = math.tanh(0.125 * {self.reduction(scope, extent)})"
            scope.declare(name)
            return [line]
        value, t = self.vector(scope, extent), array.name
        if kind == 1:
            scope.arrays.append(Array(name := self.fresh("t"), (extent,)))
            return [f"{name} = (0.5 * {value}).astype(REAL)"]
        forms = (
            *(f"{t}[:] = np.tanh({value})", f"{t} += 0.125 * np.sin({value})", f"{t} *= np.cos({value})"),
            *(f"{t}[1:] = ({value})[:-1]", f"{t}[1:-1] += 0.25 * ({t}[2:] - {t}[:-2])", f"{t}[:] = {self.leaf(scope)}"),
            *(f"{t}[{t} > 0.113] = {self.leaf(scope)}", f"{t}[:] = {self.vector(scope, extent, 0)}"),
        )
        return [self.pick(forms)]
