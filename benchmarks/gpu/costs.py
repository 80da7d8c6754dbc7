"""What can be measured with no GPU: ptxas's figures, and an emulator's counts. None of it is a time."""

import math

import numpy as np
from contenders import ENZPY, HAND, KERNELS
from problem import Problem
from toolkit import compile_cuda, resources

TARGET = 1.5
RESOURCES = "registers", "spill bytes", "stack bytes"
COUNTS = "instructions", "global bytes", "atomics"
ELEMENT_BYTES = 4


def static_rows(name, arch):
    """Also checks enzpy's gradient, on NumPy arrays."""
    problem = Problem(name)
    rows = {HAND: resources(compile_cuda(problem.source, arch)[0], arch)}
    for who, make in ENZPY.items():
        contender = make(problem, np)
        contender.run()
        problem.check(f"{who} on the CPU", contender.outcome())
        rows[who] = resources(contender.ptx(), arch)
    return rows


def counters(name, cupy):
    """The emulator's counters for one warm call of each adjoint, once that is seen to be right."""
    import ptxsim

    problem, counted, trusted = Problem(name), {}, None
    for who, make in KERNELS.items():
        contender = make(problem, cupy)
        contender.run()
        contender.reset()
        with ptxsim.record() as recording:
            contender.run()
        counted[who], outcome = recording.total, contender.outcome()
        problem.check(who, outcome)
        problem.compare(who, outcome, trusted := trusted or outcome)
    return counted


def counts(counter):
    """An atomic on global memory counts as a load and a store. Local memory is global memory too, and counts."""
    moved = (
        counter.global_load_bytes + counter.global_store_bytes + counter.local_load_bytes + counter.local_store_bytes
    )
    return counter.instructions, moved + 2 * ELEMENT_BYTES * (counter.atomics - counter.shared_atomics), counter.atomics


def ratio(ours, theirs):
    return ours / theirs if theirs else math.inf if ours else 1.0


def table(names, arch, cupy):
    """A header and then rows. `cupy` is the emulator's, or `None`."""
    yield "kernel", "adjoint", *RESOURCES, *((*COUNTS, "CuPy calls", f"within {TARGET}x") if cupy else ())
    for name in names:
        counted = cupy and counters(name, cupy)
        for who, figures in static_rows(name, arch).items():
            yield name, who, *figures, *(_count_cells(counted[who], counted[HAND]) if cupy else ())


def _count_cells(counter, by_hand):
    if counter is by_hand:
        return *(f"{count:,}" for count in counts(counter)), counter.array_ops, ""
    ratios = list(map(ratio, counts(counter), counts(by_hand)))
    cells = (f"{n:,} ({r:.2f}x)" if base else f"{n:,}" for n, r, base in zip(counts(counter), ratios, counts(by_hand)))
    return *cells, counter.array_ops, "yes" if max(ratios) <= TARGET else "no"
