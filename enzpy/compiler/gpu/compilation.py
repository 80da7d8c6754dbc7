"""The driver's last stages, for a job whose arrays are on the GPU."""

from __future__ import annotations

from enzpy.compiler.backend.entry import Signature
from enzpy.compiler.gpu import nvptx
from enzpy.compiler.gpu.array_code import prepare_products
from enzpy.compiler.gpu.assurance import vouch_for_checks
from enzpy.compiler.gpu.entries import for_misaligned_arrays
from enzpy.compiler.gpu.gathering import gather_from_neighbours
from enzpy.compiler.gpu.host import lower_for_gpu
from enzpy.compiler.gpu.offloading import offload
from enzpy.compiler.gpu.scans import spread_scans
from enzpy.compiler.gpu.transposition import transpose_tile_sums
from enzpy.compiler.gpu.zeroing import spell_out_zeroing
from enzpy.compiler.ir.nodes import Function
from enzpy.compiler.job import Interface
from enzpy.compiler.manifest import Step
from enzpy.compiler.passes.dead_code import drop_dead_code
from enzpy.compiler.passes.simplify import simplify
from enzpy.compiler.passes.speculation import speculate_products

LAST_PASSES = (
    *(simplify, transpose_tile_sums, prepare_products, spread_scans, drop_dead_code),
    *(offload, gather_from_neighbours, speculate_products, spell_out_zeroing, vouch_for_checks, drop_dead_code),
)


def uses_device(interface: Interface) -> bool:
    return any(map(_is_on_device, interface.steps))


def refuse_host_arrays(interface: Interface) -> None:
    """Only a constant that a function captured, or a list of numbers, is copied to the device for the call."""
    there = next(label for step, label in zip(interface.steps, interface.labels, strict=True) if _is_on_device(step))
    shadowed = {parameter.shadow_of for parameter in interface.parameters}
    for k, parameter in enumerate(interface.parameters):
        step, label = interface.steps[parameter.step], interface.labels[parameter.step]
        if parameter.ndim is None or parameter.shadow_of is not None or _is_on_device(step):
            continue
        if parameter.written or k in shadowed or (step.kind[0] == "array" and not _is_captured(step, interface)):
            raise TypeError(f"`{there}` is on the GPU, but `{label}` is not; move it there with `cupy.asarray`")


def _is_on_device(step: Step) -> bool:
    return step.kind[0] == "array" and "cuda" in step.kind


def _is_captured(step: Step, interface: Interface) -> bool:
    while step.access != "root":
        if step.parent < 0 or interface.steps[step.parent].kind[0] in ("function", "class", "module"):
            return True
        step = interface.steps[step.parent]
    return False


def lower(function: Function, signature: Signature, interface: Interface) -> tuple[str, str]:
    """The host's LLVM before it is optimised, and the device's after. The interface is given the kernels."""
    lowered = lower_for_gpu(function, signature)
    device = nvptx.optimise(lowered.device)
    interface.requests = lowered.requests
    interface.extras |= {"kernels": lowered.kernels, "failures": lowered.failures, "ptx": nvptx.emit_ptx(device)}
    interface.extras["misaligned"] = for_misaligned_arrays(lowered.device)
    return lowered.host, device
