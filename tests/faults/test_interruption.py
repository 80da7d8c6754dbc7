"""Ctrl-C, runaway recursion, threads and forks."""

import pytest
from reference import run_script

ENDLESS = """
import math, os, signal, threading
import numpy as np
from enzpy import checkpointed, grad, jit, prange

def recurrence(a, n):
    s = 0.0
    for _ in range(n):
        s = math.sin(s) + a
    return s

def plain_sum(a, n):
    s = 0.0
    for i in range(n):
        s += math.sin(a * i)
    return s

def few_long_loops(a, n):
    return sum(plain_sum(a * k, n) for k in range(1, 3 + n % 2))

def many_short_loops(a, n):
    x = np.ones(100)
    for _ in range(n):
        for j in range(len(x)):
            x[j] = math.sin(x[j - 1] * a)
    return x[0]

def open_ended(a, n):
    s, i = 0.0, 0
    while i < n:
        s, i = math.sin(math.sin(math.sin(s))) + a, i + 1
    return s

def tree(a, n):
    return math.sin(a) if n < 2 else tree(a, n // 2) * tree(a + 1.0, n - n // 2)

def in_parallel(a, n):
    s = 0.0
    for i in prange(n):
        s += math.sin(a * i)
    return s

def in_segments(a, n):
    s = 0.0
    for _ in checkpointed(range(n), snapshots=5):
        s = math.sin(s) + a
    return s

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(200)
for transform, functions in [
    (jit, [recurrence, plain_sum, few_long_loops, many_short_loops, open_ended, tree, in_parallel]),
    (grad, [plain_sum, few_long_loops, open_ended, tree, in_parallel, in_segments]),
]:
    for f in functions:
        print(transform.__name__, f.__name__, flush=True)
        before = transform(f)(0.5, 10)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            transform(f)(0.5, 10**15)
        except KeyboardInterrupt:
            assert transform(f)(0.5, 10) == before
        else:
            raise AssertionError("it returned")
"""


def test_ctrl_c_stops_every_kind_of_long_run(tmp_path):
    assert len(run_script(tmp_path, ENDLESS).splitlines()) == 13


@pytest.mark.parametrize("kibibytes", [64, 512])
def test_a_thread_with_a_small_stack_compiles_and_survives_runaway_recursion(tmp_path, kibibytes):
    script = f"""
        import math, threading
        import numpy as np
        import enzpy

        def descend(a, n):
            t = np.zeros(200)
            t[n % 200] = math.exp(-a * a)
            return a if n == 0 else 0.5 * descend(a, n - 1) + t[n * n % 200]

        def ping(a, n):
            return a if n == 0 else pong(a, n - 1) * a

        def pong(a, n):
            return ping(math.sin(a), n)

        def nested(a):
            return {"math.sin(" * 60}a{")" * 60}

        def work():
            assert enzpy.grad(nested)(0.0) == 1.0
            for f in (descend, ping):
                for transform in (enzpy.jit, enzpy.grad):
                    try:
                        transform(f)(1.0, -1)
                    except RecursionError:
                        print("stopped")
                assert math.isclose(enzpy.jit(f)(1.0, 3), f(1.0, 3))
            print("done")

        threading.stack_size({kibibytes} * 1024)
        (thread := threading.Thread(target=work)).start()
        thread.join()
    """
    assert run_script(tmp_path, script).split() == ["stopped"] * 4 + ["done"]


def test_a_fork_while_other_threads_compile_and_run(tmp_path):
    script = """
        import math, os, signal, threading, warnings
        import numpy as np
        from enzpy import Val, grad, prange

        def squares(x, factor):
            s = 0.0
            for i in prange(len(x)):
                s += factor * x[i] ** 2
            return s

        def check(factor):
            x = np.arange(50_000.0)
            assert np.allclose(grad(squares)(x, Val(factor)), 2 * factor * x)

        def keep_busy(step):
            factor = 1
            while not finished:
                check(factor := factor + step)

        warnings.simplefilter("ignore", DeprecationWarning)
        finished = False
        threads = [threading.Thread(target=keep_busy, args=(step,)) for step in (0, 0, 1)]
        for thread in threads:
            thread.start()
        for k in range(4):
            if not (child := os.fork()):
                signal.alarm(100)
                check(1)
                check(-k)
                os._exit(0)
            print(os.waitpid(child, 0)[1], flush=True)
        finished = True
    """
    assert run_script(tmp_path, script, ENZPY_NUM_THREADS="3").split() == ["0"] * 4


@pytest.mark.slow
def test_the_cache_is_cleared_while_threads_run(tmp_path):
    script = """
        import gc, math, sys
        from concurrent.futures import ThreadPoolExecutor
        import enzpy

        def relax(a, n):
            s = 0.0
            for _ in range(n):
                s = 0.5 * s + a * a
            return s

        def work(k):
            for repeat in range(200):
                assert math.isclose(enzpy.grad(relax)(k + 1.0, 20_000), 4 * (k + 1))
                if k == 0 and repeat % 50 == 0:
                    enzpy.clear_cache()
                    gc.collect()
            return k

        sys.setswitchinterval(1e-5)
        print(sum(ThreadPoolExecutor(16).map(work, range(16))))
    """
    assert run_script(tmp_path, script).strip() == "120"


def test_the_interpreter_exits_while_a_daemon_thread_runs_compiled_code(tmp_path):
    script = """
        import math, threading, time
        import enzpy

        @enzpy.jit
        def spin(a, n):
            for _ in range(n):
                a = math.sin(a) + 1.0
            return a

        spin(1.0, 1)
        threading.Thread(target=spin, args=(1.0, 10**15), daemon=True).start()
        time.sleep(0.05)
        print("leaving")
    """
    assert run_script(tmp_path, script).strip() == "leaving"
