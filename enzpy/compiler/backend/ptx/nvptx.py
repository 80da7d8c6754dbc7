"""LLVM for NVIDIA's GPUs: text in, optimised text or PTX out."""

from __future__ import annotations

import glob
import importlib.util
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding

from enzpy.compiler import llvm
from enzpy.compiler.locks import compiler_lock, llvm_lock

_TRIPLE = "nvptx64-nvidia-cuda"
# The driver compiles PTX for the device that it finds, so that of the oldest one supported serves for all.
_CPU, _FEATURES = "sm_75", "+ptx78"
# LLVM ends the process on meeting one of these, for which the device has no instruction.
_FATAL = re.compile(r"@llvm\.(?:exp|exp2|exp10|log|log2|log10|sin|cos|tan|sinh|cosh|tanh|pow|a(?:sin|cos|tan2?))\.\w+")


def optimise(text: str) -> str:
    """Link libdevice in and run LLVM's standard pipeline. Invalid text raises `RuntimeError`."""
    with _module(text) as module:
        _run_pipeline(module)
        return str(module)


def emit_ptx(text: str) -> str:
    """The PTX of text that `optimise` has given."""
    if fatal := _FATAL.search(text):
        raise RuntimeError(f"the GPU has no `{fatal[0]}`; call libdevice's `__nv_` function of that name")
    with _module(text) as module:
        if any(function.name.startswith("__nv_") for function in module.functions):
            _run_pipeline(module)
        return str(_machine().emit_assembly(module))


@cache
def _machine() -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding.Target.from_triple(_TRIPLE).create_target_machine(cpu=_CPU, features=_FEATURES, opt=3)


@contextmanager
def _module(text: str) -> Iterator[Any]:
    if "\0" in text:
        raise RuntimeError("LLVM text must not hold a NUL character")
    with compiler_lock, llvm_lock:
        target = f'target datalayout = "{_machine().target_data}" target triple = "{_TRIPLE}" '
        with binding.create_context() as context, binding.parse_assembly(target + text, context=context) as module:
            module.verify()
            if any(function.is_declaration and function.name.startswith("__nv_") for function in module.functions):
                _link_libdevice(module, context)
            yield module


def _link_libdevice(module: Any, context: Any) -> None:
    library = binding.parse_bitcode(libdevice(), context=context)
    library.triple, library.data_layout = module.triple, module.data_layout
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "linkonce_odr"  # so that only those that are called are linked
    module.link_in(library)
    for function in module.functions:
        if function.linkage is binding.Linkage.linkonce_odr:
            function.linkage = "internal"


def _run_pipeline(module: Any) -> None:
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    llvm.run_passes(module, _machine(), options)


@cache
def libdevice() -> bytes:
    with open(libdevice_path(), "rb") as file:
        return file.read()


def libdevice_path() -> str:
    wheels = importlib.util.find_spec("nvidia")
    roots = [os.path.join(glob.escape(folder), "*") for folder in (wheels and wheels.submodule_search_locations) or ()]
    toolkits = (*map(os.environ.get, ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")), "/usr/local/cuda", "/usr/lib/cuda")
    for root in (*roots, *(glob.escape(folder) for folder in toolkits if folder)):
        for path in sorted(glob.glob(os.path.join(root, "nvvm", "libdevice", "libdevice.*.bc")), reverse=True):
            return path
    raise ImportError(
        "math functions on the GPU need NVIDIA's libdevice: install `enzpy[cuda12]` or `enzpy[cuda13]` "
        "(`enzpy[ptx]` where there is no GPU), or set CUDA_HOME"
    )
