"""One call's use of the device: it answers what the host's code asks for, and owns the memory that this takes."""

from __future__ import annotations

import bisect
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from enzpy.compiler.job import kernel_abi as abi
from enzpy.compiler.job.description import Interface
from enzpy.runtime.gpu.arrays import outline
from enzpy.runtime.gpu.device import Loaded, cupy
from enzpy.runtime.requests import Made, Request, serve

_DTYPES = {"bool": "?", "f32": "f4", "f64": "f8", **{f"{k}{8 * n}": f"{k}{n}" for k in "iu" for n in (1, 2, 4, 8)}}
_SCALARS = {"q": np.int64, "d": np.float64, "f": np.float32, "?": np.bool_}
_RESIDENT_THREADS = 2**18  # about as many as the largest device runs at once
_WORKSPACE_BUDGET = 2**30  # bytes; fewer blocks are launched in place of taking more
_FIRST_ARENA = 2**20
_LARGEST_ALLOCATION = 2**48


class _Block(NamedTuple):
    serial: int
    memory: Any
    size: int

    def holds(self, address: int) -> bool:
        return bool(self.memory.ptr <= address <= self.memory.ptr + self.size)


class DeviceRequest(Request):
    """`Session` answers these purposes."""

    _arrays = _allocate = _mark = _release = _fetch = _matmul = _launch = None


class Launchable(Protocol):
    """What a session needs of a compiled program."""

    interface: Interface
    kernels: list[abi.Kernel]
    arena_sizes: dict[int, int]

    @property
    def requests(self) -> list[Request]: ...

    @property
    def failures(self) -> list[Request]: ...

    def loaded_for(self, arrays: dict[int, Any]) -> Loaded: ...


class Session:
    def __init__(self, program: Launchable, found: Sequence[Any], arrays: dict[int, Any]) -> None:
        self.program, self.loaded, self.found, self.arrays = program, program.loaded_for(arrays), found, arrays
        self.made: Made = {}
        self._plain: list[_Block] = []
        self._pointed_to: list[_Block] = []  # those whose addresses other memory may hold
        self._serials, self._unsettled = itertools.count(1), False
        self._status: Any = None

    def __call__(self, number: int, data: bytes) -> Any:
        request = self.program.requests[number]
        answer = getattr(self, f"_{request.purpose}", None)
        if answer is None:
            self.settle()
            served = serve(self.program.requests, self.found, self.made, number, data)
            return self._uploaded(request, served) if request.purpose == "external" else served
        return request.results.pack(*answer(*request.details, *request.args.unpack_from(data)) or ())

    @property
    def blocks(self) -> list[_Block]:
        return self._plain + self._pointed_to

    def settle(self) -> None:
        """Wait for the launches that may have failed, and raise what the first failure stands for."""
        if self._unsettled:
            self._raise_any(self._read_status())

    def _read_status(self) -> bytes:
        self._unsettled = False
        return bytes(self._status.get().tobytes())

    def _raise_any(self, status: bytes) -> None:
        failed, number = (struct.unpack_from("=i", status, at)[0] for at in (abi.FAILED_LAUNCH, abi.FAILURE))
        if failed:
            serve(self.program.failures, self.found, self.made, number, status[abi.DETAILS :])

    # Memory.

    def _arrays(self) -> list[int]:
        numbers = []
        for k, array in self.arrays.items():
            parameter = self.program.interface.parameters[k]
            numbers.append((array if array.size else self.loaded.idle_status).data.ptr)
            if parameter.shadow_of is None:
                numbers += array.shape
                numbers += () if parameter.contiguous else (stride // array.itemsize for stride in array.strides)
        return numbers

    def _array(self, index: int, dtype: str, zeroed: bool, *shape: int) -> list[int]:
        self.made[index] = array = (cupy().zeros if zeroed else cupy().empty)(shape, dtype)
        return [array.data.ptr]

    def _uploaded(self, request: Request, answer: bytes) -> bytes:
        """An external's answer, with its arrays moved to the device. Each is given as its address and its shape."""
        numbers, position, moved = list(request.results.unpack(answer)), 0, []
        for array in self.made[request]:
            if type(numbers[position]) is int and numbers[position] == array.ctypes.data:
                moved.append(cupy().asarray(array))
                numbers[position] = moved[-1].data.ptr
            position += 1 + array.ndim
        self.made[request] = moved
        return request.results.pack(*numbers)

    def _new(self, size: int) -> Any:
        if size > _LARGEST_ALLOCATION:
            raise MemoryError(
                f"{size} bytes do not fit on the GPU; if a long loop's tape is the cause, use `checkpointed`"
            )
        return cupy().cuda.alloc(max(size, 1))

    def _keep(self, memory: Any, size: int, pointed_to: bool) -> None:
        (self._pointed_to if pointed_to else self._plain).append(_Block(next(self._serials), memory, size))

    def _allocate(self, unit: int, zeroed: bool, pointed_to: bool, elements: int) -> list[int]:
        memory = self._new(size := unit * max(elements, 0))
        if zeroed and size:
            memory.memset_async(0, size, cupy().cuda.get_current_stream())
        self._keep(memory, size, pointed_to)
        return [memory.ptr]

    def _mark(self) -> list[int]:
        return [next(self._serials)]

    def _release(self, everything: bool, mark: int, *kept: int) -> None:
        """Memory that others may point to is given back only with `everything`."""
        for blocks in (self._plain, self._pointed_to)[: 1 + everything]:
            start = bisect.bisect(blocks, mark, key=lambda block: block.serial)
            blocks[start:] = [block for block in blocks[start:] if any(map(block.holds, kept))]

    def _at(self, address: int, dtype: Any, shape: tuple[int, ...], strides: Sequence[int] | None = None) -> Any:
        cuda, size = cupy().cuda, np.dtype(dtype).itemsize
        strides = strides and tuple(stride * size for stride in strides)
        reach = (
            sum(abs(s) * (n - 1) for s, n in zip(strides, shape, strict=True)) if strides else size * math.prod(shape)
        )
        memory = cuda.UnownedMemory(address, reach + size, self, cuda.get_device_id())
        return cupy().ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)

    def _fetch(self, type_: str, address: int) -> list[Any]:
        self.settle()
        return [self._at(address, _DTYPES[type_], ()).item()]

    def _matmul(self, type_: str, negated: bool, *numbers: int) -> None:
        parts = [numbers[start : start + 5] for start in range(0, len(numbers), 5)]
        if all(rows > 0 and columns > 0 for _, rows, columns, _, _ in parts):
            c, x, y = (self._at(part[0], _DTYPES[type_], part[1:3], part[3:]) for part in parts)
            (cupy().subtract if negated else cupy().add)(c, cupy().matmul(x, y), out=c)

    # Launches.

    def _launch(self, number: int, *operands: Any) -> None:
        kernel, variant, blocks = self.program.kernels[number], self.loaded.variants[number], operands[0]
        if blocks <= 0:
            return
        sizes = [w.unit * math.prod(max(operands[k], 0) for k in w.factors) for w in variant.workspaces]
        if variant.strides_over_blocks:
            each = sum(size for size, w in zip(sizes, variant.workspaces, strict=True) if not w.lasting)
            blocks = max(min(blocks, _RESIDENT_THREADS // kernel.threads, _WORKSPACE_BUDGET // max(each, 1)), 1)
        args = [_SCALARS[letter](operand) for letter, operand in zip(kernel.types, operands, strict=True)]
        for size, workspace in zip(sizes, variant.workspaces, strict=True):
            args.append(self._new(size if workspace.lasting else size * blocks))
            if workspace.lasting:
                self._keep(args[-1], size, pointed_to=True)
        if variant.uses_arena:
            self._run_until_it_fits(number, blocks, args)
            return
        may_fail = variant.may_fail and (kernel.doubt is None or operands[kernel.doubt])
        if may_fail and self._status is None:
            self._status = cupy().zeros(abi.STATUS_BYTES, "u1")
        self._run(number, blocks, args, None, 0)
        self._unsettled |= may_fail

    def _run(self, number: int, blocks: int, args: Sequence[Any], arena: Any, capacity: int) -> None:
        variant, threads = self.loaded.variants[number], self.program.kernels[number].threads
        status = self.loaded.idle_status if self._status is None else self._status
        more = (
            status,
            np.int32(next(self._serials) % (2**31 - 1) + 1 if self._unsettled else -1),
            arena,
            np.int64(capacity),
        )
        self.loaded.functions[number]((blocks,), (threads,), (*args, *more), shared_mem=variant.shared_bytes)

    def _run_until_it_fits(self, number: int, blocks: int, args: Sequence[Any]) -> None:
        """Nobody knows how much of an arena the kernel will claim. If it runs out, what it changed is put back."""
        self.settle()
        saved = [(array, array.copy()) for array in self._updated(self.program.kernels[number], args)]
        while True:
            capacity = self.program.arena_sizes.get(number, _FIRST_ARENA)
            self._status = cupy().zeros(abi.STATUS_BYTES, "u1")
            self._run(number, blocks, args, arena := self._new(capacity), capacity)
            status = self._read_status()
            (claimed,) = struct.unpack_from("=Q", status, abi.CLAIMED)
            if claimed <= capacity:
                break
            self.program.arena_sizes[number], arena = 2 * claimed, None
            for array, contents in saved:
                array[...] = contents
        self.program.arena_sizes[number] = min(capacity, max(2 * claimed, _FIRST_ARENA))
        if self.loaded.variants[number].arena_lasts and claimed:
            self._keep(arena, capacity, pointed_to=True)
        self._raise_any(status)

    def _updated(self, kernel: abi.Kernel, args: Sequence[Any]) -> list[Any]:
        parameters = self.program.interface.parameters
        arrays = [array for k, array in self.arrays.items() if parameters[k].written]
        arrays += (array for array in self.made.values() if isinstance(array, cupy().ndarray))
        arrays += (self._at(block.memory.ptr, "u1", (block.size,)) for block in self.blocks if block.size)
        if kernel.updated is None:
            return arrays
        bounds = [np.lib.array_utils.byte_bounds(outline(array, array)) for array in arrays]
        addresses = [int(args[k]) for k in kernel.updated]
        return [x for x, (low, high) in zip(arrays, bounds, strict=True) if any(low <= a <= high for a in addresses)]
