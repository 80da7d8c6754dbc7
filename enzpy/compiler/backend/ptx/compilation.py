"""The driver's last stages, for a job whose arrays are on the GPU."""

from __future__ import annotations

from typing import NamedTuple

from enzpy.compiler.backend.cpu.entry import Signature
from enzpy.compiler.backend.ptx import nvptx
from enzpy.compiler.backend.ptx.entries import for_misaligned_arrays
from enzpy.compiler.backend.ptx.host import lower_for_gpu
from enzpy.compiler.ir.nodes import Function
from enzpy.compiler.job.description import DeviceCode, Interface, is_on_device
from enzpy.compiler.job.manifest import Step


class Lowered(NamedTuple):
    host: str  # LLVM, before it is optimised
    device: str  # and after
    ptx: str


def refuse_host_arrays(interface: Interface) -> None:
    """Only a constant that a function captured, or a list of numbers, is copied to the device for the call."""
    there = next(label for step, label in zip(interface.steps, interface.labels, strict=True) if is_on_device(step))
    shadowed = {parameter.shadow_of for parameter in interface.parameters}
    for k, parameter in enumerate(interface.parameters):
        step, label = interface.steps[parameter.step], interface.labels[parameter.step]
        if parameter.ndim is None or parameter.shadow_of is not None or is_on_device(step):
            continue
        if parameter.written or k in shadowed or (step.kind[0] == "array" and not _is_captured(step, interface)):
            raise TypeError(f"`{there}` is on the GPU, but `{label}` is not; move it there with `cupy.asarray`")


def _is_captured(step: Step, interface: Interface) -> bool:
    while step.access != "root":
        if step.parent < 0 or interface.steps[step.parent].kind[0] in ("function", "class", "module"):
            return True
        step = interface.steps[step.parent]
    return False


def lower(function: Function, signature: Signature, interface: Interface) -> Lowered:
    """The interface is given the kernels."""
    lowered = lower_for_gpu(function, signature)
    device = nvptx.optimise(lowered.device)
    interface.requests = lowered.requests
    ptx, misaligned = nvptx.emit_ptx(device), for_misaligned_arrays(lowered.device)
    interface.device = DeviceCode(ptx, misaligned, lowered.kernels, lowered.failures)
    return Lowered(lowered.host, device, ptx)
