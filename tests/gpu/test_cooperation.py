"""Kernels whose threads work together: barriers, shared memory and shuffles, wherever they stand."""

import math
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from kernel_reference import ALL_MODES, check, noise

import enzpy
from enzpy import Array, Reverse, cuda

pytestmark = pytest.mark.usefixtures("unoptimised_llvm")

FULL = 0xFFFFFFFF


@cuda.jit
def returns_before_a_barrier(x, y):
    work = cuda.shared.array(16, np.float64)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    if i >= x.size:
        return
    work[t] = math.sin(x[i])
    cuda.syncthreads()
    steps = 0
    while steps < x.size % 4:
        behind = work[t - 1] if t else 1.0
        cuda.syncthreads()
        work[t] *= behind + 0.5
        cuda.syncthreads()
        steps += 1
    y[i] = work[t] * work[0]


def test_threads_that_return_before_a_barrier(put):
    check(put, returns_before_a_barrier[4, 16], *noise(35, 35), modes=ALL_MODES)


@cuda.jit
def leaves_a_loop_in_turn(x, y):
    work = cuda.shared.array(8, np.float64)
    t, i = cuda.threadIdx.x, cuda.grid(1)
    v = x[i]
    for step in range(8):
        work[t] = v
        if t < step:
            y[i] = v
            return
        cuda.syncthreads()
        v = v * math.cos(work[7]) + work[step]
        cuda.syncthreads()
    y[i] = 2.0 * v


def test_threads_that_leave_a_loop_of_barriers_at_different_times(put):
    check(put, leaves_a_loop_in_turn[2, 8], *noise(16, 16), modes=("forward", "reverse", "split"))


@cuda.jit
def relax(x, counts, rate):
    now, following = cuda.shared.array(12, x.dtype), cuda.shared.array((12,), x.dtype)
    t, block = cuda.threadIdx.x, cuda.blockIdx.x
    now[t] = x[block, t]
    cuda.syncthreads()
    for _ in range(counts[block, t % counts.shape[1]]):
        following[t] = now[t] + rate * math.sin(now[t - 1] * now[(t + 1) % 12])
        cuda.syncthreads()
        now, following = following, now
    x[block, t] = now[t]


def test_swapped_workspaces_in_a_loop_whose_count_each_thread_loads(put):
    check(put, relax[3, 12], *noise((3, 12)), np.array([[0], [3], [40]]), 0.1, modes=("forward", "reverse", "split"))


@cuda.jit
def segments(starts, x, y):
    tile = cuda.shared.array(4, np.float64)
    t, row, total = cuda.threadIdx.x, cuda.blockIdx.x, 0.0
    for base in range(starts[row], starts[row + 1], 4):
        tile[t] = x[base + t]
        cuda.syncthreads()
        total += tile[t] * tile[t - 1]
        cuda.syncthreads()
    y[row, t] = math.sin(total)


def test_a_loop_whose_bounds_the_block_loads(put):
    check(put, segments[3, 4], np.array([0, 8, 8, 20]), *noise(20, (3, 4)), modes=("reverse", "split"))
    with pytest.raises(IndexError):
        segments[3, 4](put(np.zeros(0, int)), put(np.zeros(20)), put(np.zeros((3, 4))))


@cuda.jit
def halve_until_small(x):
    largest = cuda.shared.array(1, np.float64)
    i = cuda.grid(1)
    v = x[i] * x[i]
    while True:
        if cuda.threadIdx.x == 0:
            largest[0] = 0.0
        cuda.syncthreads()
        cuda.atomic.max(largest, 0, v)
        cuda.syncthreads()
        top = largest[0]
        cuda.syncthreads()
        if top < 0.1:
            break
        v = 0.5 * v / (1.0 + top)
    x[i] = v + top


def test_a_loop_that_a_shared_maximum_ends(put):
    check(put, halve_until_small[2, 8], 3 * noise(16)[0], modes=("forward", "reverse", "split"))


@cuda.jit
def attraction(points, softening, force):
    tile = cuda.shared.array((8, 2), points.dtype)
    t, i, n = cuda.threadIdx.x, cuda.grid(1), points.shape[0]
    fx = fy = 0.0
    for start in range(0, n, 8):
        if start + t < n:
            tile[t, 0], tile[t, 1] = points[start + t, 0], points[start + t, 1]
        cuda.syncthreads()
        if i < n:
            for k in range(min(8, n - start)):
                dx, dy = tile[k, 0] - points[i, 0], tile[k, 1] - points[i, 1]
                weight = (dx * dx + dy * dy + softening) ** -1.5
                fx += dx * weight
                fy += dy * weight
        cuda.syncthreads()
    if i < n:
        force[i, 0], force[i, 1] = fx, fy


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tile_that_its_last_round_fills_in_part(put, dtype):
    points, force = (x.astype(dtype) for x in noise((19, 2), (19, 2)))
    check(put, attraction[3, 8], points, 0.3, force, modes=ALL_MODES if dtype is np.float64 else ("reverse",))


@cuda.jit
def keeps_part_of_its_tile(x, y):
    tile = cuda.shared.array(8, np.float64)
    t, total = cuda.threadIdx.x, 0.0
    for start in range(0, x.size, 8):
        if start + t < x.size:
            tile[t] = x[start + t]
        cuda.syncthreads()
        for k in range(8):
            total += math.sin(tile[k] * (t + 1))
        cuda.syncthreads()
    y[t] = total


def test_what_an_earlier_round_left_in_a_tile_is_still_there(put):
    check(put, keeps_part_of_its_tile[1, 8], *noise(19, 8))


@cuda.jit
def weigh(x, y, squared):
    tile = cuda.shared.array(4, np.float64)
    t, total = cuda.threadIdx.x, 0.0
    for start in range(0, x.size, 4):
        tile[t] = x[start + t]
        cuda.syncthreads()
        total += tile[t] * tile[3 - t]
        cuda.syncthreads()
    y[t] = total * total if squared else 2.0 * total + y.size


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: weigh[1, 4](x, y, False),
        lambda x, y: weigh[1, 4](x, y, True),
        lambda x, y: weigh[1, 4](x, x, False),
    ],
    ids=["stored", "squared", "in place"],
)
def test_what_becomes_of_the_total_of_a_tiled_loop(put, f):
    check(put, f, *noise(12, 4))


@cuda.jit
def product(a, b, c):
    left, right = cuda.shared.array((6, 7), np.float64), cuda.shared.array((6, 6), np.float64)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    total = 0.0
    for start in range(0, a.shape[1], 6):
        left[ty, tx], right[ty, tx] = a[row, start + tx], b[start + ty, column]
        cuda.syncthreads()
        for k in range(6):
            total += left[ty, k] * right[k, tx]
        cuda.syncthreads()
    c[row, column] = math.tanh(total)


def chained_products(a, b, c):
    product[(2, 2), (6, 6)](a, b, c)
    product[(2, 2), (6, 6)](c, b, a)


@pytest.mark.slow
def test_tiles_of_arrays_that_a_later_launch_overwrites(put):
    check(put, chained_products, *noise((12, 12), (12, 12), (12, 12)), modes=("reverse", "split"))


@cuda.jit(device=True)
def block_sum(value):
    parts = cuda.shared.array(4, np.float64)
    for step in (16, 8, 4, 2, 1):
        value += cuda.shfl_xor_sync(FULL, value, step)
    if cuda.laneid == 0:
        parts[cuda.threadIdx.x // cuda.warpsize] = value
    cuda.syncthreads()
    total = parts[0] + parts[1]
    cuda.syncthreads()
    return total


@cuda.jit
def normalise(x):
    own = cuda.local.array(3, np.float64)
    row, t = cuda.blockIdx.x, cuda.threadIdx.x
    for k in range(3):
        own[(k + t) % 3] = x[row, 3 * t + k]
    mean = block_sum(own[0] + own[1] + own[2]) / 192
    spread = block_sum((own[0] - mean) ** 2 + (own[1] - mean) ** 2 + (own[2] - mean) ** 2)
    for k in range(3):
        x[row, 3 * t + k] = (own[(k + t) % 3] - mean) / math.sqrt(spread)


@pytest.mark.slow
def test_a_helper_with_barriers_and_a_local_array_that_outlives_them(put):
    check(put, normalise[2, 64], *noise((2, 192)), modes=ALL_MODES)


@cuda.jit
def last_warp(x, y):
    work = cuda.shared.array(64, np.float64)
    t = cuda.threadIdx.x
    work[t] = x[t] * x[t]
    cuda.syncthreads()
    if t < 32:
        v = work[t] * work[t + 32]
        offset = 16
        while offset:
            v += cuda.shfl_down_sync(FULL, v, offset)
            offset >>= 1
        if t == 0:
            y[0] = math.sin(v)


def test_shuffles_in_one_warp_of_a_block(put):
    check(put, last_warp[1, 64], *noise(64, 1), modes=("forward", "reverse", "split"))


@cuda.jit
def swaps_within_a_warp(x, y):
    work = cuda.shared.array(32, np.float64)
    t = cuda.threadIdx.x
    work[t] = math.sin(x[t])
    cuda.syncwarp()
    y[t] = x[t] * work[31 - t]


def test_a_barrier_of_one_warp(put):
    check(put, swaps_within_a_warp[1, 32], *noise(32, 32))


@cuda.jit
def row_for_each_warp(starts, values, y):
    row, lane = cuda.grid(1) // 32, cuda.laneid
    total = 0.0
    for base in range(starts[row], starts[row + 1], 32):
        v = values[base + lane] if base + lane < starts[row + 1] else 0.0
        total += v * cuda.shfl_up_sync(FULL, v, 3) * cuda.shfl_sync(FULL, total + 1.0, 0)
    y[row, lane] = total


def test_warps_that_loop_different_numbers_of_times(put):
    check(put, row_for_each_warp[1, 96], np.array([0, 70, 70, 80]), *noise(80, (3, 32)), modes=("reverse", "split"))


@cuda.jit
def permute_lanes(x, source, y):
    i = cuda.grid(1)
    other = cuda.shfl_sync(FULL, source[i], (cuda.laneid * 3) % 8)
    y[i] = x[i] * cuda.shfl_sync(FULL, math.exp(x[i]), other) + cuda.shfl_down_sync(FULL, x[i], source[i] % 2 * 0 + 1)


@pytest.mark.parametrize("threads", [32, 64])
def test_shuffles_from_any_lanes(put, threads):
    source = np.random.default_rng(0).integers(0, 32, threads)
    check(put, permute_lanes[1, threads], noise(threads)[0], source, np.zeros(threads), modes=("forward", "reverse"))


@cuda.jit
def short_warp(x, scale, y):
    i = cuda.grid(1)
    y[i] = scale * x[i] * cuda.shfl_xor_sync(FULL, x[i], 1)


def test_a_block_that_ends_in_a_short_warp(put):
    check(put, short_warp[2, 42], noise(84)[0], 1.5, np.zeros(84))


@cuda.jit
def histogram(x, index, bins):
    memory = cuda.shared.array(0, np.float64)
    sums, squares, t = memory[:5], memory[5:], cuda.threadIdx.x
    if t < 5:
        sums[t] = squares[t] = 0.0
    cuda.syncthreads()
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.add(sums, index[i], x[i])
        cuda.atomic.sub(squares, index[i], x[i] * x[i])
    cuda.syncthreads()
    if t < 5:
        cuda.atomic.add(bins, t, sums[t] * squares[t])


def test_atomics_on_slices_of_dynamic_shared_memory(put):
    index = np.random.default_rng(0).integers(0, 5, 50)
    check(put, histogram[2, 16, 0, 80], noise(50)[0], index, np.zeros(5), modes=("forward", "reverse", "split"))


@cuda.jit
def everyone_writes_the_total(x, y):
    y[cuda.blockIdx.x] = math.sin(block_sum(x[cuda.grid(1)]))


def test_a_value_that_every_thread_stores_in_one_place_counts_once(put):
    emulated = put is not np.array and getattr(sys.modules["cupy"], "__ptxsim__", False)
    with sys.modules["ptxsim"].configure(races=False, seed=1) if emulated else nullcontext():
        check(put, everyone_writes_the_total[2, 64], *noise(128, 2))
    if emulated:  # whose threads take turns, so that the sum alone would not show a race
        assert "atom.global.exch" in enzpy.code_ptx(everyone_writes_the_total[2, 64], (Array[float, 1],) * 2, Reverse)


@cuda.jit
def large_workspace(x, y):
    work = cuda.shared.array(0, np.float64)
    t = cuda.threadIdx.x
    work[work.size - 1 - t] = math.sin(x[cuda.grid(1)])
    cuda.syncthreads()
    y[cuda.grid(1)] = work[work.size - 8 + t] * work[work.size - 1]


@pytest.mark.parametrize("kilobytes", [40, 60])
def test_a_shadow_beyond_48_kilobytes(put, kilobytes):
    check(put, large_workspace[3, 8, 0, kilobytes << 10], *noise(24, 24))


def test_a_shadow_beyond_what_the_device_allows(emulator, cupy):
    with emulator.configure(arch=75):
        check(cupy.array, large_workspace[3, 8, 0, 50 << 10], *noise(24, 24), modes=("reverse", "batched"))
        with pytest.raises(ValueError, match="shared memory"):
            large_workspace[3, 8, 0, 70 << 10](cupy.zeros(24), cupy.zeros(24))
