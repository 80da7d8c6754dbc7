"""`explain`, read as a user reads it."""

import inspect
import math
import re
from html.parser import HTMLParser

import numpy as np
from processors import AVX2, code_for

import enzpy
from enzpy import Array, Const, Forward, ReverseSplitNoPrimal, cuda, explain

VECTOR = Array[float, 1]


def lines_of(explanation):
    """From each line's text to whether it is active, and its notes."""
    lines = {}
    for line in str(explanation).splitlines()[2:]:
        if source := re.match(r" *\d+ ([* ]) +(.*)", line):
            lines[source[2]] = notes = ["active"] * (source[1] == "*")
        elif line.lstrip().startswith("^"):
            notes.append(line.lstrip(" ^"))
    return {text: "\n".join(notes) for text, notes in lines.items()}


def product(x, weights):
    p, total = 1.0, 0.0
    for i in range(x.size):
        p *= x[i]
        total += weights[i]
    return p * total


def test_what_is_active_taped_and_recomputed():
    explanation = explain(product, (VECTOR, Const[VECTOR]))
    lines, loop = lines_of(explanation), inspect.getsourcelines(product)[1] + 2
    assert lines["p *= x[i]"] == f"active\ntaped: `p`, 8 bytes per iteration of line {loop}\nrecomputed: `x[i]`"
    assert lines["total += weights[i]"] == ""
    assert str(explanation).startswith("product, Reverse: 1 line needs a tape")


def test_the_bytes_are_those_of_the_tape():
    types, n = (Array[np.float32, 1], Const[VECTOR]), 10_000
    mode = ReverseSplitNoPrimal
    told = sum(map(int, re.findall(r"(\d+) bytes per iteration", str(explain(product, types, mode)))))
    x = np.ones(n, np.float32)
    tape, _, _ = enzpy.precompile(product, types, mode)[0](enzpy.Duplicated(x, 0 * x), np.ones(n))
    assert told and tape.nbytes // n == told


def test_forward_mode_has_no_tape():
    text = str(explain(product, (VECTOR, VECTOR), Forward))
    assert "no line needs a tape" in text and "taped" not in text and text.count(" * ") >= 3


def bump(z):
    return math.exp(-z * z)


def two_loops(x):
    total, state = 0.0, 0.0
    for value in x:
        total += bump(value)
    for i in range(x.size):
        state = math.sin(state) + x[i]
    return total + state


@code_for(AVX2)
def test_loops_and_helpers():
    lines = lines_of(explain(two_loops, (VECTOR,)))
    assert re.search(r"loop: vectorised, up to \d+ iterations at a time", lines["for value in x:"])
    assert lines["for i in range(x.size):"] == "loop: not vectorised"
    assert "active" in lines["total += bump(value)"] and "active" in lines["return math.exp(-z * z)"]


@code_for(AVX2)
def test_the_loops_that_llvm_vectorises(monkeypatch):
    monkeypatch.setattr("enzpy.compiler.pipeline.vectorise", lambda function, machine: function)
    assert "loop: vectorised" in str(explain(lambda x: 2 * x, (VECTOR,), None))


def diffuse(u0, rate, steps):
    u = u0.copy()
    for _ in enzpy.checkpointed(range(steps), snapshots=4):
        u[:] = np.sin(u) * rate
    for _ in range(steps):
        u = np.tanh(u[1:] * u[:-1])
    return u[0]


def test_checkpoints_and_whole_arrays():
    lines = lines_of(explain(diffuse, (VECTOR, float, int)))
    assert "a copy of `u`" in lines["for _ in enzpy.checkpointed(range(steps), snapshots=4):"]
    assert re.search(r"taped: .* 8 bytes per iteration of lines|a whole array", lines["u = np.tanh(u[1:] * u[:-1])"])


def test_atomics_on_the_gpu():
    @cuda.jit
    def gather(x, index, y):
        i = cuda.grid(1)
        own = x[i] * 2
        y[i] += own
        y[i] *= x[index[i]]

    @cuda.jit
    def square(x, y):
        y[cuda.grid(1)] = x[cuda.grid(1)] ** 2

    lines = lines_of(explain(gather[4, 64], (VECTOR, Array[int, 1], VECTOR), target="cuda"))
    assert "atomic" in lines["y[i] *= x[index[i]]"] and "atomic" not in lines["y[i] += own"]
    assert "atomic" not in str(explain(square[4, 64], (VECTOR, VECTOR), target="cuda")).replace("test_atomics", "")


def test_a_function_with_no_source_file():
    namespace = {}
    exec(inspect.getsource(product), namespace)
    assert "taped: `p`" in lines_of(explain(namespace["product"], (VECTOR, VECTOR)))["p *= x[i]"]


def test_the_html_escapes_the_users_text():
    def markup(x):
        for i in range(1, x.size):  # <script>alert("&amp;")</script>
            x[i] = x[i] * (x[i - 1] < x[i]) * x[i - 1]

    class Reader(HTMLParser):
        tags, text = set(), ""

        def handle_starttag(self, tag, attrs):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text += data

    markup.__name__ = "<img src=x>"
    reader = Reader()
    reader.feed(explain(markup, (VECTOR,))._repr_html_())
    assert reader.tags <= {"p", "b", "br", "table", "caption", "tr", "td", "span", "code"}
    assert all(line.rstrip() in reader.text for line in inspect.getsourcelines(markup)[0])
    assert "<img src=x>" in reader.text and "<locals>" in reader.text and "taped `x[i" in reader.text
