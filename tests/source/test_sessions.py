"""The whole way from a function with no source file to its gradient, in each kind of session."""

import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import enzpy

# With the blank lines that the prompt needs.
PROGRAM = """\
import math, sys, numpy as np, enzpy
def terms(x):
    yield from (x[0], x[1] ** 2)

def f(x, kind="sin"):
    with np.errstate(all="ignore"):
        total = sum(terms(x))
    match kind:
        case "sin" | "sine":
            return total * math.sin(x[0])
        case _:
            return total

print("=>", *enzpy.grad(f)(np.array([0.5, 2.0])))
"""
EXPECTED = [math.sin(0.5) + 4.5 * math.cos(0.5), 4 * math.sin(0.5)]
CELLS = """
import sys
from IPython.core.interactiveshell import InteractiveShell
for cell in sys.stdin.read().split("\\n\\n"):
    InteractiveShell.instance().run_cell(cell).raise_error()
"""


@pytest.mark.parametrize(
    "arguments",
    [["-"], ["-i"], ["-c", PROGRAM], ["-c", "exec(open(0).read(), {})"], ["-c", CELLS]],
    ids=["stdin", "prompt", "command", "exec", "IPython"],
)
def test_a_gradient_in_each_kind_of_session(arguments, tmp_path):
    if CELLS in arguments:
        pytest.importorskip("IPython")
    own = {"PYTHONPATH": str(Path(enzpy.__file__).parents[1]), "ENZPY_CACHE_DIR": str(tmp_path / "cache")}
    own |= {"IPYTHONDIR": str(tmp_path), "PYTHON_HISTORY": str(tmp_path / "history"), "HOME": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, *arguments], input=PROGRAM, env=os.environ | own, capture_output=True, text=True, timeout=300
    )
    assert "=>" in done.stdout, done.stdout + done.stderr
    assert list(map(float, done.stdout.rpartition("=>")[2].split())) == pytest.approx(EXPECTED)


def test_what_cannot_be_rebuilt_is_a_compile_error_that_says_what_to_do():
    namespace = {}
    exec("def f(x):\n    class A: pass\n    return x", namespace)
    with pytest.raises(enzpy.CompileError, match="put the function in a file"):
        enzpy.grad(namespace["f"])(1.0)
