"""Names the CPU for tests that read generated code, or that run code made for another CPU."""

import functools
from contextlib import contextmanager

import pytest
from llvmlite import binding

import enzpy
from enzpy.compiler import llvm

AVX2, AVX512 = "x86-64-v3", "x86-64-v4"
_NEEDS = {"x86-64": ["sse2"], "x86-64-v2": ["sse4.2", "popcnt"], "sandybridge": ["avx"], AVX2: ["avx2", "fma", "bmi2"]}


@contextmanager
def code_for(cpu):
    """Inside, the views of code are for this x86 CPU on any machine, and nothing can be built to run."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    named = llvm.Host("x86_64-unknown-linux-gnu", cpu, "", *llvm._CPUS["x86_64"][cpu], llvm.host().llvm_version)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llvm, "host", lambda: named)
        patch.setattr(llvm, "_target_machine", functools.cache(llvm._target_machine.__wrapped__))
        patch.setattr(llvm, "emit_object", lambda *_, **__: pytest.fail(f"code for {cpu} is only to be read"))
        yield


def skip_unless_it_runs(cpu):
    """By what the machine has, whatever ENZPY_CPU says."""
    if not binding.get_process_triple().startswith("x86_64"):
        pytest.skip("names x86 processors")
    if not all(map(binding.get_host_cpu_features().get, _NEEDS[cpu])):
        pytest.skip(f"this machine cannot run code for {cpu}")


code_typed = code_for(AVX2)(enzpy.code_typed)
