"""Code that nothing uses is unloaded, code in use never is, and running out of mappings is no crash."""

import gc
import itertools
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from reference import run_script

from enzpy import Active, cache_info, grad, jit, precompile, vjp
from enzpy.compiler.ir.nodes import const
from enzpy.compiler.ir.types import F64
from enzpy.rules import external
from enzpy.runtime import loader, variants

_numbers = itertools.count()


def try_candidates(count):
    for k in itertools.islice(_numbers, count):
        assert jit(eval(f"lambda x: x + {k}.5"))(1.0) == k + 1.5
    gc.collect()


@pytest.fixture
def libraries(monkeypatch):
    """Those loaded during the test that are still mapped. The cache has room for about four."""
    loaded, load = weakref.WeakSet(), loader.load

    def watched(*args):
        loaded.add(library := load(*args))
        return library

    monkeypatch.setattr(loader, "load", watched)
    monkeypatch.setattr(variants, "_MOST_BYTES", 4 * variants._OVERHEAD)
    return loaded


def test_the_code_of_dropped_functions_is_unloaded(libraries):
    try_candidates(20)
    assert 0 < len(libraries) <= 5


def test_what_is_alive_keeps_its_code(libraries):
    gradient, derivative = grad(lambda x: x**3), precompile(lambda x: x**4, (float,))
    assert gradient(2.0) == 12.0
    _, pullback = vjp(lambda x: x**5, np.full(2, 2.0))
    try_candidates(8)
    before = cache_info()
    assert gradient(1.0) == 3.0
    assert derivative(Active(2.0)) == ((32.0,),)
    assert [list(pullback(np.ones(2))[0]) for _ in range(2)] == [[80.0, 80.0]] * 2
    assert cache_info() == before


def test_an_evicted_program_comes_back_from_the_disk(libraries):
    def f(x):
        return x**6

    assert grad(f)(1.0) == 6.0
    try_candidates(8)
    before = cache_info()
    assert grad(f)(1.0) == 6.0
    assert cache_info() == (before.compiles, before.disk_hits + 1)


def test_a_call_that_is_running_keeps_its_code(libraries):
    def meanwhile(x):
        thread = threading.Thread(target=lambda: (try_candidates(8), variants._clear_memory(), gc.collect()))
        thread.start()
        thread.join()
        return x

    wait = external(meanwhile, returns=float)
    assert jit(lambda x: 2 * wait(x) + 1)(3.0) == 7.0


def test_a_finaliser_in_a_dead_cycle_can_call_compiled_code(libraries):
    results = []

    class Owner:
        def __del__(self):
            results.append(len(libraries) and self.derivative(2.0))

    owner = Owner()
    owner.cycle, owner.derivative = owner, precompile(lambda x: x**7, (float,))
    variants._clear_memory()
    del owner
    gc.collect()
    assert results == [((448.0,),)]


def test_literals_are_not_kept():
    literal = weakref.ref(const(F64, 0.123456789))
    assert literal() is None


_EXHAUSTION = """
import contextlib, mmap
import enzpy

def use_up_mappings():
    with contextlib.suppress(OSError):
        while True:
            hoard.append(mmap.mmap(-1, 1))
    del hoard[-100:]

def candidates():
    return ((k, eval(f"lambda x: x * {k}.0")) for k in range(60))

assert enzpy.grad(lambda x: x * x)(1.0) == 2.0
hoard = []
use_up_mappings()
alive = [(k, enzpy.grad(f)) for k, f in candidates()]
assert all(gradient(1.0) == k for k, gradient in alive * 2)
pinned = []
try:
    for k, f in candidates():
        pinned.append(enzpy.precompile(f, (float,)))
except MemoryError as error:
    assert "max_map_count" in str(error)
else:
    raise AssertionError("the mappings never ran out")
assert pinned[3](1.0) == ((3.0,),)
pinned.clear()
assert enzpy.precompile(f, (float,))(1.0) == ((k,),)
"""


def test_running_out_of_mappings(tmp_path):
    limit = Path("/proc/sys/vm/max_map_count")
    if not limit.exists() or int(limit.read_text(encoding="ascii")) > 2**20:
        pytest.skip("the limit is unknown, or too high to reach")
    run_script(tmp_path, _EXHAUSTION)
