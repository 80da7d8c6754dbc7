"""Memory that runs out is an exception, and none is lost over many calls."""

import gc
import math
import os
import sys
import weakref

import numpy as np
import pytest
from reference import run_script, sample

import enzpy
from enzpy import Active, Const, Duplicated, grad, jit, prange

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads /proc")


def test_a_tape_that_outgrows_memory(tmp_path):
    script = """
        import math, os, resource
        import numpy as np
        import enzpy

        def counted(a, n):
            s = 1.0
            for _ in range(n):
                s = 0.25 * s * s + a
            return s

        def nested(a, n):
            s = 1.0
            for _ in range(n):
                for _ in range(n):
                    s = 0.25 * s * s + a
            return s

        def open_ended(a, n):
            s = 1.0
            while n:
                s, n = 0.25 * s * s + a, n - 1
            return s

        def with_arrays(a, n):
            x, i = np.ones(1000), 0
            while i < n:
                x, i = 0.25 * x * x + a, i + 1
            return x[0]

        def recursive(a, n):
            return 0.25 * a * a + 0.75 if n < 2 else recursive(recursive(a, n // 2), n - n // 2)

        calls = [enzpy.grad(f) for f in (counted, nested, open_ended, with_arrays, recursive)]
        calls.append(lambda a, n: enzpy.vjp(open_ended, a, n)[1](1.0))
        before = [call(0.75, 20) for call in calls]
        room = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE") + 150 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        for call, wanted in zip(calls, before):
            try:
                call(0.75, 10**12)
            except MemoryError as error:
                print("checkpointed" in str(error), call(0.75, 20) == wanted)
                np.ones(100 * 2**20, np.uint8)  # the memory is there for others again
    """
    assert run_script(tmp_path, script).split() == ["True"] * 12


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def churn(x, index):
    t = np.empty(len(x))
    s = 1.0
    for i in range(len(x)):
        t[i] = s = math.sin(s) + x[i]
    return t[index] * s


def complains(x):
    y = np.sin(x)
    if y[0] < 2.0:
        raise ValueError(f"{y[0]} is too small")
    return y[0]


def fails_in_parallel(x):
    s = 0.0
    for i in prange(len(x)):
        s += np.sum(x[: i + 1] ** 2) * x[i + 1]
    return s


def explode(a):
    raise KeyError(a)


explode_in_python = enzpy.rules.external(explode, returns=float)
enzpy.rules.inactive(explode_in_python)


def calls_python(x):
    return np.sum(np.cumprod(x)) * explode_in_python(1.0)


def structured(x):
    return {"view": x[1:], "new": 2.0 * x, "parts": [x[0], (len(x), None)]}


def split(x, finish):
    arguments = Duplicated(x, np.zeros(len(x))), Const(3)
    forward, reverse = enzpy.autodiff_thunk(enzpy.ReverseSplitWithPrimal, churn, Active, *arguments)

    def action():
        tape = forward(*arguments)[0]
        if finish:
            reverse(*arguments, 1.0, tape)

    return action


def failing(call, error):
    def action():
        try:
            call()
        except error:
            return
        raise AssertionError("no exception")

    return action


ACTIONS = {
    "gradient": (100_000, lambda x: lambda: grad(churn)(x, 3)),
    "bad_index": (100_000, lambda x: failing(lambda gradient=grad(churn): gradient(x, 99), IndexError)),
    "structured_result": (20_000, lambda x: lambda: jit(structured)(x)),
    "raise": (5000, lambda x: failing(lambda: grad(complains)(x), ValueError)),
    "failure_in_parallel": (5000, lambda x: failing(lambda: grad(fails_in_parallel)(x), IndexError)),
    "failure_in_python": (5000, lambda x: failing(lambda: grad(calls_python)(x), KeyError)),
    "copied_argument": (5000, lambda x: lambda: grad(churn)(x.astype(">f8"), 3)),
    "tape_used": (5000, lambda x: split(x, True)),
    "tape_dropped": (20_000, lambda x: split(x, False)),
    "new_closures": (20_000, lambda x: lambda: (lambda y: grad(lambda a: a * y[0])(1.0))(x.copy())),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_nothing_leaks(name):
    x, (times, make) = sample(50), ACTIONS[name]
    action = make(x)
    for _ in range(500):
        action()
    megabytes, blocks, references = resident_megabytes(), sys.getallocatedblocks(), sys.getrefcount(x)
    for _ in range(times):
        action()
    assert resident_megabytes() - megabytes < 1.5
    assert sys.getallocatedblocks() - blocks < 1000
    assert sys.getrefcount(x) == references


def test_the_cache_keeps_no_array_alive():
    x, captured = sample(5), sample(5)

    def closure(weights):
        return lambda x: np.sum(x * weights)

    grad(closure(captured))(x)
    enzpy.autodiff(enzpy.Reverse, closure(captured), Duplicated(x, np.zeros(5)))
    enzpy.vjp(closure(captured), x)
    alive = weakref.ref(x), weakref.ref(captured)
    del x, captured
    gc.collect()
    assert [reference() for reference in alive] == [None, None]
