"""Every test compiles into an empty cache of its own run, and has the IR verified after each pass."""

from functools import partial

import pytest

from enzpy import llvm

pytest.register_assert_rewrite("reference")


@pytest.fixture(scope="session", autouse=True)
def compiler_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENZPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ENZPY_VERIFY", "1")
        yield


@pytest.fixture
def unoptimised_llvm(monkeypatch):
    """For tests of what the library means, which would spend most of their time in LLVM's optimiser."""
    monkeypatch.setattr(llvm, "emit_object", partial(llvm.emit_object, level=0))
