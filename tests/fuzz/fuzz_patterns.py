"""The shapes of code that optimisations look for. Random statements among their lines make the near misses."""

from dataclasses import replace

from fuzz_scopes import Array, Counter, Scope
from fuzz_statements import Statements, indented


class Patterns(Statements):
    WEIGHTS = Statements.WEIGHTS | {
        **{"sum_over_points": 3, "compare_and_keep": 3, "small_arrays": 2, "time_steps": 3, "stencil": 2},
        **{"scatter": 2, "recursion": 1, "parallel_loop": 2, "rows": 1, "triangle": 1, "short_vectors": 1},
    }
    PATTERNS = tuple(kind for kind in WEIGHTS if kind not in Statements.WEIGHTS)

    def total(self, scope):
        return self.pick(scope.sums or scope.variables[:1] or [None])

    def sum_over_points(self, scope):
        if len(scope.loops) > 1 or not (total := self.total(scope)):
            return None
        extent, scratch, inside = self.pick("kk3"), self.fresh("t"), self.chance(0.4)
        line, point = self.header(scope.inner(floats=[x for x in scope.floats if x != total]), "n", self.chance(0.8))
        make = [f"{scratch} = np.zeros({extent}, REAL)"]
        body = make * inside + self.perhaps(point, 0.1)
        array = Array(scratch, (extent,))
        if self.chance(0.15):  # then one point may read what another left
            point.arrays.append(array)
        fill, inner = self.header(point, extent, plain=self.chance(0.85))
        store = [f"{scratch}[{inner.counters[-1].name}] {'+' * self.chance(0.1)}= {self.number(inner)}"]
        body += [fill, *indented([f"if {self.condition(inner)}:", *indented(store)] if self.chance(0.1) else store)]
        point.arrays += [array] * (array not in point.arrays)
        body += [*self.perhaps(point), f"{(partial := self.fresh('v'))} = 0.0"]
        read, inner = self.header(point, extent)
        term = f"{self.element(inner, [array])} * {self.number(inner, 1)}"
        body += [read, *indented([f"{partial} += {term}", *self.perhaps(inner, 0.1)])]
        point.declare(partial)
        body += [*self.perhaps(point), f"{total} += {self.bounded(point, 1)} * {partial}"]
        if not inside and self.chance(0.3):
            scope.arrays.append(array)
        return [*make * (not inside), line, *indented(body)]

    def compare_and_keep(self, scope):
        if len(scope.loops) > 2:
            return None
        if not scope.loops and (total := self.total(scope)) and self.chance(0.5):
            line, point = self.header(scope, "n")
            body = self.compare_and_keep(point)
            return [line, *indented([*body, f"{total} += {point.floats[-1]} * {self.leaf(point)}"])]
        best, where, other, value = (self.fresh(stem) for stem in "vivv")
        extent, sign = self.extent(scope), self.pick("<>")
        start = self.pick((self.leaf(scope), "1e30" if sign == "<" else "-1e30", self.constant()))
        line, inner = self.header(scope, extent, plain=self.chance(0.7))
        i = inner.counters[-1].name
        if len(inner.loops) < 3 and self.chance(0.4):
            distance, innermost = self.header(inner, self.extent(inner))
            body = [
                f"{value} = 0.0",
                distance,
                f"    {value} += ({self.leaf(innermost)} - {self.leaf(innermost)}) ** 2",
            ]
        else:
            body = [f"{value} = {self.number(inner)}"]
        inner.floats += [value, *[best] * self.chance(0.15)]
        body += self.perhaps(inner, 0.15)
        if self.chance(0.3):
            body.append(f"{best} = {'min' if sign == '<' else 'max'}({best}, {value})")
        else:
            kept = [f"{best} = {value if self.chance(0.9) else self.number(inner, 1)}"]
            kept += [f"{where} = {i}"] * self.chance(0.5) + [f"{other} = {self.leaf(inner)}"] * self.chance(0.3)
            test = f"{value} {sign}{'=' * self.chance(0.25)} {best}" + f" and {self.condition(inner)}" * self.chance(
                0.1
            )
            body += [f"if {test}:", *indented([*kept, *self.perhaps(inner.inner(), 0.1)])]
        lines = [f"{best}, {where}, {other} = {start}, 0, 0.5", line, *indented(body)]
        winner = scope.inner(counters=[Counter(where, extent)])
        lines += [f"{best} = math.atan({best}) * {other} + {self.leaf(winner)}"]
        scope.declare(best)
        return lines

    def small_arrays(self, scope):
        name, extent = self.fresh("t"), self.pick("234")
        if self.chance(0.3):
            lines, array = [f"{name} = np.zeros((2, {extent}), REAL)"], Array(name, ("2", extent))
        else:
            items = ", ".join(self.number(scope, 1) for _ in range(int(extent)))
            lines, array = [f"{name} = np.array([{items}], REAL)"], Array(name, (extent,))
        scope.arrays.append(array)
        line, inner = self.header(scope, extent)
        lines += [line, *indented([*self.update(inner, self.element(inner, [array])), *self.perhaps(inner, 0.4)])]
        return lines + (self.add(scope) or [])

    def stencil(self, scope, source=None, target=None):
        targets = [array for array in scope.arrays if array.writable and not array.extents[0].isdigit()]
        if not targets or len(scope.loops) > 1:
            return None
        target = target or self.pick(targets)
        source = source or self.pick([array for array in scope.arrays if array.extents == target.extents])
        reach, inner, lines = self.pick((1, 1, 2)), scope, []
        for extent in target.extents:
            inner = inner.looping(Counter(i := self.fresh("i"), extent, reach))
            lines += [f"{'    ' * len(lines)}for {i} in range({reach}, {extent} - {reach}):"]
        self.nests.add(inner.loops)
        centre = ", ".join(counter.name for counter in inner.counters[-len(lines) :])
        first, second, third = (self.element(inner, [source]) for _ in range(3))
        middle, rate = f"{source.name}[{centre}]", self.pick(("0.25", f"0.25 * {self.bounded(inner, 0)}"))
        changes = ("{1} - 2.0 * {0} + {2}", "math.sin({1} * {2}) - {3}", "0.5 * ({1} - {0}) * (1.0 - {2} * {3}) - {0}")
        change = self.pick(changes).format(middle, first, second, third)
        body = [f"{target.name}[{centre}] = {middle} + {rate} * ({change})", *self.perhaps(inner)]
        return lines + ["    " * len(lines) + line for line in body]

    def scatter(self, scope):
        if len(scope.loops) > 1 or not (targets := scope.vectors("n", writable=True)):
            return None
        name, (line, inner) = self.pick(targets).name, self.header(scope, "n")
        i, value = inner.counters[-1].name, self.fresh("v")
        body = [f"{value} = 0.25 * {self.bounded(inner)}", *self.perhaps(inner, 0.1)]
        places = (f"picks[{i}]", i, f"{i} - 1", self.index(inner, "n"))
        body += [f"{name}[{self.pick(places)}] {self.pick(('+=', '+=', '-=', '='))} {value}" for _ in range(2)]
        return [line, *indented(body)]

    def rows(self, scope):
        """The coordinates of points that are gathered, as in a sum over pairs."""
        tables = [array for array in scope.arrays if array.extents == ("n", "3")]
        if len(scope.loops) > 1 or not tables:
            return None
        table, (line, inner), body = self.pick(tables), self.header(scope, "n"), []
        own, other = inner.counters[-1].name, self.pick((f"picks[{inner.counters[-1].name}]", self.index(inner, "n")))
        for axis in range(self.random.randint(2, 3)):
            inner.declare(self.fresh("v"))
            body.append(f"{inner.floats[-1]} = {table.name}[{own}, {axis}] - {table.name}[{other}, {axis}]")
        body.append(
            f"{(name := self.fresh('v'))} = 1.0 / math.sqrt(0.5 + {inner.floats[-1]} ** 2 + {inner.floats[-2]} ** 2)"
        )
        inner.declare(name)
        return [line, *indented([*body, *self.perhaps(inner), *(self.add(inner) or [])])]

    def triangle(self, scope):
        """Substitution or factorisation in place, where what is read may or may not be overwritten later."""
        arrays = [array for array in scope.arrays if array.writable and len(set(array.extents)) == 1]
        if scope.loops or not arrays:
            return None
        array, i, j = self.pick(arrays), self.fresh("i"), self.fresh("i")
        extent = array.extents[0]
        outer = scope.looping(Counter(i, extent))
        inner = outer.looping(Counter(j, extent))
        self.nests.add(inner.loops)

        def element(*counters):
            return f"{array.name}[{', '.join(self.pick(counters) for _ in array.extents)}]"

        rows = self.pick((extent, extent, f"{extent} - 1, -1, -1"))
        columns = self.pick((i, f"{i} + 1", f"{i} + 1, {extent}", f"{i}, {extent}", f"{i} - 1, -1, -1"))
        step = [f"{element(i, j)} -= 0.25 * math.sin({element(i, j)} * {element(i, j)})", *self.perhaps(inner, 0.1)]
        body = [f"for {j} in range({columns}):", *indented(step), *self.update(outer, element(i)) * self.chance(0.5)]
        return [f"for {i} in range({rows}):", *indented(body)]

    def short_vectors(self, scope):
        """Array expressions on a few elements, inside a loop."""
        if scope.loops:
            return None
        tables = [array for array in scope.arrays if len(array.extents) == 2 and array.extents[0] == "n"]
        table = self.pick(tables) if tables and self.chance(0.7) else None
        extent = table.extents[1] if table else self.pick("23")
        lines = self.allocate(scope, extent)
        state, (line, inner) = scope.arrays[-1].name, self.header(scope, "n")
        first, second = (f"{table.name}[{self.index(inner, 'n')}]" if table else self.leaf(inner) for _ in range(2))
        body = [f"{(gap := self.fresh('t'))} = ({first} - {second} * {state}).astype(REAL)"]
        inner.arrays.append(Array(gap, (extent,)))
        step = [f"{state} {self.pick(('= 0.5 * ' + state + ' +', '+= 0.125 *', '='))} np.sin({gap})"]
        body += [f"if {self.condition(inner)}:", *indented(step)] if self.chance(0.3) else step
        body += (self.whole_array(inner) or []) + self.perhaps(inner) + (self.add(inner) or [])
        return [*lines, line, *indented(body)]

    def time_steps(self, scope):
        arrays = [array for array in scope.arrays if array.writable and not (array.view or array.extents[0].isdigit())]
        if scope.loops or not arrays:
            return None
        state, step, kind = self.pick(arrays), self.fresh("i"), self.random.randrange(5)
        other = replace(state, name=self.fresh("t"))
        u, v = state.name, other.name
        scope.arrays.append(other)
        inner, steps = scope.looping(Counter(step, "steps")), "range(steps)"
        if self.chance(0.35):
            steps = f"checkpointed({self.pick((steps, 'range(1, steps)'))}, snapshots={self.pick('1235')})"
        body = self.perhaps(inner)
        if kind == 0:
            body += [*self.stencil(inner, state, other), f"{u}, {v} = {v}, {u}"]
        elif kind == 4:
            body += self.rebind(inner) or self.stencil(inner, state, state)
        elif kind == 1:
            body += self.stencil(inner, state, other) + self.stencil(inner, other, state)
        else:
            for target in (other, state)[kind - 2 :]:
                line, cell = self.header(inner, state.extents[0], plain=self.chance(0.7))
                body += [line, *indented([*self.update(cell, self.element(cell, [target])), *self.perhaps(cell)])]
        return [f"{v} = {u}.copy()", f"for {step} in {steps}:", *indented(body + self.perhaps(inner, 0.4))]

    def recursion(self, scope):
        """It passes on its own arrays or new ones, and may return one."""
        if len(scope.loops) > 1 or not (arrays := scope.vectors("n") + scope.vectors("k")):
            return None
        first, name, v = self.pick(arrays), self.fresh("recurse"), self.fresh("v")
        (extent,) = first.extents
        given = [first, *[self.pick(scope.vectors(extent))] * self.chance(0.3)]
        writable, returns_array = all(array.writable for array in given), self.chance(0.3)
        own = [Array(self.fresh("p"), (extent,), view=True, writable=writable) for _ in given]
        inner = Scope(arrays=list(own), depth=3, parallel=scope.parallel)
        inner.declare(v)
        inner = inner.looping(Counter("low", extent), may_break=False)
        inner.loops = (*scope.loops, extent)

        def returning(value):
            return f"return {value}" + f", {self.pick(inner.vectors(extent)).name}" * returns_array

        def call(caller, arrays, bounds):
            line = (
                f"{name}({', '.join(array.name for array in arrays)}, {self.bounded(caller, 1)}, {bounds}, n, k, picks)"
            )
            result, array = self.fresh("v"), Array(self.fresh("p"), (extent,), view=True, writable=False)
            caller.declare(result)
            caller.arrays += [array] * returns_array
            return result + f", {array.name}" * returns_array + f" = {line}"

        def passed():
            return [self.pick(inner.vectors(extent, writable=writable)) for _ in own]

        body = ["if high <= low:", f"    {returning(v)}", *self.perhaps(inner, 0.5)]
        if self.chance(0.5):
            calls = ["low + 1, high"]
        else:
            body += ["if high == low + 1:", f"    {returning(self.number(inner))}", "middle = (low + high) // 2"]
            calls = ["low, middle", "middle, high"]
        for bounds in calls:
            if self.chance(0.6):
                body += [*self.allocate(inner, extent), *self.store(inner)]
            body.append(call(inner, passed(), bounds))
            body += (self.store(inner) or []) if self.chance(0.3) else []
            body += self.perhaps(inner, 0.3)
        body.append(returning(f"0.5 * {inner.floats[-1]} + {self.bounded(inner)}"))
        parameters = ", ".join(array.name for array in own)
        self.helpers += [f"def {name}({parameters}, {v}, low, high, n, k, picks):", *indented(body), ""]
        return [call(scope, given, f"0, {extent}")]

    def parallel_loop(self, scope):
        """Its body sees no view, so it can own one element or row of an array, and add to one variable."""
        if scope.parallel or len(scope.loops) > 1:
            return None
        i, total = self.fresh("i"), self.total(scope)
        arrays = [array for array in scope.arrays if not array.view]
        owned = [array for array in arrays if array.writable and array.extents[0] == "n" and self.chance(0.4)]
        inner = scope.looping(Counter(i, "n"), may_break=False)
        inner.may_return, inner.parallel, inner.variables, inner.sums = False, True, [], [total] * bool(total)
        inner.floats = [name for name in scope.floats if name != total]
        inner.arrays = [replace(array, writable=False) for array in arrays if array not in owned]
        inner.elements = [f"{array.name}[{i}]" for array in owned if len(array.extents) == 1]
        body = []
        for matrix in (array for array in owned if len(array.extents) == 2):
            inner.arrays.append(Array(row := self.fresh("p"), matrix.extents[1:], view=True))
            body.append(f"{row} = {matrix.name}[{i}]")
        body += self.block(inner) + (self.add(inner) or []) + (self.store(inner) or [])
        return [f"for {i} in prange(n):", *indented(body)]
