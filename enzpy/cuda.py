"""Kernels, as Numba-CUDA writes them. They run on the GPU or on the CPU, as their arrays choose."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn

from enzpy.compiler.job.launch_shape import LaunchShape, extents, grid_problem, launch_shape
from enzpy.pickling import Deferred, as_call, as_item
from enzpy.transforms import Compiled
from enzpy.wrappers import Transformed

__all__ = [
    "atomic",
    "blockDim",
    "blockIdx",
    "const",
    "grid",
    "gridDim",
    "gridsize",
    "jit",
    "laneid",
    "local",
    "shared",
    "shfl_down_sync",
    "shfl_sync",
    "shfl_up_sync",
    "shfl_xor_sync",
    "synchronize",
    "syncthreads",
    "syncwarp",
    "threadIdx",
    "warpsize",
]

_USUAL_THREADS = 128
# Numba's options that allow or ask for something which enzpy decides by itself, and that change no meaning.
_HINTS = frozenset(("cache", "debug", "fastmath", "inline", "lineinfo", "opt"))
_IN_CUPY = {
    "to_device": "cupy.asarray",
    "as_cuda_array": "cupy.asarray",
    "device_array": "cupy.empty",
    "device_array_like": "cupy.empty_like",
    "stream": "cupy.cuda.Stream",
    "is_available": "cupy.cuda.is_available",
}


class Kernel(Transformed):
    """What `cuda.jit` returns. `kernel[blocks, threads(, stream, shared_bytes)]` is a callable like any other."""

    def __init__(self, function: types.FunctionType, boundscheck: bool) -> None:
        super().__init__(function, "kernel", int(boundscheck))
        functools.update_wrapper(self, function)

    @property
    def py_func(self) -> types.FunctionType:
        return self._function  # type: ignore[no-any-return]

    def __getitem__(self, configuration: Any) -> Launch:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise TypeError(
                f"write `{self.py_func.__name__}[blocks, threads]`, and then perhaps `stream, shared_bytes`"
            )
        return configure(self._function, *configuration, checked=bool(self._options))

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Launch:
        """A launch with at least `ntasks` threads, `tpb` to a block."""
        threads = tpb or _USUAL_THREADS
        return self[-(-ntasks // threads), threads, stream, sharedmem]

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.py_func.__name__
        raise TypeError(f"`{name}` is a kernel; launch it as `{name}[blocks, threads](...)`")

    def __reduce__(self) -> str:
        return self.py_func.__qualname__

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__name__}>"


class Launch(Compiled):
    """A kernel with its launch configuration. The grid is an argument of the compiled code; the rest is compiled in."""

    __slots__ = ("_grid", "_shape", "stream")

    def __init__(self, function: Any, shape: LaunchShape, grid: tuple[int, ...], stream: Any) -> None:
        super().__init__(function, "launch", tuple(shape))
        self._grid, self._shape, self.stream = grid, shape, stream

    @property
    def __name__(self) -> str:
        return str(self._function.__name__)

    def __reduce__(self) -> tuple[Any, ...]:
        *threads, shared_bytes, checked = self._shape
        if self.stream is not None:
            raise TypeError("a launch on a stream of its own cannot be pickled")
        named = self._function.__globals__.get(self._function.__name__)
        is_named = getattr(named, "py_func", None) is self._function
        kernel = named if is_named else Deferred(as_call(jit, self._function, boundscheck=bool(checked)))
        return as_item(kernel, (self._grid, tuple(threads), 0, shared_bytes))

    def __repr__(self) -> str:
        return f"{self.__name__}[{self._grid}, {self._shape[:3]}, {self.stream or 0}, {self._shape.shared_bytes}]"


def configure(
    function: Any, blocks: Any, threads: Any, stream: Any = None, shared_bytes: Any = 0, *, checked: bool
) -> Launch:
    grid = extents(blocks, "blocks", operator.index)
    if problem := grid_problem(grid):
        raise ValueError(problem)
    shape = launch_shape(extents(threads, "threads", operator.index), operator.index(shared_bytes), checked)
    if stream is None or (isinstance(stream, int) and stream == 0):
        return Launch(function, shape, grid, None)
    if not (hasattr(stream, "ptr") or hasattr(stream, "__cuda_stream__")):
        raise TypeError(f"the stream must be 0, a CuPy stream or an object with `__cuda_stream__`, not {stream!r}")
    return Launch(function, shape, grid, stream)


def _unpickled(kernel: Any, grid: Any, threads: Any, shared_bytes: int, checked: int) -> Launch:
    return configure(getattr(kernel, "py_func", kernel), grid, threads, None, shared_bytes, checked=bool(checked))


def jit(function: Any = None, /, *, device: bool = False, boundscheck: bool = True, **hints: Any) -> Any:
    """Make a kernel of a function, or with `device=True` a helper for kernels, which any plain function is too.

    `boundscheck=False` drops the checks of indices, so that a launch need not wait for the device.
    Numba's `cache`, `debug`, `fastmath`, `inline`, `lineinfo` and `opt` are hints, which change nothing.
    """
    if unknown := hints.keys() - _HINTS:
        raise TypeError(f"`cuda.jit` has no option `{min(unknown)}`")
    if function is None:
        return functools.partial(jit, device=device, boundscheck=boundscheck)
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"`cuda.jit` takes a function and no signature, not {function!r}: types come from each launch")
    return function if device else Kernel(function, boundscheck)


def synchronize() -> None:
    """Wait for all the work on the current GPU, if one has been used."""
    if (cupy := sys.modules.get("cupy")) and cupy.cuda.is_available():
        cupy.cuda.Device().synchronize()


def __getattr__(name: str) -> NoReturn:
    advice = f"; enzpy leaves that to `{_IN_CUPY[name]}`" if name in _IN_CUPY else ""
    raise AttributeError(f"module 'enzpy.cuda' has no attribute {name!r}{advice}")


def _only_in_kernels(name: str, meaning: str) -> Callable[..., Any]:
    def stub(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"`cuda.{name}` can be called only inside a kernel")

    stub.__name__ = stub.__qualname__ = name
    stub.__doc__ = meaning
    return stub


grid = _only_in_kernels("grid", "`grid(ndim)`: the thread's position in the whole grid.")
gridsize = _only_in_kernels("gridsize", "`gridsize(ndim)`: how many threads the grid has along each axis.")
syncthreads = _only_in_kernels("syncthreads", "Wait for all the threads of the block.")
syncwarp = _only_in_kernels("syncwarp", "`syncwarp(mask)`: wait for the threads of the warp.")
shfl_sync = _only_in_kernels("shfl_sync", "`shfl_sync(mask, value, lane)`: that lane's value.")
shfl_down_sync = _only_in_kernels("shfl_down_sync", "`shfl_down_sync(mask, value, delta)`: a higher lane's value.")
shfl_up_sync = _only_in_kernels("shfl_up_sync", "`shfl_up_sync(mask, value, delta)`: a lower lane's value.")
shfl_xor_sync = _only_in_kernels(
    "shfl_xor_sync", "`shfl_xor_sync(mask, value, bits)`: the value of lane `laneid ^ bits`."
)
warpsize = 32


class _Axes:
    x: int
    y: int
    z: int


class threadIdx(_Axes):
    """The thread's position in its block."""


class blockIdx(_Axes):
    """The block's position in the grid."""


class blockDim(_Axes):
    """The shape of a block, in threads."""


class gridDim(_Axes):
    """The shape of the grid, in blocks."""


class laneid:
    """The thread's position in its warp. It is a number inside a kernel, where it is written `cuda.laneid`."""


class shared:
    """Memory that the threads of a block share."""

    array = staticmethod(_only_in_kernels("shared.array", "`array(shape, dtype)`. A shape of 0 takes `shared_bytes`."))


class local:
    """Memory of one thread's own."""

    array = staticmethod(_only_in_kernels("local.array", "`array(shape, dtype)`."))


class const:
    """Constants."""

    array_like = staticmethod(_only_in_kernels("const.array_like", "`array_like(ary)`: that array, read-only."))


class atomic:
    """Each takes `(array, index, value)`, updates that element in one step, and returns what it held before."""

    add = staticmethod(_only_in_kernels("atomic.add", "Add the value."))
    sub = staticmethod(_only_in_kernels("atomic.sub", "Subtract the value."))
    min = staticmethod(_only_in_kernels("atomic.min", "Keep the lesser."))
    max = staticmethod(_only_in_kernels("atomic.max", "Keep the greater."))
    exch = staticmethod(_only_in_kernels("atomic.exch", "Store the value."))
