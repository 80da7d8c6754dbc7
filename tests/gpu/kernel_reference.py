"""The truth about a kernel: its own Python, run on a Python thread for each thread, and differences of that."""

import itertools
import operator
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np

import enzpy
from enzpy import Active, BatchDuplicated, Const, Duplicated, autodiff

_STEP = 1e-6
_solved = {}  # the CPU's test and the GPU's share the truth, which is slow to find
_here = threading.local()
ALL_MODES = ("forward", "reverse", "split", "batched")


def noise(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return tuple(rng.uniform(-1, 1, shape) for shape in shapes)


def fetch(x):
    return x.get() if hasattr(x, "__cuda_array_interface__") else x


class _Meeting:
    """A barrier that does not wait for threads that have returned."""

    def __init__(self, members):
        self.members, self.arrived, self.round, self.changed = members, 0, 0, threading.Condition()

    def wait(self, leaving=False):
        with self.changed:
            self.members -= leaving
            self.arrived += not leaving
            current = self.round
            if self.arrived == self.members:
                self.arrived, self.round = 0, current + 1
                self.changed.notify_all()
            assert leaving or self.changed.wait_for(lambda: self.round > current, timeout=60)


def _axes(values):
    return SimpleNamespace(**dict(zip("xyz", values)))


def _atomic(combine, lock=threading.Lock()):
    def update(array, index, value):
        with lock:
            old = array[index]
            array[index] = combine(old, value)
        return old

    return update


def _shuffle(source):
    def exchange(mask, value, operand):
        warp, lane = _here.warp, _here.laneid
        warp.values[lane] = value
        warp.wait()
        received = warp.values.get(source(lane, operand), value)
        warp.wait()
        return received

    return staticmethod(exchange)


def _shared_array(shape, dtype):
    caller = sys._getframe(1)
    key, shape = (
        (np.dtype(dtype), _here.shared_bytes // np.dtype(dtype).itemsize)
        if shape == 0
        else ((caller.f_code, caller.f_lasti), shape)
    )
    return _here.workspaces.setdefault(key, np.zeros(shape, dtype))


class _Simulated:
    """Stands in for `enzpy.cuda`."""

    shared, local, warpsize = SimpleNamespace(array=_shared_array), SimpleNamespace(array=np.zeros), 32
    atomic = SimpleNamespace(
        add=_atomic(operator.add),
        sub=_atomic(operator.sub),
        min=_atomic(min),
        max=_atomic(max),
        exch=_atomic(lambda _, x: x),
    )
    shfl_sync, shfl_xor_sync = _shuffle(lambda _, lane: lane % 32), _shuffle(operator.xor)
    shfl_down_sync, shfl_up_sync = _shuffle(operator.add), _shuffle(operator.sub)

    def __getattr__(self, name):
        return getattr(_here, name)

    def _along(self, ndim, value):
        values = tuple(
            value(*(getattr(getattr(_here, name), axis) for name in ("blockIdx", "blockDim", "threadIdx", "gridDim")))
            for axis in "xyz"[:ndim]
        )
        return values if ndim > 1 else values[0]

    def grid(self, ndim):
        return self._along(ndim, lambda block, size, thread, _: block * size + thread)

    def gridsize(self, ndim):
        return self._along(ndim, lambda _, size, __, blocks: blocks * size)

    def syncthreads(self):
        _here.block.wait()

    def syncwarp(self, mask=-1):
        _here.warp.wait()


def _positions(shape):
    return [position[::-1] for position in itertools.product(*map(range, shape[::-1]))]


def _simulate(launch, *args):
    function, (*shape, shared_bytes, _), grid = launch._function, launch._options, (*launch._grid, 1, 1)[:3]
    threads = _positions(shape)

    def run(index, warps, common):
        vars(_here).update(common, threadIdx=_axes(threads[index]), laneid=index % 32, warp=warps[index // 32])
        try:
            function(*args)
        finally:
            _here.warp.wait(leaving=True)
            _here.block.wait(leaving=True)

    with mock.patch.dict(function.__globals__, cuda=_Simulated()), ThreadPoolExecutor(len(threads)) as pool:
        for block in _positions(grid):
            warps = [_Meeting(min(32, len(threads) - start)) for start in range(0, len(threads), 32)]
            for warp in warps:
                warp.values = {}
            common = dict(blockIdx=_axes(block), blockDim=_axes(shape), gridDim=_axes(grid), shared_bytes=shared_bytes)
            common |= dict(block=_Meeting(len(threads)), workspaces={})
            list(pool.map(lambda index: run(index, warps, common), range(len(threads))))


def _is_float(x):
    return isinstance(x, float) or (isinstance(x, np.ndarray) and x.dtype.kind == "f")


def truth(f, args):
    """The final arguments and then the result, by plain Python in float64."""
    args = [x.astype(float if _is_float(x) else x.dtype) if isinstance(x, np.ndarray) else x for x in args]
    with mock.patch.object(enzpy.cuda.Launch, "__call__", _simulate):
        return [*args, f(*args)]


class _Problem:
    """The outputs are the result and the float arrays, by their positions in what `truth` gives."""

    def __init__(self, f, args):
        self.f, self.args, self.expected = f, args, truth(f, args)
        self.inputs = [k for k, x in enumerate(args) if _is_float(x)]
        self.arrays = [k for k in self.inputs if not isinstance(args[k], float)]
        self.returns = self.expected[-1] is not None
        self.tolerance = 2e-4 if any(args[k].dtype == np.float32 for k in self.arrays) else 1e-6
        self.directions = self.random(1)
        self.slopes = {k: self.slope(k) for k in self.inputs}

    def random(self, seed):
        values = noise(*(np.shape(self.args[k]) for k in self.inputs), seed=seed)
        return {k: x.astype(self.args[k].dtype) if k in self.arrays else float(x) for k, x in zip(self.inputs, values)}

    def slope(self, k):
        def moved(step):
            return truth(
                self.f, [x + step * np.float64(self.directions[k]) if j == k else x for j, x in enumerate(self.args)]
            )

        above, below = moved(_STEP), moved(-_STEP)
        return {j: (above[j] - below[j]) / (2 * _STEP) for j in (*self.arrays, *[-1] * self.returns)}

    def place(self, x):
        return self.put(x) if isinstance(x, np.ndarray) else x

    def assert_close(self, got, want, what, scale=1.0):
        limit = self.tolerance * max(scale, np.abs(want).max(initial=0.0))
        np.testing.assert_allclose(fetch(got), want, rtol=0, atol=limit, equal_nan=False, err_msg=what)

    def assert_primal(self, placed, y):
        assert (y is not None) == self.returns
        for k, got in enumerate([*placed, *[y] * self.returns]):
            self.assert_close(got, self.expected[k], f"output {k}")

    def annotated(self, placed, lanes, reverse):
        def annotate(k, x):
            if k not in self.inputs or (reverse and k not in self.arrays):
                return Active(x) if k in self.inputs else Const(x)
            return (
                Duplicated(x, lanes[0][k]) if len(lanes) == 1 else BatchDuplicated(x, tuple(lane[k] for lane in lanes))
            )

        return [annotate(k, x) for k, x in enumerate(placed)]

    def primal(self):
        placed = list(map(self.place, self.args))
        self.assert_primal(placed, enzpy.jit(self.f)(*placed))

    def forward(self, width=1):
        placed = list(map(self.place, self.args))
        lanes = [{k: self.place((1 + lane) * x) for k, x in self.directions.items()} for lane in range(width)]
        *dy, y = autodiff(enzpy.ForwardWithPrimal, self.f, *self.annotated(placed, lanes, reverse=False))
        self.assert_primal(placed, y)
        for lane, tangents in enumerate(lanes):
            tangents[-1] = dy and (dy[0] if width == 1 else dy[0][lane])
            for j in self.slopes[self.inputs[0]]:
                want = (1 + lane) * sum(slope[j] for slope in self.slopes.values())
                self.assert_close(tangents[j], want, f"the tangent of output {j}")

    def reverse(self, width=1, split=False):
        placed, seeds = list(map(self.place, self.args)), [self.random(2 + lane) for lane in range(width)]
        lanes = [{k: self.place(lane[k]) for k in self.arrays} for lane in seeds]
        args = self.annotated(placed, lanes, reverse=True)
        if split:
            forward, reverse = enzpy.autodiff_thunk(
                enzpy.ReverseSplitWithPrimal, self.f, Active if self.returns else Const, *args
            )
            tape, y, _ = forward(*args)
            self.assert_primal(placed, y)
            for k in self.arrays:
                placed[k].fill(np.nan)
            (derivatives,) = reverse(*args, *[1.0] * self.returns, tape)
        else:
            derivatives, y = autodiff(enzpy.ReverseWithPrimal, self.f, *args)
            self.assert_primal(placed, y)
        for lane, k in itertools.product(range(width), self.inputs):
            adjoint = lanes[lane][k] if k in self.arrays else derivatives[k] if width == 1 else derivatives[k][lane]
            terms = [slope * seeds[lane].get(j, 1.0) for j, slope in self.slopes[k].items()]
            size = max(1.0, *(np.abs(term).sum() for term in terms))
            self.assert_close(
                np.vdot(fetch(adjoint), self.directions[k]), sum(map(np.sum, terms)), f"the adjoint of input {k}", size
            )

    def split(self):
        self.reverse(split=True)

    def batched(self):
        self.forward(width=2)
        self.reverse(width=2)


def check(put, f, *args, modes=("reverse",)):
    """Hold `f` and its derivatives to plain Python. Every float among the arguments is differentiated."""
    key = getattr(f, "__code__", repr(f)), pickle.dumps(args)
    problem = _solved.get(key) or _solved.setdefault(key, _Problem(f, args))
    problem.f, problem.put = f, put
    for mode in ("primal", *modes):
        getattr(problem, mode)()
