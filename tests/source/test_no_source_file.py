"""Functions whose text is somewhere unusual, or nowhere."""

import ast
import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import enzpy
from enzpy.compiler.source import SourceUnavailable, recover

PROGRAM = """\
import ast, math, sys
from enzpy.compiler.source import recover
def f(x):
    while x > 1:
        x = math.sqrt(x) if x < 9 else x / 2
    return x

pair = lambda x: x + 1, lambda x: x + 2
trees = [recover(each.__code__, globals()).tree for each in (f, *pair)]
print("=>", [ast.unparse(tree) for tree in trees], "enzpy.compiler.source.decompiler" in sys.modules)
"""
RECOVERED = [ast.unparse(ast.parse(PROGRAM).body[2]), "lambda x: x + 1", "lambda x: x + 2"]


def run_python(*arguments, stdin=""):
    environment = os.environ | {"PYTHONPATH": str(Path(enzpy.__file__).parents[1])}
    done = subprocess.run(
        [sys.executable, *arguments], input=stdin, env=environment, capture_output=True, text=True, timeout=60
    )
    assert "=>" in done.stdout, done.stderr
    return done.stdout.rpartition("=> ")[2].splitlines()[0]


def source_of(function):
    return recover(function.__code__, function.__globals__)


def made_by_exec(text):
    namespace = {}
    exec(text, namespace)
    return namespace["f"]


def test_the_command_line_is_found_without_loading_the_decompiler():
    assert run_python("-Bc", PROGRAM, "argument") == f"{RECOVERED} False"


@pytest.mark.parametrize("arguments", [["-"], ["-i"], ["-X", "no_debug_ranges", "-B", "-"]], ids=" ".join)
def test_standard_input(arguments):
    assert run_python(*arguments, stdin=PROGRAM).startswith(str(RECOVERED))


def test_exec_with_the_same_name_and_line_each_time():
    for power in (2, 3):
        assert ast.unparse(source_of(made_by_exec(f"def f(x): return x**{power}")).tree.body) == f"return x ** {power}"


def test_rebuilt_lines_agree_with_the_positions_in_the_tree():
    source = source_of(made_by_exec("\n\ndef f(x):\n\n  return (1 +\n    erf(x))"))
    call = source.tree.body[0].value.right
    assert (source.filename, source.tree.lineno) == ("<string>", 3)
    assert source.lines[call.lineno][call.col_offset : call.end_col_offset] == "erf(x)"


def test_a_method_keeps_its_private_names_and_its_closure():
    method = made_by_exec("def f(k):\n  class A:\n    def m(self): return super().m() + self.__x * k\n  return A.m")(2)
    assert ast.unparse(source_of(method).tree.body) == "return super().m() + self._A__x * k"


def test_a_file_edited_after_import_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_model.py").write_text("def f(x):\n    return 2.0 * x\n")
    model = importlib.import_module("edited_model")
    del sys.modules["edited_model"]
    (tmp_path / "edited_model.py").write_text("def f(x):\n    return 5.0 * x\n")
    assert source_of(model.f).lines[2] == "    return 2.0 * x"


def test_a_refusal_says_what_to_do():
    with pytest.raises(SourceUnavailable, match=r"`f`.*a `try`.*put the function in a file"):
        source_of(made_by_exec("def f(x):\n    try:\n        return 1 / x\n    except ValueError:\n        pass"))
