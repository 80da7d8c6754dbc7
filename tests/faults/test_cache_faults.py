"""Whatever happens to the disk cache, a whole program still gets the right answer."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from reference import run_script

import enzpy

CUBE = """
import sys
import enzpy

def refuse_pickles(event, args):
    assert not event.startswith("pickle."), event

sys.addaudithook(refuse_pickles)
{prelude}
print(enzpy.grad(lambda a: a * a * a)(2.0), enzpy.cache_info().compiles)
"""


def cube(folder, prelude="", **environment):
    """The derivative, and how many compilations it took."""
    return run_script(folder, CUBE.format(prelude=prelude), **environment).split()


def entries(folder):
    return sorted(path for path in (folder / "cache").rglob("*") if path.is_file())


def test_a_cache_is_private_and_survives_every_kind_of_damage(tmp_path):
    assert cube(tmp_path, "import os; os.umask(0)") == ["12.0", "1"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "cache").rglob("*")} == {0o600, 0o700}
    assert cube(tmp_path) == ["12.0", "0"]

    def swap(first, second):
        contents = first.read_bytes()
        first.write_bytes(second.read_bytes())
        second.write_bytes(contents)

    def replace_all(make):
        for path in entries(tmp_path):
            path.unlink()
            make(path)

    swap(*entries(tmp_path))
    assert cube(tmp_path) == ["12.0", "1"]
    for make in (lambda path: path.write_bytes(b"\x80\x04cos\nabort\n)R."), os.mkfifo):
        replace_all(make)
        assert cube(tmp_path) == ["12.0", "1"]
    assert cube(tmp_path) == ["12.0", "0"]


def test_a_process_killed_while_it_writes(tmp_path):
    limit = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL); "
    limit += "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    with pytest.raises(AssertionError):
        cube(tmp_path, limit)
    assert [path.stat().st_size for path in entries(tmp_path)] == [500]
    assert cube(tmp_path) == ["12.0", "1"]
    assert cube(tmp_path) == ["12.0", "0"]


def test_a_full_disk(tmp_path):
    assert cube(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))") == ["12.0", "1"]
    assert not entries(tmp_path)


@pytest.mark.parametrize("place", ["script.py/cache", "x" * 5000], ids=["under_a_file", "too_long"])
def test_a_folder_that_cannot_exist(tmp_path, place):
    assert cube(tmp_path, ENZPY_CACHE_DIR=str(tmp_path / place)) == ["12.0", "1"]


def test_processes_fill_one_cache_while_another_clears_it(tmp_path):
    environment = {"ENZPY_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(Path(enzpy.__file__).parent.parent)}
    options = {"env": os.environ | environment, "stdout": subprocess.PIPE, "text": True}
    clearing = "import enzpy, time\nwhile True:\n    enzpy.clear_cache()\n    time.sleep(0.01)"
    with subprocess.Popen([sys.executable, "-c", clearing], **options) as cleaner:
        try:
            processes = [subprocess.Popen([sys.executable, "-c", CUBE.format(prelude="")], **options) for _ in range(3)]
            assert [process.communicate()[0].split()[0] for process in processes] == ["12.0"] * 3
            assert cleaner.poll() is None
        finally:
            cleaner.kill()
