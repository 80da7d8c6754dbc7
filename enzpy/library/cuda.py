"""Launches, and what `enzpy.cuda` and `numba.cuda` mean inside a kernel."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from enzpy.compiler.frontend.flow import loops
from enzpy.compiler.frontend.python.indexing import require_writable, subview
from enzpy.compiler.frontend.values.describe import describe
from enzpy.compiler.frontend.values.numbers import as_index, as_ir, integer, static_int, static_value, stored, type_of
from enzpy.compiler.frontend.values.objects import Known, Object, Partial, Scalar, is_list, is_number, storage
from enzpy.compiler.frontend.values.registry import F, attribute, intrinsic
from enzpy.compiler.frontend.values.tracer import Tracer
from enzpy.compiler.frontend.values.views import View
from enzpy.compiler.ir import ops
from enzpy.compiler.ir.attributes import Allocation, Atomic, Failure, Launch, Loop, Shuffle
from enzpy.compiler.ir.builder import Builder, Scope
from enzpy.compiler.ir.launches import BARRIER, MOST_BLOCKS, SHUFFLE, THREADS, WARP
from enzpy.compiler.ir.nodes import ONE, ZERO, Op, Value, const, literal
from enzpy.compiler.ir.types import INT, pointer
from enzpy.compiler.job.launch_shape import (
    GRID_RULE,
    LARGEST_GRID,
    SHARED_LIMITS,
    LaunchShape,
    extents,
    launch_shape,
    too_much_shared_memory,
)
from enzpy.errors import CompileError
from enzpy.library.numpy.conversion import as_array, as_dtype, as_shape

_AXES = "xyz"


@dataclass
class _Launch:
    """The launch that is being traced."""

    shape: LaunchShape
    grid: Sequence[Value]
    block: Value
    block_scope: Scope
    thread: Value
    workspaces: dict[object, View] = field(default_factory=dict)

    @property
    def block_shape(self) -> list[Value]:
        return [const(INT, size) for size in self.shape[:3]]

    @property
    def shared_bytes(self) -> int:
        static = (view for key, view in self.workspaces.items() if not isinstance(key, np.dtype))
        return self.shape.shared_bytes + sum(math.prod(map(literal, v.shape)) * v.dtype.itemsize for v in static)


def _names(name: str) -> list[str]:
    return [f"{package}.cuda.{name}" for package in ("enzpy", "numba")]


def _in_kernel(name: str, register: Callable[..., Any] = intrinsic) -> Callable[[F], F]:
    def decorate(handler: F) -> F:
        def guarded(t: Tracer, *args: Object, **kwargs: Object) -> Object:
            if t.launch is None:
                raise CompileError(
                    f"`cuda.{name}` can be used only inside a kernel",
                    remedy="launch it as `kernel[blocks, threads](...)`",
                )
            return handler(t, *args, **kwargs)

        guarded.__wrapped__ = handler  # type: ignore[attr-defined]
        register(*_names(name))(guarded)
        return handler

    return decorate


# Launches.


@intrinsic("enzpy.apply_kernel")
def call_kernel(t: Tracer, function: Object, checked: Object, /, *args: Object, **kwargs: Object) -> Object:
    """Numba marks kernels and their helpers alike, so one that is called as it stands is a helper."""
    return t.call(function, *args, **kwargs)


@intrinsic("enzpy.apply_kernel.getitem")
def configure(t: Tracer, kernel: Partial, configuration: Object, /) -> Object:
    if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
        raise CompileError("a launch is written `kernel[blocks, threads]`, and then perhaps `stream, shared_bytes`")
    blocks, threads, stream, shared_bytes = (*(x.cell.value if is_list(x) else x for x in configuration), 0, 0)[:4]
    sizes = extents(threads, "threads", lambda size: static_int(t, size, "the shape of a block"))
    shape = launch_shape(sizes, static_int(t, shared_bytes, "the size of dynamic shared memory"), kernel.args[1])
    return Partial(Known("enzpy.apply_launch"), (kernel.args[0], tuple(shape), blocks, stream))


@intrinsic("enzpy.apply_launch")
def launch(
    t: Tracer, function: Object, shape: Object, blocks: Object, stream: Object, /, *args: Object, **kwargs: Object
) -> None:
    if t.launch is not None:
        raise CompileError("a kernel cannot launch another", remedy="launch both from an ordinary function")
    if stream is not None and static_value(stream) != 0:
        raise CompileError(
            "a launch in a compiled function cannot have a stream of its own",
            remedy="pass 0, and call the function inside `with stream:`",
        )
    b, shape = t.b, launch_shape(shape[:3], *shape[3:])
    grid, count = _checked_grid(b, (*extents(blocks, "blocks", partial(as_index, t)), ONE, ONE)[:3])
    name = getattr(function.args[0] if isinstance(function, Partial) and function.args else function, "name", "kernel")
    kernel = Launch(name, math.prod(shape[:3]), bool(shape.checked))

    def thread(state: _Launch) -> None:
        nonlocal kernel
        with t.setting(launch=state, in_kernel=True), b.contracting():  # CUDA contracts too
            result = t.call(function, *args, **kwargs)
        if result is not None:
            raise CompileError(f"a kernel must return None, but this one returns {describe(result)}")
        kernel = kernel._replace(shared_bytes=state.shared_bytes)
        if state.shared_bytes > max(SHARED_LIMITS):
            raise too_much_shared_memory(name, state.shared_bytes, max(SHARED_LIMITS))

    def block(index: Value) -> None:
        scope, threads = b.scope, const(INT, kernel.threads)
        loops.loop(t, threads, lambda own: thread(_Launch(shape, grid, index, scope, own)), attrs=THREADS)

    loops.loop(t, count, block, attrs=Loop(parallel=True, grid=kernel))
    if b.scope.stmts[-1].results:
        raise CompileError("a kernel cannot change a variable or an object from outside it", remedy="write to an array")
    b.scope.stmts[-1] = b.scope.stmts[-1].with_attrs(grid=kernel)  # now that its shared memory is known


@intrinsic(*_names("synchronize"))
def synchronize(t: Tracer) -> None:
    """Compiled code already waits for the device wherever it needs to."""


@intrinsic("cupy.get_array_module")
def array_module(t: Tracer, *args: Object) -> Known:
    name = "cupy" if any(isinstance(x, View) and t.inputs.is_on_device(x) for x in args) else "numpy"
    return Known(name, sys.modules[name])


def _checked_grid(b: Builder, given: Sequence[Value]) -> tuple[list[Value], Value]:
    """The extents and their product, each clamped to what the check allows so that its range is known."""
    grid = [b.min(b.max(size, 0), most) for size, most in zip(given, LARGEST_GRID, strict=True)]
    total = b.product(grid)
    count, fits = b.min(total, MOST_BLOCKS), b.le(total, MOST_BLOCKS)
    for size, clamped in zip(given, grid, strict=True):
        fits = b.and_(fits, b.eq(size, clamped))
    b.check(fits, Failure("ValueError", GRID_RULE), *given)
    return grid, count


# Where a thread is.


def _coordinate(b: Builder, index: Value, shape: Sequence[Value], axis: int) -> Value:
    if shape[axis] is ONE:
        return ZERO
    for extent in shape[:axis]:
        index = index if extent is ONE else b.emit(ops.UNSIGNED_DIV, index, extent)
    is_last = all(extent is ONE for extent in shape[axis + 1 :])
    return index if is_last else b.emit(ops.UNSIGNED_MOD, index, shape[axis])


_POSITIONS: dict[str, Callable[[Builder, _Launch, int], Value]] = {
    "threadIdx": lambda b, state, axis: _coordinate(b, state.thread, state.block_shape, axis),
    "blockIdx": lambda b, state, axis: _coordinate(b, state.block, state.grid, axis),
    "blockDim": lambda b, state, axis: state.block_shape[axis],
    "gridDim": lambda b, state, axis: state.grid[axis],
}


def _position(name: str, axis: int, t: Tracer, owner: Object) -> Object:
    return integer(_POSITIONS[name](t.b, t.launch, axis))


for _name in (*_POSITIONS, "shared", "local", "const", "atomic"):
    attribute(*_names(_name))(partial(lambda name, t, owner: Known(f"enzpy.cuda.{name}"), _name))
for _name in _POSITIONS:
    for _axis, _letter in enumerate(_AXES):
        _in_kernel(f"{_name}.{_letter}", attribute)(partial(_position, _name, _axis))
attribute(*_names("warpsize"))(lambda t, owner: WARP)


def _along_axes(t: Tracer, ndim: Object, value: Callable[..., Value]) -> Object:
    count = static_int(t, ndim, "the number of axes")
    if not 1 <= count <= len(_AXES):
        raise CompileError(f"a grid has 1, 2 or 3 axes, not {count}")
    parts = ([get(t.b, t.launch, axis) for get in _POSITIONS.values()] for axis in range(count))
    values = tuple(integer(value(*part)) for part in parts)
    return values if count > 1 else values[0]


@_in_kernel("grid")
def grid(t: Tracer, ndim: Object) -> Object:
    return _along_axes(t, ndim, lambda thread, block, threads, _: t.b.add(t.b.mul(block, threads), thread))


@_in_kernel("gridsize")
def gridsize(t: Tracer, ndim: Object) -> Object:
    return _along_axes(t, ndim, lambda _thread, _block, threads, blocks: t.b.mul(blocks, threads))


def _lane(t: Tracer) -> Value:
    return t.b.emit(ops.MOD, t.launch.thread, WARP)


_in_kernel("laneid", attribute)(lambda t, owner: integer(_lane(t)))


# Memory.


@_in_kernel("shared.array")
def shared_array(t: Tracer, shape: Object, dtype: Object) -> View:
    b, state, element = t.b, t.launch, as_dtype(t, dtype)
    sizes = [static_int(t, integer(size), "the shape of a shared array") for size in as_shape(t, shape)]
    if min(sizes, default=0) < 0:
        raise CompileError(f"a shared array cannot have the shape {tuple(sizes)}")
    # As in CUDA, a declaration names one array however often it is reached.
    key = element if sizes == [0] else (b.span and b.span[:3], element, *sizes)
    if key not in state.workspaces:
        sizes = [state.shape.shared_bytes // element.itemsize] if sizes == [0] else sizes
        memory = Value(pointer(storage(element)))
        with b.outside(state.block_scope):
            b.add_stmt(ops.ALLOC, [const(INT, math.prod(sizes))], [memory], attrs=Allocation(shared=True))
        state.workspaces[key] = View.dense(b, memory, element, [const(INT, size) for size in sizes])
    return state.workspaces[key]  # type: ignore[no-any-return]


@_in_kernel("local.array")
def local_array(t: Tracer, shape: Object, dtype: Object) -> View:
    return View.empty(t.b, as_dtype(t, dtype), as_shape(t, shape))


@_in_kernel("const.array_like")
def constant_array(t: Tracer, ary: Object) -> View:
    return replace(as_array(t, ary), readonly=True)


def _atomic(kind: str, t: Tracer, array: Object, index: Object, value: Object) -> Object:
    keys = index if isinstance(index, tuple) else (index,)
    if not isinstance(array, View) or array.dtype.itemsize < 4:
        raise CompileError(f"an atomic needs an array of 32-bit or 64-bit numbers, but this is {describe(array)}")
    if len(keys) != array.ndim or not all(map(is_number, keys)):
        raise CompileError(f"an atomic on {describe(array)} needs an integer index for each axis")
    require_writable(t, array)
    access, name = subview(t, array, keys).access(t.b, ()), f"cuda.atomic.{kind}"
    operand = stored(t, value, array.dtype)
    if kind == "sub":
        operand, kind = t.b.emit(ops.NEG, operand), "add"
    elif kind in ("min", "max") and array.dtype.kind == "u":
        kind = f"u{kind}"
    attrs = Atomic(kind, name)
    return Scalar(t.b.add_stmt(ops.ATOMIC, (*access.args, operand), [Value(operand.type)], attrs=attrs)[0], array.dtype)


for _name in ("add", "sub", "min", "max", "exch"):
    _in_kernel(f"atomic.{_name}")(partial(_atomic, _name))


# Cooperation. Every thread of a block goes through each of these together, so a mask adds nothing.


@_in_kernel("syncthreads")
def syncthreads(t: Tracer) -> None:
    t.b.add_stmt(BARRIER, ())


@_in_kernel("syncwarp")
def syncwarp(t: Tracer, mask: Object = -1) -> None:
    as_index(t, mask, "a mask")
    syncthreads(t)


def _shuffled(t: Tracer, mask: Object, value: Object, operand: Value, source: Value, pattern: str) -> Value:
    as_index(t, mask, "a mask")
    if not is_number(value):
        raise CompileError(f"only a number can be shuffled, but this is {describe(value)}")
    ir, lane = as_ir(t, value), t.b.emit(ops.AND, source, WARP - 1)
    return t.b.add_stmt(SHUFFLE, (ir, lane, operand), [Value(ir.type)], attrs=Shuffle(pattern))[0]


@_in_kernel("shfl_sync")
def shfl_sync(t: Tracer, mask: Object, value: Object, src_lane: Object) -> Object:
    lane = as_index(t, src_lane, "a lane")
    return Scalar(_shuffled(t, mask, value, lane, lane, "one"), *type_of(value))


@_in_kernel("shfl_xor_sync")
def shfl_xor_sync(t: Tracer, mask: Object, value: Object, lane_mask: Object) -> Object:
    bits = as_index(t, lane_mask, "a lane mask")
    return Scalar(_shuffled(t, mask, value, bits, t.b.emit(ops.XOR, _lane(t), bits), "swap"), *type_of(value))


def _shift(direction: Op, t: Tracer, mask: Object, value: Object, delta: Object) -> Object:
    b, distance = t.b, as_index(t, delta, "a distance")
    source = b.emit(direction, _lane(t), b.emit(ops.AND, distance, WARP - 1))
    rotated = _shuffled(t, mask, value, distance, source, "rotate")
    return Scalar(b.select(b.and_(b.le(0, source), b.lt(source, WARP)), rotated, as_ir(t, value)), *type_of(value))


_in_kernel("shfl_down_sync")(partial(_shift, ops.ADD))
_in_kernel("shfl_up_sync")(partial(_shift, ops.SUB))
