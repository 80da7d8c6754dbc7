#!/usr/bin/env python3
"""Times the gradient of each program in kinds.py against the same compiler with its own optimisations off.

Both go through LLVM at its highest level, so the ratio is what enzpy's passes and tape planning add.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from kinds import WORKLOADS

from enzpy import Duplicated, Reverse, autodiff, jit
from enzpy.runtime.calls import parse
from enzpy.runtime.variants import obtain
from timing import best_seconds, pin_to_one_core


def unoptimised(f, args):
    job, arguments, _ = parse(Reverse, (f, *args))
    program, found = obtain(dataclasses.replace(job, optimise=False), arguments)
    return lambda: program.run(program.fit(found))


def measure(name):
    f, inputs = WORKLOADS[name]
    wrt, fixed = inputs(np.random.RandomState(0))
    ours, plain = ([*(Duplicated(x, np.zeros_like(x)) for x in wrt), *fixed] for _ in range(2))
    primal = jit(f)
    calls = (lambda: primal(*wrt, *fixed), lambda: autodiff(Reverse, f, *ours), unoptimised(f, plain))
    for call in calls:
        call()
    for one, other in zip(ours[: len(wrt)], plain):
        np.testing.assert_allclose(one.shadow, other.shadow, atol=1e-8 * np.abs(other.shadow).max())
    return best_seconds(*calls, rounds=3)


def main():
    pin_to_one_core()
    print(f"{'time, ms':20} {'primal':>8} {'gradient':>9} {'unoptimised':>12} {'gain':>6}")
    for name in sys.argv[1:] or WORKLOADS:
        primal, gradient, plain = (1000 * seconds for seconds in measure(name))
        print(f"{name:20} {primal:8.2f} {gradient:9.2f} {plain:12.2f} {plain / gradient:6.1f}", flush=True)


if __name__ == "__main__":
    main()
