"""Every test compiles into an empty cache of its own run, and has the IR verified after each pass."""

import gc
from collections import Counter
from functools import partial

import pytest

from enzpy.compiler import llvm

pytest.register_assert_rewrite("reference")


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests, and optimise every program fully")


def pytest_collection_modifyitems(config, items):
    """Without `--all`, a test that is marked `slow(keep=n)` runs only its first `n` cases."""
    if config.getoption("--all"):
        return
    seen, kept, dropped = Counter(), [], []
    for item in items:
        slow, test = item.get_closest_marker("slow"), item.nodeid.partition("[")[0]
        seen[test] += 1
        (dropped if slow and seen[test] > slow.kwargs.get("keep", 0) else kept).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


@pytest.fixture(scope="session", autouse=True)
def compiler_environment(tmp_path_factory):
    gc.freeze()  # or each full collection would walk every framework that the tests have imported
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENZPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ENZPY_VERIFY", "1")
        yield


@pytest.fixture
def unoptimised_llvm(request, monkeypatch):
    """For tests of what a program means, which would spend most of their time in LLVM's optimiser."""
    if not request.config.getoption("--all"):
        monkeypatch.setattr(llvm, "emit_object", partial(llvm.emit_object, level=0))
