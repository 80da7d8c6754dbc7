"""CuPy, and the kernels of one program on one device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from enzpy.compiler.job.kernel_abi import STATUS_BYTES, Kernel, Variant
from enzpy.compiler.job.launch_shape import OLDEST_GPU, too_much_shared_memory
from enzpy.errors import CompileError

_LEGACY_STREAM = 1  # as the CUDA Array Interface names it
_FREE_SHARED_BYTES = 48 << 10  # a kernel must ask for any more
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # the driver's number for that attribute


@cache
def cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise ImportError("arrays on the GPU need CuPy: install `enzpy[cuda12]` or `enzpy[cuda13]`") from error
    return cupy


def using(stream: Any, arrays: object = None) -> AbstractContextManager[Any]:
    """`arrays` is kept alive until the stream has done the work."""
    return nullcontext() if stream is None else _made_current(stream, arrays)


@contextmanager
def _made_current(stream: Any, arrays: object) -> Iterator[None]:
    """`with stream:` would afterwards forget a stream that the user had chosen by its `use`.

    CuPy's arrays are made on the current stream and go back to its pool, so each stream waits for the other.
    """
    before = cupy().cuda.get_current_stream()
    own = stream if hasattr(stream, "ptr") else cupy().cuda.Stream.from_external(stream)
    _order(before, own)
    own.use()
    try:
        yield
    finally:
        before.use()
        _order(own, before)
        if arrays is not None and own.ptr != before.ptr and not own.done:
            done = own.record(cupy().cuda.Event(block=True, disable_timing=True))
            _keeper().submit(_hold, arrays, done, cupy().cuda.get_device_id())


@cache
def _keeper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "enzpy-streams")


def _hold(arrays: object, done: Any, device: int) -> None:
    """An array that was made on a third stream would go back to the pool of that one, which waits for nothing."""
    with cupy().cuda.Device(device):
        done.synchronize()


def _order(first: Any, then: Any) -> None:
    """The device waits, not the host."""
    if first.ptr != then.ptr:
        then.wait_event(first.record())


def hand_back(arrays: Iterable[Any]) -> None:
    """Make the stream that each foreign array names wait for the current one. With none named, it is the default."""
    cuda, own = cupy().cuda, cupy().ndarray
    interfaces = (getattr(x, "__cuda_array_interface__", None) for x in arrays if not isinstance(x, own))
    for named in {interface.get("stream") for interface in interfaces if interface}:
        stream = cuda.Stream.null if named in (None, _LEGACY_STREAM) else cuda.Stream.from_external(_Named(named))
        _order(cuda.get_current_stream(), stream)


class _Named(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


def as_array(x: Any) -> Any:
    """Any array on the GPU as one of CuPy's. Only one on another device than the current is copied."""
    return x if isinstance(x, cupy().ndarray) else cupy().asarray(x)


def view_of(array: Any, offset: int, layout: Sequence[int]) -> Any:
    """`layout` is a shape and then strides. Those and the offset are in elements."""
    array, ndim = as_array(array), len(layout) // 2
    strides = tuple(stride * array.itemsize for stride in layout[ndim:])
    return cupy().ndarray(tuple(layout[:ndim]), array.dtype, array.data + offset * array.itemsize, strides)


class Loaded:
    """For each launch of a program, the variant that suits the current device and its function."""

    def __init__(self, ptx: str, kernels: Sequence[Kernel], source: str | None) -> None:
        cuda = cupy().cuda
        if int(capability := cuda.Device().compute_capability) < OLDEST_GPU:
            raise RuntimeError(f"enzpy needs a GPU of sm_{OLDEST_GPU} or later, but this one is sm_{capability}")
        limit = cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        for kernel in kernels:
            if kernel.declared_shared_bytes > limit:
                raise too_much_shared_memory(kernel.name, kernel.declared_shared_bytes, limit)
        self.variants: list[Variant] = [next(v for v in k.variants if v.shared_bytes <= limit) for k in kernels]
        self.idle_status = cupy().zeros(STATUS_BYTES, "u1")  # for launches that cannot fail
        cuda.get_current_stream().synchronize()  # since other streams will read that
        self.constants: dict[int, tuple[tuple[Any, ...], Any]] = {}  # captured tables, and what each was made from
        try:
            module = cuda.function.Module()
            module.load(ptx.encode())
            self.functions = [module.get_function(variant.symbol) for variant in self.variants]
        except cuda.driver.CUDADriverError as error:
            if source is None:
                raise
            raise CompileError(f"{source} cannot be loaded: {error}") from None
        for variant, function in zip(self.variants, self.functions, strict=True):
            if variant.shared_bytes > _FREE_SHARED_BYTES:
                cuda.driver.funcSetAttribute(function.ptr, _MAX_DYNAMIC_SHARED_SIZE_BYTES, variant.shared_bytes)
