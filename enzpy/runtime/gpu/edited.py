"""Runs kernels from text that the user has edited."""

from __future__ import annotations

import re

from enzpy.errors import CompileError
from enzpy.runtime.gpu.program import DeviceProgram
from enzpy.runtime.program import Program

_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)")


def load_edited_kernels(original: Program, name: str, text: str) -> Program:
    assert isinstance(original, DeviceProgram)
    if name.endswith(".ll"):
        from enzpy.compiler.backend.ptx import nvptx

        try:
            text = nvptx.emit_ptx(text)
        except RuntimeError as error:
            raise CompileError(f"{name} cannot be compiled: {error}") from None
    # The driver does not compare a launch's arguments with the kernel's parameters.
    found = _parameters(text)
    for symbol, widths in _parameters(original.device.ptx).items():
        if found.get(symbol) != widths:
            raise CompileError(f"{name} must define the kernel `{symbol}`, with the parameters that it had")
    return original.with_ptx(text, name)


def _parameters(ptx: str) -> dict[str, list[str]]:
    """The bits in each parameter of each kernel."""
    entries = _ENTRY.findall(re.sub(r"//.*", "", ptx))
    return {symbol: re.findall(r"\.param\s+\.[a-z](\d+)", parameters) for symbol, parameters in entries}
