"""The examples run as they are printed."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def run(script, folder):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run([sys.executable, script], cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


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
