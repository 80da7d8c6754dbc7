"""Statements that send arrays where the analyses must follow them: into lists, dicts, rules and matrix routines."""

from fuzz_patterns import Patterns
from fuzz_scopes import Array, Counter
from fuzz_statements import indented


class Structures(Patterns):
    WEIGHTS = Patterns.WEIGHTS | {"history": 2, "holder": 1, "matrices": 2, "special_call": 2}
    PATTERNS = (*Patterns.PATTERNS, "history", "holder", "matrices", "special_call")

    def history(self, scope):
        """A list of arrays that grows. Some are new, and some have other names."""
        if len(scope.loops) > 1 or not scope.vectors():
            return None
        first, items = self.pick(scope.vectors()), self.fresh("items")
        (extent,), writable = first.extents, self.chance(0.5)

        def item(where):
            named = where.vectors(extent, writable=writable)
            if named and self.chance(0.5):
                return self.recent(named).name + self.pick(("", "", "[::-1]", ".copy()"))
            return f"np.tanh({self.vector(where, extent, 1)}).astype(REAL)"

        lines = [f"{items} = [{item(scope)}]"]
        line, inner = self.header(scope, self.pick(("k", "3", "n")))
        inner.arrays.append(Array(f"{items}[-1]", (extent,), view=True, writable=writable))
        self.nests.add((*inner.loops, extent))
        body = [*self.perhaps(inner, 0.5), f"{items}.append({item(inner)})", *self.perhaps(inner, 0.5)]
        lines += [line, *indented(body), *self.perhaps(scope, 0.4)]
        kept = Array(self.fresh("p"), (extent,), view=True, writable=writable)
        if self.chance(0.6):
            reader = scope.looping(Counter(i := self.fresh("i"), "n"))
            reader.counters, reader.arrays = scope.counters, [*reader.arrays, kept]
            body = [*(self.add(reader) or ()), *self.block(reader, 1)]
            lines += [f"for {i}, {kept.name} in enumerate({items}):", *indented(body)]
        scope.arrays.append(kept)
        return [*lines, f"{kept.name} = {items}[{self.integer(scope, 1)} % len({items})]"]

    def holder(self, scope):
        """From here on, an array and a float live in a dict."""
        if not scope.vectors() or scope.parallel:
            return None
        array, box = self.pick(scope.vectors()), self.fresh("box")
        line = f"{box} = {{'u': {array.name}.copy(), 'v': {self.number(scope, 1)}}}"
        scope.arrays.append(Array(f"{box}['u']", array.extents))
        scope.declare(f"{box}['v']")
        return [line, *self.statement(scope)]

    def matrices(self, scope):
        tables = [array for array in scope.arrays if len(array.extents) == 2]
        if len(scope.loops) > 1 or not tables:
            return None
        table, name = self.pick(tables), self.fresh("t")
        (rows, columns), m = table.extents, table.name
        self.nests.add((*scope.loops, rows, columns))
        square = f"np.tanh({m}.T @ {m})"
        system = f"({square} + ({columns} + 1) * np.eye({columns}))"
        results = [(square, (columns, columns)), (f"np.linalg.inv({system})", (columns, columns))]
        if scope.vectors(columns):
            right = self.vector(scope, columns, 1)
            results += [(f"np.linalg.solve({system}, {right})", (columns,))] * 2
            results += (
                [(f"np.outer({self.vector(scope, rows, 0)}, {right})", table.extents)] if scope.vectors(rows) else []
            )
        value, extents = self.pick([*results, (f"np.sin({m} @ {square})", table.extents)])
        targets = [array for array in scope.arrays if array.writable and array.extents == extents]
        if targets and self.chance(0.5):
            return [f"{self.pick(targets).name}[...] {self.pick(('=', '+= 0.125 *'))} np.tanh({value})"]
        scope.arrays.append(Array(name, extents))
        return [f"{name} = ({value}).astype(REAL)", *self.perhaps(scope, 0.6)]

    def special_call(self, scope):
        """Of a function in `fuzz_calls.py`."""
        if len(scope.loops) > 1 or not scope.vectors():
            return None
        array = self.recent(scope.vectors())
        self.nests.add((*scope.loops, *array.extents))
        if array.writable and self.chance(0.25):
            return [f"ruled_in_place({array.name})"]
        call = f"{self.pick(('ruled', 'ruled', 'by_grad', 'by_jvp', 'by_vjp'))}({array.name}, {self.leaf(scope)})"
        if array.writable and self.chance(0.5):
            return [f"{array.name}[:] = {call}"]
        scope.arrays.append(Array(name := self.fresh("t"), array.extents))
        return [f"{name} = {call}.astype(REAL)", *self.perhaps(scope, 0.6)]
