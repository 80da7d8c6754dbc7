"""`python -m enzpy`, and what the package imports and ships."""

import importlib.resources
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import run_script

import enzpy


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **settings):
        own = {"PYTHONPATH": str(Path(enzpy.__file__).parents[1]), "ENZPY_CACHE_DIR": str(tmp_path / "cache")}
        environment = os.environ | own | settings
        return subprocess.run(
            [sys.executable, "-m", "enzpy", *arguments], env=environment, capture_output=True, text=True
        )

    return run


def test_the_report(command, tmp_path):
    report = dict(line.split(maxsplit=1) for line in command(ENZPY_NUM_THREADS="3").stdout.splitlines())
    assert list(report) == ["enzpy", "Python", "NumPy", "LLVM", "optional", "CPU", "GPU", "libdevice", "cache"]
    assert report["NumPy"] == np.__version__ and report["CPU"].endswith("3 threads")
    assert report["libdevice"].startswith("none: ") or Path(report["libdevice"]).is_file()
    assert report["cache"].startswith(f"{tmp_path / 'cache'}: 0 entries")


def test_showing_and_clearing_the_cache(command, tmp_path):
    run_script(tmp_path, "import enzpy; enzpy.grad(lambda x: x * x)(1.0)")
    (tmp_path / "cache/notes.txt").write_text("mine")
    entries = re.search(r": ([1-9]\d* entr\w+),", command("cache").stdout)[1]
    assert command("cache", "clear").stdout.startswith(f"removed {entries} from")
    assert ": 0 entries" in command("cache", "show").stdout
    assert (tmp_path / "cache/notes.txt").read_text() == "mine"


def test_mistakes_get_a_message_and_no_traceback(command):
    for done, word in [(command("cache", "burn"), "burn"), (command(ENZPY_CPU="z80"), "ENZPY_CPU")]:
        assert done.returncode and word in done.stderr and "Traceback" not in done.stderr


def test_frameworks_are_imported_only_when_asked_for_and_named_when_missing(tmp_path):
    script = """
        import importlib, sys, enzpy
        enzpy.grad(lambda x: x * x)(1.0)
        frameworks = ("jax", "torch", "dask", "distributed", "numba", "scipy", "cupy")
        assert not set(frameworks) & set(sys.modules)
        sys.modules.update(dict.fromkeys(frameworks))
        for name in frameworks[:3]:
            try:
                importlib.import_module(f"enzpy.{name}")
            except ImportError as error:
                print(error)
        """
    assert re.findall(r"the extra `(\w+)`", run_script(tmp_path, script)) == ["jax", "torch", "dask"]


def test_the_package_declares_its_types():
    assert importlib.resources.files("enzpy").joinpath("py.typed").is_file()
