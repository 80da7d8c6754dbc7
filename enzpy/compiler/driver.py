"""The way through the compiler, stage by stage."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import enzpy.library  # noqa: F401 (it fills the registry)
from enzpy.compiler import llvm, pipeline
from enzpy.compiler.analysis.aliases import Aliases
from enzpy.compiler.analysis.carried_state import may_carry_state
from enzpy.compiler.analysis.flow import sizes_of_allocations
from enzpy.compiler.analysis.growth import refuse_large_derivatives
from enzpy.compiler.autodiff.expand import Observer, regions_of
from enzpy.compiler.backend.cpu.entry import lower_for_cpu
from enzpy.compiler.checks.compared_roots import refuse_compared_roots
from enzpy.compiler.frontend.trace import Traced, trace
from enzpy.compiler.garbage import collecting_seldom
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.calls import is_shared
from enzpy.compiler.ir.inlining import inline_shared
from enzpy.compiler.ir.nodes import Function
from enzpy.compiler.ir.size import TooLarge, refuse_too_large, refuse_too_long
from enzpy.compiler.job.description import Arguments, Job
from enzpy.compiler.locks import compiler_lock
from enzpy.errors import CompileError

if TYPE_CHECKING:  # a job for the CPU does not wait for the import
    from enzpy.compiler.backend.ptx.compilation import Lowered

_RECURSION_LIMIT = 12_000  # the compiler recurses once or more for each level of nesting in the user's code


@contextmanager
def _room_to_work() -> Iterator[None]:
    with compiler_lock, collecting_seldom():
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
        try:
            yield
        except RecursionError:
            raise CompileError(
                "the function is nested too deeply to compile", remedy="split it into flatter parts"
            ) from None
        except TooLarge as error:
            raise error.explained() from None
        finally:
            sys.setrecursionlimit(limit)


def trace_alone(job: Job, arguments: Arguments) -> Traced:
    """What the front end makes of a job, with no pass run on it."""
    with _room_to_work():
        return trace(job, arguments, fix_globals=False)


def _through_pipeline(function: Function, optimise: bool, observe: Observer | None) -> Function:
    """The analyses merge the calls of a shared function, so a refusal stands only once those have been inlined."""
    if optimise and any(map(is_shared, function.body.walk())):
        with suppress(CompileError):
            return pipeline.transform(refuse_compared_roots(function), optimise, observe)
    return pipeline.transform(refuse_compared_roots(inline_shared(function)), optimise, observe)


class Compilation:
    """One job. The later stages run when their results are asked for."""

    def __init__(
        self, job: Job, arguments: Arguments, fix_globals: bool = True, observe: Observer | None = None
    ) -> None:
        self.job = job
        with _room_to_work():
            traced = trace(job, arguments, fix_globals)
            try:
                self._transform(job, traced, observe)
            except CompileError:
                if not traced.is_rolled:
                    raise
                # The checks know more of each item of a list when its loop is unrolled.
                self._transform(job, trace(job, arguments, fix_globals, tables=False), observe)

    def _transform(self, job: Job, traced: Traced, observe: Observer | None) -> None:
        refuse_too_long(traced.function)
        refuse_large_derivatives(traced.function)
        traced.interface.differentiates = bool(regions_of(traced.function))
        target = job.target.with_gpu() if traced.interface.uses_device else job.target
        function = replace(traced.function, target=target)
        self.ir = _through_pipeline(function, job.optimise, observe)
        refuse_too_large(self.ir, final=True)
        self.interface, self.objects, self._signature = traced.interface, traced.objects, traced.signature
        self._note_writes()
        if job.mode and job.mode.split and job.mode.modified_between is not True:
            self._note_untaped(function)
        if function.on_device:
            from enzpy.compiler.backend.ptx.compilation import refuse_host_arrays

            refuse_host_arrays(self.interface)
            self.ir = pipeline.make_launches(self.ir)

    def _note_writes(self) -> None:
        aliases, parameters = Aliases(replace(self.ir, overlapping=False)), self.interface.parameters
        written = aliases.roots_of(
            pointer
            for stmt in self.ir.body.walk()
            if stmt.op is not ops.SUSPEND
            for pointer in ops.pointers_written(stmt)
        )
        sizing = set() if all(p.contiguous for p in parameters) else sizes_of_allocations(self.ir.body)
        used = {value for stmt in self.ir.body.stmts for value in stmt.free}.union(self.ir.body.results)
        for k, values in enumerate(self._signature):
            mirrored = not sizing.isdisjoint(values[1 + (parameters[k].ndim or 0) :])
            parameters[k] = parameters[k]._replace(
                written=values[0] in written, mirrored=mirrored, used=values[0] in used
            )
            if values[0] in written and self.job.types[0][:2] == ("transformed", "operation"):
                parameters[k] = parameters[k]._replace(carries_state=may_carry_state(self.ir.body, values[0], aliases))

    def _note_untaped(self, traced: Function) -> None:
        aliases, stmts = Aliases(self.ir), self.ir.body.stmts
        second = itertools.dropwhile(lambda stmt: stmt.op is not ops.SUSPEND, stmts)
        readers = (nested for stmt in itertools.islice(second, 1, None) for nested in stmt.walk())
        read = aliases.roots_of(pointer for stmt in readers for pointer in ops.pointers_read(stmt))
        clobbers = (stmt for stmt in traced.body.walk() if stmt.op is ops.CLOBBER)
        read -= Aliases(traced).roots_of(pointer for stmt in clobbers for pointer in stmt.args)
        for parameter, values in zip(self.interface.parameters, self._signature, strict=True):
            if parameter.shadow_of is None and values[0] in read:
                self.interface.untaped.append(parameter.step)

    @cached_property
    def llvm(self) -> str:
        """The module before LLVM has optimised it."""
        if self.ir.on_device:
            return self.for_gpu.host
        with _room_to_work():
            text, self.interface.requests = lower_for_cpu(
                self.ir, list(zip(self.interface.parameters, self._signature, strict=True)), self.job.native_entry
            )
        return text

    @cached_property
    def for_gpu(self) -> Lowered:
        from enzpy.compiler.backend.ptx.compilation import lower

        with _room_to_work():
            return lower(self.ir, list(zip(self.interface.parameters, self._signature, strict=True)), self.interface)

    def binary(self) -> bytes:
        return llvm.emit_object(self.llvm)
