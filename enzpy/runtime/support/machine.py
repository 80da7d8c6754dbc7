"""How much of the machine this process may use."""

import os
from collections.abc import Iterator

MAX_THREADS = 1024


def default_threads() -> int:
    """$ENZPY_NUM_THREADS, else the number of CPUs that this process may run on."""
    if chosen := os.environ.get("ENZPY_NUM_THREADS", "").strip():
        if not (chosen.isdecimal() and 1 <= int(chosen) <= MAX_THREADS):
            raise ValueError(f"ENZPY_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, not {chosen!r}")
        return int(chosen)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, MAX_THREADS)


def memory_limit() -> int:
    """The bytes that native code may hold. It must run out before the kernel does, which would kill the process."""
    page = os.sysconf("SC_PAGE_SIZE")
    total = min([os.sysconf("SC_PHYS_PAGES") * page, *cgroup_limits()])
    statm = _read("/proc/self/statm").split()
    resident = int(statm[1]) * page if statm else 0
    return max(total * 7 // 8 - resident, total // 8)


def cgroup_limits(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> Iterator[int]:
    """The memory limits of this process's control groups and their ancestors, in either version of the interface."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            mount, name = root, "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = f"{root}/memory", "memory.limit_in_bytes"
        else:
            continue
        steps = group.rstrip("/").split("/")
        for depth in range(len(steps)):
            limit = _read(f"{mount}{'/'.join(steps[: depth + 1])}/{name}").strip()
            if limit.isdecimal():
                yield int(limit)


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
