#!/usr/bin/env python3
"""Times the race's programs at ten times their size, and three of them with `prange` on one thread and on two."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

from timing import best_seconds, pin_to_one_core

sys.path.insert(0, str(Path(__file__).with_name("race")))
import enzpy
import programs
from enzpy.runtime.support.library import native

# Which arguments grow: an array along its first axis, and a number of steps.
GROWING = {
    "gmm": [4],
    "lstm": [7],
    "ba": [2, 3, 4],
    "lse": [0],
    "llsq": [1, 2],
    "ode": [2],
    "kmeans": [1],
    "det": [],
    "heat2d": [4],
    "nbody": [5],
    "mlp": [4, 5],
    "rosenbrock": [0],
}
PARALLEL_LOOPS = {
    "gmm": "for i in {}(n):\n        for k in range(components)",
    "kmeans": "for i in {}(n):\n        best",
    "nbody": "for p in {}(len(pairs))",
}


def gradient_call(f, name, factor=1):
    wrt, fixed = programs.inputs(name, big=True)
    args = [*wrt, *fixed]
    for k in GROWING[name]:
        args[k] = np.concatenate([args[k]] * factor) if isinstance(args[k], np.ndarray) else args[k] * factor
    if name == "det" and factor == 10:  # one more row is ten times the work
        args[0] = np.random.RandomState(0).randn(10, 10)
    annotated = [enzpy.Duplicated(x, np.zeros_like(x)) for x in args[: len(wrt)]] + args[len(wrt) :]
    return lambda: enzpy.autodiff(enzpy.Reverse, f, *annotated)


def reserved_mib(name, factor):
    gradient_call(programs.function(name), name, factor)()
    return native().reserved_bytes() / 2**20


def threads():
    text = Path(programs.__file__).read_text()
    for loop in PARALLEL_LOOPS.values():
        assert loop.format("range") in text
        text = text.replace(loop.format("range"), loop.format("prange"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "parallel.py").write_text(f"from enzpy import prange\n{text}")
        parallel = runpy.run_path(str(Path(folder, "parallel.py")))
        print(f"{'time, ms':12} {'1 thread':>9} {'2 threads':>10} {'speed-up':>9}")
        for name in PARALLEL_LOOPS:
            call = gradient_call(parallel[name], name)
            turns = (lambda n=n, call=call: (enzpy.set_num_threads(n), call()) for n in (1, 2))
            one, two = best_seconds(*turns, rounds=100)  # both cores must be quiet at once
            print(f"{name:12} {1000 * one:9.2f} {1000 * two:10.2f} {one / two:9.2f}", flush=True)


def sizes():
    print(f"\n{'':12} {'ms':>8} {'ms at 10x':>10} {'per unit':>9} {'MiB':>7} {'MiB at 10x':>11}")
    for name in GROWING:
        small, large = best_seconds(*(gradient_call(programs.function(name), name, k) for k in (1, 10)), rounds=3)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            memory = pool.starmap(reserved_mib, [(name, 1), (name, 10)], chunksize=1)
        times = f"{1000 * small:8.2f} {1000 * large:10.2f} {large / small / 10:9.2f}"
        print(f"{name:12} {times} {memory[0]:7.2f} {memory[1]:11.2f}", flush=True)


if __name__ == "__main__":
    if (os.cpu_count() or 1) > 1:
        threads()
    pin_to_one_core()
    sizes()
