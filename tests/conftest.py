"""Every test compiles into an empty cache of its own run, and has the IR verified after each pass."""

import pytest

pytest.register_assert_rewrite("reference")


@pytest.fixture(scope="session", autouse=True)
def compiler_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ENZPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ENZPY_VERIFY", "1")
        yield
