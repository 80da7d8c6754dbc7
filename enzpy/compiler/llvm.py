"""LLVM for this machine: text in; optimised text, assembly or an object file out."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from llvmlite import binding

from enzpy.compiler.locks import compiler_lock, llvm_lock

# What ENZPY_CPU may name, with (has_fma, vector_bits). The list is closed because LLVM aborts on an unknown CPU.
_CPUS = {
    "x86_64": {
        **dict.fromkeys(("x86-64", "x86-64-v2", "core2", "nehalem", "westmere"), (False, 128)),
        **dict.fromkeys(("sandybridge", "ivybridge"), (False, 256)),
        **dict.fromkeys(("x86-64-v3", "haswell", "broadwell", "skylake", "znver1", "znver2", "znver3"), (True, 256)),
        **dict.fromkeys(("x86-64-v4", "skylake-avx512", "icelake-server", "sapphirerapids", "znver4"), (True, 512)),
    },
    "aarch64": dict.fromkeys(("generic", "cortex-a72", "neoverse-n1", "neoverse-v2", "apple-m1"), (True, 128)),
}

_LONGEST_PACKED = 200_000  # characters; the SLP vectoriser takes more than linear time
ALREADY_OPTIMISED = "; already optimised\n"  # a module that ends in this is only inlined and tidied


class Host(NamedTuple):
    """The machine that code is generated for."""

    triple: str
    cpu: str
    features: str
    has_fma: bool
    vector_bits: int
    llvm_version: tuple[int, ...]


@cache
def host() -> Host:
    """This machine, or the CPU that ENZPY_CPU names when this is first called."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    triple, version = binding.get_process_triple(), tuple(binding.llvm_version_info)
    architecture = triple.partition("-")[0].replace("arm64", "aarch64")
    if cpu := os.environ.get("ENZPY_CPU"):
        known = _CPUS.get(architecture, {})
        if cpu not in known:
            raise ValueError(f"ENZPY_CPU is {cpu!r}, but on {architecture} it must be one of: {', '.join(known)}")
        return Host(triple, cpu, "", *known[cpu], version)
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems report only the CPU's name, which implies its features.
        features = ""
    present = features.split(",")
    has_fma = architecture == "aarch64" or "+fma" in present
    vector_bits = 512 if "+avx512f" in present else 256 if "+avx" in present else 128
    return Host(triple, binding.get_host_cpu_name(), features, has_fma, vector_bits, version)


def optimise(text: str, *, level: int = 3) -> str:
    """Run LLVM's standard pipeline, with both vectorisers. Invalid text raises `RuntimeError`."""
    with _module(text, level) as module:
        return str(module)


def emit_object(text: str, *, level: int | None = 3, only_inline: bool = False) -> bytes:
    """Compile to an object file. Level `None` skips the middle end, for text that is already optimised.

    With `only_inline`, for text that was written in its final form, the level is that of the code generator alone.
    """
    with _module(text, 0 if only_inline else level) as module:
        return bytes(_target_machine(level).emit_object(module))


def emit_assembly(text: str, *, level: int | None = 3) -> str:
    """The assembly of what `emit_object` gives."""
    with _module(text, level) as module:
        return str(_target_machine(level).emit_assembly(module))


@cache
def _target_machine(level: int | None) -> Any:
    machine = host()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=3 if level is None else level, reloc="pic", codemodel="small"
    )


@contextmanager
def _module(text: str, level: int | None) -> Iterator[Any]:
    if level not in (None, 0, 1, 2, 3):
        raise ValueError(f"the optimisation level must be 0, 1, 2 or 3, not {level!r}")
    if "\0" in text:
        raise RuntimeError("LLVM text must not hold a NUL character")
    with compiler_lock, llvm_lock:
        machine = _target_machine(level)
        # The parser needs the layout to give loads and stores their alignment. No newline, so errors keep their lines.
        target = f'target datalayout = "{machine.target_data}" target triple = "{machine.triple}" '
        with binding.create_context() as context, binding.parse_assembly(target + text, context=context) as module:
            module.verify()
            if level and text.endswith(ALREADY_OPTIMISED):
                _tidy(module, machine)
            elif level is not None:
                _run_pipeline(module, machine, level, packs_scalars=len(text) < _LONGEST_PACKED)
            yield module


def _run_pipeline(module: Any, machine: Any, level: int, packs_scalars: bool) -> None:
    options = binding.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization, options.slp_vectorization = level >= 2, level >= 2 and packs_scalars
    run_passes(module, machine, options)


def run_passes(module: Any, machine: Any, options: Any) -> None:
    """Run the standard pipeline for any target."""
    with binding.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
        _run_once(passes, module, builder)


def _tidy(module: Any, machine: Any) -> None:
    options = binding.create_pipeline_tuning_options()
    with binding.create_pass_builder(machine, options) as builder, binding.create_new_module_pass_manager() as passes:
        passes.add_always_inliner_pass()
        passes.add_global_dead_code_eliminate_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        _run_once(passes, module, builder)


def _run_once(passes: Any, module: Any, builder: Any) -> None:
    """A pass manager aborts when it is run twice, so each module gets its own."""
    passes.run(module, builder)
    if type(passes)._dispose is binding.ffi.ObjectRef._dispose:  # which does nothing, so llvmlite would leak it
        binding.newpassmanagers.NewPassManager._dispose(passes)
