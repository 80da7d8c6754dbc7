"""Random functions that mix every kind of control flow, and a way to watch what one does."""

import random
import textwrap

NAMES = "abcd"


def random_function(seed):
    """The text of `def f(a, b, c, d)`. It uses the globals of `behaviour`."""
    return "def f(a, b, c, d):\n" + _Writer(random.Random(seed)).suite(depth=3, in_loop=False)


def behaviour(function, seed):
    """Run a random function, and return the calls it made and how it ended."""
    dice, calls = random.Random(seed), []

    class Box(dict):
        value = 1

        def __missing__(self, key):
            return 2

    def g(*arguments, **keywords):
        calls.append(repr((arguments, keywords)))
        if len(calls) > 60:
            raise TimeoutError
        return dice.randrange(3)

    box = Box()
    function.__globals__.update(g=g, box=box, items=lambda *_: range(g() + 1), pairs=lambda *_: [(g(), g())] * 2)
    try:
        ending = function(*(dice.randrange(3) for _ in NAMES))
    except Exception as error:
        ending = type(error)
    return calls, ending, box, box.value


class _Writer:
    def __init__(self, dice):
        self.dice = dice

    def suite(self, depth, in_loop):
        lines = [self.statement(depth, in_loop) for _ in range(self.dice.randint(1, 3))]
        if self.dice.random() < 0.35:
            exits = ["return", "return 1", "return {e}", "return {e}", "raise ValueError({e})"]
            lines.append(self.fill(self.dice.choice(exits + ["break", "continue"] * 3 * in_loop), 2))
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth, in_loop):
        if depth == 0 or self.dice.random() < 0.5:
            return self.fill(self.dice.choice(_SIMPLE_STATEMENTS), 2)
        heading = self.dice.choice(_HEADINGS)
        text = f"{self.fill(heading, 2)}\n{self.suite(depth - 1, in_loop or not heading.startswith('if'))}"
        if "True" in heading and not text.startswith("while True:\n    for"):
            text = text.replace("\n", "\n    g()\n", 1)  # `g` ends a run that goes on too long.
        while heading.startswith("if") and self.dice.random() < 0.2:
            text += f"\n{self.fill('elif {e}:', 2)}\n{self.suite(depth - 1, in_loop)}"
        if self.dice.random() < 0.3 and "True" not in heading:
            text += f"\nelse:\n{self.suite(depth - 1, in_loop)}"
        return text

    def fill(self, template, depth, may_assign=True):
        """Replace `{n}` by a name, `{e}` by an expression, and `{i}` by one that lies in an inner scope."""
        writer = self

        class Holes(dict):
            def __missing__(self, kind):
                if kind == "n":
                    return writer.dice.choice(NAMES)
                return writer.expression(depth, may_assign and kind == "e")

        return template.format_map(Holes())

    def expression(self, depth, may_assign):
        if depth == 0 or self.dice.random() < 0.3:
            return self.fill(self.dice.choice(["{n}", "{n}", "g({n})", "{n} + 1"]), 0)
        template = self.dice.choice(_EXPRESSIONS + ["{n} := {e}"] * may_assign)
        separator = self.dice.choice([" ", " ", " ", "\n"])  # Line breaks change what CPython optimises.
        return f"({self.fill(template.replace(' {', separator + '{'), depth - 1, may_assign)})"


_HEADINGS = [
    *["if {e}:"] * 4,
    "for {n} in items({e}):",
    "for {n}, {n} in pairs():",
    "while g() and {e}:",
    "while g({e}):",
    "while True:",
]
_SIMPLE_STATEMENTS = [
    *["{n} = {e}"] * 3,
    "{n} += {e}",
    "{n} = box.value = {e}",
    "a, b = {e}, {e}",
    "c, box[{e}], d = {e}, {e}, {e}",
    "(a, c), *_ = pairs({e})",
    "box[{e}] -= {e}",
    "box.value += {e}",
    "g({e})",
    "{e}",
    "assert {e}",
    "assert {e}, {e}",
    "pass",
]
_EXPRESSIONS = [
    *["{e} and {e}", "{e} or {e}", "{e} if {e} else {e}", "not {e}", "{e} < {e}"] * 3,
    "{e} and {e} or {e}",
    "({e} or 2) * 2",
    "(1 if {e} else {e}) - 1",
    "{e} <= {e} < {e}",
    "0 <= {e} != {e} < 3",
    "{e} is None",
    "{e} is not None",
    "{e} not in (1, 2)",
    "{e} - {e}",
    "-{e}",
    "box[{e}]",
    "g({e}, key={e})",
    "g(*items(), {e}, **dict(key={e}))",
    "g([{e}, {e}][{e} :], {{1: {e}}})",
    "sum([{i} for {n} in items({i}) if {i}])",
    "sum({i} for {n} in items() for {n} in items({i}))",
    "any({i} for {n} in items() if {i})",
    "len({{k: {i} for k, _ in pairs()}})",
    "(lambda {n}={e}: {i})()",
]
