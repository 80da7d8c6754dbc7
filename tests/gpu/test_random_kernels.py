"""Random kernels that have no races, held to their own Python. `KERNEL_SEEDS=start:stop` tries others."""

import importlib.util
import os
import random

import numpy as np
import pytest
from kernel_reference import check, noise

SEEDS = range(*map(int, os.environ.get("KERNEL_SEEDS", "0:4").split(":")))
HEADER = """\
import math
import numpy as np
from enzpy import cuda

@cuda.jit
def kernel(x, y, z, index, a):
    s, r = cuda.shared.array({threads}, np.float64), cuda.shared.array(({threads}, 2), np.float64)
    own = cuda.local.array(3, np.float64)
    t = cuda.threadIdx.x + cuda.blockDim.x * cuda.threadIdx.y
    block = cuda.blockIdx.x + cuda.gridDim.x * cuda.blockIdx.y
    i = block * {threads} + t
    u, v, w = x[i], 0.5, a
    own[0] = own[1] = own[2] = u
"""
FOOTER = """\
    y[i] += u * v + w + own[t % 3]

def program(x, y, z, index, a):
    for _ in range(index[0] % 2 + 1):
        kernel[{grid}, {shape}](x, y, z, index, a)
        x, y = y, x
    return np.sum(x * z[0])
"""


class Writer:
    """Every exchange through shared memory ends in a barrier, and stands where the threads that are left agree."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.shape, self.grid = rng.choice([(8,), (4, 3), (32,), (8, 8), (40,)]), rng.choice([(1,), (2,), (1, 2)])
        self.threads = int(np.prod(self.shape))
        self.shuffles = self.threads % 32 == 0 and rng.random() < 0.7  # if so, no thread returns early
        self.counters = []

    def source(self):
        body = "".join(f"    {line}\n" for line in self.block(3, True, 5))
        return (HEADER + body + FOOTER).format_map(vars(self))

    def pick(self, *options):
        return self.rng.choice(options)

    def integer(self, uniform=False):
        common = ("block", "index[block]", "index[3]", "2", *self.counters)
        return self.pick(*common, *() if uniform else ("t", "t + 1", "i", "index[i]", "t // 4", "cuda.threadIdx.x"))

    def number(self, depth=2):
        if depth and self.rng.random() < 0.7:
            form = self.pick("math.sin({} + {})", "math.tanh({} * {})", "({} - 0.5 * {})", "({} if t % 3 else {})")
            return form.format(self.number(depth - 1), self.number(depth - 1))
        reads = ("x[i]", "x[i - 1]", "y[i]", f"x[{self.integer()}]", f"own[({self.integer()}) % 3]")
        return self.pick("u", "v", "w", "u", "v", "a", *reads)

    def block(self, depth, together, most=3):
        return [line for _ in range(self.rng.randint(1, most)) for line in self.statement(depth, together)]

    def nested(self, head, depth, together):
        return [head, *(f"    {line}" for line in self.block(depth - 1, together))]

    def statement(self, depth, together):
        kinds = [self.assignment] * 2 + [self.branch, self.loop] * bool(depth) + [self.exchange] * 3 * together
        return self.pick(*kinds)(depth, together)

    def assignment(self, *_):
        if self.rng.random() < 0.15:
            return [f"cuda.atomic.add(z, ({self.integer()}) % 3, {self.number()})"]
        if self.rng.random() < 0.1 and not self.shuffles:
            return [f"if ({self.integer()}) % 5 == 4:", f"    y[i] = {self.number()}", "    return"]
        target = self.pick("u", "v", "w", "y[i]", f"own[({self.integer()}) % 3]")
        return [f"{target} {self.pick('=', '+=', '*=')} math.cos({self.number()})"]

    def branch(self, depth, together):
        together &= self.rng.random() < 0.6
        lines = self.nested(f"if ({self.integer(together)}) % 2:", depth, together)
        return lines + (self.nested("else:", depth, together) if self.rng.random() < 0.4 else [])

    def loop(self, depth, together):
        together &= self.rng.random() < 0.7
        name, count = f"k{depth}", self.pick("2", "5", *[f"({self.integer(together)}) % 3 + 1"] * 3)
        self.counters.append(name)
        if self.rng.random() < 0.6:
            lines = self.nested(f"for {name} in range({count}):", depth, together)
        else:
            lines = [f"{name} = 0", *self.nested(f"while {name} < {count}:", depth, together), f"    {name} += 1"]
        self.counters.pop()
        return lines

    def exchange(self, *_):
        target, threads, wait = self.pick("u", "v", "w"), self.threads, "cuda.syncthreads()"
        if self.shuffles and self.rng.random() < 0.4:
            name = self.pick("shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync")
            return [f"{target} += cuda.{name}(-1, {self.number()}, ({self.integer(self.rng.random() < 0.7)}) % 32)"]
        array, mine = self.pick("s[{}]", "r[{}, 0]", "r[{}, 1]"), self.pick("t", "t", f"{threads - 1} - t")
        write = self.pick(
            [f"{array.format(mine)} = {self.number()}"],
            [f"{array.format(mine)} = {self.number()}"],
            [f"{array.format(mine)} *= math.cos({self.number()})"],
            [f"if t < {self.integer(uniform=True)} + 3:", f"    {array.format('t')} = {self.number()}"],
            [f"cuda.atomic.add(s, ({self.integer()}) % {threads}, 0.1 * {self.number()})"],
        )
        count = self.pick(threads, self.shape[0], f"min({threads}, {self.integer(uniform=True)} + 3)")
        other = self.pick("j", f"(j + t // {self.shape[0]} * {self.shape[0]}) % {threads}")
        read = self.pick(
            [f"{target} = math.sin({target} + {array.format(f'({self.integer()}) % {threads}')})"],
            [f"for j in range({count}):", f"    {target} += 0.1 * math.sin({array.format(other)} * {self.number(1)})"],
        )
        return [*write, wait, *read, wait]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel(seed, put, tmp_path):
    writer = Writer(seed)
    (path := tmp_path / "random_kernel.py").write_text(writer.source())
    specification = importlib.util.spec_from_file_location("random_kernel", path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    size = 2 * writer.threads
    x, y, z = noise(size, size, 3, seed=seed)
    f = module.program if seed % 2 else module.kernel[writer.grid, writer.shape]
    index = np.random.default_rng(seed).integers(0, size, size)
    check(put, f, x, y, z, index, 0.7, modes=("reverse", writer.pick("forward", "split")))
