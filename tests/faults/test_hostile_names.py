"""Names and strings from users' code stay text, wherever enzpy writes them."""

import html.parser
import linecache
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
from reference import assert_close

import enzpy
from enzpy import Array, Const, Duplicated, Reverse, grad, jit
from enzpy.runtime import store

HOSTILE = "\"}'{0}{\n; ../../<script>alert(1)</script> */ %s \\00 @g = global i8 0 \x00\u202e\ud800 MARKER"
VECTOR = Duplicated[Array[float, 1]]


def define(source, filename="<hostile>"):
    namespace = {"np": np, "enzpy": enzpy}
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    return namespace["f"]


def hostile_function():
    f = define(
        f"""
def f(données, double):
    entry = 变量 = 0.0  # <script>alert(2)</script>
    for label in range(len(données)):
        assert données[label] < 5.0, {HOSTILE!r}
        变量 += données[label] ** 2 * double[{HOSTILE!r}]
    return 变量 + entry
""",
        filename='<script>"\n/../x.py',
    )
    f.__name__ = f.__qualname__ = HOSTILE
    return f


def test_they_come_back_unchanged_from_a_call_and_from_the_disk():
    f = hostile_function()
    assert_close(grad(f, (0, 1))(np.ones(2), {HOSTILE: 3.0}), (np.full(2, 6.0), 2.0))
    assert list(grad(f, 1)(np.ones(2), {HOSTILE: 3.0})) == [HOSTILE]
    with pytest.raises(AssertionError) as raised:
        grad(f, 1)(np.full(2, 9.0), {HOSTILE: 3.0})
    assert raised.value.args == (HOSTILE,)
    for _, folders, files in os.walk(store.folder()):
        assert all(re.fullmatch(r"code-[0-9a-f]|[0-9a-f-]{65}\.enzpy", name) for name in folders + files)


def test_braces_in_a_name_or_a_message_are_not_a_template():
    table = {HOSTILE: np.ones(2)}
    with pytest.raises(IndexError, match="7"):
        jit(lambda table, i: table[HOSTILE][i])(table, 7)
    with pytest.raises(ValueError, match="shape"):
        enzpy.jvp(lambda table: table[HOSTILE][0], (table,), ({HOSTILE: np.ones(3)},))
    with pytest.raises(ValueError) as raised:
        jit(define(f"def f(a):\n    raise ValueError(f'{{{{a}}}} {{a}}' + {HOSTILE!r})"))(1.5)
    assert raised.value.args == ("{a} 1.5" + HOSTILE,)


def test_an_attribute_with_any_name():
    record = SimpleNamespace(**{HOSTILE: 2.0})
    for _ in range(2):
        assert jit(lambda record: getattr(record, HOSTILE) * 2)(record) == 4.0


@pytest.mark.parametrize("name", ["sin", "enzpy_entry", "enzpy_alloc", "memset", "0", "", "llvm.trap"])
def test_a_function_named_like_a_symbol(name):
    f = define(f"def f(x):\n    return np.sum(np.sin(np.zeros(len(x)) + x)) * {len(name) + 1}")
    f.__name__ = name
    assert_close(grad(f)(np.zeros(3)), np.full(3, len(name) + 1.0))


@pytest.mark.parametrize("view", ["code_llvm", "code_native", "code_ptx"])
def test_none_of_it_reaches_generated_code(view):
    if view == "code_ptx":
        pytest.importorskip("nvidia")
    text = getattr(enzpy, view)(hostile_function(), (VECTOR, Const({HOSTILE: 3.0})), Reverse)
    assert text.isascii()
    assert "<script>" not in text
    assert "@g =" not in text


def test_html_shows_it_as_text():
    class Reader(html.parser.HTMLParser):
        tags, text = set(), []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text.append(data)

    reader = Reader()
    reader.feed(enzpy.explain(hostile_function(), (VECTOR, Const({HOSTILE: 3.0})))._repr_html_())
    assert "script" not in reader.tags
    assert "<script>alert(2)</script>" in "".join(reader.text)
