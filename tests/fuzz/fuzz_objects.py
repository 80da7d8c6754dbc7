"""Random programs in which two names, `p` and `q`, share, replace and change objects under control flow.

The compiler may refuse those in which only the running code can tell which object is changed.
"""

from fuzz_programs import Program
from fuzz_statements import indented

_CLASS = ["class Pair:", "    def __init__(self, u, v):", "        self.u, self.v = u, v", ""]
# For each kind of object: its two places, the list in it, and how it is made of a list and two values.
_KINDS = (
    (("[0]", "[-1]"), "", "{0}"),
    ((".u", ".v"), None, "Pair({1}, {2})"),
    (("['u']", "['v']"), None, "dict(u={1}, v={2})"),
    ((".u[0]", ".u[-1]"), ".u", "Pair({0}, 0.0)"),
)


class Objects:
    def __init__(self, random):
        self.random, self.pick, self.serial = random, random.choice, 0
        self.places, self.list, self.form = self.pick(_KINDS)
        self.of_arrays = random.random() < 0.4

    def name(self):
        return self.pick("ppq")

    def place(self, name=None):
        return (name or self.name()) + self.pick(self.places)

    def number(self, name=None):
        return self.place(name) + "[0]" * self.of_arrays

    def first_value(self):
        plain = ("x", "x[::-1]", "x[2:]") if self.of_arrays else ("0.0", "0.0", "0", "x[0]")
        return self.pick((self.pick(plain), f"x{'[1]' * (not self.of_arrays)} * (s + {self.random.randint(1, 9)})"))

    def value(self):
        return self.pick((self.first_value(), self.first_value(), self.place(), f"0.5 * {self.place()} + s"))

    def new(self, value):
        return self.form.format(f"[{', '.join(value() for _ in range(self.random.randint(1, 3)))}]", value(), value())

    def simple(self):
        name, other, new = self.name(), self.name(), self.new(self.value)
        sharing = ("p = q", "q = p", "p, q = q, p", f"{name} = {other} if k > 2 else {new}", f"{name} = (p, q)[k % 2]")
        lines = [f"{name} = {new}", f"{self.place()} = {self.value()}", f"s = 0.5 * s + 0.1 * {self.number()}"] * 2
        lines += [self.pick(sharing), f"{self.number()} += 1.0"]
        if self.list is not None:
            items, others = name + self.list, other + self.list
            lines += [f"{items}.append({self.value()})"] * 3
            lines += [f"if len({items}) > 1: {items}.pop()", f"{items}.reverse()", f"s += len({items})"]
            lines += [f"{items} = {others}{suffix}" for suffix in ("", ".copy()", "[:2]", f" + [{self.value()}]")]
        return self.pick(lines)

    def statement(self, depth, counter):
        if depth > 1 or self.random.random() > (0.55, 0.25)[depth]:
            return [self.simple()]
        self.serial += 1
        i, kind = f"i{self.serial}", self.random.randrange(10)

        def block(counter, share=1.0):
            return self.block(depth + 1, counter) if self.random.random() < share else []

        if kind < 4:
            test, otherwise = self.pick((f"{counter} % 2 == 0", f"{counter} == 1", "k > 2")), block(counter, 0.5)
            return [f"if {test}:", *block(counter), *["else:"] * bool(otherwise), *otherwise]
        if kind < 5:
            head = [f"def recurse_{i}({i}):", "    nonlocal p, q, s", f"    if {i} <= 0: return"]
            return [*head, *block(i), f"    recurse_{i}({i} - 1)", *block(i, 0.4), f"recurse_{i}(k)"]
        rest = block(i, 0.3)
        leaving = [f"    if {i} == 1: {self.pick(('break', 'continue'))}"] * bool(rest)
        return [f"for {i} in range({self.pick(('k', 'k', 'k - 2'))}):", *block(i), *leaving, *rest]

    def block(self, depth, counter):
        return indented([line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, counter)])


class LongLists(Objects):
    """Its loops run over `many`, a long list of such objects, and `named`, a dict of them. Most only read them."""

    is_looping = False  # only a comprehension nests in such a loop, or some would take minutes to unroll

    def making(self):
        def value():
            return "x[1:] * (s + j / 9)" if self.of_arrays else self.pick(("x[j % 3] * (s + j / 9)", "x[0]", "0.5"))

        made = self.form.format(f"[{value()}, {value()}]", value(), value())
        lines = [f"many = [{made} for j in range({self.random.randint(16, 19)})]"]
        lines += self.pick(([], [], ["many[5] = many[2]"], ["many[3] = p"], ["many = tuple(many)"]))
        return [*lines, f"named = dict({', '.join(f'{chr(97 + j)}=many[{15 - j}]' for j in range(16))})"]

    def simple(self):
        read = f"s = 0.9 * s + 0.1 * math.sin({self.number()} * {self.number()} + s)"
        term, test = f"math.sin({self.number('r')} * {self.number()})", self.pick(("", "", " if r is not p"))
        lines = [read, read, read, f"s += 0.01 * sum({term} for r in many{test})", "s += 0.125 * (p is q)"]
        lines += [f"s += 0.1 * [{term} for r in named.values()][k]", f"if {self.number()} > 0.7: q = p"]
        return self.pick((*lines, super().simple()))

    def statement(self, depth, counter):
        if depth > 1 or self.is_looping or self.random.random() > 0.8:
            return super().statement(depth, counter)
        self.serial += 1
        i, name = f"i{self.serial}", self.name()
        head, *first = self.pick(
            (
                [f"for {i}, {name} in enumerate({self.pick(('many', 'reversed(many)', 'named.values()'))}):"],
                [f"for {i}, p, q in zip(range(17), many, many[::-1]):"],
                [f"for {i} in range(len(many) - k):", f"    {name} = many[{i} + k]"],
                [f"for {i}, (key, {name}) in enumerate(named.items()):", "    if key == 'c': continue"],
                [f"for {i}, key in enumerate(named):", f"    {name} = named[key]"],
            )
        )
        leaving = [f"    if {i} == k + 7: {self.pick(('break', 'continue'))}"] * (self.random.random() < 0.3)
        self.is_looping = True
        body, self.is_looping = self.block(depth + 1, i), False
        return [head, *first, *leaving, *body]


def random_objects(random, statements=9, long_lists=None):
    """Unless `long_lists` says, a quarter of the larger ones have those."""
    long_lists = statements > 3 and random.random() < 0.25 if long_lists is None else long_lists
    g = (LongLists if long_lists else Objects)(random)
    lines = ["s = 0.25", f"p = {g.new(g.first_value)}", f"q = {g.pick(('p', *[g.new(g.first_value)] * 2))}"]
    lines += g.making() if long_lists else []
    body = [line for _ in range(1 if long_lists else 1 + statements // 6) for line in g.block(0, "k")]
    terms = [f"{weight} * {g.number(name)}" for weight, name in enumerate("ppqq", 1)]
    terms += [g.number("many[2]"), g.number("many[k]")] if long_lists else []
    terms += [f"7 * len(p{g.list}) + 11 * len(q{g.list})"] * (g.list is not None)
    source = [*_CLASS, "def f(x, k):", *indented(lines), *body, f"    return s + {' + '.join(terms)}", ""]
    checks = ("reverse", *["forward"] * (random.random() < 0.2))
    return Program("\n".join(source), ("x",), ((20, 3, 0), (5, 2, 0), (4, 0, 0)), checks, seed=random.randrange(1000))
