"""Runs a program from text that the user has edited, in place of what the compiler gave."""

from __future__ import annotations

import os

from enzpy.compiler import llvm
from enzpy.errors import CompileError
from enzpy.runtime.program import Program


def read_edited(path: str | os.PathLike[str]) -> tuple[str, str]:
    """The file's name and its text."""
    name = os.fspath(path)
    if not name.endswith((".ll", ".ptx")):
        raise ValueError(f"{name} must be a `.ll` or a `.ptx` file")
    with open(name, encoding="utf-8", errors="replace") as file:
        return name, file.read()


def load_edited(original: Program, name: str, text: str) -> Program:
    if original.interface.device:
        from enzpy.runtime.gpu.edited import load_edited_kernels

        return load_edited_kernels(original, name, text)
    if not name.endswith(".ll"):
        raise ValueError(f"{name} is PTX, but this derivative runs on the CPU; edit the text of `code_llvm`")
    try:
        return Program(original.job, original.interface, llvm.emit_object(text, level=None))
    except RuntimeError as error:
        raise CompileError(f"{name} cannot be compiled: {error}") from None
