"""Finds the program for a job: in memory, on disk, or by compiling it."""

from __future__ import annotations

import dataclasses
import json
import sys
import time
from collections.abc import Callable, Set
from typing import Any, NamedTuple

from enzpy.compiler.garbage import collecting_seldom
from enzpy.compiler.job import manifest
from enzpy.compiler.job.description import Arguments, Interface, Job
from enzpy.compiler.locks import compiler_lock
from enzpy.runtime import linker, store
from enzpy.runtime.big_stack import with_a_large_stack
from enzpy.runtime.program import Program
from enzpy.runtime.reasons import reason

_PROGRAMS: dict[Job, list[Program]] = {}  # each job's newest first, and the oldest job first
_MOST_BYTES = 64 * 2**20  # of programs that are kept in case they are wanted again; the disk has them too
_OVERHEAD = 32 * 2**10  # about what a program takes besides its machine code
_COUNTS = {"compiles": 0, "disk_hits": 0}
_RECOMPILES_WITH_FIXED_GLOBALS = 2  # after these, a global integer is taken to be one that keeps changing
on_clear: list[Callable[[], None]] = []
on_eviction: list[Callable[[Set[Program]], None]] = []


class CacheInfo(NamedTuple):
    """What this process has done."""

    compiles: int
    disk_hits: int


def cache_info() -> CacheInfo:
    """How many programs this process has compiled, and how many it has loaded from disk."""
    return CacheInfo(**_COUNTS)


def clear_cache() -> None:
    """Forget all compiled code, in memory and on disk."""
    with compiler_lock:
        _clear_memory()
        store.clear()


def _clear_memory() -> None:
    for forget in on_clear:
        forget()
    _PROGRAMS.clear()


linker.on_shortage.append(_clear_memory)


def _evict() -> None:
    """Forget the oldest programs. Their code is freed once no function, derivative, tape or running call has it."""
    excess = sum(map(_bytes, _PROGRAMS.values())) - _MOST_BYTES
    if excess > 0:
        evicted: set[Program] = set()
        excess += _MOST_BYTES // 16  # many at once, since each time every site is searched
        while excess > 0 and _PROGRAMS:
            programs = _PROGRAMS.pop(next(iter(_PROGRAMS)))
            evicted.update(programs)
            excess -= _bytes(programs)
        for forget in on_eviction:
            forget(evicted)


def _bytes(programs: list[Program]) -> int:
    return sum(_OVERHEAD + program.nbytes for program in programs)


def obtain(job: Job, arguments: Arguments) -> tuple[Program, list[Any]]:
    """A program that is right for the arguments, and the object at each step of its manifest."""
    return _in_memory(job, arguments) or with_a_large_stack(lambda: _bring_in(job, arguments))


def _bring_in(job: Job, arguments: Arguments) -> tuple[Program, list[Any]]:
    with compiler_lock, collecting_seldom():
        if hit := _in_memory(job, arguments):
            return hit
        program, found = _from_disk(job, arguments) or _compile(job, arguments)
        _evict()
        _PROGRAMS[job] = [program, *_PROGRAMS.pop(job, ())][: 8 * store.MAX_VARIANTS]
        return program, found


def _in_memory(job: Job, arguments: Arguments) -> tuple[Program, list[Any]] | None:
    for program in _PROGRAMS.get(job, ()):
        if (found := manifest.replay(program.interface.steps, *arguments)) is not None:
            return program, found
    return None


def _from_disk(job: Job, arguments: Arguments) -> tuple[Program, list[Any]] | None:
    for meta, binary in store.read(job.key):
        interface = Interface.from_json(meta)
        if (found := manifest.replay(interface.steps, *arguments)) is not None:
            _COUNTS["disk_hits"] += 1
            _log("debug", "loaded %s from the disk cache", _title(job, interface.name))
            return _load(job, interface, binary), found
    return None


def _load(job: Job, interface: Interface, binary: bytes) -> Program:
    if not interface.device:
        return Program(job, interface, binary)
    from enzpy.runtime.gpu.program import DeviceProgram

    return DeviceProgram(job, interface, binary)


def fixes_globals(job: Job) -> bool:
    return len(_PROGRAMS.get(job, ())) < _RECOMPILES_WITH_FIXED_GLOBALS


def _compile(job: Job, arguments: Arguments) -> tuple[Program, list[Any]]:
    from enzpy.compiler.driver import Compilation  # not needed while the cache is hit, and slow to import

    start = time.perf_counter()
    compilation = Compilation(job, arguments, fixes_globals(job))
    binary = compilation.binary()
    # Through JSON, so that a new program is just what one from the disk would be.
    meta = json.loads(json.dumps(dataclasses.asdict(compilation.interface)))
    program = _load(job, Interface.from_json(meta), binary)
    store.write(job.key, meta, binary)
    _COUNTS["compiles"] += 1
    name, seconds = program.interface.name, time.perf_counter() - start
    why = reason(job, arguments, name, _PROGRAMS)
    _log("info", "compiled %s in %.2f s: %s", _title(job, name), seconds, why)
    return program, compilation.objects


def _title(job: Job, name: str) -> str:
    transform = job.types[0][1] if job.types[0][0] == "transformed" else None
    return (f"{transform}({name})" if transform else name) + (f" for {job.mode}" if job.mode else "")


def _log(level: str, message: str, *args: object) -> None:
    # A program that has not imported logging has no handler, and need not wait for the import.
    if logging := sys.modules.get("logging"):
        getattr(logging.getLogger("enzpy"), level)(message, *args)
