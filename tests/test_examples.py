"""The example and every Python block of the documentation run as they are printed."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
IMPORTS_CUPY = re.compile(r"^\s*(import|from) cupy\b", re.MULTILINE)


def run(script, folder):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run([sys.executable, script], cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_script(text, without_cupy=False):
    """The page's Python blocks, each line at its line number in the page, so that a traceback points there."""
    lines = []
    for block in PYTHON_BLOCK.finditer(text):
        indent, code = block.groups()
        if not (without_cupy and IMPORTS_CUPY.search(code)):
            lines += [""] * (text.count("\n", 0, block.start(2)) - len(lines))
            lines += [line.removeprefix(indent) for line in code.splitlines()]
    return "".join(line + "\n" for line in lines)


@pytest.mark.parametrize(
    ("name", "needs", "parameters"),
    [
        ("fit_oscillator", "numpy", 4),
        ("calibrate_ode", "scipy", 4),
        ("torch_layer", "torch", 2),
        ("dask_fit", "distributed", 3),
    ],
)
def test_a_fit_recovers_its_parameters(name, needs, parameters, tmp_path):
    require(needs)
    output = run(ROOT / f"examples/{name}.py", tmp_path)
    rows = re.findall(r"^[a-z].* (-?\d+\.\d+) +(\d+\.\d+)$", output, re.MULTILINE)
    assert len(rows) == parameters, output
    for fitted, true in rows:
        assert float(fitted) == pytest.approx(float(true), rel=0.08), output


def improvements(output):
    return [float(before) / float(after) for before, after in re.findall(r"from (\S+) to (\S+)", output)]


def test_the_wave_speed_is_recovered_and_plotted(tmp_path):
    require("scipy", "matplotlib")
    misfit, speed = improvements(run(ROOT / "examples/invert_wave.py", tmp_path))
    assert misfit > 1000 and speed > 5
    assert (tmp_path / "wave_speed.png").read_bytes().startswith(b"\x89PNG")


def test_the_jax_network_learns_to_throw(tmp_path):
    require("jax")
    (miss,) = improvements(run(ROOT / "examples/jax_layer.py", tmp_path))
    assert miss > 10


def test_the_package_passes_its_own_tests(tmp_path):
    shutil.copytree(ROOT / "examples/package", tmp_path, dirs_exist_ok=True)
    assert "4 passed" in run("-mpytest", tmp_path)


def require(*modules):
    """Only the example's own process need import them."""
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        pytest.skip(f"needs {', '.join(missing)}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_documentation_runs(page, tmp_path):
    without_cupy = page.name.startswith("gpu") and importlib.util.find_spec("cupy") is None
    if source := as_script(page.read_text(encoding="utf-8"), without_cupy):
        # A file, because enzpy compiles from source; the prefix keeps a page such as numpy.md from hiding a module.
        script = tmp_path / f"page_{page.stem}.py"
        script.write_text(source, encoding="utf-8")
        run(script, tmp_path)


def test_blocks_keep_their_line_numbers_and_only_those_with_cupy_are_left_out():
    page = "Text\n```python\na = 1\n```\n```python\nimport cupy\n```\n- Item\n  ```python\n  b = a\n  ```\n"
    assert as_script(page) == "\n\na = 1\n\n\nimport cupy\n\n\n\nb = a\n"
    assert as_script(page, without_cupy=True) == "\n\na = 1\n\n\n\n\n\n\nb = a\n"
