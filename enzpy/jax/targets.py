"""Links a program to its XLA handler, and registers that with JAX."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import re
import threading
import traceback
import weakref
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax

from enzpy import llvm
from enzpy.bridge.operations import Prepared
from enzpy.compiler.job import NATIVE_ENTRY
from enzpy.jax.messages import message_of
from enzpy.jax.writing import Result, Source, write_handler
from enzpy.runtime import loader
from enzpy.runtime.program import Program
from enzpy.runtime.recipes import RecipeWriter
from enzpy.runtime.snippets import Snippet

_NATIVELY_ANSWERED = ("fail", "raise", "array")
_EXPORTS = ("handle", "answer", "never_interrupted", "entry", "floating_environment")
# XLA cannot forget a target, so what each one needs is kept for good.
_REGISTERED: dict[str, tuple[Any, ...]] = {}
_NAMES: weakref.WeakKeyDictionary[Program, dict[Hashable, str]] = weakref.WeakKeyDictionary()
_serials = itertools.count()


def target_for(prepared: Prepared, sources: tuple[Source, ...], operands: int) -> str:
    """The name of the custom call that runs the program."""
    program, found = prepared.program, prepared.found
    requests = program.interface.requests
    for_python = [k for k, request in enumerate(requests) if request["what"][0] not in _NATIVELY_ANSWERED]
    objects = {step: found[step] for k in for_python for step in _steps_read(requests[k]["what"])}
    key = (sources, operands, *map(id, objects.values()))
    with llvm.lock:
        names = _NAMES.setdefault(program, {})
        if key not in names:
            results = [
                Result(k, ndim, dtype.itemsize * requests[k]["what"][3]) for k, dtype, ndim in prepared.results() or ()
            ]
            messages = [message_of(request, found) for request in requests]
            text = write_handler(sources, operands, results, messages, for_python, _minor_version())
            # Named by content, so that JAX's own disk cache can be hit by a later process.
            digest = hashlib.blake2b(text.encode() + program.binary, digest_size=12).hexdigest()
            name = f"enzpy_{re.sub(r'[^A-Za-z0-9]+', '_', program.interface.name).strip('_')}_{digest}"
            name += f"_{next(_serials)}" if for_python else ""
            if name not in _REGISTERED:
                _register(name, text, program, _Interpreter(program, objects) if for_python else None)
            names[key] = name
        return names[key]


def _register(name: str, text: str, program: Program, interpreter: _Interpreter | None) -> None:
    imports = {"ask_python": interpreter.address} if interpreter else {}
    handler = loader.load(llvm.emit_object(text, level=0), _EXPORTS, imports)
    code = program.link_native(
        {"enzpy_call_python": handler.address("answer"), "enzpy_interrupted": handler.address("never_interrupted")}
    )
    ctypes.c_void_p.from_address(handler.address("entry")).value = code.address(NATIVE_ENTRY)
    ctypes.memmove(handler.address("floating_environment"), _ENVIRONMENT, len(_ENVIRONMENT))
    capsule = jax.ffi.pycapsule(ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(handler.address("handle")))
    _REGISTERED[name] = (handler, code, interpreter)
    jax.ffi.register_ffi_target(name, capsule, platform="cpu")


def _floating_environment() -> bytes:
    environment = ctypes.create_string_buffer(256)
    process = ctypes.CDLL(None)
    (process if hasattr(process, "fegetenv") else ctypes.CDLL("libm.so.6")).fegetenv(environment)
    return environment.raw


_ENVIRONMENT = _floating_environment()


@cache
def _minor_version() -> int:
    """That of the installed XLA's interface. A handler that states one it does not know breaks JAX's whole backend."""
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", header))
    if version.get("MAJOR") != "0":
        raise RuntimeError(f"JAX {jax.__version__} has an interface for custom calls that enzpy does not know")
    return int(version["MINOR"])


class _StepsRead(RecipeWriter):
    def __init__(self) -> None:
        super().__init__(Snippet(), "")
        self.steps: list[int] = []

    def _input(self, step: int) -> str:
        self.steps.append(step)
        return ""


def _steps_read(what: Sequence[Any]) -> list[int]:
    reader = _StepsRead()
    reader.write(what[1])
    return [*reader.steps, *([what[2]] if what[0] == "external" else [])]


class _Interpreter:
    """Answers what the function itself asks of Python: `print`, and calls of an `external`."""

    def __init__(self, program: Program, objects: dict[int, Any]) -> None:
        self.program, self.objects = program, objects
        # What the code of each thread may still read. A `threading.local` would not outlast one call from XLA.
        self.held: dict[int, Any] = {}
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(self.ask)
        self.address = ctypes.cast(self.callback, ctypes.c_void_p).value or 0

    def ask(self, request: int, slots: int, size: int) -> int:
        made = self.held[threading.get_ident()] = {}
        try:
            answer = self.program.handler(self.objects, made)(request, ctypes.string_at(slots, size))  # type: ignore[arg-type]
        except BaseException as error:
            words = "".join(traceback.format_exception_only(error)).strip().encode(errors="backslashreplace")
            made[None] = message = ctypes.create_string_buffer(words)
            ctypes.c_void_p.from_address(slots).value = ctypes.addressof(message)
            return 1
        if answer:
            ctypes.memmove(slots, answer, len(answer))
        return 0
