"""Links a program to its XLA handler, and registers that with JAX."""

from __future__ import annotations

import ctypes
import hashlib
import re
import threading
import traceback
import uuid
import weakref
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax

from enzpy.bridge.operations import Prepared
from enzpy.compiler import llvm
from enzpy.compiler.job.description import NATIVE_ENTRY
from enzpy.compiler.locks import compiler_lock
from enzpy.jax.messages import message_of
from enzpy.jax.writing import Result, Source, write_handler
from enzpy.runtime import loader
from enzpy.runtime.program import Program
from enzpy.runtime.recipes import RecipeWriter
from enzpy.runtime.shared_state import SharedState
from enzpy.runtime.snippets import Snippet

_NATIVELY_ANSWERED = ("fail", "raise", "array")
_EXPORTS = ("handle", "answer", "never_interrupted", "entry", "floating_environment")
# XLA cannot forget a target, so what each one needs is kept for good.
_REGISTERED: dict[str, tuple[Any, ...]] = {}
_NAMES: weakref.WeakKeyDictionary[Program, dict[Hashable, str]] = weakref.WeakKeyDictionary()


def target_for(prepared: Prepared, sources: tuple[Source, ...], operands: int, has_addresses: bool) -> str:
    """The name of the custom call that runs the program. `has_addresses` is whether its operands hold any."""
    program, found = prepared.program, prepared.found
    requests = program.interface.requests
    for_python = [k for k, request in enumerate(requests) if request["what"][0] not in _NATIVELY_ANSWERED]
    objects = {step: found[step] for k in for_python for step in _steps_read(requests[k]["what"])}
    # An error names the line.
    objects |= {
        step: _Code(found[step].__code__) for k in for_python for step, _ in requests[k]["where"] if step not in objects
    }
    shared = _shared_states(prepared)
    watched = (place for state in shared.values() for place in state.identity())
    key = (
        sources,
        operands,
        has_addresses,
        *(id(x.code if type(x) is _Code else x) for x in objects.values()),
        *watched,
    )
    with compiler_lock:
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
            # What needs this process's objects must not be found by a program that another has saved.
            name += f"_{uuid.uuid4().hex}" if for_python or has_addresses else ""
            if name not in _REGISTERED:
                _register(name, text, program, _Interpreter(program, objects, shared) if for_python else None)
            names[key] = name
        return names[key]


def _shared_states(prepared: Prepared) -> dict[Any, SharedState]:
    """For each call of an external. The code may have copies, so these are of the objects that the first call met."""
    snapshot, program, states = prepared.operation.snapshot, prepared.program, {}
    interface, found = snapshot.originals() if snapshot else (program.interface, prepared.found)
    for request, plain in zip(program.requests, program.interface.requests, strict=True):
        if request.purpose == "external":
            *given, external = (prepared.found[step] for step in _steps_read(plain["what"]))
            states[SharedState, request] = SharedState(
                interface, found, external, given, request.assigned(prepared.found)
            )
    return states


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


class _Code(NamedTuple):
    """Stands for a function without keeping alive what it captured."""

    code: CodeType

    @property
    def __code__(self) -> CodeType:
        return self.code


class _StepsRead(RecipeWriter):
    def __init__(self) -> None:
        super().__init__(Snippet(), "")
        self.steps: list[int] = []

    def _input(self, step: int) -> str:
        self.steps.append(step)
        return ""


def _steps_read(what: Sequence[Any]) -> list[int]:
    reader = _StepsRead()
    for recipe in what[1:2]:
        reader.write(recipe)
    return [*reader.steps, *([what[2]] if what[0] == "external" else [])]


class _Interpreter:
    """Answers what the function itself asks of Python: `print`, and calls of an `external`."""

    def __init__(self, program: Program, objects: dict[int, Any], shared: dict[Any, SharedState]) -> None:
        self.program, self.objects, self.shared = program, objects, shared
        # What the code of each thread may still read. A `threading.local` would not outlast one call from XLA.
        self.held: dict[int, Any] = {}
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(self.ask)
        self.address = ctypes.cast(self.callback, ctypes.c_void_p).value or 0

    def ask(self, request: int, slots: int, size: int) -> int:
        thread = threading.get_ident()
        made = self.held.get(thread) or self.held.setdefault(thread, dict(self.shared))
        try:
            answer = self.program.handler(self.objects, made)(request, ctypes.string_at(slots, size))  # type: ignore[arg-type]
        except BaseException as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            text = "".join(traceback.format_exception_only(error)).strip()
            words = f"{text}\n  in `{place.name}` at {place.filename}:{place.lineno}".encode(errors="backslashreplace")
            message = ctypes.create_string_buffer(words)
            self.held[thread] = {**self.shared, None: message}
            ctypes.c_void_p.from_address(slots).value = ctypes.addressof(message)
            return 1
        if self.program.requests[request].purpose == "finish":
            del self.held[thread]
        if answer:
            ctypes.memmove(slots, answer, len(answer))
        return 0
