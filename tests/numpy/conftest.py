from functools import partial

import pytest

from enzpy import llvm


@pytest.fixture
def unoptimised_llvm(monkeypatch):
    """For tests of what the library means, which would spend most of their time in LLVM's optimiser."""
    monkeypatch.setattr(llvm, "emit_object", partial(llvm.emit_object, level=0))
