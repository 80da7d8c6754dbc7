import ctypes
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int32, c_int64, c_void_p

import pytest

from enzpy.compiler import llvm
from enzpy.runtime import loader
from enzpy.runtime.support import machine
from enzpy.runtime.threads import get_num_threads, set_num_threads

Task = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p, c_int64)

TASKS = """
declare void @enzpy_begin(ptr)
declare void @enzpy_end(ptr)
declare i32 @enzpy_interrupted(ptr)
declare i32 @enzpy_parallel(ptr, ptr, ptr, i64)
declare i32 @usleep(i32)

define i32 @count(ptr %frame, ptr %counts, i64 %k) {
  %at = getelementptr i64, ptr %counts, i64 %k
  atomicrmw add ptr %at, i64 1 monotonic
  ret i32 0
}

define i32 @wait_for_ctrl_c(ptr %frame, ptr %env, i64 %k) {
  br label %poll
poll:
  call i32 @usleep(i32 1000)
  %status = call i32 @enzpy_interrupted(ptr %frame)
  %quiet = icmp eq i32 %status, 0
  br i1 %quiet, label %poll, label %done
done:
  ret i32 %status
}

define i32 @run(ptr %task, ptr %env, i64 %tasks) {
  %frame = alloca [256 x i8], align 16
  call void @enzpy_begin(ptr %frame)
  %status = call i32 @enzpy_parallel(ptr %frame, ptr %task, ptr %env, i64 %tasks)
  call void @enzpy_end(ptr %frame)
  ret i32 %status
}

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)

define i32 @run_from_python(ptr %task, ptr %env, i64 %tasks) {
  %thread = call ptr @PyEval_SaveThread()
  %status = call i32 @run(ptr %task, ptr %env, i64 %tasks)
  call void @PyEval_RestoreThread(ptr %thread)
  ret i32 %status
}
"""


@pytest.fixture(scope="module")
def library():
    return loader.load(llvm.emit_object(TASKS), ["count", "wait_for_ctrl_c", "run_from_python"])


@pytest.fixture
def run(library):
    """Runs a parallel loop, and raises the Python exception that it leaves set."""
    return ctypes.PYFUNCTYPE(c_int32, c_void_p, c_void_p, c_int64)(library.address("run_from_python"))


@pytest.fixture(autouse=True)
def three_threads():
    before = get_num_threads()
    set_num_threads(3)
    yield
    set_num_threads(before)


@pytest.fixture
def ctrl_c():
    """Sends this process a signal whose handler raises KeyboardInterrupt."""
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


def threads_that_meet(run, count):
    """The threads that ran `count` tasks which all wait for each other."""
    barrier, seen = threading.Barrier(count, timeout=30), set()

    def task(frame, env, k):
        barrier.wait()
        seen.add(threading.get_ident())
        return 0

    run(Task(task), None, count)
    return seen


@pytest.mark.parametrize("tasks", [0, 1, 2, 100])
def test_every_task_runs_once_even_with_concurrent_callers(library, run, tasks):
    def repeat(_):
        counts = (c_int64 * (tasks + 1))()
        for _ in range(500):
            assert run(library.address("count"), counts, tasks) == 0
        return list(counts)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(repeat, range(3))) == [[500] * tasks + [0]] * 3


def test_the_pool_follows_the_thread_count(run):
    for count in (3, 1, 2, 4):
        set_num_threads(count)
        seen = threads_that_meet(run, count)
        assert len(seen) == get_num_threads() == count
        assert threading.get_ident() in seen


@pytest.mark.parametrize("count", [1, 3])
def test_the_lowest_failure_and_its_record_reach_the_caller(runtime, count):
    def task(frame, env, k):
        if k < 5:
            return 0
        time.sleep(0.02 * (k == 5))
        c_int64.from_address(frame + 120).value += k
        return 10 + k

    set_num_threads(count)
    with runtime.frame() as frame:
        c_int64.from_address(frame + 120).value = 100
        assert runtime.parallel(frame, Task(task), None, 20) == 15
        assert c_int64.from_address(frame + 120).value == 105


def test_a_nested_loop_runs_on_its_caller(runtime, run):
    pairs = []

    def outer(frame, env, k):
        caller = threading.get_ident()
        return runtime.parallel(frame, Task(lambda *_: pairs.append((caller, threading.get_ident())) or 0), None, 4)

    assert run(Task(outer), None, 6) == 0
    assert [caller == thread for caller, thread in pairs] == [True] * 24


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_its_own_workers(run):
    threads_that_meet(run, 3)
    if (child := os.fork()) == 0:
        try:
            os._exit(len(threads_that_meet(run, 3)))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3


@pytest.mark.parametrize("tasks", [1, 3])
def test_ctrl_c_stops_every_thread(library, run, ctrl_c, tasks):
    def wait():
        threading.Timer(0.05, ctrl_c).start()
        run(library.address("wait_for_ctrl_c"), None, tasks)

    with pytest.raises(KeyboardInterrupt):
        wait()
    assert len(threads_that_meet(run, 3)) == 3


@pytest.mark.parametrize("workers_poll", [True, False])
def test_ctrl_c_is_not_lost_while_the_caller_waits(library, run, ctrl_c, workers_poll):
    set_num_threads(2)  # with more, two workers could each send a signal
    barrier = threading.Barrier(2, timeout=30)
    main = threading.get_ident()

    def task(frame, env, k):
        barrier.wait()
        if threading.get_ident() == main:
            return 0
        time.sleep(0.1)
        ctrl_c()
        time.sleep(0.3)
        return Task(library.address("wait_for_ctrl_c"))(frame, env, k) if workers_poll else 0

    with pytest.raises(KeyboardInterrupt):
        run(Task(task), None, 2)
        time.sleep(0.01)  # a deferred exception comes at the interpreter's next poll, which may lie beyond this block


def test_no_interrupt_without_a_signal(runtime):
    with runtime.frame() as frame:
        assert runtime.interrupted(frame) == 0


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="reads /proc")
def test_no_thread_starts_before_a_parallel_loop(fresh_python):
    script = """
        import os
        from enzpy.runtime import threads
        before, default = len(os.listdir("/proc/self/task")), threads.get_num_threads()
        threads.set_num_threads(4)
        print(default, len(os.listdir("/proc/self/task")) - before)
    """
    assert fresh_python(script, ENZPY_NUM_THREADS="7") == "7 0"


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (2**70, ValueError), (2.0, TypeError), (True, TypeError)])
def test_bad_thread_counts(n, error):
    with pytest.raises(error, match="number of threads"):
        set_num_threads(n)


@pytest.mark.parametrize("value", ["0", "-1", "many", "1.5", "99999"])
def test_bad_thread_counts_in_the_environment(monkeypatch, value):
    monkeypatch.setenv("ENZPY_NUM_THREADS", value)
    with pytest.raises(ValueError, match="ENZPY_NUM_THREADS"):
        machine.default_threads()
