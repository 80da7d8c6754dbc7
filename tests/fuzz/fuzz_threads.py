"""Stands in for `enzpy.cuda` under CPython. Each thread is a generator, which runs from one barrier to the next."""

import re
import sys
from types import SimpleNamespace

import numpy as np


def with_yields(source):
    return re.sub(r"cuda\.(?=sync|shfl)", "yield from cuda.", source)


class Threads:
    def __init__(self, order):
        """`order` is given the blocks, and the threads of each, and says in which order they run."""
        self.order = order
        self.shared = SimpleNamespace(array=self._shared_array)
        self.local = SimpleNamespace(array=lambda size, dtype: np.full(size, np.nan, dtype))
        self.atomic = SimpleNamespace(add=np.add.at)

    def jit(self, kernel):
        return _Kernel(self, kernel)

    def run(self, kernel, blocks, size, arguments):
        self.size = size
        for block in self.order(range(blocks)):
            self.blockIdx, self.workspaces, self.offered = SimpleNamespace(x=block), {}, {}
            running = {thread: kernel(*arguments) for thread in self.order(range(size))}
            while running:
                for thread in list(running):
                    self.threadIdx = SimpleNamespace(x=thread)
                    if next(running[thread], None) is None:
                        del running[thread]

    def grid(self, _):
        return self.blockIdx.x * self.size + self.threadIdx.x

    def syncthreads(self):
        yield True

    def shfl_sync(self, _, value, lane):
        self.offered[self.threadIdx.x] = value
        yield True
        received = self.offered.get(lane, value)
        yield True
        return received

    def shfl_up_sync(self, mask, value, distance):
        return self.shfl_sync(mask, value, self.threadIdx.x - distance)

    def shfl_down_sync(self, mask, value, distance):
        return self.shfl_sync(mask, value, self.threadIdx.x + distance)

    def shfl_xor_sync(self, mask, value, bits):
        return self.shfl_sync(mask, value, self.threadIdx.x ^ bits)

    def _shared_array(self, size, dtype):
        return self.workspaces.setdefault(sys._getframe(1).f_lineno, np.full(size, np.nan, dtype))


class _Kernel:
    def __init__(self, threads, function):
        self.threads, self.function = threads, function

    def __getitem__(self, shape):
        return lambda *arguments: self.threads.run(self.function, *shape, arguments)
