"""A compiled program whose arrays are on the GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from enzpy.compiler.job.description import Interface, Job
from enzpy.compiler.job.kernel_abi import ARRAY_ALIGNMENT, Kernel
from enzpy.runtime.arrays import Fitted
from enzpy.runtime.gpu.arrays import DeviceFitted, device_shadow, outline
from enzpy.runtime.gpu.device import Loaded, cupy, hand_back, using
from enzpy.runtime.gpu.session import DeviceRequest, Session
from enzpy.runtime.packing import shares_memory
from enzpy.runtime.program import Program
from enzpy.runtime.requests import Request
from enzpy.runtime.tapes import Tape


class DeviceProgram(Program):
    def __init__(self, job: Job, interface: Interface, binary: bytes, source: str | None = None) -> None:
        """`source` names the file that the PTX came from, if the user has edited it."""
        super().__init__(job, interface, binary)
        assert interface.device is not None
        self.binary, self.source, self.device = binary, source, interface.device
        self.kernels = [Kernel.from_json(kernel) for kernel in self.device.kernels]
        self.arena_sizes: dict[int, int] = {}  # what each launch has needed
        self._loaded: dict[tuple[int, bool], Loaded] = {}

    @cached_property
    def requests(self) -> list[Request]:
        return [DeviceRequest(self.interface, **request) for request in self.interface.requests]

    @cached_property
    def failures(self) -> list[Request]:
        return [Request(self.interface, **request) for request in self.device.failures]

    def loaded(self, aligned: bool = True) -> Loaded:
        key = cupy().cuda.get_device_id(), aligned
        if key not in self._loaded:
            ptx = self.device.ptx if aligned else self._misaligned_ptx
            self._loaded[key] = Loaded(ptx, self.kernels, self.source)
        return self._loaded[key]

    def loaded_for(self, arrays: dict[int, Any]) -> Loaded:
        """The kernels whose promises hold of these arrays, which are given by position."""
        parameters = self.interface.parameters
        odd = [k for k, x in arrays.items() if x.data.ptr % ARRAY_ALIGNMENT and x.size and parameters[k].contiguous]
        if odd and self.source is not None:
            label = self.interface.labels[parameters[odd[0]].step]
            raise ValueError(f"{self.source} needs `{label}` to be aligned to {ARRAY_ALIGNMENT} bytes; pass a copy")
        return self.loaded(aligned=not odd)

    @cached_property
    def _misaligned_ptx(self) -> str:
        from enzpy.compiler.backend.ptx import nvptx

        return nvptx.emit_ptx(nvptx.optimise(self.device.misaligned))

    def with_ptx(self, ptx: str, source: str) -> DeviceProgram:
        interface = dataclasses.replace(self.interface, device=self.device._replace(ptx=ptx))
        return DeviceProgram(self.job, interface, self.binary, source)

    def fit(self, found: Sequence[Any]) -> Fitted:
        with using(_stream(found)):
            return DeviceFitted(self.interface, found, self.job.overlap == "any", self.loaded())

    def run(self, fitted: Fitted) -> Any:
        assert isinstance(fitted, DeviceFitted)
        found, session = fitted.found, Session(self, fitted.found, fitted.arrays)
        scalars = [x for x, p in zip(fitted.values, self.interface.parameters, strict=True) if p.ndim is None]
        with using(_stream(found), tuple(found)):
            try:
                numbers = self.entries[0](session, *scalars)
            finally:
                fitted.write_back()
        tape = self._tape(numbers, fitted, session) if self.pauses else None  # first, so that it frees the host's part
        with using(_stream(found)):
            session.settle()
        result = self.finishers[0](numbers, found, fitted.by_step(), session.made)
        return result if tape is None else (tape, *result)

    def _tape(self, numbers: tuple[Any, ...], fitted: DeviceFitted, session: Session) -> Tape:
        record, handle = numbers[-2:]
        with using(_stream(fitted.found)):
            first_stream = cupy().cuda.get_current_stream()

        def resume(found: Sequence[Any], seeds: Sequence[float]) -> Any:
            session.found = found
            with using(_stream(found), (*found, fitted)):
                # The tape was written on the first pass's stream, and goes back to that stream's pool.
                switched = (stream := cupy().cuda.get_current_stream()).ptr != first_stream.ptr
                if switched:
                    first_stream.synchronize()
                # The code works in the memory that the first pass saw, so other shadows take that over for the while.
                moved = [(buffer, buffer.copy(), given, given.copy()) for buffer, given in self._moved(fitted, found)]
                for buffer, _, _, incoming in moved:
                    buffer[...] = incoming
                try:
                    results = self.entries[1](session, record, *seeds)
                    session.settle()
                finally:
                    for buffer, saved, _, outgoing in moved:
                        outgoing[...], buffer[...] = buffer, saved
                    for _, _, given, outgoing in moved:
                        given[...] = outgoing
                    hand_back(found[p.step] for p in self.interface.parameters if p.ndim is not None)
                    if switched:
                        stream.synchronize()
            return self.finishers[1](results, found, found, session.made)

        without_arrays = dataclasses.replace(self.interface, parameters=[])  # the tape would take them for NumPy's
        return Tape(without_arrays, handle, fitted.found, (), resume, sum(block.size for block in session.blocks))

    def _moved(self, fitted: DeviceFitted, found: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Each array that the second pass will write, with the shadow that has been given in its place."""
        moved, seen = [], {k: outline(array, array) for k, array in fitted.arrays.items()}
        for k, parameter in enumerate(self.interface.parameters):
            given, label = found[parameter.step], self.interface.labels[parameter.step]
            if parameter.shadow_of is not None and parameter.written and given is not fitted.arrays[k]:
                array, first = device_shadow(given, seen[k], label, written=True), seen[k]
                seen[k] = outline(given, array)
                if seen[k].__array_interface__ != first.__array_interface__:
                    moved.append((k, array))
        for k, _ in moved:
            if any(j != k and shares_memory(seen[k], other) for j, other in seen.items()):
                label = self.interface.labels[self.interface.parameters[k].step]
                raise ValueError(f"{label} shares memory with another array; a shadow needs memory of its own")
        return [(fitted.arrays[k], array) for k, array in moved]


def _stream(found: Sequence[Any]) -> Any:
    """The stream of a launch that is called or differentiated from Python."""
    return found[0].stream if getattr(found[0], "_transform", None) == "launch" else None
