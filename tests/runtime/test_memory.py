import copy
import ctypes
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from enzpy.runtime.support import Holding, machine
from enzpy.runtime.support.library import native

MIB = 2**20


def reserved():
    return native().reserved_bytes()


def on_a_new_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def falls_to(level):
    """A thread closes its arena a moment after `join` returns."""
    deadline = time.monotonic() + 30
    while reserved() > level and time.monotonic() < deadline:
        time.sleep(0.001)
    return reserved() <= level


@contextmanager
def memory_limit(more):
    native().set_memory_limit(reserved() + more)
    try:
        yield
    finally:
        native().set_memory_limit(machine.memory_limit())


def test_begin_clears_the_record(runtime):
    with runtime.frame() as frame:
        assert ctypes.string_at(frame + 8, 120) == bytes(120)


def test_the_stack_limit_stops_recursion_on_any_thread(fresh_python):
    fresh_python('''
        import ctypes, threading
        from enzpy.compiler import llvm
        from enzpy.runtime import loader

        library = loader.load(llvm.emit_object("""
            declare void @enzpy_begin(ptr)
            declare void @enzpy_end(ptr)
            define i64 @descend(ptr %limit) {
              %here = alloca [1024 x i8]
              store volatile i8 0, ptr %here
              %room = icmp ugt ptr %here, %limit
              br i1 %room, label %deeper, label %done
            deeper:
              %below = call i64 @descend(ptr %limit)
              %depth = add i64 %below, 1
              ret i64 %depth
            done:
              ret i64 0
            }
            define i64 @depth() {
              %frame = alloca [256 x i8], align 16
              call void @enzpy_begin(ptr %frame)
              %limit = load ptr, ptr %frame
              %depth = call i64 @descend(ptr %limit)
              call void @enzpy_end(ptr %frame)
              ret i64 %depth
            }""", level=0), ["depth"])
        depth, found = ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("depth")), []
        threading.stack_size(256 * 1024)
        thread = threading.Thread(target=lambda: found.append(depth()))
        thread.start()
        thread.join()
        assert 100 < found[0] < 256 < depth()
    ''')


@pytest.mark.parametrize("size", [-1, -(2**63), 2**63 - 1, 2**46, 2**46 + 1])
def test_absurd_sizes_are_refused(runtime, size):
    with runtime.frame() as frame:
        assert runtime.alloc(frame, size, 0) is None
        assert runtime.grow(frame, runtime.stack(frame, 0), size) == 1


def test_the_limit_refuses_and_the_frame_carries_on(runtime):
    def exhaust():
        with memory_limit(20 * MIB), runtime.frame() as frame:
            assert runtime.alloc(frame, 12 * MIB, 0)
            assert runtime.alloc(frame, 12 * MIB, 1) is None
            stack = runtime.stack(frame, 1)
            runtime.push(frame, stack, b"kept" * 100_000)
            assert runtime.grow(frame, stack, 12 * MIB) == 1
            assert runtime.contents(stack) == b"kept" * 100_000
            runtime.release(frame, 0, None, None, 0)
            assert runtime.alloc(frame, 16 * MIB, 0), "idle blocks should make way"

    on_a_new_thread(exhaust)


def test_a_repeated_call_reuses_its_memory(runtime):
    def call():
        with runtime.frame() as frame:
            stacks = [runtime.stack(frame, k % 2) for k in range(3)]
            for k, stack in enumerate(stacks):
                runtime.push(frame, stack, bytes(100 * 200**k))
            bases = [ctypes.c_void_p.from_address(stack + 16).value for stack in stacks]
            return bases, {runtime.alloc(frame, size, 0) for size in (0, 100, 100, 5 * MIB)}

    first, *others = on_a_new_thread(lambda: [call() for _ in range(40)])
    assert all(other == first for other in others)


def test_large_blocks_are_staggered(runtime):
    def offsets():
        with runtime.frame() as frame:
            return {runtime.alloc(frame, MIB, 0) % 4096 for _ in range(16)}

    assert len(on_a_new_thread(offsets)) == 16


def test_what_recent_calls_did_not_need_is_given_back(runtime):
    def call(size):
        with runtime.frame() as frame:
            assert runtime.alloc(frame, size, 0)
            assert runtime.grow(frame, runtime.stack(frame, 0), size) == 0

    def shrinkage():
        call(30 * MIB)
        peak = reserved()
        for _ in range(32):
            call(100)
        return peak - reserved()

    assert on_a_new_thread(shrinkage) > 60 * MIB


def test_a_holding_outlives_its_frame_and_its_thread(runtime):
    def record():
        with runtime.frame() as frame:
            runtime.alloc(frame, 1000, 0)
            stack = runtime.stack(frame, 1)
            runtime.push(frame, stack, b"tape")
            return Holding(runtime.detach(frame)), stack, Holding(runtime.detach(frame))

    holding, stack, nothing = on_a_new_thread(record)
    assert (holding.nbytes, runtime.contents(stack), nothing.nbytes) == (1004, b"tape", 0)
    with pytest.raises(TypeError):
        copy.copy(holding)


class Model:
    """Random use of a frame, beside a record of what each live allocation must hold."""

    def __init__(self, runtime, frame, rng):
        self.runtime, self.frame, self.rng = runtime, frame, rng
        self.lists, self.marks, self.held = ([], []), ([], []), []

    def data(self):
        return self.rng.randbytes(int(2 ** self.rng.uniform(0, 18.5)) - 1)

    def allocate(self, which):
        data = self.data()
        address = self.runtime.alloc(self.frame, len(data), which)
        assert address % 64 == 0
        ctypes.memmove(address, data, len(data))
        self.lists[which].append((address, data))

    def new_stack(self, which):
        self.lists[which].append((self.runtime.stack(self.frame, which), bytearray()))

    def push(self, which):
        for stack, expected in [entry for entry in self.lists[which] if isinstance(entry[1], bytearray)][-2:]:
            self.runtime.push(self.frame, stack, data := self.data())
            expected.extend(data)

    def mark(self, which):
        self.marks[which].append((self.runtime.mark(self.frame, which), len(self.lists[which])))

    def release(self, which):
        if not (marks := self.marks[which]):
            return
        del marks[self.rng.randrange(len(marks)) + 1 :]
        mark, height = marks[-1]
        self.check(self.lists[which])
        kept = [entry for entry in self.lists[which][height:] if self.rng.random() < 0.3]
        keeps = [0, 8, *(at + (self.rng.choice([0, len(data)]) if type(data) is bytes else 0) for at, data in kept)]
        self.runtime.release(self.frame, which, mark, (ctypes.c_void_p * len(keeps))(*keeps), len(keeps))
        self.lists[which][height:] = kept

    def detach(self, _):
        self.held.append((Holding(self.runtime.detach(self.frame)), self.lists[0] + self.lists[1]))
        self.lists, self.marks = ([], []), ([], [])
        self.check_all()
        del self.held[:-2]

    def nest(self, _):
        use_at_random(self.runtime, self.rng, 5)

    def check(self, entries):
        for at, data in entries:
            assert data == (ctypes.string_at(at, len(data)) if type(data) is bytes else self.runtime.contents(at))

    def check_all(self):
        self.check(self.lists[0] + self.lists[1])
        for holding, entries in self.held:
            self.check(entries)
            assert holding.nbytes == sum(len(data) for _, data in entries)


def use_at_random(runtime, rng, steps):
    with runtime.frame() as frame:
        model = Model(runtime, frame, rng)
        actions = [model.allocate, model.new_stack, model.push, model.mark, model.release, model.detach, model.nest]
        for action in rng.choices(actions, [12, 2, 6, 4, 6, 1, 1], k=steps):
            action(rng.randrange(2))
        model.check_all()


@pytest.mark.parametrize("seed", range(3))
def test_random_use_matches_a_model_and_the_thread_leaves_nothing(runtime, seed):
    def calls():
        rng = random.Random(seed)
        for _ in range(40):
            use_at_random(runtime, rng, 80)

    before = reserved()
    on_a_new_thread(calls)
    assert falls_to(before)


def test_limits_are_found_in_both_kinds_of_control_group(tmp_path):
    files = {
        "cgroup": "4:cpu,memory:/old\n3:pids:/a\n0::/a/b\n",
        "memory/old/memory.limit_in_bytes": "300\n",
        "memory.max": "100\n",
        "a/memory.max": "200\n",
        "a/b/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(machine.cgroup_limits(str(tmp_path / "cgroup"), str(tmp_path))) == [100, 200, 300]
