"""Tests that take `put` run on NumPy arrays, and on CuPy's where there is a GPU or an emulator of one."""

import numpy as np
import pytest

pytest.register_assert_rewrite("kernel_reference")


def pytest_itemcollected(item):
    if "cupy" in item.fixturenames:
        item.add_marker("gpu")


@pytest.fixture(scope="session")
def cupy():
    try:
        import cupy

        cupy.zeros(1).get()
    except (ImportError, RuntimeError):
        pytest.skip("needs CuPy and a GPU")
    return cupy


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def put(request):
    """Copies a NumPy array to where the test runs."""
    return np.array if request.param == "cpu" else request.getfixturevalue("cupy").array


@pytest.fixture
def emulator(cupy):
    if not getattr(cupy, "__ptxsim__", False):
        pytest.skip("needs the emulator's counters")
    import ptxsim

    return ptxsim
